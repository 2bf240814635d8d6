"""Missing values: polynomial interpolation across gaps, and biharmonic inpainting of holes."""

from __future__ import annotations

from functools import lru_cache, reduce
from typing import Any

import numpy as np

from xpdeval.numerics.grid import Grid
from xpdeval.numerics.stencils import stencil_weights
from xpdeval.numerics.window import TIME_REACH

# Bounds on memory: gaps bridged at once, and by dimension the most unknowns of a sparse LU.
_BATCH = 2**15
_LARGEST_DIRECT_SOLVE = {1: 10**7, 2: 100_000, 3: 8_000}


def bridge_gaps(
    values: np.ndarray, grid: Grid, times: np.ndarray | None = None, *, coarsening: int = 0
) -> np.ndarray:
    """Interpolate across gaps of a few points, and leave wider holes NaN.

    With `times`, the array is (member, frame, *space) and what space leaves open is tried in time.
    """
    if np.isfinite(values).all():
        return values
    values = np.where(np.isfinite(values), values, np.nan)
    # Well-surrounded points go first, and then support the others.
    for least in (2, 1):
        for axis, position in zip(grid.axes, grid.array_axes, strict=True):
            period = axis.length if axis.periodic else None
            _bridge(np.moveaxis(values, position, -1), axis.points, period, least, 3 - coarsening)
    if times is not None:
        _bridge(np.moveaxis(values, 1, -1), times, None, 1, 3 - coarsening)
    return values


def lasting_holes(values: np.ndarray) -> np.ndarray:
    """Where (member, frame, *space) values lack a whole patch in every frame nearby.

    A patch may be an obstacle, inside which no law holds. A dead pixel or line is too thin for one.
    """
    from scipy import ndimage

    missing = ~np.isfinite(values)
    lasting = ndimage.minimum_filter1d(missing, 2 * TIME_REACH + 1, axis=1, mode="nearest")
    lasting &= ~missing.all(axis=tuple(range(2, values.ndim)), keepdims=True)
    patch = (smallest_patch(values.ndim - 2),) * (values.ndim - 2)
    return ndimage.binary_opening(lasting, np.ones((1, 1, *patch))) if lasting.any() else lasting


def smallest_patch(rank: int) -> int:
    """The side of the smallest cube of missing cells that may be an obstacle."""
    return 3 if rank == 1 else 2


def fill_holes(values: np.ndarray, grid: Grid, *, smooth: bool = True) -> np.ndarray:
    """Fill each frame of (..., *space) with the surface of least curvature, or of least slope.

    A frame with no value at all stays NaN.
    """
    from scipy.sparse.linalg import cg, splu

    frames = values.reshape(-1, grid.size).copy()
    alike: dict[bytes, list[int]] = {}
    for index, missing in enumerate(np.isnan(frames)):
        if missing.any() and not missing.all():
            alike.setdefault(missing.tobytes(), []).append(index)
    for indices in alike.values():
        missing = np.isnan(frames[indices[0]])
        energy, known = _roughness(grid, smooth)[missing], frames[np.ix_(indices, ~missing)]
        matrix, loads = energy[:, missing].astype(values.dtype), -energy[:, ~missing] @ known.T
        if len(loads) <= _LARGEST_DIRECT_SOLVE[len(grid.axes)]:
            found = splu(matrix.tocsc()).solve(loads).T
        else:
            found = [
                cg(matrix, load, np.full_like(load, mean), rtol=1e-6, maxiter=2000)[0]
                for load, mean in zip(loads.T, known.mean(axis=1), strict=True)
            ]
        frames[np.ix_(indices, missing)] = found
    return frames.reshape(values.shape)


def _bridge(
    lines: np.ndarray, points: np.ndarray, period: float | None, least: int, most: int
) -> None:
    """Fill, in place, points that have `least` near neighbours on each side along the last axis."""
    known, count = lines.copy(), len(points)
    reach = TIME_REACH if period is None else min(TIME_REACH, (count - 1) // 2)
    steps = np.array([-1, 1])[:, None] * np.arange(1, reach + 1)
    missing = np.argwhere(np.isnan(known))
    for first in range(0, len(missing), _BATCH):
        where = missing[first : first + _BATCH]
        turns, nodes = np.divmod(where[:, -1, None, None] + steps, count)
        near = known[(*(index[:, None, None] for index in where.T[:-1]), nodes)]
        used = ~np.isnan(near) & ((turns == 0) | (period is not None))
        keep = used.sum(axis=2).min(axis=1) >= least
        used &= used.cumsum(axis=2) <= most
        offsets = points[nodes] + turns * (period or 0.0) - points[where[:, -1], None, None]
        near, used, offsets = (a[keep].reshape(-1, 2 * reach) for a in (near, used, offsets))
        weights = stencil_weights(offsets, 0, used)
        lines[tuple(where[keep].T)] = (weights * np.where(used, near, 0)).sum(axis=1)


@lru_cache(maxsize=2)
def _roughness(grid: Grid, smooth: bool) -> Any:
    from scipy import sparse

    parts = []
    for axis in reversed(grid.axes):
        gaps = np.diff(axis.points, append=axis.points[0] + axis.length)
        links = axis.size if axis.periodic else axis.size - 1
        step = sparse.eye_array(links, axis.size, k=1) - sparse.eye_array(links, axis.size)
        if axis.periodic:
            step = step + sparse.eye_array(links, axis.size, k=1 - links)
        parts.append(step.T @ sparse.diags_array(1 / (gaps[:links] * axis.step)) @ step)
    laplacian = reduce(sparse.kronsum, parts)
    return (laplacian @ laplacian if smooth else laplacian).tocsr()
