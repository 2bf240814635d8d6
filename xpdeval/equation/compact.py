"""A law's terms as a physicist counts them: lap(u^3) is one, and not the four of its expansion."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import permutations

from xpdeval.equation.algebra import substitute
from xpdeval.equation.budget import Undecided, work_budget
from xpdeval.equation.errors import EquationError
from xpdeval.equation.leaves import dims_of
from xpdeval.equation.names import TIME
from xpdeval.equation.terms import Coordinate, Jet, Leaf, Number, Sum, Term
from xpdeval.equation.variational import base, derive, net, single

# Coefficients that agree to so many digits are taken for one.
_DIGITS = 9
# The search is quadratic, and a law this long is not simple in any form.
_MOST_TERMS = 200


@lru_cache(maxsize=1024)
def compact_terms(expression: Sum) -> Sum:
    """A term of the expansion to stand for each term of the compact form.

    Derivatives of products and powers of the Laplacian are gathered, the longest first. Then
    terms that are copies along different axes, with coefficients of one size, are one.
    """
    if not 1 < len(expression.terms) <= _MOST_TERMS:
        return expression
    dims = tuple(sorted({dim for term, _ in expression.terms for dim in dims_of(term)} - {TIME}))
    rest, gathered = expression.coefficients, []
    forms = [(term, *form) for term in rest for form in _forms(term, dims)]
    while forms := [(t, kind, form) for t, kind, form in forms if form.keys() <= rest.keys()]:
        options = [(term, kind, _less(rest, term, form)) for term, kind, form in forms]
        term, kind, left = min(options, key=lambda option: len(option[2]))
        if len(left) + 1 >= len(rest):
            break
        gathered.append((term, rest[term], kind))
        rest = left
    distinct = {
        (_on_first_axes(term, dims), f"{abs(value):.{_DIGITS}g}", kind): (term, value)
        for term, value, kind in [*gathered, *((*pair, "") for pair in rest.items())]
    }
    return Sum.collect(distinct.values())


def _less(
    terms: Mapping[Term, Number], pivot: Term, form: Mapping[Term, Number]
) -> dict[Term, Number]:
    """Less the multiple of `form` that cancels `pivot`."""
    ratio = terms[pivot] / form[pivot]
    left = {term: value - ratio * form.get(term, 0) for term, value in terms.items()}
    return {term: v for term, v in left.items() if abs(v) > 10**-_DIGITS * abs(terms[term])}


@lru_cache(maxsize=4096)
def _forms(term: Term, dims: tuple[str, ...]) -> list[tuple[str, dict[Term, Number]]]:
    """The compact terms whose expansion leads with `term`, each with a name for its operator."""
    try:
        with work_budget():
            found = [(kind, form.coefficients) for kind, form in _expansions(term, dims)]
    except (EquationError, Undecided):  # It has no derivative, or none of a size to write down.
        return []
    return [(kind, form) for kind, form in found if len(form) > 1 and term in form]


def _expansions(term: Term, dims: tuple[str, ...]) -> Iterator[tuple[str, Sum]]:
    """For m*u_xx: (m*u_x)_x and (m*u)_xx, and m*lap(u), div(m*grad(u)) and lap(m*u)."""
    for jet, power in term.factors:
        if not isinstance(jet, Jet) or power != 1:
            continue
        order, field = jet.space_order, Sum.of(base(jet))
        if (dim := next((d for d in dims if 0 < jet.order(d) == order), None)) is None:
            continue
        mobility = single(term * Term.of(jet, -1))
        for outer in range(order + 1):
            inner = order - outer
            yield f"d{outer}", derive(mobility * derive(field, *[dim] * inner), *[dim] * outer)
            if order % 2 == 0 and len(dims) > 1:
                potential = _laplacian(field, dims, inner // 2)
                fluxes = (derive(mobility * derive(potential, d), d) for d in dims)
                inside = net(fluxes) if outer % 2 else mobility * potential
                yield f"lap{outer}", _laplacian(inside, dims, outer // 2)


def _laplacian(expression: Sum, dims: tuple[str, ...], power: int) -> Sum:
    for _ in range(power):
        expression = net([derive(expression, dim, dim) for dim in dims])
    return expression


@lru_cache(maxsize=4096)
def _on_first_axes(term: Term, dims: tuple[str, ...]) -> str:
    """The same text for a term and its copies along other axes."""

    def moved(leaf: Leaf, axes: Mapping[str, str]) -> Leaf:
        if isinstance(leaf, Coordinate):
            return Coordinate(axes.get(leaf.name, leaf.name))
        if isinstance(leaf, Jet):
            return Jet(leaf.field, tuple(sorted((axes.get(d, d), n) for d, n in leaf.orders)))
        return replace(leaf, dim=leaf.dim and axes.get(leaf.dim, leaf.dim))

    def copy(order: tuple[str, ...]) -> str:
        axes = dict(zip(dims, order, strict=True))
        return str(substitute(single(term), lambda leaf: Sum.of(moved(leaf, axes))))

    return min(map(copy, permutations(dims))) if len(dims) > 1 else str(term)
