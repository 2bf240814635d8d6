"""The steps that bring a user's DataArray or Dataset to canonical names and layout."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeVar, cast

import numpy as np
import xarray as xr

from xpdeval.equation.names import axis_letters, label_field
from xpdeval.fields.coordinates import (
    PARAMETER,
    SPACE,
    SPACE_AXIS,
    Calendar,
    TimeUnit,
    as_labels,
    canonical_name,
    is_calendar,
    unit_ratio,
    zone_of,
)
from xpdeval.fields.errors import FieldError
from xpdeval.fields.units import units_of

# Data in a file is read at once up to this size, and in chunks beyond it.
EAGER_BYTES = 128 * 2**20
CHUNK_BYTES = 32 * 2**20
# What an inverse FFT leaves behind, in single precision too.
_NEGLIGIBLE_IMAGINARY = 1e-6
# A spectral solver's odd derivatives leave more in the Nyquist mode, which has no conjugate.
_NEGLIGIBLE_NYQUIST = 1e-4

NEEDS_GRID = (
    "This needs a field on a grid, and the samples are scattered. evaluate and fit take them as "
    "they are; for anything else, bin or interpolate them onto a grid."
)

Data = TypeVar("Data", bound=xr.DataArray | xr.Dataset)


def as_dataset(obj: object) -> xr.Dataset:
    """The numeric variables of `obj`; a DataArray's is called u."""
    if isinstance(obj, xr.DataArray):
        if "u" in obj.dims:
            raise FieldError("A dim is called 'u', which stands for the field. Rename the dim.")
        data = obj.drop_vars("u", errors="ignore").to_dataset(name="u")
    elif isinstance(obj, xr.Dataset):
        data = obj
    elif isinstance(obj, list | tuple | dict) and any(
        isinstance(run, xr.DataArray | xr.Dataset)
        for run in (obj.values() if isinstance(obj, dict) else obj)
    ):
        raise FieldError(
            "Only evaluate and fit take a list or dict of runs. Pass one run, or pad them into "
            'an ensemble with xr.concat(runs, "run", join="outer").'
        )
    else:
        raise FieldError(
            f"A field must be an xarray DataArray or Dataset, not {type(obj).__name__}. Use "
            "open_field for a file or DataFrame, or xr.DataArray(values, coords={'t': t, 'x': x})."
        )
    data = data.drop_vars([n for n, a in data.data_vars.items() if a.dtype.kind not in "biufc"])
    if not data.data_vars:
        raise FieldError("The field holds no numbers. Convert it with .astype(float).")
    for name, variable in list(data.coords.variables.items()):
        if variable.ndim == 1 and (zone := zone_of(variable)) is not None:
            attrs = {**variable.attrs, "time_zone": str(zone)}
            data = data.assign_coords({name: (variable.dims, as_labels(variable), attrs)})
    for dim, size in data.sizes.items():
        if size == 0:
            raise FieldError(f"The field is empty: its dim {dim!r} has length 0.")
    return data


def sample_dim(data: object) -> str | None:
    """The dim of scattered samples: that along which both the time and the place vary."""
    if not isinstance(data, xr.DataArray | xr.Dataset):
        return None
    held = data.variables if isinstance(data, xr.Dataset) else data.coords.variables
    along = {canonical_name(name): own.dims for name, own in held.items() if own.ndim == 1}
    dims = {along[axis] for axis in ("t", *SPACE) if axis in along}
    return str(along["t"][0]) if len(dims) == 1 and {"t"} < along.keys() - {None} else None


def axis_dims(data: xr.DataArray | xr.Dataset) -> dict[str, str]:
    """For each dim that is time or space, by its name or by its mark, the axis that it is."""
    found = {str(dim): axis for dim in data.dims if (axis := canonical_name(dim))}
    others = (str(dim) for dim in data.dims if dim not in found and dim in data.coords)
    if marked := [dim for dim in others if data.coords[dim].attrs.get(SPACE_AXIS)]:
        space = [*(axis for axis in found.values() if axis != "t"), *marked]
        if len(space) > len(SPACE):
            raise FieldError(f"There are more than three space dims: {', '.join(space)}.")
        found |= {dim: axis_letters(space)[dim] for dim in marked}
    return found


def with_parameters(data: xr.Dataset) -> xr.Dataset:
    """With a variable for each coordinate that is marked as a parameter."""
    for name, own in list(data.coords.variables.items()):
        if own.attrs.get(PARAMETER):
            attrs = {key: value for key, value in own.attrs.items() if key != PARAMETER}
            data = data.assign_coords({name: (own.dims, own.values, attrs)})
            data[label_field(str(name))] = own.dims, own.values.astype(float), attrs
    return data


