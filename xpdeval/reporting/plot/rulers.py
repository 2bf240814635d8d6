"""The axes of a picture: their points, units and direction."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from xpdeval._text import one_line
from xpdeval.fields.field import Field
from xpdeval.fields.units import unit_name

_LENGTHS = ((1e-6, 1e9, "nm"), (1e-3, 1e6, "µm"), (1e-1, 1e3, "mm"))


@dataclass(frozen=True, eq=False)
class Ruler:
    """`points` are the data's times `factor`, and so in `unit`."""

    name: str
    unit: str
    points: np.ndarray
    factor: float = 1.0
    downward: bool = False

    @property
    def label(self) -> str:
        return with_unit(self.name, self.unit)

    def at(self, selection: Any) -> Ruler:
        return replace(self, points=self.points[selection])

    def reading(self, point: float) -> str:
        return f"{self.name} = {point:.4g} {self.unit.partition(' since')[0]}".strip()

    @property
    def edges(self) -> np.ndarray:
        points = self.points
        if len(points) == 1:
            return points + np.array([-0.5, 0.5])
        middles = (points[1:] + points[:-1]) / 2
        return np.r_[2 * points[0] - middles[0], middles, 2 * points[-1] - middles[-1]]


def with_unit(name: str, unit: str) -> str:
    return one_line(f"{name} ({unit})" if unit else name)


def squared(unit: str) -> str:
    return unit and (f"{unit}²" if unit.isalpha() else f"({unit})²")


def ruler(field: Field, dim: str) -> Ruler:
    attrs, points = field.data[dim].attrs, field.points(dim)
    name = field.labels[dim].name if dim in field.labels else dim
    unit, factor = one_line(attrs.get("units", "")), 1.0
    if dim == "t" and field.clock is not None:
        unit = unit_name(field.clock.unit)
        unit = f"× {unit}" if unit[0].isdigit() else unit
        if (origin := field.clock.origin) is not None:
            stamp = pd.Timestamp(origin) if isinstance(origin, np.datetime64) else origin
            unit += f" since {str(stamp).removesuffix(' 00:00:00')}"
    elif dim != "t" and unit == "m":
        reach = max(np.abs(field.points(other)).max() for other in field.space)
        factor, unit = next(((f, u) for below, f, u in _LENGTHS if reach < below), (1.0, "m"))
    unit = "µm" if unit == "um" else unit
    return Ruler(name, unit, points * factor, factor, attrs.get("positive") == "down")


def quantity(field: Field, variable: str) -> tuple[str, str]:
    """A field's name as its owner knows it, and its unit."""
    name = field.name if field.lone and field.name else variable
    return one_line(name), one_line(field.data[variable].attrs.get("units", ""))
