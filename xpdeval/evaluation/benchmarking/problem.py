"""A problem for discovery methods: clean data and the law that it obeys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import xarray as xr


@dataclass(frozen=True, eq=False)
class BenchmarkProblem:
    """`held_out` has runs from other starts. Only a built-in problem has a `version`."""

    name: str
    data: xr.DataArray | xr.Dataset
    truth: Any
    bc: Any = "auto"
    held_out: xr.DataArray | xr.Dataset | None = None
    version: str = ""
