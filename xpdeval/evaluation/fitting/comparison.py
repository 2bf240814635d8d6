"""Choosing between models by cross-validation, with a paired difference and its standard error."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from xpdeval.evaluation.fitting.intervals import Estimate, quantile
from xpdeval.evaluation.fitting.problem import DEPENDENT, Problem

_FOLDS, _FEWEST_RUNS = 5, 3
# A fold that moves no constant by more than this share of it is predicted to first order.
_LINEAR = 0.02
# One model holds another if its constants reach this share of the gap between them, to first order.
_NESTED = 0.9
COLUMNS = (
    *("candidate", "n_constants", "chi2", "aicc"),
    *("holdout_error", "difference", "difference_uncertainty", "tied"),
)


def folds(problem: Problem) -> np.ndarray:
    """Each value's fold: whole runs if there are enough and they share their constants, and
    otherwise blocks of time."""
    runs, blocks, count = [], [], 0
    for forward in problem.forwards:
        measured = forward.measured
        runs.append(count + measured.index(1))
        count += measured.shape[1]
        frames, rank = np.unique(measured.index(2), return_inverse=True)
        blocks.append(rank * min(_FOLDS, len(frames)) // max(len(frames), 1))
    own = any(
        problem.forwards[0].record.labels(dim) is not None
        for dim in problem.unknowns.constraints.each.values()
    )
    if count >= _FEWEST_RUNS and not own:
        return np.concatenate(runs) % _FOLDS
    found = np.concatenate(blocks)
    return found if found.any() else np.arange(len(found)) * _FOLDS // len(found)


def held_out(estimate: Estimate) -> np.ndarray:
    """Each value as predicted by constants that were fitted without it; NaN if it has no turn.

    A fold's constants are one Gauss-Newton step from those for all the data.
    """
    problem, point = estimate.problem, estimate.point
    if not (training := problem.joined("training")).all():
        return np.where(training, np.nan, point.predicted)
    roots = np.sqrt(problem.robustness(point.predicted)[0])
    design = point.jacobian * (problem.weights * roots)[:, None]
    lengths = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    residuals, labels = problem.residuals(point.predicted) * roots, folds(problem)
    low, high = problem.unknowns.bounds
    found = point.predicted.copy()
    for fold in np.unique(labels) if len(point.vector) else ():
        out = labels == fold
        step = np.linalg.lstsq(design[~out] / lengths, residuals[~out], rcond=DEPENDENT)[0]
        step = np.clip(point.vector + step / lengths, low, high) - point.vector
        predicted = point.predicted + point.jacobian @ step
        if np.any(np.abs(step) > _LINEAR * problem.sizes(point.vector)):
            run = problem.attempt(point.vector + step)
            predicted = run if np.isfinite(run).all() else predicted
        found[out] = predicted[out]
    return found


def compared(estimates: Mapping[str, Estimate]) -> pd.DataFrame:
    """A row for each model, the best first. All are held to the same values."""
    if not estimates:
        return pd.DataFrame(columns=COLUMNS)
    closest = min(estimates.values(), key=lambda e: e.problem.cost(e.point.predicted))
    problem = closest.problem
    # What is an outlier to the closest model is one to all.
    roots = np.sqrt(problem.robustness(closest.point.predicted)[0])
    misses = {
        name: (problem.observed - held_out(estimate)) * problem.joined("weights") * roots
        for name, estimate in estimates.items()
    }
    errors = {name: float(np.nanmean(miss**2)) for name, miss in misses.items()}
    best, rows = min(errors, key=lambda name: errors[name]), []
    count = np.isfinite(misses[best]).sum()
    for name in sorted(errors, key=lambda name: errors[name]):
        gap = np.nan_to_num(misses[name] - misses[best])
        variance, freedom = estimates[best].errors.covariance(gap[:, None] * roots[:, None])
        uncertainty = 2 * math.sqrt(variance.item()) / count
        difference = errors[name] - errors[best]
        # Two models may differ by no more than the errors of their runs.
        tolerance = max(estimates[each].problem.solver.rtol for each in (name, best))
        exact = (min(tolerance, 1e-5) * np.std(problem.observed * problem.joined("weights"))) ** 2
        nested = _is_within(estimates[name], estimates[best])
        evidence = difference + nested * np.sum(gap**2) / count
        tied = bool(evidence <= quantile(freedom.item()) * uncertainty or difference <= exact)
        scores = _scores(estimates[name], roots)
        rows.append([name, *scores, errors[name], difference, uncertainty, tied])
    rows[0][-1] = any(row[-1] for row in rows[1:])
    return pd.DataFrame(rows, columns=COLUMNS)


def _is_within(smaller: Estimate, larger: Estimate) -> bool:
    """Whether the larger model can mimic the smaller.

    If the smaller is true, the gap between the two is then the larger's error of estimation, for
    which the test of their difference is adjusted as Clark and West (2007) do.
    """
    gap = (larger.point.predicted - smaller.point.predicted) * larger.problem.weights
    basis = larger.parts[0]
    mimicked = np.sum((gap @ basis) ** 2) >= _NESTED * np.sum(gap**2)
    return bool(mimicked and basis.shape[1] > smaller.parts[0].shape[1])


def _scores(estimate: Estimate, roots: np.ndarray) -> tuple[int, float, float]:
    """The number of constants, χ² per value, and AICc, in which the noise is one constant more."""
    problem, size = estimate.problem, len(estimate.point.vector)
    misses, fitted = (problem.observed - estimate.point.predicted) * roots, problem.weights > 0
    noise, count = problem.joined("noise")[fitted], problem.count
    chi2 = float(np.mean((misses[fitted] / noise) ** 2)) if noise.all() else math.nan
    squared = max(float(np.sum((misses * problem.weights) ** 2)), 1e-300)
    penalty = 2 * (size + 1) * count / (count - size - 2) if count > size + 2 else math.inf
    return size, chi2, count * math.log(squared / count) + penalty
