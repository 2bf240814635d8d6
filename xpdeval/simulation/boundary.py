"""From the user's `bc=` to a condition on every wall."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from xpdeval.equation.names import Axes, spelled_out
from xpdeval.equation.parsing.axes import in_letters
from xpdeval.numerics.conditions import (
    Boundary,
    Condition,
    Dirichlet,
    FromData,
    Neumann,
    Robin,
    parse_value,
)
from xpdeval.numerics.region import Region

if TYPE_CHECKING:
    from xpdeval.fields.probe import Probe

_NAMED: dict[str, Condition] = {
    "dirichlet": Dirichlet(),
    "neumann": Neumann(),
    "clamped": Dirichlet(extra="clamped"),
    "hinged": Dirichlet(extra="hinged"),
    "data": FromData(),
}
_FORMS = (
    "bc= takes 'auto', 'periodic', 'dirichlet', 'neumann', 'clamped', 'hinged', 'data', a "
    "Dirichlet, Neumann or Robin, a (low, high) pair of walls, or a dict of these by axis or field."
)


def resolve_boundary(
    bc: object, space: tuple[str, ...], variables: Iterable[str], probe: Probe | None
) -> Boundary:
    """The conditions that `bc` sets for each variable on each axis.

    "auto" asks the probe whether an axis's seam is smooth; without data it means periodic.

    >>> print(resolve_boundary({"x": ("dirichlet", Neumann(1)), "y": "periodic"}, ("x", "y"),
    ...                        ["u"], None))
    y: periodic; u on x: Dirichlet(0.0), Neumann(1.0)
    """
    if isinstance(bc, Boundary):
        return bc
    variables, bc = tuple(variables), walls_in_letters(bc, probe.field.axes if probe else ())
    periodic: dict[str, bool] = {}
    conditions: dict[tuple[str, str], tuple[Condition, Condition]] = {}
    notes = []
    for dim in space:
        choices = {name: _select(bc, dim, name, space, variables) for name in variables or ("u",)}
        choices = {name: choice for name, choice in choices.items() if choice is not None}
        if not choices:
            raise ValueError(f"bc= says nothing of the axis {dim!r}: give it walls or 'periodic'.")
        automatic = [name for name, choice in choices.items() if choice == "auto"]
        if automatic:
            seam = None if probe is None else probe.seams[dim]
            smooth = seam is None or seam.periodic
            # What the file stated holds, unless a periodic axis has been cut since.
            axis = None if probe is None else probe.field.data[dim]
            if axis is not None and axis.attrs.get("periodic_points") in (0, axis.size):
                seam, smooth = None, bool(axis.attrs["periodic_points"])
            if stated := [choice for choice in choices.values() if choice != "auto"]:
                smooth = stated[0] == "periodic"
            elif probe is not None and seam is not None and seam.doubtful:
                # Noise may hide a wall, and walls that the data drives suit periodic data too.
                smooth = smooth and not probe.noisy
                taken = "as periodic" if smooth else "to have walls, driven from the data"
                notes.append(f"the seam in {dim} is in doubt and was taken {taken}; pass bc=")
            choices |= dict.fromkeys(automatic, "periodic" if smooth else "data")
        wraps = {choice == "periodic" for choice in choices.values()}
        if len(wraps) > 1:
            raise ValueError(f"The axis {dim!r} must be periodic for every field or for none.")
        periodic[dim] = wraps.pop()
        if periodic[dim] and probe and not (probe.seams[dim].periodic or probe.seams[dim].doubtful):
            notes.append(f"bc= makes {dim} periodic, but the data's seam is not smooth")
        if not periodic[dim]:
            for name, choice in choices.items():
                noisy = "data" in str(choice).lower() and probe is not None and probe.noisy
                noise = probe.noise.get(name, 0.0) if probe and noisy else 0.0
                conditions[name, dim] = _pair(choice, space, float(noise))
    return Boundary(periodic, conditions, "; ".join(notes))


def with_region(boundary: Boundary, probe: Probe) -> Boundary:
    """With the region that is left where a field lacks a patch in every frame of every member."""
    field, region = probe.field, None
    names = [name for name in probe.about if name in field.evolving]
    if names and len(field.times) > 1 and probe.missing and probe.coherent:
        missing = np.any([np.isnan(probe.runs.values[n]).all(axis=(0, 1)) for n in names], axis=0)

        def follows(dim: str, side: int) -> bool:
            pairs = (boundary.conditions.get((name, dim)) for name in names)
            return any(isinstance(pair[side], FromData) for pair in pairs if pair)

        driven = tuple(
            None if boundary.periodic[dim] else (follows(dim, 0), follows(dim, 1))
            for dim in field.space
        )
        noise = {name: probe.noise[name] * probe.noisy for name in field.variables}
        region = Region.around(missing, driven, noise)
    return replace(boundary, region=region)


def with_wall_values(bc: Any, change: Callable[[str, int], Any]) -> Any:
    """`bc=` with `change` applied to each text, and the order of the derivative that it sets."""

    def changed(value: Any, order: int) -> Any:
        return change(value, order) if isinstance(value, str) else value

    if isinstance(bc, Mapping):
        return {key: with_wall_values(each, change) for key, each in bc.items()}
    if isinstance(bc, tuple | list):
        return tuple(with_wall_values(each, change) for each in bc)
    if not isinstance(bc, Dirichlet | Neumann | Robin):
        return bc
    pairs = bc.extra if isinstance(bc.extra, tuple) else ()
    extra = {order: changed(value, order) for order, value in pairs}
    return replace(bc, value=changed(bc.value, isinstance(bc, Neumann)), extra=extra or None)


def walls_in_letters(bc: Any, axes: Axes) -> Any:
    """`bc=` with x, y and z for the user's names of the axes, in its keys and its texts."""
    if axes and isinstance(bc, Mapping):
        keys = {key: dict(axes).get(spelled_out(str(key)), key) for key in bc}
        return {keys[key]: walls_in_letters(each, axes) for key, each in bc.items()}
    return with_wall_values(bc, lambda text, _: in_letters(text, axes)) if axes else bc


