"""What the pass found for one subject, and how far each of its frames can be trusted."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.solvers.accuracy import Assessment
from xpdeval.solvers.composite import NO_START
from xpdeval.solvers.outcome import Effort, Outcome
from xpdeval.study.cells import Cells
from xpdeval.study.statistics import TRACK
from xpdeval.study.stream.accumulator import Groups, SumKey, View, stacked
from xpdeval.study.stream.comparing import SEPARATION


@dataclass(eq=False)
class Run:
    """Arrays are (member, frame). A further pass adds to `sums`.

    A `twin` is a second copy of a computed reference, made from a perturbed start.
    """

    variables: tuple[str, ...]
    sums: Groups
    outcomes: tuple[Outcome, ...]
    effort: Effort
    frames: Groups
    note: str
    failure: str
    twin: bool = False
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @classmethod
    def joined(cls, batches: Sequence[Run]) -> Run:
        """From those of the batches, in order of their members."""
        failure = next((batch.failure for batch in batches if batch.failure), "")
        outcomes = tuple(outcome for batch in batches for outcome in batch.outcomes)
        if all(outcome.reason == "start" for outcome in outcomes):
            failure = NO_START
        notes = [batch.note for batch in batches if batch.note and not batch.failure][:1]
        notes += [outcome.note for outcome in outcomes if outcome.status == "ok"]
        return replace(
            batches[0],
            sums={} if failure else stacked([batch.sums for batch in batches]),
            outcomes=outcomes,
            effort=reduce(or_, (batch.effort for batch in batches)),
            frames={} if failure else stacked([batch.frames for batch in batches]),
            note="; ".join(dict.fromkeys(filter(None, notes))),
            failure=failure,
        )

    def first_frames(self, count: int) -> Run:
        """Its sums must have been kept by frame."""
        sums, frames = (
            {key: {n: a[:, :count] for n, a in group.items()} for key, group in groups.items()}
            for groups in (self.sums, self.frames)
        )
        return replace(self, sums=sums, frames=frames)

    def has(self, view: View) -> bool:
        return SumKey(view, self.variables[0], TRACK) in self.sums

    def array(self, entry: SumKey, name: str) -> np.ndarray:
        """One of the sums. Those of the reference alone are kept only for the run itself."""
        sums = self.sums[entry]
        return sums[name] if name in sums else self.sums[entry._replace(view="main")][name]

    def track(self, name: str, variables: Sequence[str], view: View = "main") -> np.ndarray:
        """Read-only: for one variable it is the sum itself, which a long ensemble makes large."""
        total = reduce(np.add, (self.array(SumKey(view, v, TRACK), name) for v in variables)).view()
        total.flags.writeable = False
        return total

    def fluctuation(self, variable: str, view: View = "main") -> np.ndarray:
        """The reference's variance over all frames and points: shape (member, 1)."""
        count, total, within = (
            self.track(name, [variable], view) for name in ("count", "reference", "variation")
        )
        points = np.maximum(count.sum(axis=1, keepdims=True), 1)
        mean = total.sum(axis=1, keepdims=True) / points
        between = count * np.abs(total / np.maximum(count, 1) - mean) ** 2
        variance = (within + between).sum(axis=1, keepdims=True) / points
        # A constant reference has no fluctuation to measure by, only its size.
        return np.where(variance > 1e-26 * np.abs(mean) ** 2, variance, np.abs(mean) ** 2)

    def relative(self, squared: np.ndarray, variable: str, view: View = "main") -> np.ndarray:
        """Sums of squares as shares of the reference's fluctuation."""
        scale = self.track("count", [variable], view) * self.fluctuation(variable, view)
        return np.divide(squared, scale, out=np.zeros_like(squared), where=scale > 0)

    def relative_error(self, variable: str) -> np.ndarray:
        """The run's squared error as a share of the reference's fluctuation."""
        return self.relative(self.track("squared", [variable]), variable)

    def separation(self, variable: str, of: str = "squared") -> np.ndarray:
        """One of the squared distances of `SEPARATION`."""
        return self.sums[SumKey("floor", variable, SEPARATION)][of]

    @property
    def draws(self) -> int:
        return len({key.view for key in self.sums if isinstance(key.view, int)})

    def assessment(
        self, cells: Cells, noise: Mapping[str, NoiseModel], late: np.ndarray
    ) -> Assessment:
        """What the accuracy rule reads, by field and cell. `late` is past the horizon."""
        assert cells.field is not None
        sound = cells.field.times < np.array([[outcome.time] for outcome in self.outcomes])
        sums = []
        for name in self.variables:
            count, total, within = (
                self.track(k, [name]) for k in ("count", "reference", "variation")
            )
            parts = (
                self.track("squared", [name]),
                self.separation(name, "error"),
                self.separation(name),
                within + np.abs(total) ** 2 / np.maximum(count, 1),
                count * self.fluctuation(name),
                count * noise[name].levels[:, None] ** 2,
            )
            sums.append([np.ravel(cells.reduce(np.where(sound, part, 0))) for part in parts])
        squared, other, apart, energy, variation, noises = np.swapaxes(sums, 0, 1)
        parted = bool((late & sound).any())
        return Assessment(squared, other, apart, energy, variation, noises, self.effort, parted)

    @property
    def sound(self) -> bool:
        """Whether every member that has a start ran to the end."""
        ended = all(o.status == "ok" or o.reason == "start" for o in self.outcomes)
        return ended and not self.failure
