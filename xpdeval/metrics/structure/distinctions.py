"""Reasons why two sums of different forms stay apart whatever the values of their constants."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from xpdeval.equation.leaves import integrals_in
from xpdeval.equation.names import POLYGAMMAS
from xpdeval.equation.skeleton import factor_skeleton
from xpdeval.equation.terms import Call, Factor, Group, Leaf, Power, Sum, Term, inside
from xpdeval.equation.variational import slope
from xpdeval.metrics.physics.symbolic.identities import samples

# Functions of different kinds satisfy no identity together, for real arguments.
_KINDS = {
    **dict.fromkeys(("sin", "cos", "tan", "gamma", *POLYGAMMAS), "circular"),  # By reflection.
    **dict.fromkeys(("asinh", "acosh", "atanh"), "log"),
    **dict.fromkeys(("exp", "sinh", "cosh", "tanh"), "exponential"),
    **dict.fromkeys(("asin", "acos", "atan"), "angle"),
    **dict.fromkeys(("abs", "sign", "conj", "re", "im"), "root"),
}
# With polynomials of no constant term inside, no sum of these vanishes.
_INDEPENDENT = (
    {"sin", "cos", "tan", "tanh", "erf", "exp"},
    {"sin", "cos", "tan", "tanh", "erf", "sinh", "cosh"},
)


def never_alike(first: Sum, second: Sum, *, is_complex: bool) -> bool:
    """For sums whose forms differ, whether it is proved that no identity can make them one."""
    if integrals_in(first) and integrals_in(second):
        return False  # A mean is a multiple of an integral, and may be a convolution too.
    if _terms_are_independent(first, second, is_complex):
        return True
    reasons = [_holds_more] if is_complex else [_holds_more, _has_own_kind, _reaches_further]
    return any(reason(first, second) or reason(second, first) for reason in reasons)


def _terms_are_independent(first: Sum, second: Sum, is_complex: bool) -> bool:
    functions = set()
    for term, _ in (*first.terms, *second.terms):
        special = [(f, p) for f, p in term.factors if inside(f) and not _is_like_a_power(f)]
        match special:
            case []:
                continue
            case [(Call(name, body), 1)] if not is_complex and _is_polynomial(body):
                if not all(inner.factors for inner, _ in body.terms):
                    return False
                functions.add(name)
            case _:
                return False
    return any(functions <= allowed for allowed in _INDEPENDENT)


def _is_like_a_power(factor: Factor) -> bool:
    """abs(u) and conj(u), whose products with u the canonical form already keeps apart."""
    if not isinstance(factor, Call) or factor.function not in ("abs", "conj"):
        return False
    return isinstance(factor.argument.lone_factor, Leaf)


def _is_polynomial(body: Sum) -> bool:
    factors = (pair for term, _ in body.terms for pair in term.factors)
    return all(isinstance(f, Leaf) and isinstance(p, int) and p > 0 for f, p in factors)


def _holds_more(expression: Sum, other: Sum) -> bool:
    """Whether it varies with a quantity that the other does not hold, or is nonzero against 0."""
    known = {factor_skeleton(factor) for factor in other.walk()}
    leaves = {f for f in expression.walk() if isinstance(f, Leaf)}
    parts = [slope(expression, leaf) for leaf in leaves if factor_skeleton(leaf) not in known]
    for values in map(samples, parts if other.terms else [expression]):
        if (np.abs(values.sum(axis=0)) > 1e-9 * np.abs(values).sum(axis=0)).any():
            return True
    return False


def _kind(factor: Factor, exponent: Power) -> str | None:
    if not isinstance(exponent, int) and not isinstance(factor, Call):
        return "root"
    if isinstance(factor, Call):
        return _KINDS.get(factor.function, factor.function)
    return "pole" if isinstance(factor, Group) else None


def _special(expression: Sum) -> Iterator[tuple[Term, Factor, Power, str]]:
    for term, _ in expression.terms:
        for factor, exponent in term.factors:
            if kind := _kind(factor, exponent):
                yield term, factor, exponent, kind


def _has_own_kind(expression: Sum, other: Sum) -> bool:
    """Whether it holds a kind of function that the other lacks, and that nothing can cancel."""
    bodies = filter(None, map(inside, (*expression.walk(), *other.walk())))
    if not all(map(_is_polynomial, bodies)):
        return False
    own, theirs = list(_special(expression)), {kind for *_, kind in _special(other)}
    for kind in {kind for *_, kind in own} - theirs:
        holders = [(factor, exponent) for _, factor, exponent, each in own if each == kind]
        factor = holders[0][0]
        if kind in ("pole", "root"):
            # Poles cancel between terms, and roots square to what may be a polynomial or a pole.
            algebraic = [each for *_, each in own if each in ("pole", "root")]
            degree = (inside(factor) or Sum.of(factor)).degree or 0
            uneven = degree % 2 or (isinstance(factor, Group) and degree == 2)
            if len(algebraic) == 1 and "root" not in theirs and (kind == "pole" or uneven):
                return True
        elif len(holders) == 1 or all(each == factor for _, each, _, _ in own):
            return True
    return False


def _reaches_further(expression: Sum, other: Sum) -> bool:
    """For rational sums: whether one term outgrows all others, for large or for small values."""
    terms = [term for term, _ in (*expression.terms, *other.terms)]
    factors = [pair for term in terms for pair in term.factors]
    if not expression.terms or not all(
        isinstance(p, int)
        and (isinstance(f, Leaf) or (isinstance(f, Group) and _is_polynomial(f.body)))
        for f, p in factors
    ):
        return False
    for leaf in {f for f in expression.walk() if isinstance(f, Leaf)}:
        for extreme in (max, min):
            orders = [_order(term, factor_skeleton(leaf), extreme) for term in terms]
            if orders.count(extreme(orders)) == 1:
                return True
    return False


def _order(term: Term, leaf: str, extreme: Callable[..., Power]) -> Power:
    return sum(
        p * extreme(_order(inner, leaf, extreme) for inner, _ in f.body.terms)
        if isinstance(f, Group)
        else p * (factor_skeleton(f) == leaf)
        for f, p in term.factors
    )
