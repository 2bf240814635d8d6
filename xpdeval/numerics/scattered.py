"""Interpolation between a grid and scattered points, either way."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xpdeval.numerics.grid import Axis, Grid

_POINTS_AT_ONCE = 2**12
_MOST_FITTED = 800
_WIDTHS, _RIDGES = 0.5 ** np.arange(0, 7.5, 0.75), 10.0 ** np.arange(-13, 2, 0.5)


@dataclass(frozen=True, eq=False)
class Sampler:
    """Lagrange interpolation of a run from `start`, a few frames at a time, at sorted `points`."""

    grid: Grid
    start: float
    points: Mapping[str, np.ndarray]
    #: With more distinct times than this, the run is read at even ones and interpolated.
    most_frames: int = 513

    @functools.cached_property
    def frames(self) -> np.ndarray:
        """The times at which the run is needed."""
        times = np.union1d(self.points["t"], [self.start])
        few = len(times) <= self.most_frames
        return times if few else np.linspace(times[0], times[-1], self.most_frames)

    def add(self, sums: np.ndarray, values: np.ndarray, first: int, width: int = 8) -> None:
        """Add to (member, point) `sums` the share of (member, frame, *space) from frame `first`."""
        clock, count = Axis("t", self.frames, periodic=False), values.shape[1]
        reach = np.clip([first - width, first + count + width], 0, clock.size - 1)
        low = np.searchsorted(self.points["t"], self.frames[reach[0]], "left")
        high = np.searchsorted(self.points["t"], self.frames[reach[1]], "right")
        flat = values.reshape(len(values), count, -1)
        for begin in range(
            low, high, step := max(1, _POINTS_AT_ONCE >> 3 * (len(self.grid.axes) - 1))
        ):
            part = slice(begin, min(begin + step, high))
            frames, shares = _stencil(clock, self.points["t"][part], width)
            cells, weights = np.zeros((len(frames), 1), int), np.ones((len(frames), 1))
            for axis in self.grid.axes:
                nodes, own = _stencil(axis, self.points[axis.name][part], width)
                cells = (cells[:, :, None] * axis.size + nodes[:, None]).reshape(len(nodes), -1)
                weights = (weights[:, :, None] * own[:, None]).reshape(len(nodes), -1)
            for frame, share in zip(frames.T - first, shares.T, strict=True):
                at = np.flatnonzero((frame >= 0) & (frame < count) & (share != 0))
                read = flat[:, frame[at, None], cells[at]]
                sums[:, begin + at] += share[at] * (read * weights[at]).sum(axis=-1)


def _stencil(axis: Axis, points: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The (point, node) indices and weights."""
    width = min(width, axis.size)
    if axis.periodic:
        points = axis.bounds[0] + (points - axis.bounds[0]) % axis.length
    first = np.searchsorted(axis.points, points) - width // 2
    first = first if axis.periodic else np.clip(first, 0, axis.size - width)
    turns, nodes = np.divmod(first[:, None] + np.arange(width), axis.size)
    offsets = axis.points[nodes] + turns * axis.length - points[:, None]
    others = ~np.eye(width, dtype=bool)
    gaps = np.where(others, offsets[:, None] - offsets[:, :, None], 1)
    return nodes, np.where(others, offsets[:, None] / gaps, 1).prod(axis=-1)


def gridded(
    places: np.ndarray, values: np.ndarray, grid: Grid, draws: int, seed: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Kernel ridge regression of (sample, axis) places onto the grid, tuned by leave-one-out.

    Also draws of its error, by the delete-a-quarter jackknife, and its leave-one-out variance.
    """
    rng = np.random.default_rng(seed)
    kept = rng.permutation(len(values))[:_MOST_FITTED]
    places, values = places[kept], values[kept] - (mean := values.mean())
    own, best = _distances(places, places, grid), (math.inf, 1.0, 1.0)
    for width in _WIDTHS:
        strengths, basis = np.linalg.eigh(np.exp(-own / width**2))
        gains = 1 / (np.maximum(strengths, 0)[:, None] + _RIDGES)
        errors = basis @ (gains * (basis.T @ values)[:, None]) / (basis**2 @ gains)
        variances = (np.abs(errors) ** 2).mean(axis=0)
        best = min(best, (variances.min(), width, _RIDGES[variances.argmin()]))
    variance, width, ridge = best
    kernel = np.exp(-own / width**2) + ridge * np.eye(len(values))
    weights = np.zeros((1 + draws, len(values)), values.dtype)
    for draw, row in enumerate(weights):
        some = rng.permutation(len(values))[: len(values) - bool(draw) * (len(values) // 4)]
        row[some] = np.linalg.solve(kernel[np.ix_(some, some)], values[some])
    nodes = np.stack(np.broadcast_arrays(*grid.coordinates.values()), -1).reshape(grid.size, -1)
    parts = np.array_split(nodes, math.ceil(grid.size / _POINTS_AT_ONCE))
    fits = np.hstack([weights @ np.exp(-_distances(places, p, grid) / width**2) for p in parts])
    fits = fits.reshape(-1, *grid.shape)
    return mean + fits[0], math.sqrt(3) * (fits[1:] - fits[0]), float(variance)


def _distances(first: np.ndarray, second: np.ndarray, grid: Grid) -> np.ndarray:
    """Squared, in lengths of the axes; along a periodic one, as chords of its circle."""
    total = np.zeros((len(first), len(second)))
    for index, axis in enumerate(grid.axes):
        apart = (first[:, index, None] - second[:, index]) / axis.length
        total += (np.sin(np.pi * apart) / np.pi if axis.periodic else apart) ** 2
    return total
