"""Reading a result table back from its columns alone, as after `concat` or `read_csv`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xpdeval.evaluation.rows import COLUMNS, NUMBERS, driven_label
from xpdeval.evaluation.verdict.migration import caveats_of_format_1
from xpdeval.study.caveats import Caveat, Code, read_caveats

#: Errors relative to the data, which mean the same on any data set.
RELATIVE_ERRORS = ("segment_nmse", "nmse", "nmse_centered", "nmae")
RESIDUALS = ("weak_residual", "residual_nmse")
PATTERN_ERRORS = (
    "spectrum_distance",
    "histogram_distance",
    "wavelength_error",
    "order_parameter_error",
    "morphology_distance",
)
#: A candidate with one of these earns nothing by its pattern statistics.
UNCREDITED = (Code.NO_PATTERN, Code.LIKE_NOISE)

_KEY = ["candidate", "metric", "label", "variable", "scenario", "case"]
_STATUS_FROM_WORST = ("diverged", "unresolved", "ok", "undefined", "skipped")


@dataclass(frozen=True)
class Score:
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
    caveats: Mapping[Code, Caveat]
    note: str
    name: str

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def compact(self) -> float:
        """The value of a size for the law in compact form; of any other score, its value."""
        return self.caveats[Code.COMPACT].number if Code.COMPACT in self.caveats else self.value


def extra_columns(table: pd.DataFrame) -> list[Any]:
    """Those that tell its cells apart. A trial's `equation` and `seconds` are results."""
    usual = {*COLUMNS, *_KEY, "index", "equation", "seconds"}
    return [c for c in table.columns if c not in usual and not str(c).startswith("Unnamed:")]


def tidy(table: pd.DataFrame, *, copies: bool = False) -> pd.DataFrame:
    """The table with no gaps in its text, and a `cell` number for its `by` columns and repeats.

    Rows that only repeat others are left out, unless `copies` are wanted.
    """
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"Expected the DataFrame that evaluate returns, not {type(table).__name__}."
        )
    if absent := [name for name in COLUMNS if name not in (*table.columns, "caveats")]:
        raise ValueError(
            f"The table lacks the columns {', '.join(absent)}. Pass the table as evaluate returns "
            "it: rows may be left out, but not columns."
        )
    if table.empty:
        raise ValueError("The table has no rows.")
    by = extra_columns(table)
    cell = table.groupby(by, dropna=False, sort=False).ngroup().to_numpy() if by else 0
    rows = table.reindex(columns=[*COLUMNS, "scenario", "case", "draw"]).reset_index(drop=True)
    _check_names(rows.assign(cell=cell))
    # Read with keep_default_na=False, every gap is empty text, in the numbers too.
    as_text = any((rows[name] == "").any() for name in NUMBERS)
    earlier = (rows.caveats.isna() | (as_text & (rows.caveats == ""))).to_numpy()
    for name in (*_KEY, "caveats", "note", "draw"):
        rows[name] = rows[name].astype(object).fillna("").astype(str)
    for name in NUMBERS:
        rows[name] = rows[name].mask(rows[name] == "").astype(float)
    if earlier.any():
        old = rows[earlier]
        rows.loc[earlier, "caveats"] = list(
            map(caveats_of_format_1, old.label, old.value, old.note)
        )
    rows["label"] = common_labels(rows)
    return _repeats_apart(rows.assign(cell=cell), copies)


def common_labels(rows: pd.DataFrame) -> pd.Series:
    """The labels, with one name for a score whether or not the data drove the walls."""
    plain = {driven_label(label): label for label in {*rows.label.unique(), *rows.metric.unique()}}
    return rows.label.map({label: plain.get(label, label) for label in rows.label.unique()})


