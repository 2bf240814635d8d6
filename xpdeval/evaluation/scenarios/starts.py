"""Reading `ics=`: fields, text in the coordinates, and the names of families."""

from __future__ import annotations

import difflib
import itertools
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xpdeval._text import counted
from xpdeval.equation import Equation, EquationError
from xpdeval.equation.parsing.axes import in_letters
from xpdeval.evaluation.scenarios.families import FACTORS, FAMILIES, draw_family
from xpdeval.evaluation.scenarios.scenario import Starts
from xpdeval.fields.align import in_units_of
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field, check_field
from xpdeval.fields.probe import repeated_endpoints
from xpdeval.numerics.gaps import fill_holes
from xpdeval.numerics.initial.formula import formula_values
from xpdeval.study.statistics import HALO
from xpdeval.study.stream.run_state import have_start
from xpdeval.study.study import Study

DRAW = "draw"
_FORMS = (
    "A start is a field, text in the coordinates such as 'sin(2*pi*x/L)', a dict of these by "
    f"field, or the name of a family ({', '.join(FAMILIES)})."
)


def named(given: Any, stem: str, listing: Any = list | tuple) -> dict[str, Any]:
    """A dict by name, from a dict, a list or one item. Text is its own name."""
    if isinstance(given, Mapping) and not isinstance(given, xr.Dataset):
        found = {str(name): item for name, item in given.items()}
        if len(found) < len(given) or not all(name.strip() for name in found):
            raise ValueError(f"Each {stem} needs a name of its own, and one that is not empty.")
        return found
    items = given if isinstance(given, listing) else [given]
    return {
        item if isinstance(item, str) else f"{stem} {number}": item
        for number, item in enumerate(items, 1)
    }


