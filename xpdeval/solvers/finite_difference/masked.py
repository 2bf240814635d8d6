"""Finite differences on the data's own points outside a mask, with the rim held to the data.

Each node takes the most accurate stencil that does not reach into the mask, and its companion the
next lower. Stencils by the mask are centred, which keeps waves and dispersion stable.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import ndimage, sparse

from xpdeval.equation.leaves import is_nonlocal
from xpdeval.numerics.conditions import Constraint
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.region import RIM_DEPTH, Region
from xpdeval.numerics.system import Unsolvable
from xpdeval.solvers.finite_difference.boundary_data import Forcing
from xpdeval.solvers.finite_difference.closure import Line, Walls, line_of
from xpdeval.solvers.finite_difference.layout import Layout, MeshPlan, Slot
from xpdeval.solvers.finite_difference.operators import KroneckerProduct
from xpdeval.solvers.finite_difference.problem import PreparedEquation, order_along
from xpdeval.solvers.forcing import Interpolant

_ACCURACIES = (2, 4, 6, 8)
# With no extra nodes by a stated wall, one-sided stencils are stable up to this accuracy.
_ONE_SIDED = 4
_VALUE = Constraint(((0, 1.0),), None)


def check_local(problem: PreparedEquation, grid: Grid) -> None:
    """The rim must hold all that the law needs to know of the masked cells."""
    orders = (order_along(leaf, dim) for leaf in problem.leaves for dim in grid.names)
    if any(map(is_nonlocal, problem.system.rates)) or max(orders, default=0) > 2 * RIM_DEPTH:
        raise Unsolvable(
            f"Round masked cells a law must be local, and of order at most {2 * RIM_DEPTH} along "
            "each axis. Crop the mask out, or fill it in if it only hides the field."
        )


class _Assembled(KroneckerProduct):
    """One sparse matrix for each copy, on values with `rank` axes of space."""

    def __init__(self, matrices: list[sparse.csr_array], rank: int) -> None:
        super().__init__([[matrix] for matrix in matrices])
        self._space = rank

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return super().__call__(values.reshape(*values.shape[: -self._space], -1))


class MaskedLayout(Layout):
    """The unknowns are a flat list of the inner nodes, and the rim is one more slot."""

    separable = False

    def __init__(
        self, grid: Grid, plan: MeshPlan, dtype: type, time_order: int, region: Region
    ) -> None:
        mesh = Grid(tuple(map(_padded, grid.axes, region.driven)))
        walls = tuple((f, tuple(map(_stated, own, region.driven))) for f, own in plan.walls)
        super().__init__(
            mesh, replace(plan, cells=(0,) * len(mesh.axes), walls=walls), dtype, time_order
        )
        self.grid, self.plan = grid, plan
        pairs = list(zip(self.mesh.axes, grid.axes, strict=True))
        self._data_nodes: Any = np.ix_(*(n.points.searchsorted(a.exact_points) for n, a in pairs))
        self._cells: Any = np.ix_(
            *(a.exact_points.searchsorted(n.points).clip(max=a.size - 1) for n, a in pairs)
        )
        self._mask, self._inner = region.mask[self._cells], region.inner[self._cells]
        # How many nodes lie between each and the nearest stated wall.
        self._room = np.full(mesh.shape, mesh.size)
        for position, sides in enumerate(region.driven):
            for side, driven in enumerate(sides or ()):
                if driven:
                    np.moveaxis(self._mask, position, 0)[-side] = True
                else:
                    room = np.moveaxis(self._room, position, -1)
                    np.minimum(room, np.arange(room.shape[-1])[:: 1 - 2 * side], out=room)
        nearest = ndimage.distance_transform_edt(self._mask, None, False, True)
        self._nearest = np.ravel_multi_index(tuple(nearest), mesh.shape).ravel()
        cells = np.arange(grid.size).reshape(grid.shape)[self._cells]
        self._rim_cells: dict[str, np.ndarray] = {}
        for field, box in self.free.items():
            free = np.zeros(mesh.shape, bool)
            free[box] = True
            inner, rim = free & self._inner, ~(self._inner | self._mask)
            self.unknowns[field], self.shapes[field] = (..., *inner.nonzero()), (int(inner.sum()),)
            self._rim_cells[field] = cells[rim]
            # First, so that a stated wall holds where it crosses the rim.
            self.slots[field].insert(
                0, Slot(field, -1, 0, _VALUE, (..., *rim.nonzero()), False, None)
            )

    def wall_value(
        self, slot: Slot, t: np.ndarray, derivative: int, forcing: Forcing
    ) -> np.ndarray:
        if slot.values is not None:
            return super().wall_value(slot, t, derivative, forcing)
        if not forcing.follows(slot.field):
            return np.zeros((len(t), 1, 1, 1))
        if slot not in forcing.curves:
            copies = forcing.rim(slot.field, self._rim_cells[slot.field])
            forcing.curves[slot] = Interpolant(forcing.times, copies[: self.copies])
        return forcing.curves[slot].at(t, derivative)

    def product(
        self, field: str, target: str | None, factor: Callable[[Line, int], Any]
    ) -> KroneckerProduct:
        """Everywhere, a masked node has the row of the nearest that is not."""
        rows = self._nearest if target is None else self.embedding(target)
        rungs, best = [], np.zeros(len(rows), int)
        for rung, accuracy in enumerate(_ACCURACIES):
            lines = (line_of(each.axis, each.walls, accuracy) for each in self.lines[field][0])
            factors = (factor(line, at) for at, line in enumerate(lines))
            rungs.append(reduce(partial(sparse.kron, format="csr"), factors)[rows])
            clear = abs(rungs[-1]) @ self._mask.ravel() == 0
            if accuracy > _ONE_SIDED:
                clear &= self._room.ravel()[rows] > accuracy // 2
            best[clear] = rung
        stacked, matrices = sparse.vstack(rungs, format="csr"), []
        for copy, accuracy in enumerate(self.plan.accuracies):
            chosen = (best - copy).clip(0, _ACCURACIES.index(accuracy))
            matrices.append(stacked[chosen * len(rows) + np.arange(len(rows))])
        return _Assembled(matrices, self.rank)

    def from_start(self, field: str, values: np.ndarray, copy: int) -> np.ndarray:
        return values[:, *self._cells]

    def to_nodes(self, field: str, slots: np.ndarray) -> np.ndarray:
        make = partial(self.product, field, None, lambda line, _: line.to_nodes)
        return self.kept(("to nodes", field), make)(slots).reshape(slots.shape)

    def to_data(self, field: str, slots: np.ndarray) -> np.ndarray:
        return self.to_nodes(field, slots)[..., *self._data_nodes]

    def boxed(self, field: str, unknowns: np.ndarray) -> np.ndarray:
        values = np.full((*unknowns.shape[:-1], *self.mesh.shape), np.nan, unknowns.dtype)
        values[self.unknowns[field]] = unknowns
        return values

    def solved(self, nodal: np.ndarray) -> np.ndarray:
        return np.where(self._inner, nodal, np.nan)


def _padded(axis: Axis, driven: tuple[bool, bool] | None) -> Axis:
    """With a masked node beyond each driven wall, and a node on each stated one that lacks it."""
    points = axis.exact_points
    walls = Axis(axis.name, points, axis.periodic, axis.cell_centred).bounds
    beyond = 2 * points[0] - points[1], 2 * points[-1] - points[-2]
    ends = [beyond[side] if follows else walls[side] for side, follows in enumerate(driven or ())]
    return Axis(axis.name, np.union1d(points, ends), axis.periodic)


def _stated(walls: Walls, driven: tuple[bool, bool] | None) -> Walls:
    """Without the constraints of driven walls, whose place the rim takes."""
    if driven is None or all(driven):
        return Walls()
    if walls.weak:
        raise Unsolvable(
            "Round masked cells, a law of first order along an axis takes no stated wall there. "
            "Pass bc='data'."
        )
    return Walls((() if driven[0] else walls.sides[0], () if driven[1] else walls.sides[1]))
