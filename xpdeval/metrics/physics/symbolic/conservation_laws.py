"""Conservation laws: ∫ρ is constant if ρ_t is a divergence, which the Euler operator decides."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from xpdeval.equation.algebra import call, substitute
from xpdeval.equation.budget import Undecided
from xpdeval.equation.errors import EquationError
from xpdeval.equation.flux import undo_divergence
from xpdeval.equation.leaves import dims_of, integrals_in, is_nonlocal
from xpdeval.equation.signs import never_negative
from xpdeval.equation.terms import (
    TIME,
    Call,
    Coordinate,
    Factor,
    Integral,
    Jet,
    Leaf,
    Sum,
    Term,
    inside,
)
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
    single,
    slope,
)
from xpdeval.metrics.physics.symbolic.counterexamples import counterexample
from xpdeval.metrics.physics.symbolic.identities import vanishes
from xpdeval.metrics.physics.symbolic.quadratic_forms import hermitian_symbols, is_plain, of_degree
from xpdeval.metrics.physics.symbolic.real_model import (
    Finding,
    RealModel,
    Shares,
    at_fault,
    holds_coordinate,
    named,
    not_for,
    show,
    through,
    where,
)
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.pointwise import evaluate_sum, evaluate_term

# The ends of an axis may have been stored in single precision.
_PRECISION = 1e-6


def power_sum(fields: Iterable[str], power: int = 1) -> Sum:
    """The density of the fields' mass or, with the power 2, of their squared L2 norm."""
    return net(single(Term.of(Jet(name), power)) for name in fields)


def rate_of(model: RealModel, density: Sum) -> Shares:
    """The integrand of d/dt ∫density, up to a divergence."""
    density = model.on_solutions(density)
    if model.has_memory and (density.degree != 1 or not all(map(is_plain, density.coefficients))):
        raise Undecided("a fractional time derivative has no chain rule, so no energy balance")
    if any(has_kink(term) and has_gradient(term) for term in density.coefficients):
        raise Undecided("a density with a kink in its derivatives has no classical rate")
    own, multipliers = [slope(density, Coordinate(TIME))], dict.fromkeys(model.unknowns, Sum())
    for state in ordered({base(jet) for jet in density.jets}):
        gradient, following = euler(density, state), state.differentiated(TIME)
        name, lhs = state.field, model.lhs.get(state.field)
        if lhs is None or (isinstance(lhs, Jet) and lhs != following):
            own.append(product(gradient, Sum.of(following)))
        elif model.is_implicit(model.rhs[name]):
            # Beside u_xxt, the energy u^2 + u_x^2 goes with the multiplier 2*u.
            own.append(product(where(gradient, has_gradient), Sum.of(lhs)))
            multipliers[name] = gradient - where(gradient, has_gradient)
        else:
            multipliers[name] = gradient
    shares = model.shares(lambda name, part: _without_means(product(multipliers[name], part)))
    return {"": net(own)} | shares


def _without_means(rate: Sum) -> Sum:
    """A local rate with the same integral, since that of mean(f) is that of f."""
    parts = []
    for term, value in rate.terms:
        factor = single(term).lone_factor
        if isinstance(factor, Integral) and factor.function == "mean":
            term = factor.integrand
        parts.append(single(term, value))
    not_for(integrals_in(*parts))
    return net(parts) if integrals_in(rate) else rate


def has_gradient(term: Term | Sum) -> bool:
    return any(jet.space_order for jet in term.jets)


def explicit_part(model: RealModel, rate: Sum) -> Sum | None:
    """The rate without its terms in u_xxt and the like; None unless they form a divergence."""
    implicit = where(rate, model.is_implicit)
    return rate - implicit if vanishes(obstruction(implicit)) else None


def local_part(rate: Sum, dims: Sequence[str]) -> Sum:
    """The rate without fractional terms that integrate to zero on a periodic domain."""
    linear, square = (of_degree(where(rate, is_nonlocal), degree) for degree in (1, 2))
    return rate - linear - (Sum() if any(hermitian_symbols(square, dims)) else square)


