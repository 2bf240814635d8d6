"""Step control and adaptive resolution, for members that share their steps and their modes."""

from __future__ import annotations

import copy
import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from xpdeval.numerics.mesh import FLAT
from xpdeval.solvers.blow_up import BlowUpDetector, has_collapsed
from xpdeval.solvers.budget import WorkBudget
from xpdeval.solvers.scales import ErrorScales
from xpdeval.solvers.spectral import resolution
from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.integrator import Integrator, squared_norms
from xpdeval.solvers.spectral.problem import SpectralSystem
from xpdeval.solvers.spectral.projection import as_one_vector
from xpdeval.solvers.spectral.stiffness import fastest_rate, with_frozen
from xpdeval.solvers.spectral.switching import MethodSwitching

# In evaluations of the right-hand side.
_REVIEW_INTERVAL = 128
_REVIEWS_BEFORE_SHRINKING = 3
#: A wave's peak is about this many times the norm of its coefficients.
PEAK_OVER_NORM = 2.0
# Errors count against a field's variation, but no step is asked to keep more digits of its mean.
_PRECISION_OF_MEAN = 1e-11
_LARGEST_SHARE_OF_MEAN = 0.05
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
# In a coarse run, a step's error may be this share of what lies in the tail.
_STEP_SHARE_OF_TAIL = 0.03
# Adams steps are stable while the last mode turns by about this angle in each.
_STABLE_TURN = 0.7
# Modes are shed until the tail may hold this share of the solution.
_SHED_TAIL = 0.01
# With no more to shed, a run may take this many times what is affordable.
_LAST_ALLOWANCE = 2.5


@dataclass(frozen=True)
class RunPlan:
    """What a run aims at. Tolerances are relative, and times count from its start.

    `finest` is None where the modes are fixed. `lost_tail` is how much of the solution may lie in
    the tail when no more modes are to be had.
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
    #: The variables that a projection mixes.
    components: tuple[int, ...] = ()
    affordable: float = math.inf


class Halt(NamedTuple):
    """Why a batch stopped stepping, and the rows at fault; `ends` foresees each row's blow-up."""

    cause: Literal["review", "spill", "blow-up", "budget"]
    rows: np.ndarray | None = None
    trial: np.ndarray | None = None
    ends: np.ndarray | None = None


def variation(state: np.ndarray, basis: Basis, plan: RunPlan) -> np.ndarray:
    share = min(_PRECISION_OF_MEAN / plan.step_tolerance, _LARGEST_SHARE_OF_MEAN)
    means, centred = np.abs(state[..., basis.mean_index]), state.copy()
    centred[..., basis.mean_index] = 0
    spread = as_one_vector(np.sqrt(squared_norms(centred)), plan.components)
    return np.hypot(spread, np.where(spread < FLAT * means, _LARGEST_SHARE_OF_MEAN, share) * means)


