"""Keeping a surrogate's own error from being charged to the candidates.

That error is the greater of its error on the held-out data, and of what its two networks disagree
by on the scenario's own starts. Both are measured by how far they move each score.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval.evaluation.scenarios.references import Trajectories
from xpdeval.evaluation.scenarios.scoring import Scored, Scorer, needs_reference
from xpdeval.evaluation.scenarios.studies import exact_study
from xpdeval.evaluation.verdict.scores import common_labels
from xpdeval.fields.field import Field, check_field
from xpdeval.numerics.conditions import Boundary
from xpdeval.simulation.surrogate import Surrogate
from xpdeval.simulation.surrogate.coverage import FAR
from xpdeval.simulation.surrogate.model import second_opinion
from xpdeval.study.memo import memoized
from xpdeval.study.study import Study

# Outside their training data two networks share a bias, which their disagreement cannot show. On
# Burgers' equation, the error at a distance of FAR was about this many times the estimate.
_BIAS_AT_FAR = 4.0


def allow_for(surrogate: Surrogate, scorer: Scorer, case: Scored) -> None:
    """Give the rows the surrogate's error, and flag those that it cannot vouch for."""
    table, field = case.table, case.study.data.field
    names = [metric.definition.name for metric in filter(needs_reference, scorer.metrics)]
    rows = (table.metric.isin(names) & (table.status != "skipped")).to_numpy()
    if not rows.any():
        return
    checked, leads = surrogate.held_out.t.values, field.times - field.times[0]
    slack = 1e-3 * checked[1]
    count = max(2, int(np.searchsorted(checked, leads[-1] + slack, "right")))
    known = _held_out_errors(scorer.base, scorer, surrogate, count).reindex(_keys(table))
    other, own = second_opinion(surrogate, field), _by_row(table)
    second = _scores(scorer, other, field, case.study.data.boundary).reindex(own.index)
    distance = surrogate.distance(field.data[list(field.evolving)])
    bias = _BIAS_AT_FAR ** case.per_row(np.minimum(distance.values.ravel() / FAR, 1))
    error = bias * np.fmax(known.error.to_numpy(), _shift(own, second).to_numpy())
    finite = rows & np.isfinite(table.value.to_numpy())
    table.loc[finite, "uncertainty"] = np.fmax(table.uncertainty, error)[finite]
    sign = table.better.map({"lower": 1, "higher": -1}).to_numpy()
    worse = sign * second.expected.to_numpy() > sign * known.floor.to_numpy()
    table.loc[rows, "expected"] = np.where(worse, second.expected, known.floor)[rows]

    rows = rows & table.status.isin(["ok", "unresolved"]).to_numpy()
    late = np.broadcast_to(leads > checked[-1] + slack, (field.n_members, len(leads)))
    why = f"the surrogate's error is known only to a lead time of {checked[-1]:g}"
    case.distrust(late, [why] * field.n_members, rows)
    lost = [~np.isfinite(other.arrays()[name]).reshape(*late.shape, -1) for name in other.evolving]
    why = "one of the surrogate's two networks blows up"
    case.distrust(np.any(lost, axis=(0, 3)), [why] * field.n_members, rows)
    notes = [
        f"far from the surrogate's training data (distance {far:.2g}, in {feature})"
        for far, feature in zip(distance.values.flat, distance.feature.values.flat, strict=True)
    ]
    case.distrust(distance.values.ravel() > FAR, notes, rows)


@memoized
def _held_out_errors(base: Study, scorer: Scorer, surrogate: Surrogate, count: int) -> pd.DataFrame:
    """Over so many frames: what it scores on its held-out data, and its worst member's `error`."""
    held_out = surrogate.held_out.isel(t=slice(count))
    predicted = surrogate(held_out.isel(t=0), held_out.t.values)
    real, learned = (_in_data_terms(fields, base.data.field) for fields in (held_out, predicted))
    one, other = (
        _scores(replace(scorer, by=None), reference, learned, base.data.boundary)
        for reference in (real, learned)
    )
    error = _shift(one, other).groupby(level=0).max()
    return pd.DataFrame({"error": error, "floor": one.expected.groupby(level=0).mean()})


def _scores(scorer: Scorer, reference: Field, twin: Field, boundary: Boundary) -> pd.DataFrame:
    study = exact_study(scorer.base, Trajectories(reference, twin), boundary)
    metrics = list(filter(needs_reference, scorer.metrics))
    return _by_row(scorer.tables(study, {"": len(reference.times)}, metrics)[0].table)


def _shift(one: pd.DataFrame, other: pd.DataFrame) -> pd.Series:
    """How far a change of reference moves the candidate's score, or the surrogate's if further."""
    columns = ["value", "expected"]
    return (one[columns] - other[columns]).abs().replace(np.inf, np.nan).max(axis=1)


def _keys(table: pd.DataFrame) -> pd.Series:
    return table.candidate + "\n" + table.variable + "\n" + common_labels(table)


def _by_row(table: pd.DataFrame) -> pd.DataFrame:
    keys = _keys(table)
    return table.set_index([keys, keys.groupby(keys).cumcount()])


def _in_data_terms(fields: xr.DataArray | xr.Dataset, data: Field) -> Field:
    """Under the data's names, from its first time, and beside its given fields."""
    assert isinstance(fields, xr.Dataset)
    if len(fields) == len(data.evolving) == 1:
        fields = fields.rename({next(iter(fields)): data.evolving[0]})
    first = dict.fromkeys((*data.ensemble, "t"), 0)
    given = {n: data.data.variables[n].isel(first) for n in data.variables if n not in fields}
    return check_field(fields.assign(given).assign_coords(t=fields.t + data.times[0]))
