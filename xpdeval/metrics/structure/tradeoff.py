"""Accuracy gained for complexity spent."""

from __future__ import annotations

import math

import numpy as np

from xpdeval.metrics.accuracy.errors import nmae
from xpdeval.study.case import Case, cases
from xpdeval.study.error_sums import RelativeAbsoluteErrors
from xpdeval.study.metric import Metric
from xpdeval.study.registry import DEFINITIONS, register_metric
from xpdeval.study.result import Result, Undefined


@register_metric(
    question="Q3",
    also=("Q1",),
    better="higher",
    suites=("paper",),
    needs=("equation",),
    per_field=False,
)
def score(errors: RelativeAbsoluteErrors, *, baseline: str | None = None) -> Result:
    r"""The drop in log error for each node added, against a simpler candidate.

    .. math:: -\frac{\ln \mathrm{nMAE} - \ln \mathrm{nMAE}_0}{C - C_0}

    C is `tree_size`, and the subscript marks `baseline`, the name of another candidate: by default
    the next simpler one, and of several such the most accurate. Positive means that the added
    terms help. It is `undefined` for the simplest candidate. Equation 29 of the paper, after
    Cranmer et al. 2020.
    """
    case = errors.case
    other = case.peer(_next_simpler(case) if baseline is None else _named(case, baseline))
    added = _size(case) - _size(other)
    if not added:
        raise Undefined(f"it has the same size as the baseline, {other.name}")
    if not _is_sound(other):
        raise Undefined(f"the baseline, {other.name}, has no finite error")
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = -np.log(nmae(errors) / nmae(RelativeAbsoluteErrors(other))) / added
    return Result(gain, expected=math.nan, note=f"against {other.name}")


def _size(case: Case) -> float:
    whole = Case(case.candidate, case.study, case.candidate.variables)
    return case.cached(
        "tree size", lambda: float(Metric(DEFINITIONS["tree_size"]).call(whole)[0].value)
    )


def _is_sound(case: Case) -> bool:
    run = case.study.run(case.candidate)
    return run is not None and run.misfit < math.inf


def _rivals(case: Case) -> list[Case]:
    fields = set(case.candidate.variables)
    return [c for c in cases(case.study) if c.equation is not None and set(c.variables) == fields]


def _next_simpler(case: Case) -> Case:
    simpler = [other for other in _rivals(case) if _size(other) < _size(case)]
    if not simpler:
        raise Undefined("there is no simpler candidate to compare with")

    def preference(other: Case) -> tuple[bool, float, float]:
        run = case.study.run(other.candidate)
        return not _is_sound(other), -_size(other), math.inf if run is None else run.misfit

    return min(simpler, key=preference)


def _named(case: Case, name: str) -> Case:
    if name not in [other.name for other in cases(case.study)]:
        names = ", ".join(repr(other.name) for other in cases(case.study))
        raise ValueError(f"baseline={name!r} is not among the candidates: {names}.")
    for other in _rivals(case):
        if other.name == name:
            return other
    raise Undefined(f"the baseline, {name}, is not an equation for the same fields")
