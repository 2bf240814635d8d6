"""One simulation on plain arrays, a stretch of frames at a time."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from xpdeval._progress import progress
from xpdeval.equation import Equation
from xpdeval.fields.errors import FieldError
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.window import Window
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.outcome import Frames, Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import Integration, solve
from xpdeval.solvers.stopwatch import Stopwatch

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
    stopwatch: Stopwatch | None = None

    def forcing_frames(self, frames: slice) -> slice:
        """The frames of the forcing that it takes to get through these frames of the solution."""
        first, last = self.times[[max(frames.start - 1, 0), frames.stop - 1]]
        low, high = np.searchsorted(self.forcing_times, [first, last]).tolist()
        count, width = len(self.forcing_times), 2 * _HALO
        return slice(max(0, min(low - _HALO, count - width)), min(count, max(high + _HALO, width)))

    def advance(
        self,
        run: Integration | None,
        frames: slice,
        start: Arrays,
        forcing: Arrays,
        perturbed: Arrays | None = None,
    ) -> tuple[Integration, Frames]:
        """The next frames of `run`, or with None the first. `forcing` holds their `forcing_frames`.

        With a `perturbed` start, the run has a companion that begins there.
        """
        rank = len(self.grid.shape)
        values = {name: _flat(array, rank + 1) for name, array in forcing.items()}
        window = Window(self.forcing_times[self.forcing_frames(frames)], values) if values else None
        if run is None:
            state = {name: _flat(array, rank) for name, array in start.items()}
            masked = self.boundary.region.mask if self.boundary.region else False
            for name in (
                n for n, array in state.items() if not (np.isfinite(array) | masked).all()
            ):
                raise FieldError(
                    f"The start of {name} has missing or infinite values. "
                    "Fill them in, for instance with .interpolate_na(...). For an obstacle, "
                    "give u0 frames over the whole run, to drive it at the obstacle's edge."
                )
            span = float(self.times[0]), float(self.times[-1])
            ivp = IVP(self.equation, self.grid, self.boundary, state, span, window, perturbed)
            run = solve(ivp, self.solver, companion=bool(perturbed), stopwatch=self.stopwatch)
        solved = run.advance(self.times[frames], window)
        if region := self.boundary.region:
            solved = Frames(region.blanked(solved.values), solved.companion)
        return run, solved

    def stretches(
        self, start: Arrays, forcing: Arrays, perturbed: Arrays | None = None, fewest: int = 1
    ) -> Iterator[tuple[slice, Integration, Frames]]:
        """The whole run, in at least so many parts, each of a bounded size."""
        count, run = len(self.times), None
        frame = sum(array.nbytes for array in start.values())
        stride = max(1, min(_STRETCH_BYTES // frame, math.ceil(count / fewest)))
        for first in range(0, count, stride):
            frames = slice(first, min(first + stride, count))
            at: tuple = (..., self.forcing_frames(frames), *[slice(None)] * len(self.grid.shape))
            part = {name: array[at] for name, array in forcing.items()}
            run, solved = self.advance(run, frames, start, part, perturbed)
            yield frames, run, solved


def in_memory(simulation: Simulation, start: Arrays, forcing: Arrays) -> dict[str, np.ndarray]:
    """The whole solution in memory, as (*ensemble, t, *space)."""
    space, count = simulation.grid.shape, len(simulation.times)
    ensemble = next(iter(start.values())).shape[: -len(space)]
    names, shape = simulation.equation.variables, (math.prod(ensemble), count, *space)
    check_fits(len(names) * math.prod(shape) * simulation.dtype.itemsize)
    values = {name: np.empty(shape, simulation.dtype) for name in names}
    with progress(total=count, description="Simulating") as bar:
        for frames, run, solved in simulation.stretches(start, forcing, fewest=_PROGRESS_TICKS):
            for name in names:
                values[name][:, frames] = solved.values[name]
            outcomes = dict(enumerate(run.outcomes))
            bar.update(frames.stop - frames.start)
    warn_of(outcomes, ensemble=bool(ensemble))
    return {name: array.reshape(*ensemble, count, *space) for name, array in values.items()}


def warn_of(outcomes: Mapping[int, Outcome], *, ensemble: bool) -> None:
    """One warning for the blow-ups, one for the unresolved runs, and any caveat of the others."""
    for note in dict.fromkeys(o.note for o in outcomes.values() if o.status == "ok" and o.note):
        warnings.warn(f"In this run, {note}.", RuntimeWarning, stacklevel=4)
    endings = {
        "diverged": "The frames after the blow-up are NaN.",
        "unresolved": "The frames from then on cannot be trusted.",
    }
    for status, ending in endings.items():
        found = [
            f"member {member}: {outcome.note}" if ensemble else outcome.note
            for member, outcome in outcomes.items()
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
