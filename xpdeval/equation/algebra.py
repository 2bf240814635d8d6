"""Powers, functions and substitution, each giving a sum in canonical form."""

from __future__ import annotations

import cmath
import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, reduce
from itertools import combinations_with_replacement
from operator import mul

from xpdeval.equation.budget import EXPANSION
from xpdeval.equation.errors import MAX_EXPONENT, MAX_TERMS, EquationError
from xpdeval.equation.names import FUNCTIONS, SPIKES, number_text
from xpdeval.equation.terms import (
    TIME,
    Call,
    Coordinate,
    Factor,
    Group,
    Integral,
    Leaf,
    Number,
    Power,
    Sum,
    Term,
    inside,
)

_ODD = frozenset({"sin", "tan", "sinh", "tanh", "asin", "atan", "asinh", "atanh", "erf", "sign"})
_EVEN = frozenset({"cos", "cosh"})
_ODD |= {name for name, order in SPIKES.items() if order % 2}
_EVEN |= SPIKES.keys() - _ODD
_OF_A_NUMBER: dict[str, Callable[[Number], Number]] = {
    "abs": abs,
    "sign": lambda z: z / abs(z) if z else 0.0,
    **dict.fromkeys(SPIKES, lambda z: 0.0 / abs(z)),  # It has no value at zero.
    "conj": lambda z: z.conjugate(),
    "re": lambda z: z.real,
    "im": lambda z: z.imag,
}


def total(sums: Iterable[Sum]) -> Sum:
    """The sum of many sums, collected once."""
    return Sum.collect(pair for part in sums for pair in part.terms)


def power(base: Sum, exponent: Power) -> Sum:
    """`base ** exponent`, expanded where that holds for fields of either sign."""
    if not math.isfinite(exponent):
        raise EquationError("This exponent is not a finite number.")
    exponent = int(exponent) if exponent == int(exponent) else exponent
    if (value := base.constant) is not None:
        return Sum.of(_number_power(value, exponent))
    if abs(exponent) > MAX_EXPONENT:
        raise EquationError(
            f"The exponent {number_text(exponent)} passes the limit of {MAX_EXPONENT}."
        )
    if exponent in (0, 1):
        return base if exponent else Sum.of(1.0)
    term, value = base.terms[0]
    whole = isinstance(exponent, int)
    if len(base.terms) == 1 and (whole or _root_splits(term, value)):
        return Sum.of(_raised(term, exponent)) * _number_power(value, exponent)
    if isinstance(exponent, int) and exponent > 0:
        return _expanded(base, exponent)
    # The first coefficient is taken out, so that 2/(2 + 2*u) and 1/(1 + u) are one term.
    scale = value if whole else abs(value)
    body = Sum.collect((t, 1.0 if c == scale else c / scale) for t, c in base.terms)
    if not whole and abs(abs(value) - 1) < 1e-15:
        body, scale = base, 1.0
    return Sum.of(Term.of(Group(body), exponent)) * _number_power(scale, exponent)


@lru_cache(maxsize=1024)
def _raised(term: Term, exponent: Power) -> Term:
    return Term.from_powers({f: p * exponent for f, p in term.factors})


def _expanded(base: Sum, exponent: int) -> Sum:
    """By the multinomial theorem; or, if that has too many terms before they merge, stepwise."""
    if math.comb(exponent + len(base.terms) - 1, exponent) > MAX_TERMS:
        return reduce(mul, [base] * exponent)

    def product(counts: Counter[int]) -> Sum:
        ways, powers = math.factorial(exponent), Counter[Factor]()
        value: Number = 1.0
        for index, count in counts.items():
            term, coefficient = base.terms[index]
            ways //= math.factorial(count)
            value *= coefficient**count
            powers.update({factor: p * count for factor, p in term.factors})
        return Sum.of(Term.from_powers(powers)) * (ways * value)

    choices = combinations_with_replacement(range(len(base.terms)), exponent)
    return total(product(Counter(choice)) for choice in choices)


def _root_splits(term: Term, value: Number) -> bool:
    """sqrt(4*u) is 2*sqrt(u), but sqrt(u^2) is not u, nor sqrt(u*v) sqrt(u)*sqrt(v)."""
    signed = [
        p
        for f, p in term.factors
        if isinstance(p, int) and not (isinstance(f, Call) and f.function == "abs")
    ]
    return not value.imag and value.real > 0 and signed in ([], [1], [-1])


def _number_power(value: Number, exponent: Power) -> Number:
    if value == 0 and exponent < 0:
        raise EquationError("This divides by zero.")
    try:
        return value**exponent
    except (OverflowError, ZeroDivisionError):
        raise EquationError("This power is not a finite number.") from None


