"""Which of a user's trajectories a surrogate learns from, and which it is checked on."""

from __future__ import annotations

import math

import numpy as np

from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field
from xpdeval.numerics.window import Window

_LEAST_FRAMES = 8
_MOST_BYTES = 2**29
_MOST_HELD_OUT = 8
# A longer step is taken while this many remain and a spline still recovers the frames between.
_LEAST_STEPS = 25
_INTERPOLATION_ERROR = 3e-4


def split(field: Field, held_out: float, seed: int) -> tuple[Window, Window]:
    """The training and the held-out data: whole trajectories, or the end of a single one."""
    _check_shape(field)
    member_bytes = 8 * len(field.variables) * math.prod(field.data.sizes.values()) / field.n_members
    if member_bytes > _MOST_BYTES:
        raise FieldError(
            f"One trajectory takes {member_bytes / 2**20:.0f} MB, and a surrogate trains on "
            f"at most {_MOST_BYTES // 2**20} MB. Pass fewer frames or a coarser grid."
        )
    order = np.random.default_rng(seed).permutation(field.n_members)
    order = order[: int(_MOST_BYTES // member_bytes)]
    if len(order) == 1:
        whole = _load(field, order)
        cut = int(np.clip(round(len(whole.times) * (1 - held_out)), 4, len(whole.times) - 3))
        return whole.frames(slice(cut)), whole.frames(slice(cut, None))
    count = int(np.clip(round(held_out * len(order)), 1, min(len(order) - 1, _MOST_HELD_OUT)))
    return _load(field, order[count:]), _load(field, order[:count])


def longest_stride(trajectories: np.ndarray) -> int:
    """How many of the data's frames one step of the network can span."""
    stride = 1
    while trajectories.shape[1] > 2 * stride * _LEAST_STEPS:
        roughness = np.diff(trajectories[:, :: 2 * stride], n=4, axis=1)
        if 3 / 128 * np.sqrt(np.mean(roughness**2)) > _INTERPOLATION_ERROR:
            break
        stride *= 2
    return stride


def strided(trajectories: np.ndarray, stride: int) -> np.ndarray:
    """Every `stride`-th frame, with each offset as a further trajectory."""
    frames = trajectories.shape[1] // stride
    return np.concatenate([trajectories[:, i::stride][:, :frames] for i in range(stride)])


def _check_shape(field: Field) -> None:
    if len(field.space) > 2:
        raise FieldError("A surrogate learns from data in one or two space dims, not three.")
    if len(field.times) < _LEAST_FRAMES:
        raise FieldError(
            f"A surrogate needs at least {_LEAST_FRAMES} frames, and the data has "
            f"{len(field.times)}."
        )
    for dim in ("t", *field.space):
        steps = np.diff(field.points(dim))
        if np.ptp(steps) > 0.01 * steps.mean():
            raise FieldError(
                f"A surrogate needs evenly spaced data, and {dim} is not. "
                f"Resample it with .interp({dim}=...)."
            )


def _load(field: Field, members: np.ndarray) -> Window:
    windows = [field.window(slice(member, member + 1)) for member in members]
    values = {
        name: np.concatenate([window.values[name] for window in windows])
        for name in field.variables
    }
    for name, array in values.items():
        if not np.isfinite(array).all():
            raise FieldError(
                f"{name} has missing or infinite values, which a surrogate cannot learn from. "
                "Fill them with .interpolate_na(...), or drop those trajectories."
            )
    return Window(field.times, values)
