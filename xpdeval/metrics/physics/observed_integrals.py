"""What the data's own integrals say of its mass, its L2 norm and its sign."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xpdeval.metrics.physics.symbolic.real_model import Finding, weakest
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.level import rough_noise
from xpdeval.study.statistics import Block, Statistic
from xpdeval.study.study import Study

_BLOCKS = 8
# Shares of the field's own variation: the data's own numerical error may reach the first, and a
# change past the second is real. The sum over a grid with walls is the less exact.
_MARGINS = {True: (1e-5, 1e-3), False: (2e-3, 1e-2)}
_BLURRED = 0.05
_UNDERSHOOT = (1e-4, 1e-2)
_MEAN, _SQUARE, _FOURTH, _LOWEST, _HIGHEST = range(5)


def frame_moments(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Per (member, frame): the means of u, |u|^2 and |u|^4 over space, and the extremes."""
    flat = values.reshape(*values.shape[:2], -1)
    weights = grid.weights.ravel() / grid.weights.sum()
    square = (flat * flat.conj()).real if np.iscomplexobj(flat) else flat * flat
    extremes = np.fmin.reduce(flat.real, axis=-1), np.fmax.reduce(flat.real, axis=-1)
    return np.stack(
        [flat @ weights, square @ weights, (square * square) @ weights, *extremes], axis=-1
    )


@dataclass(frozen=True)
class Moments(Statistic):
    """`frame_moments` of every frame, by field."""

    def update(self, state: Any, block: Block) -> Any:
        own = block.window.frames(block.own).values
        return (*(state or ()), {name: frame_moments(v, block.grid) for name, v in own.items()})

    def finish(self, state: Any) -> Any:
        return {name: np.concatenate([part[name] for part in state], axis=1) for name in state[0]}

    def combine(self, pieces: Sequence[Any]) -> Any:
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


@dataclass(frozen=True)
class _Change:
    """The largest movement of a series, and the most that noise alone would show."""

    size: float
    noise: float

    @classmethod
    def of(cls, series: np.ndarray, scatter: float, *, rise: bool = False) -> _Change:
        """Frame by frame for a brief change, or in means of blocks for a slow one."""
        if series.shape[1] >= 24:
            rough = rough_noise(series, 4)
            scatter = max(scatter, rough) if rough < 30 * scatter else scatter
        blocks = np.array_split(series, min(_BLOCKS, series.shape[1]), axis=1)
        means = np.stack([block.mean(axis=1) for block in blocks], axis=1)
        found = []
        for values, count in ((series, 1), (means, blocks[-1].shape[1])):
            if rise:
                size = (values - np.minimum.accumulate(values, axis=1)).max()
            else:
                size = max(np.ptp(values.real, axis=1).max(), np.ptp(values.imag, axis=1).max())
            extremes = 2 * math.sqrt(2 * math.log(values.size)) + 2.5
            found.append(cls(float(size), extremes * scatter / math.sqrt(count)))
        brief, slow = found
        return brief if brief.size > 1.3 * brief.noise else slow


