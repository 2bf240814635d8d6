"""Sums on their way from tiles to blocks to a whole run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from xpdeval.study.frame_sums import Tile
from xpdeval.study.statistics import Comparison
from xpdeval.study.stream.plan import Plan

#: The run against the data; its companion against the data; the companion against the run.
View = Literal["main", "companion", "floor"]


class Entry(NamedTuple):
    view: View
    variable: str
    comparison: Comparison


#: Arrays of shape (member, frame or 1, *extra), by entry and name.
Sums = dict[Entry, dict[str, np.ndarray]]


def fold(comparison: Comparison, name: str) -> np.ufunc:
    return np.maximum if name in comparison.largest else np.add


class Page:
    """The sums of one block, filled in tile by tile."""

    def __init__(self, plan: Plan, members: int, frames: int) -> None:
        self.sums: Sums = {}
        self._plan, self._members, self._frames = plan, members, frames

    def add(self, entry: Entry, tile: Tile, sums: Mapping[str, np.ndarray]) -> None:
        page = self.sums.setdefault(entry, {})
        keeps_time = self._plan.keeps_time(entry.comparison)
        for name, values in sums.items():
            # One number a frame is quicker to fold once for the block, and takes little room.
            by_frame = keeps_time or values.ndim == 2
            if name not in page:
                shape = (self._members, self._frames if by_frame else 1, *values.shape[2:])
                page[name] = np.zeros(shape, np.result_type(values, float))
            if by_frame:
                page[name][tile] = values
                continue
            members, frames = tile
            combine = fold(entry.comparison, name)
            total = combine.reduce(values, axis=1)
            page[name][members, 0] = (
                combine(page[name][members, 0], total) if frames.start else total
            )


class Ledger:
    """The pages of one lane. No array in it is ever changed, so a copy can share them."""

    def __init__(self) -> None:
        self._pages: dict[Entry, dict[str, tuple[np.ndarray, ...]]] = {}

    def after(self, page: Page, plan: Plan) -> Ledger:
        following = Ledger()
        for entry, sums in page.sums.items():
            earlier, pages = self._pages.get(entry, {}), following._pages.setdefault(entry, {})
            for name, values in sums.items():
                pages[name] = (*earlier.get(name, ()), values)
                if not plan.keeps_time(entry.comparison):
                    joined = np.concatenate(pages[name], axis=1)
                    pages[name] = (fold(entry.comparison, name).reduce(joined, 1, keepdims=True),)
        return following

    def closed(self) -> Sums:
        return {
            entry: {name: np.concatenate(pages, axis=1) for name, pages in sums.items()}
            for entry, sums in self._pages.items()
        }


def stacked(lanes: Sequence[Sums]) -> Sums:
    """The lanes' sums, one after another along the members."""
    if len(lanes) == 1:
        return lanes[0]
    return {
        entry: {name: np.concatenate([lane[entry][name] for lane in lanes]) for name in sums}
        for entry, sums in lanes[0].items()
    }
