"""Arrays that stay in their file until a chunk is asked for, on any worker."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.fields.errors import FieldError
from xpdeval.fields.tidy import frame_chunks


@contextmanager
def decoding(kind: str, prefix: str = "") -> Iterator[None]:
    """Turn whatever a decoder raises on a damaged file into a FieldError."""
    try:
        yield
    except (FieldError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise FieldError(
            f"{prefix}it cannot be read as {kind}, and may be truncated or damaged "
            f"({str(error).strip() or type(error).__name__})."
        ) from error


@dataclass(frozen=True, eq=False)
class Stored:
    """An array in the file at `path`. `read` takes a tuple of slices, and can be pickled."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[tuple[slice, ...]], Any]
    block: tuple[int, ...] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        with decoding("an array", f"{self.path}: "):
            return np.asarray(self.read(key), dtype=self.dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[(slice(None),) * self.ndim], dtype=dtype)


def as_variable(array: Stored | np.ndarray, dims: Sequence[str]) -> xr.Variable:
    """The array on these dims; a stored one is chunked in whole frames."""
    if not isinstance(array, Stored):
        return xr.Variable(dims, array)
    import dask.array

    if not math.prod(array.shape):
        raise FieldError(f"it holds an empty array, of shape {array.shape}.")
    sizes = dict(zip(dims, array.shape, strict=True))
    blocks = dict(zip(dims, array.block or (), strict=False))
    chunks = frame_chunks(sizes, array.dtype.itemsize, blocks)
    lazy = dask.array.from_array(
        array,
        chunks=tuple(chunks[dim] for dim in dims),
        name=f"read-{os.urandom(16).hex()}",
        meta=np.empty((0,) * array.ndim, array.dtype),
        getitem=_read_chunk,
        fancy=False,
    )
    return xr.Variable(dims, lazy)


def _read_chunk(array: Stored, key: tuple[Any, ...], *_: Any, **__: Any) -> np.ndarray:
    """Dask may fold later indexing into the read, while files take forward slices only."""
    key = key if isinstance(key, tuple) else (key,)
    outer: list[slice] = []
    inner: list[int | slice | None] = []
    sizes = iter(array.shape)
    for index in key:
        if index is None:
            inner.append(index)
            continue
        span = range(next(sizes))[index]
        if isinstance(span, int):
            outer.append(slice(span, span + 1))
            inner.append(0)
        else:
            forward = span if span.step > 0 else span[::-1]
            outer.append(slice(forward.start, forward.stop, forward.step) if span else slice(0))
            inner.append(slice(None, None, 1 if span.step > 0 else -1))
    return array[(*outer, *(slice(None) for _ in sizes))][tuple(inner)]
