"""Finite differences of any order and accuracy, on even or uneven points."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from xpdeval.numerics.grid import Axis
from xpdeval.numerics.system import Unsolvable

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def stencil_weights(offsets: np.ndarray, order: int, used: np.ndarray | None = None) -> np.ndarray:
    """Weights that give the derivative at 0 from values at `offsets` (the last axis).

    They are the derivatives of the Lagrange polynomials, built up one linear factor at a time,
    which unlike a Vandermonde solve stays accurate for wide stencils. Order 0 interpolates.
    Offsets that are not `used` get no weight.

    >>> stencil_weights(np.array([-1.0, 0.0, 1.0]), 2)
    array([ 1., -2.,  1.])
    """
    width = offsets.shape[-1]
    taylor = np.zeros((order + 1, *offsets.shape))
    taylor[0] = 1.0 if used is None else used
    for index in range(width):
        root = offsets[..., index : index + 1]
        gaps = offsets - root
        # The weights that this factor is no part of.
        idle: Any = (..., index)
        if used is not None:
            idle = (..., ~(used & used[..., index : index + 1]) | (np.arange(width) == index))
        gaps[idle] = 1.0
        product = -root * taylor
        product[1:] += taylor[:-1]
        product /= gaps
        product[idle] = taylor[idle]
        taylor = product
    return math.factorial(order) * taylor[order]


def divided_difference(nodes: np.ndarray) -> np.ndarray:
    """The weights of values at the nodes (the last axis) in their polynomial's top coefficient."""
    gaps = nodes[..., :, None] - nodes[..., None, :] + np.eye(nodes.shape[-1])
    return 1 / gaps.prod(axis=-1)


def derivative_matrix(axis: Axis, order: int, accuracy: int = 6) -> csr_array:
    """The sparse matrix of a derivative along an axis, with error of order `step**accuracy`.

    Stencils are centred, wrap round a periodic axis and become one-sided at walls. An axis with
    too few points for that accuracy gets the best that they allow.
    """
    from scipy import sparse

    size = axis.size
    if order == 0:
        return sparse.eye_array(size, format="csr")
    if size <= order and not axis.periodic:
        raise Unsolvable(
            f"A derivative of order {order} needs more than the {size} points along {axis.name}."
        )
    half = (order + 1) // 2 - 1 + (accuracy + 1) // 2
    rows = np.arange(size)
    points = axis.exact_points
    centred = rows[:, None] + np.arange(-half, half + 1)
    if axis.periodic:
        blocks = [(rows, centred)]
    else:
        inner = (rows >= half) & (rows < size - half)
        width = min(size, max(2 * half + 1, order + accuracy))
        first = np.clip(rows[~inner] - half, 0, size - width)
        blocks = [(rows[inner], centred[inner]), (rows[~inner], first[:, None] + np.arange(width))]
    entries = []
    for at, columns in blocks:
        turns, columns = np.divmod(columns, size)
        weights = stencil_weights(points[columns] + turns * axis.length - points[at, None], order)
        entries.append((weights.ravel(), np.repeat(at, columns.shape[1]), columns.ravel()))
    weights, at, columns = (np.concatenate(part) for part in zip(*entries, strict=True))
    return sparse.csr_array((weights, (at, columns)), shape=(size, size))


def apply_along(matrix: csr_array | np.ndarray, values: np.ndarray, axis: int) -> np.ndarray:
    """Multiply every line of `values` along one array axis by a matrix."""
    lines = values.swapaxes(axis, 0)  # On few points, moveaxis costs more than the product.
    product = matrix @ lines.reshape(len(lines), math.prod(lines.shape[1:]))
    return product.reshape(matrix.shape[0], *lines.shape[1:]).swapaxes(0, axis)
