"""Metrics that size a violation of conservation or positivity by running the equation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xpdeval.equation.algebra import call, power, total
from xpdeval.equation.real_form import real_parts
from xpdeval.equation.terms import Jet, Sum
from xpdeval.metrics.physics.periodic_box import BoxRun, PeriodicBox, angles, box_of, failed, ripple
from xpdeval.metrics.physics.proved_properties import read_density
from xpdeval.metrics.physics.symbolic.conservation_laws import power_sum
from xpdeval.metrics.physics.symbolic.constrained_integrals import conservation
from xpdeval.metrics.physics.symbolic.real_model import decide, holds_coordinate
from xpdeval.solvers.ivp import State
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined

_FRAMES = 17
_OBSERVED, _DEFAULT = "the data's start", "the default start"

_metric = register_metric(question="Q2", better="lower", suites=("physics",), needs=("equation",))


def _worst(
    box: PeriodicBox, runs: dict[str, BoxRun], read: Callable[[State], tuple[float, float, str]]
) -> Result:
    """The largest reading among the runs that went well. The data's own start must not blow up.

    `read` gives a value, the error of measuring it on the grid, and a note.
    """
    failures = {name: run.failure for name, run in runs.items() if run.failure}
    name = next(iter(failures), "")
    if len(failures) == len(runs) or (name == _OBSERVED and failures[name].status == "diverged"):
        with np.errstate(all="ignore"):
            return failed(failures[name], f"from {name}", read(runs[name].values)[0])
    readings = {name: read(run.values) for name, run in runs.items() if not run.failure}
    name = max(readings, key=lambda name: np.nan_to_num(readings[name][0], nan=-1.0))
    value, error, note = readings[name]
    notes = [f"{note} from {name}, {box.setting}"]
    notes += [f"the run from {n} is left out ({o.status}: {o.note})" for n, o in failures.items()]
    return Result(value, abs(read(runs[name].companion)[0] - value) + error, note="; ".join(notes))


@memoized
def _drift_runs(case: Case, time: float | None, length: float | None) -> dict[str, BoxRun]:
    """A start of zero mean hides a source in proportion to u, and a symmetric one hides others."""
    box = box_of(case, time, length)
    names = box.model.variables
    if case.study.observations is None:
        lowered = {name: box.start[name] - 0.8 for name in names}
        starts = {_DEFAULT: box.changed(box.start), "a lowered start": box.changed(lowered)}
    else:
        ripples = {name: 1 + 0.5 * ripple(box.grid, index) for index, name in enumerate(names, 3)}
        raised = {name: box.start[name] + box.size(name) * ripples[name] for name in names}
        starts = {_OBSERVED: box.start, "a raised start": box.changed(raised)}
    return {name: box.run(start, np.linspace(*box.span, _FRAMES)) for name, start in starts.items()}


def _drift(case: Case, density: Sum, time: float | None, length: float | None) -> Result:
    box = box_of(case, time, length)
    model, axes = box.model, box.grid.array_axes

    def read(values: State) -> tuple[float, float, str]:
        local = box.evaluate(density, values, np.linspace(*box.span, _FRAMES))
        sizes, series = np.abs(local).mean(axes), local.mean(axes)
        scale, steps = sizes[0] or sizes.max() or 1.0, np.diff(series.real)
        trend = "falls" if all(steps < 0) else "rises" if all(steps > 0) else "moves most"
        # What the density holds at the grid's shortest waves, it holds just beyond them too.
        spectrum = np.abs(np.fft.fftn(local, axes=axes, norm="forward"))
        edge = max(np.take(spectrum, local.shape[at] // 2, at).max() for at in axes)
        return float(np.abs(series - series[0]).max() / scale), float(edge / scale), f"it {trend}"

    result = _worst(box, _drift_runs(case, time, length), read)
    seam = box.varies_along(*model.dims) or holds_coordinate(density, *model.dims)
    crossed = seam and result.status == "ok" and result.value > 1e-5
    if crossed and decide(lambda: conservation(model, real_parts(density, model.complex)[0])).holds:
        why = "the law conserves it: this crossed the seam, where its coefficients jump"
        return replace(result, status="unresolved", note=f"{why}; {result.note}")
    return result


@_metric
def mass_drift(case: Case, *, time: float | None = None, length: float | None = None) -> Result:
    r"""How far the integral of the field moves during a run.

    .. math:: \max_t \left| \int u(t) - \int u(0) \right| \Big/ \int |u(0)|

    0 if mass is conserved. The worst over the data's start and a raised, lopsided one: a start of
    zero mean hides a term like c*u. The box is the data's, mirrored in any walls so that nothing
    leaves it, for the data's span or `time`. With no data it has the side `length`, by default 4π,
    and the run lasts to t = 1.
    """
    return _drift(case, power_sum(case.variables), time, length)


@_metric
def energy_drift(
    case: Case, *, energy: str | None = None, time: float | None = None, length: float | None = None
) -> Result | list[Result]:
    r"""How far the integral of an energy density moves during a run.

    .. math:: \max_t \left| \int e(t) - \int e(0) \right| \Big/ \int |e(0)|

    0 if it is conserved; the note says whether it falls or rises. The density is |u|^2, or the text
    `energy` in the data's units, such as ``"u_t^2 + u_x^2"``. The runs are those of `mass_drift`.
    """
    model = box_of(case, time, length).model
    if energy is None:
        squares = (power(call("abs", Sum.of(Jet(name))), 2) for name in case.variables)
        return _drift(case, total(squares), time, length)
    if case.variables != model.variables:
        return []
    return _drift(case, call("re", read_density(energy, model, "energy")), time, length)


@memoized
def _runs_from_zero(case: Case, time: float | None, length: float | None) -> dict[str, BoxRun]:
    box = box_of(case, time, length)
    label, highest = (_OBSERVED, 0.0) if case.study.observations else (_DEFAULT, math.inf)
    floors = {name: min(box.start[name].min(), highest) for name in box.model.variables}
    lifted = {name: box.start[name] - floor for name, floor in floors.items()}
    starts = {label: box.start}
    if any(floors.values()):
        starts = {f"{label}, moved to touch zero": box.changed(lifted)}
    bump = math.prod(np.sin(angle / 2) ** 8 for angle in angles(box.grid))
    for name, values in lifted.items():
        height = max(values.max(), box.size(name))
        starts[f"a bump of {name}"] = box.changed(lifted | {name: np.asarray(height * bump)})
    # An undershoot may come and go long before the first of some even frames.
    early = box.span[0] + np.ptp(box.span) * np.logspace(-4, -1.5, 6)
    times = np.union1d(np.linspace(*box.span, _FRAMES), early)
    return {name: box.run(start, times) for name, start in starts.items()}


@_metric
def negativity(case: Case, *, time: float | None = None, length: float | None = None) -> Result:
    r"""How far below zero the field goes, from starts that touch zero.

    .. math:: \max(0, -\min_{x, t} u) \big/ \max_x u(0)

    0 if positivity holds. The worst over the data's start, lifted to zero if it is negative, and a
    bump on a flat zero. The box and the span are those of `mass_drift`.
    """
    box = box_of(case, time, length)
    if box.model.complex:
        raise Undefined("a complex field has no sign")
    if box.model.multipliers:
        raise Undefined("a start that touches zero does not stay so once it meets the constraints")

    def read(values: State) -> tuple[float, float, str]:
        depths = {n: -values[n].min() / (values[n][0].max() or box.size(n)) for n in case.variables}
        depth, name = max((depth, name) for name, depth in depths.items())
        return float(np.maximum(depth, 0.0)), 0.0, f"{name} reaches {values[name].min():.3g}"

    return _worst(box, _runs_from_zero(case, time, length), read)
