"""Runs that share no grid: a list or dict of fields, a padded ensemble, or labelled samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.fields.errors import FieldError
from xpdeval.fields.samples import run_labels
from xpdeval.fields.tidy import axis_dims, sample_dim

Data = xr.DataArray | xr.Dataset
AnyData = Data | Sequence[Data] | Mapping[Any, Data]

# Fewer empty points along a space axis are dead sensors.
_FEWEST_PADDED = 3
# With this share of an axis empty, the run lies on other points, even if they are uneven.
_OTHER_POINTS = 0.25


@dataclass(frozen=True, eq=False)
class SeparateRuns:
    """Each run by its labels, of which there is one for each of `dims`."""

    dims: tuple[str, ...]
    fields: Mapping[tuple[Any, ...], Data]


def separate_runs(data: Any) -> SeparateRuns | None:
    """None if the data is one field, or an ensemble whose members all fill its grid."""
    if isinstance(data, xr.DataArray | xr.Dataset):
        return _labelled(data) if sample_dim(data) else _unpadded(data)
    if not isinstance(data, Mapping | list | tuple):
        return None
    runs = dict(data if isinstance(data, Mapping) else enumerate(data))
    if not runs:
        raise FieldError("The data holds no runs. Pass a field, or a list or dict of fields.")
    for name, run in runs.items():
        if not isinstance(run, xr.DataArray | xr.Dataset):
            raise FieldError(
                f"Each run must be an xarray DataArray or Dataset, and run {name!r} is a "
                f"{type(run).__name__}. Use open_field for a file or DataFrame."
            )
        if "run" in run.dims or (sample_dim(run) and run_labels(run)):
            raise FieldError(f"Run {name!r} holds several runs itself. List them one by one.")
    return SeparateRuns(("run",), {(name,): run for name, run in runs.items()})


def _labelled(samples: Data) -> SeparateRuns | None:
    if not (dims := run_labels(samples)):
        return None
    labels = samples.coords.to_dataset()[list(dims)].reset_coords().to_dataframe()
    groups = labels.groupby(list(dims), dropna=False).indices
    runs = {}
    for label, at in groups.items():
        key = label if len(dims) > 1 else (label,)
        own = samples.isel({sample_dim(samples): at})
        runs[key] = own.assign_coords(dict(zip(dims, key, strict=True)))
    return SeparateRuns(dims, runs)


def _unpadded(data: Data) -> SeparateRuns | None:
    axes = axis_dims(data)
    clock = next((dim for dim, axis in axes.items() if axis == "t"), None)
    arrays = [data] if isinstance(data, xr.DataArray) else list(data.data_vars.values())
    arrays = [array for array in arrays if set(axes) < set(array.dims) and array.size]
    if clock is None or not arrays or not set(axes) <= set(data.indexes):
        return None
    # Images of several sizes are replicates of one experiment, and are judged together.
    if "pixel_size" in data.coords:
        return None
    # Padding shows at the ends of the record, so a complete ensemble is not read.
    ends = {clock: np.unique(np.array([0, 1, -1]) % data.sizes[clock])}
    if not any(array.variable.isel(ends).isnull().any() for array in arrays):
        return None
    present = xr.Variable((), False)
    for array in arrays:
        present = present | array.variable.notnull()
    dims = tuple(str(dim) for dim in present.dims if dim not in axes)
    filled = xr.Dataset({f"on {d}": present.any(set(axes) - {d}) for d in axes}).compute()
    cuts = {}
    for index in np.ndindex(*(data.sizes[dim] for dim in dims)):
        at: dict[str, Any] = dict(zip(dims, index, strict=True))
        for dim, axis in axes.items():
            flags = filled[f"on {dim}"]
            own, shared = flags.isel({d: at[d] for d in dims}).values, flags.any(dims).values
            if (kept := _own_points(data[dim].values, own, shared, axis == "t")) is not None:
                at[dim] = kept
        cuts[tuple(data[dim].values[at[dim]] for dim in dims)] = at
    distinct = len(cuts) == np.prod([data.sizes[dim] for dim in dims])
    if not distinct or all(len(at) == len(dims) for at in cuts.values()):
        return None
    return SeparateRuns(dims, {key: data.isel(at) for key, at in cuts.items()})


def _own_points(
    points: np.ndarray, own: np.ndarray, shared: np.ndarray, is_time: bool
) -> np.ndarray | None:
    """Where along an axis a member lies, or None if what it lacks is only a gap in its data."""
    kept, lacking = np.flatnonzero(own), int((shared & ~own).sum())
    if len(kept) < 2 or lacking < (1 if is_time else _FEWEST_PADDED):
        return None
    if lacking == 1 and not own[0]:
        # A lost first frame, which start= can replace.
        return None
    span = np.arange(kept[0], kept[-1] + 1)
    steps = np.diff(points[kept])
    steps = steps.astype(float) if steps.dtype.kind in "iufm" else np.diff(kept)
    if np.allclose(steps, steps[0], rtol=1e-3, atol=0) or len(kept) < (1 - _OTHER_POINTS) * len(
        span
    ):
        return kept
    return span if is_time and shared.sum() > shared[span].sum() else None
