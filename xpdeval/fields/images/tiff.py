"""TIFF files: single frames, stacks and ImageJ hyperstacks."""

from __future__ import annotations

import contextlib
import logging
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from xpdeval._extras import require
from xpdeval.fields.errors import FieldError
from xpdeval.fields.images.calibration import from_tags, unit_in_metres
from xpdeval.fields.images.files import ImageFile, Options, check_size, reading
from xpdeval.fields.images.pixels import MOST_ANNOTATED, float_type, grey, is_coloured, upright

_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_JPEG = (6, 7)


@dataclass(frozen=True)
class _Frame:
    """One page, found by its `offset` so that no other page need be parsed."""

    path: Path
    index: int
    offset: int
    channel: str | int | None
    plane: int | None = None
    #: ImageJ may describe the first image alone, and store the others straight after it.
    images_after: int = 0

    def __call__(self) -> np.ndarray:
        tifffile = require("tifffile", extra="images")
        with reading(self.path), _quiet(), tifffile.TiffFile(self.path) as tiff:
            tiff.filehandle.seek(self.offset)
            page = tifffile.TiffPage(tiff, index=self.index)
            if self.images_after:
                tiff.filehandle.seek(page.dataoffsets[0] + self.images_after * page.nbytes)
                stored = page.dtype.newbyteorder(tiff.byteorder)
                samples = tiff.filehandle.read_array(stored, page.size).reshape(page.shape)
            elif _decodable(tifffile, page):
                samples = page.asarray()
            else:
                return self._through_pillow(page)
            if self.plane is not None:
                samples = samples[self.plane]
            elif page.axes.startswith("S"):
                samples = np.moveaxis(samples, 0, -1)
            return upright(self._values(samples, page), page.tags.valueof("Orientation", 1))

    def _values(self, samples: np.ndarray, page: Any) -> np.ndarray:
        if page.photometric == _PALETTE:
            palette = page.colormap.T
            if page.bitspersample <= 8 and palette.max() > 255:
                palette = palette >> 8
            # Under a false-colour table, the index is the measurement.
            coloured = is_coloured(palette)[samples].mean() > MOST_ANNOTATED
            if self.channel is not None or not coloured:
                samples = palette[samples]
        values = grey(samples, self.channel, self.path)
        if page.photometric == _WHITE_IS_ZERO and page.dtype.kind in "ub":
            return 2**page.bitspersample - 1 - values
        return values.astype(float_type(page.dtype), copy=False)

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
        if page.photometric == _WHITE_IS_ZERO and page.bitspersample <= 8:
            return grey(samples, self.channel, self.path)
        return self._values(samples if self.plane is None else samples[..., self.plane], page)


