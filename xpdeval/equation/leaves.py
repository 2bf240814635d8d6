"""What a jet and a fractional derivative of one have in common."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from xpdeval.equation.names import TIME
from xpdeval.equation.terms import Coordinate, Factor, Fractional, Integral, Jet, Law, Sum, Term


def jet_of(leaf: Jet | Fractional) -> Jet:
    """The jet itself, or the one that a fractional derivative acts on."""
    return leaf.operand if isinstance(leaf, Fractional) else leaf


def with_field(leaf: Jet | Fractional, field: str) -> Jet | Fractional:
    """The same derivative of another field."""
    jet = Jet(field, jet_of(leaf).orders)
    return jet if isinstance(leaf, Jet) else replace(leaf, operand=jet)


@lru_cache(maxsize=4096)
def dims_of(term: Term) -> frozenset[str]:
    """The coordinates that a term holds, or takes a derivative along."""
    named = [f.name for f in term.walk() if isinstance(f, Coordinate)]
    named += [f.dim for f in term.walk() if isinstance(f, Fractional) and f.dim]
    named += [dim for f in integrals_in(term) for dim, _ in f.orders]
    return frozenset(named).union(dim for jet in term.jets for dim, _ in jet.orders)


def is_nonlocal(expression: Sum | Term) -> bool:
    return any(isinstance(factor, Fractional | Integral) for factor in expression.walk())


def integrals_in(*expressions: Sum | Term) -> list[Integral]:
    """The means, integrals and convolutions, at any depth, and each after those that it holds."""
    found = (f for expression in expressions for f in expression.walk() if isinstance(f, Integral))
    return sorted(dict.fromkeys(found), key=lambda factor: factor.depth)


def remembers(factor: Factor) -> bool:
    """Whether it is a derivative of fractional order in time."""
    return isinstance(factor, Fractional) and factor.dim == TIME


def has_memory(laws: Iterable[Law]) -> bool:
    return any(remembers(factor) for law in laws for factor in (law.lhs, *law.rhs.walk()))
