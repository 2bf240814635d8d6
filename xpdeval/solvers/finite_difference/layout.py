"""The fields on one mesh: their unknowns, their derivatives and the values at their walls."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from xpdeval.equation.calculus import differentiate
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Fractional, Jet, Sum
from xpdeval.numerics.conditions import Constraint, parse_value
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.mesh import interpolation_matrix, mesh_axis, resample
from xpdeval.numerics.nonlocal_space import fractional_in_space, one_sided_matrix, riesz_operator
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.stencils import apply_along
from xpdeval.numerics.system import Unsolvable
from xpdeval.solvers.finite_difference.closure import Line, Walls
from xpdeval.solvers.finite_difference.drive import Curve, Drive
from xpdeval.solvers.finite_difference.fronts import Front
from xpdeval.solvers.finite_difference.kronecker import Apply, Factors, assembled, unassembled


@dataclass(frozen=True)
class Plan:
    """What fixes a discretisation. Each tuple has an entry per axis."""

    cells: tuple[int, ...]  # 0 keeps the data's own points.
    extra_nodes: tuple[tuple[float, ...], ...]
    walls: tuple[tuple[str, tuple[Walls, ...]], ...]  # By field.
    accuracy: int
    fronts: tuple[Front, ...] = ()


@dataclass(frozen=True)
class Source:
    """The data that a run follows; a `cruder` one interpolates it differently between frames."""

    drive: Drive | None = None
    cruder: bool = False
    curves: dict[object, Curve] = dataclasses.field(default_factory=dict)  # On the run's mesh.

    @property
    def data(self) -> Drive:
        if self.drive is None:
            raise Unsolvable("Given fields and walls driven from the data need data to follow.")
        return self.drive


@dataclass(frozen=True, eq=False)
class Slot:
    """One constraint at one wall. A `value` of None is the data's."""

    field: str
    position: int
    side: int
    depth: int
    constraint: Constraint
    values: tuple[Sum, ...] | None  # The value and its first derivatives in time.

    @cached_property
    def index(self) -> tuple[slice, ...]:
        along = slice(-1 - self.depth, -self.depth or None) if self.side else None
        return (*[slice(None)] * self.position, along or slice(self.depth, self.depth + 1))

    @cached_property
    def steady(self) -> bool:
        return self.values is not None and not self.values[1].terms


