"""The sizes that errors are measured against."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# A decaying field keeps its relative accuracy down to this share of its peak.
_FAINTEST = 1e-3
SMALLEST = 1e-120


@dataclass(frozen=True, eq=False)
class ErrorScales:
    """By (variable, row): the size now, and the largest variation so far."""

    sizes: np.ndarray
    peaks: np.ndarray

    def after(self, variation: np.ndarray) -> ErrorScales:
        peaks = np.fmax(self.peaks, variation)
        return ErrorScales(np.fmax(variation, np.maximum(_FAINTEST * peaks, SMALLEST)), peaks)

    def selected(self, rows: np.ndarray) -> ErrorScales:
        return ErrorScales(self.sizes[:, rows], self.peaks[:, rows])


def without_zeros(sizes: np.ndarray, default: np.ndarray | float) -> np.ndarray:
    """A variable of no size goes by the others in its row, or else by the `default`."""
    sizes = np.nan_to_num(sizes, posinf=0.0)
    others = sizes.max(axis=0)
    return np.where(sizes > 0, sizes, np.where(others > 0, others, default))
