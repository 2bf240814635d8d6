"""Engines made of other engines."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xpdeval.numerics.engine import Engine, Frames, Outcome, Window


@dataclass(frozen=True)
class Checked:
    """A run with a fixed step, whose companion is a run that controls its error.

    That also tells a blow-up of the solution from one of the scheme.
    """

    fixed: Engine
    check: Engine

    @property
    def outcomes(self) -> Sequence[Outcome]:
        return list(map(_judged, self.fixed.outcomes, self.check.outcomes))

    @property
    def evaluations(self) -> int:
        return self.fixed.evaluations

    def advance(self, times: np.ndarray, drive: Window | None = None) -> Frames:
        values = self.fixed.advance(times, drive).values
        return Frames(values, self.check.advance(times, drive).values)


def _judged(fixed: Outcome, check: Outcome) -> Outcome:
    if fixed.status == "ok":
        if check.status == "ok":
            return fixed
        return Outcome("unresolved", check.time, f"with an adaptive step, {check.note}")
    if check.status == "ok":
        note = f"{fixed.note}, but not with an adaptive step: the Solver is too coarse"
        return Outcome("unresolved", fixed.time, note)
    if fixed.status == check.status:
        return fixed
    return Outcome("unresolved", min(fixed.time, check.time), check.note)


@dataclass(frozen=True)
class IllPosed:
    """A run that cannot converge, because its equation is ill-posed for these `reasons`."""

    engine: Engine
    reasons: Sequence[str]
    t0: float

    @property
    def outcomes(self) -> Sequence[Outcome]:
        return [
            Outcome("diverged", outcome.time, f"{reason}; {outcome.note}")
            if outcome.status == "diverged"
            else Outcome("unresolved", math.nextafter(self.t0, math.inf), reason)
            for reason, outcome in zip(self.reasons, self.engine.outcomes, strict=True)
        ]

    @property
    def evaluations(self) -> int:
        return self.engine.evaluations

    def advance(self, times: np.ndarray, drive: Window | None = None) -> Frames:
        return self.engine.advance(times, drive)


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

    def advance(self, times: np.ndarray, drive: Window | None = None) -> Frames:
        parts = [
            engine.advance(times, drive and drive.members(members))
            for engine, members in zip(self.engines, self.members, strict=True)
        ]
        companions = [part.companion for part in parts if part.companion is not None]
        values = self._joined([part.values for part in parts])
        return Frames(values, self._joined(companions) if companions else None)

    @property
    def _order(self) -> np.ndarray:
        return np.argsort(np.concatenate(self.members))

    def _joined(self, parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
        return {name: np.concatenate([p[name] for p in parts])[self._order] for name in parts[0]}
