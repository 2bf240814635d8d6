"""Tables in which a candidate is a method, whose equation differs from trial to trial.

A score that a method did not get, through a crash, a blow-up or an unresolved run, is its worst.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xpdeval.evaluation.verdict.scores import PATTERN_ERRORS, RESIDUALS, extra_columns, tidy
from xpdeval.numerics.signed_ranks import holm, signed_rank_test
from xpdeval.study.caveats import Code, read_caveats

#: Methods are told apart below this p-value.
LEVEL = 0.05
# A trial is ranked by the first of these that it holds.
_ERRORS = (
    *("nmse", "segment_nmse", *RESIDUALS, "nmse_centered", "nmae", "mse", "rmse", "mae"),
    *(*PATTERN_ERRORS, "coef_l2", "coef_l1", "coef_linf"),
)
# Each is 1 for exactly the true terms.
_RECOVERY = ("tpr", "f1")
_SHARES = (*_RECOVERY, "precision", "recall", "equivalent", "well_posed")
_OF_THE_EQUATION = (*_RECOVERY, "n_terms", "tree_size", "weighted_complexity", "coef_l2")
# Errors are equal within so many uncertainties, or if both are below the next.
_SIGNIFICANT, _FINEST = 2.0, 1e-10


def compares_methods(table: pd.DataFrame, rows: pd.DataFrame) -> bool:
    """Whether one name stands for several equations. `rows` is the table made `tidy`."""
    own = rows[rows.metric.isin(_OF_THE_EQUATION)]
    varies = own.groupby(["candidate", "label", "variable"]).value.nunique().gt(1).any()
    return bool(varies) or {"equation", "seconds"} <= set(table.columns)


@dataclass(frozen=True, eq=False)
class TrialScores:
    """Arrays are (trial, method), and NaN in the trials to which a statistic does not apply.

    `trials` has a row of the table's extra columns for each.
    """

    trials: pd.DataFrame
    methods: Sequence[str]
    values: dict[str, np.ndarray]
    uncertainties: dict[str, np.ndarray]
    crashed: np.ndarray

    @classmethod
    def of(cls, table: pd.DataFrame) -> TrialScores:
        rows, extra = tidy(table, copies=True), extra_columns(table)
        trial, method = pd.factorize(rows.cell)[0], pd.factorize(rows.candidate)
        shape = trial.max() + 1, len(method[1])
        rows = rows.assign(trial=trial, method=method[0])

        def has(*codes: Code) -> np.ndarray:
            return np.array([not read_caveats(c).keys().isdisjoint(codes) for c in rows.caveats])

        rows["lost"] = has(Code.METHOD_FAILED, Code.UNREADABLE)
        # Without `benchmark`'s word on the truth, a horizon is the sign of chaos.
        rows["open"] = has(Code.TRUTH_UNRESOLVED if "equation" in table else Code.PAST_HORIZON)
        crashed = np.ones(shape, bool)
        crashed[trial, method[0]] = False
        crashed[trial[rows.lost], method[0][rows.lost]] = True
        rows["name"] = rows.label.where(rows.case == "", rows.label + " (" + rows.case + ")")
        values, uncertainties = {}, {}
        for name, own in rows.groupby("name", sort=False):
            values[name], uncertainties[name] = _gathered(own, shape)
        if "seconds" in table:
            values["seconds"] = np.full(shape, np.inf)
            values["seconds"][trial, method[0]] = table["seconds"].to_numpy(float)
            values["seconds"][crashed] = np.inf
        trials = table[extra].iloc[np.unique(trial, return_index=True)[1]].reset_index(drop=True)
        return cls(trials, list(method[1]), values, uncertainties, crashed)

    def among(self, chosen: np.ndarray) -> TrialScores:
        values = {name: own[chosen] for name, own in self.values.items()}
        doubts = {name: own[chosen] for name, own in self.uncertainties.items()}
        trials = self.trials.iloc[chosen]
        return TrialScores(trials, self.methods, values, doubts, self.crashed[chosen])

    def _first(self, arrays: dict[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
        """In each trial, the array of the first of these statistics that applies."""
        found, waiting = np.full(self.crashed.shape, np.nan), np.ones(len(self.crashed), bool)
        for name in (name for name in names if name in self.values):
            applies = waiting & ~np.isnan(self.values[name]).all(axis=1)
            found[applies], waiting = arrays[name][applies], waiting & ~applies
        return found

    @cached_property
    def errors(self) -> np.ndarray:
        return self._first(self.values, _ERRORS)

    @cached_property
    def failed(self) -> np.ndarray:
        return self.crashed | (self.errors == np.inf)

    @cached_property
    def recovered(self) -> np.ndarray:
        share = self._first(self.values, _RECOVERY)
        return np.where(np.isnan(share), np.nan, share == 1)

    @cached_property
    def ranks(self) -> np.ndarray:
        """1, plus 1 for each method that did better and a half for each that did as well."""

        def gaps(values: np.ndarray) -> np.ndarray:
            return values[:, :, None] - values[:, None, :]

        doubt = np.nan_to_num(self._first(self.uncertainties, _ERRORS), posinf=0)
        margin = np.maximum(_SIGNIFICANT * np.hypot(doubt[:, :, None], doubt[:, None]), _FINEST)
        with np.errstate(invalid="ignore"):
            apart = gaps(self.errors)
            by_error = np.where(np.abs(apart) > margin, np.sign(apart), 0)
        by_terms = np.sign(np.nan_to_num(gaps(-self._first(self.values, _RECOVERY))))
        worse = np.sign(4 * gaps(1.0 * self.crashed) + 2 * by_error + by_terms)
        return (len(self.methods) + 1 + worse.sum(axis=2)) / 2

    def counted(self, *methods: int) -> np.ndarray:
        """The trials that count for these methods: seeds that repeat a noiseless one do not."""
        if methods not in self._counted:
            seeded = {"noise", "seed"} <= set(self.trials.columns)
            self._counted[methods] = (
                self._fresh(methods) if seeded else np.ones(len(self.trials), bool)
            )
        return self._counted[methods]

    @cached_property
    def _counted(self) -> dict[tuple[int, ...], np.ndarray]:
        return {}

    def _fresh(self, methods: tuple[int, ...]) -> np.ndarray:
        outcomes: list[Any] = [a[:, methods] for n, a in self.values.items() if n != "seconds"]
        found = pd.DataFrame(np.hstack(outcomes), self.trials.index)
        repeated = pd.concat([self.trials.drop(columns="seed"), found], axis=1).duplicated()
        return ~(repeated & (self.trials["noise"] == 0)).to_numpy()

    @cached_property
    def counted_ranks(self) -> np.ndarray:
        return self.ranks[self.counted(*range(len(self.methods)))]

    def p_value(self, first: int, second: int) -> tuple[float, int]:
        """Wilcoxon's, on the paired ranks, and how many trials it rests on."""
        ranks = self.ranks[self.counted(first, second)]
        return signed_rank_test(ranks[:, first] - ranks[:, second]), len(ranks)

    def p_values(self, best: int, among: Sequence[int]) -> dict[int, float]:
        """Of each against the `best`, with Holm's correction."""
        others = [method for method in among if method != best]
        corrected = holm([self.p_value(best, other)[0] for other in others])
        return dict(zip(others, corrected, strict=True))

    def share(self, flags: np.ndarray, method: int) -> np.ndarray:
        """A method's values in the trials that count, and to which they apply."""
        own = flags[self.counted(method), method].astype(float)
        return own[~np.isnan(own)]


