"""The linear part of a system, and its phi functions. States are (variable, row, mode)."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from xpdeval.solvers.phi import phi_of_matrices, phi_of_numbers

# Up to this many coefficients, the number of NumPy calls matters and their work does not.
_SMALL = 400


class Linear(Protocol):
    def phi(self, step: float, count: int) -> np.ndarray:
        """phi_0 to phi_count of `step` times this operator, stacked."""

    def apply(self, function: np.ndarray, state: np.ndarray) -> np.ndarray:
        """One function of the operator times a state, as a new array."""

    def combine(self, functions: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The sum of a stack of functions, each times its own state."""


def linear_operator(matrices: np.ndarray, rows: int) -> Linear:
    """The operator with one (variable, variable) matrix for each mode, on the last axis."""
    diagonal = np.einsum("vvk->vk", matrices)
    if np.count_nonzero(matrices) > np.count_nonzero(diagonal):
        return _Coupled(matrices)
    if diagonal.imag.any():
        return _Diagonal(diagonal)
    return (_RealDiagonal if rows * diagonal.size > _SMALL else _Diagonal)(diagonal.real)


class _Diagonal:
    def __init__(self, rates: np.ndarray):
        self._rates = rates[:, None, :]

    def phi(self, step: float, count: int) -> np.ndarray:
        return phi_of_numbers(step * self._rates, count).astype(complex, copy=False)

    def apply(self, function: np.ndarray, state: np.ndarray) -> np.ndarray:
        return function * state

    def combine(self, functions: np.ndarray, states: np.ndarray) -> np.ndarray:
        return np.einsum("jvrk,jvrk->vrk", functions, states)


class _RealDiagonal(_Diagonal):
    """Acts on real and imaginary parts alike, at half the work of complex products."""

    def phi(self, step: float, count: int) -> np.ndarray:
        return phi_of_numbers(step * self._rates, count).repeat(2, axis=-1)

    def apply(self, function: np.ndarray, state: np.ndarray) -> np.ndarray:
        return (function * state.view(float)).view(complex)

    def combine(self, functions: np.ndarray, states: np.ndarray) -> np.ndarray:
        return super().combine(functions, states.view(float)).view(complex)


class _Coupled:
    def __init__(self, matrices: np.ndarray):
        self._matrices = matrices if matrices.imag.any() else matrices.real

    def phi(self, step: float, count: int) -> np.ndarray:
        return phi_of_matrices(step * self._matrices, count).astype(complex, copy=False)

    def apply(self, function: np.ndarray, state: np.ndarray) -> np.ndarray:
        return np.einsum("vwk,wrk->vrk", function, state, order="C")

    def combine(self, functions: np.ndarray, states: np.ndarray) -> np.ndarray:
        return np.einsum("jvwk,jwrk->vrk", functions, states, order="C")
