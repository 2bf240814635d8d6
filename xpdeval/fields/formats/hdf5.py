"""Arrays in HDF5 files, which MATLAB's v7.3 files are too."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.names import listed
from xpdeval.fields.formats.stored import Stored

_COMPLEX_PARTS = (("real", "imag"), ("re", "im"), ("r", "i"))


def chosen_group(file: h5py.File, name: str | None) -> h5py.Group:
    if name is None:
        return file
    if not isinstance(group := file.get(name), h5py.Group):
        raise FieldError(f"group={name!r} is not a group in it. It has: {listed(file)}.")
    return group


def arrays_under(group: h5py.Group) -> dict[str, Stored]:
    """Every numeric array in the group or below it, by its path from there."""
    arrays = {}

    def visit(name: str, item: Any) -> None:
        if is_numeric(item):
            arrays[f"/{name}"] = stored(item)

    group.visititems(visit)
    return arrays


def is_numeric(item: Any) -> bool:
    if not isinstance(item, h5py.Dataset) or item.shape is None:
        return False
    return item.dtype.kind in "biufc" or item.dtype.names in _COMPLEX_PARTS


def stored(item: h5py.Dataset, *, reverse: bool = False) -> Stored:
    """With `reverse` the axes are as MATLAB shows them, which writes them last first."""
    path = Path(item.file.filename)
    dtype = np.result_type(item.dtype[0], np.complex64) if item.dtype.names else item.dtype
    step = -1 if reverse else 1
    read = partial(_read, path.resolve(), item.name, reverse)
    block = item.chunks and item.chunks[::step]
    return Stored(path, item.shape[::step], dtype.newbyteorder("="), read, block)


def _read(path: Path, name: str, reverse: bool, key: tuple[slice, ...]) -> np.ndarray:
    with h5py.File(path, "r") as file:
        values = np.asarray(file[name][key[::-1] if reverse else key])
    if values.dtype.names:
        real, imaginary = values.dtype.names
        values = values[real] + 1j * values[imaginary]
    return values.T if reverse else values


def texts(attribute: Any) -> list[str]:
    """An attribute that holds one or more strings, however they were encoded."""
    return [s.decode() if isinstance(s, bytes) else str(s) for s in np.atleast_1d(attribute)]
