import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import xpdeval as xe


def test_the_best_is_bold_only_where_it_is_told_apart_from_all(trials_of):
    errors = {"B": [2, 2] * 8, "A": [0.25, 0.25] * 8, "C": [3, 0.25] * 8}
    summary = xe.summarize(trials_of(errors, noise=(0.01, 0.1)), "noise")
    summary = pd.read_csv(io.StringIO(summary.to_csv()))
    header, clear, tied = xe.summary_to_latex(summary).split(r"\midrule")
    assert "noise & method & n & recovered & failed & mean rank & p & nmse" in header
    assert r"0.01 & \textbf{A} & 8 & 100\% & 0\% & \textbf{1.00} & 1 & 0.25" in clear
    assert r"[68\%, 100\%]" in clear and clear.count("textbf") == 2
    assert "textbf" not in tied
    assert "textbf" not in xe.summary_to_latex(xe.summarize(trials_of({"A": [1] * 8})))


def test_a_choice_of_statistics(trials_of):
    table = trials_of({"A": [0.5] * 300 + [2], "B": [np.inf] * 301})
    summary = xe.summarize(table)
    text = xe.summary_to_latex(summary, statistics=["nmse", "recovered"])
    assert r"\textbf{A} & 301 & 0.5 & 99.7\%" in text and r"B & 301 & $\infty$ & 0\%" in text
    with pytest.raises(ValueError, match=r"some of recovered.*nmae"):
        xe.summary_to_latex(summary, statistics="nmae")
    with pytest.raises(ValueError, match="what summarize returns"):
        xe.summary_to_latex(table)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_it_compiles(trials_of, awkward_names, tmp_path):
    names = [*awkward_names, "*star", "[1]"]
    errors = {name: [10.0 ** (3 * at - 9)] * 16 for at, name in enumerate(names)}
    table = trials_of(errors | {"boom": [np.inf] * 16}, problem=("[a_b]", "*50%"))
    xe.summary_to_latex(xe.summarize(table, "problem"), tmp_path / "table.tex")
    bare = xe.summary_to_latex(xe.summarize(table), statistics="p_value")
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\par"
    (tmp_path / "paper.tex").write_text(start + bare + r"\end{document}", "utf-8")
    command = ["pdflatex", "-no-shell-escape", "-halt-on-error", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, input=b"")
    assert done.returncode == 0, done.stdout[-800:]
