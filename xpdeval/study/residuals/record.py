"""The weak form of any terms on a bounded sample that spans the record and its members."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache

from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.terms import Term
from xpdeval.numerics.origin import singular_points
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.residuals.basis import basis_of_frames, data_scales, scored_stretches
from xpdeval.study.residuals.sample import weak_columns
from xpdeval.study.residuals.term_table import is_complete
from xpdeval.study.result import Undefined, Unresolved
from xpdeval.study.statistics import Block


@dataclass(frozen=True)
class _SampleLimits:
    #: Values read: as a rule, and at most, where a frame is large.
    usual: int = 2**16
    largest: int = 2**22
    #: A window holds a few test functions in time, and a record has up to three windows.
    fewest_frames: int = 16
    members: int = 8
    #: Frames are skipped only while this many remain to the time over which the data varies.
    frames_a_scale: float = 3.0
    #: Test functions that suffice. At most four times as many are kept, since they overlap.
    rows: int = 1024
    draws: int = 2
    #: Values integrated at once, and values kept.
    batch: int = 2**23
    kept: int = 2**23


_LIMITS = _SampleLimits()


@dataclass(frozen=True, eq=False)
class TermColumns:
    """`values` is (variant, row, term): the integrals, their change under each draw of noise,
    and that under a cruder quadrature. `places` is (axis, row): its member, then its test function
    along time and each space axis. A row is worth `independence` of an independent value.
    """

    terms: tuple[Term, ...]
    values: np.ndarray
    places: np.ndarray
    independence: float


def record_sample(data: Observations, *, larger: int = 1) -> RecordSample:
    """`larger` multiplies the values that may be read."""
    if data.no_trajectory:
        raise Undefined(data.no_trajectory)
    return _sample_of(data, *_chosen(data, larger))


@memoized
def _chosen(data: Observations, larger: int) -> tuple[tuple[int, ...], tuple[range, ...]]:
    """Members, and windows of frames: the whole record if it fits, else its ends and middle."""
    stretches = [stretch for stretch in scored_stretches(data) if len(stretch) > 1]
    if not stretches:
        raise Undefined("a weak residual needs at least two consecutive frames to score")
    members = np.arange(data.field.n_members)
    if data.training:
        scored = data.training.scored(slice(None), slice(None), len(data.grid.axes))
        members = members[np.broadcast_to(scored.reshape(len(scored), -1).any(1), members.shape)]
    total, tests = sum(map(len, stretches)), basis_of_frames(data, stretches).size
    frames = larger * min(_LIMITS.usual // data.grid.size, total * _LIMITS.rows // tests)
    count = min(max(frames // min(total, 3 * _LIMITS.fewest_frames), 2), _LIMITS.members)
    members = members[_spaced(len(members), count)]
    frames = max(frames // len(members), 2 * _LIMITS.fewest_frames)
    if min(frames, total) * len(members) * data.grid.size > _LIMITS.largest:
        raise Unresolved("a frame is too large to sample: evaluate a crop of the data")
    # Noise is drawn for consecutive frames, which is wrong for others unless it is white in time.
    white = not any(model.time for model in data.noise_models.values())
    widest = int(data_scales(data)[0] / _LIMITS.frames_a_scale) if white and total > frames else 1
    stride = max(min(math.ceil(total / frames), widest), 1)
    windows = [stretch[::stride] for stretch in stretches]
    if sum(map(len, windows)) > frames:
        count = min(frames // _LIMITS.fewest_frames, 3)
        length = min(frames // count, max(map(len, windows)))
        starts = [(w, at) for w in windows for at in range(len(w) - length, -1, -length)[::-1]]
        starts[0] = starts[0][0], 0
        windows = [
            w[at : at + length] for w, at in (starts[i] for i in _spaced(len(starts), count))
        ]
    return tuple(members.tolist()), tuple(windows)


def _spaced(size: int, count: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, count)).round().astype(int)


@memoized
def _sample_of(
    data: Observations, members: tuple[int, ...], windows: tuple[range, ...]
) -> RecordSample:
    return RecordSample(data, members, windows)


class RecordSample:
    """Keeps a column for each term. `size` is the number of values that it holds of each field."""

    def __init__(
        self, data: Observations, members: Sequence[int], windows: Sequence[range]
    ) -> None:
        frames, rank = np.concatenate(windows), len(data.grid.axes)
        self._data, self._blocks = data, []
        for member in (slice(m, m + 1) for m in members):
            scored = data.training.scored(member, frames, rank)  # type: ignore[arg-type]
            window = data.field.window(member, frames)
            self._blocks.append(Block(window, slice(0, len(frames)), 0, member, scored, data.grid))
        self.basis = basis_of_frames(data, windows)
        self.size = len(members) * len(frames) * data.grid.size
        self.draws = _LIMITS.draws * any(data.noise.values())
        shape = (len(members), *map(len, self.basis.axes))
        count = math.prod(shape)
        self._rows = np.sort(np.random.default_rng(0).permutation(count)[: 4 * _LIMITS.rows])
        self._places = np.array(np.unravel_index(self._rows, shape))
        each = self.basis.independence([False] * len(self.basis.axes))
        self._independence = 1 / (1 + (1 / each - 1) * len(self._rows) / count)
        self._complete = all(is_complete(block.window) for block in self._blocks)
        self._known: LRUCache = LRUCache(_LIMITS.kept, lambda column: 256 + column[0].size)

    def columns(self, *groups: Sequence[Term]) -> TermColumns:
        """On the rows that all terms have. Next to a gap, a term's rows depend on its group."""
        found: dict[Term, tuple[np.ndarray, np.ndarray]] = {}
        for group in groups:
            found |= self._group(tuple(term for term in dict.fromkeys(group) if term not in found))
        valid = np.logical_and.reduce([valid for _, valid in found.values()])
        values = np.stack([column for column, _ in found.values()], axis=-1)
        values = values if valid.all() else values[:, valid]
        return TermColumns(tuple(found), values, self._places[:, valid], self._independence)

    def _group(self, terms: tuple[Term, ...]) -> dict[Term, tuple[np.ndarray, np.ndarray]]:
        costly = any(map(is_nonlocal, terms)) or singular_points(terms, self._data.grid)
        company = None if self._complete and not costly else terms
        known = {t: self._known[t, company] for t in terms if (t, company) in self._known}
        new = tuple(term for term in terms if term not in known)
        step = max(_LIMITS.batch // (self.basis.size * (2 + self.draws)), 1)
        for batch in (new[at : at + step] for at in range(0, len(new), step)):
            settings = batch, self.draws, company or batch
            parts = [weak_columns(self._data, self.basis, b, *settings) for b in self._blocks]
            for term in batch:
                values = np.hstack([p[term][0].reshape(len(p[term][0]), -1) for p in parts])
                valid = np.concatenate([p[term][1].ravel() for p in parts])
                known[term] = values[: 2 + self.draws, self._rows], valid[self._rows]
                self._known[term, company] = known[term]
        return {term: known[term] for term in terms}
