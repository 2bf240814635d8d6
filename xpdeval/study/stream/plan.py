"""What a pass is to do. It holds no data but a known start, so it can be sent to any worker."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from xpdeval.equation import Equation
from xpdeval.numerics.conditions import Boundary, FromData
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.initial.from_data import Start, start_from_data
from xpdeval.numerics.noise.denoising import DRAWS
from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window, of_members
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.stopwatch import Stopwatch
from xpdeval.study.statistics import Comparison, Statistic
from xpdeval.study.training import Training

_SMALL_GRID = 2**10
_BLOCK_POINTS = 2**20
_BATCH_POINTS = 2**16
# Below this share of a field's size, its noise is lost in the solver's own error.
_NOISE_THAT_MATTERS = 1e-6


@dataclass(frozen=True, eq=False)
class Subject:
    """Something to compare with the data: an equation's run, or the prediction `source`.

    With neither, it stands for a perfect prediction, whose only use is its `floor`: the same
    comparisons made between two copies of itself that differ by the data's noise.
    """

    variables: tuple[str, ...]
    equation: Equation | None = None
    source: int | None = None
    twin: bool = False
    floor: bool = False
    companion: bool = True
    solver: Solver = field(default_factory=Solver)
    stopwatch: Stopwatch | None = None


@dataclass(frozen=True, eq=False)
class PassPlan:
    """`noise` is what a start must be cleaned of, and what floors allow for.

    `interior` marks where a run's pointwise errors count, for the fields that have driven walls.
    """

    grid: Grid
    times: np.ndarray
    boundary: Boundary
    seed: int
    noise: Mapping[str, NoiseModel]
    training: Training
    by: tuple[str, ...]
    interior: Mapping[str, np.ndarray] = field(default_factory=dict)
    statistics: tuple[Statistic, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    subjects: tuple[Subject, ...] = ()
    keeps_frames: bool = False
    #: The initial condition that the user gave, as (member, *space); one member serves all.
    known: Mapping[str, np.ndarray] = field(default_factory=dict)
    unobserved: tuple[str, ...] = ()

    @property
    def batch_members(self) -> int:
        """How many members are solved as one batch."""
        return max(1, _BATCH_POINTS // self.grid.size)

    def batches(self, members: np.ndarray) -> Iterator[slice]:
        """Increasing members as slices of about equal length, each with one noise model a field."""
        cuts = np.diff(members) != 1
        for model in (model for model in self.noise.values() if model.members):
            cuts |= np.array([a != b for a, b in pairwise(map(model.member, members))], bool)
        for run in np.split(members, np.flatnonzero(cuts) + 1):
            for part in np.array_split(run, math.ceil(len(run) / self.batch_members)):
                yield slice(int(part[0]), int(part[-1]) + 1)

    def of_member(self, number: int) -> PassPlan:
        """With the noise of this member, and so of its batch, in its start and at its walls."""
        own = {name: model.member(number) for name, model in self.noise.items() if model.members}
        if not own:
            return self

        def wall(name: str, condition: Any) -> Any:
            ours = isinstance(condition, FromData) and condition.noise == self.noise[name].level
            return replace(condition, noise=own[name].level) if ours and name in own else condition

        conditions = {
            key: (wall(key[0], low), wall(key[0], high))
            for key, (low, high) in self.boundary.conditions.items()
        }
        if region := self.boundary.region:
            region = replace(region, noise={**region.noise, **{n: m.level for n, m in own.items()}})
        boundary = replace(self.boundary, conditions=conditions, region=region)
        return replace(self, noise={**self.noise, **own}, boundary=boundary)

    def blocks(self, members: int, first: int = 0) -> list[slice]:
        """The frames from `first` on, cut for a batch of so many members."""
        fitting, total = _BLOCK_POINTS // (members * self.grid.size), len(self.times)
        step = max(fitting, 8 if fitting else 2)
        return [slice(at, min(at + step, total)) for at in range(first, total, step)]

    @property
    def draws(self) -> int:
        """How many perturbed starts a noisy run has. On a large grid the companion alone serves."""
        size = self.grid.size
        return DRAWS if size <= _SMALL_GRID else DRAWS // 2 if size <= 4 * _SMALL_GRID else 0

    def has_draws(self, subject: Subject) -> bool:
        noisy = any(self.noise.get(name) for name in subject.variables)
        pointwise = any(comparison.pointwise for comparison in self.comparisons)
        return bool(noisy and pointwise and self.draws and subject.companion)

    def start(
        self,
        window: Window,
        frame: int,
        equation: Equation,
        seed: int,
        draws: np.ndarray | int = 0,
        members: np.ndarray | None = None,
    ) -> Start:
        """The equation's state at this frame, cleaned of noise.

        With the numbers of the window's `members` it is the first, and takes what is `known`.
        """
        if members is not None and any(model.members for model in self.noise.values()):
            starts = []
            for at, draw in enumerate(np.broadcast_to(draws, len(members))):
                plan, own = self.of_member(members[at]), window.members(np.array([at]))
                starts.append(plan.start(own, frame, equation, seed, draw, members[[at]]))
            return Start.stacked(starts)
        self._check_walls(equation)
        known = {} if members is None else of_members(self.known, members)
        setting = window, frame, equation, self.grid, self.noise
        return start_from_data(
            *setting, seed=seed, boundary=self.boundary, draws=draws, known=known
        )

    def _check_walls(self, equation: Equation) -> None:
        jets = (j for law in equation.laws for j in law.rhs.jets if j.field in self.unobserved)
        for name, dim in ((jet.field, dim) for jet in jets for dim, _ in jet.orders):
            if any(isinstance(w, FromData) for w in self.boundary.conditions.get((name, dim), ())):
                raise Unsolvable(
                    f"{name} was not observed, so its walls cannot follow the data. Pass bc=."
                )

    def ivp(
        self, equation: Equation, start: Start, span: tuple[float, float], forcing: Window | None
    ) -> IVP:
        """A run from the data, whose companion allows for the noise in given fields."""
        noise = {
            name: self.noise[name].level
            for name in equation.given
            if forcing is not None
            and self.noise[name].level
            > _NOISE_THAT_MATTERS * np.fmax.reduce(np.abs(forcing.values[name]), axis=None)
        }
        setting = equation, self.grid, self.boundary, start.values, span
        return IVP(*setting, forcing, start.perturbed, noise, self.seed)

    @cached_property
    def kept(self) -> tuple[str, ...]:
        return tuple(name for name in self.grid.names if name in self.by)
