"""Symmetries of an equation: discrete ones by substitution, continuous ones by Lie's criterion."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from statistics import median_high

from xpdeval.equation.budget import Undecided
from xpdeval.equation.leaves import integrals_in, is_nonlocal
from xpdeval.equation.terms import TIME, Coordinate, Integral, Jet, Sum, Term, inside
from xpdeval.equation.variational import jumps, net, single, slope
from xpdeval.metrics.physics.symbolic.identities import complete_relations, vanishes
from xpdeval.metrics.physics.symbolic.prolongation import (
    Transformation,
    as_rules,
    completed,
    defect_along,
    defect_under,
    flipping,
)
from xpdeval.metrics.physics.symbolic.real_model import (
    Finding,
    RealModel,
    Shares,
    at_fault,
    holds_coordinate,
    named,
    not_for,
    show,
)

_MOST_SIGN_CHOICES = 32


def _held(model: RealModel, note: str) -> Finding:
    carried = f", if the given {named(model.given)} is transformed too" if model.given else ""
    carried += f", with {named(model.multipliers)} changed to suit" * bool(model.multipliers)
    return Finding(True, note + carried)


def _broken(model: RealModel, defect: Shares, what: str) -> Finding:
    guilty = at_fault(defect)
    if changed := [label for label in model.solving if label in guilty]:
        return Finding(None, f"{what} changes {changed[0]}, so it needs another {model.solved[0]}")
    return model.refuted(guilty, f"{what} is broken by {named(guilty) or 'the time derivative'}")


def _subsets(names: Sequence[str]) -> list[tuple[str, ...]]:
    every = (some for n in range(len(names) + 1) for some in itertools.combinations(names, n))
    return list(itertools.islice(every, _MOST_SIGN_CHOICES))


def _only_in_kernels(expression: Sum, dim: str) -> bool:
    """Whether the coordinate stands only in convolutions, where it is a displacement."""
    factors = (factor for term, _ in expression.terms for factor, _ in term.factors)
    return all(
        isinstance(f, Integral)
        or (f != Coordinate(dim) and _only_in_kernels(inside(f) or Sum(), dim))
        for f in factors
    )


def translation(model: RealModel, dims: Sequence[str]) -> Finding:
    guilty = []
    for law, dim in itertools.product(model.stated, dims):
        not_for(f for f in integrals_in(law.rhs) if holds_coordinate(f.integrand, dim))
        varying = Sum(tuple(pair for pair in law.rhs.terms if holds_coordinate(pair[0], dim)))
        steps = any(holds_coordinate(argument, dim) for argument in jumps(varying))
        steps = steps and not _only_in_kernels(varying, dim)
        if steps or not vanishes(slope(varying, Coordinate(dim))):
            guilty += [show(single(*pair)) for pair in varying.terms]
    shifts = (net(defect_along(model, {dim: Sum.of(1.0)}).values()) for dim in dims)
    if guilty and model.constraints and all(map(vanishes, shifts)):
        return _held(model, f"under the constraints, {named(guilty)} has no effect")
    if guilty:
        place = "time" if TIME in dims else "position"
        return Finding(False, f"the law depends on {place}, through {named(guilty)}")
    return _held(model, f"no term depends on {' and '.join(dims)}")


def invariance(model: RealModel, transformation: Transformation) -> Finding:
    transformation = completed(model, transformation)
    defect = defect_under(model, transformation)
    if vanishes(net(defect.values())):
        return _held(model, f"unchanged by {as_rules(transformation)}")
    return _broken(model, defect, f"the symmetry {as_rules(transformation)}")


def flip(model: RealModel, dims: Sequence[str], *, fields: bool) -> Finding:
    """Invariance when `dims` change sign, and with them all the fields or none."""
    flipped = model.variables if fields else ()
    tried = (invariance(model, flipping(dims, flipped + given)) for given in _subsets(model.given))
    if (found := next(tried)).holds:
        return found
    if other := next((finding for finding in tried if finding.holds), None):
        return other
    for some in _subsets(model.variables)[1:-1] if not fields else ():
        if invariance(model, vector := flipping(dims, some)).holds:
            return Finding(found.holds, f"{found.note}; but it is unchanged by {as_rules(vector)}")
    return found


def reversal(model: RealModel) -> Finding:
    """t → -t, with any of the space dims; in a system some fields may be velocities, and flip."""
    if model.has_memory:
        return Finding(False, "a fractional time derivative remembers the past and not the future")
    fields, defects = [*model.unknowns[::-1], *model.given], {}
    for some, dims in itertools.product(_subsets(fields), _subsets(model.dims)):
        if not set(model.unknowns) <= set(some):
            rules = as_rules(backward := completed(model, flipping([TIME, *dims], some)))
            defects[rules] = defect_under(model, backward)
            if vanishes(net(defects[rules].values())):
                return _held(model, f"unchanged by {rules}")
    if 2 ** len(fields) > _MOST_SIGN_CHOICES:
        return Finding(None, "too many fields to try every choice of their signs")
    # One that changes a determined field's constraint leaves the question open.
    open_ = [rules for rules in defects if any(defects[rules][c].terms for c in model.solving)]
    rules = min(open_ or defects, key=lambda r: ("" not in defects[r], len(at_fault(defects[r]))))
    return _broken(model, defects[rules], f"each reversal of time fails; the nearest, {rules},")


def _completions(
    model: RealModel, inner: Sequence[Transformation], outer: Sequence[Transformation]
) -> Iterator[tuple[dict[int, float], bool]]:
    """For each outer generator, the weights of all that make it a symmetry, and whether they do.

    Where none do, they are those under which the inner ones cancel the most terms of its defect.
    """
    defects = [net(defect_along(model, generator).values()) for generator in (*inner, *outer)]
    exact = {max(weights): weights for weights in complete_relations(defects)}
    for index in range(len(inner), len(defects)):
        wanted, nearest = defects[index].coefficients, {index: 1.0}
        for helper, defect in enumerate(defects[: len(inner)]):
            if ratios := [-(wanted[t] / c).real for t, c in defect.terms if t in wanted]:
                nearest[helper] = median_high(ratios)
        yield exact.get(index, nearest), index in exact


def _mixed(generators: Sequence[Transformation], weights: Mapping[int, float]) -> Transformation:
    total: dict[str, Sum] = {}
    for index in sorted(filter(weights.get, weights)):
        for name, rate in generators[index].items():
            total[name] = net((total.get(name, Sum()), rate), (1.0, weights[index]))
    return total


def _mixing(a: str, b: str, angle: Sum) -> Transformation:
    """The generator that turns two fields into each other."""
    return {a: -angle * Sum.of(Jet(b)), b: angle * Sum.of(Jet(a))}


def boosts(model: RealModel) -> tuple[list[Transformation], Transformation | None]:
    """The generators of Galilean boosts that hold, and if some are wanting, the nearest miss.

    A boost may add a constant to each field, or turn the phase of a complex one along x.
    """
    if model.solved != model.screened:
        raise Undecided(
            f"a moving frame may need a uniform gradient of {named(model.solved)}, which a "
            "periodic box does not hold: state the law for the velocity"
        )
    inner: list[Transformation] = [{name: Sum.of(1.0)} for name in model.parts(*model.fields)]
    pairs = [model.parts(name) for name in model.variables if name in model.complex]
    pairs = pairs or [model.unknowns] * (len(model.unknowns) == 2)
    local = not model.has_memory and not any(map(is_nonlocal, model.rhs.values()))
    if local and any(jet.space_order >= 2 for rhs in model.rhs.values() for jet in rhs.jets):
        inner += [_mixing(a, b, Sum.of(Coordinate(dim))) for a, b in pairs for dim in model.dims]
    frames = [{dim: Sum.of(Coordinate(TIME))} for dim in model.dims]
    found = list(_completions(model, inner, frames))
    held = [_mixed([*inner, *frames], weights) for weights, holds in found if holds]
    if len(held) >= (len(model.dims) if _has_velocity(model) else 1):
        return held, None
    return held, _mixed([*inner, *frames], max((w for w, holds in found if not holds), key=len))


def _has_velocity(model: RealModel) -> bool:
    """Whether each dim has a field of its own that advects itself, as in (u·∇)u."""

    def advects(name: str, dim: str) -> bool:
        return Term.of(Jet(name)) * Term.of(Jet(name, ((dim, 1),))) in model.rhs[name].coefficients

    choices = itertools.permutations(model.unknowns, len(model.dims))
    return any(all(map(advects, names, model.dims)) for names in choices)


def galilean(model: RealModel) -> Finding:
    symmetries, miss = boosts(model)
    held = "; ".join(_boost_text(boost, model.dims) for boost in symmetries)
    if miss is None:
        return _held(model, held)
    if miss.keys() <= set(model.dims):
        note = "no term like u*u_x lets a shift of the field make up for a moving frame"
        return Finding(False, note)
    found = _broken(model, defect_along(model, miss), "Galilean invariance")
    return Finding(found.holds, found.note + (held and f"; it keeps only: {held}"))


def _boost_text(boost: Transformation, dims: Sequence[str]) -> str:
    changes = {name: rate for name, rate in boost.items() if name not in dims}
    shifts = [change.constant for change in changes.values()]
    scale = 1 / shifts[0].real if shifts and shifts[0] else 1.0
    speeds = {d: f"{boost[d].terms[0][1].real * scale:.12g}" for d in dims if d in boost}
    rules = [f"{dim} → {dim} + ({speed})*c*t" for dim, speed in speeds.items()]
    rules += [f"{name} → {name} + ({show(change * scale)})*c" for name, change in changes.items()]
    speed = ("({})" if len(speeds) > 1 else "{}").format(", ".join(speeds.values()))
    order = "" if all(shifts) else " to first order in c, and so"
    return f"speed {speed}: unchanged by {', '.join(rules).replace('(1)*', '')}{order} for any c"


def turning(model: RealModel, a: str, b: str) -> tuple[Transformation, bool]:
    """The generator that turns a plane and comes nearest to a symmetry, and whether it is one.

    Fields turn as scalars, or mix as the components of a vector if that is what it takes.
    """
    turn = {a: -Sum.of(Coordinate(b)), b: Sum.of(Coordinate(a))}
    fields = [name for name in model.fields if name not in model.multipliers]
    pairs = itertools.combinations(model.parts(*fields), 2)
    mixing = [_mixing(first, second, Sum.of(1.0)) for first, second in pairs]
    if (holds := vanishes(net(defect_along(model, turn).values()))) or not mixing:
        return turn, holds
    weights, holds = next(_completions(model, mixing, [turn]))
    return _mixed([*mixing, turn], {i: w if holds else round(w) for i, w in weights.items()}), holds


def rotation(model: RealModel) -> Finding:
    if len(model.dims) < 2:
        return Finding(None, "a rotation needs two space dims or more")
    vector = []
    for a, b in itertools.pairwise(model.dims):
        turn, holds = turning(model, a, b)
        if not holds:
            what = f"symmetry under rotation of ({a}, {b})"
            return _broken(model, defect_along(model, turn), what)
        vector += [name for name in turn if name not in (a, b)]
    components = f", with ({named(vector)}) turning as a vector" if vector else ""
    return _held(model, f"unchanged by every rotation of ({', '.join(model.dims)}){components}")
