"""The rows of one label, and the table made of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from xpdeval.study.caveats import Caveat, Code, read_caveats
from xpdeval.study.cells import Cells

COLUMNS = (
    "candidate",
    "variable",
    "metric",
    "label",
    "value",
    "uncertainty",
    "expected",
    "better",
    "question",
    "status",
    "caveats",
    "note",
)
NUMBERS = ("value", "uncertainty", "expected")
_FLOATS = (*NUMBERS, "weight")


@dataclass(slots=True)
class Rows:
    """From `value` on, each part is a scalar or a flat array with an entry per cell."""

    candidate: str
    variable: str
    metric: str
    label: str
    better: str
    question: str
    value: Any = math.nan
    uncertainty: Any = math.nan
    expected: Any = math.nan
    status: Any = "ok"
    note: Any = ""
    caveats: Any = ""
    tags: Mapping[str, object] = field(default_factory=dict)
    #: What each cell counts for, when runs that were scored apart are pooled.
    weight: Any = None

    def add_caveat(self, caveat: Caveat, where: Any = True) -> None:
        if where is True and isinstance(self.caveats, str):
            self.caveats = _joined(self.caveats, caveat.token, " ")
            self.add_note(str(caveat))
        else:
            self.caveats = _joined_each(self.caveats, np.where(where, caveat.token, ""), " ")
            self.add_note(np.where(where, str(caveat), ""))

    def has(self, code: Code) -> bool:
        """Whether any cell carries this caveat."""
        return any(code in read_caveats(str(cell)) for cell in np.ravel(self.caveats))

    def add_codes(self, tokens: np.ndarray) -> None:
        """Entries in `caveats`, by cell, that say nothing to a person."""
        self.caveats = _joined_each(self.caveats, tokens, " ")

    def add_note(self, note: Any) -> None:
        if isinstance(note, str) and isinstance(self.note, str):
            self.note = _joined(self.note, note)
        else:
            self.note = _joined_each(self.note, note, "; ")

    def overrule(self, where: Any, status: str, why: Any, value: float | None = None) -> None:
        """Give the cells `where` this status, with `why` before whatever their note said."""
        if not np.any(where):
            return
        if value is not None:
            self.value = np.where(where, value, self.value)
            self.uncertainty = np.where(where, math.nan, self.uncertainty)
            self.note = np.where(where, "", np.asarray(self.note, object))
        self.status = np.where(where, status, np.asarray(self.status, object))
        self.note = _joined_each(np.where(where, np.asarray(why, object), ""), self.note, "; ")


def driven_label(label: str) -> str:
    """The label of the same score, from a run whose walls the data drove."""
    return f"{label[:-1]},bc=data]" if label.endswith("]") else f"{label}[bc=data]"


def _joined(first: str, second: str, between: str = "; ") -> str:
    if not second or second in first:
        return first
    return f"{first}{between}{second}" if first else second


_joined_each = np.frompyfunc(_joined, 3, 1)


def as_table(rows: Sequence[Rows], cells: Cells, *extra: str) -> pd.DataFrame:
    columns = {name: _column(rows, name, cells.size) for name in (*COLUMNS, *extra)}
    positions = np.indices(cells.shape).reshape(len(cells.shape), cells.size)
    for dim, name, position in zip(cells.dims, cells.columns, positions, strict=True):
        columns[name] = np.tile(cells.values(dim)[position], len(rows))
    return pd.DataFrame(columns)


def _column(rows: Sequence[Rows], name: str, cells: int) -> Any:
    parts = list(map(attrgetter(name), rows))
    column = np.empty((len(rows), cells), float if name in _FLOATS else object)
    if np.ndarray in map(type, parts):
        for index, part in enumerate(parts):
            column[index] = part
    else:
        column.T[:] = parts
    return column.ravel() if name in _FLOATS else column.ravel().tolist()
