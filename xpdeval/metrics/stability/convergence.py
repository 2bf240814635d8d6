"""Self-convergence: one problem solved on ever finer grids, or with ever shorter steps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xpdeval.numerics.grid import Grid
from xpdeval.numerics.initial.perturbation import nudged
from xpdeval.numerics.regrid import refined, regrid
from xpdeval.solvers.accuracy import sufficient
from xpdeval.solvers.ivp import IVP, State
from xpdeval.solvers.outcome import Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import solve
from xpdeval.study.case import Case
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.guessed_walls import stated_walls
from xpdeval.study.observations import Observations
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result
from xpdeval.study.trials import DataForcing, data_span, data_start, energy

_NEEDS = ("data", "equation")
# Differences below this many times the solver's tolerance are its own error in the other variable.
_FLOOR_IN_SPACE, _FLOOR_IN_TIME = 100.0, 3.0
# Above the floor, a change converges if it is this small and falls at this order.
_CLOSE, _LEAST_ORDER = 0.1, 0.4
_TURNOVERS, _FRAMES, _PERTURBATION = 3.0, 4, 1e-4
# In time: the steps of the first run, and the most halvings and evaluations.
_FIRST_STEPS, _MOST_HALVINGS, _EVALUATIONS = 8, 11, 40_000
# The coarsest grid holds the data to this share of its amplitude, and has this many points.
_BARELY, _FEWEST_POINTS = 0.03, 16
# By the number of dims: the finest grid as a multiple of the data's, and its most points in all.
_FINEST = {1: (16, 2**13), 2: (4, 2**18), 3: (2, 2**19)}


@register_metric(question="Q4", also=("Q2",), better="lower", per_field=False, needs=_NEEDS)
def conv_x(case: Case, *, horizon: float | None = None) -> Iterator[Result]:
    r"""Convergence as the grid is refined: the change at each doubling, its order, and a verdict.

    .. math:: d_n = \frac{\|u_n - u_{n/2}\|}{\|u_n\|}, \qquad p = \log_2 (d_{n/2} / d_n)

    The paper's (40). `conv_x[points=n]` is d, `conv_x[of=order]` is p, and `conv_x[of=converges]`
    is 1 or 0. The grids run from one that barely holds the data to the data's own, and beyond while
    d matters. The start is the data's plus a perturbation of 1e-4 at all wavelengths, without which
    an ill-posed equation could pass; one known to be ill-posed fails in any case. `horizon` is the
    duration, by default three of the data's turnover times, so that chaos does not hide the order.
    """
    runs, solver = _RefinementStudy(case, horizon), case.study.accuracy.tightest
    floor, loose = _FLOOR_IN_SPACE * solver.rtol, sufficient(solver, "convergence in space")
    if not case.data.grid.fourier or case.study.solver.stated:
        loose = solver
    last = runs.in_space(loose, floor)
    # Loose runs can show that a solution settles, but not that it fails to.
    if loose != solver and last.change > floor and not last.outcome.ill_posed:
        runs.in_space(solver, floor)
    return runs.results(floor)


@register_metric(question="Q4", better="lower", per_field=False, needs=_NEEDS)
def conv_t(case: Case, *, horizon: float | None = None) -> Iterator[Result]:
    r"""Convergence as the time step is halved: the change at each halving, its order, a verdict.

    .. math:: d_h = \frac{\|u_h - u_{2h}\|}{\|u_h\|}, \qquad p = \log_2 (d_{2h} / d_h)

    The paper's (41). `conv_t[dt=h]` is d, `conv_t[of=order]` is p, and `conv_t[of=converges]` is 1
    or 0. The scheme is the solver's; the steps begin at its `dt`, if it has one, and are halved
    until the order is steady. Converging does not mean converged: read d at the step that you use.
    `horizon` is as for `conv_x`.
    """
    runs, solver, grid = (
        _RefinementStudy(case, horizon),
        case.study.accuracy.tightest,
        case.data.grid,
    )
    floor, work = _FLOOR_IN_TIME * solver.rtol, 0.0
    longest = 2 * solver.dt if solver.dt else runs.duration / _FIRST_STEPS
    for halvings in range(_MOST_HALVINGS + 1):
        step = longest / 2**halvings
        level = runs.add(grid, replace(solver, dt=step), runs.start, step, {"dt": f"{step:.4g}"})
        work += level.evaluations * math.sqrt(max(1, grid.size / 1024))
        orders = [_order(*pair) for pair in pairwise(runs.levels[1:][-3:])]
        steady = len(orders) == 2 and min(orders) > _LEAST_ORDER and np.ptp(orders) < 0.5
        settled = level.change <= floor or (steady and level.change < _CLOSE)
        if settled or runs.hopeless or (halvings and work > _EVALUATIONS):
            break
    return runs.results(floor)


class _Level(NamedTuple):
    """One run. `spacing` is what is being refined, and `change` is from the run before.

    That is infinite if either run `stopped`, or if there is none before.
    """

    grid: Grid
    values: State
    spacing: float
    tags: dict[str, str]
    change: float
    stopped: bool
    outcome: Outcome
    evaluations: int

    @property
    def status(self) -> str:
        """That of a run which `stopped`: the solver's giving up is not the equation's fault."""
        gave_up = self.outcome.status == "unresolved" and not self.outcome.ill_posed
        return "unresolved" if gave_up else "diverged"


class _RefinementStudy:
    """Runs of a candidate from the data's first start, over `duration`."""

    def __init__(self, case: Case, duration: float | None) -> None:
        self.case, (self.first, last) = case, data_span(case.study)
        if duration is None:
            duration = min(last - self.first, _TURNOVERS * _turnover_time(case.data))
            if step := case.study.accuracy.tightest.dt:
                # Frames must fall on whole steps, or the steps would be shortened to reach them.
                whole = 2 * step * _FRAMES
                duration = whole * max(1, math.floor(duration / whole + 1e-9))
        elif not 0 < duration < math.inf:
            raise ValueError(f"horizon must be a positive duration, not {duration!r}.")
        self.duration, self.start = duration, data_start(case.study, case.equation)
        # The data's edges are only as smooth as its own sampling, which refining would expose.
        self.boundary = stated_walls(case.study)
        self.levels: list[_Level] = []

    @property
    def hopeless(self) -> bool:
        return len(self.levels) > 3 and self.levels[-1].outcome.ill_posed

    def add(
        self, grid: Grid, solver: Solver, start: State, spacing: float, tags: dict[str, str]
    ) -> _Level:
        study, equation = self.case.study, self.case.equation
        times = self.first + self.duration * np.arange(1, _FRAMES + 1) / _FRAMES
        forcing = DataForcing(study, adapt=lambda v: _keeping_sign(v, study.data.grid, grid))
        ivp = IVP(equation, grid, self.boundary, start, (self.first, float(times[-1])))
        run = solve(ivp, solver, record=forcing, stopwatch=study.stopwatch(equation))
        values, change = run.advance(times).values, math.inf
        stopped = not all(np.isfinite(array).all() for array in values.values())
        if self.levels and not stopped and not self.levels[-1].stopped:
            change = _change(self.levels[-1], values, grid)
        outcome = run.failure or Outcome()
        level = _Level(grid, values, spacing, tags, change, stopped, outcome, run.evaluations)
        self.levels.append(level)
        return level

    def in_space(self, solver: Solver, floor: float) -> _Level:
        """The last of a fresh series of runs, from the coarsest grid that holds the data."""
        data, self.levels, factor = self.case.data, [], self._coarsest()
        multiple, points = _FINEST[len(data.grid.axes)]
        room = 2.0 ** math.floor(math.log2(points / data.grid.size) / len(data.grid.axes))
        finest, solver = (
            max(min(multiple, room), 4 * factor, 1),
            replace(solver, modes=None, refine=1),
        )
        while True:
            grid = refined(data.grid, factor)
            start = {name: _perturbed(values, data, grid) for name, values in self.start.items()}
            tags = {"points": "x".join(map(str, grid.shape))}
            level = self.add(grid, solver, start, grid.axes[0].step, tags)
            settled = level.change <= floor
            if factor >= finest or (factor >= 1 and (settled or self.hopeless)):
                return level
            # Once it has settled, only short waves that grow can change it: go straight to them.
            factor = max(2 * factor, 1) if settled else 2 * factor

    def _coarsest(self) -> float:
        """The share of the data's points that still holds the data, half of them at most."""
        grid, frames, factor = self.case.data.grid, self.case.data.probe.runs.values, 0.5
        names = self.case.equation.variables
        states = [s for n in names for s in (np.nan_to_num(frames[n][:, -1]), self.start[n])]
        while min(grid.shape) * factor / 2 >= _FEWEST_POINTS:
            coarse = refined(grid, factor / 2)
            lost = [state - regrid(regrid(state, grid, coarse), coarse, grid) for state in states]
            if any(a.std() > _BARELY * b.std() for a, b in zip(lost, states, strict=True)):
                break
            factor /= 2
        return max(factor, 2.0 ** math.ceil(math.log2(_FEWEST_POINTS / 2 / min(grid.shape))))

    def results(self, floor: float) -> Iterator[Result]:
        for row in _results(self.levels[1:], floor):
            yield replace(row, note="; ".join(filter(None, [str(row.note), self.boundary.note])))


