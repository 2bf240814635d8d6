"""The studies that score a scenario: of a made reference, and of the first part of a longer run."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from xpdeval.equation import Equation
from xpdeval.evaluation.scenarios.references import Trajectories
from xpdeval.fields.field import Field
from xpdeval.fields.probe import Probe
from xpdeval.numerics.conditions import Boundary
from xpdeval.solvers.accuracy import Accuracy, Unscored
from xpdeval.solvers.outcome import Outcome
from xpdeval.study.cells import Cells
from xpdeval.study.statistics import TRACK, Comparison, Statistic
from xpdeval.study.stream.run import Run
from xpdeval.study.study import Candidate, Study

#: No candidate of the user's can have a blank name.
TWIN = " "


class _Twin(Candidate):
    @property
    def key(self) -> Hashable:
        """The same in every study of one scenario, so that they share its run."""
        return TWIN


@dataclass(eq=False)
class ScenarioStudy(Study):
    """With `whole`, it covers the first frames of that study and reads them off its runs.

    If `exact`, the field was computed and not measured: the truth has made it and is not run again,
    and a candidate named `TWIN`, if there is one, sets the horizon that chaos allows. A
    `stand_in` only holds the starts, so no run is held against it.
    """

    whole: Study | None = None
    exact: bool = False
    stand_in: bool = False

    @cached_property
    def accuracy(self) -> Accuracy:
        return Unscored(self.solver) if self.stand_in else super().accuracy

    @cached_property
    def everyone(self) -> tuple[Candidate, ...]:
        truth = () if self.exact or self.true_candidate is None else (self.true_candidate,)
        return (*self.candidates, *truth)

    @cached_property
    def equations(self) -> tuple[Equation, ...]:
        """The truth's too: a metric that is not simulated may still ask what it scores."""
        return tuple(dict.fromkeys(filter(None, (*super().equations, self.truth))))

    @cached_property
    def reference_run(self) -> Run | None:
        if not self.exact:
            return super().reference_run
        run = next((self.run(c) for c in self.candidates if c.name == TWIN), None)
        if run is not None:
            run.twin = True
        return run

    def gather(self, requests: Iterable[Statistic | Comparison]) -> None:
        if self.whole is None:
            return super().gather(requests)
        wanted = list(requests)
        super().gather(request for request in wanted if isinstance(request, Statistic))
        comparisons = [request for request in wanted if isinstance(request, Comparison)]
        if not comparisons:
            return None
        self.whole.keeps_frames |= self.keeps_frames
        self.whole.gather(comparisons)
        self.compared.update([TRACK, *comparisons])
        self.solvers = self.whole.solvers
        for key, run in self.whole.runs.items():
            part = _first_frames(run, len(self.data.field.times))
            self.runs.setdefault(key, part).sums.update(part.sums)
            for name in () if part.failure else part.variables:
                counts = part.track("count", [name])
                self.data.missing[name] = int(counts.size * self.data.grid.size - counts.sum())
        return None


def exact_study(base: Study, reference: Trajectories, boundary: Boundary) -> ScenarioStudy:
    """The candidates of `base` against a reference that has no noise."""
    field, probe = reference.field, Probe(reference.field, exact=True)
    twin = () if reference.twin is None else (_Twin(TWIN, prediction=reference.twin),)
    sound = reference.equation and all(outcome == Outcome() for outcome in reference.outcomes)
    # A candidate that is the truth has been solved already.
    own = (
        replace(c, prediction=field) if sound and c.equation == reference.equation else c
        for c in base.candidates
    )
    candidates = (*own, *twin)
    return derived(
        base,
        field=field,
        probe=probe,
        boundary=boundary,
        candidates=candidates,
        exact=True,
        stand_in=reference.stand_in,
    )


def derived(study: Study, **changes: Any) -> ScenarioStudy:
    """A study like this one, with no work done yet."""
    of_data = {
        k: changes.pop(k)
        for k in ("field", "probe", "boundary", "cells", "training")
        if k in changes
    }
    if "field" in of_data and "cells" not in of_data:
        of_data["cells"] = Cells.of(None, of_data["field"])
    options = {field.name: getattr(study, field.name) for field in fields(study)} | changes
    options["observations"] = replace(study.data, **of_data)
    options["observations"].solver = study.solver
    caches: dict[Hashable, dict[Hashable, Any]] = {}

    def afresh(candidate: Candidate) -> Candidate:
        return replace(candidate, cache=caches.setdefault(candidate.key, {}))

    truth = options["true_candidate"]
    options["candidates"] = tuple(map(afresh, options["candidates"]))
    options["true_candidate"] = truth and afresh(truth)
    return ScenarioStudy(**options)


def by_case(study: Study, cells: Cells, counts: Iterable[int]) -> list[Study]:
    """A study of each of these numbers of first frames, all served by one run."""
    counts = list(counts)
    if counts == [len(study.data.field.times)]:
        return [derived(study, cells=cells)]
    longest = _until(study, cells, max(counts))
    whole = derived(longest, cells=replace(longest.cells, dims=tuple({*cells.dims, "t"})))
    return [derived(_until(study, cells, count), whole=whole) for count in counts]


def _until(study: Study, cells: Cells, count: int) -> Study:
    def cut(field: Field) -> Field:
        return replace(field, data=field.data.isel(t=slice(count)))

    field = cut(study.data.field)
    candidates = [
        replace(c, prediction=c.prediction and cut(c.prediction)) for c in study.candidates
    ]
    return derived(study, field=field, cells=replace(cells, field=field), candidates=candidates)


def _first_frames(run: Run, count: int) -> Run:
    def cut(groups: dict[Any, dict[str, np.ndarray]]) -> dict[Any, dict[str, np.ndarray]]:
        return {key: {n: a[:, :count] for n, a in group.items()} for key, group in groups.items()}

    return replace(run, sums=cut(run.sums), frames=cut(run.frames))
