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
from xpdeval.simulation.surrogate.model import second_opinion

# Outside their training data two networks share a bias, which their disagreement cannot show. On
# Burgers' equation, the error at a distance of FAR was about this many times the estimate.
_BIAS_AT_FAR = 4.0


def allow_for(surrogate: Surrogate, scorer: Scorer, cases: Sequence[Scored]) -> None:
    """Give the rows the surrogate's error, and flag those that it cannot vouch for.

    The error is the greater of that on the held-out data, and of what the surrogate's two networks
    disagree by on the scenario's own starts.
    """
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
    longest = max(cases, key=lambda case: len(_leads(case))).study
    other = second_opinion(surrogate, longest.data.field)
    study = exact_study(scorer.base, Trajectories(other, longest.data.field), longest.data.boundary)
    rescored = scorer.tables(study, {case.case: len(_leads(case)) for case in cases}, metrics)
    lost = _is_lost(other)
    for case, count, again in zip(cases, counts, rescored, strict=True):
        rows, field = _rest_on_it(case, names), case.study.data.field
        distance = surrogate.distance(field.data[list(field.evolving)])
        bias = _BIAS_AT_FAR ** case.per_row(np.minimum(distance.values.ravel() / FAR, 1))
        _widen(case.table, rows, errors[count], again.table, bias)
        doubted = rows & case.table.status.isin(["ok", "unresolved"]).to_numpy()
        members, frames = field.n_members, len(field.times)
        late = np.broadcast_to(_leads(case) > leads[-1] + slack, (members, frames))
        why = f"the surrogate's error is known only to a lead time of {leads[-1]:g}"
        case.distrust(late, [why] * members, doubted)
        why = "one of the surrogate's two networks blows up"
        case.distrust(lost[:, :frames], [why] * members, doubted)
        notes = [
            f"far from the surrogate's training data (distance {far:.2g}, in {feature})"
            for far, feature in zip(distance.values.flat, distance.feature.values.flat, strict=True)
        ]
        case.distrust(distance.values.ravel() > FAR, notes, doubted)


def _widen(
    table: pd.DataFrame,
    rows: np.ndarray,
    held_out: pd.DataFrame,
    rescored: pd.DataFrame,
    bias: np.ndarray,
) -> None:
    """Set `uncertainty` and `expected` to the worse of the two estimates."""
    known = held_out.reindex(_keys(table))
    second = _by_row(rescored).reindex(_by_row(table).index).reset_index(drop=True)
    error = bias * np.fmax(known.error.to_numpy(), _shift(table, second))
    finite = rows & np.isfinite(table.value.to_numpy())
    table.loc[finite, "uncertainty"] = np.fmax(table.uncertainty, error)[finite]
    sign = table.better.map({"lower": 1, "higher": -1})
    worse = sign * second.expected > sign * known.floor.to_numpy()
    table.loc[rows, "expected"] = np.where(worse, second.expected, known.floor)[rows]


def _held_out_errors(
    surrogate: Surrogate, scorer: Scorer, counts: set[int]
) -> dict[int, pd.DataFrame]:
    """By number of frames: what the surrogate scores on its held-out data, and its `error`.

    The worst member sets the error.
    """
    held_out = surrogate.held_out
    predicted = surrogate(held_out.isel(t=0), held_out.t.values)
    real, learned = (
        _in_data_terms(fields, scorer.base.data.field) for fields in (held_out, predicted)
    )
    cases = {str(count): count for count in counts}
    against = [
        scorer.tables(
            exact_study(scorer.base, pair, scorer.base.data.boundary), cases, scorer.metrics
        )
        for pair in (Trajectories(real, learned), Trajectories(learned, learned))
    ]
    errors = {}
    for data, stand_in in zip(*against, strict=True):
        one, other = (c.table.set_index([_keys(c.table), "member"]) for c in (data, stand_in))
        error = _shift(one, other).groupby(level=0).max()
        floor = one.expected.groupby(level=0).mean()
        errors[cases[data.case]] = pd.DataFrame({"error": error, "floor": floor})
    return errors


def _shift(one: pd.DataFrame, other: pd.DataFrame) -> pd.Series:
    """How far a change of reference moves the candidate's score, or the surrogate's if further."""
    columns = ["value", "expected"]
    return (one[columns] - other[columns]).abs().replace(np.inf, np.nan).max(axis=1)


def _keys(table: pd.DataFrame) -> pd.Series:
    return table.candidate + "\n" + row_keys(table)


def _by_row(table: pd.DataFrame) -> pd.DataFrame:
    keys = _keys(table)
    return table.set_index([keys, keys.groupby(keys).cumcount()])


def _is_lost(runs: Field) -> np.ndarray:
    """By member and frame, whether any value is not finite."""
    arrays = runs.arrays()
    lost = [~np.isfinite(arrays[name]) for name in runs.evolving]
    return np.any(lost, axis=(0, *range(3, 3 + len(runs.space))))


def _in_data_terms(fields: xr.DataArray | xr.Dataset, data: Field) -> Field:
    """Under the data's names, from its first time, and beside its given fields."""
    assert isinstance(fields, xr.Dataset)
    if len(fields) == len(data.evolving) == 1:
        fields = fields.rename({next(iter(fields)): data.evolving[0]})
    first = dict.fromkeys((*data.ensemble, "t"), 0)
    given = {n: data.data.variables[n].isel(first) for n in data.variables if n not in fields}
    return check_field(fields.assign(given).assign_coords(t=fields.t + data.times[0]))


def _leads(case: Scored) -> np.ndarray:
    return case.study.data.field.times - case.study.data.field.times[0]


def _rest_on_it(case: Scored, metrics: list[str]) -> np.ndarray:
    return (case.table.metric.isin(metrics) & (case.table.status != "skipped")).to_numpy()
