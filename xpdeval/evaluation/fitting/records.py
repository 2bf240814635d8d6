"""One record of measurements, prepared for fitting: what is fitted, and what drives the runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xpdeval.equation import Equation
from xpdeval.evaluation.fitting.model import Model, Values
from xpdeval.numerics.conditions import interior_points
from xpdeval.numerics.initial.from_data import Start
from xpdeval.numerics.window import Window
from xpdeval.study.caveats import Caveat, Code
from xpdeval.study.observations import Observations
from xpdeval.study.stream.plan import PassPlan
from xpdeval.study.stream.run_state import start_at

# A record with fewer frames than this is cheap to follow frame by frame, noise and all.
_FEWEST_TO_SMOOTH = 128
_FRAMES_PER_KNOT = 2


@dataclass(frozen=True, eq=False)
class Recording:
    """Runs on one grid. `sources` names the signal that gives each field's start and walls.

    `position` is its place in a list of records or its name, and None if it was given alone.
    """

    data: Observations
    sources: Mapping[str, str]
    position: Any = None

    @cached_property
    def window(self) -> Window:
        return self.data.field.window()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.field.n_members, len(self.window.times), *self.data.grid.shape

    @property
    def times(self) -> np.ndarray:
        """Those at which a run gives the measured values."""
        return self.window.times

    @property
    def sizes(self) -> Mapping[str, float]:
        """Each field's root mean square."""
        return self.data.probe.rms

    @property
    def remarks(self) -> list[str]:
        """What a reader of the constants must know of the data."""
        data, spikes = (
            self.data,
            sum(self.data.spikes.get(name, 0) for name in set(self.sources.values())),
        )
        stated = data.noise_note if data.options.noise is not None else ""
        return [stated, data.boundary.note, str(Caveat(Code.SPIKES, spikes)) if spikes else ""]

    def start(
        self,
        window: Window,
        frame: int,
        equation: Equation,
        plan: PassPlan,
        seed: int,
        draw: int,
        members: np.ndarray,
    ) -> Start:
        return start_at(window, frame, equation, plan, seed, draw, members)

    def doubt(self, model: Model, values: Values) -> str:
        """Why no constant can be trusted, if that is for what we guessed of the data."""
        return ""

    def labels(self, dim: str) -> np.ndarray | None:
        """Each member's label along an ensemble dim, or a coordinate on those; else None."""
        field = self.data.field
        if dim in (*field.data.coords, *field.ensemble) and dim not in field.labels:
            sizes = dict(zip(field.ensemble, field.ensemble_shape, strict=True))
            return np.ravel(field.data[dim].variable.set_dims(sizes).values)
        alone = dim != "run" or self.position is None
        return None if alone else np.full(field.n_members, self.position)

    @cached_property
    def _smoother(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Fewer times, and two matrices that take frames to a regression spline at them.

        A solver that follows noisy walls frame by frame spends its steps on the noise. The number
        of knots is the one with the least generalised cross-validation error.
        """
        from scipy.interpolate import BSpline

        times, noise = self.window.times, self.data.noise
        noisy = [name for name in self.data.probe.about if noise[name]]
        if len(times) < _FEWEST_TO_SMOOTH or len(noisy) < len(self.data.probe.about):
            return None
        lines = np.hstack([_lines(self.window.values[name]) / noise[name] for name in noisy])
        lines = np.nan_to_num(lines[:, :: 1 + lines.shape[1] // 64])
        best, count = None, 8
        while count <= min(len(times) / 4, 512):
            inner = np.quantile(times, np.linspace(0, 1, count + 1))
            basis = BSpline(np.pad(inner, 3, "edge"), np.eye(count + 3), 3)
            design = basis(times)
            inverse = np.linalg.solve(design.T @ design, design.T)
            error = np.mean((lines - design @ (inverse @ lines)) ** 2, axis=0).max()
            score = error / (1 - (count + 3) / len(times)) ** 2
            if best and score > 0.97 * best[0] and score < 2:
                fewer = np.quantile(times, np.linspace(0, 1, _FRAMES_PER_KNOT * count // 2 + 1))
                return fewer, best[1](fewer), best[2]
            best, count = (score, basis, inverse), 2 * count
        return None

    def smoothed(self, window: Window) -> Window:
        """Frames at the data's times as forcing for one long run."""
        if self._smoother is None:
            return window
        times, basis, inverse = self._smoother
        values = {}
        for name, frames in window.values.items():
            lines = basis @ (inverse @ _lines(frames))
            values[name] = lines.reshape(len(times), len(frames), *frames.shape[2:]).swapaxes(0, 1)
        return Window(times, values)

    def noise(self, name: str) -> np.ndarray:
        """Each value's, read at its neighbours' mean: weights that follow the noise are biased."""
        from scipy.ndimage import uniform_filter

        values, model = self.window.values[name], self.data.noise_models[name]
        if any(each.growth for each in model.members or (model,)):
            known, size = np.isfinite(values), (1, *[3] * (values.ndim - 1))
            heights = np.where(known, np.abs(values) if np.iscomplexobj(values) else values, 0.0)
            total, count = (
                uniform_filter(a, size, mode="constant") * np.prod(size) - a
                for a in (heights, known.astype(float))
            )
            values = np.where(count > 0.5, total / np.maximum(count, 0.5), heights)
        each = (model.member(at).std(own) + np.zeros(own.shape) for at, own in enumerate(values))
        return np.stack(list(each))

    def measured(self, signals: tuple[str, ...], restarts: np.ndarray) -> Measured:
        """The values of these signals that runs from the frames `restarts` can be held to."""
        data, values = self.data, self.window.values
        interior = interior_points(data.boundary, data.grid)
        usable = []
        for signal in signals:
            flags = np.isfinite(values[signal])
            for name in (name for name, source in self.sources.items() if source == signal):
                flags &= interior.get(name, True)
                flags[:, restarts[1:] if name in data.start else restarts] = False
                if name not in data.start:
                    flags[~np.isfinite(values[signal][:, 0]).any(data.grid.array_axes)] = False
            usable.append(flags)
        return Measured.on_grid(self, signals, np.stack(usable))


def _lines(frames: np.ndarray) -> np.ndarray:
    """(member, frame, *space) as a column for each point, with gaps bridged."""
    lines = frames.swapaxes(0, 1).reshape(frames.shape[1], -1)
    if np.isfinite(lines).all() or np.iscomplexobj(lines):
        return lines
    return np.asarray(pd.DataFrame(lines).interpolate(limit_direction="both"))


@dataclass(frozen=True, eq=False)
class Measured:
    """The values of one record that a model is held to, as flat real arrays.

    `cells` places each in an array of `shape`, (channel, member, frame, *space), in which a
    complex signal has two channels. `noise` is each value's standard deviation, 0 if none shows.
    """

    signals: tuple[str, ...]
    shape: tuple[int, ...]
    cells: np.ndarray
    observed: np.ndarray
    noise: np.ndarray
    weights: np.ndarray
    training: np.ndarray

    @classmethod
    def on_grid(cls, record: Recording, signals: tuple[str, ...], usable: np.ndarray) -> Measured:
        data, values = record.data, record.window.values
        parts = 1 + data.is_complex
        noise = np.stack([record.noise(name) for name in signals])
        spreads = [data.probe.std[name] or data.probe.rms[name] or 1.0 for name in signals]
        scale = np.reshape(spreads, (-1, *[1] * len(record.shape))) + np.zeros(usable.shape)
        if all(data.field.stated_noise.get(name) for name in signals):
            scale = noise / np.sqrt(parts)
        held_out = data.training.scored(slice(None), slice(None), len(data.grid.axes))
        training = np.broadcast_to(~held_out if data.training else True, usable.shape)
        cells = np.flatnonzero(np.repeat(usable, parts, axis=0))
        observed = channels([values[name] for name in signals], data.is_complex)
        rest = noise / np.sqrt(parts), 1 / scale, training
        flat = [np.repeat(array, parts, axis=0).ravel()[cells] for array in rest]
        return cls(signals, observed.shape, cells, observed.ravel()[cells], *flat)

    def sampled(self, solution: np.ndarray) -> np.ndarray:
        """From runs on the grid, (run, *shape), to the measured values: (run, value)."""
        return solution.reshape(len(solution), -1)[:, self.cells]

    def index(self, axis: int) -> np.ndarray:
        """Each value's channel (0), member (1), frame (2) or point along a space axis."""
        return self.cells // int(np.prod(self.shape[axis + 1 :])) % self.shape[axis]


def channels(signals: list[np.ndarray], is_complex: bool, axis: int = 0) -> np.ndarray:
    parts: Any = (np.real, np.imag) if is_complex else (np.real,)
    return np.stack([part(signal) for signal in signals for part in parts], axis)
