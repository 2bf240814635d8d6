"""Debris and saturated spots in a micrograph, by hysteresis thresholding.

The pattern's own range is the median, over windows two wavelengths wide, of their least and
greatest values. Unlike a multiple of the standard deviation, that holds for sparse bumps as for
stripes, and debris cannot move it while most windows are clean.
"""

from __future__ import annotations

import numpy as np
import xarray as xr
from scipy import ndimage

from xpdeval.fields.errors import FieldError
from xpdeval.fields.preparation.frames import Labelled, each_field, each_frame, space_dims
from xpdeval.fields.preparation.values import polynomial_trend
from xpdeval.fields.tidy import noted

_KINDS = {"debris": "debris and saturated spots", "saturated": "saturated spots"}
# Above the pattern's top, as shares of its range: where debris peaks, and where a spot ends.
_PEAK, _FOOT = 0.25, 0.05
# A patch with this share of the usual second difference has lost its noise to clipping.
_FLAT = 0.01
# In pixels: the blur that keeps noise from counting, and the margin around a spot.
_BLUR, _MARGIN = 1.0, 3


def without_spots(obj: Labelled, kind: str) -> Labelled:
    """With each frame's "debris", or only its "saturated" spots, missing."""
    if kind not in _KINDS:
        raise FieldError(f"A mask by name is 'debris' or 'saturated', not {kind!r}.")
    dims = space_dims(obj)

    def cleaned(frame: np.ndarray) -> np.ndarray:
        (box,) = ndimage.find_objects(np.isfinite(frame).view(np.uint8))
        if min(frame[box].shape) > 2:
            frame[box][_spots(frame[box], debris=kind == "debris")] = np.nan
        return frame

    def masked(array: xr.DataArray) -> xr.DataArray:
        if array.dtype.kind == "c":
            raise FieldError(f"A complex field has no brightness to find {_KINDS[kind]} by.")
        return each_frame(array, dims, cleaned)

    return noted(each_field(obj, dims, masked), f"masked {_KINDS[kind]} in each frame")


def _spots(frame: np.ndarray, *, debris: bool) -> np.ndarray:
    known, points = np.isfinite(frame), [np.arange(float(n)) for n in frame.shape]
    level = frame - polynomial_trend(frame, points, 2)
    # Large debris bends the first fit towards itself.
    sample = level[known][:: 1 + known.size // 2**16]
    low, high = np.quantile(sample, [0.1, 0.75])
    level = frame - polynomial_trend(np.where(level > 2 * high - low, np.nan, frame), points, 2)
    # Zero beyond the edges, since a mirror would double the peaks that stand on them.
    level = ndimage.gaussian_filter(np.nan_to_num(level.astype(np.float32)), _BLUR, mode="constant")
    bottom, top = _pattern_range(level, known)
    # Rounding is no pattern.
    span = max(top - bottom, 1e-6 * np.nanmax(np.abs(frame)))
    seeds = _clipped(frame)
    if debris:
        seeds |= level > top + _PEAK * span
    bright = level > top + _FOOT * span
    spots = ndimage.binary_propagation(seeds & bright, mask=bright | seeds)
    # Debris is often bright at its rim alone.
    return ndimage.binary_fill_holes(ndimage.binary_dilation(spots, iterations=_MARGIN))


def _pattern_range(level: np.ndarray, known: np.ndarray) -> tuple[float, float]:
    above = level > 0
    crossings = max(np.count_nonzero(np.diff(above, axis=axis)) for axis in range(level.ndim))
    wavelength = 2 * known.sum() / max(crossings, 1)
    # Noise crosses zero more often than the pattern does, hence the lower bound.
    window = [int(min(max(2 * wavelength, n / 20), n)) for n in level.shape]
    extremes = ndimage.minimum_filter, ndimage.maximum_filter
    bottom, top = (float(np.median(extreme(level, window)[known])) for extreme in extremes)
    return bottom, top


def _clipped(frame: np.ndarray) -> np.ndarray:
    """Pixels that share the greatest value or, since levelling tilts those, lie in a flat patch."""
    greatest = frame == np.nanmax(frame)
    roughness = np.abs(ndimage.laplace(frame, output=np.float32))
    flat = roughness < _FLAT * np.nansum(roughness) / max(np.isfinite(roughness).sum(), 1)
    patches = ndimage.binary_erosion(flat, np.ones((3,) * frame.ndim))
    return patches | greatest if greatest.sum() > 2**frame.ndim else patches
