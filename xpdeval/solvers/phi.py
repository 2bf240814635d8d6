r"""The functions that exponential integrators are built of.

These are :math:`\varphi_0(z) = e^z` and :math:`\varphi_{j+1}(z) = (\varphi_j(z) - 1/j!)/z`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_TAYLOR_TERMS = 24
_TAYLOR_RADIUS = 2.5
_INVERSE_FACTORIALS = np.array([1 / math.factorial(n) for n in range(_TAYLOR_TERMS + 16)])


class KrogstadWeights(NamedTuple):
    """ETDRK4 with the stages of Krogstad, J. Comput. Phys. 203 (2005), which suit stiff modes."""

    half_exp: np.ndarray
    half_first: np.ndarray
    half_second: np.ndarray
    exp: np.ndarray
    first: np.ndarray
    second: np.ndarray
    middle: np.ndarray
    last: np.ndarray

    @classmethod
    def of(cls, half: np.ndarray, whole: np.ndarray, h: float) -> KrogstadWeights:
        """From the phi functions of half a step and of a whole one."""
        one, two, three = h * whole[1:4]
        ends = 2 * two - 4 * three, 4 * three - two
        return cls(half[0], h / 2 * half[1], h * half[2], whole[0], one, two, *ends)

    def stages(
        self, apply: Callable, change: Callable, halfway: np.ndarray, euler: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the ETD1 states: the new state, and N's `change` midway and at the end."""
        a = change(halfway, 0.5)
        b = change(halfway + apply(self.half_second, a), 0.5)
        c = change(euler + apply(self.second, 2 * b), 1.0)
        return euler + apply(self.middle, a + b) + apply(self.last, c), (a + b) / 2, c


def phi_of_numbers(z: np.ndarray, count: int) -> np.ndarray:
    """phi_0 to phi_count, stacked.

    >>> phi_of_numbers(np.zeros(1), 3)[:, 0] * 6
    array([6., 6., 3., 1.])
    """
    table = np.empty((count + 1, *z.shape), dtype=z.dtype)
    table[0] = np.exp(z)
    # The recurrence cancels near zero, where the series is quick.
    near = np.abs(z) < _TAYLOR_RADIUS
    inverse = 1 / np.where(near, 1, z)
    for j in range(count):
        table[j + 1] = (table[j] - _INVERSE_FACTORIALS[j]) * inverse
    series = _INVERSE_FACTORIALS[np.arange(1, count + 1)[:, None] + np.arange(_TAYLOR_TERMS)]
    table[1:, near] = series @ np.vander(z[near], _TAYLOR_TERMS, increasing=True).T
    return table


def phi_of_matrices(z: np.ndarray, count: int) -> np.ndarray:
    """The same for matrices (row, column, mode); for pairs by their eigenvalues, where distinct."""
    if len(z) != 2:
        return phi_of_numbers(z, count) if len(z) == 1 else _by_squaring(z, count)
    mean = (z[0, 0] + z[1, 1]) / 2
    half = np.sqrt((z[0, 0] - mean) ** 2 + z[0, 1] * z[1, 0] + 0j)
    close = np.abs(half) < 0.01 * np.maximum(np.abs(mean), 1)
    high, low = (phi_of_numbers(mean + sign * half, count) for sign in (1, -1))
    level, slope = (high + low) / 2, (high - low) / np.where(close, 1, 2 * half)
    table = slope[:, None, None] * (z - mean * np.eye(2)[:, :, None])
    np.einsum("jvvk->jvk", table)[:] += level[:, None]
    if close.any():
        table[..., close] = _by_squaring(z[..., close], count)
    return table if np.iscomplexobj(z) else table.real


def _by_squaring(z: np.ndarray, count: int) -> np.ndarray:
    """Scaling and squaring, which unlike eigenvectors serves a wave equation's mean too."""
    # Powers gauge the size better than entries do: a wave's [[0, 1], [-k², 0]] acts like k.
    size = math.sqrt(np.abs(_product(z, z)).sum(axis=1).max())
    halvings = math.ceil(math.log2(max(1.0, 2 * size)))
    z = z / 2.0**halvings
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
    return table


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("uvk,...vwk->...uwk", left, right)
