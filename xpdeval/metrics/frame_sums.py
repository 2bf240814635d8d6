"""Sums over space, one for each frame of arrays of shape (member, frame, *space)."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import lru_cache

import numpy as np

Tile = tuple[slice, slice]

#: Arrays of this size stay in cache, and the allocator reuses their memory.
CACHED_POINTS = 2**17
_CACHE_LINE = 64

_ones = lru_cache(maxsize=4)(np.ones)


def frame_dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.vecdot(_lines(left), _lines(right))


def frame_sum(values: np.ndarray) -> np.ndarray:
    lines = _lines(values)
    # BLAS adds about three times faster than `sum`.
    return lines @ _ones(lines.shape[-1])


def frame_sums(
    names: Collection[str], values: np.ndarray, reference: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """The `energy` and `total` of the values, and their `squared` and `absolute` errors.

    Those that are named are taken together, a few frames at a time, so memory is read once.

    >>> frame_sums(["total", "squared"], np.full((1, 1, 4), 3.0), np.ones((1, 1, 4)))
    {'total': array([[12.]]), 'squared': array([[16.]])}
    """
    values, reference = _lines(values), None if reference is None else _lines(reference)
    shape, ones = values.shape[:2], _ones(values.shape[-1])
    sums = {name: np.empty(shape, values.dtype if name == "total" else float) for name in names}
    pieces = tiles(values.shape, CACHED_POINTS)
    if reference is not None:
        room = _aligned(values[pieces[0]].size, np.result_type(values, reference))
    for tile in pieces:
        part = values[tile]
        if reference is not None:
            error = np.subtract(part, reference[tile], out=room[: part.size].reshape(part.shape))
            if "squared" in sums:
                sums["squared"][tile] = np.vecdot(error, error).real
            if "absolute" in sums:
                sums["absolute"][tile] = np.abs(error, out=error).real @ ones
        if "energy" in sums:
            sums["energy"][tile] = np.vecdot(part, part).real
        if "total" in sums:
            sums["total"][tile] = part @ ones
    return sums


@lru_cache(maxsize=16)
def tiles(shape: tuple[int, ...], points: int) -> tuple[Tile, ...]:
    """Members and frames that cover an array of this shape, about so many points at a time."""
    members, frames, size = shape[0], shape[1], math.prod(shape[2:])
    across = max(1, min(frames, points // size))
    down = max(1, points // (across * size))
    return tuple(
        (slice(member, member + down), slice(frame, frame + across))
        for member in range(0, members, down)
        for frame in range(0, frames, across)
    )


def _aligned(size: int, dtype: np.dtype) -> np.ndarray:
    """An empty array that begins a cache line, so that no vector store straddles two."""
    spare = np.empty(size + _CACHE_LINE // dtype.itemsize, dtype)
    return spare[-spare.ctypes.data % _CACHE_LINE // dtype.itemsize :]


def _lines(values: np.ndarray) -> np.ndarray:
    return values.reshape(*values.shape[:2], -1)
