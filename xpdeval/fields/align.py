"""Lining a predicted field up with the reference, point for point."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval.fields.coordinates import Labels, canonical_name, is_calendar
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field, assemble
from xpdeval.fields.tidy import Data, as_dataset, named_axes, readable
from xpdeval.fields.units import converted, units_of


def align(
    prediction: xr.DataArray | xr.Dataset, reference: Field, inputs: np.ndarray | None = None
) -> Field:
    """The prediction on the reference's coordinates, holding some or all of its variables.

    Coordinates must agree up to rounding; a dim without one is taken in the order of the user's
    reference. Members are matched by label, and a prediction that lacks an ensemble dim stands
    for every member along it. Stated units are converted to the reference's. Nothing is
    interpolated or dropped. `inputs` flags the frames that are not scored: a prediction may lack
    them, and then has the reference's.
    """
    try:
        data, names = named_axes(in_units_of(_named_variables(prediction, reference), reference))
    except FieldError as error:
        raise FieldError(f"In the prediction: {error}") from None
    if set(names) != set(reference.labels):
        raise FieldError(
            f"The prediction has the axes ({', '.join(names)}) "
            f"and the reference ({', '.join(reference.labels)})."
        )
    data = _matched_members(data, reference)
    field = assemble(data, {dim: _labels(data, dim, reference) for dim in names})
    for dim in field.space:
        if _has_extra_endpoint(field, reference, dim):
            field = field.without_last([dim])
        _require_same_points(field, reference, dim)
    frames = _frames(field, reference, inputs)
    sizes = {dim: reference.data.sizes[dim] for dim in reference.dims} | {"t": len(field.times)}
    variables = {
        name: field.data.variables[name].set_dims(sizes)
        for name in reference.variables
        if name in field.variables
    }
    if (lacking := frames < 0).any():
        order = np.where(lacking, len(field.times) + np.cumsum(lacking) - 1, frames)
        for name, own in variables.items():
            known = reference.data.variables[name].isel(t=lacking)
            variables[name] = xr.Variable.concat([own, known], "t").isel(t=order)
    aligned = reference.data.coords.to_dataset().assign(variables)
    return replace(reference, data=aligned, evolving=field.evolving, stated_noise={})


def in_units_of(data: Data, reference: Field) -> Data:
    """With its axes and fields in the units that the user's reference states, and its letters."""
    what, data = "{name} is in {{}} here and in {{}} in the data", reference.lettered(data)
    for name, coordinate in list(data.coords.variables.items()):
        if (axis := canonical_name(name)) and axis in reference.labels:
            wanted = reference.labels[axis].units or units_of(reference.data[axis])
            if axis == "t" and reference.clock:
                wanted = str(reference.clock.unit)
            if units_of(coordinate) != wanted:
                moved = converted(coordinate, wanted, what.format(name=name), axis)
                data = cast(Data, data.assign_coords({name: moved}))

    def values(array: xr.DataArray, name: object) -> xr.DataArray:
        wanted = units_of(reference.data[name]) if name in reference.variables else ""
        if not wanted or units_of(array) in ("", wanted):
            return array
        moved = converted(readable(array.variable), wanted, what.format(name=name), None)
        return array.copy(data=moved.data).assign_attrs(units=wanted)

    if isinstance(data, xr.Dataset):
        return cast(Data, data.assign({n: values(a, n) for n, a in data.data_vars.items()}))
    lone = data.name not in reference.variables and len(reference.evolving) == 1
    return cast(Data, values(data, reference.evolving[0] if lone else data.name))


def _frames(field: Field, reference: Field, inputs: np.ndarray | None) -> np.ndarray:
    """For each of the reference's frames, which of the prediction's it is, or -1."""
    slack = field.labels["t"].slack + reference.labels["t"].slack
    frames = pd.Index(field.times).get_indexer(reference.times, method="nearest", tolerance=slack)
    lacking = frames < 0
    if not lacking.any() or (~lacking).sum() != len(field.times):
        _require_same_points(field, reference, "t")
        return np.arange(len(frames))
    if inputs is None or not inputs[lacking].all():
        raise FieldError(
            f"The grids differ along {reference.labels['t'].name!r}: the prediction has "
            f"{_extent(field.times)}, and the reference {_extent(reference.times)}. If the other "
            "frames were its inputs, name them with train={'t': ...}. Otherwise cut the reference "
            "to these times with .sel(...), or interpolate the prediction with .interp(...)."
        )
    return frames


