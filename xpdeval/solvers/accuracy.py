"""How accurately to solve: as the score and the data warrant, and no more.

A run that is compared with data starts loose. It is solved again, more tightly, only while its own
error matters beside its score, beside the data's noise, and at all. The rule looks at one candidate
and the data, never at rivals. A `Solver` that states its accuracy is obeyed instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from xpdeval.solvers.outcome import Effort, StopReason
from xpdeval.solvers.settings import Solver

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")


@dataclass(frozen=True)
class _Rule:
    # A run's own error may be this share of its score, of what noise alone scores, or of the data.
    share_of_score: float = 0.01
    share_of_noise: float = 0.1
    # Companions err on the high side, so this leaves the run's own error near 1e-9 or below.
    negligible: float = 3e-9
    # Under a mean this many times the variation, in energy, `nmse` would hide any error.
    largest_mean: float = 100.0
    # A squared error of this share of the variance fails Q1, whatever its further digits are.
    far: float = 0.1
    # A run this close may be the true law's, so it may have all the points that there are. One that
    # is very close may have all the budget, while its own error is gross.
    close: float = 1e-3
    very_close: float = 1e-5
    gross: float = 1e-7
    share_of_far_score: float = 0.03
    # The first run's tolerance is this share of the noise's amplitude, within these limits.
    first_share: float = 0.1
    first_rtol: tuple[float, float] = (1e-3, 1e-2)
    first_refinement: float = 2.0
    first_budget_share: float = 0.1
    # A start is uncertain by its noise, so the last run's tolerance need be only this share of it.
    last_share: float = 1e-3
    last_rtol: tuple[float, float] = (1e-6, 1e-4)
    # Three more digits cost a smooth run about three times the work. Far more means it is rough.
    work_growth: float = 10.0
    few_evaluations: int = 300
    # A finer run aims at this share of what is allowed, on up to so many times the last's points.
    aim: float = 0.3
    refinement_growth: float = 4.0
    last_refinement: float = 32.0
    # First order gains 4 in the squared error for that, as at a shock, and that does not pay.
    least_gain: float = 8.0
    # A companion farther off than this many times `rtol` is held back by the cap on its points.
    reach: float = 100.0
    # An ill-posed run has no accuracy to aim at: it only has to show whether it blows up.
    ill_posed_rtol: tuple[float, float] = (1e-3, 3e-2)
    ill_posed_budget_share: float = 0.1
    loosest_check: float = 0.03


_RULE = _Rule()
# At a shock, four times the work would only halve the error.
_FINAL = {StopReason.ILL_POSED, StopReason.TIME, StopReason.SHOCK, StopReason.BREAKDOWN}
_EXHAUSTED = {StopReason.BUDGET, StopReason.RESOLUTION, StopReason.BREAKDOWN}
_BLOWN_UP = {StopReason.BLOW_UP, StopReason.SINGULAR}


@dataclass(frozen=True, eq=False)
class Assessment:
    """Sums of squares over each cell that gets a score, leaving out frames past a failure.

    They are of the run's error, of its companion's, of the distance between the two, and of the
    data's values, variation and noise. `parted` says that the companion has left the run.
    """

    squared: np.ndarray
    other: np.ndarray
    apart: np.ndarray
    energy: np.ndarray
    variation: np.ndarray
    noise: np.ndarray
    effort: Effort
    parted: bool = False


@dataclass(frozen=True)
class Accuracy:
    """The rule for the solver that was `asked` for, on data whose `noise` is this share of it."""

    asked: Solver
    noise: float = 0.0

    @property
    def loosest(self) -> Solver:
        """For a candidate's first run, which is the last for most that are wrong."""
        asked = self.asked
        if asked.stated:
            return asked
        return replace(
            asked,
            rtol=_rounded(_RULE.first_share * self.noise, _RULE.first_rtol),
            max_refine=min(asked.max_refine or math.inf, _RULE.first_refinement),
            max_evaluations=math.ceil(_RULE.first_budget_share * asked.max_evaluations),
        )

    @property
    def tightest(self) -> Solver:
        """Where tightening ends; also for runs that are not scored against the data."""
        if self.asked.stated:
            return self.asked
        return replace(self.asked, rtol=_rounded(_RULE.last_share * self.noise, _RULE.last_rtol))

    def settle(
        self,
        results: Mapping[Key, Result],
        assess: Callable[[Result], Assessment | None],
        again: Callable[[dict[Key, Solver]], Mapping[Key, Result]],
    ) -> dict[Key, tuple[Result, Solver]]:
        """From the `results` of the loosest runs to those that stand, each with its solver."""
        standing = {key: (result, self.loosest) for key, result in results.items()}
        found = {} if self.asked.stated else {key: assess(r) for key, r in results.items()}
        pending = {key: each for key, each in found.items() if each is not None}
        while wanted := {
            key: solver
            for key, assessment in pending.items()
            if (solver := self._next(standing[key][1], assessment))
        }:
            coarse, pending = pending, {}
            for key, result in again(wanted).items():
                fine = assess(result)
                # A finer run that gives out leaves the coarser answer standing.
                if fine is None or (_gave_out(fine) and not _gave_out(coarse[key])):
                    continue
                standing[key] = result, wanted[key]
                gained = _RULE.least_gain * np.nansum(fine.apart) < np.nansum(coarse[key].apart)
                if _stopped(coarse[key]) or (gained and not _stopped(fine)):
                    pending[key] = fine
        return standing

    def _next(self, solver: Solver, run: Assessment) -> Solver | None:
        """The solver to try after this one, if any."""
        if run.effort.reasons & _FINAL:
            return None
        return self._resumed(solver, run) if _stopped(run) else self._tightened(solver, run)

    def _resumed(self, solver: Solver, run: Assessment) -> Solver | None:
        """Our own economy may have stopped it. The closer it was to the data, the more it gets."""
        tightest, misfit, reasons = self.tightest, self._misfit(run, solver), run.effort.reasons
        closeness = math.sqrt(max(_RULE.far / max(misfit, 1e-300), 1))
        share = min(1.0, _RULE.first_budget_share * closeness)
        budget = math.ceil(share * tightest.max_evaluations)
        # An engine that gives up early has found it stiff, which the next run would find again.
        stiff = (
            StopReason.BUDGET in reasons and run.effort.evaluations < solver.max_evaluations / 10
        )
        # A wrong law whose fronts are merely thinner than the data's is worth a cheap second try.
        thin = reasons == {StopReason.RESOLUTION} and run.effort.evaluations < _RULE.few_evaluations
        far = not thin and misfit > (_RULE.close if stiff else _RULE.far)
        if far or np.isnan(run.squared).all() or run.effort.needed > budget:
            return None
        finer = replace(solver, max_refine=self._finer(solver), max_evaluations=budget)
        if solver != self.loosest:
            # Only a sharp solution that has followed the data for some frames gets a third try.
            last = replace(finer, max_refine=tightest.max_refine)
            missed = np.nansum(run.squared - run.noise)
            followed = (
                missed < _RULE.close * np.nansum(run.variation) and np.nansum(run.squared) > 0
            )
            more = StopReason.RESOLUTION in reasons and last.max_refine != solver.max_refine
            return last if followed and more else None
        if reasons & _BLOWN_UP:
            return replace(finer, rtol=max(solver.rtol / 10, tightest.rtol))
        return (
            finer if StopReason.BUDGET in reasons or finer.max_refine != solver.max_refine else None
        )

    def _tightened(self, solver: Solver, run: Assessment) -> Solver | None:
        tightest, own = self.tightest, self._own_share(solver)
        far = self._misfit(run, solver) > _RULE.far
        allowed = _allowed(run, _RULE.share_of_far_score if far else _RULE.share_of_score)
        # The score moves by a cross term, linear in the run's error, and by that error squared.
        cross = _worst(own * np.abs(run.other - run.squared - run.apart), allowed)
        square = _worst(own**2 * run.apart, allowed)
        factor = min(_RULE.aim / max(cross, math.sqrt(_RULE.aim * square), 1), 0.1)
        if run.parted:
            # More digits put the horizon off, unless it is the start's noise that sets it.
            factor, wanted = 0.0, own == 1 and solver.rtol > tightest.rtol
        elif solver.rtol > tightest.rtol:
            wanted = max(cross, square) > 1
        else:
            capped = _worst(own**2 * run.apart, (_RULE.reach * solver.rtol) ** 2 * run.variation)
            wanted = (
                min(max(cross, square), capped) > 1 and self._finer(solver) != solver.max_refine
            )
        if not wanted:
            return None
        budget = _RULE.work_growth * max(run.effort.evaluations, _RULE.few_evaluations)
        missed, apart, variation = map(
            np.nansum, (run.squared - run.noise, run.apart, run.variation)
        )
        if missed < _RULE.very_close * variation and apart > _RULE.gross * variation:
            budget = tightest.max_evaluations
        return replace(
            tightest,
            rtol=_rounded(solver.rtol * factor, (tightest.rtol, 1)),
            max_refine=self._finer(solver),
            max_evaluations=min(math.ceil(budget), tightest.max_evaluations),
        )

    def _finer(self, solver: Solver) -> float | None:
        """The next cap on the resolution."""
        wanted = _RULE.refinement_growth * (solver.max_refine or math.inf)
        if wanted > _RULE.last_refinement:
            return self.asked.max_refine
        return min(wanted, self.asked.max_refine or math.inf)

    def _own_share(self, solver: Solver) -> float:
        """How much of the companion's distance is the solver's doing, and not the start's noise."""
        return min(1.0, solver.rtol / self.noise) if self.noise else 1.0

    def _misfit(self, run: Assessment, solver: Solver) -> float:
        """The share of the variance by which it misses, beyond what noise and its error explain."""
        squared, noise, apart, variation = map(
            np.nansum, (run.squared, run.noise, run.apart, run.variation)
        )
        doubt = 2 * self._own_share(solver) * math.sqrt(apart)
        beyond = math.sqrt(max(squared - noise, 0)) - doubt
        return float(beyond * beyond / max(variation, 1e-300)) if beyond > 0 else 0.0


