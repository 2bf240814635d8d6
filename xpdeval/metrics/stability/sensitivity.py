"""Coefficient errors, weighted by how much each coefficient moves the true solution."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass

import numpy as np

from xpdeval.metrics.stability.forward_sensitivities import Coefficient, Sensitivity, sensitivities
from xpdeval.metrics.stability.lyapunov import data_exponent
from xpdeval.study.case import Case
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined, Unresolved

_NEEDS = ("data", "equation", "truth")
_LARGEST_LOG = math.log(sys.float_info.max)


@register_metric(question="Q5", better="lower", suites=("paper",), needs=_NEEDS)
def coef_sensitivity(case: Case) -> Result:
    r"""Squared coefficient errors, weighted by the solution's sensitivity to each coefficient.

    .. math:: \frac{\sum_i w_i (\alpha_i - \hat\alpha_i)^2}{\sum_i w_i}, \qquad
        w_i = \sum_{t,x} \left|\frac{\partial u}{\partial \alpha_i}\right|^2

    The paper's (12); 0 is perfect. The derivatives are forward sensitivities of the true law, run
    from the data's start (of its first 8 members at most). The sum is over the `dictionary` and
    the terms of the truth and of all candidates, so that candidates share one normalisation; to
    compare across calls, pass the same dictionary. On chaotic data the last frames set the weights.
    """
    terms = _Terms.of(case)
    weights = np.array([s.energy[:, : terms.frames].sum(axis=1) for s in terms.sensitivities])
    if not weights[:, 0].sum() > 0:
        raise Undefined("no coefficient moves the true solution from this start")
    value, second = terms.squared_errors @ weights / weights.sum(axis=0)
    return Result(value, abs(value - second), 0.0, terms.status, terms.note)


@register_metric(question="Q5", also=("Q4",), better="lower", needs=_NEEDS)
def coef_lyapunov(case: Case, *, exponent: float | None = None, log: bool = False) -> Result:
    r"""Squared coefficient errors, weighted by sensitivities that grow at the Lyapunov rate.

    .. math:: \sum_i (\alpha_i - \hat\alpha_i)^2 \int_0^T e^{\lambda t}
        \left\|\frac{\partial u(t)}{\partial \alpha_i}\right\|_{L^2}^2 dt

    The paper's (13); 0 is perfect, and it is not normalised. λ is `exponent`, by default the true
    law's leading exponent, or 0 if that is negative. The sum is taken in logarithms: with `log` the
    value is its base-10 logarithm, and without, a value past the range of a float is `unresolved`.
    The `uncertainty` includes that of λ.
    """
    from scipy.special import logsumexp

    terms = _Terms.of(case)
    if not terms.squared_errors.any():
        return Result(-math.inf if log else 0.0, 0.0, -math.inf if log else 0.0)
    status, spread = terms.status, 0.0
    if exponent is None:
        found = data_exponent(case)
        if found.status == "diverged":
            raise Undefined(f"the true law has no Lyapunov exponent: {found.note}")
        exponent, spread = max(found.value, 0.0), found.error * (found.value + found.error > 0)
        status = status if found.settled else "unresolved"
    times = case.data.field.times[: terms.frames] - case.data.field.times[0]
    steps = np.diff(times, prepend=times[0]) / 2 + np.diff(times, append=times[-1]) / 2
    energies = np.array([s.energy[:, : terms.frames] for s in terms.sensitivities])
    with np.errstate(divide="ignore"):
        logs = np.log(energies * steps) + np.log(terms.squared_errors)[:, None, None]
    value, second, steeper = (
        float(logsumexp(logs[:, copy] + rate * times))
        for copy, rate in ((0, exponent), (1, exponent), (0, exponent + spread))
    )
    doubt = math.hypot(second - value, steeper - value) if math.isfinite(value) else 0.0
    note = "; ".join(filter(None, [f"exponent {exponent:.3g}", terms.note]))
    decades = value / math.log(10)
    if log:
        return Result(decades, doubt / math.log(10), -math.inf, status, note)
    if value + doubt >= _LARGEST_LOG:
        note = f"about 10^{decades:.1f}, past the range of a float: pass log=True; {note}"
        return Result(sys.float_info.max, math.nan, 0.0, "unresolved", note)
    return Result(math.exp(value), math.exp(value + doubt) - math.exp(value), 0.0, status, note)


@dataclass(frozen=True, eq=False)
class _Terms:
    """The coefficients in scope, and the number of frames over which all have a sensitivity."""

    squared_errors: np.ndarray
    sensitivities: list[Sensitivity]
    frames: int
    status: str
    note: str

    @classmethod
    def of(cls, case: Case) -> _Terms:
        errors = _errors(case)
        scope = {law.variable for law in case.true_laws}
        found = {c: s for c, s in sensitivities(case.study).items() if c.variable in scope}
        if not found:
            raise Undefined("neither the truth nor any candidate has a term for this field")
        # One candidate's singular term must not cost the others their rows.
        frames = max(sensitivity.frames for sensitivity in found.values())
        lost = {c: s.note for c, s in found.items() if s.frames < max(frames / 2, 2)}
        for coefficient, why in lost.items():
            if errors.get(coefficient) or len(lost) == len(found):
                raise Unresolved(f"there is no sensitivity to {coefficient.term}: {why}")
        kept = {c: s for c, s in found.items() if c not in lost}
        shortest = min(kept.values(), key=lambda sensitivity: sensitivity.frames)
        whole = shortest.frames == len(case.data.field.times)
        notes = [] if whole else [f"over the first {shortest.frames} frames only: {shortest.note}"]
        notes += [f"{c.term} is left out of the weights: {why}" for c, why in lost.items()]
        return cls(
            np.array([abs(errors.get(coefficient, 0.0)) ** 2 for coefficient in kept]),
            list(kept.values()),
            shortest.frames,
            "ok" if whole else "unresolved",
            "; ".join(notes),
        )


def _errors(case: Case) -> dict[Coefficient, complex]:
    true = {law.variable: law for law in case.true_laws}
    for law in case.laws:
        if law.variable not in true or true[law.variable].lhs != law.lhs:
            raise Undefined(
                f"the truth has no law for {law.lhs}, so their coefficients differ in kind"
            )
    stated = {law.variable: law.rhs for law in case.laws}
    return {
        Coefficient(variable, term): value
        for variable, law in true.items()
        for term, value in (law.rhs - stated.get(variable, 0.0)).terms
    }
