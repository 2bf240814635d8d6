"""Members that share their steps and their modes."""

from __future__ import annotations

import copy
import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from xpdeval.solvers.blow_up import BlowUpDetector, has_collapsed
from xpdeval.solvers.budget import WorkBudget
from xpdeval.solvers.scales import ErrorScales
from xpdeval.solvers.spectral import resolution
from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.problem import Problem
from xpdeval.solvers.spectral.race import Race
from xpdeval.solvers.spectral.stepper import Stepper, squared_norms
from xpdeval.solvers.spectral.stiffness import fastest_rate, with_frozen

# In evaluations of the right-hand side.
_REVIEW_INTERVAL = 128
_REVIEWS_BEFORE_SHRINKING = 3
#: A wave's peak is about this many times the norm of its coefficients.
PEAK_OVER_NORM = 2.0
# Errors count against a field's variation, unless that is under this share of its mean.
_SHARE_OF_MEAN = 0.05
# An evaluation on more modes than this counts for more in the budget.
_PLAIN_MODES = 512
# Companions are pushed off by this many times each step's error.
_COMPANION_GAIN = 3.0
# A companion's own error limits the step only so far as to keep it stable.
_COMPANION_SLACK = 30.0
_HELD_VALUES = 2**17
# The most that the tolerances are eased by on a fine grid, and to towards a blow-up.
_RESERVE = 100.0
_LOOSEST_CLIMB = 1e-5
# In a coarse run, a step's error may be this share of what lies in the margin.
_STEP_SHARE_OF_TAIL = 0.03
# Adams steps are stable while the last mode turns by about this angle in each.
_STABLE_TURN = 0.7
# Modes are shed until the margin may hold this share of the solution.
_SHED_TAIL = 0.01
# With no more to shed, a run may take this many times what is affordable.
_LAST_ALLOWANCE = 2.5


@dataclass(frozen=True)
class Plan:
    """What a run aims at. Tolerances are relative, and times count from its start.

    `finest` is None where the modes are fixed. `lost_tail` is how much of the solution may lie in
    the margin when no more modes are to be had.
    `capped` says that `finest` is an economy, and the error that it leaves is for the companion.
    Stiff dispersion is met with fewer modes if it would take more evaluations than `affordable`.
    """

    data: Basis
    horizon: float
    step_tolerance: float
    tail_tolerance: float
    lost_tail: float
    finest: tuple[int, ...] | None
    capped: bool = False
    affordable: float = math.inf


class Halt(NamedTuple):
    """Why a batch stopped stepping, and the rows at fault; `ends` foresees each row's blow-up."""

    cause: Literal["review", "spill", "blow-up", "budget"]
    rows: np.ndarray | None = None
    trial: np.ndarray | None = None
    ends: np.ndarray | None = None


def variation(state: np.ndarray, basis: Basis) -> np.ndarray:
    means = np.abs(state[..., basis.mean_index]) ** 2
    return np.sqrt(np.maximum(squared_norms(state) - (1 - _SHARE_OF_MEAN**2) * means, 0))


