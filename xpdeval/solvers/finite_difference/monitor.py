"""Watching a batch on its mesh: how well it is resolved, and when a member has to stop."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from xpdeval.equation.terms import Sum
from xpdeval.numerics.mesh import spreads, unresolved_part
from xpdeval.solvers.blow_up import LIMITS, BlowUpDetector, GridSnapshot, has_collapsed
from xpdeval.solvers.budget import WorkBudget
from xpdeval.solvers.finite_difference.rates import Instant, ODESystem
from xpdeval.solvers.outcome import StopReason
from xpdeval.solvers.scales import ErrorScales


@dataclass(frozen=True)
class _Signs:
    # What has grown as much as an ill-posed run may, and is this much of a sawtooth, is lost.
    sawtooth: float = 0.3
    # A change is at the mesh's own scale if its fourth differences are this share of a sawtooth's:
    # that is a wave of seven cells, or a spike at a wall.
    mesh_scale: float = 0.03
    # The growth up to which a state serves as the calm one that a doubling is compared with.
    calm: float = 1.3
    attempts_in_a_lap: int = 8
    # A mesh need not follow what is left of a wave that has gone out of the box.
    faintest: float = 0.03


_SIGNS = _Signs()


@dataclass(frozen=True, eq=False)
class Stop:
    """These `members` cannot go on from `time`."""

    reason: StopReason
    time: float
    members: np.ndarray


class Monitor:
    """A blow-up is the equation's only if it began smoothly. Growth at the mesh's scale is not."""

    def __init__(
        self,
        start: Instant,
        detector: BlowUpDetector,
        span: tuple[float, float],
        work: WorkBudget,
        tolerance: float,
    ) -> None:
        self._system, self._rates, self._span, self._work = start.system, start.rates, span, work
        self.detector, self._tolerance, y = detector, tolerance, start.y
        self._calm, self._growth = y, self._growths(y)
        self._doubled, self._ragged = self._growth.max(axis=1) > 2, np.zeros(y.shape[1], bool)
        self._attempts, self._lap = 0, (float(start.t[0]), y, work.spent, 0.0)
        work.lap = None

    def overflowed(self, states: np.ndarray) -> np.ndarray:
        """By time and member."""
        peaks = np.abs(states[..., : self._rates.unknowns]).max(axis=(2, 3))
        return ~(peaks < self.detector.ceilings)

    def after_step(self, t: float, y: np.ndarray, due: float) -> Stop | None:
        """A blow-up that is certain to come before the next frame is `due` is not followed."""
        self._growth, first = self._growths(y), self._span[0]
        growth = self._growth.max(axis=1)
        if growth.max() < _SIGNS.calm:
            self._calm = y
            return None
        self._calm = np.where((growth < _SIGNS.calm)[:, None, None], y, self._calm)
        if (doubling := (growth > 2) & ~self._doubled).any():
            self._doubled |= doubling
            fine = self._fineness(y - self._calm) > _SIGNS.mesh_scale
            self._ragged |= doubling & fine & (not self.detector.ill_posed)
        lost = self.overflowed(y)[0]
        if (suspect := growth > LIMITS.ill_posed_growth).any():
            lost |= suspect & (self._fineness(y) > _SIGNS.sawtooth)
        if lost.any():
            return self._runaway(t, lost)
        look = partial(_snapshot, self._system, t, y)
        ends = first + self.detector.ends(t - first, self._growth[:, 0] * ~self._ragged, look)
        return (
            Stop(StopReason.BLOW_UP, ends.min(), ends == ends.min()) if ends.min() < due else None
        )

    def after_attempt(
        self, t: float, y: np.ndarray, step: float, errors: np.ndarray
    ) -> Stop | None:
        """`step` is the next to be tried, and `errors` are each member's in the last."""
        (first, last), work = self._span, self._work
        elapsed = max(t - first, 1e-9 * (last - first))
        # The time of a blow-up need be no more exact than the run is.
        if has_collapsed(step, elapsed, self._growth.max(), self._tolerance**2) or t + step == t:
            return self.collapse(t, errors)
        blowing_up = self._doubled & ~self._ragged
        hopeless = work.is_hopeless(t, last) and not (blowing_up & _limiting(errors)).any()
        if hopeless or work.spent > work.allowed:
            return Stop(StopReason.BUDGET, t, _limiting(errors))
        self._attempts += 1
        if self._attempts % _SIGNS.attempts_in_a_lap:
            return None
        # Ripples on the mesh can bring the steps ever nearer to a standstill, without reaching it.
        then, before, spent, stride = self._lap
        self._lap = t, y, work.spent, t - then
        if t - then > stride or (work.spent - spent) * (last - t) < work.allowed * (t - then):
            return None
        lost = _limiting(errors) & ~blowing_up & (self._fineness(y - before) > _SIGNS.mesh_scale)
        return Stop(StopReason.RESOLUTION, t, lost) if lost.any() else None

    def collapse(self, t: float, errors: np.ndarray) -> Stop:
        members = _limiting(errors)
        grown = members & (self._growth.max(axis=1) > LIMITS.grown)
        return self._runaway(t, grown) if grown.any() else Stop(StopReason.BREAKDOWN, t, members)

    def _runaway(self, t: float, members: np.ndarray) -> Stop:
        # It may be the companion alone that runs away.
        if (sure := members & ~self._ragged & (self._growth[:, 0] > LIMITS.grown / 2)).any():
            return Stop(StopReason.BLOW_UP, t, sure)
        return Stop(StopReason.RESOLUTION, t, members)

    def _growths(self, y: np.ndarray) -> np.ndarray:
        """By member and copy, how many times its first size the largest value is."""
        return np.abs(y[0, ..., : self._rates.unknowns]).max(axis=-1) / self.detector.first[:, None]

    def _fineness(self, y: np.ndarray) -> np.ndarray:
        """By member: 1 for a sawtooth anywhere, and near 0 for what the mesh resolves."""
        rates, layout, members = self._rates, self._rates.layout, y.shape[1]
        found = np.zeros(members)
        for field in layout.shapes:
            flat = y[0, ..., rates.parts[field]]
            own, largest = layout.boxed(field, flat), np.abs(flat).max(axis=(1, 2))
            for position in np.flatnonzero(layout.plan.cells):
                fourth = np.diff(own, 4, axis=2 + position).reshape(members, -1)
                found = np.fmax(found, np.fmax.reduce(np.abs(fourth), axis=1) / 16 / largest)
        return found


