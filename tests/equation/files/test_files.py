import json

import pandas as pd
import pytest

from xpdeval import Equation, EquationError, read_equations

A, B = "u_t = -u*u_x + 0.125*u_xx", "u_t = 1.5*u_xx"
BOTH = {"A": Equation(A), "B": Equation(B)}
TERMS = {"A": {"u*u_x": -1, "u_xx": 0.125}, "B": {"u_xx": 1.5}}

FILES = [
    ("txt", f"# two fits\nA: {A}\n\nB: {B}\n"),
    ("txt", f"A={A}\nB = {B}"),
    ("txt", "[A]\nu_t = -u*u_x\n  + 0.125*u_xx\n[B]\nu_xx: 1.5\n"),
    ("csv", f"name,equation\nA,{A}\nB,{B}\n"),
    ("csv", f'Model;;\n\n Name ;"Equations";loss\nA;{A};0,1\n;;\nB;{B};0,2\n'),
    ("csv", f"sep=|\nA|{A}\nB|{B}\n"),
    ("tsv", "Candidate\tPDE\nA\t'-u*u_x + 0.125*u_xx\nB\t1.5*u_xx\n"),
    ("csv", "name,term,coefficient\nA,u*u_x,-1\nB,u_xx,1.5\nA,u_xx,0.125\n"),
    ("csv", "name;term;coefficient\nA;u*u_x;−1\n;u_xx;0,125\nB;u_xx;1,5E+00\n"),
    ("csv", "term,A,B\nuu_x,-1,\nu_xx,.125,1.5\n"),
    ("csv", "term,A,B,Remarks\nuu_x,-1,,checked\nu_xx,.125,1.5,\n"),
    ("csv", ",u*u_x,u_xx,1\nA,-1,0.125,0\nB,0,1.5,0\n"),
    ("csv", "name,u*u_x,u_xx\n,-,-\nA,-1,0.125\nB,-,1.5\n"),
    ("csv", "name,term,coefficient\n(-),(-),[m²/s]\nA,u*u_x,-1\nA,u_xx,0.125\nB,u_xx,1.5\n"),
    ("csv", "name,u*u_x,u_xx,Remarks\nA,-1,0.125,checked\nB,0,1.5,\n"),
    ("json", json.dumps({"A": A, "B": B})),
    ("json", json.dumps({"candidates": TERMS})),
    ("json", json.dumps([{"name": k, "printed": "0", "terms": v} for k, v in TERMS.items()])),
    ("jsonl", "\n".join(json.dumps({"Name": k, "Equation": v}) for k, v in (("A", A), ("B", B)))),
    ("json", json.dumps({"A": A, "B": {"names": ["u", "u_xx"], "coefficients": [0, 1.5]}})),
    ("toml", f'A = "{A}"\n[B]\nequation = "u_t = D*u_xx"\nparams = {{D = 1.5}}\n'),
    ("toml", f'[params]\nD = 1.5\n[equations]\nA = "{A}"\nB = "D*u_xx"\n'),
]


@pytest.mark.parametrize(("suffix", "text"), FILES)
def test_layouts_in_any_encoding(tmp_path, suffix, text):
    path = tmp_path / f"fits.{suffix}"
    for encoding, ending in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")):
        path.write_text(text, encoding=encoding, newline=ending)
        assert read_equations(path) == BOTH


@pytest.mark.parametrize(
    "cell", ['"-1,250.5"', '"-1.250,5"', "(1250.5)", "－１２５０．５", "-1 250.5"]
)
def test_numbers_as_spreadsheets_show_them(tmp_path, cell):
    path = tmp_path / "fit.csv"
    path.write_text(f"```csv\n# a fit\nname,term,value\n#1,u,{cell}\n```\n", encoding="utf-8")
    assert read_equations(path) == {"#1": Equation("-1250.5*u")}


def test_frames_and_workbooks(tmp_path):
    wide = pd.DataFrame(TERMS).T
    assert read_equations(wide) == BOTH
    assert read_equations(wide.T.rename_axis("term")) == BOTH
    assert read_equations(pd.DataFrame({"equation": [A, B]}, index=["A", "B"])) == BOTH
    pytest.importorskip("openpyxl")
    wide.rename_axis("name").to_excel(tmp_path / "fits.xlsx", startrow=2, startcol=1)
    assert read_equations(tmp_path / "fits.xlsx") == BOTH


def test_lines_are_one_system_until_a_field_repeats(tmp_path):
    path = tmp_path / "runs.txt"
    path.write_text("-u*u_x\n-u_x\n(u)' = 1.0 v\n(v)' = 2.0 u_11\n\n(u)' = 3.0 v\n(v)' = 4.0 u")
    expected = ["-u*u_x", "-u_x", "u_t = v; v_t = 2*u_xx", "u_t = 3*v; v_t = 4*u"]
    assert read_equations(path) == {f"runs_{k}": Equation(e) for k, e in enumerate(expected, 1)}


