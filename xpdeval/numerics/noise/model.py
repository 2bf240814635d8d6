"""The noise model of one field, and the one generator of artificial noise.

    observed = signal + level * g(signal) * z

z is stationary with unit variance, and its correlation is separable in time and each space axis.
g, whose mean square over the data is 1, is the growth of the noise with the field's value.
Members of an ensemble whose noise differs have a model each.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xpdeval._text import listed

#: A seed, a `Stream`, and any further numbers that tell this draw from every other.
NoiseKey = tuple[int, ...]

# Frames are drawn in pages of about this many values, since a generator takes 20 µs to seed.
_PAGE_VALUES = 2**14


class Stream(IntEnum):
    """What a draw is for. Draws for different purposes are independent."""

    START = 0
    FLOOR = 1
    ROUNDING = 2
    TERMS = 3
    FORCING = 4


@dataclass(frozen=True)
class NoiseModel:
    """The noise in one field. It is false if there is none to allow for."""

    #: The root of the mean variance.
    level: float = 0.0
    #: The correlation at lags of 1, 2, ... frames, and of as many points along each space axis.
    time: tuple[float, ...] = ()
    space: tuple[tuple[float, ...], ...] = ()
    #: The share of the variance that is the same in every frame. `time` describes the rest.
    lasting: float = 0.0
    #: Values of the field, and g² at each; empty if the noise does not grow with the value.
    growth: tuple[tuple[float, ...], ...] = ()
    #: The mean of g⁴ over the data's points.
    unevenness: float = 1.0
    #: Whether it is mostly quantisation error, as of a camera or a converter.
    quantised: bool = False
    #: An error of storage too small to allow for in scores, by which a start is still uncertain.
    rounding: float = 0.0
    #: Whether its size changes much with time.
    drifts: bool = False
    #: Whether there seems to be more noise, too smooth to be measured.
    hidden: bool = False
    #: How many values its size was measured on.
    samples: float = math.inf
    #: Each member's own, if they differ. The rest then describes the ensemble as a whole.
    members: tuple[NoiseModel, ...] = ()
    #: Whether it is one of another model's `members`.
    of_one_member: bool = False

    @classmethod
    def of_members(cls, members: Sequence[NoiseModel]) -> NoiseModel:
        """With their mean variance, and the traits of the noisiest."""
        # An exact member keeps a trace, so that every member is run with the same draws.
        least = 1e-16 * max(model.level for model in members)
        return replace(
            max(members, key=lambda model: model.level),
            level=math.sqrt(np.mean([model.level**2 for model in members])),
            hidden=any(model.hidden for model in members),
            members=tuple(
                replace(model, level=max(model.level, least), of_one_member=True)
                for model in members
            ),
        )

    def member(self, number: int) -> NoiseModel:
        """That of one member, counted through the flattened ensemble."""
        return self.members[number] if self.members else self

    @cached_property
    def levels(self) -> np.ndarray:
        """Each member's level, or one for all."""
        return np.array([model.level for model in self.members or (self,)])

    def __bool__(self) -> bool:
        return bool(self.level > 0)

    def __str__(self) -> str:
        traits = {
            "correlated in space": any(self.space),
            "correlated in time": self.time,
            "partly a fixed pattern" if self.lasting < 1 else "a fixed pattern": self.lasting,
            "of a size that follows the field": self.growth,
        }
        return listed([trait for trait, has in traits.items() if has] or ["white"])

    @property
    def correlated(self) -> bool:
        return bool(self.time or self.lasting or any(self.space))

    @property
    def white(self) -> bool:
        """Uncorrelated, and of one size."""
        return not (self.correlated or self.growth)

    @property
    def doubt(self) -> float:
        """How far the estimate of the variance in the long waves may be off, as a share of it."""
        least = 0.2 + 0.2 * self.lasting if self.correlated else 0.07
        return max(least, min(self.scatter(self.samples), 1.0))

    def scatter(self, samples: float) -> float:
        """The relative standard error of a variance from differences of so many values."""
        # Neighbouring differences share their points, so it takes three to learn as much as one.
        return math.sqrt(2 * 3 * self.redundancy / max(samples, 1))

    @property
    def redundancy(self) -> float:
        """How many points it takes to learn as much of the variance as one does of white noise."""
        sums = (1 + 2 * np.square(lags).sum() for lags in (self.time, *self.space))
        return float(self.unevenness * math.prod(sums))

    def correlation(self, axis: int) -> np.ndarray:
        """At lags of 0, 1, ... along time (0) or a space axis; the last holds for all beyond."""
        if axis:
            return np.array([1.0, *(self.space[axis - 1] if self.space else ()), 0.0])
        return self.lasting + (1 - self.lasting) * np.array([1.0, *self.time, 0.0])

    def std(self, values: np.ndarray) -> np.ndarray:
        """Where the field has these values, or their modulus. It broadcasts against them."""
        if not self.growth:
            return np.asarray(self.level, float)
        heights = np.abs(values) if np.iscomplexobj(values) else values
        variances = np.interp(heights, self.growth[0], self.growth[1])
        return self.level * np.sqrt(np.nan_to_num(variances, nan=1.0))

    def power(self, phases: Sequence[np.ndarray]) -> np.ndarray:
        """The variance of each mode of z in space, from its radians per point along each axis."""
        if not any(self.space):
            return np.ones(())
        return math.prod(np.ix_(*map(_spectrum, self.space, phases)), start=np.ones(()))

    def draw(
        self,
        values: np.ndarray,
        key: NoiseKey,
        first: int = 0,
        members: Sequence[int] = (0,),
        *,
        signs: bool = False,
    ) -> np.ndarray:
        """Noise that broadcasts against a field's (member, frame, *space) `values`.

        A frame's noise follows from the `key`, its member's number and its own, counted from
        `first`, and so does not depend on chunking. By default all members get the same draw.
        With `signs` it is made from ±1, so that a square of white noise is exactly the variance.
        """
        weights = self._time_filter
        frames = range(first, first + values.shape[1] + len(weights) - 1)
        noise = _white_noise(values, key, members, frames, signs)
        if self.time:
            noise = sliding_window_view(noise, len(weights), axis=1) @ weights
        if self.lasting:
            fixed = math.sqrt(self.lasting) * _white_noise(
                values, (*key, 1, 1), members, range(1), signs
            )
            noise = math.sqrt(1 - self.lasting) * noise + fixed
        return self.shaped(noise, values)

    def shaped(self, noise: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Noise that is white in space and of unit size, with this model's colour and size."""
        if any(self.space):
            axes = tuple(range(2, noise.ndim))
            power = self.power([2 * np.pi * np.fft.fftfreq(size) for size in noise.shape[2:]])
            modes = np.sqrt(power / power.mean()) * np.fft.fftn(noise, axes=axes)
            noise = np.fft.ifftn(modes, axes=axes)
            noise = noise if np.iscomplexobj(values) else noise.real
        return noise * self.std(values)

    @cached_property
    def _time_filter(self) -> np.ndarray:
        """Weights on successive frames of white noise that give it the correlation `time`."""
        power = _spectrum(self.time, 2 * np.pi * np.fft.fftfreq(2 * len(self.time) + 1))
        return np.fft.fftshift(np.fft.ifft(np.sqrt(power / power.mean())).real)


NO_NOISE = NoiseModel()


def _spectrum(lags: Sequence[float], phases: np.ndarray) -> np.ndarray:
    waves = np.cos(np.multiply.outer(phases, np.arange(1, len(lags) + 1)))
    return np.maximum(1 + 2 * waves @ np.array(lags, float), 0)


def _white_noise(
    like: np.ndarray, key: NoiseKey, members: Sequence[int], frames: range, signs: bool
) -> np.ndarray:
    """Each page of each member has a generator of its own, so any frame can be drawn alone."""
    size, parts = math.prod(like.shape[2:]), 1 + np.iscomplexobj(like)
    length = max(1, _PAGE_VALUES // size)

    def page(member: int, first: int) -> np.ndarray:
        rng = np.random.default_rng(np.random.SeedSequence([*key[:2], first, member, *key[2:]]))
        count = min(length, frames.stop - first) * parts * size
        if signs:
            bits = rng.bit_generator.random_raw(count // 64 + 1).view(np.uint8)
            drawn: np.ndarray = 2 * np.unpackbits(bits, count=count).view(np.int8) - 1
        else:
            drawn = rng.standard_normal(count)
        return drawn[max(frames.start - first, 0) * parts * size :]

    firsts = range(frames.start // length * length, frames.stop, length)
    noise = np.concatenate([page(member, first) for member in members for first in firsts])
    noise = noise.reshape(len(members), len(frames), parts, *like.shape[2:])
    return noise[:, :, 0] if parts == 1 else (noise[:, :, 0] + 1j * noise[:, :, 1]) / math.sqrt(2)
