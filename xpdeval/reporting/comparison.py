"""The result table laid out wide, a column for each candidate, with the best values marked."""

from __future__ import annotations

import html
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd

from xpdeval._files import written
from xpdeval._text import number, one_line
from xpdeval.equation.latex_text import for_latex, latex_number
from xpdeval.evaluation.rows import COLUMNS
from xpdeval.evaluation.verdict.scores import Score, known, scores, tidy
from xpdeval.reporting import escaping
from xpdeval.reporting.escaping import csv_text
from xpdeval.study.caveats import Code


@dataclass(frozen=True)
class ComparisonLine:
    """One label, with a cell for each candidate: None where the table has no such row."""

    label: str
    cells: tuple[Score | None, ...]

    @property
    def first(self) -> Score:
        return next(filter(None, self.cells))

    @property
    def trusted(self) -> list[Score]:
        return [cell for cell in self.cells if cell and cell.ok and not math.isnan(cell.value)]

    @property
    def best(self) -> tuple[bool, ...]:
        """The best trusted value and those within twice their uncertainty of it, unless all are."""
        sign = {"lower": 1, "higher": -1}.get(self.first.better, 0)
        # Each is a share of the candidate's own misfit.
        sign *= self.first.metric != "missing_term"
        top = min(self.trusted, key=lambda cell: sign * cell.value, default=self.first)

        def ties(cell: Score) -> bool:
            slack = 2 * math.hypot(known(cell.uncertainty), known(top.uncertainty))
            return math.isclose(cell.value, top.value, rel_tol=1e-12, abs_tol=slack)

        best = {cell.candidate for cell in self.trusted if sign and ties(cell)}
        rivals = sum(cell.status in ("ok", "diverged") for cell in filter(None, self.cells))
        return tuple(bool(c and c.candidate in best and len(best) < rivals) for c in self.cells)

    @property
    def expected(self) -> float:
        cells = [*self.trusted, *filter(None, self.cells)]
        return next((cell.expected for cell in cells if not math.isnan(cell.expected)), math.nan)

    @property
    def yes_or_no(self) -> bool:
        first = self.first
        if first.metric in ("conv_x", "conv_t"):
            # Of their rows, only the answer is 0 with this caveat and 1 without it.
            cells = filter(None, self.cells)
            return all(c.value == (Code.NOT_CONVERGENT not in c.caveats) for c in cells)
        exact = all(cell.value in (0, 1) and not cell.uncertainty > 0 for cell in self.trusted)
        is_property = exact and (first.question, first.better) == ("Q2", "neither")
        return is_property or first.metric in ("well_posed", "blow_up", "identifiable")


