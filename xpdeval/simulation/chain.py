"""Time stepping as a Dask graph: for each chunk of the ensemble, a chain of tasks along t.

Left alone, a scheduler would load all the data while one chain works through it, or hold every
frame until the chain has reached its end. The extra tasks here keep memory bounded in both cases.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import call, getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.callbacks import Callback
from dask.core import flatten, get_dependencies
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from xpdeval._progress import progress

Sizes = tuple[tuple[int, ...], ...]

# Chunks are read at most this many links before their turn.
_READ_AHEAD = 2
_SPARE_WEIGHTS = 10


@dataclass(eq=False)
class Chains:
    """Each link is ``state, output = advance(state, sources, frames, members)``.

    The state is None at first, and must be left as it is, since a task may be run again. `sizes`
    are the chunks along (*ensemble, t), and `members` numbers those of a chunk through the whole
    ensemble. Each of `sources` holds arrays (*ensemble, time, *space) by name, of which a link gets
    the frames that `reads` gives for its own, as (member, frame, *space): or nothing, for None.
    """

    advance: Callable[[Any, list[dict[str, np.ndarray]], slice, np.ndarray], tuple[Any, Any]]
    sources: Sequence[Mapping[str, Any]]
    reads: Callable[[slice], Sequence[slice | None]]
    sizes: Sizes
    token: str

    def __post_init__(self) -> None:
        self.sources = [{n: self._chunked(a) for n, a in each.items()} for each in self.sources]
        self._inputs = [array for source in self.sources for array in source.values()]
        self._link = f"advance-{self.token}"

    def arrays(self, names: Sequence[str], space: tuple[int, ...], dtype: Any) -> dict[str, Any]:
        """Lazy arrays (*ensemble, t, *space), from outputs that hold their chunks by name."""
        tasks, links, weight = self._tasks(), list(self._links()), f"weight-{self.token}"
        # Dask turns first to the result with the most work behind it, which would be the last
        # frames. So each waits for an empty task that has far more behind it than the next has.
        spare = [(f"spare-{weight}", index) for index in range(_SPARE_WEIGHTS)]
        for block in np.ndindex(*map(len, self.sizes[:-1])):
            keys = [(weight, *block, index) for index in range(len(self.sizes[-1]))] + spare
            for index, key in enumerate(keys):
                tasks[key] = Task(key, _last, None, *map(TaskRef, keys[index + 1 : index + 3]))
        graph = HighLevelGraph.from_collections(self._link, tasks, dependencies=self._inputs)
        meta, arrays = np.empty((0,) * (len(self.sizes) + len(space)), dtype), {}
        for name in names:
            own, layer = f"simulate-{name}-{self.token}", {}
            for at in links:
                key, refs = (own, *at, *(0,) * len(space)), ((self._link, *at), (weight, *at))
                layer[key] = Task(key, _output, name, *map(TaskRef, refs))
            layers = {**graph.layers, own: layer}, {**graph.dependencies, own: {self._link}}
            chunks = (*self.sizes, *((n,) for n in space))
            arrays[name] = da.Array(HighLevelGraph(*layers), own, chunks, meta=meta)
        return arrays

    def compute(self, description: str) -> list[Any]:
        """The output of each chain's last link."""
        merged = HighLevelGraph.merge(*(array.dask for array in self._inputs))
        keys = list(flatten([array.__dask_keys__() for array in self._inputs]))
        # Optimised together, so that slices reach the files that they are read from.
        reading = dict(da.Array.__dask_optimize__(merged, keys))
        tasks, links = self._tasks(), list(self._links())
        for *block, index in links:
            # Waiting for the link itself would send its state to whichever worker reads.
            gate, earlier = (f"gate-{self.token}", *block, index), index - _READ_AHEAD
            for key in _adopt(tasks, reading, (self._link, *block, index)):
                if earlier >= 0:
                    tasks[gate] = Task(gate, _last, TaskRef((self._link, *block, earlier)), None)
                    tasks[key] = Task(key, _last, TaskRef(gate), tasks[key])
        ends = [(self._link, *at) for at in links if at[-1] == len(self.sizes[-1]) - 1]
        name, steps = f"gather-{self.token}", {(self._link, *at) for at in links}
        tasks[name] = Task(name, list, List(*map(TaskRef, ends)))
        with (
            progress(total=len(links), description=description) as bar,
            Callback(posttask=lambda key, *_: bar.update(key in steps)),
        ):
            return [output for _, output in Delayed(name, tasks).compute(optimize_graph=False)]

    def _links(self) -> Iterator[tuple[int, ...]]:
        return np.ndindex(*map(len, self.sizes))

    def _tasks(self) -> dict[Hashable, Any]:
        constant, stretch, state = (f"{kind}-{self.token}" for kind in ("plan", "frames", "state"))
        tasks: dict[Hashable, Any] = {constant: DataNode(constant, self.advance)}
        *ensemble, stretches = map(_slices, self.sizes)
        shape = tuple(map(sum, self.sizes[:-1]))
        numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        for at in self._links():
            block, frames, link = at[:-1], stretches[at[-1]], (self._link, *at)
            members = np.array(numbers[tuple(map(getitem, ensemble, block))])
            sources = [
                _read(source, block, part)
                for source, part in zip(self.sources, self.reads(frames), strict=True)
            ]
            before = TaskRef((state, *block, at[-1] - 1)) if at[-1] else None
            # A second task for each link to wait for, or Dask takes the whole chain for free work.
            tasks[stretch, *at] = Task((stretch, *at), slice, frames.start, frames.stop)
            arguments = before, List(*sources), TaskRef((stretch, *at)), members
            tasks[link] = Task(link, call, TaskRef(constant), *arguments)
            # Split off at once, so that the next link holds on to the state and not the frames.
            tasks[state, *at] = Task((state, *at), getitem, TaskRef(link), 0)
        return tasks

    def _chunked(self, array: Any) -> da.Array:
        ensemble, space = self.sizes[:-1], (-1,) * (array.ndim - len(self.sizes))
        if not isinstance(array, da.Array):
            return da.from_array(array, (*ensemble, "auto", *space))
        return array.rechunk((*ensemble, array.chunks[len(ensemble)], *space))


