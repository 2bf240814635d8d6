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

from xpdeval.solvers.outcome import Effort
from xpdeval.solvers.settings import Solver

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")


@dataclass(frozen=True)
class _Rule:
    # A run's own error may be this share of its score, of what noise alone scores, or of the data.
    share_of_score: float = 0.01
    share_of_noise: float = 0.1
    negligible: float = 1e-9
    # Under a mean this many times the variation, in energy, `nmse` would hide any error.
    largest_mean: float = 100.0
    # A squared error of this share of the variance fails Q1, whatever its further digits are.
    far: float = 0.1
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
    # An ill-posed run has no accuracy to aim at: it only has to show whether it blows up.
    ill_posed_rtol: float = 1e-3
    ill_posed_budget_share: float = 0.1
    loosest_check: float = 0.03


_RULE = _Rule()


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
                gained = (
                    self._excess(fine, wanted[key]) < self._excess(coarse[key], wanted[key]) / 4
                )
                if not fine.effort.reasons and (gained or coarse[key].effort.reasons):
                    pending[key] = fine
        return standing

    def _next(self, solver: Solver, run: Assessment) -> Solver | None:
        """The solver to try after this one, if any."""
        tightest, reasons, far = self.tightest, run.effort.reasons, self._is_far(run, solver)
        if reasons & {"budget", "resolution", "blow-up"}:
            # Our own economy may have stopped it. That matters only if it was following the data.
            if far or run.effort.needed > _RULE.work_growth * tightest.max_evaluations:
                return None
            rtol = solver.rtol / (10 if "blow-up" in reasons else 1)
            return replace(tightest, rtol=max(rtol, tightest.rtol))
        excess = self._excess(run, solver, _RULE.share_of_far_score if far else None)
        parted = run.parted and self._own_share(solver) == 1
        if reasons - {"start"} or not (excess > 1 or parted) or solver.rtol <= tightest.rtol:
            return None
        rtol = 0.0 if parted else solver.rtol * min(0.3 / excess, 0.1)
        budget = max(self.loosest.max_evaluations, _RULE.work_growth * run.effort.evaluations)
        return replace(
            solver if far else tightest,
            rtol=_rounded(rtol, (tightest.rtol, 1)),
            max_evaluations=min(math.ceil(budget), tightest.max_evaluations),
        )

    def _own_share(self, solver: Solver) -> float:
        """How much of the companion's distance is the solver's doing, and not the start's noise."""
        return min(1.0, solver.rtol / self.noise) if self.noise else 1.0

    def _excess(self, run: Assessment, solver: Solver, share: float | None = None) -> float:
        """The run's own error as a multiple of what is allowed, in the worst cell."""
        own = self._own_share(solver)
        error = np.maximum(own * np.abs(run.other - run.squared), own**2 * run.apart)
        allowed = np.maximum.reduce(
            [
                (share or _RULE.share_of_score) * run.squared,
                _RULE.share_of_noise * run.noise,
                _RULE.negligible * np.minimum(run.energy, _RULE.largest_mean * run.variation),
            ]
        )
        with np.errstate(all="ignore"):
            return float(np.fmax.reduce(error / allowed, axis=None, initial=0.0))

    def _is_far(self, run: Assessment, solver: Solver) -> bool:
        """Whether its error is large by more than noise and its own error could explain."""
        squared, noise, apart, variation = map(
            np.nansum, (run.squared, run.noise, run.apart, run.variation)
        )
        doubt = 2 * self._own_share(solver) * math.sqrt(apart)
        return bool(math.sqrt(max(squared - noise, 0)) - doubt > math.sqrt(_RULE.far * variation))


def for_ill_posed(solver: Solver) -> Solver:
    """On the data's own grid, since a finer one only blows up sooner."""
    return replace(
        solver,
        rtol=max(solver.rtol, _RULE.ill_posed_rtol),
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


def _gave_out(run: Assessment) -> bool:
    return bool(run.effort.reasons & {"budget", "resolution", "time"})


def _rounded(rtol: float, limits: tuple[float, float]) -> float:
    """To one digit, so that a slight change in the data does not change every step."""
    return min(max(float(f"{rtol:.0e}"), limits[0]), limits[1])
