"""Noise in a given field moves a run as noise in its start does, so the companion must feel it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from xpdeval.equation import Equation
from xpdeval.metrics.stream.plan import Plan
from xpdeval.numerics.denoising import white_noise
from xpdeval.numerics.engine import Engine, Frames, Outcome, Window

# Below this share of a field's size, its noise is lost in the solver's own error.
_NOISE_THAT_MATTERS = 1e-6


def start_planned(
    equation: Equation,
    plan: Plan,
    start: Mapping[str, np.ndarray],
    span: tuple[float, float],
    *,
    perturbed: Mapping[str, np.ndarray] | None,
    drive: Window | None,
    companion: bool = True,
    teams: np.ndarray | None = None,
) -> Engine:
    """An engine for the times in `span`, whose companion allows for the noise in given fields."""
    from xpdeval.simulation.run import start_run

    setting = (equation, plan.grid, plan.boundary, plan.solver, start, span[0])
    engine = partial(start_run, *setting, horizon=span[1], companion_start=perturbed, teams=teams)
    noise = {
        name: plan.noise[name]
        for name in (equation.given if companion else ())
        if drive is not None
        and plan.noise.get(name, 0.0)
        > _NOISE_THAT_MATTERS * np.fmax.reduce(np.abs(drive.values[name]), axis=None)
    }
    if not noise:
        return engine(drive=drive, companion=companion)
    shaken = engine(drive=_shaken(drive, noise, plan.seed), companion=True)
    return _Shaken(engine(drive=drive, companion=False), shaken, noise, plan.seed)


@dataclass(eq=False)
class _Shaken:
    run: Engine
    other: Engine
    noise: Mapping[str, float]
    seed: int

    @property
    def outcomes(self) -> Sequence[Outcome]:
        return self.run.outcomes

    @property
    def evaluations(self) -> int:
        return self.run.evaluations

    def advance(self, times: np.ndarray, drive: Window | None = None) -> Frames:
        other = self.other.advance(times, _shaken(drive, self.noise, self.seed))
        return Frames(self.run.advance(times, drive).values, other.companion)


def _shaken(drive: Window | None, noise: Mapping[str, float], seed: int) -> Window:
    """Each frame's draw follows from its time, so windows that overlap agree."""
    assert drive is not None
    values = dict(drive.values)
    stamps = np.array(drive.times, float).view(np.uint64).tolist()
    for number, (name, level) in enumerate(noise.items()):
        shape, dtype = values[name].shape[2:], values[name].dtype
        draws = [
            white_noise(shape, dtype, np.random.default_rng([seed, number, s])) for s in stamps
        ]
        values[name] = values[name] + level * np.stack(draws)
    return Window(drive.times, values)
