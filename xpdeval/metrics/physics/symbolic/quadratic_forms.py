"""Integrals that are quadratic in the fields, which come apart wave by wave."""

from __future__ import annotations

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from xpdeval.equation.leaves import jet_of
from xpdeval.equation.polynomials import Polynomial, fraction, proved_nonnegative
from xpdeval.equation.terms import TIME, Fractional, Jet, Sum, Term
from xpdeval.equation.variational import CANCELS, base, ordered
from xpdeval.numerics.symbols import multiplier

_ROUNDING = 1e-11
_ZOOMS = 7
_MOST_COUPLED, _MOST_ENTRIES = 4, 48

_Powers = tuple[Fraction, ...]
# A row, a column and the powers of a monomial; to its coefficient, and the size of its summands.
_Place = tuple[int, int, _Powers]
_Matrix = dict[_Place, tuple[complex, float]]


def is_plain(term: Term) -> bool:
    """A product of whole powers of jets and of fractional space derivatives."""
    return all(
        isinstance(exponent, int)
        and exponent > 0
        and (isinstance(factor, Jet) or (isinstance(factor, Fractional) and factor.dim != TIME))
        for factor, exponent in term.factors
    )


@dataclass(frozen=True, eq=False)
class Wave:
    """A wavevector, and the complex amplitude of each field in it."""

    vector: np.ndarray
    amplitudes: dict[Jet, complex]

    def integral(self, density: Sum, dims: Sequence[str]) -> float:
        """That of the density's plain quadratic terms, up to a positive factor."""
        total = 0.0
        for term, value in density.terms:
            if is_plain(term) and term.degree == 2:
                a, b = (
                    self.amplitudes.get(_field(leaf), 0) * multiplier(leaf, list(self.vector), dims)
                    for leaf in _pair(term)
                )
                total += float((value * np.conj(a) * b).real)
        return total


def _pair(term: Term) -> list[Jet | Fractional]:
    return [f for f, n in term.factors for _ in range(int(n)) if isinstance(f, Jet | Fractional)]


def _field(leaf: Jet | Fractional) -> Jet:
    return base(jet_of(leaf))


def _monomial(
    leaf: Jet | Fractional, signs: Sequence[float], dims: Sequence[str]
) -> tuple[complex, _Powers]:
    """The leaf's symbol in one orthant, as a number times powers of |k_x|, |k_y|, ... and |k|."""
    powers = [float(jet_of(leaf).order(dim)) for dim in dims] + [0.0]
    if isinstance(leaf, Fractional):
        powers[dims.index(leaf.dim) if leaf.dim else -(len(dims) > 1)] += leaf.order
    symbol = complex(multiplier(leaf, [np.asarray(sign) for sign in signs], dims))
    return symbol / abs(symbol), tuple(map(fraction, powers))


def _characteristic(entries: Mapping[_Place, complex], size: int) -> Iterator[Polynomial]:
    """The coefficients of det(λ - matrix), in exact arithmetic."""
    from sympy import QQ_I
    from sympy.polys.matrices import DomainMatrix

    every = [powers for _, _, powers in entries]
    scale = math.lcm(*(power.denominator for powers in every for power in powers))
    ring = QQ_I.poly_ring(*(f"k{n}" for n in range(len(every[0]))))
    rows = [[ring.zero] * size for _ in range(size)]
    for (i, j, powers), value in entries.items():
        number = QQ_I(fraction(value.real), fraction(value.imag))
        rows[i][j] += ring.ring({tuple(int(power * scale) for power in powers): number})
    for coefficient in DomainMatrix(rows, (size, size), ring).charpoly():
        yield {
            tuple(map(Fraction, powers)): Fraction(int(c.x.numerator), int(c.x.denominator))
            for powers, c in coefficient.terms()
        }


