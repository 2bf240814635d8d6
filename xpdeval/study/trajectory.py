"""The very run that is scored: as a whole field, or as frames sampled for a picture."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.solvers.ivp import State, is_driven
from xpdeval.study.statistics import HALO, Block
from xpdeval.study.stream.accumulator import View
from xpdeval.study.stream.driver import alike_chunks
from xpdeval.study.stream.member_batch import block_of
from xpdeval.study.stream.plan import PassPlan, Subject
from xpdeval.study.stream.run import Run
from xpdeval.study.stream.run_state import RunState
from xpdeval.study.study import Candidate, Study

_VIEWS: tuple[View, ...] = ("main", "companion")
# A pass keeps the frames of all its runs for pictures if they have no more values than this.
_MOST_KEPT = 2**23


@dataclasses.dataclass(frozen=True, eq=False)
class SampledFrames:
    """Some frames of one member, as arrays (frame, *space) by field.

    `indices` number them in the data. `runs` has an entry for each candidate, which is None if it
    cannot be solved or the frames are no trajectory.
    """

    indices: np.ndarray
    data: State
    runs: list[State | None]


def keep_frames(study: Study) -> None:
    """Have the coming pass keep its frames for `sampled_frames`, if they take little room."""
    if study.observations and not (field := study.data.field).chunked:
        size = field.n_members * len(field.times) * study.data.grid.size * len(field.evolving)
        study.keeps_frames |= size * len(study.equations) <= _MOST_KEPT


def sampled_frames(
    study: Study, candidates: Sequence[Candidate], member: int = 0, frames: np.ndarray | None = None
) -> Iterator[SampledFrames]:
    """The data and each candidate's scored run at the indices `frames` (by default all), in order.

    They come a block at a time, and the data is read once, so a record of any length takes bounded
    memory. A run whose frames the pass did not keep is made again, with the solver that scored it.
    """
    keep_frames(study)
    field, plan, members = study.data.field, study.plan, slice(member, member + 1)
    runs = {c: None if study.data.no_trajectory else study.run(c) for c in candidates}
    states = dict.fromkeys(candidates, RunState())

    def of(candidate: Candidate, block: Block, own: slice) -> State | None:
        run = runs[candidate]
        if candidate.prediction is not None:
            return candidate.prediction.window(members, own).values
        if run is None or run.failure:
            return None
        if run.frames:
            return {name: values[members, own] for name, values in run.frames["main"].items()}
        states[candidate], solved = states[candidate].solve(study.subject(candidate), block, plan)
        return solved.values

    every, step = np.arange(len(field.times)), plan.block_frames(1)
    for first in every[::step].tolist():
        own, low = slice(first, min(first + step, len(every))), max(first - HALO, 0)
        window = field.window(members, slice(low, own.stop + HALO))
        block = block_of(window.values, low, members, own, plan)
        found = [of(candidate, block, own) for candidate in candidates]
        indices = every[own] if frames is None else np.intersect1d(every[own], frames)
        if len(indices):
            data = {name: values[0, indices - low] for name, values in block.window.values.items()}
            solved = [f and {name: v[0, indices - first] for name, v in f.items()} for f in found]
            yield SampledFrames(indices, data, solved)


def trajectories(study: Study, subject: Subject, run: Run | None) -> dict[View, xr.Dataset]:
    """The run and its companion on the data's dims: lazy if the data is chunked."""
    field = study.data.field
    if field.chunked:
        arrays = _lazy(study, subject)
    else:
        if run is None or not run.frames:
            run = study.solved_whole(subject)
        shape = (*field.ensemble_shape, len(field.times), *study.data.grid.shape)
        arrays = {
            view: {name: values.reshape(shape) for name, values in fields.items()}
            for view, fields in run.frames.items()
        }
    return {
        view: xr.Dataset(
            {name: (field.dims, values) for name, values in fields.items()}, field.data.coords
        )
        for view, fields in arrays.items()
    }


def _lazy(study: Study, subject: Subject) -> dict[View, dict[str, Any]]:
    from xpdeval.simulation.chain import chained_arrays

    field, arrays = study.data.field, alike_chunks([study.data.field])
    plan = dataclasses.replace(study.plan, subjects=(subject,))
    equation = subject.equation
    assert equation is not None
    time, origin = len(field.ensemble), (0,) * len(field.space)
    edges = np.cumsum((0, *arrays[0].chunks[time]))
    driven = is_driven(equation, plan.boundary)
    complex_valued = equation.is_complex or any(array.dtype.kind == "c" for array in arrays)

    def data(block: tuple[int, ...], link: int) -> Any:
        if link and not driven:
            # After its start, such a run needs none of the data.
            return None
        near = (edges[1:] > edges[link] - HALO) & (edges[:-1] < edges[link + 1] + HALO)
        needed = np.flatnonzero(near).tolist()
        chunks = [[(array.name, *block, at, *origin) for at in needed] for array in arrays]
        return (partial(_joined, field.variables, int(edges[needed[0]]), len(origin)), chunks)

    dtype = complex if complex_valued else float
    made = chained_arrays(
        partial(_advance, dtype=dtype),
        plan,
        first=lambda block: RunState(),
        data=data,
        inputs=arrays,
        outputs=[f"{view}-{name}" for view in _VIEWS for name in equation.variables],
        sizes=arrays[0].chunks[: time + 1],
        space=plan.grid.shape,
        dtype=dtype,
        token=uuid.uuid4().hex,
    )
    return {view: {name: made[f"{view}-{name}"] for name in equation.variables} for view in _VIEWS}


def _joined(
    variables: tuple[str, ...], first_frame: int, space_dims: int, chunks: list[list[np.ndarray]]
) -> tuple[dict[str, np.ndarray], int]:
    def flat(chunk: np.ndarray) -> np.ndarray:
        return chunk.reshape(-1, *chunk.shape[-space_dims - 1 :])

    joined = [np.concatenate([flat(chunk) for chunk in parts], axis=1) for parts in chunks]
    return dict(zip(variables, joined, strict=True)), first_frame


def _advance(
    plan: PassPlan,
    run_state: RunState,
    data: tuple[dict[str, np.ndarray], int] | None,
    frames: slice,
    *,
    members: np.ndarray,
    dtype: type,
) -> tuple[RunState, dict[str, np.ndarray]]:
    first = int(members.flat[0])
    block = block_of(*(data or ({}, 0)), slice(first, first + members.size), frames, plan)
    run_state, solved = run_state.detached().solve(plan.subjects[0], block, plan)
    shape = (*members.shape, -1, *plan.grid.shape)
    return run_state, {
        f"{view}-{name}": np.asarray(values, dtype).reshape(shape)
        for view, fields in zip(_VIEWS, (solved.values, solved.companion or {}), strict=True)
        for name, values in fields.items()
    }
