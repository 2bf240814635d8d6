"""The same box with more or fewer points, and values carried over to it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xpdeval.numerics.grid import Axis, Grid

_FEWEST_POINTS = 8


def refined(grid: Grid, factor: float) -> Grid:
    """An even grid on the same box with `factor` times as many intervals along each axis."""
    return Grid(tuple(_refined(axis, factor) for axis in grid.axes))


def regrid(values: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """By Fourier series along even periodic axes, and by quintic splines along the others."""
    from scipy.interpolate import make_interp_spline
    from scipy.signal import resample

    for position, old, new in zip(source.array_axes, source.axes, target.axes, strict=True):
        if old.size == new.size and np.allclose(old.points, new.points, 0, 1e-9 * old.step):
            continue
        if old.fourier:
            values = resample(values, new.size, axis=position)
        else:
            k = min(5, old.size - 1)
            spline = make_interp_spline(old.points, values, k, axis=position, check_finite=False)
            values = spline(new.points)
    return values


def _refined(axis: Axis, factor: float) -> Axis:
    closed = not axis.periodic and not axis.cell_centred
    intervals = max(round((axis.size - closed) * factor), _FEWEST_POINTS)
    offset = 0.5 if axis.cell_centred and not axis.periodic else 0.0
    steps = np.arange(intervals + closed) + offset
    return replace(axis, points=axis.bounds[0] + axis.length * steps / intervals)
