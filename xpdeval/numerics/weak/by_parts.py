"""Integration by parts: a term as a sum of derivatives of terms of lower order."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache, reduce

from xpdeval.equation.calculus import differentiate
from xpdeval.equation.terms import Call, Fractional, Jet, Sum, Term, inside
from xpdeval.equation.variational import peeled

Orders = tuple[tuple[str, int], ...]
#: The coefficient, the derivative that a test function can take over, and what it acts on.
DivergencePart = tuple[complex, Orders, Term]


class _HeldDerivative(Call):
    """A derivative of a product that is not expanded. Its `function` is "d_" and the dims."""


def held_derivative(orders: Orders, term: Term) -> Sum:
    """A term for a weak table alone, whose test functions take over these derivatives."""
    along, lone = Jet("", orders).subscript, Sum.of(term).lone_factor
    if isinstance(lone, Jet) or not term.factors:
        return reduce(differentiate, along, Sum.of(term))
    return Sum.of(_HeldDerivative(f"d_{along}", Sum.of(term)))


@lru_cache(maxsize=4096)
def divergence_form(term: Term) -> tuple[DivergencePart, ...]:
    """Pull every derivative that can be pulled out of a term.

    >>> u, u_xx = Jet("u"), Jet("u", (("x", 2),))
    >>> for coefficient, orders, inner in divergence_form(Term.from_powers({u: 1, u_xx: 1})):
    ...     print(coefficient, dict(orders), inner)
    0.5 {'x': 2} u^2
    -1.0 {} u_x^2
    """
    if isinstance(held := Sum.of(term).lone_factor, _HeldDerivative):
        return tuple(
            (weight, reduce(Jet.differentiated, held.function[2:], Jet("", orders)).orders, inner)
            for weight, orders, inner in divergence_form(held.argument.terms[0][0])
        )
    step = _one_step(term)
    if step is None:
        return ((1.0, (), term),)
    totals: dict[tuple[Orders, Term], complex] = defaultdict(float)
    for coefficient, dim, inner in step:
        for weight, orders, piece in divergence_form(inner):
            outer = Jet("", orders).differentiated(dim).orders if dim else orders
            totals[outer, piece] += coefficient * weight
    return tuple((value, orders, piece) for (orders, piece), value in totals.items() if value)


def _one_step(term: Term) -> list[tuple[complex, str | None, Term]] | None:
    """Write H K^m K' as (H K^(m+1))' - H' K^(m+1), over m + 1, if that lowers the order."""
    jets = [factor for factor, _ in term.factors if isinstance(factor, Jet)]
    top = max(jets, key=lambda jet: jet.total_order, default=Jet(""))
    for dim, _ in top.orders:
        if (pieces := peeled(term, top, dim)) is None:
            continue
        rest, primitive = pieces
        ((raised, weight),) = primitive.terms
        if weight.real < 0 or not _smooth(rest):
            continue
        if any(jet.total_order >= top.total_order - 1 for jet in rest.jets):
            continue
        remainder = differentiate(Sum.of(rest), dim) * primitive
        return [
            (weight, dim, rest * raised),
            *((-value, None, inner) for inner, value in remainder.terms),
        ]
    return None


def _smooth(term: Term) -> bool:
    """Whether its derivative is bounded wherever it is, for real and complex fields alike."""
    for factor, power in term.factors:
        kinked = isinstance(factor, Call) and factor.function in ("abs", "sign")
        if kinked or isinstance(factor, Fractional) or 0 < power < 1:
            return False
        body = inside(factor)
        if body is not None and not all(_smooth(inner) for inner, _ in body.terms):
            return False
    return True
