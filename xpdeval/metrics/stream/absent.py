"""Members that have no first frame sit out, so that they do not cost the others their run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xpdeval.numerics.engine import Engine, Frames, Outcome, Window

NO_START = "the starting frame is wholly missing: begin the data at a later frame"


def have_start(window: Window, variables: Sequence[str]) -> np.ndarray:
    """For each member, whether its first frame holds any value of every variable."""
    firsts = (np.isfinite(window.values[name][:, 0]) for name in variables)
    return np.all([first.reshape(len(first), -1).any(axis=1) for first in firsts], axis=0)


@dataclass(eq=False)
class SomeMembers:
    """`engine` solves the members that are `present`; the others' frames are NaN."""

    engine: Engine | None
    present: np.ndarray
    variables: tuple[str, ...]
    shape: tuple[int, ...]
    t0: float
    companion: bool

    @property
    def outcomes(self) -> Sequence[Outcome]:
        solved = iter(self.engine.outcomes if self.engine else ())
        absent = Outcome("unresolved", self.t0, NO_START)
        return [next(solved) if present else absent for present in self.present]

    @property
    def evaluations(self) -> int:
        return self.engine.evaluations if self.engine else 0

    def advance(self, times: np.ndarray, drive: Window | None = None) -> Frames:
        if self.engine is None:
            none = dict.fromkeys(self.variables, np.empty((0, len(times), *self.shape)))
            frames = Frames(none, none if self.companion else None)
        else:
            frames = self.engine.advance(times, drive and drive.members(self.present))
        companion = None if frames.companion is None else self._among_all(frames.companion)
        return Frames(self._among_all(frames.values), companion)

    def _among_all(self, solved: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        whole = {}
        for name, values in solved.items():
            whole[name] = np.full((len(self.present), *values.shape[1:]), np.nan, values.dtype)
            whole[name][self.present] = values
        return whole
