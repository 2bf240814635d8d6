"""Image files put together as one field."""

from __future__ import annotations

import itertools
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
from xpdeval._text import first_few
from xpdeval.fields.errors import FieldError
from xpdeval.fields.file_names import distinct_names, times_from_names
from xpdeval.fields.formats.hints import Hints
from xpdeval.fields.formats.stored import decoding
from xpdeval.fields.images.infobar import find_info_bar
from xpdeval.fields.images.metadata import ImageFile, from_sidecar, length_in_metres
from xpdeval.fields.images.raster import read_raster
from xpdeval.fields.images.tiff import read_tiff

_LARGEST_EAGER = 2**28
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_RASTERS = {b"\x89PNG": "Png", b"\xff\xd8\xff": "Jpeg", b"BM": "Bmp"}


def read_images(paths: Sequence[Path], hints: Hints) -> xr.Dataset:
    """Frames as a field on (t, x, y), with y growing down the image."""
    files = [_read(path, hints) for path in sorted(paths, key=natural_key)]
    _check_alike(files)
    first = files[0]
    order, coords, time_note = _frame_order(files, hints.dt if hints.t is None else hints.t)
    space, scale_note = _pixel_steps(files, hints.pixel_size)
    rows, bar_note = _scanned_rows(files, hints.info_bar)
    values = _gathered(files, order, rows, lazy=hints.chunks is not None)
    sizes = values.shape[len(coords) :]
    for (dim, (step, attrs)), n, at in zip(space.items(), sizes, first.origin, strict=False):
        coords[dim] = (dim, (np.arange(n) - at) * step, attrs)
    notes = dict.fromkeys((time_note, scale_note, bar_note, *(file.note for file in files)))
    record = {"info_bar_rows": first.shape[0] - rows, "history": "\n".join(filter(None, notes))}
    record |= {"units": first.units} if first.units else {}
    return xr.Dataset({next(iter(hints.variable), "u"): (list(coords), values, record)}, coords)


def _read(path: Path, hints: Hints) -> ImageFile:
    """By what the file holds, whatever it is called."""
    with decoding("an image", path), path.open("rb") as stream:
        start = stream.read(8)
    kind = next((kind for magic, kind in _RASTERS.items() if start.startswith(magic)), None)
    if start.startswith(_TIFF):
        file = read_tiff(path, hints.channel, hints.max_pixels)
    elif kind:
        file = read_raster(path, kind, hints.channel, hints.max_pixels)
    else:
        raise FieldError(f"{path} is not a TIFF, PNG, JPEG or BMP image.")
    if file.calibration.pixel is None:
        try:
            return replace(file, calibration=from_sidecar(path, file.shape[1]))
        except FieldError:
            if hints.pixel_size is None:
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


def _frame_order(files: Sequence[ImageFile], t: Any) -> tuple[np.ndarray, dict[str, Any], str]:
    """The frames' indices on (*ensemble, t), those dims' coordinates, and a line of history."""
    paths = [file.path for file in files]
    counts = [len(file.frames) // file.depth for file in files]
    total, attrs = sum(counts), {}
    given = None if t is None or isinstance(t, str) else _given_times(t)
    if max(counts) == 1 and given is None:
        if (named := times_from_names(paths, t)) is not None:
            return *_by_time(np.array(named), paths), "t from the file names"
    elif isinstance(t, str):
        raise FieldError(f"t={t!r} picks a number in file names, but {paths[0]} is a stack.")
    if given is not None and given.size == total and (given.ndim or total == 1):
        owners = [path for path, count in zip(paths, counts, strict=True) for _ in range(count)]
        return *_by_time(given.reshape(-1), owners), ""
    several_stacks = len(files) > 1 and max(counts) > 1
    count = counts[0] if several_stacks else total
    if several_stacks and len(set(counts)) > 1:
        odd = next(file for file, n in zip(files, counts, strict=True) if n != count)
        raise FieldError(
            f"{odd.path} and {paths[0].name} hold different numbers of frames. "
            f"To join them end to end, pass t= with all {total} times."
        )
    times, note = np.arange(float(count)), "t counts the frames; pass t= for their times"
    if given is not None:
        if given.ndim and given.size != count:
            raise FieldError(
                f"t= gives {given.size} times, but there are {total} frames in "
                f"{first_few(paths, 1)}. Give one for each frame, or the step between them."
            )
        times, note = (given if given.ndim else times * given), ""
    elif clock := files[0].clock:
        if other := next((file for file in files if file.clock != clock), None):
            raise FieldError(f"{other.path} and {paths[0].name} record different times. Pass t=.")
        times = np.array(clock[0]) if np.ndim(clock[0]) else times * clock[0]
        note, attrs = "t as the file records it", {"units": clock[1]}
    if not several_stacks:
        return np.arange(total), {"t": ("t", times, attrs)}, note
    coords = {"file": distinct_names(paths), "t": ("t", times, attrs)}
    return np.arange(total).reshape(len(files), count), coords, note


def _given_times(t: Any) -> np.ndarray:
    times = np.asarray(t)
    if times.dtype.kind in "mM" and times.ndim == 1:
        return times
    if times.dtype.kind not in "iuf" or times.ndim > 1 or not np.isfinite(times).all():
        raise FieldError("t= must be a finite number per frame, a time step, or a word.")
    return times.astype(float)


def _by_time(times: np.ndarray, owners: Sequence[Path]) -> tuple[np.ndarray, dict[str, Any]]:
    """In order of time. Times that all repeat equally often are images of several spots."""
    order = np.argsort(times, kind="stable")
    distinct, repeats = np.unique(times, return_counts=True)
    if repeats.max() == 1:
        return order, {"t": distinct}
    for before, after in itertools.pairwise(order):
        first, second = owners[before], owners[after]
        copies = first != second and first.with_suffix("") == second.with_suffix("")
        if times[before] == times[after] and (copies or repeats.min() < repeats.max()):
            raise FieldError(
                f"{first} and {second.name} both stand at t = {times[after]}. "
                "Leave one out, pass t=, or give every time the same number of frames."
            )
    return order.reshape(len(distinct), -1).T, {"spot": np.arange(repeats[0]), "t": distinct}


def _pixel_steps(
    files: Sequence[ImageFile], pixel_size: Any
) -> tuple[dict[str, tuple[float, dict[str, str]]], str]:
    """Each space dim's step and attributes, and where they came from."""
    first = files[0]
    pixel = first.calibration.pixel if pixel_size is None else _given_pixel(pixel_size)
    for file in files if pixel_size is None else ():
        if not np.allclose((own := file.calibration.pixel) or 0, pixel or 0, 5e-3, 0):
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
