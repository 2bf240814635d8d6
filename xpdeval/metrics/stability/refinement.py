"""One problem, solved at one fixed resolution or step after another."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.nudging import nudged
from xpdeval.numerics.regrid import refined, regrid
from xpdeval.solvers.ivp import IVP, State
from xpdeval.solvers.outcome import Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import solve
from xpdeval.study.case import Case
from xpdeval.study.guessed_walls import stated_walls
from xpdeval.study.study import Study
from xpdeval.study.trials import DataForcing, data_span, data_start, energy

_TURNOVERS = 3.0
_FRAMES = 4
_PERTURBATION = 1e-4
_WAVES_PER_OCTAVE = 3
# The coarsest grid holds the data to this share of its amplitude.
_BARELY = 0.03
_FEWEST_POINTS = 16
# By the number of dims: the finest grid as a multiple of the data's, and its most points in all.
_FINEST = {1: (16, 2**13), 2: (4, 2**18), 3: (2, 2**19)}
_EVALUATIONS = 40_000


@dataclass(frozen=True, eq=False)
class Level:
    """A run's frames on its own grid. `spacing` is what is being refined."""

    grid: Grid
    spacing: float
    values: State
    outcome: Outcome

    @property
    def note(self) -> str:
        return self.outcome.note

    @property
    def status(self) -> str:
        """That of a run which `stopped`: the solver's giving up is not the equation's fault."""
        gave_up = self.outcome.status == "unresolved" and not self.ill_posed
        return "unresolved" if gave_up else "diverged"

    @cached_property
    def stopped(self) -> bool:
        return not all(np.isfinite(array).all() for array in self.values.values())

    @property
    def ill_posed(self) -> bool:
        return "ill-posed" in self.note


def difference(coarse: Level, fine: Level) -> float:
    """Relative to the finer run's variation, or to its size where it hardly varies."""
    if coarse.stopped or fine.stopped:
        return math.inf
    shares = []
    for name, values in fine.values.items():
        change = values - regrid(coarse.values[name], coarse.grid, fine.grid)
        with np.errstate(over="ignore"):
            moved, varied, whole = (
                energy([array], fine.grid).sum()
                for array in (change, values - values.mean(), values)
            )
        shares.append(moved / max(varied, 1e-4 * whole) if moved else 0.0)
    return math.sqrt(np.nan_to_num(np.mean(shares), nan=math.inf))


class Refinement:
    """A candidate from the data's first start, over `duration`."""

    def __init__(self, case: Case, duration: float | None) -> None:
        self._study, self._equation = case.study, case.equation
        first, last = data_span(case.study)
        if duration is None:
            duration = min(last - first, _TURNOVERS * _turnover_time(case.study))
            if step := case.study.accuracy.tightest.dt:
                # Frames must fall on whole steps, or the steps would be shortened to reach them.
                whole = 2 * step * _FRAMES
                duration = whole * max(1, math.floor(duration / whole + 1e-9))
        elif not 0 < duration < math.inf:
            raise ValueError(f"horizon must be a positive duration, not {duration!r}.")
        self.duration = duration
        self._times = first + duration * np.arange(_FRAMES + 1) / _FRAMES
        self._start = data_start(case.study, case.equation)
        # The data's edges are only as smooth as its own sampling, which refining would expose.
        self.boundary = stated_walls(case.study)
        self._evaluations = 0

    @property
    def spent(self) -> bool:
        return (
            self._evaluations * math.sqrt(max(1, self._study.data.grid.size / 1024)) > _EVALUATIONS
        )

    @property
    def coarsest_factor(self) -> float:
        """The share of the data's points that still holds the data, half of them at most."""
        grid, factor = self._study.data.grid, 0.5
        runs = self._study.data.probe.runs.values
        states = [np.nan_to_num(runs[name][:, -1]) for name in self._equation.variables]
        states += [self._start[name] for name in self._equation.variables]
        while min(grid.shape) * factor / 2 >= _FEWEST_POINTS:
            coarse = refined(grid, factor / 2)
            lost = [state - regrid(regrid(state, grid, coarse), coarse, grid) for state in states]
            if any(a.std() > _BARELY * b.std() for a, b in zip(lost, states, strict=True)):
                break
            factor /= 2
        return max(factor, 2.0 ** math.ceil(math.log2(_FEWEST_POINTS / 2 / min(grid.shape))))

    @property
    def finest_factor(self) -> float:
        grid = self._study.data.grid
        multiple, points = _FINEST[len(grid.axes)]
        room = 2.0 ** math.floor(math.log2(points / grid.size) / len(grid.axes))
        return max(min(multiple, room), 4 * self.coarsest_factor, 1)

    def in_space(self, factor: float, solver: Solver) -> Level:
        study = self._study
        grid = refined(study.data.grid, factor)
        ripples = [
            _ripple(axis, np.random.default_rng([study.options.seed, 40, index]))
            for index, axis in enumerate(grid.axes)
        ]
        ripple = np.sum(np.broadcast_arrays(*np.ix_(*ripples)), axis=0)
        start = {}
        for name, values in self._start.items():
            moved = signed = regrid(values, study.data.grid, grid)
            if np.isrealobj(values) and values.min() * values.max() >= 0:
                # Or an undershoot on one grid would give it another perturbation than the next.
                signed = np.copysign(moved, values.sum())
            start[name] = nudged(signed, ripple, grid, _PERTURBATION) + (moved - signed)
        solver = replace(solver, modes=None, refine=1)
        return self._run(grid, solver, start, grid.axes[0].step)

    def in_time(self, step: float) -> Level:
        return self._run(
            self._study.data.grid,
            replace(self._study.accuracy.tightest, dt=step),
            self._start,
            step,
        )

    def _run(self, grid: Grid, solver: Solver, start: State, spacing: float) -> Level:
        study, times = self._study, self._times
        data = DataForcing(study, adapt=lambda values: regrid(values, study.data.grid, grid))
        span = (float(times[0]), float(times[-1]))
        ivp = IVP(self._equation, grid, self.boundary, start, span)
        trial = solve(ivp, solver, record=data, stopwatch=study.stopwatch(self._equation))
        values = trial.advance(times[1:]).values
        self._evaluations += trial.evaluations
        return Level(grid, spacing, values, trial.failure or Outcome())


def _ripple(axis: Axis, rng: np.random.Generator) -> np.ndarray:
    """As much of one fixed function, with waves in every octave, as the axis can hold."""
    waves = np.unique(np.rint(2 ** np.arange(0, 16, 1 / _WAVES_PER_OCTAVE)))
    phases = rng.random(len(waves))
    held = waves < 0.4 * axis.size
    turns = np.outer(axis.fractions, waves[held]) + phases[held]
    return np.cos(2 * np.pi * turns) @ waves[held] ** -1.5


def _turnover_time(study: Study) -> float:
    """How long the data takes to change by as much as it varies."""
    probe, turnovers = study.data.probe, [math.inf]
    steps = np.diff(probe.runs.times, axis=1).mean()
    for name in study.data.field.evolving:
        changes = np.abs(np.diff(probe.runs.values[name], axis=1)) ** 2
        changes = changes[np.isfinite(changes)]
        signal = changes.mean() - 2 * probe.noise[name] ** 2 if changes.size else 0.0
        if signal > 0:
            turnovers.append(steps * probe.std[name] / math.sqrt(signal))
    return float(min(turnovers))
