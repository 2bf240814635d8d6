"""The dispersion relation det(λ - J(k)) = 0 of linearised laws, searched for growth at large k."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xpdeval.equation.terms import Fractional, Jet
from xpdeval.numerics.stability import asymptotics
from xpdeval.numerics.stability.asymptotics import Growth, Polynomial
from xpdeval.numerics.stability.energy_bound import bounded_at
from xpdeval.numerics.stability.linearised import FrozenTerm

# States searched for each guess: at most this many extreme ones, and this many more.
_EXTREME_STATES, _OTHER_STATES = 12, 4


@dataclass(frozen=True)
class Fault:
    """Growth without bound at a (guess, point), along a unit wavevector."""

    growth: Growth
    state: tuple[int, int]
    direction: np.ndarray


class Dispersion:
    """The relation for each (guess, point) and direction. `left` holds each unknown's rate."""

    def __init__(
        self, left: Sequence[Jet | Fractional], terms: list[FrozenTerm], dims: tuple[str, ...]
    ) -> None:
        self.left, self.terms, self.dims = left, terms, dims
        self.shape = np.broadcast_shapes((1, 1), *(term.coefficient.shape for term in terms))
        self._values = [np.broadcast_to(term.coefficient, self.shape) for term in terms]
        self._known: dict[bytes, Growth | None] = {}
        # A state outside a function's domain, or missing from the data, says nothing.
        self.usable = np.ones(self.shape, bool)
        for values in self._values:
            self.usable &= np.isfinite(values)

    @cached_property
    def suspect(self) -> np.ndarray:
        """The states that the energy estimate does not clear."""
        return self.usable & np.logical_not(bounded_at(self.terms, self.left, self.dims))

    def faults(self) -> list[Fault]:
        """For each guess under which short waves grow without bound, the plainest and fastest."""
        found = []
        for guess in np.flatnonzero(self.suspect.any(axis=1)).tolist():
            states = self.sample(guess, _EXTREME_STATES, _OTHER_STATES)
            each = [f for state in states for f in self.faults_at(state, self._directions)]
            if each:
                found.append(max(each, key=lambda fault: fault.growth))
        return found

    def faults_at(self, state: tuple[int, int], directions: np.ndarray) -> Iterator[Fault]:
        """Along each direction in turn, until one is plain."""
        for direction, values in zip(directions, self._symbols(state, directions), strict=True):
            if growth := self._growth(values):
                yield Fault(growth, state, direction)
                if growth.leading:
                    return

    def sample(self, guess: int, extreme: int, others: int) -> list[tuple[int, int]]:
        """Suspect states where coefficients are extreme, highest derivative first; then others."""
        points, chosen = np.flatnonzero(self.suspect[guess]), []
        if not points.size:
            return []
        for index in np.argsort([-term.space_order for term in self.terms], kind="stable"):
            if np.ptp(values := self._values[index][guess, points]):
                chosen += [points[values.argmin()], points[values.argmax()]]
        spread = np.random.default_rng(0).choice(points, others if chosen else 1)
        return [(guess, int(point)) for point in dict.fromkeys([*chosen[:extreme], *spread])]

    def causes(self, fault: Fault) -> list[FrozenTerm]:
        """The highest part of each term without which the growth would be slower, or absent."""
        (values,), growth = self._symbols(fault.state, fault.direction[None]), fault.growth
        highest = {t.source: t for t in sorted(self.terms, key=lambda t: t.space_order)}
        slower = []
        for source, term in highest.items():
            left = self._growth(values * [t.source != source for t in self.terms])
            if not left or (left.power, left.rate) < (growth.power, 0.99 * growth.rate):
                slower.append(term)
        return slower or [term for term in highest.values() if term.space_order]

    def _symbols(self, state: tuple[int, int], directions: np.ndarray) -> np.ndarray:
        """(direction, term), for a wavenumber of 1."""
        waves = [term.symbol(directions, self.dims) for term in self.terms]
        return np.reshape(waves, (-1, len(directions))).T * [v[state] for v in self._values]

    def _growth(self, values: np.ndarray) -> Growth | None:
        matrix: list[list[Polynomial]] = [[{} for _ in self.left] for _ in self.left]
        for index, lhs in enumerate(self.left):
            matrix[index][index][lhs.order("t") if isinstance(lhs, Jet) else 1, 0.0] = 1 + 0j, 1.0
        for t, value in zip(self.terms, values.tolist(), strict=True):
            if value:
                cell = matrix[t.row][t.column]
                asymptotics.accumulate(cell, t.time_order, t.space_order, -value, abs(value))
        # An isotropic law has the same relation in every direction.
        summed = [value for row in matrix for cell in row for value, _ in cell.values()]
        key = np.array(summed, np.complex64).tobytes() + (values != 0).tobytes()
        if key not in self._known:
            order = self.left[0].order if isinstance(self.left[0], Fractional) else 1
            self._known[key] = asymptotics.unbounded_growth(asymptotics.determinant(matrix), order)
        return self._known[key]

    @cached_property
    def _directions(self) -> np.ndarray:
        """Unit vectors: those of a small lattice, and the principal axes of any diffusion."""
        count = len(self.dims)
        reach = ({2: 12, 3: 3} if len(self.left) == 1 else {2: 2}).get(count, 1)
        lattice = np.array(list(itertools.product(range(-reach, reach + 1), repeat=count)))
        lattice = lattice[len(lattice) // 2 + 1 :]
        lattice = lattice[np.gcd.reduce(lattice, axis=1) == 1]
        lattice = lattice[np.argsort(np.abs(lattice).sum(axis=1), kind="stable")]
        forms = np.zeros((len(self.left), count, count))
        for t, values in zip(self.terms, self._values, strict=True):
            if t.row == t.column and isinstance(t.derivative, Jet) and t.space_order == 2:
                i, j = (n for n, d in enumerate(self.dims) for _ in range(t.derivative.order(d)))
                forms[t.row, i, j] += values[self.usable].mean()
        axes = [np.linalg.eigh(form + form.T)[1].T for form in forms if np.triu(form, 1).any()]
        return np.concatenate([lattice / np.linalg.norm(lattice, axis=1, keepdims=True), *axes])
