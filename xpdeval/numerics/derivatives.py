"""Derivatives of sampled fields: spectral on periodic axes, finite differences elsewhere."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from xpdeval.equation.layers import Flux
from xpdeval.equation.terms import Coordinate, Fractional, Integral, Jet
from xpdeval.numerics.gaps import bridge_gaps, fill_holes, lasting_holes
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.integrals import integral_values
from xpdeval.numerics.layers import flux_divergence
from xpdeval.numerics.stencils import apply_along, derivative_matrix, stencil_matrix
from xpdeval.numerics.window import TIME_REACH, Window

Orders = Mapping[str, int] | Iterable[tuple[str, int]]

_STENCIL_ACCURACY = 6
_stencil = lru_cache(maxsize=64)(derivative_matrix)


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
            axis, position = grid.along(dim)
            rule = _spectral if axis.fourier else _by_stencil
            values = rule(values, axis, position, order, coarsening)
    return values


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
        self._known: dict[Jet | Fractional | Integral | Flux, np.ndarray] = dict(self._given)

    def __call__(self, factor: Jet | Coordinate | Fractional | Integral | Flux) -> np.ndarray:
        if isinstance(factor, Coordinate):
            if factor.name == "t":
                return self.window.times[self.frames].reshape(-1, *[1] * len(self.grid.axes))
            return self.grid.coordinates[factor.name]
        if factor not in self._known:
            if isinstance(factor, Integral):
                found = self._integral(factor)
            elif isinstance(factor, Flux):
                found = flux_divergence(factor, self, self.grid, self.coarsening)
            else:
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
        """In time the rule is of order 8 inside and 4 at the ends; NaN with too few frames."""
        if in_space := [pair for pair in jet.orders if pair[0] != "t"]:
            inner = Jet(jet.field, tuple(pair for pair in jet.orders if pair != in_space[-1]))
            return space_derivative(
                self(inner), self.grid, in_space[-1:], coarsening=self.coarsening
            )
        values, order = self.window.values[jet.field], jet.order("t")
        if not order:
            return values[:, self.frames]
        if not self.can_take(jet):
            return np.full_like(values[:, self.frames], np.nan)
        matrix = _time_matrix(self.window.times.astype(float).tobytes(), order, self.coarsening)
        return np.ascontiguousarray(apply_along(matrix[self.frames], values, 1))

    def _integral(self, factor: Integral) -> np.ndarray:
        """Cells that stay missing are outside the domain, and other gaps are interpolated."""
        within: Any = True
        for name in {jet.field for jet in factor.integrand.jets} or self.window.values:
            if not np.isfinite((values := self.window.values[name]).sum()):
                within = within & ~lasting_holes(values)[:, self.frames]

        def filled(leaf: Any) -> np.ndarray:
            if np.isfinite((values := self(leaf)).sum()) or not isinstance(leaf, Jet | Fractional):
                return values
            values = bridge_gaps(values, self.grid, coarsening=self.coarsening)
            return fill_holes(values, self.grid, smooth=not self.coarsening)

        return integral_values(factor, filled, self.grid, 8 - 2 * self.coarsening, within)

    def _fractional(self, factor: Fractional) -> np.ndarray:
        from xpdeval.numerics.fractional.space import fractional_in_space  # Loads SciPy.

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


def noise_concentration(jet: Jet, grid: Grid, times: np.ndarray) -> float:
    """mean(v²) / mean(v)² for the variance v of white noise's derivative: 1 if it is even.

    One-sided differences magnify noise, so a few points at the ends can hold most of it.
    """
    along = [(axis, jet.order(axis.name)) for axis in grid.axes if not axis.periodic]
    rules = [_stencil(axis, n, _STENCIL_ACCURACY) for axis, n in along if 0 < n < axis.size]
    if 0 < jet.order("t") < min(len(times), TIME_REACH + 1):
        rules.append(_time_matrix(times.astype(float).tobytes(), jet.order("t"), 0))
    variances = (rule.power(2).sum(axis=1) for rule in rules)
    return math.prod(float(np.mean((v / v.mean()) ** 2)) for v in variances)


@lru_cache(maxsize=16)
def _time_matrix(stored: bytes, order: int, coarsening: int) -> Any:
    times = np.frombuffer(stored)
    frames, reach = np.arange(len(times)), max(min(TIME_REACH, len(times) - 1) - coarsening, order)
    first, stop = (frames - reach).clip(0), (frames + reach + 1).clip(max=len(times))
    return stencil_matrix(times, times, order, first, stop - first)


def _spectral(
    values: np.ndarray, axis: Axis, position: int, order: int, coarsening: int
) -> np.ndarray:
    from scipy import fft

    real = not np.iscomplexobj(values)
    forward, inverse = (fft.rfft, fft.irfft) if real else (fft.fft, fft.ifft)
    cycles = (fft.rfftfreq if real else fft.fftfreq)(axis.size).reshape(-1, *[1] * (-1 - position))
    symbol = 1j**order * (2 * np.pi * cycles / axis.step) ** order
    symbol[abs(cycles) > 0.5 - coarsening / 16] = 0
    if order % 2:
        symbol[abs(cycles) == 0.5] = 0
    spectrum = forward(values, axis=position)
    holed = ~np.isfinite(np.take(spectrum, [0], axis=position))
    result = inverse(spectrum * symbol, axis.size, axis=position, overwrite_x=True)
    if holed.any():
        return np.where(holed, _by_stencil(values, axis, position, order, coarsening), result)
    return result


def _by_stencil(
    values: np.ndarray, axis: Axis, position: int, order: int, coarsening: int
) -> np.ndarray:
    if axis.size <= order:
        return np.full_like(values, np.nan)
    return apply_along(_stencil(axis, order, _STENCIL_ACCURACY - 2 * coarsening), values, position)
