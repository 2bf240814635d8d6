"""Everything that the plots of one set of candidates on one trajectory draw from."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xpdeval.evaluation.residual import of_law
from xpdeval.evaluation.scenarios import references
from xpdeval.evaluation.scenarios.planning import Planner
from xpdeval.evaluation.scenarios.scenario import Observed, Scenario
from xpdeval.evaluation.scenarios.studies import derived, exact_study
from xpdeval.evaluation.setting import set_up
from xpdeval.reporting.plot.canvas import looks
from xpdeval.reporting.plot.reel import Film, Reel
from xpdeval.reporting.plot.spots import film_patterns
from xpdeval.study.result import Missing
from xpdeval.study.study import Candidate, Study
from xpdeval.study.training import Training


@dataclass(frozen=True, eq=False)
class Scene:
    """`reference` is what the study's field is called; empty if it only stands in for a start."""

    reel: Reel
    shown: Sequence[Candidate]
    reference: str = "data"
    case: str = ""

    @cached_property
    def _films(self) -> tuple[Film, list[Film], Film | None]:
        study = self.reel.study
        truths = [c for c in study.everyone if c is study.true_candidate]
        data, films = self.reel.shot([*self.shown, *truths])
        if study.data.no_trajectory:
            for film in films:
                if film.candidate is not None and film.candidate.equation is not None:
                    film_patterns(self.reel, film, data)
        data.name = self.reference
        return data, films[: len(self.shown)], films[-1] if truths else None

    @property
    def data(self) -> Film:
        return self._films[0]

    @property
    def films(self) -> list[Film]:
        return self._films[1]

    @property
    def with_data(self) -> list[Film]:
        return [self.data, *self.films] if self.reference else self.films

    @property
    def truth(self) -> Film | None:
        return self._films[2]

    @cached_property
    def looks(self) -> dict[str, dict[str, Any]]:
        return looks(candidate.name for candidate in self.reel.study.candidates)

    def horizon(self, film: Film) -> float:
        """The time from which even the true law would miss this trajectory."""
        return film.horizon if self.reference else math.inf

    def need_trajectory(self) -> None:
        if why := self.reel.study.data.no_trajectory:
            raise ValueError(f"This plot follows a trajectory, but {why}.")

    def residuals(self, candidate: Candidate) -> dict[str, np.ndarray]:
        """Its size in the frames that are kept."""
        reel, equation = self.reel, candidate.equation
        assert equation is not None
        field, kept = reel.member_of(reel.study.data.field), (slice(None), *reel.thinning)
        return {
            law.variable: np.abs(
                np.asarray(of_law(law, field, reel.study.data.grid)[kept][reel.kept])
            )
            for law in equation.laws
            if law.variable in reel.variables
        }

    def elsewhere(
        self,
        data: Any,
        bc: Any,
        solved: Mapping[str, Study] | None = None,
        *,
        ics: Any = None,
        horizons: Any = None,
    ) -> list[Scene]:
        """The scenarios that `generalize` makes of these starts and horizons, or has `solved`."""
        reel, study = self.reel, self.reel.study
        shown = tuple(candidate for candidate in self.shown if candidate.equation is not None)
        if not shown:
            raise Missing("This plot needs an equation: a predicted field cannot be run again.")
        if study.data.fitted or len(study.data.field.times) < 2:
            raise Missing("This plot needs two frames of data or more, and scales as numbers.")
        base = derived(study, candidates=shown, training=Training())
        scenes = []
        for scenario in Planner(base, data, bc, None, {}, 1).plan(ics, None, horizons):
            case = list(scenario.cases)[-1]
            if isinstance(scenario, Observed):
                clock, stated = study.data.field.clock, {c.name: c.stated for c in shown}
                options = {"bc": bc, "solver": study.solver, "scales": study.data.scales or None}
                own = set_up(stated, scenario.data, time_unit=clock and clock.unit, **options)
                last = slice(max(scenario.cases.values()))
                field = replace(own.data.field, data=own.data.field.data.isel(t=last))
                own = derived(own, field=field, candidates=shown, stopwatches=study.stopwatches)
                name = "data"
            else:
                own = (solved or {}).get(case) or _study_of(scenario, base)
                name = "" if base.truth is None else "truth"
                own.data.field = _labelled_like(own.data.field, study.data.field)
            alike = own.data.field.ensemble_shape == study.data.field.ensemble_shape
            view = replace(reel, study=own, member=reel.member if alike else 0)
            scenes.append(Scene(view, shown, name, case))
        return scenes


def _study_of(scenario: Scenario, base: Study) -> Study:
    if base.truth is not None:
        made = references.solved(scenario, base)
    else:
        made = references.standing_still(scenario, base.data.field.evolving)
    return exact_study(base, made, scenario.boundary)


def _labelled_like(made: Any, data: Any) -> Any:
    """A scenario's field with the names and units of the data's."""
    for name in ("t", *made.variables):
        if name in data.data.variables:
            made.data[name].attrs.update(data.data[name].attrs)
    labels = {dim: replace(own, name=data.labels[dim].name) for dim, own in made.labels.items()}
    return replace(made, labels=labels, lone=data.lone, name=data.name)
