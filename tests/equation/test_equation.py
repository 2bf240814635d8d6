import os
import pickle
import random
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xpdeval import Equation, EquationError
from xpdeval.equation import Jet, as_equation, parse_sum, parse_term
from xpdeval.equation.parsing.functions import CALLABLE

FIELDS = ["u", "v", "ux", "rho", "my field", "v_x", "φ", "I", "j", "D", "e", "sin", "c_1", "sqrt"]
NUMBERS = st.floats(-1e6, 1e6).filter(lambda c: abs(c) > 1e-12).map(lambda c: f"({c!r})")


def expressions(fields):
    names = st.sampled_from([f"`{name}`" for name in fields])
    jets = st.tuples(names, st.sampled_from(["", "_x", "_xx", "_xy", "_xxt"])).map("".join)
    fractional = st.tuples(
        st.sampled_from(["riesz({}, 1.5)", "caputo({}, 0.3, x)", "rl({}, 1.2, y, right)"]), jets
    ).map(lambda pair: pair[0].format(pair[1]))
    leaves = jets | NUMBERS | fractional | st.sampled_from(["x", "t", "2j"])
    forms = ["({}+{})", "{}*{}", "({}-{})^2", "sin({})*{}", "{}/(2+x*{})", "|{}|*conj({})"]
    forms += ["(x+{})^1.5*{}", "exp(x*{})*{}"]
    return st.recursive(
        leaves,
        lambda inner: st.builds(str.format, st.sampled_from(forms), inner, inner),
        max_leaves=7,
    )


@st.composite
def equations(draw):
    fields = draw(st.lists(st.sampled_from(FIELDS), min_size=1, max_size=3, unique=True))
    lefts = st.sampled_from(["{}_t", "{}_tt", "caputo({}, 0.7)"])
    evolving = fields[: draw(st.integers(1, len(fields)))]
    laws = [f"{draw(lefts).format(f'`{n}`')} = {draw(expressions(fields))}" for n in evolving]
    return "; ".join(laws)


@settings(max_examples=100)
@given(equations())
def test_print_and_parse_round_trip(text):
    try:
        equation = Equation(text)
    except EquationError as error:
        assert "zero" in str(error) or "finite" in str(error)
        return
    again = Equation(str(equation))
    assert again == equation and hash(again) == hash(equation)
    assert str(again) == str(equation)
    assert pickle.loads(pickle.dumps(equation)) == equation


PIECES = [
    *"uvxytUeijdD019.+-*/^_=(){}[]|,;:'`\n \\$#∇Δ∂²ₓ·−ν\x00\ud800",
    *[
        "u_t = ",
        "u_x",
        "u_xx",
        "**",
        "sin",
        "sqrt(",
        "exp(",
        "1e308",
        "1e-3",
        "0.5 ",
        "_{x}",
        "^{2}",
    ],
    *["caputo(", "riesz(", "diff(", "Eq(", "max(", "right", "x0", "u1", "u_11", "(u)' = ", "/dx"],
    *[
        r"\frac",
        r"\partial ",
        r"\left(",
        r"\right)",
        "{power: 1.0}",
        "du/dx0",
        " d x)",
        "D_x ",
        "∇·",
    ],
    *["given ", "laplace(", ", x)", "(x, 2)", "dot(", "pow(", "div(", "{power: 1e999, dim: 1e999}"],
]
SEEDS = [
    "u_t = -u*u_x + 0.1*u_xx",
    "(u)' =  0.097 u_11 + -0.984 uu_1",
    r"\frac{\partial u}{\partial t} = \nabla^2 u - |u|^2 u",
    "0.5 * u{power: 2.0} * du/dx1{power: 1.0} + 0.0 = du/dx0{power: 1.0}",
    "caputo(u, 0.5) = -(-Δ)^0.7 u + ∇·(u∇u); v_tt = rl(v, 1.5, x, right)",
    "Eq(Derivative(u(x, t), t), Derivative(sin(u(x, t)), (x, 2)))",
    "0.1 * diff2(u1,x1) + -0.5 * diff(n2(u1),x1)",
]


