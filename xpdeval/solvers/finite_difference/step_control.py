"""Step control and method switching, for a batch on one mesh."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from xpdeval.numerics.mesh import spreads
from xpdeval.solvers.blow_up import BlowUpDetector
from xpdeval.solvers.budget import WorkBudget
from xpdeval.solvers.derivatives import operators_in, order_of
from xpdeval.solvers.finite_difference.exponential import ModalETD
from xpdeval.solvers.finite_difference.jacobian import Tally
from xpdeval.solvers.finite_difference.modes import Modes, constant_terms, without
from xpdeval.solvers.finite_difference.monitor import Monitor, Stop, rms
from xpdeval.solvers.finite_difference.radau import Radau
from xpdeval.solvers.finite_difference.rates import Instant, ODESystem
from xpdeval.solvers.outcome import StopReason
from xpdeval.solvers.scales import ErrorScales, without_zeros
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
    # The integrator is reviewed after this many steps, and then after twice as many each time.
    first_review: int = 2
    rarest_review: int = 128
    # An ill-posed law gets this many explicit steps to show its growth, which Radau would damp.
    to_grow: int = 64
    # The tolerance of Newton's iteration in a fixed step.
    fixed_tolerance: float = 1e-9
    # An evaluation with more unknowns or terms than these counts for more in the budget.
    plain_unknowns: int = 10_000
    plain_terms: int = 4
    loosest_timing: float = 3e-3
    values_in_a_leap: int = 2**17
    rounding: float = 1e-12


_STEPS = _Steps()


@dataclass(frozen=True, eq=False)
class MeshState:
    """A batch at one time, with its next step, its `first` peaks, and whether it needs Radau."""

    t: float
    y: np.ndarray
    baselines: Mapping[str, np.ndarray]
    scales: ErrorScales
    first: np.ndarray
    step: float = math.inf
    implicit: bool = False

    def of(self, members: np.ndarray) -> MeshState:
        baselines = {n: b[:, members] if b.shape[1] > 1 else b for n, b in self.baselines.items()}
        sizes = self.scales.selected(members), self.first[members]
        return MeshState(self.t, self.y[:, members], baselines, *sizes, implicit=self.implicit)


def first_sizes(now: Instant, later: Instant, duration: float) -> tuple[ErrorScales, np.ndarray]:
    """A variable that starts at zero goes by its walls `later` on, or else by its rate."""
    rates, members, forcing = now.rates, now.y.shape[1], now.system.forcing
    impulses = {memory.owner: memory.impulse for memory in rates.memories.values()}
    walls = {name: later.nodal(name)[0, :, 0].reshape(members, -1) for name in rates.fields}
    for slot in (s for slots in rates.layout.slots.values() for s in slots if s.weak):
        value = rates.layout.wall_value(slot, later.t, 0, forcing)[0, :, 0]
        value = np.broadcast_to(value.reshape(len(value), -1), (members, value[0].size))
        walls[slot.field] = np.hstack([walls[slot.field], value * (not slot.constraint.order)])
    sizes: dict[str, np.ndarray] = {}
    for name, (field, order) in rates.problem.origins.items():
        size = spreads(now.y[0, :, 0, rates.parts[name]]) / impulses.get(name, 1.0)
        size, seen = np.where(size > 0, size, rms(walls[name])), forcing.size(name)
        # What is zero but for rounding, beside the data that drives it, is not worth resolving.
        sizes[name] = np.where(size < _STEPS.rounding * seen, seen, size)
        sizes[name] = np.maximum(sizes[name], sizes[field] / duration**order)
    found, drift = np.array(list(sizes.values())), np.zeros((1, members))
    if not found.any(axis=0).all() and not rates.memories:
        drift = duration * rms(later.derivative()[:, :, 0])
    found = without_zeros(found, without_zeros(drift, 1.0))
    first = np.max([*found, *(np.abs(values).max(axis=1) for values in walls.values())], axis=0)
    return ErrorScales(found, found), first


@dataclass(frozen=True)
class StepSettings:
    """How a run over `span` steps. Its frames are about `spacing` apart."""

    span: tuple[float, float]
    tolerance: float
    spacing: float
    stopwatch: Stopwatch
    longest: float
    fixed: bool
    ill_posed: bool


class StepController:
    """Steps from `state` and never past `end`, and reads off the states at increasing times."""

    def __init__(
        self,
        system: ODESystem,
        state: MeshState,
        end: float,
        control: StepSettings,
        work: WorkBudget,
    ) -> None:
        self.system, self.rates, self.end = system, system.rates, end
        self.control, self._work, self._step = control, work, state.step
        rates, problem = self.rates, self.rates.problem
        size = rates.unknowns + (rates.size - rates.unknowns) / 8
        terms = max(len(rate.terms) for rate in problem.system.rates)
        self._weight = max(1.0, size / _STEPS.plain_unknowns) * max(1.0, terms / _STEPS.plain_terms)
        self.scales, self._tally = state.scales, Tally()
        self._measure(state.y)
        plain = rates.layout.dtype is float and not (rates.memories or problem.masses)
        foresees = plain and not (control.fixed or control.ill_posed)
        laws = problem.system.rates if foresees else ()
        detector = BlowUpDetector(state.first, control.ill_posed, laws)
        timing = min(control.tolerance, _STEPS.loosest_timing)
        self._monitor = Monitor(system.at(state.t, state.y), detector, control.span, work, timing)
        self._steps, self._review_at, self._stable = 0, _STEPS.first_review, math.inf
        self.integrator = self._chosen(state)
        self._crossings = system.crossings

    @property
    def state(self) -> MeshState:
        own, sizes = self.integrator, (self.scales, self._monitor.detector.first)
        return MeshState(own.t, own.y, self.system.baselines, *sizes, self._step, own.dense)

    def _measure(self, y: np.ndarray) -> None:
        """Update the scales, and spread them over the unknowns."""
        rates, own, before = self.rates, y[0, :, 0], self.scales
        variation = np.array([spreads(own[:, rates.parts[name]]) for name in rates.fields])
        if any(memory.impulse != 1 for memory in rates.memories.values()):
            # The height of an impulse says nothing of the solution that follows it.
            sizes = np.fmax(variation, before.after(0 * variation).sizes)
        else:
            self.scales = before.after(variation)
            sizes = self.scales.sizes
        found = dict(zip(rates.fields, sizes, strict=True))
        for name, memory in rates.memories.items():
            copies = own[:, rates.parts[name]].reshape(len(own), len(memory.kernel.rates), -1)
            found[name] = np.maximum(found[memory.owner], rms(copies[:, -1]))
        counts = [part.stop - part.start for part in rates.parts.values()]
        self._sizes = np.transpose(list(found.values())).repeat(counts, axis=1)[:, None]

    def to(self, times: np.ndarray) -> tuple[np.ndarray, Stop | None]:
        """The states at `times`, or at those before some members had to stop."""
        states, done, stop = [self.integrator.y[:0]], 0, None
        while done < len(times):
            integrator = self.integrator
            self.control.stopwatch.check()
            if reached := int(times[done:].searchsorted(integrator.t, "right")):
                states.append(integrator.at(times[done : done + reached]))
            elif stop is not None:
                break
            elif isinstance(integrator, ModalETD) and integrator.exact:
                found, stop = self._leap(integrator, times[done:])
                states.append(found)
                reached = len(found)
            else:
                stop = self._attempt(float(times[done]))
            done += reached
        return np.concatenate(states), stop

    def _leap(self, integrator: ModalETD, times: np.ndarray) -> tuple[np.ndarray, Stop | None]:
        frames, before = self.system.forcing.times, (integrator.t, integrator.y)
        stops = np.union1d(times, frames[(frames > integrator.t) & (frames < times[-1])])
        stops = stops[: max(1, _STEPS.values_in_a_leap // integrator.y.size)]
        states = integrator.leap(stops)
        self._charge()
        lost = self._monitor.overflowed(states)
        count = int(lost.any(axis=1).argmax()) if lost.any() else len(stops)
        wanted = states[:count][np.isin(stops[:count], times)]
        if count == len(stops):
            self._measure(integrator.y)
            return wanted, None
        integrator.t, integrator.y = (
            (stops[count - 1], states[count - 1, None]) if count else before
        )
        return wanted, Stop(StopReason.BLOW_UP, integrator.t, lost[count])

    def _attempt(self, due: float) -> Stop | None:
        """Try one step towards the time at which the next state is `due`."""
        integrator, control, t = self.integrator, self.control, self.integrator.t
        # The first step ends by the first frame, since it may leap over a stiff transient.
        free = integrator.dense and self._steps and not control.fixed
        target, h = self.end if free else due, min(self._step, self._stable, control.longest)
        if not integrator.dense:
            frames = self.system.forcing.times
            after = frames.searchsorted(t + 1e-9 * (target - t), "right")
            target = min([target, *frames[after : after + 1].tolist()])
            h = min(h, _STEPS.courant_number / (self._crossings or 1e-300))
        h = control.longest if control.fixed else h
        # Equal steps up to the target, so that their weights and factors serve again.
        count = max(1, math.ceil((target - t) / h - 1e-3))
        h = (target - t) / count if count < 4 or not free else h
        tolerance = integrator.tolerance_share * control.tolerance
        tolerance = _STEPS.fixed_tolerance if control.fixed else tolerance
        errors = rms(integrator.attempt(h, tolerance * self._sizes)).max(axis=(0, 2))
        worst = errors.max()
        factor = min(0.9 * max(worst, 1e-10) ** -0.25, 5.0) if worst < math.inf else 0.3
        self._charge()
        if worst <= 1 or (control.fixed and worst < math.inf):
            integrator.accept()
            self._crossings = self.system.crossings
            integrator.t = target if count == 1 else integrator.t
            self._step = h if integrator.dense and 0.95 < factor < 1.4 else h * factor
            self._steps += 1
            self._measure(integrator.y)
            if stop := self._monitor.after_step(integrator.t, integrator.y, due):
                return stop
            if self._steps >= self._review_at:
                self._review()
        elif control.fixed:
            return self._monitor.collapse(t, errors)
        else:
            self._step = h * max(min(factor, 0.8), 0.1)
        return self._monitor.after_attempt(integrator.t, integrator.y, self._step, errors)

    def _charge(self) -> None:
        self._work.charge(self._tally.evaluations, self._weight)
        self._tally.evaluations = 0.0

    def _chosen(self, state: MeshState) -> ModalETD | Radau:
        rates, control = self.rates, self.control
        implicit = partial(Radau, self.system, state.t, state.y, self._tally)
        terms = {} if rates.problem.masses else constant_terms(rates)
        linear = not rates.conservative and not any(s.terms for s in without(rates, terms).values())
        # On a line a step of Radau costs under three exponential ones, and may span frames.
        banded = rates.layout.rank == 1 and rates.problem.damped and not rates.transport
        if control.fixed or rates.memories or state.implicit:
            return implicit()
        if banded and not (linear or control.ill_posed):
            return implicit()
        key = "modes", control.tolerance
        if key not in rates.kept:
            rates.kept[key] = Modes(rates, terms, control.tolerance / 100)
        integrator = ModalETD(self.system, rates.kept[key], state.t, state.y, self._tally)
        order = max(map(order_of, operators_in(*integrator.nonlinear.values())), default=0)
        self._never_stiff = integrator.linear or bool(rates.transport and rates.transport.inviscid)
        # Derivatives of a lower order than those among the modes are damped by them.
        self._damped = (
            rates.problem.damped and order < integrator.modes.order and not rates.conservative
        )
        if not (self._never_stiff or self._damped):
            stable = self._stable_step(integrator)
            if self._is_stiff(stable, state.t) and not control.ill_posed:
                return implicit()
            self._stable = stable
        return integrator

    def _review(self) -> None:
        """Method switching: go over to Radau where stability holds explicit steps back."""
        integrator, steps = self.integrator, self._steps
        self._review_at = steps + min(steps, _STEPS.rarest_review)
        if not isinstance(integrator, ModalETD) or self._never_stiff:
            return
        if self.control.ill_posed and steps < _STEPS.to_grow:
            return
        slow = self._is_stiff(min(self._step, self._stable), integrator.t)
        if steps >= (_STEPS.power_iterations if slow else _STEPS.rarest_review):
            stable = self._stable_step(integrator)
            self._stable = math.inf if self._damped else stable
            if slow and self._step > stable / 3:
                self.integrator = Radau(self.system, integrator.t, integrator.y, self._tally)
                self._stable, self._steps = math.inf, 0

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

    def _stable_step(self, integrator: ModalETD) -> float:
        """From the spectral radius of the explicit part's Jacobian, by power iteration."""
        t, y, nudge = integrator.t, integrator.y, 1e-6 * self._sizes
        self._tally.evaluations += _STEPS.power_iterations
        rate = self.system.at(t, y).derivative(integrator.nonlinear)
        vector = np.random.default_rng(0).standard_normal(y.shape[-1])
        growth = []
        for _ in range(_STEPS.power_iterations):
            vector = (
                self.system.at(t, y + nudge * vector).derivative(integrator.nonlinear) - rate
            ) / nudge
            vector[~np.isfinite(vector)] = 0.0
            growth.append(rms(vector)[..., None])
            vector /= np.where(growth[-1] > 0, growth[-1], 1.0)
        radius = math.sqrt((growth[-1] * growth[-2]).max())
        return _STEPS.stable / radius if 0 < radius < math.inf else math.inf
