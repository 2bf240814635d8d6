"""Feeding the batches: straight from memory, or from a chain of Dask tasks per chunk of members."""

from __future__ import annotations

import itertools
import math
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpdeval._progress import progress
from xpdeval.fields.field import Field
from xpdeval.study.stream.member_batch import MemberBatch, PartialResult, Sources
from xpdeval.study.stream.plan import PassPlan

_MOST_POINTS_IN_A_TASK = 2**24


def run_pass(fields: Sequence[Field], plan: PassPlan) -> list[PartialResult]:
    """Read the data, then any predicted fields, once. The results are in order of members."""
    if any(field.chunked for field in fields):
        return sorted(_on_dask(fields, plan), key=lambda result: result.members.start)
    total = fields[0].n_members
    results = []
    with progress(total=total * len(plan.times), description="Scoring") as bar:
        for members in _runs(np.arange(total), plan.batch_members):
            sources = [field.arrays(members) for field in fields]
            results.append(
                MemberBatch.fresh(members, plan).fed(sources, plan, bar.update).result(plan)
            )
    return results


def _runs(members: np.ndarray, longest: int) -> Iterator[slice]:
    """Increasing members as slices of about equal length, none longer than `longest`."""
    for run in np.split(members, np.flatnonzero(np.diff(members) != 1) + 1):
        for part in np.array_split(run, math.ceil(len(run) / longest)):
            yield slice(int(part[0]), int(part[-1]) + 1)


@dataclass(eq=False)
class _Job:
    """What every task of one pass is given. `layout` has the variables of each field."""

    plan: PassPlan
    layout: list[tuple[str, ...]]
    abandoned: bool = False

    def check(self, frames: float) -> None:
        """An interrupt reaches only the main thread, and the others would work on for nobody."""
        if self.abandoned:
            raise CancelledError


def _on_dask(fields: Sequence[Field], plan: PassPlan) -> list[PartialResult]:
    from xpdeval.study.stream.chains import Chains

    data = fields[0]
    arrays = alike_chunks(fields)
    job = _Job(plan, [field.variables for field in fields])
    chains = Chains(f"score-{uuid.uuid4().hex}", arrays, job)
    for index, members in _member_groups(data, arrays[0]):
        batches = [MemberBatch.fresh(run, plan) for run in _runs(members, plan.batch_members)]
        steps = [
            [(array.name, *index, step, *(0,) * len(data.space)) for array in arrays]
            for step in range(arrays[0].numblocks[len(index)])
        ]
        chains.add(batches, steps, _feed, _results)
    try:
        return [result for results in chains.compute("Scoring") for result in results]
    finally:
        job.abandoned = True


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


def _member_groups(data: Field, array: Any) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Each chunk of the ensemble: its index, and the flat numbers of its members."""
    numbers = np.arange(data.n_members).reshape(data.ensemble_shape)
    edges = [np.cumsum((0, *sizes)) for sizes in array.chunks[: len(data.ensemble)]]
    for index in itertools.product(*(range(len(edge) - 1) for edge in edges)):
        box = tuple(slice(edge[i], edge[i + 1]) for edge, i in zip(edges, index, strict=True))
        yield index, np.ravel(numbers[box])


def _feed(batches: list[MemberBatch], chunks: list[np.ndarray], job: _Job) -> list[MemberBatch]:
    rank = len(job.plan.grid.axes) + 1
    flat = iter([np.asarray(chunk).reshape(-1, *chunk.shape[-rank:]) for chunk in chunks])
    sources: Sources = [{name: next(flat) for name in names} for names in job.layout]
    fed, first = [], 0
    for batch in batches:
        rows = slice(first, first + batch.size)
        own = [{name: values[rows] for name, values in source.items()} for source in sources]
        # Detached, because the scheduler may run this task again from the same state.
        fed.append(batch.detached().fed(own, job.plan, job.check))
        first = rows.stop
    return fed


def _results(batches: list[MemberBatch], job: _Job) -> list[PartialResult]:
    return [batch.result(job.plan) for batch in batches]
