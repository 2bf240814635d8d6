"""The leading Lyapunov exponent, by tangent dynamics."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.leaves import has_memory
from xpdeval.metrics.stability.tangent_flow import TangentFlow
from xpdeval.study.case import Case
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined, Unresolved
from xpdeval.study.study import Study
from xpdeval.study.trials import data_span, wall_tags

_PRECISION = 0.03
_ACCEPTABLE = 0.15
# Growth over this many e-foldings has forgotten how the perturbation began.
_E_FOLDINGS = 20.0
# In units of the inverse of the data's span: an exponent that is zero, and one as good as zero.
_ZERO, _NEARLY_ZERO = 1e-4, 2e-2
_GROWTH_AIMED_AT, _MOST_GROWTH = 4.0, 8.0
_MOST_SEGMENTS = 300


@dataclass(frozen=True)
class Exponent:
    """`error` is the standard error, widened if the estimate still drifts."""

    value: float
    error: float
    status: str = "ok"
    note: str = ""

    @property
    def settled(self) -> bool:
        return self.status == "ok"


@register_metric(question="Q4", better="neither", per_field=False, needs=("data", "equation"))
def lyapunov(case: Case) -> Result:
    r"""The leading Lyapunov exponent: positive for chaos, negative if perturbations die out.

    .. math:: \lambda = \lim_{t \to \infty} \frac1t \ln \frac{\|\delta u(t)\|}{\|\delta u(0)\|}

    δu follows the linearised equation along runs from near the data's start, and is renormalised
    as it goes (Benettin's method). The runs go on past the data until the standard error, which is
    the `uncertainty`, is 3% or a work budget is spent. Compare it with `expected`, the true law's.
    A conserved quantity makes it at least 0. A run that the data drives, through its walls or a
    given field, must end with the data and may stay `unresolved`.
    """
    found = leading_exponent(case)
    return Result(
        found.value, found.error, status=found.status, note=found.note, tags=wall_tags(case.study)
    )


def leading_exponent(case: Case) -> Exponent:
    """The candidate's exponent, in the data's unit of time. It is computed once."""
    if missing := case.lacking(("data", "equation")):
        raise missing
    return _cached(case.study, case.equation)


def data_exponent(case: Case) -> Exponent:
    """The exponent of what made the data: the truth's, or without one the candidate's."""
    if case.study.truth is None or case.study.observations is None:
        return leading_exponent(case)
    return _cached(case.study, case.study.truth)


def _cached(study: Study, equation: Equation) -> Exponent:
    return study.cached(("leading exponent", equation), lambda: _exponent(study, equation))


def _exponent(study: Study, equation: Equation) -> Exponent:
    if has_memory(equation.laws):
        raise Undefined("an equation with memory relaxes by power laws, not at an exponential rate")
    first, last = data_span(study)
    span, flow = last - first, TangentFlow(study, equation)
    times, logs, length = [0.0], [np.zeros(flow.members)], span / 16
    segments = 0
    for _ in range(_MOST_SEGMENTS):
        length = min(length, span - times[-1]) if flow.driven else length
        segment = flow.attempt(first + times[-1], length)
        if segment.failure is not None:
            failure = segment.failure
            if failure.status == "diverged":
                return Exponent(math.inf, math.nan, "diverged", failure.note)
            raise Unresolved(failure.note)
        growth = float(np.abs(segment.growth).max())
        if not growth <= _MOST_GROWTH:
            length /= 4
            continue
        flow.accept(segment)
        times.extend((times[-1] + segment.elapsed).tolist())
        logs.extend(logs[-1] + segment.growth)
        segments += 1
        length *= min(2.0, _GROWTH_AIMED_AT / max(growth, 1e-3))
        ended = flow.spent >= 1 or (flow.driven and times[-1] >= span * (1 - 1e-9))
        if ended or (segments > 4 and _has_settled(times, logs, span, flow)):
            break
    if segments < 3:
        raise Unresolved("the work budget ran out before perturbations could be followed")
    found = _estimate(times, logs, flow.linear)
    # Runs that agree may still share the solver's error, of up to its tolerance in each segment.
    found = replace(found, error=math.hypot(found.error, flow.rtol * segments / times[-1]))
    note = f"{flow.members} runs to t = {first + times[-1]:.4g}"
    like_zero = "; it cannot be told from 0" if abs(found.value) <= 2 * found.error else ""
    long_enough = abs(found.value) * times[-1] > _E_FOLDINGS / 4
    if (long_enough and found.error <= _ACCEPTABLE * abs(found.value)) or (
        not flow.driven and (abs(found.value) + found.error) * span <= 5 * _NEARLY_ZERO
    ):
        return replace(found, note=note + like_zero)
    limit = "the data that drives them ends; pass bc=" if flow.driven else "the work budget ends"
    note = f"not settled after {note}, where {limit}{like_zero}"
    return replace(found, status="unresolved", note=note)


def _has_settled(
    times: list[float], logs: list[np.ndarray], span: float, flow: TangentFlow
) -> bool:
    found = _estimate(times, logs, flow.linear)
    size = abs(found.value)
    if size * times[-1] >= _E_FOLDINGS:
        return found.error <= _PRECISION * size
    zero = _NEARLY_ZERO if flow.spent > 0.2 else _ZERO
    return times[-1] >= 4 * span and (size + found.error) * span <= zero


def _estimate(times: list[float], logs: list[np.ndarray], linear: bool) -> Exponent:
    """The mean rate after a first quarter that is left for transients.

    A `linear` equation has no attractor to average over, so it leaves them the first half.
    """
    elapsed, growth = np.array(times), np.array(logs)
    early, late = (_slope_weights(elapsed, share) for share in (0.24, 0.49))
    rates, drifts = (late if linear else early) @ growth, (early - late) @ growth
    scatter, chance = (part.std(ddof=1) / math.sqrt(len(part)) for part in (rates, drifts))
    drift = abs(drifts.mean())
    # An estimate that closes in like 1/t, the slowest way, has five times its drift still to go.
    bias = max(5 * (drift - chance * (1 if linear else 2)), 0.0)
    return Exponent(float(rates.mean()), math.hypot(max(scatter, drift), bias))


def _slope_weights(times: np.ndarray, share: float) -> np.ndarray:
    """Of the line that fits best after that share of the time.

    A wave's size swings as it trades height for speed, which would tilt a line through two points.
    """
    first = min(int(np.searchsorted(times, share * times[-1])), len(times) - 2)
    kept = times[first:]
    widths = np.convolve(np.diff(kept), [0.5, 0.5])
    offsets = kept - np.average(kept, weights=widths)
    return np.pad(widths * offsets / (widths @ offsets**2), (first, 0))
