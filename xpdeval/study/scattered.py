"""The domain and the initial condition on which scattered samples are set beside a run."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.equation import Equation
from xpdeval.fields.coordinates import canonical_name, is_calendar, same_labels
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field, check_field
from xpdeval.fields.probe import Probe
from xpdeval.fields.samples import Samples
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.initial.from_data import start_from_data, state_size
from xpdeval.numerics.noise.denoising import DRAWS
from xpdeval.numerics.noise.model import NO_NOISE
from xpdeval.numerics.scattered import Sampler, gridded
from xpdeval.numerics.system import rate_name
from xpdeval.numerics.window import Window
from xpdeval.simulation.boundary import resolve_boundary
from xpdeval.solvers.accuracy import Accuracy
from xpdeval.study.known_start import by_variable, start_values
from xpdeval.study.observations import Observations
from xpdeval.study.options import Options
from xpdeval.study.result import Undefined

#: By the number of space dims, the intervals along each axis of a grid that we choose.
_INTERVALS = {1: 256, 2: 64, 3: 24}
# The earliest samples cover the domain if each of so many parts of every axis holds one.
_PARTS = {1: 6, 2: 4, 3: 3}
# An end of the domain lies further than so many mean gaps from the samples once in a thousand.
_GAPS = 7
_NEEDS_START = (
    "The samples are scattered, and those of {} at the earliest time do not cover the domain. "
    "Give the initial condition with start=: a field, a number, or text such as 'sin(x)'."
)
_NEEDS_WALLS = (
    "Scattered samples cannot drive the walls, and their start is not periodic in {}. "
    'Name the boundary conditions with bc=, such as bc="neumann".'
)


@dataclass(frozen=True, eq=False)
class SampledDomain:
    """`data` has one frame, the start. `errors` holds draws of the error of those we gridded.

    `guessed` says that the ends of the domain were inferred from the samples' range.
    """

    samples: Samples
    options: Options
    data: Observations
    errors: Mapping[str, np.ndarray]
    guessed: bool

    @classmethod
    def of(cls, samples: Samples, options: Options, *, rounded: bool = True) -> SampledDomain:
        if options.by:
            raise ValueError(
                f"Scattered samples have no dim {next(iter(options.by))!r} for by= to keep."
            )
        names = [*samples.values, *(options.start if isinstance(options.start, Mapping) else ())]
        periodic = resolve_boundary(options.bc, samples.space, names, None).periodic
        labels, guessed = _axes(samples, options.start, periodic, rounded)
        field = blank_field(samples, _start_time(samples, options.start), labels)
        grid, given = field.grid(periodic), by_variable(_timeless(options.start), field)
        frames, errors = {}, {}
        for name in field.variables:
            if name in given:
                frames[name] = start_values(name, given[name], field, grid)
            elif samples.times[0] == field.times[0] and _covers(samples, name):
                frames[name], errors[name] = _first_frame(samples, name, grid, options)
        if not frames and not given:
            raise FieldError(_NEEDS_START.format(field.name or field.variables[0]))
        raw = {name for name, draws in errors.items() if not len(draws)}
        # A frame on a grid may show its noise, where the other samples are too sparse to.
        unknown = {name for name in raw if samples.hidden_noise(name)}
        stated = {n: samples.noise(n) if n in raw else NO_NOISE for n in field.variables}
        field = replace(
            field,
            data=field.data.assign({name: (field.dims, f) for name, f in frames.items()}),
            stated_noise={name: model for name, model in stated.items() if name not in unknown},
        )
        for dim, seam in Probe(field, frames).seams.items():
            # A seam in doubt passes for a period, which `alternatives` puts to the test.
            field.data[dim].attrs["periodic_points"] = len(labels[dim]) * (
                seam.periodic or seam.doubtful
            )
        data = Observations.of(field, replace(options, train=None, start=given))
        if data.boundary.from_data:
            walled = (dim for dim in field.space if not data.boundary.periodic[dim])
            raise FieldError(_NEEDS_WALLS.format(", ".join(walled)))
        _check_inside(samples, data.grid)
        data.scattered = found = cls(samples, options, data, errors, guessed)
        return found

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.data.grid, float(self.data.field.times[0]), self.samples.points)

    @cached_property
    def accuracy(self) -> Accuracy:
        spreads = {name: np.nanstd(own) for name, own in self.samples.values.items()}
        shares = (self.samples.noise(name).level / std for name, std in spreads.items() if std > 0)
        return Accuracy(self.data.solver, min(shares, default=0.0))

    @cached_property
    def scored(self) -> np.ndarray:
        """Which samples lie outside the training part."""
        train, samples = self.options.train or {}, self.samples
        inside = np.full(len(samples.times), bool(train))
        for name, part in train.items():
            if (axis := canonical_name(name) or "") not in samples.points or not isinstance(
                part, slice
            ):
                raise ValueError(
                    'On scattered samples train= takes a range by axis, such as {"t": slice(0, 5)}.'
                )
            for end, way in ((part.start, 1), (part.stop, -1)):
                if end is not None:
                    at = _counted(samples, end) if axis == "t" else end
                    inside &= way * (samples.points[axis] - at) >= 0
        if train and (inside.all() or not inside.any()):
            raise ValueError("train= must take in some of the samples, and leave some to score.")
        return ~inside

    @cached_property
    def alternatives(self) -> list[tuple[str, SampledDomain]]:
        """What else the samples may have come from, each with the option that would settle it."""
        others: list[tuple[str, Any, bool]] = []
        found = []
        if self.guessed:
            others.append(("give start= as a field on the whole domain", self.data.boundary, False))
        if isinstance(self.options.bc, str) and self.options.bc == "auto":
            others += [(f"pass bc={walls!r}", walls, True) for walls in ("neumann", "dirichlet")]
        for fix, bc, rounded in others:
            # Samples that lie outside its walls rule one out.
            with suppress(FieldError):
                other = self.of(self.samples, replace(self.options, bc=bc), rounded=rounded)
                found.append((fix, other))
        return found

    @cached_property
    def note(self) -> str:
        origin = "the earliest samples" if self.errors else "as given"
        notes = [f"start: {origin}, at t = {self.sampler.start:g}"]
        for axis in self.data.grid.axes if self.guessed else ():
            notes.append(f"{axis.name} taken to run from {axis.bounds[0]:g} to {axis.bounds[1]:g}")
        return "; ".join(notes)

    def start(self, equation: Equation) -> dict[str, np.ndarray]:
        """As (member, *space): the start itself, and then any draws of it within its error."""
        data = self.data
        if equation.given:
            raise Undefined(f"needs {equation.given[0]} on a grid, and the samples are scattered")
        for law in equation.laws:
            for name in (rate_name(law.variable, n) for n in range(state_size(law))):
                if name not in (*data.start, *self.errors):
                    raise Undefined(f"the samples do not give the start of {name}: pass start=")
        frames = data.field.window().values.items()
        window = Window(data.field.times, {n: np.repeat(own, DRAWS, 0) for n, own in frames})
        found = start_from_data(
            window,
            0,
            equation,
            data.grid,
            data.noise_models,
            seed=self.options.seed,
            boundary=data.boundary,
            draws=np.arange(DRAWS),
            known=data.start,
        )
        errors = {name: draws for name, draws in self.errors.items() if len(draws)}
        if found.perturbed is None and not errors:
            return {name: values[:1] for name, values in found.values.items()}
        moved = found.perturbed or found.values
        return {
            name: np.concatenate([values[:1], moved[name] + errors.get(name, 0.0)])
            for name, values in found.values.items()
        }


def _given_field(start: Any) -> xr.DataArray | None:
    """The part of `start=` that brings a grid with it."""
    parts = start.values() if isinstance(start, Mapping) else [start]
    return next((part for part in parts if isinstance(part, xr.DataArray) and part.ndim), None)


def _timeless(start: Any) -> Any:
    if isinstance(start, Mapping):
        return {name: _timeless(part) for name, part in start.items()}
    if not isinstance(start, xr.DataArray):
        return start
    clocks = [c for c in start.coords if canonical_name(c) == "t" and start[c].size == 1]
    return start.squeeze([c for c in clocks if c in start.dims]).drop_vars(clocks)


def _counted(samples: Samples, time: Any) -> float:
    labels = np.atleast_1d(time)
    labels = labels.astype("datetime64[ns]") if labels.dtype.kind in "UO" else labels
    return float(
        (samples.clock.count(labels) if samples.clock and is_calendar(labels) else labels)[0]
    )


def _start_time(samples: Samples, start: Any) -> float:
    """The start's own, or that of a first frame; or else 0, if the record begins near it."""
    first, last = samples.times[[0, -1]]
    given = _given_field(start)
    for name in () if given is None else given.coords:
        if given is not None and canonical_name(name) == "t":
            if (time := _counted(samples, given[name].values)) > first:
                raise FieldError(
                    f"start= is at t = {time:g}, after the first sample, at {first:g}."
                )
            return time
    framed = any(_covers(samples, name) for name in samples.values)
    return 0.0 if not framed and 0 <= first <= last - first else float(first)


