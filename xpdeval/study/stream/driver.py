"""Feeding the batches: straight from memory, or from a chain of Dask tasks per chunk of members."""

from __future__ import annotations

import math
import uuid
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpdeval._progress import progress
from xpdeval.fields.field import Field
from xpdeval.study.statistics import Block
from xpdeval.study.stream.member_batch import MemberBatch, PartialResult, Sources
from xpdeval.study.stream.plan import PassPlan

_MOST_POINTS_IN_A_TASK = 2**24
_LARGE_FRAME = 2**19


def run_pass(fields: Sequence[Field], plan: PassPlan) -> list[PartialResult]:
    """Read the data, then any predicted fields, once. The results are in order of members."""
    framewise = not plan.subjects and all(statistic.framewise for statistic in plan.statistics)
    if framewise and plan.grid.size > _LARGE_FRAME:
        return _frame_by_frame(fields[0], plan)
    if any(field.chunked for field in fields):
        return _on_dask(fields, plan)
    total = fields[0].n_members
    results = []
    with progress(total=total * len(plan.times), description="Scoring") as bar:
        for members in plan.batches(np.arange(total)):
            batch = MemberBatch(members, plan)
            batch.feed([field.arrays(members) for field in fields], plan, bar.update)
            results.append(batch.result(plan))
    return results


def _frame_by_frame(field: Field, plan: PassPlan) -> list[PartialResult]:
    """One micrograph at a time: with halos and threads, dozens of copies would be in memory."""
    results = []
    with progress(total=field.n_members * len(plan.times), description="Scoring") as bar:
        for members in (slice(n, n + 1) for n in range(field.n_members)):
            states, missing = [None] * len(plan.statistics), Counter[str]()
            for frames in (slice(n, n + 1) for n in range(len(plan.times))):
                window = field.window(members, frames)
                scored = plan.training.scored(members, frames, len(plan.grid.axes))
                block = Block(window, slice(0, 1), frames.start, members, scored, plan.grid)
                states = [
                    s.update(at, block) for s, at in zip(plan.statistics, states, strict=True)
                ]
                missing.update({n: int(np.isnan(v).sum()) for n, v in window.values.items()})
                bar.update(1)
            pieces = [s.finish(state) for s, state in zip(plan.statistics, states, strict=True)]
            results.append(PartialResult(members, pieces, [], missing))
    return results


@dataclass(eq=False)
class _Feeder:
    """A link of a chain. Its state is the batches of its chunk of the ensemble."""

    plan: PassPlan
    abandoned: bool = False

    def __call__(
        self, before: list[MemberBatch] | None, sources: Sources, frames: slice, members: np.ndarray
    ) -> tuple[list[MemberBatch], list[PartialResult]]:
        plan, numbers = self.plan, members.ravel()
        if before is None:
            batches = [MemberBatch(run, plan) for run in plan.batches(numbers)]
        else:
            batches = [batch.detached() for batch in before]
        for batch in batches:
            rows = slice(*np.searchsorted(numbers, [batch.members.start, batch.members.stop]))
            own = [{name: values[rows] for name, values in source.items()} for source in sources]
            batch.feed(own, plan, self._check)
        if frames.stop < len(plan.times):
            return batches, []
        return [], [batch.result(plan) for batch in batches]

    def _check(self, frames: float) -> None:
        """An interrupt reaches only the main thread, and the others would work on for nobody."""
        if self.abandoned:
            raise CancelledError


def _on_dask(fields: Sequence[Field], plan: PassPlan) -> list[PartialResult]:
    from xpdeval.simulation.chain import Chains

    arrays, feeder = alike_chunks(fields), _Feeder(plan)
    sizes, each = arrays[0].chunks[: len(fields[0].ensemble) + 1], iter(arrays)
    sources = [{name: next(each) for name in field.variables} for field in fields]
    chains = Chains(feeder, sources, lambda frames: [frames] * len(fields), sizes, uuid.uuid4().hex)
    try:
        results = [result for results in chains.compute("Scoring") for result in results]
    finally:
        feeder.abandoned = True
    return sorted(results, key=lambda result: result.members.start)


def alike_chunks(fields: Sequence[Field]) -> list[Any]:
    """Every variable as a Dask array in whole frames, cut as the first chunked variable is."""
    import dask.array as da

    arrays = [field.data.variables[name].data for field in fields for name in field.variables]
    lazy = [array for array in arrays if isinstance(array, da.Array)]
    # A variable that was broadcast has chunks that say nothing about how the data is stored.
    leader = max(lazy, key=lambda array: array.npartitions)
    time = len(fields[0].ensemble)
    frame = math.prod(leader.shape[time + 1 :])
    # Selecting from a chunked array can leave chunks that are empty.
    chunks = [tuple(filter(None, sizes)) for sizes in leader.chunks[: time + 1]]
    chunks += [(size,) for size in leader.shape[time + 1 :]]
    if any(len(sizes) > 1 for sizes in leader.chunks[time + 1 :]):
        # Joining chunks across space multiplies their size, so cut them along t instead.
        most = max(1, _MOST_POINTS_IN_A_TASK // (frame * math.prod(map(max, chunks[:time]))))
        chunks[time] = tuple(min(most, n - at) for n in chunks[time] for at in range(0, n, most))
    return [
        array.rechunk(tuple(chunks), method="tasks")
        if isinstance(array, da.Array)
        else da.from_array(array, chunks=tuple(chunks), name=False)
        for array in arrays
    ]
