"""The equation on one mesh, as ordinary differential equations.

A state has the shape (time, member, copy, unknown). The unknowns are each state variable's, and
then the fading copies of each memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Coordinate, Fractional, Integral, Jet, Sum
from xpdeval.numerics.integrals import integral_values
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.system import Unsolvable
from xpdeval.solvers.finite_difference.boundary_data import Forcing
from xpdeval.solvers.finite_difference.fronts import DegenerateDiffusion
from xpdeval.solvers.finite_difference.inflow import Inflow, Pull
from xpdeval.solvers.finite_difference.layers import LayeredFlux
from xpdeval.solvers.finite_difference.layout import Layout, Slot
from xpdeval.solvers.finite_difference.operators import Apply, KroneckerProduct
from xpdeval.solvers.finite_difference.problem import Leaf, Memory, PreparedEquation
from xpdeval.solvers.finite_difference.shocks import convection


class Rates:
    def __init__(self, problem: PreparedEquation, layout: Layout) -> None:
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
        #: Each rate less the terms that are differenced in conservative form.
        self.expanded = dict(problem.rates)
        self.fronts, self.densities = [], {f.field for f in layout.plan.fronts if f.density}
        for front in layout.plan.fronts:
            self.expanded[front.field] -= front.term
            self.fronts.append((front, layout.kept(front, partial(self._second, front))))
        self.layers: list[tuple[str, LayeredFlux]] = []
        for name, each in problem.layers(layout.plan.stepped).items():
            self.expanded[name] = each.rest
            self.layers += [(name, LayeredFlux(layout, problem, name, *f)) for f in each.fluxes]
        #: Whether any term is differenced in conservative form.
        self.conservative = bool(self.fronts or self.layers)
        self.transport = problem.transport if layout.plan.shocks else None
        if self.transport:
            self.expanded = dict(self.transport.remainders)
        self.slopes = problem.slopes_of(self.expanded) if self.conservative else problem.slopes
        self.inflows = []
        for position in range(layout.rank):
            groups: dict[object, list[str]] = {}
            for field, lines in layout.lines.items():
                if lines[0][position].walls.weak:
                    groups.setdefault(str(layout.free[field]), []).append(field)
            self.inflows += [
                layout.kept((position, *group), partial(Inflow, layout, position, group))
                for group in groups.values()
            ]
        self._operators: dict[tuple[str, Leaf], Apply] = {}
        #: What the integrators on this mesh have worked out, for those that come after them.
        self.kept: dict[object, Any] = {}

    def _second(self, front: DegenerateDiffusion) -> KroneckerProduct:
        """From values at all nodes, whatever the walls say, to their second derivative."""
        return self.layout.product(
            front.field,
            front.field,
            lambda line, _: line.nodal_derivative(2 * (line.axis.name == front.dim)),
        )

    def operator(self, leaf: Leaf, name: str) -> Apply:
        """From the slots of the leaf's variable to its values at the unknowns of `name`."""
        operator = self._operators.get((name, leaf))
        if operator is None:
            fields = self.fields[jet_of(leaf).field], self.fields[name]
            operator = self._operators[name, leaf] = self.layout.operator(leaf, *fields)
        return operator

    @cached_property
    def mass_solvers(self) -> dict[str, list[Any]]:
        """By variable and copy, the factors of its mass matrix."""
        from scipy.sparse.linalg import splu

        solvers = {}
        for name, mass in self.problem.masses.items():
            columns, pairs = self.layout.embedding(self.fields[name]), mass.terms
            terms: list[Any] = [(c, self.operator(j, name)) for t, c in pairs for j in t.jets]
            matrices: list[Any] = [
                sum(c * operator.matrices[copy] for c, operator in terms)
                for copy in range(self.layout.copies)
            ]
            solvers[name] = [
                splu(m[:, columns].astype(self.layout.dtype).tocsc()) for m in matrices
            ]
        return solvers

    def carried(self, values: np.ndarray, name: str, other: Rates) -> np.ndarray:
        """The last axis, which runs over a variable's unknowns once or more, on another mesh."""
        field = self.fields[self.memories[name].owner if name in self.memories else name]
        shaped = values.reshape(*values.shape[:-1], -1, *self.layout.shapes[field])
        return self.layout.carried(field, shaped, other.layout).reshape(*values.shape[:-1], -1)


