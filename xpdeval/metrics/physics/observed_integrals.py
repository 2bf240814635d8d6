"""What the data's own integrals say of its mass, its L2 norm and its sign, allowing for noise."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xpdeval.metrics.physics.symbolic.real_model import Finding, weakest
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.level import rough_noise
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.statistics import Block, Statistic

#: By field, an array (member, frame, moment): the means of u, |u|² and |u|⁴, then the extremes.
ByField = Mapping[str, np.ndarray]

# Shares of the field's own variation: the data's own numerical error may reach the first, and a
# change past the second is real. The sum over a grid with walls is the less exact.
_PERIODIC_MARGINS, _WALL_MARGINS, _UNDERSHOOT_MARGINS = (1e-5, 1e-3), (2e-3, 1e-2), (1e-4, 1e-2)
# Noise past this share hides a change. A slow one is sought in the means of so many blocks.
_BLURRED, _BLOCKS = 0.05, 8
_WORDS = {
    "conserves_mass": ("the mass changes", "the mass is constant"),
    "conserves_l2": ("the L2 norm changes", "the L2 norm is constant"),
    "dissipates_l2": ("the L2 norm rises", "the L2 norm never rises"),
}


def _moments(values: np.ndarray, grid: Grid) -> np.ndarray:
    flat, weights = values.reshape(len(values), -1, grid.size), grid.weights.ravel()
    square = (flat * flat.conj()).real
    means = (each @ (weights / weights.sum()) for each in (flat, square, square * square))
    return np.stack([*means, np.fmin.reduce(flat.real, -1), np.fmax.reduce(flat.real, -1)], -1)


@dataclass(frozen=True)
class FrameMoments(Statistic):
    """The moments of every frame."""

    def update(self, state: tuple[ByField, ...] | None, block: Block) -> tuple[ByField, ...]:
        own = block.window.frames(block.own).values
        return (*(state or ()), {name: _moments(v, block.grid) for name, v in own.items()})

    def finish(self, state: tuple[ByField, ...]) -> ByField:
        return {name: np.concatenate([part[name] for part in state], axis=1) for name in state[0]}

    def combine(self, pieces: Sequence[ByField]) -> ByField:
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


@memoized
def demanded(data: Observations, names: tuple[str, ...]) -> dict[str, Finding]:
    """The findings on the probe's frames that any law for these fields must share."""
    runs = data.probe.runs
    members = int((runs.times[:, 0] == runs.times[0, 0]).sum())
    moments = {name: _moments(runs.values[name].reshape(members, -1), data.grid) for name in names}
    return integral_properties(data, moments)[1]


