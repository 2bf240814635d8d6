"""Applying a function to every frame of a user's field, whatever its dims are called."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from xpdeval.fields.coordinates import TimeUnit, as_labels, canonical_name, is_calendar
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import check_field
from xpdeval.fields.probe import Probe
from xpdeval.fields.tidy import as_dataset, named_axes
from xpdeval.numerics.grid import Axis

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)


def axis_names(obj: xr.DataArray | xr.Dataset) -> dict[str, str]:
    """The user's dim for each of t, x, y and z that the field has."""
    _, names = named_axes(as_dataset(obj), start=True)
    return {axis: dim for axis, dim in names.items() if dim in obj.dims}


def space_dims(obj: xr.DataArray | xr.Dataset) -> list[str]:
    return [dim for axis, dim in axis_names(obj).items() if axis != "t"]


def even_step(obj: xr.DataArray | xr.Dataset, dim: str) -> float:
    """Negative on an axis that descends."""
    points = obj[dim].to_numpy().astype(float)
    sign = np.sign(points[-1] - points[0])
    axis = Axis(dim, sign * points, periodic=False)
    if not axis.uniform:
        raise FieldError(f"{dim} is not evenly spaced. Use regrid to put it on an even grid first.")
    return sign * axis.step


def probed(obj: xr.DataArray | xr.Dataset, time_unit: TimeUnit | None = None) -> Probe:
    """For work that needs no equation: dates count seconds, and a lone state is one frame."""
    times = [c for name, c in obj.coords.items() if canonical_name(name) == "t"]
    if time_unit is None and any(is_calendar(as_labels(c)) for c in times):
        time_unit = times[0].attrs.get("time_unit", "s")
    start = "t" not in axis_names(obj)
    return Probe(check_field(obj, time_unit=time_unit, start=start, one_length=False))


def each_field(
    obj: Labelled, dims: Sequence[str], change: Callable[[xr.DataArray], xr.DataArray]
) -> Labelled:
    """Change the numeric variables that have all of `dims`, and keep the others."""
    if isinstance(obj, xr.DataArray):
        return change(obj)
    chosen = (a for a in obj.data_vars.values() if set(dims) <= set(a.dims))
    return obj.assign({a.name: change(a) for a in chosen if a.dtype.kind in "biufc"})


def each_frame(
    array: xr.DataArray,
    dims: Sequence[str],
    function: Callable[..., np.ndarray],
    *per_frame: xr.DataArray,
) -> xr.DataArray:
    """`function` of a copy of each frame on `dims`, in double precision with NaN if missing."""
    working = np.result_type(array.dtype, float)
    stored = np.result_type(array.dtype, np.float32)

    def apply(frame: np.ndarray, *others: Any) -> np.ndarray:
        frame = np.where(np.isfinite(frame), frame, np.nan).astype(working)
        return (frame if np.isnan(frame).all() else function(frame, *others)).astype(stored)

    whole = array.chunk(dict.fromkeys(dims, -1)) if array.chunks else array
    result = xr.apply_ufunc(
        apply,
        whole,
        *per_frame,
        input_core_dims=[list(dims), *([[]] * len(per_frame))],
        output_core_dims=[list(dims)],
        vectorize=True,
        dask="parallelized",
        output_dtypes=[stored],
    )
    return array.copy(deep=False, data=result.transpose(*array.dims).data).drop_encoding()
