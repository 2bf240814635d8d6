"""A discovered equation against a problem's clean data, its truth and its held-out runs."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from xpdeval.evaluation.benchmarking.attempt import Attempt
from xpdeval.evaluation.benchmarking.problem import BenchmarkProblem
from xpdeval.evaluation.evaluator import Evaluator
from xpdeval.evaluation.rows import NUMBERS
from xpdeval.fields.field import check_field
from xpdeval.fields.roles import with_roles
from xpdeval.metrics.catalogue import select
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.metric import Metric

#: Rows of a result table, as plain values.
Records = list[dict[str, Any]]

#: At least one for each question, but for Q4, which the held-out runs answer.
METRICS = (
    *("nmse", "segment_nmse", "weak_residual", "well_posed", "conserves_mass"),
    *("n_terms", "tpr", "coef_l2", "coef_linf"),
)
_HELD_OUT = {"scenario": "ic", "case": "held out", "question": "Q4"}
_BLANK = dict.fromkeys(NUMBERS, math.nan)


class ProblemScorer:
    """Each equation is scored alone and once, so a row owes nothing to the order of the trials."""

    def __init__(self, problem: BenchmarkProblem, metrics: Sequence[Metric]) -> None:
        self.problem, self._metrics = problem, metrics
        self._scored: dict[str, Records] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProblemScorer, (self.problem, self._metrics)

    @cached_property
    def reading(self) -> tuple[Any, ...]:
        field = check_field(with_roles(self.problem.data, self.problem.truth))
        return field.variables, field.space, field.lone

    def _evaluator(self, data: Any, metrics: Sequence[Metric], **options: Any) -> Evaluator:
        return Evaluator(data, metrics=metrics, by=(), bc=self.problem.bc, errors="rows", **options)

    @cached_property
    def _of_truth(self) -> tuple[list[tuple[Evaluator, dict[str, str]]], Records, Records]:
        """The evaluators; the truth's rows from them; and rows for metrics that it leaves open."""
        problem, truth = self.problem, {"truth": self.problem.truth}
        # Given the truth, an evaluator would solve it again beside every equation.
        solved = [
            m for m in self._metrics if m.definition.needs in (("data",), ("data", "equation"))
        ]
        stated = [metric for metric in self._metrics if metric not in solved]
        parts: list[tuple[Evaluator, dict[str, Any]]] = (
            [(self._evaluator(problem.data, stated, **truth), {})] if stated else []
        )
        rows = _records(parts, truth)
        if unread := next((r for r in rows if Code.UNREADABLE in r["caveats"].split()), None):
            raise ValueError(f"The truth of {problem.name!r} {unread['note']}")
        own = _records([(self._evaluator(problem.data, solved), {})], truth) if solved else []
        vague = {row["metric"] for row in own if row["status"] == "unresolved"}
        if kept := [metric for metric in solved if metric.definition.name not in vague]:
            parts.insert(0, (self._evaluator(problem.data, kept), {}))
        rows = [row for row in own if row["metric"] not in vague] + rows
        if problem.held_out is not None:
            error = select("segment_nmse" if "nmse" in vague else "nmse")
            parts.append((self._evaluator(problem.held_out, error), _HELD_OUT))
            rows += _records(parts[-1:], truth)
        caveat = Caveat(Code.TRUTH_UNRESOLVED)
        left = _BLANK | {"status": "skipped", "caveats": caveat.token, "note": str(caveat)}
        return parts, rows, [row | left for row in own if row["metric"] in vague]

    def check(self) -> None:
        """Raises if the truth or the data cannot be read."""
        with self._lock:
            assert self.reading and self._of_truth

    def rows(self, found: Attempt) -> Records:
        with self._lock:
            parts, template, left_open = self._of_truth
            failure, text = found.failure, found.equation
            if not failure and text not in self._scored:
                self._scored[text] = _records(parts, [text])
            rows = [] if failure else self._scored[text]
        for row in rows:
            if Code.UNREADABLE in row["caveats"].split():
                failure = f"its result {row['note']}"
        if not failure and (lacking := _fields(template) - _fields(rows)):
            failure = f"its result has no law for {', '.join(sorted(lacking))}"
        if failure:
            failed = _BLANK | {"status": "undefined", "caveats": Code.METHOD_FAILED.value}
            rows = [row | failed | {"note": f"the method failed: {failure}"} for row in template]
        return left_open + rows


def _records(parts: Sequence[tuple[Evaluator, Any]], candidates: Any) -> Records:
    tables = (evaluator.evaluate(candidates).assign(**columns) for evaluator, columns in parts)
    return [row for table in tables for row in table.to_dict("records")]


def _fields(rows: Records) -> set[str]:
    return {row["variable"] for row in rows} - {"all"}
