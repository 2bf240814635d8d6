"""Sums on their way from tiles to blocks to a whole run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from xpdeval.study.frame_sums import Tile
from xpdeval.study.statistics import Comparison
from xpdeval.study.stream.plan import PassPlan

#: The run against the data; its companion against the data; the companion against the run.
View = Literal["main", "companion", "floor"]


class SumKey(NamedTuple):
    view: View
    variable: str
    comparison: Comparison


#: Arrays of shape (member, frame or 1, *extra), by entry and name.
Sums = dict[SumKey, dict[str, np.ndarray]]


def fold(comparison: Comparison, name: str) -> np.ufunc:
    return np.maximum if name in comparison.largest else np.add


class BlockSums:
    """The sums of one block, filled in tile by tile."""

    def __init__(self, plan: PassPlan, members: int, frames: int) -> None:
        self.sums: Sums = {}
        self._plan, self._members, self._frames = plan, members, frames

    def add(self, entry: SumKey, tile: Tile, sums: Mapping[str, np.ndarray]) -> None:
        block_sums = self.sums.setdefault(entry, {})
        keeps_time = self._plan.keeps_time(entry.comparison)
        for name, values in sums.items():
            # One number a frame is quicker to fold once for the block, and takes little room.
            by_frame = keeps_time or values.ndim == 2
            if name not in block_sums:
                shape = (self._members, self._frames if by_frame else 1, *values.shape[2:])
                block_sums[name] = np.zeros(shape, np.result_type(values, float))
            if by_frame:
                block_sums[name][tile] = values
                continue
            members, frames = tile
            combine = fold(entry.comparison, name)
            total = combine.reduce(values, axis=1)
            block_sums[name][members, 0] = (
                combine(block_sums[name][members, 0], total) if frames.start else total
            )


class Accumulator:
    """The blocks of one batch. No array in it is ever changed, so a copy can share them."""

    def __init__(self) -> None:
        self._blocks: dict[SumKey, dict[str, tuple[np.ndarray, ...]]] = {}

    def after(self, block_sums: BlockSums, plan: PassPlan) -> Accumulator:
        following = Accumulator()
        for entry, sums in block_sums.sums.items():
            earlier, blocks = self._blocks.get(entry, {}), following._blocks.setdefault(entry, {})
            for name, values in sums.items():
                blocks[name] = (*earlier.get(name, ()), values)
                if not plan.keeps_time(entry.comparison):
                    joined = np.concatenate(blocks[name], axis=1)
                    blocks[name] = (fold(entry.comparison, name).reduce(joined, 1, keepdims=True),)
        return following

    def closed(self) -> Sums:
        return {
            entry: {name: np.concatenate(blocks, axis=1) for name, blocks in sums.items()}
            for entry, sums in self._blocks.items()
        }


def stacked(batches: Sequence[Sums]) -> Sums:
    """The batches' sums, one after another along the members."""
    if len(batches) == 1:
        return batches[0]
    return {
        entry: {name: np.concatenate([batch[entry][name] for batch in batches]) for name in sums}
        for entry, sums in batches[0].items()
    }