def named_axes(data: xr.Dataset, *, start: bool = False) -> tuple[xr.Dataset, dict[str, str]]:
    """The data with its axes called t, x, y and z, and the user's name for each."""
    if sample_dim(data):
        raise FieldError(NEEDS_GRID)
    data = _promoted(data)
    names: dict[str, str] = {}
    for dim, axis in axis_dims(data).items():
        if axis in names:
            raise FieldError(f"Both {names[axis]!r} and {dim!r} could be {axis}. Rename one.")
        names[axis] = dim
    found = ", ".join(map(str, data.dims))
    if not set(names) & set(SPACE):
        raise FieldError(
            f"The field has no space dim: its dims are ({found}), and none is x, y or z. "
            "Name it with .rename({...: 'x'}), or differentiate along it in an equation."
        )
    if "t" not in names:
        if not start:
            raise FieldError(
                f"The field has no time dim: its dims are ({found}), and none is t or time. "
                "Name it with .rename({...: 't'})."
            )
        names["t"] = next((n for n in ("t", "time") if n in data.coords and not data[n].ndim), "t")
        data = data.expand_dims(names["t"] if names["t"] in data.coords else {"t": [0.0]})
    for axis, dim in names.items():
        if axis != dim:
            if axis in data.data_vars:
                raise FieldError(f"The variable {axis!r} has the name of an axis. Rename it.")
            data = data.drop_vars(axis, errors="ignore").rename({dim: axis})
    # A slab one point thick is a field of lower dimension.
    thin = [axis for axis in names if axis != "t" and data.sizes[axis] == 1]
    names = {axis: names[axis] for axis in ("t", *SPACE) if axis in names and axis not in thin}
    if len(names) == 1:
        raise FieldError(f"The field has a single point along {thin[0]!r}; it needs at least two.")
    return data.squeeze(thin), names


def _promoted(data: xr.Dataset) -> xr.Dataset:
    """Use a 1-D variable with an axis's name, such as x(nx) or time(t), as its dim's coordinate."""
    for name, variable in list(data.variables.items()):
        axis = canonical_name(name)
        if axis is None or variable.ndim != 1 or name in data.dims:
            continue
        dim = variable.dims[0]
        if canonical_name(dim) == axis and dim not in data.coords:
            data = data.drop_vars([name]).assign_coords({dim: variable})
        elif not canonical_name(dim) and axis not in map(canonical_name, data.dims):
            data = data.swap_dims({dim: name})
    return data


def counted_in(data: Data, time_unit: TimeUnit) -> Data:
    """With its dates, its durations, or its times in a stated unit as numbers of `time_unit`."""
    times = data.t.values
    if is_calendar(times):
        counted = Calendar.of(times, time_unit).count(times)
    else:
        counted = times * unit_ratio(units_of(data.t), time_unit)
    attrs = {**data.t.attrs, "units": str(time_unit)}
    return cast(Data, data.assign_coords(t=(data.t.dims, counted, attrs)))


def tidy_variable(
    variable: xr.Variable, order: Mapping[str, slice | np.ndarray], sizes: Mapping[str, int]
) -> xr.Variable:
    """Sorted, real if it is so but for rounding, and broadcast to `sizes`; a view if possible."""
    variable = readable(variable)
    variable = variable.isel({dim: index for dim, index in order.items() if dim in variable.dims})
    return real_if_negligible(variable).set_dims(dict(sizes))


def readable(variable: xr.Variable) -> xr.Variable:
    """A variable that is still in its file, as a NumPy array if small and a Dask array if not."""
    if variable.chunks is not None:
        return variable
    if variable.nbytes <= EAGER_BYTES:
        return variable.compute()
    # Two looks at an array in memory are views of it, where a file is read twice.
    corner = (slice(1),) * variable.ndim
    if np.shares_memory(variable[corner].values, variable[corner].values):
        return variable
    sizes = {str(dim): size for dim, size in variable.sizes.items()}
    blocks = variable.encoding.get("preferred_chunks", {})
    return variable.chunk(frame_chunks(sizes, variable.dtype.itemsize, blocks))


def frame_chunks(
    sizes: Mapping[str, int], itemsize: int, blocks: Mapping[str, int]
) -> dict[str, int]:
    """Chunks of whole frames near `CHUNK_BYTES`, in multiples of the file's own `blocks`."""
    chunks = dict(sizes)
    whole = (*SPACE, "field")
    split = [dim for dim in sizes if dim not in (*whole, "t") and not dim.startswith("_")]
    size = itemsize * math.prod(sizes.values())
    for dim in split + ["t"] * ("t" in sizes):
        each = size // sizes[dim]
        count = max(1, min(sizes[dim], CHUNK_BYTES // each))
        if blocks.get(dim, 1) <= count < sizes[dim]:
            count -= count % blocks.get(dim, 1)
        chunks[dim], size = count, each * count
    return chunks


def real_if_negligible(variable: xr.Variable) -> xr.Variable:
    """The real part, if the imaginary part is rounding in every member, over all of its frames."""
    if variable.dtype.kind != "c":
        return variable
    space = [dim for dim in variable.dims if dim in SPACE]
    # Keeping the values loses nothing, so a complex first frame spares reading the others.
    first = variable.isel({dim: 0 for dim in variable.dims if dim not in space}).compute()
    if _largest(first.imag) > _NEGLIGIBLE_NYQUIST * _largest(first.real) > 0:
        return variable
    smooth = variable.imag
    for dim in (dim for dim in space if variable.sizes[dim] > 2):
        # The mean of neighbours holds no Nyquist mode.
        smooth = (smooth[{dim: slice(1, None)}] + smooth[{dim: slice(-1)}]) / 2
    size = _largest(variable.real)
    negligible = (_largest(variable.imag) <= _NEGLIGIBLE_NYQUIST * size) & (
        _largest(smooth) <= _NEGLIGIBLE_IMAGINARY * size
    )
    return variable.real if negligible.all() else variable


def _largest(values: xr.Variable) -> xr.Variable:
    """Of each member's finite values."""
    sizes = abs(values)
    return sizes.where(sizes < np.inf, 0).max([d for d in values.dims if d in ("t", *SPACE)])


def noted(data: Data, *lines: str) -> Data:
    """With more lines of history, for `describe` to show."""
    history = "\n".join(filter(None, (str(data.attrs.get("history", "")), *lines)))
    return cast(Data, data.assign_attrs(history=history)) if history else data
