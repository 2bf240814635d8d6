"""Whether a polynomial is never negative for positive values of its variables, decided exactly.

The signs of a polynomial are constant between its roots, so one point from each region settles
it. With several variables the regions are those of Collins's cylindrical decomposition.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

#: The exponent of each variable, to the coefficient.
Polynomial = Mapping[tuple[Fraction, ...], Fraction]

# By number of variables. The work grows doubly exponentially with it.
_HIGHEST_DEGREE = {1: 64, 2: 6, 3: 2}


def fraction(value: float) -> Fraction:
    """The number that 14 digits of `value` spell."""
    return Fraction(f"{value:.14g}")


def proved_nonnegative(polynomial: Polynomial) -> bool:
    """False if it has a negative value, or if it is too large to decide."""
    terms = {exponents: value for exponents, value in polynomial.items() if value}
    if all(value > 0 for value in terms.values()):
        return True
    if min(terms[min(terms)], terms[max(terms)], sum(terms.values())) < 0:
        return False
    whole = _with_least_exponents(terms)
    count = len(next(iter(whole)))
    if max(map(sum, whole)) > _HIGHEST_DEGREE.get(count, 0):
        return False
    if count == 1 and max(whole) == (2,):
        # The usual case needs no SymPy, which is slow to import. Only the middle term is negative.
        return whole[1,] ** 2 <= 4 * whole[0,] * whole[2,]
    import sympy

    exact = sympy.Poly.from_dict(whole, *sympy.symbols(f"x:{count}"), domain="QQ")
    exact = exact.clear_denoms(convert=True)[1]
    return all(exact(*point) >= 0 for point in _one_point_a_region(exact))


def _with_least_exponents(terms: Polynomial) -> dict[tuple[int, ...], Fraction]:
    """The same signs, with a common factor taken out and each variable raised to a power."""
    columns = [column for column in zip(*terms, strict=True) if len(set(column)) > 1]
    if len({sum(exponents) for exponents in terms}) == 1:
        columns.pop()  # The sign of a homogeneous polynomial does not depend on its scale.
    reduced = []
    for column in columns:
        scale = math.lcm(*(exponent.denominator for exponent in column))
        raised = [int((exponent - min(column)) * scale) for exponent in column]
        reduced.append([exponent // math.gcd(*raised) for exponent in raised])
    return dict(zip(zip(*reduced, strict=True), terms.values(), strict=True))


def _one_point_a_region(polynomial: Any) -> list[tuple[Any, ...]]:
    simple = polynomial.sqf_part()
    first, *others = simple.gens
    if not others:
        return [(point,) for point in _between_roots(simple)]
    # Roots in the first variable meet, run off or cross zero only where this vanishes.
    simple = simple.terms_gcd()[1]
    shadow = simple.eval(first, 0)
    if simple.degree(first) > 0:
        shadow *= simple.resultant(simple.diff(first))
    return [
        (point, *rest)
        for rest in _one_point_a_region(shadow)
        for point in _between_roots(simple.eval(dict(zip(others, rest, strict=True))))
    ]


def _between_roots(polynomial: Any) -> list[Any]:
    """A rational number in each stretch of the positive line that is free of roots."""
    from sympy import Rational

    simple, width = polynomial.sqf_part().terms_gcd()[1], None
    while True:
        roots = simple.intervals(inf=0, eps=width, fast=True, sqf=True)
        gaps = [(a[1], b[0]) for a, b in itertools.pairwise([(0, Rational(0)), *roots])]
        if all(low < high for low, high in gaps):
            return [*((low + high) / 2 for low, high in gaps), roots[-1][1] + 1 if roots else 1]
        width = Rational(1, 4) if width is None else width**2
