"""The work budget: when to give up on a run."""

from __future__ import annotations

from dataclasses import dataclass

BUDGET_NOTE = "the work budget ran out at t = {}; raise max_evaluations or rtol in the Solver"
_EVALUATIONS_PER_FRAME = 16
_MOST_FRAMES = 1e7
_LAPS = 32
# A pace that has improved by this factor in a lap is that of a stiff start, which eases off.
_EASING = 1.3


def frame_allowance(frames: float) -> float:
    return _EVALUATIONS_PER_FRAME * min(frames, _MOST_FRAMES)


@dataclass
class WorkBudget:
    """Evaluations of the right-hand side for one member; `spent` counts large ones for more.

    A `patient` run may yet change its method or its modes, so its pace may always improve.
    """

    allowed: float
    patient: bool = False
    spent: float = 0.0
    evaluations: float = 0.0
    lap: tuple[float, float, float] | None = None  # What was spent, when, and the pace before.

    def charge(self, evaluations: float, weight: float) -> None:
        self.evaluations += evaluations
        self.spent += weight * evaluations

    def is_hopeless(self, time: float, horizon: float) -> bool:
        """Whether at the present pace the budget is too short."""
        spent_then, time_then, before = self.lap = self.lap or (self.spent, time, 0.0)
        if self.spent - spent_then <= self.allowed / _LAPS:
            return False
        pace = (time - time_then) / (self.spent - spent_then)
        self.lap = self.spent, time, pace
        # While the pace may improve, the less has been spent, the worse the outlook must be.
        slack = self.allowed / self.spent if self.patient or pace > _EASING * before else 1.0
        return horizon - time > slack * self.allowed * pace
