"""A Dask graph of chains along t, in which chunks are not read far ahead of their turn.

A scheduler with an idle thread runs any task that is ready. Reading is quicker than solving, so
left alone it would load the whole of the data while one chain works through it. Here the tasks
that a step's chunks begin from also wait for the step a little before it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import dask
from dask._task_spec import convert_legacy_graph
from dask.callbacks import Callback
from dask.core import flatten
from dask.delayed import Delayed
from dask.task_spec import DataNode, List, Task, TaskRef

from xpdeval._progress import progress

_READ_AHEAD = 2


class Chains:
    def __init__(self, arrays: Sequence[Any], constants: Mapping[str, Any]) -> None:

        self._tasks = convert_legacy_graph(_graph(arrays))
        self._tasks |= {key: DataNode(key, value) for key, value in constants.items()}
        self._placed: set[Hashable] = set()
        self._steps: set[Hashable] = set()

    def add(
        self,
        name: tuple[str, int],
        state: Any,
        steps: Sequence[Sequence[Hashable]],
        advance: Callable[..., Any],
        finish: Callable[..., Any],
        constant: str,
    ) -> Hashable:
        """Chain `state = advance(state, chunks, constant)` over `steps`; the key of its finish."""
        prefix, number = name
        previous: Any = DataNode(None, state)
        gates: list[Hashable] = []
        for index, chunks in enumerate(steps):
            if index >= _READ_AHEAD:
                self._hold_back(chunks, until=gates[index - _READ_AHEAD])
            else:
                self._first_needed(chunks)
            key, gate = (prefix, number, index), (f"{prefix}-gate", number, index)
            loaded = List(*map(TaskRef, chunks))
            self._tasks[key] = Task(key, advance, previous, loaded, TaskRef(constant))
            self._tasks[gate] = Task(gate, _nothing, TaskRef(key))
            self._steps.add(key)
            gates.append(gate)
            previous = TaskRef(key)
        end = (f"{prefix}-end", number)
        self._tasks[end] = Task(end, finish, previous, TaskRef(constant))
        return end

    def compute(self, keys: Sequence[Hashable], description: str) -> list[Any]:
        from dask.optimization import cull

        name = f"gather-{dask.base.tokenize(keys)}"
        self._tasks[name] = Task(name, list, List(*map(TaskRef, keys)))
        tasks, _ = cull(self._tasks, [name])
        with progress(total=len(self._steps), description=description) as bar:

            def count(key: Hashable, *_: Any) -> None:
                bar.update(key in self._steps)

            with Callback(posttask=count):
                return Delayed(name, tasks).compute(optimize_graph=False)

    def _hold_back(self, chunks: Sequence[Hashable], *, until: Hashable) -> None:
        fresh = self._first_needed(chunks)
        for key in fresh:
            task = self._tasks[key]
            waits_already = any(
                other in fresh and not isinstance(self._tasks[other], DataNode)
                for other in task.dependencies
            )
            if not waits_already and not isinstance(task, DataNode):
                self._tasks[key] = Task(key, _second, TaskRef(until), task)

    def _first_needed(self, chunks: Sequence[Hashable]) -> set[Hashable]:
        """The tasks behind these chunks that no earlier step has needed."""
        fresh, pending = set(), list(chunks)
        while pending:
            key = pending.pop()
            # A key that is absent from the graph is a result that a cluster already holds.
            if key not in self._placed and key in self._tasks:
                self._placed.add(key)
                fresh.add(key)
                pending.extend(self._tasks[key].dependencies)
        return fresh


def _graph(arrays: Sequence[Any]) -> dict[Hashable, Any]:
    """The arrays' tasks, optimised together so that slices reach the files they are read from."""
    merged = dask.highlevelgraph.HighLevelGraph.merge(*(a.__dask_graph__() for a in arrays))
    keys = list(flatten([array.__dask_keys__() for array in arrays]))
    return dict(arrays[0].__dask_optimize__(merged, keys))


def _nothing(_: Any) -> None:
    return None


def _second(_: Any, value: Any) -> Any:
    return value
