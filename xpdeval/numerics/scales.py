"""How many samples a field takes to change its slope: the inverse of its typical wavenumber."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpdeval.numerics.noise.differences import mean_square
from xpdeval.numerics.noise.model import NoiseModel

_MOST_VALUES = 2**15
_FARTHEST_GUESS = 6.0


def variation_scale(samples: Sequence[np.ndarray], axis: int, noise: NoiseModel) -> float:
    """The lag at which second differences along `axis` grow as large as first differences.

    Their ratio is the mean of 4 sin^2(k lag / 2) over the spectrum of the gradient, so a wave gives
    about 1/k and a front about its width. Unlike a transform it needs no period and no complete
    data. Lags at which the change is smaller than the noise are passed over. A field that does not
    vary gives infinity. Samples are (member, frame, *space).
    """
    lines = [_some_lines(sample, axis) for sample in samples]
    longest = (max(len(line) for line in lines) - 1) // 2
    farthest = math.inf
    for lag in np.unique(np.rint(np.geomspace(1, max(longest, 1), 24)).astype(int)):
        firsts = [line[lag:] - line[:-lag] for line in lines if len(line) > 2 * lag]
        near, far = noise.correlation(axis - 1).take([lag, 2 * lag], mode="clip")
        first = mean_square(*firsts) - 2 * (1 - near) * noise.level**2
        second = mean_square(*(step[lag:] - step[:-lag] for step in firsts))
        second -= (6 - 8 * near + 2 * far) * noise.level**2
        # Missing values may leave no three points this far apart.
        if first > 0 and not math.isnan(second):
            ratio = max(second / first, 0.0) if first > 2 * noise.level**2 else 0.0
            if ratio >= 1:
                return float(lag)
            farthest = float(lag / max(math.sqrt(ratio), 1 / _FARTHEST_GUESS))
    return farthest


def _some_lines(sample: np.ndarray, axis: int) -> np.ndarray:
    """(point, line), with the lines taken from all over the sample."""
    moved = np.moveaxis(sample, axis, 0)
    count = moved[0].size
    wanted = min(count, max(_MOST_VALUES // len(moved), 16))
    chosen = np.random.default_rng(0).choice(count, wanted, replace=False)
    index: Any = (slice(None), *np.unravel_index(chosen, moved.shape[1:]))
    return np.ascontiguousarray(moved[index])
