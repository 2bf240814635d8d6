"""A bounded look at a field: its seams, its noise, and how well it is sampled."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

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
# Values read of each member, which fix its variance to 2%, and of all members read at once.
_MEMBER_VALUES, _VALUES_AT_ONCE = 2**14, 2**21
# Members share a noise model if their variances agree to this share, beyond chance.
_ALIKE = 0.05
# Frames of all members, at most, that are searched if those looked at first are absent.
_MOST_SEARCHED = 256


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
        self.stated_noise = {} if exact else field.stated_noise
        self.about = tuple(name for name in field.variables if about is None or name in about)

    @cached_property
    def sample(self) -> Window:
        """The first frames of the first members."""
        frames = self._frame_budget(2 * _USUAL_VALUES)
        wanted = min(self.field.n_members, _MOST_MEMBERS, frames // min(self._n_frames, 64))
        members = slice(0, max(1, wanted))
        return self.field.window(members, slice(0, min(self._n_frames, frames // members.stop)))

    @property
    def runs(self) -> Runs:
        return self._sampled[1]

    @cached_property
    def _sampled(self) -> tuple[dict[str, slice], Runs]:
        """The members that are looked at, and their runs."""
        field, budget = self.field, self._frame_budget(_USUAL_VALUES)
        sizes = dict(zip(field.ensemble, field.ensemble_shape, strict=True))
        widest = max(sizes, key=sizes.__getitem__, default="")
        wanted = budget // min(self._n_frames, 4 * _RUN_LENGTH)
        members = max(1, min(sizes.get(widest, 1), _MOST_MEMBERS, wanted))
        selection = {dim: slice(0, members if dim == widest else 1) for dim in sizes}
        runs = self._read(selection, _spread(self._n_frames, budget // members))
        seen = _shown(runs.values.values(), len(field.space)).sum(axis=1).max()
        total = field.n_members * self._n_frames
        if seen >= min(2, self._n_frames) or not runs.times.size < total <= _MOST_SEARCHED:
            return selection, runs
        # Unequal replicates leave whole frames absent, so turn to the member that has the most.
        shown = np.asarray(_shown(field.arrays().values(), len(field.space)))
        best = int(shown.sum(axis=1).argmax())
        frames = np.flatnonzero(shown[best])
        if len(frames) <= seen:
            return selection, runs
        place = map(int, np.unravel_index(best, field.ensemble_shape))
        selection = {dim: slice(at, at + 1) for dim, at in zip(sizes, place, strict=True)}
        return selection, self._read(selection, frames[_spread(len(frames), budget)])

    def _read(self, selection: dict[str, slice], frames: np.ndarray) -> Runs:
        field = self.field
        part = field.data[list(field.variables)].isel(selection).isel(t=frames.ravel()).compute()
        values = {}
        for name in field.variables:
            array = _without_infinities(part[name].to_numpy())
            array = array.astype(complex if np.iscomplexobj(array) else float, copy=False)
            values[name] = array.reshape(-1, frames.shape[1], *self._shape)
        members = math.prod(part.sizes[dim] for dim in selection)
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
        """Each field's noise, as stated or measured; or, without any, its rounding."""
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
            if name in self.stated_noise:
                continue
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
        return any(
            self.noise_models[name].levels.max()
            > (0 if name in self.stated_noise else _NOISY * self.std[name])
            for name in self._varying
        )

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
        stated = {name: model.level for name, model in self.stated_noise.items()}
        levels = self._white | stated
        found = {frames_cohere(self.runs.values[name], levels[name]) for name in self._varying}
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
        pooled, stated = self._pooled_noise(name), self.stated_noise.get(name)
        if stated is None:
            return self._by_member(name, pooled) if self.field.n_members > 1 else pooled
        # Error bars give the noise's size, and say nothing of its correlation.
        colour: dict = {"time": pooled.time, "space": pooled.space, "lasting": pooled.lasting}
        members = tuple(replace(each, **colour) if each else each for each in stated.members)
        return replace(stated, **colour, members=members) if stated else stated

    def _by_member(self, name: str, pooled: NoiseModel) -> NoiseModel:
        """A model for each member, unless a quick look at every one finds their noise alike."""
        field, audible = replace(self.field, data=self.field.data[[name]]), _NOISY * self.std[name]
        if name not in field.evolving or name not in self._varying:
            return pooled

        def measured(member: Runs) -> NoiseModel:
            values = member.values[name]
            if np.isnan(values).all():
                return pooled
            white = noise_level(values, member.times, self._points)
            return self._measured([(values, member.times)], white, float(np.nanstd(values)))

        def alike(variances: np.ndarray) -> bool:
            scatter = pooled.scatter(np.median(counts[counts > 0]))
            chance = 2 * scatter * (1 + math.sqrt(math.log(len(variances))))
            return bool(np.nanmax(variances) <= (1 + _ALIKE + chance) * np.nanmin(variances))

        looks = (_roughness(m.values[name], m.times, self._points) for m in each_member(field))
        rough, counts = np.array(list(looks)).T
        if not (rough > audible**2).any() or (pooled.level > audible and alike(rough)):
            return pooled
        if pooled.level <= audible:
            roughest = next(each_member(field, int(np.nanargmax(rough))))
            if measured(roughest).level <= audible:
                return pooled
        own = NoiseModel.of_members([measured(member) for member in each_member(field)])
        return pooled if pooled.level > audible and alike(own.levels**2) else own

    def _pooled_noise(self, name: str) -> NoiseModel:
        runs, varies = self.runs, self.std[name] > 1e-13 * self.rms[name]
        samples = [(runs.values[name], runs.times)]
        longest = min(_RUN_LENGTH, self._n_frames, self._frame_budget(2 * _USUAL_VALUES))
        if runs.times.shape[1] < longest:
            # Large frames come in runs too short to show a correlation in time.
            stretch, times = self.sample.values[name][:1], self.sample.times[None]
            samples.insert(0, (_without_infinities(stretch), times))
        return self._measured(samples, self._white[name], self.std[name] if varies else 0.0)

    def _measured(
        self, samples: list[tuple[np.ndarray, np.ndarray]], white: float, spread: float
    ) -> NoiseModel:
        """From the first of these runs and their times to show a correlation, or else the last."""
        quantised = 1.5 * quantisation(samples[-1][0].real) > white > 0
        if quantised or not spread:
            return NoiseModel(white, quantised=quantised)
        for values, times in samples:
            noise = measure_noise(values, times, self._points, white, spread)
            noise = replace(noise, samples=float(np.isfinite(values).sum()))
            if noise.correlated or noise.hidden:
                # Frames of different spots differ as noise does.
                return noise if self.coherent else NoiseModel(white)
        return noise

    def _smooth(self, name: str, differences: np.ndarray) -> bool:
        energy = np.abs(differences[np.isfinite(differences)]) ** 2
        if not energy.size:
            return True
        noise = self._sampled_noise(name) ** 2 * (1.2 + 8 / math.sqrt(energy.size))
        return bool(energy.mean() <= noise + (_UNRESOLVED * self.std[name]) ** 2)

    def _sampled_noise(self, name: str) -> float:
        """The level in the members that `runs` holds."""
        levels = self.noise_models[name].levels
        if len(levels) > 1:
            levels = levels.reshape(self.field.ensemble_shape)[tuple(self._sampled[0].values())]
        return math.sqrt(np.mean(levels**2))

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
            noise = self._sampled_noise(name) / self.std[name] / math.sqrt(len(parts))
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