def test_systems_in_tables(tmp_path):
    path = tmp_path / "wave.csv"
    system = Equation("u_t = v; v_t = 2*u_xx")
    for text in (
        "name,equation\nwave,u_t = v\nwave,v_t = 2*u_xx\n",
        "equation\nu_t = v; v_t = 2*u_xx\n",
        "name,variable,rhs\nwave,u,v\nwave,v,2*u_xx\n",
        system.coefficients.to_csv(),
        "name,variable,v,u_xx\nwave,u,1,0\nwave,v,0,2\n",
    ):
        path.write_text(text)
        assert read_equations(path) == {"wave": system}


def test_a_folder_with_options(tmp_path):
    (tmp_path / "fit10.txt").write_text("u_xx: 0.5\nb: 2\n")
    (tmp_path / "fit9.tex").write_text(
        "We find\n\\begin{equation}\nu_t = \\nu u_{xx}\n\\end{equation}"
    )
    (tmp_path / "README.txt").write_text("Not an equation.")
    (tmp_path / "plot.png").write_bytes(b"\x89PNG\x00")
    found = read_equations(tmp_path, params={"nu": 3})
    assert list(found.items()) == [
        ("fit9", Equation("3*u_xx")),
        ("fit10", Equation("0.5*u_xx + 2")),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"", "no equations"),
        ("a.txt", b"\x89PNG\x00\x00\x01", "not a text file"),
        ("a.txt", b"A: u_t = u\nA: u_t = 2*u", "two equations of this name"),
        ("a.txt", b"u_t = u\n\nu_t = nu*u", "line 3: 'nu' has no value"),
        ("a.txt", b"u_t = u\n-u_x", "either more of the equation above or a new one"),
        ("a.json", b'{"A": "u", "A": "u_x"}', "appears twice"),
        ("a.json", b'{"A": "u"', "not valid JSON"),
        ("a.json", b'{"A": {"equation": "u", "dims": 3}}', "list of names"),
        ("a.toml", b"A = u_t", "not valid TOML"),
        ("a.csv", b"name,equation\nA,u_t = riesz(u, 1.5)", "more cells than the header"),
        ("a.csv", b"term;coefficient\nu;1,234", "either a decimal or a number of thousands"),
        ("a.csv", b"term,coefficient\nu,1\nu,2", "repeats the term u"),
        ("a.csv", b"name,term,estimate\nA,u,1\nB,u_xx,2", "'A' is not a number"),
        ("a.csv", b"term,coefficient\nu,big", "'big' is not a number"),
        ("a.csv", b"name,colour\nA,red", "needs one called equation"),
        ("a.csv", b"term,coefficient\nu,5%", "'5%' is not a number"),
        ("a.csv", b"name,u,u_xx\nA,1,2\nB,,", "Row 3 has no coefficient"),
        ("a.csv", b"name,term,coefficient\nFIT,u,1\nfit,u_xx,2", "Spell them alike"),
        ("a.csv", b"name,term,coefficient\nfit.,u,1\nfit,u_xx,2", "Spell them alike"),
        ("a.csv", b"name,u\nA,1\nB,2\nTotal,3", "seems to be a total"),
        ("a.toml", b'[A]\n[B]\nequation = "u_t = u"', "'A' is empty"),
        pytest.param("a.json", b'{"a":' * 500 + b'"u"' + b"}" * 500, "nested", id="deep"),
        ("a.xlsx", b"PK\x03\x04broken", "not a whole xlsx"),
    ],
)
def test_bad_files_are_named_with_the_cause(tmp_path, name, content, message):
    if name.endswith("xlsx"):
        pytest.importorskip("openpyxl")
    (tmp_path / name).write_bytes(content)
    with pytest.raises(EquationError, match=message) as raised:
        read_equations(tmp_path / name)
    assert name in str(raised.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(EquationError, match="cannot be read"):
        read_equations(tmp_path / "absent.txt")


@pytest.mark.parametrize("first", ["(u)' = 2.0 u", "(u - u^3)", "(u + 1)*u"])
def test_an_equation_in_brackets_is_no_row_of_units(first):
    found = read_equations(pd.DataFrame({"equation": [first, B]}))
    assert list(found.values()) == [Equation(first), Equation(B)]


def test_coefficients_in_square_brackets_are_no_row_of_units():
    with pytest.raises(EquationError, match="not a number"):
        read_equations(pd.DataFrame({"u": ["[0.5]", "1"], "u_xx": ["[-2]", "3"]}))
