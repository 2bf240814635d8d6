"""Where an equation is put through its paces: a periodic box, some starts and a span of time.

The box is periodic even if the data's is not, so that what crosses a wall is never charged to the
equation.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.algebra import substitute
from xpdeval.equation.terms import TIME, Coordinate, Fractional, Jet, Law, Leaf, Sum
from xpdeval.metrics.physics.scope import model_of
from xpdeval.metrics.physics.symbolic.real_model import Model
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.system import rate_name
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.outcome import Frames, Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import solve
from xpdeval.study.case import Case
from xpdeval.study.result import Missing
from xpdeval.study.trials import DataForcing, data_span, data_start

State = Mapping[str, np.ndarray]

FRAMES = 17
_POINTS = {1: 128, 2: 32, 3: 16}
_LENGTH = 4 * math.pi
_EVALUATIONS = 40_000


@dataclass(frozen=True, eq=False)
class Bench:
    """`start` holds an array of the grid's shape per field, and per rate of a second-order law."""

    case: Case
    model: Model
    equation: Equation
    grid: Grid
    start: State
    span: tuple[float, float]

    @classmethod
    def of(cls, case: Case, time: float | None, length: float | None, share: float = 1.0) -> Bench:
        """On the data's box for `share` of its span, or else on the default box."""
        for name, value in (("time", time), ("length", length)):
            if value is not None and not (isinstance(value, numbers.Real) and 0 < value < math.inf):
                raise ValueError(f"{name} must be a positive number, not {value!r}.")
        study, model = case.study, model_of(case, case.equation)
        equation = case.equation if model.has_memory else first_order(case.equation.laws)
        if study.observations is None:
            if model.given:
                raise Missing(f"needs the given field {', '.join(model.given)}: pass data=")
            grid = box(model.dims, length or _LENGTH, _POINTS[len(model.dims)])
            rates = [
                *equation.variables,
                *(rate_name(law.variable) for law in equation.laws if law.time_order > 1),
            ]
            start = {name: 0.3 * ripple(grid, 11 + index) for index, name in enumerate(rates)}
            for index, name in enumerate(model.variables):
                phase = np.exp(1j * ripple(grid, index + 7)) if name in model.complex else 1.0
                start[name] = (1 + 0.5 * ripple(grid, index)) * phase
            return cls(case, model, equation, grid, start, (0.0, float(time or share)))
        if length is not None:
            raise ValueError("length= sets the box when there is no data; here the data sets it.")
        first, last = data_span(study)
        observed = case.cached("bench start", lambda: data_start(study, case.equation))
        start = {
            name if model.has_memory else _primed(name, model): made_periodic(
                values[0], study.data.grid
            )
            for name, values in observed.items()
        }
        span = first, first + (time or share * (last - first))
        return cls(case, model, equation, _periodic_grid(study.data.grid), start, span)

    @property
    def origin(self) -> str:
        return "the default start" if self.case.study.observations is None else "the data's start"

    @property
    def times(self) -> np.ndarray:
        return np.linspace(*self.span, FRAMES)

    @property
    def setting(self) -> str:
        """Where and how long, for the note."""
        data = self.case.study.observations
        size = " by ".join(f"{axis.length:.4g}" for axis in self.grid.axes)
        mirrored = ", the data's mirrored in its walls" * (
            data is not None and not data.grid.periodic
        )
        return f"to t = {self.span[1]:.4g} on a periodic box of {size}{mirrored}"

    def size(self, name: str) -> float:
        """How much the field varies, as the measure for what is added to it."""
        study = self.case.study
        level = (
            study.data.probe.std[name] if study.observations is not None else self.start[name].std()
        )
        return float(level or np.abs(self.start[name]).max() or 1.0)

    def changed(self, fields: State) -> State:
        """The start with some fields replaced, faded out at any seam where coefficients jump."""
        fade = np.ones(self.grid.shape)
        leaves = {leaf for law in self.equation.laws for leaf in law.rhs.walk()}
        for axis, angle in zip(self.grid.axes, angles(self.grid), strict=True):
            if Coordinate(axis.name) in leaves:
                fade = fade * np.sin(angle / 2) ** 24
        return {
            name: fields[name] * fade if name in fields else v for name, v in self.start.items()
        }

    def run(
        self, start: State, times: np.ndarray, other: State | None = None
    ) -> tuple[Frames, Outcome | None]:
        """One member's frames, without the member's axis, and what went wrong if anything did."""
        study = self.case.study
        solver = Solver() if study.options.paper else study.accuracy.tightest
        ivp = IVP(
            self.equation,
            self.grid,
            Boundary.all_periodic(self.grid.names),
            {name: values[None] for name, values in start.items()},
            (float(times[0]), float(times[-1])),
            perturbed=other and {name: values[None] for name, values in other.items()},
        )
        trial = solve(
            ivp,
            replace(solver, max_evaluations=min(solver.max_evaluations, _EVALUATIONS)),
            companion=True,
            record=DataForcing(study, adapt=lambda values: made_periodic(values, study.data.grid)),
            stopwatch=study.stopwatch(self.case.equation),
        )
        frames = trial.advance(times)
        values, companion = (
            {name: array[0] for name, array in part.items()}
            for part in (frames.values, frames.companion or frames.values)
        )
        return Frames(values, companion), trial.failure


