"""One metric on one case: its values, their uncertainty, their floor and their status."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.evaluation.circumstances import add_circumstances
from xpdeval.evaluation.edges import apply_edge_status
from xpdeval.evaluation.rows import Rows
from xpdeval.evaluation.run_status import apply_run_status
from xpdeval.numerics.system import Unsolvable
from xpdeval.study.case import Case, Usage
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.memo import memoized
from xpdeval.study.metric import Metric
from xpdeval.study.result import NoValue, Result
from xpdeval.study.stream.accumulator import View
from xpdeval.study.study import Study

_NO_VALUE = "has no value here: nothing is scored, or what it divides by is zero"


def measure(metric: Metric, case: Case, *, in_full: bool = True) -> list[Rows]:
    """Unless `in_full`, only values and statuses are sure to be there."""
    results, truth = _results(metric, case), case.study.true_candidate
    if case.usage.run and truth and truth.prediction:
        # A computed reference's twin shows the floor, which a metric can only estimate.
        results = [replace(result, expected=None) for result in results]
    companion: dict[str, Any] | None = None
    if case.usage.run and case.equation is not None and any(r.uncertainty is None for r in results):
        companion = _values(metric, _viewed(case, "companion"))
    found = [_rows(metric, case, result, companion) for result in results]
    for rows in found if in_full else ():
        add_circumstances(rows, case)
    return found


def _rows(metric: Metric, case: Case, result: Result, companion: dict[str, Any] | None) -> Rows:
    definition, study, spread = metric.definition, case.study, case.study.cells.spread
    key, tags = metric.label(result.tags), result.tags
    if case.usage.run and case.equation is not None and study.data.boundary.from_data:
        tags = {**tags, "bc": "data"}
    rows = Rows(
        case.name,
        case.variable,
        definition.name,
        key if tags is result.tags else metric.label(tags),
        result.better or definition.better,
        definition.question,
        value=spread(result.value),
        status=spread(result.status),
        note=spread(result.note),
        tags=tags,
    )
    if result.uncertainty is not None:
        rows.uncertainty = spread(result.uncertainty)
    elif companion is not None:
        with np.errstate(invalid="ignore"):
            rows.uncertainty = np.abs(companion.get(key, math.nan) - rows.value)
    else:
        rows.uncertainty = 0.0
    if result.expected is not None:
        rows.expected = spread(result.expected)
    else:
        rows.expected = _expected(metric, case).get(key, math.nan)
    _settle_status(rows, case, definition.worst)
    if tags.get("bc") == "data":
        rows.add_caveat(Caveat(Code.DRIVEN_WALLS))
        if not case.data.no_trajectory:
            apply_edge_status(rows, case.data)
    for caveat in result.caveats:
        rows.add_caveat(caveat)
    return rows


def _results(metric: Metric, case: Case) -> list[Result]:
    """The metric's results, or the one that says why there are none."""
    codes: tuple[Code, ...] = ()
    try:
        if metric.definition.takes_whole_fields:
            return _cell_by_cell(metric, case)
        return metric.call(case)
    except NoValue as reason:
        status, note, codes = reason.status, str(reason), reason.codes
    except Unsolvable as reason:
        status, note = "undefined", f"cannot be solved: {reason}"
    except (ArithmeticError, np.linalg.LinAlgError) as error:
        # A user's metric may divide by zero on one candidate. In one of ours, that is a bug.
        if metric.definition.built_in:
            raise
        status, note = "undefined", f"the computation failed: {error}"
    expected = math.nan if status == "skipped" else None
    return [Result(math.nan, math.nan, expected, status, note, caveats=tuple(map(Caveat, codes)))]


def _cell_by_cell(metric: Metric, case: Case) -> list[Result]:
    cells = case.study.cells
    found = [
        metric.call(replace(case, cell=dict(zip(cells.dims, index, strict=True))))
        for index in np.ndindex(cells.shape)
    ]

    def gathered(results: tuple[Result, ...]) -> Result:
        values = np.reshape([_number(result.value, metric) for result in results], cells.shape)
        return replace(results[0], value=xr.DataArray(values, dims=cells.dims))

    return [gathered(results) for results in zip(*found, strict=True)]


def _number(value: Any, metric: Metric) -> float:
    if np.ndim(value):
        raise ValueError(
            f"{metric.definition.name} must return one number, not an array of shape "
            f"{np.shape(value)}. It is called once for each cell of by=, so reduce every dim."
        )
    return float(value)


def _viewed(case: Case, view: View) -> Case:
    return replace(case, view=view, usage=Usage())


def _values(metric: Metric, case: Case) -> dict[str, Any]:
    spread = case.study.cells.spread
    return {metric.label(result.tags): spread(result.value) for result in _results(metric, case)}


def _expected(metric: Metric, case: Case) -> dict[str, Any]:
    """By label, what the true law scores, or else what noise and chaos alone would."""
    if case.study.true_candidate is not None:
        return _of_truth(case.study, metric, case.variables)
    if not case.usage.run:
        return {}
    floors = _floors(case.study, metric)
    if case.variables not in floors:
        floors[case.variables] = _values(metric, _viewed(case, "floor"))
    return floors[case.variables]


@memoized
def _floors(study: Study, metric: Metric) -> dict[tuple[str, ...], dict[str, Any]]:
    """By the fields in scope. They come from the reference run, and so serve every candidate."""
    return {}


@memoized
def _of_truth(study: Study, metric: Metric, variables: tuple[str, ...]) -> dict[str, Any]:
    truth, values = study.true_candidate, {}
    if truth is None or not set(variables) <= set(truth.variables):
        return {}
    case = Case(truth, study, variables)
    for result in _results(metric, case):
        rows = _rows(metric, case, replace(result, expected=math.nan), None)
        diverged = rows.status == "diverged"
        values[metric.label(result.tags)] = np.where(diverged, math.nan, rows.value)
    return values


def _settle_status(rows: Rows, case: Case, worst: float) -> None:
    plain = isinstance(rows.status, str) and not isinstance(rows.value, np.ndarray)
    if not (plain and rows.status == "ok" and rows.value == rows.value):
        unexplained = np.isnan(rows.value) & (rows.status == "ok")
        rows.overrule(unexplained, "undefined", _NO_VALUE, math.nan)
        rows.value = np.where(rows.status == "diverged", _worst(rows, worst), rows.value)
        rows.uncertainty = np.where(np.isfinite(rows.value), rows.uncertainty, math.nan)
    if case.usage.run:
        apply_run_status(rows, case, worst)


def _worst(rows: Rows, worst: float) -> Any:
    """A metric that reports its own blow-up may have given the worst value itself."""
    return np.where(np.isnan(rows.value), worst, rows.value)
