"""A system on one Fourier basis, as u' = Lu + N(u, t), with N evaluated on a grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from xpdeval.equation.leaves import integrals_in, jet_of
from xpdeval.equation.terms import TIME, Coordinate, Sum
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.solvers.blow_up import GridSnapshot
from xpdeval.solvers.derivatives import Operator, operators_in
from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.given import GivenSpectra
from xpdeval.solvers.spectral.horner import horner, horner_form
from xpdeval.solvers.spectral.integrals import fewest_points, with_integrals
from xpdeval.solvers.spectral.linear import LinearPart
from xpdeval.solvers.spectral.projection import projected, projector
from xpdeval.solvers.spectral.splitting import Splitting, field_of
from xpdeval.solvers.spectral.transforms import dealiased_points, synthesise, transforms

_TIME = Coordinate(TIME)


@dataclass(frozen=True, eq=False)
class SpectralSystem:
    """States have the shape (variable, row, mode): a row per member, then one per companion.

    Times count from `t0`. The outer `band` of modes along each axis is a tail that should stay
    empty; companions do without it. `frozen` holds constant stand-ins for the coefficients of
    derivatives in N, by variable and operator: they move into the linear part, where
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

    def rows_of(self, positions: np.ndarray) -> np.ndarray:
        return np.concatenate([positions + n * len(self.members) for n in range(self.copies)])

    @cached_property
    def points(self) -> tuple[int, ...]:
        fewest = fewest_points(self.splitting.integrals, len(self.basis.cutoff))
        return tuple(max(n, fewest) for n in dealiased_points(self.basis, self.splitting.degree))

    @cached_property
    def tail(self) -> np.ndarray:
        """Which modes are in the band."""
        inner = tuple(m - width for m, width in zip(self.basis.cutoff, self.band, strict=True))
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
    def projector(self) -> np.ndarray | None:
        return projector(self.splitting.system, self.basis)

    @cached_property
    def matrices(self) -> np.ndarray:
        """The linear part before any shift: (variable, variable, mode)."""
        variables = self.splitting.system.variables
        matrices = np.zeros((len(variables), len(variables), self.basis.size), dtype=complex)
        for target, coefficient, operator in self.splitting.linear:
            source = variables.index(field_of(operator))
            matrices[target, source] += coefficient * self.basis.symbol(operator)
        matrices /= self.masses[:, None]
        if self.projector is not None:
            # What commutes with the projection keeps the constraints, and may stay diagonal.
            pairs = (self.projector, matrices), (matrices, self.projector)
            after, before = (np.einsum("uvk,vwk->uwk", *pair) for pair in pairs)
            matrices = matrices if np.allclose(after, before, 1e-12, 0) else after
        if self.damping:
            axes = zip(self.basis.numbers, self.basis.cutoff, strict=True)
            shares = np.ravel(sum((numbers / m) ** 4 for numbers, m in axes))
            np.einsum("vvk->vk", matrices)[:] -= self.damping * shares
        return matrices

    @cached_property
    def shift(self) -> np.ndarray | None:
        """What `frozen` and `drift` move from N to the linear part: (variable, 1, mode)."""
        if not self.frozen and not self.drift:
            return None
        shift = np.zeros(self.masses.shape, dtype=complex)
        for (target, operator), coefficient in {**self.frozen, **self.drift}.items():
            shift[target] += coefficient * self.basis.symbol(operator)
        return (shift / self.masses)[:, None]

    @cached_property
    def linear(self) -> LinearPart:
        matrices = self.matrices.copy()
        if self.shift is not None:
            np.einsum("vvk->vk", matrices)[:] += self.shift[:, 0]
        return LinearPart(matrices)

    @cached_property
    def nonlinear(self) -> _NonlinearTerm:
        """``nonlinear(state, time)`` is a new array."""
        return _NonlinearTerm(self)

    def adopt(self, states: np.ndarray, source: Basis) -> np.ndarray:
        """States on another basis, as new ones on this, with the companions' tail empty."""
        states = self.basis.adopt(states, source)
        states[..., len(self.members) :, :] *= ~self.tail
        return states

    def rates(self, state: np.ndarray, time: float) -> np.ndarray:
        """The whole of the equation's right-hand side."""
        rates = self.nonlinear(state, time)
        rates += np.einsum("vwk,wrk->vrk", self.matrices, state)
        if self.shift is not None:
            rates += self.shift * state
        return rates

    def pointwise(
        self, state: np.ndarray, time: float, expressions: tuple[Sum, ...] | None = None
    ) -> dict[Any, Any]:
        """The values on the grid of all that these expressions, or else N, are made of."""
        values = _GridValues(self, expressions or self.splitting.nonlinear)
        known = values.named(values(state, time), time) | _coordinates(self.basis, self.points)
        return with_integrals(known, values.integrals, self.basis, self.points)

    def snapshot(self, state: np.ndarray, time: float) -> GridSnapshot:
        both = synthesise(self.basis, np.stack([state, self.rates(state, time)]), self.points)
        values = self.pointwise(state, time, self.splitting.system.rates)

        def part(_: int, terms: Sum) -> np.ndarray:
            found = evaluate_sum(terms, values.__getitem__)
            return np.broadcast_to(found, both.shape[2:]).reshape(self.rows, -1)

        own, rates = both.swapaxes(1, 2).reshape(2, self.rows, -1)
        return GridSnapshot(own, rates, part)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


