"""A system on one basis, as ``state' = linear(state) + rest(state, time)``."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import TIME, Coordinate, Number, Sum
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.given import GivenSpectra
from xpdeval.solvers.spectral.linear import Linear, linear_operator
from xpdeval.solvers.spectral.splitting import Flux, Operator, Splitting, field_of, operators_in
from xpdeval.solvers.spectral.transforms import Analysis, Synthesis, dealiased_points, synthesise

# Higher powers are quicker by repeated squaring.
_HORNER_DEGREES = range(1, 7)


@dataclass(frozen=True, eq=False)
class Problem:
    """States have the shape (variable, row, mode): a row per member, then one per companion.

    Times count from `t0`. The outer `band` of modes along each axis is a margin that should stay
    empty; companions do without it. `frozen` holds constant stand-ins for the coefficients of
    derivatives in the rest, by variable and operator: they move into the linear part, where
    their stiffness does no harm. `drift` does the same for transport by a large mean, and never
    changes. `damping` is the rate of an artificial viscosity at the last mode.
    """

    splitting: Splitting
    basis: Basis
    band: tuple[int, ...]
    members: np.ndarray
    copies: int
    t0: float
    given: GivenSpectra
    frozen: Mapping[tuple[int, Operator], complex] = field(default_factory=dict)
    drift: Mapping[tuple[int, Operator], complex] = field(default_factory=dict)
    damping: float = 0.0

    @property
    def rows(self) -> int:
        return self.copies * len(self.members)

    @cached_property
    def points(self) -> tuple[int, ...]:
        return dealiased_points(self.basis, self.splitting.degree, self.rows)

    @cached_property
    def margin(self) -> np.ndarray:
        """Which modes are in the band."""
        inner = tuple(m - width for m, width in zip(self.basis.reach, self.band, strict=True))
        return self.basis.beyond(inner)

    @cached_property
    def masses(self) -> np.ndarray:
        symbol = self.basis.symbol
        return np.array(
            [
                sum(value * symbol(next(iter(term.jets))) for term, value in mass.terms)
                for mass in self.splitting.system.masses
            ]
        )

    @cached_property
    def matrices(self) -> np.ndarray:
        """The linear part before any shift: (variable, variable, mode)."""
        variables = self.splitting.system.variables
        matrices = np.zeros((len(variables), len(variables), self.basis.size), dtype=complex)
        for target, coefficient, operator in self.splitting.linear:
            source = variables.index(field_of(operator))
            matrices[target, source] += coefficient * self.basis.symbol(operator)
        matrices /= self.masses[:, None]
        if self.damping:
            axes = zip(self.basis.numbers, self.basis.reach, strict=True)
            shares = np.ravel(sum((numbers / m) ** 4 for numbers, m in axes))
            np.einsum("vvk->vk", matrices)[:] -= self.damping * shares
        return matrices

    @cached_property
    def shift(self) -> np.ndarray | None:
        """What `frozen` and `drift` move from the rest to the linear part: (variable, 1, mode)."""
        if not self.frozen and not self.drift:
            return None
        shift = np.zeros(self.masses.shape, dtype=complex)
        for (target, operator), coefficient in {**self.frozen, **self.drift}.items():
            shift[target] += coefficient * self.basis.symbol(operator)
        return (shift / self.masses)[:, None]

    @cached_property
    def linear(self) -> Linear:
        matrices = self.matrices.copy()
        if self.shift is not None:
            np.einsum("vvk->vk", matrices)[:] += self.shift[:, 0]
        return linear_operator(matrices, self.rows)

    @cached_property
    def rest(self) -> _Rest:
        """``rest(state, time)`` is a new array."""
        return _Rest(self)

    def adopt(self, states: np.ndarray, source: Basis) -> np.ndarray:
        """States on another basis, as new ones on this, with the companions' margin empty."""
        states = self.basis.adopt(states, source)
        states[..., len(self.members) :, :] *= ~self.margin
        return states

    def rates(self, state: np.ndarray, time: float) -> np.ndarray:
        """The whole of the equation's right-hand side."""
        rates = self.rest(state, time)
        rates += np.einsum("vwk,wrk->vrk", self.matrices, state)
        if self.shift is not None:
            rates += self.shift * state
        return rates

    def pointwise(
        self, state: np.ndarray, time: float, expressions: tuple[Sum, ...] | None = None
    ) -> dict[Any, Any]:
        """The values on the grid of all that these expressions, or else the rest, are made of."""
        values = _coordinates(self.basis, self.points) | {Coordinate(TIME): self.t0 + time}
        variables = self.splitting.system.variables
        for operator in operators_in(*(expressions or self.splitting.rest)):
            name = field_of(operator)
            own = name in variables
            rows = state[variables.index(name)] if own else _GivenRows(self, operator)(time)
            values[operator] = synthesise(
                self.basis, rows * self.basis.symbol(operator), self.points
            )
        return values

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


