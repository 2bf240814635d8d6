"""The truncation error of the scheme that made the data, by the modified equation.

A difference scheme solves its law plus terms in its steps h and dt. For u_t = a u_x + ...:
upwinding adds |a| h/2 u_xx, a centred stencil of order n adds h^2/6 (n odd) or h^2/12 (n even)
times two more derivatives, and an Euler step -dt/2 u_tt (forward) or +dt/2 u_tt (backward). Data
that was thinned holds a share of each, so the shares are fitted to the residual between bounds.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from xpdeval.equation.calculus import differentiate, partial
from xpdeval.equation.errors import EquationError
from xpdeval.equation.terms import TIME, Call, Jet, Law, Sum
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.residuals.sample import projected_out, sampled_residual


@dataclass(frozen=True)
class _TruncationLimits:
    #: Squared residuals, over the time derivative's: not worth explaining, and past any scheme's.
    negligible: float = 1e-6
    too_large: float = 0.2
    #: What a refit may still gain beside the scheme: a coefficient that is 3% off.
    miscalibrated: float = 1e-3
    #: What the scheme may leave of the misfit, and of what a refit leaves.
    left_over: float = 0.2
    beside_refit: float = 0.5
    #: Fits that leave less than this share of the misfit are equally good.
    resolution: float = 1e-5
    #: Each term of a law costs several columns.
    most_terms: int = 12


_LIMITS = _TruncationLimits()


@dataclass(frozen=True)
class Truncation:
    """The `share` of a misfit that a scheme explains; `ambiguous` if one real term does as well."""

    share: float
    ambiguous: bool


@memoized
def truncation(case: Case, variables: tuple[str, ...]) -> Truncation | None:
    """None unless a scheme explains each of these fields' laws that has a misfit."""
    data, found = case.data, []
    for law in (law for law in case.equation.laws if law.variable in variables):
        residual = 0 < len(law.rhs.terms) <= _LIMITS.most_terms and sampled_residual(data, law)
        if not residual or residual.misfit > _LIMITS.too_large:
            return None
        if residual.misfit > _LIMITS.negligible:
            if not (explained := _explained(data, law)):
                return None
            found.append(explained)
    if not found:
        return None
    return Truncation(min(f.share for f in found), any(f.ambiguous for f in found))


def _explained(data: Observations, law: Law) -> Truncation | None:
    own = [Sum.of(term) for term, _ in law.rhs.terms]
    plain = [Sum.of(Jet(law.variable, ((d, n),))) for n in (2, 3, 4) for d in data.grid.names]
    alone = sampled_residual(data, law, own)
    # Where a refit leaves nothing, no scheme can do better.
    if not alone or not (refit := alone.beyond_floor(alone.refitted(alone.columns))):
        return None
    if refit < _LIMITS.resolution * alone.misfit:
        return None
    try:
        schemes = [_modified_terms(data, law, as_flux=as_flux) for as_flux in (False, True)]
    except EquationError:  # The derivatives expand to too many terms.
        return None
    if not (fit := sampled_residual(data, law, [*own, *plain, *schemes[0], *schemes[1]])):
        return None
    terms, extra, errors = np.split(fit.columns, [len(own), len(own) + len(plain)], axis=1)
    left, best = min(
        ((_bounded_fit(fit.values, c), c) for c in np.split(errors, 2, axis=1)), key=lambda p: p[0]
    )
    jointly = _bounded_fit(projected_out(fit.values, terms), projected_out(best, terms))
    resolved = left + _LIMITS.resolution * fit.misfit
    if not (
        fit.far_better(left, fit.values @ fit.values, _LIMITS.left_over)
        and fit.far_better(resolved, fit.refitted(terms), _LIMITS.beside_refit)
        and fit.beyond_floor(left) - fit.beyond_floor(jointly) < _LIMITS.miscalibrated
    ):
        return None
    mimicked = min(fit.refitted(np.hstack([terms, c])) for c in np.split(extra, 3, axis=1))
    return Truncation(
        min(1 - fit.beyond_floor(left) / fit.misfit, 0.99),
        not fit.far_better(resolved, mimicked, _LIMITS.beside_refit),
    )


def _bounded_fit(values: np.ndarray, columns: np.ndarray) -> float:
    """The least sum of squares when a share, from 0 to 1, of each column is taken off."""
    from scipy.optimize import lsq_linear

    scale = np.linalg.norm(values) or 1.0
    fit = lsq_linear(columns / scale, values / scale, (0, 1), method="bvls")
    return float(2 * fit.cost * scale**2)


def _modified_terms(data: Observations, law: Law, *, as_flux: bool) -> list[Sum]:
    """The most that each scheme adds, if it differences each factor, or each term as one flux."""
    field, centred, upwind = Jet(law.variable), Sum(), Sum()
    transport = Sum(tuple(p for p in law.rhs.terms if all(j.total_order < 2 for j in p[0].jets)))

    def derivative(expression: Sum, dim: str) -> Sum:
        return differentiate(expression, dim, complex_fields=data.is_complex)

    for axis in (axis for axis in data.grid.axes if axis.uniform):
        dim, slope = axis.name, field.differentiated(axis.name)
        for term, value in law.rhs.terms:
            whole = Sum.of(term) * (value * axis.step**2)
            if as_flux or data.is_complex:
                jets = [f for f, p in term.factors if isinstance(f, Jet) for _ in range(int(p))]
                if weight := _centred_error(jets, dim):
                    centred += derivative(derivative(whole, dim), dim) * weight
                continue
            for jet in (jet for jet in term.jets if jet.order(dim)):
                error = Sum.of(jet.differentiated(dim, 2)) * _centred_error([jet], dim)
                centred += partial(whole, jet) * error
        if not data.is_complex:
            velocity = partial(transport, slope)
            steady = velocity.constant
            speed = Sum.of(Call("abs", velocity) if steady is None else abs(steady))
            flux = derivative(speed * Sum.of(slope), dim)
            upwind += (flux if as_flux else speed * Sum.of(slope.differentiated(dim))) * (
                axis.step / 2
            )
    step = data.shortest_step / 2 * (law.time_order == 1)
    euler = Sum.of(field.differentiated(TIME, 2)) * step
    return [centred, upwind, euler, -euler]


def _centred_error(jets: Iterable[Jet], dim: str) -> float:
    """Over h^2, the leading error of the narrowest centred stencil for all these derivatives."""
    order = sum(jet.order(dim) for jet in jets)
    return (order + 3 * (order % 2)) / 24