def each_member(field: Field, first: int = 0) -> Iterator[Runs]:
    """A few runs of every member from `first` on, of which few are in memory at a time."""
    shape = tuple(field.data.sizes[dim] for dim in field.space)
    size = math.prod(shape)
    budget = max(2, _MEMBER_VALUES // size, min(_RUN_LENGTH, _VALUES_AT_ONCE // size))
    frames = _spread(len(field.times), budget, fewest_runs=1)
    step = max(1, _VALUES_AT_ONCE // (frames.size * size))
    for start in range(first, field.n_members, step):
        loaded = field.window(slice(start, start + step), frames.ravel()).values
        for arrays in zip(*loaded.values(), strict=True):
            runs = (_without_infinities(a).reshape(*frames.shape, *shape) for a in arrays)
            yield Runs(field.times[frames], dict(zip(loaded, runs, strict=True)))


def _without_infinities(values: np.ndarray) -> np.ndarray:
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def _shown(arrays: Iterable[Any], n_space: int) -> Any:
    """Which frames hold any value, of arrays that may be lazy."""
    return sum(np.isfinite(a).any(axis=tuple(range(-n_space, 0))) for a in arrays) > 0


def _roughness(runs: np.ndarray, times: np.ndarray, points: list[np.ndarray]) -> tuple[float, int]:
    """A quick upper bound on the variance of white noise, and the values that it rests on."""
    x, runs = points[0], thinned(runs, [0, 1, 2], _MEMBER_VALUES)
    in_time = differenced_in_time(runs, min(4, runs.shape[1] - 1), times)
    details = in_time, differenced(runs, 2, min(6, len(x) - 1), x)
    return np.fmin.reduce([mean_square(d) for d in details]), max(
        np.isfinite(d).sum() for d in details
    )


def _spread(n_frames: int, budget: int, fewest_runs: int = 4) -> np.ndarray:
    """Frame indices (run, frame), `budget` at most, from the first frame to the last."""
    if n_frames <= budget:
        return np.arange(n_frames)[None]
    n_runs = min(_MOST_RUNS, max(budget // _RUN_LENGTH, min(fewest_runs, budget // 4), 1))
    length = budget // n_runs
    starts = np.linspace(n_frames - length, 0, n_runs).round().astype(int)[::-1]
    return starts[:, None] + np.arange(length)
