"""Arrays that stay in their file until a chunk is asked for, on any worker."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.names import leaf, split_unit
from xpdeval.fields.tidy import frame_chunks

Array = np.ndarray | xr.Variable
# What the libraries say of a sound file that is absent, locked, or needs a codec that they lack.
_SOUND = re.compile(
    "(?i)no such file|permission|to lock|group not found|plugin|codec|not available"
)


@contextmanager
def decoding(kind: str, path: Path | None = None) -> Iterator[None]:
    """For calls to a format's library alone, which a damaged file can make raise anything."""
    try:
        yield
    except (FieldError, ImportError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip() or type(error).__name__
        doubt = "" if _SOUND.search(cause) else ", and may be truncated or damaged"
        place = "" if path is None else f"{path}: "
        raise FieldError(f"{place}it cannot be read as {kind}{doubt} ({cause}).") from error


@dataclass(eq=False)
class Stored(xr.backends.BackendArray):
    """An array in the file at `path`. `read` takes integers and slices, and can be pickled."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[tuple[Any, ...]], Any]
    block: tuple[int, ...] | None = None
    valid: Any = None

    def __getitem__(self, key: Any) -> np.ndarray:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._values)

    def _values(self, key: tuple[Any, ...]) -> np.ndarray:
        with decoding("an array", self.path):
            values = np.array(self.read(key), self.dtype.newbyteorder("="))
        if self.valid is not None:
            values[(values < self.valid[0]) | (values > self.valid[1])] = np.nan
        return values

    def variable(self, attrs: Mapping[str, Any], dims: Sequence[str] | None = None) -> xr.Variable:
        """Lazy, and with the CF attributes for packing, missing values and dates applied."""
        attrs = dict(attrs)
        array = replace(self, dtype=self.dtype.newbyteorder("="))
        ends = attrs.pop("valid_min", -np.inf), attrs.pop("valid_max", np.inf)
        limits = np.ravel(attrs.pop("valid_range", np.hstack(ends)))
        # As in netCDF4, limits apply before unpacking, and only if the stored type can hold them.
        if {limits.dtype.kind, self.dtype.kind} <= set("iuf") and "_Unsigned" not in attrs:
            finite = limits[np.isfinite(limits)]
            if finite.size and limits.size == 2 and all(finite.astype(self.dtype) == finite):
                array = replace(array, dtype=np.result_type(array.dtype, "f4"), valid=limits)
        dims = dims or [f"_{i}" for i in range(self.ndim)]
        variable = _decoded(xr.Variable(dims, indexing.LazilyIndexedArray(array), attrs))
        variable.encoding = {"block": self.block or ()}
        return variable


def _decoded(raw: xr.Variable) -> xr.Variable:
    durations = xr.coders.CFTimedeltaCoder(decode_via_units=False)
    unit, since, origin = str(raw.attrs.get("units")).partition(" since ")
    try:
        with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
            return xr.conventions.decode_cf_variable("", raw, decode_timedelta=durations)
    except (TypeError, ValueError) as error:
        if not since:
            raise FieldError(f"the attributes {raw.attrs} cannot be applied ({error}).") from error
        # Years, months and "since start" make no dates, but they do count time.
        raw.attrs.update(units=unit, since=origin)
        return _decoded(raw)


def variable_of(array: Array) -> xr.Variable:
    """With the dims _0, _1, ... that stand for axes not yet named."""
    dims = [f"_{i}" for i in range(array.ndim)]
    return array if isinstance(array, xr.Variable) else xr.Variable(dims, array)


def stated(name: str, axis: xr.Variable) -> dict[str, Any]:
    """An axis's attributes, with any unit that its name gives, as time_s does."""
    unit = split_unit(leaf(name))[1]
    return {"units": unit, **axis.attrs} if unit else axis.attrs


def as_variable(array: xr.Variable, dims: Sequence[Any]) -> xr.Variable:
    """The array on these dims; a stored one is chunked in whole frames."""
    array = array.copy(deep=False)
    array.dims = tuple(dims)
    if (block := array.encoding.pop("block", None)) is None:
        return array
    if not array.size:
        raise FieldError(f"it holds an empty array, of shape {array.shape}.")
    sizes, blocks = (dict(zip(dims, each, strict=False)) for each in (array.shape, block))
    chunks = frame_chunks(sizes, array.dtype.itemsize, blocks)
    return array.chunk(chunks, name=f"read-{os.urandom(16).hex()}")
