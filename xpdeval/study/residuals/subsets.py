"""Least squares on subsets of a table's terms, and a beam search for the best of each size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xpdeval.equation.terms import Sum, Term
from xpdeval.study.residuals.record import TermColumns
from xpdeval.study.result import Undefined


@dataclass(frozen=True)
class _FitLimits:
    #: A squared residual below this share of the left-hand side's is as good as none.
    negligible: float = 1e-6
    #: A unit column with less than this (squared) outside the span of others adds nothing.
    dependent: float = 1e-10
    #: Chance gains up to this many variances of one independent value: the best of many terms, in
    #: noise that the test functions colour.
    chance: float = 20.0
    #: A misfit that is not noise must differ by this share to tell two laws apart.
    systematic: float = 0.1
    #: The subsets of each size that are extended, times the number of terms; and those refitted.
    beam: int = 2**12
    refitted: int = 12


_LIMITS = _FitLimits()
NEGLIGIBLE_MISFIT = _LIMITS.negligible


@dataclass(frozen=True, eq=False)
class SubsetFit:
    """Sums of squares, as shares of the left-hand side's. `weights` combine the unit columns,
    that of the left-hand side first, into the residual."""

    subset: tuple[int, ...]
    weights: np.ndarray
    squared: float
    noise: float
    quadrature: float

    @property
    def floor(self) -> float:
        return self.noise + self.quadrature

    @property
    def excess(self) -> float:
        return self.squared - self.noise


class Subsets:
    """Fits of the first of some columns by the others. Those that are not finite count as 0."""

    def __init__(
        self, columns: TermColumns, unevenness: float, doubt: float, aliasing: float = 0.0
    ) -> None:
        """`unevenness` and `doubt` are the noise model's; `aliasing` is a floor for any fit."""
        if not columns.values.shape[1]:
            raise Undefined("no test function fits between missing values and the training part")
        self.terms, self.places, self.doubt = columns.terms, columns.places, doubt
        self.aliasing = aliasing
        with np.errstate(all="ignore"):
            lengths = np.linalg.norm(columns.values[0], axis=0)
            self.finite = np.isfinite(lengths + abs(columns.values[1:].sum(axis=(0, 1))))
            self._lengths = np.where(self.finite & (lengths > 0), lengths, 1.0)
            self.values = np.where(self.finite, columns.values / self._lengths, 0)
        self.draws, self.independence = len(self.values) - 2, columns.independence / unevenness
        self.size = max(self.values.shape[1] * self.independence, 1.0)
        grams = self.values.conj().transpose(0, 2, 1) @ self.values
        self._gram, self._noise = grams[0], grams[1:-1].sum(axis=0) / max(self.draws, 1)
        self._grams = self._gram, self._noise, grams[-1]

    def subset(self, terms: Sequence[Term]) -> tuple[int, ...]:
        return tuple(map(self.terms.index, terms))

    def stated(self, rhs: Sum) -> SubsetFit:
        subset, weights = self.subset(list(rhs.coefficients)), np.eye(1, len(self.terms))[0]
        values = np.array(list(rhs.coefficients.values()))
        weights = weights.astype(np.result_type(values, self._gram))
        weights[list(subset)] -= values * self._lengths[list(subset)] / self._lengths[0]
        return self.scored(subset, weights)

    def rhs(self, fit: SubsetFit) -> Sum:
        """Less the terms that only rounding gives a coefficient."""
        values = (
            -np.where(abs(fit.weights) > _LIMITS.dependent, fit.weights, 0)
            * self._lengths[0]
            / self._lengths
        )
        return Sum.collect((self.terms[at], values[at].item()) for at in fit.subset)

    def scored(self, subset: tuple[int, ...], weights: np.ndarray) -> SubsetFit:
        squared, noise, error = (_energy(gram, weights) for gram in self._grams)
        return SubsetFit(subset, weights, squared, noise, max(error, self.aliasing))

    def fit(self, subset: Sequence[int]) -> SubsetFit:
        """Least squares, corrected for the noise in the columns, which shrinks coefficients."""
        at, weights = list(subset), np.eye(1, len(self.terms), dtype=self._gram.dtype)[0]
        inverse = np.linalg.inv(self._gram[at][:, at] + 1e-13 * np.eye(len(at)))
        plain = weights[at] = -inverse @ self._gram[at, 0]
        pull = inverse @ self._noise[at]
        # Two terms of a Neumann series, which diverges for a column that is mostly noise.
        for _ in range(2 * bool(self.draws and np.trace(pull[:, at]).real < 1)):
            weights[at] = plain + pull @ weights
        return self.scored(tuple(at), weights)

    def scaled(self, fit: SubsetFit) -> tuple[float, SubsetFit]:
        """The one factor on all its coefficients that fits best, and that fit."""
        lhs = np.eye(1, len(self.terms))[0]
        rhs, clean = lhs - fit.weights, self._gram - self._noise
        energy = _energy(clean, rhs)
        factor = complex(rhs.conj() @ clean[:, 0]).real / energy if energy > 0 else 0.0
        return factor, self.scored(fit.subset, lhs - factor * rhs)

    def beats(self, better: SubsetFit, worse: SubsetFit, least: float = NEGLIGIBLE_MISFIT) -> bool:
        """By more than chance, quadrature and the doubt about the noise's level would explain."""
        apart = _energy(self._noise, worse.weights - better.weights)
        together = _energy(self._noise, worse.weights + better.weights)
        # Both see the same noise, so that only the difference of their residuals scatters.
        margin = 2.5 * np.sqrt(apart * together * (1 + 1 / max(self.draws, 1)) / self.size)
        margin += self.doubt * abs(worse.noise - better.noise)
        margin += _LIMITS.chance * max(better.squared, better.noise) / self.size
        margin += _LIMITS.systematic * self.misfit(better) + 2 * self.sampling(worse)
        return bool(worse.excess - better.excess > margin + least)

    def sampling(self, fit: SubsetFit) -> float:
        """The quadrature's error, less the noise that a cruder rule lets through."""
        return max(fit.quadrature - 0.1 * fit.noise, 0.0)

    def misfit(self, fit: SubsetFit) -> float:
        """The part of the residual that is surely the law's own."""
        scatter = np.hypot(np.sqrt(3 / self.size), self.doubt) * fit.noise
        return max(fit.excess - fit.quadrature - 2 * float(scatter), 0.0)

    def search(
        self, starts: Sequence[Sequence[int]], largest: int, *, never_all: Sequence[int] = ()
    ) -> Iterator[list[SubsetFit]]:
        """The best extensions of the `starts`, size by size. None holds all of `never_all`."""
        count = len(self.terms)
        beam = np.zeros((0, min(map(len, starts))), int)
        for size in range(beam.shape[1], largest + 1):
            own = [sorted(start) for start in starts if len(start) == size]
            beam = np.vstack([np.array(own, int).reshape(len(own), size), beam])
            yield [self.fit(subset) for subset in beam[: len(own) + _LIMITS.refitted].tolist()]
            if size == largest or not len(beam):
                beam = np.zeros((0, size + 1), int)
                continue
            left = self._left_with_each(beam)
            if len(never_all):
                lacking = (beam[:, :, None] != np.array(never_all)).all(axis=1)
                left[np.flatnonzero(lacking.sum(1) == 1)[:, None], never_all] = np.inf
            width = max(_LIMITS.beam // count, _LIMITS.refitted)
            best = np.argsort(left, axis=None, kind="stable")[: width * 3]
            parents, added = np.divmod(best[np.isfinite(left.ravel()[best])], count)
            longer = np.sort(np.column_stack([beam[parents], added]), axis=1)
            distinct = list(dict.fromkeys(map(tuple, longer.tolist())))[:width]
            beam = np.array(distinct, int).reshape(-1, size + 1)

    def _left_with_each(self, beam: np.ndarray) -> np.ndarray:
        """(subset, term): the residual with that term added; infinite if it adds nothing."""
        rows = self._gram[beam]
        own = np.take_along_axis(rows, beam[:, None, :], axis=2) + 1e-13 * np.eye(beam.shape[1])
        solved = np.linalg.inv(own) @ rows
        outside = self._gram.diagonal().real - (rows.conj() * solved).sum(axis=1).real
        overlap = self._gram[:, 0] - (rows.conj() * solved[:, :, :1]).sum(axis=1)
        usable = outside > _LIMITS.dependent
        usable[:, 0] = False
        np.put_along_axis(usable, beam, False, axis=1)
        left = outside[:, :1] - abs(overlap) ** 2 / np.where(usable, outside, 1.0)
        return np.where(usable, left, np.inf)


def _energy(gram: np.ndarray, weights: np.ndarray) -> float:
    return max(float((weights.conj() @ gram @ weights).real), 0.0)
