"""From the options of `evaluate` to the study that its metrics share."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval.evaluation.candidates import Reader
from xpdeval.evaluation.rows import COLUMNS
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field, check_field
from xpdeval.fields.probe import Probe
from xpdeval.metrics.cells import Cells
from xpdeval.metrics.study import Candidate, Study
from xpdeval.metrics.training import Training, training_part
from xpdeval.numerics.conditions import Boundary
from xpdeval.simulation.boundary import resolve_boundary
from xpdeval.solvers.settings import Solver


def set_up(
    candidates: Any,
    data: xr.DataArray | xr.Dataset | None = None,
    *,
    truth: Any = None,
    by: str | Iterable[str] | None = None,
    bc: Any = "auto",
    solver: Solver | None = None,
    dictionary: Any = None,
    protocol: str | None = None,
    train: Mapping[str, Any] | None = None,
    scales: Mapping[str, float | str] | str | None = None,
    seed: int = 0,
    time_unit: Any = None,
) -> Study:
    """Check every option and read every candidate, before any long work begins."""
    if protocol not in (None, "paper"):
        raise ValueError(f'protocol must be None or "paper", not {protocol!r}.')
    if solver is not None and not isinstance(solver, Solver):
        raise TypeError(f'solver= takes a Solver, such as Solver(scheme="etdrk4"), not {solver!r}.')
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    field = probe = boundary = None
    if data is not None:
        whole = check_field(data, time_unit=time_unit)
        field, probe, boundary = observed(whole, bc)
    elif train is not None:
        raise ValueError("train= names a part of the data, but no data was given.")
    given_scales, fitted = _scales(scales, field)
    inputs = None if field is None else training_part(train, field).whole_frames()
    reader = Reader(field, given_scales, inputs)
    candidates = list(candidates) if isinstance(candidates, Iterator) else candidates
    found, true_candidate = reader.candidates(candidates), reader.truth(truth)
    everyone = (*found, *([true_candidate] if true_candidate else []))
    if field is not None and (named := _named(everyone)) < set(field.variables):
        # A variable that no candidate names has no say in the seams, the noise or the coherence.
        trimmed = field.trimmed
        field, probe, boundary = observed(whole, bc, named)
        if field.trimmed != trimmed:
            found = Reader(field, given_scales, inputs).candidates(candidates)
    return Study(
        candidates=found,
        true_candidate=true_candidate,
        field=field,
        probe=probe,
        boundary=boundary,
        cells=_cells(by, field),
        training=Training() if field is None else training_part(train, field),
        solver=_solver(solver, protocol, field),
        dictionary=reader.dictionary(dictionary, everyone),
        paper=protocol == "paper",
        seed=int(seed),
        scales=given_scales,
        fitted=fitted,
    )


def observed(
    field: Field, bc: Any, about: Collection[str] | None = None
) -> tuple[Field, Probe, Boundary]:
    """The data with its boundary settled, and less the repeated endpoint of a periodic axis."""
    probe = Probe(field, about)
    boundary = resolve_boundary(bc, field.space, field.variables, probe)
    repeated = [dim for dim in field.space if boundary.periodic[dim] and probe.seams[dim].repeated]
    if repeated:
        field = field.without_last(repeated)
        probe = Probe(field, about)
    return field, probe, boundary


def _named(everyone: Iterable[Candidate]) -> set[str]:
    names = set()
    for candidate in everyone:
        if len(candidate.variables) > 1 and "all" in candidate.variables:
            raise FieldError("A field is called 'all', as a system's pooled rows are. Rename it.")
        names |= {*candidate.variables, *(candidate.equation.given if candidate.equation else ())}
    return names


def _cells(by: str | Iterable[str] | None, field: Field | None) -> Cells:
    cells = Cells.of(by, field)
    for dim, name in zip(cells.dims, cells.columns, strict=True):
        labels = pd.Series(cells.values(dim))
        if labels.isna().any() or labels.duplicated().any() or labels.astype(object).eq("").any():
            raise FieldError(
                f"The labels of {name!r} repeat or are missing, so its rows could not be told "
                f'apart. Number them with .drop_vars("{name}"), or pool them with by=().'
            )
        if name in COLUMNS:
            raise FieldError(
                f"The dim {name!r} has the name of one of the table's columns. Rename it with "
                f'.rename({{"{name}": ...}}), or make it the fields of a Dataset with '
                f'.to_dataset("{name}").'
            )
    return cells


def _solver(solver: Solver | None, protocol: str | None, field: Field | None) -> Solver:
    solver = solver or Solver()
    if field is None:
        return solver
    solver.check_size(tuple(field.data.sizes[dim] for dim in field.space))
    if protocol is None or solver.stated or len(field.times) < 2:
        return solver
    steps = np.diff(field.times)
    even = np.ptp(steps) <= 1e-6 * steps.mean()
    return replace(solver, scheme="etd1", dt=float(steps.mean() if even else steps.min()))


def _scales(
    scales: Mapping[str, float | str] | str | None, field: Field | None
) -> tuple[dict[str, float], frozenset[str]]:
    """The scales that are given, and the names of those that are to be fitted."""
    if scales is None:
        return {}, frozenset()
    if field is None:
        raise ValueError("scales= gives the equation's units in the data's, but there is no data.")
    names = {name: name for name in ("t", *field.space, *field.variables)}
    if scales == "fit":
        return {}, frozenset(names)
    if not isinstance(scales, Mapping):
        raise ValueError('scales= takes "fit" or a dict, such as {"x": 1e-7, "t": "fit"}.')
    aliases = {labels.name: dim for dim, labels in field.labels.items()} | {field.name: "u"}
    given: dict[str, float] = {}
    fitted = set()
    for key, value in scales.items():
        name = names.get(key) or aliases.get(key)
        if name is None:
            raise ValueError(f"scales= names {key!r}, but the data has only {', '.join(names)}.")
        if isinstance(value, str) and value == "fit":
            fitted.add(name)
        else:
            # A scale is given in its axis's own unit.
            unit = field.labels[name].scale if name in field.space else 1.0
            given[name] = _positive(key, value) * unit
    # One length serves every axis that has none of its own.
    for dim in field.space[1:]:
        if dim not in given and dim not in fitted:
            if field.space[0] in given:
                given[dim] = given[field.space[0]]
            elif field.space[0] in fitted:
                fitted.add(dim)
    return given, frozenset(fitted)


def _positive(key: str, scale: Any) -> float:
    """A scale is often taken from the data, as ``u.std()`` is, and so comes as an array."""
    number = np.asarray(scale)
    if number.ndim or number.dtype.kind not in "iuf" or not 0 < number < np.inf:
        raise ValueError(f'The scale of {key!r} must be a positive number or "fit": {scale!r}.')
    return float(number)
