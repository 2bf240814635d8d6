"""The studies that score a scenario: of a computed reference, and of the first part of a run."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

from xpdeval.evaluation.scenarios.references import Trajectories
from xpdeval.evaluation.tabulation import is_possible, requests_of
from xpdeval.fields.field import Field
from xpdeval.fields.probe import Probe
from xpdeval.numerics.conditions import Boundary
from xpdeval.simulation.boundary import with_region
from xpdeval.solvers.outcome import Outcome
from xpdeval.study.cells import Cells
from xpdeval.study.metric import Metric
from xpdeval.study.statistics import Comparison
from xpdeval.study.study import Candidate, Study


def derived(study: Study, **changes: Any) -> Study:
    """One like this, with these changes to it or to its `Observations`, and no work done yet."""
    of_data = {f.name: changes.pop(f.name) for f in fields(study.data) if f.name in changes}
    if "field" in of_data:
        of_data.setdefault("cells", Cells.of(None, of_data["field"]))
    # The paper's protocol takes its step from the data, and not from a scenario's times.
    data = replace(study.data, options=replace(study.options, solver=study.solver), **of_data)
    made = replace(study, observations=data, **changes)
    caches: dict[Hashable, dict[Hashable, Any]] = {}
    fresh = [replace(c, cache=caches.setdefault(c.key, {})) for c in made.everyone]
    truth = fresh.pop() if made.true_candidate else None
    return replace(made, candidates=tuple(fresh), true_candidate=truth)


def exact_study(base: Study, reference: Trajectories, boundary: Boundary) -> Study:
    """The candidates of `base` against a reference that has no noise.

    Its twin is the truth's prediction, and so sets `expected` and the predictability horizon.
    """
    field, truth = reference.field, base.true_candidate
    if reference.twin is not None:
        truth = replace(truth or Candidate("reference"), prediction=reference.twin)
    sound = reference.equation and all(outcome == Outcome() for outcome in reference.outcomes)
    # A candidate that is the truth has been solved already.
    candidates = tuple(
        replace(c, prediction=field) if sound and c.equation == reference.equation else c
        for c in base.candidates
    )
    probe = Probe(field, exact=True)
    return derived(
        base,
        field=field,
        probe=probe,
        # A model's run has its own mask, or none.
        boundary=with_region(boundary, probe) if boundary.region else boundary,
        start={},
        unobserved=(),
        candidates=candidates,
        true_candidate=truth,
        starts_only=reference.twin is None,
    )


def by_case(
    study: Study, cells: Cells, counts: Iterable[int], metrics: Sequence[Metric]
) -> list[Study]:
    """A study of each of these numbers of first frames, all served by one run."""
    parts = [_until(study, cells, count) for count in counts]
    if len(parts) > 1:
        by_frame = replace(cells, dims=tuple({*cells.dims, "t"}))
        whole = _until(study, by_frame, max(len(part.data.field.times) for part in parts))
        possible = [metric for metric in metrics if is_possible(metric, whole)]
        requests = [request for part in parts for request in requests_of(part, possible)]
        whole.keeps_frames |= parts[0].keeps_frames
        whole.gather(request for request in requests if isinstance(request, Comparison))
        for part in parts:
            part.take_runs(whole)
    return parts


def _until(study: Study, cells: Cells, count: int) -> Study:
    def cut(field: Field) -> Field:
        return replace(field, data=field.data.isel(t=slice(count)))

    field = cut(study.data.field)
    own = [replace(c, prediction=c.prediction and cut(c.prediction)) for c in study.everyone]
    truth = own.pop() if study.true_candidate else None
    cells = replace(cells, field=field)
    return derived(study, field=field, cells=cells, candidates=own, true_candidate=truth)
