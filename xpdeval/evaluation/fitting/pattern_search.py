"""A compass search for the least cost, and for the edges of the 95% region around it.

A pattern's statistics are a rough function of the constants, so no derivative is taken. Each
constant moves on a ladder of values of both signs, which is then bisected at the region's edges.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from xpdeval.evaluation.fitting.pattern_runs import PatternTrial

Vector = tuple[float, ...]
Trials = dict[Vector, PatternTrial]

#: The rise in χ² at the ends of a 95% interval.
THRESHOLD = 3.841
_RATIO = 1.5
_RUNGS = _RATIO ** np.arange(-8, 4)
# Shares of a constant's starting size that are tried first, since a cost may have two valleys.
_SCOUTS = (1.0, -1.0, _RATIO**-3, -(_RATIO**-3))
_BISECTIONS = 4
# An edge is not bisected once its step is this share of the region's width.
_FINE = 0.3
_RUNS_PER_CONSTANT = 30


def rises(trials: Trials) -> dict[Vector, float]:
    """Each trial's χ² above the best's. One frame's statistics count as a single value."""
    best = min(trials.values(), key=lambda trial: trial.cost)
    return {at: (trial.cost - best.cost) / best.variance for at, trial in trials.items()}


def search(
    run: Callable[[Vector], PatternTrial], start: Vector, bounds: np.ndarray, held: Sequence[bool]
) -> tuple[Trials, bool]:
    """All trials, and whether the search finished. Of a `held` constant only the sign is sought."""
    ladders, trials = [], Trials()
    for value, limits, own in zip(start, bounds.T, held, strict=True):
        shares = np.array([-1.0, 1.0]) if own else np.r_[-_RUNGS, 0, _RUNGS]
        ladders.append(np.unique(np.clip(shares * value, *limits)))

    free = [entry for entry, own in enumerate(held) if not own]

    def attempt(at: Vector) -> None:
        trials[at] = trials.get(at) or run(at)

    def best() -> Vector:
        return min(trials, key=lambda at: trials[at].cost)

    attempt(start)
    for _ in range(2):
        for entry, ladder in enumerate(ladders):
            for share in _SCOUTS:
                rung = ladder[np.abs(ladder - share * start[entry]).argmin()]
                attempt(_moved(best(), entry, rung))
        if math.isinf(trials[best()].cost):
            return trials, True
    for _ in range(_BISECTIONS + 1):
        while at := next((p for p in _wanted(trials, ladders) if p not in trials), None):
            if len(trials) >= _RUNS_PER_CONSTANT * len(start):
                return trials, False
            attempt(at)
            for entry in free:
                # A ladder grows when the best point reaches its end.
                if (value := best()[entry]) in ladders[entry][[0, -1]]:
                    rung = np.clip(_RATIO * value, *bounds[:, entry])
                    ladders[entry] = np.union1d(ladders[entry], rung)
        inside = np.array([at for at, rise in rises(trials).items() if rise <= THRESHOLD])
        for entry, side in itertools.product(free, (-1, 1)):
            edge = side * (side * inside[:, entry]).max()
            beyond = _next_rung(ladders[entry], edge, side)
            if abs(beyond - edge) > _FINE * np.ptp(inside[:, entry]):
                ladders[entry] = np.union1d(ladders[entry], (edge + beyond) / 2)
    return trials, True


def _wanted(trials: Trials, ladders: Sequence[np.ndarray]) -> Iterator[Vector]:
    """The best point's neighbours; then a step past each edge, straight and along any valley."""

    def step(at: Vector, entry: int, side: int) -> Vector:
        return _moved(at, entry, _next_rung(ladders[entry], at[entry], side))

    rise, moves = rises(trials), list(itertools.product(range(len(ladders)), (-1, 1)))
    inside = sorted((at for at in trials if rise[at] <= THRESHOLD), key=rise.__getitem__)
    yield from (step(inside[0], *move) for move in moves)
    for entry, side in moves:
        edge = inside[int(np.argmax([side * at[entry] for at in inside]))]
        if (beyond := step(edge, entry, side)) != edge:
            yield beyond
            yield from (step(beyond, *move) for move in moves if move[0] != entry)


def _next_rung(ladder: np.ndarray, value: float, side: int) -> float:
    return float(ladder[np.clip(np.searchsorted(ladder, value) + side, 0, len(ladder) - 1)])


def _moved(at: Vector, entry: int, value: float) -> Vector:
    return (*at[:entry], float(value), *at[entry + 1 :])
