"""Derivatives of fractional order in space, on periodic axes and between walls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, reduce

import numpy as np
from scipy import linalg, sparse, special

from xpdeval.equation.terms import Fractional, Jet
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.stencils import apply_along, derivative_matrix, stencil_weights
from xpdeval.numerics.symbols import multiplier

_GAUSS_POINTS = 10
_PIECE_WIDTH = 6


def fractional_in_space(values: np.ndarray, grid: Grid, factor: Fractional) -> np.ndarray:
    """A fractional derivative of samples of its operand; NaN on a wall where it is singular.

    Between walls, Riesz's derivative takes the data's edge values as Dirichlet conditions.
    """
    if factor.dim is not None:
        axis, position = grid.along(factor.dim)
        return apply_along(one_sided_matrix(axis, factor, 6), values, position)
    if grid.fourier:
        waves = np.ix_(*(axis.wavenumbers for axis in grid.axes))
        symbol = multiplier(replace(factor, operand=Jet("")), waves, grid.names)
        result = np.fft.ifftn(
            symbol * np.fft.fftn(values, axes=grid.array_axes), axes=grid.array_axes
        )
        return result if np.iscomplexobj(values) else result.real
    inner = tuple(slice(None) if axis.periodic else slice(1, -1) for axis in grid.axes)
    seconds = [derivative_matrix(axis, 2) for axis in grid.axes]
    laplacian = reduce(np.add, map(apply_along, seconds, [values] * len(seconds), grid.array_axes))
    power = LaplacianPower(
        [m[s, s] for m, s in zip(seconds, inner, strict=True)], factor.order / 2 - 1
    )
    result = np.full_like(laplacian, np.nan)
    result[(..., *inner)] = power(laplacian[(..., *inner)])
    return result


class LaplacianPower:
    """A power of minus the Laplacian, through the eigenvectors of each axis's second derivative."""

    def __init__(self, seconds: Sequence[sparse.csr_array], power: float) -> None:
        self.bases = [_eigenvectors(second.toarray().tobytes()) for second in seconds]
        rates = -reduce(np.add, np.ix_(*(rates for rates, _, _ in self.bases)))
        # The constant, between no-flux walls or round a period, has no derivative of any order.
        constant = np.abs(rates) < 1e-11 * np.abs(rates).max()
        self.gains = np.where(constant, 0.0, np.where(constant, 1.0, rates + 0j) ** power)
        if not self.gains.imag.any():
            self.gains = self.gains.real

    def __call__(self, values: np.ndarray) -> np.ndarray:
        result = values
        for position, (_, _, inverse) in enumerate(self.bases, start=-len(self.bases)):
            result = apply_along(inverse, result, position)
        result = result * self.gains
        for position, (_, vectors, _) in enumerate(self.bases, start=-len(self.bases)):
            result = apply_along(vectors, result, position)
        return result if np.iscomplexobj(values) else result.real


@lru_cache(maxsize=6)
def _eigenvectors(entries: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    matrix = np.frombuffer(entries)
    matrix = matrix.reshape(math.isqrt(matrix.size), -1)
    if np.abs(matrix - matrix.T).max() < 1e-10 * np.abs(matrix).max():
        rates, vectors = np.linalg.eigh(matrix)
        return rates, vectors, vectors.T
    rates, vectors = np.linalg.eig(matrix)
    return rates, vectors, np.linalg.inv(vectors)


def one_sided_matrix(axis: Axis, factor: Fractional, accuracy: int) -> np.ndarray:
    """Caputo's or Riemann-Liouville's derivative from one wall; Weyl's on a periodic axis."""
    points = axis.points.astype(float).tobytes()
    return _one_sided(points, axis.periodic, axis.cell_centred, factor, accuracy)


@lru_cache(maxsize=6)
def _one_sided(
    stored: bytes, periodic: bool, cell_centred: bool, factor: Fractional, accuracy: int
) -> np.ndarray:
    points, mirrored = np.frombuffer(stored), factor.side == "right"
    axis = Axis("", -points[::-1] if mirrored else points, periodic, cell_centred)
    order, whole = factor.order, math.ceil(factor.order)
    if periodic:
        symbol = (1j * axis.wavenumbers) ** order
        matrix = linalg.circulant(np.fft.ifft(symbol).real)
    elif order == whole:
        matrix = (derivative_matrix(axis, whole, accuracy)).toarray()
    else:
        distances = axis.points - axis.bounds[0]
        matrix = _integral(distances, whole - order) @ derivative_matrix(axis, whole, accuracy)
        if factor.kind == "riemann_liouville":
            near = distances[: accuracy + whole]
            for n in range(whole):
                growth = np.where(distances > 0, distances, np.nan) ** (n - order)
                wall = stencil_weights(near, n) * special.rgamma(n + 1 - order)
                matrix[:, : len(near)] += np.outer(growth, wall)
    return matrix[::-1, ::-1] if mirrored else matrix


def _integral(points: np.ndarray, order: float) -> np.ndarray:
    """The fractional integral from 0 of the piecewise polynomial through values at `points`."""
    size, width = len(points), min(_PIECE_WIDTH, len(points))
    matrix = np.zeros((size, size))
    begins = np.concatenate([[0.0], points[:-1]])
    halves = (points - begins) / 2
    firsts = np.clip(np.arange(size) - width // 2, 0, size - width)

    def bases(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at = begins[:, None] + halves[:, None] * (1 + nodes)
        near = points[firsts[:, None] + np.arange(width)]
        return at, stencil_weights(near[:, None, :] - at[:, :, None], 0)

    nodes, weights = special.roots_legendre(_GAUSS_POINTS)
    at, smooth = bases(nodes)
    # The cell that ends at the point itself holds the kernel's singularity.
    last_nodes, last_weights = special.roots_jacobi(_GAUSS_POINTS, order - 1, 0)
    _, singular = bases(last_nodes)
    for cell in np.flatnonzero(halves):
        columns = slice(firsts[cell], firsts[cell] + width)
        kernel = (points[cell + 1 :, None] - at[cell]) ** (order - 1) * weights * halves[cell]
        matrix[cell + 1 :, columns] += kernel @ smooth[cell]
        matrix[cell, columns] += halves[cell] ** order * last_weights @ singular[cell]
    return matrix / math.gamma(order)
