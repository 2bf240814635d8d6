"""A situation to try the candidates in."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from xpdeval.fields.field import Field, check_field
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.grid import Grid

Kind = Literal["ic", "bc", "horizon"]


@dataclass(frozen=True, eq=False)
class Starts:
    """States of shape (member, *space), the members being the flattened `ensemble`.

    `source` gives the grid and the user's names. `given` holds the fields that are not evolved, as
    (member, frame, *space), with one frame if they do not vary in time.
    """

    source: Field
    ensemble: Mapping[str, np.ndarray]
    values: Mapping[str, np.ndarray]
    given: Mapping[str, Any] = field(default_factory=dict)
    note: str = ""

    @property
    def members(self) -> int:
        return math.prod(map(len, self.ensemble.values()))

    def dataset(self, values: Mapping[str, Any], times: np.ndarray) -> xr.Dataset:
        """Arrays (member, frame, *space), labelled. One with a single frame has no t dim."""
        shape = tuple(map(len, self.ensemble.values()))
        space = {dim: self.source.data[dim].variable for dim in self.source.space}
        variables = {}
        for name, array in values.items():
            frames = ("t",) if array.shape[1] > 1 else ()
            part = array[:, : len(times)] if frames else array[:, 0]
            part = np.broadcast_to(part, (self.members, *part.shape[1:]))
            variables[name] = (
                (*self.ensemble, *frames, *space),
                part.reshape(*shape, *part.shape[1:]),
            )
        return xr.Dataset(variables, {**self.ensemble, "t": times, **space})

    def field(self, fields: Mapping[str, np.ndarray], times: np.ndarray) -> Field:
        """These trajectories, with the given fields and any starting rates beside them."""
        rates = {name: array[:, None] for name, array in self.values.items() if name not in fields}
        checked = check_field(self.dataset({**fields, **rates, **self.given}, times))
        return replace(checked, clock=self.source.clock)


@dataclass(frozen=True, eq=False)
class Scenario:
    """One run from `starts`. Each of its `cases` is scored over that many of the first frames."""

    kind: Kind
    cases: Mapping[str, int]
    starts: Starts
    boundary: Boundary
    times: np.ndarray
    bc: Any = "periodic"  # As the user would write it, for a callable reference.

    @property
    def grid(self) -> Grid:
        return self.starts.source.grid(self.boundary.periodic)


@dataclass(frozen=True, eq=False)
class Observed:
    """A trajectory that was measured, and so is both a scenario and its own reference."""

    kind: Kind
    cases: Mapping[str, int]
    data: xr.DataArray | xr.Dataset
    note: str = ""
