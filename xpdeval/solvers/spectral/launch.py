"""From a solver's settings and a start to batches that are ready to step."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.solvers.accuracy import is_first_look
from xpdeval.solvers.blow_up import BlowUpDetector
from xpdeval.solvers.budget import WorkBudget, frame_allowance
from xpdeval.solvers.scales import SMALLEST, ErrorScales, without_zeros
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.spectral import resolution
from xpdeval.solvers.spectral.adams import ExponentialAdams
from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.batch import PEAK_OVER_NORM, RunPlan, SpectralBatch, variation
from xpdeval.solvers.spectral.integrator import Integrator, squared_norms
from xpdeval.solvers.spectral.problem import SpectralSystem
from xpdeval.solvers.spectral.projection import as_one_vector, components
from xpdeval.solvers.spectral.runge_kutta import ETDRungeKutta, StepDoubling
from xpdeval.solvers.spectral.stiffness import fastest_rate, with_drift, with_frozen
from xpdeval.solvers.spectral.switching import MethodSwitching

# Errors add up over steps and modes, so each gets a share of rtol.
_STEP_SHARE = 0.005
_TAIL_SHARE = 0.01
_ROUNDING = 2e-14
_LOST_TAIL = 1e-4
_LOST_TAIL_OF_FIXED_MODES = 1e-2
_LOST_TAIL_AT_THE_CAP = 0.03
_BULK_TAIL = 0.2
# About what a smooth law takes over a record of the usual length.
_AFFORDABLE = 800
_ROUGH_TOLERANCE = 1e-3
_STEPS_THROUGH_A_FORCING = 100
# Whoever fixes the step has chosen the cost, and is stopped only when it is absurd.
_FIXED_STEP_ALLOWANCE = 25


@dataclass(frozen=True)
class Job:
    """What is asked of a run. Times count from its start; `spacing` is that of its frames."""

    solver: Solver
    shape: tuple[int, ...]
    data: Basis
    horizon: float
    spacing: float
    ill_posed: bool


def tail_tolerance(solver: Solver) -> float:
    """The share of a solution that may be left out."""
    return max(_TAIL_SHARE * solver.rtol, _ROUNDING)


def first_batch(job: Job, problem: SpectralSystem, state: np.ndarray) -> SpectralBatch:
    """`problem` and `state` are on the data's own modes."""
    solver, data = job.solver, job.data
    mixed = components(problem.splitting.system)
    norms = as_one_vector(np.sqrt(squared_norms(state)), mixed)
    first = norms if norms.all() else np.where(norms > 0, norms, _drift(job, problem, state))
    first = np.maximum(without_zeros(first, 0.0), SMALLEST)
    finest = resolution.finest_cutoff(data, solver.max_refine)
    capped = finest != resolution.finest_cutoff(data) and not solver.fixed_resolution
    # Where it is the slope that jumps, the solution's own tail is smaller by the wavenumber.
    lost = _LOST_TAIL_AT_THE_CAP / (max(finest) if problem.splitting.shocks_in_slopes else 1)
    plan = RunPlan(
        data=data,
        horizon=job.horizon,
        step_tolerance=max(_STEP_SHARE * solver.rtol, _ROUNDING),
        tail_tolerance=tail_tolerance(solver),
        lost_tail=lost if capped else max(_LOST_TAIL, solver.rtol),
        finest=None if solver.fixed_resolution else finest,
        capped=capped,
        components=mixed,
        affordable=_affordable(solver, problem),
    )
    scales = ErrorScales(first, np.where(norms > 0, 0, first)).after(variation(state, data, plan))
    if plan.finest is None:
        cutoff = tuple((solver.points(n) or n) // 2 for n in job.shape)
        band = resolution.usual_band(cutoff)
    else:
        need = _first_need(job, plan, problem, state, scales)
        cutoff = tuple(map(min, need.cutoff, plan.finest))
        band = need.band_within(cutoff)
    problem = replace(problem, basis=data.with_cutoff(cutoff), band=band)
    state = problem.basis.adopt(state, data)
    if plan.finest is None:
        rough = np.sqrt(squared_norms(state * problem.tail)) / scales.sizes
        plan = replace(plan, lost_tail=max(_LOST_TAIL_OF_FIXED_MODES, 2 * np.linalg.norm(rough)))
        state[:, len(problem.members) :] *= ~problem.tail
    allowed = solver.max_evaluations * (_FIXED_STEP_ALLOWANCE if solver.dt else 1)
    integrator = _integrator(job, problem, state)
    switching = (
        MethodSwitching(job.spacing, _longest_step(job, problem))
        if isinstance(integrator, ExponentialAdams)
        else None
    )
    # A phase, or a mass, may turn the growth where no term shows it.
    plain = data.real and bool((problem.masses == 1).all())
    foresees = plain and plan.finest is not None and integrator.estimates_error
    laws = problem.splitting.system.rates if foresees else ()
    detector = BlowUpDetector(PEAK_OVER_NORM * first.max(axis=0), job.ill_posed, laws)
    return SpectralBatch(
        integrator, plan, scales, detector, _budget(job, problem, allowed), switching
    )


def rough_batch(job: Job, batch: SpectralBatch, *, ill_posed: bool) -> SpectralBatch:
    """The batch on no more than the data's modes, with viscosity enough to carry on cheaply."""
    source, time = batch.problem.basis, batch.integrator.time
    cutoff = tuple(map(min, source.cutoff, job.data.cutoff))
    if batch.plan.capped:
        weights = (_BULK_TAIL * batch.scales.sizes) ** -2.0
        power = resolution.weighted_power(batch.integrator.state, weights)
        cutoff = tuple(map(min, cutoff, resolution.bulk_cutoff(source, power)))
    basis, band = source.with_cutoff(cutoff), resolution.usual_band(cutoff)
    problem = replace(batch.problem, basis=basis, band=band, frozen={})
    state = problem.adopt(batch.integrator.state, source)
    if not ill_posed:
        problem = replace(problem, damping=fastest_rate(problem, state, time))
    plan = replace(batch.plan, step_tolerance=_ROUGH_TOLERANCE, finest=None, capped=False)
    integrator, detector = (
        _adams(job, problem, state, time),
        BlowUpDetector(batch.detector.first, ill_posed),
    )
    budget = _budget(job, problem, job.solver.max_evaluations / 8)
    switching = MethodSwitching(job.spacing, _longest_step(job, problem))
    rough = SpectralBatch(integrator, plan, batch.scales, detector, budget, switching)
    rough.stop_watching(np.ones(problem.rows, dtype=bool))
    return rough


def _affordable(solver: Solver, problem: SpectralSystem) -> float:
    """Modes are shed only where a companion shows the loss, and the solver allows for one."""
    if solver.max_refine is None or problem.copies == 1:
        return math.inf
    return _AFFORDABLE if is_first_look(solver) else solver.max_evaluations / 3


def _budget(job: Job, problem: SpectralSystem, allowed: float) -> WorkBudget:
    frames = frame_allowance(job.horizon / job.spacing)
    if is_first_look(job.solver):
        allowed, frames = allowed / problem.splitting.cost, frames * problem.splitting.driven
    return WorkBudget(allowed + frames, patient=True)


def _drift(job: Job, problem: SpectralSystem, state: np.ndarray) -> np.ndarray:
    """About how far from zero forcing will take each variable."""
    last = problem.given.times[-1] if problem.splitting.system.given else job.horizon
    rates = [problem.nonlinear(state, time) for time in np.linspace(0, 0.97 * last, 8)]
    return job.spacing * np.nan_to_num(np.sqrt(squared_norms(np.array(rates)))).max(axis=0)


def _first_need(
    job: Job, plan: RunPlan, problem: SpectralSystem, state: np.ndarray, scales: ErrorScales
) -> resolution.Need:
    splitting = problem.splitting
    # A linear equation is solved exactly, and its modes cost next to nothing.
    tolerance = plan.tail_tolerance if splitting.fluxes else _ROUNDING
    weights = (tolerance * scales.sizes) ** -2.0
    need = resolution.need(job.data, resolution.weighted_power(state, weights), splitting.degree)
    live = need.live
    if splitting.degree > 1:
        # The first few products of a start with few modes come at once.
        few = 32 // len(live) ** 2
        live = tuple(max(m, min(8 * m, few)) for m in live)
    if not splitting.homogeneous:
        forced = resolution.forced_cutoff(problem, state, weights, job.data, 0.0, job.horizon)
        live = tuple(map(max, live, forced))
    return need._replace(live=live)


def _integrator(job: Job, problem: SpectralSystem, state: np.ndarray) -> Integrator:
    scheme, dt = job.solver.scheme, job.solver.dt
    if not problem.splitting.fluxes:
        return ETDRungeKutta(problem, state, 0.0, "etd1", math.inf)
    if scheme == "auto" and dt is None:
        return _adams(
            job, problem if problem.splitting.driven else with_drift(problem, state), state, 0.0
        )
    problem = with_frozen(problem, state, 0.0)
    if dt is not None:
        return ETDRungeKutta(problem, state, 0.0, "etdrk4" if scheme == "auto" else scheme, dt)
    return StepDoubling(problem, state, 0.0, scheme, _longest_step(job, problem))


def _adams(job: Job, problem: SpectralSystem, state: np.ndarray, time: float) -> ExponentialAdams:
    return ExponentialAdams(problem, state, time, job.spacing, _longest_step(job, problem))


def _longest_step(job: Job, problem: SpectralSystem) -> float:
    """A quiet solution would let the steps grow until they leap over a pulse in the forcing."""
    if not problem.splitting.driven:
        return job.horizon
    longest = job.horizon / _STEPS_THROUGH_A_FORCING
    frames = problem.given.times
    return min(longest, float(np.median(np.diff(frames))) if len(frames) > 1 else job.spacing)
