"""Quadratic integrals by Parseval's theorem: ∫q(u) = Σ_k û(k)* H(k) û(k), with H Hermitian."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from xpdeval.equation.leaves import jet_of, remembers
from xpdeval.equation.polynomials import fraction, proved_nonnegative
from xpdeval.equation.terms import Coordinate, Fractional, Jet, Sum, Term
from xpdeval.equation.variational import CANCELS, base, net, ordered, single
from xpdeval.metrics.physics.symbolic.real_model import Shares, through, where
from xpdeval.numerics.symbols import multiplier

# Determinants of more fields cost too much. An eigenvalue is rounding below this share of its
# terms. Each zoom of the search for a growing wave is four times finer.
_MOST_COUPLED, _ROUNDING, _ZOOMS = 4, 1e-11, 7


def is_plain(term: Term) -> bool:
    """A product of whole powers of jets and of fractional space derivatives."""
    return all(
        isinstance(f, Jet | Fractional) and not remembers(f) and isinstance(n, int) and n > 0
        for f, n in term.factors
    )


def of_degree(density: Sum, degree: int) -> Sum:
    return where(density, lambda term: is_plain(term) and term.degree == degree)


def _entries(density: Sum, symbol: Callable[..., Any], k: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """The row, column and value of each summand of H(k). A symbol's conjugate is that at -k."""
    for term, value in of_degree(density, 2).terms:
        pair = [f for f, n in term.factors if isinstance(f, Jet | Fractional)] * 2
        for a, b in (pair[:2], pair[1::-1]):
            yield base(jet_of(a)), base(jet_of(b)), symbol(a, -k) * symbol(b, k) * (value / 2)


def hermitian_symbols(density: Sum, dims: Sequence[str]) -> Iterator[dict[tuple[Jet, Jet], Sum]]:
    """H's nonzero entries in each orthant, as sums of powers of |k_x|, |k_y|, ... and |k|."""

    def monomial(leaf: Jet | Fractional, signs: np.ndarray) -> Sum:
        powers: Any = Counter({Coordinate(dim): jet_of(leaf).order(dim) for dim in dims})
        if isinstance(leaf, Fractional):
            powers[Coordinate(leaf.dim or "".join(dims))] += leaf.order
        phase = complex(multiplier(leaf, list(signs), dims))
        return single(Term.from_powers(powers), phase / abs(phase))

    for signs in itertools.product([1.0], *[[1.0, -1.0]] * (len(dims) - 1)):
        summands = defaultdict(list)
        for row, column, value in _entries(density, monomial, np.array(signs)):
            summands[row, column].append(value)
        yield {place: entry for place, parts in summands.items() if (entry := net(parts)).terms}


def negative_semidefinite(density: Sum, dims: Sequence[str]) -> bool:
    """Sylvester's criterion: whether every principal minor of -H is proved never to be negative."""
    for matrix in hermitian_symbols(-density, dims):
        coupled = ordered({row for row, column in matrix if row != column})
        if len(coupled) > _MOST_COUPLED:
            return False
        minors = [entry for (row, column), entry in matrix.items() if row == column]
        for size in range(2, len(coupled) + 1):
            minors += [_minor(matrix, some) for some in itertools.combinations(coupled, size)]
        for minor in minors:
            moduli = sorted(set(minor.walk()), key=str)
            polynomial = {}
            for term, value in minor.terms:
                powers = tuple(fraction(dict(term.factors).get(k, 0)) for k in moduli)
                polynomial[powers] = fraction(value.real + CANCELS * abs(value))
            if not proved_nonnegative(polynomial):
                return False
    return True


def _minor(matrix: dict[tuple[Jet, Jet], Sum], fields: Sequence[Jet]) -> Sum:
    """By Leibniz's formula."""
    summands = []
    for columns in itertools.permutations(fields):
        swaps = sum(a.key > b.key for a, b in itertools.combinations(columns, 2))
        entries = (matrix.get(place, Sum()) for place in zip(fields, columns, strict=True))
        summands.append(math.prod(entries, start=Sum.of((-1.0) ** swaps)))
    return net(summands)


def growing_wave(density: Sum, shares: Shares, dims: Sequence[str], size: str) -> str | None:
    """The terms through which a wave makes the integral positive, if a search finds such a wave."""
    fields, symbol = ordered({base(jet) for jet in density.jets}), partial(multiplier, dims=dims)
    rng = np.random.default_rng(0)
    slanted = rng.normal(size=(8 * len(dims) * (len(dims) > 1), len(dims)))
    directions = np.vstack([np.eye(len(dims)), slanted / np.linalg.norm(slanted, axis=1)[:, None]])
    vectors = np.kron(directions, np.logspace(-10, 10, 241 if len(dims) == 1 else 61)[:, None])
    for zoom in range(_ZOOMS + 1):
        matrices = np.zeros((len(vectors), len(fields), len(fields)), complex)
        sizes = np.zeros(matrices.shape)
        for row, column, value in _entries(density, symbol, vectors.T):
            matrices[:, fields.index(row), fields.index(column)] += value
            sizes[:, fields.index(row), fields.index(column)] += np.abs(value)
        matrices[np.abs(matrices) <= 1e-13 * sizes] = 0
        # Each field is scaled by the size of its terms, so that a small one is not lost.
        scales = np.diagonal(sizes, axis1=1, axis2=2)
        scales = np.where(scales > 0, scales, sizes.sum(axis=2) + 1e-300) ** -0.5
        rates, modes = np.linalg.eigh(matrices * scales[:, :, None] * scales[:, None, :])
        top, wavenumbers = rates[:, -1], np.linalg.norm(vectors, axis=1)
        if top.max() > _ROUNDING:
            # Of the waves that show it about as well as the best, take the one nearest k = 1.
            best = np.where(top >= top.max() / 2, np.abs(np.log(wavenumbers)), np.inf).argmin()
            wave = Counter(dict(zip(fields, modes[best, :, -1] * scales[best], strict=True)))
            guilty = []
            for name, share in shares.items():
                entries = _entries(share, symbol, vectors[best])
                if name and sum(np.conj(wave[a]) * h * wave[b] for a, b, h in entries).real > 0:
                    guilty.append(name)
            return f"{through(guilty)}, from {size} waves of wavenumber {wavenumbers[best]:.3g}"
        # A band of growth may be narrower than the scan's step.
        best = np.where(np.abs(top) > _ROUNDING, top, -np.inf).argmax()
        offsets = rng.uniform(-0.5, 0.5, (40 * len(dims) ** 2, len(dims))) / 4**zoom
        vectors = np.vstack([vectors[best], vectors[best] + wavenumbers[best] * offsets])
    return None
