"""Setting a block's predictions beside its data, a tile at a time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from xpdeval.numerics.noise.model import Stream
from xpdeval.study.frame_sums import Tile, frame_sums
from xpdeval.study.statistics import TRACK, Block, Comparison, Pair
from xpdeval.study.stream.accumulator import BlockSums, SumKey, View
from xpdeval.study.stream.plan import PassPlan

_OF_REFERENCE = ("energy", "total")


@dataclass(frozen=True, eq=False)
class _Reference:
    values: np.ndarray
    valid: np.ndarray | None
    shared: dict[Any, Any]
    missing: int = 0


class Comparer:
    """Compares any number of predictions with one block, whose masks it finds only once."""

    def __init__(self, block: Block, plan: PassPlan) -> None:
        self._block, self._plan = block, plan
        some = next(iter(block.window.values.values()))
        self.shape = (len(some), len(block.times))
        self._tiles = plan.tiles(*self.shape)
        self._references: dict[tuple[str, int], _Reference] = {}
        self._wanted = tuple({name for c in plan.comparisons for name in c.reads or ()})
        self._all_scored = bool(block.scored.all())

    def compare(
        self,
        block_sums: BlockSums,
        variable: str,
        *,
        main: np.ndarray | None,
        companion: np.ndarray | None = None,
        floor: bool = False,
        signed: bool = True,
        interior: np.ndarray | None = None,
    ) -> None:
        """Enter every view that these predictions allow. No `main` means the data itself.

        Sums over points keep to the `interior`; spectra and derivatives need whole frames. Unless
        `signed`, the companion's errors are the run's plus the size of each frame's change.
        """
        enter = partial(self._enter, block_sums, interior, None if signed else {})
        comparisons = self._plan.comparisons
        floored = [c for c in comparisons if c == TRACK or (floor and c.pointwise)]
        for index, tile in enumerate(self._tiles):
            reference = self._reference(variable, index)
            if main is None:
                pair = self._noisy(variable, tile, reference)
                enter("main", tile, pair, [TRACK])
                enter("floor", tile, pair, floored)
                continue
            pair = self._pair(variable, tile, main[tile], reference)
            if companion is None:
                enter("main", tile, pair, comparisons)
                continue
            second = self._pair(variable, tile, companion[tile], reference)
            # The run is its twin's reference, so its own sums serve as that.
            pair.wanted += _OF_REFERENCE * floor
            twin = replace(second, reference=pair.prediction, wanted=self._wanted * floor)
            pair.frames, second.frames, twin.frames = frame_sums(
                [each.request for each in (pair, second, twin)]
            )
            twin.of_reference = {name: pair.frames[name] for name in _OF_REFERENCE * floor}
            run = enter("main", tile, pair, comparisons)
            other = enter("companion", tile, second, comparisons)
            if run is not pair or other is not second:
                twin = replace(other, reference=run.prediction, of_reference={})
            block_sums.add(
                SumKey("floor", variable, SEPARATION), tile, {"squared": twin.frame_error}
            )
            if floor:
                enter("floor", tile, self._with_noise(twin, tile), floored)

    def missing(self, variable: str) -> int:
        """How many of the points that would be scored have no value."""
        return sum(self._reference(variable, index).missing for index in range(len(self._tiles)))

    def _enter(
        self,
        block_sums: BlockSums,
        interior: np.ndarray | None,
        of_run: dict[Comparison, dict[str, np.ndarray]] | None,
        view: View,
        tile: Tile,
        pair: Pair,
        comparisons: Iterable[Comparison],
    ) -> Pair:
        failed = ~np.isfinite(pair.frame_error)
        if failed.any():
            # These frames get the worst score whatever their sums; keep NaN out of the others.
            where = failed.reshape(failed.shape + (1,) * len(pair.grid.axes))
            pair = replace(pair, prediction=np.where(where, pair.reference, pair.prediction))
        inner = pair if interior is None else pair.within(interior)
        for comparison in comparisons:
            sums = comparison.sums(inner if comparison.per_point else pair)
            if comparison == TRACK:
                # The companion's reference is the run's, and long records make these sums large.
                sums = {"squared": sums["squared"]} if view == "companion" else sums
                sums["failed"] = failed
            if of_run is not None and view == "main":
                of_run[comparison] = sums
            elif of_run and view == "companion":
                own = of_run[comparison]
                sums |= {
                    name: own[name] + abs(sums[name] - own[name]) for name in comparison.errors
                }
            block_sums.add(SumKey(view, pair.variable, comparison), tile, sums)
        return pair

    def _reference(self, variable: str, index: int) -> _Reference:
        if (variable, index) not in self._references:
            self._references[variable, index] = self._masked(variable, self._tiles[index])
        return self._references[variable, index]

    def _masked(self, variable: str, tile: Tile) -> _Reference:
        own = self._block.window.values[variable][:, self._block.own]
        values = own[tile]
        with np.errstate(over="ignore", invalid="ignore"):
            sums = frame_sums([(_OF_REFERENCE, values, values)])[0] if self._all_scored else {}
        if sums and np.isfinite(sums["energy"]).all():
            return _Reference(values, None, sums)
        scored = np.broadcast_to(self._block.scored, own.shape)[tile]
        valid = np.isfinite(values) & scored
        missing = int(np.count_nonzero(scored) - np.count_nonzero(valid))
        return _Reference(np.where(valid, values, 0), valid, {}, missing)

    def _pair(self, variable: str, tile: Tile, values: np.ndarray, reference: _Reference) -> Pair:
        if reference.valid is not None:
            values = np.where(reference.valid, values, 0)
        return Pair(
            values,
            reference.values,
            reference.valid,
            self._plan.grid,
            self._block.times[tile[1]],
            variable,
            self._plan.kept,
            reference.shared,
            self._wanted,
        )

    def _noisy(self, variable: str, tile: Tile, reference: _Reference) -> Pair:
        """The data against itself with its noise drawn again, as the error of a perfect model."""
        pair = self._pair(variable, tile, reference.values, reference)
        return replace(pair, prediction=pair.reference + self._noise(pair, tile))

    def _with_noise(self, twin: Pair, tile: Tile) -> Pair:
        if not self._plan.noise.get(twin.variable):
            return twin
        return replace(twin, reference=twin.reference + self._noise(twin, tile), of_reference={})

    def _noise(self, pair: Pair, tile: Tile) -> np.ndarray:
        first = self._block.first + range(self.shape[1])[tile[1]].start
        key = self._plan.seed, Stream.FLOOR
        noise = self._plan.noise[pair.variable].draw(pair.reference, key, first)
        return noise if pair.valid is None else noise * pair.valid


@dataclass(frozen=True)
class _Separation(Comparison):
    """How far the companion has moved from the run, with no noise added."""

    per_frame = True


SEPARATION = _Separation()
