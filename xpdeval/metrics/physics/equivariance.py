"""Metrics that size a broken symmetry, or an arrow of time, by running the equation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.algebra import substitute
from xpdeval.equation.budget import Undecided, work_budget
from xpdeval.equation.terms import TIME, Coordinate, Fractional, Law, Leaf, Sum
from xpdeval.metrics.physics.drifts import failed
from xpdeval.metrics.physics.moves import (
    NAMED,
    Move,
    named_transformation,
    shortest_waves,
    turnable,
)
from xpdeval.metrics.physics.periodic_box import Bench, State, ripple
from xpdeval.metrics.physics.symbolic.prolongation import Transformation
from xpdeval.study.case import Case
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined

# Long enough to show a fault, and too short for chaos to pass rounding off as one.
_SHARE_OF_SPAN = 0.1

_simulated = register_metric(
    question="Q2", better="lower", suites=("physics",), per_field=False, needs=("equation",)
)


def _lopsided(bench: Bench) -> Bench:
    """A symmetric start would pass a test that the equation fails."""
    if bench.model.given:
        raise Undefined(f"the given field {', '.join(bench.model.given)} cannot be transformed")
    fields = {
        name: bench.start[name] + 0.3 * bench.size(name) * (1 + ripple(bench.grid, index + 3))
        for index, name in enumerate(bench.model.variables)
    }
    return replace(bench, start=bench.changed(fields))


def _distance(bench: Bench, found: State, wanted: State) -> float:
    """Relative to how much the fields vary at the start, so that an offset does not hide it."""
    names = bench.model.variables
    squared = sum(np.mean(np.abs(found[name] - wanted[name]) ** 2) for name in names)
    return math.sqrt(squared / sum(bench.start[name].var() for name in names))


def _last(values: State | None) -> State:
    return {name: frames[-1] for name, frames in (values or {}).items()}


def _backward(bench: Bench) -> Bench:
    """The bench for the same law with t → -t."""
    if bench.model.has_memory:
        raise Undefined("a law with memory cannot be run backward from one state")

    def reversed_(leaf: Leaf) -> Sum:
        jet = leaf.operand if isinstance(leaf, Fractional) else leaf
        odd = jet.name == TIME if isinstance(jet, Coordinate) else jet.order(TIME) % 2
        return -Sum.of(leaf) if odd else Sum.of(leaf)

    laws = [
        Law(law.variable, law.lhs, -substitute(law.rhs, reversed_)) for law in bench.equation.laws
    ]
    return replace(bench, equation=Equation.from_laws(laws))


@_simulated
def symmetry_error(
    case: Case,
    *,
    transformation: str | Mapping[str, str] | None = None,
    time: float | None = None,
    length: float | None = None,
) -> Iterator[Result]:
    r"""How far transforming and then solving lands from solving and then transforming.

    .. math:: \| S_t(g u_0) - g S_t(u_0) \| \big/ \| g u_0 - \overline{g u_0} \|

    0 for a symmetry g. There is a row for each main symmetry, unless `transformation` names one, as
    in ``"galilean"``, or spells one out as for the metric `symmetry`. The box is that of
    `mass_drift`, the span a tenth of it, and the start is made lopsided. A rotation is by 53.13°,
    on a square box with a start of long waves.
    """
    bench = _lopsided(Bench.of(case, time, length, _SHARE_OF_SPAN))
    if transformation is not None:
        yield _symmetry_error(bench, transformation)
        return
    for name in NAMED:
        if name != "rotation" or len(bench.model.dims) > 1:
            yield replace(_symmetry_error(bench, name), tags={"symmetry": name})


def _symmetry_error(bench: Bench, given: str | Mapping[str, str]) -> Result:
    try:
        with work_budget():
            if isinstance(given, str) and given in NAMED:
                bench = turnable(bench) if given == "rotation" else bench
                transformation = named_transformation(bench, given)
            else:
                transformation = Transformation.read(given, bench.model)
            move = Move.of(bench, transformation)
    except Undecided as reason:
        return Result(math.nan, math.nan, None, "undefined", str(reason))
    times = np.array(bench.span)
    key = (
        "symmetry run",
        bench.span,
        bench.grid.shape,
        bench.grid.axes[0].length,
        given == "rotation",
    )
    plain, failure = bench.case.cached(key, lambda: bench.run(bench.start, times))
    if failure is not None:
        return failed(failure, "from a lopsided start")
    other = replace(bench, grid=move.grid, start=move(bench.start, times[0]))
    new_times = move.times(times)
    if new_times[1] < new_times[0]:
        other, new_times = _backward(other), -new_times
    moved, failure = other.run(other.start, new_times)
    if failure is not None:
        return failed(failure, f"after {transformation}")
    wanted = move(_last(plain.values), times[1])
    value = _distance(other, _last(moved.values), wanted)
    error = _distance(other, _last(moved.companion), _last(moved.values))
    error += _distance(other, move(_last(plain.companion), times[1]), wanted)
    error += shortest_waves(_last(plain.values), bench.start, bench.grid) * move.drifts
    return Result(value, error, note=f"under {transformation}, {bench.setting}")


@_simulated
def reversibility_error(
    case: Case, *, time: float | None = None, length: float | None = None
) -> Result:
    r"""How far from its start the solution ends, when it is run forward and then back.

    .. math:: \| S_{-t} S_t u_0 - u_0 \| \big/ \| u_0 - \overline{u_0} \|

    Near 0 if the law loses no information. With diffusion the way back is ill-posed, and the row
    is `diverged` or `unresolved`: that is the arrow of time, and no fault. The box, span and start
    are those of `symmetry_error`. Section 4.4 of the paper.
    """
    bench = _lopsided(Bench.of(case, time, length, _SHARE_OF_SPAN))
    backward, times = _backward(bench), np.array(bench.span)
    there, failure = bench.run(bench.start, times)
    if failure is not None:
        return failed(failure, "on the way forward")
    back, failure = backward.run(_last(there.values), -times[::-1], _last(there.companion))
    with np.errstate(all="ignore"):
        value = _distance(bench, _last(back.values), bench.start)
    if failure is not None:
        return failed(failure, "irreversible, for on the way back", value)
    error = _distance(bench, _last(back.companion), _last(back.values))
    error += shortest_waves(_last(there.values), bench.start, bench.grid)
    return Result(value, error, note=f"there and back, {bench.setting}")
