"""The part of the data that the candidates were fitted on, which is left out of the scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xpdeval.fields.coordinates import instant
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field

# In steps of the axis: slice(0, 0.3) must take in a time stored as 0.30000000000000004.
_LABEL_TOLERANCE = 1e-4


class NoTraining(ValueError):
    """`train=` selects none of this data."""


class AllTraining(ValueError):
    def __str__(self) -> str:
        return "train= covers all of the data, so nothing is left to score. Narrow it."


@dataclass(frozen=True, eq=False)
class Training:
    """A box: a flag per member, per frame and per point of each axis, or None for all of them."""

    sides: tuple[np.ndarray | None, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.sides)

    def whole_frames(self) -> np.ndarray | None:
        """A flag for each frame, if the box takes in all members and points of those it flags."""
        others = (side for axis, side in enumerate(self.sides) if axis != 1 and side is not None)
        return self.sides[1] if self and all(side.all() for side in others) else None

    def scored(self, members: slice, frames: slice, space_dims: int) -> np.ndarray:
        """False inside the box; it broadcasts to (member, frame, *space)."""
        rank = 2 + space_dims
        inside = np.full((1,) * rank, bool(self))
        for axis, side in enumerate(self.sides):
            if side is not None:
                part = side[(members, frames)[axis]] if axis < 2 else side
                inside = inside & part.reshape([-1 if a == axis else 1 for a in range(rank)])
        return ~inside


def training_part(train: Mapping[str, Any] | None, field: Field) -> Training:
    """Read `train=`, whose values select by label as `.sel` does."""
    if train is None:
        return Training()
    if not isinstance(train, Mapping) or not train:
        raise ValueError('train= takes a dict by dim, such as {"t": slice(0, 5)}.')
    flags = {}
    for name, selection in train.items():
        dim = own_dim(name, field, option="train")
        if dim in flags:
            raise ValueError(f"train= names the dim {dim!r} twice, once as {name!r}.")
        flags[dim] = _selected(field, dim, selection)
        if not flags[dim].any():
            raise NoTraining(f"train= selects nothing along {name!r}: {selection!r}.")
    if all(flag.all() for flag in flags.values()):
        raise AllTraining
    members = np.ones(field.ensemble_shape, bool)
    for axis, dim in enumerate(field.ensemble):
        if dim in flags:
            members &= flags[dim].reshape([-1 if a == axis else 1 for a in range(members.ndim)])
    return Training((members.ravel(), *(flags.get(dim) for dim in ("t", *field.space))))


def own_dim(name: str, field: Field, *, option: str) -> str:
    """Our name for a dim, given either that or the user's."""
    names = {labels.name: dim for dim, labels in field.labels.items()} | {d: d for d in field.dims}
    if name not in names:
        raise ValueError(
            f"{option}= names {name!r}, which is not a dim of the data ({', '.join(field.dims)})."
        )
    return names[name]


def _selected(field: Field, dim: str, selection: Any) -> np.ndarray:
    """A flag for each point of `dim`."""
    if isinstance(selection, tuple):
        raise ValueError(
            f"train= got the tuple {selection!r} for {dim}, which could be a range or single "
            "values. Use slice(start, stop) for a range, and a list for single values."
        )
    flags = np.zeros(field.data.sizes[dim], bool)
    try:
        flags[_positions(field, dim, selection)] = True
    except FieldError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"train= names a {dim} that the data lacks: {selection!r}. It takes labels, a "
            f"slice(start, stop) of them for a range, or a True or False for each {dim}."
        ) from error
    return flags


def _positions(field: Field, dim: str, selection: Any) -> np.ndarray:
    if dim in field.ensemble:
        labels = field.data[dim]
        return labels.copy(data=np.arange(labels.size)).sel({dim: selection}).values
    points, own = field.points(dim), field.labels[dim]
    slack = _LABEL_TOLERANCE * np.diff(points).min() if len(points) > 1 else 0.0

    def numbers(labels: Any) -> np.ndarray:
        if dim == "t":
            return field.to_times(labels)
        return np.atleast_1d(np.asarray(labels, float)) * own.scale

    if isinstance(selection, slice):
        # As in `.sel`, an open end is where the user's axis ends, whichever way that runs.
        way = -1 if isinstance(own.order, slice) and own.order.step else 1
        start, stop = (selection.start, selection.stop)[::way]
        if isinstance(stop, str) and own.values.dtype.kind == "M":
            stop = _last_frame(field, stop)
        low, high = sorted(
            far if end is None else numbers(end)[0]
            for end, far in ((start, -np.inf), (stop, np.inf))
        )
        inside = np.flatnonzero((points >= low - slack) & (points <= high + slack))
        return inside[::way][:: selection.step]
    if np.asarray(selection).dtype == bool:
        mask = np.asarray(selection)
        if mask.shape != own.values.shape:
            raise IndexError(mask.shape)
        return np.flatnonzero(mask[own.order][: len(points)])
    wanted = numbers(selection)
    nearest = pd.Index(points).get_indexer(wanted, method="nearest", tolerance=slack)
    if (nearest < 0).any():
        raise KeyError(wanted[nearest < 0])
    return nearest


def _last_frame(field: Field, text: str) -> Any:
    """As in `.sel`, a range that stops at "2024-03" or "2024-03-05" takes in all of it."""
    if pd.Timestamp(text).tz:
        return text
    dates, zone = field.labels["t"].values, field.data["t"].attrs.get("time_zone")
    within = dates[dates <= instant(pd.Period(text).end_time, zone)]
    return within.max() if within.size else text
