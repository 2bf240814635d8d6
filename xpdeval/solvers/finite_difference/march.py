"""One run through time on one mesh, by whichever of SciPy's integrators suits it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.integrate import BDF, DOP853, RK45, Radau

from xpdeval.numerics.mesh import rms, spread, unresolved_part
from xpdeval.solvers.finite_difference.integrators import implicit, next_step, retune
from xpdeval.solvers.finite_difference.jacobian import Jacobian
from xpdeval.solvers.finite_difference.layout import Source
from xpdeval.solvers.finite_difference.rates import Instant, Rates, State

# An explicit method wins while the fastest rate times the duration stays below these.
_EXPLICIT_LIMITS = {1: 600.0, 2: 2000.0, 3: 2000.0}
_EXPLICIT_LIMIT_FOR_WAVES = 1e5
# Radau's estimate of its error is cautious; these make errors as large as they are allowed.
_MARGINS = {RK45: 0.25, DOP853: 0.25, BDF: 0.1}
# Steps stay within these multiples of the fastest time scale: at the very edge of stability the
# shortest waves would grow to the size of the tolerance.
_STABLE_STEPS = {RK45: 3.0, DOP853: 5.0}
_STEPS_BETWEEN_CHECKS = 200
# A decaying field keeps its relative accuracy down to this share of its peak.
_FAINTEST = 1e-3
_OVERFLOW = 1e60
_COLLAPSED_STEP = 1e-12
# Growth by this much is a blow-up if this share of the field is in the shortest waves.
_SUSPECT_GROWTH = 1e4
_SAWTOOTH = 0.1
_SHOCK = 3e-3
# After growth by this much, loose steps look ahead for a blow-up, which they reach far sooner.
_GROWTH_TO_SCOUT = 2.0
_SCOUTING_TOLERANCE = 1e-4
_SCOUTED_STEPS = 100
_POWER_ITERATIONS = 14


Cause = Literal["blow-up", "shock", "stall", "budget"]


class Stopped(Exception):
    """The run cannot go on."""

    def __init__(self, cause: Cause, time: float) -> None:
        super().__init__(cause, time)
        self.cause, self.time = cause, float(time)


@dataclass
class Work:
    """Evaluations of the rates so far, and all work in units of one evaluation on a small mesh."""

    allowed: float
    spent: float = 0.0
    evaluations: int = 0


@dataclass(frozen=True)
class Pace:
    """How finely a run that lasts from `begin` to `horizon` steps."""

    begin: float
    horizon: float
    tolerance: float
    longest: float = math.inf
    fixed: bool = False


class March:
    """Steps from `state` up to `end`, and reads off states at increasing times on the way."""

    def __init__(
        self, rates: Rates, state: State, end: float, pace: Pace, source: Source, work: Work
    ) -> None:
        self.rates, self.state, self.end = rates, state, end
        self.pace, self.source, self.work = pace, source, work
        self.peaks = state.peaks
        self._damped = rates.problem.damped and rates.layout.dtype is float
        self._weight = max(1.0, (rates.unknowns + (rates.size - rates.unknowns) / 8) / 10_000)
        self._solver: Any = None
        self._dense: Any = None
        self._steps = 0
        self._size_at_frame = 0.0
        self._stretch = pace.horizon - pace.begin  # The time that a method is chosen for.
        self._runaway: Cause | None = None
        self.iteration_is_slow = False

    def instant(self, t: float, y: np.ndarray) -> Instant:
        return Instant(self.rates, t, y, self.state.baselines, self.source)

    def to(self, t: float) -> State:
        """The state at `t`. Raises `Stopped` if it cannot be reached."""
        if t <= self.state.t:
            return self.state
        if self._solver is None or self._solver.t_bound < t:
            self._begin(self.state, t if self.pace.fixed else self.end)
        loose = self.pace.fixed or self.pace.tolerance >= _SCOUTING_TOLERANCE
        size, limit = 0.0, math.inf if loose else _GROWTH_TO_SCOUT * self._size_at_frame
        while self._solver.t < t:
            if size > limit:
                self._stop_if_doomed(t)
                limit = math.inf
            size = self._step()
        self._size_at_frame = max(self._size_at_frame, size)
        if self._solver.t == t:
            y = self._solver.y
        else:
            self._dense = self._dense or self._solver.dense_output()
            y = self._dense(t)
        self.state = State(t, y, self.state.baselines, next_step(self._solver), self.peaks)
        return self.state

    def loosen(self, tolerance: float) -> None:
        self.pace = replace(self.pace, tolerance=max(self.pace.tolerance, tolerance))

    @property
    def has_grown(self) -> bool:
        """Whether the solution has doubled, and while it was still smooth."""
        return self._runaway == "blow-up"

    def size(self, field: str, values: np.ndarray) -> float:
        """What a field's errors are judged against; one that has left the box is not tiny."""
        peak = 0.0 if self.peaks is None else self.peaks[list(self.rates.fields).index(field)]
        return max(spread(values), 0.03 * peak) or 1.0

    def roughness(self, t: float, y: np.ndarray) -> np.ndarray:
        """For each axis, the share of the fields that the mesh does not resolve."""
        instant, layout = self.instant(t, y), self.rates.layout
        shares = np.zeros(len(layout.mesh.axes))
        for field in layout.lines:
            nodal = instant.nodal(field)
            for position, axis in enumerate(layout.mesh.axes):
                if layout.plan.cells[position]:
                    share = rms(unresolved_part(nodal, axis, position)) / self.size(field, nodal)
                    shares[position] = max(shares[position], share)
        return shares

    def foreseen(self, t: float) -> Stopped | None:
        """What will stop the run before `t`, by loose steps that leave this run where it is."""
        state, stretch = self.state, t - self.state.t
        if self._solver is not None and self._solver.t_old is not None:
            state = replace(state, t=self._solver.t, y=self._solver.y, peaks=self.peaks)
            stretch = min(t - state.t, _SCOUTED_STEPS * next_step(self._solver))
        scout = March(self.rates, replace(state, step=None), t, self.pace, self.source, self.work)
        scout.loosen(_SCOUTING_TOLERANCE)
        # Near a blow-up the steps are short anyway, and explicit ones cost far less.
        scout._runaway, scout._stretch = self._runaway, stretch
        try:
            scout.to(t)
        except Stopped as stopped:
            return stopped
        return None

    def _stop_if_doomed(self, t: float) -> None:
        stopped, margin = self.foreseen(t), 0.02 * (t - self._solver.t)
        if stopped and stopped.cause in ("blow-up", "shock") and stopped.time < t - margin:
            raise stopped

    def _largest(self, y: np.ndarray) -> float:
        return float(np.abs(y[: self.rates.unknowns]).max())

    def _step(self) -> float:
        """Take a step, and give the largest value after it."""
        solver = self._solver
        self._steps += 1
        if type(solver) in _STABLE_STEPS and self._steps % _STEPS_BETWEEN_CHECKS == 0:
            radius = self._fastest_rate(solver.t, solver.y)
            retune(solver, max_step=self._longest(type(solver), radius))
            held_back = radius * next_step(solver) > 2
            if held_back and self._is_stiff(radius, self.pace.horizon - solver.t):
                self._stretch = self.pace.horizon - solver.t
                self._begin(replace(self.state, t=solver.t, y=solver.y, step=None), solver.t_bound)
                solver = self._solver
        solver.step()
        self._dense = None
        size = self._largest(solver.y)
        growth, elapsed = size / self._first_size, solver.t - self.pace.begin
        if growth > 2 and self._runaway is None:
            # A first-order law that is ragged before it has grown has a shock, not a blow-up.
            shock = self.rates.inflows and self.roughness(solver.t, solver.y).max() > _SHOCK
            self._runaway = "shock" if shock else "blow-up"
        runaway = self._runaway or "blow-up"
        if not size < _OVERFLOW * max(1.0, self._first_size):
            raise Stopped(runaway, solver.t)
        if growth > _SUSPECT_GROWTH and self.roughness(solver.t, solver.y).max() > _SAWTOOTH:
            raise Stopped(runaway, solver.t)
        collapsed = next_step(solver) < _COLLAPSED_STEP * elapsed * (1e4 if growth > 1e6 else 1)
        if solver.status == "failed" or (collapsed and solver.status == "running"):
            raise Stopped(runaway if growth > 30 else "stall", solver.t)
        retune(solver, atol=self._tolerances(solver.y) * _MARGINS.get(type(solver), 1.0))
        return size

    def _begin(self, state: State, end: float) -> None:
        pace = self.pace
        if not np.isfinite(self._rate(state.t, state.y)).all():
            raise Stopped("stall", state.t)
        if self.peaks is None:
            self.peaks = self._likely_sizes(state, end)
        self._first_size = float(self.peaks[-1])
        self._size_at_frame = max(self._first_size, self._largest(state.y))
        step = pace.longest if pace.fixed else state.step
        options: dict[str, Any] = {
            "rtol": max(pace.tolerance / 100, 1e-13),
            "atol": self._tolerances(state.y),
            "max_step": pace.longest,
            "first_step": step and min(step, end - state.t),
        }
        needs_radau = pace.fixed or bool(self.rates.memories)
        radius = math.inf if needs_radau else self._fastest_rate(state.t, state.y)
        if not needs_radau and not self._is_stiff(radius, self._stretch):
            # DOP853 is stable along the imaginary axis, where RK45 hardly is.
            explicit = RK45 if self._damped else DOP853
            options["max_step"] = self._longest(explicit, radius)
            self._solver = explicit(self._rate, state.t, state.y, end, **options)
            return
        # BDF needs a third of Radau's linear algebra, but is unstable for undamped waves.
        diffusing = self._damped and len(self.rates.layout.mesh.axes) > 1
        method = BDF if diffusing and not needs_radau else Radau
        options["newton_tolerance"] = 1e-11 if pace.fixed else 0.01
        span = (state.t, end)
        self._solver = implicit(method, self._rate, self._jacobian, span, state.y, **options)

    def _fastest_rate(self, t: float, y: np.ndarray) -> float:
        """About the spectral radius of the Jacobian, by power iteration on differences."""
        self.charge(_POWER_ITERATIONS)
        rate, nudge = self.instant(t, y).derivative(), 1e-6 * self._sizes(y)
        vector, growth = np.random.default_rng(0).standard_normal(len(y)), [0.0]
        for _ in range(_POWER_ITERATIONS):
            vector = (self.instant(t, y + nudge * vector).derivative() - rate) / nudge
            vector[~np.isfinite(vector)] = 0.0
            growth.append(rms(vector))
            if not 0 < growth[-1] < math.inf:
                return growth[-1]
            vector /= growth[-1]
        return math.sqrt(growth[-1] * growth[-2])

    def _longest(self, method: type, radius: float) -> float:
        stable = _STABLE_STEPS[method] / radius if 0 < radius < math.inf else math.inf
        return min(self.pace.longest, stable)

    def _is_stiff(self, radius: float, duration: float) -> bool:
        limit = _EXPLICIT_LIMITS[len(self.rates.layout.mesh.axes)]
        if len(self.rates.layout.mesh.axes) > 1 and not self._damped:
            limit *= 10  # Radau, with no preconditioner to help it.
        if self.rates.problem.wavelike:
            limit = _EXPLICIT_LIMIT_FOR_WAVES
        # Where steps are kept short anyway, an explicit method can afford that much more.
        return radius * duration > limit + 6 * duration / self.pace.longest

    def _rate(self, t: float, y: np.ndarray) -> np.ndarray:
        self.work.evaluations += 1
        self.charge(1.0)
        return self.instant(t, y).derivative()

    def _jacobian(self, t: float, y: np.ndarray) -> Jacobian:
        self.charge(10.0)
        return Jacobian(self.instant(t, y), self)

    def charge(self, evaluations: float) -> None:
        self.work.spent += evaluations * self._weight
        if self.work.spent > self.work.allowed:
            raise Stopped("budget", self.state.t if self._solver is None else self._solver.t)

    def _tolerances(self, y: np.ndarray) -> np.ndarray:
        """The error allowed in each unknown."""
        return self._sizes(y) * (1e3 if self.pace.fixed else self.pace.tolerance)

    def _sizes(self, y: np.ndarray) -> np.ndarray:
        """For each unknown, the present size of its variable."""
        assert self.peaks is not None
        rates = self.rates
        values: np.ndarray = y.view(rates.layout.dtype)
        found, peaks = np.empty(rates.size), self.peaks.tolist()
        impulse = any(memory.impulse != 1 for memory in rates.memories.values())
        for index, name in enumerate(rates.fields):
            size = spread(values[rates.parts[name]])
            peaks[index] = peaks[index] if impulse else max(peaks[index], size)
            found[rates.parts[name]] = max(size, _FAINTEST * peaks[index])
        self.peaks = np.array(peaks)
        for name, memory in rates.memories.items():
            copies = values[rates.parts[name]].reshape(len(memory.kernel.rates), -1)
            own = found[rates.parts[memory.owner].start]
            found[rates.parts[name]] = max(own, rms(copies[-1]))
        return found if len(y) == rates.size else found.repeat(2)

    def _likely_sizes(self, state: State, end: float) -> np.ndarray:
        """A size for each variable even if it starts at zero, and last the largest value."""
        now, duration = self.instant(state.t, state.y), self.pace.horizon - self.pace.begin
        later = self.instant(state.t + 0.618 * (end - state.t), state.y)
        impulses = {memory.owner: memory.impulse for memory in self.rates.memories.values()}
        sizes = {}
        for name, (field, order) in self.rates.problem.origins.items():
            sizes[name] = spread(now.y[self.rates.parts[name]]) / impulses.get(name, 1.0)
            sizes[name] = sizes[name] or rms(later.nodal(name))
            if order:
                sizes[name] = max(sizes[name], sizes[field] / duration**order)
        if not any(sizes.values()) and not self.rates.memories:
            sizes = dict.fromkeys(sizes, rms(later.derivative()) * duration)
        fallback = max(sizes.values()) or 1.0
        found = [size if 0 < size < math.inf else fallback for size in sizes.values()]
        walls = (np.abs(later.slots(name)).max() for name in self.rates.fields)
        return np.array([*found, max(*walls, *found)])
