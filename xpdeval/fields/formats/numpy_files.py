"""NumPy's .npy and .npz files, and MDBench's layout in the latter. Nothing is unpickled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from xpdeval.fields.coordinates import SPACE
from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.arrays import FIELD_DIM, from_arrays
from xpdeval.fields.formats.hints import AXES, Hints
from xpdeval.fields.formats.names import listed
from xpdeval.fields.formats.stored import Array, Stored, decoding

_PICKLED = "pickled Python objects, which are never loaded because they can run code"


def read_npy(path: Path, hints: Hints) -> xr.Dataset:
    return from_arrays({"u": _stored(path)}, _with_coordinate_files(hints, path.parent))


def read_npy_files(paths: Sequence[Path], hints: Hints) -> xr.Dataset:
    """Files such as u.npy, x.npy and t.npy, as if they were one archive."""
    return from_arrays({path.stem: _stored(path) for path in paths}, hints)


def read_npz(path: Path, hints: Hints) -> xr.Dataset:
    arrays: dict[str, Array] = {}
    pickled = []
    with decoding("an .npz archive"), np.load(path, allow_pickle=False) as archive:
        for name in archive:
            try:
                arrays[name] = np.asarray(archive[name])
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                pickled.append(name)
    try:
        return from_arrays(arrays, _mdbench_hints(arrays, hints))
    except FieldError as error:
        if not pickled:
            raise
        raise FieldError(f"{error} It also has {listed(pickled)}: {_PICKLED}.") from None


def _mdbench_hints(arrays: Mapping[str, Array], hints: Hints) -> Hints:
    """MDBench keeps u and its rate du as (*space, t, field), and calls the fields u0, u1, ..."""
    if not {"u", "du", "t", "x"} <= arrays.keys() or hints.dims:
        return hints
    dims = (*(dim for dim in SPACE if dim in arrays), "t")
    shape = arrays["u"].shape
    if shape[:-1] != tuple(np.size(arrays[dim]) for dim in dims) or arrays["du"].shape != shape:
        return hints
    names = hints.names or (tuple(f"u{i}" for i in range(shape[-1])) if shape[-1] > 1 else ())
    return replace(hints, dims=(*dims, FIELD_DIM), variable=hints.variable or ("u",), names=names)


def _with_coordinate_files(hints: Hints, folder: Path) -> Hints:
    """An .npy file has one array, so a name given for an axis is that of another file."""
    for axis in AXES:
        if name := hints.name_of(axis):
            found = [path for path in (Path(name), folder / name) if path.is_file()]
            if not found:
                raise FieldError(f"{axis}={name!r} is not an .npy file. Pass one, or the values.")
            hints = replace(hints, **{axis: np.asarray(_stored(found[0]))})  # type: ignore[arg-type]
    return hints


def _stored(path: Path) -> xr.Variable:
    with decoding("an .npy array"):
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            if "Python objects" not in str(error):
                raise
            raise FieldError(f"it holds {_PICKLED}. Save the arrays with numpy.savez.") from None
    return Stored(path, array.shape, array.dtype, partial(_read, path.resolve())).variable({})


def _read(path: Path, key: tuple[slice, ...]) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")[key]
