"""Writing a field to netCDF or Zarr, a chunk at a time and whole or not at all."""

from __future__ import annotations

import errno
import json
import os
import threading
import warnings
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xpdeval._extras import require
from xpdeval._files import check_destination, replacing, sources_of
from xpdeval._progress import progress
from xpdeval.fields.errors import FieldError

_NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")


def check_field_destination(path: str | os.PathLike[str]) -> Path:
    """Refuse a path that `write_field` would, before any long work is done."""
    target = check_destination(path)
    suffix = Path(path).suffix.lower()
    if suffix == ".zarr":
        require("zarr", extra="zarr")
        is_store = any((target / mark).exists() for mark in ("zarr.json", ".zgroup"))
        if target.exists() and not is_store and (target.is_file() or any(target.iterdir())):
            raise FieldError(f"{path} exists and is not a Zarr store, so it is not replaced.")
        if any(target.glob("*/.zgroup")) or any(target.glob("*/*/zarr.json")):
            raise FieldError(f"{path} holds groups, which would be lost. Name a new store.")
    elif suffix not in _NETCDF:
        raise FieldError(f"Cannot write {path}: name a netCDF file (.nc) or a Zarr store (.zarr).")
    elif target.is_dir():
        raise FieldError(f"Cannot write {path}: it is a folder. Name a file.")
    return target


def write_field(obj: xr.DataArray | xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Save a field as netCDF (.nc) or Zarr (.zarr), for `open_field` to read back.

    A lazy field is computed and written chunk by chunk, so it may be larger than memory. After an
    error or an interrupt, whatever was at `path` is still there and nothing else is left behind.
    A file that the field was read from is never replaced.
    """
    if not isinstance(obj, xr.DataArray | xr.Dataset):
        raise FieldError(f"write_field takes a DataArray or Dataset, not {type(obj).__name__}.")
    check_field_destination(path)
    data = obj.to_dataset(name=obj.name or "u") if isinstance(obj, xr.DataArray) else obj
    data = data.drop_encoding().copy()
    data.attrs = _storable(data.attrs)
    for variable in data.variables.values():
        variable.attrs = _storable(variable.attrs)
    writer = _write_zarr if Path(path).suffix.lower() == ".zarr" else _write_netcdf
    with replacing(path, sources_of(obj)) as temporary:
        _interruptibly(lambda: writer(data, temporary))


def _write_netcdf(data: xr.Dataset, path: Path) -> None:
    try:
        data.to_netcdf(path, engine="netcdf4", auto_complex=True)
    except RuntimeError as error:
        # The netCDF library hides the system's reason.
        if not str(error).startswith("NetCDF: "):
            raise
        raise OSError(errno.EIO, f"it cannot be written; is the disk full? ({error})") from error


def _write_zarr(data: xr.Dataset, path: Path) -> None:
    for variable in data.variables.values():
        # Zarr's chunks are all of one size, but for a shorter last one.
        if variable.chunks and any(set(c[:-1]) - {max(c)} for c in variable.chunks):
            variable.data = variable.data.rechunk(tuple(map(max, variable.chunks)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Zarr V3 specification.*")
        data.to_zarr(path, mode="w-", consolidated=False)


def _storable(attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """Attributes as the numbers and text that both formats can hold."""
    return {key: _plain(value) for key, value in attrs.items() if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return int(value)
    if isinstance(value, str | int | float | np.integer | np.floating):
        return value
    if isinstance(value, list | tuple | np.ndarray) and all(
        isinstance(item, int | float | np.integer | np.floating) for item in np.atleast_1d(value)
    ):
        return np.asarray(value, dtype=np.result_type(np.asarray(value), np.int8))
    return json.dumps(value, default=str) if isinstance(value, dict | list | tuple) else str(value)


def _interruptibly(write: Callable[[], object]) -> None:
    """Write from another thread, and on Ctrl-C stop at the next chunk and wait for that.

    An interrupt inside xarray can leave the netCDF library's lock held for good, and Dask's shared
    threads would go on writing into a folder that is being removed.
    """
    import dask
    from dask.callbacks import Callback
    from dask.system import CPU_COUNT

    if dask.base.get_scheduler() not in (None, dask.threaded.get):
        write()
        return
    stopped = threading.Event()

    def check(*_: Any) -> None:
        if stopped.is_set():
            raise CancelledError

    def advance(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        bar.update(1 / sum(len(state[s]) for s in ("ready", "waiting", "running", "finished")))

    with (
        progress(total=1.0, description="Writing") as bar,
        ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool,
        dask.config.set(pool=pool),
        Callback(pretask=check, posttask=advance),
        ThreadPoolExecutor(1) as writer,
    ):
        try:
            writer.submit(write).result()
        finally:
            stopped.set()