def conservation(
    model: RealModel, density: Sum, grid: Grid | None = None, shares: Shares | None = None
) -> Finding:
    """Whether ∫density is constant on a periodic domain, or but for what crosses the boundary."""
    shares = shares or rate_of(model, density)
    rate = net(shares.values())
    explicit = explicit_part(model, rate)
    local = None if explicit is None else local_part(explicit, model.dims)
    if local is not None and not is_nonlocal(local):
        if not vanishes(remainder := obstruction(local, model.unknowns)):
            return _with_source(model, shares, remainder)
        # The Euler operator passes u*abs(u_x), whose source sits at the kinks.
        moving = where(local, lambda term: term.jets)
        if not has_kink(moving) or continuous_flux(moving, model.dims):
            # It is blind as well to what does not hold the fields, such as a constant forcing.
            if forced := _forced(model, shares, _at_rest(model, local), grid):
                return forced
            if model.integrals:
                note = "each mean integrates as what it holds, and the rate is then a divergence"
                return Finding(True, note)
            if local != explicit:
                note = "the fractional terms integrate to zero, and the rest is a divergence"
                return Finding(True, note)
            exact = model.on_solutions(derive(density, TIME)) if has_gradient(density) else rate
            flux = _flux_text(exact, model)
            return Finding(True, flux or "the rate is a divergence, by the Euler operator")
    if found := counterexample(model, rate, shares, either_sign=True):
        return Finding(False, f"it changes{found}")
    return Finding(None, "no flux was found, and no state in which the integral changes")


def second_order_mass(model: RealModel, fields: Sequence[str], grid: Grid | None) -> Finding:
    """With u_tt on the left, the integral of u drifts at whatever rate it is given at the start."""
    speeds = derive(power_sum(fields), TIME)
    if model.constraints:
        return Finding(None, "under constraints, this proof takes laws of first order in time")
    rate = net(rate_of(model, speeds).values())
    local = local_part(where(rate, lambda term: term not in speeds.coefficients), model.dims)
    if len(fields) > 1 or is_nonlocal(local) or is_divergence(model, local):
        note = f"it depends on the start: the mass stays constant only if ∫{show(speeds)} = 0 there"
        return Finding(None, note)
    found = conservation(model, speeds, grid)
    holds = False if found.holds is False else None
    return Finding(holds, f"for its rate ∫{show(speeds)}: {found.note}")


def is_divergence(model: RealModel, rate: Sum) -> bool:
    """For a local rate with no kink."""
    return vanishes(obstruction(rate)) and vanishes(_at_rest(model, rate))


def continuous_flux(divergence: Sum, dims: Sequence[str]) -> dict[str, Sum] | None:
    flux = undo_divergence(divergence, dims)
    return None if flux is None or any(map(has_jump, flux.values())) else flux


def _flux_text(rate: Sum, model: RealModel) -> str:
    parts = ", ".join(map(show, (undo_divergence(-rate, model.dims) or {}).values()))
    return parts and (f"flux = ({parts})" if len(model.dims) > 1 else f"flux = {parts}")


def _with_source(model: RealModel, shares: Shares, remainder: Sum) -> Finding:
    local = {name: local_part(share, model.dims) for name, share in shares.items()}
    images = {n: obstruction(s, model.unknowns) for n, s in local.items() if not is_nonlocal(s)}
    guilty = at_fault(images, remainder)
    # Given fields could cancel the remainder if one multiplies each of its powers of the unknowns.
    own = {
        term: tuple(pair for pair in term.factors if not model.has_given(Term((pair,))))
        for term in remainder.coefficients
    }
    if set(own.values()) <= {powers for term, powers in own.items() if model.has_given(term)}:
        return Finding(None, f"it depends on the given field in {named(guilty)}")
    forcings = [n for n, share in shares.items() if n and any(not t.jets for t, _ in share.terms)]
    guilty = list(dict.fromkeys(guilty + forcings))
    note = f"source = {show(net(shares[name] for name in guilty or shares))}"
    if any(show(shares[name]) != name for name in guilty):
        note = f"it changes{through(guilty)}"
    rest = net(share for name, share in shares.items() if guilty and name not in guilty)
    if rest.terms and not is_nonlocal(rest) and vanishes(obstruction(rest)):
        flux = _flux_text(rest, model)
        note += "; the other terms are a divergence" + (flux and f", with {flux}")
    return Finding(False, note)


def _at_rest(model: RealModel, rate: Sum) -> Sum:
    """The rate in a uniform state, which differs from it by a divergence if Euler's test passed."""

    def uniform(level: float, leaf: Leaf) -> Sum:
        if isinstance(leaf, Jet) and leaf.field in model.unknowns:
            return Sum.of(0.0 if leaf.orders else level)
        return Sum.of(leaf)

    for level in (0.0, 0.5, 2.0):
        with suppress(EquationError):
            return substitute(rate, partial(uniform, level))
        moving = where(rate, lambda term: term.jets)
        if undo_divergence(moving, model.dims) is not None:
            return rate - moving
    raise Undecided("the equation is singular in every uniform state")


