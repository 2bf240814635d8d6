"""Whether short waves grow without bound: Petrovskii's condition, with frozen coefficients.

The limit of infinite wavenumber is taken exactly, so no grid can hide a small term of high order.
A search among states and directions can only show that a law is ill-posed. That it is well-posed
takes an energy estimate, or the roots along one direction where that stands for all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.budget import Undecided
from xpdeval.equation.terms import Coordinate, Jet, Law, Leaf
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.stability.dispersion import Dispersion
from xpdeval.numerics.stability.energy_bound import bounded_at, one_direction_suffices, only_slows
from xpdeval.numerics.stability.frozen import frozen_coefficients
from xpdeval.numerics.stability.linearised import linearise, quantities
from xpdeval.numerics.stability.visited import VisitedStates

_MOST_UNKNOWNS = 10
_BOUNDED = "no growth without bound at short waves"

States = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Posedness:
    """`holds` is None when the question stays open; `note` gives the evidence or the condition."""

    holds: bool | None
    note: str


def ill_posed_reason(
    laws: Sequence[Law], dims: Sequence[str], states: States | None, grid: Grid | None = None
) -> str | None:
    """Why the laws are ill-posed about `states`; None if they are not, or if that is undecided.

    The reason starts with the word "ill-posed".
    """
    found = objection(laws, dims, states, grid)
    return found.note if found and found.holds is False else None


def objection(
    laws: Sequence[Law], dims: Sequence[str], states: States | None, grid: Grid | None = None
) -> Posedness | None:
    """What a search finds against the laws, if anything."""
    try:
        with np.errstate(all="ignore"):
            return _Problem.of(laws, dims, states, grid, None).objection()
    except Undecided as reason:
        return Posedness(None, str(reason))


def posedness(
    laws: Sequence[Law],
    dims: Sequence[str],
    states: States | None = None,
    grid: Grid | None = None,
    times: np.ndarray | None = None,
) -> Posedness:
    """Judge the laws about `states`, arrays of shape (..., *space), or else about small states."""
    try:
        with np.errstate(all="ignore"):
            problem = _Problem.of(laws, dims, states, grid, times)
            return problem.objection() or problem.proof()
    except Undecided as reason:
        return Posedness(None, str(reason))


@dataclass(frozen=True, eq=False)
class _Problem:
    laws: Sequence[Law]
    complex_fields: frozenset[str]
    visited: VisitedStates
    symbol: Dispersion

    @classmethod
    def of(
        cls,
        laws: Sequence[Law],
        dims: Sequence[str],
        states: States | None,
        grid: Grid | None,
        times: np.ndarray | None,
    ) -> _Problem:
        unknowns = [law.variable for law in laws]
        names = {name for name, values in (states or {}).items() if np.iscomplexobj(values)}
        is_complex = bool(names) or Equation.from_laws(laws).is_complex
        if len(laws) * (1 + is_complex) > _MOST_UNKNOWNS:
            raise Undecided(f"more than {_MOST_UNKNOWNS} coupled fields: past the work budget")
        visited = VisitedStates(unknowns, states, grid, times, is_complex=is_complex)
        visited.sample(quantities(tuple(laws)))
        entries = linearise(laws, visited, is_complex=is_complex)
        symbol = Dispersion(laws, tuple(dims) or ("x",), entries, is_complex)
        return cls(laws, frozenset(names.union(unknowns) if is_complex else ()), visited, symbol)

    def objection(self) -> Posedness | None:
        symbol, is_complex = self.symbol, bool(self.complex_fields)
        if obstacle := symbol.obstacle():
            return Posedness(None, obstacle)
        faults = symbol.faults()
        if not faults:
            return None
        fault = next(iter(faults.values()))
        evidence = symbol.describe(fault, self.visited)
        if len(faults) < symbol.usable.any(axis=1).sum():
            return Posedness(None, f"it depends on the sign or size of the state: {evidence}")
        if not fault.growth.leading and symbol.shape != (1, 1):
            # Under a faster oscillation, growth that comes from gradients of the state or of a
            # coefficient can be undone by a change of variables, as in u_t = (u^2)_xxx.
            level = linearise(self.laws, self._levelled, is_complex=is_complex)
            if not Dispersion(self.laws, symbol.dims, level, is_complex).faults():
                return Posedness(None, f"dispersion may or may not average this out: {evidence}")
        return Posedness(False, f"ill-posed: {evidence}")

    def _levelled(self, quantity: Leaf) -> np.ndarray:
        values = self.visited(quantity)
        if isinstance(quantity, Coordinate):
            return values
        return values if isinstance(quantity, Jet) and not quantity.space_order else 0 * values

    def proof(self) -> Posedness:
        coefficients = frozen_coefficients(self.laws, self.visited, self.complex_fields)
        orders = [law.time_order for law in self.laws for _ in range(1 + bool(self.complex_fields))]
        varies = self.symbol.shape != (1, 1)
        if max(orders) <= 1 or set(orders) == {2}:
            # A state outside a function's domain, or missing from the data, says nothing.
            silent = reduce(np.logical_or, (np.isnan(c.low) for c in coefficients), np.False_)
            if np.all(bounded_at(coefficients, 1 + (orders[0] == 2), self.symbol.dims) | silent):
                seen = self.visited.from_data
                about = "the states that the data visits" if seen else "small states"
                return Posedness(True, _BOUNDED + varies * f", about {about}")
        inertia = (c for c in coefficients if c.space_order and c.time_order >= orders[c.column])
        ranged = any(c.ranged for c in coefficients)
        axis = one_direction_suffices(coefficients, self.symbol.dims)
        if (
            axis
            and not ranged
            and all(map(only_slows, inertia))
            and self.symbol.bounded_along(axis)
        ):
            about = f", about each of {self.symbol.usable.sum()} states from across the data"
            return Posedness(True, _BOUNDED + varies * about)
        advice = ": with data= it is judged about those states alone"
        return Posedness(
            None,
            "no short wave was found to grow without bound, but no bound was proved either"
            + advice * (ranged and not self.visited.from_data),
        )
