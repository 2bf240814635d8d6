"""One table from those of runs that were scored apart, side by side or pooled."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from xpdeval.evaluation.rows import COLUMNS, NUMBERS, Rows
from xpdeval.evaluation.verdict.scores import common_labels
from xpdeval.metrics.accuracy.errors import CentredErrors
from xpdeval.study.case import Case
from xpdeval.study.caveats import Caveat, Code, read_caveats
from xpdeval.study.error_sums import RelativeAbsoluteErrors, SquaredErrors
from xpdeval.study.metric import Metric
from xpdeval.study.residuals.residual import Residuals
from xpdeval.study.result import NoValue

_KEY = ["candidate", "variable", "metric", "label"]
_FROM_WORST = ("diverged", "unresolved", "ok", "undefined", "skipped")
_COUNTS = (Code.MISSING_VALUES, Code.SPIKES)
_ADDED = ("aic", "aicc", "bic", "ubic", "mdl_feynman", "mdl_symlang")
_LARGEST, _LEAST = ("max_error",), ("well_posed",)


def weight_of(rows: Rows, metric: Metric, case: Case) -> Any:
    """By cell, what the metric divides by: means with these weights are ratios of pooled sums."""
    name, kinds, data = metric.definition.name, metric.definition.inputs, case.data
    if data.scattered:
        return rows.weight or 1.0
    case = replace(case, variables=tuple(n for n in case.variables if n not in data.unobserved))
    try:
        if not case.variables or case.lacking(metric.definition.needs):
            return 0.0
        if name in ("weak_residual", "residual_nmse"):
            fit: Residuals = kinds[0].of(case, metric.all_params)
            return data.cells.spread(fit.labelled(fit.total("energy")))
        if name == "nmse":
            return data.cells.spread(SquaredErrors(case).reference_squared)
        if name == "nmae":
            return data.cells.spread(RelativeAbsoluteErrors(case).reference_absolute)
        if name == "nmse_centered":
            return data.cells.spread(case.sum(CentredErrors.gathered[-1], "variation"))
        if name in ("mse", "rmse", "mae", "chi2"):
            return data.cells.spread(SquaredErrors(case).count)
    except NoValue:
        pass
    return data.field.n_members * len(data.field.times) * data.grid.size / data.cells.size


def joined(
    tables: Mapping[tuple[Any, ...], pd.DataFrame],
    dims: tuple[str, ...],
    by: Iterable[str] | None,
    *,
    held_out: bool,
) -> pd.DataFrame:
    """From each run's table by its labels along `dims`. Those of them not in `by` are pooled."""
    labelled = [t.assign(**dict(zip(dims, key, strict=True))) for key, t in tables.items()]
    table = pd.concat(labelled, ignore_index=True)
    if held_out:
        # A run with no training part of its own is held out whole.
        unmarked = (table.question == "Q1") & ~table.caveats.str.contains(Code.HELD_OUT)
        table.loc[unmarked, "caveats"] = (table.caveats + f" {Code.HELD_OUT}").str.strip()
    others = [name for name in table.columns if name not in (*COLUMNS, *dims, "weight")]
    cells = [*dims, *others] if by is None else list(by)
    table["common"] = common_labels(table)
    key = [*_KEY[:-1], "common"]
    if not set(dims) <= set(cells):
        groups = table.groupby([*key, *cells], sort=False, dropna=False)
        table = pd.DataFrame([_pooled(rows) for _, rows in groups])
    order = [table.groupby(names, sort=False).ngroup() for names in (key, "candidate")]
    table = table.iloc[np.lexsort(order)][[*COLUMNS, *cells]].reset_index(drop=True)
    table.attrs = dict(next(iter(tables.values())).attrs)
    table.attrs["bc"] = " | ".join(dict.fromkeys(t.attrs["bc"] for t in tables.values()))
    return table


def _pooled(rows: pd.DataFrame) -> dict[str, Any]:
    """The worst status stands. A run for which the metric has no value is left out."""
    status = min(rows.status, key=_FROM_WORST.index)
    leading = rows[rows.status == status]
    row = leading.iloc[0].to_dict() | {"label": max(rows.label, key=len)}
    valued = rows[rows.value.notna()]
    if status not in ("ok", "unresolved") or valued.empty:
        return row
    parts = (valued[name].to_numpy(float) for name in ("weight", *NUMBERS))
    row |= zip(NUMBERS, pooled_numbers(row["metric"], *parts), strict=True)
    notes = [f"pooled over {len(valued)} of {len(rows)} runs"] if len(valued) < len(rows) else []
    caveats = _caveats(valued.caveats)
    notes += list(leading.note[:1]) if status != "ok" or valued.note.nunique() == 1 else []
    notes += [] if notes and notes[-1] == row["note"] else map(str, caveats)
    return row | {
        "caveats": " ".join(caveat.token for caveat in caveats),
        "note": "; ".join(filter(None, notes)),
    }


def pooled_numbers(
    metric: str, weights: np.ndarray, value: np.ndarray, *others: np.ndarray
) -> list[float]:
    """The value, and any uncertainty and floor, from those of each run."""
    by_precision = metric == "coef_refit" and bool((others[0] > 0).all())
    weights = others[0] ** -2.0 if by_precision else np.nan_to_num(weights)
    weights = weights / weights.sum() if weights.any() else np.full(len(value), 1 / len(value))
    if metric in _ADDED:
        weights = np.ones(len(value))
    elif metric in (*_LARGEST, *_LEAST) or (value == value[0]).all():
        weights = 1.0 * (np.arange(len(value)) == np.argmax(-value if metric in _LEAST else value))
    power, used = 2 if metric == "rmse" else 1, weights > 0
    found = [float(weights[used] @ part[used] ** power) ** (1 / power) for part in (value, *others)]
    if by_precision:
        # Runs that disagree say more of the error than their own error bars do.
        scatter = weights @ (value - found[0]) ** 2 / max(len(value) - 1, 1)
        found[1] = float(np.sqrt(max(weights**2 @ others[0] ** 2, scatter)))
    return found


def _caveats(columns: pd.Series) -> list[Caveat]:
    """Counts add up, and of other numbers the largest stands."""
    found: dict[Code, list[float]] = {}
    for column in columns:
        for code, caveat in read_caveats(column).items():
            found.setdefault(code, []).append(caveat.number)
    return [Caveat(c, int(sum(n)) if c in _COUNTS else max(n)) for c, n in found.items()]
