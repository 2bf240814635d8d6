"""Consecutive frames of data, as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

# A time derivative uses the frames within this many of its own, so it is the same in any window
# that has that margin.
TIME_REACH = 4


@dataclass(frozen=True, eq=False)
class Window:
    """Consecutive frames of data: an array of shape (member, frame, *space) per field."""

    times: np.ndarray
    values: Mapping[str, np.ndarray]

    def frames(self, selection: slice) -> Window:
        values = {name: array[:, selection] for name, array in self.values.items()}
        return Window(self.times[selection], values)

    def members(self, chosen: np.ndarray) -> Window:
        return Window(self.times, of_members(self.values, chosen))

    def shifted(self, change: Window, factor: float = 1.0) -> Window:
        values = {name: v + factor * change.values[name] for name, v in self.values.items()}
        return Window(self.times, values)


def of_members(values: Mapping[str, np.ndarray], chosen: np.ndarray) -> dict[str, np.ndarray]:
    """Arrays with one member serve all."""
    return {name: array[chosen] if len(array) > 1 else array for name, array in values.items()}
