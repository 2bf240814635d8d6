"""Leray's projection, and its like for any linear constraint with a multiplier, mode by mode."""

from __future__ import annotations

import numpy as np

from xpdeval.numerics.projection import projection_matrices
from xpdeval.numerics.symbols import operator_symbol
from xpdeval.numerics.system import System, Unsolvable
from xpdeval.solvers.spectral.basis import Basis


def projector(system: System, basis: Basis) -> np.ndarray | None:
    """1 - G (C G)⁻¹ C as (variable, variable, mode). It leaves the mean alone where C G is 0."""
    waves = basis.wavevector
    for divisor in system.divisors:
        sizes = np.abs(operator_symbol(divisor, waves, basis.names)).ravel()
        if (np.delete(sizes, basis.mean_index) < 1e-12 * np.median(sizes)).any():
            raise Unsolvable("The constraints leave one of this box's waves undetermined.")
    if system.projection is None:
        return None

    matrices = projection_matrices(system, waves, basis.names)
    found = np.moveaxis(matrices.reshape(basis.size, *matrices.shape[-2:]), 0, -1)
    return np.ascontiguousarray(found if found.imag.any() else found.real)


def components(system: System) -> tuple[int, ...]:
    columns = system.projection.columns if system.projection else ()
    return tuple({at for column in columns for at, (_, own) in enumerate(column) if own.terms})


def as_one_vector(sizes: np.ndarray, components: tuple[int, ...]) -> np.ndarray:
    """Sizes (variable, row). A component that starts at rest holds the others' rounding."""
    if components:
        sizes[list(components)] = sizes[list(components)].max(axis=0)
    return sizes


def projected(matrices: np.ndarray | None, state: np.ndarray) -> np.ndarray:
    """A state (variable, row, mode) with what breaks the constraints taken out."""
    if matrices is None:
        return state
    return np.array([sum(a * own for a, own in zip(row, state, strict=True)) for row in matrices])
