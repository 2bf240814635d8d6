"""The equation on one mesh, as ordinary differential equations for a real vector.

The vector holds each state variable's unknowns and then the fading copies of each memory. A complex
problem's is the same in memory, read as pairs of real numbers.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import splu

from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Coordinate, Fractional, Jet, Sum
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.solvers.finite_difference.inflow import Inflow, Pull
from xpdeval.solvers.finite_difference.kronecker import Apply, unassembled
from xpdeval.solvers.finite_difference.layout import Layout, Source
from xpdeval.solvers.finite_difference.problem import Leaf, Memory, Problem


@dataclass(frozen=True, eq=False)
class State:
    """A run at one time. `baselines` are what each memory measures its operand from."""

    t: float
    y: np.ndarray
    baselines: Mapping[str, np.ndarray]
    step: float | None = None
    peaks: np.ndarray | None = None


class Rates:
    def __init__(self, problem: Problem, layout: Layout) -> None:
        self.problem, self.layout = problem, layout
        self.fields = {name: field for name, (field, _) in problem.origins.items()}
        self.memories = {memory.name: memory for memory in problem.memories}
        sizes = {name: layout.count(self.fields[name]) for name in problem.rates}
        self.unknowns = sum(sizes.values())
        sizes |= {m.name: sizes[m.owner] * len(m.kernel.rates) for m in problem.memories}
        ends = np.cumsum(list(sizes.values())).tolist()
        self.parts = {n: slice(end - sizes[n], end) for n, end in zip(sizes, ends, strict=True)}
        self.size = ends[-1]
        self.coordinates = {field: layout.coordinates(field) for field in layout.lines}
        #: Each rate less the terms that the `fronts` stand for.
        self.expanded = dict(problem.rates)
        self.fronts = []
        for front in layout.plan.fronts:
            self.expanded[front.field] -= front.term
            factors = layout.second_derivative(front.field, front.dim)
            self.fronts.append((front, unassembled([(1.0, factors)], float)))
        self.slopes = problem.slopes_of(self.expanded) if self.fronts else problem.slopes
        self.split = {name: self._split(name, rate) for name, rate in self.expanded.items()}
        self.masses = {name: self._matrix(name, mass) for name, mass in problem.masses.items()}
        #: What Jacobians on this mesh have in common.
        self.kept: dict[object, Any] = {}
        self._derivatives: dict[tuple[str, Leaf], Apply] = {}
        self.mass_factors = {
            name: splu(mass[:, layout.embedding(self.fields[name])].astype(layout.dtype).tocsc())
            for name, mass in self.masses.items()
        }
        self.inflows = []
        for position in range(len(layout.mesh.axes)):
            groups: dict[object, list[str]] = {}
            for field, lines in layout.lines.items():
                if lines[position].walls.weak:
                    groups.setdefault(str(layout.free[field]), []).append(field)
            self.inflows += [Inflow(layout, position, group) for group in groups.values()]

    def operator(self, leaf: Leaf, name: str) -> Any:
        return self.layout.operator(leaf, self.fields[jet_of(leaf).field], self.fields[name])

    def derivative(self, leaf: Leaf, name: str) -> Apply:
        """From the slots of the leaf's variable to its values at the unknowns of `name`."""
        apply = self._derivatives.get((name, leaf))
        if apply is None:
            if isinstance(leaf, Fractional):
                matrix = self.operator(leaf, name)
                apply = lambda slots: matrix @ slots.ravel()  # noqa: E731
            else:
                fields = self.fields[leaf.field], self.fields[name]
                apply = self.layout.derivatives([(1.0, leaf)], *fields)
            self._derivatives[name, leaf] = apply
        return apply

    def _matrix(self, name: str, linear: Sum) -> Any:
        return sum(c * self.operator(jet, name) for term, c in linear.terms for jet in term.jets)

    def _split(self, name: str, rate: Sum) -> tuple[dict[str, Apply], Sum]:
        """One operator per variable for the linear terms that take derivatives, and the rest."""
        linear: dict[str, list[tuple[complex, Jet]]] = {}
        rest = []
        for term, coefficient in rate.terms:
            jet = Sum.of(term).lone_factor
            if isinstance(jet, Jet) and jet.field in self.fields and jet.orders:
                linear.setdefault(jet.field, []).append((coefficient, jet))
            else:
                rest.append((term, coefficient))
        operators = {
            other: self.layout.derivatives(terms, self.fields[other], self.fields[name])
            for other, terms in linear.items()
        }
        return operators, Sum(tuple(rest))

    def start(self, values: Mapping[str, np.ndarray], t: float, source: Source) -> State:
        y: np.ndarray = np.zeros(self.size, self.layout.dtype)
        for name, field in self.fields.items():
            nodal = self.layout.from_start(values[name])
            y[self.parts[name]] = nodal[self.layout.free[field]].ravel()
        instant = Instant(self, t, y.view(float), {}, source)
        baselines = {
            name: instant.leaf(memory.owner, memory.operand) * memory.caputo
            for name, memory in self.memories.items()
        }
        for memory in self.memories.values():
            y[self.parts[memory.owner]] *= memory.impulse
        return State(t, y.view(float), baselines)

    def carried(self, state: State, other: Rates) -> State:
        """The state on another mesh."""
        if other.layout.plan.cells == self.layout.plan.cells:
            return state
        y: np.ndarray = np.zeros(other.size, self.layout.dtype)
        old: np.ndarray = state.y.view(self.layout.dtype)

        def moved(values: np.ndarray, name: str) -> np.ndarray:
            field = self.fields[name]
            shaped = values.reshape(-1, *self.layout.shapes[field])
            return self.layout.carried(field, shaped, other.layout).ravel()

        for name, part in self.parts.items():
            owner = self.memories[name].owner if name in self.memories else name
            y[other.parts[name]] = moved(old[part], owner)
        baselines = {n: moved(b, self.memories[n].owner) for n, b in state.baselines.items()}
        return State(state.t, y.view(float), baselines, None, state.peaks)


