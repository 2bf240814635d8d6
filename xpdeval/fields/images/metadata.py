"""What an image file declares of its frames and pixels, read before any pixel is decoded.

The resolution tags of an ordinary TIFF are a printing size, so they count only where ImageJ
vouches for them with a unit.
"""

from __future__ import annotations

import contextlib
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xpdeval._decoding import decoded
from xpdeval.fields.errors import FieldError
from xpdeval.fields.units import metres

_ZEISS_WIDTH = 1024
_TESCAN_TAG, _WINDOWS_COMMENT_TAG = 50431, 40092


@dataclass(frozen=True)
class Calibration:
    """A pixel's width and height in metres, and how many rows were scanned, where known."""

    source: str = ""
    pixel: tuple[float, float] | None = None
    rows: int | None = None


@dataclass(frozen=True, eq=False)
class ImageFile:
    """A file's frames, each a function that decodes to (row, column) floats of `shape`.

    In a stack of volumes, `depth` consecutive frames make one, `spacing` metres apart. `clock` is
    the time step, or each frame's time, with its unit. `origin` is in pixels, for x, y and z.
    """

    path: Path
    shape: tuple[int, int]
    dtype: np.dtype
    frames: list[Any]
    calibration: Calibration = Calibration()
    lossy: bool = False
    clock: tuple[float | tuple[float, ...], str] | None = None
    depth: int = 1
    spacing: float = 0.0
    origin: tuple[float, ...] = (0, 0, 0)
    units: str = ""
    note: str = ""


def check_size(path: Path, width: int, height: int, samples: int, max_pixels: int) -> None:
    if width < 1 or height < 1:
        raise FieldError(f"{path} is damaged: it declares {width}×{height} pixels.")
    if width * height * -(-samples // 4) > max_pixels:
        raise FieldError(
            f"{path} declares {width}×{height} pixels, more than the limit of "
            f"{max_pixels:,} a frame. If that is right, pass a larger max_pixels=."
        )


def unescaped(text: object) -> str:
    """ImageJ writes what is not ASCII as an escape."""
    return re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), str(text))


def unit_in_metres(unit: object) -> float:
    """0 unless it is metric: ImageJ's inches come from a dpi tag, and "au" is arbitrary units."""
    size = metres(unescaped(unit))
    return size if size and f"{size:e}".startswith("1.000000") else 0.0


def length_in_metres(text: str) -> float | None:
    """The length that `text` states with a unit, if it does.

    >>> length_in_metres("2,5 mm"), length_in_metres("2.5")
    (0.0025, None)
    """
    return metres(text.replace(",", ".")) if re.match(r"\s*[\d.]", text) else None


def from_tags(tiff: Any, page: Any) -> Calibration:
    """From an open `tifffile.TiffFile`. ImageJ comes first: it was the last to touch the pixels."""
    for reader in (_imagej, _fei, _zeiss, _embedded_header):
        with contextlib.suppress(LookupError, TypeError, ValueError, ZeroDivisionError):
            found = reader(tiff, page)
            if found.pixel and all(0 < size < math.inf for size in found.pixel):
                return found
    return Calibration()


def _imagej(tiff: Any, page: Any) -> Calibration:
    stated = tiff.imagej_metadata or {}
    width, height = (
        unit_in_metres(stated.get(unit, stated["unit"])) / per_unit
        for per_unit, unit in zip(page.resolution, ("unit", "yunit"), strict=True)
    )
    return Calibration("the ImageJ resolution", (width, height))


def _fei(tiff: Any, page: Any) -> Calibration:
    stated = tiff.fei_metadata or {}
    scan, image = stated.get("Scan") or stated["EScan"], stated.get("Image", {})
    if image.get("ResolutionX", page.imagewidth) != page.imagewidth:
        return Calibration()  # Resized or cropped since, and the tags cannot tell which.
    pixel = float(scan["PixelWidth"]), float(scan.get("PixelHeight", scan["PixelWidth"]))
    rows = image.get("ResolutionY")
    if rows is None and (bar := stated.get("PrivateFei", {}).get("DatabarHeight")):
        rows = page.imagelength - bar
    return Calibration("the FEI tags", pixel, None if rows is None else int(rows))


