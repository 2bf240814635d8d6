"""MATLAB files. Those of version 7.3 are HDF5, and are read lazily."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.arrays import from_arrays
from xpdeval.fields.formats.hdf5 import arrays_under, is_numeric, stored, texts
from xpdeval.fields.formats.hints import AXES, Hints
from xpdeval.fields.formats.names import axis_of, listed
from xpdeval.fields.formats.stored import Array, as_variable, decoding, variable_of

_NUMERIC = re.compile(r"double|single|logical|u?int\d+")
# The place of an entry in a row or column of cells or structs.
_PLACE = re.compile(r"\((\d+)\)")


def read_mat(path: Path, hints: Hints) -> xr.Dataset:
    from scipy.io import loadmat

    with decoding("a MATLAB file"), warnings.catch_warnings(), path.open("rb") as stream:
        # SciPy only warns of a variable that it cannot read.
        warnings.filterwarnings("error", "Unreadable variable")
        contents = loadmat(stream)
    names = [name for name in contents if not name.startswith("__")]
    return _chosen(dict(p for name in names for p in _flattened(f"/{name}", contents[name])), hints)


def read_mat73(path: Path, hints: Hints) -> xr.Dataset:
    with decoding("a MATLAB file"):
        file = h5py.File(path, "r")
        arrays_under(file)  # Opens every object, so that any damage shows here.
    with file:
        return _chosen(dict(_flattened73("", file)), hints)


def _chosen(entries: dict[str, Array], hints: Hints) -> xr.Dataset:
    """With `group`, the arrays of that struct, and any axis that it lacks from outside it."""
    arrays = _with_frames_stacked(entries, hints)
    if hints.group:
        own = {n: a for n, a in arrays.items() if n.startswith(f"/{hints.group.strip('/')}/")}
        if not own:
            raise FieldError(f"group={hints.group!r} is not a struct among: {listed(arrays)}.")
        lacking = set(AXES) - set(map(axis_of, own))
        outside = {n: a for n, a in arrays.items() if n.count("/") == 1 and axis_of(n) in lacking}
        arrays = own | outside
    return from_arrays(arrays, hints)


def _with_frames_stacked(entries: dict[str, Array], hints: Hints) -> dict[str, Array]:
    """Entries that hold one state each become one array, unless a hint names one of them."""
    arrays = {_PLACE.sub(r"\1", name): array for name, array in entries.items()}
    axes = {axis_of(name) or name.rpartition("/d")[2] for name in arrays} & set(AXES)
    axes |= {axis for axis in AXES if hints.name_of(axis) or hints.gives_points(axis)}
    wanted = (*hints.variable, hints.group, *map(hints.name_of, AXES))
    named = {part for name in wanted if name for part in name.split("/")}
    numbered = {"".join(parts) for name in entries for parts in re.findall(r"(\w+)\((\d+)", name)}
    if "t" not in axes or named & numbered:
        return arrays
    series: dict[str, dict[str, xr.Variable]] = {}
    for name, array in entries.items():
        if len(_PLACE.findall(name)) == 1 and array.dtype.kind in "biufc" and array.size:
            series.setdefault(_PLACE.sub("", name), {})[name] = variable_of(array).squeeze()
    for name, frames in series.items():
        own = {_PLACE.sub(r"\1", each) for each in frames}
        shape, *unlike = {frame.shape for frame in frames.values()}
        if not unlike and len(shape) < len(axes):
            dims = [f"_{i}" for i in range(len(shape))]
            arrays = {n: array for n, array in arrays.items() if n not in own}
            arrays[name] = xr.Variable.concat([as_variable(f, dims) for f in frames.values()], "t")
    return arrays


def _entry(name: str, number: int, shape: tuple[int, ...]) -> str:
    long = sum(size > 1 for size in shape)
    return name if not long else f"{name}({number})" if long == 1 else f"{name}{number}"


def _flattened(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays inside structs, as s/u, and inside cells, as c1, c2 and so on."""
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names is None and value.dtype.kind != "O":
        yield name, value
        return
    for number, item in enumerate(value.ravel(order="F"), start=1):
        own = _entry(name, number, value.shape)
        if value.dtype.names is None:
            yield from _flattened(own, item)
        for part in value.dtype.names or ():
            yield from _flattened(f"{own}/{part}", item[part])


def _flattened73(name: str, item: Any) -> Iterator[tuple[str, Array]]:
    """As `_flattened`. Cells, and the fields of an array of structs, are references."""
    (kind,) = texts(item.attrs.get("MATLAB_class", ""))
    if {"MATLAB_empty", "MATLAB_sparse"} & set(item.attrs):
        return
    if isinstance(item, h5py.Group):
        for part, member in item.items():
            if not part.startswith("#"):
                yield from _flattened73(f"{name}/{part}", member)
    elif isinstance(item, h5py.Dataset) and h5py.check_ref_dtype(item.dtype):
        # A field of an array of structs has no class, and it is the structs that are numbered.
        owner = name if kind else name.rpartition("/")[0]
        for number, reference in enumerate(np.ravel(item[()]), start=1):
            own = _entry(owner, number, item.shape) + name.removeprefix(owner)
            yield from _flattened73(own, item.file[reference])
    elif is_numeric(item) and _NUMERIC.fullmatch(kind or "double"):
        yield name, stored(item, reverse=True)
