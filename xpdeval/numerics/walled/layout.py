"""The fields on one mesh: their unknowns, their derivatives and the values at their walls."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from xpdeval.equation.calculus import differentiate
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Coordinate, Fractional, Jet, Sum
from xpdeval.numerics.conditions import Constraint
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.nonlocal_space import one_sided_matrix, riesz_operator
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.stencils import apply_along
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.walled.closure import Line, Walls, parse_value
from xpdeval.numerics.walled.drive import Drive
from xpdeval.numerics.walled.mesh import interpolation_matrix, mesh_axis, resample


@dataclass(frozen=True)
class Plan:
    """What fixes a discretisation. Each tuple has an entry per axis."""

    cells: tuple[int, ...]  # 0 keeps the data's own points.
    extra_nodes: tuple[tuple[float, ...], ...]
    walls: tuple[tuple[str, tuple[Walls, ...]], ...]  # By field.
    accuracy: int


@dataclass(frozen=True)
class Source:
    """The data that a run follows; a `cruder` one interpolates it differently between frames."""

    drive: Drive | None = None
    cruder: bool = False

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
        """A constraint's value, or its derivative in time, at the nodes along its wall."""
        if slot.values is None:
            order = slot.constraint.order
            edge = source.data.edge(slot.field, slot.position, slot.side, order, source.cruder)
            return self.from_data(edge.at(t, derivative, source.cruder))
        wall = self.mesh.axes[slot.position]

        def lookup(coordinate: Coordinate) -> Any:
            if coordinate.name == wall.name:
                return wall.points[-slot.side]
            return (
                np.float64(t) if coordinate.name == "t" else self.mesh.coordinates[coordinate.name]
            )

        return evaluate_sum(slot.values[derivative], lookup)

    def held(self, field: str, t: float, derivative: int, source: Source) -> np.ndarray:
        """New slots of a field or of its derivative in time, with only the walls filled in."""
        if (field, derivative) in self._steady:
            return self._steady[field, derivative].copy()
        slots: np.ndarray = np.zeros(self.mesh.shape, self.dtype)
        for slot in self.slots[field]:
            if not self.is_weak(slot):
                wall = slots[slot.index]
                wall[...] = self.wall_value(slot, t, derivative, source)
                for position, line in enumerate(self.lines[field]):
                    if position != slot.position and not line.axis.periodic:
                        wall[...] = apply_along(line.to_slots, wall, position)
        if all(slot.steady or self.is_weak(slot) for slot in self.slots[field]):
            self._steady[field, derivative] = slots.copy()
        return slots

    def operator(self, leaf: Jet | Fractional, field: str, target: str) -> Any:
        """From the flat slots of `field` to the leaf's values at the unknowns of `target`."""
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
        factors = []
        for line, rows in zip(lines, self.free[target], strict=True):
            matrix = line.derivative(jet.order(line.axis.name))
            if isinstance(leaf, Fractional) and leaf.dim == line.axis.name:
                dense = one_sided_matrix(line.axis, leaf, self.plan.accuracy)
                matrix = sparse.csr_array(np.nan_to_num(dense) @ matrix)
            factors.append(matrix[rows])
        return kron(factors)

    def across(self, field: str, target: str, position: int, matrix: Any) -> sparse.csr_array:
        """As `operator`, for a matrix that acts on the nodal values along one axis."""
        pairs = enumerate(zip(self.lines[field], self.free[target], strict=True))
        return kron(
            [
                (matrix @ ln.to_nodes if n == position else ln.to_nodes)[rows]
                for n, (ln, rows) in pairs
            ]
        )

    def embedding(self, field: str) -> np.ndarray:
        """Where the field's unknowns stand in its flat slots."""
        return np.arange(self.mesh.size).reshape(self.mesh.shape)[self.free[field]].ravel()

    @cached_property
    def _from_data(self) -> list[sparse.csr_array]:
        pairs = zip(self.grid.axes, self.mesh.axes, strict=True)
        return [interpolation_matrix(axis, nodes.points, 8) for axis, nodes in pairs]

    def from_data(self, values: np.ndarray) -> np.ndarray:
        """Data at the nodes; an axis of length one, as across a wall, stays."""
        for position, size in enumerate(values.shape):
            if size > 1:
                values = apply_along(self._from_data[position], values, position)
        return values

    def from_start(self, values: np.ndarray) -> np.ndarray:
        for position, (axis, nodes) in enumerate(zip(self.grid.axes, self.mesh.axes, strict=True)):
            if nodes is not axis:
                values = resample(values, axis, nodes.points, position)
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


def kron(factors: list[Any]) -> sparse.csr_array:
    return compact(sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, format="csr"), factors)))


def compact(matrix: Any) -> Any:
    """The matrix with 32-bit indices: a product with it is bound by the bytes that it reads."""
    if sparse.issparse(matrix) and matrix.nnz < 2**31:
        matrix.indices = matrix.indices.astype(np.int32)
        matrix.indptr = matrix.indptr.astype(np.int32)
    return matrix


def _along_each(matrices: list[sparse.csr_array], values: np.ndarray) -> np.ndarray:
    if len(matrices) == 1:
        return matrices[0] @ values
    for position, matrix in enumerate(matrices):
        values = apply_along(matrix, values, position)
    return values
