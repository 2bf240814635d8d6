"""From equations as they were written to laws: each solved for its field's time derivative."""

from __future__ import annotations

import cmath
from collections.abc import Collection, Sequence
from functools import lru_cache

from xpdeval.equation.constraints import constrained, defined
from xpdeval.equation.errors import (
    MAX_EXPONENT,
    MAX_ORDER,
    MAX_TERMS,
    EquationError,
    too_many_terms,
)
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.names import TIME
from xpdeval.equation.parsing.operators import divide, scalar
from xpdeval.equation.terms import Factor, Fractional, Integral, Jet, Law, Sum, Term, inside


def time_order(factor: Factor) -> float:
    """The order of a pure time derivative; 0 for any other factor."""
    if isinstance(factor, Jet):
        return 0 if factor.space_order else factor.order(TIME)
    if isinstance(factor, Fractional) and factor.dim == TIME and not factor.operand.space_order:
        return factor.order + factor.operand.order(TIME)
    return 0


@lru_cache(maxsize=4096)
def _rates(term: Term) -> list[Jet | Fractional]:
    return [f for f in term.walk() if isinstance(f, Jet | Fractional) and time_order(f)]


def _leading(*sides: Sum) -> dict[str, Jet | Fractional]:
    """Each field's highest pure time derivative."""
    leading: dict[str, Jet | Fractional] = {}
    for rate in [rate for side in sides for term, _ in side.terms for rate in _rates(term)]:
        field = jet_of(rate).field
        leading[field] = max(leading.get(field, rate), rate, key=time_order)
    return leading


def system_of(
    equations: Sequence[tuple[Sum, Sum]],
    dims: Sequence[str],
    given: Collection[str],
    observed: Collection[str],
) -> tuple[Law, ...]:
    """Of the equations with no time derivative, definitions such as mu = u^3 - u are written out,
    and the rest are constraints."""
    timeless = [
        not any(jet.order(TIME) for side in pair for jet in side.jets) and not _leading(*pair)
        for pair in equations
    ]
    if all(timeless) or not any(timeless):
        return solved_laws(equations)
    evolving = {name for pair in equations for name in _leading(*pair)}
    waiting = list(zip(timeless, equations, strict=True))
    while found := next((p for t, p in waiting if t and _defines(*p, evolving, given)), None):
        waiting.remove((True, found))
        meaning = {next(iter(found[0].jets)).field: found[1]}
        waiting = [(t, (defined(a, meaning), defined(b, meaning))) for t, (a, b) in waiting]
    laws = solved_laws([pair for still, pair in waiting if not still])
    zeros = [zero for still, (a, b) in waiting if still and (zero := a - b).terms]
    return constrained(laws, zeros, dims, given, observed) if zeros else laws


def _defines(left: Sum, right: Sum, evolving: Collection[str], given: Collection[str]) -> bool:
    name = left.lone_factor
    if not isinstance(name, Jet) or name.orders or name.field in (*evolving, *given):
        return False
    return all(jet.field != name.field for jet in right.jets)


def solved_laws(equations: Sequence[tuple[Sum, Sum]]) -> tuple[Law, ...]:
    """One law for each (left, right) pair, in the order written."""
    leading = [_leading(*pair) for pair in equations]
    choices = []
    for (left, right), found in zip(equations, leading, strict=True):
        if not found:
            raise EquationError(
                f"'{_shown(left, right)}' has no time derivative such as u_t, "
                "so it is not an evolution equation."
            )
        written = list(_leading(left) if len(found) > 1 else found)
        choices.append(written if len(written) == 1 else list(found))
    chosen: dict[int, str] = {}
    for k in sorted(range(len(choices)), key=lambda k: len(choices[k])):
        free = [field for field in choices[k] if field not in chosen.values()]
        if not free:
            raise EquationError(
                f"There are two equations for {choices[k][0]}. A system has one for each field; "
                "give rival candidates as a list, or in a file for read_equations."
            )
        if len(free) > 1:
            raise EquationError(
                f"'{_shown(*equations[k])}' could be the law of {' or of '.join(free)}. "
                "Put one time derivative alone on the left."
            )
        chosen[k] = free[0]
    laws = [_solved(chosen[k], leading[k][chosen[k]], *pair) for k, pair in enumerate(equations)]
    if sum(len(law.rhs.terms) for law in laws) > MAX_TERMS:
        raise too_many_terms()
    for law in laws:
        check_limits(law.rhs)
    return tuple(laws)


def _shown(left: Sum, right: Sum) -> str:
    text = f"{left} = {right}"
    return text if len(text) <= 80 else f"{text[:77]}..."


def _solved(variable: str, lead: Jet | Fractional, left: Sum, right: Sum) -> Law:
    if left.lone_factor == lead and not any(lead in _rates(term) for term, _ in right.terms):
        return Law(variable, lead, right)
    weight, rest = [], []
    for term, value in (left - right).terms:
        if lead not in term.walk():
            rest.append((term, -value))
            continue
        others = term * Term(((lead, -1),))
        if lead in others.walk():
            raise EquationError(
                f"'{_shown(left, right)}' is not linear in {lead}, so it cannot be solved for it."
            )
        weight.append((others, value))
    if not weight:
        raise EquationError(f"{lead} cancels out of '{_shown(left, right)}'.")
    return Law(variable, lead, scalar(divide(Sum.collect(rest), Sum.collect(weight))))


def check_limits(expression: Sum) -> None:
    for term, value in expression.terms:
        if not cmath.isfinite(value):
            raise EquationError(f"The coefficient of {term} is not a finite number.")
        _check_term(term)


@lru_cache(maxsize=4096)
def _check_term(term: Term) -> None:
    for factor, power in term.factors:
        if abs(power) > MAX_EXPONENT:
            raise EquationError(f"The exponent {power:g} passes the limit of {MAX_EXPONENT}.")
        if isinstance(factor, Jet):
            if factor.total_order > MAX_ORDER:
                raise EquationError(f"{factor} passes the limit of order {MAX_ORDER}.")
        elif (body := inside(factor)) is not None:
            check_limits(body)
        elif isinstance(factor, Integral):
            if sum(n for _, n in factor.orders) > MAX_ORDER:
                raise EquationError(f"{factor} passes the limit of order {MAX_ORDER}.")
            for part in factor.parts:
                _check_term(part)
