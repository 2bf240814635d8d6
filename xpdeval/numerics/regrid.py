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
    for position, old, new in zip(source.array_axes, source.axes, target.axes, strict=True):
        if old.fourier:
            values = _by_fourier_series(values, position, new.size)
        elif old.size != new.size or not np.allclose(old.points, new.points, 0, 1e-9 * old.step):
            from scipy.interpolate import make_interp_spline

            degree = min(5, old.size - 1)
            spline = make_interp_spline(
                old.points, values, degree, axis=position, check_finite=False
            )
            values = spline(new.points)
    return values


def _refined(axis: Axis, factor: float) -> Axis:
    closed = not axis.periodic and not axis.cell_centred
    intervals = max(round((axis.size - closed) * factor), _FEWEST_POINTS)
    offset = 0.5 if axis.cell_centred and not axis.periodic else 0.0
    steps = np.arange(intervals + closed) + offset
    return replace(axis, points=axis.bounds[0] + axis.length * steps / intervals)


def _by_fourier_series(values: np.ndarray, axis: int, size: int) -> np.ndarray:
    if values.shape[axis] == size:
        return values
    if np.iscomplexobj(values):
        real, imag = (_by_fourier_series(part, axis, size) for part in (values.real, values.imag))
        return real + 1j * imag
    shared = min(size, values.shape[axis])
    spectrum = np.fft.rfft(np.moveaxis(values, axis, -1), norm="forward")[..., : shared // 2 + 1]
    if shared % 2 == 0:
        # On the coarser grid this one coefficient stands for a wave and its mirror image.
        spectrum[..., -1] *= 0.5 if size > shared else 2
    return np.moveaxis(np.fft.irfft(spectrum, size, norm="forward"), -1, axis)
