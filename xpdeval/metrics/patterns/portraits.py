"""Frames summed up one by one, in terms that do not depend on their grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xpdeval.fields.noise import noise_level
from xpdeval.fields.texture import measure_noise
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.model import NO_NOISE, NoiseModel
from xpdeval.numerics.orientation import FOLDS, orientational_order
from xpdeval.numerics.shells import dominant_wavenumber, high_pass, shells_of
from xpdeval.study.statistics import Block, Statistic

QUANTILES = 128
_SUBDIVISIONS = 2
# Below this share of the noise's variance, a frame shows nothing.
_VISIBLE = 0.1
_FEWEST_POINTS = 32


@dataclass(frozen=True, eq=False)
class Portrait:
    """A frame's radial spectrum, the means of its values' equal quantiles, and its order.

    `white` is the part of `power` that is due to `noise`.
    """

    wavenumbers: np.ndarray
    power: np.ndarray
    white: np.ndarray
    noise: NoiseModel
    resolution: float
    cutoff: float
    quantiles: np.ndarray
    order: np.ndarray

    @cached_property
    def variance(self) -> float:
        """That of the signal."""
        return float((self.power - self.white).sum())

    @cached_property
    def contrast(self) -> float:
        """The signal's variance with no taper, so that it agrees with the quantiles."""
        found = float(self.quantiles.var()) - self.noise.level**2
        # The modulus of a complex field may hardly vary.
        return found if found > self.variance / 2 else self.variance

    @cached_property
    def wavenumber(self) -> float:
        return float(dominant_wavenumber(self.wavenumbers, self.power - self.white))

    def stretched(self, length: float) -> Portrait:
        return replace(
            self,
            wavenumbers=self.wavenumbers / length,
            resolution=self.resolution / length,
            cutoff=self.cutoff / length,
        )

    def amplified(self, gain: float) -> Portrait:
        return replace(self, power=self.power * gain**2, quantiles=self.quantiles * gain)

    def above(self, cutoff: float) -> Portrait:
        """With the spectrum's long waves faded out."""
        kept = high_pass(self.wavenumbers, cutoff)
        return replace(self, power=self.power * kept, white=self.white * kept)


def quantile_means(values: np.ndarray) -> np.ndarray:
    """The mean of each of `QUANTILES` equally likely ranges of the values."""
    ordered = np.sort(values, axis=None)
    centre = ordered[len(ordered) // 2]
    running = np.concatenate([[0], np.cumsum(ordered - centre)])
    at = np.interp(np.linspace(0, len(ordered), QUANTILES + 1), np.arange(len(running)), running)
    return centre + np.diff(at) * (QUANTILES / len(ordered))


def portrait(
    frame: np.ndarray, grid: Grid, noise: NoiseModel = NO_NOISE, *, order: bool
) -> Portrait | None:
    """None if nearly all of the frame is missing."""
    known = np.isfinite(frame)
    if known.sum() < min(_FEWEST_POINTS, grid.size // 2):
        return None
    valid = None if known.all() else known
    shells = shells_of(grid, not np.iscomplexobj(frame), _SUBDIVISIONS)
    values = np.abs(frame[known]) if np.iscomplexobj(frame) else frame[known]
    return Portrait(
        shells.wavenumbers,
        shells.power(frame, valid),
        noise.level**2 * shells.white,
        noise,
        shells.resolution,
        shells.cutoff,
        quantile_means(values),
        orientational_order(frame, valid, shells, noise.level)
        if order
        else np.full(len(FOLDS), np.nan),
    )


def averaged(portraits: Sequence[Portrait]) -> Portrait:
    """The mean of portraits on one grid."""
    parts = ("power", "quantiles", "order")
    means: Any = {part: np.mean([getattr(p, part) for p in portraits], axis=0) for part in parts}
    return replace(portraits[0], **means)


@dataclass(frozen=True, eq=False)
class Sitting:
    """One observed frame: whole, and in pairs of halves that show its sampling error."""

    member: int
    frame: int
    whole: Portrait
    halves: tuple[tuple[Portrait, Portrait], ...]


@dataclass(frozen=True)
class Sittings(Statistic):
    """Every scored frame in which something shows above the noise."""

    variable: str
    noisy: bool
    order: bool

    def update(self, state: Any, block: Block) -> tuple[Sitting, ...]:
        frames = np.where(block.scored, block.window.values[self.variable][:, block.own], np.nan)
        cuts = [_halved(block.grid, index) for index in range(len(block.grid.axes))]
        found = list(state or ())
        for member, index in np.ndindex(frames.shape[:2]):
            frame = frames[member, index]
            points = [axis.points for axis in block.grid.axes]
            # Brightness and contrast, and so the noise, differ from one image to the next.
            noise = _noise_of(frame, points) if self.noisy else NO_NOISE
            whole = portrait(frame, block.grid, noise, order=self.order)
            rounding = 1e-24 * np.mean(whole.quantiles**2) if whole else math.inf
            if whole is None or not whole.variance > max(_VISIBLE * noise.level**2, rounding):
                continue
            pairs = [
                [portrait(frame[box], grid, noise, order=self.order) for box in boxes]
                for grid, boxes in filter(None, cuts)
            ]
            halves = tuple((left, right) for left, right in pairs if left and right)
            at = (block.members.start or 0) + member, block.first + index
            found.append(Sitting(*at, whole, halves))
        return tuple(found)

    def combine(self, pieces: Sequence[Any]) -> list[Sitting]:
        return sorted((s for piece in pieces for s in piece), key=lambda s: (s.member, s.frame))


def _noise_of(frame: np.ndarray, points: Sequence[np.ndarray]) -> NoiseModel:
    runs, times = frame[None, None], np.zeros((1, 1))
    return measure_noise(runs, times, points, noise_level(runs, times, points), 0.0)


def _halved(grid: Grid, index: int) -> tuple[Grid, list[tuple[slice, ...]]] | None:
    axis = grid.axes[index]
    half = axis.size // 2
    if half < 4 or not axis.uniform:
        return None
    axes = list(grid.axes)
    axes[index] = replace(axis, points=axis.points[:half], periodic=False)
    before = (slice(None),) * index
    return Grid(tuple(axes)), [(*before, slice(half)), (*before, slice(-half, None))]
