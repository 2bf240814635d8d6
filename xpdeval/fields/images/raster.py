"""PNG, JPEG and BMP files, through Pillow."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xpdeval._extras import require
from xpdeval.fields.images.files import ImageFile, Options, check_size, reading
from xpdeval.fields.images.pixels import grey, upright

_ORIENTATION = 0x0112


def _opened(path: Path, kind: str) -> Any:
    """Pillow's reader for this kind alone, so that no other decoder ever sees the file."""
    return getattr(require(f"PIL.{kind}ImagePlugin", extra="images"), f"{kind}ImageFile")(path)


@dataclass(frozen=True)
class _Frame:
    path: Path
    kind: str
    index: int
    orientation: int
    channel: str | int | None

    def __call__(self) -> np.ndarray:
        with reading(self.path), _opened(self.path, self.kind) as image:
            image.seek(self.index)
            layout = image.tile[0][3] if image.tile else None
            if layout in ("RGB;16B", "RGBA;16B"):
                samples = self._bytes(layout) << 8 | self._bytes(layout[:-1] + "L")
            elif layout == "LA;16B":
                both = self._bytes("RGBA")
                samples = both[..., ::2] << 8 | both[..., 1::2]
            else:
                indirect = image.mode in ("P", "PA", "CMYK", "YCbCr")
                samples = np.asarray(image.convert("RGBA") if indirect else image)
            values = grey(samples, self.channel, self.path).astype(np.float32, copy=False)
            return upright(values, self.orientation)

    def _bytes(self, layout: str) -> np.ndarray:
        """Pillow keeps one byte of a 16-bit colour sample; the layout chooses which."""
        with _opened(self.path, self.kind) as image:
            tile = image.tile[0]
            # A tile is a named tuple from Pillow 11 on.
            fields = (*tile[:3], layout)
            image.tile = [tile._make(fields) if hasattr(tile, "_make") else fields]
            return np.asarray(image).astype(np.uint16)


def read_raster(path: Path, kind: str, options: Options) -> ImageFile:
    """`kind` is "Png", "Jpeg" or "Bmp"."""
    with reading(path), _opened(path, kind) as image:
        check_size(path, image.width, image.height, 1, options)
        orientation = image.getexif().get(_ORIENTATION, 1) if "exif" in image.info else 1
        shape = image.size if orientation > 4 else image.size[::-1]
        # An animated PNG spends at least this many bytes on each frame that it really has.
        count = min(getattr(image, "n_frames", 1), path.stat().st_size // 38 + 1)
    frames = [_Frame(path, kind, index, orientation, options.channel) for index in range(count)]
    lossy = kind == "Jpeg"
    note = "JPEG compression has altered the values and hides their noise" if lossy else ""
    return ImageFile(path, shape, np.dtype(np.float32), list(frames), lossy=lossy, note=note)
