"""What the data says between its frames: the values at driven walls, and the given fields."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import pairwise

import numpy as np

from xpdeval.equation.terms import Jet
from xpdeval.numerics.conditions import Boundary, FromData
from xpdeval.numerics.edge_values import edge_values
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.mesh import rms, spread
from xpdeval.numerics.stencils import apply_along, derivative_matrix
from xpdeval.numerics.system import Unsolvable

_KEPT_INTERVALS = 8
_DEGREES = np.arange(8.0)


class Series:
    """Values at frames, joined by local polynomials of the highest degree that they bear.

    Each interval looks only at the four frames on either side, so any window gives the same curve.
    """

    def __init__(self, times: np.ndarray, values: np.ndarray) -> None:
        self.times, self.values = times, values
        self._fits: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def doubt(self) -> float:
        """The likely error between frames, from a sample of the intervals."""
        middles = (self.times[1:] + self.times[:-1]) / 2
        middles = middles[:: max(1, len(middles) // 8)]
        best, cruder = Curve(self), Curve(self, cruder=True)
        return max((rms(best.at(t) - cruder.at(t)) for t in middles), default=0.0)

    def fits(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of the best polynomial over an interval, and of a cruder one."""
        if index not in self._fits:
            if len(self._fits) == _KEPT_INTERVALS:
                del self._fits[next(iter(self._fits))]
            self._fits[index] = self._fit(index)
        return self._fits[index]

    def _fit(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        count, begin, fits = len(self.times), self.times[index], []
        span = (self.times[min(index + 1, count - 1)] - begin) or 1.0
        for width in sorted({min(width, count) for width in (2, 4, 6, 8)}):
            first = min(max(index + 1 - width // 2, 0), count - width)
            nodes = ((self.times[first : first + width] - begin) / span).round(12)
            frames = self.values[first : first + width].reshape(width, -1)
            fits.append(_through(nodes.tobytes()) @ frames)
        halfway = [0.5 ** np.arange(len(fit)) @ fit for fit in fits]
        changes = [rms(new - old) for old, new in pairwise(halfway)]
        # A higher degree is taken while its correction is clearly smaller than the one before.
        best = min(1, len(changes))
        while best < len(changes) and changes[best] < 0.3 * changes[best - 1]:
            best += 1
        if best == 1 and len(changes) > 1 and changes[1] > changes[0]:
            best = 0
        other = best + 1 if best < len(changes) else max(best - 1, 0)
        return fits[best], fits[other]


class Curve:
    """A series at any time. A `cruder` one is off by about the likely error.

    `mapped` is a linear map of frames (frame, *space), which is applied once for each interval.
    """

    def __init__(
        self,
        series: Series,
        cruder: bool = False,
        mapped: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        self._series, self._cruder, self._mapped = series, cruder, mapped
        self._begin, self._end = math.inf, -math.inf

    def at(self, t: float, derivative: int = 0) -> np.ndarray:
        if not self._begin <= t <= self._end:
            self._enter(t)
        coefficients, span = self._coefficients, (self._end - self._begin) or 1.0
        if derivative:
            coefficients = np.polynomial.polynomial.polyder(coefficients, derivative, 1 / span)
        powers = ((t - self._begin) / span) ** _DEGREES[: len(coefficients)]
        return (powers @ coefficients).reshape(self._shape)

    def _enter(self, t: float) -> None:
        times = self._series.times
        index = min(max(int(np.searchsorted(times, t)) - 1, 0), max(len(times) - 2, 0))
        self._begin, self._end = float(times[index]), float(times[min(index + 1, len(times) - 1)])
        fit = self._series.fits(index)[self._cruder]
        fit = self._mapped(fit.reshape(-1, *self._series.values.shape[1:]))
        self._coefficients, self._shape = fit.reshape(len(fit), -1), fit.shape[1:]


@lru_cache(maxsize=64)
def _through(nodes: bytes) -> np.ndarray:
    """From values at the nodes to the coefficients of the polynomial through them."""
    return np.linalg.inv(np.vander(np.frombuffer(nodes), increasing=True))


class Drive:
    """One member's data, as series that are made when first asked for."""

    def __init__(
        self, times: np.ndarray, values: Mapping[str, np.ndarray], grid: Grid, boundary: Boundary
    ) -> None:
        self.times, self.values, self.grid, self.boundary = times, values, grid, boundary
        self._series: dict[object, Series] = {}
        self._sizes: dict[object, float] = {}
        self.noisy = False  # Whether any series so far comes from a noisy edge.

    def edge(self, field: str, position: int, side: int, order: int, cruder: bool) -> Series:
        """An outward derivative at a wall, over the data's points along that wall."""
        key = (field, position, side, order)
        if (*key, cruder) not in self._series:
            axis, values = self.grid.axes[position], self._field(field)
            wall = self.boundary.conditions[field, axis.name][side]
            assert isinstance(wall, FromData)
            lines = np.moveaxis(values, position + 1, -1)
            for other, edge in enumerate(edge_values(lines, axis, side, order, wall.noise)):
                filled = _filled(np.expand_dims(edge, position + 1), self.times, field)
                self._series[*key, bool(other)] = Series(self.times, filled)
            self.noisy |= wall.noise > 0
            if order == 0:
                sample = values[:: max(1, len(values) // 4)]
                self._sizes[*key, False] = spread(sample[np.isfinite(sample)])
        return self._series[*key, cruder]

    def given(self, jet: Jet) -> Series:
        """A given field's derivative in space, on the data's grid."""
        key = (jet.field, *(jet.order(dim) for dim in self.grid.names))
        if key not in self._series:
            values = _filled(self._field(jet.field), self.times, jet.field)
            for position, axis in enumerate(self.grid.axes):
                if order := jet.order(axis.name):
                    values = apply_along(derivative_matrix(axis, order, 8), values, position + 1)
            self._series[key], self._sizes[key] = Series(self.times, values), spread(values[-1])
        return self._series[key]

    def doubt(self) -> float:
        """The largest relative error between frames among the series used so far."""
        doubts = (self._series[key].doubt() / size for key, size in self._sizes.items() if size)
        return max(doubts, default=0.0)

    def _field(self, name: str) -> np.ndarray:
        if name not in self.values:
            raise Unsolvable(f"The data has no field {name} to take its values from.")
        return self.values[name]


def _filled(values: np.ndarray, times: np.ndarray, name: str) -> np.ndarray:
    """Gaps bridged along time, and lines that are wholly missing bridged along space."""
    if np.isfinite(values).all():
        return values
    from scipy.interpolate import CubicSpline

    values = values.copy()
    for position, size in enumerate(values.shape):
        lines = np.moveaxis(values, position, -1)
        at = np.arange(size) if position else times
        known = np.isfinite(lines)
        for index in map(tuple, np.argwhere(known.any(axis=-1) & ~known.all(axis=-1))):
            line, has = lines[index], known[index]
            inside = np.clip(at[~has], at[has][0], at[has][-1])
            line[~has] = CubicSpline(at[has], line[has])(inside) if has.sum() > 1 else line[has]
    if not np.isfinite(values).all():
        raise Unsolvable(f"The data of {name} is missing where the solver needs it.")
    return values
