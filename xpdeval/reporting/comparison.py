"""The result table laid out wide, a column for each candidate, with the best values marked."""

from __future__ import annotations

import html
import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from xpdeval._files import replacing
from xpdeval._text import number, one_line
from xpdeval.evaluation.verdict.scores import Score, known, scores, tidy
from xpdeval.reporting.escaping import for_latex, for_markdown
from xpdeval.reporting.spreadsheet import csv_text

Destination = str | os.PathLike[str] | None

_ARROWS = {"lower": "↓", "higher": "↑", "neither": ""}


@dataclass(frozen=True)
class Line:
    """One label, with a cell for each candidate: None where the table has no such row."""

    question: str
    label: str
    better: str
    cells: tuple[Score | None, ...]
    yes_or_no: bool = False

    @property
    def best(self) -> tuple[bool, ...]:
        """The best trusted value, and those within twice their uncertainty of it.

        None is marked where all would be, since that tells the candidates nothing apart.
        """
        sign = {"lower": 1, "higher": -1}.get(self.better, 0)
        trusted = [cell for cell in self.cells if cell and cell.ok and not math.isnan(cell.value)]
        if not sign or not trusted:
            return (False,) * len(self.cells)
        first = min(trusted, key=lambda cell: sign * cell.value)

        def ties(cell: Score) -> bool:
            slack = 2 * math.hypot(known(cell.uncertainty), known(first.uncertainty))
            return math.isclose(cell.value, first.value, rel_tol=1e-12, abs_tol=slack)

        marks = tuple(cell is not None and cell in trusted and ties(cell) for cell in self.cells)
        rivals = sum(bool(cell and cell.status in ("ok", "diverged")) for cell in self.cells)
        return marks if sum(marks) < rivals else (False,) * len(marks)

    @property
    def expected(self) -> float:
        cells = sorted(filter(None, self.cells), key=lambda cell: not cell.ok)
        return next((cell.expected for cell in cells if not math.isnan(cell.expected)), math.nan)


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. Each `to_` method gives text, or writes it if given a path."""

    names: tuple[str, ...]
    lines: tuple[Line, ...]
    digits: int = 3

    def to_frame(self) -> pd.DataFrame:
        """The cells as text, with a star on the best."""
        header, *rows = self._grid(one_line, "{} *")
        return pd.DataFrame(rows, columns=header)

    def to_markdown(self, path: Destination = None) -> str | None:
        header, *rows = self._grid(for_markdown, "**{}**")
        rule = [":--", ":--", *["--:"] * (len(header) - 2)]
        return _given("".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows)), path)

    def to_latex(self, path: Destination = None) -> str | None:
        r"""A `tabular`, for a document that has ``\usepackage{booktabs}``."""
        header, *rows = self._grid(for_latex, r"\textbf{{{}}}", _latex_number)
        text = [rf"\begin{{tabular}}{{ll{'r' * (len(header) - 2)}}}", r"\toprule"]
        for index, row in enumerate([header, *rows]):
            opens = index == 1 or (index > 1 and row[0] != rows[index - 2][0])
            text += [r"\midrule"] * opens
            text.append(" & ".join([row[0] * opens, *row[1:]]).strip() + r" \\")
        return _given("\n".join([*text, r"\bottomrule", r"\end{tabular}", ""]), path)

    def to_csv(self, path: Destination = None) -> str | None:
        """Numbers at full precision, each candidate's beside its status, which may be "best"."""
        header = ["question", "metric", "better", "expected"]
        header += [part for name in self.names for part in (name, f"{name} status")]
        rows = []
        for line in self.lines:
            row = [line.question, line.label, line.better, line.expected]
            for cell, best in zip(line.cells, line.best, strict=True):
                row += [cell.value, "best" if best else cell.status] if cell else [math.nan, ""]
            rows.append(row)
        return _given(csv_text(pd.DataFrame(rows, columns=header)), path)

    def to_html(self, path: Destination = None, *, questions: bool = True) -> str | None:
        """A `table` element. A cell's note shows when the pointer rests on it."""
        header, *rows = self._grid(_html, "<strong>{}</strong>")
        start = 0 if questions else 1
        heads = "".join(f'<th scope="col">{cell}</th>' for cell in header[start:])
        # These classes keep MathJax in Jupyter from reading a name's $ as maths.
        text = ['<table class="comparison tex2jax_ignore mathjax_ignore">']
        text.append(f"<thead><tr>{heads}</tr></thead><tbody>")
        for line, row in zip(self.lines, rows, strict=True):
            cells = [f'<th scope="row" style="text-align:left">{c}</th>' for c in row[start:2]]
            for cell, best, shown in zip(line.cells, line.best, row[2:], strict=False):
                note = f' title="{_html(cell.note)}"' if cell and cell.note else ""
                kind = "best" if best else _html(cell.status) if cell else "absent"
                cells.append(f'<td class="{kind}"{note}>{shown}</td>')
            cells += [f'<td class="expected">{c}</td>' for c in row[2 + len(self.names) :]]
            text.append(f"<tr>{''.join(cells)}</tr>")
        return _given("\n".join([*text, "</tbody></table>\n"]), path)

    def _repr_html_(self) -> str | None:
        return self.to_html()

    def __repr__(self) -> str:
        return str(self.to_frame().to_string(index=False))

    def _grid(
        self, escape: Callable[[str], str], bold: str, styled: Callable[[str], str] = str
    ) -> list[list[str]]:
        def shown(line: Line, value: float) -> str:
            if line.yes_or_no and value in (0, 1):
                return "yes" if value else "no"
            return "" if math.isnan(value) else styled(number(value, self.digits))

        floors = any(not math.isnan(line.expected) for line in self.lines)
        grid = [["", "metric", *map(escape, self.names), *["expected"] * floors]]
        for line in self.lines:
            arrow = "" if line.yes_or_no else _ARROWS.get(line.better, "")
            row = [escape(line.question), escape(f"{line.label} {arrow}".strip())]
            for cell, best in zip(line.cells, line.best, strict=True):
                value = shown(line, cell.value) if cell else ""
                if cell and cell.status == "unresolved" and value:
                    value += " (unresolved)"
                elif cell and not cell.ok:
                    value = escape(cell.status)
                row.append(bold.format(value) if best else value)
            grid.append(row + [shown(line, line.expected)] * floors)
        return grid


