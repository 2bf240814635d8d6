"""Runs of an equation on a periodic box, from the data's initial condition or a default one.

The box is periodic even if the data's is not, so that what crosses a wall is never charged to the
equation.
"""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.leaves import jet_of, remembers
from xpdeval.equation.terms import TIME, Coordinate, Integral, Jet, Law, Leaf, Sum
from xpdeval.equation.variational import derive
from xpdeval.metrics.physics.proved_properties import model_of
from xpdeval.metrics.physics.symbolic.real_model import RealModel, holds_coordinate
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.derivatives import space_derivative
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.integrals import integral_values
from xpdeval.numerics.origin import radii
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.projection import admissible
from xpdeval.numerics.system import first_order_system, rate_name
from xpdeval.solvers.ivp import IVP, State
from xpdeval.solvers.outcome import Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import solve
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.result import Missing, Result, Undefined
from xpdeval.study.trials import DataForcing, data_span, data_start

# With no data: the box's side, and its points along each axis by the number of dims.
_LENGTH, _POINTS = 4 * math.pi, {1: 128, 2: 32, 3: 16}
# The budget of one run, of which a metric makes several.
_EVALUATIONS = 40_000


class BoxRun(NamedTuple):
    """Arrays (frame, *space), those of a companion that shows their error, and any failure."""

    values: State
    companion: State
    failure: Outcome | None


def failed(outcome: Outcome, context: str, value: float = math.nan) -> Result:
    value = math.inf if outcome.status == "diverged" else value
    return Result(value, math.nan, None, outcome.status, f"{context}: {outcome.note}")


@dataclass(frozen=True, eq=False)
class PeriodicBox:
    """`start` holds an array of the grid's shape per field, and per rate of a second-order law."""

    case: Case
    model: RealModel
    equation: Equation
    grid: Grid
    start: State
    span: tuple[float, float]

    @property
    def setting(self) -> str:
        """Where and how long, for the note."""
        size = " by ".join(f"{axis.length:.4g}" for axis in self.grid.axes)
        walls = self.case.study.observations and not self.case.data.grid.periodic
        mirrored = ", the data's mirrored in its walls" if walls else ""
        return f"to t = {self.span[1]:.4g} on a periodic box of {size}{mirrored}"

    def size(self, name: str) -> float:
        """How much the field varies, as the measure for what is added to it."""
        data = self.case.study.observations
        level = data.probe.std[name] if data and not data.lacks([name]) else self.start[name].std()
        return float(level or np.abs(self.start[name]).max() or 1.0)

    def varies_along(self, *dims: str) -> bool:
        """Whether coefficients depend on position, and so jump at the box's seam."""
        return any(holds_coordinate(law.rhs, *dims) for law in self.equation.laws)

    def changed(self, fields: State) -> State:
        """The start with some fields replaced, faded out at any seam where coefficients jump,
        and projected onto the constraints."""
        around = zip(self.grid.names, angles(self.grid), strict=True)
        fade = math.prod(np.sin(angle / 2) ** 24 for dim, angle in around if self.varies_along(dim))
        start = {**self.start, **{name: values * fade for name, values in fields.items()}}
        return admissible(self.equation.laws, self.grid, start)

    def run(self, start: State, times: np.ndarray, perturbed: State | None = None) -> BoxRun:
        study, grid = self.case.study, self.grid
        solver = Solver() if study.options.paper else study.accuracy.tightest
        first, second = ({n: v[None] for n, v in s.items()} for s in (start, perturbed or {}))
        span, boundary = (float(times[0]), float(times[-1])), Boundary.all_periodic(grid.names)
        integration = solve(
            IVP(self.equation, grid, boundary, first, span, perturbed=second or None),
            replace(solver, max_evaluations=min(solver.max_evaluations, _EVALUATIONS)),
            companion=True,
            record=DataForcing(study, adapt=lambda values: _made_periodic(values, study.data.grid)),
            stopwatch=study.stopwatch(self.case.equation),
        )
        frames = integration.advance(times)
        both = (frames.values, frames.companion or frames.values)
        values, companion = ({name: v[0] for name, v in part.items()} for part in both)
        return BoxRun(values, companion, integration.failure)

    def evaluate(self, expression: Sum, values: State, times: np.ndarray | float) -> np.ndarray:
        """On the frames of a run, or on one state."""
        from xpdeval.numerics.fractional.space import fractional_in_space  # Loads SciPy.

        instants = np.reshape(times, (*np.shape(times), *[1] * len(self.grid.axes)))

        def lookup(leaf: Leaf | Integral) -> np.ndarray:
            if isinstance(leaf, Integral):
                return integral_values(leaf, lookup, self.grid)
            if isinstance(leaf, Coordinate):
                return instants if leaf.name == TIME else self.grid.coordinates[leaf.name]
            orders = dict(jet_of(leaf).orders)
            name = rate_name(jet_of(leaf).field, orders.pop(TIME, 0))
            if name not in values or remembers(leaf):
                raise Undefined(f"{leaf} is not part of the state that a run gives")
            found = space_derivative(values[name], self.grid, orders)
            return found if isinstance(leaf, Jet) else fractional_in_space(found, self.grid, leaf)

        shape = (*np.shape(times), *self.grid.shape)
        return np.broadcast_to(evaluate_sum(expression, lookup), shape)


