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


class Operator:
    """An `Apply` that can also be assembled.

    >>> twice, first = sparse.eye_array(2, format="csr") * 2, sparse.eye_array(1, 3, format="csr")
    >>> Operator([[twice, first]])(np.arange(6.0).reshape(1, 2, 3))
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
        for (cuts, matrices), own in zip(self._steps, by_copy(values, self._rank), strict=True):
            own = own[..., *cuts]
            for position, matrix in matrices.items():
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
    def _steps(self) -> list[tuple[list[slice], dict[int, np.ndarray | sparse.csr_array]]]:
        steps = []
        for factors in self._copies:
            cuts = [_cut(factor) for factor in factors]
            matrices = {
                position: factor.toarray() if factor.shape[1] <= _MOST_DENSE else factor
                for position, (factor, cut) in enumerate(
                    zip(factors, cuts, strict=True), -len(cuts)
                )
                if cut is None
            }
            steps.append(([cut or slice(None) for cut in cuts], matrices))
        return steps


def by_copy(values: np.ndarray, rank: int) -> np.ndarray:
    """The copies in turn, of values with `rank` axes of space."""
    return np.moveaxis(values, -1 - rank, 0)


def along(matrix: np.ndarray | sparse.csr_array, values: np.ndarray, position: int) -> np.ndarray:
    """The matrix times every line along an axis, which is counted from the end."""
    if not isinstance(matrix, np.ndarray):
        return apply_along(matrix, values, position)
    size, after = values.shape[position], values.shape[position:][1:]
    if after:
        product = matrix @ values.reshape(-1, size, math.prod(after))
    else:
        product = values.reshape(-1, size) @ matrix.T
    return product.reshape(*values.shape[:position], len(matrix), *after)


def _cut(matrix: sparse.csr_array) -> slice | None:
    """The slice of a vector that the matrix takes, if that is all it does."""
    rows = matrix.shape[0]
    if not rows or matrix.nnz != rows or (matrix.data != 1).any():
        return None
    first = int(matrix.indices[0])
    in_order = (matrix.indices == first + matrix.indptr[:-1]).all()
    return slice(first, first + rows) if in_order and (np.diff(matrix.indptr) == 1).all() else None
