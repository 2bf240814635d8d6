"""An equation's form with the values of its constants left out."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from xpdeval._text import first_few
from xpdeval.equation.algebra import total
from xpdeval.equation.terms import Call, Factor, Fractional, Group, Law, Sum, Term
from xpdeval.equation.tree import expression_tree

_PLACEHOLDER = "§"
# SymPy's time grows steeply with size, so identities are looked for only in sums this small.
_LARGEST_TREE, _HIGHEST_POWER = 80, 6


def _sum_skeleton(expression: Sum) -> str:
    return " + ".join(sorted(_term_skeleton(term) for term, _ in expression.terms)) or "0"


@lru_cache(maxsize=4096)
def _term_skeleton(term: Term) -> str:
    factors, exponents = [], []
    for factor, power in term.factors:
        if isinstance(factor, Call) and factor.function == "exp":
            exponents.append(factor.argument * power)
        else:
            raised = "" if power == 1 else f"^{power if isinstance(power, int) else _PLACEHOLDER}"
            factors.append(_factor_skeleton(factor) + raised)
    # exp(u)*exp(v + 1) is a constant times exp(u + v).
    exponent = Sum(tuple(pair for pair in total(exponents).terms if pair[0].factors))
    if exponent.terms:
        factors.append(f"exp({_sum_skeleton(exponent)})")
    return "*".join([_PLACEHOLDER, *sorted(factors)])


def _factor_skeleton(factor: Factor) -> str:
    if isinstance(factor, Call):
        return f"{factor.function}({_sum_skeleton(factor.argument)})"
    if isinstance(factor, Group):
        return f"({_sum_skeleton(factor.body)})"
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
    text = "; ".join(f"{_factor_skeleton(law.lhs)} = {_sum_skeleton(law.rhs)}" for law in ordered)
    count = itertools.count()
    return re.sub(_PLACEHOLDER, lambda _: f"{letter}{next(count)}", text)


def difference_in_form(law: Law, truth: Law) -> str:
    """How two laws differ in more than the values of their constants; empty if they do not."""
    if _factor_skeleton(law.lhs) != _factor_skeleton(truth.lhs):
        return f"the candidate gives {law.lhs} and the truth {truth.lhs}"
    extra, missing = _surplus(law.rhs, truth.rhs), _surplus(truth.rhs, law.rhs)
    if not (extra or missing) or _identical(law.rhs, truth.rhs):
        return ""
    parts = {"missing": missing, "extra": extra}
    return "; ".join(f"{word} {first_few(terms)}" for word, terms in parts.items() if terms)


def _surplus(expression: Sum, other: Sum) -> list[Term]:
    available = Counter(_term_skeleton(term) for term, _ in other.terms)
    surplus = []
    for term, _ in expression.terms:
        available[_term_skeleton(term)] -= 1
        if available[_term_skeleton(term)] < 0:
            surplus.append(term)
    return surplus


def _identical(first: Sum, second: Sum) -> bool:
    """Whether an identity of the elementary functions or of fractions makes them proportional.

    Distinct products of derivatives are independent, so only sums with functions need SymPy.
    """
    kinds = [{type(factor) for factor in part.walk()} & {Call, Group} for part in (first, second)]
    if not any(kinds):
        return False
    # Terms that both have, and that hold no function, cannot take part in an identity.
    plain = {t for t, _ in first.terms if not any(isinstance(f, Call | Group) for f in t.walk())}
    shared = plain & second.coefficients.keys()
    rests = [Sum(tuple(p for p in part.terms if p[0] not in shared)) for part in (first, second)]
    return _proportional(*rests) or (bool(shared) and _proportional(first, second))


@lru_cache(maxsize=1024)
def _proportional(first: Sum, second: Sum) -> bool:
    for part in (first, second):
        tree = expression_tree(part)
        powers = [abs(float(n.children[1].label)) for n in tree.walk() if n.label == "^"]
        if not part.terms or tree.size > _LARGEST_TREE or max(powers, default=0) > _HIGHEST_POWER:
            return False
    from xpdeval.equation.identities import proportional

    return proportional(first, second)
