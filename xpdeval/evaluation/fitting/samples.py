"""Scattered samples as a record to fit: runs are read off where the samples lie."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xpdeval.equation import Equation
from xpdeval.evaluation.fitting.model import Model, Values
from xpdeval.evaluation.fitting.records import Measured, Recording, channels
from xpdeval.evaluation.sampled import SLIGHT, sampled_run
from xpdeval.fields.errors import FieldError
from xpdeval.fields.probe import Probe
from xpdeval.fields.samples import Samples
from xpdeval.numerics.initial.from_data import Start
from xpdeval.numerics.scattered import Sampler
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window
from xpdeval.study.options import Options
from xpdeval.study.result import Undefined
from xpdeval.study.scattered import SampledDomain
from xpdeval.study.stream.plan import PassPlan

# The times that `Fit.predict` gives by default. With no values at them, no run restarts there.
_FRAMES = 11
# All trials are held at once, so a run in the plane is read at fewer times than one on a line.
_MOST_FRAMES = {1: 513, 2: 129, 3: 65}


@dataclass(frozen=True, eq=False)
class SampledRecord(Recording):
    """`data` holds the start, and then empty frames up to the last sample's time."""

    @classmethod
    def of(cls, samples: Samples, sources: Mapping[str, str], options: Options) -> SampledRecord:
        stated = {
            n: samples.stated_noise[s] for n, s in sources.items() if s in samples.stated_noise
        }
        values = {name: samples.values[source] for name, source in sources.items()}
        samples = replace(
            samples,
            values={**samples.values, **values},
            stated_noise={**samples.stated_noise, **stated},
        )
        data = SampledDomain.of(samples, options).data
        field = replace(
            data.field,
            data=data.field.data.reindex(
                t=np.linspace(data.field.times[0], samples.times[-1], _FRAMES)
            ),
            stated_noise={name: samples.noise(name) for name in samples.values},
        )
        return cls(replace(data, field=field, probe=Probe(field, data.probe.about)), sources)

    @property
    def domain(self) -> SampledDomain:
        return self.data.scattered

    @cached_property
    def _sampler(self) -> Sampler:
        return replace(self.domain.sampler, most_frames=_MOST_FRAMES[len(self.data.grid.axes)])

    @property
    def times(self) -> np.ndarray:
        return self._sampler.frames

    @property
    def sizes(self) -> Mapping[str, float]:
        return {
            n: math.sqrt(np.nanmean(abs(v) ** 2)) for n, v in self.domain.samples.values.items()
        }

    @property
    def remarks(self) -> list[str]:
        assumed = self.data.options.bc == "auto"
        return [*super().remarks, self.domain.note, "taken as periodic: pass bc=" * assumed]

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
        try:
            drawn = self.domain.start(equation).items()
        except Undefined as reason:
            raise FieldError(f"The model cannot be run: {reason}.") from None
        return Start(
            {name: values[:1] for name, values in drawn},
            {name: values[[(1 + draw) % len(values)]] for name, values in drawn},
            "",
        )

    def doubt(self, model: Model, values: Values) -> str:
        """Other walls or ends than those we guessed may suit the fitted law far better."""
        if model.surroundings.observe or model.places["start"] or model.places["bc"]:
            return ""
        equation, samples = model.equation(values), self.domain.samples

        def error(domain: SampledDomain) -> float:
            start = {name: own[:1] for name, own in domain.start(equation).items()}
            try:
                run = sampled_run(domain, equation, start, domain.accuracy.loosest, companion=False)
            except Unsolvable:
                return math.inf
            shares = (
                np.mean(abs(own[0] - seen) ** 2, where=~np.isnan(seen)) / np.nanvar(seen)
                for name, own in run.values.items()
                for seen in [samples.values[name]]
            )
            return SLIGHT + float(sum(shares))

        halved = error(self.domain) / 2 if self.domain.alternatives else 0.0
        fixes = (fix for fix, other in self.domain.alternatives if error(other) < halved)
        return next((f"our guess of the domain seems wrong: {fix}" for fix in fixes), "")

    def measured(self, signals: tuple[str, ...], restarts: np.ndarray) -> Measured:
        samples, parts = self.domain.samples, 1 + self.data.is_complex
        values = np.stack([samples.values[name] for name in signals])
        starting = {self.sources.get(name) for name in self.domain.errors}
        first = samples.times == self._sampler.start
        usable = ~np.isnan(values) & ~np.array([first & (name in starting) for name in signals])
        noise = np.stack([self._noise(name) for name in signals]) / math.sqrt(parts)
        scale = np.nanstd(values, axis=1, keepdims=True) + np.zeros(values.shape)
        if all(samples.stated_noise.get(name) for name in signals):
            scale = noise
        training = ~self.domain.scored if self.domain.options.train else np.array(True)
        if self.data.training:
            training = ~self.data.training.scored(slice(None), slice(None), 0)
        training = np.broadcast_to(training, values.shape)
        at = np.flatnonzero(np.repeat(usable, parts, axis=0))
        shape, places = _lattice(np.column_stack(list(samples.points.values())))
        cells = at // len(first) * math.prod(shape) + places[at % len(first)]
        rest = noise, 1 / np.where(scale > 0, scale, 1.0), training
        sizes, weights, fitted = (np.repeat(array, parts, axis=0).ravel()[at] for array in rest)
        observed = channels(list(values), self.data.is_complex)
        whole = len(observed), 1, *shape
        return SampledValues(
            signals, whole, cells, observed.ravel()[at], sizes, weights, fitted, self._sampler, at
        )

    def _noise(self, name: str) -> np.ndarray:
        """Each sample's, read at its neighbours' mean: weights that follow the noise are biased."""
        from scipy.spatial import KDTree

        samples = self.domain.samples
        values, known = samples.values[name].copy(), ~np.isnan(samples.values[name])
        if samples.noise(name).growth:
            places = np.column_stack([own[known] / np.ptp(own) for own in samples.points.values()])
            values[known] = values[known][KDTree(places).query(places, 5)[1][:, 1:]].mean(axis=1)
        return samples.noise(name).std(values) + np.zeros(values.shape)

    def residuals(self, measured: Measured, solution: np.ndarray) -> pd.DataFrame:
        """A row for each sample of each signal, from the run (channel, member, time, *space)."""
        assert isinstance(measured, SampledValues)
        samples, step = self.domain.samples, 1 + self.data.is_complex
        run = measured.everywhere(solution[None])[0]
        fitted = np.zeros(run.shape, bool)
        fitted.flat[measured.at[measured.training]] = True
        tables = []
        for index, name in enumerate(measured.signals):
            own = run[step * index : step * (index + 1)]
            columns: dict[str, Any] = {"variable": (name == "u" and self.data.field.name) or name}
            columns |= {} if self.position is None else {"run": self.position}
            columns |= {samples.names[axis]: points for axis, points in samples.points.items()}
            columns |= {
                "observed": samples.values[name],
                "predicted": np.array([1, 1j][:step]) @ own,
            }
            columns |= {"noise": self._noise(name), "fitted": fitted[step * index]}
            tables.append(pd.DataFrame(columns).dropna(subset="observed"))
        return pd.concat(tables)


@dataclass(frozen=True, eq=False)
class SampledValues(Measured):
    """`at` places each value in a (channel, sample) array, and `cells` on a `_lattice`."""

    sampler: Sampler
    at: np.ndarray

    def everywhere(self, solution: np.ndarray) -> np.ndarray:
        """As (run, channel, sample)."""
        runs = solution.reshape(-1, *solution.shape[3:])
        values = np.zeros((len(runs), len(self.sampler.points["t"])))
        self.sampler.add(values, runs, 0)
        return values.reshape(*solution.shape[:2], -1)

    def sampled(self, solution: np.ndarray) -> np.ndarray:
        return self.everywhere(solution).reshape(len(solution), -1)[:, self.at]


def _lattice(places: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    """A shape, and a cell of its own in it for each (sample, axis) place, with neighbours near.

    Residuals' correlation is measured along its axes. Samples are split by rank along each in turn.
    """
    count, rank = places.shape
    side = math.ceil(count ** (1 / rank))
    cells = np.zeros(count, int)
    for axis, points in enumerate(places.T):
        ranks = pd.Series(points).groupby(cells).rank(method="first").to_numpy(int) - 1
        cells = cells * side + ranks // side ** (rank - 1 - axis)
    return (side,) * rank, cells
