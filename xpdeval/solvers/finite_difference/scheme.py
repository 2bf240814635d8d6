"""What the members of a run share: the problem, and its discretisations as they are needed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xpdeval.equation.terms import Coordinate, Jet, Sum
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.mesh import cell_count, rms, spread, unresolved_part
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.stencils import apply_along, derivative_matrix
from xpdeval.solvers.finite_difference.closure import choose_walls, extra_nodes
from xpdeval.solvers.finite_difference.drive import Curve
from xpdeval.solvers.finite_difference.fronts import fronts
from xpdeval.solvers.finite_difference.layout import Layout, Plan, Source
from xpdeval.solvers.finite_difference.problem import Problem, order_along
from xpdeval.solvers.finite_difference.rates import Rates
from xpdeval.solvers.settings import Solver

_ACCURACY = 8
_CHECK_ACCURACY = 6
# At a front, all high orders make much the same error, so only a low one shows it.
_CHECK_ACCURACY_AT_FRONTS = 2

_FEWEST_CELLS = 14
_MOST_CELLS = 1024
_MOST_DENSE_CELLS = 256
_MOST_NODES = 70_000
# Smaller meshes cost little more than the calls that step them.
_WORTH_THINNING = 2000
_GENTLE = 0.01
_CELLS_FOR_A_ROUGH_START = 128
_KEPT = 6


@dataclass(eq=False)
class Scheme:
    problem: Problem
    grid: Grid
    boundary: Boundary
    solver: Solver
    dtype: type
    begin: float
    horizon: float
    _rates: dict[Plan, Rates] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_rates": {}}

    def rates(self, plan: Plan, check: bool = False) -> Rates:
        """The plan's discretisation, or one of lower order to `check` it by."""
        if check:
            accuracy = _CHECK_ACCURACY_AT_FRONTS if plan.fronts else _CHECK_ACCURACY
            plan = replace(plan, accuracy=accuracy)
        rates = self._rates.pop(plan, None)
        if rates is None:
            time_order = 1 + max(order for _, order in self.problem.origins.values())
            rates = Rates(self.problem, Layout(self.grid, plan, self.dtype, time_order))
        self._rates[plan] = rates
        if len(self._rates) > _KEPT:
            del self._rates[next(iter(self._rates))]
        return rates

    def first_plan(self, start: Mapping[str, np.ndarray], source: Source) -> Plan:
        problem, axes = self.problem, self.grid.axes

        def at_start(expression: Sum) -> np.ndarray:
            values = evaluate_sum(expression, lambda leaf: self._on_data(leaf, start, source))
            return np.broadcast_to(values, self.grid.shape)

        walls = tuple(
            (
                name,
                tuple(
                    choose_walls(problem, self.boundary, name, axis, at_start, position)
                    for position, axis in enumerate(axes)
                ),
            )
            for name in problem.system.fields
        )
        roughest = max(self.roughness(start, position) for position in range(len(axes)))
        gentle = self.dtype is float and roughest < _GENTLE
        nodes = tuple(extra_nodes(problem, self.grid, axis.name, gentle) for axis in axes)
        cells = tuple(self._first_cells(position, start) for position in range(len(axes)))
        found = tuple(fronts(problem, start, self.grid.names))
        return Plan(cells, nodes, walls, _ACCURACY, found)

    def _on_data(self, leaf: object, start: Mapping[str, np.ndarray], source: Source) -> Any:
        if isinstance(leaf, Coordinate):
            return np.float64(self.begin) if leaf.name == "t" else self.grid.coordinates[leaf.name]
        if leaf in self.problem.given:
            assert isinstance(leaf, Jet)
            return Curve(source.data.given(leaf)).at(self.begin, leaf.order("t"))
        if not isinstance(leaf, Jet) or leaf.field not in start:
            return np.float64(0.0)
        values = start[leaf.field]
        for position, axis in enumerate(self.grid.axes):
            values = apply_along(derivative_matrix(axis, leaf.order(axis.name)), values, position)
        return values

    def _first_cells(self, position: int, start: Mapping[str, np.ndarray]) -> int:
        axis, problem = self.grid.axes[position], self.problem
        orders = [order_along(leaf, axis.name) for leaf in problem.leaves]
        if not any(orders):
            return 0
        cells, fewest = cell_count(axis), _FEWEST_CELLS + 2 * max(0, math.ceil(max(orders)) - 4)
        if self.solver.modes is not None:
            return max(fewest, self.solver.modes - (not axis.periodic))
        if self.solver.refine is not None:
            return max(fewest, round(self.solver.refine * cells))
        costly = self.grid.size > _WORTH_THINNING or (problem.dense and cells > _MOST_DENSE_CELLS)
        # Only the start can say that fewer points will do, so nothing else may vary in space.
        if costly and not problem.given and not problem.coordinates - {"t"} and self._plain_walls:
            rough = self.roughness(start, position)
            thinning = (0.01 * self.solver.rtol / max(rough, 1e-300)) ** (1 / _ACCURACY)
            while thinning >= 2 and cells >= 64:
                cells, thinning = math.ceil(cells / 2), thinning / 2
        if len(self.grid.axes) > 1:
            return max(cells, fewest)
        if self.roughness(start, position) > _GENTLE:
            # On its own points, high-order differences would read overshoots into a rough start.
            fewest = _CELLS_FOR_A_ROUGH_START
        return cells * math.ceil(fewest / cells)

    @property
    def _plain_walls(self) -> bool:
        walls = (wall for pair in self.boundary.conditions.values() for wall in pair)
        return len(self.grid.axes) == 1 or not any(
            isinstance(getattr(wall, "value", ""), str) for wall in walls
        )

    def roughness(self, values: Mapping[str, np.ndarray], position: int) -> float:
        """The share of the fields that the data's points along an axis do not resolve."""
        axis = self.grid.axes[position]
        if axis.size < 5:
            return 0.0
        return max(
            rms(unresolved_part(values[name], axis, position)) / (spread(values[name]) or 1.0)
            for name in self.problem.system.fields
        )

    def finer(self, plan: Plan, wanted: list[bool], eased: bool = False) -> tuple[int, ...] | None:
        """The cells after refining along the wanted axes, or None if that is too many."""
        # Doubling costs a plane up to sixteen times the work, so it takes smaller strides, and
        # smaller still where the aim is `eased` by the data's noise and so is seldom far off.
        factor = 1.25 if eased else 1.5
        if len(plan.cells) == 1:
            factor = 2.0 if plan.cells[0] < 0.9 * _MOST_CELLS else 1.5
        cells = tuple(
            round(factor * n) if w else n for n, w in zip(plan.cells, wanted, strict=True)
        )
        if self.solver.fixed_resolution or cells == plan.cells:
            return None
        for axis, old, new in zip(self.grid.axes, plan.cells, cells, strict=True):
            most = _MOST_DENSE_CELLS if self.problem.dense else max(_MOST_CELLS, 4 * axis.size)
            if len(cells) > 1:
                most = min(most, max(_MOST_CELLS // 8, 4 * axis.size))
            if new > old and new > max(most, axis.size + 16):
                return None
        nodes = math.prod(n or size for n, size in zip(cells, self.grid.shape, strict=True))
        return cells if len(cells) == 1 or nodes <= max(_MOST_NODES, 1.1 * self.grid.size) else None
