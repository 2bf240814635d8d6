"""Metrics that size a broken symmetry, or an arrow of time, by running the equation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.algebra import call, substitute
from xpdeval.equation.budget import Undecided, work_budget
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import TIME, Coordinate, Jet, Leaf, Sum
from xpdeval.equation.variational import derive, net
from xpdeval.metrics.physics.periodic_box import (
    BoxRun,
    PeriodicBox,
    angles,
    box_of,
    failed,
    ripple,
    square,
)
from xpdeval.metrics.physics.symbolic.prolongation import (
    Transformation,
    affine,
    as_rules,
    flipping,
    read_transformation,
)
from xpdeval.metrics.physics.symbolic.real_model import RealModel
from xpdeval.metrics.physics.symbolic.symmetries import boosts, turning
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.system import rate_name
from xpdeval.solvers.ivp import State
from xpdeval.study.case import Case
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined

# Long enough to show a fault, and too short for chaos to pass rounding off as one.
_SHARE_OF_SPAN = 0.1
# This turn takes the wavevectors (2, -1) and (1, 2) to their mirror images, and (5, 0) to (3, 4):
# a field made of them is periodic on the same square before and after.
_TURN, _TURN_WAVES = np.array([[0.6, -0.8], [0.8, 0.6]]), ((2, -1), (1, 2), (5, 0))
_TURN_POINTS = {2: 48, 3: 24}

_metric = register_metric(
    question="Q2", better="lower", suites=("physics",), per_field=False, needs=("equation",)
)


@_metric
def symmetry_error(
    case: Case,
    *,
    transformation: str | Mapping[str, str] | None = None,
    time: float | None = None,
    length: float | None = None,
) -> Iterator[Result]:
    r"""How far transforming and then solving lands from solving and then transforming.

    .. math:: \| S_t(g u_0) - g S_t(u_0) \| \big/ \| g u_0 - \overline{g u_0} \|

    0 for a symmetry g. There is a row for each main symmetry, unless `transformation` names one, as
    in ``"galilean"``, or spells one out as for the metric `symmetry`. The box is that of
    `mass_drift`, the span a tenth of it, and the start is made lopsided. A rotation is by 53.13°,
    on a square box with a start of long waves.
    """
    box = _lopsided(case, time, length)
    solved = cache(lambda box: _to_the_end(box, box.start))
    if transformation is not None:
        yield _symmetry_error(box, transformation, solved)
        return
    for name in _NAMED:
        if name != "rotation" or len(box.model.dims) > 1:
            yield replace(_symmetry_error(box, name, solved), tags={"symmetry": name})


@_metric
def reversibility_error(
    case: Case, *, time: float | None = None, length: float | None = None
) -> Result:
    r"""How far from its start the solution ends, when it is run forward and then back.

    .. math:: \| S_{-t} S_t u_0 - u_0 \| \big/ \| u_0 - \overline{u_0} \|

    Near 0 if the law loses no information. With diffusion the way back is ill-posed, and the row
    is `diverged` or `unresolved`: that is the arrow of time, and no fault. The box, span and start
    are those of `symmetry_error`. Section 4.4 of the paper.
    """
    box = _lopsided(case, time, length)
    backward = _backward(replace(box, span=box.span[::-1]))
    there = _to_the_end(box, box.start)
    if there.failure:
        return failed(there.failure, "on the way forward")
    back = _to_the_end(backward, there.values, there.companion)
    with np.errstate(all="ignore"):
        value = _distance(box, back.values, box.start)
    if back.failure:
        return failed(back.failure, "irreversible, for on the way back", value)
    error = _distance(box, back.companion, back.values) + _spectral_tail(box, there.values)
    return Result(value, error, note=f"there and back, {box.setting}")


def _symmetry_error(
    box: PeriodicBox, given: str | Mapping[str, str], solved: Callable[[PeriodicBox], BoxRun]
) -> Result:
    try:
        with work_budget():
            box = _turnable(box) if given == "rotation" else box
            named = _NAMED.get(given) if isinstance(given, str) else None
            images = named(box) if named else read_transformation(given, box.model)
            other, move, shifts = _transformed(box, images)
    except Undecided as reason:
        return Result(math.nan, math.nan, None, "undefined", str(reason))
    if (plain := solved(box)).failure:
        return failed(plain.failure, "from a lopsided start")
    moved = _to_the_end(other if other.span[0] < other.span[1] else _backward(other), other.start)
    if moved.failure:
        return failed(moved.failure, f"after {as_rules(images)}")
    wanted = move(plain.values, box.span[1])
    error = _distance(other, moved.companion, moved.values)
    error += _distance(other, move(plain.companion, box.span[1]), wanted)
    error += _spectral_tail(box, plain.values) * shifts
    note = f"under {as_rules(images)}, {box.setting}"
    return Result(_distance(other, moved.values, wanted), error, note=note)


def _lopsided(case: Case, time: float | None, length: float | None) -> PeriodicBox:
    """A symmetric start would pass a test that the equation fails."""
    box = box_of(case, time, length, _SHARE_OF_SPAN)
    if box.model.given:
        raise Undefined(f"the given field {', '.join(box.model.given)} cannot be transformed")
    fields = {
        name: box.start[name] + 0.3 * box.size(name) * (1 + ripple(box.grid, index))
        for index, name in enumerate(box.model.variables, 3)
    }
    return replace(box, start=box.changed(fields))


def _to_the_end(box: PeriodicBox, start: State, perturbed: State | None = None) -> BoxRun:
    """The last frame of a run."""
    run = box.run(start, np.array(box.span), perturbed)
    values, companion = ({name: frames[-1] for name, frames in part.items()} for part in run[:2])
    return BoxRun(values, companion, run.failure)


def _distance(box: PeriodicBox, found: State, wanted: State) -> float:
    """Relative to how much the fields vary at the start, so that an offset does not hide it."""
    squared = sum(np.mean(np.abs(found[name] - wanted[name]) ** 2) for name in box.model.variables)
    return math.sqrt(squared / sum(box.start[name].var() for name in box.model.variables))


def _spectral_tail(box: PeriodicBox, state: State) -> float:
    """The size of the grid's shortest waves against the start's: what interpolating may lose."""
    short = sum(np.ix_(*(1.0 * (np.abs(np.fft.fftfreq(n)) > 0.42) for n in box.grid.shape))) > 0
    lost = sum((np.abs(np.fft.fftn(values)[short]) ** 2).sum() for values in state.values())
    return math.sqrt(lost / sum(values.var() for values in box.start.values())) / box.grid.size


def _backward(box: PeriodicBox) -> PeriodicBox:
    """The same problem with t → -t."""
    if box.model.has_memory:
        raise Undefined("a law with memory cannot be run backward from one state")

    def reversed_(leaf: Leaf) -> Sum:
        odd = leaf.name == TIME if isinstance(leaf, Coordinate) else jet_of(leaf).order(TIME) % 2
        return -Sum.of(leaf) if odd else Sum.of(leaf)

    laws = [replace(law, rhs=-substitute(law.rhs, reversed_)) for law in box.equation.laws]
    return replace(box, equation=Equation.from_laws(laws), span=(-box.span[0], -box.span[1]))


def _transformed(
    box: PeriodicBox, transformation: Transformation
) -> tuple[PeriodicBox, Callable[[State, float], State], bool]:
    """The box's image, the map of a state at some time to it, and whether that interpolates."""
    dims, grid, images = box.model.dims, box.grid, {}
    matrix, offset = affine(transformation, dims)
    space, speeds = matrix[1:, 1:], matrix[1:, 0]
    if matrix[0, 1:].any():
        raise Undecided("a new time that depends on position has no single starting frame")
    if set(box.start) != set(box.equation.variables):
        raise Undecided("the starting rate of a law with memory cannot be transformed")
    for law in box.model.stated:
        image = transformation.get(law.variable, Sum.of(Jet(law.variable)))
        for order in range(math.ceil(law.time_order)):
            images[rate_name(law.variable, order)] = image
            image = net((derive(image, d) for d in (TIME, *dims)), np.linalg.inv(matrix)[:, 0])
    # `index` gives, for each new point, the old one that goes to it.
    if np.count_nonzero(space) == len(dims):
        old = np.abs(space).argmax(axis=1)
        lines = [space[i, j] * grid.axes[j].points + offset[i + 1] for i, j in enumerate(old)]
        grid = Grid(tuple(Axis(d, np.sort(x), True) for d, x in zip(dims, lines, strict=True)))
        index = tuple(np.ix_(*map(np.argsort, lines))[i] for i in np.argsort(old))
    elif set(grid.shape) == {n := _TURN_POINTS[len(dims)]} and (space[:2, :2] == _TURN).all():
        inverse = np.rint(5 * _TURN.T).astype(int) * pow(5, -1, n)
        index = tuple((np.tensordot(inverse, np.indices((n, n)) - n // 2, 1) + n // 2) % n)
    else:
        raise Undecided('it does not map the periodic box to a box; try "rotation"')
    frequencies = sum(np.ix_(*(s * a.wavenumbers for s, a in zip(speeds, grid.axes, strict=True))))

    def move(state: State, time: float) -> State:
        moved = {name: box.evaluate(image, state, time)[index] for name, image in images.items()}
        for name, values in moved.items() if speeds.any() else ():
            shifted = np.fft.ifftn(np.fft.fftn(values) * np.exp(-1j * frequencies * time))
            moved[name] = shifted if np.iscomplexobj(values) else shifted.real
        return moved

    first, last = (float(matrix[0, 0] * time + offset[0]) for time in box.span)
    other = replace(box, grid=grid, start=move(box.start, box.span[0]), span=(first, last))
    return other, move, bool(speeds.any())


def _turnable(box: PeriodicBox) -> PeriodicBox:
    """A square box, with a start that stays periodic under the test's rotation."""
    dims, start = box.model.dims, {}
    if len(dims) < 2:
        raise Undecided("a rotation needs two space dims or more")
    if box.varies_along(*dims[:2]):
        raise Undecided("coefficients that hold a coordinate do not turn with a periodic box")
    side = math.sqrt(5) * min(axis.length for axis in box.grid.axes)
    x, y, *others = angles(grid := square(dims, side, _TURN_POINTS[len(dims)]))
    for index, (name, values) in enumerate(box.start.items()):
        rng = np.random.default_rng(index)
        waves = sum(np.cos(m * x + n * y + rng.uniform(0, 2 * np.pi)) for m, n in _TURN_WAVES)
        waves = waves + sum(np.cos(z + index) for z in others)
        start[name] = values.mean() + waves * values.std() / np.std(waves)
    return replace(box, grid=grid, start=start)


def _shifted(lengths: Mapping[str, float]) -> Transformation:
    return {dim: Sum.of(Coordinate(dim)) + float(f"{by:.3g}") for dim, by in lengths.items()}


def _rotation(box: PeriodicBox) -> Transformation:
    a, b = box.model.dims[:2]
    x, y = Sum.of(Coordinate(a)), Sum.of(Coordinate(b))
    images = {dim: net((x, y), row) for dim, row in zip((a, b), _TURN.tolist(), strict=True)}
    angle = Sum.of(math.atan2(_TURN[1, 0], _TURN[0, 0]))
    return images | _turned(box.model, turning(box.model, a, b)[0], angle)


def _turned(model: RealModel, generator: Transformation, angle: Sum) -> dict[str, Sum]:
    """The finite form of a generator that turns pairs of fields into each other."""
    images = {}
    for name in model.variables:
        u = Sum.of(Jet(name))
        for term, rate in generator.get(model.parts(name)[-1], Sum()).terms:
            for partner in term.jets:
                if name not in model.complex:
                    sine = call("sin", angle * rate) * Sum.of(partner)
                    images[name] = call("cos", angle * rate) * u + sine
                elif partner.field == model.parts(name)[0]:
                    images[name] = call("exp", angle * rate * 1j) * u
    return images


def _boost(box: PeriodicBox) -> Transformation:
    """The boost that holds, or comes nearest to; with none, one of speed 1."""
    model, time = box.model, Sum.of(Coordinate(TIME))
    held, miss = boosts(model)
    changes = dict(miss or held[0])
    speeds = {dim: changes.pop(dim).terms[0][1].real for dim in model.dims if dim in changes}
    changes = changes or {model.unknowns[0]: Sum.of(1.0)}
    if all(name in model.variables and change.constant for name, change in changes.items()):
        name = next(iter(changes))
        amount = float(f"{box.size(name):.2g}") / changes[name].terms[0][1].real
        images = {name: Sum.of(Jet(name)) + change * amount for name, change in changes.items()}
    else:
        # A phase that turns along the motion must do so a whole number of times round the box.
        dim = next(iter(speeds))
        rates = [abs(c) for change in changes.values() for t, c in change.terms if t.jets]
        if not rates or len(speeds) > 1:
            raise Undecided("no boost was found that this box can hold")
        amount = 2 * math.pi / (rates[0] * box.grid.along(dim)[0].length)
        angle = (Sum.of(Coordinate(dim)) + time * (amount * speeds[dim] / 2)) * amount
        images = _turned(model, changes, angle)
    return {d: Sum.of(Coordinate(d)) + time * (amount * s) for d, s in speeds.items()} | images


_NAMED: dict[str, Callable[[PeriodicBox], Transformation]] = {
    "space_translation": lambda box: _shifted({a.name: 0.137 * a.length for a in box.grid.axes}),
    "time_translation": lambda box: _shifted({TIME: 3.7 * (box.span[1] - box.span[0])}),
    "reflection": lambda box: flipping(box.model.dims[:1], ()),
    "odd_reflection": lambda box: flipping(box.model.dims[:1], box.model.variables),
    "sign_flip": lambda box: flipping((), box.model.variables),
    "galilean": _boost,
    "rotation": _rotation,
}
