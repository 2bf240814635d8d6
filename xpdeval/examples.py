"""The running example: Kuramoto-Sivashinsky on a ring of length 22, and two discovered equations.

The setting and the candidates are those of Mathevon, Cherfaoui, Habrard and Sebban, "On the
post-hoc Evaluation of PDE Discovery". The data is synthetic. It comes from the few lines here and
not from `simulate`, so that it can serve as a check on the solver.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import xarray as xr

LENGTH = 22.0
TRUTH = "u_t = -u*u_x - u_xx - u_xxxx"
CANDIDATES = {
    "A": "u_t = -0.99*u*u_x - 0.98*u_xx - 0.985*u_xxxx",
    "B": "u_t = -0.89*u*u_x - 0.9*u_xx - 0.85*u_xxxx + 0.0004*u - 0.0008*u_x*u_xx",
}
DICTIONARY = ("u", "u*u_x", "u_xx", "u_xxxx", "u_x*u_xx")

# The spectrum falls to rounding well inside the modes of this many points.
_SOLVED_POINTS = 128


def start(x: np.ndarray) -> np.ndarray:
    """The state at t = 0."""
    return np.cos(2 * np.pi * x / LENGTH) + 0.5 * np.cos(4 * np.pi * x / LENGTH + 0.3)


def running_example(
    points: int = 1024,
    frames: int = 1001,
    paper: bool = False,
    *,
    duration: float = 50.0,
    step: float = 0.00625,
) -> xr.DataArray:
    """The true law's solution on `points` from x = 0, at `frames` times from 0 to `duration`.

    It is converged, whatever the grid, unless the longest time `step` is raised. With `paper` it is
    the paper's reference instead: one first-order exponential step (ETD1) per frame.

    >>> dict(running_example(64, 11, duration=1.0).sizes)
    {'t': 11, 'x': 64}
    """
    spectra = _spectra(frames, duration, paper, step)
    # Sampled from a multiple of the grid that holds every mode, so a coarse grid loses none.
    stride = math.ceil(_SOLVED_POINTS / points)
    values = np.fft.irfft(spectra, points * stride, norm="forward")[:, ::stride]
    coords = {"t": np.linspace(0, duration, frames), "x": np.arange(points) * LENGTH / points}
    return xr.DataArray(np.ascontiguousarray(values), coords, ("t", "x"), name="u")


@lru_cache(maxsize=8)
def _spectra(frames: int, duration: float, paper: bool, longest_step: float) -> np.ndarray:
    interval = duration / max(frames - 1, 1)
    substeps = 1 if paper else math.ceil(interval / longest_step - 1e-9)
    h = interval / substeps
    k = 2 * np.pi / LENGTH * np.arange(_SOLVED_POINTS // 2 + 1)
    linear = h * (k**2 - k**4)
    half_derivative = -0.5j * k * (k < k[-1])

    def advection(v: np.ndarray) -> np.ndarray:
        return half_derivative * np.fft.rfft(np.fft.irfft(v, norm="forward") ** 2, norm="forward")

    # The weights of Cox and Matthews (2002), as means over a circle (Kassam and Trefethen 2005).
    z = linear + np.exp(1j * np.pi * (np.arange(32)[:, None] + 0.5) / 32)
    euler, midway, first, middle, last = (
        h * weight.mean(axis=0).real
        for weight in (
            np.expm1(z) / z,
            np.expm1(z / 2) / z,
            (np.exp(z) * (4 - 3 * z + z**2) - 4 - z) / z**3,
            2 * (np.exp(z) * (z - 2) + 2 + z) / z**3,
            (np.exp(z) * (4 - z) - 4 - 3 * z - z**2) / z**3,
        )
    )
    decay, half_decay = np.exp(linear), np.exp(linear / 2)

    def step(v: np.ndarray) -> np.ndarray:
        at_start = advection(v)
        if paper:
            return decay * v + euler * at_start
        a = half_decay * v + midway * at_start
        at_a = advection(a)
        at_b = advection(half_decay * v + midway * at_a)
        at_c = advection(half_decay * a + midway * (2 * at_b - at_start))
        return decay * v + first * at_start + middle * (at_a + at_b) + last * at_c

    state = np.fft.rfft(start(np.arange(_SOLVED_POINTS) * LENGTH / _SOLVED_POINTS), norm="forward")
    spectra = [state]
    for _ in range(frames - 1):
        for _ in range(substeps):
            state = step(state)
        spectra.append(state)
    return np.array(spectra)
