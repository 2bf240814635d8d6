"""Walls driven by the data: what they give away, and their error between frames."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpdeval.numerics.conditions import FromData
from xpdeval.numerics.gaps import fill_holes
from xpdeval.numerics.noise.differences import differenced_in_time, mean_square, thinned
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations

TOO_COARSE = (
    "the edges change too much between frames to drive the walls, which may explain the error: "
    "pass bc=, or read weak_residual"
)

# The slowest that the corrections of rising degree are taken to shrink.
_SLOWEST = 0.8
# An error below this share of the field's variance is of no concern, whatever its cause.
_SLIGHT = 1e-3
# Edges give most of a field if they leave under this share of its variance. What they leave counts
# as no less than the second share, nor than so many times the noise's variance.
_LITTLE, _LEAST, _ABOVE_NOISE = 0.1, 1e-5, 9.0
# Noise that is not white is seldom even either, so at one place it may be this much louder.
_LOCALLY = 1.5
# Frames in which a mask's rim is interpolated, each at the cost of a Laplace problem.
_RIM_FRAMES = 8


@memoized
def edge_flattery(data: Observations, variables: tuple[str, ...], centred: bool) -> float:
    """The data's energy over what its driven edges leave of it; 0 unless they give most of it."""
    probe = data.probe
    left = sum(_left_by_edges(data, name) for name in variables)
    energy, variance, noise = (
        sum(levels[name] ** 2 for name in variables)
        for levels in (probe.std if centred else probe.rms, probe.std, probe.noise)
    )
    if not left < _LITTLE * (variance - noise) or variance <= 1e-26 * energy:
        return 0.0
    return max(energy / max(left, _LEAST * variance, _ABOVE_NOISE * noise), 1.0)


def _left_by_edges(data: Observations, name: str) -> float:
    """The mean square, less noise, of a field minus the transfinite interpolant of its edges.

    Round a mask, it is the harmonic interpolant of the rim.
    """
    rest, noise = data.probe.runs.values[name], data.probe.noise[name] ** 2
    rest = rest - data.probe.mean[name]
    if region := data.boundary.region:
        frames = rest.reshape(-1, *region.shape)
        frames = frames[:: math.ceil(len(frames) / _RIM_FRAMES)]
        given = fill_holes(np.where(region.rim, frames, np.nan), data.grid, smooth=False)
        return mean_square((frames - given)[:, region.inner]) - noise
    for position, axis in enumerate(data.grid.axes, 2):
        walls = data.boundary.conditions.get((name, axis.name), ())
        if walls and all(isinstance(wall, FromData) for wall in walls):
            lines = np.moveaxis(rest, position, -1)
            along = (axis.points - axis.points[0]) / np.ptp(axis.points)
            lines = lines - lines[..., :1] * (1 - along) - lines[..., -1:] * along
            rest = np.moveaxis(lines, -1, position)
            noise *= 1 + np.mean(along**2 + (1 - along) ** 2) - 4 / axis.size
    return mean_square(rest) - noise


@memoized
def wall_variance(data: Observations, name: str) -> float:
    """The mean squared error that a field may owe to its walls: an upper estimate."""
    runs, errors, model = data.probe.runs, [0.0], data.probe.noise_models[name]
    noise = model.level * (1.0 if model.white else _LOCALLY)
    if region := data.boundary.region:
        errors.append(_between_frames(runs.values[name][..., region.rim], runs.times, noise))
    for (field, dim), walls in data.boundary.conditions.items():
        for inwards, wall in zip((1, -1), walls, strict=True):
            if field == name and isinstance(wall, FromData):
                lines = np.moveaxis(runs.values[name], 2 + data.field.space.index(dim), 2)
                lines = thinned(lines, [0, 1, 2])[:, :, ::inwards]
                # An edge may look calm in every frame, and hide what is seen to pass nearby.
                for near in (lines[:, :, :1], lines[:, :, : lines.shape[2] // 3 + 1]):
                    errors.append(_between_frames(near, runs.times, noise))
    return max(errors)


def blamed_on_walls(walls: Any, apart: Any, excess: Any, variation: Any) -> tuple[Any, Any]:
    """The share of a run's error that may be its walls', and whether that leaves it unresolved.

    Each argument is a sum of squares. `apart` is the companion's distance, which shows how the
    dynamics magnify an error, and `excess` the run's error beyond the noise.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.nan_to_num(np.sqrt(walls / np.maximum(excess, walls)))
        explained = 3 * (np.sqrt(walls) + np.sqrt(apart)) ** 2 > excess
    return share, explained & (np.minimum(walls, excess) > _SLIGHT * variation)


def _between_frames(edge: np.ndarray, times: np.ndarray, noise: float) -> float:
    """The squared error midway between frames: the first correction left out, and all after it."""

    def correction(order: int) -> float:
        steps = differenced_in_time(edge, order, times)
        chance = 0.15 + 6 / math.sqrt(max(np.isfinite(steps).sum(), 1))
        signal = max(mean_square(steps) - (1 + chance) * noise**2, 0.0)
        return (
            math.sqrt(signal * math.comb(2 * order, order))
            * math.comb(order, order // 2)
            / 4**order
        )

    orders = [order for order in (2, 4, 6) if order < times.shape[1]]
    sizes = [size for size in map(correction, orders) if not math.isnan(size)]
    if not sizes or not sizes[-1]:
        return 0.0
    shrink = sizes[-1] / max(sizes[-2], sizes[-1]) if len(sizes) > 1 else 0.5
    # The solver takes a correction only if it is clearly smaller than the one before.
    first = sizes[-1] if shrink < 0.3 else sizes[min(1, len(sizes) - 1)]
    return (first / (1 - min(shrink, _SLOWEST))) ** 2
