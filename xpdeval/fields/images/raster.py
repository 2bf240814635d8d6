"""PNG, JPEG and BMP files, through Pillow."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xpdeval._extras import require
from xpdeval.fields.formats.stored import decoding
from xpdeval.fields.images.metadata import ImageFile, check_size
from xpdeval.fields.images.pixels import Channel, grey, upright

_ORIENTATION = 0x0112


def _opened(path: Path, kind: str) -> Any:
    """Pillow's reader for this kind alone, so that no other decoder ever sees the file."""
    return getattr(require(f"PIL.{kind}ImagePlugin", extra="images"), f"{kind}ImageFile")(path)


def _frame(path: Path, kind: str, index: int, orientation: int, channel: Channel) -> np.ndarray:
    with decoding("an image", path), _opened(path, kind) as image:
        image.seek(index)
        layout = image.tile[0].args if image.tile else None
        if layout in ("RGB;16B", "RGBA;16B"):
            samples = _bytes(path, layout) << 8 | _bytes(path, layout[:-1] + "L")
        elif layout == "LA;16B":
            both = _bytes(path, "RGBA")
            samples = both[..., ::2] << 8 | both[..., 1::2]
        else:
            indirect = image.mode in ("P", "PA", "CMYK", "YCbCr")
            samples = np.asarray(image.convert("RGBA") if indirect else image)
        return upright(grey(samples, channel, path), orientation)


def _bytes(path: Path, layout: str) -> np.ndarray:
    """Pillow keeps one byte of a 16-bit colour sample of a PNG; the layout chooses which."""
    with _opened(path, "Png") as image:
        image.tile = [image.tile[0]._replace(args=layout)]
        return np.asarray(image).astype(np.uint16)


def read_raster(path: Path, kind: str, channel: Channel, max_pixels: int) -> ImageFile:
    """`kind` is "Png", "Jpeg" or "Bmp"."""
    with decoding("an image", path), _opened(path, kind) as image:
        check_size(path, image.width, image.height, 1, max_pixels)
        orientation = image.getexif().get(_ORIENTATION, 1) if "exif" in image.info else 1
        shape = image.size if orientation > 4 else image.size[::-1]
        # An animated PNG spends at least this many bytes on each frame that it really has.
        count = min(getattr(image, "n_frames", 1), path.stat().st_size // 38 + 1)
    frames = [partial(_frame, path.resolve(), kind, n, orientation, channel) for n in range(count)]
    lossy = kind == "Jpeg"
    note = "JPEG compression has altered the values and hides their noise" if lossy else ""
    return ImageFile(path, shape, np.dtype(np.float32), frames, lossy=lossy, note=note)
