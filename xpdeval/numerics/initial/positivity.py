"""Keeping the estimate of a density on its own side of zero.

Denoising and interpolation ring, and on a negative density many laws blow up or are ill-posed.
"""

from __future__ import annotations

import numpy as np

from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.denoising import Denoised

# In units of the energy of the estimate's error: the most that may lie on the wrong side of zero,
# and the least that must lie on the right side.
_STRAY, _BULK = 1.5, 4.0
# A patch is told from zero if it peaks at this many times the estimate's error.
_PEAK = 4.0


def sign_of(frames: np.ndarray, grid: Grid) -> np.ndarray:
    """For each frame, 1 if it is only positive or zero, -1 if only negative or zero, else 0."""
    above, below = (side.any(grid.array_axes, keepdims=True) for side in (frames > 0, frames < 0))
    return above.astype(int) - below


def with_sign_kept(estimate: Denoised, frames: np.ndarray, grid: Grid) -> Denoised:
    """The estimate of (member, *space) `frames`, cut off at zero if they have one sign.

    Noise may have carried the frames themselves across zero. They have one sign all the same if
    the cut moves the estimate by no more than its own error. Patches that do not stand out of that
    error are then zero too, and stay only in the doubt: under a law of growth they would take over.
    """
    from scipy.ndimage import label

    values, moved = estimate.values, estimate.values + estimate.error
    above, below, error = (
        (part**2).sum(axis=grid.array_axes, keepdims=True)
        for part in (values.clip(min=0), values.clip(max=0), estimate.error)
    )
    nearly = (np.minimum(above, below) < _STRAY * error) & (
        np.maximum(above, below) > _BULK * error
    )
    seen = sign_of(frames, grid)
    sign = np.where(seen, seen, nearly * np.sign(above - below))
    values, moved = (np.where(part * sign < 0, 0.0, part) for part in (values, moved))
    for member in np.flatnonzero(sign != seen):
        least = _PEAK * np.sqrt(error[member] / grid.size)
        # Hysteresis thresholding: keep the connected patches that somewhere pass `least`.
        sizes, patches = abs(values[member]), label(values[member])[0]
        values[member] *= np.isin(patches, patches[sizes >= np.minimum(least, sizes.max())])
    return Denoised(values, moved - values)
