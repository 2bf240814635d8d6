"""Removing noise of known size from frames, by shrinking their modes.

A frame is expanded in orthonormal modes of rising wavenumber, in which the noise is independent:
Fourier modes on a periodic axis, and a few polynomials followed by cosines between walls, so that
no condition at the walls is assumed. Modes well above the noise pass unchanged.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from xpdeval.numerics.gaps import fill_holes
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.noise.model import NoiseModel, Stream
from xpdeval.numerics.stencils import apply_along

#: The last mode to keep along each axis, or None for all.
Band = tuple[int | None, ...]

#: On fewer points a front cannot be told from noise, so frames are left as they are.
FEWEST_POINTS = 48

#: How many different errors a denoised frame can be given.
DRAWS = 8
_HADAMARD = reduce(np.kron, [np.array([[1.0, 1.0], [1.0, -1.0]])] * 3)

_MOST_WALL_MODES = 512
# How many neighbouring modes along each axis are averaged to judge the signal, by dimension.
_NEIGHBOURHOOD = {1: 7, 2: 5, 3: 3}
# The power, over the noise's, at which a single mode counts as signal whatever its neighbours.
_LONE_PEAK = 16.0
# A mode's or a frame's noise is not known to less than this share of the mean variance.
_QUIETEST = 0.03


@dataclass(frozen=True, eq=False)
class Denoised:
    """Frames without their noise, and a random field of the size and scale of the error left.

    `modes` is how many modes' worth of noise each frame still holds.
    """

    values: np.ndarray
    error: np.ndarray
    modes: np.ndarray | float = 0.0


def denoise(
    values: np.ndarray,
    grid: Grid,
    noise: NoiseModel,
    seed: int = 0,
    guide: np.ndarray | None = None,
    draws: np.ndarray | int = 0,
) -> Denoised:
    """Denoise each frame of (..., *space) on its own. There must be no NaN.

    Modes that hold signal in `guide`, which has the same shape and noise, are kept as well.
    `draws` says which of the `DRAWS` errors each frame gets.
    """
    from scipy.ndimage import maximum_filter, uniform_filter

    if not noise:
        return Denoised(values, np.zeros_like(values))
    white = _balanced(grid, seed, np.iscomplexobj(values))[np.atleast_1d(draws)][:, None]
    draw = noise.shaped(white, values.reshape(-1, 1, *grid.shape))
    draw = draw.reshape(values.shape if len(draw) > 1 else grid.shape)
    if grid.size < FEWEST_POINTS:
        return Denoised(values, np.broadcast_to(draw, values.shape).copy(), grid.size)
    modes = _to_modes(values, grid)
    variance = noise.std(values) ** 2
    if noise.growth:
        variance = variance.mean(grid.array_axes, keepdims=True).clip(_QUIETEST * noise.level**2)
    colour = np.maximum(noise.power([_phases(axis) for axis in grid.axes]), _QUIETEST)
    leading, width = values.ndim - len(grid.axes), _NEIGHBOURHOOD[len(grid.axes)]
    widths = [min(width, count) for count in modes.shape[leading:]]
    size = [1] * leading + widths
    edges = ["nearest"] * leading + ["wrap" if a.fourier else "reflect" for a in grid.axes]
    threshold = 1 + 3.5 * math.sqrt(2 / math.prod(widths))
    evidence: np.ndarray = np.ones(modes.shape)
    for each in (modes,) if guide is None else (modes, _to_modes(guide, grid)):
        power = np.minimum(abs(each) ** 2 / (variance * colour), 1e8)
        local = uniform_filter(power, size, mode=edges) / threshold
        evidence = np.maximum.reduce([evidence, local, power / _LONE_PEAK])
    gain = 1 - evidence**-3
    gain[(slice(None),) * leading + (0,) * len(grid.axes)] = 1
    smooth = _from_modes(gain * modes, grid, values.dtype)

    # Signal too weak to be kept lies next to the modes that were.
    doubt = uniform_filter(maximum_filter(gain, size, mode=edges), size, mode=edges).clip(0)
    error = _from_modes(np.sqrt(doubt) * _to_modes(draw, grid), grid, values.dtype)
    kept = (gain**2 * colour).sum(axis=grid.array_axes, keepdims=True)
    if modes.shape != values.shape:
        rest = values - _from_modes(modes, grid, values.dtype)
        spare = grid.size - math.prod(modes.shape[leading:])
        level = (abs(rest) ** 2).sum(axis=grid.array_axes, keepdims=True) / spare / variance
        holds_signal = level > 1.2 + 5 * math.sqrt(2 / spare)
        smooth, error = smooth + holds_signal * rest, np.where(holds_signal, draw, error)
        kept = kept + holds_signal * spare
    return Denoised(smooth, error, kept)


def draw_signs(draws: np.ndarray | int, grid: Grid) -> np.ndarray:
    """±1 for each frame's draw, for an error whose shape is known and whose sign is not."""
    return np.reshape(_HADAMARD[draws, -1], (*np.shape(draws), *[1] * len(grid.axes)))


