"""The trajectories that candidates are held against: a true equation's, a callable's, or none."""

from __future__ import annotations

import inspect
import math
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.equation import Equation
from xpdeval.evaluation.scenarios.families import random_modes
from xpdeval.evaluation.scenarios.scenario import Scenario, Starts
from xpdeval.fields.align import align
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field, check_field
from xpdeval.numerics.engine import Outcome
from xpdeval.numerics.nudging import nudged
from xpdeval.numerics.solver import Solver
from xpdeval.simulation.simulation import Simulation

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


def standing_still(scenario: Scenario, evolved: tuple[str, ...]) -> Trajectories:
    """The starts at every time: all that the metrics which need no reference read."""
    starts, count = scenario.starts, len(scenario.times)
    frames = {
        name: np.broadcast_to(
            starts.values[name][:, None], (starts.members, count, *scenario.grid.shape)
        )
        for name in evolved
    }
    return Trajectories(starts.field(frames, scenario.times))


def solved(scenario: Scenario, truth: Equation, solver: Solver, seed: int) -> Trajectories:
    starts, times, grid = scenario.starts, scenario.times, scenario.grid
    moved = _moved(scenario, solver, seed).values
    inputs = (*starts.values.values(), *starts.given.values())
    is_complex = truth.is_complex or any(array.dtype.kind == "c" for array in inputs)
    dtype = np.dtype(complex if is_complex else float)
    simulation = Simulation(truth, grid, scenario.boundary, solver, times, times, dtype)
    shape = (2, starts.members, len(times), *grid.shape)
    runs = {name: _allocated(shape, dtype) for name in truth.variables}
    outcomes: list[Outcome] = []
    batch = max(1, _BATCH_POINTS // grid.size)
    for first in range(0, starts.members, batch):
        members = slice(first, min(first + batch, starts.members))
        count = members.stop - first
        # A start and its twin go in one batch, at little more than the cost of one.
        start = {n: np.stack([v[members], moved[n][members]]) for n, v in starts.values.items()}
        engine, step = None, max(1, _BLOCK_POINTS // (2 * count * grid.size))
        for frame in range(0, len(times), step):
            frames = slice(frame, min(frame + step, len(times)))
            needed = simulation.drive_frames(frames)
            drive = {name: _drive(scenario, name, members, needed) for name in truth.given}
            engine = engine or simulation.begin(start, frames, drive)
            for name, values in simulation.advance(engine, frames, drive).items():
                runs[name][:, members, frames] = values.reshape(2, count, *values.shape[1:])
        assert engine is not None
        outcomes += engine.outcomes[:count]
    own, twin = (starts.field({n: run[copy] for n, run in runs.items()}, times) for copy in (0, 1))
    return Trajectories(own, twin, tuple(outcomes))


@dataclass(frozen=True, eq=False)
class Model:
    """A callable of a start, and of the times and `bc` if it has such parameters.

    Only a `batched` one is given a whole ensemble at once.
    """

    function: Callable[..., Any]
    batched: bool = False

    @property
    def takes_walls(self) -> bool:
        return "bc" in self._parameters()

    @property
    def takes_times(self) -> bool:
        positional = [
            parameter
            for parameter in self._parameters().values()
            if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        ]
        if len(positional) < 2 or positional[1].name == "bc":
            return any(p.kind == p.VAR_POSITIONAL for p in positional)
        second = positional[1]
        return second.default is second.empty or second.name in ("t", "ts", "time", "times")

    def trajectories(self, scenario: Scenario, solver: Solver, seed: int) -> Trajectories:
        own = self._field(scenario, scenario.starts)
        twin = self._field(scenario, _moved(scenario, solver, seed))
        return Trajectories(own, twin, _outcomes(own))

    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(self.function).parameters
        except (TypeError, ValueError):
            return {}

    def _field(self, scenario: Scenario, starts: Starts) -> Field:
        if self.batched:
            values, times = self._called(scenario, starts)
            return starts.field(values, times)
        runs: Arrays = {}
        for member in range(starts.members):
            alone = replace(
                starts,
                ensemble={},
                values={name: array[member : member + 1] for name, array in starts.values.items()},
                given={n: array[member % len(array) :][:1] for n, array in starts.given.items()},
            )
            values, times = self._called(scenario, alone)
            for name, run in values.items():
                if name not in runs:
                    runs[name] = _allocated((starts.members, *run.shape[1:]), run.dtype)
                runs[name][member] = run[0]
        return starts.field(runs, times)

    def _called(self, scenario: Scenario, starts: Starts) -> tuple[Arrays, np.ndarray]:
        source, times = starts.source, scenario.times
        static = {name: array for name, array in starts.given.items() if array.shape[1] == 1}
        states = {name: array[:, None].copy() for name, array in starts.values.items()}
        start = source.restore(starts.dataset({**states, **static}, times).drop_vars("t"))
        labels = source.clock.label(times) if source.clock and not self.batched else times.copy()
        options = {"bc": scenario.bc} if self.takes_walls else {}
        returned = self.function(start, *([labels] if self.takes_times else []), **options)
        try:
            if isinstance(returned, np.ndarray) and isinstance(start, xr.DataArray):
                returned = _labelled(returned, start, labels)
            if not isinstance(returned, xr.DataArray | xr.Dataset):
                raise FieldError(f"It is a {type(returned).__name__}, not a DataArray or Dataset.")
            if not self.takes_times:
                unit = source.clock.unit if source.clock else None
                times = check_field(returned, time_unit=unit).times
            still = standing_still(replace(scenario, starts=starts, times=times), tuple(states))
            like = replace(still.field, lone=source.lone, name=source.name, clock=source.clock)
            like = replace(like, labels={**source.labels, "t": like.labels["t"]})
            values = align(returned, like).window().values
            if missing := [name for name in states if name not in values]:
                raise FieldError(f"It lacks {', '.join(missing)}.")
        except FieldError as error:
            raise FieldError(
                f"The reference's trajectory does not fit its start. {error}"
            ) from None
        return {name: values[name] for name in states}, times


def _labelled(values: np.ndarray, start: xr.DataArray, times: np.ndarray) -> xr.DataArray:
    if values.shape != (len(times), *start.shape):
        raise FieldError(
            f"It is an array of shape {values.shape}, not {(len(times), *start.shape)}, "
            "with time first."
        )
    return xr.DataArray(values, {**start.coords, "t": times}, ("t", *start.dims))


def _moved(scenario: Scenario, solver: Solver, seed: int) -> Starts:
    pattern = random_modes(scenario.grid, np.random.default_rng([seed, 7]))
    values = {
        name: nudged(start, pattern / pattern.std(), scenario.grid, solver.rtol)
        for name, start in scenario.starts.values.items()
    }
    return replace(scenario.starts, values=values)


def _drive(scenario: Scenario, name: str, members: slice, frames: slice) -> np.ndarray:
    """A given field for a batch of starts and their twins."""
    array = scenario.starts.given[name]
    array = array[
        members if len(array) > 1 else slice(1), frames if array.shape[1] > 1 else slice(1)
    ]
    counts = (members.stop - members.start, len(scenario.times[frames]))
    return np.broadcast_to(np.asarray(array), (2, *counts, *scenario.grid.shape))


def _outcomes(field: Field) -> tuple[Outcome, ...]:
    """A trajectory that turns wholly non-finite, and stays so, has blown up."""
    outcomes = []
    for member in range(field.n_members):
        arrays = field.arrays(slice(member, member + 1))
        present = [
            np.isfinite(arrays[n][0]).reshape(len(field.times), -1).any(1) for n in field.evolving
        ]
        lasted = len(np.trim_zeros(np.all(present, axis=0), "b"))
        if lasted == len(field.times):
            outcomes.append(Outcome())
        else:
            time = float(field.times[lasted])
            outcomes.append(Outcome("diverged", time, f"it is not finite from t = {time:.6g}"))
    return tuple(outcomes)


def _allocated(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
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
