"""One metric as the objective of a search."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from xpdeval.equation import Equation
from xpdeval.evaluation.measure import measure
from xpdeval.evaluation.pooling import pooled_numbers, weight_of
from xpdeval.evaluation.rows import Rows
from xpdeval.evaluation.setting import Setting
from xpdeval.evaluation.tabulation import gather_for
from xpdeval.metrics.catalogue import metric as metric_named
from xpdeval.study.case import Case, cases
from xpdeval.study.caveats import Code
from xpdeval.study.memo import memoized
from xpdeval.study.metric import Metric
from xpdeval.study.observations import Observations
from xpdeval.study.residuals.discovery import least_squares, sparse_law
from xpdeval.study.residuals.residual import Residuals, StrongResiduals
from xpdeval.study.residuals.tables import better_form
from xpdeval.study.result import Missing, NoValue
from xpdeval.study.study import Candidate, Study

# A law whose weak residual is below this stands for the data's own.
_CLOSE = 0.02


class Loss:
    def __init__(self, metric: Metric, setting: Setting) -> None:
        found = metric.definition
        if found.better == "neither":
            raise ValueError(f"{found.name} is better neither way, so it cannot be a loss.")
        if metric.all_params.get("residual") == "auto" and setting.observations:
            # Left to each candidate, some would be scored in one form and some in the other.
            form = _form_for(setting.observations)
            metric = replace(metric, params={**metric.params, "residual": form})
        self._metric, self._setting = metric, setting
        self._needs_truth = "truth" in found.needs or setting.options.paper

    def of(self, item: Any, refit: bool) -> float:
        return self._signed(self._scored(item, refit))

    def _signed(self, scored: tuple[Rows, Case] | None) -> float:
        if scored is None:
            return math.inf
        return float(scored[0].value) * (1 if scored[0].better == "lower" else -1)

    def weighed(self, item: Any) -> tuple[float, float]:
        """The loss, and what it counts for among other runs."""
        scored = self._scored(item, refit=False)
        return self._signed(scored), weight_of(scored[0], self._metric, scored[1]) if scored else 1

    def _scored(self, item: Any, refit: bool) -> tuple[Rows, Case] | None:
        study = self._study(item, "rows")
        if not study.candidates:
            return None
        if refit:
            try:
                study = self._study(self._refitted(study), "rows")
            except NoValue:
                return None
        case = cases(study)[0]
        lacking = case.lacking(need for need in self._metric.definition.needs if need != "equation")
        if lacking:
            raise Missing(f"{self._metric.definition.name} {lacking}.")
        rows = self._row(case)
        if case.usage.pointwise and self._is_chaotic(case, rows):
            raise ValueError(
                f"{rows.metric} cannot be a loss on this data, which is chaotic: a whole run's "
                "error is unresolved for the true law, and ok for junk. Use segment_nmse or "
                "weak_residual."
            )
        return (rows, case) if rows.status == "ok" else None

    def refit(self, item: Any) -> Equation:
        try:
            return self._refitted(self._study(item, "raise"))
        except NoValue as reason:
            raise ValueError(f"It cannot be refitted: {reason}.") from None

    def _study(self, item: Any, errors: str) -> Study:
        study = self._setting.study_of(item, errors)
        return (
            study if self._needs_truth or not study.truth else replace(study, true_candidate=None)
        )

    def _row(self, case: Case) -> Rows:
        gather_for(case.study, [self._metric])
        found = measure(self._metric, case, in_full=False)
        if len(found) != 1 or "term" in found[0].tags:
            raise ValueError(
                f"{self._metric.label()} gives several rows a candidate, so it cannot be a loss."
            )
        return found[0]

    def _refitted(self, study: Study) -> Equation:
        if study.observations is None:
            raise ValueError("A refit needs data: make the Evaluator with some.")
        case = cases(study)[0]
        if lacking := case.lacking(["equation"]):
            raise lacking
        form = "strong" if StrongResiduals in self._metric.definition.inputs else "weak"
        fitted = least_squares(
            Residuals.of(case, {"residual": self._metric.all_params.get("residual", form)})
        )
        back = {name: 1 / scale for name, scale in study.data.scales.items()}
        return fitted.rescaled(back, study.data.field.space) if back else fitted

    def _is_chaotic(self, case: Case, rows: Rows) -> bool:
        """Whether a law that fits the data has a horizon: the data's own, or this candidate."""
        if _has_horizon(case.data, self._setting.truth):
            return True
        return rows.has(Code.PAST_HORIZON) and _fits(case)


class PooledLoss:
    """Over runs that share no grid."""

    def __init__(self, metric: Metric, settings: Iterable[Setting]) -> None:
        self._metric, self._losses = metric, [Loss(metric, each.pooled()) for each in settings]

    def of(self, item: Any, refit: bool) -> float:
        item = self.refit(item) if refit else item
        losses, weights = np.array([loss.weighed(item) for loss in self._losses], float).T
        if np.isinf(losses).any():
            return math.inf
        sign = 1 if self._metric.definition.better == "lower" else -1
        return sign * pooled_numbers(self._metric.definition.name, weights, sign * losses)[0]

    def refit(self, item: Any) -> Equation:
        raise ValueError("Runs that share no grid cannot be refitted together here: use fit.")


@memoized
def _has_horizon(data: Observations, truth: Candidate | None) -> bool:
    study = _of_the_data(data, truth.equation if truth else None)
    if study is None or not _fits(case := cases(study)[0]):
        return False
    return measure(metric_named("nmse"), case, in_full=False)[0].has(Code.PAST_HORIZON)


def _form_for(data: Observations) -> str:
    study = None if data.probe.noisy else _of_the_data(data, None)
    return "strong" if data.options.paper else better_form(study) if study else "weak"


def _of_the_data(data: Observations, law: Equation | None) -> Study | None:
    """A study of this law, or else of the one that sparse regression finds."""
    law = law or sparse_law(data)
    return Study((Candidate(str(law), law, law),), None, data, data.options) if law else None


def _fits(case: Case) -> bool:
    (rows,) = measure(
        metric_named("weak_residual"), Case(case.candidate, case.study, case.variables)
    )
    return bool(rows.status == "ok" and rows.value < _CLOSE + 2 * rows.expected)
