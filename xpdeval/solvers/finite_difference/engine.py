"""The engine for whatever Fourier modes cannot take: walls, uneven points, shocks, memory."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window
from xpdeval.solvers.budget import WorkBudget, frame_allowance
from xpdeval.solvers.finite_difference.batch import Mark, MeshBatch, Output
from xpdeval.solvers.finite_difference.boundary_data import Forcing
from xpdeval.solvers.finite_difference.closure import has_complex_values
from xpdeval.solvers.finite_difference.fronts import LOW, fronts, is_stuck
from xpdeval.solvers.finite_difference.problem import PreparedEquation
from xpdeval.solvers.finite_difference.scheme import Discretisation
from xpdeval.solvers.ivp import IVP, is_driven
from xpdeval.solvers.outcome import Frames, Outcome, StopReason
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.stopwatch import Stopwatch

_IMPULSE_NOTE = (
    "a Riemann-Liouville law has no bounded solution from a non-zero start, so the start was taken "
    "as the initial value of the fractional integral; caputo(...) starts from the field itself"
)
_FRONT_NOTE = (
    "a front borders on zero, so the error exceeds rtol and values below zero count as noise"
)
# Large data may take longer than small data.
_PLAIN_POINTS = 10_000


class FiniteDifferenceEngine:
    """An `Engine` of eighth-order differences. Members that are alike advance as one batch."""

    def __init__(
        self,
        ivp: IVP,
        solver: Solver,
        stopwatch: Stopwatch,
        *,
        companion: bool,
        ill_posed: bool = False,
    ) -> None:
        (t0, horizon), equation, grid = ivp.span, ivp.equation, ivp.grid
        span = float(t0), float(horizon if horizon > t0 else t0 + 1.0)
        problem = PreparedEquation.of(equation.laws, span[1] - span[0], solver.rtol)
        names = problem.system.variables
        with np.errstate(all="ignore"):
            is_complex = equation.is_complex or has_complex_values(ivp.boundary, grid.names)
        is_complex |= any(map(np.iscomplexobj, ivp.first_states().values()))
        # Without a companion, a second copy is still needed to tell when to refine, or of a shock.
        copies = [ivp.start, ivp.companion_start if companion else ivp.start]
        copies = copies[: 1 + (companion or not solver.fixed_resolution or problem.steepens)]
        starts = {
            name: np.stack(
                [each[name] for each in copies], axis=1, dtype=complex if is_complex else float
            )
            for name in names
        }
        self._window, self._driven = ivp.forcing, is_driven(equation, ivp.boundary)
        stepped = ivp.stepped if (layered := bool(problem.layers(ivp.stepped))) else frozenset()
        if layered and ivp.boundary.region:
            raise Unsolvable("A flux across a step is not solved round masked cells.")
        found = [() if is_complex or layered else own for own in fronts(problem.system, ivp, LOW)]
        # The first window would otherwise travel with every pickle.
        ivp = replace(
            ivp, forcing=None, start={n: v[:, 0] for n, v in starts.items()}, perturbed=None
        )
        self._scheme = Discretisation(
            ivp, span, solver, stopwatch, starts, ill_posed, found, stepped
        )
        self._companion, self._reached = companion, span[0]
        self._batches: list[MeshBatch] | None = None
        self.evaluations = 0
        self._last = {
            name: start.swapaxes(0, 1)[: 1 + companion, :, None] for name, start in starts.items()
        }
        self.outcomes = [_first_outcome(self._scheme, member) for member in range(ivp.members)]

    def advance(self, times: np.ndarray, forcing: Window | None = None) -> Frames:
        scheme, times = self._scheme, np.asarray(times, float)
        if len(times) and (times[0] < self._reached or (np.diff(times) < 0).any()):
            raise ValueError(f"The times must increase from {self._reached:g}, the last reached.")
        self._window = (forcing or self._window) if self._driven else None
        values = {}
        for name in scheme.problem.system.fields:
            last = self._last[name]
            values[name] = np.full(
                (*last.shape[:2], len(times), *last.shape[3:]), np.nan, last.dtype
            )
            values[name][:, :, times <= self._reached] = last
        if len(times) and times[-1] > self._reached:
            self.outcomes = list(self.outcomes)
            output = Output(times, values, self.outcomes)
            with np.errstate(all="ignore"):
                batches = self._first_batches(times) if self._batches is None else self._batches
                self._batches = [left for b in batches for left in b.advance(output, self._window)]
            self.evaluations = math.ceil(max([self.evaluations, *output.evaluations]))
            self._reached = float(times[-1])
            self._last = {name: frames[:, :, -1:].copy() for name, frames in values.items()}
        own = {name: frames[0] for name, frames in values.items()}
        return Frames(
            own, {n: frames[1] for n, frames in values.items()} if self._companion else None
        )

    def _first_batches(self, times: np.ndarray) -> list[MeshBatch]:
        scheme, ivp, (first, last) = self._scheme, self._scheme.ivp, self._scheme.span
        # An ill-posed run owes nobody its frames.
        frames = 0 if scheme.ill_posed else len(times) * (last - first) / (times[-1] - first)
        allowed = scheme.solver.max_evaluations + frame_allowance(frames)
        allowed *= max(1.0, ivp.grid.size / _PLAIN_POINTS) ** 0.5
        plans = scheme.first_plans(Forcing(self._window, ivp.grid, ivp.boundary))
        trusts_gap = scheme.noise < scheme.tolerance
        return [
            MeshBatch(scheme, own, plan, Mark(plan), WorkBudget(allowed), trusts_gap)
            for plan, own in plans
        ]


def _first_outcome(scheme: Discretisation, member: int) -> Outcome:
    problem, followed = scheme.problem, {front.field for front in scheme.fronts[member]}
    start = {name: values[member, 0] for name, values in scheme.starts.items()}
    for name in problem.system.fields:
        if name not in followed and is_stuck(problem, name, start[name]):
            note = (
                f"{name} has a front at zero, where its diffusion vanishes, which is not followed"
            )
            return Outcome.after(scheme.span[0], StopReason.SINGULAR, note)
    if followed and scheme.ivp.grid.fourier:
        return Outcome(note=_FRONT_NOTE)
    impulses = [memory.owner for memory in problem.memories if memory.impulse != 1]
    for name in impulses:
        field, order = problem.origins[name]
        if order and start[field].any():
            raise Unsolvable(
                f"A Riemann-Liouville law of order above 1 needs {field} to start at zero. "
                "Use caputo(...) to start from a field."
            )
    return Outcome(note=_IMPULSE_NOTE if any(start[name].any() for name in impulses) else "")
