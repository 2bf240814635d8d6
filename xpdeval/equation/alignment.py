"""Constrained laws made comparable: a determined field's name and scale are a convention."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from xpdeval.equation.algebra import substitute
from xpdeval.equation.constraints import constraints_of, given_fields
from xpdeval.equation.leaves import jet_of, with_field
from xpdeval.equation.terms import Constraints, Coordinate, Jet, Law, Leaf, Number, Sum, Term


def with_constraints(laws: Sequence[Law]) -> tuple[Law, ...]:
    """With each constraint as one more law, so that its terms are compared as theirs are."""
    zeros = found.equations if (found := constraints_of(laws)) else ()
    names = ["constraint" + str(n + 1) * bool(n) for n in range(len(zeros))]
    return (*laws, *(Law(name, Jet(name), zero) for name, zero in zip(names, zeros, strict=True)))


def aligned(laws: tuple[Law, ...], truth: tuple[Law, ...]) -> tuple[Law, ...]:
    """The same equation, with its determined fields and its constraints as like the truth's as
    a change of their names, their scales and their order can make them."""
    ours, theirs = constraints_of(laws), constraints_of(truth)
    if not ours or not theirs:
        return laws
    taken = {*given_fields(laws), *(law.variable for law in laws)}
    names = [name for name in theirs.fields if name not in taken]
    names += [name for name in ours.fields if name not in names][: len(ours.fields) - len(names)]
    choices = itertools.product(
        itertools.permutations(names, len(ours.fields)), itertools.permutations(ours.equations)
    )
    renamed = (
        _changed(laws, zeros, {a: (b, 1.0) for a, b in zip(ours.fields, new, strict=True)})
        for new, zeros in choices
    )
    best = max(renamed, key=lambda each: len(_ratios(each, truth)))
    # Each constraint is scaled by a term in an evolving field, then each field by its constraint.
    ratios, found = _ratios(best, truth), constraints_of(best)
    assert found is not None
    zeros = []
    for law in with_constraints(best)[len(best) :]:
        own = (r for name, t, r in ratios if name == law.variable and _fields(t) & taken)
        zeros.append(law.rhs * (1 / next(own, 1.0)))
    best = _changed(best, zeros, {name: (name, 1.0) for name in found.fields})
    linear = [(_fields(t), r) for _, t, r in _ratios(best, truth)[::-1] if t.degree == 1]
    scales = {n: (n, 1 / next((r for held, r in linear if held == {n}), 1.0)) for n in found.fields}
    return _changed(best, zeros, scales)


def _fields(term: Term) -> set[str]:
    return {jet.field for jet in term.jets}


def _ratios(laws: Sequence[Law], truth: Sequence[Law]) -> list[tuple[str, Term, Number]]:
    """Of the coefficients of each term that both have, by law; the constraints come last."""
    true = {law.variable: law.rhs.coefficients for law in with_constraints(truth)}
    return [
        (law.variable, term, value / true[law.variable][term])
        for law in with_constraints(laws)
        for term, value in law.rhs.terms
        if term in true.get(law.variable, {})
    ]


def _changed(
    laws: Sequence[Law], zeros: Sequence[Sum], fields: Mapping[str, tuple[str, Number]]
) -> tuple[Law, ...]:
    """Under these constraints, with each determined field replaced by a multiple of a new one."""

    def moved(leaf: Leaf) -> Sum:
        if isinstance(leaf, Coordinate) or jet_of(leaf).field not in fields:
            return Sum.of(leaf)
        name, scale = fields[jet_of(leaf).field]
        return Sum.of(with_field(leaf, name)) * scale

    names = tuple(name for name, _ in fields.values())
    found = Constraints(tuple(substitute(zero, moved) for zero in zeros), names)
    return tuple(replace(law, rhs=substitute(law.rhs, moved), constraints=found) for law in laws)
