"""The table that `verdict` returns, which shows its conclusion and not its rows."""

from __future__ import annotations

import html
from typing import Any

import pandas as pd

from xpdeval._text import counted, one_line

QUESTIONS = {
    "Q1": "Q1 accurate",
    "Q2": "Q2 physical",
    "Q3": "Q3 simple",
    "Q4": "Q4 generalises",
    "Q5": "Q5 true law",
}
_MOST_SHOWN = 10
_LONGEST_NAME = 32


class Verdict(pd.DataFrame):
    """A row per candidate and question. Slices, queries and copies are plain DataFrames.

    Attributes
    ----------
    headline
        One sentence: which candidate is best, and whether to believe it.
    grid
        The grades: a row per candidate, best first, and a column per question.
    reasons
        `candidate, question, verdict, reason`: a sentence for each warn or fail, best first.
    advice
        The options that would test what is untested, a sentence each.
    """

    # pandas pickles these with the rows.
    _metadata = ["headline", "grid", "reasons", "advice", "_rows"]  # noqa: RUF012
    headline: str
    grid: pd.DataFrame
    reasons: pd.DataFrame
    advice: tuple[str, ...]

    @classmethod
    def of(
        cls,
        rows: pd.DataFrame,
        order: list[str],
        headline: str,
        reasons: pd.DataFrame,
        advice: tuple[str, ...],
    ) -> Verdict:
        self = cls(rows.copy())
        grid = rows.pivot(index="candidate", columns="question", values="verdict")
        self.grid = grid.loc[order].rename(columns=QUESTIONS).rename_axis(columns=None)
        self.headline, self.reasons, self.advice, self._rows = headline, reasons, advice, rows
        return self

    def _edited(self) -> bool:
        """Once it is changed in place, the conclusion may no longer be that of its rows."""
        return not self.equals(getattr(self, "_rows", None))

    def _shown(self) -> tuple[pd.DataFrame, list[str], list[str]]:
        grid = self.grid.head(_MOST_SHOWN)
        reasons = self.reasons[self.reasons.candidate.isin(grid.index)]
        lines = [f"{row.question}: {row.reason}" for row in reasons.itertuples()]
        if rest := len(self.grid) - len(grid):
            lines.append(f"For {counted(rest, 'more candidate')}, see .grid and .reasons.")
        return grid.rename(index=one_line), lines, list(self.advice)

    def __repr__(self) -> str:
        if self._edited():
            return str(super().__repr__())
        grid, reasons, advice = self._shown()
        widths = [len(column) for column in grid.columns]
        longest = max(map(len, grid.index))
        lines = []
        for name, *grades in [("", *grid.columns), *grid.itertuples()]:
            cells = list(map(str.ljust, grades, widths))
            # An equation that is its own name goes last, where it pushes no grade off the screen.
            cells.insert(0 if longest <= _LONGEST_NAME else len(cells), name.ljust(longest))
            lines.append("  ".join(["", *cells]).rstrip())
        parts = [[self.headline], lines, reasons, advice]
        return "\n\n".join("\n".join(part) for part in parts if part)

    def _repr_html_(self) -> Any:
        if self._edited():
            return super()._repr_html_()
        grid, reasons, advice = self._shown()
        items = "".join(f"<li>{html.escape(line)}</li>" for line in reasons)
        # The classes keep MathJax from typesetting a name that holds dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{html.escape(self.headline)}</strong></p>"
            f"{grid.to_html(index_names=False, border=0)}<ul>{items}</ul>"
            f"<p><small>{'<br>'.join(map(html.escape, advice))}</small></p></div>"
        )