def _earliest(samples: Samples, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The (sample, axis) places and the values of a field at the first time."""
    at = (samples.times == samples.times[0]) & ~np.isnan(samples.values[name])
    return np.column_stack([samples.points[d][at] for d in samples.space]), samples.values[name][at]


def _covers(samples: Samples, name: str) -> bool:
    ranges = [(samples.points[dim].min(), samples.points[dim].max()) for dim in samples.space]
    return bool(np.histogramdd(_earliest(samples, name)[0], _PARTS[len(ranges)], ranges)[0].all())


def _own_grid(samples: Samples, name: str) -> dict[str, np.ndarray] | None:
    """The even grid that the earliest samples fill, if they do, and the others lie on or in."""
    places, values = _earliest(samples, name)
    labels = {dim: np.unique(own) for dim, own in zip(samples.space, places.T, strict=True)}
    if not _covers(samples, name) or math.prod(map(len, labels.values())) != len(values):
        return None
    for dim, points in labels.items():
        axis = Axis(dim, points, periodic=False)
        beyond = max(points[0] - samples.points[dim].min(), samples.points[dim].max() - points[-1])
        if not axis.uniform or beyond > 1.01 * axis.step:
            return None
    return labels


def _axes(
    samples: Samples, start: Any, periodic: Mapping[str, bool], rounded: bool
) -> tuple[dict[str, Any], bool]:
    """The points of each space axis, and whether their ends are a guess."""
    if (given := _given_field(start)) is not None:
        own = check_field(_timeless(given), start=True)
        if own.space == samples.space:
            return {dim: own.data[dim].variable for dim in own.space}, False
    for name in samples.values:
        if labels := _own_grid(samples, name):
            return dict(labels), False
    labels, intervals = {}, _INTERVALS[len(samples.space)]
    for dim in samples.space:
        points = np.unique(samples.points[dim])
        gap = np.ptp(points) / (len(points) - 1)
        low, high = points[0] - gap, points[-1] + gap
        if rounded:
            low, high = -_roundest(-points[0], _GAPS * gap), _roundest(points[-1], _GAPS * gap)
        labels[dim] = np.linspace(low, high, intervals + 1)[: intervals + (not periodic[dim])]
    return dict(labels), True


def _roundest(least: float, room: float) -> float:
    """The number with the fewest digits, or the multiple of π, in [least, least + room]."""
    decades = 10.0 ** (math.ceil(math.log10(room)) + np.arange(-2, 4))
    steps = np.sort([*decades, *5 * decades, *([math.pi] * bool(room < 1))])[::-1]
    multiples = np.ceil(least / steps - 1e-9) * steps
    return float(multiples[multiples <= least + room][0])


def blank_field(samples: Samples, time: float, labels: Mapping[str, Any]) -> Field:
    """One empty frame on these points, with the samples' names and units."""
    source, coords = samples.source, {"t": [time], **labels}
    frame = xr.DataArray(np.full([len(own) for own in coords.values()], np.nan), coords)
    for axis, name in samples.names.items():
        frame[axis].attrs = {**source[name].attrs, **frame[axis].attrs}
    frame = frame.assign_coords(
        {n: c for n, c in source.coords.items() if not c.ndim and not canonical_name(n)}
    )
    if isinstance(source, xr.DataArray):
        return check_field(frame.rename(source.name).assign_attrs(source.attrs))
    return check_field(
        xr.Dataset(
            {n: frame.assign_attrs(source[n].attrs if n in source else {}) for n in samples.values}
        )
    )


def _first_frame(
    samples: Samples, name: str, grid: Grid, options: Options
) -> tuple[np.ndarray, np.ndarray]:
    """With the draws of its error: none if it is the samples themselves, noise and all."""
    places, values = _earliest(samples, name)
    own = _own_grid(samples, name)
    if own and all(same_labels(own[axis.name], axis.points) for axis in grid.axes):
        return values[np.lexsort(places.T[::-1])].reshape(1, *grid.shape), np.empty(0)
    frame, errors, variance = gridded(places, values, grid, DRAWS, options.seed)
    if isinstance(options.bc, str) and options.bc == "auto":
        walled = Grid(tuple(replace(axis, periodic=False) for axis in grid.axes))
        missed = variance > 1e-4 * values.var()
        if missed and variance > 2 * gridded(places, values, walled, 0, options.seed)[2]:
            raise FieldError(_NEEDS_WALLS.format(" or ".join(grid.names)))
    return frame[None], errors


def _check_inside(samples: Samples, grid: Grid) -> None:
    for axis in grid.axes:
        (low, high), points = axis.bounds, samples.points[axis.name]
        if not axis.periodic and max(low - points.min(), points.max() - high) > 1.01 * axis.step:
            raise FieldError(
                f"The samples reach from {axis.name} = {points.min():g} to {points.max():g}, and "
                f"start= only from {low:g} to {high:g}. Give a start on the whole domain."
            )