class _GridValues:
    """The derivatives that some expressions are made of, with `phases` on their modes."""

    def __init__(
        self, problem: SpectralSystem, expressions: Sequence[Sum], phases: np.ndarray | float = 1.0
    ):
        self._problem, self.operators = problem, operators_in(*expressions)
        self.integrals = integrals_in(*expressions)
        own = [(name, 0) for name in problem.splitting.system.variables]
        wanted = [(jet.field, jet.order(TIME)) for jet in map(jet_of, self.operators)]
        self._given = sorted(set(wanted) - set(own))
        self._sources = np.array([[*own, *self._given].index(each) for each in wanted], int)
        symbols = np.array([problem.basis.symbol(operator) for operator in self.operators])
        self._symbols = symbols.reshape(-1, 1, problem.basis.size) * phases
        self._synthesise, _ = transforms(problem.basis, problem.points, problem.rows)

    def __call__(self, state: np.ndarray, time: float) -> np.ndarray:
        """Stacked as (operator, row, *space)."""
        if self._given:
            problem, basis = self._problem, self._problem.basis
            given = [problem.given.at(*each, time, problem.members, basis) for each in self._given]
            state = np.concatenate([state, given])
        sources = state if len(state) == 1 else state.take(self._sources, 0)
        return self._synthesise(sources * self._symbols)

    def named(self, stack: np.ndarray, time: float) -> dict[Any, Any]:
        known: dict[Any, Any] = dict(zip(self.operators, stack, strict=True))
        known[_TIME] = np.float64(self._problem.t0 + time)
        return known


class _NonlinearTerm:
    """The nonlinear term, evaluated pseudospectrally. A coefficient that jumps aliases on any grid.

    So companions take the midpoints, by phases on their modes, which shows that error. A jump at
    the seam counts as the mean of its two sides, which are two sets of nodes.
    """

    def __init__(self, problem: SpectralSystem):
        basis, points, splitting = problem.basis, problem.points, problem.splitting
        self._shift, self._shape = problem.shift, (problem.rows, *points)
        self._projector = problem.projector
        _, self._analyse = transforms(basis, points, problem.rows)
        is_companion = np.arange(problem.rows) >= len(problem.members)
        self._nodes: list[dict[Any, Any]] = [{}]
        phases = np.ones((1, 1))
        if splitting.coordinates - {TIME} or splitting.integrals:
            halves = (
                is_companion.reshape(-1, *[1] * len(points))[: None if is_companion[-1] else 1] / 2
            )
            turns = sum(numbers / n for numbers, n in zip(basis.numbers, points, strict=True))
            phases = np.exp(2j * np.pi * halves * turns).reshape(len(halves), -1)
            left, right, lines = {}, {}, _coordinates(basis, points).items()
            for (name, line), length, n in zip(lines, basis.lengths, points, strict=True):
                left[name] = line + halves * length / n
                right[name] = left[name] + length * (left[name] == line.min())
            self._nodes = [left, right] if _jumps(splitting, left, right) else [left]
        self._values = _GridValues(problem, [flux.expression for flux in splitting.fluxes], phases)
        self._with_integrals = partial(
            with_integrals,
            integrals=self._values.integrals,
            basis=basis,
            points=points,
            companions=int(is_companion.sum()),
        )
        kept = ~np.outer(is_companion, problem.tail) / phases
        # For each flux, what its coefficients are multiplied by in the rates that it enters.
        self._fluxes = []
        for flux in splitting.fluxes:
            factors: dict[int, Any] = {}
            for target, coefficient, derivative in flux.entries:
                factor = coefficient * basis.symbol(derivative) / problem.masses[target] * kept
                factors[target] = factors.get(target, 0) + factor
            self._fluxes.append((*horner_form(flux.expression, self._values.operators), factors))
        self._alone = len(splitting.system.variables) == 1 and bool(self._fluxes)

    def __call__(self, state: np.ndarray, time: float) -> np.ndarray:
        rates: Any = None if self._alone else np.zeros(state.shape, complex)
        stack = self._values(state, time) if self._fluxes else state
        lookups: list[dict[Any, Any]] = []
        for polynomial, others, factors in self._fluxes:
            values = horner(polynomial, stack)
            if others.terms:
                if not lookups:
                    known = self._values.named(stack, time)
                    lookups = [self._with_integrals(known | at) for at in self._nodes]
                sides = [evaluate_sum(others, known.__getitem__) for known in lookups]
                mean = sides[0] if len(sides) == 1 else (sides[0] + sides[1]) / 2
                values = mean if values is None else values + mean
                if values.shape != self._shape:
                    values = np.broadcast_to(values, self._shape)
            coefficients = self._analyse(values)
            for target, factor in factors.items():
                if rates is None:
                    rates = (factor * coefficients)[None]
                else:
                    rates[target] += factor * coefficients
        rates = projected(self._projector, rates)
        return rates if self._shift is None else rates - self._shift * state


def _jumps(splitting: Splitting, left: dict[Any, Any], right: dict[Any, Any]) -> bool:
    """Whether N differs between two sets of nodes, at some ordinary state and time."""
    leaves = {
        leaf: np.float64(0.7) for nonlinear in splitting.nonlinear for leaf in nonlinear.walk()
    }
    sums = (*splitting.nonlinear, *(Sum.of(factor.integrand) for factor in splitting.integrals))
    sides = ([evaluate_sum(s, (leaves | at).__getitem__) for s in sums] for at in (left, right))
    return any(np.abs(a - b).max() > 1e-12 * np.abs(a).max() for a, b in zip(*sides, strict=True))


def _coordinates(basis: Basis, points: tuple[int, ...]) -> dict[Any, Any]:
    return {Coordinate(name): line for name, line in basis.coordinates(points).items()}
