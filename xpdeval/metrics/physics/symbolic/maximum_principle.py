"""Whether fields that start at or above zero stay there."""

from __future__ import annotations

import itertools
import zlib
from typing import Any

import numpy as np

from xpdeval.equation.algebra import substitute
from xpdeval.equation.budget import Undecided
from xpdeval.equation.errors import EquationError
from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.signs import never_negative
from xpdeval.equation.terms import TIME, Call, Coordinate, Factor, Fractional, Jet, Leaf, Sum, Term
from xpdeval.equation.variational import net, single, steps
from xpdeval.metrics.physics.symbolic.real_model import Finding, Model, show, through
from xpdeval.numerics.pointwise import evaluate_sum, evaluate_term
from xpdeval.numerics.stability.energy_bound import positive_semidefinite
from xpdeval.numerics.stability.posedness import objection

_TRIALS = 4000


def positivity(model: Model) -> Finding:
    """Look at each field's rate where it first touches zero: u = 0, ∇u = 0, and it curves up."""
    if model.complex:
        return Finding(None, "a complex field has no sign")
    for law in model.stated:
        if law.time_order > 1:
            return Finding(
                False,
                f"with {law.lhs} on the left, a downward start takes {law.variable} below zero",
            )
    if any(jet.order(TIME) for rhs in model.rhs.values() for jet in rhs.jets):
        return Finding(None, "the maximum principle does not cover a time derivative on the right")
    contacts = {name: _at_contact(model.rhs[name], name) for name in model.unknowns}
    unproved = [name for name, rate in contacts.items() if not _pushes_up(model, name, rate)]
    for name in unproved:
        if found := _pushes_down(model, name, contacts[name]):
            return found
    if unproved:
        name = unproved[0]
        return Finding(
            None, f"where {name} touches zero its rate is {show(contacts[name])}, of unknown sign"
        )
    for name, rhs in model.rhs.items():
        for term, value in rhs.terms:
            if any(jet.field == name and jet.space_order > 2 for jet in term.jets):
                return Finding(
                    None,
                    f"the maximum principle stops at second order: {show(single(term, value))}",
                )
    small = {name: np.array([1e-6, 2e-6]) for name in model.unknowns}
    if posed := objection(model.stated, model.dims, small):
        return Finding(None, f"the maximum principle needs a well-posed law: {posed.note}")
    rates = "; ".join(
        f"where {n} touches zero its rate is {show(r)} ≥ 0" for n, r in contacts.items()
    )
    return Finding(True, f"by the maximum principle: {rates}")


def _at_contact(rhs: Sum, name: str) -> Sum:
    field = Jet(name)
    logarithm = Call("log", Sum.of(field))

    def contact(leaf: Leaf) -> Sum:
        flat = isinstance(leaf, Jet) and leaf.field == name and leaf.space_order < 2
        return Sum() if flat else Sum.of(leaf)

    parts = []
    for term, value in rhs.terms:
        powers = dict(term.factors)
        if powers.get(field, 0) > 0:
            powers.pop(logarithm, None)  # u*log(u) tends to zero
        try:
            parts.append(substitute(single(Term.from_powers(powers), value), contact))
        except EquationError:
            if never_negative(single(term, value), [field]):
                continue
            raise Undecided(f"{show(single(term, value))} is singular where {name} = 0") from None
    return net(parts)


def _pushes_up(model: Model, name: str, rate: Sum) -> bool:
    """At a minimum the Hessian is positive semidefinite, and so is riesz(u) up to order two."""
    field = Jet(name)
    positive: list[Factor] = [Jet(other) for other in model.unknowns]
    positive += [Coordinate(TIME), *(field.differentiated(dim, 2) for dim in model.dims)]
    positive += [
        leaf
        for leaf in rate.walk()
        if isinstance(leaf, Fractional)
        and leaf.operand == field
        and leaf.dim != TIME
        and (1 if leaf.dim else 0) < leaf.order <= 2
    ]
    if never_negative(rate, positive):
        return True
    known = rate.coefficients
    form = np.zeros((len(model.dims),) * 2)
    for (i, a), (j, b) in itertools.combinations_with_replacement(enumerate(model.dims), 2):
        form[i, j] = known.pop(Term.of(field.differentiated(a).differentiated(b)), 0.0).real
    elliptic = positive_semidefinite(form + form.T)
    return bool(elliptic) and never_negative(Sum.collect(known.items()), positive)


def _pushes_down(model: Model, name: str, rate: Sum) -> Finding | None:
    """Try minima of every sharpness, with other fields and higher derivatives of every size."""
    if model.has_given(rate) or is_nonlocal(rate):
        return None
    count = len(model.dims)
    spread = np.resize([1.0, 4.0, 12.0], _TRIALS)
    rng = np.random.default_rng(0)
    root = rng.normal(size=(_TRIALS, count, count)) * 10 ** rng.uniform(-2, 0, (_TRIALS, 1, count))
    hessian = (
        root
        @ root.transpose(0, 2, 1)
        * (10 ** (spread * rng.uniform(-1, 1, _TRIALS)))[:, None, None]
    )
    drawn: dict[Any, np.ndarray] = {}

    def lookup(leaf: Jet | Coordinate) -> np.ndarray:
        if isinstance(leaf, Jet) and leaf.field == name and leaf.space_order == 2:
            i, j = (model.dims.index(dim) for dim in steps(leaf))
            return hessian[:, i, j]
        if leaf not in drawn:
            own = np.random.default_rng(zlib.crc32(str(leaf).encode()))
            signed = leaf.orders if isinstance(leaf, Jet) else leaf.name != TIME
            signs = own.choice([1.0, -1.0], _TRIALS) if signed else 1.0
            drawn[leaf] = signs * 10 ** (spread * own.uniform(-1, 1, _TRIALS))
        return drawn[leaf]

    with np.errstate(all="ignore"):
        terms = np.array(
            [c.real * evaluate_term(t, lookup) * np.ones(_TRIALS) for t, c in rate.terms]
        )
        falling = terms.sum(axis=0) < -1e-9 * np.abs(terms).sum(axis=0)
        if not falling.any():
            return None
        own = (s for s in model.sources if name in s.adds)
        shares = {
            s: evaluate_sum(_at_contact(s.adds[name], name), lookup) * np.ones(_TRIALS) for s in own
        }
    guilty = [source for source, share in shares.items() if (share[falling] < 0).any()]
    return Finding(False, f"where {name} touches zero, {through(guilty)} can drive it negative")
