"""Wasserstein distances between densities on a grid, many frames at a time."""

from __future__ import annotations

import math

import numpy as np

from xpdeval.numerics.grid import Axis, Grid

_DIRECTIONS = {2: 32, 3: 96}
_GAUSS_NODES = 0.5 + np.array([-0.5, 0.5]) / math.sqrt(3)


def wasserstein_distance(
    first: np.ndarray, second: np.ndarray, grid: Grid, order: float
) -> np.ndarray:
    """Between rows of masses, (frame, *space), that each add up to 1."""
    if len(grid.axes) > 1:
        return np.array([_sliced(a, b, grid, order) for a, b in zip(first, second, strict=True)])
    (axis,) = grid.axes
    if order == 1:
        return _area_between(np.cumsum(first - second, axis=-1), axis)
    along = _on_circle if axis.periodic else _on_line
    edges = axis.bounds[0] + np.concatenate([[0], np.cumsum(axis.weights)])
    costs = [along(a, b, edges, order) for a, b in zip(first, second, strict=True)]
    return np.array(costs) ** (1 / order)


def _area_between(gap: np.ndarray, axis: Axis) -> np.ndarray:
    """Order 1, from the difference of the two distribution functions."""
    if not axis.periodic:
        return np.abs(gap[:, :-1]) @ np.diff(axis.points)
    # Mass may also go round the back; the best flow across the seam is the median (Rabin 2011).
    steps = np.diff(axis.points, append=axis.points[0] + axis.length)
    return np.abs(gap - np.median(gap, axis=-1, keepdims=True)) @ steps


def _levels(masses: np.ndarray) -> np.ndarray:
    levels = np.concatenate([[0], np.cumsum(masses)])
    return levels / levels[-1]


def _quantile_cost(
    first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray], order: float
) -> float:
    """The integral over (0, 1) of the gap between two (levels, positions) quantile functions."""
    breaks = np.unique(np.clip(np.concatenate([first[0], second[0]]), 0, 1))
    widths = np.diff(breaks)
    nodes = breaks[:-1] + widths * _GAUSS_NODES[:, None]
    gaps = np.interp(nodes, *first) - np.interp(nodes, *second)
    return float((np.abs(gaps) ** order).mean(axis=0) @ widths)


def _on_line(first: np.ndarray, second: np.ndarray, edges: np.ndarray, order: float) -> float:
    return _quantile_cost((_levels(first), edges), (_levels(second), edges), order)


def _on_circle(first: np.ndarray, second: np.ndarray, edges: np.ndarray, order: float) -> float:
    """The cost is convex in the mass sent across the seam (Delon, Salomon and Sobolevski 2010)."""
    from scipy.optimize import minimize_scalar

    turns = np.arange(-1, 2)[:, None]
    levels = (_levels(second) + turns).ravel()
    positions = (edges + turns * (edges[-1] - edges[0])).ravel()
    fixed = (_levels(first), edges)

    def cost(crossing: float) -> float:
        return _quantile_cost(fixed, (levels - crossing, positions), order)

    best = minimize_scalar(cost, bounds=(-1, 1), method="bounded", options={"xatol": 1e-12})
    # A narrow bump makes a sharp minimum at these, which a search only comes near.
    return min(best.fun, cost(-1), cost(0), cost(1))


def _sliced(first: np.ndarray, second: np.ndarray, grid: Grid, order: float) -> float:
    """The mean cost over projections, scaled so that a translation scores its length."""
    first, second = _opened(np.stack([first, second]), grid)
    dims = len(grid.axes)
    points = np.stack([np.broadcast_to(c, grid.shape).ravel() for c in grid.coordinates.values()])
    first, second = first.ravel(), second.ravel()
    costs = []
    for projected in _directions(dims) @ points:
        rank = np.argsort(projected)
        steps = [
            (np.repeat(_levels(m[rank]), 2)[1:-1], np.repeat(projected[rank], 2))
            for m in (first, second)
        ]
        costs.append(_quantile_cost(steps[0], steps[1], order))
    of_unit_shift = (
        math.gamma(dims / 2)
        * math.gamma((order + 1) / 2)
        / (math.sqrt(math.pi) * math.gamma((dims + order) / 2))
    )
    return float(np.mean(costs) / of_unit_shift) ** (1 / order)


def _opened(masses: np.ndarray, grid: Grid) -> np.ndarray:
    """Turn each periodic axis so that its seam lies opposite the two densities' centre."""
    for axis, position in zip(grid.axes, grid.array_axes, strict=True):
        if axis.periodic:
            marginal = np.moveaxis(masses, position, 0).reshape(axis.size, -1).sum(axis=1)
            centre = -np.angle(np.fft.rfft(marginal)[1]) / (2 * np.pi) * axis.size
            masses = np.roll(masses, axis.size // 2 - round(centre), axis=position)
    return masses


def _directions(dims: int) -> np.ndarray:
    """Unit vectors spread evenly over half of the circle or sphere."""
    count = _DIRECTIONS[dims]
    place = (np.arange(count) + 0.5) / count
    if dims == 2:
        return np.stack([np.cos(np.pi * place), np.sin(np.pi * place)], axis=1)
    turn, radius = np.pi * (3 - math.sqrt(5)) * np.arange(count), np.sqrt(1 - place**2)
    return np.stack([radius * np.cos(turn), radius * np.sin(turn), place], axis=1)
