"""A summary of methods laid out wide: a line for each method, a column for each statistic."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd

from xpdeval._files import written
from xpdeval._text import number, one_line
from xpdeval.equation.latex_text import for_latex, latex_number
from xpdeval.evaluation.verdict.trials import LEVEL

_COLUMNS = ("candidate", "statistic", "value", "low", "high", "n")
_HEADINGS = {"recovered": "recovered", "failed": "failed", "mean_rank": "mean rank", "p_value": "p"}


def summary_to_latex(
    summary: pd.DataFrame,
    path: str | os.PathLike[str] | None = None,
    *,
    statistics: str | Iterable[str] | None = None,
) -> str | None:
    r"""What `summarize` returns as a `tabular`, for a document with ``\usepackage{booktabs}``.

    Each value has its 95% interval beneath it, and `n` counts the trials. The best method of a
    group is bold only if `p_value` tells it apart from every other. A median of ∞ means that at
    least half of the trials gave no trusted score. Under five trials a median is unbounded.

    Parameters
    ----------
    path
        A file to write. Without one, the text is returned.
    statistics
        The columns. By default `recovered`, `failed`, `mean_rank`, `p_value` and the first metric.
    """
    lines = []
    blocks = list(summary_cells(summary, statistics, for_latex, latex_number, r"\textbf{{{}}}"))
    for values, intervals in blocks:
        lines.append(r"\midrule")
        for above, below in zip(values.to_numpy(), intervals.to_numpy(), strict=True):
            # The braces keep a name's star from being read as part of the line break before it.
            lines.append("{}" + " & ".join(above) + r" \\")
            if any(below):
                small = (cell and rf"{{\scriptsize {cell}}}" for cell in below)
                lines[-1] += "[-2pt]\n" + " & ".join(small) + r" \\"
    header, names = blocks[0][0].columns, len(_by(summary)) + 1
    opening = rf"\begin{{tabular}}{{{'l' * names}{'c' * (len(header) - names)}}}"
    lines = [opening, r"\toprule", " & ".join(header) + r" \\", *lines, r"\bottomrule"]
    return written("\n".join([*lines, r"\end{tabular}", ""]), path)


def summary_cells(
    summary: pd.DataFrame,
    statistics: str | Iterable[str] | None = None,
    escape: Callable[[str], str] = one_line,
    styled: Callable[[str], str] = str,
    bold: str = "{}",
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """For each group of the `by` columns, the values and their intervals, as text."""
    if not isinstance(summary, pd.DataFrame) or summary.empty or set(_COLUMNS) - set(summary):
        raise ValueError("Pass what summarize returns, with all of its columns and some rows.")
    by = _by(summary)
    groups = list(summary.groupby(by, dropna=False, sort=False)) if by else [((), summary)]
    chosen = _chosen(statistics, [group.statistic for _, group in groups])
    header = [escape(str(name)) for name in (*by, "method", "n")]
    header += [escape(_HEADINGS.get(name, name)) for name in chosen]

    def shown(statistic: str, value: float) -> str:
        if statistic in ("recovered", "failed"):
            # Only none may read as 0%, and only all as 100%.
            return escape(f"{value:.{1 if 0 < min(value, 1 - value) < 0.005 else 0}%}")
        return f"{value:.2f}" if statistic == "mean_rank" else styled(number(value, 2))

    for labels, group in groups:
        values, intervals, winner = [], [], _winner(group)
        lead = [escape(f"{x:.12g}" if isinstance(x, float) else str(x)) for x in labels]
        for name, own in group.groupby("candidate", sort=False):
            own, mark = own[own.statistic.isin(chosen)], bold if name == winner else "{}"
            above, below = dict.fromkeys(chosen, ""), dict.fromkeys(chosen, "")
            for row in own.dropna(subset="value").itertuples():
                value, low, high = (shown(row.statistic, v) for v in (row.value, row.low, row.high))
                above[row.statistic] = mark.format(value) if row.statistic == "mean_rank" else value
                below[row.statistic] = f"[{low}, {high}]" * pd.notna(row.low)
            count = "–".join(dict.fromkeys(map(str, sorted(own.n)[:1] + sorted(own.n)[-1:])))
            values.append([*lead, mark.format(escape(str(name))), count, *above.values()])
            intervals.append([""] * (len(by) + 2) + list(below.values()))
            lead = [""] * len(by)
        yield pd.DataFrame(values, columns=header), pd.DataFrame(intervals, columns=header)


def _by(summary: pd.DataFrame) -> list[Any]:
    return [c for c in summary if c not in _COLUMNS and not str(c).startswith("Unnamed:")]


def _chosen(asked: str | Iterable[str] | None, groups: list[pd.Series]) -> list[str]:
    present = list(pd.concat(groups).unique())
    if asked is None:
        # A chaotic problem has no nmse, so its first metric is another.
        firsts = [name for own in groups for name in own[~own.isin(list(_HEADINGS))][:1]]
        asked = [name for name in (*_HEADINGS, *firsts) if name in present]
    chosen = list(dict.fromkeys([asked] if isinstance(asked, str) else asked))
    if not chosen or set(chosen) - set(present):
        raise ValueError(f"statistics= takes some of {', '.join(present)}, not {chosen}.")
    return chosen


def _winner(group: pd.DataFrame) -> Any:
    """The best method, whose own p-value is 1, if every other is told apart from it."""
    tests = group[group.statistic == "p_value"]
    close = tests[tests.value >= LEVEL]
    return close.candidate.item() if len(tests) > 1 and close.value.tolist() == [1] else None
