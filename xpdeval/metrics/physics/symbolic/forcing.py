"""The integral over the data's domain of a forcing, which holds coordinates and no field."""

from __future__ import annotations

import math

import numpy as np

from xpdeval.equation.algebra import call
from xpdeval.equation.flux import undo_divergence
from xpdeval.equation.leaves import dims_of
from xpdeval.equation.terms import TIME, Call, Coordinate, Factor, Sum, Term, inside
from xpdeval.equation.variational import has_jump, net, product, single, slope
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.pointwise import evaluate_sum, evaluate_term

# The ends of an axis may have been stored in single precision.
_PRECISION = 1e-6


def net_share(forcing: Sum, grid: Grid) -> float:
    """The integral as a share of that of the magnitude, by quadrature at a few times."""
    nodes, weights = np.polynomial.legendre.leggauss({1: 256, 2: 96}.get(len(grid.axes), 40))
    points = np.ix_(*(a.bounds[0] + a.length * (nodes + 1) / 2 for a in grid.axes))
    volume = np.prod(np.broadcast_arrays(*np.ix_(*[weights] * len(grid.axes))), axis=0)
    shares = []
    for time in (0.0, 0.37, 1.9, 11.3):
        values_at = (*points, np.asarray(time))
        known = dict(zip(map(Coordinate, (*grid.names, TIME)), values_at, strict=True))
        with np.errstate(all="ignore"):
            values = evaluate_sum(forcing, known.__getitem__) * volume
            shares.append(abs(values.sum()) / max(np.abs(values).sum(), 1e-300))
    return float(np.max(shares))


def integrates_to_zero(forcing: Sum, grid: Grid) -> bool:
    """Whether it is proved to at all times, by a primitive that is the same at opposite ends."""
    terms = net((_as_waves(term) for term, _ in forcing.terms), (c for _, c in forcing.terms)).terms
    rest = (pair for pair in terms if not any(_cancels(single(*pair), a) for a in grid.axes))
    left = Sum(tuple(rest))
    return not left.terms or any(_cancels(left, axis) for axis in grid.axes)


def _as_waves(term: Term) -> Sum:
    """With each product of sines and cosines written as a sum of them."""
    waves = [
        factor
        for factor, power in term.factors
        if isinstance(factor, Call) and factor.function in ("sin", "cos") and isinstance(power, int)
        for _ in range(power)
    ]
    if len(waves) < 2:
        return single(term)
    first, second = sorted(waves[:2], key=lambda wave: wave.function, reverse=True)
    name = "cos" if first.function == second.function else "sin"
    ahead, behind = (call(name, first.argument + second.argument * sign) for sign in (1, -1))
    pair = behind - ahead if second.function == "sin" else behind + ahead
    terms = product(single(term * Term.of(first, -1) * Term.of(second, -1), 0.5), pair).terms
    return net((_as_waves(inner) for inner, _ in terms), (value for _, value in terms))


def _cancels(forcing: Sum, axis: Axis) -> bool:
    primitive = undo_divergence(forcing, [axis.name])
    if primitive is None or has_jump(primitive[axis.name]):
        return False
    changes, sizes = [], []
    for term, value in primitive[axis.name].terms:
        along = Term(tuple(p for p in term.factors if axis.name in dims_of(Term((p,)))))
        if all(_is_periodic(factor, axis) for factor, _ in along.factors):
            continue
        if dims_of(along) != {axis.name}:
            return False
        places = np.linspace(axis.bounds[0], axis.bounds[1], 65)
        with np.errstate(all="ignore"):
            values = value * evaluate_term(along, {Coordinate(axis.name): places}.__getitem__)
        others = Term(tuple(pair for pair in term.factors if pair not in along.factors))
        changes.append(single(others, values[-1] - values[0]))
        sizes.append(single(others, np.abs(values).max()))
    size = net(sizes).coefficients
    return all(abs(change) <= _PRECISION * abs(size[t]) for t, change in net(changes).terms)


def _is_periodic(factor: Factor, axis: Axis) -> bool:
    if isinstance(factor, Call) and factor.function in ("sin", "cos"):
        wavenumber = slope(factor.argument, Coordinate(axis.name)).constant
        if wavenumber is not None:
            turns = wavenumber.real * axis.length / (2 * math.pi)
            return math.isclose(turns, round(turns), rel_tol=_PRECISION)
    body = inside(factor)
    if body is None:
        return factor != Coordinate(axis.name)
    return all(_is_periodic(inner, axis) for term, _ in body.terms for inner, _ in term.factors)
