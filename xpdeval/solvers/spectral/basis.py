"""A box of Fourier modes on a periodic domain."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xpdeval.equation.terms import Fractional, Jet
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.symbols import multiplier


@dataclass(frozen=True)
class Basis:
    """The modes -cutoff..cutoff along each axis; real fields keep only 0..cutoff along the last.

    Coefficients are flattened into the last axis of an array. They are amplitudes, so they do
    not change with the number of modes or of points.
    """

    names: tuple[str, ...]
    origins: tuple[float, ...]
    lengths: tuple[float, ...]
    cutoff: tuple[int, ...]
    real: bool

    @classmethod
    def of(cls, grid: Grid, *, real: bool) -> Basis:
        """Every mode that the grid holds."""
        origins = tuple(axis.bounds[0] for axis in grid.axes)
        lengths = tuple(axis.length for axis in grid.axes)
        return cls(grid.names, origins, lengths, tuple(n // 2 for n in grid.shape), real)

    def with_cutoff(self, cutoff: tuple[int, ...]) -> Basis:
        return self if cutoff == self.cutoff else replace(self, cutoff=cutoff)

    def is_halved(self, axis: int) -> bool:
        return self.real and axis == len(self.cutoff) - 1

    @cached_property
    def numbers(self) -> tuple[np.ndarray, ...]:
        """The mode numbers along each axis, shaped to broadcast against each other."""
        lows = [0 if self.is_halved(axis) else -m for axis, m in enumerate(self.cutoff)]
        return np.ix_(*(np.arange(low, m + 1) for low, m in zip(lows, self.cutoff, strict=True)))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(numbers.size for numbers in self.numbers)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def mean_index(self) -> int:
        centre = [0 if self.is_halved(axis) else m for axis, m in enumerate(self.cutoff)]
        return int(np.ravel_multi_index(centre, self.shape))

    def boxed(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients.reshape(*coefficients.shape[:-1], *self.shape)

    def make_real(self, coefficients: np.ndarray) -> None:
        """Restore the symmetry of a real field among the modes that are stored with their mirrors.

        No transform sees what rounding puts outside it, so nothing would check its growth.
        """
        plane = coefficients[..., :: self.shape[-1]]
        plane[:] = (plane + plane[..., ::-1].conj()) / 2

    def beyond(self, cutoff: tuple[int, ...]) -> np.ndarray:
        """Which modes lie outside a smaller box."""
        outside = np.zeros(self.shape, dtype=bool)
        for numbers, m in zip(self.numbers, cutoff, strict=True):
            outside |= np.abs(numbers) > m
        return outside.ravel()

    @property
    def wavevector(self) -> list[np.ndarray]:
        return [2 * np.pi / size * n for size, n in zip(self.lengths, self.numbers, strict=True)]

    def symbol(self, operator: Jet | Fractional) -> np.ndarray:
        """What the space derivatives in `operator` multiply each mode by."""
        return np.broadcast_to(
            multiplier(operator, self.wavevector, self.names), self.shape
        ).flatten()

    def coordinates(self, points: tuple[int, ...]) -> dict[str, np.ndarray]:
        """An even grid of this many points, each axis shaped to broadcast."""
        axes = zip(self.origins, self.lengths, points, strict=True)
        lines = np.ix_(*(origin + length * np.arange(n) / n for origin, length, n in axes))
        return dict(zip(self.names, lines, strict=True))

    def adopt(self, coefficients: np.ndarray, source: Basis) -> np.ndarray:
        """Coefficients in `source`, cut or padded with zeros to fit this basis."""
        result = np.zeros((*coefficients.shape[:-1], self.size), dtype=complex)
        shared = tuple(map(min, self.cutoff, source.cutoff))
        kept = source.boxed(coefficients)[source._inner(shared)]
        self.boxed(result)[self._inner(shared)] = kept
        return result

    def _inner(self, cutoff: tuple[int, ...]) -> tuple:
        slices = [
            slice(0, m + 1) if self.is_halved(axis) else slice(own - m, own + m + 1)
            for axis, (own, m) in enumerate(zip(self.cutoff, cutoff, strict=True))
        ]
        return (..., *slices)

    def spectra(self, power: np.ndarray) -> list[np.ndarray]:
        """For each axis, `power` summed into its mode numbers 0..cutoff."""
        boxed, count = self.boxed(power), len(self.cutoff)
        spectra = []
        for axis, m in enumerate(self.cutoff):
            others = tuple(other - count for other in range(count) if other != axis)
            line = boxed.sum(axis=others)
            if not self.is_halved(axis):
                line[..., m + 1 :] += line[..., :m][..., ::-1]
                line = line[..., m:]
            spectra.append(line)
        return spectra
