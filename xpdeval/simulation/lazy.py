"""A simulation as Dask arrays: for each chunk of the ensemble, a chain of tasks along t."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from xpdeval.fields.tidy import CHUNK_BYTES
from xpdeval.numerics.engine import Engine, Outcome
from xpdeval.simulation.simulation import Arrays, Simulation, check_fits, warn_of

Chunks = Mapping[str, Any] | int | str | None
_Sizes = tuple[tuple[int, ...], ...]

# Enough members to share the cost of a step, and few enough to leave work for other cores.
_POINTS_IN_A_BATCH = 2**14
_SPARE_WEIGHTS = 10


def chunk_sizes(
    simulation: Simulation, ensemble: Mapping[str, int], own: _Sizes | None, chunks: Chunks
) -> _Sizes:
    """The chunks along (*ensemble, t): as asked, else the start's `own`, else of a handy size."""
    dims = (*ensemble, "t")
    if isinstance(chunks, Mapping):
        asked = {"t" if dim == "time" else dim: size for dim, size in chunks.items()}
    else:
        asked = dict.fromkeys(dims, chunks)
    if unknown := set(asked) - {*dims, *simulation.grid.names}:
        raise ValueError(f"chunks= names {unknown.pop()!r}, but the dims are {', '.join(dims)}.")
    room = max(1, _POINTS_IN_A_BATCH // simulation.grid.size)
    sizes: list[tuple[int, ...]] = []
    for axis, (dim, count) in reversed(list(enumerate(ensemble.items()))):
        sizes.insert(0, _sizes(dim, asked.get(dim), count, own[axis] if own else room))
        room = max(1, room // max(sizes[0]))
    frame = len(simulation.equation.variables) * simulation.dtype.itemsize * simulation.grid.size
    frame *= math.prod(map(max, sizes))
    frames = _sizes("t", asked.get("t"), len(simulation.times), max(1, CHUNK_BYTES // 2 // frame))
    check_fits(frame * max(frames))
    return (*sizes, frames)


def solve_lazily(
    simulation: Simulation, start: Mapping[str, Any], drive: Mapping[str, Any], sizes: _Sizes
) -> dict[str, da.Array]:
    """The solution as (*ensemble, t, *space), in chunks of these sizes that hold all of space."""
    *ensemble, lengths = sizes
    space = tuple((n,) for n in simulation.grid.shape)
    starts = {name: _chunked(array, (*ensemble, *space)) for name, array in start.items()}
    ends = list(itertools.accumulate(lengths))
    stretches = [slice(end - length, end) for end, length in zip(ends, lengths, strict=True)]
    drives = _drives(simulation, drive, stretches, (*ensemble, *space))
    token = tokenize(simulation, starts, drives, sizes)
    kinds = ("simulation", "weight", "stretch", "advance", "engine")
    plan, weight, stretch, link, state = (f"{kind}-{token}" for kind in kinds)
    names = {variable: f"simulate-{variable}-{token}" for variable in simulation.equation.variables}

    chain: dict[Any, Any] = {plan: simulation}
    outputs: dict[str, dict[Any, Any]] = {variable: {} for variable in names}
    origin = (0,) * len(space)
    for block in np.ndindex(*map(len, ensemble)):
        chain |= _weights((weight, *block), len(stretches))
        before: Any = _gathered(starts, (*block, *origin))
        for index, frames in enumerate(stretches):
            at, data = (*block, index), _gathered(drives[index], (*block, 0, *origin))
            # A second task for each link to wait on, or Dask takes the whole chain for free work.
            chain[stretch, *at] = (slice, frames.start, frames.stop)
            advance = partial(_advance, members=_members(ensemble, block))
            chain[link, *at] = (advance, plan, before, data, (stretch, *at))
            # Parted at once, so that the next link holds on to the engine and not the frames.
            for variable, name in names.items():
                frames_of = partial(_frames, variable=variable)
                outputs[variable][name, *at, *origin] = (frames_of, (link, *at), (weight, *at))
            before = (state, *at)
            chain[before] = (_engine, (link, *at))

    inputs = [*starts.values(), *(array for part in drives for array in part.values())]
    graph = HighLevelGraph.from_collections(link, chain, dependencies=inputs)
    meta = np.empty((0,) * (len(sizes) + len(space)), simulation.dtype)
    arrays = {}
    for variable, name in names.items():
        layers = {**graph.layers, name: outputs[variable]}
        own = HighLevelGraph(layers, {**graph.dependencies, name: {link}})
        arrays[variable] = da.Array(own, name, sizes + space, meta=meta)
    return arrays


def _weights(prefix: tuple[Any, ...], count: int) -> dict[Any, Any]:
    """Empty tasks, with far more behind each than behind the next.

    Dask turns first to the result with the most work behind it. Without these that is the last
    stretch of frames, and all the others are held in memory until the chain has got there.
    """
    count += _SPARE_WEIGHTS
    return {
        (*prefix, index): (len, [(*prefix, later) for later in range(index + 1, count)[:2]])
        for index in range(count)
    }


def _gathered(arrays: Mapping[str, da.Array], block: tuple[int, ...]) -> tuple[Any, ...]:
    """A task that gives one block of each array, by name."""
    return (partial(_by_name, tuple(arrays)), [(array.name, *block) for array in arrays.values()])


def _by_name(names: tuple[str, ...], blocks: list[np.ndarray]) -> Arrays:
    return dict(zip(names, blocks, strict=True))


def _advance(
    simulation: Simulation,
    before: Engine | Arrays,
    drive: Arrays,
    frames: slice,
    *,
    members: np.ndarray,
) -> tuple[Engine, Arrays]:
    if isinstance(before, Mapping):
        engine, known = simulation.begin(before, frames, drive), list[Outcome]()
    else:
        # A task may be run again, and must then find the engine as it was.
        engine, known = copy.deepcopy(before), list(before.outcomes)
    values = simulation.advance(engine, frames, drive)
    news = [i for i, outcome in enumerate(engine.outcomes) if not known or outcome != known[i]]
    warn_of(
        [engine.outcomes[i] for i in news], members.ravel()[news].tolist() if members.ndim else None
    )
    shape = (*members.shape, -1, *simulation.grid.shape)
    return engine, {
        name: array.astype(simulation.dtype, copy=False).reshape(shape)
        for name, array in values.items()
    }


def _engine(link: tuple[Engine, Arrays]) -> Engine:
    return link[0]


def _frames(link: tuple[Engine, Arrays], weight: int, variable: str) -> np.ndarray:
    return link[1][variable]


def _members(ensemble: list[tuple[int, ...]], block: tuple[int, ...]) -> np.ndarray:
    """The numbers of a block's members, counted through the whole ensemble."""
    numbers = np.zeros((), dtype=int)
    for sizes, index in zip(ensemble, block, strict=True):
        numbers = numbers[..., None] * sum(sizes) + sum(sizes[:index]) + np.arange(sizes[index])
    return numbers


def _drives(
    simulation: Simulation, drive: Mapping[str, Any], stretches: list[slice], others: _Sizes
) -> list[dict[str, da.Array]]:
    """For each stretch, the data that drives it, in one chunk along t."""
    axis = len(others) - len(simulation.grid.shape)
    whole = {
        name: a
        if dask.is_dask_collection(a)
        else _chunked(a, (*others[:axis], "auto", *others[axis:]))
        for name, a in drive.items()
    }
    return [
        {
            name: array[(slice(None),) * axis + (simulation.drive_frames(frames),)].rechunk(
                (*others[:axis], -1, *others[axis:])
            )
            for name, array in whole.items()
        }
        for frames in stretches
    ]


def _chunked(array: Any, sizes: tuple[Any, ...]) -> da.Array:
    return array.rechunk(sizes) if dask.is_dask_collection(array) else da.from_array(array, sizes)


def _sizes(dim: str, asked: Any, count: int, default: int | tuple[int, ...]) -> tuple[int, ...]:
    size = default if asked is None or asked == "auto" else asked
    whole = isinstance(size, int | np.integer) and (size > 0 or size == -1)
    listed = isinstance(size, tuple | list) and sum(size) == count and min(size) > 0
    if not (whole or listed):
        raise ValueError(
            f'The chunks along {dim} must be a positive whole number, -1, "auto" or sizes that add '
            f"up to {count}, not {asked!r}."
        )
    return da.core.normalize_chunks((size,), (count,))[0]