@dataclass(frozen=True, eq=False)
class StartReader:
    """Makes starts of the `evolved` fields, and of the rates that the `equations` need."""

    study: Study
    evolved: tuple[str, ...]
    equations: tuple[Equation, ...]
    draws: int

    @cached_property
    def own(self) -> Starts:
        """The data's own starts, cleaned as `evaluate` cleans them."""
        study, field, seed = self.study, self.study.data.field, self.study.options.seed
        window = field.window(frames=slice(2 * HALO + 1))
        frames = {name: slice(None if name in field.evolving else 1) for name in self._given_names}
        given = {name: field.arrays(frames=part)[name] for name, part in frames.items()}
        ensemble = {dim: field.data[dim].values for dim in field.ensemble}
        present, left_out = have_start(window, self.evolved, study.data.start), ""
        if not present.any():
            raise FieldError("The data's first frame is wholly missing. Begin at a later frame.")
        if not present.all():
            window, ensemble = window.members(present), _kept(ensemble, present)
            given = {name: array[present] for name, array in given.items()}
            left_out = f"left out: {counted(int((~present).sum()), 'member')} with no first frame"
        values: dict[str, np.ndarray] = {}
        notes: dict[str, None] = {}
        for equation in self.equations:
            start = study.plan.start(window, 0, equation, seed, members=np.flatnonzero(present))
            fresh = {n: v for n, v in start.values.items() if n not in self._given_names}
            values, notes[start.note] = fresh | values, None
        for name in self.evolved:
            if name not in values:
                values[name] = fill_holes(window.values[name][:, 0], study.data.grid)
        note = "; ".join(filter(None, [next(filter(None, notes), ""), left_out]))
        return Starts(field, ensemble, values, given, note)

    def read(self, name: str, item: Any) -> Starts:
        try:
            if isinstance(item, str) and item.strip().lower() in FAMILIES:
                return self._family(item.strip().lower())
            return self._stated(item)
        except (EquationError, FieldError) as error:
            error.args = (f"In the start {name!r}: {error}",)
            raise

    @cached_property
    def _given_names(self) -> list[str]:
        used = {name for e in self.study.equations for name in (*e.variables, *e.given)}
        return [
            name for name in self.study.data.field.variables if name in used - set(self.evolved)
        ]

    @property
    def _first_given(self) -> dict[str, Any]:
        return {name: array[:1] for name, array in self.own.given.items()}

    def _family(self, name: str) -> Starts:
        study = self.study
        first = {variable: values[0] for variable, values in self.own.values.items()}
        own = {variable: first[variable] for variable in self.evolved}
        seen = {variable: study.data.probe.runs.values[variable] for variable in own}
        seen |= {v: own[v][None, None] for v in study.data.unobserved if v in own}
        labels, values = draw_family(
            name, own, seen, study.data.grid, draws=self.draws, seed=study.options.seed
        )
        # The data's own start keeps its rates, in proportion; a new shape starts at rest.
        factors = FACTORS if name == "amplitude" else [float(name == "mean")] * len(labels)
        rates = {v: np.multiply.outer(factors, rate) for v, rate in first.items() if v not in own}
        return Starts(study.data.field, {DRAW: np.array(labels)}, values | rates, self._first_given)

    def _stated(self, item: Any) -> Starts:
        parts = self._by_variable(item)
        arrays = {name: part for name, part in parts.items() if isinstance(part, xr.DataArray)}
        source = self._checked(arrays) if arrays else self.study.data.field
        ensemble = {dim: source.data[dim].values for dim in source.ensemble} if arrays else {}
        loaded = source.window(frames=slice(1)).values if arrays else {}
        grid = source.grid(self.study.data.boundary.periodic)
        shape = (source.n_members if arrays else 1, *grid.shape)
        values, kept, resting = {}, [], []
        for name, own in self.own.values.items():
            if name in parts:
                value = (
                    loaded[name][:, 0] if name in arrays else self._evaluated(parts[name], source)
                )
            elif name in self.evolved:
                value = own[:1]
                kept.append(name)
            else:
                value = np.zeros(shape)
                resting.append(name)
            if not np.isfinite(value).all():
                raise FieldError(f"{name} has missing or infinite values. Fill them in.")
            values[name] = value
        if (kept or self._given_names) and not _same_points(source, self.study.data.field):
            raise FieldError(
                f"It takes {', '.join([*kept, *self._given_names])} from the data, so it must be "
                "on the data's points. Bring it there with .interp(...)."
            )
        values = {name: np.array(np.broadcast_to(value, shape)) for name, value in values.items()}
        notes = [f"{name} starts as in the data" for name in kept]
        notes += [f"{name} starts at 0" for name in resting]
        return Starts(source, ensemble, values, self._first_given, "; ".join(notes))

    def _by_variable(self, item: Any) -> dict[str, Any]:
        field = self.study.data.field
        if not isinstance(item, Mapping):
            if len(self.evolved) > 1:
                raise FieldError(
                    f"There are several fields ({', '.join(self.evolved)}), so say which is which, "
                    "with a Dataset or a dict by field."
                )
            item = {self.evolved[0]: item}
        aliases = {field.name: "u", f"{field.name}_t": "u_t"} if field.lone else {}
        parts = {aliases.get(name, str(name)): part for name, part in item.items()}
        known = {name: part for name, part in parts.items() if name in self.own.values}
        strays = [name for name in parts if name not in known and name not in field.variables]
        if not known or (strays and not isinstance(item, xr.Dataset)):
            raise FieldError(
                f"It names {', '.join(parts)}, but what evolves is {', '.join(self.own.values)}."
            )
        for part in known.values():
            if not isinstance(part, xr.DataArray | str | numbers.Number):
                raise FieldError(f"Cannot read a {type(part).__name__}. {_FORMS}")
        return known

    def _checked(self, arrays: Mapping[str, xr.DataArray]) -> Field:
        data = self.study.data.field
        try:
            together = xr.Dataset(
                dict(zip(arrays, xr.align(*arrays.values(), join="exact"), strict=True))
            )
        except ValueError:
            raise FieldError("Its fields lie on different points. Use .interp(...).") from None
        together = in_units_of(together, data)
        source = check_field(together, start=True, time_unit=data.time_unit)
        if source.space != data.space:
            raise FieldError(
                f"It has the axes ({', '.join(source.space)}), and the data "
                f"({', '.join(data.space)})."
            )
        periodic = self.study.data.boundary.periodic
        ends: Iterable[str] = [
            d for d in data.space if len(source.points(d)) == len(data.points(d)) + 1
        ]
        if not _same_points(source.without_last(ends), data):
            ends = repeated_endpoints(source)
        source = source.without_last(dim for dim in ends if periodic[dim])
        if _same_points(source, data):
            source = replace(
                source, data=source.data.assign_coords({d: data.data[d] for d in data.space})
            )
        labels = {**source.labels, "t": data.labels["t"]}
        return replace(source, labels=labels, lone=data.lone, name=data.name, clock=data.clock)

    def _evaluated(self, text: str | complex, source: Field) -> np.ndarray:
        if not isinstance(text, str):
            return np.asarray(text + 0.0)
        grid = source.grid(self.study.data.boundary.periodic)
        if near := difflib.get_close_matches(text.lower(), FAMILIES, n=1, cutoff=0.7):
            raise EquationError(f"There is no family {text!r}. Did you mean {near[0]!r}?")
        field = self.study.data.field
        return formula_values(in_letters(text, field.axes), grid, field.times[0])


def _kept(ensemble: Mapping[str, np.ndarray], kept: np.ndarray) -> dict[str, np.ndarray]:
    """The labels of some members. They no longer fill a box, so several dims become one."""
    if len(ensemble) == 1:
        return {dim: labels[kept] for dim, labels in ensemble.items()}
    joined = [", ".join(map(str, labels)) for labels in itertools.product(*ensemble.values())]
    return {", ".join(ensemble): np.array(joined)[kept]}


def _same_points(one: Field, other: Field) -> bool:
    pairs = [(one.points(dim), other.points(dim)) for dim in one.space]
    return all(
        len(a) == len(b) and np.abs(a - b).max() <= 1e-3 * np.diff(b).min() for a, b in pairs
    )
