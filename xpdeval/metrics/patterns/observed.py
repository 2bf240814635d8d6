"""The statistics of each observed frame, on its own part of the grid."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xpdeval.metrics.patterns.frame_statistics import FrameStatistics
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.correlation import measure_noise
from xpdeval.numerics.noise.level import noise_level
from xpdeval.numerics.noise.model import NO_NOISE, NoiseModel
from xpdeval.numerics.spectra.radial import Shells
from xpdeval.study.observations import Observations
from xpdeval.study.statistics import Block, Statistic

# A frame shows nothing with fewer points, or below this share of the noise's variance.
_FEWEST_POINTS, _VISIBLE = 32, 0.1


class Snapshot(NamedTuple):
    """One observed frame: whole, and in pairs of halves that show its sampling error."""

    member: int
    frame: int
    whole: FrameStatistics
    halves: list[list[FrameStatistics]]


@dataclass(frozen=True)
class Snapshots(Statistic):
    """Every scored frame in which something shows above the noise."""

    variable: str
    noisy: bool
    image: bool
    #: What is measured beside the spectrum and the quantiles, in 2-D and 3-D.
    parts: tuple[str, ...] = ("order", "morphology")
    framewise = True

    @classmethod
    def of(cls, data: Observations, variable: str) -> Snapshots:
        image = variable in data.images
        return cls(variable, image or bool(data.noise[variable]), image)

    def update(self, state: Any, block: Block) -> list[Snapshot]:
        frames, found = block.window.values[self.variable][:, block.own], list(state or ())
        scored = np.broadcast_to(block.scored, frames.shape)
        for at in np.ndindex(frames.shape[:2]):
            frame = np.where(scored[at], frames[at], np.nan)
            if measured := self._measured(*cropped(frame, block.grid)):
                place = (block.members.start or 0) + at[0], block.first + at[1]
                found.append(Snapshot(*place, *measured))
        return found

    def _measured(self, frame: np.ndarray, grid: Grid) -> tuple[FrameStatistics, list] | None:
        if not _enough(frame):
            return None
        noise, shapes = NO_NOISE, self.parts if frame.ndim > 1 else ()
        if self.noisy:  # Brightness and contrast, and so the noise, differ between images.
            sample = frame[None, None], np.zeros((1, 1)), [axis.points for axis in grid.axes]
            noise = measure_noise(*sample, noise_level(*sample), 0.0)
        (whole,) = self._statistics([frame], grid, noise, (*shapes, "whole"))
        if whole.is_uniform or not whole.variance > _VISIBLE * whole.noise_power.sum():
            return None
        halves = [
            self._statistics(pair, half, noise, shapes, whole.ring)
            for pair, half in _halves(frame, grid)
            if all(map(_enough, pair))
        ]
        return whole, halves

    def _statistics(
        self,
        frames: list[np.ndarray],
        grid: Grid,
        noise: NoiseModel,
        parts: Collection[str],
        ring: float | None = None,
    ) -> list[FrameStatistics]:
        shells = Shells(grid, np.isrealobj(frames[0]), 2)
        return [
            FrameStatistics.of(frame, shells, noise, parts, image=self.image, ring=ring)
            for frame in frames
        ]

    def combine(self, pieces: Sequence[Any]) -> list[Snapshot]:
        return sorted((s for piece in pieces for s in piece), key=lambda s: (s.member, s.frame))


def cropped(frame: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """The smallest box that holds the frame's values. Images of several sizes share one grid."""
    known, axes = np.isfinite(frame), list(grid.axes)
    for index, axis in enumerate(grid.axes):
        used = np.flatnonzero(known.any(axis=tuple(set(range(frame.ndim)) - {index})))
        if used.size and not axis.periodic:
            kept = slice(used[0], used[-1] + 1)
            axes[index] = replace(axis, points=axis.points[kept])
            frame = frame[(*[slice(None)] * index, kept)]
    return frame, Grid(tuple(axes))


def _enough(frame: np.ndarray) -> bool:
    return min(frame.shape) > 1 and np.isfinite(frame).sum() >= min(_FEWEST_POINTS, frame.size // 2)


def _halves(frame: np.ndarray, grid: Grid) -> Iterator[tuple[list[np.ndarray], Grid]]:
    for index, axis in enumerate(grid.axes):
        if axis.uniform and (size := axis.size // 2) >= 4:
            half = replace(axis, points=axis.points[:size], periodic=False)
            ends = [frame.take(end, index) for end in (range(size), range(-size, 0))]
            yield ends, Grid(tuple(half if other is axis else other for other in grid.axes))
