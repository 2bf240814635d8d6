"""Image files put together as one field."""

from __future__ import annotations

import math
import re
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
from xpdeval.fields.images.canvas import Canvas
from xpdeval.fields.images.infobar import find_info_bar
from xpdeval.fields.images.metadata import ImageFile, from_sidecar, length_in_metres
from xpdeval.fields.images.raster import read_raster
from xpdeval.fields.images.tiff import read_tiff

_LARGEST_EAGER = 10**8
# In a table of frames' indices: no image was taken of this spot at this time.
_ABSENT = -1
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_RASTERS = {b"\x89PNG": "Png", b"\xff\xd8\xff": "Jpeg", b"BM": "Bmp"}


def read_images(paths: Sequence[Path], hints: Hints) -> xr.Dataset:
    """Frames as a field on ([spot or file,] t, x, y), with y growing down the image."""
    files = [_read(path, hints) for path in sorted(paths, key=natural_key)]
    _check_alike(files)
    first = files[0]
    order, coords, time_note = _frame_order(files, hints.dt if hints.t is None else hints.t)
    pixels, unit, scale_note = _pixel_sizes(files, hints.pixel_size)
    rows, bar_notes = _scanned_rows(files, hints.info_bar)
    sizes = np.array([(file.shape[1], rows[file]) for file in files])
    canvas = Canvas.of([file.path for file in files], sizes, pixels, hints.max_pixels)
    values = _gathered(files, order, canvas, lazy=hints.chunks is not None)
    frame_dims = list(coords)
    steps = {
        "x": (canvas.pixel[0], {"units": unit}),
        "y": (canvas.pixel[1], {"units": unit, "positive": "down"}),
        "z": (first.spacing or 1.0, {"units": "m" if first.spacing else "pixel"}),
    }
    for dim, n, at in zip(steps, values.shape[order.ndim :], first.origin, strict=False):
        coords[dim] = (dim, (np.arange(n) - at) * steps[dim][0], steps[dim][1])
    dims, grid_notes = list(coords), canvas.notes()
    if absent := int((order == _ABSENT).sum()):
        grid_notes.append(f"times have unequal numbers of spots: {absent} absent frames are NaN")
    if grid_notes:
        owners = np.repeat(range(len(files)), [len(file.frames) // file.depth for file in files])
        owner = np.r_[owners, _ABSENT][order]
        names = np.array([*(file.path.name for file in files), ""])
        coords["pixel_size"] = frame_dims, np.r_[pixels.max(axis=1), np.nan][owner], {"units": unit}
        coords.setdefault("file", (frame_dims, names[owner]))
    notes = (time_note, scale_note, *bar_notes, *grid_notes, *(file.note for file in files))
    record = {
        "info_bar_rows": max(file.shape[0] - rows[file] for file in files),
        "history": "\n".join(filter(None, dict.fromkeys(notes))),
    }
    record |= {"units": first.units} if first.units else {}
    return xr.Dataset({next(iter(hints.variable), "u"): (dims, values, record)}, coords)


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
            return replace(file, calibration=from_sidecar(path, file.shape))
        except FieldError:
            if hints.pixel_size is None:
                raise
    return file


def _check_alike(files: Sequence[ImageFile]) -> None:
    first = files[0]
    for file in files:
        for name in ("depth", "units", "origin", *["spacing"] * (file.depth > 1)):
            if getattr(file, name) != getattr(first, name):
                raise FieldError(f"{file.path} and {first.path} differ in {name}. Open each alone.")


def _frame_order(files: Sequence[ImageFile], t: Any) -> tuple[np.ndarray, dict[str, Any], str]:
    """The frames' indices on (*ensemble, t), those dims' coordinates, and a line of history."""
    paths = [file.path for file in files]
    counts = [len(file.frames) // file.depth for file in files]
    total, attrs = sum(counts), {}
    given = None if t is None or isinstance(t, str | re.Pattern) else _given_times(t)
    if max(counts) == 1 and given is None:
        if (named := times_from_names(paths, t)) is not None:
            return *_by_time(np.array(named), paths), "t from the file names"
    elif isinstance(t, str | re.Pattern):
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
        raise FieldError("t= must be a finite number per frame, a step, a word or a pattern.")
    return times.astype(float)


def _by_time(times: np.ndarray, owners: Sequence[Path]) -> tuple[np.ndarray, dict[str, Any]]:
    """In order of time. Frames that share a time are images of several spots."""
    distinct, columns, repeats = np.unique(times, return_inverse=True, return_counts=True)
    if repeats.max() == 1:
        return np.argsort(times), {"t": distinct}
    seen: dict[tuple, Path] = {}
    for path, time in zip(owners, times, strict=True):
        if (other := seen.setdefault((path.with_suffix(""), time), path)) != path:
            raise FieldError(
                f"{other} and {path.name} both stand at t = {time}, and look like one image saved "
                f"twice. Choose with a glob such as *{path.suffix}."
            )
    order = np.full((repeats.max(), len(distinct)), _ABSENT)
    for column, count in enumerate(repeats):
        order[:count, column] = np.flatnonzero(columns == column)
    return order, {"spot": np.arange(len(order)), "t": distinct}


def _pixel_sizes(files: Sequence[ImageFile], pixel_size: Any) -> tuple[np.ndarray, str, str]:
    """Each file's pixel (width, height), their unit, and where they came from."""
    given = None if pixel_size is None else _given_pixel(pixel_size)
    stated = {file: pixel for file in files if (pixel := given or file.calibration.pixel)}
    if not stated:
        note = "no pixel size is recorded, so x and y count pixels; pass pixel_size="
        return np.ones((len(files), 2)), "pixel", note
    if bare := [file.path for file in files if file not in stated]:
        raise FieldError(
            f"No pixel size is recorded for {first_few(bare, 3)}, but one is for "
            f"{next(iter(stated)).path.name}. Leave those out or, if all share a magnification, "
            "pass pixel_size=."
        )
    pixels = np.array([stated[file] for file in files])
    widths = " to ".join(dict.fromkeys(f"{w:.7g}" for w in np.sort(pixels[:, 0])[[0, -1]]))
    sources = dict.fromkeys("pixel_size=" if given else file.calibration.source for file in files)
    return pixels, "m", f"pixel size {widths} m, from {' and '.join(sources)}"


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


def _scanned_rows(
    files: Sequence[ImageFile], info_bar: bool | int | None
) -> tuple[dict[ImageFile, int], list[str]]:
    """How many rows of each file lie above its info bar, and lines of history."""
    rows, notes = dict[ImageFile, int](), []
    for shape in dict.fromkeys(file.shape for file in files):
        alike = [file for file in files if file.shape == shape]
        kept, source = _above_bar(alike, info_bar)
        rows |= dict(zip(alike, kept, strict=True))
        cuts = [shape[0] - n for n in kept if n < shape[0]]
        notes += [f"cut off an info bar of {cut} rows, {source}" for cut in cuts]
    return rows, notes


def _above_bar(files: Sequence[ImageFile], info_bar: bool | int | None) -> tuple[list[int], str]:
    """For files of one size, which either all have a bar or all have none."""
    height = files[0].shape[0]
    if info_bar is not None and info_bar is not True:
        if not isinstance(info_bar, int | np.integer) or not 0 <= info_bar < height:
            raise FieldError(f"info_bar= must be False, or a number of rows below {height}.")
        return [height - int(info_bar)] * len(files), "given by info_bar="
    if tagged := {f: n for f in files if (n := f.calibration.rows) and 0 < n < height}:
        source = f"stated by {next(iter(tagged)).calibration.source}"
        return [tagged.get(file, min(tagged.values())) for file in files], source

    def found(*some: ImageFile) -> int:
        frames = (frame() for file in some for frame in file.frames)
        return find_info_bar(frames, height, lossy=any(file.lossy for file in some)) or height

    if (common := found(*files)) == height and info_bar:
        raise FieldError(f"No info bar was found in {files[0].path}. Give info_bar= its rows.")
    # The rows that all frames draw on are the shortest bar's, and a file's own may be taller.
    rows = [min(common, found(file)) if files[1:] and common < height else common for file in files]
    return rows, "found in the pixels; info_bar=False keeps it"


def _gathered(files: Sequence[ImageFile], order: np.ndarray, canvas: Canvas, *, lazy: bool) -> Any:
    """The values on (*order's dims, x, y[, z])."""
    depth, dtype = files[0].depth, np.result_type(*{file.dtype for file in files})
    shape = (*canvas.shape, *[depth][: depth > 1])
    volumes: list[Callable[[], np.ndarray]] = [
        partial(_decoded, file.frames[n : n + depth], canvas.placing(index), shape, dtype)
        for index, file in enumerate(files)
        for n in range(0, len(file.frames), depth)
    ]
    absent = partial(np.full, shape, np.nan, dtype)
    parts = [absent if n == _ABSENT else volumes[n] for n in order.ravel()]
    if lazy or order.size * math.prod(shape) * dtype.itemsize > _LARGEST_EAGER:
        from dask import array, delayed

        values = array.stack([array.from_delayed(delayed(v)(), shape, dtype) for v in parts])
    else:
        values = np.fromiter((volume() for volume in parts), (dtype, shape), order.size)
    return values.reshape(*order.shape, *shape)


def _decoded(
    frames: Sequence[Callable], placed: Callable, shape: tuple[int, ...], dtype: np.dtype
) -> np.ndarray:
    return np.stack([placed(frame().T) for frame in frames], axis=-1, dtype=dtype).reshape(shape)
