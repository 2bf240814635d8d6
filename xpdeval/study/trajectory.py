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
from xpdeval.study.statistics import Block, with_halo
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
    field, plan, members = study.data.field, study.plan.of_member(member), slice(member, member + 1)
    runs = {c: None if study.data.no_trajectory else study.run(c) for c in candidates}
    states = {candidate: RunState() for candidate in candidates}

    def of(candidate: Candidate, block: Block, own: slice) -> State | None:
        run = runs[candidate]
        if candidate.prediction is not None:
            return candidate.prediction.window(members, own).values
        if run is None or run.failure:
            return None
        if run.frames:
            return {name: values[members, own] for name, values in run.frames["main"].items()}
        return states[candidate].solve(study.subject(candidate), block, plan).values

    every = np.arange(len(field.times))
    for own in plan.blocks(1):
        low = with_halo(own).start
        block = block_of(field.window(members, with_halo(own)).values, low, members, own, plan)
        found = {candidate: of(candidate, block, own) for candidate in states}
        indices = every[own] if frames is None else np.intersect1d(every[own], frames)
        if len(indices):
            data = {name: values[0, indices - low] for name, values in block.window.values.items()}
            solved = [
                f and {name: v[0, indices - own.start] for name, v in f.items()}
                for f in map(found.get, candidates)
            ]
            if region := plan.boundary.region:
                solved = [f and region.blanked(f) for f in solved]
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
    from xpdeval.simulation.chain import Chains

    data, equation, arrays = study.data, subject.equation, alike_chunks([study.data.field])
    assert equation is not None
    if any(model.members for model in data.noise_models.values()):
        arrays = [a.rechunk(dict.fromkeys(range(len(data.field.ensemble)), 1)) for a in arrays]
    driven = is_driven(equation, data.boundary)
    dtype = complex if equation.is_complex or data.is_complex else float
    chains = Chains(
        partial(_advance, subject, study.plan, dtype),
        [dict(zip(data.field.variables, arrays, strict=True))],
        # After its start, a run that is not forced needs none of the data.
        lambda frames: [with_halo(frames) if driven or not frames.start else None],
        arrays[0].chunks[: len(data.field.ensemble) + 1],
        uuid.uuid4().hex,
    )
    names = [f"{view}-{name}" for view in _VIEWS for name in equation.variables]
    made = chains.arrays(names, data.grid.shape, dtype)
    return {view: {name: made[f"{view}-{name}"] for name in equation.variables} for view in _VIEWS}


def _advance(
    subject: Subject,
    plan: PassPlan,
    dtype: type,
    before: RunState | None,
    sources: Sequence[State],
    frames: slice,
    members: np.ndarray,
) -> tuple[RunState, dict[str, np.ndarray]]:
    rows = slice(int(members.flat[0]), int(members.flat[0]) + members.size)
    block = block_of(sources[0], with_halo(frames).start, rows, frames, plan)
    state = before.detached() if before else RunState()
    solved = state.solve(subject, block, plan.of_member(rows.start))
    return state, {
        f"{view}-{name}": np.asarray(values, dtype).reshape(*members.shape, -1, *plan.grid.shape)
        for view, fields in zip(_VIEWS, (solved.values, solved.companion or {}), strict=True)
        for name, values in fields.items()
    }