@dataclass(frozen=True, eq=False)
class History:
    """The moments of some fields through time, added over the fields."""

    by_field: Sequence[np.ndarray]
    noise: Sequence[float]
    grid: Grid
    coherent: bool

    @classmethod
    def of(cls, moments: Mapping[str, np.ndarray], names: Sequence[str], study: Study) -> History:
        noise = [study.data.probe.noise[name] for name in names]
        return cls(
            [moments[name] for name in names], noise, study.data.grid, study.data.probe.coherent
        )

    @cached_property
    def _whole(self) -> np.ndarray:
        """(field, member, frame, moment) for the frames that have no gaps."""
        stacked = np.array(self.by_field)
        stacked = stacked[:, np.isfinite(stacked).all(axis=(0, 3)).any(axis=1)]
        return stacked[:, :, np.isfinite(stacked).all(axis=(0, 1, 3))]

    def _series(self, moment: int) -> np.ndarray:
        total = self._whole[..., moment].sum(axis=0)
        return total if moment == _MEAN else total.real

    @cached_property
    def _spread(self) -> float:
        """How much the field varies, in space and time together."""
        mean, square = self._whole[..., _MEAN], self._whole[..., _SQUARE].real
        variance = (square.mean(axis=2) - np.abs(mean.mean(axis=2)) ** 2).sum(axis=0).max()
        return math.sqrt(max(variance - sum(level**2 for level in self.noise), 0.0))

    @cached_property
    def _rms(self) -> float:
        return math.sqrt(self._series(_SQUARE).mean(axis=1).max())

    @cached_property
    def _scatter(self) -> float:
        """What white noise does to a mean over space."""
        weights = self.grid.weights / self.grid.weights.sum()
        return math.hypot(*self.noise) * math.sqrt((weights**2).sum()) + 1e-15 * self._rms

    def _obstacle(self) -> Finding | None:
        if not self.coherent:
            return Finding(None, "the frames do not follow from one another")
        if not self._whole.shape[1] or self._whole.shape[2] < 2:
            return Finding(None, "fewer than two frames are free of missing values")
        if self._spread <= 1e-7 * self._rms:
            return Finding(None, "the field does not vary")
        return None

    def _change(self, moment: int, *, rise: bool = False) -> _Change:
        """As a share of what the field's variation could do to that moment."""
        if moment == _MEAN:
            scatter, scale = self._scatter, self._spread
        else:
            scatter, scale = 2 * self._rms * self._scatter, self._rms * self._spread
        change = _Change.of(self._series(moment), scatter, rise=rise)
        return _Change(change.size / scale, change.noise / scale)

    def _steady(self, change: _Change, name: str, moves: str, stays: str) -> Finding:
        error, real = _MARGINS[self.grid.periodic]
        measured = (
            f"{change.size:.2g} of the field's variation (noise could give {change.noise:.2g})"
        )
        if change.size > real and change.size > 1.3 * change.noise:
            walls = "" if self.grid.periodic else ", which may have crossed the walls"
            return Finding(False, f"the {name} {moves} by {measured}{walls}")
        if change.size <= error + change.noise and change.noise < _BLURRED:
            return Finding(True, f"the {name} {stays}, to within {measured}")
        return Finding(None, f"the {name} {moves} by {measured}, which is too close to call")

    def conserves_mass(self) -> Finding:
        if obstacle := self._obstacle():
            return obstacle
        found = self._steady(self._change(_MEAN), "mass", "changes", "is constant")
        if found.holds and not self._has_mass():
            return Finding(True, f"{found.note}; but it is zero, which would hide a term like c*u")
        return found

    def conserves_l2(self) -> Finding:
        return self._obstacle() or self._steady(
            self._change(_SQUARE), "L2 norm", "changes", "is constant"
        )

    def dissipates_l2(self) -> Finding:
        return self._obstacle() or self._steady(
            self._change(_SQUARE, rise=True), "L2 norm", "rises", "never rises"
        )

    def positivity(self) -> Finding:
        if any(np.iscomplexobj(moments) for moments in self.by_field):
            return Finding(None, "a complex field has no sign")
        findings = [
            self._positive(m, level) for m, level in zip(self.by_field, self.noise, strict=True)
        ]
        return weakest(findings)

    def _positive(self, moments: np.ndarray, noise: float) -> Finding:
        lowest = np.fmin.reduce(moments[..., _LOWEST], axis=None)
        size = math.sqrt(np.fmax.reduce(moments[..., _SQUARE], axis=None))
        if math.isnan(size):
            # No frame is whole, so the range stands in for the norm.
            size = (np.fmax.reduce(moments[..., _HIGHEST], axis=None) - lowest) / 3
        allowed = noise * (math.sqrt(2 * math.log(moments[..., 0].size * self.grid.size)) + 1)
        note = f"the lowest value is {lowest:.3g} (noise could give {-allowed:.2g})"
        if lowest >= 0 or (-lowest <= allowed + _UNDERSHOOT[0] * size and allowed < size):
            return Finding(True, note)
        return Finding(False if -lowest > 1.5 * allowed + _UNDERSHOOT[1] * size else None, note)

    def _has_mass(self) -> bool:
        return bool(np.abs(self._series(_MEAN).mean(axis=1)).max() > 0.05 * self._spread)

    def _reshapes(self, beyond: float) -> bool:
        """Whether the field changes shape. A travelling wave keeps every integral under any law."""
        fourth = self._series(_FOURTH)
        noise = 50 * self._scatter / self._rms
        return bool((np.ptp(fourth, axis=1) > (20 * beyond + noise) * fourth.mean(axis=1)).any())

    def _flickers(self, name: str) -> bool:
        """Whether the change is no smoother than a gain that varies from frame to frame."""
        series = self._series(_MEAN if name == "conserves_mass" else _SQUARE)
        if series.shape[1] < 4:
            return True
        rough = rough_noise(series, 3)
        rise = _Change.of(series, 0.0, rise=name == "dissipates_l2").size
        return bool(rise < 12 * rough)

    def demands(self, name: str) -> Finding | None:
        """The finding, if no law that differs from it could have made this data."""
        found: Finding = getattr(self, name)()
        if found.holds is None or self._obstacle():
            return None
        if not found.holds:
            if name == "positivity":
                starts = History([m[:, :1] for m in self.by_field], self.noise, self.grid, True)
                return found if self.grid.periodic and starts.positivity().holds else None
            return found if self.grid.periodic and not self._flickers(name) else None
        if name not in ("conserves_mass", "conserves_l2"):
            return None
        change = self._change(_MEAN if name == "conserves_mass" else _SQUARE)
        bound = max(change.size, change.noise)
        sharp = bound < 5e-3 and self._has_mass() if name == "conserves_mass" else bound < 1e-5
        return found if sharp and self._reshapes(bound + 1e-4) else None


def demanded(study: Study, name: str, variables: tuple[str, ...]) -> Finding | None:
    """What the probe's frames demand of any law for these fields, if they demand anything."""

    def sampled() -> dict[str, np.ndarray]:
        runs = study.data.probe.runs
        members = int((runs.times[:, 0] == runs.times[0, 0]).sum())
        shape = (members, -1, *study.data.grid.shape)
        return {
            name: frame_moments(v.reshape(shape), study.data.grid)
            for name, v in runs.values.items()
        }

    def find() -> Finding | None:
        moments = study.cached("sampled moments", sampled)
        history = study.cached(
            ("history", variables), lambda: History.of(moments, variables, study)
        )
        found = history.demands(name)
        # A shock on the grid loses L2 and rings below zero, though its law would do neither.
        rough = (
            found
            and not found.holds
            and name != "conserves_mass"
            and not study.data.probe.space_resolved
        )
        return None if rough else found

    return study.cached(("demanded", name, variables), find)
