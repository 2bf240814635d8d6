"""What a run shows by itself, with nothing to compare it with."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xpdeval.study.inputs import Compared
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Undefined
from xpdeval.study.statistics import TRACK, Comparison, Pair, frame_dot, frame_sum
from xpdeval.study.study import Study

#: The metrics of this module, which read the data for its start alone.
REFERENCE_FREE = ("blow_up", "late_growth", "statistics_drift")


@dataclass(frozen=True)
class _SolutionSums(Comparison):
    per_frame: ClassVar[bool] = True
    largest: ClassVar[frozenset[str]] = frozenset({"peak"})

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        values = pair.prediction
        return {
            "total": frame_sum(values),
            "squared": frame_dot(values, values).real,
            "peak": np.abs(values).max(axis=pair.grid.array_axes),
        }


class SolutionMoments(Compared):
    """The run's own sum, sum of squares and peak, frame by frame."""

    @classmethod
    def comparison(cls, study: Study, params: Mapping[str, Any]) -> Comparison:
        return _SolutionSums()

    def quarters(self, name: str) -> xr.DataArray:
        """One of the sums, or the "count" of points, as (field, quarter of the span, *cells)."""
        times = self.case.data.field.times
        if len(times) < 5:
            raise Undefined("needs at least five frames")
        if "t" in self.case.study.by:
            raise Undefined("compares parts of a run, so it has no value by t")
        made, fold = (
            TRACK if name == "count" else self.made,
            np.maximum if name == "peak" else np.add,
        )
        sums = [self.of_field(v).case.sum(made, name) for v in self.case.variables]
        edges = np.searchsorted(times, np.linspace(times[0], times[-1], 5)[1:-1], side="right")
        parts = [fold.reduce(part, -1, initial=0) for part in np.split(np.array(sums), edges, -1)]
        return xr.DataArray(np.stack(parts, 1), dims=("_field", "_quarter", *sums[0].dims[:-1]))


@register_metric(question="Q4", better="lower", worst=1.0)
def blow_up(moments: SolutionMoments) -> float:
    r"""1 if the solution blows up within the span, and 0 if it stays finite.

    .. math:: [\, \exists\, t \le T : \|\hat u(t)\|_\infty = \infty \,]

    The note gives the time. It needs no reference, so `generalize` reports it in every scenario.
    """
    # Reading the run is enough: a row takes the worst value from a run that has blown up.
    moments.case.run(moments.made)
    return 0.0


@register_metric(question="Q4", better="lower")
def late_growth(moments: SolutionMoments) -> xr.DataArray:
    r"""Boundedness: the solution's peak in the last quarter of the span, over its peak before.

    .. math:: \max_{t > 3T/4} \|\hat u\|_\infty \Big/ \max_{t \le 3T/4} \|\hat u\|_\infty

    At or below about 1 for a solution that stays bounded, and :math:`e^{rT/4}` for one that grows
    at the rate r. A pattern that is still forming at the end grows too: read it at the longest
    horizon. The pooled row of a system is its fastest-growing field's.
    """
    peaks = moments.quarters("peak")
    last, before = peaks.values[:, 3], peaks.values[:, :3].max(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return peaks[0, 0].copy(data=np.where(last == before, 1.0, last / before).max(axis=0))


@register_metric(question="Q4", better="lower")
def statistics_drift(moments: SolutionMoments) -> xr.DataArray:
    r"""How far the mean and the spread still move between the last two quarters of the span.

    .. math:: \sqrt{|\mu_4 - \mu_3|^2 + (\sigma_4 - \sigma_3)^2} \,/\, \sigma

    σ is the standard deviation over the whole run. 0 for a steady or statistically steady state.
    Chaos leaves some by chance and a slow transient leaves more, so compare it with `expected`, or
    across horizons. The pooled row of a system is its most drifting field's.
    """
    quarters = [moments.quarters(name) for name in ("count", "total", "squared")]
    sums: np.ndarray = np.moveaxis(np.array(quarters), 2, 1)
    count, total, squared = np.concatenate([sums[:, 2:], sums.sum(1, keepdims=True)], axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean, power = total / count, (squared / count).real
        spread = np.sqrt(np.maximum(power - np.abs(mean) ** 2, 0))
        moved = np.hypot(np.abs(mean[1] - mean[0]), spread[1] - spread[0])
        # The spread of a uniform state is all rounding.
        drifts = np.where(moved == 0, 0, moved / np.maximum(spread[2], 1e-4 * power[2] ** 0.5))
    return quarters[0][0, 0].copy(data=drifts.max(axis=0))
