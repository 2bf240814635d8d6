"""Laws carried over to the data's names and units."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from xpdeval.equation.algebra import substitute
from xpdeval.equation.errors import EquationError
from xpdeval.equation.leaves import jet_of, with_field
from xpdeval.equation.names import SPACE, TIME, spelled_out
from xpdeval.equation.terms import Coordinate, Fractional, Jet, Law, Sum

_Leaf = Jet | Coordinate | Fractional


def data_names(
    variables: Sequence[str], given: Sequence[str], fields: Sequence[str], lone: bool
) -> dict[str, str]:
    """The data's name for each of the equation's fields."""
    if lone and len(variables) == 1 and not given:
        return {variables[0]: fields[0]}
    if lone:
        raise EquationError(
            f"The equation needs the fields {', '.join((*variables, *given))}, but the data is a "
            "single one. Pass a Dataset that holds them all, or params= for a constant."
        )
    known = {spelled_out(name): name for name in fields} | {name: name for name in fields}
    names = {name: known.get(name, known.get(spelled_out(name))) for name in (*variables, *given)}
    for name, found in names.items():
        if found is None:
            raise EquationError(
                f"The equation's field '{name}' is not in the data, which has "
                f"{', '.join(fields)}. Rename one of them."
            )
    return {name: found for name, found in names.items() if found is not None}


def renamed(law: Law, names: Mapping[str, str]) -> Law:
    def moved(leaf: Jet | Fractional) -> Jet | Fractional:
        return with_field(leaf, names[jet_of(leaf).field])

    rhs = substitute(law.rhs, lambda f: Sum.of(f if isinstance(f, Coordinate) else moved(f)))
    return Law(names[law.variable], moved(law.lhs), rhs)


def rescaled(law: Law, scales: Mapping[str, float], dims: Sequence[str]) -> Law:
    """With x = X/scales["x"] and so on, the law in the data's X, T and U."""

    def weight(leaf: _Leaf) -> float:
        if isinstance(leaf, Coordinate):
            return 1 / scales.get(leaf.name, 1.0)
        if isinstance(leaf, Jet):
            lengths = math.prod(scales.get(dim, 1.0) ** n for dim, n in leaf.orders)
            return lengths / scales.get(leaf.field, 1.0)
        lengths_along = {scales.get(dim, 1.0) for dim in ([leaf.dim] if leaf.dim else dims)}
        if len(lengths_along) > 1:
            raise EquationError(f"{leaf} is isotropic, so every space dim needs the same scale.")
        return float(lengths_along.pop() ** leaf.order) * weight(leaf.operand)

    rhs = substitute(law.rhs, lambda leaf: Sum.of(leaf) * weight(leaf))
    return Law(law.variable, law.lhs, rhs * (1 / weight(law.lhs)))


def checked_scales(scales: Mapping[str, float]) -> dict[str, float]:
    checked = {}
    for name, value in scales.items():
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        is_axis = name in (TIME, "time", *SPACE)
        if not math.isfinite(number) or number == 0 or (is_axis and number < 0):
            raise EquationError(f"scales[{name!r}] must be a positive number, not {value!r}.")
        checked[TIME if name == "time" else name] = number
    return checked