@dataclass(eq=False)
class ODESystem:
    """The rates for some members. `baselines` are what each memory measures its operand from."""

    rates: Rates
    forcing: Forcing
    baselines: Mapping[str, np.ndarray]
    #: Where shocks are captured: the cells crossed in unit time, at the last evaluation.
    crossings: float = 0.0

    def __post_init__(self) -> None:
        self._walls: dict[str, tuple[bytes, list[tuple[Any, np.ndarray]]]] = {}

    def at(self, t: float | np.ndarray, y: np.ndarray) -> Instant:
        return Instant(self, np.array(t, float, ndmin=1), y)

    def held(self, name: str, t: np.ndarray, lead: tuple[int, ...], more: int = 0) -> np.ndarray:
        """New slots of a variable, or of `more` of its time derivatives, with only the walls'."""
        layout = self.rates.layout
        slots: np.ndarray = np.zeros((*lead, *layout.mesh.shape), layout.dtype)
        for slot, values in self.walls(name, t, more):
            slots[slot.index] = values
        return slots

    def walls(self, name: str, t: np.ndarray, more: int = 0) -> list[tuple[Slot, np.ndarray]]:
        layout, (field, order) = self.rates.layout, self.rates.problem.origins[name]
        # Newton's iterations and a step's middle stages come back to the same times.
        key = t.tobytes() + bytes(more)
        if name not in self._walls or self._walls[name][0] != key:
            strong = (slot for slot in layout.slots[field] if not slot.weak)
            values = [(s, layout.wall_value(s, t, order + more, self.forcing)) for s in strong]
            self._walls[name] = key, values
        return self._walls[name][1]


