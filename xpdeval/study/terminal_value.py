"""Whether a law poses a terminal-value problem for this data, as Black-Scholes does."""

from __future__ import annotations

from dataclasses import replace

from xpdeval.equation.terms import TIME, Law, Sum
from xpdeval.numerics.stability.posedness import ill_posed_reason, objection
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.residuals.sample import sampled_residual

# The weak residual of a law that fits, and its share of that without its highest derivatives.
_FITS, _NEEDED = 0.02, 0.1


@memoized
def runs_backward(case: Case) -> bool:
    """It is ill-posed forwards and well-posed backwards, and the data shows that it must be."""
    data, laws = case.data, case.equation.laws
    if case.equation.constraints:
        return False
    if any(law.time_order != 1 or any(jet.order(TIME) for jet in law.rhs.jets) for law in laws):
        return False
    if not all((fit := sampled_residual(data, law)) and fit.misfit < _FITS for law in laws):
        return False

    where = data.grid.names, data.probe.runs.values, data.grid
    if not ill_posed_reason(laws, *where):
        return False
    if objection([replace(law, rhs=-law.rhs) for law in laws], *where):
        return False
    return any(_needs_highest_derivatives(data, law) for law in laws)


def _needs_highest_derivatives(data: Observations, law: Law) -> bool:
    """A stray term of the wrong sign makes a law ill-posed too, but the data does without it."""
    orders = {t: max((jet.space_order for jet in t.jets), default=0) for t, _ in law.rhs.terms}
    # Derivatives of odd order disperse, which is the same in both directions of time.
    highest = max((order for order in orders.values() if order % 2 == 0), default=0)
    top = Sum(tuple(pair for pair in law.rhs.terms if orders[pair[0]] == highest))
    fit = sampled_residual(data, law, [top])
    if not fit or not highest:
        return False
    without = fit.values + fit.columns[:, 0]
    return fit.far_better(fit.values @ fit.values, without @ without, _NEEDED)
