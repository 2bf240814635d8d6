"""One subject's way through the blocks of one lane."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xpdeval.metrics.statistics import Block
from xpdeval.metrics.stream.absent import SomeMembers, have_start
from xpdeval.metrics.stream.comparing import Comparer
from xpdeval.metrics.stream.ledger import Ledger, Page
from xpdeval.metrics.stream.plan import Plan, Subject, is_driven
from xpdeval.metrics.stream.shaken import start_planned
from xpdeval.numerics.engine import Engine, Frames, Window

#: What a strange equation can make a solver raise. It must not cost the others their rows.
SOLVER_FAILURES = (ArithmeticError, ValueError, RuntimeError, MemoryError)


@dataclass(frozen=True, eq=False)
class Follower:
    """`failure` says why the equation could not be run at all, and `note` how it was started."""

    engine: Engine | None = None
    ledger: Ledger = field(default_factory=Ledger)
    frames: tuple[Frames, ...] = ()
    note: str = ""
    failure: str = ""

    def detached(self) -> Follower:
        """A copy that can go on without moving this one's engine."""
        return replace(self, engine=copy.deepcopy(self.engine))

    def solve(self, subject: Subject, block: Block, plan: Plan) -> tuple[Follower, Frames]:
        assert subject.equation is not None
        drive = block.window if is_driven(subject.equation, plan.boundary) else None
        engine, note = self.engine, self.note
        if engine is None:
            engine, note = _started(subject, block, plan, drive)
        return replace(self, engine=engine, note=note), engine.advance(block.times, drive)

    def follow(
        self,
        subject: Subject,
        block: Block,
        plan: Plan,
        comparer: Comparer,
        predicted: Mapping[str, np.ndarray] | None,
    ) -> Follower:
        if self.failure:
            return self
        follower, companion = self, None
        if subject.equation is not None:
            try:
                follower, frames = self.solve(subject, block, plan)
            except SOLVER_FAILURES as error:
                return Follower(failure=str(error) or type(error).__name__)
            predicted, companion = frames.values, frames.companion
            if plan.keeps_frames:
                follower = replace(follower, frames=(*self.frames, frames))
        page = Page(plan, *comparer.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            for variable in subject.variables:
                comparer.compare(
                    page,
                    variable,
                    main=None if predicted is None else predicted[variable],
                    companion=None if companion is None else companion[variable],
                    floor=subject.floor,
                )
        return replace(follower, ledger=self.ledger.after(page, plan))


def _started(
    subject: Subject, block: Block, plan: Plan, drive: Window | None
) -> tuple[Engine, str]:
    present = have_start(block.window, subject.variables)
    if present.all():
        return _engine(subject, block, plan, drive)
    engine, note = None, ""
    if present.any():
        window = block.window.members(present)
        engine, note = _engine(subject, replace(block, window=window), plan, drive and window)
    t0, shape = float(plan.times[0]), plan.grid.shape
    return SomeMembers(engine, present, subject.variables, shape, t0, subject.companion), note


def _engine(subject: Subject, block: Block, plan: Plan, drive: Window | None) -> tuple[Engine, str]:
    from xpdeval.numerics.starts import start_from_data

    # Every member gets the same draws, so its rows do not depend on which others share its lane.
    equation, seed, shape = subject.equation, plan.seed, plan.grid.shape
    assert equation is not None
    options: dict[str, Any] = {"seed": seed, "boundary": plan.boundary, "textures": plan.textures}
    start = start_from_data(block.window, 0, equation, plan.grid, plan.noise, **options)
    perturbed = start.perturbed
    if perturbed is None and any(plan.rounding.values()):
        random = np.random.default_rng([seed, 2])
        perturbed = {
            name: values + plan.rounding.get(name, 0.0) * random.standard_normal(shape)
            for name, values in start.values.items()
        }
    span = float(plan.times[0]), float(plan.times[-1])
    engine = start_planned(
        equation,
        plan,
        start.values,
        span,
        perturbed=perturbed,
        drive=drive,
        companion=subject.companion,
    )
    return engine, start.note
