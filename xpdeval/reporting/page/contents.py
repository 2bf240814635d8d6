"""The scores and judgements that a report sets out."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from xpdeval.evaluation.generalize import generalize, joined
from xpdeval.evaluation.scenarios.references import TooLarge
from xpdeval.evaluation.scenarios.walls import highest_order
from xpdeval.evaluation.tabulation import tabulate, with_patterns
from xpdeval.evaluation.verdict.rank import rank
from xpdeval.evaluation.verdict.verdict import verdict
from xpdeval.fields.errors import FieldError
from xpdeval.metrics.catalogue import definition, select
from xpdeval.numerics.system import Unsolvable
from xpdeval.reporting.plot import scenario_runs
from xpdeval.study.metric import Metric
from xpdeval.study.result import Missing, Undefined
from xpdeval.study.study import Candidate, Study
from xpdeval.study.trajectory import keep_frames

_LONGEST_NAME = 24
# The limits of the automatic trial. Work is in evaluations of a right-hand side at one point:
# counted and not timed, so that the same call gives the same page on any machine.
_MOST_VALUES, _MOST_EQUATIONS, _MOST_WORK = 2**22, 8, 2e7
_POINTS_A_CALL_COSTS, _COST_OF_WALLS = 1000, 4
# References and refinements are solved more tightly than scores. That about doubles the work where
# short waves are damped, but under dispersion every one of them must be followed.
_COST_OF_DISPERSION = 20


@dataclass(eq=False)
class ReportData:
    """What was asked, and then what `evaluate_into` finds.

    `options` are those of `evaluate`, and `judging` those of `verdict`. `trial` holds the options
    that `generalize` ran with, `cases` its runs if they were kept, and `omitted` (what, why) pairs.
    For a Fit, the study may cover only the `part` so named, and `others` are the other parts'
    candidates. Then `options` hold the fit's too, and `given` the user's alone.
    """

    study: Study
    data: Any
    metrics: list[str | Metric]
    options: Mapping[str, Any]
    judging: Mapping[str, Any]
    generalize: bool | str | Mapping[str, Any]
    all_figures: bool
    trial: Mapping[str, Any] | None = None
    cases: scenario_runs.ScoredCases = ()
    table: pd.DataFrame = None
    answers: Any = None
    ranking: pd.DataFrame = None
    alerts: list[str] = field(default_factory=list)
    omitted: list[tuple[str, str]] = field(default_factory=list)
    part: str = ""
    others: Sequence[Candidate] = ()
    given: Mapping[str, Any] | None = None

    @contextmanager
    def optional(self, what: str) -> Iterator[None]:
        """For a part that the data or a candidate may rule out. Other errors are ours: raised."""
        try:
            yield
        except (FieldError, Missing, TooLarge, Undefined, Unsolvable) as error:
            self.omitted.append((what, str(error)))


def evaluate_into(report: ReportData) -> None:
    asked = select(report.metrics)
    study = report.study = _with_short_names(report.study)
    keep_frames(study)
    # A mistake in expect=, thresholds= or generalize= should not wait for the end of the long work.
    verdict(tabulate(study, quietly(["n_terms"])), **report.judging)
    further = []
    if report.generalize is True or isinstance(report.generalize, Mapping):
        report.trial = {} if report.generalize is True else report.generalize
        stated = {
            c.name: study.data.field.restore(c.prediction.data) if c.prediction else c.stated
            for c in study.candidates
        }
        options = {**scenario_runs.shared_options(report.options), **report.trial}
        further = [generalize(stated, report.data, **options)]
    asked = with_patterns(asked, study) if "default" in report.metrics else asked
    have = {metric.label() for metric in asked}
    wanted = [*(report.judging["expect"] or ()), *["missing_term"] * ("default" in report.metrics)]
    added = [n for n in wanted if "[" not in n and n not in have]
    table = tabulate(study, [*asked, *quietly(added)])
    report.metrics += [n for n in added if (table.status[table.metric == n] != "skipped").any()]
    if report.generalize == "auto":
        further = list(_automatic_trial(report, [m for m in ("conv_x", "conv_t") if m not in have]))
    report.table = pd.concat([table, *further], ignore_index=True)
    judge(report)


def judge(report: ReportData) -> None:
    with warnings.catch_warnings(record=True, action="always") as raised:
        report.answers = verdict(report.table, **report.judging)
    report.alerts = [str(w.message) for w in raised if w.category is UserWarning]
    report.ranking = rank(report.table)


def _automatic_trial(report: ReportData, convergence: list[str]) -> Iterator[pd.DataFrame]:
    study = report.study
    if why := why_no_trial(study):
        report.omitted.append(("Other starts and horizons, and convergence", why))
        return
    with report.optional("Other starts and horizons"):
        trial: dict[str, Any] = {"ics": scenario_runs.USUAL_STARTS, "draws": 1, "by": ()}
        # A given field ends with the data.
        if not any(set(e.given) & set(study.data.field.evolving) for e in study.equations):
            trial["horizons"] = [scenario_runs.usual_end(study, spans=2)]
        which = trial["ics"], trial.get("horizons"), "default"
        report.cases = scenario_runs.scored_cases(study, report.data, report.options, *which)
        report.trial = trial
        yield joined([scored.rows(scenario.kind) for scenario, scored in report.cases], study)
    if "default" not in report.metrics or not convergence:
        return
    smooth = []
    for candidate in study.candidates:
        if (run := study.run(candidate)) and run.effort.reasons & {"shock", "resolution"}:
            why = "its solution is too sharp to refine quickly; name conv_x and conv_t as metrics"
            report.omitted.append((f"Convergence of {candidate.name}", why))
        else:
            smooth.append(candidate)
    if smooth:
        with report.optional("Convergence"):
            yield tabulate(replace(study, candidates=tuple(smooth)), quietly(convergence))
            report.metrics += convergence


def why_no_trial(study: Study) -> str:
    """Empty if a modest trial is possible, and would be quick."""
    if study.observations is None:
        return "there is no data to give a grid and a start"
    field = study.data.field
    if all(candidate.equation is None for candidate in study.candidates):
        return "a predicted field cannot be run again"
    if len(field.times) < 2 or study.data.no_trajectory:
        return "the frames are no trajectory, so there is no start to vary"
    points = field.n_members * study.data.grid.size * len(field.evolving)
    slow = points * len(field.times) > _MOST_VALUES or len(study.equations) > _MOST_EQUATIONS
    if not slow:
        work = sum(_calls(study, c) for c in study.everyone) * (points + _POINTS_A_CALL_COSTS)
        slow = work * (1 if study.data.grid.periodic else _COST_OF_WALLS) > _MOST_WORK
    return "it would take long here; pass generalize=True, or a dict of its options" * slow


def _calls(study: Study, candidate: Candidate) -> int:
    if candidate.equation is None or (run := study.run(candidate)) is None:
        return 0
    order = highest_order(candidate.equation)
    return run.effort.evaluations * (_COST_OF_DISPERSION if order > 1 and order % 2 else 1)


def quietly(names: Sequence[str]) -> list[Metric]:
    """As members of a suite, which give a skipped row where a named metric would raise."""
    return [Metric(definition(name), named=False) for name in names]


def _with_short_names(study: Study) -> Study:
    """An equation is its own name by default, which no heading or sentence has room for."""
    unnamed = [c for c in study.candidates if c.stated and c.name.startswith(str(c.stated))]
    if all(len(candidate.name) <= _LONGEST_NAME for candidate in unnamed):
        return study
    renamed = [
        replace(candidate, name=f"Eq. {number}") if candidate in unnamed else candidate
        for number, candidate in enumerate(study.candidates, 1)
    ]
    distinct = len({candidate.name for candidate in renamed}) == len(renamed)
    return replace(study, candidates=tuple(renamed)) if distinct else study
