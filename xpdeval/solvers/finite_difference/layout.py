"""The fields on one mesh: their unknowns, their derivatives and the values at their walls."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from xpdeval.equation.calculus import differentiate
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.spikes import between_spikes
from xpdeval.equation.terms import Coordinate, Fractional, Jet, Sum
from xpdeval.numerics.conditions import Constraint, parse_value
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.mesh import (
    is_sparse,
    mesh_axis,
    resample,
    restriction_matrix,
    sparse_profiles,
)
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.stencils import interpolation_matrix
from xpdeval.numerics.system import Unsolvable
from xpdeval.solvers.finite_difference.boundary_data import Forcing
from xpdeval.solvers.finite_difference.closure import Line, Walls, line_of
from xpdeval.solvers.finite_difference.fronts import DegenerateDiffusion
from xpdeval.solvers.finite_difference.operators import Apply, KroneckerProduct, along, by_copy
from xpdeval.solvers.forcing import Interpolant


@dataclass(frozen=True)
class MeshPlan:
    """What fixes a discretisation. The first three have an entry per axis."""

    cells: tuple[int, ...]  # 0 keeps the data's own points.
    extra_nodes: tuple[tuple[float, ...], ...]
    walls: tuple[tuple[str, tuple[Walls, ...]], ...]  # By field.
    accuracies: tuple[int, ...]  # By copy.
    fronts: tuple[DegenerateDiffusion, ...] = ()
    shocks: bool = False
    stepped: frozenset[str] = frozenset()  # The given fields that jump inside a flux.


@dataclass(frozen=True, eq=False)
class Slot:
    """One constraint at one wall, across the axis at `position`. No `values` means the data's."""

    field: str
    position: int
    side: int
    constraint: Constraint
    index: tuple[Any, ...]
    weak: bool
    values: tuple[Sum, ...] | None  # The value and its first derivatives in time.

    @cached_property
    def steady(self) -> bool:
        return self.values is not None and Coordinate("t") not in self.values[0].walk()


