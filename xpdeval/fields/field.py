"""A field whose axes have been checked, in the one layout that the rest of the package reads."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval.equation.names import Axes
from xpdeval.equation.parsing.scope import axes_of
from xpdeval.fields.coordinates import (
    SPACE,
    Calendar,
    Labels,
    TimeUnit,
    as_labels,
    canonical_name,
    instant,
    is_calendar,
    unit_ratio,
)
from xpdeval.fields.errors import FieldError
from xpdeval.fields.tidy import Data, as_dataset, named_axes, tidy_variable, with_parameters
from xpdeval.fields.units import conversion, units_of
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.numerics.window import Window


@dataclass(frozen=True, eq=False)
class Field:
    """Data on dims (*ensemble, t, *space), with increasing float coordinates.

    `data` keeps the dtype it came with; windows are float64 or complex128. `evolving` names the
    variables that had every axis of their own, as opposed to those that were broadcast.
    `left_out` says of each variable that is not on the grid where it lies.
    """

    data: xr.Dataset
    ensemble: tuple[str, ...]
    space: tuple[str, ...]
    evolving: tuple[str, ...]
    labels: Mapping[str, Labels]
    lone: bool = False
    name: str | None = None
    clock: Calendar | None = None
    trimmed: tuple[str, ...] = ()
    left_out: tuple[tuple[str, str], ...] = ()
    stated_noise: Mapping[str, NoiseModel] = dataclasses.field(default_factory=dict)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return tuple(str(name) for name in self.data.data_vars)

    @property
    def dims(self) -> tuple[str, ...]:
        return (*self.ensemble, "t", *self.space)

    @cached_property
    def space_names(self) -> tuple[str, ...]:
        """The space dims as equations name them: r, where `space` has x."""
        names = ((dim, self.labels[dim].name) for dim in self.space)
        return tuple(dim if canonical_name(name) else name for dim, name in names)

    @cached_property
    def axes(self) -> Axes:
        return axes_of(self.space_names)

    def lettered(self, other: Data) -> Data:
        """Other data, with our letter for each axis that it names as the user's data does."""
        pairs = zip(self.space_names, self.space, strict=True)
        letters = {name: dim for name, dim in pairs if name != dim and name in other.dims}
        return cast(Data, other.rename(letters)) if letters else other

    @cached_property
    def ensemble_shape(self) -> tuple[int, ...]:
        return tuple(self.data.sizes[dim] for dim in self.ensemble)

    @cached_property
    def n_members(self) -> int:
        return math.prod(self.ensemble_shape)

    @cached_property
    def times(self) -> np.ndarray:
        return self.points("t")

    @cached_property
    def chunked(self) -> bool:
        return any(self.data.variables[name].chunks is not None for name in self.variables)

    @property
    def time_unit(self) -> TimeUnit | None:
        """What dates or durations are counted in; None if the times are numbers."""
        return self.clock.unit if self.clock else None

    def points(self, dim: str) -> np.ndarray:
        return np.asarray(self.data.variables[dim].values)

    def cell_centred(self, dim: str) -> bool:
        return self.data.variables[dim].attrs.get("cell_centred", 0) in (1, "1", "true", "True")

    def grid(self, periodic: Mapping[str, bool]) -> Grid:
        return Grid(
            tuple(Axis(d, self.points(d), periodic[d], self.cell_centred(d)) for d in self.space)
        )

    def to_times(self, labels: Any) -> np.ndarray:
        """Times as the user gives them (numbers, dates or durations) on the scale of `times`."""
        values, own = np.atleast_1d(as_labels(labels)), self.labels["t"].values.dtype
        if values.dtype.kind in "OU" and own.kind == "M":
            zone = self.data.variables["t"].attrs.get("time_zone")
            values = np.array([instant(label, zone) for label in values])
        elif values.dtype.kind in "OU" and own.kind == "m":
            values = pd.to_timedelta(values.tolist()).to_numpy()
        if not is_calendar(values):
            return values.astype(float)
        if self.clock is None:
            raise FieldError("The data's time axis holds numbers, so give times as numbers too.")
        return self.clock.count(values)

    def window(
        self, members: slice = slice(None), frames: slice | np.ndarray = slice(None)
    ) -> Window:
        """Load these members, counted through the flattened ensemble, and frames."""
        arrays = self.arrays(members, frames)
        if self.chunked:
            import dask

            (arrays,) = dask.compute(arrays)
        kinds = {name: complex if a.dtype.kind == "c" else float for name, a in arrays.items()}
        values = {name: np.asarray(array, kinds[name]) for name, array in arrays.items()}
        return Window(self.times[frames], values)

    def arrays(
        self, members: slice = slice(None), frames: slice | np.ndarray = slice(None)
    ) -> dict[str, Any]:
        """What `window` would load, as (member, frame, *space) arrays: still lazy, and not cast."""

        def flattened(whole: Any) -> Any:
            if len(self.ensemble) < 2:
                return whole[members if self.ensemble else None][:, frames]
            places = np.unravel_index(range(self.n_members)[members], self.ensemble_shape)
            return np.stack([whole[place][frames] for place in zip(*places, strict=True)])

        return {name: flattened(self.data.variables[name].data) for name in self.variables}

    def without_last(self, dims: Iterable[str]) -> Field:
        """The field less the last point of these periodic dims, which repeats their first."""
        new = tuple(dim for dim in dims if dim not in self.trimmed)
        if not new:
            return self
        data = self.data.isel({dim: slice(-1) for dim in new})
        return replace(self, data=data, trimmed=self.trimmed + new)

    def restore(self, dataset: xr.Dataset) -> xr.DataArray | xr.Dataset:
        """A result on this field's grid, at any times, labelled as the user's data was."""
        for dim in self.trimmed:
            if dim in dataset.dims:
                dataset = dataset.isel({dim: np.r_[: dataset.sizes[dim], 0]})
        for dim, labels in self.labels.items():
            if dim in dataset.dims:
                dataset = self._relabelled(dataset, dim, labels)
        members = {dim for dim in self.ensemble if dataset.sizes.get(dim) == self.data.sizes[dim]}
        coords = self.data.coords.variables.items()
        extra = {n: c for n, c in coords if n not in dataset.variables and set(c.dims) <= members}
        dataset = dataset.assign_coords(extra).copy()
        for name in set(dataset.data_vars) & set(self.variables):
            dataset[name].attrs = {**self.data[name].attrs, **dataset[name].attrs}
        dataset = dataset.rename(
            {d: own.name for d, own in self.labels.items() if d != own.name and d in dataset.dims}
        )
        if self.lone and list(dataset.data_vars) == ["u"]:
            return dataset["u"].assign_attrs(dataset.attrs).rename(self.name)
        return dataset.assign_attrs({**self.data.attrs, **dataset.attrs})

    def _relabelled(self, dataset: xr.Dataset, dim: str, labels: Labels) -> xr.Dataset:
        values = labels.values
        if dim == "t" and "t" in dataset.coords and not np.array_equal(dataset.t, labels.points):
            values = dataset.t.values
            values = self.clock.label(values) if self.clock else values
        elif dataset.sizes[dim] != len(values):
            return dataset
        elif isinstance(labels.order, np.ndarray):
            dataset = dataset.isel({dim: np.argsort(labels.order)})
        else:
            dataset = dataset.isel({dim: labels.order})
        attrs = self.data[dim].attrs | ({"units": labels.units} if labels.scale != 1 else {})
        # The boundary that the data's file stated need not be that of a run made from it.
        attrs.pop("periodic_points", None)
        return dataset.assign_coords({dim: (dim, values, attrs)})


