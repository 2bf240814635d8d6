"""HDF5 files, and the layouts in which PDEBench, The Well and py-pde write them."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from xpdeval.fields.coordinates import SPACE
from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.arrays import FIELD_DIM, from_arrays, split_fields
from xpdeval.fields.formats.hdf5 import arrays_under, chosen_group, stored, texts
from xpdeval.fields.formats.hints import Hints
from xpdeval.fields.formats.labelled import from_labelled, read_netcdf
from xpdeval.fields.formats.names import identifier
from xpdeval.fields.formats.stored import as_variable, decoding

_CELLS = {"cell_centred": 1}


def read_hdf5(path: Path, hints: Hints) -> xr.Dataset:
    with decoding("HDF5 or netCDF-4"), h5py.File(path, "r") as file:
        group = chosen_group(file, hints.group)
        if "_NCProperties" not in file.attrs and not _has_netcdf_dims(group):
            data = None if hints.dims else _known_layout(group, hints)
            if data is None:
                return from_arrays(arrays_under(group), hints)
            return from_labelled(data, hints)
    return read_netcdf(path, hints)


def _has_netcdf_dims(group: h5py.Group) -> bool:
    items = (group.get(name) for name in itertools.islice(group, 100))
    return any(item is not None and "DIMENSION_LIST" in item.attrs for item in items)


def _known_layout(group: h5py.Group, hints: Hints) -> xr.Dataset | None:
    if "x-coordinate" in group and "t-coordinate" in group:
        return _pdebench_arrays(group)
    if "x-coordinate" in group and "tensor" in group:
        raise FieldError("it is a steady problem of PDEBench, with no evolution to score.")
    if "data" in group and "grid/t" in group:
        return _pdebench_groups([group], hints).isel(member=0)
    if len(group) and all(name.isdigit() and f"{name}/grid/t" in group for name in group):
        return _pdebench_groups([group[name] for name in sorted(group, key=int)], hints)
    if "dimensions" in group and "t0_fields" in group:
        return _the_well(group)
    if "field_attributes" in group.attrs and "times" in group:
        return _py_pde(group, hints)
    return None


def _pdebench_arrays(group: h5py.Group) -> xr.Dataset:
    """`tensor`, or an array per field, as (member, t, *space) beside `x-coordinate` and so on."""
    space = {d: group[f"{d}-coordinate"][()] for d in SPACE if f"{d}-coordinate" in group}
    space = {dim: points for dim, points in space.items() if points.size > 1}
    times = group["t-coordinate"][()]
    grid = tuple(len(points) for points in space.values())
    dims = ("member", "t", *space)
    fields = {
        "u" if name == "tensor" else name: as_variable(stored(item), dims[-item.ndim :])
        for name, item in group.items()
        if isinstance(item, h5py.Dataset)
        and item.shape[-len(grid) :] == grid
        and item.shape[-len(grid) - 1 : -len(grid)] in ((len(times),), (len(times) - 1,))
    }
    if not fields:
        raise FieldError(
            f"it has PDEBench's layout, but no array with {len(times)} frames, or one fewer, on a "
            f"grid of {grid}. Say how to read it with variable=, dims=, t= and x=."
        )
    data = xr.Dataset(fields, attrs=_numbers(group.attrs))
    # The generators write one time more than they write frames.
    coords = {"t": times[: data.sizes["t"]], **{d: (d, x, _CELLS) for d, x in space.items()}}
    return data.assign_coords(coords)


def _pdebench_groups(runs: Sequence[h5py.Group], hints: Hints) -> xr.Dataset:
    """A group per seed, each with `data` as (t, *space, field) and `grid/t`, `grid/x`, ..."""
    grid = {d: runs[0][f"grid/{d}"][()].ravel() for d in ("t", *SPACE) if d in runs[0]["grid"]}
    shape = runs[0]["data"].shape
    dims = list(grid)
    # The two-field diffusion-reaction generator writes y before x, whatever its loaders assume.
    if len(dims) == 3 and shape[3:] == (2,) and shape[1:3] == (len(grid["y"]), len(grid["x"])):
        dims = ["t", "y", "x"]
    dims += [FIELD_DIM] * (len(shape) > len(dims))
    for run in runs:
        if run["data"].shape != shape:
            raise FieldError(f"the run {run.name} has shape {run['data'].shape}, not {shape}.")
    members = xr.Variable.concat([as_variable(stored(r["data"]), dims) for r in runs], "member")
    seeds = [str(run.name).rpartition("/")[2] for run in runs]
    coords = {dim: (dim, points, _CELLS if dim != "t" else {}) for dim, points in grid.items()}
    coords["t"] = ("t", grid["t"][: shape[0]], {})
    data = xr.Dataset({"u": members}, coords)
    data = data.assign_coords(member=[int(seed) if seed.isdigit() else seed for seed in seeds])
    return split_fields(data, hints.names) if FIELD_DIM in dims else data


def _the_well(group: h5py.Group) -> xr.Dataset:
    """Scalars, vectors and tensors in t0_fields to t2_fields; flags say which axes each has."""
    (kind,) = texts(group.attrs.get("grid_type", "cartesian"))
    if kind != "cartesian":
        raise FieldError(f"it is from The Well, on a {kind} grid. Only Cartesian grids are read.")
    own_names = texts(group["dimensions"].attrs["spatial_dims"])
    space = own_names if set(own_names) <= set(SPACE) else SPACE[: len(own_names)]
    coords = {
        dim: _shared_points(group["dimensions"][name])
        for dim, name in zip(("t", *space), ("time", *own_names), strict=True)
    }
    fields: dict[str, xr.Variable] = {}
    for rank in range(3):
        for name, item in group.get(f"t{rank}_fields", {}).items():
            flags = item.attrs
            dims = ["member"] * bool(flags["sample_varying"]) + ["t"] * bool(flags["time_varying"])
            varying = np.broadcast_to(flags.get("dim_varying", True), len(space))
            flat = [dim for dim, varies in zip(space, varying, strict=True) if not varies]
            # Axes that do not vary are either left out or kept with length 1.
            kept = item.ndim >= len(dims) + len(space) + min(rank, 1)
            dims += [dim for dim in space if kept or dim not in flat]
            parts = [f"_{i}" for i in range(item.ndim - len(dims))]
            variable = as_variable(stored(item), dims + parts)
            variable = variable.isel(dict.fromkeys(flat, 0), missing_dims="ignore")
            indices = itertools.product(*(range(variable.sizes[part]) for part in parts))
            for own, index in zip(_components(name, space, rank), indices, strict=True):
                fields[own] = variable.isel(dict(zip(parts, index, strict=True)))
    return xr.Dataset(fields, coords, _numbers(group.attrs))


def _shared_points(item: h5py.Dataset) -> np.ndarray:
    rows = np.atleast_2d(item[()])
    if not np.allclose(rows, rows[0], rtol=1e-6, atol=0):
        raise FieldError(f"its trajectories differ in {item.name}, so they do not share one grid.")
    return rows[0]


def _components(name: str, space: Sequence[str], rank: int) -> list[str]:
    """velocityX and velocityY, since velocity_x would be read as a derivative."""
    axes = itertools.product(space, repeat=rank)
    return [identifier(name) + "".join(letters).upper() for letters in axes]


def _py_pde(group: h5py.Group, hints: Hints) -> xr.Dataset:
    """`data` as (t, [component,] *space) and `times`; the grid is described in nested JSON."""
    described = _unpacked(group.attrs["field_attributes"])
    fields = described.get("fields", [described])
    grid = fields[0]["grid"]
    if grid["class"] not in ("CartesianGrid", "UnitGrid"):
        raise FieldError(f"it is from py-pde, on a {grid['class']}. Only Cartesian grids are read.")
    shape = grid["shape"]
    space = SPACE[: len(shape)]
    bounds = grid.get("bounds", [(0, size) for size in shape])
    coords: dict[str, Any] = {
        dim: (dim, low + (np.arange(size) + 0.5) * (high - low) / size, _CELLS)
        for dim, size, (low, high) in zip(space, shape, bounds, strict=True)
    }
    # The arrays may have been allocated longer than the run turned out to be.
    frames = slice(_unpacked(group.attrs.get("data_length")))
    parts = [f"_{i}" for i in range(group["data"].ndim - len(space) - 1)]
    variable = as_variable(stored(group["data"]), ["t", *parts, *space]).isel(t=frames)
    variable = (
        variable.stack({FIELD_DIM: parts})
        if parts
        else variable.set_dims((FIELD_DIM, *variable.dims))
    )
    ranks = {"ScalarField": 0, "VectorField": 1, "Tensor2Field": 2}
    labels = [identifier(field["label"]) if field.get("label") else "" for field in fields]
    if not all(labels) or len(set(labels)) < len(labels):
        labels = list("uvw"[: len(fields)]) if fields[3:] == [] else []
    names = [
        own
        for i, field in enumerate(fields)
        for own in _components(labels[i] if labels else f"u{i}", space, ranks[field["class"]])
    ]
    data = xr.Dataset({"u": variable}, {"t": group["times"][frames], **coords})
    return split_fields(data, hints.names or names)


def _unpacked(value: Any) -> Any:
    """JSON whose strings are JSON again, to any depth."""
    if isinstance(value, dict):
        return {k: json.loads(v) if k == "label" else _unpacked(v) for k, v in value.items()}
    if isinstance(value, list):
        return [_unpacked(item) for item in value]
    if isinstance(value, str | bytes):
        try:
            return _unpacked(json.loads(value))
        except ValueError:
            return value
    return value


def _numbers(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters of a simulation, such as its viscosity."""
    return {key: value.item() for key, value in attrs.items() if isinstance(value, np.number)}
