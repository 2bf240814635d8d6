"""What the data says between its frames: the values at driven walls, and the given fields."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from xpdeval.equation.terms import Jet
from xpdeval.numerics.conditions import Boundary, FromData
from xpdeval.numerics.edge_values import edge_values
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.stencils import apply_along, derivative_matrix
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window

#: The most frames that a polynomial in time goes through.
WIDTH = 8
_DEGREES = np.arange(float(WIDTH))
_HELD_VALUES = 2**17


class Clock:
    """The frames' times, and the weights in time that all their curves share."""

    def __init__(self, times: np.ndarray) -> None:
        self.times = times
        self.spans = np.diff(times) if len(times) > 1 else np.ones(1)
        self._last: tuple[object, tuple[np.ndarray, np.ndarray]] | None = None

    def powers(self, times: np.ndarray, derivative: int) -> tuple[np.ndarray, np.ndarray]:
        """Each time's interval, and the weights (time, 1, power) of its coefficients."""
        key = times.tobytes(), derivative
        if self._last is None or self._last[0] != key:
            index = self.times[1:-1].searchsorted(times)
            spans = self.spans[index, None]
            shares = (times - self.times[index])[:, None] / spans
            powers = shares ** (np.maximum(_DEGREES - derivative, 0) if derivative else _DEGREES)
            for order in range(derivative):
                powers *= (_DEGREES - order) / spans
            self._last = key, (index, powers[:, None])
        return self._last[1]

    def fits(self, index: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """For each interval, the frames around it, and the matrix from those to coefficients."""
        first = np.clip(index + 1 - width // 2, 0, len(self.times) - width)
        near = first[:, None] + np.arange(width)
        nodes = (self.times[near] - self.times[index, None]) / self.spans[index, None]
        return near, _inverse_vandermonde(nodes.round(11).tobytes(), width)


@lru_cache(maxsize=16)
def _inverse_vandermonde(nodes: bytes, width: int) -> np.ndarray:
    return np.linalg.inv(np.frombuffer(nodes).reshape(-1, width, 1) ** np.arange(width))


class Curve:
    """Frames joined by local polynomials, of the highest degree that they bear.

    `copies` holds an array (member, frame, *space) for each copy. The companion's polynomial is of
    a neighbouring degree, and so is off by about the likely error. Each interval looks only at the
    four frames on either side, so any window gives the same curve. `mapped` is a linear map of
    arrays (..., copy, *space), which is applied to the coefficients.
    """

    def __init__(
        self,
        clock: Clock,
        copies: Sequence[np.ndarray],
        mapped: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self._clock, self._copies, self._mapped = clock, copies, mapped
        self._held = range(0)

    def at(self, times: np.ndarray, derivative: int = 0) -> np.ndarray:
        """Values (time, member, copy, ...) at times of which the first and last span all."""
        index, powers = self._clock.powers(times, derivative)
        first, last = int(index[0]), int(index[-1])
        if first not in self._held or last not in self._held:
            self._hold(first, last)
        values = powers @ self._coefficients[index - self._held.start]
        return values.reshape(len(times), *self._shape)

    def _hold(self, first: int, last: int) -> None:
        count = max(last + 1 - first, _HELD_VALUES // (WIDTH * self._copies[0][:, 0].size))
        self._held = range(first, min(first + count, len(self._clock.spans)))
        fits = [self._fit(values, cruder=n > 0) for n, values in enumerate(self._copies)]
        coefficients = self._mapped(np.stack(fits, axis=3))
        self._shape = coefficients.shape[2:]
        self._coefficients = coefficients.reshape(len(self._held), WIDTH, -1)

    def _fit(self, values: np.ndarray, *, cruder: bool) -> np.ndarray:
        """Coefficients (interval, power, member, *space)."""
        members, count, *space = values.shape
        index, frames = np.array(self._held), values.reshape(members, count, -1)
        widths = sorted({min(width, count) for width in range(2, WIDTH + 1, 2)})
        fits = np.zeros((len(widths), members, len(index), WIDTH, frames.shape[2]), values.dtype)
        for fit, width in zip(fits, widths, strict=True):
            near, inverse = self._clock.fits(index, width)
            fit[:, :, :width] = inverse @ frames[:, near]
        changes = np.linalg.norm(np.diff(0.5**_DEGREES @ fits, axis=0), axis=-1)
        # A higher degree is taken while its correction is clearly smaller than the one before.
        best = min(1, len(changes)) + (changes[1:] < 0.3 * changes[:-1]).cumprod(axis=0).sum(axis=0)
        if len(changes) > 1:
            best[changes[1] > changes[0]] = 0
        if cruder:
            best = np.where(best < len(changes), best + 1, np.maximum(best - 1, 0))
        chosen = np.take_along_axis(fits, best[None, :, :, None, None], axis=0)[0]
        return np.moveaxis(chosen, 0, 2).reshape(len(index), WIDTH, members, *space)


class Forcing:
    """The data of a batch's members. `curves` holds what a mesh has made of it."""

    def __init__(self, window: Window | None, grid: Grid, boundary: Boundary) -> None:
        self._window, self._grid, self._boundary = window, grid, boundary
        self._edges: dict[object, list[np.ndarray]] = {}
        self.times = np.empty(0) if window is None else np.asarray(window.times, float)
        self.clock = Clock(self.times)
        self.curves: dict[object, Curve] = {}

    def edge(self, field: str, position: int, side: int, order: int) -> list[np.ndarray]:
        """Two estimates of an outward derivative at a wall, at the data's points along it."""
        key = (field, position, side, order)
        if key not in self._edges:
            axis = self._grid.axes[position]
            wall = self._boundary.conditions[field, axis.name][side]
            assert isinstance(wall, FromData)
            lines = np.moveaxis(self._field(field), position + 2, -1)
            edges = edge_values(lines, axis, side, order, wall.noise, time=1)
            self._edges[key] = [self._filled(np.expand_dims(e, position + 2), field) for e in edges]
        return self._edges[key]

    def given(self, jet: Jet) -> np.ndarray:
        """A given field's derivative in space, on the data's grid."""
        values = self._filled(self._field(jet.field), jet.field)
        for position, axis in enumerate(self._grid.axes, 2):
            if order := jet.order(axis.name):
                values = apply_along(derivative_matrix(axis, order, 8), values, position)
        return values

    def size(self, name: str) -> np.ndarray:
        """By member, the largest magnitude in the last frame; 0 for a field that is not there."""
        if self._window is None or name not in self._window.values:
            return np.zeros(1)
        last = np.abs(self._window.values[name][:, -1])
        return np.fmax.reduce(last.reshape(len(last), -1), axis=1, initial=0.0)

    def _field(self, name: str) -> np.ndarray:
        if self._window is None:
            raise Unsolvable("Given fields and walls driven from the data need data to follow.")
        if name not in self._window.values:
            raise Unsolvable(f"The data has no field {name} to take its values from.")
        return self._window.values[name]

    def _filled(self, values: np.ndarray, name: str) -> np.ndarray:
        """Gaps bridged along time, and lines that are wholly missing bridged along space."""
        if np.isfinite(values).all():
            return values
        from scipy.interpolate import CubicSpline

        values = values.copy()
        for position, size in enumerate(values.shape[1:], 1):
            lines = np.moveaxis(values, position, -1)
            at = np.arange(size) if position > 1 else self.times
            known = np.isfinite(lines)
            for index in map(tuple, np.argwhere(known.any(axis=-1) & ~known.all(axis=-1))):
                line, has = lines[index], known[index]
                inside = np.clip(at[~has], at[has][0], at[has][-1])
                line[~has] = CubicSpline(at[has], line[has])(inside) if has.sum() > 1 else line[has]
        if not np.isfinite(values).all():
            raise Unsolvable(f"The data of {name} is missing where the solver needs it.")
        return values
