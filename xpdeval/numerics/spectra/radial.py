"""Radial power spectra of frames, on any grid and with gaps."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.numerics.stencils import apply_along, interpolation_matrix

#: The least blur of a spectrum along ln k: peaks closer than this are one peak.
BLUR = 0.08
_MOST_SHELLS = 4096
# Along ln k: the widest peak that is a ring, and how far its band reaches each way.
_WIDEST_RING, _RING_BAND = 1.6, 0.55
# A ring stands this many standard errors above the background, and half as high again. Two of
# them are chance, since the background follows the spectrum's troughs.
_PROMINENT = 7.0


@dataclass(frozen=True, eq=False)
class Shells:
    """The modes of a grid, grouped by the size of their wavevector. The mean is in no shell.

    Axes between walls are tapered. A shell is as wide as the coarsest axis's modes lie apart,
    over `subdivisions`.
    """

    grid: Grid
    real: bool = True
    subdivisions: int = 1

    @cached_property
    def wavevectors(self) -> tuple[np.ndarray, ...]:
        """Each axis's wavenumbers, shaped to broadcast against the full transform."""
        return np.ix_(*(axis.wavenumbers for axis in self.grid.axes))

    @cached_property
    def magnitudes(self) -> np.ndarray:
        return np.sqrt(sum(k**2 for k in self.wavevectors))

    @cached_property
    def resolution(self) -> float:
        """The wavenumber of the longest wave that fits along every axis."""
        return max(2 * math.pi / (axis.size * axis.step) for axis in self.grid.axes)

    @cached_property
    def cutoff(self) -> float:
        """Below this wavenumber a frame says little: between walls, it may be mere shading."""
        return self.resolution * (0.7 if self.grid.periodic else 2.0)

    @cached_property
    def _gathering(self) -> Any:
        """(shell, computed mode): how many of the shell's modes each stands for."""
        from scipy import sparse

        k = self._computed(self.magnitudes)
        copies = np.ones(k.shape)
        copies[..., 1 : (self.grid.shape[-1] + 1) // 2] += self.real
        width = max(self.resolution / self.subdivisions, k.max() / _MOST_SHELLS)
        shell = np.unique(np.floor(k.ravel()[1:] / width + 0.5).clip(1), return_inverse=True)[1]
        return sparse.csr_array((copies.ravel()[1:], (shell, np.arange(1, k.size))))

    def _computed(self, modes: np.ndarray) -> np.ndarray:
        modes = np.broadcast_to(modes, self.grid.shape)
        return modes[..., : self.grid.shape[-1] // 2 + 1] if self.real else modes

    @cached_property
    def white(self) -> np.ndarray:
        """The power in each shell of white noise of variance 1."""
        return self.noise(NoiseModel())

    def noise(self, model: NoiseModel) -> np.ndarray:
        """As `white`, for unit noise with this correlation."""
        power = model.power([axis.wavenumbers * axis.step for axis in self.grid.axes])
        return self._gathering @ self._computed(power).ravel() / self.grid.size

    @cached_property
    def wavenumbers(self) -> np.ndarray:
        total = self._gathering @ self._computed(self.magnitudes).ravel()
        return total / (self.white * self.grid.size)

    @cached_property
    def _taper(self) -> np.ndarray | None:
        if self.grid.periodic:
            return None
        return math.prod(np.ix_(*map(_taper, self.grid.axes)), start=np.ones(self.grid.shape))

    def windowed(self, frames: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        """Evenly spaced, centred and tapered, and scaled so that the variance is kept."""
        axes = self.grid.array_axes
        weight = self._taper
        if valid is not None:
            frames, weight = np.where(valid, frames, 0), valid * (1.0 if weight is None else weight)
        for axis, position in zip(self.grid.axes, axes, strict=True):
            if not axis.uniform:
                frames = evened(frames, axis, position)
                if valid is not None and weight is not None:
                    weight = weight * valid * (evened(1.0 * valid, axis, position) > 1 - 1e-9)
        if weight is None:
            return frames
        total = np.maximum(weight.sum(axes, keepdims=True), 1e-300)
        energy = np.maximum((weight**2).mean(axes, keepdims=True), 1e-300)
        centred = frames - (weight * frames).sum(axes, keepdims=True) / total
        return centred * (weight / np.sqrt(energy))

    def power(self, frames: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """(..., shell) from (..., *space). A frame's shells add up to its variance."""
        transform = np.fft.rfftn if self.real else np.fft.fftn
        modes = transform(self.windowed(frames, valid), axes=self.grid.array_axes, norm="forward")
        power = (modes.real**2 + modes.imag**2).reshape(*frames.shape[: -len(self.grid.axes)], -1)
        return apply_along(self._gathering, power, -1)


shells_of = lru_cache(maxsize=8)(Shells)


def _taper(axis: Axis) -> np.ndarray:
    """Flat over the middle half, and a raised cosine towards each wall."""
    if axis.periodic:
        return np.ones(axis.size)
    place = (np.arange(axis.size) + 0.5) / axis.size
    return np.sin(2 * np.pi * np.minimum(np.minimum(place, 1 - place), 0.25)) ** 2


def evened(values: np.ndarray, axis: Axis, position: int) -> np.ndarray:
    """At as many evenly spaced points."""
    even = np.linspace(axis.points[0], axis.points[-1], axis.size)
    return apply_along(interpolation_matrix(axis, even, 2), values, position)


def high_pass(wavenumbers: np.ndarray, cutoff: float) -> np.ndarray:
    """The share of each wave's power to keep."""
    return -np.expm1(-((wavenumbers / cutoff) ** 4))


def log_scale(wavenumbers: np.ndarray, blur: float = BLUR) -> np.ndarray:
    """Values of ln k that cover `wavenumbers` finely enough for this blur."""
    step = blur / 2
    low, high = np.log(wavenumbers.min()) / step, np.log(wavenumbers.max()) / step
    return step * np.arange(math.floor(low) - 8, math.ceil(high) + 9)


def blurring(wavenumbers: np.ndarray, scale: np.ndarray, blur: float = BLUR) -> np.ndarray:
    """The matrix (shell, scale) that spreads each shell's power along ln k, and keeps its sum."""
    distance = (np.log(wavenumbers)[:, None] - scale) / blur
    return np.exp(-0.5 * distance**2) * ((scale[1] - scale[0]) / (blur * math.sqrt(2 * math.pi)))


def dominant_wavenumber(wavenumbers: np.ndarray, power: np.ndarray) -> np.ndarray:
    """The geometric mean of k, weighted by the square of the power per unit of ln k.

    Squaring favours the peak over harmonics and background. NaN without any power.

    >>> round(float(dominant_wavenumber(np.array([1.0, 2.0, 4.0]), np.array([0.0, 5.0, 0.0]))), 6)
    2.0
    """
    scale = log_scale(wavenumbers)
    density = np.maximum(power @ blurring(wavenumbers, scale), 0)
    with np.errstate(invalid="ignore"):
        weight = (density / density.max(axis=-1, keepdims=True)) ** 2
        return np.exp(weight @ scale / weight.sum(axis=-1))


def ring_wavenumber(shells: Shells, power: np.ndarray, noise: np.ndarray) -> float:
    """The wavenumber of a pattern, whatever shading, debris and noise lie on either side of it.

    Their power per mode only falls with k, so a morphological opening of the spectrum keeps them
    and loses the pattern's ring. Cells have no ring, and show in the spectrum of their slopes.
    """
    from scipy.ndimage import grey_opening

    k = shells.wavenumbers
    scale = log_scale(k)
    spread = blurring(k, scale)
    white = (shells.white @ spread).clip(1e-300)
    per_mode = power @ spread / white
    background = grey_opening(per_mode, round(_WIDEST_RING / (scale[1] - scale[0])), mode="nearest")
    # Half of a real frame's modes are free, and the blur spans seven steps of the scale.
    error = 1 / np.sqrt(3.5 * white * shells.grid.size)
    # Power scatters by a factor, so in shells of few modes its upper tail is long.
    prominent = per_mode * np.exp(-np.maximum(_PROMINENT * error, math.log(1.5))) > background
    prominent &= scale > math.log(3 * shells.resolution)
    signal = (power - noise) * high_pass(k, shells.cutoff)
    found = dominant_wavenumber(k, k * signal)
    # Specks interfere in faint rings, which must not displace cells that stand out by more.
    rivals = np.fmax(prominent, band_pass(np.exp(scale), found))
    if prominent[best := ((per_mode - background) * white * rivals).argmax()]:
        found = np.exp(scale[best])
    for _ in range(2):
        found = dominant_wavenumber(k, signal * band_pass(k, found))
    return float(found)


def peak_wavenumber(wavenumbers: np.ndarray, power: np.ndarray) -> float:
    """Where the variance per unit of k is highest, as a mean over the top of that peak."""
    scale = log_scale(wavenumbers)
    density = np.maximum((power / wavenumbers) @ blurring(wavenumbers, scale), 0)
    weight = (density / (density.max() or math.nan)) ** 6
    return float(np.exp(weight @ scale / weight.sum()))


def band_pass(wavenumbers: np.ndarray, ring: Any) -> np.ndarray:
    """The share of each wave's power to keep: all near the ring, and none at its harmonics."""
    return np.exp(-((np.log(wavenumbers / ring) / _RING_BAND) ** 6))
