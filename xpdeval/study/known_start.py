"""Reading `start=`: the known initial condition, of fields that were measured or were not."""

from __future__ import annotations

import numbers
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.equation import EquationError
from xpdeval.equation.parsing.axes import in_letters
from xpdeval.fields.align import align
from xpdeval.fields.coordinates import canonical_name
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.initial.formula import formula_values


def by_variable(start: Any, field: Field) -> dict[str, Any]:
    """What `start=` gives for each field or rate, under the data's names."""
    if start is None:
        return {}
    if not isinstance(start, Mapping):
        if len(field.evolving) == 1:
            return {field.evolving[0]: start}
        if isinstance(start, xr.DataArray) and start.name in field.evolving:
            return {str(start.name): start}
        raise FieldError(
            f"The data has several fields ({', '.join(field.evolving)}), so start= must say which "
            f"is which, as in start={{{field.evolving[0]!r}: ...}}."
        )
    found = {}
    for name, value in start.items():
        if not isinstance(name, str) or not name.strip() or canonical_name(name) in field.labels:
            raise FieldError(f"The keys of start= are the names of fields, not {name!r}.")
        own = field.lone and field_of(name) == field.name
        found["u" + name.removeprefix(field_of(name)) if own else name] = value
    return found


def field_of(name: str) -> str:
    """u, for u and for its rates u_t and u_tt."""
    return re.sub(r"_t+$", "", name)


def with_unobserved(field: Field, names: tuple[str, ...]) -> Field:
    """The data with further fields, all of whose values are missing."""
    if not names:
        return field
    missing = xr.full_like(field.data.variables[field.evolving[0]], np.nan, np.float32)
    missing.attrs = {}
    data = field.data.assign(dict.fromkeys(names, missing))
    return replace(field, data=data, evolving=field.evolving + names)


def start_values(name: str, given: Any, field: Field, grid: Grid) -> np.ndarray:
    """As (member, *space), with one member if all start alike."""
    try:
        if isinstance(given, xr.DataArray):
            values = _aligned(name, field.lettered(given), field)
        elif isinstance(given, str):
            values = formula_values(in_letters(given, field.axes), grid, field.times[0])[None]
        elif isinstance(given, numbers.Complex) and not isinstance(given, bool):
            values = np.full((1, *grid.shape), given + 0.0)
        else:
            raise FieldError(
                "A start is a DataArray, a number, or text in the coordinates such as 'sin(x)', "
                f"not a {type(given).__name__}."
            )
        if not np.isfinite(values).all():
            raise FieldError("It has missing or infinite values. Fill them in.")
    except (EquationError, FieldError) as error:
        error.args = (f"In start= for {name}: {error}".replace("prediction", "start"),)
        raise
    return values


def _aligned(name: str, given: xr.DataArray, field: Field) -> np.ndarray:
    """It is constant along any dim that it lacks."""
    first = field.data.isel(t=[0])
    like = first[name] if name in first else first[field.evolving[0]].drop_attrs(deep=False)
    data = first.coords.to_dataset().assign({name: like})
    reference = replace(field, data=data, evolving=(name,), lone=False)
    for label in [c for c in given.coords if canonical_name(c) == "t" and not given[c].ndim]:
        given = given.expand_dims(label)
    axes = {canonical_name(dim): size for dim, size in given.sizes.items()}
    if axes.get("t", 1) > 1:
        raise FieldError(f"It has {axes['t']} frames. Choose one, as with .isel(t=0).")
    lacking = {dim: first.sizes[dim] for dim in field.labels if dim not in axes}
    given = given.drop_vars(lacking, errors="ignore").expand_dims(lacking)
    return align(given.rename(name), reference).window().values[name][:, 0]
