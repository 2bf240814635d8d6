"""Runs from near the data's start, each with a perturbation that is renormalised as it goes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xpdeval.equation import Equation
from xpdeval.numerics.nudging import nudged
from xpdeval.numerics.regrid import refined, regrid
from xpdeval.numerics.starts import state_size
from xpdeval.numerics.stencils import stencil_weights
from xpdeval.numerics.system import rate_name
from xpdeval.numerics.tangent import tangent_boundary, tangent_laws, tangent_name
from xpdeval.solvers.accuracy import sufficient
from xpdeval.solvers.ivp import IVP, is_driven
from xpdeval.solvers.outcome import Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import solve
from xpdeval.study.study import Study
from xpdeval.study.trials import (
    DataForcing,
    State,
    data_span,
    data_start,
    energy,
    fields_are_complex,
)

_SPREAD = 1e-2
_FEWEST_MEMBERS, _MOST_MEMBERS, _BATCH_POINTS = 4, 24, 2**15
_EVALUATIONS, _LEAST_EVALUATIONS = 20_000, 3_000
_RATE_STEP = 1e-3  # Of a segment.
_MOST_READINGS, _HELD_POINTS = 8, 2**20


@dataclass(frozen=True, eq=False)
class Segment:
    """The logarithm of the growth, as (reading, member), at times `elapsed`; and the last state."""

    elapsed: np.ndarray
    growth: np.ndarray
    state: dict[str, np.ndarray]
    failure: Outcome | None = None


class TangentFlow:
    """`spent` is the share of the work budget that has been used."""

    def __init__(self, study: Study, equation: Equation) -> None:
        start = data_start(study, equation)
        is_complex = fields_are_complex(equation, start)
        tangents = tangent_laws(equation.laws, complex_fields=is_complex)
        boundary = tangent_boundary(study.data.boundary, [0])
        # A linear equation's perturbations do not depend on its solution, which may well overflow.
        linear = not any(jet.field in equation.variables for t in tangents for jet in t.rhs.jets)
        laws = [*(() if linear else equation.laws), *tangents]
        unknowns = {law.variable for law in laws}
        conditions = {key: pair for key, pair in boundary.conditions.items() if key[0] in unknowns}
        self._equation = Equation.from_laws(laws)
        self._boundary = replace(boundary, conditions=conditions)
        self.linear = linear
        self.driven = is_driven(self._equation, self._boundary)
        self._grid = study.data.grid
        if not (self.driven or linear or study.data.probe.space_resolved):
            # The state passes through this grid between segments, so it must hold all of it.
            self._grid = refined(study.data.grid, 4 if len(study.data.grid.axes) == 1 else 2)
        fitting = 0 if linear or not self._grid.periodic else _BATCH_POINTS // self._grid.size
        self.members = int(np.clip(fitting, _FEWEST_MEMBERS, _MOST_MEMBERS))
        self._data = DataForcing(study, adapt=lambda values: values.repeat(self.members, axis=0))
        waves = not self._grid.periodic and (is_complex or _carries_waves(equation))
        self._solver = _eased(study.accuracy.tightest, linear, waves)
        self.rtol, self._stopwatch = self._solver.rtol, study.stopwatch(equation)
        load = max(1, self.members * self._grid.size / _BATCH_POINTS) * (
            1 if self._grid.periodic else 2
        )
        self._budget, self.spent = max(_EVALUATIONS / load, _LEAST_EVALUATIONS), 0.0
        first, last = data_span(study)
        self._rate_scales = {
            tangent_name(rate_name(law.variable, order)): ((last - first) / 16) ** order
            for law in equation.laws
            for order in range(state_size(law))
        }
        rng = np.random.default_rng([study.options.seed, 13])
        state = {}
        for name, values in start.items():
            values = regrid(values, study.data.grid, self._grid)
            noise = [self._noise(rng, is_complex) for _ in range(2)]
            state[tangent_name(name)] = noise[0] / self._rate_scales[tangent_name(name)]
            if not linear:
                state[name] = nudged(values, noise[1], self._grid, _SPREAD)
        self._state = self._normalised(self._compatible(state, first))[0]

    def attempt(self, time: float, length: float) -> Segment:
        span = (time, time + length)
        ivp = IVP(self._equation, self._grid, self._boundary, self._state, span)
        trial = solve(ivp, self._solver, record=self._data, stopwatch=self._stopwatch)
        most = max(map(state_size, self._equation.laws))
        offsets = -_RATE_STEP * length * np.arange(most + 2 if most > 1 else 1)[::-1]
        readings = int(np.clip(_HELD_POINTS // (self.members * self._grid.size), 1, _MOST_READINGS))
        elapsed = length * (np.arange(1, readings + 1) / readings)
        frames = trial.advance((time + elapsed[:, None] + offsets).ravel()).values
        self.spent += trial.evaluations / self._budget
        norms = []
        with np.errstate(all="ignore"):
            for at in np.arange(readings * len(offsets)).reshape(readings, -1):
                state, norm = self._normalised(self._state_from(frames, at, offsets))
                norms.append(norm)
            return Segment(elapsed, np.log(norms), state, trial.failure)

    def _state_from(
        self, frames: State, at: np.ndarray, offsets: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The fields and their rates at the last of the frames `at`, which lie at `offsets`."""
        state = {}
        for law in self._equation.laws:
            values = frames[law.variable][:, at]
            state[law.variable] = values[:, -1]
            for order in range(1, state_size(law)):
                rate = np.tensordot(stencil_weights(offsets, order), values, axes=(0, 1))
                state[rate_name(law.variable, order)] = rate
        return state

    def accept(self, segment: Segment) -> None:
        self._state = segment.state

    def _normalised(self, state: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        parts = (scale * state[name] for name, scale in self._rate_scales.items())
        norms = np.sqrt(energy(parts, self._grid) / self._grid.weights.sum())
        divisor = norms.reshape(-1, *(1,) * len(self._grid.axes))
        return state | {name: state[name] / divisor for name in self._rate_scales}, norms

    def _compatible(self, state: dict[str, np.ndarray], time: float) -> dict[str, np.ndarray]:
        if self._grid.periodic:
            return state
        from xpdeval.numerics.wall_starts import compatible_start

        fitted = {}
        for law in self._equation.laws:
            # A tangent's conditions are homogeneous, so its rates meet them too.
            field = law.variable
            for name in (rate_name(field, order) for order in range(state_size(law))):
                if name in self._rate_scales:
                    arguments = self._grid, self._boundary, self._equation, time
                    fitted[name] = compatible_start({field: state[name]}, *arguments)[field]
        return state | fitted

    def _noise(self, rng: np.random.Generator, is_complex: bool) -> np.ndarray:
        """Of unit size, with every wavelength that the grid resolves well."""
        from scipy.ndimage import gaussian_filter

        if is_complex:
            return self._noise(rng, False) + 1j * self._noise(rng, False)
        white = rng.standard_normal((self.members, *self._grid.shape))
        modes = ["wrap" if axis.periodic else "reflect" for axis in self._grid.axes]
        smooth = gaussian_filter(white, 3.0, mode=modes, truncate=8, axes=self._grid.array_axes)
        return smooth / smooth.std()


def _eased(solver: Solver, linear: bool, waves: bool) -> Solver:
    if solver.dt is None:
        solver = sufficient(solver, "linear exponent" if linear and not waves else "exponent")
    # Between walls, waves keep the kinks of a random start for ever, and no mesh resolves those.
    return replace(solver, refine=1) if linear and waves and not solver.fixed_resolution else solver


def _carries_waves(equation: Equation) -> bool:
    orders = [max((jet.space_order for jet in law.rhs.jets), default=0) for law in equation.laws]
    return any(law.time_order > 1 for law in equation.laws) or any(order % 2 for order in orders)
