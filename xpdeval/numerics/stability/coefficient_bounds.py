"""Bounds on the coefficients of linearised laws that hold at every state in question.

What the data shows gives a value for each of its points. What it does not show is bounded by
algebra, since no sample of values could stand for all positions or all small states.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from xpdeval.equation.algebra import substitute, total
from xpdeval.equation.errors import EquationError
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.real_form import part_names, real_parts
from xpdeval.equation.signs import never_negative
from xpdeval.equation.terms import TIME, Coordinate, Fractional, Jet, Leaf, Sum, Term
from xpdeval.equation.variational import jumps, net, single, without_signs
from xpdeval.numerics.stability.linearised import FrozenTerm
from xpdeval.numerics.stability.visited import VisitedStates

# How far a small state moves a coefficient: as a share of it, and if it is zero at rest.
_NUDGE, _TINY = 1e-10, 1e-100


def bounded_terms(terms: Sequence[FrozenTerm], visited: VisitedStates) -> list[FrozenTerm]:
    """The terms with like ones added up, and with bounds in place of values that were guessed."""
    alike: dict[tuple[int, int, Jet | Fractional], list[FrozenTerm]] = defaultdict(list)
    for term in terms:
        alike[term.row, term.column, term.derivative].append(term)
    fields = {*visited.unknowns, *(n for n, v in visited.states.items() if np.iscomplexobj(v))}
    small = [] if visited.states else [n for f in visited.unknowns for n in (f, *part_names(f))]
    found = {}
    for place, group in alike.items():
        slope = without_signs(total(term.slope for term in group))
        low = high = np.asarray(sum(term.coefficient for term in group))
        if ranged := not visited.guessed.isdisjoint(slope.walk()):
            slope = real_parts(slope, fields)[place[0] % 2] if visited.is_complex else slope
            ranged = slope.constant is None
            low, high = np.array(_bounds(slope, small) if ranged else [low.flat[0]] * 2)
        if slope.terms:
            found[place] = replace(group[0], slope=slope, low=low, high=high, ranged=ranged)
    # Bounds taken one by one cannot tell that u_xx and u_yy outweigh u_xy where all vanish.
    for row, field in {(t.row, jet_of(t.derivative).field) for t in terms if t.row == t.column}:
        jets = (Jet(field).differentiated(a).differentiated(b) for a, b in ("xx", "yy", "xy"))
        trio = {p: found[p] for jet in jets if (p := (row, row, jet)) in found and found[p].ranged}
        if len(trio) == 3 and _only_damp(*trio.values()):
            found |= {p: replace(t, low=np.zeros(()), high=np.zeros(())) for p, t in trio.items()}
    return list(found.values())


def _only_damp(xx: FrozenTerm, yy: FrozenTerm, xy: FrozenTerm) -> bool:
    discriminant = net((xx.slope * yy.slope, xy.slope * xy.slope), (4.0, -1.0))
    return bool(np.minimum(xx.low, yy.low) == 0) and never_negative(discriminant)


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
