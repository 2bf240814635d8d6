"""The length and the time on which an equation forms a pattern from a uniform state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpdeval.equation.leaves import remembers
from xpdeval.equation.terms import Fractional, Jet, Law
from xpdeval.numerics.stability.linearised import Entry, linearise

# Wide enough for any units: nanometres in metres, and kilometres in millimetres.
_WAVENUMBERS = np.logspace(-12, 12, 24 * 60 + 1)


@dataclass(frozen=True)
class Onset:
    """The wave that grows fastest. If long waves grow as fast, the one that grows half as fast."""

    wavenumber: float
    rate: float


def growth_rates(
    laws: Sequence[Law], dims: Sequence[str], state: Mapping[str, complex], wavenumbers: np.ndarray
) -> np.ndarray:
    """The fastest growth of small waves on the uniform `state`, over axes and diagonals.

    NaN for laws of fractional order in time, and where they have no finite linearisation.
    """

    def lookup(factor: Any) -> np.ndarray:
        plain = isinstance(factor, Jet) and not factor.orders
        return np.asarray(state.get(factor.field, 0.0) if plain else 0.0)

    unknown = np.full(len(wavenumbers), np.nan)
    is_complex = any(isinstance(value, complex) for value in state.values())
    with np.errstate(all="ignore"):
        entries = linearise(laws, lookup, is_complex=is_complex)
    memory = (remembers(e.derivative) for e in entries)
    if any(memory) or any(isinstance(law.lhs, Fractional) for law in laws):
        return unknown
    orders = [law.time_order for law in laws for _ in range(1 + is_complex)]
    directions = np.vstack([np.eye(len(dims)), np.full(len(dims), len(dims) ** -0.5)])
    try:
        with np.errstate(all="ignore"):
            rates = [_rates(entries, orders, dims, way, wavenumbers) for way in directions]
    except np.linalg.LinAlgError:
        return unknown
    return np.max(rates, axis=0)


def _rates(
    entries: list[Entry], orders: list[Any], dims: Sequence[str], way: np.ndarray, k: np.ndarray
) -> np.ndarray:
    """Eigenvalues of the first-order system in each unknown and its lower time derivatives."""
    first = np.cumsum([0, *orders])
    mass = np.tile(np.eye(first[-1], dtype=complex), (len(k), 1, 1))
    rate = np.zeros_like(mass)
    for start, order in zip(first, orders, strict=False):
        for index in range(start, start + order - 1):
            rate[:, index, index + 1] = 1
    for entry in entries:
        term = entry.coefficient * entry.symbol(way[None], dims)[0] * k**entry.space_order
        row, column = first[entry.row + 1] - 1, first[entry.column] + entry.jet.order("t")
        if entry.jet.order("t") < orders[entry.column]:
            rate[:, row, column] += term
        else:
            mass[:, row, column - 1] -= term
    roots = np.linalg.eigvals(np.linalg.solve(mass, rate))
    # Growth that is lost in the rounding of the largest root is none.
    significant = np.abs(roots.real) > 1e-12 * np.abs(roots).max(axis=1, keepdims=True)
    return np.where(significant, roots.real, 0.0).max(axis=1)


def onset(laws: Sequence[Law], dims: Sequence[str], state: Mapping[str, complex]) -> Onset | None:
    """None if the uniform state is stable, or if the shortest waves are not damped."""
    rates = growth_rates(laws, dims, state, _WAVENUMBERS)
    fastest = rates.max()
    if not fastest > 0 or rates[-1] > fastest / 2:
        return None
    if rates[0] < 0.999 * fastest:
        return Onset(float(_WAVENUMBERS[rates.argmax()]), float(fastest))
    return Onset(float(_WAVENUMBERS[rates > fastest / 2][-1]), float(fastest))
