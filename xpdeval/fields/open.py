"""Opening any supported file, glob or folder as a field."""

from __future__ import annotations

import glob
import os
import pkgutil
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr

from xpdeval._files import read_from
from xpdeval._natural import natural_key
from xpdeval.fields.coordinates import Calendar, Labels, canonical_name, is_calendar
from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.collection import joined
from xpdeval.fields.formats.hints import Hints
from xpdeval.fields.formats.names import axis_of, listed
from xpdeval.fields.formats.stored import decoding
from xpdeval.fields.tidy import (
    as_dataset,
    axis_dims,
    counted_in,
    named_axes,
    real_if_negligible,
    sample_dim,
)
from xpdeval.tables import TableError

# Each kind of file has a reader, given as its module and name, and its usual suffixes.
_KINDS = {
    "netCDF": ("formats.labelled:read_netcdf", ".nc .nc4 .cdf .netcdf"),
    "Zarr": ("formats.labelled:read_zarr", ".zarr"),
    "HDF5": ("formats.layouts:read_hdf5", ".h5 .hdf5 .hdf .he5"),
    "MATLAB": ("formats.matlab:read_mat", ".mat"),
    "MATLAB 7.3": ("formats.matlab:read_mat73", ""),
    "npy": ("formats.numpy_files:read_npy", ".npy"),
    "npz": ("formats.numpy_files:read_npz", ".npz"),
    "xlsx": ("formats.tables:read_workbook", ".xlsx .xlsm"),
    "table": ("formats.tables:read_text_table", ".csv .tsv .tab .txt .dat"),
    "image": ("images.stack:read_images", ".tif .tiff .png .jpg .jpeg .bmp"),
}
_SUFFIXES = {suffix: kind for kind, (_, suffixes) in _KINDS.items() for suffix in suffixes.split()}
_SIGNATURES = {
    rb"\x89HDF": "HDF5",
    rb"MATLAB 7\.3": "MATLAB 7.3",
    rb"CDF[\x01\x02\x05]": "netCDF",
    rb"MATLAB \d": "MATLAB",
    rb"\x93NUMPY": "npy",
    rb"\x89PNG|\xff\xd8\xff|II[*+]\x00|MM\x00[*+]": "image",
}
_REFUSED = {
    rb"\x80[\x02-\x05]": "it is a pickle, which is never loaded because it can run code. "
    "Save the arrays with numpy.savez or to_netcdf.",
    rb"\xd0\xcf\x11\xe0": "it is an old .xls workbook, or an encrypted one. Save it as .xlsx.",
    rb"\x1f\x8b|BZh\d|\xfd7zXZ": "it is compressed. Unpack it first.",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the data. Run git lfs pull.",
    rb"(?i)\s*<(!doctype html|html)": "it is a web page, as a failed download leaves.",
}
_UNNAMED = "__xarray_dataarray_variable__"

Source: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame


def open_field(path: Source, **hints: Any) -> xr.DataArray | xr.Dataset:
    """Read a file, glob, folder, list of files or DataFrame, on dims (*ensemble, t, x[, y, z]).

    One field gives a DataArray and several a Dataset. Scattered samples lie along one dim,
    `sample`. A file that can be read in more than one way is
    refused with a FieldError that names the hint to pass:

    - ``t``, ``x``, ``y``, ``z``: the name of an axis's array, dim or column, or its values;
      ``dt``, ``dx``, ``dy``, ``dz``: its spacing, from 0.
    - ``variable``: the field or fields to read. ``ensemble``: the columns that label runs.
    - ``dims``: the order of a bare array's axes, as in "member,x,t". An axis called "field" runs
      over the fields of a system, and ``names`` names them.
    - ``group`` in HDF5, netCDF, Zarr or a MATLAB struct; ``sheet`` in a workbook.
    - ``separator``, ``decimal``, ``date_format``, ``encoding``: how a table was written.
    - ``time_unit``: the unit to count dates, durations or times of a stated unit in, such as "h".
    - ``cell_centred``: whether walls stand half a cell outside the first and last points.
    - ``chunks``: Dask chunks for the result.

    Images that share a time lie along a dim `spot`, and those of different sizes or magnifications
    are put on one grid, with NaN where there is no image. ``t`` may also be a time step, or say
    where each file's name holds its time: the word beside it, a template such as ``"{t}P_*"``, or a
    regular expression with one group.

    - ``pixel_size``: in metres or as text ("12 nm"); a pair is (x, y). By default as recorded.
    - ``info_bar``: the rows to cut off the bottom, or False. By default the bar is looked for.
    - ``channel``: "red", "green", "blue" or "luminance"; for a hyperstack, a channel's index.
    - ``max_pixels``: a frame that declares more is refused before it is decoded.

    >>> table = pd.DataFrame({"Time (s)": [0, 0, 1, 1], "x": [0, 5, 0, 5], "u": [1, 2, 3, 4]})
    >>> u = open_field(table)
    >>> u.dims, u.t.attrs, u.values.tolist()
    (('t', 'x'), {'units': 's'}, [[1.0, 2.0], [3.0, 4.0]])
    """
    if isinstance(path, pd.DataFrame | pd.Series):
        with _naming("The DataFrame"):
            parsed = Hints.of(hints)
            data = _tidied(_reader("formats.tables:read_frame")(pd.DataFrame(path), parsed))
            return _finished(data, parsed)
    paths = _paths(path)
    return read_from(_from_files(path, paths, hints), paths)


