"""The unit of waiting: one plain, untuned NumPy ETD1 run of the running example.

It takes 1,000 steps on 1,024 points. Each finds u and u_x by inverse FFTs and transforms their
product, then writes the frame by an inverse FFT and reads it back by a forward one.
"""

from __future__ import annotations

import numpy as np

from xpdeval import examples

YARDSTICK = "one plain NumPy ETD1 run of the example"
POINTS, FRAMES, STEP = 1024, 1001, 0.05


def untuned_etd1() -> np.ndarray:
    k = 2 * np.pi / examples.LENGTH * np.arange(POINTS // 2 + 1)
    linear = k**2 - k**4
    decay = np.exp(STEP * linear)
    weight = np.divide(np.expm1(STEP * linear), linear, np.full_like(k, STEP), where=linear != 0)
    symbols = [(1j * k) ** order for order in (0, 1)]
    u = np.empty((FRAMES, POINTS))
    u[0] = examples.start(np.arange(POINTS) * examples.LENGTH / POINTS)
    for frame in range(1, FRAMES):
        spectrum = np.fft.rfft(u[frame - 1])
        factors = [np.fft.irfft(symbol * spectrum) for symbol in symbols]
        advection = np.fft.rfft(-np.prod(factors, axis=0))
        u[frame] = np.fft.irfft(decay * spectrum + weight * advection)
    return u
