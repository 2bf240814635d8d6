"""A candidate's own patterns: an ensemble of seeded runs from noise on a periodic box."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xpdeval.metrics.patterns.frame_statistics import FrameStatistics, Part, heights
from xpdeval.metrics.patterns.imaging import imaged_morphologies
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.noise.model import NO_NOISE
from xpdeval.numerics.spectra.radial import Shells, ring_wavenumber, shells_of
from xpdeval.numerics.system import rate_name
from xpdeval.simulation.synthetic import rough_start
from xpdeval.solvers.accuracy import sufficient
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.outcome import Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import solve
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.result import Undefined, Unresolved

# By dimension: wavelengths along the box, and points along a wavelength.
_BOX = {1: (64, 8), 2: (12, 8), 3: (5, 6)}
_MOST_VALUES = 2**26
# Evaluations for any run, and more for each time of linear growth that it lasts.
_BUDGET, _BUDGET_PER_GROWTH, _MOST_GROWTHS = 8000, 100, 1000
# A start's noise is smoothed over this share of a wavelength, so that the box resolves it.
_GRAIN = 0.1
# In times of linear growth: when the amplitude is read, and how soon it can have saturated.
_WATCHED, _EARLIEST = np.arange(1, 41), 4
# The share of the variance in the top third of the box's spectrum that is too much.
_TOO_SHARP = 1e-2


@dataclass(frozen=True)
class Sampling:
    """The user's choice of ensemble: how many runs, from how rough a start, in how wide a box."""

    members: int
    roughness: float
    wavelengths: int | None

    def __post_init__(self) -> None:
        if not isinstance(self.members, int) or not 2 <= self.members <= 256:
            raise ValueError(f"members must be a whole number from 2 to 256, not {self.members!r}.")
        if not 0 < self.roughness < math.inf:
            raise ValueError(f"roughness must be a positive number, not {self.roughness!r}.")
        if self.wavelengths is not None and self.wavelengths not in range(2, 1025):
            raise ValueError(f"wavelengths must be from 2 to 1024, not {self.wavelengths!r}.")


@dataclass(frozen=True, eq=False)
class Ensemble:
    """`frames` holds (member, time, *space) per field. If `rate` is 0, no pattern grows.

    A pattern has formed after the time `formed`, when the growth of linear waves has stalled.
    The runs start about the uniform `means`, on a box that suits `wavenumber`.
    """

    times: np.ndarray
    grid: Grid
    frames: Mapping[str, np.ndarray]
    failure: Outcome | None
    rate: float
    formed: float
    means: Mapping[str, complex]
    wavenumber: float
    memo: dict[Hashable, Any] = field(default_factory=dict)

    def _shells(self, variable: str) -> Shells:
        return shells_of(self.grid, np.isrealobj(self.frames[variable]), 2)

    @memoized
    def statistics(
        self, variable: str, index: int, part: Part, image: bool
    ) -> list[FrameStatistics]:
        """One for each member at this time, and none after a blow-up."""
        if not all(np.isfinite(frames[:, index]).all() for frames in self.frames.values()):
            return []
        members, shells = self.frames[variable][:, index], self._shells(variable)
        if part == "morphology":
            plain = self.statistics(variable, index, "power", image)
            found = imaged_morphologies(heights(members), self.grid, plain[0].ring, edges=image)
            return [replace(one, morphology=own) for one, own in zip(plain, found, strict=True)]
        ring = ring_wavenumber(shells, shells.power(members).mean(axis=0), 0 * shells.white)
        return [
            FrameStatistics.of(frame, shells, NO_NOISE, [part], image=image, ring=ring)
            for frame in members
        ]

    @memoized
    def too_sharp(self, variable: str, index: int) -> bool:
        shells = self._shells(variable)
        power = shells.power(self.frames[variable][0, index])
        turns = shells.wavenumbers * self.grid.axes[0].step / math.tau
        return bool(power[turns > 1 / 3].sum() > _TOO_SHARP * power.sum())


def run_ensemble(
    case: Case,
    sampling: Sampling,
    means: Mapping[str, complex],
    wavenumber: float,
    rate: float,
    times: np.ndarray,
) -> Ensemble:
    """From noise about the uniform `means`, on which waves of this `wavenumber` grow at `rate`."""
    equation, data, dims = case.equation, case.data, case.data.field.space
    if given := ", ".join(equation.given):
        raise Undefined(f"{given} comes from the data, so the equation cannot be run alone")
    usual, density = _BOX[len(dims)]
    size, members = density * (sampling.wavelengths or usual), sampling.members
    if size ** len(dims) * members * len(times) > _MOST_VALUES:
        raise Unresolved(
            f"the ensemble would exceed {_MOST_VALUES:,} values: ask for a smaller one"
        )
    points = np.arange(size) * (math.tau / wavenumber / density)
    grid = Grid(tuple(Axis(dim, points, periodic=True) for dim in dims))
    rng, start = np.random.default_rng(data.options.seed), {}
    for name, mean in means.items():
        parts = (1, 1j) if isinstance(mean, complex) else (1,)
        noise = sum(p * rough_start(rng, members, grid.shape, _GRAIN * density) for p in parts)
        start[name] = np.asarray(mean + sampling.roughness * data.scales.get(name, 1.0) * noise)
    for name in (law.variable for law in equation.laws if law.time_order > 1):
        start[rate_name(name)] = np.zeros_like(start[name])
    ivp = IVP(equation, grid, Boundary.all_periodic(dims), start, (0.0, times[-1]))
    solver = _relaxed(data.solver, rate * times[-1])
    run = solve(ivp, solver, stopwatch=case.study.stopwatch(equation))
    watched = _WATCHED / rate if rate else np.empty(0)
    stops = np.union1d(times, watched[watched < times[-1]])
    values, failure = run.advance(stops).values, run.failure
    with np.errstate(all="ignore"):
        spreads = np.mean([values[name].var(axis=grid.array_axes) for name in means], axis=(0, 1))
        sound = np.isfinite(spreads) & (stops < (failure.time if failure else np.inf))
        growing = np.diff(np.log(spreads[sound])) / np.diff(stops[sound]) > rate
    # Linear waves never slow down, so a variance that grows at under half their rate is not theirs.
    formed = max(stops[sound][1:][growing].max(initial=0), _EARLIEST / rate) if rate else 0.0
    if growing[-1:].any() if rate else not spreads[-1] > start[next(iter(means))].var():
        formed = math.inf
    if failure and failure.status == "unresolved" and rate and formed == math.inf:
        note = "grows exponentially and does not saturate, until it is too steep to follow"
        failure = replace(failure, note=f"the pattern {note}: {failure.note}")
    frames = {name: values[name][:, np.searchsorted(stops, times)] for name in equation.variables}
    # A taper widens a spectrum's peaks, so the runs get one wherever the data does.
    seen = Grid(tuple(Axis(axis.name, points, axis.periodic) for axis in data.grid.axes))
    return Ensemble(times, seen, frames, failure, rate, formed, means, wavenumber)


def _relaxed(solver: Solver, growths: float) -> Solver:
    """The user's solver, with what they left at its default set to suit statistics."""
    default = Solver()
    if solver.rtol == default.rtol:
        solver = sufficient(solver, "pattern statistics")
    if solver.max_evaluations == default.max_evaluations:
        budget = _BUDGET + round(_BUDGET_PER_GROWTH * min(growths, _MOST_GROWTHS))
        solver = replace(solver, max_evaluations=budget)
    return solver if solver.fixed_resolution else replace(solver, refine=1)
