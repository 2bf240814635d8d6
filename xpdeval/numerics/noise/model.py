"""How noise departs from white noise of one size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xpdeval._text import listed


@dataclass(frozen=True)
class Texture:
    """The shape of noise whose mean variance is 1.

    `time`, and `space` for each axis, hold its correlation at lags of 1, 2, ... samples. A share
    `lasting` of the variance is the same in every frame, and `time` describes the rest. Where the
    field is at one of `levels`, the variance is the matching one of `variances`.
    """

    time: tuple[float, ...] = ()
    space: tuple[tuple[float, ...], ...] = ()
    lasting: float = 0.0
    levels: tuple[float, ...] = ()
    variances: tuple[float, ...] = ()
    #: The mean square of the variance over the data's points.
    unevenness: float = 1.0

    @property
    def correlated(self) -> bool:
        return bool(self.time or self.lasting or any(self.space))

    @property
    def doubt(self) -> float:
        """How far the estimate of the variance in the long waves may be off, as a share of it."""
        return 0.2 + 0.2 * self.lasting if self.correlated else 0.07

    @property
    def redundancy(self) -> float:
        """How many points it takes to learn as much of the variance as one does of white noise."""
        sums = (1 + 2 * np.square(lags).sum() for lags in (self.time, *self.space))
        return float(self.unevenness * math.prod(sums))

    def __str__(self) -> str:
        traits = {
            "correlated in space": any(self.space),
            "correlated in time": self.time,
            "partly a fixed pattern" if self.lasting < 1 else "a fixed pattern": self.lasting,
            "of a size that follows the field": self.levels,
        }
        return listed([trait for trait, has in traits.items() if has] or ["white"])

    def correlation(self, axis: int) -> np.ndarray:
        """At lags of 0, 1, ... along time (0) or a space axis; the last holds for all beyond."""
        if axis:
            return np.array([1.0, *(self.space[axis - 1] if self.space else ()), 0.0])
        return self.lasting + (1 - self.lasting) * np.array([1.0, *self.time, 0.0])

    def size(self, values: np.ndarray) -> Any:
        """The noise's standard deviation where the field has these values, or their modulus."""
        if not self.levels:
            return 1.0
        heights = np.abs(values) if np.iscomplexobj(values) else values
        return np.sqrt(np.nan_to_num(np.interp(heights, self.levels, self.variances), nan=1.0))

    def power(self, phases: Sequence[np.ndarray]) -> Any:
        """The variance of each mode in space, from its radians per point along each axis."""
        if not any(self.space):
            return 1.0
        return math.prod(np.ix_(*map(_spectrum, self.space, phases)))

    def blurred(self, white: np.ndarray) -> np.ndarray:
        """White noise (..., *space), given this correlation in space."""
        if not any(self.space):
            return white
        axes = tuple(range(-len(self.space), 0))
        power = self.power([2 * np.pi * np.fft.fftfreq(white.shape[axis]) for axis in axes])
        found = np.fft.ifftn(
            np.sqrt(power / power.mean()) * np.fft.fftn(white, axes=axes), axes=axes
        )
        return found if np.iscomplexobj(white) else found.real

    @cached_property
    def time_filter(self) -> np.ndarray:
        """Weights on successive frames of white noise that give it the correlation `time`."""
        size = 2 * len(self.time) + 1
        power = _spectrum(self.time, 2 * np.pi * np.fft.fftfreq(size))
        return np.fft.fftshift(np.fft.ifft(np.sqrt(power / power.mean())).real)


WHITE = Texture()


def _spectrum(lags: Sequence[float], phases: np.ndarray) -> np.ndarray:
    waves = np.cos(np.multiply.outer(phases, np.arange(1, len(lags) + 1)))
    return np.maximum(1 + 2 * waves @ np.array(lags, float), 0)
