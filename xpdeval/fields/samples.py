"""Samples at scattered places and times: one dim, along which t, x, y and z are coordinates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.fields.coordinates import SPACE, Calendar, TimeUnit, canonical_name, is_calendar
from xpdeval.fields.error_bars import noise_of_samples, without_error_bars
from xpdeval.fields.errors import FieldError
from xpdeval.fields.tidy import as_dataset, sample_dim
from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.numerics.noise.scattered import scattered_noise


@dataclass(frozen=True, eq=False)
class Samples:
    """In order of time. `points` is by axis, and `values` by field, with NaN where one is missing.

    `names` has the user's name for each axis, and `source` is the data as it came.
    """

    source: xr.DataArray | xr.Dataset
    names: Mapping[str, str]
    points: Mapping[str, np.ndarray]
    values: Mapping[str, np.ndarray]
    stated_noise: Mapping[str, NoiseModel]
    clock: Calendar | None

    @classmethod
    def of(cls, data: xr.DataArray | xr.Dataset, noise: Any, time_unit: TimeUnit | None) -> Samples:
        table, dim = as_dataset(without_error_bars(data, noise)), sample_dim(data)
        found = {canonical_name(n): str(n) for n, v in table.variables.items() if v.dims == (dim,)}
        names = {axis: found[axis] for axis in ("t", *SPACE) if axis in found}
        points = {axis: table[name].values for axis, name in names.items()}
        clock = None
        if is_calendar(points["t"]):
            clock = Calendar.of(points["t"], time_unit or table[names["t"]].attrs.get("time_unit"))
            points["t"] = clock.count(points["t"])
        for axis, own in points.items():
            if own.dtype.kind not in "iuf" or not np.isfinite(own).all():
                raise FieldError(f"Every sample needs a number for {names[axis]}. Drop the others.")
        names = {axis: name for axis, name in names.items() if np.ptp(points[axis]) > 0}
        if "t" not in names or len(names) < 2:
            raise FieldError("The samples are all at one time, or all at one place.")
        fields = [str(name) for name in table.data_vars if not canonical_name(name)]
        if wide := [name for name in fields if table[name].dims != (dim,)]:
            raise FieldError(
                f"{wide[0]} has other dims than {dim!r}, along which the samples lie. Pass a list "
                "with the samples of each run."
            )
        values = {name: table[name].values * np.float64(1) for name in fields}
        values = {name: np.where(np.isfinite(own), own, np.nan) for name, own in values.items()}
        order = np.argsort(points["t"], kind="stable")
        return cls(
            data,
            names,
            {axis: points[axis][order].astype(float) for axis in names},
            {name: own[order] for name, own in values.items()},
            noise_of_samples(data, noise, values),
            clock,
        )

    @property
    def times(self) -> np.ndarray:
        return self.points["t"]

    @property
    def space(self) -> tuple[str, ...]:
        return tuple(axis for axis in self.points if axis != "t")

    @cached_property
    def _estimates(self) -> dict[str, tuple[NoiseModel, float]]:
        places = np.column_stack(list(self.points.values()))
        return {
            name: scattered_noise(places[~np.isnan(own)], own[~np.isnan(own)])
            for name, own in self.values.items()
            if name not in self.stated_noise
        }

    def noise(self, name: str) -> NoiseModel:
        return self.stated_noise[name] if name in self.stated_noise else self._estimates[name][0]

    def hidden_noise(self, name: str) -> float:
        """The most noise that there may be, where samples are too sparse to measure it."""
        return 0.0 if name in self.stated_noise else self._estimates[name][1]


def run_labels(samples: xr.DataArray | xr.Dataset) -> tuple[str, ...]:
    """The coordinates that say which run a sample is of: `run`, or those marked `ensemble`."""
    along = {str(n): c for n, c in samples.coords.items() if c.dims == (sample_dim(samples),)}
    return tuple(name for name, c in along.items() if name == "run" or c.attrs.get("ensemble"))
