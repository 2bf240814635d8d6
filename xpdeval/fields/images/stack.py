"""Image files put together as one field."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xpdeval._natural import natural_key
from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.hints import Hints
from xpdeval.fields.formats.stored import decoding
from xpdeval.fields.images.calibration import from_sidecar, length_in_metres
from xpdeval.fields.images.files import ImageFile
from xpdeval.fields.images.infobar import find_info_bar
from xpdeval.fields.images.layout import lay_out
from xpdeval.fields.images.pixels import Channel
from xpdeval.fields.images.raster import read_raster
from xpdeval.fields.images.tiff import read_tiff

MAX_PIXELS = 8192**2
_LARGEST_EAGER = 2**28
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_RASTERS = {b"\x89PNG": "Png", b"\xff\xd8\xff": "Jpeg", b"BM": "Bmp"}


def open_images(
    paths: Sequence[Path],
    *,
    t: Any = None,
    dt: float | None = None,
    pixel_size: float | str | Sequence[float | str] | None = None,
    info_bar: bool | int | None = None,
    channel: str | int | None = None,
    variable: str | None = None,
    chunks: Any = None,
    max_pixels: int = MAX_PIXELS,
    **others: Any,
) -> xr.DataArray:
    """Frames as a field on (t, x, y), with y growing down the image.

    Parameters
    ----------
    t
        The time of each frame in natural order, the time between frames, or the word that stands
        beside the time in each file name. By default the number in the names, or 0, 1, 2...
    dt
        The time between frames, as for any other format.
    pixel_size
        In metres or as text ("12 nm"); a pair is (x, y). By default what the microscope recorded.
    info_bar
        How many rows to cut off the bottom; False cuts none. By default the bar is looked for.
    channel
        For colour: "red", "green", "blue" or "luminance"; for a hyperstack, a channel's index.
    variable
        The field's name.
    chunks
        Read lazily, in these chunks. A stack above 256 MB is lazy in any case.
    max_pixels
        A frame that declares more is refused before it is decoded.
    """
    if unknown := [name for name, value in others.items() if value is not None]:
        raise FieldError(
            f"{unknown[0]}= does not apply to images. Their hints are t, dt, pixel_size, info_bar, "
            "channel, variable, chunks and max_pixels."
        )
    paths = sorted(paths, key=natural_key)
    files = [_read(path, channel, max_pixels, pixel_size is None) for path in paths]
    _check_alike(files)
    order, coords, time_note = lay_out(files, Hints.of({"dt": dt}).dt if t is None else t)
    space, scale_note = _pixel_steps(files, pixel_size)
    rows, bar_note = _scanned_rows(files, info_bar)
    values = _gathered(files, order, rows, lazy=chunks is not None)
    sizes = values.shape[len(coords) :]
    for (dim, (step, attrs)), n, at in zip(space.items(), sizes, files[0].origin, strict=False):
        coords[dim] = (dim, (np.arange(n) - at) * step, attrs)
    notes = dict.fromkeys((time_note, scale_note, bar_note, *(file.note for file in files)))
    record = {"info_bar_rows": files[0].shape[0] - rows, "history": "\n".join(filter(None, notes))}
    if files[0].units:
        record["units"] = files[0].units
    field = xr.DataArray(values, coords, list(coords), name=variable or "u", attrs=record)
    return field if chunks is None or chunks == {} else field.chunk(chunks)


def _read(path: Path, channel: Channel, max_pixels: int, needs_scale: bool) -> ImageFile:
    """By what the file holds, whatever it is called."""
    with decoding("an image", path), path.open("rb") as stream:
        start = stream.read(8)
    kind = next((kind for magic, kind in _RASTERS.items() if start.startswith(magic)), None)
    if start.startswith(_TIFF):
        file = read_tiff(path, channel, max_pixels)
    elif kind:
        file = read_raster(path, kind, channel, max_pixels)
    else:
        cause = "is not a TIFF, PNG, JPEG or BMP image" if start else "is empty"
        raise FieldError(f"{path} {cause}.")
    if file.calibration.pixel is None:
        try:
            return replace(file, calibration=from_sidecar(path, file.shape[1]))
        except FieldError:
            if needs_scale:
                raise
    return file


def _check_alike(files: Sequence[ImageFile]) -> None:
    sizes = ["×".join(map(str, (*f.shape[::-1], *[f.depth][: f.depth > 1]))) for f in files]
    usual = files[sizes.index(usual_size := statistics.mode(sizes))]
    for file, size in zip(files, sizes, strict=True):
        if size != usual_size:
            raise FieldError(
                f"{file.path} is {size} pixels, but {usual.path.name} is {usual_size}. "
                "All frames must have one size: leave it out, or open it alone and regrid it."
            )
        for name in ("units", "origin", "spacing") if file.depth > 1 else ("units", "origin"):
            if getattr(file, name) != getattr(usual, name):
                raise FieldError(f"{file.path} and {usual.path} differ in {name}. Open each alone.")


def _pixel_steps(
    files: Sequence[ImageFile], pixel_size: Any
) -> tuple[dict[str, tuple[float, dict[str, str]]], str]:
    """Each space dim's step and attributes, and where they came from."""
    first = files[0]
    pixel = first.calibration.pixel if pixel_size is None else _given_pixel(pixel_size)
    for file in files if pixel_size is None else ():
        own = file.calibration.pixel
        if (own is None) != (pixel is None) or (
            own and pixel and not np.allclose(own, pixel, 5e-3, 0)
        ):
            sizes = [f"{size[0]:.4g} m" if size else "not recorded" for size in (own, pixel)]
            raise FieldError(
                f"The pixel size of {file.path} is {sizes[0]}, but that of {first.path.name} is "
                f"{sizes[1]}. Open each magnification alone and regrid, or pass pixel_size=."
            )
    units = "m" if pixel else "pixel"
    width, height = pixel or (1.0, 1.0)
    steps = {"x": (width, {"units": units}), "y": (height, {"units": units, "positive": "down"})}
    if first.depth > 1:
        steps["z"] = (first.spacing or 1.0, {"units": "m" if first.spacing else "pixel"})
    if pixel is None:
        return steps, "no pixel size is recorded, so x and y count pixels; pass pixel_size="
    source = first.calibration.source if pixel_size is None else "pixel_size="
    return steps, f"pixel size {width:.7g} m, from {source}"


