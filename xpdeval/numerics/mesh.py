"""The finite-difference mesh, and interpolation between it and the data's points."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from xpdeval.numerics.grid import Axis
from xpdeval.numerics.stencils import apply_along, divided_difference, interpolation_matrix

_ROUGHNESS_ORDER = 8
_SLIGHT = 0.01  # Of the range of values.
#: A field that varies by less than this share of its mean is flat, and is measured by that mean.
FLAT = 1e-7
_FEW_POINTS = 48
_JUMP = 4.0  # Times the steps on either side.


def cell_count(axis: Axis) -> int:
    return axis.size if axis.periodic or axis.cell_centred else axis.size - 1


def mesh_axis(axis: Axis, cells: int, extra_nodes: tuple[float, ...]) -> Axis:
    """Nodes from wall to wall that are graded like the data's, but smoothly.

    `extra_nodes` are added inside each wall's cell, at those fractions of it. They make one-sided
    differences of high order stable (the idea of Hagstrom and Hagstrom, J. Comput. Phys. 2007).
    """
    low, high = Axis(axis.name, axis.exact_points, axis.periodic, axis.cell_centred).bounds
    shares = np.linspace(0.0, 1.0, cells + 1)
    if axis.periodic:
        return Axis(axis.name, low + (high - low) * shares[:-1], True)
    if not axis.uniform:
        from scipy.ndimage import gaussian_filter1d

        steps = gaussian_filter1d(np.diff(axis.exact_points), max(2, axis.size / 20))
        reached = np.concatenate([[0.0], np.cumsum(steps)]) / steps.sum()
        even = Axis(axis.name, np.linspace(0.0, 1.0, axis.size), False)
        shares = interpolation_matrix(even, shares, 4) @ reached
    nodes, extra = low + (high - low) * shares, np.array(extra_nodes)
    near = [low + extra * (nodes[1] - low), high - extra * (high - nodes[-2])]
    return Axis(axis.name, np.sort(np.concatenate([nodes, *near])), False)


def restriction_matrix(source: Axis, target: Axis, *, fitted: bool) -> Any:
    """From data to a mesh. A coarser one may be `fitted` by least squares to average the noise."""
    if not fitted or target.size > 0.7 * source.size:
        return interpolation_matrix(source, target.points, 8)
    # Through even nodes, since any extra ones by the walls have too little data to fix them.
    even = mesh_axis(source, target.size - 1, ())
    fit = np.linalg.pinv(interpolation_matrix(even, source.exact_points, 8).toarray())
    return interpolation_matrix(even, target.points, 8) @ fit


def unresolved_part(
    values: np.ndarray, axis: Axis, position: int, order: int = _ROUGHNESS_ORDER
) -> np.ndarray:
    """Differences of high order along an axis, scaled so that a sawtooth keeps its amplitude."""
    order = min(order, axis.size - 1)
    if axis.uniform:
        return np.diff(values, order, axis=position) / 2**order
    return apply_along(difference_matrix(axis, order), values, position)


@lru_cache(maxsize=32)
def difference_matrix(axis: Axis, order: int) -> Any:
    """Divided differences over each run of `order + 1` points, with absolute sum 1."""
    from scipy import sparse

    runs = np.lib.stride_tricks.sliding_window_view(axis.exact_points, order + 1)
    weights = divided_difference((runs - runs[:, :1]) / axis.step)
    weights /= np.abs(weights).sum(axis=1, keepdims=True)
    columns = np.arange(len(runs))[:, None] + np.arange(order + 1)
    ends = np.arange(len(runs) + 1) * (order + 1)
    return sparse.csr_array((weights.ravel(), columns.ravel(), ends), (len(runs), axis.size))


def is_smooth(values: np.ndarray, axis: Axis, position: int) -> bool:
    """Whether higher differences fall off or are negligible, so that polynomials can follow."""
    fourth, eighth = (rms(unresolved_part(values, axis, position, n)) for n in (4, 8))
    return (axis.size > 9 and eighth <= 0.35 * fourth) or fourth <= 1e-4 * np.ptp(values.real)


def resample(
    values: np.ndarray, axis: Axis, targets: np.ndarray, position: int, crudely: bool = False
) -> np.ndarray:
    """Data at other points along one axis: to high order if smooth, without overshoot if rough.

    `crudely` joins the squares of rough data by straight lines, and puts a jump at the far end of
    its cell. That fills out the cell in which a front or a shock stands, and so shows
    how much the points leave open.
    """
    points = axis.exact_points
    if len(points) == len(targets) and np.abs(points - targets).max() < 1e-9 * axis.step:
        return values
    if np.iscomplexobj(values):
        real, imaginary = (resample(p, axis, targets, position) for p in (values.real, values.imag))
        return real + 1j * imaginary
    if not crudely and is_sparse(values, axis, position):
        return sparse_profiles(values, axis, targets, position)[0]
    slight = not crudely and _ripple_is_slight(values, axis, position)
    smooth = is_smooth(values, axis, position)
    if smooth or slight:
        floor = 0.0 if not smooth and values.min() >= 0 else -math.inf
        return np.maximum(apply_along(interpolation_matrix(axis, targets), values, position), floor)
    from scipy.interpolate import PchipInterpolator, make_interp_spline

    points, values = _unwrapped(values, axis, position)
    inside = np.clip(targets, points[0], points[-1])
    if crudely:
        squares = make_interp_spline(points, values * abs(values), k=1, axis=position)(inside)
        steps = np.abs(np.diff(np.moveaxis(values, position, -1), prepend=np.nan, append=np.nan))
        jumps = steps[..., 1:-1] > _JUMP * np.fmax(steps[..., :-2], steps[..., 2:])
        cells = np.searchsorted(points[1:-1], inside, "right")
        held = np.moveaxis(jumps[..., cells], -1, position)
        return np.where(
            held, values.take(cells, position), np.sign(squares) * np.sqrt(abs(squares))
        )
    with np.errstate(all="ignore"):
        return PchipInterpolator(points, values, axis=position)(inside)


def _ripple_is_slight(values: np.ndarray, axis: Axis, position: int) -> bool:
    """What noise is left in a denoised start does less harm than flattening every peak would."""
    return bool(np.abs(unresolved_part(values, axis, position)).max() <= _SLIGHT * np.ptp(values))


def is_sparse(values: np.ndarray, axis: Axis, position: int) -> bool:
    """Whether the points are so few that the choice of an interpolant matters."""
    if not 2 < axis.size < _FEW_POINTS or np.iscomplexobj(values):
        return False
    slight = axis.size > _ROUGHNESS_ORDER + 1 and _ripple_is_slight(values, axis, position)
    return not (axis.uniform and (slight or is_smooth(values, axis, position)))


def sparse_profiles(
    values: np.ndarray, axis: Axis, targets: np.ndarray, position: int
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest profile through a few points, and a second that shows its doubt.

    Lines on which interpolants converge as their order rises get the highest. The others get the
    monotone cubic (PCHIP), beside Akima's, which is held to the line's range.
    """
    from scipy.interpolate import Akima1DInterpolator, CubicSpline, PchipInterpolator

    points, line = _unwrapped(values, axis, position)
    inside = np.clip(targets, points[0], points[-1])
    with np.errstate(all="ignore"):
        monotone = PchipInterpolator(points, line, axis=position)(inside)
        akima = Akima1DInterpolator(points, line, axis=position, method="makima")(inside)
    spline = CubicSpline(points, line, axis=position)(targets)
    width = min(axis.size, 10)
    high, lower = (
        apply_along(interpolation_matrix(axis, targets, n), values, position)
        for n in (width, max(width - 2, 2))
    )

    def gap(other: np.ndarray) -> np.ndarray:
        return np.abs(other - spline).max(position, keepdims=True, where=within, initial=0)

    within = (inside == targets).reshape(-1, *[1] * (values.ndim - 1 - position))
    low, top = values.min(position, keepdims=True), values.max(position, keepdims=True)
    converges = (axis.size > 4) & (gap(high) < gap(monotone) / 2)
    signs = np.where(low < 0, -math.inf, 0), np.where(top > 0, math.inf, 0)
    second = np.where(gap(lower) < gap(monotone), lower, spline)
    return (
        np.where(converges, high.clip(*signs), monotone),
        np.where(converges, second.clip(*signs), akima.clip(low, top)),
    )