def check_field(
    obj: xr.DataArray | xr.Dataset,
    *,
    time_unit: TimeUnit | None = None,
    start: bool = False,
    one_length: bool = True,
) -> Field:
    """Check labelled data and bring it to the layout of `Field`, without reading real values.

    `time_unit` is the equation's unit of time, needed when the time axis holds dates or
    durations. With `start`, a state that has no time dim becomes a single frame. With
    `one_length`, every space axis is counted in the unit of the first that states one.

    >>> u = xr.DataArray(np.zeros((3, 2)), coords={"x": [2, 1, 0], "time": [0, 0.5]})
    >>> field = check_field(u)
    >>> field.dims, field.points("x").tolist()
    (('t', 'x'), [0.0, 1.0, 2.0])
    """
    data, names = named_axes(with_parameters(as_dataset(obj)), start=start)
    for dim, name in names.items():
        if dim not in data.coords:
            raise FieldError(
                f"The dim {name!r} has no coordinate, so its spacing is unknown. "
                f"Give it one with .assign_coords({name}=...)."
            )
    times = data.variables["t"]
    clock = None
    if is_calendar(times.values):
        unit = times.attrs.get("time_unit") if time_unit is None else time_unit
        clock = Calendar.of(times.values, unit)
    elif time_unit is not None and unit_ratio(units_of(times), time_unit) != 1:
        raise FieldError(
            f"The times are numbers in {times.attrs['units']}, not in time_unit={time_unit!r}. "
            "Pass time_unit= to open_field, which converts them, or use scales={'t': ...}."
        )
    labels = {
        dim: Labels.of(name, data.variables[dim].values, clock if dim == "t" else None)
        for dim, name in names.items()
    }
    field = assemble(data, _in_one_length(labels, data) if one_length else labels, start=start)
    lone = isinstance(obj, xr.DataArray)
    own_name = str(obj.name) if lone and obj.name is not None else None
    return replace(field, lone=lone, name=own_name, clock=clock)


