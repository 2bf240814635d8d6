"""Conservation and dissipation on the states that meet the constraints.

The parts of the rate that the constraints make a divergence are dropped. What then holds for all
states holds for these; what fails must fail for some potentials too.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial

from xpdeval.equation.budget import Undecided
from xpdeval.equation.flux import relations
from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.terms import TIME, Jet, Law, Sum, Term
from xpdeval.equation.variational import has_kink, net, obstruction, ordered, product, single, slope
from xpdeval.metrics.physics.symbolic import conservation_laws, lyapunov_functionals
from xpdeval.metrics.physics.symbolic.identities import vanishes
from xpdeval.metrics.physics.symbolic.potentials import fields_of
from xpdeval.metrics.physics.symbolic.real_model import (
    Finding,
    RealModel,
    Shares,
    named,
    show,
    where,
)
from xpdeval.numerics.grid import Grid


def conservation(model: RealModel, density: Sum, grid: Grid | None = None) -> Finding:
    return _decided(partial(conservation_laws.conservation, grid=grid), model, density)


def dissipation(model: RealModel, density: Sum) -> Finding:
    return _decided(lyapunov_functionals.dissipation, model, density)


def _decided(proof: Callable[..., Finding], model: RealModel, density: Sum) -> Finding:
    if not model.constraints:
        return proof(model, density)
    if model.complex:
        raise Undecided("under constraints, this proof takes real fields")
    shares = _without_determined_rates(model, conservation_laws.rate_of(model, density))
    rate, general = net(shares.values()), model.potentials.at(None)

    def kind(term: Term) -> Hashable:
        orders = sum(jet.space_order for jet in term.jets)
        return term.degree, orders, any(jet.field in model.determined for jet in term.jets)

    groups: dict[Hashable, Sum] = defaultdict(Sum)
    for term, value in rate.terms:
        groups[kind(term)] += single(term, value)
    idle = {
        key
        for key, part in groups.items()
        if (fields_of(part) & {*model.multipliers} or not _is_null(part))
        and _is_null(part, general)
    }
    shares = {label: where(part, lambda t: kind(t) not in idle) for label, part in shares.items()}
    rate = net(shares.values())
    under = " and ".join(f"{show(zero)} = 0" for zero in model.constraints)
    if (found := proof(model.unconstrained, density, shares=shares)).holds:
        dropped = f"where {under} some terms are a divergence; without them, " * bool(idle)
        return Finding(True, dropped + found.note)
    if unknown := sorted(fields_of(rate).intersection(model.multipliers)):
        return Finding(None, f"it depends on {named(unknown)}, which follows from the whole state")
    if is_nonlocal(rate) or any(jet.order(TIME) for jet in rate.jets):
        return Finding(None, f"its rate ∫({show(rate)}) was not decided where {under}")
    return _in_potentials(proof, model, shares)


def _in_potentials(proof: Callable[..., Finding], model: RealModel, shares: Shares) -> Finding:
    rate, solution = net(shares.values()), model.potentials
    general, names = solution.at(None), sorted(fields_of(rate))
    # A determined field has zero mean, and a given one its own values: potentials have neither.
    shifts = (slope(rate, Jet(name)) for name in model.determined if name not in model.screened)
    refutable = all(_is_null(shift, general) for shift in shifts)
    refutable &= not any(map(model.has_given, (rate, *model.constraints)))
    for mean in (0.0, 1.0, -1.0)[: 3 if solution.floating else 1]:
        image = solution.at(mean)
        moved = {label: image(part) for label, part in shares.items()}
        states = sorted(fields_of(*moved.values()))
        laws = tuple(Law(name, Jet(name).differentiated(TIME), Sum()) for name in states)
        found = proof(RealModel(laws, model.dims), Sum(), shares=moved)
        proved = found.holds and _is_null(net((general(rate), -image(rate))))
        if proved or (found.holds is False and refutable):
            values = [f"{n} = {show(image(Sum.of(Jet(n))))}" for n in names if n in solution.values]
            return Finding(found.holds, found.note + f"; with {', '.join(values)}" * bool(values))
    return Finding(None, f"its rate ∫({show(rate)}) was not decided under the constraints")


def _is_null(rate: Sum, image: Callable[[Sum], Sum] = Sum.of) -> bool:
    """Whether its image is proved to be a divergence that is zero in every uniform state."""
    if is_nonlocal(rate) or has_kink(rate):
        return False
    rate = image(rate)
    sloped = (any(isinstance(f, Jet) and f.orders for f, _ in t.factors) for t, _ in rate.terms)
    return all(sloped) and vanishes(obstruction(rate))


def _without_determined_rates(model: RealModel, shares: Shares) -> Shares:
    """An energy such as |∇ψ|² has a rate in ψ_t, which integrates as some multiple of ψ w_t."""
    rates = {Jet(name).differentiated(TIME) for name in model.determined}
    own = where(shares[""], lambda term: term.jets & rates)
    if not own.terms:
        return shares
    if {t.degree for t, _ in own.terms} == {2} and all(w.time_order == 1 for w in model.stated):
        pairs, image = list(itertools.product(model.unknowns, model.solved)), model.potentials.at(0)
        trials = [Sum.of(model.lhs[name]) * Sum.of(Jet(weight)) for name, weight in pairs]
        *_, weights = {}, *relations([obstruction(image(each)) for each in (*trials, own)])
        if weights.pop(len(pairs), None):
            factors = dict.fromkeys(model.unknowns, Sum())
            for index, value in weights.items():
                factors[pairs[index][0]] -= Sum.of(Jet(pairs[index][1])) * value
            more = model.shares(lambda name, part: product(factors[name], part))
            return {label: net((part, more.get(label, -own))) for label, part in shares.items()}
    raise Undecided(f"no law gives {named(map(str, ordered(own.jets & rates)))}")
