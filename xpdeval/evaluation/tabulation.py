"""Candidates and metrics to the result table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from xpdeval._progress import progress
from xpdeval._version import __version__
from xpdeval.equation.names import in_names
from xpdeval.evaluation.measure import measure
from xpdeval.evaluation.pooling import weight_of
from xpdeval.evaluation.rows import Rows, as_table
from xpdeval.evaluation.verdict.scores import PATTERN_ERRORS
from xpdeval.metrics.catalogue import definition, select
from xpdeval.study.case import Case, cases
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.metric import Metric
from xpdeval.study.result import Missing
from xpdeval.study.statistics import Comparison, Statistic
from xpdeval.study.study import Candidate, Study


def with_patterns(metrics: Sequence[Metric], study: Study) -> list[Metric]:
    """Where frames are no trajectory, the pattern statistics are all that `rank` can lean on."""
    if study.observations is None or study.data.scattered or not study.data.no_trajectory:
        return list(metrics)
    return select([*metrics, *(Metric(definition(name), named=False) for name in PATTERN_ERRORS)])


def requests_of(study: Study, metrics: Iterable[Metric]) -> list[Statistic | Comparison]:
    return [
        request
        for metric in metrics
        for kind in metric.definition.inputs
        for request in kind.statistics(study, metric.all_params)
    ]


def gather_for(study: Study, metrics: Iterable[Metric]) -> None:
    """One pass over the data, for all that these metrics will read."""
    if study.observations and study.data.scattered:
        return
    if requests := requests_of(study, metrics):
        study.gather(requests)


def tabulate(study: Study, metrics: Sequence[Metric], *, weighed: bool = False) -> pd.DataFrame:
    """If `weighed`, with the `weight` column by which it can be pooled with other runs' tables."""
    gather_for(study, [metric for metric in metrics if is_possible(metric, study)])
    listed = list(study.candidates)
    for place, candidate in study.unread.items():
        listed.insert(place, candidate)
    # By their key: `bic` and `metric("bic", residual="weak")` may turn out to be the same row.
    rows: dict[Candidate, dict[tuple[str, str], Rows]] = {c: {} for c in listed}
    with progress(total=len(metrics) * len(rows), description="Metrics") as bar:
        for metric in metrics:
            found = []
            for candidate, own in rows.items():
                for row in _measured(metric, candidate, study, weighed):
                    found.append(own.setdefault((row.variable, row.label), row))
                bar.update(1)
            skipped = all(np.all(row.status == "skipped") for row in found)
            # No option would supply a periodic box, so that is no slip of the caller's.
            if metric.named and found and skipped and not found[0].has(Code.NEEDS_PERIODIC_BOX):
                raise Missing(f"{metric.definition.name}: {np.ravel(found[0].note)[0]}")
    table = as_table(
        [row for own in rows.values() for row in own.values()], study.cells, *["weight"] * weighed
    )
    if axes := next((c.stated.axes for c in study.everyone if c.stated and c.stated.axes), ()):
        for column in ("label", "note"):
            table[column] = table[column].map(lambda text: in_names(text, axes))
    table.attrs = _record(study)
    return table


def is_possible(metric: Metric, study: Study) -> bool:
    """Whether any candidate has what the metric needs. One asked for by name must."""
    for case in cases(study):
        if not case.lacking(metric.definition.needs):
            return True
    if metric.named and study.candidates:
        raise Missing(
            f"{metric.definition.name} {cases(study)[0].lacking(metric.definition.needs)}."
        )
    return False


def _measured(metric: Metric, candidate: Candidate, study: Study, weighed: bool) -> list[Rows]:
    if candidate.unreadable:
        return [_unread(metric, candidate, study)]
    scopes = [candidate.variables]
    if metric.definition.per_field and len(candidate.variables) > 1:
        scopes = [*((name,) for name in candidate.variables), candidate.variables]
    found = []
    for case in (Case(candidate, study, scope) for scope in scopes):
        for row in measure(metric, case):
            found.append(row)
            row.weight = weight_of(row, metric, case) if weighed else None
    return found


def _unread(metric: Metric, candidate: Candidate, study: Study) -> Rows:
    found, case = metric.definition, Case(candidate, study, candidate.variables)
    rows = Rows(case.name, case.variable, found.name, metric.label(), found.better, found.question)
    missing = case.lacking(need for need in found.needs if need != "equation")
    rows.status = missing.status if missing else "undefined"
    rows.note = str(missing) if missing else f"cannot be read: {candidate.unreadable}"
    rows.add_caveat(Caveat(Code.UNREADABLE))
    return rows


def _record(study: Study) -> dict[str, Any]:
    """For reference only. Plain values, so that tables can still be concatenated and saved."""
    return {
        "equations": {c.name: str(c.stated) for c in study.candidates if c.stated is not None},
        "truth": None if study.stated_truth is None else str(study.stated_truth),
        "solver": repr(study.solver),
        "bc": None if study.observations is None else str(study.data.boundary),
        "protocol": "paper" if study.options.paper else None,
        "scales": dict(study.data.scales) if study.observations else {},
        "seed": study.options.seed,
        "version": __version__,
    }
