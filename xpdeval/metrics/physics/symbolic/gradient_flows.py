"""Whether an equation descends an energy, in L2 or in the Wasserstein distance."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from xpdeval.equation.flux import antiderivative, undo_divergence, undo_euler
from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.terms import TIME, Coordinate, Fractional, Jet, Sum, Term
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
from xpdeval.metrics.physics.symbolic.conservation_laws import conservation, mass_density
from xpdeval.metrics.physics.symbolic.identities import complete_relations, vanishes
from xpdeval.metrics.physics.symbolic.real_model import (
    Finding,
    Model,
    at_fault,
    plain,
    show,
    through,
)


def _asymmetry(gradient: Mapping[str, Sum], fields: tuple[str, ...]) -> Sum:
    """The linearisation less its adjoint, on test functions. Zero for a gradient (Helmholtz)."""
    paired = net(product(Sum.of(Jet("#" + name)), part) for name, part in gradient.items())
    parts = [-tagged(euler(paired, Jet(name)), name) for name in fields]
    for name, part in gradient.items():
        for jet in ordered(jet for jet in part.jets if jet.field in fields):
            parts.append(tagged(slope(part, jet) * Sum.of(Jet("#" + jet.field, jet.orders)), name))
    return net(parts)


def _out_of_scope(model: Model) -> Finding | None:
    if model.has_memory or any(model.is_implicit(rhs) for rhs in model.rhs.values()):
        return Finding(None, "the law does not give the first time derivative by itself")
    for law in model.stated:
        if law.time_order > 1:
            return Finding(False, f"{law.lhs} is inertia, which a descent does not have")
    return None


def _found(model: Model, note: str) -> Finding:
    if any(Coordinate(TIME) in set(rhs.walk()) for rhs in model.rhs.values()):
        return Finding(None, f"{note}; but that energy changes with time, so it need not fall")
    return Finding(True, note)


def _is_own_riesz(name: str, term: Term) -> bool:
    leaf = single(term).lone_factor
    return isinstance(leaf, Fractional) and leaf.dim is None and leaf.operand == Jet(name)


def gradient_flow(model: Model) -> Finding:
    if early := _out_of_scope(model):
        return early

    def local(name: str, part: Sum) -> Sum:
        return Sum(tuple(pair for pair in part.terms if not _is_own_riesz(name, pair[0])))

    names = model.unknowns
    columns = [_asymmetry({name: local(name, model.rhs[name])}, names) for name in names]
    weights = dict.fromkeys(names, 1.0)
    if not vanishes(remainder := net(columns)):
        found = complete_relations(columns) if len(names) > 1 else []
        weights = {name: sum(each.get(i, 0.0) for each in found) for i, name in enumerate(names)}
        if min(weights.values()) <= 0:
            if len(found) > 1 and all(any(i in w for w in found) for i in range(len(names))):
                return Finding(None, "no positive mobilities were found, but there may be some")
            images = {
                source: _asymmetry({n: local(n, add) for n, add in source.adds.items()}, names)
                for source in model.sources
            }
            guilty = at_fault(images, remainder)
            if all(any(model.has_given(add) for add in s.adds.values()) for s in guilty):
                return Finding(None, f"it depends on the given field in {through(guilty)}")
            return Finding(
                False,
                f"no energy has {through(guilty)} in its gradient (Helmholtz's condition fails)",
            )
    terms = (term for rhs in model.rhs.values() for term, _ in rhs.terms)
    if any(has_jump(term) and any(jet.orders for jet in term.jets) for term in terms):
        return Finding(None, "a coefficient jumps, which the test for a gradient does not allow")
    energy = undo_euler({name: model.rhs[name] * -weights[name] for name in names})
    note = "the linearisation is self-adjoint; the energy has no simple form"
    if energy is not None:
        note = f"energy = {show(energy)}"
    if set(weights.values()) != {1.0}:
        note += ", with mobilities " + ", ".join(f"{1 / w:.6g} for {n}" for n, w in weights.items())
    return _found(model, note)


def wasserstein_flow(model: Model) -> Finding:
    """Whether each law is u_t = ∇·(u ∇ δE/δu), for one energy E."""
    if model.complex:
        return Finding(False, "a complex field is not a density")
    if early := _out_of_scope(model):
        return early
    for name in model.unknowns:
        mass = conservation(model, mass_density(name))
        if not mass.holds:
            return Finding(mass.holds, f"such a flow conserves the mass of {name}: {mass.note}")
    if any(is_nonlocal(rhs) for rhs in model.rhs.values()):
        return Finding(None, "a fractional derivative is beyond the forms that are recognised")
    energies = [_drift_diffusion(model, name) for name in model.unknowns]
    if all(energies):
        return _found(model, "energy = " + " + ".join(filter(None, energies)))
    if len(model.dims) == 1:
        return _along_a_line(model)
    if not model.given and all(
        jet.field == name and jet.space_order <= 2
        for name, rhs in model.rhs.items()
        for jet in rhs.jets
    ):
        return Finding(False, "it is not ∇·(D(u)∇u + u∇V) with one diffusivity D and a potential V")
    return Finding(None, "beyond one dim, only diffusion, drift and surface tension are recognised")


def _drift_diffusion(model: Model, name: str) -> str | None:
    """The energy, if the law is ∇·(D(u)∇u + u∇V - κ u∇Δu)."""
    rhs, field, dims = model.rhs[name], Jet(name), model.dims
    u = Sum.of(field)
    diffusivity = slope(rhs, field.differentiated(dims[0], 2))
    tension = -rhs.coefficients.get(Term.of(field) * Term.of(field.differentiated(dims[0], 4)), 0.0)
    drift = {}
    for dim in dims:
        along = slope(rhs, field.differentiated(dim))
        drift[dim] = Sum(
            tuple(p for p in along.terms if all(j.field in model.given for j in p[0].jets))
        )
    if not diffusivity.jets <= {field} or any(
        isinstance(f, Coordinate) for f in diffusivity.walk()
    ):
        return None
    bend = net(derive(u, dim, dim) for dim in dims)
    vector = {
        d: diffusivity * derive(u, d) + u * (drift[d] - derive(bend, d) * tension) for d in dims
    }
    checks = [net([-rhs, *(derive(part, dim) for dim, part in vector.items())])]
    checks += [
        net([derive(drift[a], b), -derive(drift[b], a)]) for a, b in itertools.combinations(dims, 2)
    ]
    if not all(vanishes(check) for check in checks):
        return None
    once = antiderivative(diffusivity * single(Term.of(field, -1)), field)
    internal = None if once is None else antiderivative(once, field)
    parts = [f"h({name}), where {name}*h'' = {show(diffusivity)}"] if internal is None else []
    known = net(derive(u, dim) * derive(u, dim) * (tension / 2) for dim in dims)
    # A multiple of u adds only the mass, which is constant.
    known += Sum(tuple(p for p in (internal or Sum()).terms if p[0] != Term.of(field)))
    potential = _potential(drift)
    if potential is None:
        parts.append(f"{name}*V, where ∇V = ({', '.join(map(show, drift.values()))})")
    else:
        known += u * potential
    return plain(" + ".join([show(known)] * bool(known.terms or not parts) + parts))


def _potential(gradient: Mapping[str, Sum]) -> Sum | None:
    total = Sum()
    for dim, component in gradient.items():
        vector = undo_divergence(net([component, -derive(total, dim)]), (dim,))
        if vector is None:
            return None
        total += vector[dim]
    return total


def _along_a_line(model: Model) -> Finding:
    """In one dim the flux fixes ∂x δE/δu, which must be the derivative of a gradient."""
    (dim,) = model.dims
    potentials = {}
    for name, rhs in model.rhs.items():
        vector = undo_divergence(rhs, model.dims)
        if vector is None:
            return Finding(None, f"the flux of {name} has no simple form")
        # The flux is known up to a constant, which adds a multiple of 1/u to the velocity.
        inverse = single(Term.of(Jet(name), -1))
        force = vector[dim] * inverse
        found = complete_relations([obstruction(part, model.unknowns) for part in (inverse, force)])
        if not found:
            velocity = f"the velocity of {name}, {show(-force)},"
            if model.has_given(force):
                return Finding(None, f"{velocity} depends on a given field")
            return Finding(False, f"{velocity} is not the gradient of a potential")
        force = net((inverse, force), (found[0].get(0, 0.0), 1.0))
        potential = undo_divergence(force, model.dims)
        if potential is None or has_jump(potential[dim]):
            return Finding(None, f"the potential of the velocity {show(-force)} has no simple form")
        potentials[name] = potential[dim]
    if not vanishes(_asymmetry(potentials, model.unknowns)):
        shown = ", ".join(map(show, potentials.values()))
        return Finding(
            False, f"the velocity's potential, {shown}, is not the variation of an energy"
        )
    energy = undo_euler(potentials)
    if energy is None:
        return _found(model, "δE/δu = " + ", ".join(map(show, potentials.values())))
    return _found(model, f"energy = {show(energy)}")
