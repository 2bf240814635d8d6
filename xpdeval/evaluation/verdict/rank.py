"""Putting candidates in order."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from xpdeval.evaluation.verdict.contest import BLOCK_PAIRS, Contest, PairResults
from xpdeval.evaluation.verdict.scores import UNCREDITED, Score, pooled, remark, scores, tidy
from xpdeval.evaluation.verdict.trials import compares_methods, rank_methods
from xpdeval.study.caveats import Code

_SIZES = ("n_terms", "weighted_complexity", "tree_size")
# `leaders` compares all pairs of this many, and everyone with the closest few on each score.
_SHORTLIST, _CLOSEST = 100, 4


def rank(table: pd.DataFrame) -> pd.DataFrame:
    """The candidates of a result table, best first: `candidate, rank, pareto, reason`.

    Candidates are compared in pairs, on the rows that are `ok` for both. A difference within its
    uncertainty, or one that does not hold across an ensemble's members, is a tie, and a tie goes
    to the simpler equation. Tied candidates that are as simple share a rank, the closer fit first.
    One that blows up or is ill-posed comes after all that do not. `pareto` marks those for which
    no other fits better and is as simple, or fits as well and is simpler.

    Where a candidate is a method, whose equation differs between trials, the order is that of
    `summarize`'s mean rank, and size plays no part. Methods that it cannot tell apart share a rank,
    unless one fails more often or recovers the true terms less often.

    It reads only the table's columns, so the table may be concatenated or read back from CSV.
    """
    given, table = table, tidy(table)
    if compares_methods(given, table):
        return rank_methods(given)
    standing = Standing.of(table, scores(table).values())
    if apart := standing.unrelated():
        warnings.warn(
            f"{apart[0]} and {apart[1]} have no trusted score in common, so their order says "
            "nothing of their fit. Evaluate them with the same metrics and the same by=.",
            UserWarning,
            stacklevel=2,
        )
    rows: list[tuple[str, int, bool, str]] = []
    above = np.empty(0, int)
    for group in standing.groups(np.arange(len(standing.sizes)), standing.contest.pairs):
        place = len(rows) + 1
        for index in group.tolist():
            reason = standing.reason(index, above, group)
            rows.append((standing.contest.names[index], place, standing.on_front(index), reason))
        above = np.append(above, group)
    return pd.DataFrame(rows, columns=["candidate", "rank", "pareto", "reason"])


@dataclass(frozen=True, eq=False)
class Standing:
    """`sizes` orders candidates for a tie; `faults` is empty for a sound one.

    `doubts` says why the scores of a candidate were left aside, if they were.
    """

    contest: Contest
    sizes: Sequence[tuple[float, ...]]
    terms: np.ndarray
    faults: Sequence[str]
    doubts: Sequence[str]

    @classmethod
    def of(cls, rows: pd.DataFrame, found: Collection[Sequence[Score]]) -> Standing:
        systems = {_fields(own) for own in found}
        sizes = [(_left_out(_fields(own), systems), *_size(own)) for own in found]
        doubts = [remark(own, Code.COPIES_NOISE, *UNCREDITED) for own in found]
        counts = (pooled(own, "n_terms") for own in found)
        terms = np.array([math.nan if count is None else count.compact for count in counts])
        return cls(Contest.of(rows), sizes, terms, [_fault(own) for own in found], doubts)

    @cached_property
    def _complexity(self) -> np.ndarray:
        places = {size: place for place, size in enumerate(sorted(set(self.sizes)))}
        return np.array([places[size] for size in self.sizes])

    @cached_property
    def _class(self) -> np.ndarray:
        """0 for sound candidates, 1 for those with no trusted score, 2 for those with a fault."""
        everyone = np.arange(len(self.sizes))
        scored = self.contest.between(everyone, everyone).compared
        return np.where([bool(fault) for fault in self.faults], 2, ~scored)

    def groups(self, among: np.ndarray, pairs: PairResults) -> Iterator[np.ndarray]:
        """The candidates that share each rank in turn, of those whose `pairs` are given."""
        beats, lead = pairs.beats, pairs.lead
        classes, complexity = self._class[among], self._complexity[among]
        drawn = (
            evidence for tier in self.contest.tiers for evidence in tier if evidence.shared.size
        )
        error = next(drawn, None)
        for level in np.unique(classes):
            waiting = classes == level
            losses = beats[waiting].sum(axis=0)
            while waiting.any():
                # With conflicting evidence wins can go round in a circle, so none may be unbeaten.
                best = waiting & (losses == losses[waiting].min())
                group = np.flatnonzero(best & (complexity == complexity[best].min()))
                closeness = lead[np.ix_(group, group)].sum(axis=1)
                if error and self.contest.noisy[among[group]].all():
                    # Within a tie the lead follows the draws, and the errors themselves do not.
                    means = np.ma.masked_invalid(error.values[among[group]]).mean(axis=1)
                    closeness = closeness if np.ma.is_masked(means) else -means.filled()
                yield among[group[np.argsort(-closeness, kind="stable")]]
                waiting[group] = False
                losses -= beats[group].sum(axis=0)

    def leaders(self) -> list[np.ndarray]:
        """As `groups` of everyone, at a linear cost: past a shortlist the order is rough."""
        order = everyone = np.arange(len(self.sizes))
        closest: set[int] = set()
        if len(everyone) > _SHORTLIST:
            for evidence in (e for tier in self.contest.tiers for e in tier):
                means = np.ma.masked_invalid(evidence.values).mean(axis=1).filled(np.inf)
                closest.update(np.lexsort((means, self._class))[:_CLOSEST].tolist())
            losses = np.zeros(len(everyone), int)
            for rival in closest:
                losses += self.contest.between(np.array([rival]), everyone).beats
            order = np.lexsort((self._complexity, losses, self._class))
        among = np.array(sorted({*order[:_SHORTLIST].tolist(), *closest}))
        rest = order[~np.isin(order, among)]
        return [*self.groups(among, self.contest.among(among)), *rest[:, None]]

    def as_close(self, index: int) -> int:
        """How many other sound candidates fit no worse than this one."""
        everyone = np.arange(len(self.sizes))
        pairs = self.contest.between(np.array([index]), everyone)
        return int(np.sum(pairs.compared & ~pairs.beats & (self._class == 0) & (everyone != index)))

    def unrelated(self) -> list[str]:
        """Two sound candidates that share no score, nor a rival with which both share one."""
        sound = np.flatnonzero(self._class == 0)
        linked = self.contest.pairs.compared[np.ix_(sound, sound)].astype(float)
        pairs = np.argwhere(linked @ linked == 0) if not linked.all() else ()
        return [self.contest.names[index] for pair in pairs[:1] for index in sound[pair]]

    def simpler_equals(self) -> list[str | None]:
        """For each candidate, the first sound one that has fewer terms and fits no worse."""
        contest, found = self.contest, dict[int, str]()
        kinds: dict[tuple[int, float], list[int]] = {}
        for index in np.flatnonzero(~np.isnan(self.terms)).tolist():
            kinds.setdefault((self._complexity[index], self.terms[index]), []).append(index)
        for (complexity, terms), members in kinds.items():
            simpler = (self._class == 0) & (self._complexity < complexity) & (self.terms < terms)
            waiting, rivals = np.array(members), np.flatnonzero(simpler)
            while waiting.size and rivals.size:
                tried, rivals = np.split(rivals, [max(1, BLOCK_PAIRS // waiting.size)])
                pairs = contest.between(waiting[:, None], tried)
                fits = pairs.compared & ~pairs.beats
                met = fits.any(axis=1)
                for index, rival in zip(waiting[met], tried[fits[met].argmax(axis=1)], strict=True):
                    found[index] = contest.names[rival]
                waiting = waiting[~met]
        return [found.get(index) for index in range(len(self.sizes))]

    def on_front(self, index: int) -> bool:
        pairs, own = self.contest.pairs, self._complexity[index]
        fits = (pairs.tier[index] >= 0) & ~pairs.beats[index] & (self._complexity < own)
        better = pairs.beats[:, index] & (self._complexity <= own)
        outdone = ((fits | better) & (self._class == 0)).any()
        return bool(self._class[index] == self._class.min() < 2 and not outdone)

    def reason(self, index: int, above: np.ndarray, group: np.ndarray) -> str:
        contest, names = self.contest, self.contest.names
        if self.faults[index]:
            return self.faults[index]
        if self._class[index]:
            usual = "no score of its fit can be trusted, so it is placed by simplicity alone"
            return self.doubts[index] or usual
        beats, compared = contest.pairs.beats, contest.pairs.tier[index] >= 0
        for other in above[beats[above, index]]:
            figures = contest.figures(index, other, favouring=other)
            return f"fits worse than {names[other]}: {figures}"
        for other in above[compared[above] & ~beats[index, above]]:
            figures = contest.figures(index, other, favouring=index)
            merit = self._merit(other, index)
            return f"fits no better than {names[other]}, which {merit}: {figures}"
        for other in group[compared[group] & (group != index)]:
            figures = contest.figures(index, other, favouring=index)
            return f"cannot be told from {names[other]}: {figures}"
        return self._reason_for_first(index)

    def _reason_for_first(self, index: int) -> str:
        contest = self.contest
        rivals = (contest.pairs.tier[index] >= 0) & (self._class == 0)
        rivals[index] = False
        if not rivals.any():
            alone = "there is no other sound candidate to compare it with"
            return "no other candidate earns credit for its fit" if any(self.doubts) else alone
        among = np.flatnonzero(rivals)
        closest = int(among[contest.pairs.lead[np.ix_(among, among)].sum(axis=1).argmax()])
        figures, name = contest.figures(index, closest, favouring=index), contest.names[closest]
        if contest.pairs.beats[index, closest]:
            return f"fits better than the next, {name}: {figures}"
        return f"fits as well as {name}, and {self._merit(index, closest)}: {figures}"

    def _merit(self, winner: int, loser: int) -> str:
        fuller = self.sizes[winner][0] < self.sizes[loser][0]
        return "accounts for more fields" if fuller else "is simpler"


def _left_out(fields: frozenset[str], systems: Iterable[frozenset[str]]) -> float:
    """Part of a system has fewer terms than the whole, and is no simpler for that."""
    return max(len(system - fields) for system in systems if fields <= system)


def _fields(found: Sequence[Score]) -> frozenset[str]:
    return frozenset(f.variable for f in found if f.status != "skipped") - {"all"}


def _size(found: Sequence[Score]) -> tuple[float, ...]:
    """A predicted field has no size, and so loses a tie to any equation.

    Nor does a law that is no better than filtered noise gain by being small.
    """
    if remark(found, *UNCREDITED):
        return (math.inf,) * len(_SIZES)
    sizes = (pooled(found, name) for name in _SIZES)
    return tuple(size.compact if size is not None and size.ok else math.inf for size in sizes)


def _fault(found: Sequence[Score]) -> str:
    for score in found:
        if Code.UNREADABLE in score.caveats and score.status == "undefined":
            return score.note
        if score.status == "diverged" and score.question == "Q1" and not score.scenario:
            return f"its solution fails: {score.note}"
    posed = pooled(found, "well_posed")
    if posed is not None and posed.ok and posed.value == 0:
        return posed.note or "ill-posed"
    for score in found:
        if score.status == "diverged" and score.metric == "nmse" and math.isfinite(score.expected):
            return f"its solution fails for {score.scenario} {score.case}: {score.note}"
    return ""
