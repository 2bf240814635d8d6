"""How long a solution stays with the data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from xpdeval.study.case import Case
from xpdeval.study.horizon import THRESHOLD
from xpdeval.study.inputs import Input
from xpdeval.study.ratios import ratio
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined
from xpdeval.study.statistics import TRACK, Comparison
from xpdeval.study.study import Study


class Tracked(Input):
    """The case, once its error has been kept frame by frame."""

    needs = ("data",)

    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Comparison]:
        return (TRACK,)

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Any:
        return cls(case)

    def __init__(self, case: Case) -> None:
        self.case = case

    def error_curves(self) -> np.ndarray:
        """RMS error beyond the noise, over the fluctuation: (member, frame), NaN if not scored."""
        case, run = self.case, self.case.run()
        shares = []
        for name in case.variables:
            count = run.track("count", [name], case.view)
            excess = run.track("squared", [name], case.view) - count * case.data.noise[name] ** 2
            shares.append(run.relative(np.maximum(excess, 0), name, case.view))
        scored = run.track("count", case.variables, case.view) > 0
        return np.where(scored, np.sqrt(np.mean(shares, axis=0)), np.nan)


@register_metric(question="Q1", also=("Q4",), better="higher", suites=("default",), worst=0.0)
def valid_time(tracked: Tracked, *, threshold: float = THRESHOLD, unit: str = "time") -> Result:
    r"""How long after the start the error first passes a threshold.

    .. math:: \min \{ t - t_0 : \mathrm{rms}_x (\hat u - u) > \theta \, \mathrm{std}\, u \}

    θ is `threshold`, std is over the whole run, and the data's noise is taken off the error.
    From 0 to the length of the data, which means that the error never passed it. Members are
    averaged. With ``unit="lyapunov"`` it is multiplied by the leading Lyapunov exponent of the
    truth, or else of the candidate. It keeps its meaning on chaotic data, where `expected` is the
    most that the noise allows.
    """
    if not threshold > 0:
        raise ValueError(f"threshold must be positive, not {threshold!r}.")
    if unit not in ("time", "lyapunov"):
        raise ValueError(f'unit must be "time" or "lyapunov", not {unit!r}.')
    case = tracked.case
    elapsed = case.data.field.times - case.data.field.times[0]
    times = np.array([_crossing(elapsed, curve, threshold) for curve in tracked.error_curves()])
    never = np.isinf(times)
    times[never] = elapsed[-1]

    def mean(values: np.ndarray) -> Any:
        scored = ~np.isnan(times)
        parts = (np.where(scored, values, 0.0), scored * 1.0)
        return ratio(*(case.data.pool(case.data.label(part, "member")) for part in parts))

    value = mean(times * (_lyapunov_rate(case) if unit == "lyapunov" else 1.0))
    lasted = np.where(mean(never).values == 1, "the error stays below the threshold to the end", "")
    return Result(value, note=value.copy(data=lasted.astype(object)))


def _crossing(elapsed: np.ndarray, curve: np.ndarray, threshold: float) -> float:
    """Interpolated between frames; infinite if there is none, and NaN if nothing is scored."""
    scored = np.flatnonzero(~np.isnan(curve))
    if not len(scored):
        return np.nan
    over = np.flatnonzero(curve[scored] > threshold)
    if not len(over):
        return np.inf
    if not over[0]:
        return float(elapsed[scored[0]])
    around = scored[over[0] - 1 : over[0] + 1]
    return float(np.interp(threshold, curve[around], elapsed[around]))


def _lyapunov_rate(case: Case) -> float:
    from xpdeval.metrics.stability.lyapunov import data_exponent

    exponent = data_exponent(case)
    if not exponent.value > 2 * exponent.error:
        raise Undefined(
            f"the leading Lyapunov exponent, {exponent.value:.3g} ± {exponent.error:.2g}, is not "
            "positive, so there is no Lyapunov time"
        )
    return float(exponent.value)
