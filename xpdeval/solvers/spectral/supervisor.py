"""What becomes of members that blow up, outgrow their modes or use up their budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xpdeval.equation.terms import Law
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.stability.posedness import ill_posed_reason
from xpdeval.solvers.blow_up import BLOW_UP_NOTE, COMPANION_NOTE, LIMITS, NOT_FINITE_NOTE
from xpdeval.solvers.budget import BUDGET_NOTE
from xpdeval.solvers.outcome import Outcome, StopReason
from xpdeval.solvers.spectral.batch import Halt, SpectralBatch
from xpdeval.solvers.spectral.launch import Job, rough_batch
from xpdeval.solvers.spectral.transforms import synthesise

# Past this many coefficients a batch falls out of the cache, and sharing steps saves nothing.
_LARGEST_BATCH = 2**13
_STEPS_TO_TIME_A_BLOW_UP = 200


def groups(batch: SpectralBatch, priority: np.ndarray) -> list[SpectralBatch]:
    """The batch, cut up if it is large; members of like `priority` stay together."""
    count = min(len(priority), -(-batch.integrator.state.size // _LARGEST_BATCH))
    if count == 1:
        return [batch]
    parts = np.array_split(np.argsort(priority), count)
    return [_of_members(batch, np.sort(part)) for part in parts]


class Supervisor:
    """Keeps each member's outcome, and answers a halted batch with the batches that go on."""

    def __init__(self, laws: Sequence[Law], grid: Grid, t0: float, teams: np.ndarray):
        self._laws, self._grid, self._t0, self._teams = laws, grid, t0, teams
        self._histories: list[list[Outcome]] = [[] for _ in teams]
        # Once a member is poorly resolved, its blow-up may be the solver's own.
        self._excused: set[int] = set()

    def outcomes(self, time: float) -> list[Outcome]:
        """As they stood at this time, for a batch may have stepped past it."""
        return [
            next((outcome for outcome in reversed(history) if outcome.time <= time), Outcome())
            for history in self._histories
        ]

    def respond(self, job: Job, batch: SpectralBatch, halt: Halt) -> list[SpectralBatch]:
        if halt.cause == "review":
            trouble = batch.review()
            return [batch] if trouble is None else self.respond(job, batch, trouble)
        if halt.trial is not None:
            return self._spilled(job, batch, halt.trial)
        assert halt.rows is not None
        if halt.cause == "blow-up":
            return self._blown_up(job, batch, halt.rows, halt.ends)
        return self._given_up(
            job, batch, _by_member(batch, halt.rows), StopReason.BUDGET, BUDGET_NOTE
        )

    def _spilled(self, job: Job, batch: SpectralBatch, trial: np.ndarray) -> list[SpectralBatch]:
        if len(parts := groups(batch, _by_member(batch, batch.spills(trial)))) > 1:
            return parts
        if batch.make_room(trial):
            return [batch]
        spills = _by_member(batch, batch.spills(trial))
        lost = spills > 0.3 * spills.max()
        points = " × ".join(str(2 * m) for m in batch.problem.basis.cutoff)
        note = f"from t = {{}} the solution is too sharp for {points} points"
        if batch.plan.finest is not None and job.solver.dt is None:
            why: StopReason = (
                StopReason.SHOCK if batch.problem.splitting.steepens else StopReason.RESOLUTION
            )
            return self._given_up(job, batch, lost, why, f"{note}, as at a shock")
        for position in np.flatnonzero(lost).tolist():
            self._record(batch, position, StopReason.RESOLUTION, note)
        batch.stop_watching(np.tile(lost, batch.problem.copies))
        return [batch]

    def _blown_up(
        self, job: Job, batch: SpectralBatch, rows: np.ndarray, ends: np.ndarray | None
    ) -> list[SpectralBatch]:
        if math.isinf(batch.integrator.step):
            # A linear equation leaps from frame to frame, which is too far to time a blow-up.
            batch.integrator.step = job.spacing / _STEPS_TO_TIME_A_BLOW_UP
            return [batch]
        count = len(batch.problem.members)
        own, either = rows[:count], _by_member(batch, rows)
        for position in np.flatnonzero(either).tolist():
            end = None if ends is None else ends[position if own[position] else position + count]
            if not own[position]:
                self._record(batch, position, StopReason.SINGULAR, COMPANION_NOTE, end)
            elif batch.problem.members[position] not in self._excused:
                self._record_blow_up(job, batch, position, end)
        if own.all():
            return []
        kept = np.flatnonzero(~own)
        # A member whose companion alone blew up stands in for it.
        companions = [np.where(either[kept], kept, kept + count)] * (batch.problem.copies - 1)
        survivors = batch.selected(np.concatenate([kept, *companions]))
        survivors.restart()
        return [survivors]

    def _given_up(
        self, job: Job, batch: SpectralBatch, lost: np.ndarray, why: StopReason, note: str
    ) -> list[SpectralBatch]:
        """The lost members go on roughly, unless they already do or are plainly blowing up."""
        # Each of a team would otherwise prove itself hopeless in turn, on a budget of its own.
        teams = self._teams[batch.problem.members]
        following, lost = [], np.isin(teams, teams[lost])
        if not lost.all():
            following.append(_of_members(batch, np.flatnonzero(~lost)))
            following[0].restart()
        can_go_on = batch.watched.any() and job.solver.dt is None and not job.ill_posed
        growths = _growth(batch)
        rough: dict[bool, list[int]] = {}
        for position in np.flatnonzero(lost).tolist():
            member = batch.problem.members[position]
            growth, runaway = (each[position] for each in growths)
            if growth > LIMITS.grown and (runaway or job.ill_posed) and member not in self._excused:
                self._record_blow_up(job, batch, position, None)
                continue
            if reason := None if job.ill_posed else self._ill_posed_reason(batch, position):
                note_of_reason = f"by t = {{}} the equation is {reason}"
                self._record(batch, position, StopReason.ILL_POSED, note_of_reason)
            else:
                self._record(batch, position, why, note)
                if growth < LIMITS.grown:
                    self._excused.add(member)
            if can_go_on:
                rough.setdefault(bool(reason), []).append(position)
        for ill_posed, positions in rough.items():
            part = _of_members(batch, np.array(positions))
            following.append(rough_batch(job, part, ill_posed=ill_posed))
        return following

    def _record_blow_up(
        self, job: Job, batch: SpectralBatch, position: int, end: float | None
    ) -> None:
        """It is now, unless its `end` is foreseen."""
        history = self._histories[batch.problem.members[position]]
        note, ill_posed, not_finite = BLOW_UP_NOTE, False, False
        if not job.ill_posed and job.solver.dt is None:
            nonlinear = bool(batch.problem.splitting.fluxes)
            not_finite = end is None and nonlinear and _growth(batch)[0][position] < LIMITS.grown
            if not_finite:
                note = NOT_FINITE_NOTE
            if earlier := [outcome.note for outcome in history if outcome.ill_posed]:
                note, ill_posed = f"{note}; {earlier[0]}", True
            elif batch.integrator.time > 0 and (reason := self._ill_posed_reason(batch, position)):
                note, ill_posed = f"{note}, where the equation is {reason}", True
        time = self._t0 + (batch.integrator.time if end is None else end)
        outcome = Outcome.after(time, StopReason.BLOW_UP, note, ill_posed=ill_posed)
        history.append(replace(outcome, not_finite=not_finite))

    def _ill_posed_reason(self, batch: SpectralBatch, position: int) -> str | None:
        """An equation that starts well-posed can cease to be, as u_t = u*u_xx - 1 does."""
        problem = batch.problem
        values = synthesise(problem.basis, batch.integrator.state[:, position], self._grid.shape)
        states = dict(zip(problem.splitting.system.variables, values, strict=True))
        return ill_posed_reason(self._laws, self._grid.names, states, self._grid)

    def _record(
        self,
        batch: SpectralBatch,
        position: int,
        why: StopReason,
        note: str,
        end: float | None = None,
    ) -> None:
        """The first trouble stands, unless a blow-up follows it."""
        history = self._histories[batch.problem.members[position]]
        if not history:
            time = self._t0 + (batch.integrator.time if end is None else end)
            history.append(Outcome.after(time, why, note))


def _by_member(batch: SpectralBatch, rows: np.ndarray) -> np.ndarray:
    return rows.reshape(batch.problem.copies, -1).max(axis=0)


def _of_members(batch: SpectralBatch, positions: np.ndarray) -> SpectralBatch:
    return batch.selected(batch.problem.rows_of(positions))


def _growth(batch: SpectralBatch) -> tuple[np.ndarray, np.ndarray]:
    """How many times its first size each row's peak is, and whether that is running away."""
    time = batch.integrator.time
    peaks, foldings = batch.problem.snapshot(batch.integrator.state, time).peaks()
    return peaks / batch.detector.first, (foldings >= 0) & (foldings < LIMITS.runaway * time)
