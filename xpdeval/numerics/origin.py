"""Coordinate singularities, such as the origin of a radius, and the regularity condition there."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from xpdeval.equation.calculus import differentiate
from xpdeval.equation.leaves import dims_of, is_nonlocal
from xpdeval.equation.terms import Coordinate, Jet, Law, Number, Sum, Term
from xpdeval.numerics.conditions import Condition, Dirichlet, Neumann, Robin
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.pointwise import evaluate_term
from xpdeval.numerics.system import Unsolvable

# The order of a pole is read off a coefficient this near to it, as a share of the axis.
_NEAR = 1e-6


def radii(laws: Iterable[Law]) -> dict[str, float]:
    """The dims that the laws treat as a radius, each with the m of its volume element x^m dx.

    That is where F_x comes with m*F/x, as in the divergence (x^m*F)_x/x^m.
    """
    found: dict[str, float] = {}
    for law in laws:
        stated = law.rhs.coefficients
        for term, value in reversed(law.rhs.terms):
            for dim in sorted(dims_of(term) - {"t", *found}):
                flux = term * Term.of(Coordinate(dim))
                if (Coordinate(dim), -1) not in term.factors or not _is_plain(flux):
                    continue
                top, weight = (differentiate(Sum.of(flux), dim).terms or ((term, 0),))[-1]
                # The k-th power of a Laplacian has k times the Laplacian's own share.
                power = max((max(jet.order(dim) for jet in flux.jets) + 1) // 2, 1)
                m = value * weight / (power * stated.get(top, math.inf))
                if not m.imag and m.real > 0:
                    found[dim] = round(m.real, 12)
    return found


def check_origin(laws: Sequence[Law], grid: Grid) -> None:
    """The origin of a radius must be a wall, since that is where regularity can be imposed."""
    for axis in (grid.along(dim)[0] for dim in radii(laws) if dim in grid.names):
        low, high = (bound / (_NEAR * axis.length) for bound in axis.bounds)
        if low < -1 and high > 1:
            raise Unsolvable("The origin of the radius is inside the domain. Keep one side of it.")
        if axis.periodic and low < 1 and high > -1:
            raise Unsolvable(
                'A radius that starts at the origin cannot be periodic. Pass bc="data", or name '
                "the outer wall; the origin needs no condition."
            )


def _is_plain(term: Term) -> bool:
    return bool(term.jets) and not is_nonlocal(term)


@lru_cache(maxsize=4096)
def _split(term: Term, dim: str) -> tuple[Term, Term]:
    """The factors that depend on this coordinate alone, and the others."""
    own = tuple(
        pair for pair in term.factors if not Term((pair,)).jets and dims_of(Term((pair,))) == {dim}
    )
    return Term(own), Term(tuple(pair for pair in term.factors if pair not in own))


def _values(coefficient: Term, points: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.broadcast_to(evaluate_term(coefficient, lambda _: points), points.shape)


def _poles(expression: Sum, axis: Axis, side: int) -> Iterator[tuple[int, Term, Number]]:
    """For each term with a pole at this end: its order, the rest of the term, and its weight."""
    near = axis.bounds[side] + (-1) ** side * _NEAR * axis.length * np.array([1.0, 2.0])
    for term, value in expression.terms:
        coefficient, rest = _split(term, axis.name)
        if coefficient.factors and rest.jets:
            first, second = _values(coefficient, near)
            with np.errstate(all="ignore"):
                order = np.log2(abs(first / second))
            if 0.9 < order < math.inf:
                yield round(order), rest, value * first


def regularity(rates: Sequence[Sum], field: str, axis: Axis, side: int) -> Condition | None:
    """The condition under which the most singular terms of the field's `rates` stay finite.

    u_x/x asks for a zero slope, u/x^2 for a zero value, and (u_x + u)/x for a cusp. It is None if
    there is no pole at this end, or if no condition on the field alone would do, as for u_yy/x^2.
    """
    poles = [pole for rate in rates for pole in _poles(rate, axis, side)]
    poles = [pole for pole in poles if any(jet.field == field for jet in pole[1].jets)]
    highest = max((order for order, _, _ in poles), default=0)
    leading = Sum.collect((rest, weight) for order, rest, weight in poles if order == highest)
    value, slope = Jet(field), Jet(field, ((axis.name, 1),))
    if not leading.terms:
        return None
    if all(_vanishes_with(term, slope) for term, _ in leading.terms):
        return Neumann()
    if all(term.jets == {value} and _vanishes_with(term, value) for term, _ in leading.terms):
        return Dirichlet()
    weights = leading.coefficients
    if weights.keys() == {Term.of(value), Term.of(slope)}:
        ratio = weights[Term.of(value)] / weights[Term.of(slope)]
        return None if ratio.imag else Robin(round(ratio.real, 12), -((-1) ** side))
    return None


def regular_walls(
    rates: Sequence[Sum], field: str, axis: Axis, stated: tuple[Condition, Condition]
) -> tuple[Condition, Condition]:
    """The stated walls, each overruled by the `regularity` that a pole there asks for."""
    low, high = (regularity(rates, field, axis, side) or stated[side] for side in (0, 1))
    return low, high


def _vanishes_with(term: Term, jet: Jet) -> bool:
    return any(factor == jet and power > 0 for factor, power in term.factors)


def singular_points(terms: Iterable[Term], grid: Grid) -> frozenset[tuple[str, int]]:
    """The (dim, index) of each end of an axis at which a term's coefficient has no value."""
    return frozenset(point for term in terms for point in _singular(term, grid))


def _singular(term: Term, grid: Grid) -> Iterator[tuple[str, int]]:
    for axis in grid.axes:
        coefficient, _ = _split(term, axis.name)
        for side in (0, 1) if coefficient.factors else ():
            points = axis.points[-side] + (-1) ** side * axis.step * np.array([0, 0.5])
            at, near = abs(_values(coefficient, points))
            # 1/sin(x) is finite at a rounded π.
            if np.isfinite(near) and not at <= near / _NEAR:
                yield axis.name, -side


def regular_points(singular: Iterable[tuple[str, int]], grid: Grid) -> np.ndarray:
    """False at these `singular_points`."""
    valid = np.ones((), bool)
    for dim, index in singular:
        line = grid.coordinates[dim]
        valid = valid & (line != line.flat[index])
    return valid
