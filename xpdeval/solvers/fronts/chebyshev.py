"""An explicit step that is stable for diffusion, at a cost of only the root of its stiffness.

The Runge-Kutta-Chebyshev formulas of second order, and their error estimate, are those of
Sommeijer, Shampine and Verwer, J. Comput. Appl. Math. 88 (1998).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

Rates = Callable[[np.ndarray, float], np.ndarray]

_DAMPING = 2 / 13
# A step of s stages is stable up to this times s² over the fastest rate of decay.
_REACH = 0.65


def stages_for(step: float, stiffness: float) -> int:
    return 1 + math.isqrt(int(1 + step * stiffness / _REACH))


def chebyshev_step(
    rates: Rates, state: np.ndarray, rate: np.ndarray, time: float, step: float, stages: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From a state and its `rate`: the next state, its rate and its error."""
    first, later = _coefficients(stages)
    # Changes in place of states, so that what does not move stays exactly as it is.
    older, change = np.zeros_like(state), first * step * rate
    for share, last, before_last, own, initial in later:
        found = rates(state + change, time + share * step)
        older, change = (
            change,
            last * change + before_last * older + own * step * found + initial * step * rate,
        )
    new = state + change
    new_rate = rates(new, time + step)
    return new, new_rate, 0.4 * step * (rate + new_rate) - 0.8 * change


@lru_cache(maxsize=256)
def _coefficients(stages: int) -> tuple[float, list[tuple[float, ...]]]:
    w0 = 1 + _DAMPING / stages**2
    # Chebyshev's polynomials at w0, with their first two derivatives.
    value, slope, bend = [1.0, w0], [0.0, 1.0], [0.0, 0.0]
    for _ in range(stages - 1):
        bend.append(4 * slope[-1] + 2 * w0 * bend[-1] - bend[-2])
        slope.append(2 * value[-1] + 2 * w0 * slope[-1] - slope[-2])
        value.append(2 * w0 * value[-1] - value[-2])
    w1 = slope[-1] / bend[-1]
    b = [bend[max(j, 2)] / slope[max(j, 2)] ** 2 for j in range(stages + 1)]
    later: list[tuple[float, ...]] = []
    for j in range(2, stages + 1):
        share, own = w1 * b[j - 1] * slope[j - 1], 2 * w1 * b[j] / b[j - 1]
        initial = own * (b[j - 1] * value[j - 1] - 1)
        later.append((share, 2 * w0 * b[j] / b[j - 1], -b[j] / b[j - 2], own, initial))
    return b[1] * w1, later