def compare(
    table: pd.DataFrame, metrics: str | Iterable[str] | None = None, *, digits: int = 3
) -> Comparison:
    """A line for each metric and a column for each candidate, to show or to export.

    It shows itself in Jupyter, and has `to_latex`, `to_markdown`, `to_csv` and `to_html`. The best
    value of a line is marked, among those that are `ok`; any other status is spelled out. The
    cells of an ensemble are averaged, as for `verdict`. `metrics` keeps only these metrics, labels
    or questions.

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
    names = tuple(dict.fromkeys(rows.candidate))
    if metrics is not None:
        wanted = [metrics] if isinstance(metrics, str) else list(metrics)
        keys = rows[["metric", "label", "question"]]
        if absent := [name for name in wanted if not (keys == name).any(axis=None)]:
            raise ValueError(
                f"The table has no {absent[0]!r}. It has {', '.join(rows.metric.unique())}."
            )
        rows = rows[keys.isin(wanted).any(axis=1)]
    several = rows.variable.nunique() > 1
    # Grouped by metric, so that a label which the first candidate lacks is not put last.
    groups: dict[tuple[str, ...], dict[str, dict[str, Score]]] = {}
    for score in (score for own in scores(rows).values() for score in own):
        within = [score.variable] * several + [f"{score.scenario} {score.case}".strip()]
        label = score.label + (f" ({text})" if (text := ", ".join(filter(None, within))) else "")
        group = (score.question, score.scenario, score.case, score.metric)
        groups.setdefault(group, {}).setdefault(label, {})[score.candidate] = score
    lines = [
        _line(question, label, [cells.get(name) for name in names])
        for (question, *_), labels in groups.items()
        for label, cells in labels.items()
    ]
    return Comparison(names, tuple(sorted(lines, key=lambda line: line.question)), digits)


def _line(question: str, label: str, cells: Sequence[Score | None]) -> Line:
    present = list(filter(None, cells))
    first = present[0]
    line = Line(question, label, first.better, tuple(cells))
    answers = first.metric in ("well_posed", "blow_up") or "of=converges" in first.label
    exact = all(f.value in (0, 1) and not f.uncertainty > 0 for f in present if f.ok)
    return replace(
        line, yes_or_no=answers or (question, first.better, exact) == ("Q2", "neither", True)
    )


def _html(text: str) -> str:
    return html.escape(one_line(text))


def _latex_number(text: str) -> str:
    """In text mode, so that it can be made bold."""
    mantissa, _, exponent = text.replace("-", "$-$").replace("inf", r"$\infty$").partition("e")
    mantissa = mantissa.replace("$$", "")
    return rf"{mantissa}$\cdot$10\textsuperscript{{{exponent}}}" if exponent else mantissa


def _given(text: str, path: Destination) -> str | None:
    if path is None:
        return text
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")
    return None
