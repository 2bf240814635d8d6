"""Errors of the solution against a baseline: that nothing changes, and the noise."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.study.error_sums import ErrorSums, PointSums, SquaredErrors, point_count
from xpdeval.study.ratios import ratio
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Undefined
from xpdeval.study.statistics import Comparison, Pair
from xpdeval.study.study import Study

# A value whose noise is said to be nil counts as one with this share of the usual noise.
_QUIETEST = 0.1
# A member with under this share of its ensemble's noise holds only rounding.
_EXACT = 1e-5


class ErrorsBesidePersistence(SquaredErrors):
    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Comparison]:
        for candidate in study.everyone:
            study.persistence(candidate.variables)
        return cls.gathered


@register_metric(question="Q1", also=("Q4",), better="higher")
def skill(errors: ErrorsBesidePersistence) -> xr.DataArray:
    r"""The share of the error of "nothing changes" that the solution removes.

    .. math:: 1 - \sum |\hat u - u|^2 \big/ \sum |u_0 - u|^2

    1 is perfect, ``u_t = 0`` scores 0, and a law that does worse than that is negative. u₀ is the
    run's own initial condition. Unlike `nmse`, it is not flattered by a large mean or by structure
    that never moves. Noise keeps it below 1: compare with `expected`.
    """
    case = errors.case
    if case.data.no_trajectory:
        raise Undefined(case.data.no_trajectory)
    still = replace(case, candidate=case.study.persistence(case.candidate.variables), view="main")
    change = SquaredErrors(still)
    # What is left where the data stands still is rounding.
    moved = change.squared.where(change.squared > 1e-26 * change.reference_squared, 0.0)
    return 1 - ratio(errors.squared, moved)


@dataclass(frozen=True)
class _Standardised(PointSums):
    errors = ("squared",)

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        noise = np.maximum(pair.noise.std(pair.reference), _QUIETEST * pair.noise.level)
        errors = pair.error / noise if pair.noise else pair.error
        return {"squared": pair.dot(errors, errors), "count": point_count(pair)}


class StandardisedErrors(ErrorSums):
    gathered = (_Standardised(),)


@register_metric(question="Q1", better="lower")
def chi2(errors: StandardisedErrors) -> xr.DataArray:
    r"""The solution's mean squared error, in units of the noise's variance.

    .. math:: \frac1n \sum |\hat u - u|^2 / \sigma^2

    The true law scores about 1, or a little more where its initial condition is in doubt. σ is
    what `noise=` gives, or else our estimate, and may vary from point to point. No degrees of
    freedom are taken off for fitted constants. It is `undefined` on data with no noise.
    """
    case = errors.case
    if clean := [name for name in case.variables if not case.data.noise[name]]:
        case.usage.data = True
        raise Undefined(f"no noise was found in {clean[0]}: pass noise= if you know its size")
    data, models = case.data, (case.data.noise_models[name] for name in case.variables)
    exact = sum(np.resize(m.levels < _EXACT * m.level, data.field.n_members) for m in models)
    value = ratio(*(case.sum(_Standardised(), name) for name in ("squared", "count")))
    return value.where(data.pool(data.label(np.asarray(exact), "member")) == 0)
