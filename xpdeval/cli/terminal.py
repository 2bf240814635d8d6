"""Tables laid out for reading in a terminal."""

from __future__ import annotations

import shutil
from typing import Any

import numpy as np
import pandas as pd
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from xpdeval._text import one_line

_NARROWEST_NOTE = 30


def results(table: pd.DataFrame) -> str:
    """The result table, a block per candidate. Columns that say nothing are left out."""
    by = list(table.columns[table.columns.get_loc("note") + 1 :])
    fields = ["variable"] * (table["variable"].nunique() > 1)
    columns = ["question", "label", *fields, *by, "value", "uncertainty", "expected", "better"]
    shown = table[columns].copy()
    shown["uncertainty"] = [f"{v:.1e}" if v > 0 else "" for v in table["uncertainty"]]
    shown["better"] = shown["better"].replace("neither", "")
    shown["status"], shown["note"] = table["status"], table["note"]
    equations = table.attrs.get("equations", {})
    blocks = []
    for name, rows in shown.groupby(table["candidate"], sort=False):
        equation = equations.get(name, name)
        title = one_line(name if equation == name else f"{name}: {equation}")
        rows = _said_once(rows, by).sort_values("question", kind="stable")
        blocks.append(f"{title}\n{frame(rows)}")
    return "\n\n".join(blocks)


def methods_compared(table: pd.DataFrame, summary: pd.DataFrame) -> list[str]:
    """Blocks of text: the summary, the ranking, and why each method first gave no equation."""
    from xpdeval.evaluation.verdict.rank import rank
    from xpdeval.reporting.summary_table import summary_cells
    from xpdeval.study.caveats import Code

    cells = pd.concat(
        (values + " " + intervals for values, intervals in summary_cells(summary)),
        ignore_index=True,
    )
    lost = table[table.caveats == Code.METHOD_FAILED.value].drop_duplicates("candidate")
    ranking = rank(table).rename(columns={"candidate": "method"})[["rank", "method", "reason"]]
    where = "{0.candidate} on {0.problem}, noise {0.noise:g}, seed {0.seed}: {0.note}".format
    return [
        f"Summary, with 95% intervals; p is against the best\n{frame(cells)}",
        f"Ranking over all trials\n{frame(ranking)}",
        "\n".join(one_line(where(row)) for row in lost.itertuples()),
    ]


def _said_once(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """A row that is the same in every cell of `by`, as a symmetry's is, stands for them all."""
    cells = len(rows[by].drop_duplicates())
    if not by or cells < 2:
        return rows
    alike = rows.groupby([c for c in rows if c not in by], dropna=False, sort=False).ngroup()
    everywhere = alike.map(alike.value_counts()) == cells
    rows = rows.assign(**{dim: rows[dim].astype(object).mask(everywhere, "each") for dim in by})
    return rows[~(everywhere & alike.duplicated())]


def frame(table: pd.DataFrame) -> str:
    """Aligned columns. The last wraps to the terminal, below the row if there is no room beside."""
    cells = table.map(_cell)
    cells = cells.loc[:, cells.ne("").any()]
    if cells.empty:
        return "(no rows)"
    widths = [2 + max(map(cell_len, [str(name), *cells[name]])) for name in cells]
    width = shutil.get_terminal_size((120, 24)).columns
    cramped = min(sum(widths), sum(widths[:-1]) + _NARROWEST_NOTE) > width
    last = cells.columns[-1]
    notes = cells.pop(last) if cramped and widths[-1] > _NARROWEST_NOTE / 2 else []
    grid = Table(box=None, padding=(0, 0, 0, 2))
    for name in cells:
        side: Any = "right" if table[name].dtype.kind in "iuf" else "left"
        grid.add_column(Text(str(name)), justify=side, no_wrap=name != last, overflow="fold")
    for row in cells.itertuples(index=False):
        grid.add_row(*map(Text, row))
    lines = _rendered(grid, sum(widths) if cramped else width)
    for number, note in enumerate(notes, start=1):
        below = _rendered(Text(note), max(20, width - 6))
        lines[number] += "".join(f"\n      {line}" for line in below if line)
    return "\n".join(lines)


def _rendered(renderable: RenderableType, width: int) -> list[str]:
    lines = Console(width=width).render_lines(renderable)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def _cell(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.6g}"
    return "" if value is None else " ".join(one_line(value).split())
