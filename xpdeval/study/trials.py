"""Runs that a metric makes for itself, beside the one that is compared with the data."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from xpdeval.equation import Equation
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.system import NeedsPeriodicBox
from xpdeval.numerics.window import Window
from xpdeval.solvers.ivp import State
from xpdeval.study.memo import memoized
from xpdeval.study.result import Undefined
from xpdeval.study.statistics import HALO
from xpdeval.study.stream.run_state import have_start
from xpdeval.study.study import Study

_BLOCK_POINTS = 2**19


@dataclass(frozen=True, eq=False)
class DataForcing:
    """A `Record` of the members of `first_frames`, with each array passed through `adapt`."""

    study: Study
    members: int = 1
    adapt: Callable[[np.ndarray], np.ndarray] = np.asarray

    @property
    def block(self) -> int:
        return max(2, _BLOCK_POINTS // (self.members * self.study.data.grid.size))

    @property
    def stops(self) -> np.ndarray:
        return self.study.data.field.times[self.block :: self.block]

    def __call__(self, first: float, last: float) -> Window:
        """The forcing of a run between two times."""
        low, high = np.searchsorted(self.study.data.field.times, [first, last])
        frames = slice(max(low - HALO - 1, 0), high + HALO + 1)
        window = _window(self.study, self.members, frames)
        return Window(window.times, {k: self.adapt(v) for k, v in window.values.items()})


def wall_tags(study: Study) -> dict[str, str]:
    """Rows whose run had its walls driven by the data say so in their label."""
    return {"bc": "data"} if study.data.boundary.from_data else {}


@memoized
def first_frames(study: Study, members: int = 1) -> Window:
    """The first few frames of the first members that have a start: as many as there are."""
    return _window(study, members, slice(2 * HALO + 1))


def data_start(study: Study, equation: Equation, members: int = 1) -> dict[str, np.ndarray]:
    """The state from which `evaluate` runs the equation, for the members of `first_frames`."""
    if why := study.data.cannot_run(equation):
        raise NeedsPeriodicBox(why)
    window, numbers = first_frames(study, members), np.array(_with_a_start(study, members))
    return dict(study.plan.start(window, 0, equation, study.options.seed, members=numbers).values)


def data_span(study: Study) -> tuple[float, float]:
    times = study.data.field.times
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
    chosen = _with_a_start(study, members)
    if chosen[-1] - chosen[0] < len(chosen):
        return study.data.field.window(slice(chosen[0], chosen[-1] + 1), frames)
    parts = [study.data.field.window(slice(member, member + 1), frames) for member in chosen]
    values = {name: np.concatenate([p.values[name] for p in parts]) for name in parts[0].values}
    return Window(parts[0].times, values)


@memoized
def _with_a_start(study: Study, count: int) -> list[int]:
    """Up to `count` members whose first frame holds every field that an equation evolves."""
    field = study.data.field
    names = [n for n in field.variables if any(n in e.variables for e in study.equations)]
    found: list[int] = []
    step = max(count, _BLOCK_POINTS // study.data.grid.size)
    for first in range(0, field.n_members, step):
        window = field.window(slice(first, first + step), slice(1))
        present = have_start(window, names or field.evolving, study.data.start)
        found += (first + np.flatnonzero(present)).tolist()
        if len(found) >= count:
            break
    # With none, the first member's start says what is missing.
    return found[:count] or [0]
