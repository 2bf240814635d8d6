"""The engine for periodic grids."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xpdeval.equation.terms import Sum, inside
from xpdeval.numerics.system import Unsolvable, first_order_system
from xpdeval.numerics.window import Window
from xpdeval.solvers.derivatives import operators_in, order_of
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.outcome import Frames, Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.batch import SpectralBatch
from xpdeval.solvers.spectral.given import GivenSpectra
from xpdeval.solvers.spectral.launch import Job, first_batch, tail_tolerance
from xpdeval.solvers.spectral.problem import SpectralSystem
from xpdeval.solvers.spectral.projection import projected
from xpdeval.solvers.spectral.splitting import split
from xpdeval.solvers.spectral.stiffness import divides_by_zero
from xpdeval.solvers.spectral.supervisor import Supervisor, groups
from xpdeval.solvers.spectral.transforms import analyse, synthesise, synthesise_into
from xpdeval.solvers.stopwatch import Stopwatch

_SINGULAR_BUDGET_SHARE = 50


class SpectralEngine:
    """An `Engine` on a grid that is periodic and even."""

    def __init__(
        self,
        ivp: IVP,
        solver: Solver,
        stopwatch: Stopwatch,
        *,
        companion: bool,
        ill_posed: bool = False,
    ):
        laws, grid, (t0, horizon), forcing = ivp.equation.laws, ivp.grid, ivp.span, ivp.forcing
        system, self._stopwatch = first_order_system(laws), stopwatch
        starts = [ivp.start, ivp.companion_start][: 1 + companion]
        self._start = np.array([np.concatenate([s[v] for s in starts]) for v in system.variables])
        given = [
            v for name, v in (forcing.values if forcing else {}).items() if name in system.given
        ]
        splitting, laws_real = split(system), all(map(_is_real, (*system.rates, *system.masses)))
        real = laws_real and not any(map(np.iscomplexobj, [self._start, *given]))
        self._start = self._start.astype(float if real else complex, copy=False)
        if laws_real and not real and not given:
            # What an inverse FFT made is complex by rounding alone, which would double the work.
            own = self._start[:, : ivp.members]
            stray = np.sqrt(np.mean(own.imag**2, axis=grid.array_axes))
            slight = tail_tolerance(solver) * own.real.std(axis=grid.array_axes)
            real = bool((stray <= (slight if splitting.fluxes else 0)).all())
        data, members = Basis.of(grid, real=real), np.arange(ivp.members)
        spectra, band = GivenSpectra(system.given, data, t0, len(starts)), (0,) * len(grid.shape)
        self._problem = SpectralSystem(splitting, data, band, members, len(starts), t0, spectra)
        if np.abs(self._problem.masses).min() < 1e-12:
            raise Unsolvable(
                "The mixed derivatives cancel the time derivative at one of this grid's "
                "wavelengths, so the equation does not say how that wave evolves."
            )
        if self._problem.projector is not None:
            start = self._start.real if real else self._start
            kept = projected(self._problem.projector, analyse(data, start))
            self._start = synthesise(data, kept, grid.shape)
        if forcing is not None:
            self._problem.given.load(forcing)
        self._job = Job(solver, grid.shape, data, horizon - t0, math.nan, ill_posed)
        self._supervisor = Supervisor(laws, grid, t0, members if ivp.teams is None else ivp.teams)
        self._batches: list[SpectralBatch] | None = None
        self._reached, self.evaluations = 0.0, 0

    @property
    def outcomes(self) -> Sequence[Outcome]:
        return self._supervisor.outcomes(self._problem.t0 + self._reached)

    def advance(self, times: np.ndarray, forcing: Window | None = None) -> Frames:
        problem, system = self._problem, self._problem.splitting.system
        elapsed = (np.asarray(times, dtype=float) - problem.t0).tolist()
        if forcing is not None or times[-1] > problem.t0:
            problem.given.load(forcing)
        shape = (len(system.fields), problem.rows, len(elapsed), *self._job.shape)
        values = np.empty(shape, self._start.dtype)
        done = sum(time <= 0 for time in elapsed)
        if done:
            values[:, :, :done] = self._start[: len(system.fields), :, None]
        if done < len(elapsed):
            with np.errstate(all="ignore"):
                self._march(elapsed, done, values)
        count = len(problem.members)
        own = dict(zip(system.fields, values[:, :count], strict=True))
        companion = dict(zip(system.fields, values[:, count:], strict=True))
        return Frames(own, companion if problem.copies > 1 else None)

    def _march(self, times: list[float], first: int, values: np.ndarray) -> None:
        if self._batches is None:
            self._batches = self._launch(times[first:])
        limit = max(self._job.horizon, times[-1])
        if self._problem.splitting.system.given:
            limit = max(times[-1], min(limit, self._problem.given.times[-1]))
        filled = np.full(self._problem.rows, first)
        waiting, self._batches = [(batch, first) for batch in self._batches], []
        while waiting:
            self._stopwatch.check()
            batch, done = waiting.pop()
            if done == len(times):
                self._batches.append(batch)
                continue
            stacks, halt = batch.run(times[done:], limit)
            self.evaluations = max(self.evaluations, batch.integrator.evaluations)
            if stacks:
                states = np.concatenate(stacks)
                rows = self._problem.rows_of(batch.problem.members)
                frames = values[:, :, done : done + len(states)]
                synthesise_into(frames, rows, batch.problem.basis, states)
                filled[rows] = done = done + len(states)
            following = [batch]
            if halt is not None:
                halt = batch.foreseen(times[done]) or halt
                following = self._supervisor.respond(self._job, batch, halt)
            waiting += [(successor, done) for successor in following]
        for row in np.flatnonzero(filled < len(times)):
            values[:, row, filled[row] :] = np.nan
        self._reached = times[-1]

    def _launch(self, times: list[float]) -> list[SpectralBatch]:
        problem = self._problem
        spacings = np.diff(np.unique([0.0, *times]))
        # The whole span tells an even spacing to more digits than any one interval does.
        even = np.ptp(spacings) < 1e-3 * spacings[0]
        spacing = float(spacings.mean() if even else np.median(spacings))
        self._job = replace(self._job, spacing=spacing, horizon=max(self._job.horizon, times[-1]))
        start = self._start
        if problem.basis.real and np.iscomplexobj(start):
            # Companions take up what is left out, so that it shows in their distance.
            start = start.real.copy()
            start[:, len(problem.members) :] += self._start.imag[:, len(problem.members) :]
        state = analyse(problem.basis, start)
        if any(order_of(op) for op in operators_in(*problem.splitting.system.rates)):
            # What a start holds in its last modes is a measure of what its grid has missed.
            inner = tuple((n - 2) // 2 for n in self._job.shape)
            state[:, len(problem.members) :] *= ~problem.basis.beyond(inner)
        if divides_by_zero(problem, state):
            # Unless it cancels, as in sin(u)/u, no amount of work gets past that.
            allowed = max(1, self._job.solver.max_evaluations // _SINGULAR_BUDGET_SHARE)
            solver = replace(self._job.solver, max_evaluations=allowed)
            self._job = replace(self._job, solver=solver)
        whole = first_batch(self._job, problem, state)
        return groups(whole, problem.members)


def _is_real(expression: Sum) -> bool:
    bodies = [expression, *filter(None, map(inside, expression.walk()))]
    return not any(value.imag for body in bodies for _, value in body.terms)
