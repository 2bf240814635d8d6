"""Arrays in HDF5 files, which MATLAB's v7.3 files are too."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from xpdeval._decoding import decoded
from xpdeval.fields.formats.stored import Stored, decoding

_COMPLEX_PARTS = (("real", "imag"), ("re", "im"), ("r", "i"))
_NUMBERS = "scale_factor add_offset _FillValue missing_value valid_min valid_max valid_range"
_TEXTS = ("units", "unit", "calendar", "long_name", "axis")


def arrays_under(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """Every numeric array in the group or below it, by its path from there."""
    items: dict[str, Any] = {}
    group.visititems(items.__setitem__)
    return {f"/{name}": item for name, item in items.items() if is_numeric(item)}


def is_numeric(item: Any) -> bool:
    if not isinstance(item, h5py.Dataset) or item.shape is None:
        return False
    return item.dtype.kind in "biufc" or item.dtype.names in _COMPLEX_PARTS


def stored(item: h5py.Dataset, *, reverse: bool = False) -> xr.Variable:
    """With `reverse` the axes are as MATLAB shows them, which writes them last first."""
    path = Path(item.file.filename)
    dtype = np.result_type(item.dtype[0], np.complex64) if item.dtype.names else item.dtype
    step = -1 if reverse else 1
    read = partial(_read, path.resolve(), item.name, step)
    with decoding("HDF5"):
        attrs = {key: item.attrs[key] for key in _NUMBERS.split() if key in item.attrs}
        words = {key.lower(): item.attrs[key] for key in item.attrs if key.lower() in _TEXTS}
    attrs |= {"units" if key == "unit" else key: "".join(texts(v)) for key, v in words.items()}
    block = item.chunks and item.chunks[::step]
    return Stored(path, item.shape[::step], dtype, read, block).variable(attrs)


def _read(path: Path, name: str, step: int, key: tuple[Any, ...]) -> np.ndarray:
    with h5py.File(path, "r") as file:
        values = np.asarray(file[name][key[::step]])
    if values.dtype.names:
        real, imaginary = values.dtype.names
        values = values[real] + 1j * values[imaginary]
    return values.T if step < 0 else values


def texts(attribute: Any) -> list[str]:
    """An attribute that holds one or more strings, however they were encoded."""
    return [decoded(s) if isinstance(s, bytes) else str(s) for s in np.ravel(attribute).tolist()]
