"""What a user can tell `open_field` about a file that does not say it itself."""

from __future__ import annotations

import dataclasses
import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpdeval.fields.coordinates import SPACE, TimeUnit, canonical_name
from xpdeval.fields.errors import FieldError

AXES = ("t", *SPACE)
_LISTS = ("variable", "dims", "names", "ensemble")


@dataclass(frozen=True, eq=False)
class Hints:
    """The keyword arguments of `open_field`, which documents them."""

    t: Any = None
    x: Any = None
    y: Any = None
    z: Any = None
    dt: float | None = None
    dx: float | None = None
    dy: float | None = None
    dz: float | None = None
    variable: tuple[str, ...] = ()
    dims: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    ensemble: tuple[str, ...] = ()
    group: str | None = None
    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    time_unit: TimeUnit | None = None
    cell_centred: bool | None = None
    chunks: Any = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Hints:
        known = [field.name for field in dataclasses.fields(cls)]
        for key in given.keys() - known:
            near = difflib.get_close_matches(key, known, n=1)
            advice = f"Did you mean {near[0]}=?" if near else f"They are: {', '.join(known)}."
            raise FieldError(f"{key}= is not a hint for this kind of file. {advice}")
        values = {key: value for key, value in given.items() if value is not None}
        for key in values.keys() & _LISTS:
            value = values[key]
            items = value.split(",") if isinstance(value, str) else np.atleast_1d(value)
            values[key] = tuple(str(item).strip() for item in items)
        if "dims" in values:
            values["dims"] = tuple(canonical_name(dim) or dim for dim in values["dims"])
            if len(set(values["dims"])) < len(values["dims"]):
                raise FieldError(f"dims={given['dims']!r} names a dim twice.")
        for key in values.keys() & {f"d{axis}" for axis in AXES}:
            values[key] = _spacing(key, values[key])
        if values.get("decimal", ".") not in (".", ","):
            raise FieldError('decimal= must be "." or ",".')
        return cls(**values)

    def name_of(self, axis: str) -> str | None:
        """The array, dim or column that the user named as this axis."""
        hint = getattr(self, axis)
        return hint if isinstance(hint, str) else None

    def values_of(self, axis: str) -> np.ndarray | None:
        hint = getattr(self, axis)
        return None if hint is None or isinstance(hint, str) else np.ravel(np.asarray(hint))

    def gives_points(self, axis: str) -> bool:
        return self.values_of(axis) is not None or getattr(self, f"d{axis}") is not None

    def points(self, axis: str, size: int) -> np.ndarray | None:
        """The coordinate that the user gave for this axis, by its values or its spacing."""
        values, step = self.values_of(axis), getattr(self, f"d{axis}")
        if values is None:
            return None if step is None else step * np.arange(size)
        if len(values) != size:
            raise FieldError(f"{axis}= has {len(values)} values, but that axis has {size} points.")
        return values


def _spacing(key: str, value: Any) -> float:
    try:
        step = float(value)
    except (TypeError, ValueError):
        step = math.nan
    if not 0 < step < math.inf:
        raise FieldError(f"{key}= must be a positive number, not {value!r}.")
    return step
