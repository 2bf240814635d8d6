"""Whether the data looks the same everywhere, in every direction, in a mirror and upside down.

Each test is a mean that the symmetry makes zero, set against its sampling error. Neighbouring
points and frames are alike, so the error comes from the number of independent patches.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xpdeval.metrics.physics.symbolic.real_model import Finding
from xpdeval.numerics.grid import Grid

_EXACT = 0.02
_SLIGHT = 0.1
_EVIDENT = 0.2
_GROSS = 0.75
_SHARP = 0.17
_SLABS = 4
_MOST_FRAMES = 128


@dataclass(frozen=True)
class _Imbalance:
    """A measure from 0 (symmetric) to about 1 (wholly one-sided), and its sampling error."""

    name: str
    size: float
    error: float


def _verdict(imbalances: Iterable[_Imbalance]) -> Finding:
    found = list(imbalances)

    def text(one: _Imbalance) -> str:
        return f"{one.name}: imbalance {one.size:.2g} ± {one.error:.2g}"

    if clear := [i for i in found if i.size > max(_SLIGHT, 4 * i.error)]:
        return Finding(False, text(max(clear, key=lambda i: i.size / max(i.error, 1e-9))))
    if (largest := max(found, key=lambda i: i.size)).size > _GROSS:
        few = "in these few patches, which may owe it to their start"
        return Finding(False, f"{largest.name}: imbalance {largest.size:.2g} {few}")
    doubtful = [
        i
        for i in found
        if i.size > _EXACT and (i.error > _SHARP or i.size > min(2.5 * i.error, _EVIDENT))
    ]
    if doubtful:
        return Finding(
            None,
            f"too few independent patches to tell; {text(max(doubtful, key=lambda i: i.size))}",
        )
    return Finding(
        True, f"no imbalance stands out; the largest is in {text(max(found, key=lambda i: i.size))}"
    )


@dataclass(frozen=True, eq=False)
class Pattern:
    """Runs of consecutive frames of one real field, as (run, frame, *space), with no gaps."""

    values: np.ndarray
    grid: Grid
    noise: float
    coherent: bool

    @cached_property
    def _centred(self) -> np.ndarray:
        frames = self.values.reshape(-1, *self.grid.shape)
        frames = frames[:: math.ceil(len(frames) / _MOST_FRAMES)]
        return frames - frames.mean(axis=self.grid.array_axes, keepdims=True)

    @cached_property
    def _power(self) -> np.ndarray:
        """The mean spectrum, less the noise's. Walls are tapered, or their jump would ring."""
        tapers = [
            np.ones(a.size) if a.periodic else np.hanning(a.size + 2)[1:-1] for a in self.grid.axes
        ]
        taper = math.prod(np.ix_(*tapers), start=np.ones(self.grid.shape))
        power = np.abs(np.fft.fftn(self._centred * taper, axes=self.grid.array_axes)) ** 2
        power = power.mean(axis=0) / (taper**2).sum()
        return np.where(power > 4 * self.noise**2, power - self.noise**2, 0.0)

    @property
    def has_structure(self) -> bool:
        variance = float(np.mean(self._centred**2))
        return variance > max(1.5 * self.noise**2, 1e-24 * np.mean(self.values**2)) and bool(
            self._power.any()
        )

    @cached_property
    def _frames(self) -> float:
        """How many of the frames are independent."""
        flat = self._centred.reshape(len(self._centred), -1)
        gram = flat @ flat.T
        gram /= gram.trace()
        # Unrelated frames overlap by chance, as much as one patch in all that they hold.
        chance = (1 - (gram.diagonal() ** 2).sum()) / self._modes
        own = (gram.diagonal() ** 2).sum()
        return float(1 / max((gram**2).sum() - chance / 2, own))

    @cached_property
    def _modes(self) -> float:
        shares = self._power / self._power.sum()
        return float(1 / (shares**2).sum())

    @property
    def _patches(self) -> float:
        return self._modes * self._frames

    def _increment(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """Across a fraction of a wavelength: the difference, the value between, and the weights."""
        axis, at = self.grid.axes[index], index - len(self.grid.axes)
        others = tuple(a for a in range(self._power.ndim) if a != index)
        along = self._power.sum(axis=others)
        typical = (along * np.abs(np.fft.fftfreq(axis.size))).sum() / along.sum()
        lag = int(np.clip(round(0.04 / max(typical, 1e-9)), 1, max(axis.size // 16, 1)))
        here = np.arange(axis.size) if axis.periodic else np.arange(lag, axis.size - lag)
        ahead, behind = (np.take(self.values, here + s, at, mode="wrap") for s in (lag, -lag))
        reach = (
            np.ones(len(here))
            if axis.periodic
            else axis.points[here + lag] - axis.points[here - lag]
        )
        reach = (reach / reach.mean()).reshape(-1, *[1] * (-at - 1))
        return (
            (ahead - behind) / reach,
            np.take(self.values, here, at),
            np.take(self.grid.weights, here, at),
            lag,
        )

    def _odd(self, name: str, density: np.ndarray, weights: np.ndarray) -> _Imbalance:
        size = float(np.mean(np.abs(density) * weights))
        if not size:
            return _Imbalance(name, 0.0, 0.0)
        scatter = math.sqrt(np.mean(density**2 * weights) * weights.mean()) / size
        return _Imbalance(
            name, abs(float(np.mean(density * weights))) / size, scatter / math.sqrt(self._patches)
        )

    @cached_property
    def _of_values(self) -> list[_Imbalance]:
        """Means that change sign with u."""
        step, middle, weights, _ = self._increment(0)
        return [
            self._odd("the mean", self.values, self.grid.weights),
            self._odd("crests against troughs", self.values**3, self.grid.weights),
            self._odd("steepness at crests against troughs", middle * step**2, weights),
        ]

    @cached_property
    def _of_slopes(self) -> list[_Imbalance]:
        """A mean that changes sign with u, and with x."""
        step, _, weights, _ = self._increment(0)
        return [
            self._odd(f"rising against falling slopes in {self.grid.names[0]}", step**3, weights)
        ]

    @cached_property
    def _of_motion(self) -> list[_Imbalance]:
        """A mean that changes sign with x alone."""
        if not self.coherent or self.values.shape[1] < 2:
            return []
        step, middle, weights, _ = self._increment(0)
        density = np.diff(middle, axis=1) * (step[:, 1:] + step[:, :-1])
        if np.abs(density).mean() < 1e-9 * np.mean(step**2):
            return []
        return [
            self._odd(
                f"motion to the left against the right in {self.grid.names[0]}", density, weights
            )
        ]

    def reflection(self) -> Finding:
        return _verdict([*self._of_slopes, *self._of_motion])

    def odd_reflection(self) -> Finding:
        return _verdict([*self._of_values, *self._of_motion])

    def sign_flip(self) -> Finding:
        return _verdict([*self._of_values, *self._of_slopes])

    def space_translation(self) -> Finding:
        """Slabs of the domain are compared by their mean and by their roughness."""
        found = []
        level = self.values - self.values.mean(axis=self.grid.array_axes, keepdims=True)
        error = math.sqrt(_SLABS / self._patches)
        for index, dim in enumerate(self.grid.names):
            at = index - len(self.grid.axes)
            rough = self._increment(index)[0] ** 2
            means, energies = (
                np.array([s.mean() for s in np.array_split(a, _SLABS, at)]) for a in (level, rough)
            )
            offset = np.abs(means).max() / level.std()
            found.append(_Imbalance(f"the mean along {dim}", float(offset) / 2, error / 2))
            energies = np.maximum(energies - 2 * self.noise**2, 0)
            if energies.mean() > 1e-20 * level.var():
                contrast = np.ptp(energies) / (energies.max() + energies.min())
                scatter = float(rough.std() / energies.mean()) * error
                found.append(_Imbalance(f"the roughness along {dim}", float(contrast), scatter))
        return _verdict(found)

    def rotation(self) -> Finding:
        """The spectrum's two-, four- and sixfold parts in each plane."""
        axes = self.grid.axes
        if len(axes) < 2 or not all(axis.uniform for axis in axes):
            return Finding(None, "isotropy is judged on even grids of two space dims or more")
        waves = np.ix_(*(np.fft.fftfreq(axis.size, axis.step) for axis in axes))
        size = np.sqrt(sum(component**2 for component in waves))
        # The longest waves feel the shape of the box, and the shortest that of the cells.
        ring = (size > 2.5 / min(a.length for a in axes)) & (size < 0.5 / max(a.step for a in axes))
        power = self._power * ring
        if power.sum() <= 0.05 * self._power.sum():
            return Finding(None, "the structures are about as large as the domain")
        error = math.sqrt(2 * ((power / power.sum()) ** 2).sum() / self._frames)
        found = []
        for (i, a), (j, b) in itertools.combinations(enumerate(self.grid.names), 2):
            in_plane = waves[i] + 1j * waves[j]
            for fold in (2, 4, 6):
                part = (power * np.sign(in_plane) ** fold).sum() / power.sum()
                found.append(
                    _Imbalance(f"the {fold}-fold part in ({a}, {b})", float(abs(part)), error)
                )
        return _verdict(found)