def _change(coarse: _Level, fine: State, grid: Grid) -> float:
    """Relative to the finer run's variation, or to its size where it hardly varies."""
    shares = []
    for name, values in fine.items():
        parts = values - regrid(coarse.values[name], coarse.grid, grid), values - values.mean()
        with np.errstate(over="ignore"):
            moved, varied, whole = (energy([part], grid).sum() for part in (*parts, values))
        shares.append(moved / max(varied, 1e-4 * whole) if moved else 0.0)
    return math.sqrt(np.nan_to_num(np.mean(shares), nan=math.inf))


def _perturbed(values: np.ndarray, data: Observations, grid: Grid) -> np.ndarray:
    """Plus as much of one fixed function, with three waves to an octave, as the grid can hold."""
    waves, ripple = np.unique(np.rint(2 ** np.arange(0, 16, 1 / 3))), np.zeros(())
    for index, axis in enumerate(grid.axes):
        phases = np.random.default_rng([data.options.seed, 40, index]).random(len(waves))
        cosines = np.cos(2 * np.pi * (np.outer(axis.fractions, waves) + phases))
        ripple = np.add.outer(ripple, cosines @ (waves**-1.5 * (waves < 0.4 * axis.size)))
    return nudged(_keeping_sign(values, data.grid, grid), ripple, grid, _PERTURBATION)


