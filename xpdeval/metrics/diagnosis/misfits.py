"""Slips that explain a whole misfit: one common factor, u_t for u_tt, or swapped axes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.equation.terms import TIME, Coordinate, Factor, Jet, Law, Sum, Term, inside
from xpdeval.metrics.diagnosis.fits import regression
from xpdeval.study.case import Case
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.residuals.layers import is_layered
from xpdeval.study.residuals.subsets import SubsetFit, Subsets
from xpdeval.study.result import NoValue


@dataclass(frozen=True)
class _SlipLimits:
    #: Squared residuals, over the time derivative's: a factor 0.5% off, and the limit of a pass.
    slight: float = 2.5e-5
    clear: float = 1e-3
    #: What the corrected law may leave: of the misfit, and of the time derivative.
    left_over: float = 0.1
    at_most: float = 0.02
    #: Terms share a factor if their own ones differ from it by this share of its distance from 1.
    agreement: float = 0.4


_LIMITS = _SlipLimits()
SLIGHT_MISFIT = _LIMITS.slight


def slip(case: Case) -> Caveat | None:
    """The one that explains each law in scope, if any."""
    if case.equation.constraints or is_layered(case.data, case.equation.laws):
        return None
    first, *rest = (_slip(case, w) for w in case.equation.laws if w.variable in case.variables)
    if first is None or any(other is None or other.code != first.code for other in rest):
        return None
    if first.code == Code.COMMON_FACTOR:
        return first if all(_agree(first.number, o.number) for o in rest if o) else None
    return first


@memoized
def _slip(case: Case, law: Law) -> Caveat | None:
    if not law.rhs.terms:
        return None
    try:
        table = regression(case.data, law)
    except NoValue:
        return None
    stated = table.stated(law.rhs)
    if (misfit := table.misfit(stated)) < _LIMITS.slight:
        return None
    limit = min(_LIMITS.left_over * misfit, _LIMITS.at_most)
    if factor := _common_factor(table, stated, limit):
        return Caveat(Code.COMMON_FACTOR, factor)
    for code, corrected in _corrections(case.data, law) if misfit > _LIMITS.clear else ():
        try:
            other = regression(case.data, corrected)
        except NoValue:
            continue
        fit = other.stated(corrected.rhs)
        if other.misfit(fit) < limit and fit.squared < min(stated.squared, 1) / 4:
            return Caveat(code)
    return None


def _common_factor(table: Subsets, stated: SubsetFit, limit: float) -> float | None:
    """One that fits as well as a refit does, or about which the refit's own factors agree."""
    free, (factor, scaled) = table.fit(stated.subset), table.scaled(stated)
    if table.misfit(free) > limit or free.squared > 0.25 or not table.beats(free, stated):
        return None
    if not table.beats(free, scaled) and table.misfit(scaled) <= limit:
        return factor
    at = list(stated.subset)
    factors = free.weights[at] / stated.weights[at]
    factor = float(factors.real.mean())
    return factor if all(_agree(factor, own) for own in factors) else None


def _agree(factor: float, other: complex) -> bool:
    return abs(other - factor) <= min(_LIMITS.agreement * abs(factor - 1), abs(factor) / 10)


def _corrections(data: Observations, law: Law) -> Iterator[tuple[Code, Law]]:
    assert isinstance(law.lhs, Jet)
    if law.time_order == 1:
        yield Code.FITS_SECOND_ORDER, replace(law, lhs=law.lhs.differentiated(TIME))
    steps = {TIME: data.shortest_step} | {a.name: a.step for a in data.grid.axes if a.uniform}
    sizes = {TIME: len(data.field.times)} | {a.name: a.size for a in data.grid.axes}
    for a, b in itertools.combinations(sizes, 2):
        # The labels went with the values; or a square array was transposed under its labels.
        square = b in steps and a in steps and abs(sizes[a] - sizes[b]) <= 1
        for ratio in dict.fromkeys([1.0, steps[b] / steps[a] if square else 1.0]):
            swap = {a: (b, ratio), b: (a, 1 / ratio)}
            lhs, rhs = (_swapped(side, swap) for side in (Sum.of(law.lhs), law.rhs))
            if lhs is None or rhs is None:
                continue
            ((term, scale),) = lhs.terms
            (jet,) = term.jets
            corrected = replace(law, lhs=jet, rhs=rhs * (1 / scale))
            if corrected != law and term not in rhs.coefficients:
                yield Code.SWAPPED_AXES, corrected


def _swapped(expression: Sum, swap: Mapping[str, tuple[str, float]]) -> Sum | None:
    """With each derivative along another dim, times a ratio. None if a factor cannot follow."""
    pairs = []
    for term, value in expression.terms:
        powers: dict[Factor, float] = {}
        for factor, power in term.factors:
            if isinstance(factor, Jet):
                moved = [(*swap.get(dim, (dim, 1.0)), n) for dim, n in factor.orders]
                value *= float(np.prod([ratio ** (n * power) for _, ratio, n in moved]))
                powers[Jet(factor.field, tuple(sorted((dim, n) for dim, _, n in moved)))] = power
            elif isinstance(factor, Coordinate):
                powers[Coordinate(swap.get(factor.name, (factor.name,))[0])] = power
            elif (body := inside(factor)) is not None and _swapped(body, swap) == body:
                powers[factor] = power
            else:
                return None
        pairs.append((Term.from_powers(powers), value))
    return Sum.collect(pairs)