def _from_files(
    path: Source, paths: list[Path], hints: dict[str, Any]
) -> xr.DataArray | xr.Dataset:
    kinds = {}
    for each in paths:
        with _naming(each):
            kinds[each] = _kind(each)
    if set(kinds.values()) == {"image"}:
        parsed = Hints.of(hints, images=True)
        return _finished(_reader(_KINDS["image"][0])(paths, parsed), parsed)
    source = path if isinstance(path, str | os.PathLike) else listed(paths, most=3)
    with _naming(source):
        parsed = Hints.of(hints)
        if "image" in kinds.values():
            raise FieldError("it mixes images with other files. Choose with a narrower glob.")
        if set(kinds.values()) == {"npy"} and paths[1:] and _holds_axes(paths, parsed):
            data = _reader("formats.numpy_files:read_npy_files")(paths, parsed)
            return _finished(_tidied(data), parsed)
    # Across several files, times that the user gives are those of the files.
    one_each = len(paths) > 1 and parsed.gives_points("t") and "t" not in parsed.dims
    own = replace(parsed, t=None, dt=None) if one_each else parsed
    parts = {}
    for each, kind in kinds.items():
        with _naming(each):
            parts[each] = _tidied(_reader(_KINDS[kind][0])(each, own))
    with _naming(source):
        data = _tidied(joined(parts, parsed)) if len(parts) > 1 else parts[paths[0]]
        return _finished(data, parsed)


def _reader(name: str) -> Any:
    return pkgutil.resolve_name(f"xpdeval.fields.{name}")


def _holds_axes(paths: Sequence[Path], hints: Hints) -> bool:
    return any(axis_of(path.stem) or path.stem == hints.name_of("x") for path in paths)


@contextmanager
def _naming(source: object) -> Iterator[None]:
    try:
        yield
    except (FieldError, TableError) as error:
        if str(error).startswith(f"{source}: "):
            raise
        raise FieldError(f"{source}: {error}") from error.__cause__
    except OSError as error:
        raise FieldError(f"{source}: it cannot be read ({error.strerror or error}).") from error


def _paths(source: Source) -> list[Path]:
    if isinstance(source, list | tuple) and source:
        return [path for each in source for path in _paths(each)]
    if not isinstance(source, str | os.PathLike):
        raise FieldError(
            "open_field takes a path, a glob, a list of paths or a DataFrame, "
            f"not {type(source).__name__}."
        )
    path = Path(source).expanduser()
    if not os.path.exists(path):
        found = [Path(match) for match in glob.glob(str(path), recursive=True)]
        found = [match for match in found if match.is_file() or _is_zarr(match)]
        if not found:
            raise FieldError(f"{source}: no such file or folder, and no file matches it.")
    elif path.is_dir() and not _is_zarr(path):
        found = [each for each in path.iterdir() if each.suffix.lower() in _SUFFIXES]
    else:
        return [path]
    # Hidden files and Excel's locks are not data, and text beside other data is its notes.
    found = [each for each in found if not each.name.startswith((".", "~$"))]
    found = [each for each in found if each.suffix.lower() not in (".txt", ".hdr")] or found
    kinds = {_SUFFIXES.get(each.suffix.lower()) for each in found}
    if not found:
        raise FieldError(f"{source}: it holds no file of a known format ({' '.join(_SUFFIXES)}).")
    if len(kinds) > 1:
        suffixes = sorted({each.suffix for each in found})
        raise FieldError(
            f"{source}: it holds files of several formats ({listed(suffixes)}). "
            f"Choose with a glob such as *{suffixes[0]}."
        )
    return sorted(found, key=natural_key)


