"""What a user can tell `open_field` about a file that does not say it itself."""

from __future__ import annotations

import dataclasses
import difflib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpdeval.fields.coordinates import SPACE, TimeUnit, canonical_name
from xpdeval.fields.errors import FieldError
from xpdeval.fields.formats.names import find

AXES = ("t", *SPACE)
_LISTS = ("variable", "dims", "names", "ensemble")
_IMAGES_ONLY = ("pixel_size", "info_bar", "channel", "max_pixels")
_IMAGES_TOO = ("t", "dt", "variable", "time_unit", "cell_centred", "chunks")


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
    pixel_size: float | str | Sequence[float | str] | None = None
    info_bar: bool | int | None = None
    channel: str | int | None = None
    max_pixels: int = 8192**2

    @classmethod
    def of(cls, given: Mapping[str, Any], *, images: bool = False) -> Hints:
        known = [field.name for field in dataclasses.fields(cls) if field.name not in _IMAGES_ONLY]
        known = [*_IMAGES_TOO, *_IMAGES_ONLY] if images else known
        values = {key: value for key, value in given.items() if value is not None}
        for key in values.keys() - known:
            near = difflib.get_close_matches(key, known, n=1)
            advice = f"Did you mean {near[0]}=?" if near else f"The hints are {', '.join(known)}."
            kind = "images" if images else "this kind of file"
            raise FieldError(f"{key}= does not apply to {kind}. {advice}")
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
        if isinstance(values.get("t"), re.Pattern) and not images:
            raise FieldError("t= takes a pattern only for images. Give it the times, or a name.")
        if values.get("decimal", ".") not in (".", ","):
            raise FieldError('decimal= must be "." or ",".')
        return cls(**values)

    def name_of(self, axis: str) -> str | None:
        """The array, dim or column that the user named as this axis."""
        hint = getattr(self, axis)
        return hint if isinstance(hint, str) else None

    def named_axes(self, names: Collection[str]) -> dict[str, str]:
        """Which of `names` the user means by each axis that was named."""
        named = {a: find(name, names, hint=a) for a in AXES if (name := self.name_of(a))}
        if len(set(named.values())) < len(named):
            raise FieldError("the same name was given for two axes.")
        return named

    def fields(self, names: Collection[str]) -> list[str]:
        """Which of `names` the user means by `variable`."""
        return [find(name, names, hint="variable") for name in self.variable]

    def gives_points(self, axis: str) -> bool:
        """Whether the user gave this axis's values or its spacing."""
        hint, step = getattr(self, axis), getattr(self, f"d{axis}")
        return not isinstance(hint, str | None) or step is not None

    def values_of(self, axis: str) -> np.ndarray | None:
        return None if isinstance(hint := getattr(self, axis), str | None) else np.ravel(hint)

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
