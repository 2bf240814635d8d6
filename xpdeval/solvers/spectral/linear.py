"""The linear part L of a system, and its phi functions. States are (variable, row, mode)."""

from __future__ import annotations

import numpy as np

from xpdeval.solvers.phi import phi_of_matrices, phi_of_numbers


class LinearPart:
    """The operator with one (variable, variable) matrix for each mode, on the last axis."""

    def __init__(self, matrices: np.ndarray):
        matrices = matrices if matrices.imag.any() else matrices.real
        diagonal = np.einsum("vvk->vk", matrices)
        self._coupled = np.count_nonzero(matrices) > np.count_nonzero(diagonal)
        self._entries = matrices if self._coupled else diagonal[:, None]

    def phi(self, step: float, count: int) -> np.ndarray:
        """phi_0 to phi_count of `step` times this operator, stacked."""
        phi = phi_of_matrices if self._coupled else phi_of_numbers
        return np.ascontiguousarray(phi(step * self._entries, count), dtype=complex)

    def apply(self, function: np.ndarray, state: np.ndarray) -> np.ndarray:
        """One function of the operator times a state, as a new array."""
        if self._coupled:
            return np.einsum("vwk,wrk->vrk", function, state, order="C")
        return function * state

    def combine(self, functions: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The sum of a stack of functions, each times its own state."""
        product = "jvwk,jwrk->vrk" if self._coupled else "jvrk,jvrk->vrk"
        return np.einsum(product, functions, states, order="C")
