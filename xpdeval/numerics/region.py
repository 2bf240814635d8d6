"""An obstacle or an irregular domain, given as cells that are missing in every frame."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from xpdeval.numerics.gaps import fill_holes, smallest_patch
from xpdeval.numerics.grid import Grid

#: Layers of cells that follow the data: what a centred fourth derivative reaches across. It is the
#: same for every law, so that all are scored on the same cells.
RIM_DEPTH = 2
# A patch is an obstacle only if scattered dead cells would form its like less often than this.
_CHANCE = 0.01


@dataclass(frozen=True)
class Region:
    """The cells outside a mask. Those of its `rim` follow the data, and the `inner` are solved for.

    `driven` says of each axis's (low, high) wall whether it follows the data too, and is None for a
    periodic axis. `noise` has the deviation of each field that the data holds; any other field,
    such as a tangent, is zero on the rim.
    """

    shape: tuple[int, ...]
    bits: bytes = field(repr=False)
    driven: tuple[tuple[bool, bool] | None, ...]
    noise: Mapping[str, float] = field(compare=False)

    @classmethod
    def around(
        cls,
        missing: np.ndarray,
        driven: tuple[tuple[bool, bool] | None, ...],
        noise: Mapping[str, float],
    ) -> Region | None:
        """None if the `missing` cells are only dead sensors, or leave nothing to solve for."""
        patches = _patches(missing)
        if not patches.any():
            return None
        # The tips of a curved edge are thinner than a patch.
        mask = missing & _near(patches, driven)
        region = cls(mask.shape, np.packbits(mask).tobytes(), driven, noise)
        return region if (region.inner & ~missing).any() else None

    @cached_property
    def mask(self) -> np.ndarray:
        flags = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=math.prod(self.shape))
        return flags.reshape(self.shape).astype(bool)

    @cached_property
    def inner(self) -> np.ndarray:
        return ~_near(self.mask, self.driven)

    @cached_property
    def rim(self) -> np.ndarray:
        return ~(self.mask | self.inner)

    def filled(self, values: np.ndarray, grid: Grid) -> np.ndarray:
        """Frames continued smoothly under the mask, for what judges a start on the whole box.

        They keep to their range, so that a sign on which posedness depends is not lost.
        """
        known = values[..., ~self.mask]
        values = np.where(np.isfinite(values) | ~self.mask, values, fill_holes(values, grid))
        if not np.iscomplexobj(values):
            ends = known.min(-1, keepdims=True), known.max(-1, keepdims=True)
            values[..., self.mask] = values[..., self.mask].clip(*ends)
        return values

    def blanked(self, fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A run's frames to show. Under the mask it holds copies of the rim, to stay finite."""
        return {name: np.where(self.mask, np.nan, values) for name, values in fields.items()}


def _patches(missing: np.ndarray) -> np.ndarray:
    """The missing cells that lie in a cube too large to be the work of chance."""
    from scipy.ndimage import binary_opening

    rank, side = missing.ndim, smallest_patch(missing.ndim)
    patches = binary_opening(missing, np.ones((side,) * rank))
    while patches.any():
        # Cells that touch a patch may be the tips of its edge.
        apart = ~_near(patches, ((False, False),) * rank)
        dead = missing[apart].mean() if apart.any() else 0.0
        if missing.size * dead ** (side**rank) < _CHANCE:
            break
        side += 1
        patches = binary_opening(missing, np.ones((side,) * rank))
    return patches


def _near(mask: np.ndarray, driven: tuple[tuple[bool, bool] | None, ...]) -> np.ndarray:
    """The cells within `RIM_DEPTH` of the mask or of a driven wall, diagonals included."""
    from scipy.ndimage import maximum_filter1d

    for position, sides in enumerate(driven):
        mode = "wrap" if sides is None else "constant"
        mask = maximum_filter1d(mask, 2 * RIM_DEPTH + 1, position, mode=mode)
        if sides is not None:
            lines = np.moveaxis(mask, position, 0)
            lines[:RIM_DEPTH] |= sides[0]
            lines[-RIM_DEPTH:] |= sides[1]
    return mask
