"""The box on which a field is sampled."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Loose enough for coordinates that were stored as float32 or printed to a few digits.
_UNIFORM_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Axis:
    """Increasing sample points along one space dimension.

    A periodic axis does not repeat its first point. Otherwise the walls stand at the first and
    last point, or half a cell outside them if the axis is cell-centred.
    """

    name: str
    points: np.ndarray
    periodic: bool
    cell_centred: bool = False

    @property
    def size(self) -> int:
        return len(self.points)

    @cached_property
    def step(self) -> float:
        """The mean spacing."""
        return float(self.points[-1] - self.points[0]) / (self.size - 1)

    @cached_property
    def uniform(self) -> bool:
        even = self.points[0] + self.step * np.arange(self.size)
        return bool(np.abs(self.points - even).max() <= _UNIFORM_TOLERANCE * self.step)

    @property
    def fourier(self) -> bool:
        """Whether the points are those of a discrete Fourier transform."""
        return self.periodic and self.uniform

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """Where the walls stand, or the ends of one period."""
        first, second, before_last, last = (float(self.points[i]) for i in (0, 1, -2, -1))
        if self.periodic:
            return first, last + self.step
        if self.cell_centred:
            return first - (second - first) / 2, last + (last - before_last) / 2
        return first, last

    @property
    def length(self) -> float:
        return self.bounds[1] - self.bounds[0]

    @property
    def exact_points(self) -> np.ndarray:
        """The points, freed of the rounding of stored coordinates."""
        if self.uniform:
            return float(self.points[0]) + self.step * np.arange(self.size)
        return self.points.astype(float)

    @property
    def fractions(self) -> np.ndarray:
        """How far along the axis each point lies, from 0 at the low bound to 1 at the high."""
        return (self.points - self.bounds[0]) / self.length

    @property
    def wavenumbers(self) -> np.ndarray:
        """In radians per unit of length, in the order of `numpy.fft.fft`."""
        return 2 * np.pi * np.fft.fftfreq(self.size, self.step)

    @cached_property
    def weights(self) -> np.ndarray:
        """The length that each point stands for; they sum to `length`."""
        if self.fourier:
            return np.full(self.size, self.step)
        low, high = self.bounds
        if self.periodic:
            low, high = low - self.step / 2, high - self.step / 2
        return np.diff(np.concatenate([[low], (self.points[1:] + self.points[:-1]) / 2, [high]]))


@dataclass(frozen=True, eq=False)
class Grid:
    """The product of one to three axes. Arrays on it hold these as their last axes."""

    axes: tuple[Axis, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def array_axes(self) -> tuple[int, ...]:
        """The positions of the space axes in an array, counted from its end."""
        return tuple(range(-len(self.axes), 0))

    def along(self, dim: str) -> tuple[Axis, int]:
        """The axis of this name, and its position in an array."""
        index = self.names.index(dim)
        return self.axes[index], index - len(self.axes)

    @property
    def periodic(self) -> bool:
        return all(axis.periodic for axis in self.axes)

    @property
    def fourier(self) -> bool:
        return all(axis.fourier for axis in self.axes)

    @cached_property
    def coordinates(self) -> dict[str, np.ndarray]:
        """Each axis's points by name, shaped to broadcast against a field."""
        return dict(zip(self.names, np.ix_(*(axis.points for axis in self.axes)), strict=True))

    @cached_property
    def weights(self) -> np.ndarray:
        """The volume that each point stands for."""
        return math.prod(np.ix_(*(axis.weights for axis in self.axes)), start=np.ones(self.shape))
