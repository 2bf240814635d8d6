"""The part of a study that is plotted: one member's fields on a thinned grid, and their labels."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from xpdeval._text import one_line
from xpdeval.fields.field import Field
from xpdeval.fields.units import unit_name
from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.study.study import Candidate, Study

_PARTS = {"abs": (np.abs, "|{}|"), "real": (np.real, "Re {}"), "imag": (np.imag, "Im {}")}
# More than a printed figure resolves, and at most 32 MB for one field of one run.
_MOST_POINTS_1D, _MOST_FRAMES_1D = 2048, 1024
_MOST_POINTS_2D, _MOST_FRAMES_2D = 512, 61
_MOST_VALUES = 2**22
_MOST_SENSORS = 8
_LENGTHS = ((1e-6, 1e9, "nm"), (1e-3, 1e6, "µm"), (1e-1, 1e3, "mm"))
_METRES = {"m": 1.0, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9}


@dataclass(frozen=True, eq=False)
class PlotAxis:
    """`points` are the data's times `factor`, and so in `unit`. A time may count from a date."""

    name: str
    unit: str
    points: np.ndarray
    factor: float = 1.0
    downward: bool = False
    since: str = ""

    @property
    def label(self) -> str:
        return with_unit(self.name, self.unit + self.since)

    @property
    def edges(self) -> np.ndarray:
        if len(self.points) == 1:
            return self.points + np.array([-0.5, 0.5])
        padded = np.pad(self.points, 1, "reflect", reflect_type="odd")
        return (padded[1:] + padded[:-1]) / 2

    def reading(self, index: int) -> str:
        return f"{self.name} = {self.points[index]:.4g} {self.unit}".strip()

    def length(self, distance: float) -> str:
        """One in the data's units, in the unit that suits it."""
        value, unit = distance * self.factor, self.unit
        if unit in _METRES:
            metres = value * _METRES[unit]
            unit = next((name for name, size in _METRES.items() if metres >= 0.9995 * size), "nm")
            value = metres / _METRES[unit]
        return f"{float(f'{value:.3g}'):g} {unit}".strip()

    def reciprocal(self, wavenumbers: np.ndarray) -> PlotAxis:
        return PlotAxis("wavenumber", self.unit and f"rad/{self.unit}", wavenumbers / self.factor)