def test_fuzz_ends_in_an_equation_or_an_equation_error():
    rng, read = random.Random(0), 0
    for _ in range(int(os.environ.get("XPDEVAL_FUZZ_RUNS", 4000))):
        text = rng.choice(["", "u_t = ", *SEEDS])
        for _ in range(rng.randint(1, 3 if len(text) > 6 else 8)):
            at = rng.randint(0, len(text)) if len(text) > 6 else len(text)
            text = text[:at] + rng.choice(PIECES) + text[at + rng.randint(0, 2) :]
        try:
            equation = Equation(text, dims=rng.choice([None, None, ["x", "y"]]))
        except EquationError:
            continue
        read += 1
        assert Equation(str(equation)) == equation, text
        assert equation.latex()
    assert read > 100


EXTREMES = ["0", "1", "-1", "2", "0.5", "64", "1e9", "-1e9", "1e308", "1e-308", "1e308j", "i"]
EXTREMES += ["nan", "inf", "(1e308*10)", "(1e308*10 - 1e308*10)", "(u - u)", "u", "u_x", "u_t", "x"]
FORMS = ["({} + {})", "({} - {})", "{}*{}", "{}/({})", "({})^({})", "({})_x*{}", "|{}|*{}"]
FORMS += ["(∂_x + {})^12 ({})", "(-Δ)^({}) ({})", "∇({})·∇({})", "diff({}, x, {})", "{} {}"]
FORMS += [f"{name}({{}}, {{}})" for name in ("pow", "max", "riesz", "caputo", "polygamma", "cond")]
FORMS += [f"{name}({{}})*{{}}" for name in sorted(CALLABLE) if not name.startswith("polygamma")]


def read_quickly(text):
    """The equation, or None for an EquationError. Any other exception fails the test."""
    start, equation = time.process_time(), None
    with suppress(EquationError):
        equation = as_equation(text, ["w"], ["x"], lone=True)
        assert isinstance(hash(equation), int) and "nan" not in str(equation), text
    assert time.process_time() - start < 3, text
    return equation


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text() | st.lists(st.sampled_from(PIECES + EXTREMES)).map("".join))
def test_any_text_gives_an_equation_or_an_equation_error(text):
    read_quickly(text)
    read_quickly(f"u_t = {text}")


