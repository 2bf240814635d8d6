"""A batch's way through time on one mesh: the choice of stepper, and step control."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.equation.terms import Fractional, Jet
from xpdeval.solvers.finite_difference.exponential import Exponential
from xpdeval.solvers.finite_difference.modes import Modes, constant_terms, without
from xpdeval.solvers.finite_difference.monitor import Monitor, Stop, Work
from xpdeval.solvers.finite_difference.radau import Radau
from xpdeval.solvers.finite_difference.rates import System
from xpdeval.solvers.finite_difference.scales import Scales, rms
from xpdeval.solvers.stopwatch import Stopwatch


@dataclass(frozen=True)
class _Steps:
    # Explicit steps win up to this many, by the number of dims; far longer for undamped waves.
    explicit: tuple[int, ...] = (60, 600, 600)
    explicit_for_waves: int = 30_000
    # Times the fastest time scale. At the edge of stability, 2.8, the shortest waves would grow to
    # the size of the tolerance.
    stable: float = 2.4
    power_iterations: int = 8
    courant_number: float = 0.9
    # The stepper is reviewed after this many steps, and then after twice as many each time.
    first_review: int = 2
    rarest_review: int = 128
    # On a line a step of Radau costs about this many exponential ones, and may span frames.
    frames_worth_spanning: float = 2.5
    # An ill-posed law gets this many explicit steps to show its growth, which Radau would damp.
    to_grow: int = 64
    # The tolerance of Newton's iteration in a fixed step.
    fixed_tolerance: float = 1e-9
    # An evaluation with more unknowns or terms than these counts for more in the budget.
    plain_unknowns: int = 10_000
    plain_terms: int = 4
    loosest_timing: float = 3e-3
    values_in_a_leap: int = 2**17


_STEPS = _Steps()


@dataclass(frozen=True, eq=False)
class State:
    """A batch at one time, with its next step, its `Scales.peaks`, and whether it needs Radau."""

    t: float
    y: np.ndarray
    baselines: Mapping[str, np.ndarray]
    step: float = math.inf
    peaks: np.ndarray | None = None
    implicit: bool = False

    def of(self, members: np.ndarray) -> State:
        baselines = {n: b[:, members] if b.shape[1] > 1 else b for n, b in self.baselines.items()}
        peaks = None if self.peaks is None else self.peaks[members]
        return replace(self, y=self.y[:, members], baselines=baselines, peaks=peaks)


@dataclass(frozen=True)
class StepControl:
    """How a run over `span` steps. Its frames are about `spacing` apart."""

    span: tuple[float, float]
    tolerance: float
    spacing: float
    stopwatch: Stopwatch
    longest: float
    fixed: bool
    ill_posed: bool


class Integrator:
    """Steps from `state` and never past `end`, and reads off the states at increasing times."""

    def __init__(
        self, system: System, state: State, end: float, control: StepControl, work: Work
    ) -> None:
        self.system, self.rates, self.end = system, system.rates, end
        self.control, self._work, self._step = control, work, state.step
        rates, (first, last) = self.rates, control.span
        self._weight = max(
            1.0, (rates.unknowns + (rates.size - rates.unknowns) / 8) / _STEPS.plain_unknowns
        )
        terms = max(len(rate.terms) for rate in rates.problem.system.rates)
        self._weight *= max(1.0, terms / _STEPS.plain_terms)
        if state.peaks is None:
            times = state.t, state.t + 0.618 * (end - state.t)
            now, later = (system.at(t, state.y) for t in times)
            self.scales = Scales.at_start(now, later, last - first)
        else:
            self.scales = Scales(rates, state.peaks)
        self._sizes = self.scales.of_unknowns(state.y)
        watched = rates, (state.t, state.y), self.scales.peaks[:, -1], control.span, work
        self._monitor = Monitor(
            *watched,
            tolerance=min(control.tolerance, _STEPS.loosest_timing),
            ill_posed=control.ill_posed,
        )
        self._counted, self._steps, self._review_at = 0.0, 0, _STEPS.first_review
        self._stable = self._stable_aside = math.inf
        self._explicit: Exponential | None = None  # Set aside while Radau only spans frames.
        self.stepper = self._chosen(state)
        self._crossings = system.crossings

    @property
    def state(self) -> State:
        own, peaks = self.stepper, self.scales.peaks
        return State(
            own.t, own.y, self.system.baselines, self._step, peaks, own.dense and not self._explicit
        )

    def to(self, times: np.ndarray) -> tuple[np.ndarray, Stop | None]:
        """The states at `times`, or at those before some members had to stop."""
        states, done, stop = [self.stepper.y[:0]], 0, None
        while done < len(times):
            stepper = self.stepper
            self.control.stopwatch.check()
            if reached := int(times[done:].searchsorted(stepper.t, "right")):
                states.append(stepper.at(times[done : done + reached]))
            elif stop is not None:
                break
            elif isinstance(stepper, Exponential) and stepper.exact:
                found, stop = self._leap(stepper, times[done:])
                states.append(found)
                reached = len(found)
            else:
                stop = self._attempt(float(times[done]))
            done += reached
        return np.concatenate(states), stop

    def _leap(self, stepper: Exponential, times: np.ndarray) -> tuple[np.ndarray, Stop | None]:
        frames, before = self.system.forcing.times, (stepper.t, stepper.y)
        stops = np.union1d(times, frames[(frames > stepper.t) & (frames < times[-1])])
        stops = stops[: max(1, _STEPS.values_in_a_leap // stepper.y.size)]
        states = stepper.leap(stops)
        self._charge()
        lost = self._monitor.overflowed(states)
        count = int(lost.any(axis=1).argmax()) if lost.any() else len(stops)
        wanted = states[:count][np.isin(stops[:count], times)]
        if count == len(stops):
            self._sizes = self.scales.of_unknowns(stepper.y)
            return wanted, None
        stepper.t, stepper.y = (stops[count - 1], states[count - 1, None]) if count else before
        return wanted, Stop("blow-up", stepper.t, lost[count])

    def _attempt(self, target: float) -> Stop | None:
        """Try one step towards `target`."""
        stepper, control, t = self.stepper, self.control, self.stepper.t
        # The first step ends by the first frame, since it may leap over a stiff transient.
        free = stepper.dense and self._steps and not control.fixed
        target, h = self.end if free else target, min(self._step, self._stable, control.longest)
        if not stepper.dense:
            frames = self.system.forcing.times
            after = frames.searchsorted(t + 1e-9 * (target - t), "right")
            target = min([target, *frames[after : after + 1].tolist()])
            h = min(h, _STEPS.courant_number / (self._crossings or 1e-300))
        h = control.longest if control.fixed else h
        # Equal steps up to the target, so that their weights and factors serve again.
        count = max(1, math.ceil((target - t) / h - 1e-3))
        h = (target - t) / count if count < 4 or not free else h
        tolerance = stepper.tolerance_share * control.tolerance
        tolerance = _STEPS.fixed_tolerance if control.fixed else tolerance
        errors = rms(stepper.attempt(h, tolerance * self._sizes)).max(axis=(0, 2))
        worst = errors.max()
        factor = min(0.9 * max(worst, 1e-10) ** -0.25, 5.0) if worst < math.inf else 0.3
        self._charge()
        if worst <= 1 or (control.fixed and worst < math.inf):
            stepper.accept()
            self._crossings = self.system.crossings
            stepper.t = target if count == 1 else stepper.t
            self._step = h if stepper.dense and 0.95 < factor < 1.4 else h * factor
            self._steps, self._sizes = self._steps + 1, self.scales.of_unknowns(stepper.y)
            if stop := self._monitor.after_step(stepper.t, stepper.y):
                return stop
            if self._explicit and self._step < min(control.spacing, self._stable_aside) / 2:
                # Steps that are short anyway, as before a blow-up, cost far less explicitly.
                old, self._explicit = self._explicit, None
                self._switch(Exponential(self.system, old.modes, old.rest, stepper.t, stepper.y))
                self._stable = self._stable_aside
            elif self._steps >= self._review_at:
                self._review()
        elif control.fixed:
            return self._monitor.collapse(t, errors)
        else:
            self._step = h * max(min(factor, 0.8), 0.1)
        return self._monitor.after_attempt(stepper.t, stepper.y, self._step, errors)

    def _charge(self) -> None:
        evaluations = self.stepper.evaluations - self._counted
        self._counted += evaluations
        self._work.evaluations += evaluations
        self._work.spent += evaluations * self._weight

    def _chosen(self, state: State) -> Exponential | Radau:
        rates = self.rates
        if self.control.fixed or rates.memories or state.implicit:
            return Radau(self.system, state.t, state.y)
        tolerance = self.control.tolerance / 100
        if ("modes", tolerance) not in rates.kept:
            terms = {} if rates.problem.masses else constant_terms(rates)
            rates.kept["modes", tolerance] = Modes(rates, terms, tolerance)
        modes = rates.kept["modes", tolerance]
        stepper = Exponential(self.system, modes, without(rates, modes.taken), state.t, state.y)
        orders = [_order(leaf) for rate in stepper.rest.values() for leaf in rate.walk()]
        self._inviscid = rates.transport is not None and rates.transport.inviscid
        # Derivatives of a lower order than those among the modes are damped by them.
        self._damped = rates.problem.damped and max(orders, default=0) < modes.order
        self._damped &= not rates.fronts
        if not (stepper.linear or self._damped or self._inviscid):
            stable = self._stable_step(stepper)
            if self._is_stiff(stable, state.t) and not self.control.ill_posed:
                return Radau(self.system, state.t, state.y)
            self._stable = stable
        return stepper

    def _review(self) -> None:
        """Go over to Radau where explicit steps are held back, by stability or by the frames."""
        stepper, control, steps = self.stepper, self.control, self._steps
        self._review_at = steps + min(steps, _STEPS.rarest_review)
        if not isinstance(stepper, Exponential) or stepper.linear or self._inviscid:
            return
        if control.ill_posed and steps < _STEPS.to_grow:
            return
        spanned = min(self._step, control.longest) / min(control.spacing, self._stable)
        switch = self.rates.layout.rank == 1 and spanned > _STEPS.frames_worth_spanning
        switch &= not self.rates.problem.wavelike or self._stable > control.spacing
        self._explicit, self._stable_aside = stepper if switch else None, self._stable
        slow = self._is_stiff(min(self._step, self._stable), stepper.t)
        if not switch and steps >= (_STEPS.power_iterations if slow else _STEPS.rarest_review):
            stable = self._stable_step(stepper)
            self._stable = math.inf if self._damped else stable
            switch = slow and self._step > stable / 3
        if switch:
            self._switch(Radau(self.system, stepper.t, stepper.y))

    def _switch(self, stepper: Exponential | Radau) -> None:
        self._charge()
        self.stepper, self._stable, self._counted, self._steps = stepper, math.inf, 0.0, 0
        self._review_at = 4 * self._review_at

    def _is_stiff(self, step: float, t: float) -> bool:
        """Whether explicit steps of this size would be too many."""
        problem, layout, control = self.rates.problem, self.rates.layout, self.control
        limit = _STEPS.explicit[layout.rank - 1]
        if problem.wavelike and any(layout.plan.cells):
            limit = _STEPS.explicit_for_waves
        elif layout.rank > 1 and not problem.damped:
            limit *= 10  # Radau, with little help from its preconditioner.
        # A step for each frame is needed in any case.
        return (control.span[1] - t) * (1 / step - 1 / control.spacing) > limit

    def _stable_step(self, stepper: Exponential) -> float:
        """From the spectral radius of the explicit part's Jacobian, by power iteration."""
        t, y, nudge = stepper.t, stepper.y, 1e-6 * self._sizes
        stepper.evaluations += _STEPS.power_iterations
        rate = self.system.at(t, y).derivative(stepper.rest)
        vector = np.random.default_rng(0).standard_normal(y.shape[-1])
        growth = []
        for _ in range(_STEPS.power_iterations):
            vector = (self.system.at(t, y + nudge * vector).derivative(stepper.rest) - rate) / nudge
            vector[~np.isfinite(vector)] = 0.0
            growth.append(rms(vector)[..., None])
            vector /= np.where(growth[-1] > 0, growth[-1], 1.0)
        radius = math.sqrt((growth[-1] * growth[-2]).max())
        return _STEPS.stable / radius if 0 < radius < math.inf else math.inf


def _order(leaf: object) -> float:
    if isinstance(leaf, Fractional):
        return leaf.order + leaf.operand.space_order
    return leaf.space_order if isinstance(leaf, Jet) else 0
