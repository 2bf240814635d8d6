"""Runs that a metric makes for itself, beside the one that is compared with the data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from xpdeval.equation import Equation
from xpdeval.metrics.result import Undefined
from xpdeval.metrics.statistics import HALO
from xpdeval.metrics.stream.follower import SOLVER_FAILURES
from xpdeval.metrics.stream.plan import is_driven
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.engine import Engine, Frames, Outcome, Window, worst_failure
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.solver import Solver

if TYPE_CHECKING:
    from xpdeval.metrics.study import Study

State = Mapping[str, np.ndarray]
#: The data that drives a run between two times.
Drive = Callable[[float, float], Window]

_BLOCK_POINTS = 2**19


@dataclass(frozen=True, eq=False)
class Trial:
    """An equation on its way from a start. Given fields and data-driven walls read `drive`."""

    engine: Engine
    drive: Drive | None
    stops: np.ndarray
    reached: list[float]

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
        companion_start: State | None = None,
    ) -> Trial:
        from xpdeval.simulation.run import start_run

        drive = data if is_driven(equation, boundary) else None
        stops = data.stops if drive else np.empty(0)
        with _solvable():
            engine = start_run(
                equation,
                grid,
                boundary,
                solver,
                start,
                span[0],
                horizon=span[1],
                companion=companion,
                companion_start=companion_start,
                drive=drive(span[0], span[0]) if drive else None,
            )
        return cls(engine, drive, stops, [span[0]])

    def advance(self, times: np.ndarray) -> Frames:
        """The solution at `times`. A long stretch of driving data is read a block at a time."""
        stops = self.stops[(self.stops > self.reached[0]) & (self.stops < times[-1])]
        pieces = []
        for stop, wanted in zip(
            [*stops, times[-1]],
            np.split(times, np.searchsorted(times, stops, "right")),
            strict=True,
        ):
            drive = self.drive(self.reached[0], stop) if self.drive else None
            with _solvable():
                frames = self.engine.advance(np.union1d(wanted, [stop]), drive)
            pieces.append((frames, len(wanted)))
            self.reached[0] = stop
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
    """The first `members` of the data, with each array passed through `adapt`."""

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
        low, high = np.searchsorted(self.study.field.times, [first, last])
        frames = slice(max(low - HALO - 1, 0), high + HALO + 1)
        window = self.study.field.window(slice(self.members), frames)
        return Window(window.times, {k: self.adapt(v) for k, v in window.values.items()})


def wall_tags(study: Study) -> dict[str, str]:
    """Rows whose run had its walls driven by the data say so in their label."""
    return {"bc": "data"} if study.boundary.from_data else {}


def data_start(study: Study, equation: Equation, members: int = 1) -> dict[str, np.ndarray]:
    """The state from which `evaluate` runs the equation, for the first members."""
    from xpdeval.numerics.starts import start_from_data

    window = study.first(slice(members))
    with _solvable():
        start = start_from_data(
            window, 0, equation, study.grid, study.noise, seed=study.seed, boundary=study.boundary
        )
    return dict(start.values)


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
