"""Which term of a candidate stands for which term of the truth."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from xpdeval._text import first_few
from xpdeval.equation.algebra import substitute
from xpdeval.equation.errors import MAX_ORDER
from xpdeval.equation.parsing.operators import Calculus, scalar
from xpdeval.equation.terms import Fractional, Jet, Law, Number, Sum, Term

ORDER_TOLERANCE = 0.25


class TermPair(NamedTuple):
    """One term of the law for `lhs`, with its two coefficients; 0 where a side lacks it."""

    lhs: Jet | Fractional
    term: Term
    true: Number
    found: Number


@dataclass(frozen=True)
class Matching:
    """`orders` holds (true, found) for each fractional derivative that has a counterpart."""

    pairs: tuple[TermPair, ...]
    orders: tuple[tuple[float, float], ...]
    note: str

    @cached_property
    def missing(self) -> list[Term]:
        return [pair.term for pair in self.pairs if not pair.found]

    @cached_property
    def extra(self) -> list[Term]:
        return [pair.term for pair in self.pairs if not pair.true]

    @cached_property
    def differences(self) -> str:
        """The note, and the terms that only one side has."""
        return "; ".join(filter(None, (self.note, surplus_text(self.missing, self.extra))))


def surplus_text(missing: Sequence[Term], extra: Sequence[Term]) -> str:
    parts = {"missing": missing, "extra": extra}
    return "; ".join(f"{word} {first_few(terms)}" for word, terms in parts.items() if terms)


def match_terms(
    laws: Sequence[Law],
    true_laws: Sequence[Law],
    dims: Sequence[str] = ("x",),
    order_tolerance: float = ORDER_TOLERANCE,
) -> Matching:
    """Pair the terms law by law. Laws with different left sides have no term in common.

    A fractional derivative stands for one of the same kind, or for the ordinary derivative that
    it tends to, if their orders differ by at most `order_tolerance`.
    """
    pairs: list[TermPair] = []
    orders: list[tuple[float, float]] = []
    notes = []
    unpaired = {law.variable: law for law in laws}
    for truth in true_laws:
        law = unpaired.get(truth.variable)
        found: dict[Term, Number] = {}
        true = truth.rhs
        if law is None:
            notes.append(f"the candidate has no law for {truth.variable}")
        elif not _same_left_side(law, truth, order_tolerance):
            notes.append(f"the candidate gives {law.lhs} and the truth {truth.lhs}")
        else:
            del unpaired[truth.variable]
            if isinstance(law.lhs, Fractional) or isinstance(truth.lhs, Fractional):
                orders.append((truth.time_order, law.time_order))
            rhs, true = _at_common_orders(law.rhs, true, dims, order_tolerance, orders)
            found = rhs.coefficients
        pairs += [
            TermPair(truth.lhs, term, value, found.pop(term, 0.0)) for term, value in true.terms
        ]
        pairs += [TermPair(truth.lhs, term, 0.0, value) for term, value in found.items()]
    for law in unpaired.values():
        pairs += [TermPair(law.lhs, term, 0.0, value) for term, value in law.rhs.terms]
    notes += [f"order {b:g} is taken for {a:g}" for a, b in orders if a != b]
    return Matching(tuple(pairs), tuple(orders), "; ".join(notes))


def _near(a: float, b: float, tolerance: float) -> bool:
    return abs(a - b) <= tolerance + 1e-12


def _same_left_side(law: Law, truth: Law, tolerance: float) -> bool:
    kinds = [lhs.kind for lhs in (law.lhs, truth.lhs) if isinstance(lhs, Fractional)]
    if not kinds:
        return law.lhs == truth.lhs
    return len(set(kinds)) == 1 and _near(law.time_order, truth.time_order, tolerance)


def fractional_factors(expression: Sum) -> list[Fractional]:
    return list(dict.fromkeys(f for f in expression.walk() if isinstance(f, Fractional)))


def _swapped(expression: Sum, old: Fractional, new: Sum) -> Sum:
    return substitute(expression, lambda leaf: new if leaf == old else Sum.of(leaf))


def _at_common_orders(
    found: Sum, true: Sum, dims: Sequence[str], tolerance: float, orders: list[tuple[float, float]]
) -> tuple[Sum, Sum]:
    """Both sums with matched derivatives made equal, the nearest first and each only once."""
    ours, theirs = fractional_factors(found), fractional_factors(true)
    kin = [(a, b) for a in ours for b in theirs if replace(a, order=b.order) == b]
    for a, b in sorted(kin, key=lambda pair: abs(pair[0].order - pair[1].order)):
        if a in ours and b in theirs and _near(a.order, b.order, tolerance):
            ours.remove(a)
            theirs.remove(b)
            orders.append((b.order, a.order))
            found = _swapped(found, a, Sum.of(b))
    for factor in ours:
        if local := _made_local(found, factor, true, dims, tolerance):
            found = local[0]
            orders.append((local[1], factor.order))
    for factor in theirs:
        if local := _made_local(true, factor, found, dims, tolerance):
            true = local[0]
            orders.append((factor.order, local[1]))
    return found, true


def _made_local(
    expression: Sum, factor: Fractional, other: Sum, dims: Sequence[str], tolerance: float
) -> tuple[Sum, float] | None:
    """The sum with `factor` at a whole order nearby, if that gives terms that only `other` has."""
    step = 2 if factor.kind == "riesz" else 1
    below = step * math.floor(factor.order / step)
    for order in sorted((below, below + step), key=lambda n: abs(n - factor.order)):
        fits = 0 < order <= MAX_ORDER - factor.operand.total_order
        if fits and _near(order, factor.order, tolerance):
            derivative = Calculus(tuple(dims)).fractional(
                factor.kind, Sum.of(factor.operand), order, factor.dim, factor.side
            )
            local = _swapped(expression, factor, scalar(derivative))
            new = local.coefficients.keys() - expression.coefficients.keys()
            if new and new <= other.coefficients.keys():
                return local, order
    return None
