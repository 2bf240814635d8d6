"""The engine for whatever the spectral one cannot take: walls, uneven points, memory in time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from xpdeval.numerics.conditions import FromData
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window
from xpdeval.solvers.finite_difference.closure import has_complex_values
from xpdeval.solvers.finite_difference.drive import Drive
from xpdeval.solvers.finite_difference.member import Fields, Member
from xpdeval.solvers.finite_difference.problem import Problem
from xpdeval.solvers.finite_difference.scheme import Scheme
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.outcome import Frames, Outcome
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.stopwatch import Stopwatch

if TYPE_CHECKING:
    pass

_IMPULSE_NOTE = (
    "a Riemann-Liouville law has no bounded solution from a non-zero start, so the start was taken "
    "as the initial value of the fractional integral; caputo(...) starts from the field itself"
)


class FiniteDifferenceEngine:
    """Eighth-order differences in space and SciPy's integrators in time; see `engine.Engine`.

    Each member has its own steps and its own mesh, so none depends on the others in its batch.
    """

    def __init__(
        self,
        ivp: IVP,
        solver: Solver,
        stopwatch: Stopwatch,
        *,
        companion: bool,
        ill_posed: bool = False,
    ) -> None:
        equation, grid, boundary, start = ivp.equation, ivp.grid, ivp.boundary, ivp.start
        (t0, horizon), drive, companion_start = ivp.span, ivp.forcing, ivp.perturbed
        horizon = float(horizon if horizon > t0 else t0 + 1.0)
        problem = Problem.of(equation.laws, horizon - t0, solver.rtol)
        names = problem.system.variables
        if missing := [name for name in names if name not in start]:
            raise Unsolvable(f"The start has no values for {', '.join(missing)}.")
        given = [drive.values.get(jet.field, 0.0) for jet in problem.given] if drive else []
        arrays = (*(start[name] for name in names), *given)
        is_complex = equation.is_complex or any(np.iscomplexobj(np.asarray(a)) for a in arrays)
        with np.errstate(all="ignore"):
            dtype = complex if is_complex or has_complex_values(boundary, grid.names) else float
        self._scheme = Scheme(problem, grid, boundary, solver, dtype, float(t0), horizon)
        self._companion, self._reached, self._drive = companion, float(t0), drive
        walls = (wall for pair in boundary.conditions.values() for wall in pair)
        self._driven = bool(problem.given) or any(isinstance(wall, FromData) for wall in walls)

        def of_member(values: Mapping[str, np.ndarray], index: int) -> dict[str, np.ndarray]:
            return {name: np.array(values.get(name, start[name])[index], dtype) for name in names}

        self._members = []
        for index in range(len(start[names[0]])):
            own = of_member(start, index)
            perturbed = None if companion_start is None else of_member(companion_start, index)
            with np.errstate(all="ignore"):
                member = Member(self._scheme, own, perturbed, companion)
            if member.alive and _starts_with_impulse(problem, own):
                member.outcome = Outcome(note=_IMPULSE_NOTE)
            self._members.append(member)

    @property
    def outcomes(self) -> Sequence[Outcome]:
        return [member.outcome for member in self._members]

    @property
    def evaluations(self) -> int:
        return max((member.work.evaluations for member in self._members), default=0)

    def advance(self, times: np.ndarray, drive: Window | None = None) -> Frames:
        scheme, times = self._scheme, np.asarray(times, float)
        if len(times) and (times[0] < self._reached or (np.diff(times) < 0).any()):
            raise ValueError(f"The times must increase from {self._reached:g}, the last reached.")
        if drive is not None:
            self._drive = None  # The first window would otherwise travel with every pickle.
        drive = (drive or self._drive) if self._driven else None
        shape = (len(self._members), len(times), *scheme.grid.shape)
        outputs: list[dict[str, np.ndarray]] = [
            {name: np.empty(shape, scheme.dtype) for name in scheme.problem.system.fields}
            for _ in range(1 + self._companion)
        ]
        for index, member in enumerate(self._members):
            own: list[Fields] = [
                {name: frames[index] for name, frames in each.items()} for each in outputs
            ]
            with np.errstate(all="ignore"):
                member.advance(times, self._data(drive, index) if drive else None, own)
        self._reached = float(times[-1]) if len(times) else self._reached
        return Frames(outputs[0], outputs[1] if self._companion else None)

    def _data(self, drive: Window, index: int) -> Drive:
        values = {name: array[index % len(array)] for name, array in drive.values.items()}
        return Drive(
            np.asarray(drive.times, float), values, self._scheme.grid, self._scheme.boundary
        )


def _starts_with_impulse(problem: Problem, start: Mapping[str, np.ndarray]) -> bool:
    impulses = [memory.owner for memory in problem.memories if memory.impulse != 1]
    for name in impulses:
        field, order = problem.origins[name]
        if order and start[field].any():
            raise Unsolvable(
                f"A Riemann-Liouville law of order above 1 needs {field} to start at zero. "
                "Use caputo(...) to start from a field."
            )
    return any(start[name].any() for name in impulses)
