"""One metric on one case: its values, their uncertainty, their floor and their status."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.evaluation import pairing
from xpdeval.evaluation.circumstances import add_circumstances
from xpdeval.evaluation.data_error import allow_for_truncation, allow_for_wrapping, name_the_slip
from xpdeval.evaluation.edges import apply_edge_status, apply_hole_status
from xpdeval.evaluation.rows import Rows
from xpdeval.evaluation.run_status import apply_run_status
from xpdeval.evaluation.sampled import sampled_rows
from xpdeval.evaluation.verdict.scores import RELATIVE_ERRORS, RESIDUALS
from xpdeval.metrics.catalogue import metric as metric_named
from xpdeval.numerics.system import NeedsPeriodicBox, Unsolvable
from xpdeval.study.case import Case, Usage
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.memo import memoized
from xpdeval.study.metric import Metric
from xpdeval.study.residuals.discovery import least_squares
from xpdeval.study.residuals.residual import WeakResiduals
from xpdeval.study.result import NoValue, Result
from xpdeval.study.stream.accumulator import View
from xpdeval.study.study import Candidate, Study

# A verdict's margin allows for so much doubt about the noise's variance.
_USUAL_DOUBT = 0.07
# More than any error of ours, and what a coefficient a fifth off leaves.
_MISFIT = 0.03
_SLIGHT = 1e-3
_NO_VALUE = "has no value here: nothing is scored, or what it divides by is zero"


def measure(metric: Metric, case: Case, *, in_full: bool = True) -> list[Rows]:
    """Unless `in_full`, only values and statuses are sure to be there.

    Against the data, only the fields that were observed are pooled.
    """
    variable = case.variable
    if "data" in metric.definition.needs and case.study.observations:
        observed = tuple(name for name in case.variables if name not in case.data.unobserved)
        case = case if observed in ((), case.variables) else replace(case, variables=observed)
        if case.data.scattered:
            return [sampled_rows(metric, case, variable)]
    results, truth = _results(metric, case), case.study.true_candidate
    if case.usage.run and truth and truth.prediction:
        # A computed reference's twin shows the floor, which a metric can only estimate.
        results = [replace(result, expected=None) for result in results]
    found = [_rows(metric, case, result) for result in results]
    for rows, result in zip(found, results, strict=True):
        rows.variable = variable
        if in_full:
            add_circumstances(rows, case)
            # The truth's `expected` is its own score, which has the data's error in it already.
            is_truth = case.equation is not None and case.equation == case.study.truth
            floor = _floor(metric, case, result) if is_truth else rows.expected
            allow_for_truncation(rows, case, floor)
            name_the_slip(rows, case, floor)
    return found


def _rows(metric: Metric, case: Case, result: Result) -> Rows:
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
    if result.expected is not None:
        rows.expected = spread(result.expected)
    elif study.true_candidate is None:
        rows.expected = _floor(metric, case, result)
    else:
        rows.expected, fit = _of_truth(study, metric, case.variables).get(key, (math.nan, None))
        if fit:
            rows.add_caveat(fit)
    if result.uncertainty is not None:
        rows.uncertainty = spread(result.uncertainty)
    elif case.usage.run and case.equation is not None:
        _add_uncertainty(rows, metric, case, key)
    else:
        rows.uncertainty = 0.0
    _settle_status(rows, case, definition.worst)
    if tags.get("bc") == "data":
        rows.add_caveat(Caveat(Code.DRIVEN_WALLS))
        if not case.data.no_trajectory:
            apply_edge_status(rows, case.data)
    if case.usage.data and case.data.wraps:
        allow_for_wrapping(rows, case)
    if case.equation and case.usage.data and (case.usage.run or rows.metric == "segment_nmse"):
        apply_hole_status(rows, case)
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
    except NeedsPeriodicBox as reason:
        status, note, codes = "skipped", str(reason), (Code.NEEDS_PERIODIC_BOX,)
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


def _values(metric: Metric, case: Case, view: View) -> dict[str, Any]:
    return _in_view(case, metric, case.variables, view)


@memoized
def _in_view(case: Case, metric: Metric, variables: tuple[str, ...], view: View) -> dict[str, Any]:
    """By label."""
    results = _results(metric, replace(case, view=view, usage=Usage()))
    return {metric.label(r.tags): case.study.cells.spread(r.value) for r in results}


@np.errstate(invalid="ignore")
def _add_uncertainty(rows: Rows, metric: Metric, case: Case, key: str) -> None:
    """The solver's error, and the scatter under draws of the start's error and of the noise."""
    rows.uncertainty = own = np.abs(
        _values(metric, case, "companion").get(key, np.nan) - rows.value
    )
    run = case.study.run(case.candidate)
    if not (run and run.draws and case.usage.pointwise):
        return
    size = case.study.cells.size
    values = (_values(metric, case, draw).get(key, math.nan) for draw in range(run.draws))
    draws = np.array([np.broadcast_to(value, size) for value in values], float)
    if not np.isfinite(draws).any():
        return
    doubt = max(case.data.noise_models[name].doubt for name in case.variables) - _USUAL_DOUBT
    level = max(doubt, 0) * np.nan_to_num(rows.expected) * (rows.better == "lower")
    moves = (draws - draws.mean(axis=0)) / math.sqrt(len(draws))
    parts = np.stack(np.broadcast_arrays(*moves, level, own), axis=-1)
    rows.uncertainty = np.linalg.norm(parts, axis=-1)
    rows.add_codes(pairing.tokens(parts))


def _floor(metric: Metric, case: Case, result: Result) -> Any:
    """What the candidate would score if it were true."""
    if result.floor is not None:
        return case.study.cells.spread(result.floor)
    floors = _values(metric, case, "floor") if case.usage.run else {}
    return floors.get(metric.label(result.tags), math.nan)


@memoized
def _of_truth(
    study: Study, metric: Metric, variables: tuple[str, ...]
) -> dict[str, tuple[Any, Caveat | None]]:
    """By label, the truth's score; or its floor and a caveat, if it misses the data."""
    truth, found = study.true_candidate, {}
    if truth is None or not set(variables) <= set(truth.variables):
        return {}
    case = Case(truth, study, variables)
    for result in _results(metric, case):
        rows = _rows(metric, case, replace(result, expected=math.nan))
        value = np.where(rows.status == "diverged", math.nan, rows.value)
        fit = _fit_of_truth(case, rows, metric, result)
        misses = fit is not None and fit.code == Code.TRUTH_MISFIT
        found[metric.label(result.tags)] = _floor(metric, case, result) if misses else value, fit
    return found


