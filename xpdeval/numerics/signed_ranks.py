"""Wilcoxon's signed-rank test, exact under ties, and Holm's correction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

# Past so many differences the normal approximation is as good, and far quicker.
_MOST_EXACT = 300


def signed_rank_test(differences: np.ndarray) -> float:
    """The two-sided p-value, with zeros left out.

    Differences of ranks are mostly ties, for which SciPy enumerates only up to 13 of them, and then
    rejects too often.

    >>> signed_rank_test(np.ones(6))
    0.03125
    """
    from scipy.stats import rankdata, wilcoxon

    differences = differences[differences != 0]
    if len(differences) > _MOST_EXACT:
        return float(wilcoxon(differences, correction=True).pvalue)
    doubled = np.rint(2 * rankdata(np.abs(differences))).astype(int)
    chances = np.zeros(doubled.sum() + 1)
    chances[0] = 1
    for rank in doubled:
        chances = (chances + np.roll(chances, rank)) / 2
    smaller = min(doubled[differences > 0].sum(), doubled[differences < 0].sum())
    return float(min(2 * chances[: smaller + 1].sum(), 1))


def holm(p_values: Sequence[float]) -> list[float]:
    """
    >>> holm([0.04, 0.01, 0.5])
    [0.08, 0.03, 0.5]
    """
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    steps = np.take(p_values, order) * np.arange(len(order), 0, -1)
    corrected[order] = np.maximum.accumulate(steps).clip(max=1)
    return corrected.tolist()
