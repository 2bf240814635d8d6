"""Comparing a block's predictions with its data, in tiles of frames that stay in cache."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.model import Stream
from xpdeval.study.ratios import share
from xpdeval.study.statistics import TRACK, Block, Comparison, Pair, frame_dot
from xpdeval.study.stream.accumulator import Accumulator, SumKey, View
from xpdeval.study.stream.plan import PassPlan, Subject

# Five errors on 32 x 1001 x 1024 points take twice as long with tiles 4 times larger or smaller.
_TILE_POINTS = 2**18
# On noisy data the tolerance is at most this share of the noise.
_SOLVER_SHARE = 0.1


@dataclass(frozen=True)
class _Separation(Comparison):
    """How far from the run a less accurate one is (`squared`), and a perturbed one (`mean`).

    `error` is the former's distance from the data.
    """

    per_frame = True


SEPARATION = _Separation()
Found = dict[Comparison, dict[str, np.ndarray]]


class Comparer:
    """Compares any number of predictions with one block, whose masks it finds only once."""

    def __init__(self, block: Block, plan: PassPlan) -> None:
        self._block, self._plan = block, plan
        members = block.members.stop - block.members.start
        self._step = max(1, _TILE_POINTS // (members * plan.grid.size))
        self._tiles = range(0, len(block.times), self._step)
        self._references: dict[tuple[str, int], Pair] = {}
        self._noises: dict[tuple[str, int, int], np.ndarray] = {}

    @np.errstate(over="ignore", invalid="ignore")
    def compare(
        self,
        sums: Accumulator,
        subject: Subject,
        variable: str,
        main: np.ndarray | None,
        companion: np.ndarray | None,
        draws: np.ndarray | None = None,
    ) -> None:
        """Enter every view that these predictions allow. No `main` means the data itself."""
        plan = self._plan
        pointwise = [c for c in plan.comparisons if c == TRACK or c.pointwise]
        # Sums over points keep to the interior; spectra and derivatives need whole frames.
        interior = plan.interior.get(variable) if subject.source is None else None
        # Noise moves each frame at random, and a fixed step's error is known outright. Otherwise
        # the companion's change of the error in one frame must not offset that in another.
        signed = plan.noise[variable] or subject.solver.dt

        def enter(view: View, found: Found) -> None:
            for comparison, arrays in found.items():
                keep = sums.append if comparison.per_frame or "t" in plan.by else sums.add
                keep(SumKey(view, variable, comparison), arrays)

        def each(errors: Iterable[np.ndarray]) -> list[Found]:
            """The sums of the data with each of these errors, and a draw of noise."""
            if data.noise:
                errors = (error + self._noise(data, first, k) for k, error in enumerate(errors))
            return [_sums(data.with_error(error), pointwise, interior)[1] for error in errors]

        for first in self._tiles:
            data, tile = self._reference(variable, first), np.s_[:, first : first + self._step]
            if main is None:
                floor = _mean(each([np.zeros(())] * max(plan.draws, 1)))
                enter("main", {TRACK: floor[TRACK]})
                enter("floor", floor)
                continue
            run, own = _sums(data.predicted(main[tile]), plan.comparisons, interior)
            enter("main", own)
            if companion is None:
                continue
            second, other = _sums(data.predicted(companion[tile]), plan.comparisons, interior)
            gap = second.prediction - run.prediction
            gaps, own_gap, coarse = [gap], gap, other
            if plan.has_draws(subject):
                if draws is None:
                    gaps = moved = _shifted(gap, plan.draws, plan.grid)
                    error = _SOLVER_SHARE * gap
                else:
                    # The companion starts from the first draw, and the rest is the solver's error.
                    moved = list(_moves(draws[:, *tile], run, gap))
                    error = own_gap = gap - moved[0]
                    gaps = [own_gap + move for move in moved]
                for number, found in enumerate(each(run.error + move for move in moved)):
                    enter(number, {c: arrays for c, arrays in found.items() if c.pointwise})
                found = _sums(data.with_error(run.error + error), pointwise, interior)[1]
                coarse = other if draws is None else found
                other = other | {c: arrays for c, arrays in found.items() if c.pointwise}
            for comparison, arrays in () if signed else other.items():
                for name in arrays.keys() & comparison.errors:
                    arrays[name] = own[comparison][name] + abs(arrays[name] - own[comparison][name])
            # The companion's reference is the run's, and long records make these sums large.
            enter("companion", other | {TRACK: {n: other[TRACK][n] for n in ("squared", "failed")}})
            apart = frame_dot(own_gap, own_gap).real
            drawn = [apart if each is own_gap else frame_dot(each, each).real for each in gaps]
            distances = {"squared": apart, "mean": np.mean(drawn, axis=0)}
            enter("floor", {SEPARATION: {**distances, "error": coarse[TRACK]["squared"]}})
            if subject.floor:
                enter("floor", _mean(each(_in_proportion(gaps, run))))

    def missing(self, variable: str) -> int:
        """How many of the points that would be scored have no value."""
        scored = np.broadcast_to(self._block.scored, self._own(variable).shape)
        total = scored.size if self._block.scored.all() else int(np.count_nonzero(scored))
        return total - int(
            sum(self._reference(variable, at).frame_count.sum() for at in self._tiles)
        )

    def _own(self, variable: str) -> np.ndarray:
        return self._block.window.values[variable][:, self._block.own]

    @np.errstate(over="ignore", invalid="ignore")
    def _reference(self, variable: str, first: int) -> Pair:
        """A tile of the data against itself."""
        if (variable, first) not in self._references:
            block, frames = self._block, slice(first, first + self._step)
            values = self._own(variable)[:, frames]
            pair = Pair(
                values,
                values,
                None,
                block.grid,
                block.times[frames],
                variable,
                self._plan.kept,
                noise=self._plan.noise[variable],
            )
            region = self._plan.boundary.region
            if region or not (block.scored.all() and np.isfinite(pair.frame_energy).all()):
                scored = np.broadcast_to(block.scored, self._own(variable).shape)[:, frames]
                # No run holds under a mask, even of a field that has values there.
                valid = np.isfinite(values) & scored & (~region.mask if region else True)
                values = np.where(valid, values, 0)
                pair = replace(
                    pair, prediction=values, reference=values, valid=valid, of_reference={}
                )
            self._references[variable, first] = pair
        return self._references[variable, first]

    def _noise(self, pair: Pair, first: int, draw: int) -> np.ndarray:
        """The same for every candidate, so that their differences are paired."""
        if (key := (pair.variable, first, draw)) not in self._noises:
            seed, frame = (self._plan.seed, Stream.FLOOR, draw), self._block.first + first
            self._noises[key] = pair.noise.draw(pair.reference, seed, frame)
        return self._noises[key]


def _moves(draws: np.ndarray, run: Pair, gap: np.ndarray) -> np.ndarray:
    """Each perturbed run less the run. Where one has failed, the companion's gap stands in."""
    moves = draws - run.prediction
    finite = np.isfinite(moves.sum(axis=run.grid.array_axes, keepdims=True))
    moves = moves if finite.all() else np.where(finite, moves, gap)
    return moves if run.valid is None else moves * run.valid


