"""The very run that is scored, as a whole field."""

from __future__ import annotations

import dataclasses
import uuid
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xpdeval.equation import Equation
from xpdeval.metrics.statistics import HALO
from xpdeval.metrics.stream.driver import alike_chunks, member_groups
from xpdeval.metrics.stream.follower import Follower
from xpdeval.metrics.stream.lane import block_of
from xpdeval.metrics.stream.ledger import View
from xpdeval.metrics.stream.plan import Plan, Subject, is_driven
from xpdeval.metrics.stream.run import Run
from xpdeval.numerics.engine import Frames

if TYPE_CHECKING:
    from xpdeval.metrics.study import Study


def trajectories(study: Study, equation: Equation, run: Run | None) -> dict[View, xr.Dataset]:
    """The run and its companion on the data's dims: lazy if the data is chunked."""
    field = study.field
    if field.chunked:
        arrays = _lazy(study, equation)
    else:
        if run is None or not run.frames:
            run = study.solved_whole(equation)
        shape = (*field.ensemble_shape, len(field.times), *study.grid.shape)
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


def _lazy(study: Study, equation: Equation) -> dict[View, dict[str, Any]]:
    """A chain of tasks along t for each chunk of members, handing on the solver's state."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import DataNode, List, Task, TaskRef

    field, name = study.field, f"run-{uuid.uuid4().hex}"
    arrays = alike_chunks([field])
    plan = dataclasses.replace(study.plan, subjects=(Subject(equation.variables, equation),))
    time, rest = len(field.ensemble), (0,) * len(field.space)
    edges = np.cumsum((0, *arrays[0].chunks[time]))
    driven = is_driven(equation, plan.boundary)
    complex_valued = equation.is_complex or any(array.dtype.kind == "c" for array in arrays)
    views: tuple[View, ...] = ("main", "companion")
    tasks: dict[Any, Any] = {name: DataNode(name, (plan, field.variables))}
    for index, members in member_groups(field, arrays[0]):
        previous: Any = DataNode(None, (Follower(), None))
        for step in range(len(edges) - 1):
            frames = slice(int(edges[step]), int(edges[step + 1]))
            # After its start, a run that the data does not drive needs none of it.
            near = (edges[1:] > frames.start - HALO) & (edges[:-1] < frames.stop + HALO)
            needed = np.flatnonzero(near).tolist() if driven or not step else []
            chunks = List(
                *(List(*(TaskRef((a.name, *index, at, *rest)) for at in needed)) for a in arrays)
            )
            key = (name, *index, step)
            where = (slice(int(members[0]), int(members[0]) + len(members)), frames)
            data_from = int(edges[needed[0]]) if needed else 0
            tasks[key] = Task(key, _advance, previous, chunks, data_from, where, TaskRef(name))
            previous = TaskRef(key)
            shape = tuple(
                sizes[at] for sizes, at in zip(arrays[0].chunks, (*index, step, *rest), strict=True)
            )
            for view in views:
                for variable in equation.variables:
                    part = (f"{view}-{variable}-{name}", *index, step, *rest)
                    tasks[part] = Task(part, _part, previous, view, variable, shape, complex_valued)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=arrays).to_dict()
    dtype = complex if complex_valued else float
    return {
        view: {
            variable: da.Array(graph, f"{view}-{variable}-{name}", arrays[0].chunks, dtype=dtype)
            for variable in equation.variables
        }
        for view in views
    }


def _advance(
    previous: tuple[Follower, Frames | None],
    chunks: list[list[np.ndarray]],
    data_from: int,
    where: tuple[slice, slice],
    shared: tuple[Plan, tuple[str, ...]],
) -> tuple[Follower, Frames]:
    plan, variables = shared
    rank = len(plan.grid.axes) + 1
    data = {
        name: np.concatenate([part.reshape(-1, *part.shape[-rank:]) for part in parts], axis=1)
        for name, parts in zip(variables, chunks, strict=True)
        if parts
    }
    return (
        previous[0]
        .detached()
        .solve(plan.subjects[0], block_of(data, data_from, *where, plan), plan)
    )


def _part(
    state: tuple[Follower, Frames],
    view: View,
    variable: str,
    shape: tuple[int, ...],
    complex_valued: bool,
) -> np.ndarray:
    fields = state[1].values if view == "main" else state[1].companion
    assert fields is not None
    return np.asarray(fields[variable], complex if complex_valued else float).reshape(shape)
