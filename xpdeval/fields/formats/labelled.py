"""netCDF and Zarr, whose arrays name their own dims."""

from __future__ import annotations

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval._extras import require
from xpdeval.fields.coordinates import SPACE
from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.arrays import FIELD_DIM, from_arrays, split_fields
from xpdeval.fields.formats.hints import AXES, Hints
from xpdeval.fields.formats.names import find, listed, names_for, split_unit
from xpdeval.fields.formats.stored import Stored, as_variable, decoding
from xpdeval.fields.tidy import CHUNK_BYTES


def read_netcdf(path: Path, hints: Hints) -> xr.Dataset:
    with decoding("netCDF"):
        data = xr.open_dataset(
            path,
            engine="netcdf4",
            group=hints.group,
            auto_complex=True,
            decode_timedelta=False,
            cache=False,
        )
        # Closing frees the file for others; a lazy array opens it again when it is read.
        with data:
            if not data.data_vars:
                raise FieldError("it holds no variable here. If it has groups, pass group=.")
            _require_whole(path, data)
            small = data.nbytes <= CHUNK_BYTES
            return from_labelled(data.load() if small else _lazy(data, path), hints)


def _require_whole(path: Path, data: xr.Dataset) -> None:
    """The netCDF library reads zeros past the end of a truncated file in the classic format."""
    with path.open("rb") as stream:
        signature = stream.read(4)
    if signature in (b"CDF\x01", b"CDF\x02"):
        from scipy.io import netcdf_file

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            netcdf_file(path, mmap=True).close()
    elif signature == b"CDF\x05":
        arrays = data.variables.values()
        needed = sum(a.size * np.dtype(a.encoding.get("dtype", a.dtype)).itemsize for a in arrays)
        if path.stat().st_size < needed:
            raise FieldError(f"it is truncated: its arrays alone need {needed} bytes.")


def read_zarr(path: Path, hints: Hints) -> xr.Dataset:
    zarr = require("zarr", extra="zarr")
    with decoding("a Zarr store"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*(consolidated|not recognized).*")
        root = zarr.open(path.resolve(), mode="r", path=hints.group)
        if isinstance(root, zarr.Array):
            return from_arrays({"u": _zarr_array(path, root)}, hints)
        arrays = [array for _, array in root.arrays()]
        if arrays and all(
            "_ARRAY_DIMENSIONS" in array.attrs or getattr(array.metadata, "dimension_names", None)
            for array in arrays
            if array.ndim
        ):
            options = {"group": hints.group, "chunks": None, "decode_timedelta": False}
            data = xr.open_zarr(path.resolve(), consolidated=False, **options)  # type: ignore[arg-type]
            return from_labelled(_lazy(data, path), hints)
        members = root.members(max_depth=None)
        found = {f"/{n}": _zarr_array(path, a) for n, a in members if isinstance(a, zarr.Array)}
        return from_arrays(dict(sorted(found.items())), hints)


def _zarr_array(path: Path, array: Any) -> Stored:
    return Stored(path, array.shape, np.dtype(array.dtype), array.__getitem__, array.chunks)


def _lazy(data: xr.Dataset, path: Path) -> xr.Dataset:
    lazy = {}
    for name, array in data.data_vars.items():
        if array.ndim and array.dtype.kind in "biufc":
            source = array.variable
            block = source.encoding.get("chunks") or source.encoding.get("chunksizes")
            kept = Stored(path, source.shape, source.dtype, partial(_read, source), block)
            roles = [_role(data, str(dim)) for dim in source.dims]
            roles = roles if len(set(roles)) == len(roles) else list(map(str, source.dims))
            lazy[name] = (source.dims, as_variable(kept, roles).data, source.attrs)
    return data.assign(lazy)


def _role(data: xr.Dataset, dim: str) -> str:
    return next((axis for axis in AXES if dim in _suggested(data, axis)), dim)


def _read(variable: xr.Variable, key: tuple[slice, ...]) -> np.ndarray:
    return variable[key].values


def from_labelled(data: xr.Dataset, hints: Hints) -> xr.Dataset:
    """Choose the variables, and call the axes t, x, y and z."""
    data = data.set_coords([n for n, a in data.data_vars.items() if not a.ndim])
    if hints.dims:
        arrays = {str(name): array.data for name, array in data.variables.items()}
        return from_arrays(arrays, hints)
    chosen = [
        find(name, list(map(str, data.data_vars)), hint="variable") for name in hints.variable
    ]
    for axis in AXES:
        data = _with_axis(data, axis, hints, chosen)
    if chosen:
        data = data[chosen]
    bounds = [a.attrs.get("bounds") for a in data.coords.values()]
    data = data.drop_vars([name for name in data.data_vars if name in bounds])
    others = [dim for dim in data.dims if dim not in (*AXES, FIELD_DIM, *hints.ensemble)]
    if not set(data.dims) & set(SPACE):
        raise FieldError(f"none of its dims ({listed(data.dims)}) is known as space. Pass x=.")
    if "t" not in data.variables and "t" not in data.dims and others:
        raise FieldError(
            f"none of its dims ({listed(data.dims)}) is known as time. Pass t=, "
            "or ensemble= if it holds starting states only."
        )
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
    if axis in names and axis not in (name, dim) and axis in data.dims:
        raise FieldError(f"{axis}={name!r} cannot be used, because another dim is called {axis}.")
    if name not in data.variables:
        along = [str(n) for n, a in data.variables.items() if a.dims == (dim,)]
        name = next(iter(names_for(axis, along)), name)
    points = hints.points(axis, data.sizes[dim])
    attrs = dict(data[name].attrs)
    if points is None:
        if name not in data.variables:
            raise FieldError(
                f"its dim {dim!r} has no coordinate. Pass {axis}= with the values, or d{axis}=."
            )
        points = data[name].values
        if str(attrs.get("dtype", "")).startswith("timedelta"):
            points = pd.to_timedelta(points, unit=attrs.pop("units")).to_numpy(attrs.pop("dtype"))
        elif unit := split_unit(name)[1]:
            attrs.setdefault("units", unit)
    data = data.drop_vars({name, dim, axis}, errors="ignore")
    data = data if dim == axis else data.rename_dims({dim: axis})
    return data.assign_coords({axis: (axis, points, attrs)})
