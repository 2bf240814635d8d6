"""The defect of a transformation under constraints.

It must map the constraints to themselves, and the laws too on the states that meet them. A pressure
may become anything, so it is the curl of the laws that it enters which must be unchanged.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

from xpdeval.equation.budget import Undecided
from xpdeval.equation.constraints import IDENTITY, applied, operator_on
from xpdeval.equation.terms import Sum
from xpdeval.equation.variational import derive, net, ordered, product, slope, steps, tagged
from xpdeval.metrics.physics.symbolic.real_model import RealModel, Shares, constraint_label, where


def _combinations(model: RealModel) -> list[dict[str, Sum]]:
    """The operators, by law, of each combination of the laws that holds no multiplier."""
    found, left = [], set(model.unknowns)
    for multiplier in model.multipliers:
        entered = {name: operator_on(multiplier, rhs) for name, rhs in model.rhs.items()}
        column = {name: operator for name, operator in entered.items() if operator.terms}
        slopes = [jet for operator in column.values() for jet in operator.jets]
        is_gradient = len(set(slopes)) == len(column) and {j.space_order for j in slopes} == {1}
        if not (is_gradient and column.keys() <= left):
            raise Undecided(f"{multiplier} enters the laws otherwise than by a gradient of its own")
        left -= column.keys()
        found += [{a: column[b], b: -column[a]} for a, b in itertools.combinations(column, 2)]
    return found + [{name: IDENTITY} for name in sorted(left)]


def constraint_defects(model: RealModel, image: Callable[[Sum], Sum]) -> Shares:
    met, labels = model.potentials.at(0.0), {constraint_label(z): z for z in model.constraints}
    return {label: tagged(met(image(zero)), label) for label, zero in labels.items()}


def constrained_defect(model: RealModel, image: Callable[[Sum], Sum]) -> Shares:
    if model.complex or model.has_memory:
        raise Undecided("under constraints, this proof takes real fields with no memory")
    combinations, met = _combinations(model), model.potentials.at(0.0)

    def moved(name: str, part: Sum) -> Sum:
        parts = ((n, each[name]) for n, each in enumerate(combinations) if name in each)
        return net(tagged(image(applied(operator, part)), str(n)) for n, operator in parts)

    left = net(moved(name, Sum.of(lhs)) for name, lhs in model.lhs.items())
    rates = where(left, model.is_implicit)
    mix = {jet: slope(rates, jet) for jet in ordered(rates.jets) if model.is_implicit(Sum.of(jet))}

    def share(name: str, part: Sum) -> Sum:
        kept = (
            product(w, derive(part, *steps(jet))) for jet, w in mix.items() if jet.field == name
        )
        return net([*kept, -moved(name, part)])

    shares = {"": left - rates} | model.shares(share)
    shares = {label: met(model.on_solutions(part)) for label, part in shares.items()}
    return constraint_defects(model, image) | shares
