"""Finding the strip of text and scale bar that a microscope draws under its image.

A scanned row holds many grey levels. A drawn row holds few, and the change is abrupt.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

_TALLEST = 0.4
_FEWEST_ROWS = 4
# Zeiss draws its bar over the image, and leaves a margin of scanned rows under it.
_MARGIN = 0.01
_JPEG_RINGING = 8


def find_info_bar(frames: Iterable[np.ndarray], height: int, *, lossy: bool) -> int | None:
    """The first row of the bar that all of these (row, column) frames have, if there is one."""
    start = max(int(height * (1 - _TALLEST)) - 3, 0)
    margin = max(2, round(_MARGIN * height))
    rows, edges = set(range(3, height - start - _FEWEST_ROWS + 1)), set[int]()
    for frame in frames:
        lower = np.nan_to_num(frame[start:].real, nan=-1.0).astype(float)
        lower = np.round(lower / _JPEG_RINGING) if lossy else lower
        share = _drawn_share(lower)
        rows = {row for row in rows if _drawn_from(share[row:], margin)}
        if not rows or min(frame.shape) < 16:
            return None
        edges |= {row for row in rows - edges if _abrupt(lower, share, row)}
    return min((start + row for row in rows & edges), default=None)


def _drawn_share(rows: np.ndarray) -> np.ndarray:
    """The share of each row that its two commonest values make up."""
    counts = (np.unique(row, return_counts=True)[1] for row in rows)
    return np.array([np.sort(count)[-2:].sum() for count in counts]) / rows.shape[1]


def _drawn_from(share: np.ndarray, margin: int) -> bool:
    bar = share[: max(_FEWEST_ROWS, len(share) - margin)]
    return bool(share[0] >= 0.8 and np.median(bar) >= 0.6 and bar.min() >= 0.25)


def _abrupt(rows: np.ndarray, share: np.ndarray, row: int) -> bool:
    above, first = rows[row - 1], rows[row]
    step = np.median(np.abs(first - above))
    before = np.median(np.abs(above - rows[row - 2]))
    # A field that fades into a flat background approaches it by ever smaller steps.
    if share[row - 3 : row].max() < 0.5 and step > before and share[row] >= 0.9:
        return True
    # Under a flat or saturated image, it takes a ruled edge with lettering below it.
    bar = rows[row:]
    strokes = (np.abs(np.diff(bar, axis=1)) > 0.3 * np.ptp(bar)).sum(axis=1)
    ruled = np.mean(first == np.median(first)) >= 0.95 and step > max(
        4 * before, 0.05 * np.ptp(rows)
    )
    return bool(ruled and (strokes >= 8).sum() >= 3)