def _fit_of_truth(case: Case, rows: Rows, metric: Metric, result: Result) -> Caveat | None:
    """It misses if its residual is large, or ten times what its own terms allow."""
    judged = rows.metric in (*RELATIVE_ERRORS, *RESIDUALS)
    if not judged or case.candidate.prediction is not None or case.study.options.paper:
        return None
    # Chaos makes much of a small error, so that of a run only raises the question.
    if _excess(rows, _floor(metric, case, result)) > _SLIGHT:
        excess = _weak_excess(case)
        if excess > _MISFIT or (excess > _SLIGHT and excess > 10 * _weak_excess(_refitted(case))):
            return Caveat(Code.TRUTH_MISFIT, float(np.nanmean(rows.value)))
    return Caveat(Code.TRUTH_FITS)


def _weak_excess(case: Case) -> float:
    weak, case = metric_named("weak_residual"), replace(case, usage=Usage())
    (found,) = _results(weak, case)
    return _excess(_rows(weak, case, replace(found, expected=math.nan)), _floor(weak, case, found))


def _refitted(case: Case) -> Case:
    law = least_squares(WeakResiduals.of(case, {}))
    return replace(case, candidate=Candidate("refitted", law, law))


def _excess(rows: Rows, floor: Any) -> float:
    """The mean over the trusted cells of what neither floor nor uncertainty explains."""
    excess = rows.value - 1.1 * np.nan_to_num(floor) - 2 * np.nan_to_num(rows.uncertainty)
    trusted = np.broadcast_to(rows.status == "ok", np.shape(excess))
    return max(float(np.mean(excess, where=trusted)), 0.0) if trusted.any() else 0.0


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
