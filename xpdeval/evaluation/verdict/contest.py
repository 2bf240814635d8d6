"""Which of two candidates fits the data better, and how surely."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from xpdeval.evaluation.pairing import shared_parts
from xpdeval.evaluation.verdict.scores import (
    PATTERN_ERRORS,
    RELATIVE_ERRORS,
    RESIDUALS,
    UNCREDITED,
    data_error,
    flattery,
)
from xpdeval.study.caveats import Code, read_caveats

#: Candidates by number. Two of these broadcast to pairs.
Index = int | np.ndarray

_RUN_ERRORS = (*RELATIVE_ERRORS, "mse", "rmse", "mae", "rollout", "chi2", "skill")
# No instrument changes these, so the other statistics of a pattern cannot outvote them.
_OF_SHAPE = ("morphology_distance", "wavelength_error")
# Two candidates are compared on the first of these that has a trusted value for both. Each entry
# is one kind of evidence, and gives the first of its metrics that the table holds.
_TIERS: tuple[tuple[tuple[str, ...], ...], ...] = (
    (RESIDUALS, RELATIVE_ERRORS[:1], _RUN_ERRORS[1:]),
    (("valid_time",), *((name,) for name in PATTERN_ERRORS)),
    (
        ("bic", "ubic", "aicc", "aic", "pic"),
        ("sobolev", "wasserstein", "fmse", "max_error", "correlation"),
    ),
    (("tpr", "f1", "ndcg_terms"), ("coef_l2", "coef_l1", "coef_linf")),
)
# A difference of this many uncertainties is taken as real.
_SIGNIFICANT = 2.0
# Our guesses have a bias that no draw shows, so this share of an uncertainty never cancels.
_UNPAIRED = 0.25
_CERTAIN = 8.0
_RESAMPLES = 400
#: How many pairs to compare at a time.
BLOCK_PAIRS = 2**13
# A squared relative error below this says more about how the data was made than about the law.
_FINEST_SQUARED_ERROR = 1e-10


@dataclass(frozen=True, eq=False)
class LabelScores:
    """One label's trusted values, (candidate, cell), signed so that lower is better.

    `shared` is (candidate, cell, draw): the parts of each uncertainty that rivals have in common.
    """

    label: str
    sign: int
    values: np.ndarray
    uncertainties: np.ndarray
    shared: np.ndarray
    #: Whether it measures predictions, which a residual cannot outvote.
    predictive: bool
    #: Empty for a scenario's score.
    metric: str
    #: What the data's noise adds to each value, where that differs between laws.
    floors: np.ndarray | None = None

    def mean(self, candidate: int, beside: int) -> float:
        """As in the table, over the cells that both candidates have."""
        both = ~np.isnan(self.values[[candidate, beside]]).any(axis=0)
        return float(self.sign * self.values[candidate, both].mean())

    def advantage(self, first: Index, second: Index) -> np.ndarray:
        """By how many uncertainties `first` is better than `second`; NaN if they share no cell."""
        with np.errstate(invalid="ignore", divide="ignore"):
            gaps = self.values[second] - self.values[first]
            shared = ~np.isnan(gaps)
            if self.floors is not None:
                # A law loses nothing by letting more noise through, and gains nothing by it.
                beyond = gaps - (self.floors[second] - self.floors[first])
                gaps = np.clip(beyond, np.minimum(gaps, 0), np.maximum(gaps, 0))
            gaps = np.where(shared, gaps, 0)
            variances = self.uncertainties[second] ** 2 + self.uncertainties[first] ** 2
            if self.shared.size:
                paired = variances - 2 * np.vecdot(self.shared[second], self.shared[first])
                variances = np.maximum(paired, _UNPAIRED**2 * variances)
            variances = variances * shared
            sizes = self._sizes[second] + self._sizes[first]
            spread = np.sqrt(variances.sum(axis=-1)) + 1e-12 * sizes + 1e-300
            advantage = np.clip(gaps.sum(axis=-1) / spread, -_CERTAIN, _CERTAIN)
        if gaps.shape[-1] > 1:
            advantage = np.sign(advantage) * np.minimum(np.abs(advantage), _consistency(gaps))
        return np.where(shared.any(axis=-1), advantage, np.nan)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.nansum(np.abs(self.values), axis=1)


def _consistency(gaps: np.ndarray) -> np.ndarray:
    """How surely each row's sum keeps its sign when the cells are drawn again, as a z-score."""
    from scipy.special import ndtri

    flipped = (gaps @ _draws(gaps.shape[-1]).T) * np.sign(gaps.sum(axis=-1, keepdims=True)) < 0
    return np.maximum(-ndtri(flipped.mean(axis=-1)), 0)


@lru_cache(maxsize=1)
def _draws(cells: int) -> np.ndarray:
    return np.random.default_rng(0).multinomial(cells, np.full(cells, 1 / cells), _RESAMPLES)


