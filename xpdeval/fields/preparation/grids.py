"""Masks, and regridding by Lagrange interpolation or conservative cell averages."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from xpdeval.fields.coordinates import as_labels, canonical_name, same_labels
from xpdeval.fields.errors import FieldError
from xpdeval.fields.preparation.debris import without_spots
from xpdeval.fields.preparation.frames import Labelled, axis_names, each_field, probed, space_dims
from xpdeval.fields.tidy import noted
from xpdeval.fields.units import converted, units_of
from xpdeval.numerics.stencils import apply_along, stencil_weights

_STENCILS = {"nearest": 1, "linear": 2, "cubic": 4, "quintic": 6}
# In steps of the source: points this close are the same point, rounded differently.
_SAME_POINT = 1e-4


def mask(obj: Labelled, where: Any) -> Labelled:
    """Mark points as missing, so that every metric leaves them out.

    `where` is True at the points to drop: a boolean DataArray, a function of the field that
    returns one, or a box such as ``{"x": slice(2e-6, 3e-6)}``. In micrographs, "saturated" drops
    the spots where the detector clipped, and "debris" those and any far brighter than the pattern.

    >>> u = xr.DataArray([1.0, 2.0, 3.0], coords={"x": [0, 1, 2]})
    >>> mask(u, {"x": slice(1, None)}).values.tolist(), mask(u, u > 2).history
    ([1.0, nan, nan], 'masked 1 of 3 points')
    """
    if isinstance(where, str):
        return without_spots(obj, where)
    dropped: Any = where(obj) if callable(where) else where
    if isinstance(dropped, Mapping) and not isinstance(dropped, xr.Dataset):
        dropped = _box(obj, dropped)
    if isinstance(dropped, xr.Dataset):
        dropped = dropped.to_dataarray().any("variable")
    if not isinstance(dropped, xr.DataArray) or dropped.dtype != bool:
        raise FieldError(
            "A mask must be a boolean DataArray, such as u > 250, a function that returns one, or "
            "a box such as {'x': slice(0, 1)}. A bare array does not say which axis is which."
        )
    for dim in dropped.dims:
        if dropped.sizes[dim] != obj.sizes.get(dim) or (
            dim in dropped.coords and not same_labels(dropped[dim].values, obj[dim].values)
        ):
            raise FieldError(f"The mask's {dim!r} is not the field's. Put it on the field's grid.")
    dropped = xr.DataArray(dropped.variable)

    def masked(array: xr.DataArray) -> xr.DataArray:
        return array.where(~dropped).assign_attrs(array.attrs)

    result = each_field(obj, [*space_dims(obj), *map(str, dropped.dims)], masked)
    share = "some" if dropped.chunks else f"{int(dropped.sum())} of {dropped.size}"
    return noted(result, f"masked {share} points")


def _box(obj: xr.DataArray | xr.Dataset, ranges: Mapping[str, Any]) -> xr.DataArray:
    inside = xr.DataArray(bool(ranges))
    for dim, span in ranges.items():
        if dim not in obj.dims or not isinstance(span, slice):
            raise FieldError(f"A box gives a slice for some of the dims {tuple(obj.dims)}.")
        points, ends = obj[dim], [span.start, span.stop]
        low, high = ends if None in ends else sorted(ends)
        above = points >= (points.min() if low is None else low)
        within = above & (points <= (points.max() if high is None else high))
        if not within.any():
            raise FieldError(
                f"The box holds no point of {dim}, which runs from {points.values.min()} to "
                f"{points.values.max()}. Give it in the units of {dim}."
            )
        inside = inside & within
    return inside


def regrid(
    obj: Labelled, like: xr.DataArray | xr.Dataset, *, method: str = "cubic", time: bool = True
) -> Labelled:
    """Put the field on the points of `like`, and on its times unless `time` is False.

    `method` is "nearest", "linear", "cubic", "quintic", or "mean", which averages the points in
    each cell of a coarser grid and so lowers the noise. A periodic axis wraps around; otherwise
    points outside the field are missing, as are those that depend on a missing one. Axes are
    converted if both fields state their `units`.
    """
    if method not in (*_STENCILS, "mean"):
        raise ValueError(f"method must be one of {(*_STENCILS, 'mean')}, not {method!r}.")
    own, wanted = axis_names(obj), axis_names(like)
    if set(own) - {"t"} != set(wanted) - {"t"}:
        raise FieldError(
            f"The field's space dims are {space_dims(obj)}, but the other's are {space_dims(like)}."
        )
    seams = probed(obj).seams
    result, done = obj, []
    for axis in (axis for axis in own if axis in wanted and (time or axis != "t")):
        source, target = _comparable(obj[own[axis]], like[wanted[axis]])
        seam, period = seams.get(axis), None
        if seam and seam.periodic and not seam.doubtful:
            period = np.ptp(source) * (1 if seam.repeated else len(source) / (len(source) - 1))
        weigh = "linear" if (axis, method) == ("t", "mean") else method
        weights = _weights(own[axis], source, target, weigh, period)
        result = _resampled(result, own[axis], weights, like[wanted[axis]])
        done.append(f"{len(source)} to {len(target)} points in {own[axis]}")
    return noted(result, f"regridded ({method}) from {', '.join(done)}")


def _comparable(source: xr.DataArray, target: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Both coordinates as floats in one unit."""
    old, new = as_labels(source), as_labels(target)
    if old.dtype.kind in "mM" or new.dtype.kind in "mM":
        if old.dtype.kind != new.dtype.kind:
            raise FieldError("One field's times are dates or durations and the other's are not.")
        return (old - old[0]) / np.timedelta64(1, "s"), (new - old[0]) / np.timedelta64(1, "s")
    what = f"{source.name} is in {{}} there and in {{}} here"
    moved = converted(target.variable, units_of(source), what, canonical_name(source.name))
    return old.astype(float), moved.values.astype(float)


