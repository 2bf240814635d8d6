"""One subject's way through the blocks of one batch."""

from __future__ import annotations

import copy
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from xpdeval.equation import Equation
from xpdeval.numerics.initial.from_data import Start
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window
from xpdeval.solvers.ivp import State, is_driven
from xpdeval.solvers.outcome import Effort, Frames, Outcome
from xpdeval.solvers.solve import Integration, solve
from xpdeval.study.statistics import HALO, Block
from xpdeval.study.stream.accumulator import Accumulator
from xpdeval.study.stream.comparing import Comparer
from xpdeval.study.stream.plan import PassPlan, Subject
from xpdeval.study.stream.run import Run

# Evaluations times points. Up to here, a batch of eight runs takes about as long as one run.
_MOST_WORK = 40_000
# A run that misses by these shares of the variance, beyond the noise, may owe that to its start.
# Its draws then decide its grade, and are worth so many times the work.
_UNDECIDED, _IF_DECISIVE = (1e-3, 0.1), 12


@dataclass(eq=False)
class RunState:
    """`failure` says why the equation could not be run at all, and `note` how it was started."""

    integration: Integration | None = None
    #: The runs from each draw of the start's error, one draw after another.
    perturbed: Integration | None = None
    sums: Accumulator = field(default_factory=Accumulator)
    frames: Accumulator = field(default_factory=Accumulator)
    note: str = ""
    failure: str = ""

    def detached(self) -> RunState:
        """A copy that can go on without moving this one."""
        runs = copy.deepcopy((self.integration, self.perturbed))
        return RunState(*runs, self.sums.copy(), self.frames.copy(), self.note, self.failure)

    def solve(self, subject: Subject, block: Block, plan: PassPlan) -> Frames:
        """The run over the next block."""
        equation = subject.equation
        assert equation is not None
        forcing = block.window if is_driven(equation, plan.boundary) else None
        if self.integration is None:
            members = np.r_[block.members]
            start = start_at(block.window, 0, equation, plan, plan.seed, members=members)
            if start.perturbed is None:
                read = {name: n for name, n in plan.noise.items() if name not in plan.known}
                start = start.rounded(read, plan.seed)
            ivp = plan.ivp(equation, start, (float(plan.times[0]), float(plan.times[-1])), forcing)
            self.note = start.note
            self.integration = solve(
                ivp, subject.solver, companion=subject.companion, stopwatch=subject.stopwatch
            )
        return self.integration.advance(block.times, forcing)

    def solve_draws(self, subject: Subject, block: Block, plan: PassPlan, solved: State) -> State:
        """The perturbed runs over the next block, as (draw, member, frame, *space); or none."""
        equation, members = subject.equation, block.members.stop - block.members.start
        assert equation is not None and self.integration is not None
        if not plan.has_draws(subject) or not any(
            outcome.time > block.times[-1] for outcome in self.integration.outcomes
        ):
            return {}
        work = self.integration.evaluations * plan.grid.size * len(plan.times) / len(block.times)
        affordable = _MOST_WORK * (_IF_DECISIVE if _is_undecided(solved, block, plan) else 1)
        if self.perturbed is None and (block.first or work > affordable):
            return {}
        shape = (plan.draws, members, len(block.times), *plan.grid.shape)
        forcing = (
            _repeated(block.window, plan.draws) if is_driven(equation, plan.boundary) else None
        )
        if self.perturbed is None:
            first = _repeated(block.window.frames(slice(2 * HALO + 1)), plan.draws)
            draws = np.repeat(np.arange(plan.draws), members)
            numbers = np.tile(np.r_[block.members], plan.draws)
            start = start_at(first, 0, equation, plan, plan.seed, draws, numbers)
            moved = Start(start.perturbed or start.values, None, "")
            ivp = plan.ivp(equation, moved, self.integration.span, forcing)
            self.perturbed = solve(ivp, subject.solver, stopwatch=subject.stopwatch)
        solved = self.perturbed.advance(block.times, forcing).values
        return {name: solved[name].reshape(shape) for name in equation.variables}

    def score(
        self,
        subject: Subject,
        block: Block,
        plan: PassPlan,
        comparer: Comparer,
        predicted: Sequence[Mapping[str, np.ndarray]],
    ) -> None:
        if self.failure:
            return
        solved = Frames({} if subject.source is None else predicted[subject.source], None)
        draws: State = {}
        if subject.equation is not None:
            try:
                solved = self.solve(subject, block, plan)
                draws = self.solve_draws(subject, block, plan, solved.values)
            except Unsolvable as error:
                self.failure = str(error)
                return
            if plan.keeps_frames:
                self.frames.append("main", solved.values)
                self.frames.append("companion", solved.companion or {})
        for name in subject.variables:
            companion = (solved.companion or {}).get(name)
            runs = solved.values.get(name), companion, draws.get(name)
            comparer.compare(self.sums, subject, name, *runs)

    def result(self, subject: Subject, members: int) -> Run:
        run = None if self.failure else self.integration
        ended = (tuple(run.outcomes), run.effort) if run else ((Outcome(),) * members, Effort())
        sums, frames = self.sums.closed(), self.frames.closed()
        return Run(subject.variables, sums, *ended, frames, self.note, self.failure, subject.twin)


def _is_undecided(solved: State, block: Block, plan: PassPlan) -> bool:
    for name in (name for name in solved if plan.noise.get(name)):
        data = block.window.values[name][:, block.own]
        if (seen := np.isfinite(data)).any():
            with np.errstate(all="ignore"):
                excess = np.mean(abs(solved[name] - data)[seen] ** 2) - plan.noise[name].level ** 2
                if _UNDECIDED[0] < excess / data[seen].var() < _UNDECIDED[1]:
                    return True
    return False


def _repeated(window: Window, times: int) -> Window:
    return Window(window.times, {k: np.concatenate([v] * times) for k, v in window.values.items()})


def have_start(
    window: Window, variables: Sequence[str], known: Container[str], frame: int = 0
) -> np.ndarray:
    """For each member, whether this frame holds any value of every variable not `known`."""
    seen = (np.isfinite(window.values[name][:, frame]) | (name in known) for name in variables)
    return np.all([flags.reshape(len(flags), -1).any(axis=1) for flags in seen], axis=0)


def start_at(
    window: Window,
    frame: int,
    equation: Equation,
    plan: PassPlan,
    seed: int,
    draws: np.ndarray | int = 0,
    members: np.ndarray | None = None,
) -> Start:
    """A draw is the same for every member, so its rows do not depend on which share its batch."""
    present = have_start(window, equation.variables, () if members is None else plan.known, frame)
    if present.all():
        return plan.start(window, frame, equation, seed, draws, members)
    starts = [Start.absent(equation, plan.grid)] * len(present)
    for member in np.flatnonzero(present):
        own, draw = window.members(np.array([member])), np.broadcast_to(draws, len(present))[member]
        number = None if members is None else members[[member]]
        starts[member] = plan.start(own, frame, equation, seed, draw, number)
    return Start.stacked(starts)
