"""The projection onto linear constraints, at any wavevectors and for a state on a periodic grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from xpdeval.equation.constraints import Operators, eliminated, operator_on
from xpdeval.equation.terms import Law
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.symbols import operator_symbol
from xpdeval.numerics.system import System, first_order_system


def projection_matrices(
    system: System, waves: Sequence[np.ndarray], dims: Sequence[str]
) -> np.ndarray:
    """1 - G (C G)⁺ C as (*wave, variable, variable)."""
    assert system.projection is not None

    def symbols(lines: Sequence[Operators]) -> np.ndarray:
        each = [[operator_symbol(op, waves, dims) for _, op in line] for line in lines]
        return np.moveaxis(np.array(each), (0, 1), (-2, -1))

    pairs = zip(system.variables, system.masses, strict=True)
    masses = symbols([tuple((name, operator_on(name, mass)) for name, mass in pairs)])
    rows, columns = (
        symbols(system.projection.rows),
        (symbols(system.projection.columns) / masses).mT,
    )
    coupling = rows @ columns
    if len(system.projection.rows) == 1:
        inverse = (coupling != 0) / np.where(coupling == 0, 1, coupling)
    else:
        inverse = np.linalg.pinv(coupling)
    return np.eye(len(system.variables)) - columns @ inverse @ rows


def admissible(
    laws: Sequence[Law], grid: Grid, state: Mapping[str, np.ndarray]
) -> Mapping[str, np.ndarray]:
    """The state as a run takes it: with what breaks the constraints taken out."""
    if eliminated(tuple(laws)).projection is None:
        return state
    system, waves = first_order_system(laws), np.ix_(*(axis.wavenumbers for axis in grid.axes))
    values = np.array([state[name] for name in system.variables])
    matrices, axes = projection_matrices(system, waves, grid.names), grid.array_axes
    kept = np.einsum("...vw,w...->v...", matrices, np.fft.fftn(values, axes=axes))
    kept = np.fft.ifftn(kept, axes=axes)
    kept = kept if np.iscomplexobj(values) else kept.real
    return {**state, **dict(zip(system.variables, kept, strict=True))}