def _decodable(tifffile: Any, page: Any) -> bool:
    return (
        page.compression in tifffile.TIFF.DECOMPRESSORS
        and page.predictor in tifffile.TIFF.UNPREDICTORS
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """tifffile logs damage and carries on; here it is checked for and raised."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(drop)
    try:
        yield
    finally:
        logger.removeFilter(drop)


def read_tiff(path: Path, options: Options) -> ImageFile:
    with reading(path), _quiet(), require("tifffile", extra="images").TiffFile(path) as tiff:
        pages = list(tiff.pages)
        if not pages:
            raise FieldError(f"{path} is truncated or damaged: it holds no image.")
        # Thumbnails are not frames.
        pages = [page for page in pages if not page.is_reduced] or pages
        for page in pages:
            _check_page(path, page, pages[0], tiff.filehandle.size, options)
        _check_last_link(path, tiff)
        first = pages[0]
        shape = first.imagelength, first.imagewidth
        file = ImageFile(
            path,
            shape[::-1] if first.tags.valueof("Orientation", 1) > 4 else shape,
            float_type(first.dtype),
            [_Frame(path, page.index, page.offset, options.channel) for page in pages],
            from_tags(tiff),
            lossy=first.compression in _JPEG,
        )
        if tiff.is_imagej:
            return _as_imagej(file, tiff, options)
        if tiff.is_shaped and len(pages) == 1 and first.axes == "SYX" and options.channel is None:
            return _as_planes(file, first)
        if tiff.is_ome or tiff.is_shaped:
            sizes = tiff.series[0].sizes
            return _by_axes(
                file,
                {
                    a: n
                    for a, n in zip(tiff.series[0].axes, sizes.values(), strict=False)
                    if a not in "YXS"
                },
                options,
            )
        return file


def _check_page(path: Path, page: Any, first: Any, file_size: int, options: Options) -> None:
    samples = page.samplesperpixel * page.imagedepth
    check_size(path, page.imagewidth, page.imagelength, samples, options)
    if page.is_tiled:
        check_size(path, page.tilewidth, page.tilelength, samples, options)
    if (page.imagewidth, page.imagelength) != (first.imagewidth, first.imagelength):
        raise FieldError(
            f"Page {page.index + 1} of {path} is {page.imagewidth}×{page.imagelength} pixels, but "
            f"the first is {first.imagewidth}×{first.imagelength}. All frames must have one size."
        )
    ends = [start + size for start, size in zip(page.dataoffsets, page.databytecounts, strict=True)]
    short = (
        page.compression == 1 and 0 < sum(page.databytecounts) < page.size * page.bitspersample // 8
    )
    if not ends or max(ends) > file_size or short or not any(page.databytecounts):
        raise FieldError(f"{path} is truncated: page {page.index + 1} lacks some of its pixels.")
    known = page.photometric in (_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE) or (
        page.photometric == _YCBCR and page.compression in _JPEG
    )
    if not known or page.dtype is None or page.imagedepth > 1:
        raise FieldError(f"{path} holds neither grey, palette nor RGB pixels. Save it as grey.")


def _check_last_link(path: Path, tiff: Any) -> None:
    """The last page points nowhere, unless the pages after it were cut off."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    (link,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    if link:
        raise FieldError(f"{path} is truncated: it breaks off after page {len(tiff.pages)}.")


def _as_planes(file: ImageFile, page: Any) -> ImageFile:
    """tifffile saves an array of three or four frames as the colour planes of one image."""
    planes = range(page.samplesperpixel)
    frames = [_Frame(file.path, 0, page.offset, None, plane) for plane in planes]
    if len(frames) == 3 and all(np.array_equal(frames[0](), other()) for other in frames[1:]):
        return file
    note = f"took the {len(frames)} colour planes for frames; pass channel= if they are colours"
    return replace(file, frames=list(frames), note=note)


def _as_imagej(file: ImageFile, tiff: Any, options: Options) -> ImageFile:
    stated, page = tiff.imagej_metadata, tiff.pages.first
    count = int(stated.get("images", len(file.frames)))
    if len(file.frames) == 1 and count > 1 and page.is_contiguous:
        if page.dataoffsets[0] + count * page.nbytes > tiff.filehandle.size:
            raise FieldError(f"{file.path} is truncated: it lacks some of its {count} images.")
        first = _Frame(file.path, 0, page.offset, options.channel)
        file = replace(file, frames=[replace(first, images_after=n) for n in range(count)])
    sizes = {
        axis: int(stated.get(key, 1))
        for axis, key in (("T", "frames"), ("Z", "slices"), ("C", "channels"))
    }
    metres = unit_in_metres(str(stated.get("zunit", stated.get("unit", ""))))
    if metres:
        file = replace(file, spacing=metres * abs(float(stated.get("spacing", 1))))
    if float(stated.get("finterval", 0)) > 0:
        file = replace(file, interval=(float(stated["finterval"]), str(stated.get("tunit", "s"))))
    return _by_axes(file, sizes, options)


def _by_axes(file: ImageFile, sizes: dict[str, int], options: Options) -> ImageFile:
    """Sort out the channels and slices of a stack whose pages run over several axes."""
    sizes = {axis: size for axis, size in sizes.items() if size > 1}
    if not sizes or math.prod(sizes.values()) != len(file.frames):
        return file
    # ImageJ takes a plain stack's frames for slices, and tifffile for channels.
    if list(sizes) == ["C"] and not isinstance(options.channel, int):
        note = f"took the {sizes['C']} channels for frames; channel=0 reads one of them"
        return replace(file, note=note)
    order = np.arange(len(file.frames)).reshape(tuple(sizes.values()))
    axes = list(sizes)
    if "C" in sizes:
        if not isinstance(options.channel, int) or not 0 <= options.channel < sizes["C"]:
            raise FieldError(f"{file.path} has {sizes['C']} channels. Pass channel=0, 1, ...")
        order = np.moveaxis(order, axes.index("C"), 0)[options.channel]
        axes.remove("C")
    if len(axes) > 1:
        if sorted(axes) != ["T", "Z"]:
            raise FieldError(f"{file.path} has several unnamed axes. Save one stack of frames.")
        order = order.transpose(axes.index("T"), axes.index("Z"))
        file = replace(file, depth=sizes["Z"])
    return replace(file, frames=[file.frames[index] for index in order.ravel()])
