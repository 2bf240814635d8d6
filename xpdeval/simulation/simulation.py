"""One simulation on plain arrays, a stretch of frames at a time."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from xpdeval._progress import progress
from xpdeval.equation import Equation
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.outcome import Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import Integration, solve

Arrays = Mapping[str, np.ndarray]

_HALO = 4
_STRETCH_BYTES = 2**23
_PROGRESS_TICKS = 20
_SHARE_OF_MEMORY = 0.8
_MEMBERS_NAMED = 3


@dataclass(frozen=True, eq=False)
class Simulation:
    """Starts are arrays (*ensemble, *space), and forcings (*ensemble, forcing time, *space)."""

    equation: Equation
    grid: Grid
    boundary: Boundary
    solver: Solver
    times: np.ndarray
    forcing_times: np.ndarray
    dtype: np.dtype

    def forcing_frames(self, frames: slice) -> slice:
        """The frames of the forcing that it takes to get through these frames of the solution."""
        first, last = self.times[[max(frames.start - 1, 0), frames.stop - 1]]
        low, high = np.searchsorted(self.forcing_times, [first, last]).tolist()
        count, width = len(self.forcing_times), 2 * _HALO
        return slice(max(0, min(low - _HALO, count - width)), min(count, max(high + _HALO, width)))

    def begin(self, start: Arrays, frames: slice, forcing: Arrays) -> Integration:
        """An engine for these first frames; `forcing` holds their `forcing_frames`."""
        rank, span = len(self.grid.shape), (float(self.times[0]), float(self.times[-1]))
        state = {name: _flat(array, rank) for name, array in start.items()}
        for name, values in state.items():
            if not np.isfinite(values).all():
                raise Unsolvable(
                    f"The start of {name} has missing or infinite values. Fill them in."
                )
        ivp = IVP(
            self.equation, self.grid, self.boundary, state, span, self._window(frames, forcing)
        )
        return solve(ivp, self.solver)

    def advance(self, engine: Integration, frames: slice, forcing: Arrays) -> Arrays:
        """The next frames, as (member, frame, *space)."""
        return engine.advance(self.times[frames], self._window(frames, forcing)).values

    def _window(self, frames: slice, forcing: Arrays) -> Window | None:
        values = {name: _flat(array, len(self.grid.shape) + 1) for name, array in forcing.items()}
        return Window(self.forcing_times[self.forcing_frames(frames)], values) if values else None


def in_memory(simulation: Simulation, start: Arrays, forcing: Arrays) -> dict[str, np.ndarray]:
    """The whole solution in memory, as (*ensemble, t, *space)."""
    space, count = simulation.grid.shape, len(simulation.times)
    ensemble = next(iter(start.values())).shape[: -len(space)]
    names, shape = simulation.equation.variables, (math.prod(ensemble), count, *space)
    size = len(names) * math.prod(shape) * simulation.dtype.itemsize
    check_fits(size)
    values = {name: np.empty(shape, simulation.dtype) for name in names}
    stride = max(1, min(_STRETCH_BYTES * count // size, -(-count // _PROGRESS_TICKS)))
    engine = None
    with progress(total=count, description="Simulating") as bar:
        for first in range(0, count, stride):
            frames = slice(first, min(first + stride, count))
            at: tuple = (..., simulation.forcing_frames(frames), *[slice(None)] * len(space))
            data = {name: array[at] for name, array in forcing.items()}
            engine = engine or simulation.begin(start, frames, data)
            stretch = simulation.advance(engine, frames, data)
            for name in names:
                values[name][:, frames] = stretch[name]
            bar.update(frames.stop - first)
    assert engine is not None
    warn_of(engine.outcomes, range(shape[0]) if ensemble else None)
    return {name: array.reshape(*ensemble, count, *space) for name, array in values.items()}


def warn_of(outcomes: Sequence[Outcome], members: Sequence[int] | None) -> None:
    """One warning for the blow-ups, one for the unresolved runs, and any caveat of the others."""
    for note in dict.fromkeys(o.note for o in outcomes if o.status == "ok" and o.note):
        warnings.warn(f"In this run, {note}.", RuntimeWarning, stacklevel=4)
    endings = {
        "diverged": "The frames after the blow-up are NaN.",
        "unresolved": "The frames from then on cannot be trusted.",
    }
    for status, ending in endings.items():
        found = [
            outcome.note if members is None else f"member {members[index]}: {outcome.note}"
            for index, outcome in enumerate(outcomes)
            if outcome.status == status
        ]
        if len(found) > _MEMBERS_NAMED:
            found[_MEMBERS_NAMED:] = [f"and {len(found) - _MEMBERS_NAMED} more members"]
        if found:
            lead = "The run diverged" if status == "diverged" else "The run is unresolved"
            warnings.warn(f"{lead}: {'; '.join(found)}. {ending}", RuntimeWarning, stacklevel=4)


def check_fits(size: int) -> None:
    if size > _SHARE_OF_MEMORY * (memory := _memory()):
        raise ValueError(
            f"The solution would take {size / 1e9:,.1f} GB, and there are {memory / 1e9:,.1f} GB "
            'of memory. Pass chunks="auto" for a lazy result, or ask for fewer frames.'
        )


def _memory() -> float:
    """The machine's memory, or a container's limit if that is lower."""
    try:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):
        # Windows commits memory as it is allocated, so NumPy refuses in time by itself.
        return math.inf
    try:
        return min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return memory


def _flat(array: np.ndarray, kept: int) -> np.ndarray:
    array = np.asarray(array, dtype=complex if np.iscomplexobj(array) else float)
    return array.reshape(-1, *array.shape[-kept:])
