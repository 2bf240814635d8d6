"""The noise that the user states with `noise=`, as a noise model per field and member."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xpdeval._text import listed
from xpdeval.fields.coordinates import TimeUnit
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field, check_field
from xpdeval.fields.probe import each_member
from xpdeval.numerics.noise.model import NoiseModel

_FORMS = (
    "noise= takes a standard deviation: a number that is 0 or more, a field, the name of a "
    "variable or coordinate, or a dict of these by field"
)
# The mean of 30 squared bars from three replicates is good to 18%.
_BARS_IN_A_BIN, _MOST_BINS = 30, 32
# The least variance, as a share of the mean: for bars that follow the value, and that scatter.
_LEAST_IF_SMOOTH, _LEAST_IF_SCATTERED = 0.01, 0.1
_POOLED_MEMBERS = 8
_BARS = "stated_error_bars"


def checked_with_noise(data: Any, noise: Any, time_unit: TimeUnit | None) -> Field:
    """As `check_field`, with the `stated_noise`. A variable that `noise` names is not a field."""
    bare = without_error_bars(data, noise)
    field = check_field(bare, time_unit=time_unit)
    models = {}
    for name, given in _by_field(noise, field.evolving, field.variables, field.name).items():
        if isinstance(given, str | xr.DataArray):
            own = bare if field.lone else bare[name]
            bars = _on_points_of(own, _named(data, given) if isinstance(given, str) else given)
            whole = bare.to_dataset(name="field") if field.lone else bare
            laid = check_field(whole.assign({_BARS: bars}), time_unit=time_unit).data[_BARS]
            pair = xr.Dataset({"value": field.data[name], "bar": laid.variable})
            models[name] = _from_bars(replace(field, data=pair), name)
        else:
            models[name] = _from_number(given)
    return replace(field, stated_noise=models)


def noise_of_samples(
    data: Any, noise: Any, values: Mapping[str, np.ndarray]
) -> dict[str, NoiseModel]:
    """The stated noise of scattered samples, whose `values` are in the order of `data`."""
    models, lone = {}, isinstance(data, xr.DataArray)
    for name, given in _by_field(noise, [*values], [*values], data.name if lone else None).items():
        if not isinstance(given, str | xr.DataArray):
            models[name] = _from_number(given)
            continue
        own = data if lone else data[name]
        bars = _on_points_of(own, _named(data, given) if isinstance(given, str) else given)
        if not (sample := _paired(values[name], bars.set_dims(own.sizes).values, name)).size:
            raise FieldError(f"noise= has no value at the points where {name} has one.")
        models[name] = _variance_function(*sample)
    return models


def _from_number(given: Any) -> NoiseModel:
    if (
        isinstance(given, numbers.Real)
        and not isinstance(given, bool)
        and 0 <= float(given) < math.inf
    ):
        return NoiseModel(float(given))
    shown = repr(given) if np.isscalar(given) else f"a {type(given).__name__}"
    raise ValueError(f"{_FORMS}; not {shown}.")


def without_error_bars(data: Any, noise: Any) -> Any:
    if not isinstance(data, xr.Dataset):
        return data
    given = noise.values() if isinstance(noise, Mapping) else [noise]
    names = [name for name in given if isinstance(name, str) and name in data.data_vars]
    if names and set(names) == set(data.data_vars):
        raise FieldError(f"noise= names {listed(names)}, which leaves no field to be scored.")
    return data.drop_vars(names)


def noise_for(other: xr.DataArray | xr.Dataset, noise: Any) -> Any:
    """What of `noise` holds for another experiment too: numbers, and the names that it has."""
    if isinstance(noise, Mapping):
        fields = noise if isinstance(other, xr.DataArray) else other.data_vars
        return {name: noise_for(other, each) for name, each in noise.items() if name in fields}
    if isinstance(noise, str):
        return noise if noise in _names(other) else None
    return None if isinstance(noise, xr.DataArray) else noise


def _by_field(
    noise: Any, evolving: Sequence[str], variables: Sequence[str], own_name: object
) -> dict[str, Any]:
    if not isinstance(noise, Mapping):
        # density_sd belongs to density alone.
        words = f"_{noise if isinstance(noise, str) else getattr(noise, 'name', '')}_"
        owners = [name for name in evolving if f"_{name}_" in words and f"_{name}_" != words]
        noise = dict.fromkeys([max(owners, key=len)] if owners else evolving, noise)
    found = {"u" if name == own_name else name: each for name, each in noise.items()}
    if unknown := [repr(name) for name in found if name not in variables]:
        raise FieldError(
            f"The keys of noise= must be fields ({', '.join(variables)}), not {listed(unknown)}."
        )
    return {name: each for name, each in found.items() if each is not None}


def _names(data: xr.DataArray | xr.Dataset) -> list[str]:
    held = data.variables if isinstance(data, xr.Dataset) else data.coords
    return [str(name) for name in held if name not in data.dims]


def _named(data: xr.DataArray | xr.Dataset, name: str) -> xr.DataArray:
    if name not in (names := _names(data)):
        choice = f"Choose from: {', '.join(names)}" if names else _FORMS
        raise FieldError(f"noise={name!r} is no variable or coordinate of the data. {choice}.")
    return data[name]


def _on_points_of(own: xr.DataArray, bars: xr.DataArray) -> xr.Variable:
    if bars.dtype.kind not in "iuf":
        raise FieldError(f"{_FORMS}; not values of type {bars.dtype}.")
    if extra := [str(dim) for dim in bars.dims if dim not in own.dims]:
        raise FieldError(f"noise= varies along {listed(extra)}, and its field does not.")
    for dim in bars.dims:
        if dim in bars.indexes and dim in own.indexes:
            places = bars.indexes[dim].equals(own.indexes[dim])
            if not places and own.indexes[dim].isin(bars.indexes[dim]).all():
                bars, places = bars.sel({dim: own.indexes[dim]}), True
        else:
            places = bars.sizes[dim] == own.sizes[dim]
        if not places:
            raise FieldError(
                f"noise= lies on other points of {dim} than the data. Put it on the data's with "
                ".interp_like(data)."
            )
    return bars.variable


def _from_bars(pair: Field, name: str) -> NoiseModel:
    models: list[NoiseModel | None] = []
    pooled: list[np.ndarray] = []
    for member in each_member(pair):
        sample = _paired(member.values["value"].ravel(), member.values["bar"].ravel(), name)
        models.append(_variance_function(*sample) if sample.size else None)
        pooled += [sample] if sample.size and len(pooled) < _POOLED_MEMBERS else []
    if not pooled:
        raise FieldError(f"noise= has no value at the points where {name} has one.")
    usual = _variance_function(*np.concatenate(pooled, axis=1))
    if all(model is None or math.isclose(model.level, usual.level) for model in models):
        return usual
    return NoiseModel.of_members([usual if model is None else model for model in models])


def _paired(values: np.ndarray, bars: np.ndarray, name: str) -> np.ndarray:
    """The heights and the variances of the values that have a bar."""
    if (bars < 0).any():
        raise FieldError(f"noise= is negative for {name}, but is a standard deviation.")
    known = ~np.isnan(values + bars)
    heights = np.abs(values) if np.iscomplexobj(values) else values
    return np.stack([heights[known], bars[known] ** 2])


def _variance_function(heights: np.ndarray, variances: np.ndarray) -> NoiseModel:
    """The mean variance in bins of the value: bars from a few replicates are noisy themselves."""
    mean, bins = float(variances.mean()), min(len(heights) // _BARS_IN_A_BIN, _MOST_BINS)
    if bins < 2 or np.ptp(variances) <= 1e-9 * mean:
        return NoiseModel(math.sqrt(mean))
    edges = np.unique(np.quantile(heights, np.arange(1, bins) / bins))
    # Values that tie on an edge, as an empty background's do, lie between two bins.
    places = np.searchsorted(edges, heights, "left") + np.searchsorted(edges, heights, "right")
    ties = np.bincount(places)[places] >= _BARS_IN_A_BIN
    _, places = np.unique(np.where(ties, places, places // 2 * 2), return_inverse=True)
    levels, shares = (
        np.bincount(places, each) / np.bincount(places) for each in (heights, variances / mean)
    )
    scatter = min(float(np.std(variances / mean - shares[places])), 1.0)
    shares = np.maximum(shares, max(_LEAST_IF_SMOOTH, _LEAST_IF_SCATTERED * scatter))
    fitted = np.interp(heights, levels, shares)
    growth = tuple(levels.tolist()), tuple((shares / fitted.mean()).tolist())
    unevenness = float(np.mean(fitted**2) / fitted.mean() ** 2)
    return NoiseModel(math.sqrt(mean), growth=growth, unevenness=unevenness)
