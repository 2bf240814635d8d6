"""From a result table to an answer for each of the five questions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence

import pandas as pd

from xpdeval.evaluation.verdict import questions
from xpdeval.evaluation.verdict.checks import Standards, with_overrides
from xpdeval.evaluation.verdict.rank import Standing
from xpdeval.evaluation.verdict.scores import RESIDUALS, Score, known, per_field, scores, tidy
from xpdeval.metrics.catalogue import definition

# More than any error of ours, and what a coefficient a fifth off leaves.
_MISFIT = 0.03
_MISFIT_IN_ANY_NOISE = 0.5
# A residual that would not pass, where a candidate shows that the data allows a tenth of it.
_MISFIT_IF_OUTDONE = 1e-3


def verdict(
    table: pd.DataFrame,
    *,
    expect: Mapping[str, bool] | None = None,
    thresholds: Mapping[str, tuple[float, float]] | None = None,
) -> pd.DataFrame:
    """A row per candidate and question: `candidate, question, verdict, evidence`.

    The verdict is "pass", "warn", "fail" or "untested". Errors are judged by what is left of them
    above the floor that noise and numerics set. It reads only the table's columns, so the tables
    of `evaluate` and `generalize` may be concatenated, or read back from CSV.

    Parameters
    ----------
    expect
        The properties that the law must have or lack, such as ``{"conserves_mass": True}``. For
        the others the table's `expected` column is used.
    thresholds
        By metric, the limits for a pass and for a fail, such as ``{"nmse": (0.01, 0.2)}``.
    """
    rows = tidy(table)
    found = scores(rows)
    expectations = _expectations(expect, set(rows.label))
    # A predicted field need not start from noisy data, so it may outdo even the true law.
    laws = [own for own in found.values() if not questions.is_predicted_field(own)]
    misfit = _truth_misfit([score for own in laws for score in own])
    if misfit:
        warnings.warn(misfit[0].upper() + misfit[1:] + ".", UserWarning, stacklevel=2)
    standards = Standards(with_overrides(thresholds), floors=not misfit)
    simpler = Standing.of(rows, found.values()).simpler_equals()
    answers = []
    for (name, own), fewer in zip(found.items(), simpler, strict=True):
        by_question = {
            "Q1": questions.accuracy(own, standards).doubted(misfit),
            "Q2": questions.consistency(own, standards, expectations),
            "Q3": questions.simplicity(own, standards, fewer),
            "Q4": questions.generalisation(own, standards),
            "Q5": questions.recovery(own, standards).doubted(misfit),
        }
        answers += [(name, q, answer.verdict, answer.evidence) for q, answer in by_question.items()]
    return pd.DataFrame(answers, columns=["candidate", "question", "verdict", "evidence"])


def _expectations(expect: Mapping[str, bool] | None, labels: set[str]) -> dict[str, bool]:
    for name, wanted in (expect or {}).items():
        if wanted not in (True, False):
            raise ValueError(f"expect= takes True or False for each property, not {wanted!r}.")
        if name not in labels and definition(name.partition("[")[0]).question != "Q2":
            raise ValueError(f"expect= takes physical properties (Q2), and {name} is not one.")
    return {name: bool(wanted) for name, wanted in (expect or {}).items()}


def _truth_misfit(found: Sequence[Score]) -> str:
    """With a truth, `expected` is the truth's own score, so a poor one shows there."""
    if not questions.truth_is_known(found):
        return ""
    usable = [
        f for f in per_field(found) if f.ok and not f.scenario and f.expected > _MISFIT_IF_OUTDONE
    ]
    noises: dict[tuple[str, str], float] = {}
    for f in usable:
        key = f.label, f.variable
        noises[key] = min(noises.get(key, math.inf), known(f.uncertainty))
    for score in usable:
        if score.metric in RESIDUALS:
            noise = noises[score.label, score.variable]
            outdone = score.expected > 10 * (score.value + 2 * known(score.uncertainty))
            poor = outdone or score.expected > _MISFIT + 4 * noise
        else:
            relative = score.metric in ("nmse", "segment_nmse") and score.expected > _MISFIT
            outdone = score.expected > 4 * (score.value + known(score.uncertainty))
            poor = relative and (outdone or score.expected > _MISFIT_IN_ANY_NOISE)
        if poor:
            return (
                f"the stated truth does not fit the data itself ({score.label} "
                f"{score.expected:.3g}), which usually means swapped axes or a wrong scale"
            )
    return ""