def _slices(lengths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(lengths)])]


def _read(source: Mapping[str, da.Array], block: tuple[int, ...], frames: slice | None) -> Task:
    """A task that gives these frames of one chunk of the ensemble, by name."""
    items = []
    for name, array in source.items() if frames else ():
        assert frames is not None
        origin = (0,) * (array.ndim - len(block) - 1)
        edges = np.cumsum((0, *array.chunks[len(block)]))
        near = np.flatnonzero((edges[1:] > frames.start) & (edges[:-1] < frames.stop)).tolist()
        cuts = [slice(max(frames.start - edges[at], 0), frames.stop - edges[at]) for at in near]
        chunks = [TaskRef((array.name, *block, at, *origin)) for at in near]
        items.append(Task(None, _joined, name, len(block), cuts, *chunks))
    return Task(None, dict, List(*items))


def _joined(name: str, axis: int, cuts: list[slice], *chunks: Any) -> tuple[str, np.ndarray]:
    parts = [np.asarray(c)[*[slice(None)] * axis, cut] for c, cut in zip(chunks, cuts, strict=True)]
    whole = parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
    return name, whole.reshape(-1, *whole.shape[axis:])


def _adopt(tasks: dict[Hashable, Any], graph: Mapping[Hashable, Any], link: Hashable) -> list[Any]:
    """Take in what a link needs of `graph`. Gives the new tasks that wait for no other new one."""
    fresh, pending = {}, list(tasks[link].dependencies)
    while pending:
        # A key that is absent from the graph is a result that a cluster already holds.
        if (key := pending.pop()) not in tasks and key in graph:
            tasks[key], fresh[key] = graph[key], get_dependencies(graph, key)
            pending.extend(fresh[key])
    work = {key for key in fresh if isinstance(tasks[key], Task)}
    return [key for key in work if work.isdisjoint(fresh[key])]


def _output(name: str, link: tuple[Any, Mapping[str, np.ndarray]], weight: None) -> np.ndarray:
    return link[1][name]


def _last(*values: Any) -> Any:
    return values[-1]
