"""Symmetries of an equation, by substitution."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.terms import TIME, Coordinate, Jet, Sum, Term
from xpdeval.equation.variational import jumps, net, single, slope
from xpdeval.metrics.physics.symbolic.identities import complete_relations, vanishes
from xpdeval.metrics.physics.symbolic.prolongation import (
    Defect,
    Generator,
    Transformation,
    defect_along,
    defect_under,
)
from xpdeval.metrics.physics.symbolic.real_model import (
    Finding,
    Model,
    Source,
    at_fault,
    named,
    show,
    through,
)

_MOST_SIGN_CHOICES = 32
_ONE = Sum.of(1.0)


def translation(model: Model, dims: Sequence[str]) -> Finding:
    names = " and ".join(dims)
    guilty = []
    for law, dim in itertools.product(model.stated, dims):
        holding = [pair for pair in law.rhs.terms if Coordinate(dim) in set(pair[0].walk())]
        varying = Sum(tuple(holding))
        steps = any(Coordinate(dim) in set(argument.walk()) for argument in jumps(varying))
        if steps or not vanishes(slope(varying, Coordinate(dim))):
            guilty += [show(single(*pair)) for pair in holding]
    if guilty:
        where = "time" if TIME in dims else "position"
        return Finding(False, f"the law depends on {where}, through {named(guilty)}")
    return _held(model, f"no term depends on {names}")


def invariance(model: Model, transformation: Transformation) -> Finding:
    defect = defect_under(model, transformation)
    if vanishes(defect.total):
        return _held(model, f"unchanged by {transformation}")
    return _broken(model, at_fault(defect.shares, defect.total), f"the symmetry {transformation}")


def flip(model: Model, dims: Sequence[str], *, fields: bool) -> Finding:
    """Invariance when `dims` change sign, and with them all the fields or none."""
    plainly = Transformation.flipping(dims, model.variables if fields else ())
    found = invariance(model, plainly)
    if found.holds:
        return found
    for given in _subsets(model.given):
        signs = Transformation.flipping(fields=given)
        if (
            given
            and (
                other := invariance(model, Transformation({**plainly.images, **signs.images}))
            ).holds
        ):
            return other
    for some in _subsets(model.variables) if dims and not fields else ():
        if 0 < len(some) < len(model.variables):
            vector = Transformation.flipping(dims, some)
            if vanishes(defect_under(model, vector).total):
                return Finding(found.holds, f"{found.note}; but it is unchanged by {vector}")
    return found


def reversal(model: Model) -> Finding:
    """t → -t, with any of the space dims; in a system some fields may be velocities, and flip."""
    if model.has_memory:
        return Finding(False, "a fractional time derivative remembers the past and not the future")
    nearest: tuple[list[Source], Transformation] | None = None
    fields = [
        some
        for some in _subsets([*model.unknowns[::-1], *model.given])
        if not set(model.unknowns) <= set(some)
    ]
    for some, dims in itertools.product(fields, _subsets(model.dims)):
        backward = Transformation.flipping([TIME, *dims], some)
        defect = defect_under(model, backward)
        if vanishes(defect.total):
            return _held(model, f"unchanged by {backward}")
        guilty = at_fault(defect.shares, defect.total)
        if nearest is None or len(guilty) < len(nearest[0]):
            nearest = guilty, backward
    assert nearest is not None
    if 2 ** (len(model.unknowns) + len(model.given)) > _MOST_SIGN_CHOICES:
        return Finding(None, "too many fields to try every choice of their signs")
    return _broken(model, nearest[0], f"each reversal of time fails; the nearest, {nearest[1]},")


def boosts(model: Model) -> tuple[list[Generator], Generator | None]:
    """The Galilean boosts that are symmetries, and if some are wanting, the nearest miss.

    A boost may add a constant to each field, or turn the phase of a complex one along x.
    """
    fields = [*model.unknowns, *model.given]
    inner = [Generator(changes={name: _ONE}) for name in fields]
    pairs = [model.parts(name) for name in model.variables if name in model.complex]
    if len(model.unknowns) == 2 and not pairs:
        pairs = [model.unknowns]
    if any(
        isinstance(f, Jet) and f.space_order >= 2 for s in model.rhs.values() for f in s.walk()
    ) and not _nonlocal(model):
        inner += [_turning(a, b, Sum.of(Coordinate(dim))) for a, b in pairs for dim in model.dims]
    frames = [Generator(moves={dim: Sum.of(Coordinate(TIME))}) for dim in model.dims]
    generators = [*inner, *frames]
    defects = [defect_along(model, generator) for generator in generators]
    found = [w for w in complete_relations([d.total for d in defects]) if max(w) >= len(inner)]
    symmetries = [_mixed(generators, weights) for weights in found]
    if len(found) >= (len(model.dims) if _has_velocity(model) else 1):
        return symmetries, None
    wanting = [i for i in range(len(inner), len(generators)) if all(max(w) != i for w in found)]
    near = [_nearest(defects[: len(inner)], defects[index]) | {index: 1.0} for index in wanting]
    return symmetries, _mixed(generators, max(near, key=len))


def galilean(model: Model) -> Finding:
    symmetries, miss = boosts(model)
    held = "; ".join(_boost_text(boost) for boost in symmetries)
    if miss is None:
        return _held(model, held)
    if not miss.changes:
        return Finding(
            False, "no term like u*u_x lets a shift of the field make up for a moving frame"
        )
    defect = defect_along(model, miss)
    found = _broken(model, at_fault(defect.shares, defect.total), "Galilean invariance")
    return Finding(found.holds, found.note + (f"; it keeps only: {held}" if held else ""))


def _boost_text(boost: Generator) -> str:
    shifts = [change.constant for change in boost.changes.values()]
    scale = 1 / shifts[0].real if shifts and shifts[0] else 1.0
    speeds = [move.terms[0][1].real * scale for move in boost.moves.values()]
    speed = (
        f"{speeds[0]:.12g}" if len(speeds) == 1 else f"({', '.join(f'{s:.12g}' for s in speeds)})"
    )
    rules = [f"{d} → {d} + ({s:.12g})*c*t" for d, s in zip(boost.moves, speeds, strict=True)]
    rules += [
        f"{name} → {name} + ({show(change * scale)})*c" for name, change in boost.changes.items()
    ]
    order = "" if all(shifts) else " to first order in c, and so"
    text = ", ".join(rules).replace("(1)*", "")
    return f"speed {speed}: unchanged by {text}{order} for any c"


def turning(model: Model, a: str, b: str) -> tuple[Generator, Defect]:
    """The rotation of a plane that comes nearest to a symmetry, and its defect.

    Fields turn as scalars, or mix as the components of a vector if that is what it takes.
    """
    turn = Generator(moves={a: -Sum.of(Coordinate(b)), b: Sum.of(Coordinate(a))})
    defect = defect_along(model, turn)
    pairs = list(itertools.combinations([*model.unknowns, *model.given], 2))
    if not pairs or vanishes(defect.total):
        return turn, defect
    mixing = [_turning(first, second, _ONE) for first, second in pairs]
    defects = [defect_along(model, each) for each in mixing]
    found = complete_relations([*(each.total for each in defects), defect.total])
    if found and len(pairs) in found[-1]:
        weights = found[-1]
    else:
        weights = {i: float(round(w)) for i, w in _nearest(defects, defect).items() if round(w)}
    mixed = _mixed([*mixing, turn], weights | {len(pairs): 1.0})
    return mixed, defect_along(model, mixed)


def rotation(model: Model) -> Finding:
    if len(model.dims) < 2:
        return Finding(None, "a rotation needs two space dims or more")
    vector: list[str] = []
    for a, b in itertools.pairwise(model.dims):
        turn, defect = turning(model, a, b)
        if not vanishes(defect.total):
            guilty = at_fault(defect.shares, defect.total)
            return _broken(model, guilty, f"symmetry under rotation of ({a}, {b})")
        vector += turn.changes
    components = f", with ({named(vector)}) turning as a vector" if vector else ""
    return _held(model, f"unchanged by every rotation of ({', '.join(model.dims)}){components}")


def _held(model: Model, note: str) -> Finding:
    carried = f", if the given {named(model.given)} is transformed too" if model.given else ""
    return Finding(True, note + carried)


def _broken(model: Model, guilty: Sequence[Source], what: str) -> Finding:
    if guilty and all(any(model.has_given(add) for add in s.adds.values()) for s in guilty):
        return Finding(None, f"it depends on the given field in {through(guilty)}")
    return Finding(False, f"{what} is broken by {through(guilty) or 'the time derivative'}")


def _subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    sizes = range(len(names) + 1)
    every = (some for size in sizes for some in itertools.combinations(names, size))
    return itertools.islice(every, _MOST_SIGN_CHOICES)


def _nonlocal(model: Model) -> bool:
    return model.has_memory or any(is_nonlocal(rhs) for rhs in model.rhs.values())


def _turning(a: str, b: str, angle: Sum) -> Generator:
    return Generator(changes={a: -angle * Sum.of(Jet(b)), b: angle * Sum.of(Jet(a))})


def _mixed(generators: Sequence[Generator], weights: dict[int, float]) -> Generator:
    moves: dict[str, Sum] = {}
    changes: dict[str, Sum] = {}
    for index, weight in sorted(weights.items()):
        for total, part in ((moves, generators[index].moves), (changes, generators[index].changes)):
            for name, rate in part.items():
                total[name] = net((total.get(name, Sum()), rate), (1.0, weight))
    return Generator(moves, changes)


def _nearest(helpers: Sequence[Defect], target: Defect) -> dict[int, float]:
    """The weights with which the helpers cancel the most terms of the target."""
    wanted = target.total.coefficients
    weights = {}
    for index, helper in enumerate(helpers):
        ratios = [-(wanted[t] / c).real for t, c in helper.total.terms if t in wanted]
        if ratios:
            weights[index] = float(np.sort(ratios)[len(ratios) // 2])
    return weights


def _has_velocity(model: Model) -> bool:
    """Whether each dim has a field of its own that advects itself, as in (u·∇)u."""
    carriers = [
        {
            name
            for name, rhs in model.rhs.items()
            if Term.from_powers({Jet(name): 1, Jet(name, ((dim, 1),)): 1}) in rhs.coefficients
        }
        for dim in model.dims
    ]
    return any(len(set(choice)) == len(choice) for choice in itertools.product(*carriers))
