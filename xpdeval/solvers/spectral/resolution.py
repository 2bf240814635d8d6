"""How many modes a solution needs."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.problem import SpectralSystem
from xpdeval.solvers.spectral.stiffness import with_frozen

# By the number of dims: the most modes to refine to, and the most as a multiple of the data's.
_FINEST = {1: (4096, 4.0), 2: (256, 2.0), 3: (48, 1.5)}
# By the number of dims: a smaller grid is capped as if it had so many modes, which cost no more.
_FEW = {1: 32, 2: 16, 3: 8}
_NARROWEST_BAND = 2
_BAND_SHARE = 8
_SLOW_DECAY = 10.0
_LEAST_SEARCHED = 64
# Uneven, so that no periodic forcing is zero at them all.
_SAMPLED_TIMES = np.array([0.0, 0.382, 0.931])


class Need(NamedTuple):
    """Along each axis, the modes that matter and the width of a tail to watch beyond them."""

    live: tuple[int, ...]
    band: tuple[int, ...]

    @property
    def cutoff(self) -> tuple[int, ...]:
        return tuple(live + band for live, band in zip(self.live, self.band, strict=True))

    def band_within(self, cutoff: tuple[int, ...]) -> tuple[int, ...]:
        """The tail, narrowed where this cutoff has no room for it."""
        axes = zip(self.live, self.band, cutoff, usual_band(cutoff), strict=True)
        return tuple(max(usual, min(band, m - live)) for live, band, m, usual in axes)


def finest_cutoff(data: Basis, max_refine: float | None = None) -> tuple[int, ...]:
    (least, factor), few = _FINEST[len(data.cutoff)], _FEW[len(data.cutoff)]
    cap = max(max_refine or math.inf, 1)
    return tuple(math.ceil(min(max(least, factor * m), cap * max(m, few))) for m in data.cutoff)


def bulk_cutoff(basis: Basis, power: np.ndarray) -> tuple[int, ...]:
    """Room for all but 1 of `power`, under a viscosity that damps the upper modes."""
    return tuple(max(_FEW[len(basis.cutoff)], 3 * live) for live in need(basis, power, 1).live)


def with_wide_tail(need: Need) -> Need:
    """A tail of a third of the modes, and no fewer in all than cost nothing."""
    live = tuple(max(m, 2 * _FEW[len(need.live)] // 3) for m in need.live)
    return Need(live, tuple(max(w, m // 2) for w, m in zip(need.band, live, strict=True)))


def usual_band(cutoff: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(min(max(_NARROWEST_BAND, m // _BAND_SHARE), m // 2) for m in cutoff)


def weighted_power(state: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (state.real**2 + state.imag**2) * weights[..., None]


def need(basis: Basis, power: np.ndarray, degree: int) -> Need:
    """What leaves out no more than 1 of `power` (variable, row, mode), in any row."""
    lives, bands = [], []
    for spectra in basis.spectra(power):
        spectrum = spectra.max(axis=(0, 1))
        tail = np.cumsum(spectrum[::-1])[::-1]
        live = int(np.count_nonzero(tail[1:] > 1))
        live = max(live, 1)
        lives.append(live)
        # A spectrum of separate lines spreads by leaps, so the tail must span one.
        lines = 1 + np.flatnonzero(spectrum[1 : live + 1] > 1e-4 * tail[1 : live + 1])
        leaps = np.diff(lines, prepend=0)
        leaps[:1] *= max(degree - 1, 1)
        leap = leaps[2 * lines > live].max(initial=0) if degree > 1 else 0
        bands.append(max(_NARROWEST_BAND, live // _BAND_SHARE, int(leap)))
    return Need(tuple(lives), tuple(bands))


def widened(problem: SpectralSystem, need: Need, finest: tuple[int, ...]) -> tuple[int, ...]:
    """The cutoff after a spill: longer along the axes that are full, or else along the fullest."""
    old = problem.basis.cutoff
    growth = 1.3 if len(old) == 1 else 1.12
    axes = zip(need.live, old, problem.band, strict=True)
    shares = [(live + 1) / (m - band + 1) for live, m, band in axes]
    return tuple(
        min(cap, max(wanted, math.ceil(growth * m) + 1)) if share >= min(1, max(shares)) else m
        for m, wanted, cap, share in zip(old, need.cutoff, finest, shares, strict=True)
    )


def is_kinked(basis: Basis, power: np.ndarray, data: Basis) -> bool:
    """Whether, well past the data's modes, the spectrum still falls only as a low power."""
    least = _FINEST[len(data.cutoff)][0] // 8
    for spectra, m, own in zip(basis.spectra(power), basis.cutoff, data.cutoff, strict=True):
        spectrum = spectra.sum(axis=(0, 1))
        octave_gain = spectrum[3 * m // 8 : m // 2].sum() / spectrum[3 * m // 4 :].sum()
        if m >= max(2 * own, least) and octave_gain < _SLOW_DECAY**2:
            return True
    return False


def forced_cutoff(
    problem: SpectralSystem,
    state: np.ndarray,
    weights: np.ndarray,
    data: Basis,
    now: float,
    until: float,
) -> tuple[int, ...]:
    """The modes that forcing and coefficients excite in the time ahead, wherever they lie."""
    least = _LEAST_SEARCHED // len(data.cutoff) ** 2
    pairs = zip(problem.basis.cutoff, data.cutoff, strict=True)
    cutoff = tuple(max(m + m // 2, n, least) for m, n in pairs)
    fine = replace(problem, basis=data.with_cutoff(cutoff), band=(0,) * len(cutoff), frozen={})
    state = fine.basis.adopt(state, problem.basis)
    shift = with_frozen(fine, state, now).shift
    speeds = np.abs(np.einsum("vvk->vk", fine.matrices)[:, None] + (0 if shift is None else shift))
    durations = (until - now) / np.maximum(speeds * (until - now), 1)
    if problem.splitting.system.given:
        until = max(now, min(until, problem.given.times[-1]))
    times = now + (until - now) * _SAMPLED_TIMES[: None if problem.splitting.driven else 1]
    rates = np.max([np.abs(fine.nonlinear(state, time)) for time in times], axis=0)
    return need(fine.basis, weighted_power(np.nan_to_num(durations * rates), weights), 1).live