def relative(part: np.ndarray, values: np.ndarray, peak: np.ndarray) -> np.ndarray:
    """By time and member, the size of a part of a field whose variation has been up to `peak`."""
    part, values = (each.reshape(*each.shape[:2], -1) for each in (part, values))
    return rms(part) / np.maximum(spreads(values), _SIGNS.faintest * peak)


def unresolved_shares(instant: Instant, scales: ErrorScales) -> np.ndarray:
    """By time, member and axis, the share of the fields that the mesh does not resolve."""
    layout = instant.rates.layout
    shares = np.zeros((*instant.y.shape[:2], layout.rank))
    for field, peak in zip(layout.lines, scales.peaks, strict=False):
        nodal = instant.nodal(field)[:, :, 0]
        for at in np.flatnonzero(layout.plan.cells).tolist():
            part = unresolved_part(layout.solved(nodal), layout.mesh.axes[at], 2 + at)
            part[np.isnan(part)] = 0.0
            shares[..., at] = np.fmax(shares[..., at], relative(part, nodal, peak))
    return shares


def rms(values: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    return np.sqrt(np.vecdot(values, values).real / values.shape[-1])


def _snapshot(system: ODESystem, t: float, y: np.ndarray) -> GridSnapshot:
    instant, parts = system.at(t, y), list(system.rates.parts.items())

    def part(number: int, terms: Sum) -> np.ndarray:
        name, own = parts[number]
        return np.broadcast_to(instant.value(name, terms), y[..., own].shape)[0, :, 0]

    return GridSnapshot(y[0, :, 0], instant.derivative()[0, :, 0], part)


def _limiting(errors: np.ndarray) -> np.ndarray:
    broken = ~np.isfinite(errors)
    return broken if broken.any() else errors >= 0.1 * errors.max()
