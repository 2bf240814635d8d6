"""MATLAB files up to version 7. Those of version 7.3 are HDF5."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.fields.formats.arrays import from_arrays
from xpdeval.fields.formats.hints import Hints
from xpdeval.fields.formats.stored import decoding


def read_mat(path: Path, hints: Hints) -> xr.Dataset:
    from scipy.io import loadmat

    with decoding("a MATLAB file"), warnings.catch_warnings(), path.open("rb") as stream:
        # SciPy only warns of a variable that it cannot read.
        warnings.filterwarnings("error", "Unreadable variable")
        contents = loadmat(stream)
    names = [name for name in contents if not name.startswith("__")]
    arrays = dict(pair for name in names for pair in _flattened(f"/{name}", contents[name]))
    if hints.group:
        arrays = {n: a for n, a in arrays.items() if n.startswith(f"/{hints.group.strip('/')}/")}
    return from_arrays(arrays, hints)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays inside structs, as s/u, and inside cells, as c1, c2 and so on."""
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names is None and value.dtype.kind != "O":
        yield name, value
        return
    for number, item in enumerate(value.ravel(order="F"), start=1):
        own = name if value.size == 1 else f"{name}{number}"
        if value.dtype.names is None:
            yield from _flattened(own, item)
        for part in value.dtype.names or ():
            yield from _flattened(f"{own}/{part}", item[part])