class Layout:
    def __init__(self, grid: Grid, plan: Plan, dtype: type, time_order: int) -> None:
        self.grid, self.plan, self.dtype = grid, plan, dtype
        self.mesh = Grid(
            tuple(
                mesh_axis(axis, cells, extra) if cells else axis
                for axis, cells, extra in zip(grid.axes, plan.cells, plan.extra_nodes, strict=True)
            )
        )
        self.lines = {
            field: tuple(map(Line, self.mesh.axes, walls, [plan.accuracy] * len(walls)))
            for field, walls in plan.walls
        }
        self.free = {f: tuple(line.free for line in lines) for f, lines in self.lines.items()}
        self.shapes = {f: tuple(s.stop - s.start for s in free) for f, free in self.free.items()}
        self.slots = {field: self._slots(field, time_order) for field in self.lines}
        self._steady: dict[tuple[str, int], np.ndarray] = {}
        self._steady_walls: dict[tuple[Slot, int], np.ndarray] = {}
        self._operators: dict[object, Any] = {}
        self._to_data = {
            field: [
                interpolation_matrix(line.axis, axis.exact_points) @ line.to_nodes
                for axis, line in zip(grid.axes, lines, strict=True)
            ]
            for field, lines in self.lines.items()
        }

    def _slots(self, field: str, time_order: int) -> list[Slot]:
        slots = []
        for position, line in enumerate(self.lines[field]):
            for side, each in enumerate(line.walls.sides):
                for depth, constraint in enumerate(each):
                    values = None
                    if constraint.value is not None:
                        values = (parse_value(constraint.value, self.grid.names),)
                        for _ in range(time_order):
                            values += (differentiate(values[-1], "t"),)  # type: ignore[assignment]
                    slots.append(Slot(field, position, side, depth, constraint, values))
        # Where two walls disagree at a corner, the later one holds: let it be the plain value.
        return sorted(slots, key=lambda slot: -slot.constraint.order)

    def is_weak(self, slot: Slot) -> bool:
        return self.lines[slot.field][slot.position].walls.weak

    def wall_value(self, slot: Slot, t: float, derivative: int, source: Source) -> np.ndarray:
        """A constraint's value along its wall, or a derivative in time of it.

        It is given as the slots hold it, or at the nodes if the constraint is weak.
        """
        if slot.values is None:
            if slot not in source.curves:
                order, cruder = slot.constraint.order, source.cruder
                edge = source.data.edge(slot.field, slot.position, slot.side, order, cruder)
                source.curves[slot] = Curve(
                    edge, cruder, lambda frames: self._as_slots(slot, self.from_data(frames))
                )
            return source.curves[slot].at(t, derivative)
        if (slot, derivative) in self._steady_walls:
            return self._steady_walls[slot, derivative]
        wall = self.mesh.axes[slot.position]
        at = {**self.mesh.coordinates, wall.name: wall.points[-slot.side], "t": np.float64(t)}
        values = evaluate_sum(slot.values[derivative], lambda coordinate: at[coordinate.name])
        if len(self.mesh.axes) > 1:
            shape = [1 if axis is wall else axis.size for axis in self.mesh.axes]
            values = self._as_slots(slot, np.broadcast_to(values, shape))
        if slot.steady:
            self._steady_walls[slot, derivative] = values
        return values

    def _as_slots(self, slot: Slot, nodal: np.ndarray) -> np.ndarray:
        for position, line in enumerate(self.lines[slot.field], -len(self.mesh.axes)):
            if nodal.shape[position] > 1 and not (line.axis.periodic or self.is_weak(slot)):
                nodal = apply_along(line.to_slots, nodal, position)
        return nodal

    def given_value(self, leaf: Jet | Fractional, field: str, t: float, source: Source) -> Any:
        """A derivative of a given field, at the unknowns of `field`."""
        if (leaf, field) not in source.curves:
            series, mapped = source.data.given(jet_of(leaf)), partial(self._given, leaf, field)
            source.curves[leaf, field] = Curve(series, source.cruder, mapped)
        return source.curves[leaf, field].at(t, jet_of(leaf).order("t"))

    def _given(self, leaf: Jet | Fractional, field: str, frames: np.ndarray) -> np.ndarray:
        if isinstance(leaf, Fractional):
            frames = np.nan_to_num([fractional_in_space(each, self.grid, leaf) for each in frames])
        return self.from_data(frames)[:, *self.free[field]].reshape(len(frames), -1)

    def held(self, field: str, t: float, derivative: int, source: Source) -> np.ndarray:
        """New slots of a field or of its derivative in time, with only the walls filled in."""
        if (field, derivative) in self._steady:
            return self._steady[field, derivative].copy()
        slots: np.ndarray = np.zeros(self.mesh.shape, self.dtype)
        strong = [slot for slot in self.slots[field] if not self.is_weak(slot)]
        for slot in strong:
            slots[slot.index] = self.wall_value(slot, t, derivative, source)
        if all(slot.steady for slot in strong):
            self._steady[field, derivative] = slots.copy()
        return slots

    def derivatives(self, terms: Iterable[tuple[complex, Jet]], field: str, target: str) -> Apply:
        """From the slots of `field` to a weighted sum of its jets at the unknowns of `target`."""
        products = [(weight, self._factors(jet, field, target)) for weight, jet in terms]
        return unassembled(products, self.dtype)

    def operator(self, leaf: Jet | Fractional, field: str, target: str) -> Any:
        """The matrix from the flat slots of `field` to the leaf at the unknowns of `target`."""
        key = (leaf, field, target)
        if key not in self._operators:
            self._operators[key] = self._operator(leaf, field, target)
        return self._operators[key]

    def _operator(self, leaf: Jet | Fractional, field: str, target: str) -> Any:
        jet, lines = jet_of(leaf), self.lines[field]
        if isinstance(leaf, Fractional) and leaf.kind == "riesz":
            across = any(jet.order(line.axis.name) and not line.axis.periodic for line in lines)
            if across or self.free[field] != self.free[target]:
                raise Unsolvable(
                    f"Between walls, {leaf} has no meaning here: riesz takes its definition from "
                    "the wall conditions, so it must act on a field with those conditions."
                )
            seconds = [line.derivative(2)[line.free, line.free] for line in lines]
            parts = [
                self.operator(jet.differentiated(d, 2), field, target) for d in self.grid.names
            ]
            return riesz_operator(leaf.order, seconds, reduce(lambda a, b: a + b, parts))
        return assembled(self._factors(leaf, field, target))

    def _factors(self, leaf: Jet | Fractional, field: str, target: str) -> Factors:
        factors = []
        for line, rows in zip(self.lines[field], self.free[target], strict=True):
            matrix = line.derivative(jet_of(leaf).order(line.axis.name))
            if isinstance(leaf, Fractional) and leaf.dim == line.axis.name:
                dense = one_sided_matrix(line.axis, leaf, self.plan.accuracy)
                matrix = sparse.csr_array(np.nan_to_num(dense) @ matrix)
            factors.append(matrix[rows])
        return factors

    def across(self, field: str, target: str, position: int, matrix: Any) -> sparse.csr_array:
        """As `operator`, for a matrix that acts on the nodal values along one axis."""
        pairs = enumerate(zip(self.lines[field], self.free[target], strict=True))
        return assembled(
            [
                (matrix @ ln.to_nodes if n == position else ln.to_nodes)[rows]
                for n, (ln, rows) in pairs
            ]
        )

    def second_derivative(self, field: str, dim: str) -> Factors:
        """From values at all nodes, whatever the walls say, to the field's unknowns."""
        return [
            line.nodal_derivative(2 * (line.axis.name == dim))[line.free]
            for line in self.lines[field]
        ]

    def embedding(self, field: str) -> np.ndarray:
        """Where the field's unknowns stand in its flat slots."""
        return np.arange(self.mesh.size).reshape(self.mesh.shape)[self.free[field]].ravel()

    @cached_property
    def _from_data(self) -> list[sparse.csr_array]:
        pairs = zip(self.grid.axes, self.mesh.axes, strict=True)
        return [interpolation_matrix(axis, nodes.points, 8) for axis, nodes in pairs]

    def from_data(self, values: np.ndarray) -> np.ndarray:
        """Frames of data at the nodes; an axis of length one, as across a wall, stays."""
        for position, matrix in enumerate(self._from_data, 1):
            if values.shape[position] > 1:
                values = apply_along(matrix, values, position)
        return values

    def from_start(self, values: np.ndarray) -> np.ndarray:
        for position, (axis, nodes) in enumerate(zip(self.grid.axes, self.mesh.axes, strict=True)):
            if nodes is not axis:
                values = resample(values, axis, nodes.points, position, self.plan.accuracy <= 2)
        return values

    def to_data(self, field: str, slots: np.ndarray) -> np.ndarray:
        return _along_each(self._to_data[field], slots)

    def to_nodes(self, field: str, slots: np.ndarray) -> np.ndarray:
        return _along_each([line.to_nodes for line in self.lines[field]], slots)

    def carried(self, field: str, unknowns: np.ndarray, other: Layout) -> np.ndarray:
        """Values at the field's unknowns (the last axes), at its unknowns in another layout."""
        for position, (old, new) in enumerate(
            zip(self.lines[field], other.lines[field], strict=True)
        ):
            axis = Axis(old.axis.name, old.axis.points[old.free], old.axis.periodic)
            matrix = interpolation_matrix(axis, new.axis.points[new.free])
            unknowns = apply_along(matrix, unknowns, position - len(self.mesh.axes))
        return unknowns

    def coordinates(self, field: str) -> Mapping[str, np.ndarray]:
        """The flat coordinates of a field's unknowns."""
        return {
            name: np.broadcast_to(points, self.mesh.shape)[self.free[field]].ravel()
            for name, points in self.mesh.coordinates.items()
        }

    def count(self, field: str) -> int:
        return math.prod(self.shapes[field])


def _along_each(matrices: list[sparse.csr_array], values: np.ndarray) -> np.ndarray:
    if len(matrices) == 1:
        return matrices[0] @ values
    for position, matrix in enumerate(matrices):
        values = apply_along(matrix, values, position)
    return values
