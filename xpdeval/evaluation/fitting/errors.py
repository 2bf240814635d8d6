"""The covariance of a fit's residuals, as the sum of two parts.

The data's noise moves the start and the forcing, and so whole runs: that part comes from perturbed
runs. What those cannot explain is taken as stationary, with a size that follows the predicted value
and a correlation that is separable in time and space, each cut off as Geyer (1992) does.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.evaluation.fitting.forward import FailedRun, Forward, Trial
from xpdeval.evaluation.fitting.model import generic_values
from xpdeval.evaluation.fitting.problem import Point, Problem
from xpdeval.numerics.noise.denoising import DRAWS
from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.solvers.ivp import is_driven

# Up to this many values in a frame of all runs, more draws cost next to nothing.
_SMALL = 256
_VALUES_IN_A_BIN, _MOST_BINS = 40, 8
# Residuals show noise at up to so many lags, and the model's misfit beyond. Their noise replaces
# the record's if its long waves have this many times the power.
_NOISE_LAGS, _LOUDER = 8, 1.5
# Residuals that stay correlated over this many values are misfit, and say nothing of the noise.
_MISFIT_LAGS = 50
# The bound on the bias was over ten times the bias itself, so below this it is not worked out.
_BIAS_BOUND = 3.0


@dataclass(frozen=True, eq=False)
class _Stationary:
    """One channel of one record: which values, their cells, sizes, and correlation by axis."""

    values: np.ndarray
    cells: np.ndarray
    shape: tuple[int, ...]
    sizes: np.ndarray
    lags: tuple[np.ndarray, ...]
    #: How many independent values the variance of a smooth sum is known from.
    freedom: float = math.inf

    def correlated(self, columns: np.ndarray) -> np.ndarray:
        """The correlation matrix times these columns."""
        from scipy.signal import fftconvolve

        smoothed = np.stack([_gridded(column, self.cells, self.shape) for column in columns.T])
        for axis, lags in enumerate(self.lags, 2):
            if len(lags) > 1:
                kernel = np.r_[lags[:0:-1], lags].reshape(-1, *[1] * (smoothed.ndim - 1 - axis))
                smoothed = fftconvolve(smoothed, kernel[(None,) * axis], "same", axes=axis)
        return smoothed.reshape(len(smoothed), -1)[:, self.cells].T

    def covariance(self, columns: np.ndarray) -> np.ndarray:
        """Of the sums `columns.T @ residuals`; in no direction below that of white noise."""
        scaled = columns[self.values] * self.sizes[:, None]
        white, whole = scaled.T @ scaled, scaled.T @ self.correlated(scaled)
        lengths = np.sqrt(np.maximum(np.diag(white), 1e-150))
        excess = ((whole + whole.T) / 2 - white) / np.outer(lengths, lengths)
        gains, directions = np.linalg.eigh(excess)
        directions = directions * lengths[:, None]
        return white + directions * np.maximum(gains, 0) @ directions.T

    def restored(self, taken: np.ndarray, least: np.ndarray) -> _Stationary:
        """With the variance put back that was lost in fitting the directions `taken`.

        Those are smooth, as the sums that matter are, so each takes more than one value's worth.
        """
        count, longest = len(self.values), math.prod(2 * each.sum() - 1 for each in self.lags)
        lost = 0.0
        if taken.shape[1]:
            own = taken[self.values]
            energy = np.sum(own**2, axis=0)
            times = np.sum(own * self.correlated(own), axis=0) / np.maximum(energy, 1e-300)
            lost = float(np.sum(energy * times**2)) / (count * longest)
        # Along a correlated axis the lags that are summed span about twice the correlation time.
        left = 1 / (1 + lost * 2 ** sum(len(each) > 1 for each in self.lags))
        freedom = max(count / longest * left, 2.0)
        return replace(self, sizes=np.maximum(self.sizes / math.sqrt(left), least), freedom=freedom)


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """In weighted residuals. `moves` (draw, value) are independent between the `pieces`."""

    moves: np.ndarray
    pieces: np.ndarray
    parts: tuple[_Stationary, ...]
    #: How far noise in the start and the forcing moves the constants on average.
    bias: np.ndarray

    @classmethod
    def of(cls, problem: Problem, point: Point) -> ErrorModel:
        """Noise that is smooth hides from the data's own estimate, and shows in the residuals."""
        if _draw_count(problem):
            forwards = (f.rehearsed(point.vector, problem.solver) for f in problem.forwards)
            problem = replace(problem, forwards=tuple(forwards))
        model = cls._of(problem, point)
        if not model.moves.any():
            return model
        louder = [_louder(problem, point, model, forward) for forward in problem.forwards]
        if any(louder):
            pairs = zip(problem.forwards, louder, strict=True)
            problem = replace(problem, forwards=tuple(replace(f, noise=n) for f, n in pairs))
            model = cls._of(problem, point)
        return replace(model, bias=_bias(problem, point, model.moves))

    @classmethod
    def _of(cls, problem: Problem, point: Point) -> ErrorModel:
        weights, fitted = problem.joined("weights"), problem.weights > 0
        robust, curvature = problem.robustness(point.predicted)
        residuals = (problem.observed - point.predicted) * weights * robust / curvature
        draws = _draw_count(problem)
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
        explaining = all_moves * fitted, labels, basis
        rest, taken = _unexplained(residuals * fitted, *explaining, problem.count)
        rest = np.where(fitted, rest, residuals)
        parts = []
        for own, cells, shape, forward in channels:
            sizes = _sizes(rest[own], point.predicted[own])
            standard = _gridded(rest[own] / np.maximum(sizes, 1e-300), cells, shape)
            lags = tuple(_correlation(standard, axis) for axis in range(1, len(shape)))
            stated = bool(forward.record.data.field.stated_noise)
            least = stated * (problem.joined("noise") * weights)[own]
            parts.append(_Stationary(own, cells, shape, sizes, lags).restored(taken, least))
        return cls(all_moves, labels, tuple(parts), np.zeros(len(point.vector)))

    def covariance(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the sums `columns.T @ residuals`, and each one's freedom, by Satterthwaite's rule."""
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


def _draw_count(problem: Problem) -> int:
    """0 if no noise enters the runs."""
    forwards, record = problem.forwards, problem.forwards[0].record
    equation = problem.model.equation(generic_values(problem.model.constants))
    read = any(name not in record.data.start for name in equation.variables)
    read |= is_driven(equation, record.data.boundary) or bool(forwards[0].period)
    if not read or not any(any(f.record.data.noise.values()) for f in forwards):
        return 0
    size = sum(len(f.restarts) * f.record.shape[0] * f.record.data.grid.size for f in forwards)
    return 2 * DRAWS if size <= _SMALL else DRAWS


def _moves(forward: Forward, problem: Problem, point: Point, draws: int) -> np.ndarray:
    """(draw, value): how each draw of the noise moves the prediction."""
    moves = np.zeros((draws, len(forward.measured.cells)))
    trials = [Trial(point.vector), *(Trial(point.vector, draw) for draw in range(draws))]
    # If a perturbed run fails, the residuals are left to show what the start's error does.
    with contextlib.suppress(FailedRun):
        if draws:
            runs = forward.predicted(trials, problem.within(math.inf).solver)
            moves = runs[1:] - runs[0]
    return moves


def _louder(
    problem: Problem, point: Point, errors: ErrorModel, forward: Forward
) -> dict[str, NoiseModel]:
    """By field, the noise that the residuals show, where it is clearly more than the record's."""
    record, before = forward.record, problem.forwards[: problem.forwards.index(forward)]
    offset, found = sum(len(each.measured.cells) for each in before), {}
    for part in errors.parts:
        if not 0 <= (first := part.values[0] - offset) < len(forward.measured.cells):
            continue
        # On a few frames, a misfit that lasts cannot be told from noise that does not.
        longest = max(2 * lags.sum() - 1 for lags in part.lags)
        if longest > _MISFIT_LAGS or part.shape[1] < _NOISE_LAGS:
            continue
        signal = forward.signals[forward.measured.index(0)[first] // (1 + record.data.is_complex)]
        variances = (part.sizes / problem.joined("weights")[part.values]) ** 2
        time, *space = (tuple(lags[1 : _NOISE_LAGS + 1].tolist()) for lags in part.lags)
        shown = NoiseModel(math.sqrt(variances.mean()), time, tuple(space))
        if not record.data.is_complex:
            bins = np.argsort(point.predicted[part.values])
            bins = bins[np.linspace(0, len(bins) - 1, 2 * _MOST_BINS).astype(int)]
            growth = point.predicted[part.values][bins], variances[bins] / variances.mean()
            shown = replace(shown, growth=tuple(tuple(each.tolist()) for each in growth))
        for name in (name for name, source in record.sources.items() if source == signal):
            rank, own = len(part.lags), record.data.noise_models[name]
            if 0 < _LOUDER * _smooth_power(own, rank) < _smooth_power(shown, rank):
                found[name] = shown
    return found


def _smooth_power(noise: NoiseModel, rank: int) -> float:
    times = (2 * noise.correlation(axis).sum() - 1 for axis in range(rank))
    return float(noise.level**2 * math.prod(times))


def _bias(problem: Problem, point: Point, moves: np.ndarray) -> np.ndarray:
    """Least squares favours constants that damp the noise in the start and the forcing.

    This is the pull of that noise, as in regression with errors in the variables.
    """
    basis, inverse, _ = problem.decomposed(point)
    scatter, draws = np.sqrt(np.mean((moves @ basis @ inverse.T) ** 2, axis=0)), len(moves) // 4
    # The noise's energy can hardly change faster than a constant does.
    sizes = np.maximum(np.abs(point.vector), problem.typical)
    largest = np.abs(inverse @ inverse.T) @ (np.sum(moves**2) / len(moves) / sizes)
    if np.all(largest <= _BIAS_BOUND * scatter):
        return np.zeros(len(sizes))

    def run(trials: Sequence[Trial]) -> np.ndarray:
        noisy = [Trial(trial.vector, draw) for trial in trials for draw in range(draws)]
        return problem.run(noisy).reshape(len(trials), draws, -1)

    base = point.predicted + moves[:draws] / problem.joined("weights")
    slopes = problem.derivatives(point.vector, base, run) - point.jacobian
    pulls = np.einsum("dvc,dv->c", slopes, moves[:draws] * problem.weights)
    return -inverse @ (inverse.T @ pulls) / draws


def _unexplained(
    residuals: np.ndarray, moves: np.ndarray, pieces: np.ndarray, basis: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The residuals less the likeliest effect of the start's error, which must not count twice;
    and as columns the directions that this and the fit have taken from them."""
    if not moves.any():
        return residuals, basis
    order = np.argsort(pieces, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(pieces[order])) + 1)
    modes = [np.linalg.svd(moves[:, own].T, full_matrices=False)[:2] for own in groups]
    rest, taken = residuals, np.zeros_like(moves.T)
    for _ in range(2):
        # Ridge regression on the moves, with the constants free to change as well.
        variance = len(moves) * np.sum(rest**2) / max(count - np.sum(taken**2), 1)
        both = np.column_stack([residuals, basis])
        for own, (left, strengths) in zip(groups, modes, strict=True):
            roots = left * strengths / np.sqrt(strengths**2 + variance + 1e-300)
            both[own] -= roots @ (roots.T @ both[own])
            taken[own, : roots.shape[1]] = roots
        pulls = basis.T @ both
        rest = both[:, 0] - both[:, 1:] @ np.linalg.lstsq(pulls[:, 1:], pulls[:, 0])[0]
    return rest, np.hstack([taken, basis])


def _gridded(values: np.ndarray, cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.bincount(cells, values, math.prod(shape)).reshape(shape)


def _sizes(residuals: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The root mean square in bins of the predicted value."""
    bins = int(np.clip(len(residuals) // _VALUES_IN_A_BIN, 1, _MOST_BINS))
    parts = np.array_split(np.argsort(predicted, kind="stable"), bins)
    levels, variances = ([values[p].mean() for p in parts] for values in (predicted, residuals**2))
    return np.sqrt(np.interp(predicted, levels, variances))


def _correlation(values: np.ndarray, axis: int) -> np.ndarray:
    """At lags 0, 1, ..., for as long as the sums of neighbouring lags stay positive."""
    size = values.shape[axis]
    power = np.abs(np.fft.rfft(np.moveaxis(values, axis, -1), 2 * size)) ** 2
    sums = np.fft.irfft(power.reshape(-1, size + 1).sum(axis=0))[: size + size % 2]
    # A first lag within two standard errors of 0 is chance.
    if size < 2 or sums[1] <= 2 * sums[0] / math.sqrt(np.count_nonzero(values) or 1):
        return np.ones(1)
    lags = sums / sums[0]
    pairs = np.r_[lags[2::2] + lags[3::2], 0.0]
    kept = lags[: 2 + 2 * int(np.argmax(pairs <= 0))]
    return np.minimum.accumulate(kept.clip(0))[: np.count_nonzero(np.minimum.accumulate(kept) > 0)]
