"""One subject's way through the blocks of one batch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from xpdeval.equation import Equation
from xpdeval.numerics.starts import Start
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window
from xpdeval.solvers.ivp import is_driven
from xpdeval.solvers.outcome import Frames
from xpdeval.solvers.solve import Integration, solve
from xpdeval.study.statistics import Block
from xpdeval.study.stream.accumulator import Accumulator, BlockSums
from xpdeval.study.stream.comparing import Comparer
from xpdeval.study.stream.plan import PassPlan, Subject


@dataclass(frozen=True, eq=False)
class RunState:
    """`failure` says why the equation could not be run at all, and `note` how it was started."""

    engine: Integration | None = None
    accumulator: Accumulator = field(default_factory=Accumulator)
    frames: tuple[Frames, ...] = ()
    note: str = ""
    failure: str = ""

    def detached(self) -> RunState:
        """A copy that can go on without moving this one's engine."""
        return replace(self, engine=copy.deepcopy(self.engine))

    def solve(self, subject: Subject, block: Block, plan: PassPlan) -> tuple[RunState, Frames]:
        assert subject.equation is not None
        forcing = block.window if is_driven(subject.equation, plan.boundary) else None
        engine, note = self.engine, self.note
        if engine is None:
            engine, note = _started(subject, block, plan, forcing)
        return replace(self, engine=engine, note=note), engine.advance(block.times, forcing)

    def follow(
        self,
        subject: Subject,
        block: Block,
        plan: PassPlan,
        comparer: Comparer,
        predicted: Mapping[str, np.ndarray] | None,
    ) -> RunState:
        if self.failure:
            return self
        run_state, companion = self, None
        if subject.equation is not None:
            try:
                run_state, frames = self.solve(subject, block, plan)
            except Unsolvable as error:
                return RunState(failure=str(error))
            predicted, companion = frames.values, frames.companion
            if plan.keeps_frames:
                run_state = replace(run_state, frames=(*self.frames, frames))
        block_sums = BlockSums(plan, *comparer.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            for variable in subject.variables:
                comparer.compare(
                    block_sums,
                    variable,
                    main=None if predicted is None else predicted[variable],
                    companion=None if companion is None else companion[variable],
                    floor=subject.floor,
                    # Noise moves each frame at random, and a fixed step's error is known outright.
                    signed=bool(plan.noise.get(variable) or subject.solver.dt),
                    interior=plan.interior.get(variable) if subject.source is None else None,
                )
        return replace(run_state, accumulator=self.accumulator.after(block_sums, plan))


def have_start(window: Window, variables: Sequence[str], frame: int = 0) -> np.ndarray:
    """For each member, whether this frame holds any value of every variable."""
    seen = (np.isfinite(window.values[name][:, frame]) for name in variables)
    return np.all([flags.reshape(len(flags), -1).any(axis=1) for flags in seen], axis=0)


def start_at(window: Window, frame: int, equation: Equation, plan: PassPlan, seed: int) -> Start:
    """Every member gets the same draws, so its rows do not depend on which share its batch."""
    from xpdeval.numerics.starts import Start, start_from_data

    def of(members: Window) -> Start:
        return start_from_data(
            members, frame, equation, plan.grid, plan.noise, seed=seed, boundary=plan.boundary
        )

    present = have_start(window, equation.variables, frame)
    if present.all():
        return of(window)
    absent = Start.absent(equation, plan.grid)
    return Start.stacked(
        [of(window.members(np.array([m]))) if has else absent for m, has in enumerate(present)]
    )


def _started(
    subject: Subject, block: Block, plan: PassPlan, forcing: Window | None
) -> tuple[Integration, str]:
    equation, seed = subject.equation, plan.seed
    assert equation is not None
    start = start_at(block.window, 0, equation, plan, seed)
    if start.perturbed is None:
        start = start.rounded(plan.noise, seed)
    ivp = plan.ivp(equation, start, (float(plan.times[0]), float(plan.times[-1])), forcing)
    run = solve(ivp, subject.solver, companion=subject.companion, stopwatch=subject.stopwatch)
    return run, start.note
