"""A preconditioner for planes and boxes: the stiffest terms, with their coefficients averaged.

Such an operator is a sum of one matrix per axis, so each axis's eigenvectors diagonalise it, and a
solve is a few small dense products.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from xpdeval.equation.terms import Jet
from xpdeval.solvers.finite_difference.closure import Line
from xpdeval.solvers.finite_difference.rates import Instant

_MOST_NODES = 1100


class Separable:
    def __init__(self, instant: Instant) -> None:
        rates, self.blocks = instant.rates, []
        if rates.layout.dtype is complex or max(rates.layout.mesh.shape) > _MOST_NODES:
            return
        for name, lines in rates.layout.lines.items():
            bases: list[Any] = []  # For each axis its (basis, inverse), or None.
            speeds = []
            for line in lines:
                jets = (Jet(name, ((line.axis.name, order),)) for order in (6, 4, 2))
                jet = next((jet for jet in jets if (name, jet) in rates.problem.slopes), None)
                if jet is None:
                    bases.append(None)
                    speeds.append(np.zeros(line.free.stop - line.free.start))
                    continue
                sizes, *basis = _modes(line, jet.space_order)
                bases.append(basis)
                slope = instant.value(name, rates.problem.slopes[name, jet])
                speeds.append(sizes * np.abs(np.nan_to_num(slope)).mean())
            if any(bases):
                self.blocks.append((rates.parts[name], bases, reduce(np.add, np.ix_(*speeds))))

    def solver(self, shift: complex) -> Callable[[np.ndarray], np.ndarray]:
        """Roughly `(shift - J)^-1`."""
        gains = [1 / (shift + decay) for _, _, decay in self.blocks]

        def solve(b: np.ndarray) -> np.ndarray:
            x = b / shift
            for (part, bases, _), gain in zip(self.blocks, gains, strict=True):
                modes = _transformed(b[part].reshape(gain.shape), [m and m[1] for m in bases])
                x[part] = _transformed(modes * gain, [m and m[0] for m in bases]).ravel()
            return x

        return solve


def _transformed(values: np.ndarray, matrices: list[np.ndarray | None]) -> np.ndarray:
    if np.iscomplexobj(values):
        real, imaginary = (_transformed(p.copy(), matrices) for p in (values.real, values.imag))
        return real + 1j * imaginary
    for matrix in matrices:
        # Each product also turns the axes round by one, which spares a copy.
        lines = values.reshape(len(values), -1).T
        values = (lines if matrix is None else lines @ matrix.T).reshape(*values.shape[1:], -1)
    return values


@lru_cache(maxsize=12)
def _modes(line: Line, order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sizes of a derivative's eigenvalues, a real basis of its modes, and the inverse."""
    matrix = line.derivative(order)[line.free, line.free].toarray()
    if line.axis.periodic:
        values, vectors = np.linalg.eigh(matrix)
        return np.abs(values), vectors, vectors.T
    values, vectors = np.linalg.eig(matrix)
    # A few short waves at the walls come in complex pairs; their two parts span the same plane.
    basis = np.where(values.imag < 0, vectors.imag, vectors.real)
    return np.abs(values), basis, np.linalg.inv(basis)
