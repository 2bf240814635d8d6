"""The covariance of a fit's residuals, as the sum of two parts.

The data's noise moves the start and the forcing, and so whole runs: that part comes from perturbed
runs. What those cannot explain is taken as stationary, with a size that follows the predicted value
and a correlation that is separable in time and space, each cut off as Geyer (1992) does.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from xpdeval.evaluation.fitting.forward import FailedRun, Forward, Trial
from xpdeval.evaluation.fitting.problem import Point, Problem
from xpdeval.numerics.noise.denoising import DRAWS
from xpdeval.solvers.ivp import is_driven

# Up to this many values in a frame of all runs, more draws cost next to nothing.
_SMALL = 256
_VALUES_IN_A_BIN, _MOST_BINS = 40, 8


@dataclass(frozen=True, eq=False)
class _Stationary:
    """One channel of one record: which values, their cells, sizes, and correlation by axis."""

    values: np.ndarray
    cells: np.ndarray
    shape: tuple[int, ...]
    sizes: np.ndarray
    lags: tuple[np.ndarray, ...]
    #: How many independent values the variance of a smooth sum is known from.
    freedom: float

    def covariance(self, columns: np.ndarray) -> np.ndarray:
        """Of the sums `columns.T @ residuals`; in no direction below that of white noise."""
        from scipy.signal import fftconvolve

        scaled = columns[self.values] * self.sizes[:, None]
        white = scaled.T @ scaled
        smoothed = np.stack([_gridded(column, self.cells, self.shape) for column in scaled.T])
        for axis, lags in enumerate(self.lags, 2):
            if len(lags) > 1:
                kernel = np.r_[lags[:0:-1], lags].reshape(-1, *[1] * (smoothed.ndim - 1 - axis))
                smoothed = fftconvolve(smoothed, kernel[(None,) * axis], "same", axes=axis)
        whole = smoothed.reshape(len(white), -1)[:, self.cells] @ scaled
        gains, directions = np.linalg.eigh((whole + whole.T) / 2 - white)
        return white + directions * np.maximum(gains, 0) @ directions.T


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """In weighted residuals. `moves` (draw, value) are independent between the `pieces`."""

    moves: np.ndarray
    pieces: np.ndarray
    parts: tuple[_Stationary, ...]

    @classmethod
    def of(cls, problem: Problem, point: Point) -> ErrorModel:
        weights, fitted = problem.joined("weights"), problem.weights > 0
        robust, curvature = problem.robustness(point.predicted)
        residuals = (problem.observed - point.predicted) * weights * robust / curvature
        draws = draw_count(problem)
        moves = [_moves(forward, problem, point, draws) for forward in problem.forwards]
        pieces, channels, offset = [], [], 0
        for number, forward in enumerate(problem.forwards):
            measured = forward.measured
            segment = forward.restarts.searchsorted(measured.index(2), "right") - 1
            piece = measured.index(1) * len(forward.restarts) + segment
            pieces.append(piece * len(problem.forwards) + number)
            for channel in np.unique(measured.index(0)):
                own = np.flatnonzero(measured.index(0) == channel)
                cells = measured.cells[own] % math.prod(measured.shape[1:])
                channels.append((own + offset, cells, measured.shape[1:], forward))
            offset += len(measured.cells)
        all_moves = np.hstack(moves) * weights
        labels = np.unique(np.concatenate(pieces), return_inverse=True)[1]
        basis = problem.decomposed(point)[0]
        rest, used = _unexplained(residuals * fitted, all_moves * fitted, labels, basis, fitted)
        rest = np.where(fitted, rest, residuals)
        parts = []
        for own, cells, shape, forward in channels:
            stated = bool(forward.record.data.field.stated_noise)
            least = stated * (problem.joined("noise") * weights)[own]
            share = used * len(own) / len(rest)
            found = _stationary(rest[own], point.predicted[own], cells, shape, share, least)
            parts.append(_Stationary(own, cells, shape, *found))
        return cls(all_moves, labels, tuple(parts))

    def covariance(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the sums `columns.T @ residuals`, and each sum's degrees of freedom (Satterthwaite)."""
        if not columns.shape[1]:
            return np.zeros((0, 0)), np.zeros(0)
        terms = [(part.covariance(columns), part.freedom) for part in self.parts]
        if len(self.moves):
            pulls = [np.bincount(self.pieces, move * c) for c in columns.T for move in self.moves]
            table = np.reshape(pulls, (columns.shape[1], -1))
            # Balanced draws know a variance better than as many random ones.
            terms.append((table @ table.T / len(self.moves), 2.0 * table.shape[1]))
        total = np.sum([term for term, _ in terms], axis=0)
        shares = [np.diag(term) / np.maximum(np.diag(total), 1e-300) for term, _ in terms]
        doubt = sum(share**2 / freedom for share, (_, freedom) in zip(shares, terms, strict=True))
        return total, 1 / np.maximum(doubt, 1e-6)


