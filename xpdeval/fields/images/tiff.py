"""TIFF files: single frames, stacks and ImageJ hyperstacks."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from xpdeval._extras import require
from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.stored import decoding
from xpdeval.fields.images import metadata
from xpdeval.fields.images.metadata import Calibration, ImageFile, check_size, unescaped
from xpdeval.fields.images.pixels import MOST_ANNOTATED, Channel, grey, is_coloured, upright
from xpdeval.fields.units import metres

_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_JPEG = (6, 7)
# ImageJ's numbers for its calibration polynomials, with how many coefficients each has.
_UNCALIBRATED = 20
_COEFFICIENTS = {0: 2, 1: 3, 2: 4, 3: 5, _UNCALIBRATED: 0}


@dataclass(frozen=True)
class _Frame:
    """One page, found by its `offset` so that no other page need be parsed."""

    path: Path
    index: int
    offset: int
    channel: Channel
    plane: int | None = None
    #: A file may describe its first image alone, and store the others straight after it.
    images_after: int = 0
    #: ImageJ's calibration, lowest power first.
    polynomial: tuple[float, ...] = ()

    def __call__(self) -> np.ndarray:
        tifffile = require("tifffile", extra="images")
        with _opened(self.path) as tiff:
            tiff.filehandle.seek(self.offset)
            page = tifffile.TiffPage(tiff, index=self.index)
            if self.images_after:
                tiff.filehandle.seek(page.dataoffsets[0] + self.images_after * page.nbytes)
                stored = page.dtype.newbyteorder(tiff.byteorder)
                samples = tiff.filehandle.read_array(stored, page.size).reshape(page.shape)
            elif (
                page.compression in tifffile.TIFF.DECOMPRESSORS
                and page.predictor in tifffile.TIFF.UNPREDICTORS
            ):
                samples = page.asarray()
            else:
                return self._values(self._through_pillow(page), page)
            samples = np.moveaxis(samples, 0, -1) if page.axes.startswith("S") else samples
            return upright(self._values(samples, page), page.tags.valueof("Orientation", 1))

    def _values(self, samples: np.ndarray, page: Any) -> np.ndarray:
        if self.plane is not None:
            samples = samples[..., self.plane]
        # ImageJ's colour tables are for display alone.
        if page.photometric == _PALETTE and not page.parent.is_imagej:
            palette = page.colormap.T
            if page.bitspersample <= 8 and palette.max() > 255:
                palette = palette >> 8
            # Under a false-colour table, the index is the measurement.
            coloured = is_coloured(np.unique(palette, axis=0)).mean() > MOST_ANNOTATED
            if self.channel is not None or not coloured:
                samples = palette[samples]
        values = grey(samples, self.channel, self.path)
        if self.polynomial:
            # ImageJ holds signed integers shifted up, and calibrates those.
            held = values.astype(float) + 2**15 * (page.dtype == np.int16)
            values = np.polynomial.polynomial.polyval(held, self.polynomial)
            return values.clip(0) if page.parent.imagej_metadata.get("zeroclip") else values
        return values

    def _through_pillow(self, page: Any) -> np.ndarray:
        """LZW and JPEG, which tifffile leaves to a large optional package."""
        if page.samplesperpixel > 1 and page.bitspersample > 8:
            raise FieldError(
                f"{self.path} holds {page.bitspersample}-bit colour under "
                f"{getattr(page.compression, 'name', 'an unknown')} compression. "
                "To read it at full depth: pip install imagecodecs."
            )
        with require("PIL.TiffImagePlugin", extra="images").TiffImageFile(self.path) as image:
            image.seek(self.index)
            samples = np.asarray(image)  # Pillow turns it upright, and inverts up to 8 bits.
        inverted = page.photometric == _WHITE_IS_ZERO and page.bitspersample <= 8
        return ~samples if inverted else samples


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """tifffile logs damage and carries on; here it is checked for and raised."""
    logger = logging.getLogger("tifffile")
    logger.addFilter(drop := lambda record: False)
    try:
        with decoding("an image", path), require("tifffile", extra="images").TiffFile(path) as tiff:
            yield tiff
    finally:
        logger.removeFilter(drop)


def read_tiff(path: Path, channel: Channel, max_pixels: int) -> ImageFile:
    with _opened(path) as tiff:
        pages = list(tiff.pages)
        if not pages:
            raise FieldError(f"{path} is truncated or damaged: it holds no image.")
        # Thumbnails are not frames, nor are 8-bit colour previews of deeper data.
        pages = [page for page in pages if not page.is_reduced] or pages
        if any(page.bitspersample > 8 for page in pages):
            pages = [p for p in pages if p.bitspersample > 8 or p.photometric <= _GREY]
        first = pages[0]
        for page in pages:
            _check_page(path, page, first, max_pixels)
        # The last page points nowhere, unless the pages after it were cut off.
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise FieldError(f"{path} is truncated: it breaks off after page {len(tiff.pages)}.")
        frames = [_Frame(path.resolve(), p.index, p.offset, channel) for p in pages]
        shape = first.imagelength, first.imagewidth
        file = ImageFile(
            path,
            shape[::-1] if first.tags.valueof("Orientation", 1) > 4 else shape,
            np.result_type(first.dtype, np.float32),
            frames,
            metadata.from_tags(tiff, first),
            lossy=first.compression in _JPEG,
        )
        if not (tiff.is_imagej or tiff.is_ome or tiff.is_shaped):
            return file
        series = tiff.series[0]
        if tiff.is_shaped and len(pages) == 1 and first.axes == "SYX" and channel is None:
            return _as_planes(file, first)
        if series.is_truncated:
            frames = [replace(frames[0], images_after=n) for n in range(series.size // first.size)]
            file = replace(file, frames=frames)
        if tiff.is_imagej:
            file = _as_imagej(file, tiff.imagej_metadata, first)
        elif series.kind == "ome":
            if len(pages) * first.size > series.size:
                raise FieldError(f"{path} holds {len(tiff.series)} series. Save each on its own.")
            file = _as_ome(file, ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels"))
        sizes = zip(series.axes, series.shape, strict=True)
        return _by_axes(file, [(a, n) for a, n in sizes if a not in "YXS" and n > 1], channel)


def _check_page(path: Path, page: Any, first: Any, max_pixels: int) -> None:
    check_size(path, page.imagewidth, page.imagelength, page.samplesperpixel, max_pixels)
    if page.is_tiled:
        check_size(path, page.tilewidth, page.tilelength, page.samplesperpixel, max_pixels)
    if (page.shaped, page.dtype) != (first.shaped, first.dtype):
        own, usual = (f"{p.imagewidth}×{p.imagelength} {p.axes} {p.dtype}" for p in (page, first))
        raise FieldError(
            f"Page {page.index + 1} of {path} is {own}, but the first is {usual}. "
            "All frames must have one size and pixel type."
        )
    ends = [start + size for start, size in zip(page.dataoffsets, page.databytecounts, strict=True)]
    short = (
        page.compression == 1 and 0 < sum(page.databytecounts) < page.size * page.bitspersample // 8
    )
    if not any(page.databytecounts) or max(ends) > page.parent.filehandle.size or short:
        raise FieldError(f"{path} is truncated: page {page.index + 1} lacks some of its pixels.")
    known = page.photometric in (_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE) or (
        page.photometric == _YCBCR and page.compression in _JPEG
    )
    if not known or page.dtype is None or page.imagedepth > 1:
        raise FieldError(f"{path} holds neither grey, palette nor RGB pixels. Save it as grey.")


def _as_planes(file: ImageFile, page: Any) -> ImageFile:
    """tifffile saves an array of three or four frames as the colour planes of one image."""
    frames = [replace(file.frames[0], plane=n) for n in range(page.samplesperpixel)]
    if len(frames) == 3 and all(np.array_equal(frames[0](), other()) for other in frames[1:]):
        return file
    note = f"took the {len(frames)} colour planes for frames; pass channel= if they are colours"
    return replace(file, frames=frames, note=note)


def _as_imagej(file: ImageFile, stated: dict[str, Any], page: Any) -> ImageFile:
    if len(file.frames) == 1 < stated.get("images", 1) and page.is_contiguous:
        raise FieldError(f"{file.path} is truncated: it lacks some of its images.")
    integers = page.dtype.kind in "iu" and page.samplesperpixel == 1
    function = stated.get("cf", _UNCALIBRATED) if integers else _UNCALIBRATED
    if function not in _COEFFICIENTS:
        raise FieldError(
            f"{file.path} has an ImageJ calibration that is no polynomial (cf={function}). "
            "Apply it in ImageJ, with Image > Type > 32-bit, and save again."
        )
    polynomial = tuple(stated[f"c{n}"] for n in range(_COEFFICIENTS[function]))
    z_unit = metadata.unit_in_metres(stated.get("zunit", stated.get("unit", "")))
    step = float(stated.get("finterval", 0))
    return replace(
        file,
        frames=[replace(frame, polynomial=polynomial) for frame in file.frames],
        dtype=np.dtype(float) if polynomial else file.dtype,
        units=unescaped(stated.get("vunit", "")).replace("Gray Value", ""),
        origin=tuple(float(stated.get(f"{axis}origin", 0)) for axis in "xyz"),
        spacing=z_unit * abs(float(stated.get("spacing", 1))),
        clock=(step, unescaped(stated.get("tunit", "s"))) if step > 0 else None,
    )


def _as_ome(file: ImageFile, pixels: Any) -> ImageFile:
    width, height, spacing = (
        float(pixels.get(size, 0)) * (metres(pixels.get(f"{size}Unit", "µm")) or 0)
        for size in ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ")
    )
    stated = Calibration("the OME metadata", (width, height or width))
    file = replace(file, spacing=spacing, calibration=stated if width > 0 else file.calibration)
    if (step := float(pixels.get("TimeIncrement", 0))) > 0:
        return replace(file, clock=(step, pixels.get("TimeIncrementUnit", "s")))
    planes = pixels.findall("{*}Plane[@DeltaT][@TheZ='0'][@TheC='0']")
    times = tuple(sorted({float(plane.get("DeltaT")) for plane in planes}))
    if 1 < len(times) == int(pixels.get("SizeT")) <= len(file.frames):
        return replace(file, clock=(times, planes[0].get("DeltaTUnit", "s")))
    return file


def _by_axes(file: ImageFile, sizes: list[tuple[str, int]], channel: Channel) -> ImageFile:
    """Sort out the channels and slices of a stack whose pages run over several axes."""
    axes, shape = [axis for axis, _ in sizes], [size for _, size in sizes]
    if math.prod(shape) != len(file.frames):
        return file
    # ImageJ takes a plain stack's frames for slices, and tifffile for channels.
    if axes == ["C"] and not isinstance(channel, int):
        note = f"took the {shape[0]} channels for frames; channel=0 reads one of them"
        return replace(file, note=note)
    order = np.arange(len(file.frames)).reshape(shape)
    if "C" in axes:
        order = np.moveaxis(order, axes.index("C"), 0)
        if not isinstance(channel, int) or not 0 <= channel < len(order):
            raise FieldError(f"{file.path} has {len(order)} channels. Pass channel=0, 1, ...")
        order = order[channel]
        file = replace(file, frames=[replace(frame, channel=None) for frame in file.frames])
        axes.remove("C")
    if len(axes) > 1:
        if sorted(axes) != ["T", "Z"]:
            raise FieldError(f"{file.path} has several unnamed axes. Save one stack of frames.")
        order = order.transpose(axes.index("T"), axes.index("Z"))
        file = replace(file, depth=order.shape[1])
    return replace(file, frames=[file.frames[index] for index in order.ravel()])
