r"""The linear part of a system, and the functions of it that exponential integrators need.

These are :math:`\varphi_0(z) = e^z` and :math:`\varphi_{j+1}(z) = (\varphi_j(z) - 1/j!)/z`.
States have the shape (variable, row, mode).
"""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

# Up to this many coefficients, the number of NumPy calls matters and their work does not.
_SMALL = 400
_TAYLOR_TERMS = 24
_TAYLOR_RADIUS = 2.5
_INVERSE_FACTORIALS = np.array([1 / math.factorial(n) for n in range(_TAYLOR_TERMS + 16)])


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
        return self._table(step, count).astype(complex, copy=False)

    def _table(self, step: float, count: int) -> np.ndarray:
        z = step * self._rates.ravel()
        table = np.empty((count + 1, z.size), dtype=z.dtype)
        table[0] = np.exp(z)
        # The recurrence cancels near zero, where the series is quick.
        near = np.abs(z) < _TAYLOR_RADIUS
        inverse = 1 / np.where(near, 1, z)
        for j in range(count):
            table[j + 1] = (table[j] - _INVERSE_FACTORIALS[j]) * inverse
        table[1:, near] = _series(count) @ np.vander(z[near], _TAYLOR_TERMS, increasing=True).T
        return table.reshape(-1, *self._rates.shape)

    def apply(self, function: np.ndarray, state: np.ndarray) -> np.ndarray:
        return function * state

    def combine(self, functions: np.ndarray, states: np.ndarray) -> np.ndarray:
        return np.einsum("jvrk,jvrk->vrk", functions, states)


class _RealDiagonal(_Diagonal):
    """Acts on real and imaginary parts alike, at half the work of complex products."""

    def phi(self, step: float, count: int) -> np.ndarray:
        return self._table(step, count).repeat(2, axis=-1)

    def apply(self, function: np.ndarray, state: np.ndarray) -> np.ndarray:
        return (function * state.view(float)).view(complex)

    def combine(self, functions: np.ndarray, states: np.ndarray) -> np.ndarray:
        return super().combine(functions, states.view(float)).view(complex)


class _Coupled:
    """By scaling and squaring, which unlike eigenvectors serves a wave equation's mean too."""

    def __init__(self, matrices: np.ndarray):
        self._matrices = matrices if matrices.imag.any() else matrices.real
        # Powers gauge the size better than entries do: a wave's [[0, 1], [-k², 0]] acts like k.
        square = np.abs(_product(self._matrices, self._matrices))
        self._size = math.sqrt(square.sum(axis=1).max())

    def phi(self, step: float, count: int) -> np.ndarray:
        halvings = math.ceil(math.log2(max(1.0, 2 * step * self._size)))
        z = self._matrices * (step / 2**halvings)
        identity = np.eye(len(z))[:, :, None]
        table = np.zeros((count + 1, *z.shape), dtype=z.dtype)
        for n in reversed(range(count, count + 14)):
            table[count] = _product(z, table[count]) + _INVERSE_FACTORIALS[n] * identity
        for j in reversed(range(1, count)):
            table[j] = _product(z, table[j + 1]) + _INVERSE_FACTORIALS[j] * identity
        # Row 0 holds exp(z) - 1 for now, which keeps the digits of slow modes through squaring.
        table[0] = _product(z, table[1])
        orders = np.arange(count + 1)
        lower = np.tril(_INVERSE_FACTORIALS[np.abs(orders[:, None] - orders)]) + np.eye(count + 1)
        lower[1:, 0] = 0
        halves = (0.5**orders)[:, None, None, None]
        for _ in range(halvings):
            table = halves * (_product(table[0], table) + np.tensordot(lower, table, 1))
        table[0] += identity
        return table.astype(complex)

    def apply(self, function: np.ndarray, state: np.ndarray) -> np.ndarray:
        return np.einsum("vwk,wrk->vrk", function, state, order="C")

    def combine(self, functions: np.ndarray, states: np.ndarray) -> np.ndarray:
        return np.einsum("jvwk,jwrk->vrk", functions, states, order="C")


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("uvk,...vwk->...uwk", left, right)


def _series(count: int) -> np.ndarray:
    """The Taylor coefficients of phi_1 to phi_count."""
    return _INVERSE_FACTORIALS[np.arange(1, count + 1)[:, None] + np.arange(_TAYLOR_TERMS)]
