"""Sums on their way from a few frames to a whole run."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from xpdeval.study.statistics import Comparison

#: Against the data: the run; its companion; the data itself with the error that noise and numerics
#: would give a true law; and, by number, a run whose start and noise were drawn again.
View = Literal["main", "companion", "floor"] | int
#: Arrays of shape (member, frame or 1, ...), by key and name.
Groups = dict[Any, dict[str, np.ndarray]]


class SumKey(NamedTuple):
    view: View
    variable: str
    comparison: Comparison


def fold(comparison: Comparison, name: str) -> np.ufunc:
    return np.maximum if name in comparison.largest else np.add


class Accumulator:
    """`Groups` that arrive in order of time. No array is ever changed, so a copy shares them."""

    def __init__(self) -> None:
        self._parts: dict[tuple[Hashable, str], list[np.ndarray]] = {}

    def copy(self) -> Accumulator:
        other = Accumulator()
        other._parts = {key: list(parts) for key, parts in self._parts.items()}
        return other

    def append(self, key: Hashable, arrays: Mapping[str, np.ndarray]) -> None:
        """Keep each frame."""
        for name, values in arrays.items():
            self._parts.setdefault((key, name), []).append(values)

    def add(self, key: SumKey, sums: Mapping[str, np.ndarray]) -> None:
        """Keep only the total over the frames."""
        for name, values in sums.items():
            joined = np.concatenate([*self._parts.get((key, name), ()), values], axis=1)
            self._parts[key, name] = [fold(key.comparison, name).reduce(joined, 1, keepdims=True)]

    def closed(self) -> Groups:
        groups: Groups = {}
        for (key, name), parts in self._parts.items():
            dtype = np.result_type(float, *{part.dtype for part in parts})
            groups.setdefault(key, {})[name] = np.concatenate(parts, axis=1, dtype=dtype)
        return groups


def stacked(batches: Sequence[Groups]) -> Groups:
    """One after another along the members."""
    if len(batches) == 1:
        return batches[0]
    return {
        key: {name: np.concatenate([batch[key][name] for batch in batches]) for name in arrays}
        for key, arrays in batches[0].items()
    }