def _in_proportion(gaps: list[np.ndarray], run: Pair) -> list[np.ndarray]:
    """If a run that outgrows the data were true, the data would be as large."""
    if (far := run.frame_error > run.frame_energy).any():
        shrink = share(run.frame_energy, frame_dot(run.prediction, run.prediction).real)
        shrink = np.where(far, np.sqrt(np.fmin(shrink, 1)), 1.0)
        return [gap * shrink.reshape(*far.shape, *[1] * len(run.grid.axes)) for gap in gaps]
    return gaps


def _shifted(gap: np.ndarray, count: int, grid: Grid) -> list[np.ndarray]:
    """Draws that cost no run: the companion's gap of either sign, moved by eighths of the box."""
    steps = ([size * part // count for size in grid.shape] for part in range(count // 2))
    return [sign * np.roll(gap, step, grid.array_axes) for step in steps for sign in (1, -1)]


def _mean(found: Sequence[Found]) -> Found:
    def mean(arrays: list[np.ndarray]) -> np.ndarray:
        return arrays[0] if arrays[0] is arrays[-1] else np.mean(arrays, axis=0)

    return {c: {n: mean([f[c][n] for f in found]) for n in sums} for c, sums in found[0].items()}


def _sums(
    pair: Pair, comparisons: Iterable[Comparison], interior: np.ndarray | None
) -> tuple[Pair, Found]:
    """The pair, with the reference in place of frames that are not finite, and its sums."""
    failed = ~np.isfinite(pair.frame_error)
    if failed.any():
        # These frames get the worst score whatever their sums; keep NaN out of the others.
        where = failed.reshape(failed.shape + (1,) * len(pair.grid.axes))
        pair = replace(pair, prediction=np.where(where, pair.reference, pair.prediction))
    inner = pair if interior is None else pair.within(interior)
    sums = {c: c.sums(inner if c.per_point else pair) for c in comparisons}
    sums[TRACK]["failed"] = failed
    return pair, sums
