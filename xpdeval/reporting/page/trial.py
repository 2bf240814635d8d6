"""How much of `generalize` a report runs when it is not told."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from xpdeval.evaluation.generalize import joined, scorer_of
from xpdeval.evaluation.scenarios.planning import Planner
from xpdeval.evaluation.scenarios.studies import derived
from xpdeval.evaluation.scenarios.walls import highest_order
from xpdeval.study.cells import Cells
from xpdeval.study.study import Candidate, Study
from xpdeval.study.training import Training

_MOST_VALUES = 2**22
_MOST_EQUATIONS = 8
# In evaluations of a right-hand side at one point. Counted and not timed, so that the same call
# gives the same page on any machine.
_MOST_WORK = 2e7
_POINTS_A_CALL_COSTS = 1000
_COST_OF_WALLS = 4
# References and refinements are solved more tightly than scores. That about doubles the work where
# short waves are damped, but under dispersion every one of them must be followed.
_COST_OF_DISPERSION = 20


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


def modest_trial(study: Study) -> dict[str, Any]:
    """Two other starts, and twice the span unless a given field ends with the data."""
    first, last = study.data.field.times[[0, -1]]
    trial: dict[str, Any] = {"ics": ["fourier", "gaussian"], "draws": 1, "by": ()}
    given = {name for equation in study.equations for name in equation.given}
    if not given & set(study.data.field.evolving):
        trial["horizons"] = [float(2 * last - first)]
    return trial


def run_trial(
    study: Study, data: Any, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, dict[str, Study]]:
    """What `generalize` gives for `modest_trial`, and by case the runs, for their pictures."""
    trial = modest_trial(study)
    pooled = derived(study, cells=Cells.of((), study.data.field), training=Training())
    scorer = scorer_of(pooled, {k: v for k, v in options.items() if k != "truth"}, {})
    planner = Planner(scorer.base, data, options["bc"], None, {}, trial["draws"])
    scenarios = planner.plan(trial["ics"], None, trial.get("horizons"))
    cases = [(each.kind, scored) for each in scenarios for scored in scorer.score(each)]
    table = joined([scored.rows(kind) for kind, scored in cases], pooled)
    return table, {scored.case: scored.study for _, scored in cases}
