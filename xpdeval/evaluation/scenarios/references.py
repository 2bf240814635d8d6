"""The trajectories that candidates are held against: a true equation's, or none."""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.equation import Equation
from xpdeval.evaluation.scenarios.families import random_modes
from xpdeval.evaluation.scenarios.scenario import Scenario, Starts
from xpdeval.fields.field import Field
from xpdeval.numerics.initial.perturbation import nudged
from xpdeval.simulation.simulation import Simulation
from xpdeval.solvers.outcome import Outcome
from xpdeval.study.study import Study

Arrays = dict[str, np.ndarray]

_MOST_BYTES_IN_MEMORY = 2**28
_BATCH_POINTS = 2**16


class TooLarge(ValueError):
    """A reference would not fit on this machine."""


@dataclass(frozen=True, eq=False)
class Trajectories:
    """A reference, its `twin` from starts moved by the solver's tolerance, and how each fared.

    With no twin it only holds the starts.
    """

    field: Field
    twin: Field | None = None
    outcomes: tuple[Outcome, ...] = ()
    equation: Equation | None = None  # What was solved to make it.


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
    return Trajectories(starts.field(frames, scenario.times))


def solved(scenario: Scenario, study: Study) -> Trajectories:
    """By the study's truth."""
    truth, solver = study.truth, study.accuracy.tightest
    assert truth is not None
    starts, times, grid = scenario.starts, scenario.times, scenario.grid
    moved = moved_starts(scenario, study)
    inputs = (*starts.values.values(), *starts.given.values())
    dtype = np.result_type(complex if truth.is_complex else float, *(a.dtype for a in inputs))
    setting = truth, grid, scenario.boundary, solver
    simulation = Simulation(*setting, times, times, dtype, study.stopwatch(truth))
    shape = (2, starts.members, len(times), *grid.shape)
    runs = {name: allocated(shape, dtype) for name in truth.variables}
    given = {n: np.broadcast_to(starts.given[n][:, : len(times)], shape) for n in truth.given}
    outcomes: list[Outcome] = []
    step = max(1, _BATCH_POINTS // grid.size)
    for members in (slice(first, first + step) for first in range(0, starts.members, step)):
        pair = {
            n: np.stack([v[members], moved.values[n][members]]) for n, v in starts.values.items()
        }
        if grid.fourier or solver.dt is not None:
            # Starts and their twins in one batch cost little more than the starts.
            parts = simulation.stretches(pair, {n: v[:, members] for n, v in given.items()})
        else:
            # Between walls a twin would need a check of its own, so the companion serves as one.
            own, twin = ({n: v[copy] for n, v in pair.items()} for copy in (0, 1))
            parts = simulation.stretches(own, {n: v[0, members] for n, v in given.items()}, twin)
        for frames, run, solution in parts:
            for name, array in runs.items():
                both = [each[name] for each in (solution.values, solution.companion) if each]
                place = array[:, members, frames]
                place[:], ended = np.reshape(both, place.shape), run.outcomes[: place.shape[1]]
        outcomes += ended
    fields = (starts.field({n: run[copy] for n, run in runs.items()}, times) for copy in (0, 1))
    return Trajectories(next(fields), next(fields), tuple(outcomes), truth)


def moved_starts(scenario: Scenario, study: Study) -> Starts:
    """The starts, moved by the solver's tolerance."""
    pattern = random_modes(scenario.grid, np.random.default_rng([study.options.seed, 7]))
    values = {
        name: nudged(start, pattern / pattern.std(), scenario.grid, study.accuracy.tightest.rtol)
        for name, start in scenario.starts.values.items()
    }
    return replace(scenario.starts, values=values)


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