def _balanced(grid: Grid, seed: int, is_complex: bool) -> np.ndarray:
    """`DRAWS` fields of white noise in which every mode has the same size.

    Their signs follow a Hadamard design (balanced repeated replication). A score's variance over
    these draws is then exact for the seven longest waves, which are those that outlast diffusion.
    """
    # In the order 0, 1, -1, 2, -2, ... on a periodic axis.
    places = [np.argsort(np.argsort(_ranks(axis), kind="stable")) for axis in grid.axes]
    order = sum(step * place for step, place in zip((1, 3, 2), np.ix_(*places), strict=False))
    signs = np.random.default_rng([seed, 1, Stream.START]).choice(
        [-1.0, 1.0], (2, *np.shape(order))
    )
    parts = []
    for part in range(1 + is_complex):
        modes = signs[part] * _HADAMARD[:, 1 + (order + 3 * part) % (DRAWS - 1)]
        waves = _from_modes(modes, grid, np.dtype(complex))
        parts.append(waves.real + waves.imag)  # Hartley's basis is real and orthonormal.
    return (parts[0] + 1j * parts[1]) / math.sqrt(2) if is_complex else parts[0]


def signal_band(values: np.ndarray, grid: Grid, noise: NoiseModel) -> Band:
    """Along each axis, the last mode in which sample frames hold signal; None if they all do."""
    band: list[int | None] = []
    for index, (axis, position) in enumerate(zip(grid.axes, grid.array_axes, strict=True)):
        colour = NoiseModel(space=noise.space[index : index + 1]).power([_phases(axis)])
        modes = np.moveaxis(_forward(values, axis, position), position, 0)
        power = (abs(modes) ** 2).reshape(len(modes), -1).mean(axis=1)
        # Keep a mode while it adds more signal than half its noise.
        excess = power - 1.5 * noise.level**2 * np.maximum(colour, _QUIETEST)
        gained = np.bincount(_ranks(axis), excess)
        last = int(np.argmax(np.cumsum(gained[::-1])[::-1] <= 0)) - 1
        band.append(max(last + 1, 4) if 0 <= last < len(gained) - 2 else None)
    return tuple(band)


def low_pass(values: np.ndarray, grid: Grid, band: Band) -> np.ndarray:
    """Drop the modes beyond `band`. Unlike `denoise` this is linear, and the same for any frame."""
    for axis, position, last in zip(grid.axes, grid.array_axes, band, strict=True):
        if last is not None and axis.fourier and not np.iscomplexobj(values):
            modes = np.take(np.fft.rfft(values, axis=position), range(last + 1), axis=position)
            values = np.fft.irfft(modes, axis.size, axis=position)
        elif last is not None:
            kept = (_ranks(axis) <= last).reshape(-1, *[1] * (-1 - position))
            smooth = _backward(kept * _forward(values, axis, position), axis, position)
            values = smooth if np.iscomplexobj(values) else smooth.real
    return values


def smoothed(values: np.ndarray, grid: Grid, band: Band) -> np.ndarray:
    """As `low_pass`, for frames that may have holes. These stay NaN."""
    if np.isfinite(values.sum()):
        return low_pass(values, grid, band)
    return np.where(np.isnan(values), np.nan, low_pass(fill_holes(values, grid), grid, band))


def _ranks(axis: Axis) -> np.ndarray:
    """Each mode's place in the order of rising wavenumber."""
    if axis.fourier:
        return np.minimum(np.arange(axis.size), axis.size - np.arange(axis.size))
    return np.arange(min(axis.size, _MOST_WALL_MODES))


def _phases(axis: Axis) -> np.ndarray:
    """Each mode's radians per point."""
    return _ranks(axis) * (2 if axis.fourier else 1) * np.pi / axis.size


@lru_cache(maxsize=8)
def _basis(axis: Axis) -> np.ndarray:
    count = min(axis.size, _MOST_WALL_MODES)
    place = axis.fractions
    if axis.periodic:
        rank = np.arange(count)
        waves = np.cos(2 * np.pi * place[:, None] * ((rank + 1) // 2) - np.pi / 2 * (rank % 2))
        return np.linalg.qr(waves)[0]
    # Degrees 1 to 4 carry the first and third derivatives at the walls, which cosines lack.
    degree = min(4 if axis.size >= 32 else 2, count - 1)
    polynomials = np.polynomial.legendre.legvander(2 * place - 1, degree)
    cosines = np.cos(np.pi * place[:, None] * np.arange(1, count - degree))
    return np.linalg.qr(np.hstack([polynomials, cosines]))[0]


def _forward(values: np.ndarray, axis: Axis, position: int) -> np.ndarray:
    if axis.fourier:
        return np.fft.fft(values, axis=position, norm="ortho")
    return apply_along(_basis(axis).T, values, position)


def _backward(modes: np.ndarray, axis: Axis, position: int) -> np.ndarray:
    if axis.fourier:
        return np.fft.ifft(modes, axis=position, norm="ortho")
    return apply_along(_basis(axis), modes, position)


def _to_modes(values: np.ndarray, grid: Grid) -> np.ndarray:
    for axis, position in zip(grid.axes, grid.array_axes, strict=True):
        values = _forward(values, axis, position)
    return values


def _from_modes(modes: np.ndarray, grid: Grid, dtype: np.dtype) -> np.ndarray:
    for axis, position in zip(grid.axes, grid.array_axes, strict=True):
        modes = _backward(modes, axis, position)
    return np.ascontiguousarray(modes if np.issubdtype(dtype, np.complexfloating) else modes.real)