def _given_pixel(pixel_size: Any) -> tuple[float, float]:
    try:
        x, y = (length_in_metres(str(s)) or float(s) for s in np.broadcast_to(pixel_size, 2))
    except (TypeError, ValueError):
        x = y = math.nan
    if not (0 < x < math.inf and 0 < y < math.inf):
        raise FieldError(
            f"pixel_size={pixel_size!r} is not a length. Give metres (1.2e-8), "
            "text with a unit ('12 nm'), or a pair of those for x and y."
        )
    return x, y


def _scanned_rows(files: Sequence[ImageFile], info_bar: bool | int | None) -> tuple[int, str]:
    """How many rows lie above the info bar, and how that is known."""
    height = files[0].shape[0]
    tagged = [c for file in files if (c := file.calibration).rows and 0 < c.rows < height]
    if info_bar is not None and info_bar is not True:
        if not isinstance(info_bar, int | np.integer) or not 0 <= info_bar < height:
            raise FieldError(f"info_bar= must be False, or a number of rows below {height}.")
        rows, source = height - int(info_bar), "given by info_bar="
    elif tagged:
        rows, source = min(c.rows or height for c in tagged), f"stated by {tagged[0].source}"
    else:
        frames = (frame() for file in files for frame in file.frames)
        rows = find_info_bar(frames, height, lossy=any(file.lossy for file in files)) or height
        source = "found in the pixels; info_bar=False keeps it"
        if info_bar and rows == height:
            raise FieldError(f"No info bar was found in {files[0].path}. Give info_bar= its rows.")
    return rows, f"cut off an info bar of {height - rows} rows, {source}" if rows < height else ""


def _gathered(files: Sequence[ImageFile], order: np.ndarray, rows: int, *, lazy: bool) -> Any:
    """The values on (*order's dims, x, y[, z])."""
    frames = [frame for file in files for frame in file.frames]
    depth, dtype = files[0].depth, np.result_type(*{file.dtype for file in files})
    shape = (files[0].shape[1], rows, *[depth][: depth > 1])
    parts = [partial(_decoded, frames[n : n + depth], shape, dtype) for n in depth * order.ravel()]
    if lazy or order.size * math.prod(shape) * dtype.itemsize > _LARGEST_EAGER:
        from dask import array, delayed

        values = array.stack([array.from_delayed(delayed(v)(), shape, dtype) for v in parts])
    else:
        values = np.fromiter((volume() for volume in parts), (dtype, shape), order.size)
    return values.reshape(*order.shape, *shape)


def _decoded(frames: Sequence[Callable], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    slices = [frame()[: shape[1]].T for frame in frames]
    return np.stack(slices, axis=-1, dtype=dtype).reshape(shape)
