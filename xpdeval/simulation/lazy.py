"""A simulation as Dask arrays."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize

from xpdeval.fields.tidy import CHUNK_BYTES
from xpdeval.simulation.chain import Chains, Sizes
from xpdeval.simulation.simulation import Arrays, Simulation, check_fits, warn_of
from xpdeval.solvers.solve import Integration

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
    first = {name: np.expand_dims(array, len(sizes) - 1) for name, array in start.items()}
    chains = Chains(
        partial(_advance, simulation),
        [first, forcing],
        lambda frames: [None if frames.start else slice(0, 1), simulation.forcing_frames(frames)],
        sizes,
        tokenize(simulation, start, forcing, sizes),
    )
    return chains.arrays(simulation.equation.variables, simulation.grid.shape, simulation.dtype)


def _advance(
    simulation: Simulation,
    before: Integration | None,
    sources: Sequence[Arrays],
    frames: slice,
    members: np.ndarray,
) -> tuple[Integration, Arrays]:
    run, solved = simulation.advance(copy.deepcopy(before), frames, *sources)
    news = {
        member: outcome
        for index, (member, outcome) in enumerate(zip(members.flat, run.outcomes, strict=True))
        if before is None or outcome != before.outcomes[index]
    }
    warn_of(news, ensemble=members.ndim > 0)
    shape = (*members.shape, -1, *simulation.grid.shape)
    return run, {
        n: np.asarray(v, simulation.dtype).reshape(shape) for n, v in solved.values.items()
    }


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