def _named_variables(prediction: xr.DataArray | xr.Dataset, reference: Field) -> xr.Dataset:
    data = as_dataset(prediction)
    if isinstance(prediction, xr.DataArray):
        offered = {str(prediction.name): "u"}
    else:
        offered = {str(name): str(name) for name in data.data_vars}
    wanted = {name: name for name in reference.variables}
    if reference.lone and reference.name in offered:
        wanted = {str(reference.name): "u"}
    pairs = {offered[name]: own for name, own in wanted.items() if name in offered}
    if not pairs and len(offered) == len(reference.evolving) == 1:
        pairs = {next(iter(offered.values())): reference.evolving[0]}
    if not pairs:
        raise FieldError(
            f"it holds {', '.join(offered)}, but the reference's fields are "
            f"{', '.join(reference.variables)}. Say which is which with .rename(...)."
        )
    return data[list(pairs)].rename(pairs)


def _matched_members(data: xr.Dataset, reference: Field) -> xr.Dataset:
    for dim in [d for d in data.dims if d not in reference.dims]:
        if data.sizes[dim] > 1:
            raise FieldError(
                f"The prediction has a dim {dim!r} that the reference "
                f"({', '.join(reference.dims)}) lacks. Rename it, select one entry, "
                "or pass each entry as a candidate of its own."
            )
        data = data.squeeze(dim, drop=True)
    for dim in [d for d in reference.ensemble if d in data.dims]:
        size, wanted = data.sizes[dim], reference.data.sizes[dim]
        if size != wanted:
            raise FieldError(
                f"The prediction has {size} members along {dim!r} and the reference {wanted}. "
                "Select the same members in both with .sel(...)."
            )
        if dim in data.indexes and dim in reference.data.indexes:
            ours, theirs = data.indexes[dim], reference.data.indexes[dim]
            if ours.dtype.kind == theirs.dtype.kind == "f":
                ours, theirs = ours.astype("float32"), theirs.astype("float32")
            if ours.equals(theirs):
                continue
            if not ours.is_unique or (order := ours.get_indexer(theirs)).min() < 0:
                raise FieldError(
                    f"The members along {dim!r} are {list(ours[:4])} in the prediction and "
                    f"{list(theirs[:4])} in the reference. Label them alike with .assign_coords."
                )
            data = data.isel({dim: order})
    return data


def _labels(data: xr.Dataset, dim: str, reference: Field) -> Labels:
    theirs = reference.labels[dim]
    if dim in data.coords:
        values = data.variables[dim].values
        if is_calendar(values) and dim == "t" and reference.clock is None:
            raise FieldError(
                "The prediction's times are dates or durations and the reference's are numbers. "
                "Label them alike with .assign_coords."
            )
        ours = Labels.of(theirs.name, values, reference.clock if is_calendar(values) else None)
        return ours.scaled(theirs.units, theirs.scale)
    size = data.sizes[dim]
    if size == len(theirs.points):
        return theirs
    if size == reference.data.sizes[dim]:
        return Labels.of(theirs.name, reference.points(dim))
    raise FieldError(
        f"The prediction has {size} points along {theirs.name!r} and no coordinate; the reference "
        f"has {len(theirs.points)}. Give it one with .assign_coords, then interpolate with .interp."
    )


def _has_extra_endpoint(field: Field, reference: Field, dim: str) -> bool:
    """Whether the prediction closes a period that the reference leaves open."""
    ours, theirs = field.points(dim), reference.points(dim)
    if len(ours) != len(theirs) + 1:
        return False
    if dim in reference.trimmed:
        return True
    step = theirs[-1] - theirs[-2]
    if abs(ours[-1] - theirs[-1] - step) > field.labels[dim].slack + reference.labels[dim].slack:
        return False
    for name in field.variables:
        values = field.data.variables[name]
        first, last = values[{dim: 0}], values[{dim: -1}]
        size = abs(values).where(np.isfinite(values), 0).max()
        close = abs(first - last) <= 1e-6 * size + 1e-5 * abs(last)
        if not (close | (first == last) | (first.isnull() & last.isnull())).all():
            return False
    return True


def _require_same_points(field: Field, reference: Field, dim: str) -> None:
    ours, theirs = field.points(dim), reference.points(dim)
    slack = field.labels[dim].slack + reference.labels[dim].slack
    if len(ours) == len(theirs) and np.abs(ours - theirs).max() <= slack:
        return
    name = reference.labels[dim].name
    advice = f"Interpolate it first: prediction.interp({name}=reference.{name}, method='cubic')"
    if ours[0] > theirs[0] + slack or ours[-1] < theirs[-1] - slack:
        low, high = max(ours[0], theirs[0]), min(ours[-1], theirs[-1])
        advice += f", with the reference cut to the range that both cover ({low:.6g} to {high:.6g})"
    raise FieldError(
        f"The grids differ along {name!r}: the prediction has {_extent(ours)}, "
        f"and the reference {_extent(theirs)}. {advice}."
    )


def _extent(points: np.ndarray) -> str:
    return f"{len(points)} points from {points[0]:.6g} to {points[-1]:.6g}"