def call(function: str, argument: Sum) -> Sum:
    """`function(argument)`, with numbers worked out and the signs of sin(-u) or abs(-u) outside."""
    if function not in FUNCTIONS:
        raise EquationError(f"The function {function} is not supported.")
    if (value := argument.constant) is not None:
        return Sum.of(_of_number(function, value))
    term, value = argument.terms[0]
    if function == "conj":
        return total(_product(t, c.conjugate(), _conjugate) for t, c in argument.terms)
    if function == "abs" and len(argument.terms) == 1 and value != 1:
        return call("abs", Sum.of(term)) * abs(value)
    if not value.imag and value.real < 0 and (function in _ODD | _EVEN or function == "abs"):
        flipped = Sum.of(Call(function, -argument))
        return -flipped if function in _ODD else flipped
    return Sum.of(Call(function, argument))


def integrated(like: Integral, integrand: Sum, kernel: Sum | None = None) -> Sum:
    """The operator of `like` on other sums. What is uniform in space comes out, and mean(1) is 1.

    >>> from xpdeval.equation import parse_sum
    >>> print(parse_sum("mean(2 + 3*t*u*mean(u))"))
    2 + 3*t*mean(u)^2
    """
    kernels = [(Sum.of(1.0), None)] if kernel is None else list(_uniform_parts(kernel))
    return total(
        outer * scale * Sum.of(dataclasses.replace(like, integrand=term, kernel=shape))
        if term.factors or like.function != "mean"
        else outer
        for outer, term in _uniform_parts(integrand)
        for scale, shape in kernels
    )


def _uniform_parts(expression: Sum) -> Iterator[tuple[Sum, Term]]:
    for term, value in expression.terms:
        uniform = tuple(pair for pair in term.factors if _is_uniform(pair[0]))
        others = tuple(pair for pair in term.factors if pair not in uniform)
        yield Sum(((Term(uniform), value),)), Term(others)


def _is_uniform(factor: Factor) -> bool:
    if (body := inside(factor)) is not None:
        return all(_is_uniform(f) for term, _ in body.terms for f, _ in term.factors)
    return factor.kernel is None if isinstance(factor, Integral) else factor == Coordinate(TIME)


def under_integral(factor: Integral, change: Callable[[Sum], Sum]) -> Sum:
    """With the change made to its integrand and to its kernel."""
    return integrated(factor, *(change(Sum.of(part)) for part in reversed(factor.parts)))


def _conjugate(factor: Factor) -> Sum:
    if isinstance(factor, Integral):
        return under_integral(factor, lambda part: call("conj", part))
    if isinstance(factor, Group):
        return call("conj", factor.body)
    if not isinstance(factor, Call):
        return Sum.of(factor if isinstance(factor, Coordinate) else Call("conj", Sum.of(factor)))
    if factor.function in ("abs", "re", "im"):
        return Sum.of(factor)
    argument = factor.argument
    return argument if factor.function == "conj" else call(factor.function, call("conj", argument))


def _of_number(function: str, value: Number) -> Number:
    known = _OF_A_NUMBER.get(function) or getattr(cmath if value.imag else math, function, None)
    try:
        if known is None:
            from xpdeval.equation.symbolic import value_of

            EXPANSION.spend(5_000)  # It takes milliseconds.
            return value_of(function, value)
        return known(value)
    except EquationError:
        raise
    except (ValueError, ArithmeticError):
        raise EquationError(f"{function}({number_text(value)}) is not a finite number.") from None


def substitute(
    expression: Sum, replace: Callable[[Leaf], Sum], stretch: Mapping[str, float] | None = None
) -> Sum:
    """Put `replace(leaf)` for every jet, coordinate and fractional derivative, at any depth.

    If that multiplies the space coordinates by numbers, integrals need each of them in `stretch`.
    """

    def changed(factor: Factor) -> Sum:
        if isinstance(factor, Call):
            return call(factor.function, of_sum(factor.argument))
        if isinstance(factor, Integral):
            return under_integral(factor, of_sum) * _measure(factor, stretch or {})
        return of_sum(factor.body) if isinstance(factor, Group) else replace(factor)

    def of_sum(part: Sum) -> Sum:
        return total(_product(term, value, changed) for term, value in part.terms)

    return of_sum(expression)


def _measure(factor: Integral, stretch: Mapping[str, float]) -> float:
    volume = 1.0 if factor.function == "mean" else abs(math.prod(stretch.values()))
    return volume / math.prod(stretch.get(dim, 1.0) ** n for dim, n in factor.orders)


def _product(term: Term, value: Number, changed: Callable[[Factor], Sum]) -> Sum:
    return reduce(mul, (power(changed(f), p) for f, p in term.factors), Sum.of(value))
