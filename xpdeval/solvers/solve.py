"""`solve`, the one way from an initial-value problem to its solution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.equation.leaves import has_memory
from xpdeval.numerics.origin import check_origin
from xpdeval.numerics.system import Unsolvable, first_order_system, rate_name
from xpdeval.numerics.window import Window
from xpdeval.solvers.composite import Absent
from xpdeval.solvers.ivp import IVP, Record, is_driven
from xpdeval.solvers.outcome import Effort, Engine, Frames, Outcome, StopReason, worst_failure
from xpdeval.solvers.routing import engine_for
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.stopwatch import OutOfTime, Stopwatch


def solve(
    ivp: IVP,
    solver: Solver,
    *,
    companion: bool = False,
    record: Record | None = None,
    stopwatch: Stopwatch | None = None,
) -> Integration:
    """The run at its start, ready to `advance`.

    With a `record`, the forcing is read from it. Runs that share a `stopwatch` share the solver's
    `max_seconds`. What befalls a member is its outcome; an equation that cannot be marched in time
    raises `Unsolvable`, and any other error is ours.
    """
    equation, t0 = ivp.equation, ivp.span[0]
    solver.check_size(ivp.grid.shape)
    orders = {law.variable: math.ceil(law.time_order) for law in equation.laws}
    needed = [rate_name(field, n) for field, order in orders.items() for n in range(order)]
    for name in (
        needed if has_memory(equation.laws) else first_order_system(equation.laws).variables
    ):
        if name not in ivp.start:
            raise Unsolvable(f"The start has no {name}. Add it as a variable of a Dataset.")
    if region := ivp.boundary.region:
        start, moved = (
            {name: region.filled(values, ivp.grid) for name, values in state.items()}
            for state in (ivp.start, ivp.perturbed or {})
        )
        ivp = replace(ivp, start=start, perturbed=moved or None)
    check_origin(equation.laws, ivp.grid)
    record = record if is_driven(equation, ivp.boundary) else None
    if record is not None:
        ivp = replace(ivp, forcing=record(t0, t0))
    stopwatch = stopwatch or Stopwatch(solver.max_seconds)
    engine = engine_for(ivp, solver, stopwatch, companion=companion)
    return Integration(engine, Absent(ivp, companion), ivp.span, t0, record, stopwatch)


@dataclass(eq=False)
class Integration:
    """A run that has got to the time `reached`. It can be pickled and copied between calls."""

    engine: Engine
    stand_in: Absent
    span: tuple[float, float]
    reached: float
    record: Record | None
    stopwatch: Stopwatch

    @property
    def outcomes(self) -> Sequence[Outcome]:
        """One per member, for the frames returned so far."""
        return self.engine.outcomes

    @property
    def failure(self) -> Outcome | None:
        return worst_failure(self.outcomes)

    @property
    def evaluations(self) -> int:
        """How often the right-hand side has been evaluated for one member."""
        return self.engine.evaluations

    @property
    def effort(self) -> Effort:
        first, last = self.span
        ends = [o.time for o in self.outcomes if o.reason == StopReason.BUDGET]
        done = max(min(ends, default=last) - first, 1e-300) / max(last - first, 1e-300)
        reasons = frozenset(o.reason for o in self.outcomes if o.reason)
        return Effort(self.evaluations, self.evaluations / done, reasons)

    def advance(self, times: np.ndarray, forcing: Window | None = None) -> Frames:
        """The solution at `times`, which increase from the time reached, or repeat it.

        `forcing` covers the time reached through `times[-1]`, with a few frames more where the data
        has them. Without it, that of the record is read, or else the last one given stays.
        """
        if self.record is None:
            return self._advanced(times, forcing)
        stops = self.record.stops
        stops = stops[(stops > self.reached) & (stops < times[-1])]
        parts, reached = [], []
        wanted = np.split(times, np.searchsorted(times, stops, "right"))
        for stop, own in zip([*stops, times[-1]], wanted, strict=True):
            reached.append(np.union1d(own, [stop]))
            parts.append(self._advanced(reached[-1], self.record(self.reached, stop)))
        return Frames.joined(parts, 1, np.concatenate(reached).searchsorted(times))

    def _advanced(self, times: np.ndarray, forcing: Window | None) -> Frames:
        before = list(self.outcomes)
        try:
            with self.stopwatch.running():
                frames = self.engine.advance(times, forcing)
        except OutOfTime:
            note = f"its {self.stopwatch.limit:g} s ran out; raise max_seconds in the Solver"
            late = Outcome("unresolved", self.reached, note, StopReason.TIME)
            self.stand_in.outcomes = [late if old.status == "ok" else old for old in before]
            self.stand_in.evaluations, self.engine = self.evaluations, self.stand_in
            frames = self.engine.advance(times, forcing)
        self.reached = float(times[-1])
        return frames
