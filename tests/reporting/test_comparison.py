import csv
import html
import io
import math
import re
import shutil
import subprocess

import pandas as pd
import pytest

import xpdeval as xe
from xpdeval._text import one_line
from xpdeval.equation.latex_text import for_latex


def table_of(names, values, statuses="ok", better="lower", uncertainty=0.0):
    rows = {"candidate": names, "variable": "u", "metric": "nmse", "label": "nmse[bc=data]"}
    rows |= {"value": values, "uncertainty": uncertainty, "expected": -1e-9, "better": better}
    return pd.DataFrame(rows | {"question": "Q1", "status": statuses, "note": '"<why>"'})


@pytest.fixture
def awkward(awkward_names):
    statuses = ["ok", "ok", "unresolved", "diverged", "skipped"]
    return xe.compare(table_of(awkward_names, [2e-5, 0.5, 1e-9, math.inf, math.nan], statuses))


def test_only_a_trusted_value_is_best_and_statuses_show(awkward):
    cells = ["2e-5 *", "0.5", "1e-9 (unresolved)", "diverged", "skipped", "-1e-9"]
    assert awkward.to_frame().iloc[0].tolist() == ["Q1", "nmse[bc=data] ↓", *cells]


@pytest.mark.parametrize(
    ("values", "options", "best"),
    [
        ([1, 2, 3], {"better": "higher"}, (False, False, True)),
        ([1, 2, 3], {"better": "neither"}, (False, False, False)),
        ([1, 1.01, 3], {"uncertainty": 0.01}, (True, True, False)),
        ([1, 1, 1], {}, (False, False, False)),
    ],
)
def test_the_best_follows_direction_and_uncertainty(values, options, best):
    assert xe.compare(table_of(list("ABC"), values, **options)).lines[0].best == best


def test_names_stay_text_in_html_and_markdown(awkward, awkward_names):
    markdown = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table")
    for page in (awkward._repr_html_(), markdown.render(awkward.to_markdown())):
        heads = re.findall(r"<th\b[^>]*>(.*?)</th>", page)[2:7]
        assert [html.unescape(head) for head in heads] == list(map(one_line, awkward_names))
        assert not any("<" in head for head in heads) and "<why>" not in page
        assert "<strong>2e-5</strong>" in page


def test_csv_keeps_numbers_and_runs_no_formula(awkward, tmp_path):
    awkward.to_csv(tmp_path / "wide.csv")
    text = (tmp_path / "wide.csv").read_text("utf-8").replace("\0", "")
    header, row = csv.reader(io.StringIO(text))
    assert "'=1+1" in header and not any(cell.startswith("=") for cell in header)
    assert row[3:10] == ["-1e-09", "2e-05", "best", "0.5", "ok", "1e-09", "unresolved"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(awkward, heat, tmp_path):
    real = heat.pdeval.evaluate(
        {"[A]": "u_t = u_xx", "*αβΩ–é": "u_t = u^2"}, truth="u_t = 0.5*u_xx"
    )
    awkward.to_latex(tmp_path / "awkward.tex")
    body = r"\input{awkward}" + "\n\n" + xe.compare(real).to_latex()
    assert r"\toprule" in body and r"\textbf{" in body
    body += "\n\n" + " ".join(for_latex(chr(code)) for code in range(0x2300))
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(start + body + r"\end{document}", "utf-8")
    command = [
        "pdflatex",
        "-no-shell-escape",
        "-halt-on-error",
        "-interaction=nonstopmode",
        "paper",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout[-800:]


def test_fields_scenarios_and_a_choice_of_metrics():
    rows = table_of(["A", "A", "A"], [1.0, 3.0, 5.0]).assign(
        variable=["u", "u", "v"], well=[0, 1, 0]
    )
    rows = pd.concat([rows, rows[:1].assign(scenario="ic", case="wave", question="Q4")])
    wide = xe.compare(rows).to_frame()
    assert [label.split(" ", 1)[1] for label in wide.metric] == ["(u) ↓", "(v) ↓", "(u, ic wave) ↓"]
    assert wide.A.tolist() == ["2", "5", "1"]
    assert len(xe.compare(rows, "Q4").lines) == 1
    with pytest.raises(ValueError, match="no 'nmae'"):
        xe.compare(rows, ["nmse", "nmae"])


def test_a_candidate_may_be_named_as_a_column_is():
    wide = xe.compare(table_of(["metric", "expected"], [1.0, 2.0]))
    assert re.findall(r"<th\b[^>]*>(.*?)</th>", wide.to_html())[1:5] == [
        *["metric"] * 2,
        *["expected"] * 2,
    ]
    assert r"& \textbf{1} & 2 &" in wide.to_latex()


def test_of_the_convergence_rows_only_the_answer_is_yes_or_no(heat):
    table = heat.pdeval.evaluate({"A": "u_t = 0.5*u_xx - u*u_x"}, metrics="conv_t")
    wide = xe.compare(table).to_frame()
    assert wide.metric[wide.A.isin(["yes", "no"])].tolist() == ["conv_t[of=converges]"]


def test_every_format_has_error_bars():
    wide = xe.compare(table_of(["A", "B"], [0.25, 0.5], uncertainty=[0.012, math.nan]))
    assert wide.to_frame().iloc[0, 2:4].tolist() == ["0.25 ± 0.012 *", "0.5"]
    assert all("0.25 ± 0.012" in text for text in (repr(wide), wide.to_markdown(), wide.to_html()))
    assert re.search(r"0\.25 \S*\\pm\S* 0\.012", wide.to_latex())
    assert pd.read_csv(io.StringIO(wide.to_csv()))["A uncertainty"].item() == 0.012


def test_by_gives_each_label_a_line_and_its_own_best():
    table = table_of(list("AABB"), [1.0, 4.0, 2.0, 3.0]).assign(well=[7, 8, 7, 8])
    wide = xe.compare(table, by="well").to_frame()
    assert wide.metric.tolist() == ["nmse[bc=data] (well=7) ↓", "nmse[bc=data] (well=8) ↓"]
    assert wide[["A", "B"]].to_numpy().tolist() == [["1 *", "2"], ["4", "3 *"]]
    with pytest.raises(ValueError, match=r"further columns \(well\), not 't'"):
        xe.compare(table, by="t")
