"""From the samples of a decoded image to one value a pixel."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from xpdeval.fields.errors import FieldError

Channel = str | int | None
CHANNELS = ("red", "green", "blue", "luminance")
# ITU-R BT.709.
_LUMINANCE = np.array([0.2126, 0.7152, 0.0722])
# Up to this share of coloured pixels is taken for annotations drawn on a grey image.
MOST_ANNOTATED = 0.25
_FEW_SHADES = 8


def is_coloured(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(rgb.astype(np.float32), -1, 0)
    slack = 2 if rgb.dtype.kind in "iu" else 0
    return (np.abs(red - green) > slack) | (np.abs(blue - green) > slack)


def grey(samples: np.ndarray, channel: Channel, path: Path) -> np.ndarray:
    """(row, column) values from grey or RGB samples, with or without alpha.

    Transparent pixels and coloured annotations are missing.
    """
    dtype = np.result_type(samples.dtype, np.float32)
    if samples.ndim == 2:
        return samples.astype(dtype)
    if samples.shape[-1] < 3:
        values = samples[..., 0].astype(dtype)
    elif channel is None:
        coloured = is_coloured(samples[..., :3])
        # Many colours on a plain ground are the image itself, however little of it they cover.
        if coloured.mean() > MOST_ANNOTATED or (
            np.unique(samples[coloured].sum(-1)).size > _FEW_SHADES
            and np.unique(samples[~coloured, 1]).size <= _FEW_SHADES
        ):
            raise FieldError(
                f"{path} is in colour, so its values are ambiguous. Pass channel= with one of "
                f"{', '.join(map(repr, CHANNELS))}; a colour map cannot be undone by any of them."
            )
        values = np.where(coloured, np.nan, samples[..., 1].astype(dtype))
    elif channel == "luminance":
        values = (samples[..., :3] @ _LUMINANCE).astype(dtype)
    elif channel in (*CHANNELS, 0, 1, 2):
        index = CHANNELS.index(channel) if isinstance(channel, str) else channel
        values = samples[..., index].astype(dtype)
    else:
        raise FieldError(f"channel={channel!r} is not in {path}. Choose from {CHANNELS}.")
    # Some writers leave an unused alpha at zero throughout.
    if samples.shape[-1] in (2, 4) and samples[..., -1].any():
        values[samples[..., -1] == 0] = np.nan
    return values


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """The image as a viewer shows it, given its TIFF or Exif orientation."""
    if orientation in (5, 6, 7, 8):
        values = values.T
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return values[::rows, ::columns]
