"""A bounded look at a field: its seams, its noise, and how well it is sampled."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xpdeval.fields.coherence import frames_cohere
from xpdeval.fields.field import Field
from xpdeval.fields.periodicity import Lines, Seam, judge_seam
from xpdeval.numerics.grid import Axis
from xpdeval.numerics.noise.correlation import measure_noise
from xpdeval.numerics.noise.differences import (
    differenced,
    differenced_in_time,
    mean_square,
    thinned,
)
from xpdeval.numerics.noise.level import noise_level, quantisation
from xpdeval.numerics.noise.model import NO_NOISE, NoiseModel
from xpdeval.numerics.window import Window

# Values read per variable: as a rule, and at most (64 MB in all) where frames are large.
_USUAL_VALUES, _MOST_VALUES = 2**17, 2**23
# A run holds twice the frames that a difference of order 8 in time spans.
_RUN_LENGTH, _MOST_RUNS, _MOST_MEMBERS = 16, 8, 8
# Shares of the field's spread: noise that moves a score, and detail that spoils a derivative.
_NOISY, _UNRESOLVED = 1e-4, 1e-2
# One level cannot stand for members whose noise differs by this factor.
_UNEVEN = 3.0


@dataclass(frozen=True, eq=False)
class Runs:
    """Stretches of consecutive frames from all over the time range.

    `values` holds (run, frame, *space) per field and `times` (run, frame). Each member that was
    looked at gives the same number of runs, in order.
    """

    times: np.ndarray
    values: dict[str, np.ndarray]


class Probe:
    """What a few frames say about a field. Which frames does not depend on how it is chunked.

    Seams, coherence and resolution are judged on the variables it is `about`: by default all.
    An `exact` field is our own solution, whose fine structure or sparse frames must not be taken
    for noise or incoherence.
    """

    def __init__(
        self, field: Field, about: Collection[str] | None = None, *, exact: bool = False
    ) -> None:
        self.field, self._exact = field, exact
        self.about = tuple(name for name in field.variables if about is None or name in about)

    @cached_property
    def sample(self) -> Window:
        """The first frames of the first members."""
        frames = self._frame_budget(2 * _USUAL_VALUES)
        wanted = min(self.field.n_members, _MOST_MEMBERS, frames // min(self._n_frames, 64))
        members = slice(0, max(1, wanted))
        return self.field.window(members, slice(0, min(self._n_frames, frames // members.stop)))

    @cached_property
    def runs(self) -> Runs:
        field, budget = self.field, self._frame_budget(_USUAL_VALUES)
        sizes = dict(zip(field.ensemble, field.ensemble_shape, strict=True))
        widest = max(sizes, key=sizes.__getitem__, default="")
        wanted = budget // min(self._n_frames, 4 * _RUN_LENGTH)
        members = max(1, min(sizes.get(widest, 1), _MOST_MEMBERS, wanted))
        frames = _spread(self._n_frames, budget // members)
        selection = {dim: slice(0, members if dim == widest else 1) for dim in sizes}
        part = field.data[list(field.variables)].isel(selection).isel(t=frames.ravel()).compute()
        values = {}
        for name in field.variables:
            array = part[name].to_numpy()
            array = array.astype(complex if np.iscomplexobj(array) else float, copy=False)
            array = np.where(np.isfinite(array), array, np.nan)
            values[name] = array.reshape(-1, frames.shape[1], *self._shape)
        return Runs(np.tile(field.times[frames], (members, 1)), values)

    @cached_property
    def mean(self) -> dict[str, float]:
        """Complex for a complex field."""
        return {name: v.mean().item() if v.size else math.nan for name, v in self._present.items()}

    @cached_property
    def std(self) -> dict[str, float]:
        return {name: float(v.std()) if v.size else math.nan for name, v in self._present.items()}

    @cached_property
    def rms(self) -> dict[str, float]:
        return {name: math.hypot(abs(self.mean[name]), std) for name, std in self.std.items()}

    @cached_property
    def presence(self) -> dict[str, float]:
        """The share of each field's values looked at that are not missing."""
        return {name: v.size / self.runs.values[name].size for name, v in self._present.items()}

    @cached_property
    def missing(self) -> float:
        return 1 - sum(self.presence.values()) / len(self.presence)

    @cached_property
    def noise_models(self) -> dict[str, NoiseModel]:
        """Each field's noise or, without any, its rounding."""
        return {n: NO_NOISE if self._exact else self._noise_of(n) for n in self.field.variables}

    @cached_property
    def noise(self) -> dict[str, float]:
        """The level of each of the `noise_models`."""
        return {name: model.level for name, model in self.noise_models.items()}

    @cached_property
    def hidden_noise(self) -> bool:
        """Whether there may be noise too smooth for its size to be measured."""
        return any(self.noise_models[name].hidden for name in self._varying)

    @cached_property
    def noise_caveat(self) -> str:
        """What a reader of the floors must know of noise that is not white and steady."""
        for name in self._varying:
            noise = self.noise_models[name] or NO_NOISE
            if noise.hidden:
                return (
                    f"{name} holds what may be smoothed noise, of a size that cannot be measured: "
                    "floors leave it out, so a misfit may not be the equation's"
                )
            if noise.correlated:
                return (
                    f"detail of size {noise.level:.2g} in {name}, {noise}, is taken for "
                    "noise, which makes floors rough"
                )
            if noise.drifts:
                return f"the noise in {name} changes with time, and floors take its mean size"
        return ""

    @cached_property
    def noisy(self) -> bool:
        return any(self.noise[name] > _NOISY * self.std[name] for name in self._varying)

    @cached_property
    def uneven_noise(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest level, for each field whose members differ much in noise."""
        members = np.count_nonzero(self.runs.times[:, 0] == self.runs.times[0, 0])
        times, uneven = self.runs.times[: len(self.runs.times) // members], {}
        for name in self._varying if members > 1 and not self._exact else ():
            lines, points = thinned(self.runs.values[name], [0, 2]), self._points[0]
            rough = mean_square(differenced(lines, 2, min(8, len(points) - 1), points))
            if rough * members < (_NOISY * self.std[name]) ** 2:
                continue
            parts = [p for p in np.split(self.runs.values[name], members) if np.isfinite(p).any()]
            levels = [noise_level(part, times, self._points) for part in parts]
            if max(levels) > max(_UNEVEN * min(levels), _NOISY * self.std[name]):
                uneven[name] = min(levels), max(levels)
        return uneven

    @cached_property
    def seams(self) -> dict[str, Seam]:
        seams = {}
        for axis, (dim, points) in enumerate(zip(self.field.space, self._points, strict=True), 2):
            even = len(points) < 3 or Axis(dim, points, periodic=False).uniform
            seam = judge_seam(self._lines(axis)) if even else Seam(periodic=False)
            if seam.periodic and seam.doubtful and not seam.repeated and not self.coherent:
                # Views of different spots are crops, whose edges may nearly meet by chance.
                seam = Seam(periodic=False, doubtful=True)
            seams[dim] = seam
        return seams

    @cached_property
    def coherent(self) -> bool:
        """Whether frames follow from each other. An attribute `coherent` (1 or 0) settles it."""
        if self._exact:
            return True
        data = self.field.data
        for attrs in (data.attrs, *(data[name].attrs for name in self.field.variables)):
            if "coherent" in attrs:
                return bool(attrs["coherent"])
        found = {frames_cohere(self.runs.values[name], self._white[name]) for name in self._varying}
        return True in found or False not in found

    @cached_property
    def space_resolved(self) -> bool:
        """Whether under 1% of the signal's amplitude varies from one point to the next."""
        return all(
            self._smooth(name, differenced(lines, axis, min(8, len(points) - 1), points))
            for name in self._varying
            for axis, points in enumerate(self._points, 2)
            for lines in [thinned(self._evolved(name), [axis])]
        )

    @cached_property
    def time_resolved(self) -> bool:
        """Whether under 1% of the signal's amplitude varies from one frame to the next."""
        times = self.runs.times
        if times.shape[1] < 3 or not self.coherent:
            return False
        order = min(6, times.shape[1] - 1)
        series = {name: thinned(self.runs.values[name], [0, 1]) for name in self._varying}
        return all(self._smooth(n, differenced_in_time(v, order, times)) for n, v in series.items())

    @cached_property
    def _white(self) -> dict[str, float]:
        return {
            name: noise_level(values, self.runs.times, self._points)
            for name, values in self.runs.values.items()
        }

    def _noise_of(self, name: str) -> NoiseModel:
        white, spread, runs = self._white[name], self.std[name], self.runs
        quantised = 1.5 * quantisation(runs.values[name].real) > white > 0
        if quantised or not spread > 1e-13 * self.rms[name]:
            return NoiseModel(white, quantised=quantised)
        samples = [(runs.values[name], runs.times)]
        if runs.times.shape[1] < min(_RUN_LENGTH, self._n_frames):
            # Large frames come in runs too short to show a correlation in time.
            stretch, times = self.sample.values[name][:1], self.sample.times[None]
            samples.insert(0, (np.where(np.isinf(stretch), np.nan, stretch), times))
        for values, times in samples:
            noise = measure_noise(values, times, self._points, white, spread)
            if noise.correlated or noise.hidden:
                # Frames of different spots differ as noise does.
                return noise if self.coherent else NoiseModel(white)
        return noise

    def _smooth(self, name: str, differences: np.ndarray) -> bool:
        energy = np.abs(differences[np.isfinite(differences)]) ** 2
        if not energy.size:
            return True
        noise = self.noise[name] ** 2 * (1.2 + 8 / math.sqrt(energy.size))
        return bool(energy.mean() <= noise + (_UNRESOLVED * self.std[name]) ** 2)

    def _evolved(self, name: str) -> np.ndarray:
        """The runs without their first frames: a start need not be smooth, nor fit its walls."""
        values = self.runs.values[name]
        return values[:, 1:] if values.shape[1] > 1 else values

    def _lines(self, axis: int) -> list[Lines]:
        channels = []
        for name in self._varying:
            values = thinned(self._evolved(name), [axis], 2 * _USUAL_VALUES)
            values = np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])
            values = (values - self.mean[name]) / self.std[name]
            parts = [values.real, values.imag] if np.iscomplexobj(values) else [values]
            noise = self.noise[name] / self.std[name] / math.sqrt(len(parts))
            channels += [Lines(part, noise) for part in parts]
        return channels

    def _frame_budget(self, usual: int) -> int:
        size = math.prod(self._shape)
        affordable = _MOST_VALUES // (size * len(self.field.variables))
        return max(2, usual // size, min(2 * _RUN_LENGTH, affordable))

    @cached_property
    def _present(self) -> dict[str, np.ndarray]:
        return {name: values[~np.isnan(values)] for name, values in self.runs.values.items()}

    @cached_property
    def _varying(self) -> list[str]:
        return [name for name in self.about if self.std[name] > 1e-13 * self.rms[name]]

    @cached_property
    def _points(self) -> list[np.ndarray]:
        return [self.field.data[dim].to_numpy().astype(float) for dim in self.field.space]

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(len(points) for points in self._points)

    @property
    def _n_frames(self) -> int:
        return len(self.field.times)


def repeated_endpoints(field: Field) -> tuple[str, ...]:
    """The periodic dims whose last point repeats the first, as `numpy.linspace` leaves them."""
    return tuple(dim for dim, seam in Probe(field).seams.items() if seam.repeated)


def _spread(n_frames: int, budget: int) -> np.ndarray:
    """Frame indices (run, frame), `budget` at most, from the first frame to the last."""
    if n_frames <= budget:
        return np.arange(n_frames)[None]
    n_runs = min(_MOST_RUNS, max(budget // _RUN_LENGTH, min(4, budget // 4), 1))
    length = budget // n_runs
    starts = np.linspace(n_frames - length, 0, n_runs).round().astype(int)[::-1]
    return starts[:, None] + np.arange(length)
