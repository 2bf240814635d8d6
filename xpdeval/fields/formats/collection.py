"""Joining the fields of several files: along time, as members, or as variables."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval.fields.coordinates import SPACE, canonical_name, is_calendar, same_labels
from xpdeval.fields.errors import FieldError
from xpdeval.fields.file_names import distinct_names, times_from_names
from xpdeval.fields.formats.hints import Hints
from xpdeval.fields.tidy import readable, sample_dim
from xpdeval.fields.units import converted, units_of

# The grids have been compared, up to rounding, before xarray joins them.
_SAME_GRID: dict[str, Any] = {"join": "override", "combine_attrs": "drop_conflicts"}
# Points of different runs that are this close, as a share of the axis, are the same.
_ROUNDING = 1e-9


def joined(parts: Mapping[Path, xr.Dataset], hints: Hints) -> xr.Dataset:
    """Single states become frames. Runs are joined in time, or side by side if they overlap."""
    parts = _in_common_units(parts)
    (first_path, first), *_ = parts.items()

    def alike(part: xr.Dataset, dim: str) -> bool:
        return dim not in first.dims or same_labels(first[dim].values, part[dim].values)

    if all(map(sample_dim, parts.values())):
        return _side_by_side(parts)
    for (path, part), dim in itertools.product(parts.items(), (*SPACE, "t")):
        if (dim in first.dims) != (dim in part.dims) or not ("t" in first.dims or alike(part, dim)):
            raise FieldError(
                f"{path.name} and {first_path.name} differ along {dim}. Open them one by one."
            )
    datasets = list(parts.values())
    names = [name for part in datasets for name in part.data_vars]
    one_grid = all(alike(part, dim) for part in datasets for dim in SPACE)
    simultaneous = one_grid and "t" in first.dims and all(alike(part, "t") for part in datasets)
    if simultaneous and len(set(names)) == len(names):
        return xr.merge(datasets, compat="override", **_SAME_GRID)
    for path, part in parts.items():
        if set(part.data_vars) != set(first.data_vars):
            raise FieldError(
                f"{path.name} and {first_path.name} hold different fields. Choose with variable=."
            )
    if simultaneous:
        return _concatenated(datasets, "file").assign_coords(file=distinct_names(list(parts)))
    if "t" not in first.dims:
        times = _frame_times(parts, hints)
        frames = [part.drop_vars("t", errors="ignore") for part in datasets]
        return _concatenated(frames, "t").assign_coords(t=times)
    # Runs begin together, where the parts of one run follow each other.
    starts = np.array([part.t.values[0] for part in datasets])
    return _in_sequence(parts) if one_grid and len(set(starts)) == len(starts) else _padded(parts)


def _padded(parts: Mapping[Path, xr.Dataset]) -> xr.Dataset:
    """Runs of unequal length or grid on the union of their points, with NaN where one has none."""
    runs = list(parts.values())
    for dim in (dim for dim in ("t", *SPACE) if dim in runs[0].dims):
        points = np.unique(np.concatenate([run[dim].values for run in runs]))
        if points.dtype.kind == "f":
            points = points[np.r_[True, np.diff(points) > _ROUNDING * np.ptp(points)]]
        nearest = (pd.Index(points).get_indexer(run[dim].values, "nearest") for run in runs)
        moved = zip(runs, [points[at] for at in nearest], strict=True)
        runs = [run.assign_coords({dim: run[dim].copy(data=own).variable}) for run, own in moved]
        runs = [run.reindex({dim: points}) for run in runs]
    return _concatenated(runs, "run").assign_coords(run=distinct_names(list(parts)))


def _side_by_side(parts: Mapping[Path, xr.Dataset]) -> xr.Dataset:
    """Scattered samples, each labelled with its file."""
    runs = []
    for name, part in zip(distinct_names(list(parts)), parts.values(), strict=True):
        part = part.rename({dim: "sample" for dim in [sample_dim(part)] if dim != "sample"})
        label = "file" if "run" in part.coords else "run"
        runs.append(
            part.assign_coords({label: ("sample", [name] * part.sizes["sample"], {"ensemble": 1})})
        )
    return _concatenated(runs, "sample")


def _in_common_units(parts: Mapping[Path, xr.Dataset]) -> dict[Path, xr.Dataset]:
    """Each axis and field in the unit of the first file that states one."""
    if len({is_calendar(p.t.values) and p.t.dtype.kind for p in parts.values() if "t" in p}) > 1:
        raise FieldError("the files' times mix numbers, dates or durations. Open them one by one.")
    wanted: dict[Hashable, tuple[str, Path]] = {}
    for path, part in reversed(list(parts.items())):
        wanted |= {n: (units_of(v), path) for n, v in part.variables.items() if units_of(v)}
    common = dict(parts)
    for (path, part), (name, (unit, source)) in itertools.product(parts.items(), wanted.items()):
        if name in part.variables and units_of(part[name]) != unit:
            what = f"{name} is in {{}} in {path.name} and in {{}} in {source.name}"
            variable = readable(part.variables[name].to_base_variable())
            moved = converted(variable, unit, what, canonical_name(name))
            common[path] = common[path].assign({name: moved})
    return common


def _concatenated(parts: list[xr.Dataset], dim: str) -> xr.Dataset:
    for other in set(parts[0].indexes) - {"t", *SPACE}:
        if not all(parts[0].indexes[other].equals(part.indexes.get(other)) for part in parts):
            raise FieldError(f"the files have different members along {other!r}.")
    varying: Any = "minimal" if dim in parts[0].dims else "all"
    try:
        return xr.concat(parts, dim, varying, "different", "equals", **_SAME_GRID)
    except ValueError as error:
        raise FieldError(f"the files do not fit together ({error}).") from error


def _frame_times(parts: Mapping[Path, xr.Dataset], hints: Hints) -> np.ndarray | xr.Variable:
    if (given := hints.points("t", len(parts))) is not None:
        return given
    if all("t" in part.coords for part in parts.values()):
        return xr.Variable.concat([part.t.variable for part in parts.values()], "t")
    with suppress(FieldError):
        if (named := times_from_names(list(parts))) is not None:
            return np.array(named)
    raise FieldError("each file is one state, and their names give no times. Pass t= or dt=.")


def _in_sequence(parts: Mapping[Path, xr.Dataset]) -> xr.Dataset:
    ordered = sorted(parts.items(), key=lambda item: item[1].t.values[0])
    pieces = [ordered[0][1]]
    for path, part in ordered[1:]:
        before = pieces[-1]
        # A restarted run begins with the frame on which the last one ended.
        if same_labels(before.t.values[-1:], part.t.values[:1]) and part.sizes["t"] > 1:
            last, again = (p.isel(t=i, drop=True) for p, i in ((before, -1), (part, 0)))
            if all(_repeated(last[name].values, again[name].values) for name in part.data_vars):
                part = part.isel(t=slice(1, None))
        if part.t.values[0] <= before.t.values[-1]:
            raise FieldError(
                f"the times in {path.name} overlap those of another file without being the same. "
                "Open the files one by one."
            )
        pieces.append(part)
    return _concatenated(pieces, "t")


def _repeated(last: np.ndarray, again: np.ndarray) -> bool:
    size = np.abs(last[np.isfinite(last)]).max(initial=0)
    return np.allclose(last, again, atol=1e-8 * size, equal_nan=True)
