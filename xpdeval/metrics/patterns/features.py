"""What is added up over frames, for a prediction and its reference alike, and how two differ."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.numerics.orientation import FOLDS, orientational_order
from xpdeval.numerics.shells import dominant_wavenumber, shells_of
from xpdeval.study.ratios import share

_BINS = 256
#: A spread below this share of the reference's is no pattern.
FLAT = 1e-6


@dataclass(frozen=True, eq=False)
class Side:
    """A feature's mean over some frames, (..., bin), and the noise in those frames."""

    mean: np.ndarray
    noise: NoiseModel


@dataclass(frozen=True)
class Feature:
    """Something of each frame that is averaged over frames."""

    def of(
        self, frames: np.ndarray, valid: np.ndarray | None, grid: Grid, variable: str
    ) -> np.ndarray:
        """(member, frame, bin), from (member, frame, *space); zeros for a frame with no data."""
        raise NotImplementedError

    def distance(self, ours: Side, theirs: Side, grid: Grid, variable: str) -> np.ndarray:
        raise NotImplementedError

    def words(self, ours: Side, theirs: Side, grid: Grid) -> str:
        """The evidence for one cell's row."""
        return ""


def extra_noise(ours: NoiseModel, theirs: NoiseModel, values: np.ndarray) -> np.ndarray:
    """The noise at each of these values that makes a prediction as noisy as its reference."""
    own, wanted = (noise.std(values) ** 2 for noise in (ours, theirs))
    return np.sqrt(np.maximum(wanted - own, np.zeros(values.shape)))