class Instant:
    """The rates at some states and their times, with each quantity that they need computed once."""

    def __init__(self, system: ODESystem, t: np.ndarray, y: np.ndarray) -> None:
        self.system, self.rates, self.t, self.y = system, system.rates, t, y
        self._slots: dict[str, np.ndarray] = {}
        self._leaves: dict[tuple[str, object], Any] = {}

    def slots(self, name: str) -> np.ndarray:
        if name not in self._slots:
            layout, field, lead = self.rates.layout, self.rates.fields[name], self.y.shape[:-1]
            slots = self._slots[name] = self.system.held(name, self.t, lead)
            own = self.y[..., self.rates.parts[name]]
            slots[layout.unknowns[field]] = own.reshape(*lead, *layout.shapes[field])
        return self._slots[name]

    def nodal(self, name: str) -> np.ndarray:
        return self.rates.layout.to_nodes(self.rates.fields[name], self.slots(name))

    def leaf(self, name: str, leaf: Leaf | Coordinate | Integral) -> Any:
        """The values of a factor at the unknowns of the variable `name`."""
        key = (self.rates.fields[name], leaf)
        values = self._leaves.get(key)
        if values is None:
            values = self._leaves[key] = self._leaf(name, leaf)
        return values

    def _leaf(self, name: str, leaf: Leaf | Coordinate | Integral) -> Any:
        rates, layout, field = self.rates, self.rates.layout, self.rates.fields[name]
        if isinstance(leaf, Coordinate):
            if leaf.name == "t":
                return self.t[:, None, None, None]
            return rates.coordinates[field][leaf.name]
        if isinstance(leaf, Integral):
            return layout.at_unknowns(field, self.at_nodes(leaf))
        jet = jet_of(leaf)
        if jet.field in rates.fields:
            plain = leaf is jet and not jet.orders
            if plain and layout.free[rates.fields[jet.field]] == layout.free[field]:
                values = self.y[..., rates.parts[jet.field]]
                return np.maximum(values, 0.0) if jet.field in rates.densities else values
            return rates.operator(leaf, name)(self.slots(jet.field))
        if jet.field in rates.memories:
            memory = rates.memories[jet.field]
            return memory.kernel.weights @ self.lags(memory)
        return layout.at_unknowns(field, layout.given_value(leaf, self.t, self.system.forcing))

    def at_nodes(self, leaf: Leaf | Coordinate | Integral) -> np.ndarray:
        """The values of a factor at all nodes, those on the walls too."""
        if ("", leaf) not in self._leaves:
            shape = (*self.y.shape[:-1], *self.rates.layout.mesh.shape)
            self._leaves["", leaf] = np.broadcast_to(self._at_nodes(leaf), shape)
        return self._leaves["", leaf]

    def _at_nodes(self, leaf: Leaf | Coordinate | Integral) -> np.ndarray:
        rates, layout = self.rates, self.rates.layout
        if isinstance(leaf, Coordinate):
            times = self.t.reshape(-1, 1, 1, *[1] * layout.rank)
            return times if leaf.name == "t" else layout.mesh.coordinates[leaf.name]
        if isinstance(leaf, Integral):
            parts = [
                integral_values(leaf, partial(self._of_copy, copy), layout.mesh, accuracy)
                for copy, accuracy in enumerate(layout.plan.accuracies)
            ]
            return np.stack(parts, 2) if parts[0].ndim > layout.rank else parts[0]
        if jet_of(leaf) in rates.problem.given:
            return layout.given_value(leaf, self.t, self.system.forcing)
        if isinstance(leaf, Fractional) or leaf.field in rates.memories:
            raise Unsolvable("Finite differences cannot take an integral of a fractional term.")
        if not leaf.orders:
            return self.nodal(leaf.field)
        field, slots = rates.fields[leaf.field], self.slots(leaf.field)
        make = partial(
            layout.product, field, None, lambda ln, _: ln.derivative(leaf.order(ln.axis.name))
        )
        return layout.kept(("at nodes", field, leaf.orders), make)(slots).reshape(slots.shape)

    def _of_copy(self, copy: int, leaf: Leaf | Coordinate | Integral) -> np.ndarray:
        return self.at_nodes(leaf)[:, :, copy]

    def diffusivity(self, front: DegenerateDiffusion) -> np.ndarray:
        """At all nodes. Noise below zero diffuses forwards, as its mirror image would."""

        def at_nodes(leaf: Jet | Coordinate) -> np.ndarray:
            values = self._at_nodes(leaf)
            density = isinstance(leaf, Jet) and leaf.field in self.rates.densities
            return np.abs(values) if density else values

        return evaluate_sum(front.diffusivity, at_nodes)

    def exchanges(self) -> Iterator[tuple[str, str, np.ndarray, Apply]]:
        """The fluxes across layers: a rate gains a factor times an operator on a variable."""
        for name, layer in self.rates.layers:
            weight = self.value(name, layer.weight)
            for factor, difference in layer.terms(self.t, self.system.forcing, self._at_nodes):
                yield name, layer.flux.field.field, weight * factor, difference

    def lags(self, memory: Memory) -> np.ndarray:
        """How far each fading copy is behind the memory's operand."""
        key = (memory.name, None)
        if key not in self._leaves:
            copies = self.y[..., self.rates.parts[memory.name]]
            change = self.leaf(memory.owner, memory.operand) - self.system.baselines[memory.name]
            shape = (*copies.shape[:-1], len(memory.kernel.rates), -1)
            self._leaves[key] = change[..., None, :] - copies.reshape(shape)
        return self._leaves[key]

    def value(self, name: str, expression: Sum) -> np.ndarray:
        return evaluate_sum(expression, partial(self.leaf, name))

    def pulls(self) -> Iterator[Pull]:
        for inflow in self.rates.inflows:
            yield from inflow.terms(self)

    def derivative(self, expressions: Mapping[str, Sum] | None = None) -> np.ndarray:
        """With `expressions` in place of the expanded rates, if they are given."""
        rates, lead = self.rates, self.y.shape[:-1]
        result = np.empty_like(self.y)
        for name, expression in (expressions or rates.expanded).items():
            result[..., rates.parts[name]] = self.value(name, expression)
        for front, second_derivative in rates.fronts:
            u, d = self.nodal(front.field), self.diffusivity(front)
            stack = np.stack([u, d, d * u])
            u_xx, d_xx, du_xx = second_derivative(stack)
            u, d = rates.layout.at_unknowns(front.field, stack[:2])
            result[..., rates.parts[front.field]] += (du_xx + d * u_xx - u * d_xx) / 2
        for name, source, factor, difference in self.exchanges():
            result[..., rates.parts[name]] += factor * difference(self.slots(source))
        if rates.transport:
            nodal = {name: self.nodal(name) for name in rates.fields}
            fluxes, self.system.crossings = convection(
                rates.transport, nodal, rates.layout.mesh, self.t
            )
            for name, rate in fluxes.items():
                result[..., rates.parts[name]] += rates.layout.at_unknowns(name, rate)
        for pull in self.pulls():
            result[..., rates.parts[pull.on]][..., pull.rows] += pull.strength * pull.misfit
        for name, mass in rates.problem.masses.items():
            moving = self.system.held(name, self.t, lead, more=1)
            rate = result[..., rates.parts[name]]
            for term, coefficient in mass.terms:
                rate -= coefficient * rates.operator(next(iter(term.jets)), name)(moving)
            for copy, factors in enumerate(rates.mass_solvers[name]):
                own = rate[:, :, copy]
                own[...] = factors.solve(own.reshape(-1, own.shape[-1]).T).T.reshape(own.shape)
        for name, memory in rates.memories.items():
            fading = memory.kernel.rates[:, None] * self.lags(memory)
            result[..., rates.parts[name]] = fading.reshape(*lead, -1)
        return result

    def slope(self, name: str, leaf: Leaf) -> np.ndarray:
        """The change of a rate with a leaf; for complex fields, with its conjugate held fixed."""
        if self.rates.layout.dtype is float:
            return self.value(name, self.rates.slopes.get((name, leaf), Sum()))
        # abs and conj have no complex derivative, so each direction is differenced.
        terms = self.rates.expanded[name].terms
        holding = Sum(tuple(pair for pair in terms if leaf in pair[0].walk()))
        step = 1e-6 * (np.abs(self.leaf(name, leaf)).max() or 1.0)

        def moved(by: complex) -> np.ndarray:
            return evaluate_sum(holding, lambda f: self.leaf(name, f) + by * (f == leaf)) / by

        return np.asarray(sum(moved(d * step) for d in (1, -1, 1j, -1j)) / 4)
