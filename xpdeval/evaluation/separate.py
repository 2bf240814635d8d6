"""Runs that share no grid, each in a setting of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from xpdeval.evaluation.setting import Setting
from xpdeval.fields.errors import FieldError
from xpdeval.fields.several import SeparateRuns
from xpdeval.study.options import Options
from xpdeval.study.training import AllTraining, NoTraining

Labels = tuple[Any, ...]
Prepared = TypeVar("Prepared")


def settings_of(runs: SeparateRuns, **options: Any) -> dict[Labels, Setting]:
    """Of each run that has anything to score, given the options for all of them."""
    settings = {}
    for key in runs.fields:
        setting, trained = prepared_run(runs, key, options, Setting)
        if not trained:
            settings[key] = setting
    if not settings:
        raise AllTraining
    return settings


def prepared_run(
    runs: SeparateRuns,
    key: Labels,
    options: Mapping[str, Any],
    prepare: Callable[..., Prepared],
) -> tuple[Prepared, bool | None]:
    """From the run's own part of the options; and whether all of it is trained on, or none."""
    data, by = runs.fields[key], Options(by=options.get("by")).by
    own = {**options, "by": by and tuple(dim for dim in by if dim not in runs.dims)}
    try:
        for name in {"start", "noise"} & set(options):
            own[name] = part_for(_listed(options[name], name, runs, key), runs, key)
        try:
            return prepare(
                data, **own | {"train": _training(options.get("train"), runs, key)}
            ), None
        except (AllTraining, NoTraining) as whole:
            return prepare(data, **own | {"train": None}), isinstance(whole, AllTraining)
    except FieldError as error:
        error.args = (f"In run {', '.join(map(str, key))}: {error}",)
        raise


def part_for(given: Any, runs: SeparateRuns, key: Labels) -> Any:
    """With every field in it cut to one run's labels and points."""
    if isinstance(given, dict):
        return {name: part_for(part, runs, key) for name, part in given.items()}
    if isinstance(given, list):
        return [part_for(part, runs, key) for part in given]
    if not isinstance(given, xr.DataArray | xr.Dataset):
        return given
    labels = {dim: label for dim, label in zip(runs.dims, key, strict=True) if dim in given.dims}
    try:
        given = given.sel(labels, drop=True)
    except (KeyError, IndexError):
        raise FieldError(f"A field that was passed has nothing for the run {labels}.") from None
    points = runs.fields[key].indexes.items()
    return given.sel(
        {d: own for d, own in points if d in given.indexes and own.isin(given.indexes[d]).all()}
    )


def _listed(given: Any, name: str, runs: SeparateRuns, key: Labels) -> Any:
    if not isinstance(given, list | tuple):
        return given
    if len(given) != len(runs.fields):
        raise ValueError(f"{name}= lists {len(given)} items, for {len(runs.fields)} runs.")
    return given[list(runs.fields).index(key)]


def _training(train: Any, runs: SeparateRuns, key: Labels) -> Any:
    if not isinstance(train, Mapping) or not set(train) & set(runs.dims):
        return train
    for place, dim in enumerate(runs.dims):
        labels = np.array(list(dict.fromkeys(each[place] for each in runs.fields)))
        try:
            chosen = xr.DataArray(labels, {dim: labels}).sel({dim: train.get(dim, slice(None))})
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"train= names a {dim} that the data lacks: {train[dim]!r}.") from None
        if key[place] not in np.atleast_1d(chosen):
            raise NoTraining
    if rest := {dim: part for dim, part in train.items() if dim not in runs.dims}:
        return rest
    raise AllTraining