def draw_count(problem: Problem) -> int:
    """0 if no noise enters the runs."""
    record, model = problem.forwards[0].record, problem.model
    equation = model.equation(dict.fromkeys(model.constants, 1.2345))
    read = any(name not in record.data.start for name in equation.variables)
    read |= is_driven(equation, record.data.boundary) or bool(problem.forwards[0].period)
    if not read or not any(any(f.record.data.noise.values()) for f in problem.forwards):
        return 0
    size = sum(
        len(f.restarts) * f.record.shape[0] * f.record.data.grid.size for f in problem.forwards
    )
    return 3 * DRAWS if size <= _SMALL else DRAWS


def _moves(forward: Forward, problem: Problem, point: Point, draws: int) -> np.ndarray:
    """(draw, value): how each draw of the noise moves the prediction."""
    moves = np.zeros((draws, len(forward.measured.cells)))
    trials = [Trial(point.vector), *(Trial(point.vector, draw) for draw in range(draws))]
    # If a perturbed run fails, the residuals are left to show what the start's error does.
    with contextlib.suppress(FailedRun):
        if draws:
            runs = forward.predicted(
                trials, problem.within(8 * problem.solver.max_evaluations).solver
            )
            moves = runs[1:] - runs[0]
    return moves


def _unexplained(
    residuals: np.ndarray,
    moves: np.ndarray,
    pieces: np.ndarray,
    basis: np.ndarray,
    fitted: np.ndarray,
) -> tuple[np.ndarray, float]:
    """The residuals less the likeliest effect of the start's error, which must not count twice,
    and how many degrees of freedom that and the fit have taken from them."""
    if not moves.any():
        return residuals, float(basis.shape[1])
    order = np.argsort(pieces, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(pieces[order])) + 1)
    modes = [np.linalg.svd(moves[:, own].T, full_matrices=False)[:2] for own in groups]
    rest, used = residuals, 0.0
    for _ in range(2):
        # Ridge regression on the moves, with the constants free to change as well.
        variance = len(moves) * np.sum(rest**2) / max(fitted.sum() - used, 1)
        both, used = np.column_stack([residuals, basis]), float(basis.shape[1])
        for own, (left, strengths) in zip(groups, modes, strict=True):
            gains = strengths**2 / (strengths**2 + variance + 1e-300)
            both[own] -= left * gains @ (left.T @ both[own])
            used += gains.sum()
        pulls = basis.T @ both
        rest = both[:, 0] - both[:, 1:] @ np.linalg.lstsq(pulls[:, 1:], pulls[:, 0])[0]
    return rest, used


def _gridded(values: np.ndarray, cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.bincount(cells, values, math.prod(shape)).reshape(shape)


def _stationary(
    residuals: np.ndarray,
    predicted: np.ndarray,
    cells: np.ndarray,
    shape: tuple[int, ...],
    used: float,
    least: np.ndarray,
) -> tuple[np.ndarray, tuple[np.ndarray, ...], float]:
    sizes, count = _sizes(residuals, predicted), len(residuals)
    standard = _gridded(residuals / np.maximum(sizes, 1e-300), cells, shape)
    lags = tuple(_correlation(standard, axis) for axis in range(1, len(shape)))
    times = [2 * each.sum() - 1 for each in lags]
    effective = count / math.prod(times)
    # The fit has taken the smoothest part of the residuals with it, which is what matters here.
    sizes = sizes / math.sqrt(max(1 - used / effective, 0.25))
    squares = [2 * np.sum(each**2) - 1 for each in lags]
    windows = sum((2 * len(each) - 1) / own for each, own in zip(lags, squares, strict=True))
    freedom = (count - used) / (math.prod(squares) * (windows - len(lags) + 1))
    return np.maximum(sizes, least), lags, max(freedom, 2.0)


def _sizes(residuals: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The root mean square in bins of the predicted value."""
    bins = int(np.clip(len(residuals) // _VALUES_IN_A_BIN, 1, _MOST_BINS))
    parts = np.array_split(np.argsort(predicted, kind="stable"), bins)
    levels, variances = np.array(
        [(predicted[p].mean(), np.mean(residuals[p] ** 2)) for p in parts]
    ).T
    return np.sqrt(np.interp(predicted, levels, variances))


def _correlation(values: np.ndarray, axis: int) -> np.ndarray:
    """At lags 0, 1, ..., for as long as the sums of neighbouring lags stay positive."""
    size = values.shape[axis]
    power = np.abs(np.fft.rfft(np.moveaxis(values, axis, -1), 2 * size)) ** 2
    sums = np.fft.irfft(power.reshape(-1, size + 1).sum(axis=0))[: size + size % 2]
    if sums[0] <= 0:
        return np.ones(1)
    lags = sums / sums[0]
    pairs = np.r_[lags[2::2] + lags[3::2], 0.0]
    kept = lags[: 2 + 2 * int(np.argmax(pairs <= 0))]
    return np.minimum.accumulate(kept.clip(0))[: np.count_nonzero(np.minimum.accumulate(kept) > 0)]
