"""The derivatives of fields that an expression takes, whole or fractional."""

from __future__ import annotations

from typing import TypeAlias

from xpdeval.equation.terms import Fractional, Jet, Sum

Operator: TypeAlias = Jet | Fractional


def order_of(operator: Operator) -> float:
    if isinstance(operator, Jet):
        return operator.space_order
    return operator.order + operator.operand.space_order


def operators_in(*expressions: Sum) -> list[Operator]:
    found = {f for expression in expressions for f in expression.walk() if isinstance(f, Operator)}
    return sorted(found, key=lambda operator: operator.key)
