"""When a member has to stop: it blows up, the mesh loses it, or its budget runs out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from xpdeval.solvers.finite_difference.rates import Rates

Cause = Literal["blow-up", "ragged", "stall", "budget"]


@dataclass(frozen=True)
class _Signs:
    overflow: float = 1e100
    # An ill-posed run that grows this much has blown up, and so has any that is a sawtooth by then.
    suspect_growth: float = 1e4
    sawtooth: float = 0.3
    # A step this small beside the time gone means a singularity; the second after a great growth.
    collapsed_step: tuple[float, float] = (1e-12, 1e-8)
    great_growth: float = 1e6
    # A collapse after this growth is a blow-up. Under exp(u) a field gets no further than about 25.
    grown: float = 8.0
    # A change is at the mesh's own scale if its fourth differences are this share of a sawtooth's:
    # that is a wave of seven cells, or a spike at a wall.
    mesh_scale: float = 0.03
    # The growth up to which a state serves as the calm one that a doubling is compared with.
    calm: float = 1.3
    attempts_in_a_lap: int = 8
    laps_in_a_budget: int = 25
    # A run whose pace has not improved by the first factor stops if it needs the second in budgets.
    easing: float = 1.3
    slack: float = 1.0


_SIGNS = _Signs()


@dataclass(frozen=True, eq=False)
class Stop:
    """These `members` cannot go on from `time`."""

    cause: Cause
    time: float
    members: np.ndarray


@dataclass
class Work:
    """Evaluations of the rates for one member; `spent` counts those on large meshes for more."""

    allowed: float
    spent: float = 0.0
    evaluations: float = 0.0
    lap: tuple[float, float, float] | None = None  # What was spent, when, and the pace before.

    def is_hopeless(self, time: float, horizon: float) -> bool:
        """Whether at the present pace the budget is far too short."""
        spent_then, time_then, before = self.lap = self.lap or (self.spent, time, 0.0)
        if self.spent - spent_then < self.allowed / _SIGNS.laps_in_a_budget:
            return False
        pace = (time - time_then) / (self.spent - spent_then)
        self.lap = self.spent, time, pace
        # Stiff starts ease off, so while the pace improves, the outlook must be far worse.
        slack = self.allowed / self.spent if pace > _SIGNS.easing * before else _SIGNS.slack
        return horizon - time > slack * self.allowed * pace


class Monitor:
    """Watches a batch whose members began no larger than `first`.

    A blow-up is the equation's only if it began smoothly. Growth at the mesh's own scale is not.
    """

    def __init__(
        self,
        rates: Rates,
        start: tuple[float, np.ndarray],
        first: np.ndarray,
        span: tuple[float, float],
        work: Work,
        *,
        tolerance: float,
        ill_posed: bool,
    ) -> None:
        self._rates, self._first, self._span, self._work = rates, first, span, work
        self._tolerance, self._ill_posed, (t, y) = tolerance, ill_posed, start
        most = _SIGNS.suspect_growth if ill_posed else math.inf
        self._ceilings = np.minimum(most * first, _SIGNS.overflow)
        self._calm, self._growth = y, self._growths(y)
        self._doubled, self._ragged = self._growth.max(axis=1) > 2, np.zeros(len(first), bool)
        self._attempts, self._lap = 0, (t, y, work.spent, 0.0)
        work.lap = None

    def overflowed(self, states: np.ndarray) -> np.ndarray:
        """By time and member."""
        return ~(np.abs(states[..., : self._rates.unknowns]).max(axis=(2, 3)) < self._ceilings)

    def after_step(self, t: float, y: np.ndarray) -> Stop | None:
        self._growth = self._growths(y)
        growth = self._growth.max(axis=1)
        if growth.max() < _SIGNS.calm:
            self._calm = y
            return None
        self._calm = np.where((growth < _SIGNS.calm)[:, None, None], y, self._calm)
        if (doubling := (growth > 2) & ~self._doubled).any():
            self._doubled |= doubling
            self._ragged |= doubling & (self._fineness(y - self._calm) > _SIGNS.mesh_scale)
        lost = ~(growth * self._first < self._ceilings)
        if (suspect := growth > _SIGNS.suspect_growth).any():
            lost |= suspect & (self._fineness(y) > _SIGNS.sawtooth)
        return self._runaway(t, lost) if lost.any() else None

    def after_attempt(
        self, t: float, y: np.ndarray, step: float, errors: np.ndarray
    ) -> Stop | None:
        """`step` is the next to be tried, and `errors` are each member's in the last."""
        first, last = self._span
        elapsed = max(t - first, 1e-9 * (last - first))
        growth, collapsed = self._growth.max(), _SIGNS.collapsed_step[0]
        if growth > _SIGNS.grown:
            # The time of a blow-up need be no more exact than the run is.
            collapsed = max(
                _SIGNS.collapsed_step[int(growth > _SIGNS.great_growth)], self._tolerance**2
            )
        if step < collapsed * elapsed or t + step == t:
            return self.collapse(t, errors)
        blowing_up = self._doubled & (self._ill_posed | ~self._ragged)
        hopeless = self._work.is_hopeless(t, last) and not (blowing_up & _limiting(errors)).any()
        if hopeless or self._work.spent > self._work.allowed:
            return Stop("budget", t, _limiting(errors))
        self._attempts += 1
        if self._attempts % _SIGNS.attempts_in_a_lap:
            return None
        # Ripples on the mesh can bring the steps ever nearer to a standstill, without reaching it.
        (then, before, spent, stride), work = self._lap, self._work
        self._lap = t, y, work.spent, t - then
        if t - then > stride or (work.spent - spent) * (last - t) < work.allowed * (t - then):
            return None
        lost = _limiting(errors) & ~blowing_up & (self._fineness(y - before) > _SIGNS.mesh_scale)
        return Stop("ragged", t, lost) if lost.any() else None

    def collapse(self, t: float, errors: np.ndarray) -> Stop:
        members = _limiting(errors)
        grown = members & (self._growth.max(axis=1) > _SIGNS.grown)
        return self._runaway(t, grown) if grown.any() else Stop("stall", t, members)

    def _runaway(self, t: float, members: np.ndarray) -> Stop:
        # It may be the companion alone that runs away.
        sure = members & (self._ill_posed | ~self._ragged) & (self._growth[:, 0] > _SIGNS.grown / 2)
        return Stop("blow-up", t, sure) if sure.any() else Stop("ragged", t, members)

    def _growths(self, y: np.ndarray) -> np.ndarray:
        """By member and copy, how many times its first size the largest value is."""
        return np.abs(y[0, ..., : self._rates.unknowns]).max(axis=-1) / self._first[:, None]

    def _fineness(self, y: np.ndarray) -> np.ndarray:
        """By member: 1 for a sawtooth anywhere, and near 0 for what the mesh resolves."""
        rates, layout, members = self._rates, self._rates.layout, y.shape[1]
        found = np.zeros(members)
        for field, shape in layout.shapes.items():
            own = y[0, ..., rates.parts[field]].reshape(members, -1, *shape)
            for position in np.flatnonzero(layout.plan.cells):
                fourth = np.diff(own, 4, axis=2 + position).reshape(members, -1)
                largest = np.abs(own).reshape(members, -1).max(axis=1)
                found = np.fmax(found, np.abs(fourth).max(axis=1) / 16 / largest)
        return found


def _limiting(errors: np.ndarray) -> np.ndarray:
    broken = ~np.isfinite(errors)
    return broken if broken.any() else errors >= 0.1 * errors.max()