class Instant:
    """The rates at one state and time, with each quantity that they need computed once."""

    def __init__(
        self,
        rates: Rates,
        t: float,
        y: np.ndarray,
        baselines: Mapping[str, np.ndarray],
        source: Source,
    ) -> None:
        self.rates, self.t, self.baselines, self.source = rates, t, baselines, source
        self.y: np.ndarray = np.ascontiguousarray(y).view(rates.layout.dtype)
        self._slots: dict[str, np.ndarray] = {}
        self._leaves: dict[tuple[str, object], Any] = {}

    def slots(self, name: str) -> np.ndarray:
        if name not in self._slots:
            layout, (field, order) = self.rates.layout, self.rates.problem.origins[name]
            slots = self._slots[name] = layout.held(field, self.t, order, self.source)
            slots[layout.free[field]] = self.y[self.rates.parts[name]].reshape(layout.shapes[field])
        return self._slots[name]

    def nodal(self, name: str) -> np.ndarray:
        return self.rates.layout.to_nodes(self.rates.fields[name], self.slots(name))

    def leaf(self, name: str, leaf: Leaf | Coordinate) -> Any:
        """The values of a factor at the unknowns of the variable `name`."""
        key = (self.rates.fields[name], leaf)
        values = self._leaves.get(key)
        if values is None:
            values = self._leaves[key] = self._leaf(name, leaf)
        return values

    def _leaf(self, name: str, leaf: Leaf | Coordinate) -> Any:
        rates, layout, field = self.rates, self.rates.layout, self.rates.fields[name]
        if isinstance(leaf, Coordinate):
            return np.float64(self.t) if leaf.name == "t" else rates.coordinates[field][leaf.name]
        jet = jet_of(leaf)
        if jet.field in rates.fields:
            plain = leaf is jet and not jet.orders
            if plain and (
                jet.field == name or layout.free[rates.fields[jet.field]] == layout.free[field]
            ):
                return self.y[rates.parts[jet.field]]
            return rates.derivative(leaf, name)(self.slots(jet.field))
        if jet.field in rates.memories:
            memory = rates.memories[jet.field]
            return memory.kernel.weights @ self.lags(memory)
        return layout.given_value(leaf, field, self.t, self.source)

    def lags(self, memory: Memory) -> np.ndarray:
        """How far each fading copy is behind the memory's operand."""
        key = (memory.name, None)
        if key not in self._leaves:
            copies = self.y[self.rates.parts[memory.name]].reshape(len(memory.kernel.rates), -1)
            change = self.leaf(memory.owner, memory.operand) - self.baselines[memory.name]
            self._leaves[key] = change - copies
        return self._leaves[key]

    def value(self, name: str, expression: Sum) -> np.ndarray:
        return evaluate_sum(expression, lambda leaf: self.leaf(name, leaf))

    def slope(self, name: str, leaf: Leaf) -> np.ndarray:
        return self.value(name, self.rates.slopes.get((name, leaf), Sum()))

    def inflow_terms(self) -> Iterator[Pull]:
        for inflow in self.rates.inflows:
            yield from inflow.terms(self.slope, self.t, self.source)

    def derivative(self) -> np.ndarray:
        rates = self.rates
        result = np.empty_like(self.y)
        for name, (operators, rest) in rates.split.items():
            rate = result[rates.parts[name]]
            rate[:] = self.value(name, rest) if rest.terms else 0.0
            for other, operator in operators.items():
                rate += operator(self.slots(other))
        for front, second_derivative in rates.fronts:
            potential = front.values(self.nodal(front.field))
            result[rates.parts[front.field]] += second_derivative(potential)
        for pull in self.inflow_terms():
            misfit = pull.matrix @ self.slots(pull.by).ravel() - pull.target
            result[rates.parts[pull.on]][pull.rows] += pull.strength * misfit
        for name, mass in rates.masses.items():
            field, order = rates.problem.origins[name]
            moving = mass @ rates.layout.held(field, self.t, order + 1, self.source).ravel()
            rate = result[rates.parts[name]]
            rate[:] = rates.mass_factors[name].solve(rate - moving)
        for name, memory in rates.memories.items():
            result[rates.parts[name]] = (memory.kernel.rates[:, None] * self.lags(memory)).ravel()
        return result.view(float)
