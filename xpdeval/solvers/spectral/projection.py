"""Leray's projection, and its like for any linear constraint with a multiplier, mode by mode."""

from __future__ import annotations

import numpy as np

from xpdeval.equation.constraints import Operators
from xpdeval.numerics.symbols import operator_symbol
from xpdeval.numerics.system import System, Unsolvable
from xpdeval.solvers.spectral.basis import Basis


def projector(system: System, basis: Basis, masses: np.ndarray) -> np.ndarray | None:
    """1 - G (C G)⁻¹ C as (variable, variable, mode). It leaves the mean alone where C G is 0."""
    waves = basis.wavevector
    for divisor in system.divisors:
        sizes = np.abs(operator_symbol(divisor, waves, basis.names)).ravel()
        if (np.delete(sizes, basis.mean_index) < 1e-12 * np.median(sizes)).any():
            raise Unsolvable("The constraints leave one of this box's waves undetermined.")
    if system.projection is None:
        return None

    def symbols(lines: tuple[Operators, ...]) -> np.ndarray:
        each = [[operator_symbol(op, waves, basis.names) for _, op in line] for line in lines]
        return np.reshape(each, (len(lines), -1, basis.size))

    rows, columns = symbols(system.projection.rows), symbols(system.projection.columns) / masses
    coupling = np.einsum("cvk,mvk->kcm", rows, columns)
    if not np.linalg.det(coupling[basis.mean_index]):
        coupling[basis.mean_index], rows[..., basis.mean_index] = np.eye(len(rows)), 0
    inverse = 1 / coupling if len(rows) == 1 else np.linalg.inv(coupling)
    removed = np.einsum("mvk,kmc,cwk->vwk", columns, inverse, rows, optimize=True)
    found = np.eye(len(masses))[..., None] - removed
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
