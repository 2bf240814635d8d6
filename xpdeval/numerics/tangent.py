"""Tangent equations: how a small change of the start, or of a coefficient, evolves.

They are ordinary laws in further fields, so every solver takes them as it takes a system.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from xpdeval.equation.calculus import variation
from xpdeval.equation.leaves import jet_of, with_field
from xpdeval.equation.terms import Coordinate, Fractional, Jet, Law, Sum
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
    unknowns = {law.variable for law in laws}

    def renamed(operator: Jet | Fractional) -> Jet | Fractional:
        return with_field(operator, tangent_name(jet_of(operator).field, index))

    def change(leaf: Jet | Coordinate | Fractional) -> Sum:
        if isinstance(leaf, Coordinate):
            return Sum()
        jet = jet_of(leaf)
        return Sum.of(renamed(leaf)) if jet.field in unknowns else Sum()

    return [
        Law(
            tangent_name(law.variable, index),
            renamed(law.lhs),
            variation(law.rhs, change, complex_fields=complex_fields)
            + (forcing or {}).get(law.variable, Sum()),
        )
        for law in laws
    ]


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
