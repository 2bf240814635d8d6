"""The scenarios of `generalize`, with their runs kept so that they can be plotted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from xpdeval.evaluation.generalize import scorer_of
from xpdeval.evaluation.scenarios.planning import Planner
from xpdeval.evaluation.scenarios.scenario import Observed, Scenario
from xpdeval.evaluation.scenarios.scoring import Scored
from xpdeval.evaluation.scenarios.studies import derived
from xpdeval.reporting.plot.view import PlotView
from xpdeval.study.cells import Cells
from xpdeval.study.result import Missing
from xpdeval.study.study import Study
from xpdeval.study.training import Training

ScoredCases = Sequence[tuple[Scenario | Observed, Scored]]
USUAL_STARTS = ["fourier", "gaussian"]


def usual_end(study: Study, spans: int = 4) -> float:
    first, last = study.data.field.times[[0, -1]]
    return float(first + spans * (last - first))


def shared_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `evaluate` that `generalize` takes too."""
    return {k: v for k, v in options.items() if k not in ("by", "train")}


def scored_cases(
    study: Study, data: Any, options: Mapping[str, Any], ics: Any, horizons: Any, metrics: str
) -> ScoredCases:
    """What `generalize` scores with one draw and pooled members."""
    pooled = derived(study, cells=Cells.of((), study.data.field), training=Training())
    own = {k: v for k, v in shared_options(options).items() if k != "truth"}
    scorer = scorer_of(pooled, own, {}, metrics)
    planner = Planner(scorer.base, data, options.get("bc", "auto"), None, {}, 1)
    return [(s, case) for s in planner.plan(ics, None, horizons) for case in scorer.score(s)]


def scenario_views(
    view: PlotView, data: Any, options: Mapping[str, Any], solved: ScoredCases = (), **which: Any
) -> list[PlotView]:
    """A view of each of the `ics`, or of the last of the `horizons`: from `solved`, if given."""
    if not any(candidate.equation for candidate in view.shown):
        raise Missing("This plot needs an equation: a predicted field cannot be run again.")
    study, ics = replace(view.study, candidates=tuple(view.shown)), which.get("ics")
    cases = solved or scored_cases(study, data, options, ics, which.get("horizons"), "n_terms")
    names, views = {candidate.name for candidate in view.shown}, []
    for scenario, scored in cases:
        if (scenario.kind == "ic") == (ics is not None) and scored.case == list(scenario.cases)[-1]:
            own, made = scored.study, "" if scored.study.starts_only else "truth"
            shown = [candidate for candidate in own.candidates if candidate.name in names]
            member = view.member * (own.data.field.ensemble_shape == view.field.ensemble_shape)
            reference = "data" if isinstance(scenario, Observed) else made
            same = view.labelled, view.variables, view.part
            views.append(PlotView(own, shown, *same, member, reference, scored.case))
    return views