def box_of(case: Case, time: float | None, length: float | None, share: float = 1.0) -> PeriodicBox:
    """The data's box for `share` of its span, or else the default box."""
    for name, value in (("time", time), ("length", length)):
        if value is not None and not (isinstance(value, numbers.Real) and 0 < value < math.inf):
            raise ValueError(f"{name} must be a positive number, not {value!r}.")
    box = _for_whole_span(case, length)
    first, last = box.span
    return replace(box, span=(first, first + (time or share * (last - first))))


@memoized
def _for_whole_span(case: Case, length: float | None) -> PeriodicBox:
    study, model = case.study, model_of(case, case.equation)
    if radial := radii(case.equation.laws):
        raise Undefined(f"{min(radial)} is a radius, and this test needs a periodic box")
    equation = case.equation if model.has_memory else _first_order(case.equation)
    if study.observations is not None:
        if length is not None:
            raise ValueError("length= sets the box when there is no data; here the data sets it.")
        span, grid, observed = data_span(study), study.data.grid, data_start(study, case.equation)
        start = {name: _made_periodic(values[0], grid) for name, values in observed.items()}
        return PeriodicBox(case, model, equation, Grid(tuple(map(_period, grid.axes))), start, span)
    if model.given:
        raise Missing(f"needs the given field {', '.join(model.given)}: pass data=")
    grid = square(model.dims, length or _LENGTH, _POINTS[len(model.dims)])
    orders = {law.variable: math.ceil(law.time_order) for law in model.stated}
    names = [rate_name(name, n) for name, order in orders.items() for n in range(order)]
    start = {name: 0.3 * ripple(grid, 11 + index) for index, name in enumerate(names)}
    for index, name in enumerate(model.variables):
        phase = np.exp(1j * ripple(grid, index + 7)) if name in model.complex else 1.0
        start[name] = (1 + 0.5 * ripple(grid, index)) * phase
    return PeriodicBox(case, model, equation, grid, start, (0.0, 1.0))


def _first_order(equation: Equation) -> Equation:
    """With u_t as a field beside u, so that a run gives it too."""
    if equation.constraints and all(law.time_order == 1 for law in equation.laws):
        return equation
    system, laws = first_order_system(equation.laws), []
    for name, rate, mass in zip(system.variables, system.rates, system.masses, strict=True):
        mixed = derive(Sum.of(Jet(name)) - mass, TIME)
        laws.append(Law(name, Jet(name).differentiated(TIME), rate + mixed))
    return Equation.from_laws(laws)


def square(dims: tuple[str, ...], length: float, points: int) -> Grid:
    """A periodic square centred on the origin."""
    line = length * (np.arange(points) / points - 0.5)
    return Grid(tuple(Axis(dim, line, periodic=True) for dim in dims))


def angles(grid: Grid) -> tuple[np.ndarray, ...]:
    return np.ix_(*(2 * np.pi * np.arange(size) / size for size in grid.shape))


def ripple(grid: Grid, seed: int) -> np.ndarray:
    """Long waves with no symmetry, of zero mean and largest magnitude 1."""
    rng, around, total = np.random.default_rng(seed), angles(grid), np.zeros(grid.shape)
    for angle in (*around, *([sum(around)] if len(around) > 1 else [])):
        for harmonic in (1, 2):
            total += rng.uniform(0.6, 1) * np.cos(harmonic * angle + rng.uniform(0, 2 * np.pi))
    return total / np.abs(total).max()


def _period(axis: Axis) -> Axis:
    """The axis with even points, and with its mirror image if it has walls."""
    steps = np.arange(axis.size) if axis.periodic else np.arange(2 * axis.size) + 0.5
    points = axis.bounds[0] + axis.length / axis.size * steps
    return axis if axis.fourier else Axis(axis.name, points, periodic=True)


def _made_periodic(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Mirrored in each wall, and smoothed over two cells to round off the crease there."""
    for at, axis in zip(grid.array_axes, grid.axes, strict=True):
        if not axis.fourier:
            from scipy.interpolate import make_interp_spline
            from scipy.ndimage import gaussian_filter1d

            line = make_interp_spline(axis.points, values, 1, axis=at, check_finite=False)
            values = line(_period(axis).points[: axis.size].clip(*axis.points[[0, -1]]))
            values = values if axis.periodic else np.concatenate([values, np.flip(values, at)], at)
            values = gaussian_filter1d(values, 2.0, axis=at, mode="wrap", truncate=8)
    return values