def rate_field(jet: Jet) -> Jet:
    """u_xt as the jet u'_x of a field of its own."""
    return Jet(jet.field + "'" * jet.order(TIME), tuple(p for p in jet.orders if p[0] != TIME))


def _primed(name: str, model: Model) -> str:
    field, _, suffix = name.rpartition("_")
    return name if name in model.variables else field + "'" * len(suffix)


def first_order(laws: tuple[Law, ...]) -> Equation:
    """With u_t as a field beside u, so that a run gives it too."""
    orders = {law.variable: int(law.time_order) for law in laws}

    def lowered(leaf: Leaf) -> Sum:
        if isinstance(leaf, Fractional):
            inner = lowered(leaf.operand).lone_factor
            assert isinstance(inner, Jet)
            return Sum.of(replace(leaf, operand=inner))
        if isinstance(leaf, Coordinate) or leaf.field not in orders:
            return Sum.of(leaf)
        beyond = max(leaf.order(TIME) - orders[leaf.field] + 1, 0)
        return Sum.of(rate_field(leaf.differentiated(TIME, -beyond)).differentiated(TIME, beyond))

    lower = []
    for law in laws:
        names = [law.variable + "'" * n for n in range(orders[law.variable])]
        rates = [*(Sum.of(Jet(name)) for name in names[1:]), substitute(law.rhs, lowered)]
        lower += [Law(n, Jet(n, ((TIME, 1),)), rate) for n, rate in zip(names, rates, strict=True)]
    return Equation.from_laws(lower)


def box(dims: tuple[str, ...], length: float, points: int) -> Grid:
    """A periodic square centred on the origin."""
    line = length * (np.arange(points) / points - 0.5)
    return Grid(tuple(Axis(dim, line, periodic=True) for dim in dims))


def angles(grid: Grid) -> tuple[np.ndarray, ...]:
    return np.ix_(*(2 * np.pi * np.arange(size) / size for size in grid.shape))


def ripple(grid: Grid, seed: int) -> np.ndarray:
    """Long waves with no symmetry, of zero mean and largest magnitude 1."""
    rng = np.random.default_rng(seed)
    around = angles(grid)
    total = np.zeros(grid.shape)
    for angle in (*around, *([sum(around)] if len(around) > 1 else [])):
        for harmonic in (1, 2):
            total += rng.uniform(0.6, 1) * np.cos(harmonic * angle + rng.uniform(0, 2 * np.pi))
    return total / np.abs(total).max()


def _periodic_grid(grid: Grid) -> Grid:
    axes = []
    for axis in grid.axes:
        count = axis.size * (1 if axis.periodic else 2)
        points = axis.bounds[0] + axis.length / axis.size * (
            np.arange(count) + 0.5 * (not axis.periodic)
        )
        axes.append(axis if axis.fourier else Axis(axis.name, points, True))
    return Grid(tuple(axes))


def made_periodic(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Mirrored in each wall, and smoothed over two cells to round off the crease there."""
    for at, old, new in zip(grid.array_axes, grid.axes, _periodic_grid(grid).axes, strict=True):
        if new is old:
            continue
        from scipy.ndimage import gaussian_filter1d

        position = np.interp(new.points[: old.size], old.points, np.arange(old.size))
        low = np.minimum(position.astype(int), old.size - 2)
        weight = (position - low).reshape(-1, *[1] * (-at - 1))
        values = np.take(values, low, at) * (1 - weight) + np.take(values, low + 1, at) * weight
        if not old.periodic:
            values = np.concatenate([values, np.flip(values, at)], axis=at)
        values = gaussian_filter1d(values, 2.0, axis=at, mode="wrap", truncate=8)
    return values