@dataclass(frozen=True, eq=False)
class PlotView:
    """`member` counts through the flattened ensemble, and `labelled` gives names and units.

    `reference` is what the study's field is called: empty if it only holds a scenario's start.
    """

    study: Study
    shown: Sequence[Candidate]
    labelled: Field
    variables: Sequence[str]
    part: str
    member: int
    reference: str = "data"
    case: str = ""
    memo: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False)

    @classmethod
    def of(cls, study: Study, member: Any = 0, variable: Any = None, part: str = "abs") -> PlotView:
        field = study.data.field
        if part not in _PARTS:
            raise ValueError(f'part must be "abs", "real" or "imag", not {part!r}.')
        evolved = [n for n in field.variables if any(n in c.variables for c in study.everyone)]
        evolved = evolved if study.everyone else list(field.evolving)
        names = [variable] if isinstance(variable, str) else list(variable or evolved)
        names = ["u" if field.lone and name == field.name else name for name in names]
        if absent := [name for name in names if name not in evolved]:
            raise ValueError(f"variable= names {absent[0]!r}; choose from {evolved}.")
        return cls(study, study.candidates, field, names, part, flat_index(field, member))

    @property
    def field(self) -> Field:
        return self.study.data.field

    @property
    def one_dimensional(self) -> bool:
        return len(self.field.space) == 1

    @property
    def windowed(self) -> bool:
        """Whether equations grow patterns of their own, to be set beside a window on each frame."""
        grown = self.study.data.no_trajectory and any(c.equation for c in self.shown)
        return bool(grown and self.reference == "data") and not self.one_dimensional

    @property
    def colour_kind(self) -> Literal["image", "field"]:
        return "image" if not self.one_dimensional and self.space[1].downward else "field"

    @property
    def few_frames(self) -> bool:
        """So few that in 1-D curves say more than a heatmap does."""
        return len(self.field.times) <= 8

    @property
    def traces(self) -> bool:
        """Whether there are few sensors and more frames, so that each gets a curve in time."""
        most = min(_MOST_SENSORS, len(self.field.times))
        return self.one_dimensional and self.study.data.grid.size <= most

    @cached_property
    def thinning(self) -> tuple[Any, ...]:
        """The index into a frame: every nth point, and the middle plane of a volume."""
        shape = self.study.data.grid.shape
        most = _MOST_POINTS_1D if self.one_dimensional else _MOST_POINTS_2D
        steps = [slice(None, None, math.ceil(n / most)) for n in shape[:2]]
        return (*steps, *(n // 2 for n in shape[2:]))

    @cached_property
    def kept(self) -> np.ndarray:
        """The indices of the frames that are drawn."""
        most = _MOST_FRAMES_1D if self.one_dimensional else _MOST_FRAMES_2D
        points = math.prod(len(axis.points) for axis in self.space)
        return _evenly(len(self.field.times), min(most, _MOST_VALUES // points))

    def axis(self, dim: str, index: Any = slice(None)) -> PlotAxis:
        """Small lengths in metres are given in nm, µm or mm."""
        field, points = self.labelled, self.field.points(dim)[index]
        attrs, name = field.data[dim].attrs, field.labels[dim].name if dim in field.labels else dim
        unit, factor, since = one_line(attrs.get("units", "")), 1.0, ""
        if dim == "t" and field.clock is not None:
            unit = unit_name(field.clock.unit)
            unit = f"× {unit}" if unit[0].isdigit() else unit
            if (origin := field.clock.origin) is not None:
                stamp = pd.Timestamp(origin) if isinstance(origin, np.datetime64) else origin
                since = f" since {str(stamp).removesuffix(' 00:00:00')}"
        elif dim != "t" and unit == "m":
            extent = max(np.abs(field.points(other)).max() for other in field.space)
            factor, unit = next(((f, u) for below, f, u in _LENGTHS if extent < below), (1.0, "m"))
        unit, downward = "µm" if unit == "um" else unit, attrs.get("positive") == "down"
        return PlotAxis(name, unit, points * factor, factor, downward, since)

    @cached_property
    def space(self) -> list[PlotAxis]:
        return list(map(self.axis, self.field.space[:2], self.thinning))

    @cached_property
    def time(self) -> PlotAxis:
        return self.axis("t", self.kept)

    @property
    def place(self) -> dict[str, Any]:
        """The member's index along each ensemble dim."""
        at = np.unravel_index(self.member, self.field.ensemble_shape or (1,))
        return dict(zip(self.field.ensemble, at, strict=False))

    @property
    def where(self) -> str:
        """Which member and plane are shown, if there is a choice."""
        dims = [dim for dim in self.field.ensemble if self.field.data.sizes[dim] > 1]
        words = [f"{dim} = {self.field.data[dim].values[self.place[dim]]}" for dim in dims]
        planes = [self.axis(dim).reading(self.thinning[2]) for dim in self.field.space[2:]]
        return ", ".join(words + planes)

    def frames_at(self, at: Any, count: int) -> list[int]:
        """Of the kept frames, those nearest to the times `at`, or `count` evenly spread."""
        points, edges = self.time.points, self.time.edges
        if at is None:
            return _evenly(len(points), count).tolist()
        times = self.field.to_times(at)
        if not times.size or not np.all((times >= edges[0]) & (times <= edges[-1])):
            raise ValueError(f"at= takes times from {points[0]:g} to {points[-1]:g}, not {at!r}.")
        return [int(np.abs(points - time).argmin()) for time in times]

    def quantity(self, variable: str) -> tuple[str, str]:
        """A field's name as its owner knows it, and its unit."""
        name = (self.labelled.lone and self.labelled.name) or variable
        return one_line(name), one_line(self.labelled.data[variable].attrs.get("units", ""))

    def label(self, variable: str) -> str:
        name, unit = self.quantity(variable)
        return with_unit(self.part_of(variable)[1].format(name), unit)

    def part_of(self, variable: str) -> tuple[Any, str]:
        """What makes the field real, and the pattern of its name."""
        return _PARTS[self.part] if self.field.data[variable].dtype.kind == "c" else (np.real, "{}")

    def noise(self, variable: str) -> NoiseModel:
        return self.study.data.noise_models[variable].member(self.member)

    def spread(self, variable: str) -> float:
        probe = self.study.data.probe
        return next((s for s in (probe.std[variable], probe.rms[variable]) if s > 0), 1.0)

    def need_trajectory(self) -> None:
        if why := self.study.data.no_trajectory:
            raise ValueError(f"This plot follows a trajectory, but {why}.")


def with_unit(name: str, unit: str) -> str:
    return one_line(f"{name} ({unit})" if unit else name)


def squared(unit: str) -> str:
    return unit and (f"{unit}²" if unit.isalpha() else f"({unit})²")


def _evenly(size: int, count: int) -> np.ndarray:
    return np.unique(np.linspace(0, size - 1, count).round().astype(int))


def flat_index(field: Field, member: Any) -> int:
    if isinstance(member, numbers.Integral) and 0 <= int(member) < field.n_members:
        return int(member)
    if not isinstance(member, Mapping) or not set(member) <= set(field.ensemble):
        raise ValueError(
            f"member= takes a number from 0 to {field.n_members - 1}, or labels by ensemble dim "
            f"({', '.join(field.ensemble) or 'there is none'}), not {member!r}."
        )
    index = 0
    for dim in field.ensemble:
        labels = field.data[dim].values.tolist()
        if dim in member and member[dim] not in labels:
            raise ValueError(f"{dim} has no label {member[dim]!r}. It begins {labels[:5]}.")
        index = index * len(labels) + (labels.index(member[dim]) if dim in member else 0)
    return index
