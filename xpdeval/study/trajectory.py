"""The very run that is scored, as a whole field."""

from __future__ import annotations

import dataclasses
import uuid
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.solvers.ivp import is_driven
from xpdeval.study.statistics import HALO
from xpdeval.study.stream.accumulator import View
from xpdeval.study.stream.driver import alike_chunks
from xpdeval.study.stream.member_batch import block_of
from xpdeval.study.stream.plan import PassPlan, Subject
from xpdeval.study.stream.run import Run
from xpdeval.study.stream.run_state import RunState
from xpdeval.study.study import Study

_VIEWS: tuple[View, ...] = ("main", "companion")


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