class PairResults(NamedTuple):
    """Of pairs, the first candidate against the second.

    It `beats` the other if it clearly predicts better; or else, unless the other does, if some
    metric clearly favours it and the rest do not cancel that, or if it is `settled`: the errors
    lean to it, and `bic` is sure without the help of its penalty.
    `lead` is the evidence for it in all, significant or not. `tier` is -1 where there is none.
    """

    beats: np.ndarray
    settled: np.ndarray
    lead: np.ndarray
    tier: np.ndarray

    @property
    def compared(self) -> np.ndarray:
        return self.tier >= 0


@dataclass(frozen=True, eq=False)
class Contest:
    """Every pair of `names`, compared on the best evidence that a tidy table has for both.

    An error's uncertainty is mostly the data's noise, which two rivals share, so it hides real
    differences. That of `bic` is the uncertainty of a difference, so its rows, `criteria`, settle
    what the errors leave open; `margins` are those rows with no allowance for fitting.
    `terms` counts each candidate's, and `noisy` marks those with draws.
    """

    names: Sequence[str]
    tiers: Sequence[Sequence[LabelScores]]
    criteria: Sequence[LabelScores]
    margins: Sequence[LabelScores]
    terms: np.ndarray
    noisy: np.ndarray

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Contest:
        names = list(dict.fromkeys(rows.candidate))
        trusted = rows[(rows.status == "ok") & np.isfinite(rows.value)]
        trusted = trusted[~_marked(trusted, Code.COPIES_NOISE)]
        uncredited = trusted.candidate.isin(rows.candidate[_marked(rows, *UNCREDITED)])
        trusted = trusted[~(uncredited & trusted.metric.isin(PATTERN_ERRORS))]
        tiers = [[e for kind in tier for e in _evidence(trusted, kind, names)] for tier in _TIERS]
        counts = trusted[trusted.metric == "n_terms"].groupby("candidate").value.max()
        terms = counts.reindex(names).to_numpy(float)
        # `bic` has no floor, so it would reward a rival for fitting the data's own error.
        excused = trusted.candidate[[_excused(c) > 0 for c in trusted.caveats]].unique()
        # Coefficients that were fitted to this very data gain about 1 each from its noise.
        criteria = [
            replace(bic, uncertainties=np.hypot(bic.uncertainties, np.nan_to_num(terms)[:, None]))
            for bic in _evidence(trusted[~trusted.candidate.isin(excused)], ("bic",), names)
        ]
        # Noise that swamps a residual leaves the difference of two, whose margin allows for it.
        swamped = rows.status.isin(["ok", "unresolved"]) & np.isfinite(rows.value)
        margins = list(_evidence(rows[swamped & ~rows.candidate.isin(excused)], ("bic",), names))
        drawn = set(rows.candidate[[len(shared_parts(c)) > 0 for c in rows.caveats]])
        noisy = np.array([name in drawn for name in names])
        return cls(names, [tier for tier in tiers if tier], criteria, margins, terms, noisy)

    def between(self, first: Index, second: Index) -> PairResults:
        size = np.broadcast(first, second).shape
        beats, lead, used = np.zeros(size, bool), np.zeros(size), np.full(size, -1, np.int8)
        outdone = np.zeros(size, bool)
        for index, tier in enumerate(self.tiers):
            if (used >= 0).all():
                break
            advantages = np.array([evidence.advantage(first, second) for evidence in tier])
            open_pairs = (used < 0) & ~np.isnan(advantages).all(axis=0)
            # Without noise all the evidence is certain, and a residual is outvoted anyway.
            of_runs = advantages[[evidence.predictive for evidence in tier]]
            if not any(evidence.metric in _OF_SHAPE for evidence in tier):
                of_runs = of_runs * (self.noisy[first] & self.noisy[second])
            np.copyto(outdone, _wins(-of_runs), where=open_pairs)
            np.copyto(beats, _wins(of_runs) | (_wins(advantages) & ~outdone), where=open_pairs)
            np.copyto(lead, np.nansum(advantages, axis=0), where=open_pairs)
            used[open_pairs] = index
        settled = ~beats & ~outdone & (lead > 0) & (self.terms[first] >= self.terms[second])
        # `bic` has no floor, so it cannot put a law with no run ahead of one that was run.
        settled &= self.noisy[first] >= self.noisy[second]
        if settled.any():
            settled &= _wins(np.array([e.advantage(first, second) for e in self.criteria]))
        # Between laws of one size there is no simplicity to fall back on, and each gained as much
        # from any fitting, so all the evidence is pooled.
        alike = (self.terms[first] == self.terms[second]) & self.noisy[first] & self.noisy[second]
        if self.margins and (alike := alike & ~outdone & (lead > 0)).any():
            pooled = lead + np.nansum([e.advantage(first, second) for e in self.margins], axis=0)
            beats |= alike & (pooled > _SIGNIFICANT)
        return PairResults(beats | settled, settled, lead, used)

    @cached_property
    def pairs(self) -> PairResults:
        """[a, b] is a against b."""
        return self.among(np.arange(len(self.names)))

    def among(self, chosen: np.ndarray) -> PairResults:
        cells = max((e.values.shape[1] for tier in self.tiers for e in tier), default=1)
        rows = max(1, BLOCK_PAIRS // (len(chosen) * cells))
        starts = range(0, len(chosen), rows)
        blocks = (self.between(chosen[at : at + rows, None], chosen) for at in starts)
        return PairResults(*map(np.concatenate, zip(*blocks, strict=True)))

    @cached_property
    def leading(self) -> LabelScores | None:
        """The one error that best explains the order: reasons quote it, and the front shows it."""
        order = np.argsort(-self.pairs.lead.sum(axis=1), kind="stable")

        def merit(evidence: LabelScores) -> tuple[float, ...]:
            gains = evidence.advantage(order[:-1], order[1:])
            return np.isfinite(gains).sum(), (gains > _SIGNIFICANT).sum(), np.nansum(gains)

        errors = (evidence for tier in self.tiers[:1] for evidence in tier if evidence.metric)
        return max(errors, key=merit, default=None)

    def _strongest(self, winner: int, loser: int) -> LabelScores:
        settled = self.pairs.settled[winner, loser]
        tier = self.criteria if settled else self.tiers[self.pairs.tier[winner, loser]]
        gains = {e: np.nan_to_num(e.advantage(winner, loser), nan=-np.inf) for e in tier}
        strongest = max(gains, key=gains.__getitem__)
        if (leading := self.leading) and np.isfinite(gain := gains.get(leading, np.nan)):
            tied = not self.pairs.beats[winner, loser]
            return leading if gain > _SIGNIFICANT or tied else strongest
        return strongest

    def figures(self, first: int, second: int, *, favouring: int) -> str:
        evidence = self._strongest(favouring, first + second - favouring)
        values = evidence.mean(first, second), evidence.mean(second, first)
        digits = next((n for n in range(3, 12) if f"{values[0]:.{n}g}" != f"{values[1]:.{n}g}"), 3)
        return f"{evidence.label} {values[0]:.{digits}g} against {values[1]:.{digits}g}"


def _marked(rows: pd.DataFrame, *codes: Code) -> np.ndarray:
    return np.array([not read_caveats(c).keys().isdisjoint(codes) for c in rows.caveats], bool)


def _excused(caveats: str) -> float:
    """The part of an error that is surely the data's own, and so is no loss to a rival."""
    found = read_caveats(caveats)
    return 0.0 if Code.MIMICS_TERM in found else data_error(found)


def _wins(advantages: np.ndarray) -> np.ndarray:
    advantages = np.where(np.isnan(advantages), 0, advantages)
    return (advantages > _SIGNIFICANT).any(axis=0) & (advantages.sum(axis=0) > _SIGNIFICANT)


def _evidence(
    trusted: pd.DataFrame, kind: Sequence[str], names: Sequence[str]
) -> Iterator[LabelScores]:
    position = {name: index for index, name in enumerate(names)}
    for (scenario, case), rows in trusted[trusted.metric.isin(kind)].groupby(
        ["scenario", "case"], sort=False
    ):
        with_units = {
            m
            for m, c in zip(rows.metric, rows.caveats, strict=True)
            if Code.HAS_UNITS in read_caveats(c)
        }
        metric = min(set(rows.metric), key=lambda name: (name in with_units, kind.index(name)))
        rows = rows[(rows.metric == metric) & (rows.better != "neither")]
        if (rows.variable != "all").any():
            rows = rows[rows.variable != "all"]
        for (label, variable), own in rows.groupby(["label", "variable"], sort=False):
            cell, cells = pd.factorize(own.cell)
            values, uncertainties = (
                np.full((len(names), len(cells)), np.nan),
                np.zeros((len(names), len(cells))),
            )
            at = own.candidate.map(position).to_numpy(int), cell
            sign = 1 if own.better.iloc[0] == "lower" else -1
            values[at] = sign * own.value.to_numpy() - [_excused(c) for c in own.caveats]
            uncertainties[at] = np.nan_to_num(own.uncertainty.to_numpy(), posinf=0.0)
            parts = [shared_parts(caveats) for caveats in own.caveats]
            shared = np.zeros((*values.shape, max(map(len, parts))))
            for candidate, place, part in zip(*at, parts, strict=True):
                shared[candidate, place, : len(part)] = part * uncertainties[candidate, place]
            if metric in (*RESIDUALS, *RELATIVE_ERRORS):
                finest = _FINEST_SQUARED_ERROR ** (0.5 if metric == "nmae" else 1)
                uncertainties = np.maximum(
                    uncertainties, finest / flattery(read_caveats(own.caveats.iloc[0]))
                )
            of = f" of {variable}" if rows.variable.nunique() > 1 else ""
            where = f" for {scenario} {case}" if scenario else ""
            predictive = metric in (*_RUN_ERRORS, *_OF_SHAPE)
            numbers = sign, values, uncertainties, shared
            floors = np.zeros(values.shape) if metric in RESIDUALS else None
            if floors is not None:
                truncation = [data_error(read_caveats(c)) for c in own.caveats]
                floors[at] = np.nan_to_num(own.expected.to_numpy() - truncation, posinf=0.0)
            own_metric = "" if scenario else metric
            yield LabelScores(label + of + where, *numbers, predictive, own_metric, floors)
