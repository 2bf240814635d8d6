"""Laws linearised about given states, with the coefficients frozen there."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from xpdeval.equation.calculus import frozen, variation
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.spikes import between_spikes
from xpdeval.equation.terms import TIME, Fractional, Jet, Law, Sum
from xpdeval.numerics.pointwise import Lookup, evaluate_sum
from xpdeval.numerics.projection import projection_matrices
from xpdeval.numerics.symbols import multiplier
from xpdeval.numerics.system import System


@dataclass(frozen=True, eq=False)
class FrozenTerm:
    """`coefficient` times a derivative of unknown `column`, on the right of law `row`.

    A complex field counts as two unknowns, so coefficients are real. They are values of `slope`,
    which is a derivative of the law's term `source`, and lie between `low` and `high`.
    """

    row: int
    column: int
    derivative: Jet | Fractional
    source: Sum
    slope: Sum
    coefficient: np.ndarray
    low: np.ndarray
    high: np.ndarray
    #: Whether it was bounded by algebra, and so stands for infinitely many states.
    ranged: bool = False

    @property
    def time_order(self) -> int:
        return jet_of(self.derivative).order(TIME)

    @property
    def space_order(self) -> float:
        extra = self.derivative.order if isinstance(self.derivative, Fractional) else 0
        return float(jet_of(self.derivative).space_order + extra)

    def symbol(self, wavevectors: np.ndarray, dims: Sequence[str]) -> np.ndarray:
        """What the space derivative does to each wave of (wave, dim)."""
        return multiplier(self.derivative, list(wavevectors.T), dims)


def linearise(laws: Sequence[Law], lookup: Lookup, *, is_complex: bool) -> list[FrozenTerm]:
    """The derivative of each term of each right-hand side by each derivative of each unknown."""
    unknowns, parts = tuple(law.variable for law in laws), 1 + is_complex
    found = []
    for row, law in enumerate(laws):
        for source in (Sum((pair,)) for pair in between_spikes(law.rhs).terms):
            for column, derivative, slope in _slopes(source, unknowns, is_complex):
                values = evaluate_sum(slope, lookup)
                if is_complex and np.isnan(values).any():
                    # The slope of abs(u) holds u/abs(u), which has only a limit at zero.
                    beside = evaluate_sum(slope, lambda leaf: lookup(leaf) + 1e-100)
                    values = np.where(np.isnan(values), beside.round(50), values)
                for part, value in enumerate((values.real, values.imag)[:parts]):
                    if value.ndim or value:
                        place = row * parts + part, column, derivative
                        found.append(FrozenTerm(*place, source, slope, value, value, value))
    return found


@lru_cache(maxsize=4096)
def _slopes(
    term: Sum, unknowns: tuple[str, ...], is_complex: bool
) -> list[tuple[int, Jet | Fractional, Sum]]:
    """By unknown and derivative, along a real change of it and then along an imaginary one."""
    leaves = dict.fromkeys(f for f in term.walk() if isinstance(f, Jet | Fractional))
    found = []
    for leaf, part in itertools.product(leaves, range(1 + is_complex)):
        if (field := jet_of(leaf).field) in unknowns:
            changes = dict.fromkeys(term.walk(), Sum()) | {leaf: Sum.of(1j if part else 1.0)}
            slope = variation(
                term, changes.__getitem__, complex_fields=is_complex, of_integral=frozen
            )
            found.append((unknowns.index(field) * (1 + is_complex) + part, leaf, slope))
    return found


def fourier_jacobian(
    system: System, lookup: Lookup, waves: np.ndarray, dims: Sequence[str], *, is_complex: bool
) -> np.ndarray:
    """J(k) in û' = J û, as (*state, wave, unknown, unknown) for wavevectors (wave, dim)."""
    size = len(system.variables) * (1 + is_complex)

    def symbol(sides: Sequence[Sum]) -> np.ndarray:
        laws = [Law(n, Jet(n), side) for n, side in zip(system.variables, sides, strict=True)]
        terms = linearise(laws, lookup, is_complex=is_complex)
        states = np.broadcast_shapes(*(term.coefficient.shape for term in terms))
        matrix = np.zeros((*states, len(waves), size, size), complex)
        for t in terms:
            matrix[..., t.row, t.column] += t.coefficient[..., None] * t.symbol(waves, dims)
        return matrix

    with np.errstate(all="ignore"):
        jacobian = symbol(system.rates) / np.einsum("...ii->...i", symbol(system.masses))[..., None]
    if system.projection is None:
        return jacobian
    return (
        np.kron(projection_matrices(system, list(waves.T), dims), np.eye(1 + is_complex)) @ jacobian
    )
