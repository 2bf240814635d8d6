"""One grid for frames of different sizes and magnifications.

It has the finest pixel and the largest extent. Each frame starts at index (0, 0) and is NaN outside
its own rectangle, so nothing is cropped and no detail is averaged away.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from xpdeval._text import first_few
from xpdeval.fields.errors import FieldError

# Pixel sizes that agree to this share are one magnification, rounded differently.
_SAME_PIXEL = 5e-3
# Each side of the grid is at most this many times the largest frame's, since every frame pays.
_MOST_ENLARGED = 4


@dataclass(frozen=True, eq=False)
class Canvas:
    """Arrays are (file, axis): a file's `sizes` in its own pixels, and its `extents` in `pixel`."""

    paths: Sequence[Path]
    pixel: np.ndarray
    sizes: np.ndarray
    zooms: np.ndarray
    extents: np.ndarray

    @classmethod
    def of(
        cls, paths: Sequence[Path], sizes: np.ndarray, pixels: np.ndarray, max_pixels: int
    ) -> Canvas:
        finest = pixels.min(axis=0)
        zooms = np.where(pixels / finest > 1 + _SAME_PIXEL, pixels / finest, 1.0)
        extents = np.floor((sizes - 1) * zooms + 1e-6) + 1
        width, height = shape = extents.max(axis=0)
        if (shape > _MOST_ENLARGED * sizes.max(axis=0)).any():
            coarse, fine = (extents / shape).max(axis=1).argmax(), pixels.prod(axis=1).argmin()
            raise FieldError(
                f"{paths[coarse]} has pixels of {pixels[coarse, 0]:.4g} m and {paths[fine].name} "
                f"of {pixels[fine, 0]:.4g} m, too far apart for one grid: {width:.0f}×{height:.0f} "
                f"is over {_MOST_ENLARGED} times the largest frame's side. Leave one of the two "
                "out, or open each magnification alone, with a glob or a list of files."
            )
        if width * height > max_pixels:
            raise FieldError(
                f"One grid for {first_few(paths, 1)} needs {width:.0f}×{height:.0f} pixels, more "
                f"than the limit of {max_pixels:,}. Open fewer, or pass a larger max_pixels=."
            )
        return cls(paths, finest, sizes, zooms, extents.astype(int))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.extents.max(axis=0).tolist())

    def placing(self, file: int) -> Callable[[np.ndarray], np.ndarray]:
        """The function that puts an (x, y) frame of this file on the grid, less its info bar."""
        return partial(_placed, self.sizes[file], self.zooms[file], self.extents[file], self.shape)

    def notes(self) -> list[str]:
        """Lines of history; none if the frames share a grid already."""
        names, notes = np.array([path.name for path in self.paths]), []
        if (coarse := names[(self.zooms > 1).any(axis=1)]).size:
            notes.append(
                f"interpolated {first_few(coarse, 3)} by cubic splines to the finest pixel, "
                f"{self.pixel[0]:.7g} m"
            )
        if (small := names[(self.extents < self.shape).any(axis=1)]).size:
            width, height = self.shape
            notes.append(f"padded {first_few(small, 3)} with NaN to {width}×{height} pixels")
        return notes


def _placed(
    size: np.ndarray,
    zoom: np.ndarray,
    extent: np.ndarray,
    shape: tuple[int, ...],
    frame: np.ndarray,
) -> np.ndarray:
    frame = frame[:, : size[1]]
    if (zoom > 1).any():
        frame = _enlarged(frame, zoom, extent)
    return np.pad(frame, [(0, n) for n in shape - extent], constant_values=np.nan)


def _enlarged(frame: np.ndarray, zoom: np.ndarray, extent: np.ndarray) -> np.ndarray:
    from scipy.ndimage import affine_transform

    resampled = partial(affine_transform, matrix=1 / zoom, output_shape=extent, mode="mirror")
    known = np.isfinite(frame)
    values = frame[known] if known.any() else np.zeros(1, frame.dtype)
    # A spline would spread one NaN over the whole frame, and overshoot the detector's range.
    fine = resampled(np.where(known, frame, values.mean())).clip(values.min(), values.max())
    if not known.all():
        fine[resampled((~known).astype(np.float32), order=1) > 1e-3] = np.nan
    return fine
