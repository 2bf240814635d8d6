"""A bounded random sample of one member's points, standardised for a network."""

from __future__ import annotations

import numpy as np
import xarray as xr

from xpdeval.study.observations import Observations
from xpdeval.study.residuals.basis import data_scales
from xpdeval.study.result import Undefined

_FEWEST_POINTS, _MOST_POINTS = 100, 40_000
# A network is least sure of its derivatives at the edges, so laws are judged at so many points
# inside this box.
_MOST_INNER, _INNER = 8192, 0.9
TOO_FEW_FRAMES = "too few frames to refit the coefficients over moving horizons"


class TrainingSample:
    """`places` is (point, dim) in [-1, 1], and `values` (point, channel) of unit variance.

    The points are scored, have every field, and are in random order. A complex field has two
    `channels`. `inner` are some of the places away from the edges, and `frequencies` the data's
    typical ones along each dim of the box.
    """

    def __init__(self, data: Observations, member: int) -> None:
        self.dims, members = ("t", *data.grid.names), slice(member, member + 1)
        along = [data.field.times, *(axis.points for axis in data.grid.axes)]
        shape, total = (1, *map(len, along)), len(along[0]) * data.grid.size
        # More are drawn when few of them will count.
        wanted = min(_MOST_POINTS * (4 if data.training or data.probe.missing else 1), total)
        drawn = np.random.default_rng([data.options.seed, 4]).choice(total, wanted, replace=False)
        where = np.unravel_index(drawn, shape)
        self.channels: dict[str, list[int]] = {}
        columns: list[np.ndarray] = []
        for name, array in data.field.arrays(members).items():
            column = xr.DataArray(array)[tuple(xr.Variable("point", i) for i in where)].values
            parts = [column.real, column.imag] if np.iscomplexobj(column) else [column]
            self.channels[name] = list(range(len(columns), len(columns) + len(parts)))
            columns += parts
        values = np.column_stack(columns).astype(float)
        scored = np.broadcast_to(data.training.scored(members, slice(None), len(along) - 1), shape)
        chosen = np.flatnonzero(scored[where] & np.isfinite(values).all(axis=1))[:_MOST_POINTS]
        if len(chosen) < _FEWEST_POINTS:
            raise Undefined(f"a network needs at least {_FEWEST_POINTS} scored points")
        places = np.column_stack([a[i[chosen]] for a, i in zip(along, where[1:], strict=True)])
        self.centres, self.halves = (places.max(0) + places.min(0)) / 2, np.ptp(places, axis=0) / 2
        if not self.halves.all():
            raise Undefined("a network needs two scored frames, and two points along each axis")
        self.places = (places - self.centres) / self.halves
        self.inner = self.places[(abs(self.places) <= _INNER).all(axis=1)][:_MOST_INNER]
        if len(np.unique(self.inner[:, 0])) < 4:
            raise Undefined(TOO_FEW_FRAMES)
        self.means, self.spreads = values[chosen].mean(axis=0), values[chosen].std(axis=0)
        self.values = (values[chosen] - self.means) / np.where(self.spreads > 0, self.spreads, 1.0)
        steps = np.array([np.ptp(a) / (len(a) - 1) for a in along])
        self.frequencies = np.maximum(self.halves / (steps * data_scales(data)), 1.0)
