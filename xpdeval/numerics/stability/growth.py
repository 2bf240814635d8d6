"""Linear stability of a uniform state: the length and the time on which a pattern forms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xpdeval.equation.terms import Jet, Law, Leaf
from xpdeval.numerics.stability.linearised import fourier_jacobian
from xpdeval.numerics.system import Unsolvable, first_order_system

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

    def lookup(factor: Leaf) -> np.ndarray:
        if isinstance(factor, Jet) and not factor.orders:
            return np.asarray(state.get(factor.field, 0.0))
        return np.zeros(())

    is_complex = any(isinstance(value, complex) for value in state.values())
    directions = np.vstack([np.eye(len(dims)), np.full(len(dims), len(dims) ** -0.5)])
    waves = np.multiply.outer(wavenumbers, directions).reshape(-1, len(dims))
    try:
        system = first_order_system(laws)
        roots = np.linalg.eigvals(
            fourier_jacobian(system, lookup, waves, dims, is_complex=is_complex)
        )
    except (Unsolvable, np.linalg.LinAlgError):
        return np.full(len(wavenumbers), np.nan)
    # Growth that is lost in the rounding of the largest root is none.
    significant = np.abs(roots.real) > 1e-12 * np.abs(roots).max(axis=1, keepdims=True)
    return np.where(significant, roots.real, 0.0).reshape(len(wavenumbers), -1).max(axis=1)


def onset(laws: Sequence[Law], dims: Sequence[str], state: Mapping[str, complex]) -> Onset | None:
    """None if the uniform state is stable, or if the shortest waves are not damped."""
    rates = growth_rates(laws, dims, state, _WAVENUMBERS)
    fastest = rates.max()
    if not fastest > 0 or rates[-1] > fastest / 2:
        return None
    if rates[0] < 0.999 * fastest:
        return Onset(float(_WAVENUMBERS[rates.argmax()]), float(fastest))
    return Onset(float(_WAVENUMBERS[rates > fastest / 2][-1]), float(fastest))
