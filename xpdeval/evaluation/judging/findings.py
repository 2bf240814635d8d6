"""Reading a result table back from its columns alone, as after `concat` or `read_csv`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xpdeval.evaluation.rows import COLUMNS

#: Errors relative to the data, which mean the same on any data set.
RELATIVE_ERRORS = ("segment_nmse", "nmse", "nmse_centered", "nmae")
RESIDUALS = ("weak_residual", "residual_nmse")
PATTERN_ERRORS = (
    "spectrum_distance",
    "histogram_distance",
    "wavelength_error",
    "order_parameter_error",
)

_KEY = ["candidate", "metric", "label", "variable", "scenario", "case"]
_STATUS_FROM_WORST = ("diverged", "unresolved", "ok", "undefined", "skipped")


@dataclass(frozen=True)
class Finding:
    """One candidate's rows of one label. The numbers are means over its trusted cells.

    It is `diverged` if any cell is, and `ok` if at least half of the cells with a value are. Of a
    scenario's family of starts, only the worst counts. `name` is the label, with the field if the
    table has several.
    """

    candidate: str
    metric: str
    label: str
    variable: str
    scenario: str
    case: str
    question: str
    better: str
    value: float
    uncertainty: float
    expected: float
    status: str
    note: str
    name: str

    @property
    def ok(self) -> bool:
        return self.status == "ok"


def tidy(table: pd.DataFrame) -> pd.DataFrame:
    """The table with no gaps in its text, and a `cell` number for its `by` columns and repeats."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"Expected the DataFrame that evaluate returns, not {type(table).__name__}."
        )
    if absent := [name for name in COLUMNS if name not in table.columns]:
        raise ValueError(
            f"The table lacks the columns {', '.join(absent)}. Pass the table as evaluate returns "
            "it: rows may be left out, but not columns."
        )
    if table.empty:
        raise ValueError("The table has no rows.")
    usual = {*COLUMNS, *_KEY, "index"}
    by = [c for c in table.columns if c not in usual and not str(c).startswith("Unnamed:")]
    cell = table.groupby(by, dropna=False, sort=False).ngroup().to_numpy() if by else 0
    rows = table.reindex(columns=[*COLUMNS, "scenario", "case", "draw"]).reset_index(drop=True)
    _check_names(rows.assign(cell=cell))
    for name in (*_KEY, "note", "draw"):
        rows[name] = rows[name].astype(object).fillna("").astype(str)
    # Whether the walls came from the data does not change what a label measures.
    rows["label"] = rows.label.str.replace(r"\[bc=data\]|,bc=data|bc=data,", "", regex=True)
    for name in ("value", "uncertainty", "expected"):
        rows[name] = rows[name].mask(rows[name] == "").astype(float)
    return _repeats_apart(rows.assign(cell=cell))


def _repeats_apart(rows: pd.DataFrame) -> pd.DataFrame:
    """Tables of several data sets repeat their keys, and are read as the members of an ensemble.

    A label that only repeats its values is no further evidence.
    """
    repeat = rows.groupby([*_KEY, "cell"], sort=False).cumcount()
    if not repeat.any():
        return rows
    copied = rows.duplicated([*_KEY, "cell", "value"]).groupby([rows.label, rows.case, repeat])
    rows = rows.assign(cell=rows.cell + repeat * (rows.cell.max() + 1))
    return rows[~copied.transform("all")].reset_index(drop=True)


def _check_names(rows: pd.DataFrame) -> None:
    """`read_csv` takes "NA" and "None" for gaps, and "1.1" and "1.10" for one number."""
    names = rows.candidate
    merged = names.dtype.kind in "iuf" and (
        rows.drop_duplicates([*_KEY, "cell", "value"]).duplicated([*_KEY, "cell"]).any()
    )
    if merged or names.isna().any():
        raise ValueError(
            f"{'Two candidates share a' if merged else 'A candidate has no'} name. "
            "If the table comes from a file, read it with "
            'pd.read_csv(path, dtype={"candidate": str}, keep_default_na=False).'
        )


def findings(rows: pd.DataFrame) -> dict[str, list[Finding]]:
    """Each candidate's findings, in the order of a `tidy` table."""
    columns = {name: rows[name].to_numpy() for name in rows.columns}
    found: dict[str, list[Finding]] = {name: [] for name in dict.fromkeys(columns["candidate"])}
    several = len(set(columns["variable"]) - {"all"}) > 1
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, key in enumerate(zip(*(columns[name] for name in _KEY), strict=True)):
        groups.setdefault(key, []).append(row)
    for at in map(np.array, groups.values()):
        status, note, at = _summary(columns["status"][at], columns["note"][at], at)
        if status == "ok" and columns["scenario"][at[0]]:
            at = _worst_draw(columns, at)
            note = columns["note"][at[0]]
        texts = {name: columns[name][at[0]] for name in (*_KEY, "question", "better")}
        numbers: dict[str, Any] = {
            name: _mean(columns[name][at]) for name in ("value", "uncertainty", "expected")
        }
        of = f" of {texts['variable']}" if several and texts["variable"] != "all" else ""
        texts["name"] = texts["label"] + of
        found[texts["candidate"]].append(Finding(**texts, **numbers, status=status, note=note))
    return found


def _summary(
    statuses: np.ndarray, notes: np.ndarray, at: np.ndarray
) -> tuple[str, str, np.ndarray]:
    seen = set(statuses)
    status = next((s for s in _STATUS_FROM_WORST if s in seen), "undefined")
    if len(seen) == 1:
        return status, notes[0], at
    if status == "unresolved" and np.sum(statuses == "ok") >= np.sum(statuses == status):
        status = "ok"
    chosen = statuses == status
    return (status, notes[chosen][0], at[chosen]) if chosen.any() else (status, notes[0], at)


def _worst_draw(columns: Mapping[str, np.ndarray], at: np.ndarray) -> np.ndarray:
    """A family of starts is there to find a fault, which its mild members must not dilute."""
    draws = columns["draw"][at]
    sign = -1 if columns["better"][at[0]] == "higher" else 1
    excess = sign * (columns["value"][at] - np.nan_to_num(columns["expected"][at]))
    return at[draws == max(dict.fromkeys(draws), key=lambda draw: _mean(excess[draws == draw]))]


def _mean(values: np.ndarray) -> float:
    if len(values) == 1:
        return float(values[0])
    present = values[~np.isnan(values)]
    with np.errstate(invalid="ignore"):
        return float(present.mean()) if len(present) else math.nan


def per_field(found: Iterable[Finding]) -> list[Finding]:
    """Without a system's pooled rows where it has rows per field: its largest field leads those."""
    found = list(found)
    split = {(f.label, f.scenario, f.case) for f in found if f.variable != "all"}
    return [f for f in found if f.variable != "all" or (f.label, f.scenario, f.case) not in split]


def pooled(found: Iterable[Finding], metric: str) -> Finding | None:
    """The finding of `metric` for the candidate as a whole, outside any scenario."""
    own = [f for f in found if f.metric == metric and not f.scenario]
    return min(own, key=lambda f: (not f.ok, f.label != metric, f.variable != "all"), default=None)


def remark(found: Iterable[Finding], words: str) -> str:
    """The first part of any note that holds these words; empty if there is none."""
    return next((part for f in found for part in f.note.split("; ") if words in part), "")


def known(number: float, otherwise: float = 0.0) -> float:
    return number if math.isfinite(number) else otherwise
