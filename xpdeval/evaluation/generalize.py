"""Candidates tried on what they never saw: other starts, other walls and longer horizons."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from xpdeval._progress import progress
from xpdeval._threads import one_blas_thread
from xpdeval.evaluation.fitted import fit_among, parts_of, stacked
from xpdeval.evaluation.rows import COLUMNS
from xpdeval.evaluation.scenarios.calibration import allow_for
from xpdeval.evaluation.scenarios.model import CallableReference
from xpdeval.evaluation.scenarios.planning import Labelled, Planner
from xpdeval.evaluation.scenarios.scenario import Observed, Scenario
from xpdeval.evaluation.scenarios.scoring import NO_REFERENCE, Scorer, needs_reference
from xpdeval.evaluation.scenarios.starts import named
from xpdeval.evaluation.setting import set_up
from xpdeval.evaluation.tabulation import tabulate
from xpdeval.fields.error_bars import without_error_bars
from xpdeval.fields.errors import FieldError
from xpdeval.metrics.catalogue import items_of, select
from xpdeval.metrics.stability.long_run import REFERENCE_FREE
from xpdeval.solvers.settings import Solver
from xpdeval.study.metric import Metric
from xpdeval.study.result import Missing
from xpdeval.study.study import Study

_DEFAULT_METRICS = ("nmse", "nmae", "rollout", "valid_time", "spectrum_distance", *REFERENCE_FREE)
_POOLED = "all"
_MOST_DRAWS = 10_000
# On smaller grids a solver spends its time in Python, where threads only take turns.
_POINTS_FOR_THREADS = 2**14


@one_blas_thread()
def generalize(
    candidates: Any,
    data: xr.DataArray | xr.Dataset,
    *,
    truth: Any = None,
    reference: Any = None,
    ics: Any = None,
    bcs: Any = None,
    horizons: Any = None,
    metrics: str | Metric | Iterable[str | Metric] = "default",
    draws: int = 3,
    by: str | Iterable[str] | None = None,
    bc: Any = "auto",
    start: Any = None,
    noise: Any = None,
    solver: Solver | None = None,
    dictionary: Any = None,
    protocol: str | None = None,
    scales: Mapping[str, float] | None = None,
    seed: int = 0,
    time_unit: Any = None,
) -> pd.DataFrame:
    """Score candidates on other starts, other walls and longer horizons than the data's.

    With none of `ics`, `bcs`, `horizons` and observations, it tries every family of starts,
    Dirichlet and Neumann walls, and 2 and 4 times the data's span. Scenarios are Dask tasks.

    Parameters
    ----------
    candidates, data
        As for `evaluate`. The data gives the grid, the times and the size of new starts.
    truth
        The true equation, which is then the reference.
    reference
        Where there is no true equation: held-out observations (a field, or a dict of them by
        name), a `Surrogate`, or a callable ``(start, t)`` or ``(start)`` that gives the trajectory.
        A callable with a ``bc`` parameter can be given other walls too. With no reference there
        are still `blow_up`, `late_growth` and `statistics_drift`.
    ics
        A dict by name, or a list. Each is a field; text in the coordinates, where ``L`` is the
        length along x; a dict of these by field; or a family: "gaussian", "sinusoidal", "fourier",
        "amplitude" or "mean". A field with several frames is a held-out observation.
    bcs
        A dict by name, or a list, of whatever `bc` takes. The data's start is bent to fit each.
    horizons
        End times, all served by one run from the data's start.
    metrics
        As for `evaluate`, but "default" is `nmse`, `nmae`, `rollout`, `valid_time`,
        `spectrum_distance` and the three above; and where `nmse` is over 0.1, `segment_nmse`.
    draws
        How many starts each random family has, along the dim `draw`.
    by
        The dims that stay as columns: by default every scenario's ensemble dims.
    bc, start, noise, solver, dictionary, protocol, scales, seed, time_unit
        As for `evaluate`. `bc` is the data's own, which new starts and horizons keep. So is
        `start`, which held-out observations do not share. A number or a name in `noise` holds
        for them too.

    Returns
    -------
    The table of `evaluate` with the columns `scenario` ("ic", "bc" or "horizon") and `case`.
    `expected` is the floor: what the reference scores against itself from a start moved by the
    solver's tolerance. A dim that a case lacks reads "all".

    Examples
    --------
    >>> import numpy as np
    >>> t, x = np.linspace(0, 1, 11), np.arange(32) * np.pi / 16
    >>> u = xr.DataArray(np.outer(np.exp(-t), np.sin(x)), coords={"t": t, "x": x})
    >>> table = generalize("u_t = -u", u, truth="u_t = u_xx", ics=["sin(x)", "sin(2*x)"],
    ...                    metrics="nmse")
    >>> table[["scenario", "case", "value"]].round(3)
      scenario      case  value
    0       ic    sin(x)  0.000
    1       ic  sin(2*x)  0.914
    """
    if data is None:
        raise FieldError("generalize needs data, for the grid, the times and the size of starts.")
    whole = isinstance(draws, numbers.Integral) and not isinstance(draws, bool)
    if not (whole and 0 < draws <= _MOST_DRAWS):
        raise ValueError(f"draws must be a whole number from 1 to {_MOST_DRAWS:,}, not {draws!r}.")
    options = {"bc": bc, "solver": solver, "dictionary": dictionary, "protocol": protocol}
    options |= {"scales": scales, "seed": seed, "noise": noise, "time_unit": time_unit}
    if fit_among(candidates):
        options |= {"start": start, "reference": reference, "ics": ics, "bcs": bcs, "by": by}
        options |= {"horizons": horizons, "metrics": items_of(metrics), "draws": draws}
        parts = parts_of(candidates, data, options | {"truth": truth})
        return stacked(parts, [generalize(p.candidates, p.data, **p.options) for p in parts])
    truth, model, observed = _references(truth, reference)
    study = set_up(candidates, data, truth=truth, by=(), start=start, **options)
    data = without_error_bars(data, noise)
    scorer = scorer_of(study, options, None, metrics, model)
    scenarios = Planner(scorer.base, data, bc, model, observed, draws).plan(ics, bcs, horizons)
    if truth is None and model is None and not any(isinstance(s, Observed) for s in scenarios):
        for metric in filter(needs_reference, scorer.metrics):
            if metric.named:
                raise Missing(f"{metric.definition.name} {NO_REFERENCE}.")
    scorer = replace(scorer, by=_columns(by, study, scenarios))
    return joined(_on_dask(scorer, scenarios), study)


def scorer_of(
    study: Study,
    options: Mapping[str, Any],
    columns: Mapping[str, str] | None,
    metrics: str | Metric | Iterable[str | Metric] = "default",
    model: CallableReference | None = None,
) -> Scorer:
    items, usual = items_of(metrics), [replace(m, named=False) for m in select(_DEFAULT_METRICS)]
    # Of the default metrics, only the first is worth a row where it cannot be computed.
    chosen, reported = (
        select([metric for item in items for metric in (default if item == "default" else [item])])
        for default in (usual, usual[:1])
    )
    base = replace(study, candidates=tuple(c for c in study.candidates if c.equation is not None))
    if not base.candidates:
        raise Missing(
            "generalize needs an equation: a predicted field cannot be run on new starts."
        )
    if study.data.fitted:
        raise ValueError(
            "generalize needs the scales as numbers. evaluate(scales='fit') finds them."
        )
    if len(study.data.field.times) < 2:
        raise FieldError("generalize needs at least two frames of data, to set the span of time.")
    fields = tuple(c for c in study.candidates if c.equation is None)
    return Scorer(base, fields, model, chosen, reported, columns, options)


def _references(
    truth: Any, reference: Any
) -> tuple[Any, CallableReference | None, dict[str, Labelled]]:
    """The true equation, the callable and the observations, under whichever name they came."""
    if reference is None and (callable(truth) or isinstance(truth, Labelled)):
        truth, reference = None, truth
    if reference is None:
        return truth, None, {}
    if callable(reference):
        if truth is not None:
            raise ValueError("truth= and a callable reference= are two references. Pass only one.")
        return None, CallableReference(reference), {}
    lone = isinstance(reference, Labelled)
    observed = {"held out": reference} if lone else named(reference, "observation")
    if not all(isinstance(item, Labelled) for item in observed.values()):
        raise TypeError(
            "reference= takes observed fields, a Surrogate or a callable. "
            "An equation goes in truth=."
        )
    return truth, None, observed


def _columns(
    by: str | Iterable[str] | None, study: Study, scenarios: Sequence[Scenario | Observed]
) -> dict[str, str] | None:
    """The user's name and ours for each dim in `by`."""
    dims = {labels.name: dim for dim, labels in study.data.field.labels.items()}
    dims |= {dim: dim for dim in study.data.field.dims}
    for scenario in scenarios:
        own = scenario.data.dims if isinstance(scenario, Observed) else scenario.starts.ensemble
        dims = {str(dim): str(dim) for dim in own} | dims
    names = list(dims) if by is None else [by] if isinstance(by, str) else list(by)
    for name in names:
        if name not in dims:
            raise ValueError(f"by= names {name!r}, which no scenario has ({', '.join(dims)}).")
        if name in (*COLUMNS, "scenario", "case"):
            raise FieldError(f"The dim {name!r} has the name of a column of the table. Rename it.")
    return None if by is None else {name: dims[name] for name in names}