def test_so_does_any_tree_that_a_genetic_search_may_breed():
    rng = random.Random(0)

    def tree(depth):
        form = rng.choice(FORMS[: rng.choice([18, None])])
        return form.format(tree(depth - 1), tree(depth // 2)) if depth > 1 else rng.choice(EXTREMES)

    runs = int(os.environ.get("XPDEVAL_FUZZ_RUNS", 1500))
    found = [read_quickly(f"u_t = {tree(rng.randint(2, 4))}") for _ in range(runs)]
    assert sum(equation is not None for equation in found) > runs / 10


@pytest.mark.parametrize(
    "right",
    [
        *("", "\0", "u/(u - u)", "9^9^9^9", "u^(1e308*10 - 1e308*10)", "digamma(-1e9 + 0.5)"),
        *("(" * 9999, "sin " * 1500 + "u", "(" * 20 + "∂_x" + "^12)" * 20 + " 0", "-" * 99_999),
    ],
    ids=range(10),
)
def test_junk_is_refused_quickly(right):
    assert read_quickly(f"u_t = {right}") is None


def test_text_that_skips_translation_means_the_same():
    rng = random.Random(1)
    operands = [
        "u",
        "u_x",
        "2",
        "2.",
        ".5",
        "10",
        "1e-2",
        "e",
        "x",
        "y",
        "D_x",
        "d",
        "U",
        "E",
        "np",
    ]
    links = ["*", " * ", "**", "^", "+", " - ", " + -"]

    def outcome(text):
        with suppress(EquationError):
            return Equation(text)

    found = []
    for _ in range(600):
        pieces = [rng.choice(options) for options in [operands, links] * rng.randint(1, 3)]
        text = rng.choice(["", "u_t = ", "U_t=-"]) + "".join(pieces[:-1])
        found.append(outcome(text))
        assert found[-1] == outcome(text + " "), text
    assert sum(equation is not None for equation in found) > 100


@pytest.mark.parametrize(
    ("right", "limit"),
    [
        ("u+" * 100_000 + "u", "200 kB"),
        ("(" * 101 + "u" + ")" * 101, "limit of 100"),
        ("u^" * 200 + "u", "limit of 100"),
        ("(1 + u + u_x + u_xx + u_xxx)^64", "5,000 terms"),
        (
            "+".join(f"u^{i}*x^{j}*t^{k}" for i in range(18) for j in range(18) for k in range(18)),
            "5,000",
        ),
        ("(" + "sin(" * 30 + "u" + ")" * 31 + "_xxxxxxxxxxxx", "5,000 terms"),
        ("u^65", "limit of 64"),
        ("u^64*u", "limit of 64"),
        ("u_" + "x" * 13, "limit of 12"),
        ("∇^14 u", "limit of 12"),
        ("(u_xxxxxxx)_xxxxxx", "limit of 12"),
        ("∂^99999999999999u/∂x^99999999999999", "limit of 12"),
        ("u*" * 50_000 + "u", "2,000 symbols"),
    ],
    ids=range(13),
)
def test_limits_are_named(right, limit):
    with pytest.raises(EquationError, match=limit):
        Equation(f"u_t = {right}")


@pytest.mark.parametrize(
    ("right", "count"),
    [("sin(" * 100 + "u" + ")" * 100, 1), ("u^64*u_" + "x" * 12, 1), ("(1 + u + u_x)^64", 2145)],
    ids=range(3),
)
def test_equations_at_the_limits_work(right, count):
    equation = Equation(f"u_t = {right}")
    assert len(equation.laws[0].rhs.terms) == count
    assert pickle.loads(pickle.dumps(equation)) == equation
    assert equation.latex()


def test_an_equation_is_an_immutable_value():
    equation = Equation("u_t = 0.1*u + 0.2*u - u*u_x")
    assert {equation: 1}[Equation({"u_x·u": -1, "u": 0.3})] == 1
    assert equation != Equation("u_t = 0.3000000001*u - u*u_x")
    assert Equation("u_tt = u_xx") != Equation("u_t = u_xx")
    with pytest.raises(AttributeError):
        equation.laws = ()


def test_parsing_needs_no_sympy_and_pickles_across_processes():
    text = "u_t = sin(u)*u_x/(1 + u^2) + riesz(u, 1.5) + x*∇²u"
    script = (
        "import pickle, sys; from xpdeval.equation import Equation\n"
        f"e = Equation({text!r}); law = e.laws[0]; terms = law.rhs.coefficients\n"
        "hash((e, law)); law.rhs.jets; assert 'sympy' not in sys.modules\n"
        "sys.stdout.buffer.write(pickle.dumps((e, law, terms)))"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "7"}
    sent = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert sent.returncode == 0, sent.stderr
    (equation, law, terms), here = pickle.loads(sent.stdout), Equation(text)
    assert equation in {here} and law in set(here.laws)
    assert terms == here.laws[0].rhs.coefficients and law.rhs.jets == here.laws[0].rhs.jets


def test_coefficients_table_makes_the_equation_again():
    equation = Equation("u_tt = v - 1e-30*u_xx; v_t = 2*u")
    table = equation.coefficients
    assert table.to_numpy().tolist() == [["u", "v", 1], ["u", "u_xx", -1e-30], ["v", "u", 2]]
    assert list(table) == ["variable", "term", "coefficient"]
    assert Equation(table) == equation
    assert Equation(equation, threshold=1e-9) == Equation("u_tt = v; v_t = 2*u")


def test_nabla_waits_for_the_data():
    equation = Equation("u_t = D∇²u", params={"D": 2})
    assert equation.unexpanded and "∇" in str(equation)
    assert equation == Equation("2*laplace(u)") != Equation("2*u_xx")
    assert equation.bind(["u"], ["x"]) == Equation("2*u_xx")
    assert equation.bind(["u"], ["x", "y", "z"]) == Equation("2*u_xx + 2*u_yy + 2*u_zz")


def test_binding_to_the_data():
    assert as_equation("c_t = c*∇²c", ["u"], ["x"], lone=True) == Equation("u*u_xx")
    assert as_equation(r"\phi_t = \phi_{xx}", ["φ"], ["x"]).variables == ("φ",)
    assert as_equation("u_tt = -u_t", ["u", "u_t"], ["x"]) == Equation("u_tt = -u_t")
    transport = as_equation("w_t = -uw_x", ["u", "w"], ["x"])
    assert (transport.variables, transport.given, transport.dims) == (("w",), ("u",), ("x",))
    with pytest.raises(EquationError, match="needs the axis y"):
        Equation("u_yy").bind(["u"], ["x"])
    with pytest.raises(EquationError, match="'u' is not in the data"):
        Equation("u_xx").bind(["a", "b"], ["x"])
    with pytest.raises(EquationError, match="single one"):
        as_equation("u_t = v; v_t = u", ["u"], ["x"], lone=True)


@pytest.mark.parametrize(("text", "field"), [("S_t = -S*I", "I"), ("S_t = Sx", "Sx")])
def test_a_guess_that_the_data_contradicts_is_refused(text, field):
    with pytest.raises(EquationError, match=f"'{field}' is a field of the data"):
        Equation(text).bind(["S", field], ["x"])


def test_rescaling_by_hand():
    scales = {"x": 2, "t": 5, "u": 10}
    equation = Equation("u_t = -u*u_x + u_xx + sin(x) + riesz(u, 1.5)").rescaled(scales)
    assert equation == Equation("-0.04*u*u_x + 0.8*u_xx + 2*sin(x/2) + 2^1.5/5*riesz(u, 1.5)")
    memory = Equation("caputo(u, 0.5) = u").rescaled({"t": 4})
    assert memory == Equation("caputo(u, 0.5) = 0.5*u")
    with pytest.raises(EquationError, match="positive"):
        equation.rescaled({"x": 0})


@pytest.mark.parametrize(
    "text",
    [
        "u_t = -u*u_x + 1e-7*u_xx^2 - |u|*sin(2*x)/(1 + u^2)",
        "psi_tt = (1-2j)*conj(psi) + riesz(psi, 1.5); v_t = -2j*v",
        "caputo(u, 0.5) = rl(u, 1.5, x, right)",
        "u_t = -(1 + ∇²)²u + ∇·(u∇u)",
    ],
)
def test_latex_reads_back(text):
    equation = Equation(text)
    assert Equation(equation.latex()) == equation
    assert equation._repr_latex_().startswith("$")


def test_a_name_cannot_inject_latex():
    assert "\\input" not in Equation("`\\input{a}$<b>`_t = 1").latex()


def test_expressions_and_terms():
    assert parse_sum("sin(pi/2)*x").jets == frozenset()
    assert parse_term("u_x*u") == parse_term("uu_x")
    assert parse_term("v_xxt", ["v"]).jets == {Jet("v", (("t", 1), ("x", 2)))}
    assert [parse_term(t).degree for t in ("1", "x*u", "u*|u|^2", "|u|", "1/u")] == [
        *(0, 1, 3, None, None)
    ]
    with pytest.raises(EquationError, match="one term"):
        parse_term("u + 1")
