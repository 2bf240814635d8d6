"""From a result table to an answer for each of the five questions."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from xpdeval._text import one_line
from xpdeval.evaluation.verdict import questions, wording
from xpdeval.evaluation.verdict.checks import Standards, with_overrides
from xpdeval.evaluation.verdict.conclusion import headline
from xpdeval.evaluation.verdict.display import Verdict
from xpdeval.evaluation.verdict.rank import Standing
from xpdeval.evaluation.verdict.scores import remark, scores, tidy
from xpdeval.evaluation.verdict.truth_of_format_1 import truth_misfit_of_format_1
from xpdeval.metrics.catalogue import definition
from xpdeval.study.caveats import Code


def verdict(
    table: pd.DataFrame,
    *,
    expect: Mapping[str, bool] | None = None,
    thresholds: Mapping[str, tuple[float, float]] | None = None,
) -> Verdict:
    """A row per candidate and question: `candidate, question, verdict, evidence`.

    It prints as one sentence, the grid of grades, a reason for each warn or fail, and advice on
    options, which are also its attributes `headline`, `grid`, `reasons` and `advice`.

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
    everything = [score for own in found.values() for score in own]
    outdone = truth_misfit_of_format_1(found.values())
    if misfit := outdone or remark(everything, Code.TRUTH_MISFIT):
        warnings.warn(misfit[0].upper() + misfit[1:] + ".", UserWarning, stacklevel=2)
    standards = Standards(with_overrides(thresholds), floors=not outdone, properties=not misfit)
    standing = Standing.of(rows, found.values())
    answers = {}
    for (name, own), fewer in zip(found.items(), standing.simpler_equals(), strict=True):
        answers[name] = {
            "Q1": questions.accuracy(own, standards).doubted(misfit),
            "Q2": questions.consistency(own, standards, expectations),
            "Q3": questions.simplicity(own, standards, fewer),
            "Q4": questions.generalisation(own, standards),
            "Q5": questions.recovery(own, standards).doubted(misfit),
        }
        # The cause of a misfit is said once: beside the runs, or else beside the residual.
        for question in ("Q1", "Q2"):
            answer = answers[name][question]
            if answer.verdict in ("warn", "fail"):
                answers[name][question] = replace(answer, cause=wording.cause(own))
                break
    return _concluded(answers, standing, diagnosed=bool((rows.metric == "missing_term").any()))


def _concluded(
    answers: dict[str, dict[str, questions.Answer]], standing: Standing, *, diagnosed: bool
) -> Verdict:
    names, groups = list(answers), standing.leaders()
    order = [names[index] for group in groups for index in group]
    sentence = headline(
        answers[order[0]],
        order[: len(groups[0])],
        among=len(names),
        as_close=standing.as_close(groups[0][0]),
        fitting=any(own["Q1"].verdict != "fail" for own in answers.values()),
    )
    rows = [(name, q, a.verdict, a.evidence) for name in names for q, a in answers[name].items()]
    reasons = [
        (name, q, a.verdict, one_line(f"{name} {a.explained}."))
        for name in order
        for q, a in answers[name].items()
        if a.verdict in ("warn", "fail")
    ]
    advice = [own[q].advice for q in answers[order[0]] for own in answers.values()]
    accuracy = answers[order[0]]["Q1"]
    if accuracy.verdict in ("warn", "fail") and not (accuracy.cause or diagnosed):
        advice.insert(0, 'To learn if a term is missing, pass metrics=["default", "missing_term"].')
    key = ["candidate", "question", "verdict"]
    return Verdict.of(
        pd.DataFrame(rows, columns=[*key, "evidence"]),
        order,
        one_line(sentence),
        pd.DataFrame(reasons, columns=[*key, "reason"]),
        tuple(dict.fromkeys(filter(None, advice))),
    )


def _expectations(expect: Mapping[str, bool] | None, labels: set[str]) -> dict[str, bool]:
    for name, wanted in (expect or {}).items():
        if wanted not in (True, False):
            raise ValueError(f"expect= takes True or False for each property, not {wanted!r}.")
        if name not in labels and definition(name.partition("[")[0]).question != "Q2":
            raise ValueError(f"expect= takes physical properties (Q2), and {name} is not one.")
    return {name: bool(wanted) for name, wanted in (expect or {}).items()}
