"""Everything that the plots of one set of candidates on one trajectory draw from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xpdeval.evaluation.residual import residual
from xpdeval.evaluation.scenarios import references
from xpdeval.evaluation.scenarios.planning import Planner
from xpdeval.evaluation.scenarios.scenario import Observed
from xpdeval.evaluation.scenarios.studies import TWIN, derived, exact_study
from xpdeval.evaluation.setting import set_up
from xpdeval.metrics.study import Candidate
from xpdeval.reporting.plot.canvas import looks
from xpdeval.reporting.plot.reel import Film, Reel
from xpdeval.reporting.plot.spots import film_patterns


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
        pacers = [c for c in study.everyone if c.name == TWIN or c is study.true_candidate]
        data, films = self.reel.shot([*self.shown, *pacers])
        if study.no_trajectory:
            for film in films:
                if film.candidate is not None and film.candidate.equation is not None:
                    film_patterns(self.reel, film, data)
        data.name = self.reference
        return data, films[: len(self.shown)], films[-1] if pacers else None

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
        pacer = self._films[2]
        return pacer if pacer and pacer.name != TWIN else None

    @cached_property
    def looks(self) -> dict[str, dict[str, Any]]:
        return looks(candidate.name for candidate in self.reel.study.candidates)

    def horizon(self, film: Film) -> float:
        """The time from which even the true law would miss this trajectory."""
        return min(film.parted, self._horizon) if self.reference else math.inf

    @cached_property
    def _horizon(self) -> float:
        pacer, times = self._films[2], self.reel.study.field.times
        if pacer is None:
            sound = [f for f in self.films if f.candidate and f.candidate.equation and not f.remark]
            return min(sound, key=self._misfit).parted if sound else math.inf
        if pacer.name != TWIN:
            return pacer.parted
        apart = [np.array(t.squared) > self.reel.parting(name) for name, t in pacer.tracks.items()]
        return float(times[np.any(apart, axis=0)].min(initial=math.inf))

    def _misfit(self, film: Film) -> float:
        shares = [np.divide(t.squared, self.reel.spread(n) ** 2) for n, t in film.tracks.items()]
        return float(np.log(np.clip(np.nan_to_num(shares, nan=1), 1e-30, 1)).sum())

    def need_trajectory(self) -> None:
        if why := self.reel.study.no_trajectory:
            raise ValueError(f"This plot follows a trajectory, but {why}.")

    def residuals(self, candidate: Candidate) -> dict[str, np.ndarray]:
        """Its size in the frames that are kept."""
        reel = self.reel
        data = reel.member_of(reel.study.field).data
        found = residual(candidate.equation, data, bc=reel.study.boundary)
        return {
            name: np.abs(np.asarray(found[name].data[(slice(None), *reel.thinning)][reel.kept]))
            for name in reel.variables
            if name in candidate.variables
        }

    def elsewhere(
        self, data: Any, bc: Any, *, ics: Any = None, horizons: Any = None
    ) -> list[Scene]:
        """The scenarios that `generalize` would make of these starts and horizons."""
        reel, study = self.reel, self.reel.study
        shown = tuple(candidate for candidate in self.shown if candidate.equation is not None)
        if not shown:
            raise ValueError("This plot needs an equation: a predicted field cannot be run again.")
        if study.fitted or len(study.field.times) < 2:
            raise ValueError("This plot needs two frames of data or more, and scales as numbers.")
        base = derived(study, candidates=shown)
        scenes = []
        for scenario in Planner(base, data, bc, None, {}, 1).plan(ics, None, horizons):
            if isinstance(scenario, Observed):
                clock, stated = study.field.clock, {c.name: c.stated for c in shown}
                options = {"bc": bc, "solver": study.solver, "scales": study.scales or None}
                own = set_up(stated, scenario.data, time_unit=clock and clock.unit, **options)
                last = slice(max(scenario.cases.values()))
                field = replace(own.field, data=own.field.data.isel(t=last))
                own, name = derived(own, field=field, candidates=shown), "data"
            else:
                if base.truth is not None:
                    made, name = (
                        references.solved(scenario, base.truth, base.accuracy.tightest, base.seed),
                        "truth",
                    )
                else:
                    evolved = tuple(n for n in scenario.starts.values if n in base.field.evolving)
                    made, name = references.standing_still(scenario, evolved), ""
                own = exact_study(base, made, scenario.boundary)
                own.field = _labelled_like(own.field, study.field)
            alike = own.field.ensemble_shape == study.field.ensemble_shape
            view = replace(reel, study=own, member=reel.member if alike else 0)
            scenes.append(Scene(view, shown, name, list(scenario.cases)[-1]))
        return scenes


def _labelled_like(made: Any, data: Any) -> Any:
    """A scenario's field with the names and units of the data's."""
    for name in ("t", *made.variables):
        if name in data.data.variables:
            made.data[name].attrs.update(data.data[name].attrs)
    labels = {dim: replace(own, name=data.labels[dim].name) for dim, own in made.labels.items()}
    return replace(made, labels=labels, lone=data.lone, name=data.name)
