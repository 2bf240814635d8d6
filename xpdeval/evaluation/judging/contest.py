"""Which of two candidates fits the data better, and how surely."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from xpdeval.evaluation.copied_noise import COPIES_NOISE
from xpdeval.evaluation.judging.findings import PATTERN_ERRORS, RELATIVE_ERRORS, RESIDUALS
from xpdeval.evaluation.large_mean import flattery

# Two candidates are compared on the first of these that has a trusted value for both. Each entry
# is one kind of evidence, and gives the first of its metrics that the table holds.
_TIERS: tuple[tuple[tuple[str, ...], ...], ...] = (
    (RESIDUALS, RELATIVE_ERRORS[:1], (*RELATIVE_ERRORS[1:], "mse", "rmse", "mae", "rollout")),
    (("valid_time",), *((name,) for name in PATTERN_ERRORS)),
    (
        ("bic", "ubic", "aicc", "aic", "pic"),
        ("sobolev", "wasserstein", "fmse", "max_error", "correlation"),
    ),
    (("tpr", "f1", "ndcg_terms"), ("coef_l2", "coef_l1", "coef_linf")),
)
# A difference of this many uncertainties is taken as real.
_SIGNIFICANT = 2.0
_CERTAIN = 8.0
_RESAMPLES = 400
# A squared relative error below this says more about how the data was made than about the law.
_FINEST_SQUARED_ERROR = 1e-10


@dataclass(frozen=True, eq=False)
class Evidence:
    """One label's trusted values, (candidate, cell), signed so that lower is better."""

    label: str
    sign: int
    values: np.ndarray
    uncertainties: np.ndarray

    def mean(self, candidate: int, beside: int) -> float:
        """As in the table, over the cells that both candidates have."""
        both = ~np.isnan(self.values[[candidate, beside]]).any(axis=0)
        return float(self.sign * self.values[candidate, both].mean())

    @cached_property
    def advantage(self) -> np.ndarray:
        """[a, b] is by how many uncertainties a is better than b; NaN if they share no cell."""
        return np.array([self._advantages(index) for index in range(len(self.values))])

    def _advantages(self, candidate: int) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            gaps = self.values - self.values[candidate]
            shared = ~np.isnan(gaps)
            gaps, cells = np.where(shared, gaps, 0), shared.sum(axis=1)
            variances = (self.uncertainties**2 + self.uncertainties[candidate] ** 2) * shared
            sizes = np.nansum(np.abs(self.values), axis=1) + np.nansum(
                np.abs(self.values[candidate])
            )
            spread = np.sqrt(variances.sum(axis=1)) + 1e-12 * sizes + 1e-300
            advantage = np.clip(gaps.sum(axis=1) / spread, -_CERTAIN, _CERTAIN)
        if gaps.shape[1] > 1:
            advantage = np.sign(advantage) * np.minimum(np.abs(advantage), _consistency(gaps))
        return np.where(cells > 0, advantage, np.nan)


def _consistency(gaps: np.ndarray) -> np.ndarray:
    """How surely each row's sum keeps its sign when the cells are drawn again, as a z-score."""
    from scipy.special import ndtri

    cells = gaps.shape[1]
    draws = np.random.default_rng(0).multinomial(cells, np.full(cells, 1 / cells), _RESAMPLES)
    flipped = (gaps @ draws.T) * np.sign(gaps.sum(axis=1, keepdims=True)) < 0
    return np.maximum(-ndtri(flipped.mean(axis=1)), 0)


