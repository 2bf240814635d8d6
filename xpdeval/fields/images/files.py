"""What an image file declares, read and checked before any pixel is decoded."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from xpdeval.fields.errors import FieldError
from xpdeval.fields.images.calibration import Calibration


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
    calibration: Calibration = field(default_factory=Calibration)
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