def _repeats_apart(rows: pd.DataFrame, copies: bool) -> pd.DataFrame:
    """Tables of several data sets repeat their keys, and are read as the members of an ensemble.

    A label that only repeats its values is no further evidence.
    """
    repeat = rows.groupby([*_KEY, "cell"], sort=False).cumcount()
    if not repeat.any():
        return rows
    copied = rows.duplicated([*_KEY, "cell", "value"]).groupby([rows.label, rows.case, repeat])
    rows = rows.assign(cell=rows.cell + repeat * (rows.cell.max() + 1))
    return rows if copies else rows[~copied.transform("all")].reset_index(drop=True)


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


def scores(rows: pd.DataFrame) -> dict[str, list[Score]]:
    """Each candidate's scores, in the order of a `tidy` table."""
    columns = {name: rows[name].to_numpy() for name in rows.columns}
    found: dict[str, list[Score]] = {name: [] for name in dict.fromkeys(columns["candidate"])}
    several = len(set(columns["variable"]) - {"all"}) > 1
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, key in enumerate(zip(*(columns[name] for name in _KEY), strict=True)):
        groups.setdefault(key, []).append(row)
    for at in map(np.array, groups.values()):
        status, at = _summary(columns["status"][at], at)
        if status == "ok" and columns["scenario"][at[0]]:
            at = _worst_draw(columns, at)
        texts = {name: columns[name][at[0]] for name in (*_KEY, "question", "better", "note")}
        numbers: dict[str, Any] = {name: _mean(columns[name][at]) for name in NUMBERS}
        of = f" of {texts['variable']}" if several and texts["variable"] != "all" else ""
        texts["name"] = texts["label"] + of
        caveats = read_caveats(columns["caveats"][at[0]])
        if error := sum(data_error(read_caveats(c)) for c in columns["caveats"][at]) / len(at):
            caveats = {**caveats, Code.DATA_ERROR: Caveat(Code.DATA_ERROR, error)}
        found[texts["candidate"]].append(Score(**texts, **numbers, status=status, caveats=caveats))
    return found


def _summary(statuses: np.ndarray, at: np.ndarray) -> tuple[str, np.ndarray]:
    seen = set(statuses)
    status = next((s for s in _STATUS_FROM_WORST if s in seen), "undefined")
    if len(seen) == 1:
        return status, at
    if status == "unresolved" and np.sum(statuses == "ok") >= np.sum(statuses == status):
        status = "ok"
    chosen = statuses == status
    return status, at[chosen] if chosen.any() else at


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


def per_field(found: Iterable[Score]) -> list[Score]:
    """Without a system's pooled rows where it has rows per field: its largest field leads those."""
    found = list(found)
    split = {(f.label, f.scenario, f.case) for f in found if f.variable != "all"}
    return [f for f in found if f.variable != "all" or (f.label, f.scenario, f.case) not in split]


def pooled(found: Iterable[Score], metric: str) -> Score | None:
    """The score of `metric` for the candidate as a whole, outside any scenario."""
    own = [f for f in found if f.metric == metric and not f.scenario]
    return min(own, key=lambda f: (not f.ok, f.label != metric, f.variable != "all"), default=None)


def remark(found: Iterable[Score], *codes: Code) -> str:
    """The sentence of the first caveat that has one of these codes; empty if there is none."""
    return next((str(f.caveats[code]) for f in found for code in codes if code in f.caveats), "")


def flattery(caveats: Mapping[Code, Caveat]) -> float:
    """How many times smaller a large mean, or the edges that drive a run, make an error look."""
    codes = (Code.LARGE_MEAN, Code.EDGES_EXPLAIN)
    return max((caveats[code].number for code in codes if code in caveats), default=1.0)


def data_error(caveats: Mapping[Code, Caveat]) -> float:
    """The part of `expected` that is the truncation error of the data."""
    return caveats[Code.DATA_ERROR].number if Code.DATA_ERROR in caveats else 0.0


def known(number: float, otherwise: float = 0.0) -> float:
    return number if math.isfinite(number) else otherwise