class Quadratic:
    """A density of plain terms of degree two: a Hermitian matrix for each wavevector."""

    def __init__(self, density: Sum, dims: Sequence[str]) -> None:
        self.density, self.dims = density, dims
        self.fields = ordered({base(jet) for jet in density.jets})

    def is_zero(self) -> bool:
        return not any(
            value for signs in self._orthants() for value, _ in self._exact(signs).values()
        )

    def never_positive(self) -> bool:
        """Whether it is proved that no wave makes the integral positive."""
        return all(self._semidefinite(self._exact(signs)) for signs in self._orthants())

    def _orthants(self) -> list[tuple[float, ...]]:
        """The signs of a wavevector's components. Its opposite is the same wave."""
        return list(itertools.product([1.0], *[[1.0, -1.0]] * (len(self.dims) - 1)))

    def _exact(self, signs: Sequence[float]) -> _Matrix:
        values: dict[_Place, complex] = defaultdict(complex)
        sizes: dict[_Place, float] = defaultdict(float)
        for term, value in self.density.terms:
            first, second = _pair(term)
            i, j = self.fields.index(_field(first)), self.fields.index(_field(second))
            (a, p), (b, q) = (_monomial(leaf, signs, self.dims) for leaf in (first, second))
            entry, powers = value * a.conjugate() * b / 2, tuple(map(operator.add, p, q))
            for place, part in (((i, j, powers), entry), ((j, i, powers), entry.conjugate())):
                values[place] += part
                sizes[place] += abs(part)

        def kept(part: float, size: float) -> float:
            return part * (abs(part) > CANCELS * size)

        return {
            place: (complex(kept(v.real, sizes[place]), kept(v.imag, sizes[place])), sizes[place])
            for place, v in values.items()
        }

    def _semidefinite(self, matrix: _Matrix) -> bool:
        """No root of the characteristic polynomial is positive if no coefficient is negative."""
        eased = {
            (i, j, powers): value - (i == j) * CANCELS * size
            for (i, j, powers), (value, size) in matrix.items()
            if value
        }
        if all(i == j for i, j, _ in eased):
            return all(
                proved_nonnegative(
                    {p: fraction(-v.real) for (i, _, p), v in eased.items() if i == n}
                )
                for n in range(len(self.fields))
            )
        if len(self.fields) > _MOST_COUPLED or len(eased) > _MOST_ENTRIES:
            return False
        return all(map(proved_nonnegative, _characteristic(eased, len(self.fields))))

    def positive_wave(self) -> Wave | None:
        """The wave that makes the integral most clearly positive, if a search finds one."""
        vectors = self._scan()
        reach = 0.5
        for zoom in range(_ZOOMS + 1):
            matrices, sizes = self._matrices(vectors)
            scales = 1 / np.sqrt(np.where(sizes > 0, sizes, 1.0))
            matrices = matrices * scales[:, :, None] * scales[:, None, :]
            top = (
                matrices[:, 0, 0].real
                if len(self.fields) == 1
                else np.linalg.eigvalsh(matrices)[:, -1]
            )
            if top.max() > _ROUNDING:
                # Of the waves that show it about as well as the best, take the one nearest k = 1.
                distance = np.abs(np.log(np.linalg.norm(vectors, axis=1)))
                best = np.where(top >= top.max() / 2, distance, np.inf).argmin()
                amplitudes = np.linalg.eigh(matrices[best])[1][:, -1] * scales[best]
                return Wave(vectors[best], dict(zip(self.fields, amplitudes, strict=True)))
            # A band of growth may be narrower than the scan's step.
            centre = vectors[np.where(np.abs(top) > _ROUNDING, top, -np.inf).argmax()]
            offsets = np.random.default_rng(zoom).uniform(
                -1, 1, (40 * len(self.dims) ** 2, len(self.dims))
            )
            vectors = np.vstack([centre, centre + reach * np.linalg.norm(centre) * offsets])
            reach /= 4
        return None

    def _scan(self) -> np.ndarray:
        directions = np.eye(len(self.dims))
        if len(self.dims) > 1:
            others = np.random.default_rng(0).normal(size=(8 * len(self.dims), len(self.dims)))
            directions = np.vstack([directions, others / np.linalg.norm(others, axis=1)[:, None]])
        sizes = np.logspace(-10, 10, 241 if len(self.dims) == 1 else 61)
        return (directions[:, None, :] * sizes[None, :, None]).reshape(-1, len(self.dims))

    def _matrices(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrices, rid of rounding, and the size of the terms that touch each field."""
        count = len(self.fields)
        matrices = np.zeros((len(vectors), count, count), complex)
        sizes = np.zeros(matrices.shape)
        for term, value in self.density.terms:
            first, second = _pair(term)
            i, j = self.fields.index(_field(first)), self.fields.index(_field(second))
            a, b = (multiplier(leaf, list(vectors.T), self.dims) for leaf in (first, second))
            entry = value * np.conj(a) * b / 2
            entry = entry.real if i == j else entry
            for row, column, part in ((i, j, entry), (j, i, np.conj(entry))):
                matrices[:, row, column] += part
                sizes[:, row, column] += np.abs(part)
        matrices[np.abs(matrices) <= 1e-13 * sizes] = 0
        diagonal = np.diagonal(sizes, axis1=1, axis2=2)
        return matrices, np.where(diagonal > 0, diagonal, sizes.sum(axis=2))
