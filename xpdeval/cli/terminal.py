"""Tables laid out for reading in a terminal."""

from __future__ import annotations

import re
import shutil
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd

_NARROWEST_NOTE = 30
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Without the control characters by which a name from a file could drive the terminal."""
    return _CONTROL.sub(" ", text)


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
        title = printable(str(name) if equation == name else f"{name}: {equation}")
        rows = _said_once(rows, by).sort_values("question", kind="stable")
        blocks.append(f"{title}\n{frame(rows)}")
    return "\n\n".join(blocks)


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
    columns = [[str(name), *map(_cell, table[name])] for name in table.columns]
    numeric = [dtype.kind in "iuf" for dtype in table.dtypes]
    kept = [(cells, right) for cells, right in zip(columns, numeric, strict=True) if any(cells[1:])]
    if not kept:
        return "(no rows)"
    last = [""] * (len(table) + 1) if kept[-1][1] else kept.pop()[0]
    padded = [_padded(cells, right) for cells, right in kept]
    heads = ["".join(f"  {cells[row]}" for cells in padded) + "  " for row in range(len(last))]
    width = shutil.get_terminal_size((120, 24)).columns
    room = width - len(heads[0])
    lines = []
    for row, (head, text) in enumerate(zip(heads, last, strict=True)):
        if len(text) <= room or not text or row == 0:
            lines.append(head + text)
        elif room >= _NARROWEST_NOTE:
            lines.append(head + f"\n{' ' * len(head)}".join(_wrapped(text, room)))
        else:
            lines += [head, *(f"      {line}" for line in _wrapped(text, max(20, width - 6)))]
    return "\n".join(line.rstrip() for line in lines)


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)


def _padded(cells: Sequence[str], right: bool) -> list[str]:
    width = max(map(len, cells))
    return [cell.rjust(width) if right else cell.ljust(width) for cell in cells]


def _cell(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.6g}"
    return "" if value is None else " ".join(printable(str(value)).split())