def amplitude_gap(ours: np.ndarray, theirs: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """The distance between the square roots of two spectra, over that of the power `signal`."""
    gap = ((np.sqrt(ours) - np.sqrt(theirs)) ** 2).sum(axis=-1)
    return np.sqrt(share(gap, signal))


@dataclass(frozen=True)
class Spectrum(Feature):
    def of(
        self, frames: np.ndarray, valid: np.ndarray | None, grid: Grid, variable: str
    ) -> np.ndarray:
        return shells_of(grid, not np.iscomplexobj(frames)).power(frames, valid)

    def distance(self, ours: Side, theirs: Side, grid: Grid, variable: str) -> np.ndarray:
        own, wanted = _noise_power(ours, grid), _noise_power(theirs, grid)
        noisy = ours.mean + np.maximum(wanted - own, 0)
        return amplitude_gap(noisy, theirs.mean, (theirs.mean - wanted).sum(axis=-1))


@dataclass(frozen=True)
class Wavelength(Spectrum):
    def distance(self, ours: Side, theirs: Side, grid: Grid, variable: str) -> np.ndarray:
        patterned = ours.mean.sum(axis=-1) > FLAT**2 * theirs.mean.sum(axis=-1)
        ratio = _wavelength(ours, grid) / _wavelength(theirs, grid)
        return np.where(patterned, np.abs(ratio - 1), np.nan)

    def words(self, ours: Side, theirs: Side, grid: Grid) -> str:
        if ours.mean.sum() <= FLAT**2 * theirs.mean.sum():
            return NO_PATTERN
        return wavelength_words(*(float(_wavelength(side, grid)) for side in (ours, theirs)))


NO_PATTERN = "the prediction is flat: it forms no pattern"


def wavelength_words(ours: float, theirs: float) -> str:
    return f"wavelength {ours:.4g} against the data's {theirs:.4g}"


def _wavelength(side: Side, grid: Grid) -> np.ndarray:
    signal = side.mean - _noise_power(side, grid)
    return 2 * np.pi / dominant_wavenumber(shells_of(grid, True).wavenumbers, signal)


def _noise_power(side: Side, grid: Grid) -> np.ndarray:
    return side.noise.level**2 * shells_of(grid, True).noise(side.noise)


@dataclass(frozen=True)
class Histogram(Feature):
    """Each value is shared between its two nearest levels, so the mean is kept exactly.

    Values beyond a field's `ranges` count at its ends, and two last bins hold by how far.
    """

    ranges: tuple[tuple[str, float, float], ...]

    def _levels(self, variable: str) -> np.ndarray:
        return next(
            np.linspace(low, high, _BINS) for name, low, high in self.ranges if name == variable
        )

    def of(
        self, frames: np.ndarray, valid: np.ndarray | None, grid: Grid, variable: str
    ) -> np.ndarray:
        levels = self._levels(variable)
        weights = grid.weights if valid is None else grid.weights * valid
        weights = weights / np.maximum(weights.sum(grid.array_axes, keepdims=True), 1e-300)
        weights = np.broadcast_to(weights, frames.shape).reshape(-1, grid.size)
        values = np.abs(frames) if np.iscomplexobj(frames) else frames
        place = (values.reshape(-1, grid.size) - levels[0]) / (levels[1] - levels[0])
        inside = np.clip(place, 0, _BINS - 1)
        low = np.minimum(inside.astype(np.intp), _BINS - 2)
        upper = weights * (inside - low)
        low += (_BINS + 2) * np.arange(len(low))[:, None]
        size = len(low) * (_BINS + 2)
        counts = np.bincount(low.ravel(), (weights - upper).ravel(), size)
        counts[1:] += np.bincount(low.ravel(), upper.ravel(), size)[:-1]
        counts = counts.reshape(len(low), -1)
        beyond = weights * (place - inside)
        counts[:, -2], counts[:, -1] = (np.maximum(s * beyond, 0).sum(axis=1) for s in (-1, 1))
        return counts.reshape(*frames.shape[:2], -1)

    def distance(self, ours: Side, theirs: Side, grid: Grid, variable: str) -> np.ndarray:
        levels, index = self._levels(variable), np.arange(_BINS)
        predicted, observed = ours.mean[..., :_BINS], theirs.mean[..., :_BINS]
        blur = extra_noise(ours.noise, theirs.noise, levels) / (levels[1] - levels[0])
        if blur.any():
            kernel = np.exp(-0.5 * ((index[:, None] - index) / (blur[:, None] + 1e-9)) ** 2)
            predicted = predicted @ (kernel / kernel.sum(axis=1, keepdims=True))
        moved = np.abs(np.cumsum(predicted - observed, axis=-1)).sum(axis=-1)
        moved += np.abs(ours.mean - theirs.mean)[..., _BINS:].sum(axis=-1)
        variance = (observed * (index - (observed @ index)[..., None]) ** 2).sum(axis=-1)
        # Sharing between levels adds a sixth of a bin squared.
        return moved / np.sqrt(np.where(variance > 0.3, variance - 1 / 6, np.nan))


@dataclass(frozen=True)
class Order(Feature):
    """The orders, then whether the frame had any. `noise` is that of the frames described."""

    folds: tuple[int, ...]
    noise: tuple[tuple[str, float], ...] = ()

    def of(
        self, frames: np.ndarray, valid: np.ndarray | None, grid: Grid, variable: str
    ) -> np.ndarray:
        shells = shells_of(grid, not np.iscomplexobj(frames))
        noise: Mapping[str, float] = dict(self.noise)
        found = np.zeros((*frames.shape[:2], len(FOLDS) + 1))
        for at in np.ndindex(frames.shape[:2]):
            known = None if valid is None else valid[at]
            order = orientational_order(frames[at], known, shells, noise.get(variable, 0.0))
            found[at] = [*order, 1] if np.isfinite(order).all() else 0
        return found

    def distance(self, ours: Side, theirs: Side, grid: Grid, variable: str) -> np.ndarray:
        return order_gap(_orders(ours.mean), _orders(theirs.mean), self.folds)

    def words(self, ours: Side, theirs: Side, grid: Grid) -> str:
        return (
            order_words(_orders(ours.mean), _orders(theirs.mean)) if ours.mean[-1] else NO_PATTERN
        )


def _orders(mean: np.ndarray) -> np.ndarray:
    return share(mean[..., :-1], mean[..., -1:])


def order_gap(ours: np.ndarray, theirs: np.ndarray, folds: tuple[int, ...]) -> np.ndarray:
    return np.linalg.norm((ours - theirs)[..., [FOLDS.index(fold) for fold in folds]], axis=-1)


def order_words(ours: np.ndarray, theirs: np.ndarray) -> str:
    listed = [", ".join(f"{order:.2f}" for order in orders) for orders in (ours, theirs)]
    return f"2-, 4- and 6-fold order {listed[0]} against the data's {listed[1]}"