class Batch:
    def __init__(
        self,
        stepper: Stepper,
        plan: Plan,
        scales: ErrorScales,
        detector: BlowUpDetector,
        budget: WorkBudget,
        race: Race | None,
    ):
        self.stepper, self.plan, self.scales, self.budget = stepper, plan, scales, budget
        self.detector, self._race = detector, race
        problem = stepper.problem
        is_own = np.arange(problem.rows) < len(problem.members)
        self.watched = is_own & bool(problem.splitting.fluxes)
        # Where more modes cannot be had, or would gain little, the margin may hold more.
        self._lenient = plan.finest is None
        # In a coarse run, companions lose a third of the modes, which shows even a jump's error.
        self._coarse = False
        self._review_at = 8
        self._needs: list[tuple[int, ...]] = []
        self._errors = np.ones(problem.rows)
        self._weigh()

    @property
    def problem(self) -> Problem:
        return self.stepper.problem

    def run(self, times: list[float], limit: float) -> tuple[list[np.ndarray], Halt | None]:
        """Stacks of the states at the first of these times, until the batch needs attention."""
        stepper, basis, stacks = self.stepper, self.problem.basis, list[np.ndarray]()
        count, paired = len(self.problem.members), self.problem.copies > 1
        mirrored = basis.real and len(basis.reach) > 1
        size = stepper.state.size // basis.size * max(basis.size, self.plan.data.size)
        done, wanted = 0, min(len(times), 1 + _HELD_VALUES // size)
        while done < wanted:
            if times[done] <= stepper.time:
                reached = bisect_right(times, stepper.time, done, wanted)
                stacks.append(stepper.at(times[done:reached]))
                done = reached
                continue
            if stepper.evaluations >= self._review_at:
                return stacks, Halt("review")
            state, error = stepper.attempt(times[done], limit)
            worst = 0.0
            if error is not None:
                self._errors = squared_norms(error) * stepper.weights
                worst = math.sqrt(self._errors.max())
                if not worst <= 1:
                    stepper.reject(worst)
                    if has_collapsed(stepper.step, max(stepper.time, 1e-20 * times[done]), 1.0):
                        return stacks, Halt("blow-up", self._limiting_rows())
                    continue
                if paired:
                    state[:, count:] += self._push * error[:, :count]
            if mirrored:
                basis.make_real(state)
            alarm = (state.view(float) * self._watch).ravel()
            if not alarm.dot(alarm) <= 1:
                return stacks, self._alarm(state)
            stepper.accept(state, worst)
        return stacks, None

    def foreseen(self, due: float) -> Halt | None:
        """The rows that are certain to blow up before the next frame is `due`, if any."""
        state, time = self.stepper.state, self.stepper.time
        growth = 2 * np.abs(state).sum(axis=-1).max(axis=0) / self.detector.first
        ends = self.detector.ends(time, growth, partial(self.problem.snapshot, state, time))
        return Halt("blow-up", ends < due, ends=ends) if ends.min() < due else None

    def review(self) -> Halt | None:
        """Keep the scales, the modes and the frozen coefficients up with the solution."""
        stepper, problem = self.stepper, self.problem
        self._review_at = stepper.evaluations + min(stepper.evaluations, _REVIEW_INTERVAL)
        growth = PEAK_OVER_NORM * (self.scales.sizes / self.detector.first).max()
        if has_collapsed(stepper.step, stepper.time, growth):
            return Halt("blow-up", self._limiting_rows())
        # Large data may take longer than small data; a run refined far past its data may not.
        weight = math.sqrt(max(1, problem.basis.size / _PLAIN_MODES) * self._refinement())
        budget = self.budget
        budget.charge(stepper.evaluations - budget.evaluations, stepper.cost * weight)
        if budget.is_hopeless(stepper.time, self.plan.horizon) or budget.spent > budget.allowed:
            return Halt("budget", self._limiting_rows())
        self.scales = self.scales.after(variation(stepper.state, problem.basis))
        if self.plan.finest is not None and problem.splitting.fluxes:
            self._review_modes()
            self._shed_modes()
        if problem.frozen:
            refrozen = with_frozen(self.problem, stepper.state, stepper.time)
            if refrozen is not self.problem:
                stepper.change(refrozen, lambda states: states)
        if self._race is not None:
            self.stepper = self._race.leader(stepper, self.plan.horizon)
        self._weigh()
        return None

    def make_room(self, trial: np.ndarray) -> bool:
        """Take on modes for a step that reached the margin; False if there are no more."""
        problem, finest = self.problem, self.plan.finest
        self.scales = self.scales.after(variation(trial, problem.basis))
        self._weigh()
        if self.spills(trial).sum() <= 0.5:
            return True
        if finest is None:
            return False
        power = resolution.weighted_power(trial, self._tail_weights())
        need = self._need(trial)
        reach = resolution.widened(problem, need, finest)
        exhausted = reach == problem.basis.reach
        if not self._lenient and (
            exhausted or resolution.is_kinked(problem.basis, power, self.plan.data)
        ):
            if problem.splitting.shocks_in_slopes and not self.plan.capped:
                return False
            self._lenient, self._coarse = True, self.plan.capped
            if self._coarse:
                self._resize(problem.basis.reach, need)
            self._weigh()
        elif exhausted:
            return False
        else:
            self._resize(reach, need)
            self._needs = [reach]
        return True

    def spills(self, state: np.ndarray) -> np.ndarray:
        """By row, what lies in the margin, as a multiple of what may."""
        return squared_norms(state.view(float) * self._watch).sum(axis=0)

    def stop_watching(self, rows: np.ndarray) -> None:
        self.watched = self.watched & ~rows
        self._weigh()

    def restart(self) -> None:
        """Forget the modes, tiny steps and cost that members who have left brought about."""
        self.budget.spent, self.budget.lap = 0.0, None
        if self.plan.finest is not None and self.problem.splitting.fluxes:
            self._needs = [(0,) * len(self.plan.finest)] * _REVIEWS_BEFORE_SHRINKING
            self._review_modes()
        self.stepper.restart()

    def selected(self, rows: np.ndarray) -> Batch:
        """A batch of these rows: some members' own, then as many companions if there are any."""
        batch = copy.copy(self)
        batch.stepper, batch.budget = copy.copy(self.stepper), copy.copy(self.budget)
        batch._race = copy.copy(self._race)
        members = self.problem.members[rows[: len(rows) // self.problem.copies]]
        problem = replace(self.problem, members=members)
        batch.stepper.change(problem, lambda states: states.take(rows, axis=-2))
        batch.scales, batch.watched = self.scales.selected(rows), self.watched[rows]
        batch._errors, batch.detector = np.ones(len(rows)), self.detector.selected(rows)
        batch._weigh()
        return batch

    def _weigh(self) -> None:
        """One product with the watch tells of a full margin, a huge value and a NaN alike."""
        plan, sizes = self.plan, self.scales.sizes
        allowed = self._slack() * plan.step_tolerance * sizes
        if self._coarse:
            tails = np.sqrt(squared_norms(self.stepper.state * self.problem.margin))
            own = np.minimum(tails, plan.lost_tail * sizes)[:, : len(self.problem.members)]
            allowed = np.maximum(allowed, _STEP_SHARE_OF_TAIL * np.tile(own, self.problem.copies))
        self.stepper.weights = allowed**-2.0
        self.stepper.weights[:, len(self.problem.members) :] /= _COMPANION_SLACK**2
        tail = plan.lost_tail if self._lenient else self._slack() * plan.tail_tolerance
        margin = (self.watched / (tail * sizes))[..., None] * self.problem.margin.repeat(2)
        self._push = _COMPANION_GAIN * ~self.problem.margin + 0j
        self._watch = margin + PEAK_OVER_NORM / self.detector.ceilings[:, None]

    def _slack(self) -> np.ndarray | float:
        """The tolerances keep digits in reserve, which a run refined far past its data spends.

        Towards a blow-up, new errors need be no smaller than the old ones have become.
        """
        if self.plan.finest is None:
            return 1.0
        spent = min(self._refinement() ** 3, _RESERVE)
        most = max(1.0, _LOOSEST_CLIMB / self.plan.step_tolerance)
        return np.maximum(spent, np.minimum(self.detector.amplification, most))

    def _refinement(self) -> float:
        """How many times larger the basis is than those that are ordinary for this data."""
        data = self.plan.data
        return max(
            1.0, self.problem.basis.size / max(2 ** len(data.reach) * data.size, _PLAIN_MODES)
        )

    def _alarm(self, state: np.ndarray) -> Halt:
        heights = squared_norms(PEAK_OVER_NORM * state / self.detector.ceilings[:, None])
        blown = ~(heights.sum(axis=0) < 0.1 / state.shape[1])
        return Halt("blow-up", blown) if blown.any() else Halt("spill", trial=state)

    def _limiting_rows(self) -> np.ndarray:
        errors = np.atleast_2d(self._errors).max(axis=0)
        broken = ~np.isfinite(errors)
        return broken if broken.any() else errors >= 1e-4 * errors.max()

    def _tail_weights(self) -> np.ndarray:
        # Aim well inside the tolerance, or the next step would ask for more again.
        return (
            8
            * self.watched
            * (self._slack() * self.plan.tail_tolerance * self.scales.sizes) ** -2.0
        )

    def _review_modes(self) -> None:
        stepper, problem, old = self.stepper, self.problem, self.problem.basis.reach
        need = self._need(stepper.state)
        if not problem.splitting.homogeneous:
            ahead = min(self.plan.horizon, stepper.time + _REVIEW_INTERVAL * stepper.step)
            forced = resolution.forced_reach(
                problem, stepper.state, self._tail_weights(), self.plan.data, stepper.time, ahead
            )
            need = need._replace(live=tuple(map(max, need.live, forced)))
        self._needs = [*self._needs[1 - _REVIEWS_BEFORE_SHRINKING :], need.reach]
        wanted = tuple(map(min, np.max(self._needs, axis=0).tolist(), self.plan.finest or old))
        if any(live > m for live, m in zip(need.live, old, strict=True)) and not self._lenient:
            self._resize(tuple(map(max, wanted, old)), need)
        elif len(self._needs) == _REVIEWS_BEFORE_SHRINKING and math.prod(wanted) < 0.85 * math.prod(
            old
        ):
            self._lenient = False
            self._resize(wanted, need)

    def _shed_modes(self) -> None:
        """No stepper masters a term like u*u_xxx, so the step falls with the last mode's speed."""
        stepper, plan = self.stepper, self.plan
        to_go = 2 * (plan.horizon - stepper.time) / stepper.step
        if not self.problem.splitting.dispersion or to_go < plan.affordable:
            return
        # While the step is short for other reasons, fewer modes would not lengthen it.
        turn = fastest_rate(self.problem, stepper.state, stepper.time) * stepper.step
        if (to_go := to_go * min(turn / _STABLE_TURN, 1)) < plan.affordable:
            return
        old = self.problem.basis.reach
        wanted = max(old) * (plan.affordable / to_go) ** (1 / self.problem.splitting.dispersion)
        self._coarse = True
        while max(self._need(stepper.state).reach) > wanted and plan.tail_tolerance < _SHED_TAIL:
            self.plan = plan = replace(
                plan, tail_tolerance=min(3 * plan.tail_tolerance, _SHED_TAIL)
            )
        if plan.tail_tolerance >= _SHED_TAIL:
            self.plan = replace(plan, affordable=math.inf)
            self.budget.allowed = min(self.budget.allowed, _LAST_ALLOWANCE * plan.affordable)
        need = self._need(stepper.state)
        self._resize(tuple(map(min, need.reach, old)), need)

    def _need(self, state: np.ndarray) -> resolution.Need:
        power = resolution.weighted_power(state, self._tail_weights())
        need = resolution.need(self.problem.basis, power, self.problem.splitting.degree)
        return resolution.with_wide_margin(need) if self._coarse else need

    def _resize(self, reach: tuple[int, ...], need: resolution.Need) -> None:
        source, band = self.problem.basis, need.band_within(reach)
        if self._coarse:
            band = tuple(max(width, m // 3) for width, m in zip(band, reach, strict=True))
        problem = replace(self.problem, basis=source.reaching(reach), band=band)
        self.stepper.change(problem, lambda states: problem.adopt(states, source))
        self._weigh()
