"""From `ics=`, `bcs=` and `horizons=` to the scenarios to run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.evaluation.scenarios.families import FAMILIES
from xpdeval.evaluation.scenarios.model import CallableReference
from xpdeval.evaluation.scenarios.scenario import Kind, Observed, Scenario, Starts
from xpdeval.evaluation.scenarios.starts import StartReader, named
from xpdeval.evaluation.scenarios.walls import default_walls, fitted, read_walls
from xpdeval.fields.align import in_units_of
from xpdeval.fields.coordinates import canonical_name
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import check_field
from xpdeval.numerics.system import rate_name
from xpdeval.study.guessed_walls import UNMASKED, stated_walls
from xpdeval.study.study import Study

_SPANS = (2, 4)
_MOST_FRAMES = 20_000
_MOST_SPANS = 1e4
_SLACK = 1e-3  # Of a step.

Labelled = xr.DataArray | xr.Dataset


@dataclass(frozen=True, eq=False)
class Planner:
    """`model` is the reference if there is no truth; `observed` are held-out trajectories."""

    study: Study
    data: Labelled
    bc: Any
    model: CallableReference | None
    observed: Mapping[str, Labelled]
    draws: int

    def plan(self, ics: Any, bcs: Any, horizons: Any) -> list[Scenario | Observed]:
        if ics is None and bcs is None and horizons is None and not self.observed:
            ics, bcs, horizons = list(FAMILIES), self._default_walls(), self._default_horizons()
        starts = {} if ics is None else named(ics, "start")
        if len(starts) > 1 and set(starts) <= set(self._reader.own.values):
            raise ValueError(
                f"The keys of ics= name scenarios, but {', '.join(starts)} would be parts of one "
                "start. Give it a name: ics={'name': {...}}."
            )
        if twice := set(starts) & set(self.observed):
            raise ValueError(f"{twice.pop()!r} names both a start and an observation.")
        planned = [
            *self._new_starts({**self.observed, **starts}),
            *self._new_walls({} if bcs is None else bcs),
            *self._longer(() if horizons is None else horizons),
        ]
        if not planned:
            raise ValueError(
                "There is no scenario. Fill ics=, bcs= or horizons=, or omit all three."
            )
        return planned

    @cached_property
    def _reader(self) -> StartReader:
        """For the fields that the reference evolves, or with none, that the candidates do."""
        study, field = self.study, self.study.data.field
        if self.model is not None:
            # Any rates are the reference's own business.
            rates = {rate_name(name, 1) for name in field.variables}
            return StartReader(
                study, tuple(n for n in field.evolving if n not in rates), (), self.draws
            )
        equations = (study.truth,) if study.truth else study.equations
        given = {name for equation in equations for name in equation.given}
        names = dict.fromkeys(
            n for equation in equations for n in equation.variables if n not in given
        )
        return StartReader(study, tuple(names), equations, self.draws)

    def _new_starts(self, items: Mapping[str, Any]) -> Iterator[Scenario | Observed]:
        times = self.study.data.field.times
        for name, item in items.items():
            if name in self.observed or _is_trajectory(item):
                record, recorded = self._checked(name, item)
                yield Observed("ic", {name: len(recorded)}, record)
            else:
                yield self._under_own_walls("ic", {name: len(times)}, self._reader.read(name, item))

    def _new_walls(self, bcs: Any) -> Iterator[Scenario]:
        times = self.study.data.field.times
        for name, (bc, boundary) in read_walls(bcs, self.study).items():
            starts = fitted(self._reader.own, boundary, self.study)
            notes = [
                str(boundary),
                UNMASKED if self.study.data.boundary.region else "",
                starts.note,
            ]
            starts = replace(starts, note="; ".join(filter(None, notes)))
            yield Scenario("bc", {name: len(times)}, starts, boundary, times, bc)

    def _longer(self, horizons: Any) -> Iterator[Scenario | Observed]:
        ends = self._ends(horizons)
        if ends and self.model is None and self.study.truth is None:
            records = self.observed or {"": self.data}
            covered = set()
            for name, item in records.items():
                record, times = self._checked(name, item)
                cases = {
                    case: _frames_until(times, end)
                    for case, end in ends.items()
                    if times[1] <= end <= times[-1] + _SLACK * (times[1] - times[0])
                }
                covered |= set(cases)
                if len(records) > 1:
                    cases = {f"{name}, {case}": count for case, count in cases.items()}
                if cases:
                    yield Observed(
                        "horizon", cases, record, "" if name else "against the data itself"
                    )
            ends = {case: end for case, end in ends.items() if case not in covered}
        if ends:
            times = _extended(self.study.data.field.times, max(ends.values()))
            if len(times) > len(self.study.data.field.times) and self._changing_given:
                raise FieldError(
                    f"The given field {self._changing_given[0]} ends with the data, at "
                    f"t = {self.study.data.field.times[-1]:g}, so no horizon can lie past that."
                )
            cases = {case: _frames_until(times, end) for case, end in ends.items()}
            scenario = self._under_own_walls("horizon", cases, self._reader.own)
            yield replace(scenario, times=times[: max(cases.values())])

    def _under_own_walls(self, kind: Kind, cases: dict[str, int], starts: Starts) -> Scenario:
        study, boundary = self.study, stated_walls(self.study)
        if kind == "ic":
            starts = fitted(starts, boundary, study)
        if self.model is not None and not (self.model.takes_walls and self.bc != "auto"):
            # A model knows its own walls, so the candidates follow its edges as they do the data's.
            boundary = study.data.boundary
        bc = "periodic" if self.bc == "auto" and all(boundary.periodic.values()) else self.bc
        return Scenario(kind, cases, starts, boundary, study.data.field.times, bc)

    @property
    def _changing_given(self) -> list[str]:
        return [name for name, array in self._reader.own.given.items() if array.shape[1] > 1]

    def _default_walls(self) -> dict[str, Any]:
        if self.model is not None and not self.model.takes_walls:
            return {}
        walls = read_walls(default_walls(self._reader.own, self._reader.evolved), self.study)
        own = stated_walls(self.study).conditions
        return {
            name: bc
            for name, (bc, boundary) in walls.items()
            if any(own.get(key) != pair for key, pair in boundary.conditions.items())
        }

    def _default_horizons(self) -> np.ndarray:
        first, last = self.study.data.field.times[[0, -1]]
        fixed = self._changing_given or (self.model is not None and not self.model.takes_times)
        return first + (last - first) * np.array(() if fixed else _SPANS)

    def _ends(self, horizons: Any) -> dict[str, float]:
        field = self.study.data.field
        first, second, last = field.times[[0, 1, -1]]
        given = list(horizons.values()) if isinstance(horizons, Mapping) else horizons
        if not np.size(given):
            return {}
        try:
            dated = field.clock is not None and np.asarray(given).dtype.kind not in "iuf"
            ends = np.ravel(field.to_times(given) if dated else np.asarray(given, float))
        except (TypeError, ValueError):
            raise ValueError(
                f"horizons= takes end times, such as [{2 * last:g}], not {horizons!r}."
            ) from None
        limit = first + _MOST_SPANS * (last - first)
        for end in ends:
            if not second - _SLACK * (second - first) <= end <= limit:
                raise ValueError(
                    f"A horizon is an end time, from the data's second frame at {second:g} to "
                    f"{_MOST_SPANS:,.0f} times its span; {end:g} is not."
                )
        names = horizons if isinstance(horizons, Mapping) else [f"T={end:.8g}" for end in ends]
        return dict(zip(map(str, names), ends.tolist(), strict=True))

    def _checked(self, name: str, item: Labelled) -> tuple[Labelled, np.ndarray]:
        """An observation in the data's units, and its times."""
        try:
            item = in_units_of(item, self.study.data.field)
            return item, check_field(item, time_unit=self.study.data.field.time_unit).times
        except FieldError as error:
            raise FieldError(f"In the observation {name!r}: {error}") from None


def _is_trajectory(item: Any) -> bool:
    sizes = item.sizes if isinstance(item, Labelled) else {}
    return any(canonical_name(dim) == "t" and size > 1 for dim, size in sizes.items())


def _frames_until(times: np.ndarray, end: float) -> int:
    return int(np.searchsorted(times, end + _SLACK * np.diff(times).min(), side="right"))


def _extended(times: np.ndarray, end: float) -> np.ndarray:
    """The data's times, continued at its usual step, or a multiple if they would be too many."""
    steps = np.diff(times)
    step = float(steps.mean() if np.ptp(steps) < 0.01 * steps.mean() else np.median(steps))
    count = max(0, math.floor((end - times[-1]) / step + _SLACK))
    stride = max(1, math.ceil(count / _MOST_FRAMES))
    return np.concatenate([times, times[-1] + step * np.arange(count, 0, -stride)[::-1]])
