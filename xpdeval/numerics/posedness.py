"""Whether short waves grow without bound: Petrovskii's condition, with frozen coefficients.

The limit of infinite wavenumber is taken exactly, so no grid can hide a small term of high order.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xpdeval.equation.terms import Coordinate, Fractional, Jet, Law
from xpdeval.numerics.dispersion import Dispersion
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.linearised import linearise
from xpdeval.numerics.visited import VisitedStates

_MOST_UNKNOWNS = 10


@dataclass(frozen=True)
class Posedness:
    """`holds` is None when the question stays open; `note` gives the evidence or the condition."""

    holds: bool | None
    note: str


def ill_posed_reason(
    laws: Sequence[Law],
    dims: Sequence[str],
    states: Mapping[str, np.ndarray] | None,
    grid: Grid | None = None,
) -> str | None:
    """Why the laws are ill-posed about `states`; None if they are not, or if that is undecided.

    The reason starts with the word "ill-posed".
    """
    found = posedness(laws, dims, states, grid)
    return found.note if found.holds is False else None


def posedness(
    laws: Sequence[Law],
    dims: Sequence[str],
    states: Mapping[str, np.ndarray] | None = None,
    grid: Grid | None = None,
    times: np.ndarray | None = None,
) -> Posedness:
    """Judge the laws about `states`, arrays of shape (..., *space), or else about small states."""
    dims = tuple(dims) or ("x",)
    is_complex = any(isinstance(c, complex) for law in laws for _, c in law.rhs.terms) or any(
        np.iscomplexobj(values) for values in (states or {}).values()
    )
    if len(laws) * (1 + is_complex) > _MOST_UNKNOWNS:
        return Posedness(None, f"more than {_MOST_UNKNOWNS} coupled fields: past the work budget")
    visited = VisitedStates(
        [law.variable for law in laws], states, grid, times, is_complex=is_complex
    )
    with np.errstate(all="ignore"):
        entries = linearise(laws, visited, is_complex=is_complex)
        if visited.settle():
            entries = linearise(laws, visited, is_complex=is_complex)
        symbol = Dispersion(laws, dims, entries, is_complex)
        if obstacle := symbol.obstacle():
            return Posedness(None, obstacle)
        faults = symbol.faults()
        if not faults:
            about = "the states that the data visits" if states else "small states"
            varies = symbol.shape != (1, 1)
            return Posedness(
                True, "no growth without bound at short waves" + varies * f", about {about}"
            )
        fault = next(iter(faults.values()))
        evidence = symbol.describe(fault, visited)
        if len(faults) < symbol.usable.any(axis=1).sum():
            return Posedness(None, f"it depends on the sign or size of the state: {evidence}")
        if not fault.growth.leading and symbol.shape != (1, 1):
            # Under a faster oscillation, growth that comes from gradients of the state or of a
            # coefficient can be undone by a change of variables, as in u_t = (u^2)_xxx.
            level = linearise(laws, lambda q: _levelled(q, visited), is_complex=is_complex)
            if not Dispersion(laws, dims, level, is_complex).faults():
                return Posedness(None, f"dispersion may or may not average this out: {evidence}")
    return Posedness(False, f"ill-posed: {evidence}")


def _levelled(quantity: Jet | Coordinate | Fractional, visited: VisitedStates) -> np.ndarray:
    values = visited(quantity)
    if isinstance(quantity, Coordinate):
        return values
    return values if isinstance(quantity, Jet) and not quantity.space_order else 0 * values
