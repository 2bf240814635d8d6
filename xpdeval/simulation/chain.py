"""Dask arrays that a chain of tasks makes along t, one chain for each chunk of the ensemble."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

Index = tuple[int, ...]
Sizes = tuple[tuple[int, ...], ...]

_SPARE_WEIGHTS = 10


def stretches(lengths: Sequence[int]) -> list[slice]:
    ends = itertools.accumulate(lengths)
    return [slice(end - length, end) for end, length in zip(ends, lengths, strict=True)]


def chained_arrays(
    advance: Callable[..., tuple[Any, Mapping[str, np.ndarray]]],
    constant: Any,
    *,
    first: Callable[[Index], Any],
    data: Callable[[Index, int], Any],
    inputs: Sequence[da.Array],
    outputs: Sequence[str],
    sizes: Sizes,
    space: tuple[int, ...],
    dtype: Any,
    token: str,
) -> dict[str, da.Array]:
    """Arrays (*ensemble, t, *space) by name, in chunks of `sizes` that hold all of space.

    Each link is `advance(constant, state, data, frames, members=)`, which gives the next state and
    each output's chunk. `first(block)` and `data(block, link)` are the tasks for its first state
    and its data, and may read the chunks of `inputs`.
    """
    *ensemble, lengths = sizes
    kinds = ("constant", "weight", "stretch", "advance", "state")
    plan, weight, stretch, link, state = (f"{kind}-{token}" for kind in kinds)
    names = {output: f"simulate-{output}-{token}" for output in outputs}
    chain: dict[Any, Any] = {plan: constant}
    parts: dict[str, dict[Any, Any]] = {output: {} for output in outputs}
    origin = (0,) * len(space)
    for block in np.ndindex(*map(len, ensemble)):
        chain |= _weights(weight, block, len(lengths))
        before, step = first(block), partial(advance, members=_members(ensemble, block))
        for index, frames in enumerate(stretches(lengths)):
            at = (*block, index)
            # A second task for each link to wait on, or Dask takes the whole chain for free work.
            chain[stretch, *at] = (slice, frames.start, frames.stop)
            chain[link, *at] = (step, plan, before, data(block, index), (stretch, *at))
            # Parted at once, so that the next link holds on to the state and not the frames.
            for output, name in names.items():
                pick = partial(_chunk, output=output)
                parts[output][name, *at, *origin] = (pick, (link, *at), (weight, *at))
            before = (state, *at)
            chain[before] = (_state, (link, *at))

    graph = HighLevelGraph.from_collections(link, chain, dependencies=inputs)
    meta = np.empty((0,) * (len(sizes) + len(space)), dtype)
    arrays = {}
    for output, name in names.items():
        layers = {**graph.layers, name: parts[output]}
        own = HighLevelGraph(layers, {**graph.dependencies, name: {link}})
        arrays[output] = da.Array(own, name, (*sizes, *((n,) for n in space)), meta=meta)
    return arrays


def _weights(name: str, block: Index, count: int) -> dict[Any, Any]:
    """Empty tasks, with far more behind each than behind the next.

    Dask turns first to the result with the most work behind it. Without these that is the last
    stretch of frames, and all the others are held in memory until the chain has got there.
    """
    keys: list[tuple[Any, ...]] = [(name, *block, index) for index in range(count)]
    keys += [(f"spare-{name}", index) for index in range(_SPARE_WEIGHTS)]
    return {key: (len, keys[index + 1 : index + 3]) for index, key in enumerate(keys)}


def _state(link: tuple[Any, Mapping[str, np.ndarray]]) -> Any:
    return link[0]


def _chunk(link: tuple[Any, Mapping[str, np.ndarray]], weight: int, output: str) -> np.ndarray:
    return link[1][output]


def _members(ensemble: Sequence[tuple[int, ...]], block: Index) -> np.ndarray:
    """The numbers of a block's members, counted through the whole ensemble."""
    numbers = np.zeros((), dtype=int)
    for sizes, index in zip(ensemble, block, strict=True):
        numbers = numbers[..., None] * sum(sizes) + sum(sizes[:index]) + np.arange(sizes[index])
    return numbers