def _allowed(run: Assessment, share_of_score: float) -> np.ndarray:
    """By cell, how much of the squared error may be the run's own."""
    size = np.minimum(run.energy, _RULE.largest_mean * run.variation)
    shares = share_of_score * run.squared, _RULE.share_of_noise * run.noise
    return np.maximum(np.maximum(*shares), _RULE.negligible * size)


def _worst(errors: np.ndarray, allowed: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(np.fmax.reduce(errors / allowed, axis=None, initial=0.0))


def is_first_look(solver: Solver) -> bool:
    """Whether it asks for so little that an engine may put speed before the last of that."""
    held = (solver.max_refine or math.inf) <= _RULE.first_refinement
    return held and solver.rtol >= _RULE.first_rtol[0]


def for_ill_posed(solver: Solver) -> Solver:
    """On the data's own grid, since a finer one only blows up sooner."""
    return replace(
        solver,
        rtol=max(solver.rtol, _RULE.ill_posed_rtol[is_first_look(solver)]),
        refine=solver.refine if solver.fixed_resolution else 1,
        max_evaluations=math.ceil(_RULE.ill_posed_budget_share * solver.max_evaluations),
    )


def for_checking(solver: Solver, duration: float) -> Solver:
    """The adaptive run that checks a fixed step needs only to be well ahead of it."""
    assert solver.dt is not None
    order = {"etd1": 1, "etdrk2": 2}.get(solver.scheme, 4)
    # Adaptive runs end far inside their rtol, and n steps seldom do better than n^-order.
    rtol = 30 * (solver.dt / max(duration, solver.dt)) ** order
    rtol = min(max(rtol, solver.rtol / 10, 1e-13), _RULE.loosest_check)
    return Solver(rtol=rtol, max_evaluations=solver.max_evaluations)


def _stopped(run: Assessment) -> bool:
    return bool(run.effort.reasons & (_EXHAUSTED | _BLOWN_UP))


def _gave_out(run: Assessment) -> bool:
    return bool(run.effort.reasons & {*_EXHAUSTED, StopReason.TIME})


def _rounded(rtol: float, limits: tuple[float, float]) -> float:
    """To one digit, so that a slight change in the data does not change every step."""
    return min(max(float(f"{rtol:.0e}"), limits[0]), limits[1])


#: The tolerance that suffices for each answer that is not a score against data. `conv_t`, cost and
#: the physics trials read the solver's own error, and a reference sets the horizon of chaotic
#: scores, so those take `Accuracy.tightest`.
_SUFFICIENT = {
    # Of one pattern's statistics, which do not depend on where its features lie.
    "pattern statistics": 0.3,
    # Growth is judged against a factor of 2.
    "boundedness": 1e-2,
    # An average over the attractor needs no single run to be accurate, but a linear law's is exact.
    "exponent": 1e-3,
    "linear exponent": 1e-5,
    "sensitivity": 1e-4,
    # The least change between grids that counts. Under dispersion more is very costly.
    "convergence in space": 1e-4,
}


def sufficient(solver: Solver, answer: str) -> Solver:
    """The solver, with no more accuracy than this answer needs."""
    return replace(solver, rtol=max(solver.rtol, _SUFFICIENT[answer]))


class Unscored(Accuracy):
    """For runs that have no reference, and show only whether they stay bounded.

    One is solved again only if it stopped, which our economy may have caused.
    """

    @property
    def loosest(self) -> Solver:
        solver = super().loosest
        return solver if self.asked.stated else sufficient(solver, "boundedness")

    def settle(
        self,
        results: Mapping[Key, Result],
        assess: Callable[[Result], Assessment | None],
        again: Callable[[dict[Key, Solver]], Mapping[Key, Result]],
    ) -> dict[Key, tuple[Result, Solver]]:
        def by_effort(result: Result) -> Assessment | None:
            if (run := assess(result)) is None:
                return None
            zero = np.zeros_like(run.squared)
            return replace(run, squared=zero, other=zero, apart=zero, parted=False)

        return super().settle(results, by_effort, again)
