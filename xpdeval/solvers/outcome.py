"""What every engine gives: frames, and how each member's run has gone."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Protocol

import numpy as np

from xpdeval.numerics.window import Window

Status = Literal["ok", "unresolved", "diverged"]


class StopReason(StrEnum):
    """Why a run is not `ok`, or past a `SHOCK` is not within its tolerance."""

    NONE = ""
    BLOW_UP = "blow-up"
    BUDGET = "budget"
    RESOLUTION = "resolution"
    BREAKDOWN = "breakdown"  # It comes no later on a finer mesh.
    ILL_POSED = "ill-posed"
    SINGULAR = "singular"  # A blow-up or standstill that the run itself may have caused.
    TIME = "time"
    START = "start"
    SHOCK = "shock"


@dataclass(frozen=True)
class Outcome:
    """How one member's run has gone. Frames from `time` on have this `status`.

    `ill_posed` says that the equation was so from the start, or had become so when the run stopped.
    """

    status: Status = "ok"
    time: float = math.inf
    note: str = ""
    reason: StopReason = StopReason.NONE
    ill_posed: bool = False
    #: Whether it ended because the right-hand side has no value, and not by growing.
    not_finite: bool = False

    @classmethod
    def after(
        cls, time: float, reason: StopReason, note: str, *, ill_posed: bool = False
    ) -> Outcome:
        """For a run that was sound at `time` and no later; ``{}`` in the note stands for it."""
        status: Status = "diverged" if reason is StopReason.BLOW_UP else "unresolved"
        note = note.replace("{}", f"{time:.6g}", 1)
        ill_posed |= reason is StopReason.ILL_POSED
        return cls(status, math.nextafter(time, math.inf), note, reason, ill_posed)


@dataclass(frozen=True)
class Effort:
    """A run's evaluations for one member, how many it would take to finish, and why it did not."""

    evaluations: int = 0
    needed: float = 0.0
    reasons: frozenset[StopReason] = frozenset()

    def __or__(self, other: Effort) -> Effort:
        return Effort(
            max(self.evaluations, other.evaluations),
            max(self.needed, other.needed),
            self.reasons | other.reasons,
        )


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

    @classmethod
    def joined(cls, parts: Sequence[Frames], axis: int, taken: np.ndarray) -> Frames:
        """The parts side by side along members (0) or frames (1), and of those the `taken`."""

        def join(each: list[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
            return {
                n: np.concatenate([e[n] for e in each], axis).take(taken, axis) for n in each[0]
            }

        companions = [part.companion for part in parts if part.companion is not None]
        return cls(join([part.values for part in parts]), join(companions) if companions else None)


class Engine(Protocol):
    """A batch of members on its way through time. It can be pickled and copied between calls."""

    @property
    def outcomes(self) -> Sequence[Outcome]:
        """One per member, for the frames returned so far."""

    @property
    def evaluations(self) -> int:
        """How often the right-hand side has been evaluated for one member."""

    def advance(self, times: np.ndarray, forcing: Window | None = None) -> Frames:
        """The solution at `times`, which increase from the last time reached, or repeat it.

        `forcing` holds the data that given fields and data-driven walls are taken from. It covers
        the last time reached through `times[-1]`, with a few frames more where the data has them.
        """
