"""Bounds on the coefficients of linearised laws that hold at every state in question.

What the data shows gives a value for each of its points. What it does not show is bounded by
algebra, since no sample of values could stand for all positions or all small states.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpdeval.equation.algebra import substitute
from xpdeval.equation.calculus import partial
from xpdeval.equation.errors import EquationError
from xpdeval.equation.leaves import jet_of, with_field
from xpdeval.equation.real_form import part_names, real_parts
from xpdeval.equation.signs import never_negative
from xpdeval.equation.terms import TIME, Coordinate, Fractional, Jet, Law, Leaf, Sum, Term
from xpdeval.equation.variational import jumps, net, single, without_signs
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.stability.visited import VisitedStates

# How far a small state moves a coefficient: as a share of it, and if it is zero at rest.
_NUDGE, _TINY = 1e-10, 1e-100


@dataclass(frozen=True, eq=False)
class Coefficient:
    """That of a derivative of unknown `column` in law `row`: from `low` to `high`, by point."""

    row: int
    column: int
    derivative: Jet | Fractional
    low: Any
    high: Any
    #: Whether it was bounded by algebra, and so stands for infinitely many states.
    ranged: bool = False

    @property
    def shape(self) -> Jet | Fractional:
        """The derivative, whichever field it acts on."""
        return with_field(self.derivative, "")

    @property
    def time_order(self) -> int:
        return jet_of(self.derivative).order(TIME)

    @property
    def space_order(self) -> float:
        extra = self.derivative.order if isinstance(self.derivative, Fractional) else 0
        return jet_of(self.derivative).space_order + extra


def frozen_coefficients(
    laws: Sequence[Law], visited: VisitedStates, complex_fields: Collection[str]
) -> list[Coefficient]:
    """A complex field counts as two unknowns."""
    unknowns: list[str] = []
    sides: list[Sum] = []
    for law in laws:
        unknowns += part_names(law.variable) if complex_fields else [law.variable]
        sides += real_parts(law.rhs, complex_fields) if complex_fields else [law.rhs]
    parts = {
        name: (field, part)
        for field in complex_fields
        for name, part in zip(part_names(field), (np.real, np.imag), strict=True)
    }

    def seen(leaf: Leaf) -> np.ndarray | None:
        if isinstance(leaf, Coordinate) or jet_of(leaf).field not in parts:
            return visited.everywhere(leaf)
        field, part = parts[jet_of(leaf).field]
        values = visited.everywhere(with_field(leaf, field))
        return None if values is None else part(values)

    found = []
    for row, rhs in enumerate(sides):
        leaves = dict.fromkeys(f for f in rhs.walk() if isinstance(f, Jet | Fractional))
        slopes = {f: without_signs(partial(rhs, f)) for f in leaves if jet_of(f).field in unknowns}
        own = {}
        for leaf, slope in slopes.items():
            place = row, unknowns.index(jet_of(leaf).field), leaf
            if all(seen(f) is not None for f in slope.walk() if isinstance(f, Leaf)):
                values = evaluate_sum(slope, seen).real
                own[leaf] = Coefficient(*place, values, values)
            else:
                small = () if visited.from_data else unknowns
                own[leaf] = Coefficient(*place, *_bounds(slope, small), ranged=True)
        found += _with_diffusion_joined(own, slopes, Jet(unknowns[row]))
    return found


def _with_diffusion_joined(
    coefficients: dict[Jet | Fractional, Coefficient],
    slopes: dict[Jet | Fractional, Sum],
    field: Jet,
) -> list[Coefficient]:
    """Bounds taken one by one cannot tell that u_xx and u_yy outweigh u_xy where all vanish."""
    trio = [field.differentiated(a).differentiated(b) for a, b in ("xx", "yy", "xy")]
    if all(jet in slopes and coefficients[jet].ranged for jet in trio):
        a, b, mixed = (slopes[jet] for jet in trio)
        lows = [coefficients[jet].low for jet in trio[:2]]
        if min(lows) == 0 and never_negative(net((a * b, mixed * mixed), (4.0, -1.0))):
            # Together they only damp, which is all that a coefficient of zero would claim.
            nothing = {jet: replace(coefficients[jet], low=0.0, high=0.0) for jet in trio}
            coefficients = coefficients | nothing
    return list(coefficients.values())


def _bounds(slope: Sum, small: Collection[str]) -> tuple[float, float]:
    """Over all values of what the sum holds, those of the fields in `small` being near zero."""
    at_rest = _at_rest(slope, small)
    if value := (at_rest.constant or 0.0).real:
        return value - _NUDGE * abs(value), value + _NUDGE * abs(value)
    reach = math.inf if at_rest.terms else _TINY
    if slope.terms and not at_rest.terms:
        # Near zero, u^2 - u^3 has the sign of u^2.
        lowest = min(slope.terms, key=lambda pair: sum(p for _, p in pair[0].factors))
        inverse = Term(tuple((factor, -power) for factor, power in lowest[0].factors))
        if _at_rest(slope * Sum.of(inverse), small).constant == lowest[1]:
            slope = single(*lowest)
    floor = _NUDGE * min((abs(value) for _, value in at_rest.terms), default=0.0)
    for sign in (1.0, -1.0):
        if floor and never_negative(at_rest * sign - 2 * floor, [Coordinate(TIME)]):
            return (floor, reach) if sign > 0 else (-reach, -floor)
        if never_negative(slope * sign, [Coordinate(TIME)]):
            return (0.0, reach) if sign > 0 else (-reach, 0.0)
    return -reach, reach


def _at_rest(slope: Sum, small: Collection[str]) -> Sum:
    """The sum's limit for small fields; the sum itself if it has none."""

    def resting(leaf: Leaf) -> Sum:
        vanishes = not isinstance(leaf, Coordinate) and jet_of(leaf).field in small
        return Sum() if vanishes else Sum.of(leaf)

    try:
        return slope if jumps(slope) else substitute(slope, resting)
    except EquationError:
        return slope
