"""`summarize`: how each method did over the trials, with intervals."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from xpdeval.evaluation.verdict.trials import TrialScores

_COLUMNS = ["candidate", "statistic", "value", "low", "high", "n"]


def summarize(table: pd.DataFrame, by: str | Iterable[str] | None = None) -> pd.DataFrame:
    """Statistics of each method over the trials: `by`, `candidate, statistic, value, low, high, n`.

    The trials are the distinct values of the table's extra columns, such as `problem`, `noise` and
    `seed`, other than those in `by`. A crash, a timeout, a blow-up or an unresolved score counts as
    the worst value, and is never dropped. Seeds that repeat one noiseless trial count once.

    Returns
    -------
    DataFrame
        Methods are in order of `mean_rank`, and `low` and `high` bound a 95% interval.
        `recovered` is the share of trials with exactly the true terms, and `failed` that with no
        trusted error. `mean_rank` is by `nmse`, or by `segment_nmse` where the truth's `nmse` is
        unresolved. `p_value` is Wilcoxon's on the paired ranks against the best, with Holm's
        correction; it is 1 for the best itself. Each metric, and `seconds`, gives its median.
    """
    scores = TrialScores.of(table)
    keys = [by] if isinstance(by, str) else list(by or ())
    if stray := [key for key in keys if key not in scores.trials]:
        known = ", ".join(map(str, scores.trials.columns)) or "it has none"
        raise ValueError(
            f"by= names {stray[0]!r}, which is no extra column of the table ({known})."
        )
    groups = {(): np.arange(len(scores.trials))}
    if keys:
        grouped = scores.trials.groupby(keys, dropna=False, sort=False)
        groups = {labels: own.index.to_numpy() for labels, own in grouped}
    rows = [(*labels, *row) for labels, at in groups.items() for row in _rows(scores.among(at))]
    return pd.DataFrame(rows, columns=[*keys, *_COLUMNS])


def _rows(scores: TrialScores) -> Iterator[tuple[Any, ...]]:
    ranks = scores.counted_ranks
    order = np.argsort(ranks.mean(axis=0), kind="stable").tolist()
    p_values = scores.p_values(order[0], order)
    for method in order:
        name, paired = scores.methods[method], int(scores.counted(order[0], method).sum())
        for statistic, flags in (("recovered", scores.recovered), ("failed", scores.failed)):
            if len(own := scores.share(flags, method)):
                yield name, statistic, *_proportion(own), len(own)
        yield name, "mean_rank", *_mean_rank(ranks[:, method], len(order)), len(ranks)
        yield name, "p_value", p_values.get(method, 1.0), math.nan, math.nan, paired
        for statistic, values in scores.values.items():
            if len(own := scores.share(values, method)):
                yield name, statistic, *_median(own), len(own)


def _proportion(flags: np.ndarray) -> tuple[float, float, float]:
    """With Wilson's interval."""
    from scipy.stats import binomtest

    return flags.mean(), *binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")


def _mean_rank(ranks: np.ndarray, methods: int) -> tuple[float, float, float]:
    """With Student's interval, or if the ranks hardly vary, room for 3/n of trials to differ."""
    from scipy.special import stdtrit

    mean, count = ranks.mean(), len(ranks)
    reach = stdtrit(count - 1, 0.975) * ranks.std(ddof=1) / count**0.5 if count > 1 else math.inf
    reach = max(reach, 3 / count)
    return mean, max(mean - reach, 1), min(mean + reach, methods)


def _median(values: np.ndarray) -> tuple[float, float, float]:
    """With the order statistics that bound it. The range of five values does so to 94%."""
    from scipy.stats import binom

    values, count = np.sort(values), len(values)
    outside = max(int(binom.ppf(0.025, count, 0.5)) - 1, 0)
    ends = (values[outside], values[-1 - outside]) if count > 4 else (-math.inf, math.inf)
    return values[[(count - 1) // 2, count // 2]].mean(), *ends