def _zeiss(tiff: Any, page: Any) -> Calibration:
    stated = tiff.sem_metadata or {}
    header = stated.get("", ())
    if len(header) > 3 and isinstance(header[3], float) and header[3] > 0:
        size = header[3] * _ZEISS_WIDTH / page.imagewidth
    elif "ap_image_pixel_size" in stated:
        _, number, unit = stated["ap_image_pixel_size"]
        size = number * unit_in_metres(unit)
    else:
        _, number, unit = stated["ap_pixel_size"]
        size = number * unit_in_metres(unit) * _ZEISS_WIDTH / page.imagewidth
    return Calibration("the Zeiss tags", (size, size))


def _embedded_header(tiff: Any, page: Any) -> Calibration:
    """Tescan and Hitachi copy their sidecar's text into a tag."""
    for code in (_TESCAN_TAG, _WINDOWS_COMMENT_TAG, "ImageDescription"):
        text = page.tags.valueof(code, "")
        if not isinstance(text, str):
            text = bytes(text).decode("utf-16-le" if code == _WINDOWS_COMMENT_TAG else "latin-1")
        if found := _from_header(text, (page.imagelength, page.imagewidth), "tags"):
            return found
    return Calibration()


def from_sidecar(image: Path, shape: tuple[int, int]) -> Calibration:
    """From the text file that JEOL, Hitachi and Tescan microscopes write beside an image."""
    for ending in (".txt", f"-{image.suffix[1:]}.hdr", ".hdr"):
        spellings = (ending, ending.lower(), ending.upper(), ending.title())
        sidecar = next(
            filter(Path.is_file, (image.with_name(image.stem + e) for e in spellings)), None
        )
        if sidecar is None or sidecar.stat().st_size > 2**20:
            continue
        try:
            # Only micro is not ASCII among the metric prefixes, whatever the code page made of it.
            text = re.sub(r"[^\x00-\x7f]+m\b", "µm", decoded(sidecar.read_bytes()))
            if found := _from_header(text, shape, "sidecar"):
                return found
        except UnicodeError:
            continue
        except FieldError as error:
            raise FieldError(f"{sidecar} {error}. Pass pixel_size=.") from None
    return Calibration()


def _from_header(text: str, shape: tuple[int, int], place: str) -> Calibration | None:
    """None if the text is no microscope's, and a FieldError if it is but cannot be used."""
    # Binary may precede a key in a tag, so that keys need not start a line.
    entries = re.findall(r"(?:\$+(\w+)[ \t=]*|\b(\w+)[ \t]*=)([^\r\n\0]*)", text, re.ASCII)
    stated = {(jeol or key).upper(): value.strip() for jeol, key, value in entries}
    size = re.findall(r"\d{1,9}", stated.get("CM_FULL_SIZE") or stated.get("DATASIZE", ""))
    rows = int(size[1]) if len(size) == 2 else None
    if {"SM_MICRON_BAR", "SM_MICRON_MARKER", "CM_FORMAT"} & set(stated):
        maker = "JEOL"
        bar = _positive(stated, "SM_MICRON_BAR", unit=1.0)
        width = height = _positive(stated, "SM_MICRON_MARKER") / bar
    elif "[semimagefile]" in text.lower() or {"INSTRUCTNAME", "DATANUMBER"} & set(stated):
        maker = "Hitachi"
        width = height = _positive(stated, "PixelSize", unit=1e-9)
    elif "PIXELSIZEX" in stated and {"DEVICE", "IMAGESTRIPSIZE"} & set(stated):
        maker = "Tescan"
        width, height = (_positive(stated, f"PixelSize{axis}", unit=1.0) for axis in "XY")
        strip = stated.get("IMAGESTRIPSIZE", "")
        rows = shape[0] - int(strip) if strip.isdecimal() else None
    else:
        return None
    if len(size) == 2 and int(size[0]) != shape[1]:
        raise FieldError(f"describes an image {size[0]} pixels wide, but this one is {shape[1]}")
    return Calibration(f"the {maker} {place}", (width, height), rows)


def _positive(stated: dict[str, str], key: str, unit: float = math.nan) -> float:
    """A length with its unit, or a bare number of `unit`."""
    text = stated.get(key.upper(), "")
    try:
        value = float(text.replace(",", ".")) * unit
    except ValueError:
        value = length_in_metres(text) or math.nan
    if not 0 < value < math.inf:
        raise FieldError(f"gives no pixel size: {key} is {repr(text) if text else 'absent'}")
    return value
