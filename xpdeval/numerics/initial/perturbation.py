"""Small perturbations of an initial condition that keep its constraints."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpdeval.numerics.grid import Grid


def nudged(start: np.ndarray, pattern: np.ndarray, grid: Grid, size: float) -> np.ndarray:
    """The start moved by `size` times its spread, in the shape of a `pattern` of order one.

    Both are (member, *space), or broadcast to it. The start keeps its mean, its values at the walls
    and, if it has only one, its sign.
    """
    space: dict[str, Any] = {"axis": grid.array_axes, "keepdims": True}
    # 0 at the walls, where three derivatives vanish too.
    profiles = [np.sin(np.pi * axis.fractions) ** (0 if axis.periodic else 4) for axis in grid.axes]
    envelope, peak = math.prod(np.ix_(*profiles), start=np.ones(())), np.abs(start).max(**space)
    if not np.iscomplexobj(start):
        one_signed = (start.min(**space) * start.max(**space) >= 0) & (peak > 0)
        envelope = envelope * np.where(one_signed, np.abs(start) / np.where(peak > 0, peak, 1), 1)
    weights = envelope * grid.weights
    total = np.broadcast_to(weights, start.shape).sum(**space)
    mean = np.sum(pattern * weights, **space) / np.where(total > 0, total, 1)
    spread = start.std(**space)
    return start + size * np.where(spread > 0, spread, peak) * envelope * (pattern - mean)