def _on_dask(scorer: Scorer, scenarios: Sequence[Scenario | Observed]) -> list[pd.DataFrame]:
    import dask.threaded
    from dask.callbacks import Callback

    # A user's callable need not be safe to call from two threads.
    threads = scorer.base.data.grid.size >= _POINTS_FOR_THREADS and scorer.model is None
    # Dask imports `distributed` to look up any scheduler that is not given as a function.
    ours = dask.threaded.get if threads else dask.get
    scheduler = None if dask.config.get("scheduler", None) else ours
    shared = dask.delayed(scorer, traverse=False)
    tasks = [dask.delayed(_tables)(shared, dask.delayed(s, traverse=False)) for s in scenarios]
    keys = {task.key for task in tasks}
    with (
        progress(total=len(tasks), description="Scenarios") as bar,
        Callback(posttask=lambda key, *_: bar.update(key in keys)),
    ):
        done = dask.compute(*tasks, scheduler=scheduler, optimize_graph=False)
    return [table for tables in done for table in tables]


def _tables(scorer: Scorer, scenario: Scenario | Observed) -> list[pd.DataFrame]:
    """A table per case. Only these leave the task, so that its trajectories can be released."""
    cases, model = scorer.score(scenario), scorer.model
    if model and model.surrogate and isinstance(scenario, Scenario):
        for case in cases:
            allow_for(model.surrogate, scorer, case)
    return [scored.rows(scenario.kind) for scored in cases]


def joined(tables: list[pd.DataFrame], study: Study) -> pd.DataFrame:
    first = [*COLUMNS, "scenario", "case"]
    dims = list(dict.fromkeys(name for table in tables for name in table if name not in first))
    for dim in dims:
        kinds = {table[dim].dtype.kind if dim in table else None for table in tables}
        if len(kinds) > 1:
            # Text throughout, so that the column still sorts and survives a file.
            tables = [
                t.assign(**{dim: t[dim].astype(str) if dim in t else _POOLED}) for t in tables
            ]
    table = pd.concat(tables, ignore_index=True)[[*first, *dims]]
    table.attrs = tabulate(study, []).attrs
    order = {candidate.name: place for place, candidate in enumerate(study.candidates)}
    return table.sort_values(
        "candidate", key=lambda c: c.map(order), kind="stable", ignore_index=True
    )
