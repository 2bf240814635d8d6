"""A candidate's own patterns: seeded runs from noise on a periodic box."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xpdeval.equation import Equation
from xpdeval.metrics.patterns.portraits import Portrait, portrait
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.system import rate_name
from xpdeval.simulation.synthetic import rough_start
from xpdeval.solvers.accuracy import sufficient
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.outcome import Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import solve
from xpdeval.solvers.stopwatch import Stopwatch
from xpdeval.study.result import Undefined, Unresolved

# By dimension: wavelengths along the box, and points along a wavelength.
_BOX = {1: (64, 8), 2: (12, 8), 3: (5, 6)}
_MOST_VALUES = 2**26
# Evaluations for any run, and more for each time of linear growth that it lasts.
_BUDGET, _BUDGET_PER_GROWTH, _MOST_GROWTHS = 8000, 100, 1000
# The share of the variance in the top third of the spectrum beyond which the box is too coarse.
_SHARP = 1e-2
# A start's noise is smoothed over this share of a wavelength, so that the box resolves it.
_GRAIN = 0.1


@dataclass(frozen=True)
class Recipe:
    """Everything that a set of runs depends on. `state` is (field, mean, roughness)."""

    equation: Equation
    dims: tuple[str, ...]
    #: Whether the data is periodic along each dim.
    periodic: tuple[bool, ...]
    wavelength: float
    #: The fastest rate of linear growth, or 0.
    rate: float
    state: tuple[tuple[str, complex, float], ...]
    times: tuple[float, ...]
    members: int
    wavelengths: int | None
    solver: Solver
    seed: int


@dataclass(frozen=True, eq=False)
class Ensemble:
    """`frames` holds (member, time, *space) per field; NaN from `failure` on.

    It `grows` if the equation has a wavelength of its own.
    """

    times: np.ndarray
    grid: Grid
    frames: Mapping[str, np.ndarray]
    failure: Outcome | None
    grows: bool
    _portraits: dict[Any, list[Portrait]] = field(default_factory=dict)

    def sound(self, index: int) -> bool:
        return all(np.isfinite(frames[:, index]).all() for frames in self.frames.values())

    def portraits(self, variable: str, index: int, *, order: bool = False) -> list[Portrait]:
        """One for each member, at a time that is `sound`."""
        key = variable, index, order
        if key not in self._portraits:
            found = (portrait(f, self.grid, order=order) for f in self.frames[variable][:, index])
            self._portraits[key] = [p for p in found if p]
        return self._portraits[key]

    def too_sharp(self, variable: str, index: int) -> bool:
        some = self.portraits(variable, index)[0]
        short = some.wavenumbers > 2 / 3 * math.pi / self.grid.axes[0].step
        return bool(some.power[short].sum() > _SHARP * some.power.sum() > 0)


def _relaxed(solver: Solver, growths: float) -> Solver:
    """The user's solver, with what they left at its default set to suit statistics."""
    default = Solver()
    if solver.rtol == default.rtol:
        solver = sufficient(solver, "pattern statistics")
    if solver.max_evaluations == default.max_evaluations:
        budget = _BUDGET + round(_BUDGET_PER_GROWTH * min(growths, _MOST_GROWTHS))
        solver = replace(solver, max_evaluations=budget)
    return solver if solver.fixed_resolution else replace(solver, refine=1)


def run_ensemble(recipe: Recipe, stopwatch: Stopwatch) -> Ensemble:
    equation = recipe.equation
    if equation.given:
        raise Undefined(
            f"{', '.join(equation.given)} comes from the data, so the equation cannot be run alone"
        )
    usual, density = _BOX[len(recipe.dims)]
    wavelengths = recipe.wavelengths or usual
    size = density * wavelengths
    if size ** len(recipe.dims) * recipe.members * len(recipe.times) > _MOST_VALUES:
        raise Unresolved(
            f"the ensemble would exceed {_MOST_VALUES:,} values: ask for a smaller one"
        )
    points = np.arange(size) * (wavelengths * recipe.wavelength / size)
    grid = Grid(tuple(Axis(dim, points, periodic=True) for dim in recipe.dims))
    rng = np.random.default_rng(recipe.seed)
    grain = _GRAIN * size / wavelengths
    start: dict[str, Any] = {}
    for name, mean, roughness in recipe.state:
        parts = (1, 1j) if isinstance(mean, complex) else (1,)
        noise = sum(part * rough_start(rng, recipe.members, grid.shape, grain) for part in parts)
        start[name] = mean + roughness * noise
    for law in equation.laws:
        if law.time_order > 1:
            start[rate_name(law.variable)] = np.zeros_like(start[law.variable])
    times = np.array(recipe.times)
    solver = _relaxed(recipe.solver, recipe.rate * times[-1])
    boundary = Boundary.all_periodic(recipe.dims)
    engine = solve(
        IVP(equation, grid, boundary, start, (0.0, times[-1])), solver, stopwatch=stopwatch
    )
    watched = np.arange(2, 42, 2) / recipe.rate if recipe.rate else np.empty(0)
    stops = np.union1d(times, watched[watched < times[-1]])
    values = engine.advance(stops).values
    failure = engine.failure
    first = values[equation.variables[0]]
    if (
        failure
        and failure.status == "unresolved"
        and _runs_away(first[:, np.isin(stops, watched) & (stops < failure.time)])
    ):
        note = (
            "the pattern grows exponentially and does not saturate, until it is too steep to follow"
        )
        failure = replace(failure, note=f"{note}: {failure.note}")
    frames = {name: values[name][:, np.searchsorted(stops, times)] for name in equation.variables}
    # A taper widens a spectrum's peaks, so the runs get one wherever the data does.
    seen = Grid(
        tuple(Axis(d, points, p) for d, p in zip(recipe.dims, recipe.periodic, strict=True))
    )
    return Ensemble(times, seen, frames, failure, recipe.rate > 0)


def _runs_away(frames: np.ndarray) -> bool:
    """Whether the last sound frames, two times of linear growth apart, still double."""
    with np.errstate(over="ignore", invalid="ignore"):
        spreads = frames.std(axis=tuple(range(2, frames.ndim))).max(axis=0)
    spreads = spreads[np.isfinite(spreads)]
    return len(spreads) > 2 and bool(spreads[-1] > 2 * spreads[-2])
