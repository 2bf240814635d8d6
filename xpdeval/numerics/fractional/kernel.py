"""Derivatives of fractional order in time, as sums of fading memories.

For 0 < γ < 1 the Laplace symbol s^γ is an integral over rates λ of s / (s + λ). The trapezoidal
rule in log λ turns it into a few dozen terms, each the gap between a quantity and a copy that
follows it at rate λ. A step therefore costs the same however long the past is.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Kernel:
    """`s^γ ≈ sum(weights * s / (s + rates))`. The last term stands for all faster ones."""

    rates: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, order: float, shortest: float, longest: float, tolerance: float) -> Kernel:
        """The sum that holds to `tolerance` for time scales from `shortest` to `longest`."""
        step = 2 * math.pi**2 / math.log(1 / tolerance) / 2.2
        slowest = tolerance ** (1 / (2 + order)) / longest
        count = math.ceil(math.log(1 / (shortest * slowest)) / step)
        rates = slowest * np.exp(step * np.arange(count + 1))
        weights = step * math.sin(math.pi * order) / math.pi * rates**order

        def tail(end: int, power: float) -> float:
            """The sum of weight * rate**power over all the terms left out beyond that end."""
            return weights[end] * rates[end] ** power / math.expm1(step * abs(order + power))

        # Each tail is a geometric series, which one term matches in its first two moments.
        fastest = tail(-1, -1) / tail(-1, -2)
        return cls(
            np.concatenate([[tail(0, 1) / tail(0, 0)], rates, [fastest]]),
            np.concatenate([[tail(0, 0)], weights, [tail(-1, -1) * fastest]]),
        )

    def split(self) -> tuple[Kernel, float]:
        """The kernel without its fastest term, and the multiple of d/dt that this term acts as."""
        return Kernel(self.rates[:-1], self.weights[:-1]), float(self.weights[-1] / self.rates[-1])
