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
from xpdeval.study.stream.comparing import Comparer
from xpdeval.study.stream.follower import Follower
from xpdeval.study.stream.ledger import Sums
from xpdeval.study.stream.plan import Plan

#: Arrays of shape (member, frame, *space) by variable: the data's, then each predicted field's.
Sources = Sequence[Mapping[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Piece:
    """What one subject leaves at the end of one lane."""

    sums: Sums
    outcomes: tuple[Outcome, ...]
    effort: Effort
    frames: tuple[Frames, ...]
    note: str
    failure: str


@dataclass(frozen=True, eq=False)
class Harvest:
    members: slice
    statistics: tuple[Any, ...]
    subjects: tuple[Piece, ...]
    missing: Counter[str]


@dataclass(frozen=True, eq=False)
class Lane:
    """Frames are fed in any portions, and cut into the same blocks whatever those were.

    `held` has the frames from `held_from` on that a later block still needs; `done` frames have
    been scored.
    """

    members: slice
    states: tuple[Any, ...]
    followers: tuple[Follower, ...]
    held: Sources = ()
    held_from: int = 0
    done: int = 0
    missing: Counter[str] = field(default_factory=Counter)

    @classmethod
    def fresh(cls, members: slice, plan: Plan) -> Lane:
        return cls(members, (None,) * len(plan.statistics), (Follower(),) * len(plan.subjects))

    @property
    def size(self) -> int:
        return self.members.stop - self.members.start

    def detached(self) -> Lane:
        return replace(self, followers=tuple(follower.detached() for follower in self.followers))

    def fed(self, sources: Sources, plan: Plan, advance: Callable[[float], Any]) -> Lane:
        """The lane after these further frames. `advance` is told of the frames that get done."""
        if self.held:
            sources = [
                {name: np.concatenate([old[name], new[name]], axis=1) for name in new}
                for old, new in zip(self.held, sources, strict=True)
            ]
        lane = replace(self, held=sources)
        for frames in lane._ready(plan):
            lane = lane._scored(frames, plan, advance)
        keep_from = max(lane.done - HALO, 0)
        # Copies, so that the chunk behind them can be released.
        held = [
            {
                name: values[:, keep_from - lane.held_from :].copy()
                for name, values in source.items()
            }
            for source in sources
        ]
        return replace(lane, held=held, held_from=keep_from)

    def harvest(self, plan: Plan) -> Harvest:
        statistics = [
            s.finish(state) for s, state in zip(plan.statistics, self.states, strict=True)
        ]
        pieces = [
            Piece(
                follower.ledger.closed(),
                tuple(follower.engine.outcomes) if follower.engine else (Outcome(),) * self.size,
                follower.engine.effort if follower.engine else Effort(),
                follower.frames,
                follower.note,
                follower.failure,
            )
            for follower in self.followers
        ]
        return Harvest(self.members, tuple(statistics), tuple(pieces), self.missing)

    def _ready(self, plan: Plan) -> Iterator[slice]:
        total, step = len(plan.times), plan.block_frames(self.size)
        arrived = self.held_from + next(iter(self.held[0].values())).shape[1]
        for first in range(self.done, total, step):
            if min(first + step + HALO, total) > arrived:
                return
            yield slice(first, min(first + step, total))

    def _scored(self, frames: slice, plan: Plan, advance: Callable[[float], Any]) -> Lane:
        block = block_of(self.held[0], self.held_from, self.members, frames, plan)
        states = tuple(
            statistic.update(state, block)
            for statistic, state in zip(plan.statistics, self.states, strict=True)
        )
        share = self.size * (frames.stop - frames.start) / (len(plan.subjects) + 1)
        advance(share)
        comparer = Comparer(block, plan)
        own = slice(frames.start - self.held_from, frames.stop - self.held_from)
        followers = []
        for subject, follower in zip(plan.subjects, self.followers, strict=True):
            predicted = None if subject.source is None else _cast(self.held[subject.source], own)
            followers.append(follower.follow(subject, block, plan, comparer, predicted))
            advance(share)
        missing = self.missing + Counter({name: comparer.missing(name) for name in self.held[0]})
        return replace(
            self, states=states, followers=tuple(followers), done=frames.stop, missing=missing
        )


def block_of(
    data: Mapping[str, np.ndarray], data_from: int, members: slice, frames: slice, plan: Plan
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
