"""Laws for layered media as residuals test them, with each flux as one term."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from xpdeval.equation.layers import NoFluxForm, layered
from xpdeval.equation.terms import Law
from xpdeval.numerics.layers import stepped_fields
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.result import Undefined


def with_fluxes(data: Observations, laws: tuple[Law, ...]) -> tuple[Law, ...]:
    unknowns = tuple(law.variable for law in laws)
    derived = {jet.field for law in laws for jet in law.rhs.jets if jet.space_order}
    stepped = frozenset(name for name in derived.difference(unknowns) if _has_step(data, name))
    try:
        return tuple(replace(law, rhs=layered(law.rhs, unknowns, stepped).whole) for law in laws)
    except NoFluxForm as reason:
        raise Undefined(str(reason)) from None


def is_layered(data: Observations, laws: Iterable[Law]) -> bool:
    """Whether some expanded terms have no values of their own."""
    laws = tuple(laws)
    try:
        return with_fluxes(data, laws) != laws
    except Undefined:
        return True


def in_one_medium(data: Observations, laws: Iterable[Law]) -> None:
    """For whatever weighs each expanded term against the data."""
    if is_layered(data, laws):
        raise Undefined(
            "the terms of a flux across a step are not weighed one by one: fit finds the "
            "conductivity of each layer"
        )


@memoized
def _has_step(data: Observations, name: str) -> bool:
    """In the first frame, as a run judges it."""
    if data.lacks({name}) or name not in data.field.variables:
        return False
    first = data.field.window(slice(0, 1), slice(0, 1)).values[name]
    return bool(stepped_fields({name: first}, data.grid))
