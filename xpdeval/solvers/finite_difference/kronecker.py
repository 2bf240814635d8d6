"""Operators on a mesh that are products of one matrix per axis."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from xpdeval.numerics.stencils import apply_along

Factors = Sequence[sparse.csr_array]
#: From values on a mesh to a new flat array.
Apply = Callable[[np.ndarray], np.ndarray]

# Up to this many nodes, BLAS multiplies by a whole matrix sooner than a sparse product by its band.
_MOST_DENSE = 200


def assembled(factors: Factors) -> sparse.csr_array:
    """The product as one matrix, on flat values."""
    return compact(sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, format="csr"), factors)))


def compact(matrix: Any) -> Any:
    """The matrix with 32-bit indices: a product with it is bound by the bytes that it reads."""
    if sparse.issparse(matrix) and matrix.nnz < 2**31:
        matrix.indices = matrix.indices.astype(np.int32)
        matrix.indptr = matrix.indptr.astype(np.int32)
    return matrix


def unassembled(products: Iterable[tuple[complex, Factors]], dtype: type) -> Apply:
    """A weighted sum of products, applied an axis at a time.

    >>> twice, first = sparse.eye_array(2, format="csr") * 2, sparse.eye_array(1, 3, format="csr")
    >>> unassembled([(5, [twice, first])], float)(np.arange(6.0).reshape(2, 3))
    array([ 0., 30.])
    """
    merged: dict[object, tuple[list[slice], dict[int, Any]]] = {}
    for number, (weight, factors) in enumerate(products):
        cuts = [_cut(factor) for factor in factors]
        lead, *others = [position for position, cut in enumerate(cuts) if cut is None] or [0]
        cuts[lead] = None
        # Products that act along one axis only, and the same one, add up to one.
        key = number if others else str(cuts)
        _, matrices = merged.setdefault(key, ([cut or slice(None) for cut in cuts], {}))
        matrices[lead] = weight * factors[lead] + matrices.get(lead, 0)
        matrices |= {position: factors[position] for position in others}
    if len(factors) == 1:
        ((_, matrices),) = merged.values()
        return compact(matrices[0]).__matmul__  # type: ignore[no-any-return]
    parts = [
        (tuple(cuts), [_along(matrix, position, dtype) for position, matrix in matrices.items()])
        for cuts, matrices in merged.values()
    ]

    def apply(values: np.ndarray) -> np.ndarray:
        products = (reduce(lambda v, step: step(v), steps, values)[cuts] for cuts, steps in parts)
        return reduce(operator.iadd, products, next(products).copy()).ravel()

    return apply


def _cut(matrix: sparse.csr_array) -> slice | None:
    """The slice of a vector that the matrix takes, if that is all it does."""
    rows = matrix.shape[0]
    if not rows or matrix.nnz != rows or (matrix.data != 1).any():
        return None
    first = int(matrix.indices[0])
    in_order = (matrix.indices == first + matrix.indptr[:-1]).all()
    return slice(first, first + rows) if in_order and (np.diff(matrix.indptr) == 1).all() else None


def _along(matrix: sparse.csr_array, position: int, dtype: type) -> Apply:
    if matrix.shape[1] > _MOST_DENSE:
        return lambda values: apply_along(matrix, values, position)
    dense = matrix.toarray().astype(dtype)

    def multiply(values: np.ndarray) -> np.ndarray:
        before, size, after = values.shape[:position], len(dense.T), values.shape[position + 1 :]
        if after:
            product = dense @ values.reshape(-1, size, math.prod(after))
        else:
            product = values.reshape(-1, size) @ dense.T
        return product.reshape(*before, -1, *after)

    return multiply