class SpectralBatch:
    def __init__(
        self,
        integrator: Integrator,
        plan: RunPlan,
        scales: ErrorScales,
        detector: BlowUpDetector,
        budget: WorkBudget,
        switching: MethodSwitching | None,
    ):
        self.integrator, self.plan, self.scales, self.budget = integrator, plan, scales, budget
        self.detector, self._switching = detector, switching
        problem = integrator.problem
        is_own = np.arange(problem.rows) < len(problem.members)
        self.watched = is_own & bool(problem.splitting.fluxes)
        # Where more modes cannot be had, or would gain little, the tail may hold more.
        self._lenient = plan.finest is None
        # In a coarse run, companions lose a third of the modes, which shows even a jump's error.
        self._coarse = False
        self._review_at = 8
        self._needs: list[tuple[int, ...]] = []
        self._errors = np.ones(problem.rows)
        self._weigh()

    @property
    def problem(self) -> SpectralSystem:
        return self.integrator.problem

    def run(self, times: list[float], limit: float) -> tuple[list[np.ndarray], Halt | None]:
        """Stacks of the states at the first of these times, until the batch needs attention."""
        integrator, basis, stacks = self.integrator, self.problem.basis, list[np.ndarray]()
        count, paired = len(self.problem.members), self.problem.copies > 1
        mirrored = basis.real and len(basis.cutoff) > 1
        size = max(integrator.state.size, self.plan.data.size)
        done, wanted = 0, min(len(times), 1 + _HELD_VALUES // size)
        while done < wanted:
            if times[done] <= integrator.time:
                reached = bisect_right(times, integrator.time, done, wanted)
                stacks.append(integrator.at(times[done:reached]))
                done = reached
                continue
            if integrator.evaluations >= self._review_at:
                return stacks, Halt("review")
            state, error = integrator.attempt(times[done], limit)
            worst = 0.0
            if error is not None:
                self._errors = squared_norms(error) * integrator.weights
                worst = math.sqrt(self._errors.max())
                if not worst <= 1:
                    integrator.reject(worst)
                    if has_collapsed(
                        integrator.step, max(integrator.time, 1e-20 * times[done]), 1.0
                    ):
                        return stacks, Halt("blow-up", self._limiting_rows())
                    continue
                if paired:
                    state[:, count:] += self._push * error[:, :count]
            if mirrored:
                basis.make_real(state)
            alarm = (state.view(float) * self._alarm_weights).ravel()
            if not alarm.dot(alarm) <= 1:
                return stacks, self._alarm(state)
            integrator.accept(state, worst)
        return stacks, None

    def foreseen(self, due: float) -> Halt | None:
        """The rows that are certain to blow up before the next frame is `due`, if any."""
        state, time = self.integrator.state, self.integrator.time
        growth = 2 * np.abs(state).sum(axis=-1).max(axis=0) / self.detector.first
        ends = self.detector.ends(time, growth, partial(self.problem.snapshot, state, time))
        return Halt("blow-up", ends < due, ends=ends) if ends.min() < due else None

    def review(self) -> Halt | None:
        """Keep the scales, the modes and the frozen coefficients up with the solution."""
        integrator, problem = self.integrator, self.problem
        self._review_at = integrator.evaluations + min(integrator.evaluations, _REVIEW_INTERVAL)
        growth = PEAK_OVER_NORM * (self.scales.sizes / self.detector.first).max()
        if has_collapsed(integrator.step, integrator.time, growth):
            return Halt("blow-up", self._limiting_rows())
        # Large data may take longer than small data; a run refined far past its data may not.
        weight = math.sqrt(max(1, problem.basis.size / _PLAIN_MODES) * self._refinement())
        budget = self.budget
        budget.charge(integrator.evaluations - budget.evaluations, integrator.cost * weight)
        if budget.is_hopeless(integrator.time, self.plan.horizon) or budget.spent > budget.allowed:
            return Halt("budget", self._limiting_rows())
        self.scales = self.scales.after(variation(integrator.state, problem.basis, self.plan))
        if self.plan.finest is not None and problem.splitting.fluxes:
            self._review_modes()
            self._shed_modes()
        if problem.frozen:
            refrozen = with_frozen(self.problem, integrator.state, integrator.time)
            if refrozen is not self.problem:
                integrator.change(refrozen, lambda states: states)
        if self._switching is not None:
            self.integrator = self._switching.chosen(integrator, self.plan.horizon)
        self._weigh()
        return None

    def make_room(self, trial: np.ndarray) -> bool:
        """Take on modes for a step that reached the tail; False if there are no more."""
        problem, finest = self.problem, self.plan.finest
        self.scales = self.scales.after(variation(trial, problem.basis, self.plan))
        self._weigh()
        if self.spills(trial).sum() <= 0.5:
            return True
        if finest is None:
            return False
        power = resolution.weighted_power(trial, self._tail_weights())
        need = self._need(trial)
        cutoff = resolution.widened(problem, need, finest)
        exhausted = cutoff == problem.basis.cutoff
        if not self._lenient and (
            exhausted or resolution.is_kinked(problem.basis, power, self.plan.data)
        ):
            if problem.splitting.shocks_in_slopes and not self.plan.capped:
                return False
            self._lenient, self._coarse = True, self.plan.capped
            if self._coarse:
                self._resize(problem.basis.cutoff, need)
            self._weigh()
        elif exhausted:
            return False
        else:
            self._resize(cutoff, need)
            self._needs = [cutoff]
        return True

    def spills(self, state: np.ndarray) -> np.ndarray:
        """By row, what lies in the tail, as a multiple of what may."""
        return squared_norms(state.view(float) * self._alarm_weights).sum(axis=0)

    def stop_watching(self, rows: np.ndarray) -> None:
        self.watched = self.watched & ~rows
        self._weigh()

    def restart(self) -> None:
        """Forget the modes, tiny steps and cost that members who have left brought about."""
        self.budget.spent, self.budget.lap = 0.0, None
        if self.plan.finest is not None and self.problem.splitting.fluxes:
            self._needs = [(0,) * len(self.plan.finest)] * _REVIEWS_BEFORE_SHRINKING
            self._review_modes()
        self.integrator.restart()

    def selected(self, rows: np.ndarray) -> SpectralBatch:
        """A batch of these rows: some members' own, then as many companions if there are any."""
        batch = copy.copy(self)
        batch.integrator, batch.budget = copy.copy(self.integrator), copy.copy(self.budget)
        batch._switching = copy.copy(self._switching)
        members = self.problem.members[rows[: len(rows) // self.problem.copies]]
        problem = replace(self.problem, members=members)
        batch.integrator.change(problem, lambda states: states.take(rows, axis=-2))
        batch.scales, batch.watched = self.scales.selected(rows), self.watched[rows]
        batch._errors, batch.detector = np.ones(len(rows)), self.detector.selected(rows)
        batch._weigh()
        return batch

    def _weigh(self) -> None:
        """Set the weights by which one dot product detects under-resolution, overflow and NaN."""
        plan, sizes = self.plan, self.scales.sizes
        allowed = self._slack() * plan.step_tolerance * sizes
        if self._coarse:
            tails = np.sqrt(squared_norms(self.integrator.state * self.problem.tail))
            own = np.minimum(tails, plan.lost_tail * sizes)[:, : len(self.problem.members)]
            allowed = np.maximum(allowed, _STEP_SHARE_OF_TAIL * np.tile(own, self.problem.copies))
        self.integrator.weights = allowed**-2.0
        self.integrator.weights[:, len(self.problem.members) :] /= _COMPANION_SLACK**2
        share = plan.lost_tail if self._lenient else self._slack() * plan.tail_tolerance
        tail = (self.watched / (share * sizes))[..., None] * self.problem.tail.repeat(2)
        self._push = _COMPANION_GAIN * ~self.problem.tail + 0j
        self._alarm_weights = tail + PEAK_OVER_NORM / self.detector.ceilings[:, None]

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
            1.0, self.problem.basis.size / max(2 ** len(data.cutoff) * data.size, _PLAIN_MODES)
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
        integrator, problem, old = self.integrator, self.problem, self.problem.basis.cutoff
        need = self._need(integrator.state)
        if not problem.splitting.homogeneous:
            ahead = min(self.plan.horizon, integrator.time + _REVIEW_INTERVAL * integrator.step)
            forced = resolution.forced_cutoff(
                problem,
                integrator.state,
                self._tail_weights(),
                self.plan.data,
                integrator.time,
                ahead,
            )
            need = need._replace(live=tuple(map(max, need.live, forced)))
        self._needs = [*self._needs[1 - _REVIEWS_BEFORE_SHRINKING :], need.cutoff]
        wanted = tuple(map(min, np.max(self._needs, axis=0).tolist(), self.plan.finest or old))
        if any(live > m for live, m in zip(need.live, old, strict=True)) and not self._lenient:
            self._resize(tuple(map(max, wanted, old)), need)
        elif len(self._needs) == _REVIEWS_BEFORE_SHRINKING and math.prod(wanted) < 0.85 * math.prod(
            old
        ):
            self._lenient = False
            self._resize(wanted, need)

    def _shed_modes(self) -> None:
        """No method masters a term like u*u_xxx, so the step falls with the last mode's speed."""
        integrator, plan = self.integrator, self.plan
        to_go = 2 * (plan.horizon - integrator.time) / integrator.step
        if not self.problem.splitting.dispersion or to_go < plan.affordable:
            return
        # While the step is short for other reasons, fewer modes would not lengthen it.
        turn = fastest_rate(self.problem, integrator.state, integrator.time) * integrator.step
        if (to_go := to_go * min(turn / _STABLE_TURN, 1)) < plan.affordable:
            return
        old = self.problem.basis.cutoff
        wanted = max(old) * (plan.affordable / to_go) ** (1 / self.problem.splitting.dispersion)
        self._coarse = True
        while (
            max(self._need(integrator.state).cutoff) > wanted and plan.tail_tolerance < _SHED_TAIL
        ):
            self.plan = plan = replace(
                plan, tail_tolerance=min(3 * plan.tail_tolerance, _SHED_TAIL)
            )
        if plan.tail_tolerance >= _SHED_TAIL:
            self.plan = replace(plan, affordable=math.inf)
            self.budget.allowed = min(self.budget.allowed, _LAST_ALLOWANCE * plan.affordable)
        need = self._need(integrator.state)
        self._resize(tuple(map(min, need.cutoff, old)), need)

    def _need(self, state: np.ndarray) -> resolution.Need:
        power = resolution.weighted_power(state, self._tail_weights())
        need = resolution.need(self.problem.basis, power, self.problem.splitting.degree)
        return resolution.with_wide_tail(need) if self._coarse else need

    def _resize(self, cutoff: tuple[int, ...], need: resolution.Need) -> None:
        source, band = self.problem.basis, need.band_within(cutoff)
        if self._coarse:
            band = tuple(max(width, m // 3) for width, m in zip(band, cutoff, strict=True))
        problem = replace(self.problem, basis=source.with_cutoff(cutoff), band=band)
        self.integrator.change(problem, lambda states: problem.adopt(states, source))
        self._weigh()
