"""Linear operators that are Kronecker products of one matrix per axis, for each copy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from xpdeval.numerics.stencils import apply_along

Factors = Sequence[sparse.csr_array]
#: From values (..., copy, *space) to a new array (..., copy, point).
Apply = Callable[[np.ndarray], np.ndarray]

# Up to this many nodes, BLAS multiplies by a whole matrix sooner than a sparse product by its band.
_MOST_DENSE = 200


class KroneckerProduct:
    """An `Apply` that can also be assembled.

    >>> twice, first = sparse.eye_array(2, format="csr") * 2, sparse.eye_array(1, 3, format="csr")
    >>> KroneckerProduct([[twice, first]])(np.arange(6.0).reshape(1, 2, 3))
    array([[0., 6.]])
    """

    def __init__(self, copies: Sequence[Factors]) -> None:
        self._copies, self._rank = copies, len(copies[0])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self._rank == 1:
            rows = values.reshape(-1, self._of_all_copies.shape[1])
            product = self._of_all_copies @ (rows[0] if len(rows) == 1 else rows.T)
            return product.T.reshape(*values.shape[:-1], -1)
        parts = []
        for matrices, own in zip(self._quickest, by_copy(values, self._rank), strict=True):
            for position, matrix in enumerate(matrices, -self._rank):
                own = along(matrix, own, position)
            parts.append(own.reshape(*own.shape[: -self._rank], -1))
        return np.stack(parts, axis=-2)

    @cached_property
    def matrices(self) -> list[sparse.csr_array]:
        """For each copy, the operator on flat values."""
        return [reduce(lambda a, b: sparse.kron(a, b, format="csr"), f) for f in self._copies]

    @cached_property
    def _of_all_copies(self) -> sparse.csr_array:
        """Block-diagonal. On a line the number of calls matters, and their work does not."""
        return sparse.block_diag(self.matrices, format="csr")

    @cached_property
    def _quickest(self) -> list[list[np.ndarray | sparse.csr_array]]:
        return [[m.toarray() if m.shape[1] <= _MOST_DENSE else m for m in f] for f in self._copies]


def by_copy(values: np.ndarray, rank: int) -> np.ndarray:
    """The copies in turn, of values with `rank` axes of space."""
    return np.moveaxis(values, -1 - rank, 0)


def along(matrix: np.ndarray | sparse.csr_array, values: np.ndarray, position: int) -> np.ndarray:
    """A matrix times each line along an axis from the end; of a stack, each for its own values."""
    if not isinstance(matrix, np.ndarray):
        return apply_along(matrix, values, position)
    size, after = values.shape[position], values.shape[position:][1:]
    stack = matrix.shape[:-2]
    if after:
        product = matrix[..., None, :, :] @ values.reshape(*stack, -1, size, math.prod(after))
    else:
        product = values.reshape(*stack, -1, size) @ matrix.swapaxes(-1, -2)
    return product.reshape(*values.shape[:position], matrix.shape[-2], *after)
