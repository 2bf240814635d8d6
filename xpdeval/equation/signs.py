"""Positivity certificates: proofs that a sum is never negative, whatever its leaves' values."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from fractions import Fraction

from xpdeval.equation.polynomials import fraction, proved_nonnegative
from xpdeval.equation.terms import Call, Factor, Power, Sum, Term, inside
from xpdeval.equation.variational import CANCELS, single

_SIGN_OF_ARGUMENT = ("sign", "tanh", "sinh", "atan", "asin", "asinh", "atanh", "erf")
_WITHIN_ONE = ("sin", "cos", "tanh", "erf", "sign")


def never_negative(expression: Sum, positive: Collection[Factor] = ()) -> bool:
    """Whether the sum is proved to be at least zero, given that the factors in `positive` are.

    Terms may be squares, or squares times a polynomial in one factor that has no negative values.

    >>> from xpdeval.equation import parse_sum
    >>> [never_negative(parse_sum(text)) for text in ("(u - 0.1)^2*u_x^2", "u^2 - 1e-30*u")]
    [True, False]
    """
    if all(
        value.real > 0 and _term_never_negative(term, positive) for term, value in expression.terms
    ):
        return True
    leaves = {f for term, _ in expression.terms for f, _ in term.factors}
    for leaf in sorted(leaves, key=lambda factor: factor.key):
        groups: dict[Term, dict[Power, float]] = {}
        for term, value in expression.terms:
            exponent = dict(term.factors).get(leaf, 0)
            groups.setdefault(term * Term.of(leaf, -exponent), {})[exponent] = value.real
        signs = (1,) if _term_never_negative(Term.of(leaf), positive) else (1, -1)
        within_one = isinstance(leaf, Call) and leaf.function in _WITHIN_ONE
        if all(_term_never_negative(rest, positive) for rest in groups) and all(
            _on_one_side(powers, sign, within_one) for powers in groups.values() for sign in signs
        ):
            return True
    return False


def _term_never_negative(term: Term, positive: Collection[Factor]) -> bool:
    odd: set[Factor] = set()
    for factor, exponent in term.factors:
        # A fractional power exists only where its base is not negative.
        if not isinstance(exponent, int) or exponent % 2 == 0 or factor in positive:
            continue
        name = factor.function if isinstance(factor, Call) else ""
        body = inside(factor)
        if name in ("abs", "exp", "cosh"):
            continue
        if body is not None and name in ("", *_SIGN_OF_ARGUMENT):
            if never_negative(body, positive):
                continue
            if len(body.terms) == 1 and body.terms[0][1].real > 0:
                factor = single(body.terms[0][0]).lone_factor or factor
        odd ^= {factor}
    return not odd


def _on_one_side(powers: Mapping[Power, float], sign: int, within_one: bool) -> bool:
    """Whether the sum of powers of a value of this sign is at least zero, to 12 digits."""
    whole = all(isinstance(n, int) for n in powers)
    if sign < 0 and not whole:
        return True
    signed = {n: value * sign**n + CANCELS * abs(value) for n, value in powers.items()}
    polynomial: dict[tuple[Fraction, ...], Fraction] = defaultdict(Fraction)
    for n, value in signed.items():
        # With s/(1 + s) for the value, all positive s cover the range from 0 to 1.
        lacking = int(max(powers) - n) if within_one and whole else 0
        for more in range(lacking + 1):
            polynomial[(fraction(n + more),)] += fraction(value) * math.comb(lacking, more)
    return proved_nonnegative(polynomial)
