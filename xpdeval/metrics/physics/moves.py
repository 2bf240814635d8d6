"""Applying a transformation to fields on a periodic grid."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.equation.algebra import call, substitute
from xpdeval.equation.budget import Undecided
from xpdeval.equation.real_form import part_names
from xpdeval.equation.terms import TIME, Coordinate, Jet, Sum
from xpdeval.equation.variational import derive, net, slope
from xpdeval.metrics.physics.drifts import state_lookup
from xpdeval.metrics.physics.periodic_box import Bench, State, angles, box
from xpdeval.metrics.physics.symbolic import symmetries as symmetry
from xpdeval.metrics.physics.symbolic.prolongation import Transformation
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.pointwise import evaluate_sum

NAMED = (
    "space_translation",
    "time_translation",
    "reflection",
    "odd_reflection",
    "sign_flip",
    "galilean",
    "rotation",
)
# Turning by this angle takes the wavevectors (2, -1) and (1, 2) to (2, 1) and (-1, 2).
# A field made of the first two is periodic on the same square before and after.
_COSINE, _SINE = 0.6, 0.8
_TURN = np.array([[_COSINE, -_SINE], [_SINE, _COSINE]])
# The last goes to (3, 4). The others only go to their mirror images, as a square pattern would.
_TURN_WAVES = ((2, -1), (1, 2), (5, 0))
_TURN_POINTS = {2: 48, 3: 24}


@dataclass(frozen=True, eq=False)
class Move:
    """Takes a state on `source` at one time to its image on `grid`."""

    source: Grid
    grid: Grid
    matrix: np.ndarray
    offset: np.ndarray
    images: dict[str, Sum]
    order: tuple[int, ...] | None

    @classmethod
    def of(cls, bench: Bench, transformation: Transformation) -> Move:
        source, names = bench.grid, (TIME, *bench.model.dims)
        matrix, offset = transformation.affine(bench.model.dims)
        if matrix[0, 1:].any():
            raise Undecided("a new time that depends on position has no single starting frame")
        if set(bench.start) != set(bench.equation.variables):
            raise Undecided("the starting rate of a law with memory cannot be transformed")
        images = {}
        for name in bench.equation.variables:
            field = name.rstrip("'")
            image = transformation.images.get(field, Sum.of(Jet(field)))
            for _ in range(len(name) - len(field)):
                image = net((derive(image, d) for d in names), np.linalg.inv(matrix)[:, 0].tolist())
            images[name] = image
        space = matrix[1:, 1:]
        if (np.count_nonzero(space, axis=1) > 1).any():
            square = source.shape == (_TURN_POINTS.get(len(space)),) * len(space)
            if not (square and np.array_equal(space[:2, :2], _TURN)):
                raise Undecided('it does not map the periodic box to a box; try "rotation"')
            return cls(source, source, matrix, offset, images, None)
        order = tuple(int(np.flatnonzero(row)[0]) for row in space)
        axes = (
            Axis(dim, np.sort(space[i, j] * source.axes[j].points + offset[i + 1]), periodic=True)
            for i, (dim, j) in enumerate(zip(source.names, order, strict=True))
        )
        return cls(source, Grid(tuple(axes)), matrix, offset, images, order)

    @property
    def drifts(self) -> bool:
        return bool(self.matrix[1:, 0].any())

    def times(self, times: np.ndarray) -> np.ndarray:
        return self.matrix[0, 0] * times + self.offset[0]

    def __call__(self, state: State, time: float) -> State:
        lookup = state_lookup(state, self.source, time)
        return {
            name: self._placed(
                np.broadcast_to(evaluate_sum(image, lookup), self.source.shape), time
            )
            for name, image in self.images.items()
        }

    def _placed(self, values: np.ndarray, time: float) -> np.ndarray:
        if self.order is None:
            count = len(values)
            inverse = np.rint(5 * _TURN.T).astype(int) * pow(5, -1, count)
            centred = np.indices((count, count)) - count // 2
            return values[tuple((np.tensordot(inverse, centred, 1) + count // 2) % count)]
        values = values.transpose(self.order)
        for at, (axis, old) in enumerate(zip(self.grid.axes, self.order, strict=True)):
            if self.matrix[at + 1, old + 1] < 0:
                values = np.flip(values, at)
            if shift := self.matrix[at + 1, 0] * time:
                phase = np.exp(-1j * axis.wavenumbers * shift)
                phase = phase.reshape(-1, *[1] * (values.ndim - at - 1))
                shifted = np.fft.ifft(np.fft.fft(values, axis=at) * phase, axis=at)
                values = shifted if np.iscomplexobj(values) else shifted.real
        return np.ascontiguousarray(values)


def shortest_waves(state: State, start: State, grid: Grid) -> float:
    """The size of the grid's shortest waves against the start's: what interpolating may lose."""
    short = sum(np.ix_(*(1.0 * (np.abs(np.fft.fftfreq(size)) > 0.42) for size in grid.shape))) > 0
    lost = sum((np.abs(np.fft.fftn(values)[short]) ** 2).sum() for values in state.values())
    return math.sqrt(lost / sum(values.var() for values in start.values())) / grid.size


def turnable(bench: Bench) -> Bench:
    """The bench on a square box, with a start that stays periodic under the test's rotation."""
    dims = bench.model.dims
    if len(dims) < 2:
        raise Undecided("a rotation needs two space dims or more")
    if any(
        Coordinate(dim) in set(law.rhs.walk()) for law in bench.equation.laws for dim in dims[:2]
    ):
        raise Undecided("coefficients that hold a coordinate do not turn with a periodic box")
    count = _TURN_POINTS[len(dims)]
    grid = box(dims, math.sqrt(5) * min(axis.length for axis in bench.grid.axes), count)
    x, y, *others = angles(grid)
    start = {}
    for index, (name, values) in enumerate(bench.start.items()):
        phases = np.random.default_rng(index).uniform(0, 2 * np.pi, len(_TURN_WAVES))
        waves = np.zeros(grid.shape) + sum(np.cos(z + index) for z in others)
        for (m, n), phase in zip(_TURN_WAVES, phases, strict=True):
            waves += np.cos(m * x + n * y + phase)
        start[name] = values.mean() + waves * values.std() / waves.std()
    return replace(bench, grid=grid, start=start)


