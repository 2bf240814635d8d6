"""Image registration: cross-correlation finds each frame's drift, and Lucas-Kanade refines it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy import ndimage

from xpdeval._extras import require
from xpdeval._progress import progress
from xpdeval.fields.errors import FieldError
from xpdeval.fields.preparation.frames import (
    Labelled,
    axis_names,
    each_field,
    each_frame,
    even_step,
)
from xpdeval.fields.tidy import noted

# The correlation's peak is found to a quarter of a pixel, well within the refinement's reach.
_UPSAMPLING = 4
# Refinement ends at a step of this many pixels, a tenth of the error on frames without noise.
_MOST_STEPS, _LEAST_STEP = 12, 2e-3
# Frames that correlate less than this once aligned show different scenes.
_LEAST_CORRELATION = 0.2


def register(
    obj: Labelled, *, to: str = "previous", variable: str | None = None, crop: bool = True
) -> Labelled:
    """Shift the frames, by fractions of a pixel, so that they lie over the first.

    Each is matched `to` the "previous" frame, which suits a changing pattern, or to the "first",
    which does not accumulate error. The drift is kept as coordinates `drift_x` and so on. `crop`
    keeps the part that every frame covers; otherwise what a frame does not cover is missing. In a
    Dataset, `variable` is the field to follow. A pattern's own uniform motion is removed as well.
    """
    if to not in ("previous", "first"):
        raise ValueError(f"to must be 'previous' or 'first', not {to!r}.")
    names = axis_names(obj)
    if "t" not in names:
        raise FieldError("There is nothing to register: the field has no time dim.")
    time = names.pop("t")
    dims: list[str] = list(names.values())
    steps = [even_step(obj, dim) for dim in dims]
    followed: xr.DataArray = _followed(obj, variable, [time, *dims]).transpose(..., time, *dims)
    drift = np.zeros((*followed.shape[: -len(dims)], len(dims)))
    member: tuple[int, ...]
    with progress(total=drift[..., 0].size, description="registering") as bar:
        for member in np.ndindex(drift.shape[:-2]):
            frames = followed[member]
            order: list[int] = np.argsort(frames[time].to_numpy()).tolist()
            fixed, offset = frames[order[0]].to_numpy(), np.zeros(len(dims))
            for index in order[1:]:
                moving = frames[index].to_numpy()
                found = _displacement(fixed, moving)
                if found is None:
                    raise FieldError(
                        f"The frame at {time} = {frames[time].values[index]} matches the {to} one "
                        "at no shift. Images of different spots need no registering."
                    )
                drift[(*member, index)] = offset + found
                if to == "previous":
                    fixed, offset = moving, drift[(*member, index)]
                bar.update(1)
    shifts = [xr.DataArray(d, dims=followed.dims[: -len(dims)]) for d in np.moveaxis(drift, -1, 0)]

    def aligned(array: xr.DataArray) -> xr.DataArray:
        return each_frame(array, dims, lambda frame, *by: _moved_back(frame, by), *shifts)

    result = each_field(obj, list(map(str, followed.dims)), aligned)
    for dim, shift, step in zip(dims, shifts, steps, strict=True):
        units = {key: value for key, value in obj[dim].attrs.items() if key == "units"}
        result = result.assign_coords({f"drift_{dim}": (shift * step).assign_attrs(units)})
        low, high = math.ceil(-shift.min()), obj.sizes[dim] - math.ceil(shift.max())
        if crop and high - low < 2:
            raise FieldError(f"The frames drift right out of view along {dim}. Pass crop=False.")
        result = result.isel({dim: slice(low, high)}) if crop else result
    largest = np.linalg.norm(drift, axis=-1).max()
    return noted(result, f"registered each frame to the {to}, by up to {largest:.2f} pixels")


def _followed(obj: xr.DataArray | xr.Dataset, name: str | None, dims: list[str]) -> xr.DataArray:
    if isinstance(obj, xr.DataArray):
        return obj
    fields = [n for n, array in obj.data_vars.items() if set(dims) <= set(array.dims)]
    if not fields or (name is not None and name not in fields):
        raise FieldError(f"There is no field {name!r} to follow. The fields are {fields}.")
    return obj[fields[0] if name is None else name]


def _displacement(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray | None:
    """How far, in points, the scene has moved; None if the two do not show one scene."""
    correlate = require("skimage.registration", extra="images").phase_cross_correlation
    fixed, moving = (np.abs(f) if np.iscomplexobj(f) else f.astype(float) for f in (fixed, moving))
    pair = _tapered_overlap(fixed, moving, np.zeros(fixed.ndim))
    if not (pair[0].any() and pair[1].any()):
        return np.zeros(fixed.ndim)  # A blank frame shows no drift.
    # Whitening the spectrum would weight the noise as much as the pattern.
    total = -correlate(*pair, upsample_factor=_UPSAMPLING, normalization=None)[0]
    for _ in range(_MOST_STEPS):
        back = _moved_back(moving, total)
        step = _lucas_kanade_step(fixed, back)
        total = total + step
        if np.abs(step).max() < _LEAST_STEP:
            break
    left, right = _tapered_overlap(fixed, back, total)
    power = [np.abs(np.fft.fftn(part)) ** 2 for part in (left, right)]
    scale = math.sqrt(power[0].sum() * power[1].sum())
    if scale == 0:
        return None
    chance = math.sqrt((power[0] * power[1]).sum()) / scale
    likeness = left.size * (left * right).sum() / scale
    return total if likeness > min(0.8, max(_LEAST_CORRELATION, 8 * chance)) else None


def _lucas_kanade_step(fixed: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """A Gauss-Newton step, since the correlation's taper pulls its peak towards no shift."""
    pair, widths = np.stack([fixed, moved]), (0, *[1] * fixed.ndim)
    fixed, moved = ndimage.gaussian_filter(pair, widths, mode="constant", cval=np.nan, truncate=2)
    known = np.isfinite(fixed + moved)
    if known.sum() < 16 or not (fixed[known].std() and moved[known].std()):
        return np.zeros(fixed.ndim)
    fixed, moved = ((f - f[known].mean()) / f[known].std() for f in (fixed, moved))
    slopes = np.stack([np.gradient((fixed + moved) / 2, axis=a) for a in range(fixed.ndim)], -1)
    known = np.isfinite(slopes).all(axis=-1) & known
    # Along straight stripes no shift can be seen, and none is taken.
    step = np.linalg.lstsq(slopes[known], (fixed - moved)[known], rcond=1e-2)[0]
    return np.clip(step, -1, 1)