@dataclass(frozen=True, eq=False)
class Contest:
    """Every pair of `names`, compared on the best evidence that a tidy table has for both.

    An error's uncertainty is mostly the data's noise, which two rivals share, so it hides real
    differences. That of `bic` is the uncertainty of a difference, so its rows, `criteria`, settle
    what the errors leave open. `terms` counts each candidate's.
    """

    names: Sequence[str]
    tiers: Sequence[Sequence[Evidence]]
    criteria: Sequence[Evidence]
    terms: np.ndarray

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Contest:
        names = list(dict.fromkeys(rows.candidate))
        trusted = rows[(rows.status == "ok") & np.isfinite(rows.value)]
        trusted = trusted[~trusted.note.str.contains(COPIES_NOISE, regex=False)]
        tiers = [[e for kind in tier for e in _evidence(trusted, kind, names)] for tier in _TIERS]
        counts = trusted[trusted.metric == "n_terms"].groupby("candidate").value.max()
        terms = counts.reindex(names).to_numpy(float)
        # Coefficients that were fitted to this very data gain about 1 each from its noise.
        criteria = [
            replace(bic, uncertainties=np.hypot(bic.uncertainties, np.nan_to_num(terms)[:, None]))
            for bic in _evidence(trusted, ("bic",), names)
        ]
        return cls(names, [tier for tier in tiers if tier], criteria, terms)

    @cached_property
    def _outcome(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        size = (len(self.names),) * 2
        beats, lead, tier_used = np.zeros(size, bool), np.zeros(size), np.full(size, -1)
        for index, tier in enumerate(self.tiers):
            advantages = np.array([evidence.advantage for evidence in tier])
            open_pairs = (tier_used < 0) & ~np.isnan(advantages).all(axis=0)
            wins, total = _wins(advantages), np.nansum(advantages, axis=0)
            beats[open_pairs], lead[open_pairs] = wins[open_pairs], total[open_pairs]
            tier_used[open_pairs] = index
        return beats, lead, tier_used

    @cached_property
    def _settled(self) -> np.ndarray:
        """[a, b]: the errors lean to a, and `bic` is sure of it without the help of its penalty."""
        beats, lead, _ = self._outcome
        if not self.criteria:
            return np.zeros_like(beats)
        sure = _wins(np.array([evidence.advantage for evidence in self.criteria]))
        return sure & ~beats & (lead > 0) & (self.terms[:, None] >= self.terms)

    @cached_property
    def beats(self) -> np.ndarray:
        """[a, b]: some metric clearly favours a, and the others do not cancel it."""
        return self._outcome[0] | self._settled

    @property
    def lead(self) -> np.ndarray:
        """[a, b]: the evidence for a over b in all, significant or not."""
        return self._outcome[1]

    @property
    def compared(self) -> np.ndarray:
        return self._outcome[2] >= 0

    def _strongest(self, winner: int, loser: int) -> Evidence:
        settled = self._settled[winner, loser]
        tier = self.criteria if settled else self.tiers[self._outcome[2][winner, loser]]
        return max(tier, key=lambda e: np.nan_to_num(e.advantage[winner, loser], nan=-np.inf))

    def figures(self, first: int, second: int, *, favouring: int) -> str:
        evidence = self._strongest(favouring, first + second - favouring)
        values = evidence.mean(first, second), evidence.mean(second, first)
        digits = next((n for n in range(3, 12) if f"{values[0]:.{n}g}" != f"{values[1]:.{n}g}"), 3)
        return f"{evidence.label} {values[0]:.{digits}g} against {values[1]:.{digits}g}"


def _wins(advantages: np.ndarray) -> np.ndarray:
    advantages = np.nan_to_num(advantages)
    return (advantages.max(axis=0) > _SIGNIFICANT) & (advantages.sum(axis=0) > _SIGNIFICANT)


def _evidence(
    trusted: pd.DataFrame, kind: Sequence[str], names: Sequence[str]
) -> Iterator[Evidence]:
    position = {name: index for index, name in enumerate(names)}
    for (scenario, case), rows in trusted[trusted.metric.isin(kind)].groupby(
        ["scenario", "case"], sort=False
    ):
        metric = min(set(rows.metric), key=kind.index)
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
            values[at] = sign * own.value.to_numpy()
            uncertainties[at] = np.nan_to_num(own.uncertainty.to_numpy(), posinf=0.0)
            if metric in (*RESIDUALS, *RELATIVE_ERRORS):
                finest = _FINEST_SQUARED_ERROR ** (0.5 if metric == "nmae" else 1)
                uncertainties = np.maximum(uncertainties, finest / flattery(own.note.iloc[0]))
            of = f" of {variable}" if rows.variable.nunique() > 1 else ""
            where = f" for {scenario} {case}" if scenario else ""
            yield Evidence(f"{label}{of}{where}", sign, values, uncertainties)