def named_transformation(bench: Bench, name: str) -> Transformation:
    model = bench.model
    if name == "space_translation":
        shifts = ((axis.name, float(f"{0.137 * axis.length:.3g}")) for axis in bench.grid.axes)
        return Transformation({dim: Sum.of(Coordinate(dim)) + shift for dim, shift in shifts})
    if name == "time_translation":
        delay = float(f"{3.7 * (bench.span[1] - bench.span[0]):.3g}")
        return Transformation({TIME: Sum.of(Coordinate(TIME)) + delay})
    if name == "galilean":
        return _boost(bench)
    if name == "rotation":
        x, y = (Sum.of(Coordinate(dim)) for dim in model.dims[:2])
        images = {model.dims[0]: x * _COSINE - y * _SINE, model.dims[1]: x * _SINE + y * _COSINE}
        turn, _ = symmetry.turning(model, *model.dims[:2])
        return Transformation(
            images | _turned(bench, turn.changes, Sum.of(math.atan2(_SINE, _COSINE)))
        )
    dims = () if name == "sign_flip" else model.dims[:1]
    return Transformation.flipping(dims, () if name == "reflection" else model.variables)


def _turned(bench: Bench, changes: Mapping[str, Sum], angle: Sum) -> dict[str, Sum]:
    """The finite form of changes that turn pairs of fields into each other, by rate times angle."""
    images = {}
    for name, change in changes.items():
        for partner in change.jets:
            rate = substitute(slope(change, partner), lambda _: Sum.of(1.0))
            turn = angle * rate
            images[name] = call("cos", turn) * Sum.of(Jet(name)) + call("sin", turn) * Sum.of(
                partner
            )
            for field in bench.model.complex:
                if (partner.field, name) == part_names(field):
                    images[field] = call("exp", turn * 1j) * Sum.of(Jet(field))
    return {name: image for name, image in images.items() if name in bench.model.variables}


def _boost(bench: Bench) -> Transformation:
    """The boost that holds, or comes nearest to; with none, one of speed 1."""
    model, time = bench.model, Sum.of(Coordinate(TIME))
    held, miss = symmetry.boosts(model)
    boost = miss or held[0]
    speeds = {dim: move.terms[0][1].real for dim, move in boost.moves.items() if move.terms}
    changes = dict(boost.changes) or {model.unknowns[0]: Sum.of(1.0)}
    shifts = {name: change.constant for name, change in changes.items()}
    if all(shifts.values()) and set(shifts) <= set(model.variables):
        name, shift = next(iter(shifts.items()))
        amount = float(f"{bench.size(name):.2g}") / (shift or 1.0).real
        images = {name: Sum.of(Jet(name)) + change * amount for name, change in changes.items()}
    else:
        # A phase that turns along the motion must do so a whole number of times round the box.
        dim = next(iter(speeds))
        rates = [abs(c) for change in changes.values() for t, c in change.terms if t.jets]
        if not rates or len(speeds) > 1:
            raise Undecided("no boost was found that this box can hold")
        amount = 2 * math.pi / (rates[0] * bench.grid.axes[model.dims.index(dim)].length)
        angle = (Sum.of(Coordinate(dim)) + time * (amount * speeds[dim] / 2)) * amount
        images = _turned(bench, changes, angle)
    moves = {dim: Sum.of(Coordinate(dim)) + time * (amount * s) for dim, s in speeds.items()}
    return Transformation(moves | images)
