"""Laws carried over to the data's names and units."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from xpdeval.equation.algebra import substitute
from xpdeval.equation.errors import EquationError
from xpdeval.equation.leaves import jet_of, with_field
from xpdeval.equation.names import SPACE, TIME, spelled_out, spellings
from xpdeval.equation.parsing.scope import finite_number
from xpdeval.equation.terms import Constraints, Coordinate, Jet, Law, Leaf, Sum, Term


def data_names(
    variables: Sequence[str], given: Sequence[str], fields: Sequence[str], lone: bool
) -> dict[str, str]:
    """The data's name for each of the equation's fields.

    With `lone`, the data is the first of the `fields`, and any others were not observed.
    """
    further = spellings(fields[1:])
    others = {name: further[name] for name in (*variables, *given) if name in further}
    own = [name for name in (*variables, *given) if name not in others]
    if lone and len(own) <= 1:
        return dict.fromkeys(own, fields[0]) | others
    if lone:
        raise EquationError(
            f"The equation needs the fields {', '.join((*variables, *given))}, but the data is a "
            "single one. Pass a Dataset that holds them all, params= for a constant, or "
            "start= for a field that was not observed."
        )
    known = spellings(fields)
    names = {
        name: known.get(name) or known.get(spelled_out(name), "") for name in (*variables, *given)
    }
    if absent := [name for name, found in names.items() if not found]:
        raise EquationError(
            f"The equation's field '{absent[0]}' is not in the data, which has "
            f"{', '.join(fields)}. Rename one of them."
        )
    return names


def renamed(law: Law, names: Mapping[str, str]) -> Law:
    pairs = tuple(names.items())

    def moved(expression: Sum) -> Sum:
        return Sum.collect(
            (new, value * sign)
            for term, value in expression.terms
            for new, sign in _renamed_term(term, pairs).terms
        )

    if found := law.constraints:
        found = Constraints(
            tuple(map(moved, found.equations)), tuple(names[n] for n in found.fields)
        )
    return Law(names[law.variable], with_field(law.lhs, names[law.variable]), moved(law.rhs), found)


@lru_cache(maxsize=4096)
def _renamed_term(term: Term, names: tuple[tuple[str, str], ...]) -> Sum:
    def moved(leaf: Leaf) -> Sum:
        if isinstance(leaf, Coordinate):
            return Sum.of(leaf)
        return Sum.of(with_field(leaf, dict(names)[jet_of(leaf).field]))

    return substitute(Sum.of(term), moved)


def rescaled(law: Law, scales: Mapping[str, float], dims: Sequence[str]) -> Law:
    """With x = X/scales["x"] and so on, the law in the data's X, T and U."""

    def weight(leaf: Leaf) -> float:
        if isinstance(leaf, Coordinate):
            return 1 / scales.get(leaf.name, 1.0)
        if isinstance(leaf, Jet):
            lengths = math.prod(scales.get(dim, 1.0) ** n for dim, n in leaf.orders)
            return lengths / scales.get(leaf.field, 1.0)
        lengths_along = {scales.get(dim, 1.0) for dim in ([leaf.dim] if leaf.dim else dims)}
        if len(lengths_along) > 1:
            raise EquationError(f"{leaf} is isotropic, so every space dim needs the same scale.")
        return float(lengths_along.pop() ** leaf.order) * weight(leaf.operand)

    stretch = {dim: weight(Coordinate(dim)) for dim in dims}
    rhs = substitute(law.rhs, lambda leaf: Sum.of(leaf) * weight(leaf), stretch)
    if found := law.constraints:
        zeros = (substitute(e, lambda leaf: Sum.of(leaf) * weight(leaf)) for e in found.equations)
        found = Constraints(tuple(zeros), found.fields)
    return Law(law.variable, law.lhs, rhs * (1 / weight(law.lhs)), found)


def checked_scales(scales: Mapping[str, float]) -> dict[str, float]:
    for name, value in scales.items():
        number = finite_number(value, f"scales[{name!r}]")
        if number.imag or not (number.real > 0 if name in (TIME, "time", *SPACE) else number):
            raise EquationError(f"scales[{name!r}] must be a positive number, not {value!r}.")
    return {TIME if name == "time" else name: float(value) for name, value in scales.items()}
