"""The terms from which other laws for the data are built."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from xpdeval.equation.terms import ONE, Call, Jet, Sum, Term


@functools.lru_cache(maxsize=16)
def default_terms(
    fields: tuple[str, ...], dims: tuple[str, ...], is_complex: bool = False
) -> tuple[Term, ...]:
    """Products of the fields to degree 3, alone or times a derivative to order 4; derivatives to
    order 6; and squared gradients. Complex fields add products with their squared moduli.

    >>> len(default_terms(("u",), ("x",)))
    23
    """
    plain = [Term.of(Jet(name)) for name in fields]
    products = [
        math.prod(factors, start=ONE)
        for degree in range(4)
        for factors in itertools.combinations_with_replacement(plain, degree)
    ]
    if is_complex:
        moduli = (Term.of(Call("abs", Sum.of(term)), 2) for term in plain)
        products += [modulus * term for modulus in moduli for term in (ONE, *plain)]

    def derivatives(*orders: int) -> list[Term]:
        return [
            Term.of(functools.reduce(Jet.differentiated, along, Jet(name)))
            for order in orders
            for along in itertools.combinations_with_replacement(dims, order)
            for name in fields
        ]

    mixed = (a * b for a, b in itertools.product(products, derivatives(1, 2, 3, 4)))
    terms = (*products, *mixed, *derivatives(5, 6), *(slope * slope for slope in derivatives(1)))
    return tuple(sorted(terms, key=lambda term: (intricacy(term), term.key)))


@functools.lru_cache(maxsize=4096)
def intricacy(term: Term) -> float:
    """Its derivatives, and its powers: 3 for u^3, u_xxx and u*u_x, and 4 for u_x^2 and u*u_xx."""
    degree = sum(abs(power) for _, power in term.factors)
    order = sum(f.total_order * abs(power) for f, power in term.factors if isinstance(f, Jet))
    return order + 2 * (degree - 1) if order else degree


def simplest(terms: Sequence[Term], most: int, limit: float = math.inf) -> tuple[Term, ...]:
    """At most so many, up to an intricacy of `limit`. Terms that are alike stay or go together."""
    first_out = sorted(map(intricacy, terms))[most] if len(terms) > most else math.inf
    return tuple(term for term in terms if first_out > intricacy(term) <= limit)