def interpolation_doubt(values: np.ndarray, axis: Axis, position: int) -> np.ndarray:
    """By member, the root mean square by which `sparse_profiles` differ between the points."""
    if not is_sparse(values, axis, position):
        return np.zeros(len(values))
    middles = (axis.exact_points[1:] + axis.exact_points[:-1]) / 2
    gaps = np.subtract(*sparse_profiles(values, axis, middles, position))
    return np.sqrt((gaps**2).reshape(len(values), -1).mean(axis=1))


def _unwrapped(values: np.ndarray, axis: Axis, position: int) -> tuple[np.ndarray, np.ndarray]:
    """The points and the values, continued a little past the ends of a period."""
    if not axis.periodic:
        return axis.exact_points, values
    turns, wrapped = np.divmod(np.arange(-4, axis.size + 4), axis.size)
    return axis.exact_points[wrapped] + turns * axis.length, values.take(wrapped, position)


def rms(values: np.ndarray) -> float:
    return math.sqrt(np.vdot(values, values).real / max(values.size, 1))


def spreads(values: np.ndarray) -> np.ndarray:
    """Along the last axis, the size that errors are judged against.

    That is the variation, unless the field is nearly flat.
    """
    mean = values.sum(axis=-1, keepdims=True) / values.shape[-1]
    centred = values - mean
    variation = np.sqrt(np.vecdot(centred, centred).real / values.shape[-1])
    level = np.abs(mean[..., 0])
    # Errors that counted against less of the mean would be those of rounding.
    return np.maximum(variation, np.where(variation < FLAT * level, 0.01, 1e-5) * level)
