"""Derivatives of sampled fields: spectral on periodic axes, finite differences elsewhere."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from xpdeval.equation.terms import Coordinate, Fractional, Jet
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.stencils import apply_along, derivative_matrix, stencil_weights
from xpdeval.numerics.window import Window

Orders = Mapping[str, int] | Iterable[tuple[str, int]]

# A time derivative uses the frames within this many of its own, so it is the same in any window
# that has that margin.
TIME_REACH = 4
_STENCIL_ACCURACY = 6


def space_derivative(
    values: np.ndarray, grid: Grid, orders: Orders, *, coarsening: int = 0
) -> np.ndarray:
    """Differentiate an array whose last axes are the grid's. A NaN spoils only its neighbours.

    Each step of `coarsening` (0 to 2) gives a less accurate rule, to estimate the error with.

    >>> x = np.arange(16) * np.pi / 8
    >>> grid = Grid((Axis("x", x, periodic=True),))
    >>> np.allclose(space_derivative(np.sin(x), grid, {"x": 1}), np.cos(x))
    True
    """
    for dim, order in dict(orders).items():
        if order:
            values = _along(values, *grid.along(dim), order, coarsening)
    return values


def time_derivative(
    values: np.ndarray,
    times: np.ndarray,
    order: int,
    frames: slice | np.ndarray = slice(None),
    *,
    coarsening: int = 0,
) -> np.ndarray:
    """Differentiate (member, frame, ...) along its frames, which may be unevenly spaced.

    The rule is of order 8 inside and 4 at the ends. With too few frames the result is NaN.
    """
    count = len(times)
    shape = (len(values), len(times[frames]), *values.shape[2:])
    if order >= min(count, TIME_REACH + 1):
        return np.full(shape, np.nan, values.dtype)
    matrix = _time_matrix(times.astype(float).tobytes(), order, coarsening)[frames]
    parts = [matrix @ member.reshape(count, -1) for member in values]
    return (parts[0] if len(parts) == 1 else np.stack(parts)).reshape(shape)


class Derivatives:
    """The value of any jet or coordinate on some `frames` of a window, each computed once.

    Call it, or pass it as the `lookup` of `evaluate_sum`. Arrays are (member, frame, *space).
    `known` gives values outright, as it must for fractional derivatives in time.
    """

    def __init__(
        self,
        grid: Grid,
        window: Window,
        frames: slice | np.ndarray = slice(None),
        *,
        coarsening: int = 0,
        known: Mapping[Any, np.ndarray] | None = None,
    ) -> None:
        self.grid, self.window, self.frames, self.coarsening = grid, window, frames, coarsening
        self._given = known or {}
        self._known: dict[Jet | Fractional, np.ndarray] = dict(self._given)
        self._spectra: dict[tuple[Jet, str], np.ndarray] = {}

    def __call__(self, factor: Jet | Coordinate | Fractional) -> np.ndarray:
        if isinstance(factor, Coordinate):
            if factor.name == "t":
                return self.window.times[self.frames].reshape(-1, *[1] * len(self.grid.axes))
            return self.grid.coordinates[factor.name]
        if factor not in self._known:
            found = self._jet(factor) if isinstance(factor, Jet) else self._fractional(factor)
            self._known[factor] = found
        return self._known[factor]

    def narrowed(self, selection: slice | np.ndarray, *, coarsening: int = 0) -> Derivatives:
        """A fresh lookup for some of these frames."""
        numbers = np.arange(len(self.window.times))[self.frames][selection]
        consecutive = numbers[-1] - numbers[0] == len(numbers) - 1
        frames = slice(numbers[0], numbers[-1] + 1) if consecutive else numbers
        known = {factor: values[:, selection] for factor, values in self._given.items()}
        return Derivatives(self.grid, self.window, frames, coarsening=coarsening, known=known)

    def with_known(self, known: Mapping[Any, np.ndarray]) -> Derivatives:
        return Derivatives(self.grid, self.window, self.frames, known=known)

    def can_take(self, jet: Jet) -> bool:
        """Whether there are enough frames and points for this derivative."""
        walled = (axis for axis in self.grid.axes if not axis.periodic)
        enough = jet.order("t") < min(len(self.window.times), TIME_REACH + 1)
        return enough and all(jet.order(axis.name) < axis.size for axis in walled)

    def _jet(self, jet: Jet) -> np.ndarray:
        in_space = [(dim, order) for dim, order in jet.orders if dim != "t"]
        if not in_space:
            values, order = self.window.values[jet.field], jet.order("t")
            if not order:
                return values[:, self.frames]
            times = self.window.times
            return time_derivative(values, times, order, self.frames, coarsening=self.coarsening)
        dim, order = in_space[-1]
        inner = Jet(jet.field, tuple(pair for pair in jet.orders if pair[0] != dim))
        values = self(inner)
        axis, position = self.grid.along(dim)
        if axis.fourier and (inner, dim) not in self._spectra:
            self._spectra[inner, dim] = _forward(values, position)
        spectrum = self._spectra.get((inner, dim))
        return _along(values, axis, position, order, self.coarsening, spectrum)

    def _fractional(self, factor: Fractional) -> np.ndarray:
        from xpdeval.numerics.nonlocal_space import fractional_in_space

        if factor.dim == "t":
            raise ValueError(f"{factor} depends on the whole past, which a window does not hold.")
        along = [axis for axis in self.grid.axes if factor.dim in (None, axis.name)]
        if any(axis.size <= max(math.ceil(factor.order), 2) for axis in along):
            return np.full_like(self(factor.operand), np.nan)
        return fractional_in_space(self(factor.operand), self.grid, factor)


def differencing_error(levels: Iterable[np.ndarray], most: float = 1.0) -> np.ndarray:
    """The likely error of a (member, frame, ...) array, from its values at coarsening 0, 1 and 2.

    Further steps are taken to shrink as the last did, frame by frame, and to add up to at `most`
    so many times the last.
    """
    fine, middle, coarse = levels
    last, previous = fine - middle, middle - coarse
    axes = tuple(range(2, fine.ndim))
    new, old = (np.nansum(abs(step) ** 2, axis=axes, keepdims=True) for step in (last, previous))
    # Doubled, since fine scales make up more of each further step and shrink more slowly.
    ratio = np.sqrt(np.divide(new, old, out=np.ones_like(new), where=old > 0))
    return last * np.minimum(2 * ratio / np.maximum(1 - ratio, 1e-3), most)


@lru_cache(maxsize=16)
def _time_matrix(stored: bytes, order: int, coarsening: int) -> Any:
    from scipy.sparse import csr_array

    times = np.frombuffer(stored)
    count = len(times)
    reach = max(min(TIME_REACH, count - 1) - coarsening, order)
    nodes = np.arange(count)[:, None] + np.arange(-reach, reach + 1)
    used = (nodes >= 0) & (nodes < count)
    nodes = nodes.clip(0, count - 1)
    weights = stencil_weights(times[nodes] - times[:, None], order, used)
    starts = np.concatenate([[0], used.sum(axis=1).cumsum()])
    return csr_array((weights[used], nodes[used], starts), shape=(count, count))


def _along(
    values: np.ndarray,
    axis: Axis,
    position: int,
    order: int,
    coarsening: int,
    spectrum: np.ndarray | None = None,
) -> np.ndarray:
    if not axis.fourier:
        return _by_stencil(values, axis, position, order, coarsening)
    from scipy import fft

    if spectrum is None:
        spectrum = _forward(values, position)
    real = not np.iscomplexobj(values)
    symbol = _symbol(axis, order, coarsening, real).reshape(-1, *[1] * (-1 - position))
    inverse = fft.irfft if real else fft.ifft
    result = inverse(spectrum * symbol, axis.size, axis=position, overwrite_x=True)
    holed = ~np.isfinite(np.take(spectrum, [0], axis=position))
    if holed.any():
        return np.where(holed, _by_stencil(values, axis, position, order, coarsening), result)
    return result


def _forward(values: np.ndarray, position: int) -> np.ndarray:
    from scipy import fft

    return (fft.fft if np.iscomplexobj(values) else fft.rfft)(values, axis=position)


@lru_cache(maxsize=64)
def _symbol(axis: Axis, order: int, coarsening: int, real: bool) -> np.ndarray:
    cycles = (np.fft.rfftfreq if real else np.fft.fftfreq)(axis.size)
    symbol = 1j**order * (2 * np.pi * cycles / axis.step) ** order
    if order % 2:
        symbol[abs(cycles) == 0.5] = 0
    symbol[abs(cycles) > 0.5 - coarsening / 16] = 0
    return symbol


def _by_stencil(
    values: np.ndarray, axis: Axis, position: int, order: int, coarsening: int
) -> np.ndarray:
    if axis.size <= order:
        return np.full_like(values, np.nan)
    return apply_along(_stencil(axis, order, coarsening), values, position)


@lru_cache(maxsize=64)
def _stencil(axis: Axis, order: int, coarsening: int) -> Any:
    return derivative_matrix(axis, order, _STENCIL_ACCURACY - 2 * coarsening)
