"""A simulation as Dask arrays."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize

from xpdeval.fields.tidy import CHUNK_BYTES
from xpdeval.simulation.chain import Sizes, chained_arrays, stretches
from xpdeval.simulation.simulation import Arrays, Simulation, check_fits, warn_of
from xpdeval.solvers.solve import Integration, Outcome

Chunks = Mapping[str, Any] | int | str | None

# Enough members to share the cost of a step, and few enough to leave work for other cores.
_POINTS_IN_A_BATCH = 2**14


def chunk_sizes(
    simulation: Simulation, ensemble: Mapping[str, int], own: Sizes | None, chunks: Chunks
) -> Sizes:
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
    simulation: Simulation, start: Mapping[str, Any], forcing: Mapping[str, Any], sizes: Sizes
) -> dict[str, da.Array]:
    """The solution as (*ensemble, t, *space), in chunks of these sizes that hold all of space."""
    *ensemble, lengths = sizes
    space = tuple((n,) for n in simulation.grid.shape)
    starts = {name: _chunked(array, (*ensemble, *space)) for name, array in start.items()}
    forcings = _forcings(simulation, forcing, stretches(lengths), (*ensemble, *space))
    origin = (0,) * len(space)
    return chained_arrays(
        _advance,
        simulation,
        first=lambda block: _gathered(starts, (*block, *origin)),
        data=lambda block, link: _gathered(forcings[link], (*block, 0, *origin)),
        inputs=[*starts.values(), *(array for part in forcings for array in part.values())],
        outputs=simulation.equation.variables,
        sizes=sizes,
        space=simulation.grid.shape,
        dtype=simulation.dtype,
        token=tokenize(simulation, starts, forcings, sizes),
    )


def _gathered(arrays: Mapping[str, da.Array], block: tuple[int, ...]) -> tuple[Any, ...]:
    """A task that gives one block of each array, by name."""
    return (partial(_by_name, tuple(arrays)), [(array.name, *block) for array in arrays.values()])


def _by_name(names: tuple[str, ...], blocks: list[np.ndarray]) -> Arrays:
    return dict(zip(names, blocks, strict=True))


def _advance(
    simulation: Simulation,
    before: Integration | Arrays,
    forcing: Arrays,
    frames: slice,
    *,
    members: np.ndarray,
) -> tuple[Integration, Arrays]:
    if isinstance(before, Mapping):
        engine, known = simulation.begin(before, frames, forcing), list[Outcome]()
    else:
        # A task may be run again, and must then find the engine as it was.
        engine, known = copy.deepcopy(before), list(before.outcomes)
    values = simulation.advance(engine, frames, forcing)
    news = [i for i, outcome in enumerate(engine.outcomes) if not known or outcome != known[i]]
    warn_of(
        [engine.outcomes[i] for i in news], members.ravel()[news].tolist() if members.ndim else None
    )
    shape = (*members.shape, -1, *simulation.grid.shape)
    return engine, {
        name: array.astype(simulation.dtype, copy=False).reshape(shape)
        for name, array in values.items()
    }


def _forcings(
    simulation: Simulation, forcing: Mapping[str, Any], parts: list[slice], others: Sizes
) -> list[dict[str, da.Array]]:
    """For each stretch, its forcing, in one chunk along t."""
    axis = len(others) - len(simulation.grid.shape)
    whole = {
        name: a
        if dask.is_dask_collection(a)
        else _chunked(a, (*others[:axis], "auto", *others[axis:]))
        for name, a in forcing.items()
    }
    return [
        {
            name: array[(slice(None),) * axis + (simulation.forcing_frames(frames),)].rechunk(
                (*others[:axis], -1, *others[axis:])
            )
            for name, array in whole.items()
        }
        for frames in parts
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
