"""What a metric returns, and how it declines to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import xarray as xr

from xpdeval.study.caveats import Caveat, Code


@dataclass(frozen=True, eq=False)
class Result:
    """One label's worth of rows. Each part is a scalar, or a DataArray over some `by` dims.

    An `uncertainty` of None is derived: 0, or for a simulated value its change under the perturbed
    runs. An `expected` of None is the truth's score, or else the `floor`: what this candidate would
    score if it were true, which for a simulated value is derived too. `tags` enter the label, as in
    ``coef_error[term=u_xx]``. `better` is for a row that reads the other way from its metric.
    """

    value: float | np.ndarray | xr.DataArray
    uncertainty: float | xr.DataArray | None = None
    expected: float | xr.DataArray | None = None
    status: str | xr.DataArray = "ok"
    note: str | xr.DataArray = ""
    tags: Mapping[str, object] = field(default_factory=dict)
    better: str | None = None
    caveats: tuple[Caveat, ...] = ()
    floor: float | xr.DataArray | None = None


class NoValue(Exception):
    """The row gets this `status`, the message as its note, and any `codes` as its caveats."""

    status: ClassVar[str]

    def __init__(self, message: str, *codes: Code) -> None:
        super().__init__(message)
        self.codes = codes


class Undefined(NoValue):
    """The metric has no meaning for this candidate or data."""

    status = "undefined"


class Unresolved(NoValue):
    """No value can be had at this resolution, noise or budget."""

    status = "unresolved"


class Missing(NoValue, ValueError):
    """An input is absent. The message says what to pass."""

    status = "skipped"
