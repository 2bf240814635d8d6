"""Horner's rule in several variables: a u + b u² + c u u_x as u (a + b u + c u_x)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from xpdeval.equation.terms import Number, Sum
from xpdeval.solvers.derivatives import Operator

#: The sum of ``values[position] * (coefficient + polynomial)`` over its entries.
Polynomial: TypeAlias = "tuple[tuple[int, Number, Polynomial], ...]"

# Higher powers are quicker by repeated squaring.
_POWERS = range(1, 7)


def horner_form(expression: Sum, operators: Sequence[Operator]) -> tuple[Polynomial, Sum]:
    """The terms that are plain products of the operators, and the others."""
    products, others = {}, []
    for term, value in expression.terms:
        if term.factors and all(f in operators and p in _POWERS for f, p in term.factors):
            at = (operators.index(f) for f, p in term.factors for _ in range(int(p)))  # type: ignore[arg-type]
            products[tuple(sorted(at))] = value
        else:
            others.append((term, value))
    return _nested(products), Sum.collect(others)


def horner(polynomial: Polynomial, values: Any) -> Any:
    """None if the polynomial is empty. The result may be a view of the `values`."""
    total = None
    for position, coefficient, inner in polynomial:
        part = values[position]
        if inner:
            factor = horner(inner, values)
            part = part * (factor + coefficient if coefficient else factor)
        elif coefficient != 1:
            part = part * coefficient
        total = part if total is None else total + part
    return total


def _nested(products: Mapping[tuple[int, ...], Number]) -> Polynomial:
    """From coefficients by the sorted positions of their factors."""
    tails: dict[int, dict[tuple[int, ...], Number]] = {}
    for (first, *others), coefficient in products.items():
        tails.setdefault(first, {})[tuple(others)] = coefficient
    return tuple((first, tail.pop((), 0), _nested(tail)) for first, tail in tails.items())