class Layout:
    """It knows no equation and no member, so that all candidates and restarts can share it."""

    #: Whether the unknowns fill a box, so that an operator is a product of one matrix per axis.
    separable = True

    def __init__(self, grid: Grid, plan: MeshPlan, dtype: type, time_order: int) -> None:
        self.grid, self.plan, self.dtype = grid, plan, dtype
        self.rank, self.copies = len(grid.axes), len(plan.accuracies)
        self.mesh = Grid(
            tuple(
                mesh_axis(axis, cells, extra) if cells else axis
                for axis, cells, extra in zip(grid.axes, plan.cells, plan.extra_nodes, strict=True)
            )
        )
        #: By field, copy and axis.
        self.lines = {
            field: [
                [
                    line_of(axis, own, accuracy)
                    for axis, own in zip(self.mesh.axes, walls, strict=True)
                ]
                for accuracy in plan.accuracies
            ]
            for field, walls in plan.walls
        }
        self.free = {f: tuple(line.free for line in lines[0]) for f, lines in self.lines.items()}
        #: The index of a field's unknowns in its slots.
        self.unknowns: dict[str, Any] = {f: (..., *free) for f, free in self.free.items()}
        self.shapes = {f: tuple(s.stop - s.start for s in free) for f, free in self.free.items()}
        self.slots = {field: self._slots(field, time_order) for field in self.lines}
        self._kept: dict[object, Any] = {}

    def kept(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def _slots(self, field: str, time_order: int) -> list[Slot]:
        slots = []
        for position, line in enumerate(self.lines[field][0]):
            for side, each in enumerate(line.walls.sides):
                for depth, constraint in enumerate(each):
                    values = None
                    if constraint.value is not None:
                        values = (parse_value(constraint.value, self.grid.names),)
                        for _ in range(time_order):
                            values += (between_spikes(differentiate(values[-1], "t")),)  # type: ignore[assignment]
                    at = slice(-1 - depth, -depth or None) if side else slice(depth, depth + 1)
                    index = (..., at, *[slice(None)] * (self.rank - 1 - position))
                    weak = line.walls.weak
                    slots.append(Slot(field, position, side, constraint, index, weak, values))
        # Where two walls disagree at a corner, the later one holds: let it be the plain value.
        return sorted(slots, key=lambda slot: -slot.constraint.order)

    def wall_value(
        self, slot: Slot, t: np.ndarray, derivative: int, forcing: Forcing
    ) -> np.ndarray:
        """A constraint's value along its wall, or a derivative in time of it.

        It is given as the slots hold it, or at the nodes if the constraint is weak.
        """
        if slot.values is None:
            # A point is the same on any mesh, so a line's curves outlive a refinement.
            key = slot if self.rank > 1 else (slot.field, slot.side, slot.constraint.order)
            if key not in forcing.curves:
                edges = forcing.edge(slot.field, slot.position, slot.side, slot.constraint.order)
                forcing.curves[key] = Interpolant(
                    forcing.times,
                    edges[: self.copies],
                    lambda frames: self._as_slots(slot, self._from_data(frames)),
                )
            return forcing.curves[key].at(t, derivative)
        stated = partial(self._stated, slot, slot.values[derivative])
        return self.kept((slot, derivative), lambda: stated(t[:1])) if slot.steady else stated(t)

    def _stated(self, slot: Slot, value: Sum, t: np.ndarray) -> np.ndarray:
        wall, t = self.mesh.axes[slot.position], t.reshape(-1, 1, 1, *[1] * self.rank)
        at = {**self.mesh.coordinates, wall.name: wall.points[-slot.side], "t": t}
        values = evaluate_sum(value, lambda coordinate: at[coordinate.name])
        shape = [1 if axis is wall else axis.size for axis in self.mesh.axes]
        return self._as_slots(slot, np.broadcast_to(values, (len(t), 1, self.copies, *shape)))

    def _as_slots(self, slot: Slot, nodal: np.ndarray) -> np.ndarray:
        if self.rank == 1 or slot.weak:
            return nodal
        parts = []
        for lines, own in zip(self.lines[slot.field], by_copy(nodal, self.rank), strict=True):
            for position, line in enumerate(lines, -self.rank):
                own = along(line.to_slots, own, position) if own.shape[position] > 1 else own
            parts.append(own)
        return np.stack(parts, axis=-1 - self.rank)

    def given_value(self, leaf: Jet | Fractional, t: np.ndarray, forcing: Forcing) -> np.ndarray:
        """A derivative of a given field, at all nodes."""
        if isinstance(leaf, Jet) and leaf.field in self.plan.stepped and not leaf.space_order:
            return self.cell_values(leaf, t, forcing, [axis.points for axis in self.mesh.axes])
        key = (self, leaf)
        if key not in forcing.curves:
            copies = [forcing.given(jet_of(leaf))] * self.copies
            forcing.curves[key] = Interpolant(forcing.times, copies, partial(self._given, leaf))
        return forcing.curves[key].at(t, jet_of(leaf).order("t"))

    def cell_values(
        self, jet: Jet, t: np.ndarray, forcing: Forcing, places: Sequence[np.ndarray]
    ) -> np.ndarray:
        """A given field that jumps, from its nearest sample, at points ([copy,] point) by axis.

        The companion takes the sample before, since a step may lie anywhere between two.
        """
        if jet not in forcing.curves:
            forcing.curves[jet] = Interpolant(forcing.times, [forcing.given(jet)])
        frames, parts = forcing.curves[jet].at(t, jet.order("t"))[:, :, 0], []
        for copy in range(self.copies):
            values = frames
            for at, axis, own in zip(self.grid.array_axes, self.grid.axes, places, strict=True):
                points = np.append(axis.exact_points, axis.bounds[1:] * axis.periodic)
                index = np.interp(own[copy] if own.ndim > 1 else own, points, range(len(points)))
                # A point that lies on a step takes the mean of its two sides.
                sides = (
                    np.floor(index + 0.5 * (not copy) + by).astype(int) for by in (-1e-6, 1e-6)
                )
                mode: Any = "wrap" if axis.periodic else "clip"
                values = np.add(*(values.take(side, at, mode=mode) for side in sides)) / 2
            parts.append(values)
        return np.stack(parts, axis=2)

    def _given(self, leaf: Jet | Fractional, frames: np.ndarray) -> np.ndarray:
        if isinstance(leaf, Fractional):
            from xpdeval.numerics.fractional.space import fractional_in_space

            each = frames.reshape(-1, *self.grid.shape)
            each = np.nan_to_num([fractional_in_space(one, self.grid, leaf) for one in each])
            frames = each.reshape(frames.shape)
        return self._from_data(frames)

    def at_unknowns(self, field: str, nodal: np.ndarray) -> np.ndarray:
        """Values at all nodes, as flat values at the field's unknowns."""
        return nodal[self.unknowns[field]].reshape(*nodal.shape[: -self.rank], -1)

    def boxed(self, field: str, unknowns: np.ndarray) -> np.ndarray:
        """Flat values at the field's unknowns, along the axes of space; NaN in any gaps."""
        return unknowns.reshape(*unknowns.shape[:-1], *self.shapes[field])

    def solved(self, nodal: np.ndarray) -> np.ndarray:
        """Values at all nodes, with NaN in any mask and on its rim."""
        return nodal

    def operator(self, leaf: Jet | Fractional, field: str, target: str) -> Apply:
        """From the slots of `field` to the leaf at the unknowns of `target`."""
        jet = jet_of(leaf)
        orders = [jet.order(dim) for dim in self.grid.names]
        if isinstance(leaf, Fractional):
            make = self._riesz if leaf.kind == "riesz" else self._one_sided
            return self.kept((leaf, field, target), lambda: make(leaf, field, target))
        return self.kept(
            (field, target, *orders),
            lambda: self.product(field, target, lambda line, at: line.derivative(orders[at])),
        )

    def product(
        self, field: str, target: str | None, factor: Callable[[Line, int], Any]
    ) -> KroneckerProduct:
        """The `factor` of each line and its position, at the unknowns of `target` or everywhere."""
        return KroneckerProduct(
            [
                [
                    factor(line, at) if target is None else factor(line, at)[self.free[target][at]]
                    for at, line in enumerate(lines)
                ]
                for lines in self.lines[field]
            ]
        )

    def _one_sided(self, leaf: Fractional, field: str, target: str) -> KroneckerProduct:
        from xpdeval.numerics.fractional.space import one_sided_matrix

        def factor(line: Line, _: int) -> sparse.csr_array:
            matrix = line.derivative(leaf.operand.order(line.axis.name))
            if leaf.dim != line.axis.name:
                return matrix
            dense = one_sided_matrix(line.axis, leaf, line.accuracy)
            return sparse.csr_array(np.nan_to_num(dense) @ matrix)

        return self.product(field, target, factor)

    def _riesz(self, leaf: Fractional, field: str, target: str) -> Apply:
        """By the Laplacian's eigenfunctions, as `(-Δ)^(order/2 - 1) Δ` to bring in the walls."""
        from xpdeval.numerics.fractional.space import LaplacianPower

        jet, free = leaf.operand, self.free[field]
        across = any(jet.order(axis.name) and not axis.periodic for axis in self.mesh.axes)
        if across or free != self.free[target]:
            raise Unsolvable(
                f"Between walls, {leaf} has no meaning here: riesz takes its definition from "
                "the wall conditions, so it must act on a field with those conditions."
            )
        parts: list[Any] = [
            self.operator(jet.differentiated(dim, 2), field, target) for dim in self.grid.names
        ]
        powers = [
            LaplacianPower([ln.derivative(2)[ln.free, ln.free] for ln in lines], leaf.order / 2 - 1)
            for lines in self.lines[field]
        ]
        if self.rank == 1:
            pairs = zip(powers, parts[0].matrices, strict=True)
            return KroneckerProduct(
                [[sparse.csr_array(power(m.toarray().T).T)] for power, m in pairs]
            )

        def apply(slots: np.ndarray) -> np.ndarray:
            laplacian: np.ndarray = reduce(np.add, (part(slots) for part in parts))
            shaped = by_copy(
                laplacian.reshape(*laplacian.shape[:-1], *self.shapes[field]), self.rank
            )
            raised = [power(own) for power, own in zip(powers, shaped, strict=True)]
            return np.stack(raised, axis=-1 - self.rank).reshape(laplacian.shape)

        return apply

    def _from_data(self, values: np.ndarray) -> np.ndarray:
        """Frames of data at the nodes; an axis of length one, as across a wall, stays.

        A coarser mesh gets a fit, and its companion a sample, which shows what the fit leaves out.
        """
        parts = []
        for copy, own in enumerate(by_copy(values, self.rank)):
            for at, (axis, nodes) in enumerate(zip(self.grid.axes, self.mesh.axes, strict=True)):
                if own.shape[at - self.rank] > 1 and nodes is not axis:
                    make = partial(restriction_matrix, axis, nodes, fitted=not copy)
                    own = along(self.kept(("from data", at, copy), make), own, at - self.rank)
            parts.append(own)
        return np.stack(parts, axis=-1 - self.rank)

    def from_start(self, field: str, values: np.ndarray, copy: int) -> np.ndarray:
        """A companion takes another interpolant, where the data's points leave the start open."""
        crudely = copy > 0 and self.plan.accuracies[copy] <= 2
        fronts = {f.dim: f for f in self.plan.fronts if f.field == field and f.density}
        for at, (axis, nodes) in enumerate(zip(self.grid.axes, self.mesh.axes, strict=True), 1):
            if axis.name in fronts and not crudely:
                values = fronts[axis.name].resample(values, axis, nodes.points, at)
            elif nodes is not axis and copy and not crudely and is_sparse(values, axis, at):
                values = sparse_profiles(values, axis, nodes.points, at)[1]
            elif nodes is not axis:
                values = resample(values, axis, nodes.points, at, crudely)
        return values

    def to_data(self, field: str, slots: np.ndarray) -> np.ndarray:
        def make() -> KroneckerProduct:
            pairs = list(zip(self.mesh.axes, self.grid.axes, strict=True))
            if not self.plan.shocks:
                matrices = [interpolation_matrix(nodes, a.exact_points) for nodes, a in pairs]
                return self.product(field, None, lambda line, at: matrices[at] @ line.to_nodes)
            # The companion is smeared by a further cell, or its shocks would be almost as thin.
            return KroneckerProduct(
                [
                    [
                        _smeared(*pair, copy) @ line.to_nodes
                        for pair, line in zip(pairs, lines, strict=True)
                    ]
                    for copy, lines in enumerate(self.lines[field])
                ]
            )

        values = self.kept(("to data", field), make)(slots)
        return values.reshape(*values.shape[:-1], *self.grid.shape)

    def to_nodes(self, field: str, slots: np.ndarray) -> np.ndarray:
        if all(slot.weak or not slot.constraint.order for slot in self.slots[field]):
            return slots
        make = partial(self.product, field, None, lambda line, _: line.to_nodes)
        return self.kept(("to nodes", field), make)(slots).reshape(slots.shape)

    def carried(self, field: str, unknowns: np.ndarray, other: Layout) -> np.ndarray:
        """Values at the field's unknowns (the last axes), at its unknowns in another layout."""
        pairs = zip(self.lines[field][0], other.lines[field][0], strict=True)
        for position, (old, new) in enumerate(pairs, -self.rank):
            axis = Axis(old.axis.name, old.axis.points[old.free], old.axis.periodic)
            matrix = interpolation_matrix(axis, new.axis.points[new.free])
            unknowns = along(matrix, unknowns, position)
        return unknowns

    def coordinates(self, field: str) -> Mapping[str, np.ndarray]:
        """The flat coordinates of a field's unknowns."""
        return {
            name: np.broadcast_to(points, self.mesh.shape)[self.unknowns[field]].ravel()
            for name, points in self.mesh.coordinates.items()
        }

    def embedding(self, field: str) -> np.ndarray:
        """Where the field's unknowns stand in its flat slots."""
        return np.arange(self.mesh.size).reshape(self.mesh.shape)[self.unknowns[field]].ravel()

    def count(self, field: str) -> int:
        return math.prod(self.shapes[field])


def _smeared(nodes: Axis, data: Axis, cells: int) -> sparse.csr_array:
    """The mean of the values so many cells to either side, by lines, which do not ring."""
    sides = [data.exact_points + sign * cells * nodes.step for sign in (-1, 1)]
    low, high = (
        interpolation_matrix(nodes, side if nodes.periodic else side.clip(*nodes.bounds), 2)
        for side in sides
    )
    return (low + high) / 2
