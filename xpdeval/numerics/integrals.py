"""Means, integrals and convolutions over a grid, by interpolatory quadrature and the FFT.

A convolution is the integral of K(x - y) f(y) over the domain. Along a periodic axis x - y is the
shortest displacement, and along a walled one the FFT is zero-padded.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from xpdeval.equation.terms import Integral, Term
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.pointwise import Lookup, evaluate_term
from xpdeval.numerics.stencils import (
    apply_along,
    derivative_matrix,
    interpolation_matrix,
    stencil_weights,
)

# Both by the number of dims. A kernel that is text is integrated on so many points along an axis,
# whatever the grid, since it may have a kink or a jump.
_KERNEL_POINTS = (2**17, 768, 128)
# Between walls, the FFT's lattice is this many times as fine as the grid.
_OVERSAMPLING = (8, 2, 1)


def integral_values(
    factor: Integral, lookup: Lookup, grid: Grid, accuracy: int = 8, within: Any = True
) -> np.ndarray:
    """From a `lookup` of arrays that end in the grid's axes, over the cells `within` the domain.

    A lower `accuracy` (even, at most 8) gives a cruder rule, to estimate the error with.

    >>> from xpdeval.equation import parse_sum
    >>> grid = Grid((Axis("x", np.linspace(0, 3, 9), periodic=False),))
    >>> factor = parse_sum("mean(x^2)").lone_factor
    >>> integral_values(factor, lambda x: grid.coordinates[x.name], grid).round(12)
    array([3.])
    """

    def values_of(term: Term) -> np.ndarray:
        values = evaluate_term(term, lookup)
        return np.broadcast_to(values, np.broadcast_shapes(values.shape, grid.shape))

    values = values_of(factor.integrand)
    values = values if within is True else np.where(within, values, 0)
    if factor.kernel is None:
        weights = math.prod(np.ix_(*(_weights(axis, accuracy) for axis in grid.axes)))
        whole = (values * weights).sum(grid.array_axes, keepdims=True)
        if factor.function == "integral":
            return whole
        return whole / np.sum(within * weights, grid.array_axes, keepdims=True)
    lattices = _lattices(grid, accuracy)
    if factor.kernel.jets:
        kernel = values_of(factor.kernel)
        real = np.isrealobj(kernel)
        for lattice in lattices:
            kernel = lattice.spectrum_of_field(kernel)
    else:
        kernel, real = _spectrum_of_text(factor.kernel, grid, accuracy)
    return _convolved(values, kernel, lattices, dict(factor.orders), real and np.isrealobj(values))


@lru_cache(maxsize=64)
def _weights(axis: Axis, accuracy: int) -> np.ndarray:
    """Those that integrate the piecewise polynomial interpolant: Gregory's, on even points."""
    if axis.fourier:
        # The cruder rule takes every other point, which shows what a kink or a jump does.
        turns = np.arange(axis.size) * (axis.size // 2) / axis.size
        return axis.weights * (1 + (accuracy < 8) * np.cos(2 * np.pi * turns))
    points = axis.exact_points
    edges = np.union1d(points, Axis(axis.name, points, axis.periodic, axis.cell_centred).bounds)
    nodes, weights = np.polynomial.legendre.leggauss(accuracy // 2)
    halves = np.diff(edges)[:, None] / 2
    targets = (edges[:-1, None] + halves * (1 + nodes)).ravel()
    return np.asarray((halves * weights).ravel() @ interpolation_matrix(axis, targets, accuracy))


def _convolved(
    values: np.ndarray,
    kernel: np.ndarray,
    lattices: tuple[_Lattice, ...],
    orders: dict[str, int],
    real: bool,
) -> np.ndarray:
    from scipy import fft

    for lattice in lattices:
        if not lattice.axis.fourier:
            values = apply_along(lattice.onto, values, lattice.position)
        if lattice.axis.periodic and (order := orders.get(lattice.axis.name)):
            kernel = kernel * (1j * lattice.wavenumbers) ** order
    sizes = [lattice.size for lattice in lattices]
    if real:
        values = fft.irfftn(fft.rfftn(values, sizes) * kernel[..., : sizes[-1] // 2 + 1], sizes)
    else:
        values = fft.ifftn(fft.fftn(values, sizes) * kernel, sizes)
    for lattice in (lattice for lattice in lattices if not lattice.axis.fourier):
        order = 0 if lattice.axis.periodic else orders.get(lattice.axis.name, 0)
        values = apply_along(_back(lattice, order), values, lattice.position)
    return values


@dataclass(frozen=True, eq=False)
class _Lattice:
    """Even points along the `axis` at this `position` from an array's end, in a grid of `rank`."""

    axis: Axis
    position: int
    rank: int
    accuracy: int

    @cached_property
    def nodes(self) -> Axis:
        axis = self.axis
        count = axis.size * (1 if axis.periodic else _OVERSAMPLING[self.rank - 1])
        points = np.linspace(*axis.bounds, count, endpoint=not axis.periodic)
        return Axis(axis.name, points, axis.periodic)

    @cached_property
    def size(self) -> int:
        """That of the FFT."""
        from scipy.fft import next_fast_len

        return self.nodes.size if self.axis.periodic else next_fast_len(2 * self.nodes.size, True)

    @cached_property
    def wavenumbers(self) -> np.ndarray:
        return self.nodes.wavenumbers.reshape(-1, *[1] * (-1 - self.position))

    @cached_property
    def onto(self) -> Any:
        """From the axis to the nodes, with the quadrature's corrections by the walls."""
        matrix = interpolation_matrix(self.axis, self.nodes.points, self.accuracy)
        if self.axis.periodic:
            return matrix
        shares = _weights(self.nodes, self.accuracy)[:, None] / self.nodes.step
        return matrix.multiply(shares).tocsr()

    @cached_property
    def displacements(self) -> np.ndarray:
        """Where a kernel that is text is sampled: at midpoints, so never at a singular 0."""
        wanted, step = _KERNEL_POINTS[self.rank - 1] * self.accuracy // 8, self.nodes.step
        cells = self.nodes.size if self.axis.periodic else self._cells
        each = 2 * max(1, wanted // (2 * cells)) if self.axis.periodic else max(1, wanted // cells)
        return (np.arange(cells * each) + (1 - cells * each) / 2) * step / each

    @property
    def _cells(self) -> int:
        """Those between the displacements of any two nodes, and a stencil's reach beyond."""
        return 2 * (self.nodes.size - 1) + self.accuracy

    def spectrum_of_text(self, kernel: np.ndarray) -> np.ndarray:
        """From values at the `displacements`."""
        if self.axis.periodic:
            return self._coefficients(kernel, self.displacements)
        # Product integration: a node's weight is the integral of K times its cardinal function.
        width, each = self.accuracy, len(self.displacements) // self._cells
        offsets = np.arange(width) + 1 - width // 2 - (np.arange(each)[:, None] + 0.5) / each
        cardinal = stencil_weights(offsets, 0) * self.nodes.step / each
        lines = np.moveaxis(kernel, self.position, -1)
        cells = lines.reshape(*lines.shape[:-1], self._cells, each) @ cardinal
        count = 2 * self.nodes.size - 1
        weights = sum(cells[..., width - 1 - m :, m][..., :count] for m in range(width))
        return np.moveaxis(np.fft.fft(weights, self.size), -1, self.position)

    def spectrum_of_field(self, kernel: np.ndarray) -> np.ndarray:
        """From values on the axis, whose points are then displacements."""
        if not self.axis.periodic:
            weights = apply_along(self._displaced, kernel, self.position)
            return np.fft.fft(weights, self.size, self.position)
        kernel = kernel if self.axis.fourier else apply_along(self.onto, kernel, self.position)
        return self._coefficients(kernel, self.nodes.points)

    @cached_property
    def _displaced(self) -> Any:
        """To a field's weights at the nodes' displacements. It is zero beyond the walls."""
        step, (low, high) = self.nodes.step, self.axis.bounds
        offsets = step * np.arange(1 - self.nodes.size, self.nodes.size)
        lengths = (offsets + step / 2).clip(low, high) - (offsets - step / 2).clip(low, high)
        matrix = interpolation_matrix(self.axis, offsets.clip(low, high), self.accuracy)
        return matrix.multiply(lengths[:, None]).tocsr()

    def _coefficients(self, kernel: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The Fourier transform over one period, at the nodes' wavenumbers."""
        modes = np.rint(np.fft.fftfreq(self.size) * self.size).astype(int)
        spectrum = np.fft.fft(kernel, axis=self.position).take(modes, self.position)
        return (
            spectrum * np.exp(-1j * self.wavenumbers * points[0]) * self.axis.length / len(points)
        )


@lru_cache(maxsize=32)
def _lattices(grid: Grid, accuracy: int) -> tuple[_Lattice, ...]:
    pairs = zip(grid.axes, grid.array_axes, strict=True)
    return tuple(_Lattice(axis, at, len(grid.axes), accuracy) for axis, at in pairs)


@lru_cache(maxsize=64)
def _back(lattice: _Lattice, order: int) -> Any:
    """From the inverse FFT to a derivative at the axis's points."""
    from scipy.sparse import eye_array

    nodes, accuracy = lattice.nodes, lattice.accuracy
    kept = eye_array(nodes.size, lattice.size, k=0 if nodes.periodic else nodes.size - 1)
    onto = interpolation_matrix(nodes, lattice.axis.exact_points, accuracy)
    return onto @ derivative_matrix(nodes, order, accuracy) @ kept


@lru_cache(maxsize=32)
def _spectrum_of_text(kernel: Term, grid: Grid, accuracy: int) -> tuple[np.ndarray, bool]:
    """And whether the kernel is real."""
    lattices = _lattices(grid, accuracy)
    at = dict(zip(grid.names, np.ix_(*(each.displacements for each in lattices)), strict=True))
    values = evaluate_term(kernel, lambda coordinate: at[coordinate.name])
    spectrum = np.broadcast_to(values, [len(each.displacements) for each in lattices])
    for lattice in lattices:
        spectrum = lattice.spectrum_of_text(spectrum)
    return spectrum, np.isrealobj(values)
