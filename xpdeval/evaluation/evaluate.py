"""Candidates and metrics to the result table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval._progress import progress
from xpdeval._threads import one_blas_thread
from xpdeval._version import __version__
from xpdeval.evaluation.measure import measure
from xpdeval.evaluation.rows import Rows, as_table
from xpdeval.evaluation.setting import set_up
from xpdeval.evaluation.verdict.scores import PATTERN_ERRORS
from xpdeval.metrics.catalogue import definition, items_of, select
from xpdeval.solvers.settings import Solver
from xpdeval.study.case import Case, cases
from xpdeval.study.metric import Metric
from xpdeval.study.result import Missing
from xpdeval.study.study import Candidate, Study


@one_blas_thread()
def evaluate(
    candidates: Any,
    data: xr.DataArray | xr.Dataset | None = None,
    *,
    truth: Any = None,
    metrics: str | Metric | Iterable[str | Metric] = "default",
    by: str | Iterable[str] | None = None,
    bc: Any = "auto",
    solver: Solver | None = None,
    dictionary: Any = None,
    protocol: str | None = None,
    train: Mapping[str, Any] | None = None,
    scales: Mapping[str, float | str] | str | None = None,
    seed: int = 0,
    time_unit: Any = None,
) -> pd.DataFrame:
    """Score candidates against data, a true equation, or both.

    Parameters
    ----------
    candidates
        One item, a list, or a dict by name. An item is anything that `Equation` takes, or a field
        that was predicted elsewhere.
    data
        The reference, with dims t, x[, y, z] and any ensemble dims. It may be chunked.
    truth
        The true equation, where one is known.
    metrics
        Names, `metric` objects, questions ("Q1") or suites ("default", "paper", "physics", "all").
    by
        The dims that stay as columns: by default the ensemble dims. `()` pools them, and "t"
        gives a curve.
    bc
        The boundary conditions. "auto" takes the data as periodic if its seam is smooth, and
        otherwise drives the walls from the data's edges.
    solver
        How to solve. The default controls its own error.
    dictionary
        The terms that the discovery method chose from.
    protocol
        "paper" for the conventions of Mathevon et al.
    train
        The part that the candidates were fitted on, such as ``{"t": slice(0, 5)}``. It is left
        out of the scores.
    scales
        The equation's units in the data's, such as ``{"x": 1e-7, "t": 2.0, "u": 40.0}``. For
        frames of different spots a scale may be "fit".
    seed
        For everything that is drawn at random.
    time_unit
        The equation's unit of time, such as "h", if the time axis holds dates or durations.

    Returns
    -------
    A row per candidate, variable, label and cell of `by`. Read `status` before `value`.

    Examples
    --------
    >>> table = evaluate("u_t = -u*u_x + 0.2*u_xx", truth="u_t = 0.1*u_xx", metrics="precision")
    >>> table[["label", "value", "status"]]
           label  value status
    0  precision    0.5     ok
    """
    asked = items_of(metrics)
    chosen = select(asked)
    study = set_up(
        candidates,
        data,
        truth=truth,
        by=by,
        bc=bc,
        solver=solver,
        dictionary=dictionary,
        protocol=protocol,
        train=train,
        scales=scales,
        seed=seed,
        time_unit=time_unit,
    )
    return tabulate(study, with_patterns(chosen, study) if "default" in asked else chosen)


def with_patterns(metrics: Sequence[Metric], study: Study) -> list[Metric]:
    """Where frames are no trajectory, the pattern statistics are all that `rank` can lean on."""
    if study.observations is None or not study.data.no_trajectory:
        return list(metrics)
    return select([*metrics, *(Metric(definition(name), named=False) for name in PATTERN_ERRORS)])


def tabulate(study: Study, metrics: Sequence[Metric]) -> pd.DataFrame:
    possible = [metric for metric in metrics if _is_possible(metric, study)]
    requests = [
        request
        for metric in possible
        for kind in metric.definition.inputs
        for request in kind.statistics(study, metric.all_params)
    ]
    if requests:
        study.gather(requests)
    # By their key: `bic` and `metric("bic", residual="weak")` may turn out to be the same row.
    rows: dict[Candidate, dict[tuple[str, str], Rows]] = {c: {} for c in study.candidates}
    with progress(total=len(metrics) * len(rows), description="Metrics") as bar:
        for metric in metrics:
            found = []
            for candidate, own in rows.items():
                for row in _measured(metric, candidate, study):
                    found.append(own.setdefault((row.variable, row.label), row))
                bar.update(1)
            if metric.named and found and all(np.all(row.status == "skipped") for row in found):
                raise Missing(f"{metric.definition.name}: {np.ravel(found[0].note)[0]}")
    table = as_table([row for own in rows.values() for row in own.values()], study.cells)
    table.attrs = _record(study)
    return table


def _is_possible(metric: Metric, study: Study) -> bool:
    """Whether any candidate has what the metric needs. One asked for by name must."""
    for case in cases(study):
        if not case.lacking(metric.definition.needs):
            return True
    if metric.named:
        raise Missing(
            f"{metric.definition.name} {cases(study)[0].lacking(metric.definition.needs)}."
        )
    return False


def _measured(metric: Metric, candidate: Candidate, study: Study) -> list[Rows]:
    scopes = [candidate.variables]
    if metric.definition.per_field and len(candidate.variables) > 1:
        scopes = [*((name,) for name in candidate.variables), candidate.variables]
    return [row for scope in scopes for row in measure(metric, Case(candidate, study, scope))]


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
