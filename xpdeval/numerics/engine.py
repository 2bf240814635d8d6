"""What every way of solving takes and gives."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

Status = Literal["ok", "unresolved", "diverged"]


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


def of_members(values: Mapping[str, np.ndarray], chosen: np.ndarray) -> dict[str, np.ndarray]:
    """Arrays with one member serve all."""
    return {name: array[chosen] if len(array) > 1 else array for name, array in values.items()}


@dataclass(frozen=True)
class Outcome:
    """How one member's run has gone. Frames from `time` on have this `status`."""

    status: Status = "ok"
    time: float = math.inf
    note: str = ""

    @classmethod
    def after(cls, time: float, status: Status, note: str) -> Outcome:
        """For a run that was sound at `time` and no later; ``{}`` in the note stands for it."""
        return cls(status, math.nextafter(time, math.inf), note.replace("{}", f"{time:.6g}", 1))


def worst_failure(outcomes: Iterable[Outcome]) -> Outcome | None:
    """The worst and earliest outcome among the members, unless all went well."""
    bad = [outcome for outcome in outcomes if outcome.status != "ok"]
    return min(bad, key=lambda outcome: (outcome.status, outcome.time), default=None)


@dataclass(frozen=True, eq=False)
class Frames:
    """A stretch of a solution: an array of shape (member, frame, *space) per field.

    `companion` is a second, independent solution that is about as far from `values` as `values`
    may be from the exact one. A score's uncertainty is how much it differs between the two.
    """

    values: Mapping[str, np.ndarray]
    companion: Mapping[str, np.ndarray] | None


class Engine(Protocol):
    """A batch of members on its way through time. It can be pickled and copied between calls."""

    @property
    def outcomes(self) -> Sequence[Outcome]:
        """One per member, for the frames returned so far."""

    @property
    def evaluations(self) -> int:
        """How often the right-hand side has been evaluated for one member."""

    def advance(self, times: np.ndarray, drive: Window | None = None) -> Frames:
        """The solution at `times`, which increase from the last time reached, or repeat it.

        `drive` holds the data that given fields and data-driven walls are taken from. It covers
        the last time reached through `times[-1]`, with a few frames more where the data has them.
        """
