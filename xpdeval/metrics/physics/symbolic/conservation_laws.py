"""The rate of change of an integral, term by term, and whether it is a divergence."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from xpdeval.equation.algebra import substitute
from xpdeval.equation.budget import Undecided
from xpdeval.equation.errors import EquationError
from xpdeval.equation.flux import undo_divergence
from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.signs import never_negative
from xpdeval.equation.terms import TIME, Coordinate, Jet, Leaf, Sum, Term
from xpdeval.equation.variational import (
    base,
    derive,
    euler,
    has_jump,
    has_kink,
    net,
    obstruction,
    ordered,
    product,
    slope,
)
from xpdeval.metrics.physics.symbolic.counterexamples import find_witness
from xpdeval.metrics.physics.symbolic.forcing import integrates_to_zero, net_share
from xpdeval.metrics.physics.symbolic.identities import vanishes
from xpdeval.metrics.physics.symbolic.quadratic_forms import Quadratic, is_plain
from xpdeval.metrics.physics.symbolic.real_model import (
    Finding,
    Model,
    Source,
    at_fault,
    show,
    through,
)
from xpdeval.numerics.grid import Grid


@dataclass(frozen=True, eq=False)
class Rate:
    """The integrand of d/dt ∫density, up to a divergence, and the share that each term adds."""

    total: Sum
    shares: Mapping[Source, Sum]


def mass_density(*fields: str) -> Sum:
    return net(Sum.of(Jet(name)) for name in fields)


def l2_density(model: Model, *fields: str) -> Sum:
    return net(Sum.of(Term.of(Jet(name), 2)) for name in model.parts(*fields))


def rate_of(model: Model, density: Sum) -> Rate:
    density = model.on_solutions(density)
    if model.has_memory and (density.degree != 1 or not all(map(is_plain, density.coefficients))):
        raise Undecided("a fractional time derivative has no chain rule, so no energy balance")
    if any(has_kink(t) and any(j.space_order for j in t.jets) for t, _ in density.terms):
        raise Undecided("a density with a kink in its derivatives has no classical rate")
    own = [slope(density, Coordinate(TIME))]
    multipliers = {}
    for state in ordered({base(jet) for jet in density.jets}):
        gradient, following = euler(density, state), state.differentiated(TIME)
        lhs = model.lhs.get(state.field)
        if lhs is None or (isinstance(lhs, Jet) and lhs != following):
            own.append(product(gradient, Sum.of(following)))
            continue
        multipliers[state.field] = gradient
        if model.is_implicit(model.rhs[state.field]):
            # Beside u_xxt, the energy u^2 + u_x^2 goes with the multiplier 2*u.
            underived = (p for p in gradient.terms if not any(j.space_order for j in p[0].jets))
            multipliers[state.field] = Sum(tuple(underived))
            own.append(product(gradient - multipliers[state.field], Sum.of(lhs)))
    shares = {
        source: net(
            product(multipliers[n], add) for n, add in source.adds.items() if n in multipliers
        )
        for source in model.sources
    }
    return Rate(net([*own, *shares.values()]), shares)


def explicit_part(model: Model, rate: Sum) -> Sum | None:
    """The rate without its terms in u_xxt and the like; None unless they form a divergence."""
    implicit = Sum(tuple(pair for pair in rate.terms if model.is_implicit(Sum((pair,)))))
    return rate - implicit if vanishes(obstruction(implicit)) else None


def local_part(rate: Sum, dims: tuple[str, ...]) -> Sum:
    """The rate without fractional terms that integrate to zero on a periodic domain."""
    spatial = [p for p in rate.terms if is_nonlocal(p[0]) and is_plain(p[0])]
    linear = Sum(tuple(pair for pair in spatial if pair[0].degree == 1))
    square = Sum(tuple(pair for pair in spatial if pair[0].degree == 2))
    return rate - linear - (square if square.terms and Quadratic(square, dims).is_zero() else Sum())


def conservation(model: Model, density: Sum, grid: Grid | None = None) -> Finding:
    """Whether ∫density is constant on a periodic domain, or but for what crosses the boundary."""
    rate = rate_of(model, density)
    explicit = explicit_part(model, rate.total)
    local = None if explicit is None else local_part(explicit, model.dims)
    if local is None or is_nonlocal(local):
        return _by_witness(model, rate)
    remainder = obstruction(local, model.unknowns)
    if not vanishes(remainder):
        return _with_source(model, rate, remainder)
    # The Euler operator passes u*abs(u_x), whose source sits at the kinks.
    if has_kink(Sum(tuple(p for p in local.terms if p[0].jets))) and not _smooth_flux(local, model):
        return _by_witness(model, rate)
    # It is blind as well to what does not hold the fields, such as a constant forcing.
    forcing = _at_rest(model, local)
    if not vanishes(forcing):
        forced = _forced(model, rate, forcing, grid)
        if forced is not None:
            return forced
    if local != explicit:
        return Finding(True, "the fractional terms integrate to zero, and the rest is a divergence")
    exact = rate.total
    if any(jet.space_order for jet in density.jets):
        exact = model.on_solutions(derive(density, TIME))
    flux = _flux_text(exact, model)
    return Finding(True, flux or "the rate is a divergence, by the Euler operator")


def second_order_mass(model: Model, fields: tuple[str, ...], grid: Grid | None) -> Finding:
    """With u_tt on the left, the integral of u drifts at whatever rate it is given at the start."""
    speeds = net(Sum.of(Jet(name, ((TIME, 1),))) for name in fields)
    rate = rate_of(model, speeds).total
    undamped = Sum(tuple(p for p in rate.terms if Sum.of(p[0]).lone_factor not in speeds.jets))
    local = local_part(undamped, model.dims)
    if (
        len(fields) > 1
        or is_nonlocal(local)
        or (vanishes(obstruction(local)) and vanishes(_at_rest(model, local)))
    ):
        return Finding(
            None,
            f"it depends on the start: the mass stays constant only if ∫{show(speeds)} = 0 there",
        )
    found = conservation(model, speeds, grid)
    return Finding(
        False if found.holds is False else None, f"for its rate ∫{show(speeds)}: {found.note}"
    )


def _by_witness(model: Model, rate: Rate) -> Finding:
    witness = find_witness(model, rate.total, rate.shares, either_sign=True)
    if witness is None:
        return Finding(None, "no flux was found, and no state in which the integral changes")
    cause = f" through {through(witness.guilty)}" if witness.guilty else ""
    return Finding(False, f"it changes{cause}, from {witness.state}")


def _smooth_flux(rate: Sum, model: Model) -> bool:
    flux = undo_divergence(Sum(tuple(p for p in rate.terms if p[0].jets)), model.dims)
    return flux is not None and not any(has_jump(part) for part in flux.values())


def _with_source(model: Model, rate: Rate, remainder: Sum) -> Finding:
    images = {
        source: obstruction(local_part(share, model.dims), model.unknowns)
        for source, share in rate.shares.items()
        if not is_nonlocal(local_part(share, model.dims))
    }
    guilty = at_fault(images, remainder)
    if _given_could_cancel(model, remainder):
        return Finding(None, f"it depends on the given field in {through(guilty)}")
    guilty += [
        s
        for s, share in rate.shares.items()
        if s not in guilty and any(not t.jets for t, _ in share.terms)
    ]
    source = net(rate.shares[s] for s in guilty) if guilty else rate.total
    note = f"source = {show(source)}"
    if guilty and [show(rate.shares[s]) for s in guilty] != [s.label for s in guilty]:
        note = f"it changes through {through(guilty)}"
    rest = net((rate.total, source), (1.0, -1.0))
    if rest.terms and not is_nonlocal(rest) and vanishes(obstruction(rest)):
        note += f"; the other terms are a divergence{_beside(_flux_text(rest, model))}"
    return Finding(False, note)


def _beside(text: str | None) -> str:
    return f", with {text}" if text else ""


def _given_could_cancel(model: Model, remainder: Sum) -> bool:
    """Whether each power of the unknowns in the remainder has a given field among its factors."""
    with_given: dict[Term, bool] = {}
    for term, _ in remainder.terms:
        own = tuple(p for p in term.factors if not model.has_given(Sum.of(p[0])))
        with_given[Term(own)] = with_given.get(Term(own), False) or own != term.factors
    return all(with_given.values())


def _at_rest(model: Model, rate: Sum) -> Sum:
    """The rate in a uniform state, which differs from it by a divergence if Euler's test passed."""

    def uniform(level: float, leaf: Leaf) -> Sum:
        if isinstance(leaf, Jet) and leaf.field in model.unknowns:
            return Sum.of(0.0 if leaf.orders else level)
        return Sum.of(leaf)

    with suppress(EquationError):
        return substitute(rate, partial(uniform, 0.0))
    free = Sum(tuple(pair for pair in rate.terms if not pair[0].jets))
    if undo_divergence(rate - free, model.dims) is not None:
        return free
    for level in (0.5, 2.0):
        with suppress(EquationError):
            return substitute(rate, partial(uniform, level))
    raise Undecided("the equation is singular in every uniform state")


