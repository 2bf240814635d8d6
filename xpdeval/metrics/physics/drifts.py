"""Metrics that size a violation of conservation or positivity by running the equation."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.equation.algebra import call, total
from xpdeval.equation.leaves import jet_of, remembers
from xpdeval.equation.terms import TIME, Coordinate, Fractional, Jet, Leaf, Sum
from xpdeval.metrics.physics.periodic_box import Bench, State, angles, rate_field, ripple
from xpdeval.metrics.physics.scope import read_density, real_density
from xpdeval.metrics.physics.symbolic import conservation_laws as balance
from xpdeval.metrics.physics.symbolic.real_model import decide
from xpdeval.numerics.derivatives import space_derivative
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.pointwise import Lookup, evaluate_sum
from xpdeval.solvers.outcome import Frames, Outcome
from xpdeval.study.case import Case
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined

Runs = Mapping[str, tuple[Frames, Outcome | None]]

_simulated = register_metric(
    question="Q2", better="lower", suites=("physics",), needs=("equation",)
)


@dataclass(frozen=True)
class Reading:
    """What one run shows. `doubt` is the error of measuring it on the grid."""

    value: float
    note: str = ""
    doubt: float = 0.0


def state_lookup(values: State, grid: Grid, times: np.ndarray | float) -> Lookup:
    """Jets and coordinates on the frames of a run."""

    def lookup(leaf: Leaf) -> np.ndarray:
        if isinstance(leaf, Coordinate):
            instants = np.reshape(times, (*np.shape(times), *[1] * len(grid.axes)))
            return instants if leaf.name == TIME else grid.coordinates[leaf.name]
        operand = jet_of(leaf)
        jet = rate_field(operand)
        if jet.field not in values or remembers(leaf):
            raise Undefined(f"{leaf} is not part of the state that a run gives")
        found = space_derivative(values[jet.field], grid, dict(jet.orders))
        if isinstance(leaf, Fractional):
            from xpdeval.numerics.fractional.space import fractional_in_space

            return fractional_in_space(found, grid, leaf)
        return found

    return lookup


def failed(outcome: Outcome, context: str, value: float = math.nan) -> Result:
    value = math.inf if outcome.status == "diverged" else value
    return Result(value, math.nan, None, outcome.status, f"{context}: {outcome.note}")


def _worst(bench: Bench, runs: Runs, read: Callable[[State], Reading]) -> Result:
    """The largest reading among the runs that went well. The data's own start must not blow up."""
    failures = {name: outcome for name, (_, outcome) in runs.items() if outcome is not None}
    own = failures.get(bench.origin) if bench.case.study.observations is not None else None
    if len(failures) == len(runs) or (own is not None and own.status == "diverged"):
        name = bench.origin if own is not None else next(iter(failures))
        with np.errstate(all="ignore"):
            return failed(failures[name], f"from {name}", read(runs[name][0].values).value)
    readings = {
        name: read(frames.values) for name, (frames, _) in runs.items() if name not in failures
    }
    name = max(readings, key=lambda name: np.nan_to_num(readings[name].value, nan=-1.0))
    reading, frames = readings[name], runs[name][0]
    error = abs(read(frames.companion or frames.values).value - reading.value) + reading.doubt
    notes = [f"{reading.note} from {name}, {bench.setting}"]
    notes += [
        f"the run from {name} is left out ({o.status}: {o.note})" for name, o in failures.items()
    ]
    return Result(reading.value, error, note="; ".join(notes))


def _drift_runs(bench: Bench) -> Runs:
    """A start of zero mean hides a source in proportion to u, and a symmetric one hides others."""

    def run() -> Runs:
        fields = list(enumerate(bench.model.variables))
        raised = {
            n: bench.start[n] + bench.size(n) * (1 + 0.5 * ripple(bench.grid, i + 3))
            for i, n in fields
        }
        starts = {bench.origin: bench.start, "a raised start": bench.changed(raised)}
        if bench.case.study.observations is None:
            lowered = {name: bench.start[name] - 0.8 for _, name in fields}
            starts = {
                bench.origin: bench.changed(bench.start),
                "a lowered start": bench.changed(lowered),
            }
        return {name: bench.run(start, bench.times) for name, start in starts.items()}

    return bench.case.cached(("drift runs", bench.span, bench.grid.axes[0].length), run)


