"""How many conditions each wall gets, and how they enter the differences.

A field is held as its *slots*: its values at the nodes, except that the outermost nodes hold the
values of the wall's constraints instead. One matrix per axis turns slots into nodal values, so
every derivative is a fixed matrix times the slots, and the constraints hold exactly at all times.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse

from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Fractional, Jet, Sum
from xpdeval.numerics.conditions import Boundary, Constraint, constraints, parse_value
from xpdeval.numerics.grid import Axis
from xpdeval.numerics.origin import regular_walls, regularity
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.stencils import derivative_matrix, stencil_weights
from xpdeval.numerics.system import Unsolvable
from xpdeval.solvers.finite_difference.problem import PreparedEquation, order_along

# Chosen by computing the spectra of advection, waves, dispersion and beams under each condition,
# at accuracies 6 and 8; tests/solvers/finite_difference/test_closure.py repeats the computation.
NODES_FOR_WAVES = (0.2,)
NODES_FOR_DISPERSION = (0.08, 0.3)


@dataclass(frozen=True)
class Walls:
    """The constraints on one field at the (low, high) walls of one axis.

    Those of a first-order equation are `weak`: they act only where the flow enters.
    """

    sides: tuple[tuple[Constraint, ...], tuple[Constraint, ...]] = ((), ())
    weak: bool = False


@dataclass(frozen=True, eq=False)
class Line:
    """One field along one axis of the mesh."""

    axis: Axis
    walls: Walls
    accuracy: int

    @cached_property
    def free(self) -> slice:
        """The slots that hold nodal values, which are the unknowns."""
        low, high = (0, 0) if self.walls.weak else map(len, self.walls.sides)
        return slice(low, self.axis.size - high)

    def row(self, side: int, constraint: Constraint) -> np.ndarray:
        """The weights of the nodal values in a constraint."""
        points, row = self.axis.points, np.zeros(self.axis.size)
        outward = points - points[-1] if side else points[0] - points
        # One width for all of a wall's constraints, so that they speak of one polynomial.
        width = self.accuracy + max(2 * len(self.walls.sides[side]) - 1, constraint.order)
        near = slice(-width, None) if side else slice(width)
        for order, weight in constraint.weights:
            row[near] += weight * stencil_weights(outward[near], order)
        return row

    @cached_property
    def _constraint_rows(self) -> dict[int, np.ndarray]:
        return {
            self.axis.size - 1 - n if side else n: self.row(side, constraint)
            for side, each in enumerate(self.walls.sides)
            for n, constraint in enumerate(each)
            if not self.walls.weak
        }

    @cached_property
    def to_slots(self) -> sparse.csr_array:
        return _identity_but(self.axis.size, self._constraint_rows)

    @cached_property
    def to_nodes(self) -> sparse.csr_array:
        held = list(self._constraint_rows)
        if not held:
            return self.to_slots
        rows = np.array(list(self._constraint_rows.values()))
        others = -rows
        others[:, held] = np.eye(len(held))
        solved = np.linalg.solve(rows[:, held], others)
        return _identity_but(self.axis.size, dict(zip(held, solved, strict=True)))

    @cached_property
    def own_weights(self) -> list[float]:
        """At each wall, the weight of its own node in its first constraint."""
        return [self.row(side, each[0])[-side] for side, each in enumerate(self.walls.sides)]

    def derivative(self, order: int) -> sparse.csr_array:
        """From slots to a derivative at every node."""
        return _derivative(self, order)

    def nodal_derivative(self, order: int) -> sparse.csr_array:
        return _nodal_derivative(self.axis, order, self.accuracy)


def line_of(axis: Axis, walls: Walls, accuracy: int) -> Line:
    """The same object for equal lines, so that their matrices and eigenvectors are found once."""
    return _line(
        _axis(axis.name, axis.points.astype(float).tobytes(), axis.periodic), walls, accuracy
    )


@lru_cache(maxsize=64)
def _axis(name: str, points: bytes, periodic: bool) -> Axis:
    return Axis(name, np.frombuffer(points), periodic)


@lru_cache(maxsize=128)
def _derivative(line: Line, order: int) -> sparse.csr_array:
    return line.nodal_derivative(order) @ line.to_nodes if order else line.to_nodes


_line = lru_cache(maxsize=64)(Line)
_nodal_derivative = lru_cache(maxsize=128)(derivative_matrix)


def _identity_but(size: int, rows: dict[int, np.ndarray]) -> sparse.csr_array:
    matrix = sparse.eye_array(size, format="lil")
    for index, row in rows.items():
        matrix[[index]] = row
    return matrix.tocsr()


def choose_walls(
    problem: PreparedEquation,
    boundary: Boundary,
    field: str,
    axis: Axis,
    at_start: Callable[[Sum], np.ndarray],
    position: int,
) -> Walls:
    """As many constraints as the field has derivatives along the axis, shared between its walls.

    `at_start` gives the values of a sum at the start, on the data's grid.
    """
    leaves = problem.leaves_of(field)
    order = math.ceil(max((order_along(leaf, axis.name) for leaf in leaves), default=0))
    if axis.periodic or order == 0:
        return Walls()
    if (field, axis.name) not in boundary.conditions:
        raise Unsolvable(f"bc= gives no walls for the field {field} along {axis.name}.")
    counts = [order // 2, order // 2]
    along = [f for f in leaves if isinstance(f, Fractional) and f.dim in (axis.name, None)]
    if order % 2 and along:
        for side, name in enumerate(("left", "right")):
            counts[side] += any(leaf.dim is None or leaf.side == name for leaf in along)
    elif order == 1:
        counts = [1, 1]
    elif order % 2:
        # The odd condition goes where the shortest waves enter.
        name = max((n for n, (f, _) in problem.origins.items() if f == field), key=len)
        slope = problem.slopes.get((name, Jet(field, ((axis.name, order),))), Sum())
        speed = (-1) ** (order // 2 + 1) * at_start(slope).real
        low, high = speed.take(0, position).mean(), speed.take(-1, position).mean()
        low, high = low or speed.mean(), high or speed.mean()
        counts = [counts[0] + bool(low > 0), counts[1] + (not high > 0)]
    rates = [rate for name, rate in problem.rates.items() if problem.origins[name][0] == field]
    if order == 1 and any(regularity(rates, field, axis, side) for side in (0, 1)):
        raise Unsolvable(
            f"The law of {field} is singular at an end of {axis.name}, where regularity is imposed "
            "only from second order on. Leave that point out of the data."
        )
    pair = regular_walls(rates, field, axis, boundary.conditions[field, axis.name])
    first, second = (tuple(constraints(pair[side], counts[side], order)) for side in (0, 1))
    return Walls((first, second), weak=order == 1 and not along)


def extra_nodes(problem: PreparedEquation, dim: str) -> tuple[float, ...]:
    """The nodes that keep the differences stable at this axis's walls, and their spectrum real."""
    unknowns = [leaf for leaf in problem.leaves if jet_of(leaf).field in problem.origins]
    orders = {order_along(leaf, dim) for leaf in unknowns} - {0}
    highest = max(orders, default=0)
    if not highest:
        return ()
    return NODES_FOR_WAVES if highest <= 2 else NODES_FOR_DISPERSION


def has_complex_values(boundary: Boundary, dims: tuple[str, ...]) -> bool:
    """Whether the walls would make a real field complex."""
    walls = (wall for pair in boundary.conditions.values() for wall in pair)
    values = {each.value for wall in walls for each in constraints(wall, 6, 12)}
    return any(
        np.iscomplexobj(evaluate_sum(parse_value(value, dims), lambda _: np.float64(0.5)))
        for value in values
        if value is not None
    )
