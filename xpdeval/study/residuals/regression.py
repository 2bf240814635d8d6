"""Refitting a law's coefficients from the moments of one cell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xpdeval.equation.terms import Sum
from xpdeval.study.residuals.moments import TableMoments
from xpdeval.study.residuals.residual import inaccuracy
from xpdeval.study.residuals.tables import combination, quadratic
from xpdeval.study.residuals.term_table import TermTable

# Columns of unit length that are dependent to within this cannot be told apart.
_DEPENDENT = 1e-7
# The share of noise, along any combination of the columns, past which it is not corrected for.
_MOST_NOISE = 0.5


@dataclass(frozen=True, eq=False)
class Regression:
    """Arrays have an entry per term. `errors` is NaN where the data cannot tell a term apart.

    `inverse` is the diagonal of the inverse Gram matrix; `noisy` marks terms that are mostly noise.
    """

    coefficients: np.ndarray
    errors: np.ndarray
    inverse: np.ndarray
    noisy: np.ndarray
    squared: np.ndarray
    #: The part of `squared` that is clearly beyond noise and sampling.
    unexplained: np.ndarray
    #: The independent rows that are left over to show such a misfit.
    freedom: np.ndarray

    @property
    def bias(self) -> np.ndarray:
        """Squared, at most. A misfit that is not noise does not average out over the rows."""
        return self.unexplained * self.inverse

    @property
    def full_errors(self) -> np.ndarray:
        """With the `bias`, and Student's factor: few spare rows cannot rule out a misfit."""
        from scipy.special import ndtri, stdtrit

        widening = stdtrit(self.freedom, 0.975) / ndtri(0.975)
        return np.sqrt((widening * self.errors) ** 2 + self.bias)

    def term(self, index: int) -> Regression:
        parts = (self.coefficients, self.errors, self.inverse, self.noisy)
        coefficients, errors, inverse, noisy = (part[..., index] for part in parts)
        return Regression(
            coefficients, errors, inverse, noisy, self.squared, self.unexplained, self.freedom
        )


def regress(table: TermTable, cell: TableMoments, lhs: Sum, columns: np.ndarray) -> Regression:
    """Least squares, corrected for the noise in the columns, which would shrink the coefficients.

    The standard errors come from how each draw of noise would have moved the fit, so they allow
    for overlapping test functions. Misfit beyond the floor, and sampling error, widen them.
    """
    sources, weights = combination(table, lhs)
    design, response = cell.triangle[:, columns], cell.triangle[:, sources] @ weights
    lengths = np.linalg.norm(design, axis=0)
    lengths = np.where(lengths > 0, lengths, 1.0)
    left, strengths, right = np.linalg.svd(design / lengths, full_matrices=False)
    seen = strengths > _DEPENDENT
    ambiguous = np.linalg.norm(right[~seen], axis=0) > 1e-3
    # `design @ whiten` has orthonormal columns.
    whiten = right[seen].conj().T / strengths[seen] / lengths[:, None]
    target = left[:, seen].conj().T @ response
    inverse = (abs(whiten) ** 2).sum(axis=1)

    gram = cell.grams[: table.draws].sum(axis=0) / max(table.draws, 1)
    shares, directions = np.linalg.eigh(whiten.conj().T @ gram[np.ix_(columns, columns)] @ whiten)
    whiten, target = whiten @ directions, directions.conj().T @ target
    sound = shares < _MOST_NOISE
    gains = np.where(sound, 1 / (1 - np.minimum(shares, _MOST_NOISE)), 1.0)
    shared = whiten.conj().T @ gram[np.ix_(columns, sources)] @ weights
    coefficients = whiten @ (gains * (target - sound * shared))
    noisy = (abs(whiten[:, ~sound]) ** 2).sum(axis=1) > inverse / 2

    used, values = np.append(columns, sources), np.append(-coefficients, weights)
    squared = np.asarray(np.linalg.norm(cell.triangle[:, used] @ values) ** 2)
    size = max(float(cell.count) * table.independence, 1.0)
    energies = quadratic(cell.grams, used, values)
    noise = np.asarray(energies[: table.draws].sum() / max(table.draws, 1))
    error = table.sampling_error(energies[table.draws :], noise, size)
    error += inaccuracy(table, used, cell.triangle[:, used] * values)
    misfit = max(squared - noise * (1 + 2 * np.sqrt(2 / size)) - error, 0.0)
    pulls = cell.crosses[:, columns[:, None], used] @ values
    moves = (pulls @ whiten.conj() * gains) @ whiten.T
    # Less two, as for Student's t: this variance is itself an estimate.
    variance = (abs(moves) ** 2).sum(axis=0) / max(len(moves) - 2, 1)
    freedom = np.asarray(max(size - len(columns), 1.0))
    variance += inverse * (error + misfit / freedom)
    errors = np.where(ambiguous, np.nan, np.sqrt(variance))
    unexplained = np.maximum(squared - noise * (1.2 + 4 * np.sqrt(2 / size)) - 2 * error, 0.0)
    return Regression(coefficients, errors, inverse, noisy, squared, unexplained, freedom)
