"""A bounded random sample of one member's points, in the units that a network likes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpdeval.study.residuals.basis import data_scales
from xpdeval.study.result import Undefined
from xpdeval.study.study import Study

_MOST_POINTS = 40_000
_MOST_INNER = 8192
_FEWEST_POINTS = 100
_BLOCK_POINTS = 2**21
# A network is least sure of its derivatives at the edges, so laws are judged inside this box.
_INNER = 0.9


@dataclass(frozen=True, eq=False)
class Observations:
    """`places` is (point, dim) in [-1, 1], and `values` (point, channel) of unit variance.

    A complex field has two `channels`. `inner` are some of the places away from the edges, and
    `frequencies` the data's typical ones along each dim of the box.
    """

    dims: tuple[str, ...]
    centres: np.ndarray
    halves: np.ndarray
    frequencies: np.ndarray
    channels: Mapping[str, tuple[int, ...]]
    means: np.ndarray
    spreads: np.ndarray
    places: np.ndarray
    values: np.ndarray
    inner: np.ndarray


def observe(study: Study, member: int) -> Observations:
    """Points that are scored and have every field, in random order."""
    field, grid = study.data.field, study.data.grid
    rng, total = np.random.default_rng([study.options.seed, 4]), len(field.times) * grid.size
    # More are drawn when few of them will count.
    wanted = _MOST_POINTS * (4 if study.data.training or study.data.probe.missing else 1)
    frames, points = np.divmod(rng.choice(total, min(wanted, total), replace=False), grid.size)
    columns = {name: np.zeros(len(frames), complex) for name in field.variables}
    counts, step = np.ones(len(frames), bool), max(_BLOCK_POINTS // grid.size, 1)
    for first in range(0, len(field.times), step):
        members, block = slice(member, member + 1), slice(first, first + step)
        window, inside = field.window(members, block), (frames >= first) & (frames < first + step)
        where: Any = (0, frames[inside] - first, *np.unravel_index(points[inside], grid.shape))
        scored = study.data.training.scored(members, block, len(grid.axes))
        for name, values in window.values.items():
            columns[name][inside] = values[where]
            counts[inside] &= np.broadcast_to(scored, values.shape)[where] & np.isfinite(
                values[where]
            )
    chosen = np.flatnonzero(counts)[:_MOST_POINTS]
    if len(chosen) < _FEWEST_POINTS:
        raise Undefined(f"a network needs at least {_FEWEST_POINTS} scored points")

    indices = np.unravel_index(points[chosen], grid.shape)
    along = [field.times, *(axis.points for axis in grid.axes)]
    places = np.stack([a[i] for a, i in zip(along, (frames[chosen], *indices), strict=True)], 1)
    centres, halves = (places.max(0) + places.min(0)) / 2, np.ptp(places, axis=0) / 2
    if not halves.all():
        raise Undefined(
            "a network needs at least two scored frames, and two points along each axis"
        )
    places = (places - centres) / halves
    inner = places[(abs(places) <= _INNER).all(axis=1)][:_MOST_INNER]
    if len(np.unique(inner[:, 0])) < 4:
        raise Undefined("too few frames to refit the coefficients over moving horizons")
    parts: list[np.ndarray] = []
    channels = {}
    for name, column in columns.items():
        own = [column.real, column.imag] if field.data[name].dtype.kind == "c" else [column.real]
        channels[name] = tuple(range(len(parts), len(parts) + len(own)))
        parts += [part[chosen] for part in own]
    values = np.stack(parts, axis=1)
    means, spreads = values.mean(axis=0), values.std(axis=0)
    steps = np.array([np.ptp(a) / (len(a) - 1) for a in along])
    return Observations(
        dims=("t", *grid.names),
        centres=centres,
        halves=halves,
        frequencies=np.maximum(halves / (steps * np.array(data_scales(study.data))), 1.0),
        channels=channels,
        means=means,
        spreads=spreads,
        places=places,
        values=(values - means) / np.where(spreads > 0, spreads, 1.0),
        inner=inner,
    )
