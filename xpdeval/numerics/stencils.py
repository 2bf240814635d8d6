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


def stencil_matrix(
    points: np.ndarray,
    targets: np.ndarray,
    order: int,
    first: np.ndarray,
    width: np.ndarray | int,
    period: float = 0.0,
) -> csr_array:
    """The derivative at each target from `width` points on from `first`, round any `period`."""
    from scipy.sparse import csr_array

    places = np.arange(np.max(width))
    used = places < np.broadcast_to(width, first.shape)[:, None]
    turns, columns = np.divmod(first[:, None] + places, len(points))
    offsets = points[columns] + turns * period - targets[:, None]
    weights = stencil_weights(offsets, order, None if used.all() else used)
    entries = weights[used], (np.nonzero(used)[0], columns[used])
    return csr_array(entries, shape=(len(targets), len(points)))


def interpolation_matrix(source: Axis, targets: np.ndarray, width: int = 10) -> csr_array:
    """Interpolation by the polynomial through the `width` points around each target."""
    points, width = source.exact_points, min(width, source.size)
    first = np.searchsorted(points, targets) - width // 2
    first = first if source.periodic else first.clip(0, source.size - width)
    matrix = stencil_matrix(points, targets, 0, first, width, source.length)
    matrix.data[np.abs(matrix.data) < 1e-13] = 0.0
    matrix.eliminate_zeros()
    return matrix


def derivative_matrix(axis: Axis, order: int, accuracy: int = 6) -> csr_array:
    """The sparse matrix of a derivative along an axis, with error of order `step**accuracy`.

    Stencils are centred, wrap round a periodic axis and become one-sided at walls. An axis with
    too few points for that accuracy gets the best that they allow.
    """
    points, size = axis.exact_points, axis.size
    if size <= order and not axis.periodic:
        raise Unsolvable(
            f"A derivative of order {order} needs more than the {size} points along {axis.name}."
        )
    half = order and (order + 1) // 2 - 1 + (accuracy + 1) // 2
    first, width = np.arange(size) - half, np.full(size, 2 * half + 1)
    if not axis.periodic:
        width[(first < 0) | (first + width > size)] = min(size, max(width[0], order + accuracy))
        first = first.clip(0, size - width)
    return stencil_matrix(points, points, order, first, width, axis.length)


def apply_along(matrix: csr_array | np.ndarray, values: np.ndarray, axis: int) -> np.ndarray:
    """Multiply every line of `values` along one array axis by a matrix."""
    lines = values.swapaxes(axis, 0)  # On few points, moveaxis costs more than the product.
    product = matrix @ lines.reshape(len(lines), math.prod(lines.shape[1:]))
    return product.reshape(matrix.shape[0], *lines.shape[1:]).swapaxes(0, axis)
