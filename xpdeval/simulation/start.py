"""The start, the times and the given fields that `simulate` was called with, checked."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.fields.coordinates import (
    Calendar,
    TimeUnit,
    as_labels,
    canonical_name,
    evened,
    is_calendar,
)
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field
from xpdeval.fields.tidy import as_dataset
from xpdeval.fields.units import converted, units_of

Given = xr.Dataset | xr.DataArray | Mapping[str, xr.DataArray]

# Times or points this close, as a share of their spacing, are the same.
_SLACK = 1e-3


def with_given(u0: xr.DataArray | xr.Dataset, given: Given) -> xr.Dataset:
    """One dataset of the start and the given fields, which must share the start's points."""
    if isinstance(given, xr.DataArray):
        if given.name is None:
            raise FieldError("The given field has no name. Pass given={'f': field}.")
        given = {str(given.name): given}
    data = as_dataset(u0)
    units = {name: units_of(coordinate) for name, coordinate in data.coords.items()}
    for name, array in given.items():
        if not isinstance(array, xr.DataArray):
            raise FieldError(
                f"The given field {name!r} must be a DataArray, not {type(array).__name__}. "
                "For a constant, pass params= to Equation."
            )
        for dim in map(str, array.dims):
            if unit := units.get(dim):
                what = f"{dim} is in {{}} in the given field {name!r} and in {{}} in the start"
                points = converted(array[dim].variable, unit, what, canonical_name(dim))
                array = array.assign_coords({dim: points}) if dim in array.coords else array
            if canonical_name(dim) == "t" and dim not in data.dims:
                data = _timeless(data)
            if dim in data.dims:
                array = _on_points(array, str(name), dim, data)
        data = data.assign({name: array.reset_coords(drop=True)})
    return data


def output_labels(t: Any) -> np.ndarray:
    """The times as an array of numbers, dates or durations."""
    labels = as_labels(t)
    if labels.dtype.kind in "OU":
        labels = _typed(labels)
    if (
        labels.ndim != 1
        or not labels.size
        or not (labels.dtype.kind in "iuf" or is_calendar(labels))
    ):
        raise ValueError(
            "t must list the times to report, the first being the start's: for instance "
            "t=np.linspace(0, 10, 101)."
        )
    return labels


def output_times(labels: np.ndarray, field: Field, time_unit: TimeUnit | None) -> np.ndarray:
    """The times as numbers, on the scale of the field's own."""
    if is_calendar(labels) and field.clock is None and len(field.times) == 1:
        times = Calendar.of(labels, time_unit).count(labels)
    else:
        times = field.to_times(labels)
    if not np.isfinite(times).all() or (np.diff(times) <= 0).any():
        raise ValueError("The times in t must be finite and increase. Sort them and drop repeats.")
    return evened(labels) if labels.dtype == np.float32 else times


def starting_frame(field: Field, t0: float) -> int:
    """The frame of the field at the first time."""
    frame = int(np.abs(field.times - t0).argmin())
    if abs(field.times[frame] - t0) > _SLACK * np.diff(field.times).min():
        raise FieldError(
            f"u0 has {len(field.times)} frames, and none is at the first time in t. "
            "Choose the start with u0.isel(t=0), or begin t at one of the frames."
        )
    return frame


def check_covers(known: np.ndarray, times: np.ndarray, what: str) -> None:
    slack = _SLACK * np.diff(known).min()
    if times[0] < known[0] - slack or times[-1] > known[-1] + slack:
        raise FieldError(
            f"The data for {what} covers t = {known[0]:g} to {known[-1]:g}, but the run needs "
            f"{times[0]:g} to {times[-1]:g}. Give more frames, or shorten t."
        )


def _timeless(data: xr.Dataset) -> xr.Dataset:
    """The start without the label of its one time, which would clash with a given field's."""
    single = [d for d in data.dims if canonical_name(d) == "t" and data.sizes[d] == 1]
    data = data.squeeze(single, drop=True)
    return data.drop_vars(
        [n for n, c in data.coords.items() if canonical_name(n) == "t" and not c.ndim]
    )


def _on_points(array: xr.DataArray, name: str, dim: str, data: xr.Dataset) -> xr.DataArray:
    own, wanted = array[dim].values, data[dim].values
    if len(own) == len(wanted):
        if dim not in array.coords or dim not in data.coords:
            return array
        order = np.argsort(own)[np.argsort(np.argsort(wanted))]
        if np.array_equal(own[order], wanted) or (
            own.dtype.kind in "iuf"
            and wanted.dtype.kind in "iuf"
            and np.abs(own[order] - wanted).max() <= _SLACK * np.ptp(wanted) / len(wanted)
        ):
            in_order = (np.diff(order) > 0).all()
            return (array if in_order else array.isel({dim: order})).drop_vars(dim)
    raise FieldError(
        f"The given field {name!r} is not on the start's points along {dim}. "
        f"Put it there with .interp({dim}=u0.{dim})."
    )


def _typed(labels: np.ndarray) -> np.ndarray:
    """Python's dates and durations, and dates as text, as NumPy's."""
    if labels.size and hasattr(labels.flat[0], "total_seconds"):
        return labels.astype("timedelta64[ns]")
    for dtype in (float, "datetime64[ns]"):
        try:
            return labels if hasattr(labels.flat[0], "calendar") else labels.astype(dtype)
        except (TypeError, ValueError, IndexError):
            continue
    return labels