def _tapered_overlap(
    fixed: np.ndarray, moved: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    from scipy.signal.windows import tukey

    box = tuple(
        slice(max(0, math.ceil(-s)), max(1, n - max(0, math.ceil(s))))
        for s, n in zip(shift, fixed.shape, strict=True)
    )
    fixed, moved = fixed[box], moved[box]
    known = np.isfinite(fixed + moved)
    if not known.any():
        return np.zeros(1), np.zeros(1)
    taper = math.prod(np.ix_(*(tukey(n, 0.5) for n in fixed.shape)))
    left, right = (np.where(known, f - f[known].mean(), 0) * taper for f in (fixed, moved))
    return left, right


def _moved_back(frame: np.ndarray, shift: Sequence[float] | np.ndarray) -> np.ndarray:
    """The frame sampled at its points plus `shift`; NaN outside it and beside its gaps."""
    back = -np.asarray(shift)
    if not back.any():
        return frame
    gaps = ~np.isfinite(frame)
    if gaps.any():
        nearest = ndimage.distance_transform_edt(gaps, return_distances=False, return_indices=True)
        frame = frame[tuple(nearest)]
    unknown = ndimage.shift(gaps.astype(float), back, order=1, mode="constant", cval=1.0) > 1e-9
    return np.where(unknown, np.nan, ndimage.shift(frame, back, order=3, mode="nearest"))
