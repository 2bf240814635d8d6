"""Sums over space, one for each frame of arrays of shape (member, frame, *space)."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from xpdeval._memory import aligned_empty

Tile = tuple[slice, slice]

#: Arrays of this size stay in cache, and the allocator reuses their memory.
CACHED_POINTS = 2**17
# The run, its companion, the data and one difference stay in the inner cache together.
_FUSED_POINTS = 2**15

_ones = lru_cache(maxsize=4)(np.ones)


def frame_dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.vecdot(_lines(left), _lines(right))


def frame_sum(values: np.ndarray) -> np.ndarray:
    lines = _lines(values)
    # BLAS adds about three times faster than `sum`.
    return lines @ _ones(lines.shape[-1])


def frame_sums(
    requests: Sequence[tuple[Collection[str], np.ndarray, np.ndarray]],
) -> list[dict[str, np.ndarray]]:
    """For each (names, values, reference), the values' `energy`, `total`, `squared` or `absolute`.

    The last two are of the error. All are taken a few frames at a time, so memory is read once.

    >>> frame_sums([(["total", "squared"], np.full((1, 1, 4), 3.0), np.ones((1, 1, 4)))])
    [{'total': array([[12.]]), 'squared': array([[16.]])}]
    """
    lines = [(_lines(values), _lines(reference)) for _, values, reference in requests]
    first = lines[0][0]
    ones, pieces = _ones(first.shape[-1]), tiles(first.shape, _FUSED_POINTS)
    room = aligned_empty(
        first[pieces[0]].shape, np.result_type(*(a for pair in lines for a in pair))
    )
    found = [
        {name: np.empty(first.shape[:2], v.dtype if name == "total" else float) for name in names}
        for names, v, _ in requests
    ]
    for tile in pieces:
        error = room[: len(first[tile]), : first[tile].shape[1]]
        for sums, (values, reference) in zip(found, lines, strict=True):
            part = values[tile]
            if "squared" in sums:
                np.subtract(part, reference[tile], out=error)
                sums["squared"][tile] = np.vecdot(error, error).real
            if "absolute" in sums:
                sums["absolute"][tile] = np.abs(error, out=error).real @ ones
            if "energy" in sums:
                sums["energy"][tile] = np.vecdot(part, part).real
            if "total" in sums:
                sums["total"][tile] = part @ ones
    return found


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


def _lines(values: np.ndarray) -> np.ndarray:
    return values.reshape(*values.shape[:2], -1)