def _gathered(rows: pd.DataFrame, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """One statistic's values and uncertainties. A system's is its pooled row."""
    pooled = (rows.variable == "all").groupby([rows.trial, rows.method]).transform("any")
    rows, first = rows[(rows.variable == "all") | ~pooled], rows.iloc[0]
    tried = rows.status.isin(["ok", "diverged", "unresolved"]) | rows.lost
    applies = np.zeros(shape[0], bool)
    applies[rows.trial[tried]] = True
    applies[rows.trial[rows.open]] = False
    worst = np.full(shape[0], {"lower": np.inf, "higher": -np.inf}.get(first.better, np.nan))
    if first.metric in _SHARES:
        worst[:] = 0
    elif first.better == "neither":
        # For a property, it is the opposite of the truth's.
        known = rows[rows.expected.isin([0, 1])]
        worst[known.trial] = 1 - known.expected
    scored = rows.value.where(rows.status == "ok", worst[rows.trial])
    means = rows.assign(value=scored).groupby(["trial", "method"])[["value", "uncertainty"]].mean()
    values, doubts = np.repeat(worst[:, None], shape[1], axis=1), np.zeros(shape)
    at = tuple(means.index.get_level_values(level) for level in (0, 1))
    values[at], doubts[at] = means.value, means.uncertainty
    values[~applies] = np.nan
    return values, doubts


def rank_methods(table: pd.DataFrame) -> pd.DataFrame:
    """By mean rank over the trials. Where that does not tell methods apart, their failures do."""
    scores = TrialScores.of(table)
    names, means = scores.methods, scores.counted_ranks.mean(axis=0)
    failed, recovered = (
        [float(np.sum(own := scores.share(flags, m)) / max(len(own), 1)) for m in range(len(names))]
        for flags in (scores.failed, scores.recovered)
    )
    rows: list[tuple[str, int, bool, str]] = []
    waiting, above, count = (
        np.argsort(means, kind="stable").tolist(),
        None,
        len(scores.counted_ranks),
    )

    def reason(method: int, other: int | None) -> str:
        words = f"mean rank {means[method]:.3g} in {count} trials; fails in {failed[method]:.0%}"
        if len(scores.share(scores.recovered, method)):
            words += f", recovers the true terms in {recovered[method]:.0%}"
        if other is None:
            return words
        p = scores.p_values(other, range(len(names)))[method]
        relation = "worse than" if p < LEVEL else "no significant difference from"
        return f"{words}; {relation} {names[other]} (p = {p:.2g})"

    while waiting:
        p_values = scores.p_values(waiting[0], waiting)
        close = [m for m in waiting if p_values.get(m, 1) >= LEVEL]
        leader = min(close, key=lambda m: (failed[m], -recovered[m]))
        gaps = scores.ranks - scores.ranks[:, [leader]]
        group = [
            m
            for m in close
            if (failed[m], recovered[m]) == (failed[leader], recovered[leader])
            # One that loses trials and wins none is no equal, however few there were.
            and (gaps[:, m].min() < 0 or not gaps[:, m].any())
        ]
        place = len(rows) + 1
        rows += [
            (names[m], place, place == 1, reason(m, above if m == leader else leader))
            for m in group
        ]
        waiting, above = [m for m in waiting if m not in group], leader
    return pd.DataFrame(rows, columns=["candidate", "rank", "pareto", "reason"])
