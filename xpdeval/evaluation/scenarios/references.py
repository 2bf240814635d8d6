"""The trajectories that candidates are held against: a true equation's, or none."""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpdeval.equation import Equation
from xpdeval.evaluation.scenarios.families import random_modes
from xpdeval.evaluation.scenarios.scenario import Scenario, Starts
from xpdeval.fields.field import Field
from xpdeval.numerics.nudging import nudged
from xpdeval.numerics.window import Window
from xpdeval.simulation.simulation import Simulation
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.outcome import Frames, Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import Integration, solve
from xpdeval.solvers.stopwatch import Stopwatch
from xpdeval.study.study import Study

Arrays = dict[str, np.ndarray]

_MOST_BYTES_IN_MEMORY = 2**28
_BATCH_POINTS = 2**16
_BLOCK_POINTS = 2**20


class TooLarge(ValueError):
    """A reference would not fit on this machine."""


@dataclass(frozen=True, eq=False)
class Trajectories:
    """A reference, its `twin` from starts moved by the solver's tolerance, and how each fared."""

    field: Field
    twin: Field | None = None
    outcomes: tuple[Outcome, ...] = ()
    equation: Equation | None = None  # What was solved to make it.
    stand_in: bool = False


def standing_still(scenario: Scenario, evolved: Container[str]) -> Trajectories:
    """The starts at every time: all that the metrics which need no reference read."""
    starts, count = scenario.starts, len(scenario.times)
    frames = {
        name: np.broadcast_to(
            starts.values[name][:, None], (starts.members, count, *scenario.grid.shape)
        )
        for name in starts.values
        if name in evolved
    }
    return Trajectories(starts.field(frames, scenario.times), stand_in=True)


def solved(scenario: Scenario, study: Study) -> Trajectories:
    """By the study's truth."""
    truth, solver = study.truth, study.accuracy.tightest
    assert truth is not None
    starts, times, grid = scenario.starts, scenario.times, scenario.grid
    moved = moved_starts(scenario, solver, study.options.seed).values
    inputs = (*starts.values.values(), *starts.given.values())
    is_complex = truth.is_complex or any(array.dtype.kind == "c" for array in inputs)
    dtype = np.dtype(complex if is_complex else float)
    simulation = Simulation(truth, grid, scenario.boundary, solver, times, times, dtype)
    shape = (2, starts.members, len(times), *grid.shape)
    runs = {name: allocated(shape, dtype) for name in truth.variables}
    outcomes: list[Outcome] = []
    batch = max(1, _BATCH_POINTS // grid.size)
    for first in range(0, starts.members, batch):
        members = slice(first, min(first + batch, starts.members))
        start, other = ({n: v[members] for n, v in s.items()} for s in (starts.values, moved))
        count, engine = members.stop - first, None
        step = max(1, _BLOCK_POINTS // (2 * count * grid.size))
        for frame in range(0, len(times), step):
            frames = slice(frame, min(frame + step, len(times)))
            forcing = _forcing(scenario, truth.given, members, simulation.forcing_frames(frames))
            engine = engine or _begun(simulation, start, other, forcing, study.stopwatch(truth))
            both = engine.advance(times[frames], forcing)
            for name, run in runs.items():
                run[0, members, frames] = both.values[name]
                run[1, members, frames] = (both.companion or both.values)[name]
        assert engine is not None
        outcomes += engine.outcomes
    own, twin = (starts.field({n: run[copy] for n, run in runs.items()}, times) for copy in (0, 1))
    return Trajectories(own, twin, tuple(outcomes), truth)


def _begun(
    simulation: Simulation,
    start: Arrays,
    moved: Arrays,
    forcing: Window | None,
    stopwatch: Stopwatch,
) -> Any:
    """An engine whose companion is the twin."""
    span, solver = tuple(simulation.times[[0, -1]].tolist()), simulation.solver
    ivp = IVP(
        simulation.equation, simulation.grid, simulation.boundary, start, span, forcing, moved
    )
    if not simulation.grid.fourier and solver.dt is None:
        # Between walls a twin of its own would need a check of its own, at twice the cost.
        return solve(ivp, solver, companion=True, stopwatch=stopwatch)
    both = {name: np.concatenate([values, moved[name]]) for name, values in start.items()}
    ivp = replace(ivp, start=both, perturbed=None, forcing=_twice(forcing))
    return _Batched(solve(ivp, solver, stopwatch=stopwatch))


@dataclass(frozen=True)
class _Batched:
    """Starts and their twins in one batch, at little more than the cost of the starts."""

    engine: Integration

    @property
    def outcomes(self) -> Sequence[Outcome]:
        return self.engine.outcomes[: len(self.engine.outcomes) // 2]

    def advance(self, times: np.ndarray, forcing: Window | None) -> Frames:
        values = self.engine.advance(times, _twice(forcing)).values
        return Frames(*({n: np.split(v, 2)[half] for n, v in values.items()} for half in (0, 1)))


def _twice(forcing: Window | None) -> Window | None:
    return forcing and Window(
        forcing.times, {n: np.vstack([v, v]) for n, v in forcing.values.items()}
    )


def moved_starts(scenario: Scenario, solver: Solver, seed: int) -> Starts:
    """The starts, moved by the solver's tolerance."""
    pattern = random_modes(scenario.grid, np.random.default_rng([seed, 7]))
    values = {
        name: nudged(start, pattern / pattern.std(), scenario.grid, solver.rtol)
        for name, start in scenario.starts.values.items()
    }
    return replace(scenario.starts, values=values)


def _forcing(
    scenario: Scenario, names: Iterable[str], members: slice, frames: slice
) -> Window | None:
    """The given fields for a batch of starts."""
    times, values = scenario.times[frames], {}
    shape = (members.stop - members.start, len(times), *scenario.grid.shape)
    for name in names:
        array = scenario.starts.given[name]
        array = array[members] if len(array) > 1 else array
        array = array[:, frames] if array.shape[1] > 1 else array
        values[name] = np.broadcast_to(np.asarray(array), shape)
    return Window(times, values) if values else None


def allocated(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """In memory, or if large in a temporary file that goes when the array does."""
    size = math.prod(shape) * dtype.itemsize
    if size <= _MOST_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    free = shutil.disk_usage(tempfile.gettempdir()).free
    if size > free / 2:
        raise TooLarge(
            f"The reference of one scenario would take {size / 1e9:,.1f} GB of temporary disk "
            f"space, and {free / 1e9:,.1f} GB is free. Pass shorter horizons, or data with fewer "
            "members or frames."
        )
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
