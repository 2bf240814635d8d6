"""Consecutive members that are solved as one batch, on their way along t."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpdeval.numerics.window import Window
from xpdeval.study.statistics import HALO, Block, with_halo
from xpdeval.study.stream.comparing import Comparer
from xpdeval.study.stream.plan import PassPlan
from xpdeval.study.stream.run import Run
from xpdeval.study.stream.run_state import RunState

#: Arrays of shape (member, frame, *space) by variable: the data's, then each predicted field's.
Sources = Sequence[Mapping[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class PartialResult:
    """What one batch leaves, for each statistic and each subject of the plan."""

    members: slice
    statistics: list[Any]
    runs: list[Run]
    missing: Counter[str]


class MemberBatch:
    """Frames are fed in any portions, and cut into the same blocks whatever those were."""

    def __init__(self, members: slice, plan: PassPlan) -> None:
        self.members, self._size = members, members.stop - members.start
        self._states: list[Any] = [None] * len(plan.statistics)
        self._runs = [RunState() for _ in plan.subjects]
        self._missing: Counter[str] = Counter()
        # So many frames have been scored. Those from a halo before that on are held.
        self._done = 0
        self._held: Sources = ()

    def detached(self) -> MemberBatch:
        """A copy that can go on without moving this one."""
        other = copy.copy(self)
        other._runs = [run.detached() for run in self._runs]
        return other

    def feed(self, sources: Sources, plan: PassPlan, advance: Callable[[float], Any]) -> None:
        """Score the blocks that these frames complete. `advance` is told of the frames done."""
        plan = plan.of_member(self.members.start)
        if self._held:
            sources = [
                {name: np.concatenate([old[name], new[name]], axis=1) for name in new}
                for old, new in zip(self._held, sources, strict=True)
            ]
        total, origin = len(plan.times), max(self._done - HALO, 0)
        arrived = origin + next(iter(sources[0].values())).shape[1]
        for frames in plan.blocks(self._size, self._done):
            if min(frames.stop + HALO, total) > arrived:
                break
            block = block_of(sources[0], origin, self.members, frames, plan)
            own = slice(frames.start - origin, frames.stop - origin)
            self._score(block, [_cast(source, own) for source in sources[1:]], plan, advance)
            self._done = frames.stop
        # Copies, so that the chunk behind them can be released.
        needed = np.s_[:, max(self._done - HALO, 0) - origin :]
        self._held = [{name: v[needed].copy() for name, v in each.items()} for each in sources]

    def result(self, plan: PassPlan) -> PartialResult:
        return PartialResult(
            self.members,
            [s.finish(state) for s, state in zip(plan.statistics, self._states, strict=True)],
            [run.result(s, self._size) for s, run in zip(plan.subjects, self._runs, strict=True)],
            self._missing,
        )

    def _score(
        self, block: Block, predicted: Sources, plan: PassPlan, advance: Callable[[float], Any]
    ) -> None:
        states = zip(plan.statistics, self._states, strict=True)
        self._states = [statistic.update(state, block) for statistic, state in states]
        share = self._size * len(block.times) / (len(plan.subjects) + 1)
        advance(share)
        comparer = Comparer(block, plan)
        for subject, run in zip(plan.subjects, self._runs, strict=True):
            run.score(subject, block, plan, comparer, predicted)
            advance(share)
        self._missing = self._missing + Counter(
            {n: comparer.missing(n) for n in block.window.values}
        )


def block_of(
    data: Mapping[str, np.ndarray], origin: int, members: slice, frames: slice, plan: PassPlan
) -> Block:
    """The block of `frames`, out of arrays that begin at the frame `origin`."""
    wide = with_halo(frames)
    values = _cast(data, slice(wide.start - origin, wide.stop - origin))
    return Block(
        window=Window(plan.times[wide], values),
        own=slice(frames.start - wide.start, frames.stop - wide.start),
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
