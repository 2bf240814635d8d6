"""netCDF and Zarr, whose arrays name their own dims."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xpdeval._extras import require
from xpdeval.fields.coordinates import SPACE, canonical_name
from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.arrays import APART, FIELD_DIM, from_arrays, split_fields
from xpdeval.fields.formats.hints import AXES, Hints
from xpdeval.fields.formats.names import find, listed, names_for
from xpdeval.fields.formats.stored import Stored, as_variable, decoding, stated
from xpdeval.fields.tidy import CHUNK_BYTES, noted, sample_dim


def read_netcdf(path: Path, hints: Hints) -> xr.Dataset:
    with decoding("netCDF"):
        store = xr.backends.NetCDF4DataStore.open(
            str(path.resolve()), group=hints.group, auto_complex=True
        )
    # Closing frees the file for others; a lazy array opens it again when it is read.
    with store:
        with decoding("netCDF"):
            raw, attrs = store.load()
            _require_whole(path, sum(array.nbytes for array in raw.values()))
        if not raw:
            raise FieldError("it holds no variable here. If it has groups, pass group=.")
        data = xr.Dataset({name: _netcdf_array(path, a) for name, a in raw.items()}, attrs=attrs)
        small = data.nbytes <= CHUNK_BYTES
        return from_labelled(data.load().drop_encoding() if small else data, hints)


def _netcdf_array(path: Path, raw: Any) -> xr.Variable:
    from netCDF4 import default_fillvals

    if raw.dtype.kind not in "iufc":
        return raw
    # A cell that was never written holds its type's default, though any byte may be data.
    fill = default_fillvals.get(raw.dtype.str[1:]) if raw.dtype.itemsize > 1 else None
    array = Stored(path, raw.shape, raw.dtype, raw.__getitem__, raw.encoding.get("chunksizes"))
    if fill and (raw.ndim > 1 or raw.dtype.type(fill) in array.variable({}).values):
        raw.attrs.setdefault("_FillValue", raw.dtype.type(fill))
    return array.variable(raw.attrs, raw.dims)


def _require_whole(path: Path, needed: int) -> None:
    """The netCDF library reads zeros past the end of a truncated file in the classic format."""
    with path.open("rb") as stream:
        signature = stream.read(4)
    if signature in (b"CDF\x01", b"CDF\x02"):
        from scipy.io import netcdf_file

        with warnings.catch_warnings(action="ignore"):
            netcdf_file(path, mmap=True).close()
    elif signature == b"CDF\x05" and path.stat().st_size < needed:
        raise FieldError(f"it is truncated: its arrays alone need {needed} bytes.")


def read_zarr(path: Path, hints: Hints) -> xr.Dataset:
    zarr = require("zarr", extra="zarr")
    with decoding("a Zarr store"), warnings.catch_warnings(action="ignore"):
        root = zarr.open(path.resolve(), mode="r")
        if hints.group and (root := root.get(hints.group.strip("/"))) is None:
            raise FieldError(f"group={hints.group!r} is not a group in it.")
        members = [("u", root)] if isinstance(root, zarr.Array) else root.members(max_depth=None)
    arrays = {n: _zarr_array(path, a) for n, a in sorted(members) if isinstance(a, zarr.Array)}
    own = {name: array for name, array in arrays.items() if "/" not in name}
    if isinstance(root, zarr.Group) and own and all("_0" not in a.dims for a in own.values()):
        return from_labelled(xr.Dataset(own, attrs=dict(root.attrs)), hints)
    return from_arrays({f"/{name}": array for name, array in arrays.items()}, hints)


def _zarr_array(path: Path, array: Any) -> xr.Variable:
    attrs = {key: value for key, value in array.attrs.items() if not key.lower().startswith("_nc")}
    dims = attrs.pop("_ARRAY_DIMENSIONS", getattr(array.metadata, "dimension_names", None))
    if array.dtype.kind in "fc" and isinstance(fill := attrs.get("_FillValue"), str | list):
        decode = xr.backends.zarr.FillValueCoder.decode
        attrs["_FillValue"] = np.nan if fill == "NaN" else decode(fill, array.dtype)
    # In version 2, xarray marks gaps by the fill value. But zero is just Zarr's default for it,
    # except in a packed array of a store that is consolidated, as xarray's are.
    packed = "scale_factor" in attrs and (path / ".zmetadata").exists()
    if dims and array.metadata.zarr_format == 2 and (array.fill_value or packed):
        attrs.setdefault("_FillValue", array.fill_value)
    stored = Stored(path, array.shape, np.dtype(array.dtype), array.__getitem__, array.chunks)
    if array.dtype.kind not in "biufcMm":
        return xr.Variable(dims or [f"_{i}" for i in range(array.ndim)], array[...], attrs)
    return stored.variable(attrs, dims if all(dims or ()) else None)


def from_labelled(data: xr.Dataset, hints: Hints) -> xr.Dataset:
    """Choose the variables, and call the axes t, x, y and z."""
    data = xr.decode_cf(data, mask_and_scale=False, decode_times=False, decode_timedelta=False)
    data = data.set_coords([n for n, a in data.data_vars.items() if not a.ndim]).drop_vars(
        [a.attrs.get("bounds") for a in data.coords.values()], errors="ignore"
    )
    if hints.dims:
        return from_arrays({str(name): array for name, array in data.variables.items()}, hints)
    chosen = hints.fields(list(map(str, data.data_vars)))
    if sample_dim(data):
        data = data.set_coords([name for name in data.data_vars if canonical_name(name)])
        return (data[chosen] if chosen else data).load()
    if chosen:
        data = data.drop_dims(set(data.dims) - set(data[chosen].dims))
    for axis in AXES:
        data = _with_axis(data, axis, hints, chosen)
    data = data[chosen] if chosen else data
    others = [dim for dim in data.dims if dim not in (*AXES, FIELD_DIM, *hints.ensemble)]
    labelled = "t" in data.dims and any(
        d in data.coords and data[d].dtype.kind == "f" for d in others
    )
    if not (set(data.dims) & set(SPACE) or labelled):
        raise FieldError(f"none of its dims ({listed(data.dims)}) is known as space. Pass x=.")
    if "t" not in data.variables and "t" not in data.dims and others:
        raise FieldError(
            f"none of its dims ({listed(data.dims)}) is known as time. Pass t=, "
            "or ensemble= if it holds starting states only."
        )
    data = data.assign({n: as_variable(a.variable, a.dims) for n, a in data.data_vars.items()})
    data = data.assign_coords({n: a.variable.compute() for n, a in data.coords.items()})
    axes = set(AXES) & set(data.dims)
    shared = {dim for a in data.data_vars.values() if axes <= set(a.dims) for dim in a.dims}
    if apart := [f"{n} {a.dims}" for n, a in data.data_vars.items() if set(a.dims) - shared]:
        if chosen:
            raise FieldError(f"{listed(apart)} lies on other points than the rest. {APART}")
        data = noted(data, f"left out {listed(apart)}, on other points; see variable= and x=")
    if "t" in axes and (unwritten := data.t.isnull().values).any():
        data = noted(data.isel(t=~unwritten), f"left out {unwritten.sum()} frames without a time")
    return split_fields(data, hints.names) if hints.names and FIELD_DIM in data.dims else data


def _suggested(data: xr.Dataset, axis: str) -> list[str]:
    lines = [str(n) for n, a in data.variables.items() if a.ndim == 1 and n not in data.dims]
    dims = list(map(str, data.dims))
    marked = [d for d in dims if d in data.coords and data[d].attrs.get("axis") == axis.upper()]
    points = [n for n in ("t", "time") if axis == "t" and n in data.coords and not data[n].ndim]
    return names_for(axis, dims) or marked or names_for(axis, lines) or points[:1]


def _with_axis(data: xr.Dataset, axis: str, hints: Hints, fields: list[str]) -> xr.Dataset:
    names = list(dict.fromkeys(map(str, (*data.dims, *data.variables))))
    if wanted := hints.name_of(axis):
        found = [find(wanted, names, hint=axis)]
    else:
        taken = [hints.name_of(other) for other in AXES]
        found = [name for name in _suggested(data, axis) if name not in (*taken, *fields)]
    if not found:
        return data
    if len(found) > 1:
        raise FieldError(f"{listed(found)} could each be {axis}. Choose with {axis}=.")
    (name,) = found
    if data[name].ndim == 0:
        return data.rename({name: axis})
    if data[name].ndim > 1:
        raise FieldError(f"{axis}={name!r} has the dims {data[name].dims}; an axis has one.")
    dim = data[name].dims[0]
    if dim in AXES[: AXES.index(axis)] and not wanted:
        return data
    if axis not in (name, dim) and axis in data.dims:
        raise FieldError(f"{axis}={name!r} cannot be used, because another dim is called {axis}.")
    if name not in data.variables:
        along = [str(n) for n, a in data.variables.items() if a.dims == (dim,)]
        name = next(iter(names_for(axis, along)), name)
    points = hints.points(axis, data.sizes[dim])
    if points is None and name not in data.variables:
        raise FieldError(
            f"its dim {dim!r} has no coordinate. Pass {axis}= with the values, or d{axis}=."
        )
    points = data[name].values if points is None else points
    attrs = stated(name, data[name].variable)
    data = data.drop_vars({name, dim, axis}, errors="ignore")
    data = data if dim == axis else data.rename_dims({dim: axis})
    return data.assign_coords({axis: (axis, points, attrs)})
