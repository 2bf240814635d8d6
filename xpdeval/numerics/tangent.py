"""Tangent equations: how a small change of the start, or of a coefficient, evolves.

They are ordinary laws in further fields, so every solver takes them as it takes a system.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from xpdeval.equation.calculus import variation
from xpdeval.equation.constraints import constraints_of
from xpdeval.equation.leaves import jet_of, with_field
from xpdeval.equation.terms import Constraints, Coordinate, Fractional, Jet, Law, Sum
from xpdeval.numerics.conditions import Boundary, Condition, Dirichlet, FromData


def tangent_name(field: str, index: int = 0) -> str:
    """The field that holds tangent number `index` of `field`; a rate's stays a rate: δ0u_t."""
    return f"δ{index}{field}"


def tangent_laws(
    laws: Sequence[Law],
    index: int = 0,
    *,
    forcing: Mapping[str, Sum] | None = None,
    complex_fields: bool = False,
) -> list[Law]:
    """The laws linearised about their own solution, plus a `forcing` by variable.

    >>> u = Sum.of(Jet("u"))
    >>> print(*tangent_laws([Law("u", Jet("u", (("t", 1),)), u * u)], forcing={"u": u}))
    `δ0u`_t = u + 2*u*`δ0u`
    """
    found = constraints_of(laws)
    unknowns = {law.variable for law in laws}.union(found.fields if found else ())

    def renamed(operator: Jet | Fractional) -> Jet | Fractional:
        return with_field(operator, tangent_name(jet_of(operator).field, index))

    def change(leaf: Jet | Coordinate | Fractional) -> Sum:
        if isinstance(leaf, Coordinate):
            return Sum()
        jet = jet_of(leaf)
        return Sum.of(renamed(leaf)) if jet.field in unknowns else Sum()

    if found:
        zeros = tuple(variation(zero, change) for zero in found.equations)
        found = Constraints(zeros, tuple(tangent_name(name, index) for name in found.fields))
    return [
        Law(
            tangent_name(law.variable, index),
            renamed(law.lhs),
            variation(law.rhs, change, complex_fields=complex_fields)
            + (forcing or {}).get(law.variable, Sum()),
            found,
        )
        for law in laws
    ]


def as_one_system(laws: Sequence[Law]) -> list[Law]:
    """With each law carrying the constraints of them all."""
    each = list(dict.fromkeys(law.constraints for law in laws if law.constraints))
    zeros = tuple(zero for own in each for zero in own.equations)
    joint = Constraints(zeros, tuple(name for own in each for name in own.fields))
    return [replace(law, constraints=joint if each else None) for law in laws]


def tangent_boundary(boundary: Boundary, indices: Iterable[int]) -> Boundary:
    """The conditions, and for each tangent the same kinds with every value zero."""
    tangents = {
        (tangent_name(variable, index), dim): (_homogeneous(low), _homogeneous(high))
        for index in indices
        for (variable, dim), (low, high) in boundary.conditions.items()
    }
    return replace(boundary, conditions={**boundary.conditions, **tangents})


def _homogeneous(wall: Condition) -> Condition:
    if isinstance(wall, FromData):
        # The data fixes the value and then as many of its derivatives as the equation needs.
        return Dirichlet(0.0, extra=dict.fromkeys(range(1, 6), 0.0))
    return replace(wall, value=0.0, extra=dict.fromkeys(dict(wall.extra or ()), 0.0) or None)  # type: ignore[arg-type]
