"""Engines made of other engines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.numerics.noise.model import NoiseModel, Stream
from xpdeval.numerics.window import Window
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.outcome import Engine, Frames, Outcome, StopReason

NO_START = "the starting frame is wholly missing: begin the data at a later frame, or pass start="


class Absent:
    """Stands in for the engine of members that are not solved. Their frames are NaN."""

    def __init__(self, ivp: IVP, companion: bool) -> None:
        self._shape, self._companion = ivp.grid.shape, companion
        self._dtypes = {name: ivp.start[name].dtype for name in ivp.equation.variables}
        self.outcomes = [
            Outcome("unresolved", ivp.span[0], NO_START, StopReason.START)
        ] * ivp.members
        self.evaluations = 0

    def advance(self, times: np.ndarray, forcing: Window | None = None) -> Frames:
        shape = (len(self.outcomes), len(times), *self._shape)
        values = {name: np.full(shape, np.nan, dtype) for name, dtype in self._dtypes.items()}
        return Frames(values, values if self._companion else None)


@dataclass(frozen=True)
class Paired:
    """A run whose companion comes from the `other` engine, which feels `noise` in its forcing.

    With no noise, the other is an adaptive run that checks a fixed step. That also tells a blow-up
    of the solution from one of the scheme.
    """

    run: Engine
    other: Engine
    noise: Mapping[str, float]
    seed: int = 0

    @property
    def outcomes(self) -> Sequence[Outcome]:
        outcomes = self.run.outcomes
        return outcomes if self.noise else list(map(_judged, outcomes, self.other.outcomes))

    @property
    def evaluations(self) -> int:
        return self.run.evaluations

    def advance(self, times: np.ndarray, forcing: Window | None = None) -> Frames:
        other = self.other.advance(times, forcing and with_noise(forcing, self.noise, self.seed))
        return Frames(self.run.advance(times, forcing).values, other.companion or other.values)


def with_noise(forcing: Window, noise: Mapping[str, float], seed: int) -> Window:
    """Each frame's draw follows from its time, so windows that overlap agree."""
    values, stamps = dict(forcing.values), np.array(forcing.times, float).view(np.uint64).tolist()
    for number, (name, level) in enumerate(noise.items()):
        model, frame = NoiseModel(level), values[name][:, :1]
        draws = [model.draw(frame, (seed, Stream.FORCING, number, stamp)) for stamp in stamps]
        values[name] = values[name] + np.concatenate(draws, axis=1)
    return Window(forcing.times, values)


def _judged(fixed: Outcome, check: Outcome) -> Outcome:
    if fixed.status == "ok":
        if check.status == "ok":
            return fixed
        return replace(check, status="unresolved", note=f"with an adaptive step, {check.note}")
    if check.status == "ok":
        note = f"{fixed.note}, but not with an adaptive step: the Solver is too coarse"
        return Outcome("unresolved", fixed.time, note, StopReason.RESOLUTION)
    if fixed.status == check.status:
        return fixed
    return replace(check, status="unresolved", time=min(fixed.time, check.time))


@dataclass(frozen=True)
class IllPosed:
    """A run that cannot converge, because its equation is ill-posed for these `reasons`."""

    engine: Engine
    reasons: Sequence[str]
    t0: float

    @property
    def outcomes(self) -> Sequence[Outcome]:
        return [
            Outcome(
                "diverged", outcome.time, f"{reason}; {outcome.note}", StopReason.ILL_POSED, True
            )
            if outcome.status == "diverged"
            else Outcome.after(self.t0, StopReason.ILL_POSED, reason)
            for reason, outcome in zip(self.reasons, self.engine.outcomes, strict=True)
        ]

    @property
    def evaluations(self) -> int:
        return self.engine.evaluations

    def advance(self, times: np.ndarray, forcing: Window | None = None) -> Frames:
        return self.engine.advance(times, forcing)


@dataclass(frozen=True)
class Divided:
    """Engines that each solve for some of the members."""

    engines: Sequence[Engine]
    members: Sequence[np.ndarray]

    @property
    def outcomes(self) -> Sequence[Outcome]:
        outcomes = [outcome for engine in self.engines for outcome in engine.outcomes]
        return [outcomes[index] for index in self._order]

    @property
    def evaluations(self) -> int:
        return max(engine.evaluations for engine in self.engines)

    def advance(self, times: np.ndarray, forcing: Window | None = None) -> Frames:
        parts = [
            engine.advance(times, forcing and forcing.members(members))
            for engine, members in zip(self.engines, self.members, strict=True)
        ]
        return Frames.joined(parts, 0, self._order)

    @property
    def _order(self) -> np.ndarray:
        return np.argsort(np.concatenate(self.members))