def _drift(bench: Bench, density: Sum, *, linear: bool) -> Result:
    grid = bench.grid

    def read(values: State) -> Reading:
        local = evaluate_sum(density, state_lookup(values, grid, bench.times))
        local = np.broadcast_to(local if linear else local.real, (len(bench.times), *grid.shape))
        series = local.mean(axis=grid.array_axes)
        sizes = np.abs(local).mean(axis=grid.array_axes)
        scale = sizes[0] or sizes.max() or 1.0
        change = (series - series[0]) / scale
        steps = np.diff(change.real)
        trend = (
            "it falls"
            if (steps < 0).all()
            else "it rises"
            if (steps > 0).all()
            else "it moves most"
        )
        # What the density holds at the grid's shortest waves, it holds just beyond them too.
        spectrum = np.abs(np.fft.fftn(local, axes=grid.array_axes)) / grid.size
        edge = max(
            np.take(spectrum, n // 2, at).max()
            for at, n in zip(grid.array_axes, grid.shape, strict=True)
        )
        return Reading(float(np.abs(change).max()), trend, float(edge / scale))

    result = _worst(bench, _drift_runs(bench), read)
    leaves = {leaf for law in bench.equation.laws for leaf in (*law.rhs.walk(), *density.walk())}
    if (
        result.status == "ok"
        and result.value > 1e-5
        and any(Coordinate(d) in leaves for d in grid.names)
    ):
        proof = decide(
            lambda: balance.conservation(bench.model, real_density(density, bench.model))
        )
        if proof.holds:
            why = "the law conserves it: this crossed the seam, where its coefficients jump"
            return replace(result, status="unresolved", note=f"{why}; {result.note}")
    return result


@_simulated
def mass_drift(case: Case, *, time: float | None = None, length: float | None = None) -> Result:
    r"""How far the integral of the field moves during a run.

    .. math:: \max_t \left| \int u(t) - \int u(0) \right| \Big/ \int |u(0)|

    0 if mass is conserved. The worst over the data's start and a raised, lopsided one: a start of
    zero mean hides a term like c*u. The box is the data's, mirrored in any walls so that nothing
    leaves it, for the data's span or `time`. With no data it has the side `length`, by default 4π,
    and the run lasts to t = 1.
    """
    return _drift(Bench.of(case, time, length), balance.mass_density(*case.variables), linear=True)


@_simulated
def energy_drift(
    case: Case, *, energy: str | None = None, time: float | None = None, length: float | None = None
) -> Result | list[Result]:
    r"""How far the integral of an energy density moves during a run.

    .. math:: \max_t \left| \int e(t) - \int e(0) \right| \Big/ \int |e(0)|

    0 if it is conserved; the note says whether it falls or rises. The density is |u|^2, or the text
    `energy` in the data's units, such as ``"u_t^2 + u_x^2"``. The runs are those of `mass_drift`.
    """
    bench = Bench.of(case, time, length)
    if energy is None:
        squares = (call("abs", Sum.of(Jet(name))) for name in case.variables)
        return _drift(bench, total(size * size for size in squares), linear=False)
    if case.variables != bench.model.variables:
        return []
    return _drift(bench, read_density(energy, bench.model, "energy"), linear=False)


@_simulated
def negativity(case: Case, *, time: float | None = None, length: float | None = None) -> Result:
    r"""How far below zero the field goes, from starts that touch zero.

    .. math:: \max(0, -\min_{x, t} u) \big/ \max_x u(0)

    0 if positivity holds. The worst over the data's start, lifted to zero if it is negative, and a
    bump on a flat zero. The box and the span are those of `mass_drift`.
    """
    bench = Bench.of(case, time, length)
    if bench.model.complex:
        raise Undefined("a complex field has no sign")
    names = bench.model.variables
    first, last = bench.span
    # An undershoot may come and go long before the first of some even frames.
    times = np.union1d(bench.times, first + (last - first) * np.logspace(-4, -1.5, 6))

    def run() -> Runs:
        floors = {name: bench.start[name].min() for name in names}
        if case.study.observations is not None:
            floors = {name: min(floor, 0.0) for name, floor in floors.items()}
        lifted = {name: bench.start[name] - floors[name] for name in names}
        label = bench.origin + ", moved to touch zero" * any(floors.values())
        starts = {label: bench.changed(lifted) if any(floors.values()) else bench.start}
        bump = math.prod((np.sin(angle / 2) ** 8 for angle in angles(bench.grid)), start=np.ones(1))
        for name in names:
            height = max(lifted[name].max(), bench.size(name))
            starts[f"a bump of {name}"] = bench.changed(lifted | {name: height * bump})
        return {name: bench.run(start, times) for name, start in starts.items()}

    def read(values: State) -> Reading:
        depths = [
            (-values[name].min() / (values[name][0].max() or bench.size(name)), name)
            for name in case.variables
        ]
        depth, name = max(depths)
        return Reading(float(np.maximum(depth, 0.0)), f"{name} reaches {values[name].min():.3g}")

    return _worst(bench, case.cached(("sign runs", bench.span, length), run), read)
