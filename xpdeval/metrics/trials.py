"""Runs that a metric makes for itself, beside the one that is compared with the data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from xpdeval.equation import Equation
from xpdeval.metrics.result import Undefined
from xpdeval.metrics.statistics import HALO
from xpdeval.metrics.stream.absent import have_start
from xpdeval.metrics.stream.follower import SOLVER_FAILURES
from xpdeval.metrics.stream.plan import is_driven
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.engine import Engine, Frames, Outcome, Window, worst_failure
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.solver import Solver

if TYPE_CHECKING:
    from xpdeval.metrics.study import Study
    from xpdeval.numerics.starts import Start

State = Mapping[str, np.ndarray]

_BLOCK_POINTS = 2**19


@dataclass(eq=False)
class Trial:
    """An equation on its way from a start. Given fields and data-driven walls read `drive`."""

    engine: Engine
    drive: DataDrive | None
    reached: float

    @classmethod
    def begin(
        cls,
        equation: Equation,
        grid: Grid,
        boundary: Boundary,
        solver: Solver,
        start: State,
        span: tuple[float, float],
        *,
        data: DataDrive,
        companion: bool = False,
        **options: Any,
    ) -> Trial:
        """The arguments are those of `start_run`, whose failures leave the metric undefined."""
        from xpdeval.simulation.run import start_run

        first, last = span
        drive = data if is_driven(equation, boundary) else None
        options |= {"horizon": last, "companion": companion, "drive": drive and drive(first, first)}
        with _solvable():
            engine = start_run(equation, grid, boundary, solver, start, first, **options)
        return cls(engine, drive, first)

    def advance(self, times: np.ndarray) -> Frames:
        """The solution at `times`. A long stretch of driving data is read a block at a time."""
        stops = self.drive.stops if self.drive else times[:0]
        stops = stops[(stops > self.reached) & (stops < times[-1])]
        pieces = []
        for stop, wanted in zip(
            [*stops, times[-1]],
            np.split(times, np.searchsorted(times, stops, "right")),
            strict=True,
        ):
            drive = self.drive(self.reached, stop) if self.drive else None
            with _solvable():
                frames = self.engine.advance(np.union1d(wanted, [stop]), drive)
            pieces.append((frames, len(wanted)))
            self.reached = stop
        if len(pieces) == 1:
            return pieces[0][0]
        companions = [(f.companion, n) for f, n in pieces if f.companion is not None]
        values = _joined([(frames.values, n) for frames, n in pieces])
        return Frames(values, _joined(companions) if companions else None)

    @property
    def failure(self) -> Outcome | None:
        return worst_failure(self.engine.outcomes)


@dataclass(frozen=True, eq=False)
class DataDrive:
    """The data of the members of `first_frames`, with each array passed through `adapt`."""

    study: Study
    members: int = 1
    adapt: Callable[[np.ndarray], np.ndarray] = np.asarray

    @property
    def block(self) -> int:
        return max(2, _BLOCK_POINTS // (self.members * self.study.grid.size))

    @property
    def stops(self) -> np.ndarray:
        return self.study.field.times[self.block :: self.block]

    def __call__(self, first: float, last: float) -> Window:
        """The frames that drive a run between two times."""
        low, high = np.searchsorted(self.study.field.times, [first, last])
        frames = slice(max(low - HALO - 1, 0), high + HALO + 1)
        window = _window(self.study, self.members, frames)
        return Window(window.times, {k: self.adapt(v) for k, v in window.values.items()})


def wall_tags(study: Study) -> dict[str, str]:
    """Rows whose run had its walls driven by the data say so in their label."""
    return {"bc": "data"} if study.boundary.from_data else {}


def first_frames(study: Study, members: int = 1) -> Window:
    """The first few frames of the first members that have a start: as many as there are."""
    key = ("first frames with a start", members)
    return study.cached(key, lambda: _window(study, members, slice(2 * HALO + 1)))


def data_start(study: Study, equation: Equation, members: int = 1) -> dict[str, np.ndarray]:
    """The state from which `evaluate` runs the equation, for the members of `first_frames`."""
    window = first_frames(study, members)
    with _solvable():
        start = cleaned_start(study, equation, window)
    return dict(start.values)


def cleaned_start(study: Study, equation: Equation, window: Window) -> Start:
    """The equation's state at the window's first frame, as `evaluate` estimates it."""
    from xpdeval.numerics.starts import start_from_data

    options = {"seed": study.seed, "boundary": study.boundary, "textures": study.probe.textures}
    return start_from_data(window, 0, equation, study.grid, study.noise, **options)


def data_span(study: Study) -> tuple[float, float]:
    times = study.field.times
    if len(times) < 2:
        raise Undefined("needs at least two frames, to set the span of time")
    return float(times[0]), float(times[-1])


def fields_are_complex(equation: Equation, start: State) -> bool:
    return equation.is_complex or any(map(np.iscomplexobj, start.values()))


def energy(arrays: Iterable[np.ndarray], grid: Grid) -> np.ndarray:
    """The squared L2 norm over space, added over the arrays."""
    lines = (array.reshape(*array.shape[: -len(grid.axes)], grid.size) for array in arrays)
    weights = grid.weights.ravel()
    if np.ptp(weights) == 0:
        return weights[0] * np.sum([np.vecdot(line, line).real for line in lines], axis=0)
    return np.sum([np.abs(line) ** 2 @ weights for line in lines], axis=0)


def _window(study: Study, members: int, frames: slice) -> Window:
    chosen = study.cached(("members with a start", members), lambda: _with_a_start(study, members))
    if chosen[-1] - chosen[0] < len(chosen):
        return study.field.window(slice(chosen[0], chosen[-1] + 1), frames)
    parts = [study.field.window(slice(member, member + 1), frames) for member in chosen]
    values = {name: np.concatenate([p.values[name] for p in parts]) for name in parts[0].values}
    return Window(parts[0].times, values)


def _with_a_start(study: Study, count: int) -> list[int]:
    """Up to `count` members whose first frame holds every field that an equation evolves."""
    field = study.field
    names = [n for n in field.variables if any(n in e.variables for e in study.equations)]
    found: list[int] = []
    step = max(count, _BLOCK_POINTS // study.grid.size)
    for first in range(0, field.n_members, step):
        window = field.window(slice(first, first + step), slice(1))
        found += (first + np.flatnonzero(have_start(window, names or field.evolving))).tolist()
        if len(found) >= count:
            break
    # With none, the first member's start says what is missing.
    return found[:count] or [0]


def _joined(pieces: list[tuple[State, int]]) -> dict[str, np.ndarray]:
    return {
        name: np.concatenate([values[name][:, :count] for values, count in pieces], axis=1)
        for name in pieces[0][0]
    }


@contextmanager
def _solvable() -> Iterator[None]:
    try:
        yield
    except SOLVER_FAILURES as error:
        raise Undefined(f"cannot be solved: {error}") from None
