"""One run through time on one mesh, by whichever of SciPy's integrators suits it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse
from scipy.integrate import BDF, DOP853, RK45, Radau

from xpdeval.numerics.walled.jacobian import Jacobian, Solve
from xpdeval.numerics.walled.layout import Source
from xpdeval.numerics.walled.mesh import rms, spread, unresolved_part
from xpdeval.numerics.walled.rates import Instant, Rates, State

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
        while self._solver.t < t:
            self._step()
        if self._solver.t == t:
            y = self._solver.y
        else:
            self._dense = self._dense or self._solver.dense_output()
            y = self._dense(t)
        self.state = State(t, y, self.state.baselines, self._solver.h_abs, self.peaks)
        return self.state

    def size(self, field: str, values: np.ndarray) -> float:
        """What a field's errors are judged against; one that has left the box is not tiny."""
        peak = 0.0 if self.peaks is None else self.peaks[list(self.rates.fields).index(field)]
        return max(spread(values), 0.03 * peak) or 1.0

    def roughness(self, t: float, y: np.ndarray) -> np.ndarray:
        """For each axis, the share of the fields that the mesh does not resolve."""
        instant, layout = self.instant(t, y), self.rates.layout
        shares = np.zeros(len(layout.mesh.axes))
        for field in layout.lines:
            nodal = layout.to_nodes(field, instant.slots(field))
            for position, axis in enumerate(layout.mesh.axes):
                if layout.plan.cells[position]:
                    share = rms(unresolved_part(nodal, axis, position)) / self.size(field, nodal)
                    shares[position] = max(shares[position], share)
        return shares

    def _step(self) -> None:
        solver = self._solver
        self._steps += 1
        if type(solver) in _STABLE_STEPS and self._steps % _STEPS_BETWEEN_CHECKS == 0:
            radius = self._jacobian(solver.t, solver.y).radius
            solver.max_step = self._longest(type(solver), radius)
            if radius * solver.h_abs > 2 and self._is_stiff(radius, self.pace.horizon - solver.t):
                self._begin(replace(self.state, t=solver.t, y=solver.y, step=None), solver.t_bound)
                solver = self._solver
        solver.step()
        self._dense = None
        size = float(np.abs(solver.y[: self.rates.unknowns]).max())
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
        collapsed = solver.h_abs < _COLLAPSED_STEP * elapsed * (1e4 if growth > 1e6 else 1)
        if solver.status == "failed" or (collapsed and solver.status == "running"):
            raise Stopped(runaway if growth > 30 else "stall", solver.t)
        solver.atol = self._tolerances(solver.y) * _MARGINS.get(type(solver), 1.0)

    def _begin(self, state: State, end: float) -> None:
        pace = self.pace
        if not np.isfinite(self._rate(state.t, state.y)).all():
            raise Stopped("stall", state.t)
        if self.peaks is None:
            self.peaks = self._likely_sizes(state, end)
        self._first_size = float(self.peaks[-1])
        step = pace.longest if pace.fixed else state.step
        options = {
            "rtol": max(pace.tolerance / 100, 1e-13),
            "atol": self._tolerances(state.y),
            "max_step": pace.longest,
            "first_step": step and min(step, end - state.t),
        }
        jacobian = self._jacobian(state.t, state.y)
        implicit = pace.fixed or bool(self.rates.memories)
        if not implicit and not self._is_stiff(jacobian.radius, pace.horizon - pace.begin):
            # DOP853 is stable along the imaginary axis, where RK45 hardly is.
            explicit = RK45 if self._damped else DOP853
            options["max_step"] = self._longest(explicit, jacobian.radius)
            self._solver = explicit(self._rate, state.t, state.y, end, **options)
            return
        # BDF needs a third of Radau's linear algebra, but is unstable for undamped waves.
        method = (
            BDF if self._damped and len(self.rates.layout.mesh.axes) > 1 and not implicit else Radau
        )
        nothing = sparse.csc_matrix((len(state.y), len(state.y)))
        solver = method(self._rate, state.t, state.y, end, jac=lambda t, y: nothing, **options)
        # SciPy has no option for the linear solver, so the matrices it combines are stood in for.
        solver.I, solver.J = 1.0, _Pencil(jacobian)
        solver.jac = lambda t, y, f=None: _Pencil(self._jacobian(t, y))
        solver.lu, solver.solve_lu = _Pencil.factorised, lambda solve, b: solve(b)
        solver.newton_tol = 1e-11 if pace.fixed else 0.01
        self._solver = solver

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
        """The error allowed in each unknown, by the present size of its variable."""
        assert self.peaks is not None
        rates = self.rates
        values: np.ndarray = y.view(rates.layout.dtype)
        sizes = np.array([spread(values[rates.parts[name]]) for name in rates.fields])
        if not any(memory.impulse != 1 for memory in rates.memories.values()):
            self.peaks = np.maximum(self.peaks, np.append(sizes, 0.0))
        sizes = np.maximum(sizes, _FAINTEST * self.peaks[:-1])
        allowed = np.empty(rates.size)
        for name, size in zip(rates.fields, sizes, strict=True):
            allowed[rates.parts[name]] = size
        for name, memory in rates.memories.items():
            copies = values[rates.parts[name]].reshape(len(memory.kernel.rates), -1)
            own = allowed[rates.parts[memory.owner].start]
            allowed[rates.parts[name]] = max(own, rms(copies[-1]))
        allowed *= 1e3 if self.pace.fixed else self.pace.tolerance
        return allowed.repeat(len(y) // rates.size)

    def _likely_sizes(self, state: State, end: float) -> np.ndarray:
        """A size for each variable even if it starts at zero, and last the largest value."""
        now, duration = self.instant(state.t, state.y), self.pace.horizon - self.pace.begin
        later = self.instant(state.t + 0.618 * (end - state.t), state.y)
        impulses = {memory.owner: memory.impulse for memory in self.rates.memories.values()}
        sizes = {}
        for name, (field, order) in self.rates.problem.origins.items():
            slots = later.slots(name)
            sizes[name] = spread(now.y[self.rates.parts[name]]) / impulses.get(name, 1.0)
            sizes[name] = sizes[name] or rms(self.rates.layout.to_nodes(field, slots))
            if order:
                sizes[name] = max(sizes[name], sizes[field] / duration**order)
        if not any(sizes.values()) and not self.rates.memories:
            sizes = dict.fromkeys(sizes, rms(later.derivative()) * duration)
        fallback = max(sizes.values()) or 1.0
        found = [size if 0 < size < math.inf else fallback for size in sizes.values()]
        walls = (np.abs(later.slots(name)).max() for name in self.rates.fields)
        return np.array([*found, max(*walls, *found)])


@dataclass(frozen=True)
class _Pencil:
    """`shift - scale * J`, as the integrator builds it from its identity and Jacobian."""

    jacobian: Jacobian
    scale: float = 1.0
    shift: complex = 0.0

    __array_ufunc__ = None

    def __rmul__(self, scale: float) -> _Pencil:
        return _Pencil(self.jacobian, scale)

    def __rsub__(self, shift: complex) -> _Pencil:
        return _Pencil(self.jacobian, self.scale, shift)

    def factorised(self) -> Solve:
        solve = self.jacobian.solver(self.shift / self.scale)
        return solve if self.scale == 1 else lambda b: solve(b) / self.scale
