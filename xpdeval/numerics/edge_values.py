"""A field's value and outward derivatives at a wall, estimated from the points near it.

Local polynomial regression, with its width chosen by the intersection of confidence intervals.
"""

from __future__ import annotations

import math

import numpy as np

from xpdeval.numerics.grid import Axis
from xpdeval.numerics.stencils import stencil_weights

_EXACT_WIDTH = 9
_FIT_WIDTHS = (7, 10, 14, 20, 28, 40, 56)
# Two estimates of an edge value agree if their intervals of this many deviations overlap.
# A value gains little from a wide fit, and so is allowed less bias than a derivative.
_AGREEMENT = (1.0, 1.7)
_FARTHEST_EXTRAPOLATION = 2


def edge_values(
    lines: np.ndarray, axis: Axis, side: int, order: int, noise: float, time: int = 0
) -> np.ndarray:
    """Two estimates of an outward derivative at a wall, for each line; NaN if its edge is missing.

    Noisy data is fitted by a polynomial over ever more points, for as long as the estimates agree.
    The second estimate is a narrower fit, which differs from the first by about its error.
    Frames run along the axis `time`.
    """
    points = axis.exact_points
    outward = (points - axis.bounds[1])[::-1] if side else axis.bounds[0] - points
    reach = min(axis.size, _FIT_WIDTHS[-1])
    near = (lines[..., ::-1] if side else lines)[..., :reach].reshape(-1, reach)
    known = np.isfinite(near)
    chosen = np.arange(reach)[None] if known.all() else np.argsort(~known, axis=1, kind="stable")
    offsets = outward[chosen]
    if not known.all():
        near = np.take_along_axis(np.where(known, near, np.nan), chosen, 1)

    def fitted(width: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
        if degree == width - 1:
            weights = stencil_weights(offsets[:, :width], order)
        else:
            span = np.abs(offsets[:, :width]).max(axis=1, keepdims=True)
            powers = (offsets[:, :width] / span)[..., None] ** np.arange(degree + 1)
            weights = np.linalg.pinv(powers)[:, order] * math.factorial(order) / span**order
        return np.vecdot(weights, near[:, :width]), noise * np.linalg.norm(weights, axis=1)

    width = min(reach, order + 4 if noise else _EXACT_WIDTH)
    estimate, deviation = fitted(width, width - 1)
    if order == 0:
        estimate = np.where(offsets[:, 0] == 0, near[:, 0], estimate)
    fits, agreed, rung = [(estimate, deviation)], np.ones(len(near), bool), np.zeros(len(near), int)
    for width in _FIT_WIDTHS if noise else ():
        if order + 4 < width <= reach:
            wider, deviation = fitted(width, order + 3)
            for other, other_deviation in fits:
                allowed = _AGREEMENT[order > 0] * (deviation + other_deviation)
                agreed &= np.abs(wider - other) <= allowed
            rung += agreed
            fits.append((wider, deviation))
    if noise:
        from scipy.ndimage import median_filter

        # One frame's noise can stop the widening by chance, so its neighbours have a vote.
        rung = median_filter(rung.reshape(lines.shape[:-1]), size=5, axes=time).ravel()
    ladder, each = np.array([fit for fit, _ in fits]), np.arange(len(near))
    estimate, second = ladder[rung, each], ladder[np.maximum(rung - 1, 0), each]
    both = np.where(chosen[:, 0] > _FARTHEST_EXTRAPOLATION, np.nan, [estimate, second])
    return both.reshape(2, *lines.shape[:-1])