class _GivenRows:
    """One given field's coefficients by time. A step asks for the same time twice running."""

    def __init__(self, problem: Problem, operator: Operator):
        jet = jet_of(operator)
        self._given, self._name = problem.given, jet.field
        self._how = (problem.members, problem.basis)
        self._order = jet.order(TIME)
        self._last: tuple[float, np.ndarray] | None = None

    def __call__(self, time: float) -> np.ndarray:
        if self._last is None or self._last[0] != time:
            self._last = time, self._given.at(self._name, self._order, time, *self._how)
        return self._last[1]


class _Rest:
    """The part of the rates that is evaluated on the grid. Every step waits on this."""

    def __init__(self, problem: Problem):
        basis, points, rows = problem.basis, problem.points, problem.rows
        variables, fluxes = problem.splitting.system.variables, problem.splitting.fluxes
        by_source: dict[int | _GivenRows, list[Operator]] = {}
        for operator in operators_in(*(flux.expression for flux in fluxes)):
            name = field_of(operator)
            source = variables.index(name) if name in variables else _GivenRows(problem, operator)
            by_source.setdefault(source, []).append(operator)
        self._operators = [operator for operators in by_source.values() for operator in operators]
        self._inputs = [
            (source, Synthesis(basis, np.array([*map(basis.symbol, operators)]), points, rows))
            for source, operators in by_source.items()
        ]
        self._outputs = [_Output(flux, self._operators, problem) for flux in fluxes]
        self._needs_names = any(output.general.terms for output in self._outputs)
        self._alone = len(variables) == 1 and bool(fluxes)
        self._t0, self._quadrature = problem.t0, _Quadrature(problem)
        self._shift = problem.shift
        self._dropped: tuple | None = None
        if problem.copies > 1 and problem.margin.any():
            modes = np.flatnonzero(problem.margin)
            is_run = modes[-1] - modes[0] == len(modes) - 1
            outer = slice(modes[0], modes[-1] + 1) if is_run else modes
            self._dropped = (..., slice(rows // 2, None), outer)

    def __call__(self, state: np.ndarray, time: float) -> np.ndarray:
        values: list[np.ndarray] = []
        phases = self._quadrature.phases
        for source, synthesis in self._inputs:
            rows = state[source] if isinstance(source, int) else source(time)
            values.extend(synthesis(rows if phases is None else rows * phases))
        named = []
        if self._needs_names:
            known: dict[Any, Any] = dict(zip(self._operators, values, strict=True))
            known[Coordinate(TIME)] = np.float64(self._t0 + time)
            named = [nodes | known for nodes in self._quadrature.nodes]
        rates = None if self._alone else np.zeros_like(state)
        for output in self._outputs:
            coefficients = output.analysis(output.evaluate(values, named))
            if rates is None:
                rates = coefficients[None]
            else:
                for target, symbol in output.targets:
                    rates[target] += coefficients if symbol is None else symbol * coefficients
        assert rates is not None
        if phases is not None:
            rates /= phases
        if self._dropped:
            rates[self._dropped] = 0
        if self._shift is not None:
            rates -= self._shift * state
        return rates


class _Quadrature:
    """Where the rest is sampled. A coefficient that jumps aliases on any grid.

    So companions take the midpoints, by `phases` on their modes, which shows that error. A jump at
    the seam counts as the mean of its two sides, which are the two sets of `nodes`.
    """

    def __init__(self, problem: Problem):
        basis, points = problem.basis, problem.points
        self.nodes = [_coordinates(basis, points)]
        self.phases: np.ndarray | None = None
        if not problem.splitting.coordinates - {TIME}:
            return
        halves = (np.arange(problem.rows) >= len(problem.members)) / 2
        halves = halves.reshape(-1, *[1] * len(points))[: None if problem.copies > 1 else 1]
        if problem.copies > 1:
            turns = sum(numbers / n for numbers, n in zip(basis.numbers, points, strict=True))
            self.phases = np.exp(2j * np.pi * halves * turns).reshape(problem.rows, -1)
        left, right = {}, {}
        for (name, line), length, n in zip(
            self.nodes[0].items(), basis.lengths, points, strict=True
        ):
            left[name] = line + halves * length / n
            right[name] = left[name] + length * (left[name] == line.min())
        self.nodes = [left, right] if _jumps(problem.splitting, left, right) else [left]


def _jumps(splitting: Splitting, left: dict[Any, Any], right: dict[Any, Any]) -> bool:
    """Whether the rest differs between two sets of nodes, at some ordinary state and time."""
    leaves = {leaf: np.float64(0.7) for rest in splitting.rest for leaf in rest.walk()}
    sides = (
        [evaluate_sum(rest, (leaves | at).__getitem__) for rest in splitting.rest]
        for at in (left, right)
    )
    return any(np.abs(a - b).max() > 1e-12 * np.abs(a).max() for a, b in zip(*sides, strict=True))


class _Output:
    """One flux, from the values of the operators to its coefficients."""

    def __init__(self, flux: Flux, operators: list[Operator], problem: Problem):
        basis = problem.basis
        symbols: dict[int, Any] = {}
        for target, coefficient, derivative in flux.entries:
            symbol = coefficient * basis.symbol(derivative) / problem.masses[target]
            symbols[target] = symbols.get(target, 0) + symbol
        self.targets = list(symbols.items())
        folded = np.ones(basis.size, dtype=complex)
        if len(symbols) == 1:
            ((target, folded),) = self.targets
            self.targets = [(target, None)]
        self.analysis = Analysis(basis, folded, problem.points, problem.rows)
        self._shape = (problem.rows, *problem.points)
        # Plain products go by position: looking their factors up by name would double the cost.
        products, general = {}, []
        for term, value in flux.expression.terms:
            if term.degree in _HORNER_DEGREES and all(f in operators for f, _ in term.factors):
                at = (operators.index(f) for f, p in term.factors for _ in range(int(p)))  # type: ignore[arg-type]
                products[tuple(sorted(at))] = value
            else:
                general.append((term, value))
        self._polynomial, self.general = _nested(products), Sum.collect(general)

    def evaluate(self, values: list[np.ndarray], named: list[dict[Any, Any]]) -> np.ndarray:
        total = _horner(self._polynomial, values)
        if self.general.terms:
            others = evaluate_sum(self.general, named[0].__getitem__)
            if len(named) > 1:
                others = (others + evaluate_sum(self.general, named[1].__getitem__)) / 2
            total = np.broadcast_to(others, self._shape) if total is None else total + others
        assert total is not None
        return total


#: The sum of ``values[position] * (coefficient + polynomial)`` over its entries.
_Polynomial: TypeAlias = "tuple[tuple[int, Number, _Polynomial], ...]"


def _nested(products: Mapping[tuple[int, ...], Number]) -> _Polynomial:
    """Horner's form, from coefficients by the sorted positions of their factors."""
    tails: dict[int, dict[tuple[int, ...], Number]] = {}
    for (first, *others), coefficient in products.items():
        tails.setdefault(first, {})[tuple(others)] = coefficient
    return tuple((first, tail.pop((), 0), _nested(tail)) for first, tail in tails.items())


def _horner(polynomial: _Polynomial, values: list[np.ndarray]) -> np.ndarray | None:
    """It may be one of the `values` itself."""
    total = None
    for position, coefficient, inner in polynomial:
        part = values[position]
        if (factor := _horner(inner, values) if inner else None) is not None:
            part = part * (factor + coefficient if coefficient else factor)
        elif coefficient != 1:
            part = part * coefficient
        total = part if total is None else total + part
    return total


def _coordinates(basis: Basis, points: tuple[int, ...]) -> dict[Any, Any]:
    return {Coordinate(name): line for name, line in basis.coordinates(points).items()}