def _keeping_sign(values: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """An undershoot of our interpolation would make a law such as (u*u_x)_x ill-posed."""
    moved = regrid(values, source, target)
    one_signed = np.isrealobj(values) and values.min() * values.max() >= 0
    return np.copysign(moved, values.sum()) if one_signed else moved


def _turnover_time(data: Observations) -> float:
    """How long the data takes to change by as much as it varies."""
    probe, turnovers = data.probe, [math.inf]
    for name in data.field.evolving:
        changes = np.abs(np.diff(probe.runs.values[name], axis=1)) ** 2
        changes = changes[np.isfinite(changes)]
        if changes.size and (signal := changes.mean() - 2 * probe.noise[name] ** 2) > 0:
            turnovers.append(np.diff(probe.runs.times).mean() * probe.std[name] / signal**0.5)
    return float(min(turnovers))


def _order(coarse: _Level, fine: _Level) -> float:
    if not 0 < coarse.change < math.inf or not 0 < fine.change < math.inf:
        return math.nan
    return math.log(coarse.change / fine.change) / math.log(coarse.spacing / fine.spacing)


def _results(levels: list[_Level], floor: float) -> Iterator[Result]:
    finest = levels[-1]
    # That a run fails on too coarse a grid or step says nothing about the equation.
    while math.isfinite(finest.change) and not math.isfinite(levels[0].change):
        levels.pop(0)
    for level in levels:
        status, note = "ok", ""
        if level.stopped:
            status, note = level.status, level.outcome.note
        elif level.outcome.ill_posed or not math.isfinite(level.change):
            status, note = "unresolved", level.outcome.note or "a coarser run blew up"
        yield Result(level.change, math.nan, 0.0, status, note, level.tags)
    pairs = [(a, b) for a, b in pairwise(levels) if max(a.change, b.change) > floor]
    *_, before, order = (math.nan, math.nan, *(_order(*pair) for pair in pairs))
    within = "change is within the solver's tolerance"
    if finest.stopped:
        order, status, note = -math.inf, finest.status, finest.outcome.note
    elif math.isnan(order):
        exact = max(level.change for level in levels) <= floor
        status, note = "undefined", f"every {within}" if exact else "too few runs to compare"
    else:
        status, note = "ok", f"at least: the last {within}" * (pairs[-1][1].change <= floor)
    yield Result(order, abs(order - before), math.nan, status, note, {"of": "order"}, "higher")
    holds = finest.change <= floor or (finest.change < _CLOSE and order > _LEAST_ORDER)
    status = finest.status if finest.stopped else "ok"
    note = f"the last refinement changed the solution by {finest.change:.2g}"
    if finest.stopped or finest.outcome.ill_posed:
        holds, note = False, finest.outcome.note
    elif not holds and math.isnan(order):
        status, note = "unresolved", f"{note}, and there are too few runs to tell the trend"
    caveats = () if holds else (Caveat(Code.NOT_CONVERGENT),)
    yield Result(float(holds), 0.0, 1.0, status, note, {"of": "converges"}, "higher", caveats)
