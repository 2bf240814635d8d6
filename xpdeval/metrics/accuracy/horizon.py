"""How long a solution stays with the data."""

from __future__ import annotations

import numpy as np
import xarray as xr

from xpdeval.metrics.stability.lyapunov import data_exponent
from xpdeval.study.error_sums import ErrorSums
from xpdeval.study.horizon import THRESHOLD
from xpdeval.study.ratios import ratio
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined
from xpdeval.study.statistics import TRACK


class Tracked(ErrorSums):
    gathered = (TRACK,)


@register_metric(question="Q1", also=("Q4",), better="higher", suites=("default",), worst=0.0)
def valid_time(tracked: Tracked, *, threshold: float = THRESHOLD, unit: str = "time") -> Result:
    r"""How long after the start the error first passes a threshold.

    .. math:: \min \{ t - t_0 : \mathrm{rms}_x (\hat u - u) > \theta \, \mathrm{std}\, u \}

    θ is `threshold`, std is over the whole run, and all that the data's noise may add to a
    frame's error is taken off it.
    From 0 to the length of the data, which means that the error never passed it. Members are
    averaged. With ``unit="lyapunov"`` it is multiplied by the leading Lyapunov exponent of the
    truth, or else of the candidate. It keeps its meaning on chaotic data, where `expected` is the
    most that the noise allows.
    """
    if not threshold > 0:
        raise ValueError(f"threshold must be positive, not {threshold!r}.")
    if unit not in ("time", "lyapunov"):
        raise ValueError(f'unit must be "time" or "lyapunov", not {unit!r}.')
    case, run, shares = tracked.case, tracked.case.run(), []
    for name in case.variables:
        count, squared = (run.track(part, [name], case.view) for part in ("count", "squared"))
        noise = chance = np.zeros(())
        if model := case.data.noise_models[name]:
            noise = run.track("noise", [name], case.view)
            chance = 2 * np.sqrt(2 * model.redundancy / count.clip(1))
        excess = np.maximum(squared - noise * (1 + chance), 0)
        shares.append(run.relative(excess, name, case.view))
    scored = run.track("count", case.variables, case.view) > 0
    curves = np.where(scored, np.sqrt(np.mean(shares, axis=0)), np.nan)
    elapsed, rate = case.data.field.times - case.data.field.times[0], 1.0
    times = np.array([_crossing(elapsed, curve, threshold) for curve in curves])
    if unit == "lyapunov":
        rate, error, *_ = data_exponent(case)
        if not rate > 2 * error:
            raise Undefined(
                f"the leading Lyapunov exponent, {rate:.3g} ± {error:.2g}, is not positive, so "
                "there is no Lyapunov time"
            )

    def total(values: np.ndarray) -> xr.DataArray:
        return case.data.pool(case.data.label(np.where(np.isnan(times), 0.0, values), "member"))

    value = ratio(total(np.minimum(times, elapsed[-1]) * rate), members := total(np.ones(1)))
    lasted = ratio(total(np.isinf(times)), members).values == 1
    note = np.where(lasted, "the error stays below the threshold to the end", "").astype(object)
    return Result(value, note=value.copy(data=note))


def _crossing(elapsed: np.ndarray, curve: np.ndarray, threshold: float) -> float:
    """Interpolated between frames; infinite if there is none, and NaN if nothing is scored."""
    scored = np.flatnonzero(~np.isnan(curve))
    over = np.flatnonzero(curve[scored] > threshold)
    if not len(over):
        return np.inf if len(scored) else np.nan
    around = scored[max(over[0] - 1, 0) : over[0] + 1]
    return float(np.interp(threshold, curve[around], elapsed[around]))