def _is_zarr(path: Path) -> bool:
    marks = ("zarr.json", ".zgroup", ".zarray")
    return path.is_dir() and (path.suffix == ".zarr" or any((path / m).exists() for m in marks))


def _kind(path: Path) -> str:
    """By the first bytes if they tell, since suffixes are often wrong."""
    if path.is_dir():
        return "Zarr"
    with path.open("rb") as stream:
        head = stream.read(1024)
    if not head:
        raise FieldError("it is empty.")
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, head):
            return kind
    for signature, cause in _REFUSED.items():
        if re.match(signature, head):
            raise FieldError(cause)
    if head.startswith(b"PK"):
        with decoding("an .npz or .xlsx archive"), zipfile.ZipFile(path) as archive:
            entries = archive.namelist()
        if "xl/workbook.xml" in entries:
            return "xlsx"
        if entries and not any(entry.endswith(".npy") for entry in entries):
            raise FieldError(f"it is a zip archive ({listed(entries, 3)}), but not .npz or .xlsx.")
        return "npz"
    kind = _SUFFIXES.get(path.suffix.lower(), "table")
    # Version 4 of MATLAB's format has no signature, and HDF5's may follow a user block.
    if kind in ("table", "image") or (kind in ("MATLAB", "HDF5") and 0 in head):
        return kind
    raise FieldError(f"it is not a valid {kind} file, whatever its name says.")


def _tidied(data: xr.Dataset) -> xr.Dataset:
    """With sorted axes in the usual order, and without rounding in its imaginary part."""
    # An axis such as r keeps its name. Unmarked, it is known only from an equation.
    axes = axis_dims(data)
    unsettled = set(axes.values()) == {"t"} and len(data.indexes) > 1
    if sample_dim(data) or unsettled or not all(map(canonical_name, axes)):
        return data
    is_state = "t" not in data.dims
    had_time = "t" in data.variables
    data, names = named_axes(as_dataset(data), start=is_state)
    for dim in names:
        values = data[dim].values
        labels = Labels.of(dim, values, Calendar.of(values, "s") if is_calendar(values) else None)
        points = values[labels.order] if is_calendar(values) else labels.points
        data = data.isel({dim: labels.order}).assign_coords({dim: (dim, points, data[dim].attrs)})
    full = [array for array in data.data_vars.values() if set(names) <= set(array.dims)]
    if not full:
        raise FieldError(f"no variable lies on all of {', '.join(names)}. Choose with variable=.")
    ensemble = dict.fromkeys(dim for array in full for dim in array.dims if dim not in names)
    data = data.drop_dims([dim for dim in data.dims if dim not in (*ensemble, *names)])
    data = data.assign({n: real_if_negligible(a.variable) for n, a in data.data_vars.items()})
    data = data.transpose(*ensemble, *names)
    return data.isel(t=0, drop=not had_time) if is_state else data


def _finished(data: xr.Dataset, hints: Hints) -> xr.DataArray | xr.Dataset:
    if hints.time_unit is not None and "t" in data.coords and data.t.ndim:
        data = counted_in(data, hints.time_unit)
    if hints.cell_centred is not None:
        mark = {"cell_centred": int(bool(hints.cell_centred))}
        data = data.assign_coords({d: data[d].assign_attrs(mark) for d in "xyz" if d in data.dims})
    if hints.chunks is not None:
        try:
            data = data.chunk(hints.chunks)
        except (TypeError, ValueError) as error:
            raise FieldError(f"chunks={hints.chunks!r} cannot be used ({error}).") from error
    if len(data.data_vars) > 1:
        return data
    (array,) = data.data_vars.values()
    array = array.assign_attrs({**data.attrs, **array.attrs})
    if array.name == _UNNAMED:
        array.name = array.attrs.pop("__xarray_dataarray_name__", None)
    return array
