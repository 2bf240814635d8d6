"""An equation's form with the values of its constants left out."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from xpdeval.equation.algebra import total
from xpdeval.equation.terms import Call, Factor, Fractional, Group, Integral, Law, Sum, Term

_PLACEHOLDER = "§"


def sum_skeleton(expression: Sum) -> str:
    return " + ".join(sorted(term_skeleton(term) for term, _ in expression.terms)) or "0"


@lru_cache(maxsize=4096)
def term_skeleton(term: Term) -> str:
    factors, exponents = [], []
    for factor, power in term.factors:
        if isinstance(factor, Call) and factor.function == "exp":
            exponents.append(factor.argument * power)
        else:
            raised = "" if power == 1 else f"^{power if isinstance(power, int) else _PLACEHOLDER}"
            factors.append(factor_skeleton(factor) + raised)
    # exp(u)*exp(v + 1) is a constant times exp(u + v).
    exponent = Sum(tuple(pair for pair in total(exponents).terms if pair[0].factors))
    if exponent.terms:
        factors.append(f"exp({sum_skeleton(exponent)})")
    return "*".join([_PLACEHOLDER, *sorted(factors)])


def factor_skeleton(factor: Factor) -> str:
    if isinstance(factor, Call):
        return f"{factor.function}({sum_skeleton(factor.argument)})"
    if isinstance(factor, Group):
        return f"({sum_skeleton(factor.body)})"
    if isinstance(factor, Integral):
        parts = (term_skeleton(term).partition("*")[2] or "1" for term in factor.parts)
        return f"{factor.function}({', '.join(parts)}){str(factor).rpartition(')')[2]}"
    if isinstance(factor, Fractional):
        where = f", {factor.dim}, {factor.side}" if factor.dim not in (None, "t") else ""
        return f"{factor.kind}({factor.operand}, {_PLACEHOLDER}{where})"
    return str(factor)


def with_placeholders(laws: Sequence[Law], letter: str = "c") -> str:
    """The laws with c0, c1, ... for coefficients, and for fractional orders and exponents.

    >>> from xpdeval.equation import Equation
    >>> with_placeholders(Equation("u_t = 0.1*u_xx - sin(2*u)").laws)
    'u_t = c0*sin(c1*u) + c2*u_xx'
    """
    ordered = sorted(laws, key=lambda law: law.variable)
    text = "; ".join(f"{factor_skeleton(law.lhs)} = {sum_skeleton(law.rhs)}" for law in ordered)
    count = itertools.count()
    return re.sub(_PLACEHOLDER, lambda _: f"{letter}{next(count)}", text)


def surplus(expression: Sum, other: Sum) -> list[Term]:
    """The terms for which the other sum has none of the same form left."""
    available = Counter(term_skeleton(term) for term, _ in other.terms)
    found = []
    for term, _ in expression.terms:
        available[term_skeleton(term)] -= 1
        if available[term_skeleton(term)] < 0:
            found.append(term)
    return found