def _in_one_length(labels: Mapping[str, Labels], data: xr.Dataset) -> dict[str, Labels]:
    """A Laplacian adds derivatives along the space axes, so they need one unit."""
    stated = {dim: unit for dim in labels if dim != "t" and (unit := units_of(data[dim]))}
    scaled = dict(labels)
    for dim, unit in stated.items():
        first = next(iter(stated))
        if (found := conversion(unit, stated[first], dim)) is None or found[1]:
            raise FieldError(
                f"{labels[first].name} is in {stated[first]!r} and {labels[dim].name} in {unit!r}, "
                "and one cannot be converted to the other. Give the space axes one unit or, if the "
                f"equation takes the numbers as they are: del data[{labels[dim].name!r}]"
                ".attrs['units']."
            )
        scaled[dim] = labels[dim].scaled(unit, found[0])
    return scaled


def assemble(data: xr.Dataset, labels: Mapping[str, Labels], *, start: bool = False) -> Field:
    """Sort, order and broadcast a dataset whose axes have their canonical names."""
    space = tuple(dim for dim in SPACE if dim in labels)
    axes = {*space} if start else {"t", *space}
    evolving = [name for name, array in data.data_vars.items() if axes <= set(array.dims)]
    if not evolving:
        places = "; ".join(_place(data, name) for name in data.data_vars)
        raise FieldError(
            f"No variable has all of the dims {', '.join(labels)}: {places}. "
            "Put the fields on one grid with .interp(...)."
        )
    owners = [a for n, a in data.data_vars.items() if n in evolving or (start and _fits(a, space))]
    ensemble = tuple(dict.fromkeys(str(d) for a in owners for d in a.dims if d not in labels))
    sizes = {dim: data.sizes[dim] for dim in (*ensemble, "t", *space)}
    order = {dim: own.order for dim, own in labels.items()}
    variables = {
        name: tidy_variable(data.variables[name], order, sizes)
        for name, array in data.data_vars.items()
        if set(array.dims) <= set(sizes)
    }
    left_out = tuple((str(n), _place(data, n)) for n in data.data_vars if n not in variables)
    if start and left_out:
        raise FieldError(off_grid(left_out[0][1], space))
    axis_coordinates = {
        dim: xr.Variable(dim, own.points, data[dim].attrs) for dim, own in labels.items()
    }
    for dim in (dim for dim in space if labels[dim].scale != 1):
        axis_coordinates[dim].attrs["units"] = next(filter(None, (labels[d].units for d in space)))
    others = [name for name, c in data.coords.items() if not set(c.dims) <= set(ensemble)]
    tidy = data.coords.to_dataset().drop_vars(others).assign_coords(axis_coordinates)
    tidy = tidy.assign(variables).assign_attrs(data.attrs)
    return Field(tidy, ensemble, space, tuple(map(str, evolving)), labels, left_out=left_out)


def _fits(array: xr.DataArray, space: tuple[str, ...]) -> bool:
    """False on a staggered grid, where a dim such as xf or x_face stands in place of x."""
    lacking = [axis for axis in space if axis not in array.dims]
    return not any(
        re.fullmatch(rf"(?i){axis}(_\w+|[a-z]?\d?)", str(dim))
        for axis in lacking
        for dim in array.dims
    )


def _place(data: xr.Dataset, name: Hashable) -> str:
    return f"{name} lies on ({', '.join(map(str, data[name].dims))})"


def off_grid(place: str, space: tuple[str, ...]) -> str:
    return (
        f"{place}, and the other fields on {', '.join(space)}. If the grid is staggered, put them "
        "on the same points with .interp(...)."
    )