def _weights(
    dim: str, source: np.ndarray, target: np.ndarray, method: str, period: float | None
) -> csr_array:
    """A sparse matrix (target, source). A target that is not covered has a NaN in its row."""
    order = np.argsort(source)
    points = source[order]
    slack = _SAME_POINT * (np.diff(points).min() if len(points) > 1 else 1.0)
    if period is not None:
        once = points < points[0] + period - slack
        points = np.concatenate([points[once] + turn * period for turn in (-1, 0, 1)])
        order = np.tile(order[once], 3)
        if np.ptp(target) < 1.5 * period:
            target = target - period * np.round((target.mean() - source.mean()) / period)
    if method == "mean":
        rows, columns, values = _cell_means(points, target)
    else:
        rows, columns, values = _interpolation(points, target, _STENCILS[method], slack)
    outside = np.setdiff1d(np.arange(len(target)), rows)
    if len(outside) == len(target):
        raise FieldError(
            f"The field's {dim} runs from {source.min():g} to {source.max():g}, and the other's "
            f"from {target.min():g} to {target.max():g}: they do not overlap. Check their units."
        )
    values = np.r_[values, np.full(len(outside), np.nan)]
    where = np.r_[rows, outside], np.r_[order[columns], np.zeros(len(outside), int)]
    return csr_array((values, where), shape=(len(target), len(source)))


def _interpolation(
    points: np.ndarray, target: np.ndarray, size: int, slack: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lagrange weights on the `size` points around each target."""
    covered = np.flatnonzero((target >= points[0] - slack) & (target <= points[-1] + slack))
    size = min(size, len(points))
    nearest = np.searchsorted((points[1:] + points[:-1]) / 2, target[covered])
    at = target[covered]
    at = np.where(np.abs(points[nearest] - at) <= slack, points[nearest], at)
    first = nearest if size == 1 else np.searchsorted(points, at) - size // 2
    stencil = np.clip(first, 0, len(points) - size)[:, None] + np.arange(size)
    weights = stencil_weights(points[stencil] - at[:, None], 0)
    used = weights != 0
    return np.broadcast_to(covered[:, None], used.shape)[used], stencil[used], weights[used]


def _cell_means(
    points: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each source cell counts by how much of it lies in the target's."""

    def edges(centres: np.ndarray) -> np.ndarray:
        padded = np.r_[2 * centres[0] - centres[1], centres, 2 * centres[-1] - centres[-2]]
        return (padded[1:] + padded[:-1]) / 2

    order = np.argsort(target)
    old, new = edges(points), edges(target[order])
    cuts = np.union1d(old, new)
    cuts = cuts[(cuts >= max(old[0], new[0])) & (cuts <= min(old[-1], new[-1]))]
    real = np.diff(cuts) > _SAME_POINT * np.diff(old).min()
    middles, lengths = ((cuts[1:] + cuts[:-1]) / 2)[real], np.diff(cuts)[real]
    rows, columns = np.searchsorted(new, middles) - 1, np.searchsorted(old, middles) - 1
    return order[rows], columns, lengths / np.bincount(rows, lengths)[rows]


def _resampled(obj: Labelled, dim: str, weights: csr_array, coordinate: xr.DataArray) -> Labelled:
    def resampled(array: xr.DataArray) -> xr.DataArray:
        return xr.apply_ufunc(
            partial(apply_along, weights, axis=-1),
            array.chunk({dim: -1}) if array.chunks else array,
            input_core_dims=[[dim]],
            output_core_dims=[[dim]],
            exclude_dims={dim},
            dask="parallelized",
            dask_gufunc_kwargs={"output_sizes": {dim: coordinate.size}},
            output_dtypes=[np.result_type(array.dtype, float)],
            keep_attrs=True,
        ).transpose(*array.dims)

    # Where the walls stand belongs to the points, and so is the other grid's to say.
    own = {key: value for key, value in obj[dim].attrs.items() if key != "cell_centred"}
    points = {dim: (dim, coordinate.variable.to_index(), own | coordinate.attrs)}
    if isinstance(obj, xr.DataArray):
        return resampled(obj).assign_coords(points)
    moved = {n: resampled(a) for n, a in obj.items() if dim in a.dims and a.dtype.kind in "biufc"}
    return obj.drop_dims(dim).assign(moved).assign_coords(points)