def _select(
    bc: object, dim: str, variable: str, space: tuple[str, ...], variables: tuple[str, ...]
) -> object:
    """What dicts by axis and by field, nested either way, say of one field on one axis."""
    while isinstance(bc, Mapping):
        keys = set(bc)
        if keys in ({"low", "high"}, {"left", "right"}):
            return bc.get("low", bc.get("left")), bc.get("high", bc.get("right"))
        if not keys <= set(space) and not keys <= set(variables):
            raise ValueError(
                f"The keys of bc= must be all axes ({', '.join(space)}) or all fields "
                f"({', '.join(variables)}), not {', '.join(map(repr, bc))}."
            )
        key = dim if keys <= set(space) else variable
        if key not in bc:
            # A given field needs no walls; the solver objects if an evolving one has none.
            return None
        bc = bc[key]
    if not isinstance(bc, str | tuple | list | Condition):
        raise ValueError(f"Cannot read {bc!r} as a boundary condition. {_FORMS}")
    return bc.strip().lower() if isinstance(bc, str) else bc


def _pair(choice: object, space: tuple[str, ...], noise: float) -> tuple[Condition, Condition]:
    sides = choice if isinstance(choice, tuple | list) else (choice, choice)
    if len(sides) != 2:
        raise ValueError(f"An axis has two walls, but bc= lists {len(sides)}. {_FORMS}")
    return _wall(sides[0], space, noise), _wall(sides[1], space, noise)


def _wall(choice: object, space: tuple[str, ...], noise: float) -> Condition:
    if isinstance(choice, str):
        name = choice.strip().lower()
        if name in ("periodic", "auto"):
            raise ValueError(f"{name!r} holds for a whole axis, so it cannot be one of a pair.")
        choice = _NAMED.get(name, choice)
    if not isinstance(choice, Condition):
        raise ValueError(f"Cannot read {choice!r} as a boundary condition. {_FORMS}")
    if isinstance(choice, FromData):
        return FromData(choice.noise or noise)
    assert not isinstance(choice.extra, str | Mapping)
    for value in (choice.value, *(value for _, value in choice.extra or ())):
        if isinstance(value, str):
            parse_value(value, space)  # A misspelt value is the caller's error, not a candidate's.
    return choice
