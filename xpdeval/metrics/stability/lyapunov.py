"""The leading Lyapunov exponent by Benettin's method: a tangent, renormalised as it grows."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpdeval.equation import Equation, Law
from xpdeval.equation.leaves import has_memory
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.initial.compatibility import compatible_start
from xpdeval.numerics.initial.from_data import state_size
from xpdeval.numerics.initial.perturbation import nudged
from xpdeval.numerics.projection import admissible
from xpdeval.numerics.regrid import refined, regrid
from xpdeval.numerics.stencils import stencil_weights
from xpdeval.numerics.system import rate_name
from xpdeval.numerics.tangent import as_one_system, tangent_boundary, tangent_laws, tangent_name
from xpdeval.solvers.accuracy import sufficient
from xpdeval.solvers.ivp import IVP, State, is_driven
from xpdeval.solvers.outcome import Outcome
from xpdeval.solvers.solve import solve
from xpdeval.study import trials
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined, Unresolved
from xpdeval.study.study import Study

# The relative error that is aimed at, and that is accepted once the work is spent.
_PRECISION, _ACCEPTABLE = 0.03, 0.15
# Growth over this many e-foldings has forgotten how the perturbation began.
_E_FOLDINGS = 20.0
# In units of the inverse of the data's span: an exponent that is zero, and one as good as zero.
_ZERO, _NEARLY_ZERO = 1e-4, 2e-2
# The e-foldings between two renormalisations, and the most of those.
_GROWTH_AIMED_AT, _MOST_GROWTH, _MOST_SEGMENTS = 4.0, 8.0, 300
# The work: the range of members and of evaluations, which suits a batch of so many points.
_MEMBERS, _EVALUATIONS, _BATCH_POINTS = (4, 24), (3_000, 20_000), 2**15


class Exponent(NamedTuple):
    """`error` is the standard error, widened if the estimate still drifts."""

    value: float
    error: float
    status: str = "ok"
    note: str = ""


@register_metric(question="Q4", better="neither", per_field=False, needs=("data", "equation"))
def lyapunov(case: Case) -> Result:
    r"""The leading Lyapunov exponent: positive for chaos, negative if perturbations die out.

    .. math:: \lambda = \lim_{t \to \infty} \frac1t \ln \frac{\|\delta u(t)\|}{\|\delta u(0)\|}

    δu follows the linearised equation along runs from near the data's start, and is renormalised
    as it goes (Benettin's method). The runs go on past the data until the standard error, which is
    the `uncertainty`, is 3% or a work budget is spent. Compare it with `expected`, the true law's.
    A conserved quantity makes it at least 0. A run that the data drives, through its walls or a
    given field, must end with the data and may stay `unresolved`.
    """
    value, error, status, note = _exponent(case.study, case.equation)
    return Result(value, error, status=status, note=note, tags=trials.wall_tags(case.study))


def data_exponent(case: Case) -> Exponent:
    """The exponent of what made the data: the truth's, or without one the candidate's."""
    if case.study.truth is None and (missing := case.lacking(["equation"])):
        raise missing
    return _exponent(case.study, case.study.truth or case.equation)


@memoized
def _exponent(study: Study, equation: Equation) -> Exponent:
    if has_memory(equation.laws):
        raise Undefined("an equation with memory relaxes by power laws, not at an exponential rate")
    first, last = trials.data_span(study)
    span, flow = last - first, _TangentFlow(study, equation)
    times, logs, length, segments = [0.0], [np.zeros(flow.members)], span / 16, 0
    state = flow.ivp.start
    for _ in range(_MOST_SEGMENTS):
        length = min(length, span - times[-1]) if flow.driven else length
        growths, end, failure = flow.segment(state, first + times[-1], length)
        if failure and failure.status == "diverged":
            return Exponent(math.inf, math.nan, "diverged", failure.note)
        if failure:
            raise Unresolved(failure.note)
        if not (growth := float(np.abs(growths).max())) <= _MOST_GROWTH:
            length /= 4
            continue
        state, segments = end, segments + 1
        times.extend(times[-1] + length * (np.arange(1, len(growths) + 1) / len(growths)))
        logs.extend(logs[-1] + growths)
        length *= min(2.0, _GROWTH_AIMED_AT / max(growth, 1e-3))
        value, error = _estimate(np.array(times), np.array(logs), flow.linear)
        if abs(value) * times[-1] >= _E_FOLDINGS:
            settled = error <= _PRECISION * abs(value)
        else:
            zero = _NEARLY_ZERO if flow.spent > 0.2 else _ZERO
            settled = times[-1] >= 4 * span and (abs(value) + error) * span <= zero
        out_of_data = flow.driven and times[-1] >= span * (1 - 1e-9)
        if flow.spent >= 1 or out_of_data or (segments > 4 and settled):
            break
    if segments < 3:
        raise Unresolved("the work budget ran out before perturbations could be followed")
    # Runs that agree may still share the solver's error, of up to its tolerance in each segment.
    size, error = abs(value), math.hypot(error, flow.solver.rtol * segments / times[-1])
    note = f"{flow.members} runs to t = {first + times[-1]:.4g}"
    like_zero = "; it cannot be told from 0" if size <= 2 * error else ""
    precise = size * times[-1] > _E_FOLDINGS / 4 and error <= _ACCEPTABLE * size
    if precise or (not flow.driven and (size + error) * span <= 5 * _NEARLY_ZERO):
        return Exponent(value, error, "ok", note + like_zero)
    limit = "the data that drives them ends; pass bc=" if flow.driven else "the work budget ends"
    note = f"not settled after {note}, where {limit}{like_zero}"
    return Exponent(value, error, "unresolved", note)


def _estimate(times: np.ndarray, logs: np.ndarray, linear: bool) -> tuple[float, float]:
    """The mean slope and its error, after a first quarter that is left for transients.

    A `linear` equation has no attractor to average over, so it leaves them the first half. A wave's
    size swings as it trades height for speed, so the slope is fitted, not taken from two points.
    """
    slopes = []
    for share in (0.24, 0.49):
        first = min(int(np.searchsorted(times, share * times[-1])), len(times) - 2)
        widths = np.convolve(np.diff(times[first:]), [0.5, 0.5])
        slopes.append(np.polyfit(times[first:] - times[first], logs[first:], 1, w=widths**0.5)[0])
    rates, drifts = slopes[linear], slopes[0] - slopes[1]
    scatter, chance = (part.std(ddof=1) / math.sqrt(len(part)) for part in (rates, drifts))
    drift = abs(drifts.mean())
    # An estimate that closes in like 1/t, the slowest way, has five times its drift still to go.
    bias = max(5 * (drift - chance * (1 if linear else 2)), 0.0)
    return float(rates.mean()), math.hypot(max(scatter, drift), bias)


class _TangentFlow:
    """Runs from within 1% of the data's start, with tangents. `spent` is a share of the budget."""

    def __init__(self, study: Study, equation: Equation) -> None:
        data, grid, span = study.data, study.data.grid, trials.data_span(study)
        start = trials.data_start(study, equation)
        is_complex = trials.fields_are_complex(equation, start)
        tangents = tangent_laws(equation.laws, complex_fields=is_complex)
        # A linear equation's perturbations do not depend on its solution, which may well overflow.
        unknowns = (*equation.variables, *equation.determined)
        linear = not any(jet.field in unknowns for t in tangents for jet in t.rhs.jets)
        system = Equation.from_laws(as_one_system([*(() if linear else equation.laws), *tangents]))
        boundary = tangent_boundary(data.boundary, [0])
        kept = {
            key: pair for key, pair in boundary.conditions.items() if key[0] in system.variables
        }
        boundary = replace(boundary, conditions=kept)
        self.linear, self.driven = linear, is_driven(system, boundary)
        if not (self.driven or linear or data.probe.space_resolved):
            # The state passes through this grid between segments, so it must hold all of it.
            grid = refined(grid, 4 if len(grid.axes) == 1 else 2)
        fitting = 0 if linear or not grid.periodic else _BATCH_POINTS // grid.size
        self.members = int(np.clip(fitting, *_MEMBERS))
        load = max(1, self.members * grid.size / _BATCH_POINTS) * (1 if grid.periodic else 2)
        self.budget, self.spent = np.clip(_EVALUATIONS[1] / load, *_EVALUATIONS), 0.0
        self.forcing = trials.DataForcing(study, adapt=lambda v: v.repeat(self.members, axis=0))
        self.stopwatch, self.solver = study.stopwatch(equation), study.accuracy.tightest
        waves = not grid.periodic and (is_complex or any(map(_carries_waves, equation.laws)))
        if self.solver.dt is None:
            exact = linear and not waves
            self.solver = sufficient(self.solver, "linear exponent" if exact else "exponent")
        if linear and waves and not self.solver.fixed_resolution:
            # Between walls, waves keep the kinks of a random start, and no mesh resolves those.
            self.solver = replace(self.solver, refine=1)
        #: What puts each tangent and each of its rates in the units of the field.
        self.scales: dict[str, float] = {}
        rng, state = np.random.default_rng([study.options.seed, 13]), {}
        for law in equation.laws:
            for order in range(state_size(law)):
                name, field = rate_name(law.variable, order), tangent_name(law.variable)
                scale = self.scales[tangent_name(name)] = (np.ptp(span) / 16) ** order
                tangent, nudge = (_noise(rng, self.members, grid, is_complex) for _ in range(2))
                if not grid.periodic:  # Its conditions are homogeneous, so its rates meet them too.
                    tangent = compatible_start({field: tangent}, grid, boundary, system, span[0])[
                        field
                    ]
                state[tangent_name(name)] = tangent / scale
                if not linear:
                    state[name] = nudged(regrid(start[name], data.grid, grid), nudge, grid, 1e-2)
        state = dict(admissible(system.laws, grid, state))
        self.ivp = IVP(system, grid, boundary, self._normalised(state, grid)[0], span)

    def segment(
        self, state: State, time: float, length: float
    ) -> tuple[np.ndarray, State, Outcome | None]:
        """The log of the growth as (reading, member) at even intervals, and the last state."""
        ivp = replace(self.ivp, start=state, span=(time, time + length))
        run = solve(ivp, self.solver, record=self.forcing, stopwatch=self.stopwatch)
        # A run returns no rates, so they are differenced from frames just before each reading.
        most = max(map(state_size, ivp.equation.laws))
        offsets = -1e-3 * length * np.arange(most + 2 if most > 1 else 1)[::-1]
        readings = int(np.clip(2**20 // (self.members * ivp.grid.size), 1, 8))
        elapsed = length * (np.arange(1, readings + 1) / readings)
        frames = run.advance((time + elapsed[:, None] + offsets).ravel()).values
        self.spent += run.evaluations / self.budget
        states = {}
        with np.errstate(all="ignore"):
            for law in ivp.equation.laws:
                values = frames[law.variable].reshape(self.members, readings, -1, *ivp.grid.shape)
                states[law.variable] = values[:, :, -1]
                for order in range(1, state_size(law)):
                    rate = np.tensordot(stencil_weights(offsets, order), values, axes=(0, 2))
                    states[rate_name(law.variable, order)] = rate
            states, norms = self._normalised(states, ivp.grid)
            return np.log(norms).T, {name: v[:, -1] for name, v in states.items()}, run.failure

    def _normalised(self, state: State, grid: Grid) -> tuple[dict[str, np.ndarray], np.ndarray]:
        parts = (scale * state[name] for name, scale in self.scales.items())
        norms = np.sqrt(trials.energy(parts, grid) / grid.weights.sum())
        divisor = np.expand_dims(norms, grid.array_axes)
        return {**state, **{name: state[name] / divisor for name in self.scales}}, norms


def _noise(rng: np.random.Generator, members: int, grid: Grid, is_complex: bool) -> np.ndarray:
    """Of unit size, with every wavelength that the grid resolves well."""
    from scipy.ndimage import gaussian_filter

    if is_complex:
        return _noise(rng, members, grid, False) + 1j * _noise(rng, members, grid, False)
    white = rng.standard_normal((members, *grid.shape))
    modes = ["wrap" if axis.periodic else "reflect" for axis in grid.axes]
    smooth = gaussian_filter(white, 3.0, mode=modes, truncate=8, axes=grid.array_axes)
    return smooth / smooth.std()


def _carries_waves(law: Law) -> bool:
    return law.time_order > 1 or max((jet.space_order for jet in law.rhs.jets), default=0) % 2 > 0
