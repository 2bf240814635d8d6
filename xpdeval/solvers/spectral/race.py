"""The choice of stepper that ``scheme="auto"`` makes as a run goes on.

Adams steps are by far the cheapest, unless the rest of the rates is stiff beside the linear part.
Then their order falls, and a sturdier stepper gets a trial; the one that covers more time stays.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xpdeval.solvers.spectral.adams import Adams
from xpdeval.solvers.spectral.implicit import BackwardSteps
from xpdeval.solvers.spectral.problem import Problem
from xpdeval.solvers.spectral.runge_kutta import DoubledSteps
from xpdeval.solvers.spectral.stepper import Stepper
from xpdeval.solvers.spectral.stiffness import stiff_operators, with_frozen

_LAP = 250
_LAPS_OF_A_TRIAL = 2
_LAPS_WORTH_SAVING = 8
_STRUGGLING_ORDER = 4
# Adams steps cannot keep a pace of this many times the stiffest time scale.
_HOPELESS = 3.0


@dataclass
class Race:
    """`spacing` is that of the frames, and `longest` the longest step allowed."""

    spacing: float
    longest: float
    _lap_start: tuple[int, float] | None = None
    _laps: int = 0
    _patience: int = 1
    _pace_to_beat: float | None = None

    def leader(self, stepper: Stepper, horizon: float) -> Stepper:
        """The stepper to go on with: this one, or its rival from the same state."""
        evaluations, time = self._lap_start = self._lap_start or (stepper.evaluations, stepper.time)
        if stepper.evaluations - evaluations < _LAP:
            return stepper
        self._lap_start, self._laps = (stepper.evaluations, stepper.time), self._laps + 1
        pace = (stepper.time - time) / (stepper.evaluations - evaluations) / stepper.cost
        if self._pace_to_beat is not None:
            if self._laps < _LAPS_OF_A_TRIAL:
                return stepper
            lost, self._pace_to_beat = pace < self._pace_to_beat, None
            self._laps, self._patience = 0, 4 * self._patience
            return self._rival(stepper) if lost else stepper
        thriving = isinstance(stepper, Adams) and stepper.order > _STRUGGLING_ORDER
        # A rival gains most where the highest derivative has a varying coefficient.
        laps = _LAPS_WORTH_SAVING / (2 if stiff_operators(stepper.problem.splitting, False) else 1)
        nearly_done = horizon - stepper.time < laps * _LAP * pace
        if thriving or nearly_done or self._laps < self._patience:
            return stepper
        if not isinstance(stepper, Adams) and pace * _stiffness(stepper) > _HOPELESS:
            return stepper
        self._laps, self._pace_to_beat = 0, pace
        return self._rival(stepper)

    def _rival(self, stepper: Stepper) -> Stepper:
        problem, state, time = stepper.problem, stepper.state, stepper.time
        rival: Stepper
        if not isinstance(stepper, Adams):
            rival = Adams(replace(problem, frozen={}), state, time, self.spacing, self.longest)
        elif _dissipates(stiff := with_frozen(problem, state, time, every=True)):
            rival = BackwardSteps(stiff, state, time, stepper.step / 16, self.longest)
        else:
            stiff = with_frozen(problem, state, time)
            rival = DoubledSteps(stiff, state, time, "etdrk4", self.longest)
        rival.evaluations = stepper.evaluations
        return rival


def _stiffness(stepper: Stepper) -> float:
    """The fastest rate in the rest, among the modes where the linear part does not master it."""
    problem = stepper.problem
    if problem.shift is None or not problem.frozen:
        return 0.0
    rates = np.abs(problem.shift[:, 0])
    return float(rates[rates > np.abs(np.einsum("vvk->vk", problem.matrices))].max(initial=0))


def _dissipates(problem: Problem) -> bool:
    """Whether the finest mode decays faster than it turns, as the implicit formulas need."""
    shift = 0 if problem.shift is None else np.diag(problem.shift[:, 0, -1])
    rates = np.linalg.eigvals(np.nan_to_num(problem.matrices[..., -1] + shift))
    return bool((np.abs(rates.imag) <= np.abs(rates.real)).all())
