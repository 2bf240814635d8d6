"""Blow-up detection: by overflow, by the collapse of the step, and by extrapolation.

Towards a blow-up at T, the time in which the peak grows e-fold falls in step with T - t. The last
stretch takes by far the most work, so T is extrapolated, unless some term is gaining on the
others and may yet stop the growth, as the cubic does in u_t = u^2 - 1e-6*u^3.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from xpdeval.equation.terms import Call, Factor, Group, Sum

BLOW_UP_NOTE = "the solution blows up at t = {}"
NOT_FINITE_NOTE = "the right-hand side stops being finite at t = {}"
COMPANION_NOTE = "a start within its own error of this one blows up at t = {}"


@dataclass(frozen=True)
class _Limits:
    """Growth is a row's peak over its first size."""

    overflow: float = 1e100
    ill_posed_growth: float = 1e4
    # A collapse after this growth is a blow-up. Under exp(u) a field gets no further than about 25.
    grown: float = 8.0
    # A step this small beside the time gone means a singularity; the second after a great growth.
    collapsed_step: tuple[float, float] = (1e-13, 1e-9)
    great_growth: float = 1e3
    # Exponential growth overflows long before its e-folding time is this share of the time gone.
    runaway: float = 2e-3
    # The peak is sampled from this growth on; after it has slowed, once it is so much higher again.
    first_look: float = 6.0
    rise: float = 1.1
    # Two extrapolations, each over a halving of the e-folding time, must agree this well.
    agreement: float = 1e-5
    # A term's share that grows as a lower power of the peak's rate is taken to be steady.
    steady_power: float = 0.05


LIMITS = _Limits()


class GridSnapshot(NamedTuple):
    """Arrays (row, point): all variables, their rates, and a part of the rate of one, by number."""

    values: np.ndarray
    rates: np.ndarray
    part: Callable[[int, Sum], np.ndarray]

    def peaks(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's largest magnitude, and the time in which that grows e-fold."""
        at = np.arange(len(self.values)), np.abs(self.values).argmax(axis=1)
        return np.abs(self.values[at]), 1 / (self.rates[at] / self.values[at]).real


class _PeakSample(NamedTuple):
    """A peak's e-folding time, and each term's size beside the largest in its law."""

    time: float
    folding: float
    shares: np.ndarray


@dataclass(eq=False)
class BlowUpDetector:
    """Watches rows that began at the size `first`. Times count from their start.

    With the `rates` of a real, explicit system, it can tell a blow-up before it comes.
    """

    first: np.ndarray
    ill_posed: bool
    rates: tuple[Sum, ...] = ()
    # By row: the growth that is worth a further look, and the samples since growth last slowed.
    _seen: dict[int, tuple[float, tuple[_PeakSample, ...]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        terms = (term for rate in self.rates for term, _ in rate.terms if term.degree is None)
        if not all(power > 0 and _is_plain(f) for term in terms for f, power in term.factors):
            self.rates = ()

    @property
    def ceilings(self) -> np.ndarray:
        """The peaks past which a row has blown up."""
        growth = LIMITS.ill_posed_growth if self.ill_posed else math.inf
        return np.minimum(growth * self.first, LIMITS.overflow)

    @property
    def amplification(self) -> np.ndarray:
        """How much the errors made before a row's climb have grown, relative to the solution."""
        found = np.ones(len(self.first))
        for row, (_, samples) in self._seen.items():
            found[row] = samples[0].folding / samples[-1].folding if samples else 1.0
        return found

    def ends(self, time: float, growth: np.ndarray, look: Callable[[], GridSnapshot]) -> np.ndarray:
        """Take in the rows' growth at a time. Gives each one's end where certain, or infinity."""
        ends, snapshot = np.full(len(growth), math.inf), None
        for row in range(len(growth)) if self.rates else ():
            least, samples = self._seen.get(row, (LIMITS.first_look, ()))
            if samples[-1].time < time if samples else growth[row] > least:
                if snapshot is None:
                    snapshot = look()
                    foldings, shares = snapshot.peaks()[1], self._shares(snapshot)
                quickens = 0 < foldings[row] < (samples[-1].folding if samples else time)
                samples = (
                    (*samples, _PeakSample(time, foldings[row], shares[row])) if quickens else ()
                )
                self._seen[row] = LIMITS.rise * growth[row], samples
            ends[row] = _certain_end(samples)
        return ends

    def selected(self, rows: np.ndarray) -> BlowUpDetector:
        seen = {new: self._seen[old] for new, old in enumerate(rows) if old in self._seen}
        return replace(self, first=self.first[rows], _seen=seen)

    def _shares(self, snapshot: GridSnapshot) -> np.ndarray:
        shares = []
        for number, rate in enumerate(self.rates):
            sizes = [np.abs(snapshot.part(number, Sum((t,)))).max(axis=1) for t in rate.terms]
            shares += [size / np.max(sizes, axis=0, initial=1e-300) for size in sizes]
        return np.transpose(shares)


def has_collapsed(step: float, elapsed: float, growth: float, timing: float = 0.0) -> bool:
    """Whether a run is at a singularity. After growth, a step of `timing` times its age will do."""
    least = LIMITS.collapsed_step[int(growth > LIMITS.great_growth)]
    return step < max(least, timing * (growth > LIMITS.grown)) * elapsed


def _certain_end(samples: tuple[_PeakSample, ...]) -> float:
    chain = list(samples[-1:])
    for sample in reversed(samples):
        if sample.folding > 2 * chain[-1].folding:
            chain.append(sample)
    if len(chain) < 3 or chain[0].folding > LIMITS.runaway * chain[0].time:
        return math.inf
    last, middle, first = chain[:3]
    steady = middle.shares * (middle.folding / last.folding) ** LIMITS.steady_power
    end = _extrapolated(middle, last)
    agreed = abs(end - _extrapolated(first, middle)) < LIMITS.agreement * end
    return end if agreed and (last.shares <= steady).all() else math.inf


def _extrapolated(earlier: _PeakSample, later: _PeakSample) -> float:
    slope = (earlier.folding - later.folding) / (later.time - earlier.time)
    return later.time + later.folding / slope


def _is_plain(factor: Factor) -> bool:
    """Not if the growth may turn within it, as in u^2/(1 + 1e-6*u^2)."""
    if isinstance(factor, Call):
        return factor.function in ("exp", "abs") and factor.argument.degree == 1
    return not isinstance(factor, Group)