@dataclass(frozen=True, repr=False)
class ComparisonTable:
    """What `compare` returns. Each `to_` method gives text, or writes it if given a path."""

    names: tuple[str, ...]
    lines: tuple[ComparisonLine, ...]
    digits: int = 3

    @property
    def has_expected(self) -> bool:
        return any(not math.isnan(line.expected) for line in self.lines)

    def to_frame(self) -> pd.DataFrame:
        """The cells as text, with a star on the best."""
        return self._cells(one_line, "{} *")

    def to_markdown(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """A Markdown table, with the best in bold."""
        cells = self._cells(escaping.for_markdown, "**{}**")
        rows = [cells.columns, [":--"] * 2 + ["--:"] * (cells.shape[1] - 2), *cells.to_numpy()]
        return written("".join(f"| {' | '.join(row)} |\n" for row in rows), path)

    def to_latex(self, path: str | os.PathLike[str] | None = None) -> str | None:
        r"""A `tabular`, for a document that has ``\usepackage{booktabs}``."""
        cells = self._cells(for_latex, r"\textbf{{{}}}", latex_number)
        questions = cells.iloc[:, 0]
        cells.iloc[:, 0] = questions.where(questions == questions[0], "\\midrule\n" + questions)
        columns = "ll" + "r" * (cells.shape[1] - 2)
        text = _styler(cells).to_latex(column_format=columns, hrules=True, multirow_align="naive")
        return written(text, path)

    def to_html(
        self, path: str | os.PathLike[str] | None = None, *, questions: bool = True
    ) -> str | None:
        """A `table` element. A cell's note shows when the pointer rests on it."""
        cells = self._cells(_html, "<strong>{}</strong>")
        for row, line in enumerate(self.lines):
            for at, cell in enumerate(line.cells, 2):
                if cell:
                    span = f'<span class="{_html(cell.status)}" title="{_html(cell.note)}">'
                    cells.iat[row, at] = f"{span}{cells.iat[row, at]}</span>"
        styler = _styler(cells) if questions else _styler(cells).hide(level=0)
        text = styler.to_html(exclude_styles=True)
        # The last two classes keep MathJax in Jupyter from reading a name's $ as maths.
        opening = '<table class="comparison tex2jax_ignore mathjax_ignore">'
        return written(text.replace("<table>", opening, 1), path)

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Each candidate's value in full and its status, which may be "best"; then the errors."""
        header = ["question", "metric", "better", "expected"]
        header += [part for name in self.names for part in (name, f"{name} status")]
        header += [f"{name} uncertainty" for name in self.names]
        rows = []
        for line in self.lines:
            row = [line.first.question, line.label, line.first.better, line.expected]
            for cell, best in zip(line.cells, line.best, strict=True):
                row += [cell.value, "best" if best else cell.status] if cell else [math.nan, ""]
            rows.append(row + [cell.uncertainty if cell else math.nan for cell in line.cells])
        return written(csv_text(pd.DataFrame(rows, columns=header)), path)

    _repr_html_ = to_html

    def __repr__(self) -> str:
        return str(self.to_frame().to_string(index=False))

    def _cells(
        self, escape: Callable[[str], str], bold: str, styled: Callable[[str], str] = str
    ) -> pd.DataFrame:
        def shown(line: ComparisonLine, value: float) -> str:
            if value in (0, 1) and line.yes_or_no:
                return "yes" if value else "no"
            return "" if math.isnan(value) else styled(number(value, self.digits))

        rows = []
        for line in self.lines:
            arrow = {"lower": " ↓", "higher": " ↑"}.get(line.first.better, "")
            row = [escape(line.first.question), escape(line.label + arrow * (not line.yes_or_no))]
            for cell, best in zip(line.cells, line.best, strict=True):
                value = shown(line, cell.value) if cell else ""
                if cell and math.isfinite(cell.value) and 0 < cell.uncertainty < math.inf:
                    value += f" {escape('±')} {styled(number(cell.uncertainty, 2))}"
                if cell and not cell.ok:
                    unresolved = cell.status == "unresolved" and value
                    value = f"{value} (unresolved)" if unresolved else escape(cell.status)
                row.append(bold.format(value) if best else value)
            rows.append([*row, shown(line, line.expected)])
        cells = pd.DataFrame(rows, columns=["", "metric", *map(escape, self.names), "expected"])
        return cells if self.has_expected else cells.iloc[:, :-1].copy()


def compare(
    table: pd.DataFrame,
    metrics: str | Iterable[str] | None = None,
    *,
    by: str | Iterable[str] = (),
    digits: int = 3,
) -> ComparisonTable:
    """A line for each metric and a column for each candidate, to show or to export.

    It shows itself in Jupyter, and has `to_latex`, `to_markdown`, `to_csv` and `to_html`. A value
    is followed by ± its uncertainty. The best of a line is marked, among those that are `ok`; any
    other status is spelled out. `metrics` keeps only these metrics, labels or questions. `by` names
    columns of the table whose labels each get a line; others are averaged, as for `verdict`.

    >>> from xpdeval import evaluate
    >>> compare(evaluate({"A": "u_t = u_xx", "B": "u_t = u_xx + u"}, metrics="n_terms"))
          metric   A B
    Q3 n_terms ↓ 1 * 2
    """
    if not isinstance(digits, int) or not 1 <= digits <= 17:
        raise ValueError(f"digits must be a whole number from 1 to 17, not {digits!r}.")
    rows = tidy(table)
    # Walls that came from the data flatter a score, so a published label keeps saying so.
    rows["label"] = table["label"].astype(str).to_numpy()
    rows["part"] = _parts(table, [by] if isinstance(by, str) else list(by or ()))
    names = tuple(dict.fromkeys(rows.candidate))
    if metrics is not None:
        wanted = [metrics] if isinstance(metrics, str) else list(metrics)
        keys = rows[["metric", "label", "question"]]
        if absent := [name for name in wanted if not (keys == name).any(axis=None)]:
            present = ", ".join(rows.metric.unique())
            raise ValueError(f"The table has no {absent[0]!r}. It has {present}.")
        rows = rows[keys.isin(wanted).any(axis=1)]
    several = rows.variable.nunique() > 1
    # Grouped by metric, so that a label which the first candidate lacks is not put last.
    groups: dict[tuple[str, ...], dict[str, dict[str, Score]]] = {}
    for part, own in rows.groupby("part", sort=False):
        for score in chain.from_iterable(scores(own).values()):
            within = [score.variable * several, f"{score.scenario} {score.case}".strip(), part]
            text = ", ".join(filter(None, within))
            label = score.label + f" ({text})" * bool(text)
            group = (score.question, score.scenario, score.case, score.metric)
            groups.setdefault(group, {}).setdefault(label, {})[score.candidate] = score
    labelled = (pair for labels in groups.values() for pair in labels.items())
    lines = [ComparisonLine(label, tuple(map(cells.get, names))) for label, cells in labelled]
    lines.sort(key=lambda line: line.first.question)
    return ComparisonTable(names, tuple(lines), digits)


def _parts(table: pd.DataFrame, by: list[str]) -> list[str]:
    """Each row's labels, as in "well=3, t=0.5"."""
    further = [name for name in table.columns if name not in COLUMNS]
    if absent := [name for name in by if name not in further]:
        raise ValueError(
            f"by= takes the table's further columns ({', '.join(map(str, further)) or 'none'}), "
            f"not {absent[0]!r}. Evaluate with by={absent[0]!r} to keep a dim of the data."
        )
    return [
        ", ".join(
            f"{name}={f'{label:.12g}' if isinstance(label, float) else label}"
            for name, label in zip(by, labels, strict=True)
            if pd.notna(label) and label != ""
        )
        for labels in table[by].astype(object).to_numpy()
    ]


def _styler(cells: pd.DataFrame) -> Any:
    """Of cells that are escaped already, with the question and the metric as the index."""
    index = pd.MultiIndex.from_frame(cells.iloc[:, :2], names=[None, None])
    return cells.iloc[:, 2:].set_axis(index).rename_axis(columns="metric").style.format(str)


def _html(text: str) -> str:
    return html.escape(one_line(text))
