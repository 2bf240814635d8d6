"""Gradient flows, u_t = -δE/δu in L2 and u_t = ∇·(u ∇ δE/δu) in the Wasserstein distance.

By Helmholtz's condition, an expression is a variational derivative just when its linearisation is
self-adjoint.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations

from xpdeval.equation.flux import antiderivative, undo_divergence, undo_euler
from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.terms import TIME, Fractional, Jet, Sum, Term
from xpdeval.equation.variational import (
    derive,
    euler,
    has_jump,
    net,
    obstruction,
    ordered,
    product,
    single,
    slope,
    tagged,
)
from xpdeval.metrics.physics.symbolic.conservation_laws import conservation, continuous_flux
from xpdeval.metrics.physics.symbolic.identities import complete_relations, vanishes
from xpdeval.metrics.physics.symbolic.real_model import (
    Finding,
    RealModel,
    at_fault,
    holds_coordinate,
    named,
    not_for,
    show,
    where,
)


def _asymmetry(gradient: Mapping[str, Sum], fields: tuple[str, ...]) -> Sum:
    """The linearisation less its adjoint, on test functions."""
    paired = net(product(Sum.of(Jet("#" + name)), part) for name, part in gradient.items())
    parts = [-tagged(euler(paired, Jet(name)), name) for name in fields]
    for name, part in gradient.items():
        for jet in ordered(jet for jet in part.jets if jet.field in fields):
            parts.append(tagged(slope(part, jet) * Sum.of(Jet("#" + jet.field, jet.orders)), name))
    return net(parts)


def _out_of_scope(model: RealModel) -> Finding | None:
    if model.constraints:
        return Finding(
            None, "under constraints the energy or the metric is nonlocal: try dissipates"
        )
    not_for(model.integrals)
    if model.has_memory or any(map(model.is_implicit, model.rhs.values())):
        return Finding(None, "the law does not give the first time derivative by itself")
    for law in model.stated:
        if law.time_order > 1:
            return Finding(False, f"{law.lhs} is inertia, which a descent does not have")
    return None


def _found(model: RealModel, note: str) -> Finding:
    if any(holds_coordinate(rhs, TIME) for rhs in model.rhs.values()):
        return Finding(None, f"{note}; but that energy changes with time, so it need not fall")
    return Finding(True, note)


def gradient_flow(model: RealModel) -> Finding:
    """Whether each law is u_t = -m δE/δu, for one energy E and a constant mobility m > 0."""
    if early := _out_of_scope(model):
        return early
    names = model.unknowns

    def asymmetry(name: str, rhs: Sum) -> Sum:
        riesz = [f for f in rhs.walk() if isinstance(f, Fractional) and f.dim is None]
        self_adjoint = [Term.of(f) for f in riesz if f.operand == Jet(name)]
        return _asymmetry({name: where(rhs, lambda term: term not in self_adjoint)}, names)

    columns = [asymmetry(name, model.rhs[name]) for name in names]
    weights = dict.fromkeys(names, 1.0)
    if not vanishes(net(columns)):
        found = complete_relations(columns) if len(names) > 1 else []
        weights = {name: sum(each.get(i, 0.0) for each in found) for i, name in enumerate(names)}
        if min(weights.values()) <= 0:
            if len(found) > 1 and len({index for each in found for index in each}) == len(names):
                return Finding(None, "no positive mobilities were found, but there may be some")
            guilty = at_fault(model.shares(asymmetry))
            note = f"no energy has {named(guilty)} in its gradient (Helmholtz's condition fails)"
            return model.refuted(guilty, note)
    terms = (term for rhs in model.rhs.values() for term in rhs.coefficients)
    if any(has_jump(term) and any(jet.orders for jet in term.jets) for term in terms):
        return Finding(None, "a coefficient jumps, which the test for a gradient does not allow")
    note = "the linearisation is self-adjoint; the energy has no simple form"
    if energy := undo_euler({name: model.rhs[name] * -weights[name] for name in names}):
        note = f"energy = {show(energy)}"
    if set(weights.values()) != {1.0}:
        note += ", with mobilities " + ", ".join(f"{1 / w:.6g} for {n}" for n, w in weights.items())
    return _found(model, note)


def wasserstein_flow(model: RealModel) -> Finding:
    if model.complex:
        return Finding(False, "a complex field is not a density")
    if early := _out_of_scope(model):
        return early
    for name in model.unknowns:
        if not (mass := conservation(model, Sum.of(Jet(name)))).holds:
            return Finding(mass.holds, f"such a flow conserves the mass of {name}: {mass.note}")
    if any(map(is_nonlocal, model.rhs.values())):
        return Finding(None, "a fractional derivative is beyond the forms that are recognised")
    if all(energies := [_drift_diffusion(model, name) for name in model.unknowns]):
        return _found(model, "energy = " + " + ".join(energies))
    if len(model.dims) == 1:
        return _along_a_line(model)
    if all(j.field == n and j.space_order <= 2 for n, rhs in model.rhs.items() for j in rhs.jets):
        return Finding(False, "it is not ∇·(D(u)∇u + u∇V) with one diffusivity D and a potential V")
    return Finding(None, "beyond one dim, only diffusion, drift and surface tension are recognised")


def _drift_diffusion(model: RealModel, name: str) -> str:
    """The energy, if the law is ∇·(D(u)∇u + u∇V - κ u∇Δu)."""
    rhs, field, dims, u = model.rhs[name], Jet(name), model.dims, Sum.of(Jet(name))
    diffusivity = slope(rhs, field.differentiated(dims[0], 2))
    if not diffusivity.jets <= {field} or holds_coordinate(diffusivity, TIME, *dims):
        return ""
    tension = -rhs.coefficients.get(Term.of(field) * Term.of(field.differentiated(dims[0], 4)), 0.0)
    pressure = net(derive(u, dim, dim) for dim in dims) * tension
    drift, balance = {}, [-rhs]
    for dim in dims:
        along = slope(rhs, field.differentiated(dim))
        drift[dim] = where(along, lambda term: all(j.field in model.given for j in term.jets))
        flux = diffusivity * derive(u, dim) + u * (drift[dim] - derive(pressure, dim))
        balance.append(derive(flux, dim))
    curls = [[derive(drift[a], b), -derive(drift[b], a)] for a, b in combinations(dims, 2)]
    if not all(vanishes(net(parts)) for parts in (balance, *curls)):
        return ""
    known = net(derive(u, dim) * derive(u, dim) * (tension / 2) for dim in dims)
    once = antiderivative(diffusivity * single(Term.of(field, -1)), field)
    internal = once and antiderivative(once, field)
    implied = [] if internal else [f"h({name}), where {name}*h'' = {show(diffusivity)}"]
    # A multiple of u adds only the mass, which is constant.
    known += where(internal or Sum(), lambda term: term != Term.of(field))
    potential = Sum()
    for dim in dims:
        if not (part := undo_divergence(net([drift[dim], -derive(potential, dim)]), [dim])):
            implied.append(f"{name}*V, where ∇V = ({', '.join(map(show, drift.values()))})")
            break
        potential += part[dim]
    else:
        known += u * potential
    return " + ".join([show(known)] * bool(known.terms or not implied) + implied)


def _along_a_line(model: RealModel) -> Finding:
    """In one dim the flux fixes ∂x δE/δu, which must be the derivative of a gradient."""
    (dim,), potentials = model.dims, {}
    for name, rhs in model.rhs.items():
        if not (flux := undo_divergence(rhs, model.dims)):
            return Finding(None, f"the flux of {name} has no simple form")
        # The flux is known up to a constant, which adds a multiple of 1/u to the velocity.
        inverse = single(Term.of(Jet(name), -1))
        force = flux[dim] * inverse
        found = complete_relations([obstruction(part, model.unknowns) for part in (inverse, force)])
        velocity = f"the velocity of {name}, {show(-force)},"
        if not found and model.has_given(force):
            return Finding(None, f"{velocity} depends on a given field")
        if not found:
            return Finding(False, f"{velocity} is not the gradient of a potential")
        force = net((inverse, force), (found[0].get(0, 0.0), 1.0))
        if not (potential := continuous_flux(force, model.dims)):
            return Finding(None, f"{velocity} has no potential of a simple form")
        potentials[name] = potential[dim]
    shown = ", ".join(map(show, potentials.values()))
    if not vanishes(_asymmetry(potentials, model.unknowns)):
        return Finding(False, f"the velocity's potential, {shown}, is the variation of no energy")
    energy = undo_euler(potentials)
    return _found(model, f"energy = {show(energy)}" if energy else f"δE/δu = {shown}")
