"""HDF5 files, and the layouts in which PDEBench, The Well, Dedalus and py-pde write them."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from xpdeval.fields.coordinates import SPACE
from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.arrays import FIELD_DIM, field_names, from_arrays, split_fields
from xpdeval.fields.formats.hdf5 import arrays_under, stored, texts
from xpdeval.fields.formats.hints import AXES, Hints
from xpdeval.fields.formats.labelled import from_labelled, read_netcdf
from xpdeval.fields.formats.names import identifier, leaf, listed
from xpdeval.fields.formats.stored import as_variable, decoding
from xpdeval.fields.tidy import noted

_CELLS = {"cell_centred": 1}


def read_hdf5(path: Path, hints: Hints) -> xr.Dataset:
    with decoding("HDF5 or netCDF-4"):
        file = h5py.File(path, "r")
    with file:
        with decoding("HDF5 or netCDF-4"):
            if not isinstance(group := file.get(hints.group or "/"), h5py.Group):
                raise FieldError(f"group={hints.group!r} is none of its groups: {listed(file)}.")
            items = arrays_under(group)
            marks = {key for item in (file, *items.values()) for key in item.attrs}
            scales = [[axis[0] for axis in a.dims if axis] for a in items.values() if a.ndim > 1]
        if marks.isdisjoint({"_NCProperties", "_Netcdf4Dimid"}):
            if not hints.dims and (data := _known_layout(group, hints)) is not None:
                return from_labelled(data, hints)
            if all(scales) and any(own[1:] for own in scales):
                return from_labelled(_on_scales(items, hints), hints)
            return from_arrays({name: stored(item) for name, item in items.items()}, hints)
    return read_netcdf(path, hints)


def _on_scales(items: Mapping[str, h5py.Dataset], hints: Hints) -> xr.Dataset:
    """Arrays with dimension scales attached. Dedalus puts components between time and space."""
    data = xr.Dataset()
    for name, item in items.items():
        dims = [f"_{i}" if "/tasks/" in item.name else f"dim{i}" for i in range(item.ndim)]
        for i, axis in enumerate(item.dims):
            if len(axis):
                own, points = leaf(axis[0].name), stored(axis[0]).compute()
                label = "t" if own == "sim_time" else axis.label or axis.keys()[0] or own
                taken = label in data.coords and not np.array_equal(data[label], points)
                dims[i] = own if taken or own in map(hints.name_of, AXES) else label
                dims[i] += str(i) * (own == "constant")
                data.coords[dims[i]] = as_variable(points, [dims[i]])
        if leaf(name) in data.data_vars:
            raise FieldError(f"it holds several arrays called {leaf(name)}. Choose with group=.")
        if any(item.dims):
            space = [dim for dim in dims[1:] if not dim.startswith("_")]
            rank = item.ndim - len(space) - 1
            data.update(_components(leaf(name), as_variable(stored(item), dims), space, rank))
    return data.squeeze([dim for dim in data.dims if str(dim).startswith("constant")], drop=True)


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
    data = _with_parameters(xr.Dataset(fields), group.attrs)
    if "Nu" in data.attrs and "rho" not in data.attrs:
        data = noted(data, f"the viscosity of PDEBench's Burgers is Nu/pi = {data.Nu / np.pi:.6g}")
    # The generators write one time more than they write frames.
    coords = {"t": times[: data.sizes["t"]], **{d: (d, x, _CELLS) for d, x in space.items()}}
    return data.assign_coords(coords)


def _pdebench_groups(runs: Sequence[h5py.Group], hints: Hints) -> xr.Dataset:
    """A group per seed, each with `data` as (t, *space, field) and `grid/t`, `grid/x`, ..."""
    dims = [dim for dim in AXES if dim in runs[0]["grid"]]
    grid = {d: _shared_points([run[f"grid/{d}"][()].ravel() for run in runs], d) for d in dims}
    shape = runs[0]["data"].shape
    # The two-field diffusion-reaction generator writes y before x, whatever its loaders assume.
    if len(dims) == 3 and shape[3:] == (2,) and shape[1:3] == (len(grid["y"]), len(grid["x"])):
        dims = ["t", "y", "x"]
    dims += [FIELD_DIM] * (len(shape) > len(dims))
    for run in runs:
        if run["data"].shape != shape:
            raise FieldError(f"the run {run.name} has shape {run['data'].shape}, not {shape}.")
    members = xr.Variable.concat([as_variable(stored(r["data"]), dims) for r in runs], "member")
    seeds = [leaf(run.name) for run in runs]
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
    axes = dict(zip(("time", *own_names), ("t", *space), strict=True))
    coords = {d: _shared_points(group["dimensions"][name][()], d) for name, d in axes.items()}
    fields: dict[str, xr.Variable] = {}
    for rank in range(3):
        for name, item in group.get(f"t{rank}_fields", {}).items():
            varying = np.broadcast_to(item.attrs.get("dim_varying", True), len(space))
            flat = [dim for dim, varies in zip(space, varying, strict=True) if not varies]
            # A tensor is D by D, or flattened. Constant axes are left out, or kept with length 1.
            parts = [f"_{i}" for i in range(rank if item.shape[-1:] == (len(space),) else rank > 0)]
            dims = [*_varying(item), *space, *parts]
            dims = [dim for dim in dims if len(dims) == item.ndim or dim not in flat]
            if len(dims) != item.ndim:
                raise FieldError(f"{item.name} has shape {item.shape}, but its flags say {dims}.")
            variable = as_variable(stored(item), dims)
            variable = variable.isel(dict.fromkeys(flat, 0), missing_dims="ignore")
            fields |= _components(name, variable, space, rank)
    data = _with_parameters(xr.Dataset(fields, coords), group.attrs)
    for name, item in group.get("scalars", {}).items():
        sizes = {dim: data.sizes.get(dim, 0) for dim in _varying(item)}
        if name not in data.variables and item.size == math.prod(sizes.values()):
            data.coords[name] = list(sizes), np.reshape(item[()], list(sizes.values()))
            data = noted(data, f"the file states {name} = {listed(data[name].values.ravel(), 6)}")
    walls = [wall.attrs for wall in group.get("boundary_conditions", {}).values()]
    for name, dim in axes.items():
        own = [wall for wall in walls if texts(wall.get("associated_dims", ())) == [name]]
        if kinds := {kind.lower() for wall in own for kind in texts(wall.get("bc_type", ()))}:
            data[dim].attrs["periodic_points"] = data.sizes[dim] * (kinds == {"periodic"})
            data = noted(data, f"the file states the boundary in {dim}: {listed(sorted(kinds))}")
    return data


def _varying(item: h5py.Dataset) -> list[str]:
    flags = {"member": "sample_varying", "t": "time_varying"}
    return [dim for dim, flag in flags.items() if item.attrs.get(flag)]


def _shared_points(runs: Any, dim: str) -> np.ndarray:
    first, *rest = runs if np.ndim(runs[0]) else [runs]
    if not all(row.shape == first.shape and np.allclose(row, first, 1e-6, 0) for row in rest):
        raise FieldError(f"its runs differ in {dim}, so they do not share one grid.")
    return first


def _components(
    name: str, variable: xr.Variable, space: Sequence[str], rank: int
) -> dict[str, xr.Variable]:
    """Along _0, _1: velocityX and velocityY, since velocity_x would be read as a derivative."""
    parts = {dim: size for dim, size in variable.sizes.items() if str(dim).startswith("_")}
    indices = list(np.ndindex(*parts.values()))
    letters = ["".join(axes).upper() for axes in itertools.product(space, repeat=rank)]
    suffixes = letters if len(letters) == len(indices) else range(len(indices))
    return {
        f"{identifier(name)}{suffix}": variable.isel(dict(zip(parts, index, strict=True)))
        for suffix, index in zip(suffixes, indices, strict=True)
    }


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
    coords: dict[str, Any] = {}
    for dim, size, (low, high), wraps in zip(space, shape, bounds, grid["periodic"], strict=True):
        points = low + (np.arange(size) + 0.5) * (high - low) / size
        coords[dim] = dim, points, {**_CELLS, "periodic_points": size * wraps}
    # The arrays may have been allocated longer than the run turned out to be.
    frames = slice(_unpacked(group.attrs.get("data_length")))
    parts = [f"_{i}" for i in range(group["data"].ndim - len(space) - 1)]
    variable = as_variable(stored(group["data"]), ["t", *parts, *space]).isel(t=frames)
    data = xr.Dataset(coords={"t": group["times"][frames], **coords})
    labels = [identifier(field["label"]) if field.get("label") else "" for field in fields]
    spare = (name for name in field_names(len(fields)) if name not in labels)
    start = 0
    for label, field in zip(labels, fields, strict=True):
        name = label if labels.count(label) == 1 and label not in ("", *data.dims) else next(spare)
        if label not in ("", name):
            data = noted(data, f"the field labelled {label} is called {name}")
        rank = ("ScalarField", "VectorField", "Tensor2Field").index(field["class"])
        own = slice(start, start := start + len(space) ** rank)
        part = variable[:, own] if "fields" in described else variable
        data = data.assign(_components(name, part, space, rank))
    names = field_names(len(data), hints.names or list(map(str, data)))
    return data.rename(dict(zip(data, names, strict=True)))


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


def _with_parameters(data: xr.Dataset, attrs: Mapping[str, Any]) -> xr.Dataset:
    """With the numbers that a simulation was run with, such as its viscosity."""
    found = {key: value.item() for key, value in attrs.items() if isinstance(value, np.number)}
    stated = [f"the file states {k} = {v:.6g}" for k, v in found.items() if not k.startswith("n_")]
    return noted(data.assign_attrs(found), *stated)
