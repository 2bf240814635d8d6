"""Keeping a surrogate's own error from being charged to the candidates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval.evaluation.scenarios.references import Trajectories
from xpdeval.evaluation.scenarios.scoring import Scored, Scorer, needs_reference, row_keys
from xpdeval.evaluation.scenarios.studies import exact_study
from xpdeval.fields.field import Field, check_field
from xpdeval.simulation.surrogate import Surrogate
from xpdeval.simulation.surrogate.coverage import FAR


def allow_for(surrogate: Surrogate, scorer: Scorer, cases: Sequence[Scored]) -> None:
    """Give the rows the surrogate's held-out error, and flag those that it cannot vouch for."""
    metrics = [metric for metric in scorer.metrics if needs_reference(metric)]
    names = [metric.definition.name for metric in metrics]
    cases = [case for case in cases if _rest_on_it(case, names).any()]
    if not cases:
        return
    leads = surrogate.held_out.t.values
    slack = 1e-3 * leads[1]
    counts = [max(2, int(np.searchsorted(leads, _leads(c)[-1] + slack, "right"))) for c in cases]
    errors = scorer.base.cached(
        ("held-out errors", *counts),
        lambda: _held_out_errors(surrogate, replace(scorer, metrics=metrics, by=None), set(counts)),
    )
    for case, count in zip(cases, counts, strict=True):
        table, rows = case.table, _rest_on_it(case, names)
        known = errors[count].reindex(table.candidate + "\n" + row_keys(table))
        finite = rows & np.isfinite(table.value.to_numpy())
        table.loc[finite, "uncertainty"] = np.fmax(table.uncertainty, known.error.to_numpy())[
            finite
        ]
        table.loc[rows, "expected"] = known.floor.to_numpy()[rows]
        doubted = rows & table.status.isin(["ok", "unresolved"]).to_numpy()
        members = case.study.field.n_members
        late = np.broadcast_to(_leads(case) > leads[-1] + slack, (members, len(_leads(case))))
        why = f"the surrogate's error is known only to a lead time of {leads[-1]:g}"
        case.distrust(late, [why] * members, doubted)
        field = case.study.field
        distance = surrogate.distance(field.data[list(field.evolving)])
        notes = [
            f"far from the surrogate's training data (distance {far:.2g}, in {feature})"
            for far, feature in zip(distance.values.flat, distance.feature.values.flat, strict=True)
        ]
        case.distrust(distance.values.ravel() > FAR, notes, doubted)


def _held_out_errors(
    surrogate: Surrogate, scorer: Scorer, counts: set[int]
) -> dict[int, pd.DataFrame]:
    """By number of frames: what the surrogate scores on its held-out data, and its `error`.

    That is the further of two things: how far its score is from a perfect one, and how far a
    candidate's score moves when the surrogate stands in for the data. The worst member sets it.
    """
    held_out = surrogate.held_out
    predicted = surrogate(held_out.isel(t=0), held_out.t.values)
    real, learned = (_in_data_terms(fields, scorer.base.field) for fields in (held_out, predicted))
    cases = {str(count): count for count in counts}
    against = [
        scorer.tables(exact_study(scorer.base, pair, scorer.base.boundary), cases, scorer.metrics)
        for pair in (Trajectories(real, learned), Trajectories(learned, learned))
    ]
    errors = {}
    for data, stand_in in zip(*against, strict=True):
        one, other = (
            case.table.set_index([case.table.candidate + "\n" + row_keys(case.table), "member"])
            for case in (data, stand_in)
        )
        moved = (one.value - other.value).abs().replace(np.inf, np.nan)
        error = np.fmax(moved, (one.expected - other.expected).abs()).groupby(level=0).max()
        floor = one.expected.groupby(level=0).mean()
        errors[cases[data.case]] = pd.DataFrame({"error": error, "floor": floor})
    return errors


def _in_data_terms(fields: xr.DataArray | xr.Dataset, data: Field) -> Field:
    """Under the data's names, from its first time, and beside its given fields."""
    assert isinstance(fields, xr.Dataset)
    if len(fields) == len(data.evolving) == 1:
        fields = fields.rename({next(iter(fields)): data.evolving[0]})
    first = dict.fromkeys((*data.ensemble, "t"), 0)
    given = {n: data.data.variables[n].isel(first) for n in data.variables if n not in fields}
    return check_field(fields.assign(given).assign_coords(t=fields.t + data.times[0]))


def _leads(case: Scored) -> np.ndarray:
    return case.study.field.times - case.study.field.times[0]


def _rest_on_it(case: Scored, metrics: list[str]) -> np.ndarray:
    return (case.table.metric.isin(metrics) & (case.table.status != "skipped")).to_numpy()
