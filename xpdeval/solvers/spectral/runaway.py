"""Telling that a blow-up is certain, and when it comes, without following it to the end.

Towards a blow-up at T, the time in which the peak grows e-fold falls in step with T - t. The last
stretch takes by far the most modes, so T is extrapolated, unless some term is gaining on the
others and may yet stop the growth, as the cubic does in u_t = u^2 - 1e-6*u^3.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpdeval.equation.terms import Call, Factor, Group
from xpdeval.numerics.pointwise import evaluate_term
from xpdeval.solvers.spectral.problem import Problem
from xpdeval.solvers.spectral.transforms import synthesise

# Exponential growth would overflow long before its e-folding time is this share of the time gone.
RUNAWAY = 2e-3
_FIRST_HEIGHT = 12.0
_RISE = 1.1
_SPAN = 2.0
_AGREEMENT = 1e-5
# A term's share that grows as a lower power of the peak's rate is taken to be steady.
_STEADY_POWER = 0.05


class _Sighting(NamedTuple):
    """A peak's e-folding time, and each term's size beside the largest rate."""

    time: float
    folding: float
    shares: np.ndarray


@dataclass(frozen=True)
class Climb:
    """One row's sightings since its growth last slowed, and the height worth a further look."""

    next_height: float = _FIRST_HEIGHT
    sightings: tuple[_Sighting, ...] = ()

    @property
    def amplification(self) -> float:
        """How much the errors made before the climb have grown, relative to the solution."""
        return self.sightings[0].folding / self.sightings[-1].folding if self.sightings else 1.0

    @property
    def end(self) -> float:
        """The time of the blow-up, if that is certain; otherwise infinity."""
        chain = list(self.sightings[-1:])
        for sighting in reversed(self.sightings):
            if sighting.folding > _SPAN * chain[-1].folding:
                chain.append(sighting)
        if len(chain) < 3 or chain[0].folding > RUNAWAY * chain[0].time:
            return math.inf
        last, middle, first = chain[:3]
        steady = middle.shares * (middle.folding / last.folding) ** _STEADY_POWER
        end = _extrapolated(middle, last)
        agreed = abs(end - _extrapolated(first, middle)) < _AGREEMENT * end
        return end if agreed and (last.shares <= steady).all() else math.inf


def can_foresee(problem: Problem) -> bool:
    """Not if the growth may turn within one term, as in u^2/(1 + 1e-6*u^2), or by a phase."""
    terms = (term for rest in problem.splitting.rest for term, _ in rest.terms)
    factors = (pair for term in terms if term.degree is None for pair in term.factors)
    unbounded = all(power > 0 and _is_plain(factor) for factor, power in factors)
    return unbounded and problem.basis.real and bool((problem.masses == 1).all())


def followed(
    climbs: list[Climb], problem: Problem, state: np.ndarray, time: float, first: np.ndarray
) -> list[Climb]:
    """The climbs, with a sighting of each row that is high beside its `first` norm."""
    heights = 2 * np.abs(state).sum(axis=-1).max(axis=0) / first.max(axis=0)
    rows = [row for row, c in enumerate(climbs) if c.sightings or heights[row] > c.next_height]
    if not rows:
        return climbs
    climbs = climbs.copy()
    for row, sighting in zip(rows, _sightings(problem, state, time, rows), strict=True):
        before = climbs[row].sightings
        if before and sighting.time == before[-1].time:
            continue
        quickens = 0 < sighting.folding < (before[-1].folding if before else time)
        climbs[row] = Climb(_RISE * heights[row], (*before, sighting) if quickens else ())
    return climbs


def peaks(
    problem: Problem, state: np.ndarray, time: float, rows: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each of these rows' largest magnitude, and the time in which that grows e-fold."""
    both = np.stack([state, problem.rates(state, time)]).swapaxes(1, 2)[:, rows]
    both = synthesise(problem.basis, both, problem.points).reshape(2, len(rows), -1)
    values, changes = both[:, range(len(rows)), np.abs(both[0]).argmax(axis=1)]
    return np.abs(values), 1 / (changes / values).real


def _sightings(
    problem: Problem, state: np.ndarray, time: float, rows: list[int]
) -> list[_Sighting]:
    laws = problem.splitting.system.rates
    values, shares = problem.pointwise(state, time, laws), []
    for law in laws:
        sizes = []
        for term, coefficient in law.terms:
            size = np.abs(coefficient * evaluate_term(term, values.__getitem__))
            size = np.broadcast_to(size, (problem.rows, *problem.points))[rows]
            sizes.append(size.reshape(len(rows), -1).max(axis=1))
        shares += [size / np.max(sizes, axis=0, initial=1e-300) for size in sizes]
    foldings = peaks(problem, state, time, rows)[1].tolist()
    return [_Sighting(time, *own) for own in zip(foldings, np.transpose(shares), strict=True)]


def _extrapolated(earlier: _Sighting, later: _Sighting) -> float:
    slope = (earlier.folding - later.folding) / (later.time - earlier.time)
    return later.time + later.folding / slope


def _is_plain(factor: Factor) -> bool:
    if isinstance(factor, Call):
        return factor.function in ("exp", "abs") and factor.argument.degree == 1
    return not isinstance(factor, Group)
