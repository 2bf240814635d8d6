"""Positivity by the maximum principle: u_t ≥ 0 wherever u = 0, ∇u = 0 and ∇∇u ⪰ 0."""

from __future__ import annotations

import itertools
from functools import cache

import numpy as np

from xpdeval.equation.algebra import substitute
from xpdeval.equation.budget import Undecided
from xpdeval.equation.errors import EquationError
from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.signs import never_negative
from xpdeval.equation.terms import TIME, Call, Coordinate, Factor, Fractional, Jet, Leaf, Sum, Term
from xpdeval.equation.variational import net, single, steps
from xpdeval.metrics.physics.symbolic.real_model import Finding, RealModel, named, not_for, show
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.stability.energy_bound import positive_semidefinite
from xpdeval.numerics.stability.posedness import objection

_TRIALS = 4000


def positivity(model: RealModel) -> Finding:
    if model.complex:
        return Finding(None, "a complex field has no sign")
    if model.multipliers:
        return Finding(None, f"the maximum principle does not cover {named(model.multipliers)}")
    model = model.unconstrained
    not_for(model.integrals)
    for law in model.stated:
        if law.time_order > 1:
            note = f"with {law.lhs} on the left, a downward start takes {law.variable} below zero"
            return Finding(False, note)
    if any(jet.order(TIME) for rhs in model.rhs.values() for jet in rhs.jets):
        return Finding(None, "the maximum principle does not cover a time derivative on the right")
    rates = {name: _at_contact(rhs, name) for name, rhs in model.rhs.items()}
    notes = {n: f"where {n} touches zero its rate is {show(rate)}" for n, rate in rates.items()}
    unproved = [name for name, rate in rates.items() if not _pushes_up(model, name, rate)]
    for name in unproved:
        if guilty := _pushing_down(model, name, rates[name]):
            return Finding(False, f"where {name} touches zero, {guilty} can drive it negative")
    if unproved:
        return Finding(None, f"{notes[unproved[0]]}, of unknown sign")
    for name, rhs in model.rhs.items():
        for term, value in rhs.terms:
            if any(jet.field == name and jet.space_order > 2 for jet in term.jets):
                beyond = show(single(term, value))
                return Finding(None, f"the maximum principle stops at second order: {beyond}")
    if posed := objection(model.stated, model.dims, dict.fromkeys(rates, np.array([1e-6, 2e-6]))):
        return Finding(None, f"the maximum principle needs a well-posed law: {posed.note}")
    return Finding(True, f"by the maximum principle: {' ≥ 0; '.join(notes.values())} ≥ 0")


def _at_contact(rhs: Sum, name: str) -> Sum:
    """The right-hand side where the field and its gradient are zero."""

    def contact(leaf: Leaf) -> Sum:
        flat = isinstance(leaf, Jet) and leaf.field == name and leaf.space_order < 2
        return Sum() if flat else Sum.of(leaf)

    field, parts = Jet(name), []
    for term, value in rhs.terms:
        powers = dict(term.factors)
        if powers.get(field, 0) > 0:
            powers.pop(Call("log", Sum.of(field)), None)  # u*log(u) tends to zero
        try:
            parts.append(substitute(single(Term.from_powers(powers), value), contact))
        except EquationError:
            if not never_negative(typed := single(term, value), [field]):
                raise Undecided(f"{show(typed)} is singular where {name} = 0") from None
    return net(parts)


def _pushes_up(model: RealModel, name: str, rate: Sum) -> bool:
    """At a minimum the Hessian is positive semidefinite, and so is riesz(u) up to order two."""
    field = Jet(name)
    positive: list[Factor] = [Coordinate(TIME), *map(Jet, model.unknowns)]
    positive += [field.differentiated(dim, 2) for dim in model.dims]
    for leaf in rate.walk():
        if isinstance(leaf, Fractional) and leaf.operand == field and leaf.dim != TIME:
            positive += [leaf] * ((1 if leaf.dim else 0) < leaf.order <= 2)
    if never_negative(rate, positive):
        return True
    rest, form = rate.coefficients, np.zeros((len(model.dims),) * 2)
    for (i, a), (j, b) in itertools.combinations_with_replacement(enumerate(model.dims), 2):
        form[i, j] = rest.pop(Term.of(field.differentiated(a).differentiated(b)), 0.0).real
    elliptic = positive_semidefinite(form + form.T)
    return bool(elliptic) and never_negative(Sum.collect(rest.items()), positive)


def _pushing_down(model: RealModel, name: str, rate: Sum) -> str:
    """The terms at fault, at minima of every sharpness with the other jets of every size."""
    if model.has_given(rate) or is_nonlocal(rate):
        return ""
    rng, count = np.random.default_rng(0), len(model.dims)

    def sizes() -> np.ndarray:
        return 10 ** (np.resize([1.0, 4.0, 12.0], _TRIALS) * rng.uniform(-1, 1, _TRIALS))

    root = rng.normal(size=(count, count, _TRIALS)) * 10 ** rng.uniform(-2, 0, (count, _TRIALS))
    hessian = np.einsum("ikn,jkn->ijn", root, root) * sizes()

    @cache
    def lookup(leaf: Jet | Coordinate) -> np.ndarray:
        if isinstance(leaf, Jet) and leaf.field == name and leaf.space_order == 2:
            return hessian[tuple(map(model.dims.index, steps(leaf)))]
        signed = leaf.orders if isinstance(leaf, Jet) else leaf.name != TIME
        return sizes() * rng.choice([1, -1] if signed else [1], _TRIALS)

    with np.errstate(all="ignore"):
        size = sum(np.abs(evaluate_sum(single(*pair), lookup)) for pair in rate.terms)
        falling = np.atleast_1d(evaluate_sum(rate, lookup) < -1e-9 * size)
        shares = model.shares(lambda law, part: _at_contact(part, name) if law == name else Sum())
        return named(n for n, s in shares.items() if any(falling & (evaluate_sum(s, lookup) < 0)))