def integral_properties(
    data: Observations, moments: ByField
) -> tuple[dict[str, Finding], dict[str, Finding]]:
    """What holds of the fields' sum, and those findings that no law could go against."""
    sign = _positivity(data, moments, slice(None))
    whole = np.array(list(moments.values()))
    whole = whole[:, np.isfinite(whole).all(axis=(0, 3)).any(axis=1)]
    whole = whole[:, :, np.isfinite(whole).all(axis=(0, 1, 3))]

    def untold(reason: str) -> tuple[dict[str, Finding], dict[str, Finding]]:
        return dict.fromkeys(_WORDS, Finding(None, reason)) | {"positivity": sign}, {}

    if not data.probe.coherent:
        return untold("the frames do not follow from one another")
    if not whole.shape[1] or whole.shape[2] < 2:
        return untold("fewer than two frames are free of missing values")
    mass, (square, fourth) = whole[..., 0].sum(0), np.moveaxis(whole[..., 1:3].real.sum(0), -1, 0)
    noise = math.hypot(*(data.probe.noise[name] for name in moments))
    variance = square.mean(axis=1) - (np.abs(whole[..., 0].mean(axis=2)) ** 2).sum(axis=0)
    spread, rms = math.sqrt(max(variance.max() - noise**2, 0)), math.sqrt(square.mean(axis=1).max())
    if spread <= 1e-7 * rms:
        return untold("the field does not vary")
    # What white noise does to a mean over space.
    scatter = noise * np.linalg.norm(data.grid.weights) / data.grid.weights.sum() + 1e-15 * rms
    # A shock on the grid loses L2 and rings below zero, though its law would do neither.
    periodic, smooth = data.grid.periodic, data.grid.periodic and data.probe.space_resolved
    error, real = _PERIODIC_MARGINS if periodic else _WALL_MARGINS
    found, demands = {}, {}
    for name, (moves, stays) in _WORDS.items():
        linear, rise = name == "conserves_mass", name == "dissipates_l2"
        series, level = (mass, scatter) if linear else (square / rms, 2 * scatter)
        size, chance = _change(series / spread, level / spread, rise)
        measured = f"{size:.2g} of the field's variation (noise could give {chance:.2g})"
        if size > max(real, 1.3 * chance):
            walls = "" if periodic else ", which may have crossed the walls"
            found[name] = Finding(False, f"{moves} by {measured}{walls}")
            # A gain that flickers from frame to frame is the instrument's, and not the law's.
            if series.shape[1] > 3 and (periodic if linear else smooth):
                demands[name] = _change(series, 0, rise)[0] >= 12 * rough_noise(series, 3)
        elif size <= error + chance and chance < _BLURRED:
            hidden = linear and np.abs(mass.mean(axis=1)).max() <= 0.05 * spread
            but = "; but it is zero, which would hide a term like c*u" if hidden else ""
            found[name] = Finding(True, f"{stays}, to within {measured}{but}")
            # A travelling wave keeps every integral under any law, so the shape must change.
            bound = max(size, chance)
            least = (20 * (bound + 1e-4) + 50 * scatter / rms) * fourth.mean(axis=1)
            sharp = not (rise or hidden) and bound < (5e-3 if linear else 1e-5)
            demands[name] = sharp and (np.ptp(fourth, axis=1) > least).any()
        else:
            found[name] = Finding(None, f"{moves} by {measured}, which is too close to call")
    found["positivity"] = sign
    if sign.holds is False and smooth:
        demands["positivity"] = _positivity(data, moments, slice(1)).holds is True
    return found, {name: found[name] for name in demands if demands[name]}


def _change(series: np.ndarray, scatter: float, rise: bool) -> tuple[float, float]:
    """The largest movement in time, brief or else slow, and the most that noise would show."""
    if series.shape[1] >= 24 and (rough := rough_noise(series, 4)) < 30 * scatter:
        scatter = max(scatter, rough)
    blocks = np.array_split(series, min(_BLOCKS, series.shape[1]), axis=1)
    means = np.stack([block.mean(axis=1) for block in blocks], axis=1)
    for values, count in ((series, 1), (means, blocks[-1].shape[1])):
        if rise:
            size = (values - np.minimum.accumulate(values, axis=1)).max()
        else:
            size = np.ptp([values.real, values.imag], axis=2).max()
        chance = (2 * math.sqrt(2 * math.log(values.size)) + 2.5) * scatter / math.sqrt(count)
        if size > 1.3 * chance:
            break
    return float(size), chance


def _positivity(data: Observations, moments: ByField, frames: slice) -> Finding:
    if any(map(np.iscomplexobj, moments.values())):
        return Finding(None, "a complex field has no sign")
    findings, (error, real) = [], _UNDERSHOOT_MARGINS
    for name, values in moments.items():
        _, square, _, lows, highs = values[:, frames].reshape(-1, 5).T
        lowest, size = np.fmin.reduce(lows), math.sqrt(np.fmax.reduce(square))
        if math.isnan(size):
            # No frame is whole, so the range stands in for the norm.
            size = (np.fmax.reduce(highs) - lowest) / 3
        allowed = data.probe.noise[name] * (math.sqrt(2 * math.log(lows.size * data.grid.size)) + 1)
        holds = False if -lowest > 1.5 * allowed + real * size else None
        if lowest >= 0 or (-lowest <= allowed + error * size and allowed < size):
            holds = True
        note = f"the lowest value is {lowest:.3g} (noise could give {-allowed:.2g})"
        findings.append(Finding(holds, note))
    return weakest(findings)
