"""A Dask graph of chains along t, in which chunks are not read far ahead of their turn.

A scheduler with an idle thread runs any task that is ready. Reading is quicker than solving, so
left alone it would load the whole of the data while one chain works through it. Here the tasks
that a step's chunks begin from also wait for the step a little before it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from dask.callbacks import Callback
from dask.core import flatten, get_dependencies
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from xpdeval._progress import progress

_READ_AHEAD = 2


class Chains:
    """Chains over the chunks of `arrays`. Every task is given `constant`, which is sent once."""

    def __init__(self, name: str, arrays: Sequence[Any], constant: Any) -> None:
        self._name, self._sources = name, _graph(arrays)
        self._constant = TaskRef(key := f"{name}-plan")
        self._tasks: dict[Hashable, Any] = {key: DataNode(key, constant)}
        self._steps: set[Hashable] = set()
        self._ends: list[TaskRef] = []

    def add(
        self,
        state: Any,
        steps: Sequence[Sequence[Hashable]],
        advance: Callable[..., Any],
        finish: Callable[..., Any],
    ) -> None:
        """`state = advance(state, chunks, constant)` at each step; `finish(state, constant)`."""
        keys = [(self._name, len(self._ends), index) for index in range(len(steps))]
        previous: Any = DataNode(None, state)
        for index, (key, chunks) in enumerate(zip(keys, steps, strict=True)):
            fresh = self._adopt(chunks)
            if index >= _READ_AHEAD:
                self._hold_back(fresh, until=keys[index - _READ_AHEAD])
            step = Task(key, advance, previous, List(*map(TaskRef, chunks)), self._constant)
            self._tasks[key] = Task(key, finish, step, self._constant) if key == keys[-1] else step
            previous = TaskRef(key)
        self._steps.update(keys)
        self._ends.append(previous)

    def compute(self, description: str) -> list[Any]:
        """What each chain finishes with."""
        name = f"{self._name}-gather"
        tasks = self._tasks | {name: Task(name, list, List(*self._ends))}
        with progress(total=len(self._steps), description=description) as bar:

            def count(key: Hashable, *_: Any) -> None:
                bar.update(key in self._steps)

            with Callback(posttask=count):
                return Delayed(name, tasks).compute(optimize_graph=False)

    def _adopt(self, chunks: Sequence[Hashable]) -> dict[Hashable, set[Hashable]]:
        """Take in the tasks behind these chunks. Gives those that are new, with what they need."""
        fresh, pending = {}, list(chunks)
        while pending:
            key = pending.pop()
            # A key that is absent from the graph is a result that a cluster already holds.
            if key not in self._tasks and key in self._sources:
                self._tasks[key] = self._sources[key]
                fresh[key] = get_dependencies(self._sources, key)
                pending.extend(fresh[key])
        return fresh

    def _hold_back(self, fresh: dict[Hashable, set[Hashable]], *, until: tuple) -> None:
        work = {key for key in fresh if isinstance(self._tasks[key], Task)}
        # Waiting on the step itself would send its state to whichever worker reads.
        gate = (f"{self._name}-gate", *until[1:])
        for key in work:
            if work.isdisjoint(fresh[key]):
                self._tasks[gate] = Task(gate, _nothing, TaskRef(until))
                self._tasks[key] = Task(key, _second, TaskRef(gate), self._tasks[key])


def _graph(arrays: Sequence[Any]) -> dict[Hashable, Any]:
    """The arrays' tasks, optimised together so that slices reach the files they are read from."""
    merged = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    keys = list(flatten([array.__dask_keys__() for array in arrays]))
    return dict(arrays[0].__dask_optimize__(merged, keys))


def _nothing(_: Any) -> None:
    return None


def _second(_: Any, value: Any) -> Any:
    return value
