"""What the equations make of the data's other coordinates: space axes, or parameters."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from xpdeval.equation import Equation, EquationError, read_equations
from xpdeval.equation.names import FUNCTIONS, GREEK, spelled_out
from xpdeval.equation.parsing.axes import differentiated_along, fields_in
from xpdeval.equation.parsing.inputs import as_text
from xpdeval.equation.parsing.scope import Context
from xpdeval.fields.coordinates import PARAMETER, SPACE_AXIS, canonical_name
from xpdeval.fields.tidy import axis_dims, sample_dim

_CONSTANTS = ("i", "j", "pi")


@dataclass(frozen=True)
class Roles:
    """The dims that an equation differentiates along, and the coordinates that one names."""

    axes: frozenset[str] = frozenset()
    parameters: frozenset[str] = frozenset()

    @classmethod
    def of(cls, data: Any, equations: Any, constants: Collection[str] = ()) -> Roles:
        """`equations` holds them in any form and nesting. `constants` are not the data's."""
        if not (spare := spare_coordinates(data)):
            return cls()
        run = next(_runs(data))
        fields = tuple(map(str, run.data_vars)) if isinstance(run, xr.Dataset) else None
        context = Context(fields, params=tuple((name, 1.0) for name in constants))
        axes, named = set(), set()
        for text in _texts(equations):
            plain = "".join(f" {GREEK[c]} " if c in GREEK else c for c in text)
            if "ᵣ" in text or any(name in plain for name in spare):
                dims = [name for name, own in spare.items() if own in run.dims]
                axes |= {spare[name] for name in differentiated_along(text, dims, context)}
                free = spare.keys() - {*constants, *_CONSTANTS, *fields_in(text, Context())}
                declared = spare.keys() & set(re.findall(r"\w+", text.partition("given ")[2]))
                named |= {spare[name] for name in free | declared if _holds(plain, name)}
        along = {*axes, *axis_dims(run)}
        labels = (name for name in named if along.isdisjoint(run.coords[name].dims))
        return cls(frozenset(axes), frozenset(labels))

    def __or__(self, other: Roles) -> Roles:
        return Roles(self.axes | other.axes, self.parameters | other.parameters)

    def marked(self, data: Any) -> Any:
        """The data with these roles in its coordinates' attrs, where `check_field` reads them."""
        marks = dict.fromkeys(self.axes, SPACE_AXIS) | dict.fromkeys(self.parameters, PARAMETER)
        if marks and isinstance(data, dict):
            return {key: self.marked(run) for key, run in data.items()}
        if marks and isinstance(data, list | tuple):
            return [self.marked(run) for run in data]
        for name in marks.keys() & getattr(data, "coords", {}).keys():
            own = data.coords[name].variable
            data = data.assign_coords({name: (own.dims, own.values, own.attrs | {marks[name]: 1})})
        return data


def with_roles(data: Any, equations: Any) -> Any:
    return Roles.of(data, equations).marked(data)


def spare_coordinates(data: Any) -> dict[str, str]:
    """The real coordinates that are not axes already, by their names in an equation."""
    if (run := next(_runs(data), None)) is None or sample_dim(run):
        return {}
    taken = axis_dims(run)
    return {
        spelled_out(name): name
        for name, own in run.coords.items()
        if isinstance(name, str) and name.isidentifier() and own.dtype.kind in "iuf"
        if name not in taken and not canonical_name(name)
    }


def _holds(text: str, name: str) -> bool:
    called = r"|\s*\(" * (name in FUNCTIONS)
    return bool(
        re.search(rf"(?<![A-Za-z_]){name}(?!\w{called})", re.sub(r"_\{(\w+)\}", r"_\1", text))
    )


def _runs(data: Any) -> Iterator[xr.DataArray | xr.Dataset]:
    several = data.values() if isinstance(data, dict) else data
    runs = several if isinstance(data, dict | list | tuple) else [data]
    return (run for run in runs if isinstance(run, xr.DataArray | xr.Dataset))


def _texts(given: Any) -> Iterator[str]:
    if isinstance(given, pd.DataFrame | os.PathLike):
        given = read_equations(given)
    if isinstance(given, str | Equation):
        yield str(given)
    elif isinstance(given, Mapping | pd.Series):
        for key, item in given.items():
            yield from _texts(key if pd.api.types.is_number(item) else item)
    elif isinstance(given, list | tuple | set) or getattr(given, "ndim", 0) == 1:
        for item in () if isinstance(given, xr.DataArray) else given:
            yield from _texts(item)
    elif hasattr(given, "equation") and hasattr(given, "form"):  # A model of a Fit.
        yield str(given.equation)
    elif not isinstance(given, xr.DataArray | xr.Dataset | None):
        with suppress(EquationError):  # Whoever reads it as an equation says what is wrong.
            yield as_text(given, Context())[0]
