"""Between a user's fields and the scaled real channels that a network sees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xpdeval.numerics.grid import Grid

# The share of the variance that a coarser grid may leave out: far below a network's own error.
_NEGLIGIBLE = 1e-6
_LEAST_POINTS = 32


@dataclass(frozen=True, eq=False)
class ChannelLayout:
    """Fields become channels (two if complex) of zero mean and unit variance.

    The network works on `shape`, which is coarser than the grid along periodic axes that
    oversample the data.
    """

    variables: tuple[str, ...]
    is_complex: tuple[bool, ...]
    grid: Grid
    shape: tuple[int, ...]
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, values: Mapping[str, np.ndarray], grid: Grid) -> ChannelLayout:
        is_complex = tuple(np.iscomplexobj(array) for array in values.values())
        channels = _channels(values, tuple(values), is_complex)
        pooled = (0, 1, *grid.array_axes)
        mean, scale = (f(channels, axis=pooled, keepdims=True) for f in (np.mean, np.std))
        scale = np.where(scale > 0, scale, 1.0)
        scaled = (channels - mean) / scale
        shape = tuple(
            _points_needed(scaled, position) if axis.periodic else axis.size
            for axis, position in zip(grid.axes, grid.array_axes, strict=True)
        )
        return cls(tuple(values), is_complex, grid, shape, mean, scale)

    def scaled(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Channels of shape (member, frame, channel, *space) on the data's grid."""
        return (_channels(values, self.variables, self.is_complex) - self.mean) / self.scale

    def encode(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The same on the network's grid."""
        return _resampled(self.scaled(values), self.shape)

    def decode(self, encoded: np.ndarray) -> dict[str, np.ndarray]:
        channels = iter(
            np.moveaxis(_resampled(encoded, self.grid.shape) * self.scale + self.mean, 2, 0)
        )
        return {
            name: next(channels) + 1j * next(channels) if is_complex else next(channels)
            for name, is_complex in zip(self.variables, self.is_complex, strict=True)
        }


def _channels(
    values: Mapping[str, np.ndarray], variables: tuple[str, ...], is_complex: tuple[bool, ...]
) -> np.ndarray:
    parts = []
    for name, two_parts in zip(variables, is_complex, strict=True):
        parts += [values[name].real, values[name].imag] if two_parts else [values[name].real]
    return np.stack(parts, axis=2)


def _points_needed(channels: np.ndarray, axis: int) -> int:
    size = channels.shape[axis]
    power = np.moveaxis(np.abs(np.fft.rfft(channels, axis=axis)) ** 2, axis, -1)
    power = power.reshape(-1, power.shape[-1]).sum(axis=0)[1:]
    points = _LEAST_POINTS
    while points < size and power[points // 2 - 1 :].sum() > _NEGLIGIBLE * power.sum():
        points *= 2
    return min(points, size)


def _resampled(channels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    from scipy.signal import resample

    for axis, size in enumerate(shape, start=-len(shape)):
        if channels.shape[axis] != size:
            channels = resample(channels, size, axis=axis)
    return channels
