"""Method switching: the choice of integrator that ``scheme="auto"`` makes as a run goes on.

Adams steps are by far the cheapest, unless the nonlinear term is stiff. Then their order falls,
and a sturdier integrator gets a trial; the one that covers more time for its cost stays. Without
BDF, Cahn-Hilliard costs up to 14 times as much, and a porous medium near zero runs out of budget.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xpdeval.solvers.spectral.adams import ExponentialAdams
from xpdeval.solvers.spectral.bdf import BDF
from xpdeval.solvers.spectral.integrator import Integrator
from xpdeval.solvers.spectral.problem import SpectralSystem
from xpdeval.solvers.spectral.runge_kutta import StepDoubling
from xpdeval.solvers.spectral.stiffness import stiff_operators, with_frozen

_LAP = 250
_LAPS_OF_A_TRIAL = 2
_LAPS_WORTH_SAVING = 8
_STRUGGLING_ORDER = 4
# Adams steps cannot keep a pace of this many times the stiffest time scale.
_HOPELESS = 3.0


@dataclass
class MethodSwitching:
    """`spacing` is that of the frames, and `longest` the longest step allowed."""

    spacing: float
    longest: float
    _lap_start: tuple[int, float] | None = None
    _laps: int = 0
    _patience: int = 1
    _pace_to_beat: float | None = None

    def chosen(self, integrator: Integrator, horizon: float) -> Integrator:
        """The integrator to go on with: this one, or its rival from the same state."""
        evaluations, time = self._lap_start = self._lap_start or (
            integrator.evaluations,
            integrator.time,
        )
        if integrator.evaluations - evaluations < _LAP:
            return integrator
        self._lap_start, self._laps = (integrator.evaluations, integrator.time), self._laps + 1
        pace = (integrator.time - time) / (integrator.evaluations - evaluations) / integrator.cost
        if self._pace_to_beat is not None:
            if self._laps < _LAPS_OF_A_TRIAL:
                return integrator
            lost, self._pace_to_beat = pace < self._pace_to_beat, None
            self._laps, self._patience = 0, 4 * self._patience
            return self._alternative(integrator) if lost else integrator
        thriving = isinstance(integrator, ExponentialAdams) and integrator.order > _STRUGGLING_ORDER
        # A rival gains most where the highest derivative has a varying coefficient.
        laps = _LAPS_WORTH_SAVING / (
            2 if stiff_operators(integrator.problem.splitting, False) else 1
        )
        nearly_done = horizon - integrator.time < laps * _LAP * pace
        if thriving or nearly_done or self._laps < self._patience:
            return integrator
        if (
            not isinstance(integrator, ExponentialAdams)
            and pace * _stiffness(integrator) > _HOPELESS
        ):
            return integrator
        self._laps, self._pace_to_beat = 0, pace
        return self._alternative(integrator)

    def _alternative(self, integrator: Integrator) -> Integrator:
        problem, state, time = integrator.problem, integrator.state, integrator.time
        other: Integrator
        if not isinstance(integrator, ExponentialAdams):
            other = ExponentialAdams(
                replace(problem, frozen={}), state, time, self.spacing, self.longest
            )
        elif _dissipates(stiff := with_frozen(problem, state, time, every=True)):
            other = BDF(stiff, state, time, integrator.step / 16, self.longest)
        else:
            stiff = with_frozen(problem, state, time)
            other = StepDoubling(stiff, state, time, "etdrk4", self.longest)
        other.evaluations = integrator.evaluations
        return other


def _stiffness(integrator: Integrator) -> float:
    """The fastest rate in N, among the modes where the linear part does not master it."""
    problem = integrator.problem
    if problem.shift is None or not problem.frozen:
        return 0.0
    rates = np.abs(problem.shift[:, 0])
    return float(rates[rates > np.abs(np.einsum("vvk->vk", problem.matrices))].max(initial=0))


def _dissipates(problem: SpectralSystem) -> bool:
    """Whether the finest mode decays faster than it turns, as the implicit formulas need."""
    shift = 0 if problem.shift is None else np.diag(problem.shift[:, 0, -1])
    rates = np.linalg.eigvals(np.nan_to_num(problem.matrices[..., -1] + shift))
    return bool((np.abs(rates.imag) <= np.abs(rates.real)).all())
