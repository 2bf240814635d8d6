"""The engine for fronts that border on zero, as in the porous-medium equation.

Fourier modes ripple ahead of such a front, where the equation is ill-posed or unstable.
Differences of fluxes leave what is empty exactly so, and move the front at the right speed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from xpdeval.numerics.system import first_order_system
from xpdeval.numerics.window import Window
from xpdeval.solvers.fronts.chebyshev import chebyshev_step, stages_for
from xpdeval.solvers.fronts.diffusion import DIP
from xpdeval.solvers.fronts.mesh import Mesh
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.outcome import Frames, Outcome, StopReason
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.given import GivenFields
from xpdeval.solvers.stopwatch import Stopwatch

# By the number of dims, the fewest points along an axis at the default tolerance.
_POINTS = {1: 1024, 2: 192, 3: 48}
# A step's error, as a share of the square of the mesh's spacing over its length.
_STEP_TOLERANCE = 10.0
_LONGEST_SHARE = 0.01
_MOST_STAGES = 200
_EVALUATIONS_PER_FRAME = 16
_PLAIN_POINTS = 4096
_UNRESOLVED_GAP = 0.05
_GROWN = 10.0
_COLLAPSE = 1e-10
_SAME_TIME = 0.02
_SOUND = Outcome(
    note="a front borders on zero, so the error exceeds rtol and values below zero do not diffuse"
)
_NOTES = {
    "blow-up": "the solution seems to blow up at t = {}, but two meshes disagree on it",
    "stall": "the solution cannot be continued past t = {}",
    "dip": "at t = {} a density goes below zero, where its diffusion has vanished",
    "budget": "the work budget ran out at t = {}; raise max_evaluations in the Solver",
}


@dataclass(eq=False)
class _Run:
    """One member on one mesh. Its steps adapt unless `dt` is set, and end at any `trouble`."""

    mesh: Mesh
    member: int
    state: np.ndarray
    allowed: float
    dt: float | None
    time: float = 0.0
    step: float = math.inf
    evaluations: int = 0
    trouble: str = ""

    def __post_init__(self) -> None:
        self._ceiling = _GROWN * np.abs(self.state).max()
        self._floors = [own.min() - DIP * own.max() for own in self.state[self.mesh.is_density]]

    def reach(self, target: float, longest: float) -> None:
        mesh, rates = self.mesh, partial(self.mesh.rates, member=self.member)
        tolerance = _STEP_TOLERANCE / min(mesh.shape) ** 2
        weight = math.sqrt(max(1, self.state.size / _PLAIN_POINTS))
        rate = rates(self.state, self.time)
        self.allowed += _EVALUATIONS_PER_FRAME * weight
        while self.time < target and not self.trouble:
            stiffness = mesh.stiffness(self.state, rate, self.time, self.member)
            if not math.isfinite(stiffness) or self.step < _COLLAPSE * (self.time or target):
                grown = np.abs(self.state).max() > self._ceiling
                self.trouble = "blow-up" if grown else "stall"
                return
            room = target - self.time
            h = min(self.step, longest, 0.5 * _MOST_STAGES**2 / (stiffness or 1e-300))
            if self.dt is not None:
                h = room / max(1, math.ceil(room / self.dt - 1e-3))
            h = room if room < 1.1 * h else h
            stages = stages_for(h, stiffness)
            if (self.evaluations + stages) * weight > self.allowed:
                self.trouble = "budget"
                return
            state, new_rate, error = chebyshev_step(rates, self.state, rate, self.time, h, stages)
            self.evaluations += stages + 1
            excess = _relative(error, np.abs(self.state) + np.abs(state)) / (tolerance / 2)
            factor = min(max(0.8 * (excess + 1e-9) ** (-1 / 3), 0.1), 5) if excess >= 0 else 0.1
            if self.dt is None:
                self.step = max(h * factor, self.step if h == room and factor > 1 else 0)
            if excess <= 1 or self.dt is not None:
                self.state, rate = state, new_rate
                self.time = target if h == room else self.time + h
                if any(map(np.less, map(np.min, state[mesh.is_density]), self._floors)):
                    self.trouble = "dip"


class FrontEngine:
    """An `Engine` whose companion has half the points, and joins the start's by straight lines."""

    def __init__(
        self,
        ivp: IVP,
        densities: tuple[str, ...],
        solver: Solver,
        stopwatch: Stopwatch,
        *,
        companion: bool,
    ):
        system, grid, start = first_order_system(ivp.equation.laws), ivp.grid, ivp.start
        (t0, horizon), drive, self._stopwatch = ivp.span, ivp.forcing, stopwatch
        self._system, self._t0, self._companion = system, t0, companion
        self._longest = _LONGEST_SHARE * (horizon - t0) or math.inf
        self._given = GivenFields(system.given, Basis.of(grid, real=True), t0)
        self._given.load(drive)
        points = _points(grid.shape, solver)
        fine, coarse = (
            Mesh(system, densities, grid, shape, self._given, t0)
            for shape in (points, tuple(max(2, n // 2) for n in points))
        )
        allowed = solver.max_evaluations
        self._starts = [
            np.stack([values[name] for name in system.variables], axis=1).astype(float)
            for values in (start, {**start, **(ivp.perturbed or {})})
        ]
        self._pairs = [
            [
                _Run(fine, member, fine.from_data(own, smooth=True), allowed, solver.dt),
                _Run(coarse, member, coarse.from_data(other, smooth=False), allowed, None),
            ]
            for member, (own, other) in enumerate(zip(*self._starts, strict=True))
        ]
        self.outcomes: Sequence[Outcome] = [_SOUND] * len(self._pairs)

    @property
    def evaluations(self) -> int:
        return max(run.evaluations for run, _ in self._pairs)

    def advance(self, times: np.ndarray, drive: Window | None = None) -> Frames:
        self._given.load(drive)
        members, fields, *space = self._starts[0].shape
        values = np.full((2, fields, members, len(times), *space), np.nan)
        outcomes = list(self.outcomes)
        for member, pair in enumerate(self._pairs):
            for index, time in enumerate((np.asarray(times, float) - self._t0).tolist()):
                self._stopwatch.check()
                frames = values[:, :, member, index]
                if time <= 0:
                    frames[:] = [start[member] for start in self._starts]
                    continue
                with np.errstate(all="ignore"):
                    outcome = self._frame(pair, time, frames)
                if outcome.status == "diverged" or outcomes[member].status == "ok":
                    outcomes[member] = outcome
        self.outcomes = outcomes
        own, other = (dict(zip(self._system.fields, part, strict=True)) for part in values)
        return Frames(own, other if self._companion else None)

    def _frame(self, pair: list[_Run], time: float, frames: np.ndarray) -> Outcome:
        """Write both runs' frames at this time, and say how far they can be trusted."""
        run, check = pair
        for own, frame in zip(pair, frames, strict=True):
            own.reach(time, self._longest)
            if not own.trouble:
                frame[:] = own.mesh.to_data(own.state)
        if run.trouble == "blow-up":
            check.reach((1 + _SAME_TIME) * run.time, self._longest)
            if check.trouble == "blow-up" and check.time > (1 - _SAME_TIME) * run.time:
                return Outcome.after(
                    self._t0 + run.time, StopReason.BLOW_UP, "the solution blows up at t = {}"
                )
        if failed := next((own for own in pair if own.trouble), None):
            return Outcome.after(
                self._t0 + failed.time,
                StopReason.BUDGET if failed.trouble == "budget" else StopReason.SINGULAR,
                _NOTES[failed.trouble],
            )
        start, other = (starts[run.member] for starts in self._starts)
        allowed = _UNRESOLVED_GAP + 3 * _relative(start - other, start)
        if not _relative(frames[0] - frames[1], frames[0]) <= allowed:
            points = " × ".join(map(str, run.mesh.shape))
            note = f"by t = {{}} the front is too sharp for the start's grid or {points} points"
            return Outcome.after(self._t0 + time * (1 - 1e-9), StopReason.RESOLUTION, note)
        return _SOUND


def _points(shape: tuple[int, ...], solver: Solver) -> tuple[int, ...]:
    """A front converges too slowly to meet `rtol`, which only makes the mesh finer or coarser."""
    usual, fineness = _POINTS[len(shape)], min((Solver.rtol / solver.rtol) ** 0.25, 4)
    least = usual * fineness ** (1 / len(shape))
    return tuple(solver.points(n) or n * max(math.ceil(least / n), 1 + (n < usual)) for n in shape)


def _relative(difference: np.ndarray, state: np.ndarray) -> float:
    """The largest ratio of norms among the variables; NaN if any value is."""
    gaps, sizes = (np.linalg.norm(a.reshape(len(a), -1), axis=1) for a in (difference, state))
    return float((gaps / np.maximum(sizes, 1e-6 * sizes.max() + 1e-300)).max())
