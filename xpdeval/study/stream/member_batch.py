"""A run of consecutive members on its way along t."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xpdeval.numerics.window import Window
from xpdeval.solvers.outcome import Effort, Frames, Outcome
from xpdeval.study.statistics import HALO, Block
from xpdeval.study.stream.accumulator import Sums
from xpdeval.study.stream.comparing import Comparer
from xpdeval.study.stream.plan import PassPlan
from xpdeval.study.stream.run_state import RunState

#: Arrays of shape (member, frame, *space) by variable: the data's, then each predicted field's.
Sources = Sequence[Mapping[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class PartialRun:
    """What one subject leaves at the end of one batch."""

    sums: Sums
    outcomes: tuple[Outcome, ...]
    effort: Effort
    frames: tuple[Frames, ...]
    note: str
    failure: str


@dataclass(frozen=True, eq=False)
class PartialResult:
    members: slice
    statistics: tuple[Any, ...]
    subjects: tuple[PartialRun, ...]
    missing: Counter[str]


@dataclass(frozen=True, eq=False)
class MemberBatch:
    """Frames are fed in any portions, and cut into the same blocks whatever those were.

    `held` has the frames from `held_from` on that a later block still needs; `done` frames have
    been scored.
    """

    members: slice
    states: tuple[Any, ...]
    run_states: tuple[RunState, ...]
    held: Sources = ()
    held_from: int = 0
    done: int = 0
    missing: Counter[str] = field(default_factory=Counter)

    @classmethod
    def fresh(cls, members: slice, plan: PassPlan) -> MemberBatch:
        return cls(members, (None,) * len(plan.statistics), (RunState(),) * len(plan.subjects))

    @property
    def size(self) -> int:
        return self.members.stop - self.members.start

    def detached(self) -> MemberBatch:
        return replace(
            self, run_states=tuple(run_state.detached() for run_state in self.run_states)
        )

    def fed(self, sources: Sources, plan: PassPlan, advance: Callable[[float], Any]) -> MemberBatch:
        """The batch after these further frames. `advance` is told of the frames that get done."""
        if self.held:
            sources = [
                {name: np.concatenate([old[name], new[name]], axis=1) for name in new}
                for old, new in zip(self.held, sources, strict=True)
            ]
        batch = replace(self, held=sources)
        for frames in batch._ready(plan):
            batch = batch._scored(frames, plan, advance)
        keep_from = max(batch.done - HALO, 0)
        # Copies, so that the chunk behind them can be released.
        held = [
            {
                name: values[:, keep_from - batch.held_from :].copy()
                for name, values in source.items()
            }
            for source in sources
        ]
        return replace(batch, held=held, held_from=keep_from)

    def result(self, plan: PassPlan) -> PartialResult:
        statistics = [
            s.finish(state) for s, state in zip(plan.statistics, self.states, strict=True)
        ]
        pieces = [
            PartialRun(
                run_state.accumulator.closed(),
                tuple(run_state.engine.outcomes) if run_state.engine else (Outcome(),) * self.size,
                run_state.engine.effort if run_state.engine else Effort(),
                run_state.frames,
                run_state.note,
                run_state.failure,
            )
            for run_state in self.run_states
        ]
        return PartialResult(self.members, tuple(statistics), tuple(pieces), self.missing)

    def _ready(self, plan: PassPlan) -> Iterator[slice]:
        total, step = len(plan.times), plan.block_frames(self.size)
        arrived = self.held_from + next(iter(self.held[0].values())).shape[1]
        for first in range(self.done, total, step):
            if min(first + step + HALO, total) > arrived:
                return
            yield slice(first, min(first + step, total))

    def _scored(
        self, frames: slice, plan: PassPlan, advance: Callable[[float], Any]
    ) -> MemberBatch:
        block = block_of(self.held[0], self.held_from, self.members, frames, plan)
        states = tuple(
            statistic.update(state, block)
            for statistic, state in zip(plan.statistics, self.states, strict=True)
        )
        share = self.size * (frames.stop - frames.start) / (len(plan.subjects) + 1)
        advance(share)
        comparer = Comparer(block, plan)
        own = slice(frames.start - self.held_from, frames.stop - self.held_from)
        run_states = []
        for subject, run_state in zip(plan.subjects, self.run_states, strict=True):
            predicted = None if subject.source is None else _cast(self.held[subject.source], own)
            run_states.append(run_state.follow(subject, block, plan, comparer, predicted))
            advance(share)
        missing = self.missing + Counter({name: comparer.missing(name) for name in self.held[0]})
        return replace(
            self, states=states, run_states=tuple(run_states), done=frames.stop, missing=missing
        )


def block_of(
    data: Mapping[str, np.ndarray], data_from: int, members: slice, frames: slice, plan: PassPlan
) -> Block:
    """The block of `frames`, out of arrays that begin at frame `data_from`."""
    low, high = max(frames.start - HALO, 0), min(frames.stop + HALO, len(plan.times))
    values = _cast(data, slice(low - data_from, high - data_from))
    return Block(
        window=Window(plan.times[low:high], values),
        own=slice(frames.start - low, frames.stop - low),
        first=frames.start,
        members=members,
        scored=plan.training.scored(members, frames, len(plan.grid.axes)),
        grid=plan.grid,
    )


def _cast(arrays: Mapping[str, np.ndarray], frames: slice) -> dict[str, np.ndarray]:
    cast = {}
    for name, values in arrays.items():
        part = np.asarray(values[:, frames], dtype=complex if values.dtype.kind == "c" else float)
        # Data stored with t last would make every later sum stride through memory.
        cast[name] = part if part[:1].flags.c_contiguous else np.ascontiguousarray(part)
    return cast