def _forced(model: Model, rate: Rate, forcing: Sum, grid: Grid | None) -> Finding | None:
    """What a forcing does to the integral; None if it is the divergence of given fields."""
    guilty = [
        s
        for s, share in rate.shares.items()
        if any(t in forcing.coefficients for t, _ in share.terms)
    ]
    source = f"source = {show(forcing)}" + (
        f", from {through(guilty)}" if len(model.stated) > 1 else ""
    )
    if forcing.jets:
        if vanishes(obstruction(forcing)) and all(term.jets for term, _ in forcing.terms):
            return None
        return Finding(None, f"{source}, whose integral depends on the given field")
    in_space = any(Coordinate(dim) in set(forcing.walk()) for dim in model.dims)
    if not in_space or never_negative(forcing) or never_negative(-forcing):
        return Finding(False, source)
    if grid is None:
        return Finding(None, f"{source}, whose integral depends on the domain: pass data=")
    share = net_share(forcing, grid)
    if share < 1e-6 and integrates_to_zero(forcing, grid):
        return Finding(True, f"the forcing {show(forcing)} integrates to zero on this domain")
    if share > 1e-3:
        return Finding(False, f"{source}, which does not integrate to zero on this domain")
    return Finding(None, f"{source}, whose integral on this domain is small but not proved zero")


def _flux_text(rate: Sum, model: Model) -> str | None:
    flux = undo_divergence(-rate, model.dims)
    if flux is None:
        return None
    parts = [show(part) for part in flux.values()]
    return f"flux = {parts[0]}" if len(parts) == 1 else f"flux = ({', '.join(parts)})"
