"""Reading `scales=`: the equations' units in the data's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from xpdeval.fields.field import Field


def read_scales(
    scales: Mapping[str, float | str] | str | None, field: Field
) -> tuple[dict[str, float], frozenset[str]]:
    """The scales that are given, and the names of those that are to be fitted."""
    if scales is None:
        return {}, frozenset()
    names = {name: name for name in ("t", *field.space, *field.variables)}
    if scales == "fit":
        return {}, frozenset(names)
    if not isinstance(scales, Mapping):
        raise ValueError('scales= takes "fit" or a dict, such as {"x": 1e-7, "t": "fit"}.')
    aliases = {labels.name: dim for dim, labels in field.labels.items()} | {field.name: "u"}
    given: dict[str, float] = {}
    fitted = set()
    for key, value in scales.items():
        name = names.get(key) or aliases.get(key)
        if name is None:
            raise ValueError(f"scales= names {key!r}, but the data has only {', '.join(names)}.")
        if isinstance(value, str) and value == "fit":
            fitted.add(name)
        else:
            # A scale is given in its axis's own unit.
            unit = field.labels[name].scale if name in field.space else 1.0
            given[name] = _positive(key, value) * unit
    # One length serves every axis that has none of its own.
    for dim in field.space[1:]:
        if dim not in given and dim not in fitted:
            if field.space[0] in given:
                given[dim] = given[field.space[0]]
            elif field.space[0] in fitted:
                fitted.add(dim)
    return given, frozenset(fitted)


def _positive(key: str, scale: Any) -> float:
    """A scale is often taken from the data, as ``u.std()`` is, and so comes as an array."""
    number = np.asarray(scale)
    if number.ndim or number.dtype.kind not in "iuf" or not 0 < number < np.inf:
        raise ValueError(f'The scale of {key!r} must be a positive number or "fit": {scale!r}.')
    return float(number)
