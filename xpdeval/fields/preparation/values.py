"""Changes to the values of each frame: its background, its contrast and its noise."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from xpdeval.fields.errors import FieldError
from xpdeval.fields.preparation.frames import (
    Labelled,
    each_field,
    each_frame,
    even_step,
    probed,
    space_dims,
)
from xpdeval.fields.tidy import noted

_HIGHEST_DEGREE = 8
_FITTED_POINTS = 2**16
_MAD_TO_STD = 1.482602


def level(obj: Labelled, *, degree: int = 2, width: float | None = None) -> Labelled:
    """Subtract each frame's background: uneven lighting, charging or tilt.

    The background is the least-squares polynomial of this `degree` or, if `width` is given, the
    frame blurred by a Gaussian of that standard deviation in the units of the coordinates.

    >>> x = np.arange(5.0)
    >>> bool(abs(level(xr.DataArray(3 + x**2, coords={"x": x}))).max() < 1e-12)
    True
    """
    dims = space_dims(obj)
    points = [obj[dim].to_numpy().astype(float) for dim in dims]
    if width is None:
        if degree not in range(_HIGHEST_DEGREE + 1):
            raise ValueError(f"degree must be a whole number from 0 to {_HIGHEST_DEGREE}.")
        step = f"subtracted a polynomial background of degree {degree} from each frame"
    else:
        widths = [width / abs(even_step(obj, dim)) for dim in dims]
        if not all(0.5 <= w <= 10 * len(x) for w, x in zip(widths, points, strict=True)):
            raise ValueError(
                f"width={width:g} is {widths[0]:.3g} points. Give it in the units of {dims[0]}, "
                "well above the pattern's wavelength and below the frame's size."
            )
        step = f"subtracted each frame's background, blurred over {width:g}"

    def levelled(frame: np.ndarray) -> np.ndarray:
        frame -= polynomial_trend(frame, points, degree) if width is None else _blur(frame, widths)
        return frame

    return noted(each_field(obj, dims, lambda a: each_frame(a, dims, levelled)), step)


def polynomial_trend(frame: np.ndarray, points: Sequence[np.ndarray], degree: int) -> np.ndarray:
    """The least-squares polynomial through the values that are not NaN."""
    bases = [
        np.polynomial.legendre.legvander(2 * (x - x.min()) / np.ptp(x) - 1, degree) for x in points
    ]
    powers = [
        p for p in itertools.product(range(degree + 1), repeat=frame.ndim) if sum(p) <= degree
    ]
    known = np.flatnonzero(~np.isnan(frame))
    if len(known) > _FITTED_POINTS:
        # At random, since a regular stride could beat against the pattern.
        known = np.random.default_rng(0).choice(known, _FITTED_POINTS, replace=False)
    where = np.unravel_index(known, frame.shape)
    factors = zip(bases, where, np.transpose(powers), strict=True)
    design = np.prod([basis[index][:, power] for basis, index, power in factors], axis=0)
    trend = np.zeros((degree + 1,) * frame.ndim, frame.dtype)
    trend[tuple(np.transpose(powers))] = np.linalg.lstsq(design, frame[where], rcond=None)[0]
    for basis in bases:
        trend = np.tensordot(trend, basis, (0, 1))
    return trend


def _blur(frame: np.ndarray, widths: Sequence[float]) -> np.ndarray:
    known = ~np.isnan(frame)
    weight = gaussian_filter(known.astype(float), widths, mode="constant")
    total = gaussian_filter(np.where(known, frame, 0), widths, mode="constant")
    return total / np.where(known, weight, 1)


def normalize(obj: Labelled, *, robust: bool = False) -> Labelled:
    """Give each frame mean 0 and standard deviation 1, undoing changes of brightness and contrast.

    With `robust`, the median and the median absolute deviation stand in, so that debris does not
    count. A blank frame becomes 0. The growth of a pattern's amplitude is lost too.
    """
    dims: list[str] = space_dims(obj)

    def standard(frame: np.ndarray) -> np.ndarray:
        if robust and np.iscomplexobj(frame):
            raise FieldError("A complex field has no median. Normalise it with robust=False.")
        centred = frame - (np.nanmedian(frame) if robust else np.nanmean(frame))
        spread = _MAD_TO_STD * np.nanmedian(np.abs(centred)) if robust else 0.0
        spread = spread or np.nanstd(frame)
        return centred / spread if spread > 1e-13 * np.nanmax(np.abs(frame)) else 0 * frame

    def normalized(array: xr.DataArray) -> xr.DataArray:
        result = each_frame(array, dims, standard).assign_attrs(normalized=1)
        return result.assign_attrs(units="1") if "units" in array.attrs else result

    measure = "median 0 and robust spread 1" if robust else "mean 0 and standard deviation 1"
    return noted(each_field(obj, dims, normalized), f"normalised each frame to {measure}")


def denoise(obj: Labelled, *, noise: float | None = None) -> Labelled:
    """Remove white noise from each frame, keeping the modes that stand above it.

    `noise` is its standard deviation, by default estimated for each field. Metrics allow for noise
    by themselves and cannot allow for what this step removed, so use it for display and fitting.
    """
    from xpdeval.numerics.gaps import fill_holes
    from xpdeval.numerics.noise import denoising
    from xpdeval.numerics.noise.model import NoiseModel

    if noise is not None and not 0 <= noise < math.inf:
        raise ValueError(f"noise must be a standard deviation, not {noise!r}.")
    dims, levels = space_dims(obj), []

    def denoised(array: xr.DataArray) -> xr.DataArray:
        probe = probed(array)
        model = probe.noise_models["u"] if noise is None else NoiseModel(noise)
        levels.append(f"{model.level:.3g}")
        seams = probe.seams.items()
        grid = probe.field.grid({dim: seam.periodic and not seam.repeated for dim, seam in seams})
        order = np.ix_(*(np.argsort(array[dim].to_numpy()) for dim in dims))

        def clean(frame: np.ndarray) -> np.ndarray:
            smooth = np.empty_like(frame)
            whole = fill_holes(frame[order], grid, smooth=False)
            smooth[order] = denoising.denoise(whole, grid, model).values
            return np.where(np.isnan(frame), np.nan, smooth)

        return each_frame(array, dims, clean)

    result = each_field(obj, dims, denoised)
    return noted(result, f"removed white noise of standard deviation {', '.join(levels)}")