def _forced(model: RealModel, shares: Shares, forcing: Sum, grid: Grid | None) -> Finding | None:
    """What a forcing does to the integral; None if it is zero, or a divergence of given fields."""
    if vanishes(forcing):
        return None
    source = f"source = {show(forcing)}"
    source += f", from {named(at_fault(shares, forcing))}" * (len(model.stated) > 1)
    if forcing.jets:
        if vanishes(obstruction(forcing)) and all(term.jets for term in forcing.coefficients):
            return None
        return Finding(None, f"{source}, whose integral depends on the given field")
    one_signed = never_negative(forcing) or never_negative(-forcing)
    if one_signed or not holds_coordinate(forcing, *model.dims):
        return Finding(False, source)
    if grid is None:
        return Finding(None, f"{source}, whose integral depends on the domain: pass data=")
    with np.errstate(all="ignore"):
        if (share := _net_share(forcing, grid)) > 1e-3:
            return Finding(False, f"{source}, which does not integrate to zero on this domain")
        left = where(_as_waves(forcing), lambda term: not _integrates_to_zero(single(term), grid))
        if share < _PRECISION and _integrates_to_zero(left, grid):
            return Finding(True, f"the forcing {show(forcing)} integrates to zero on this domain")
    return Finding(None, f"{source}, whose integral on this domain is small but not proved zero")


def _net_share(forcing: Sum, grid: Grid) -> float:
    """The integral as a share of that of the magnitude, by Gauss quadrature at a few times."""
    nodes, weights = np.polynomial.legendre.leggauss({1: 256, 2: 96}.get(len(grid.axes), 40))
    lines = (axis.bounds[0] + axis.length * (nodes + 1) / 2 for axis in grid.axes)
    points = np.ix_(np.array([0.0, 0.37, 1.9, 11.3]), *lines)
    known = dict(zip(map(Coordinate, (TIME, *grid.names)), points, strict=True))
    values = evaluate_sum(forcing, known.get) * math.prod(np.ix_(*[weights] * len(grid.axes)))
    return np.max(abs(values.sum(grid.array_axes)) / (abs(values).sum(grid.array_axes) + 1e-300))


def _as_waves(forcing: Sum) -> Sum:
    """With each product of sines and cosines written as a sum of them."""
    parts = []
    for term, value in forcing.terms:
        whole = [f for f, n in term.factors if isinstance(n, int) for _ in range(n)]
        waves = [f for f in whole if isinstance(f, Call) and f.function in ("sin", "cos")]
        if len(waves) < 2:
            parts.append(single(term, value))
            continue
        second, first = sorted(waves[:2], key=lambda wave: wave.function)
        name = "cos" if first.function == second.function else "sin"
        ahead, behind = (call(name, first.argument + second.argument * sign) for sign in (1, -1))
        pair = behind - ahead if second.function == "sin" else behind + ahead
        rest = single(term * Term.of(first, -1) * Term.of(second, -1), value / 2)
        parts.append(_as_waves(product(rest, pair)))
    return net(parts)


def _integrates_to_zero(forcing: Sum, grid: Grid) -> bool:
    """Whether it is proved to at all times, by a primitive that is the same at opposite ends."""
    for axis in grid.axes:
        primitive = continuous_flux(forcing, [axis.name])
        if primitive and _same_at_both_ends(primitive[axis.name], axis):
            return True
    return False


def _same_at_both_ends(primitive: Sum, axis: Axis) -> bool:
    changes, sizes = [], []
    for term, value in primitive.terms:
        along = Term(tuple(p for p in term.factors if axis.name in dims_of(Term((p,)))))
        if all(_is_periodic(factor, axis) for factor, _ in along.factors):
            continue
        values = value * evaluate_term(along, lambda _: np.linspace(*axis.bounds, 65))
        if dims_of(along) != {axis.name} or not np.isfinite(values).all():
            return False
        others = Term(tuple(pair for pair in term.factors if pair not in along.factors))
        changes.append(single(others, values[-1] - values[0]))
        sizes.append(single(others, np.abs(values).max()))
    size = net(sizes).coefficients
    return all(abs(change) <= _PRECISION * abs(size[t]) for t, change in net(changes).terms)


def _is_periodic(factor: Factor, axis: Axis) -> bool:
    if isinstance(factor, Call) and factor.function in ("sin", "cos"):
        wavenumber = slope(factor.argument, Coordinate(axis.name)).constant
        if wavenumber is not None:
            turns = wavenumber.real * axis.length / (2 * math.pi)
            return math.isclose(turns, round(turns), rel_tol=_PRECISION)
    inner = (f for term, _ in (inside(factor) or Sum()).terms for f, _ in term.factors)
    return factor != Coordinate(axis.name) and all(_is_periodic(f, axis) for f in inner)
