"""From an equation and a start to the engine that solves it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from xpdeval.equation.leaves import has_memory, is_nonlocal
from xpdeval.equation.terms import Coordinate, Law
from xpdeval.numerics.composite import Checked, Divided, IllPosed
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.engine import Engine, Window, of_members
from xpdeval.numerics.fronts.diffusion import densities_with_fronts
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.posedness import ill_posed_reason, objection
from xpdeval.numerics.solver import Solver
from xpdeval.numerics.spectral.engine import SpectralEngine
from xpdeval.numerics.system import Unsolvable, first_order_system

if TYPE_CHECKING:
    from xpdeval.equation.equation import Equation

_State = Mapping[str, np.ndarray]

# An ill-posed run has no accuracy to aim at: it only has to show whether it blows up.
_ILL_POSED_RTOL = 1e-3
_ILL_POSED_BUDGET_SHARE = 10
_LOOSEST_CHECK = 0.03


def start_run(
    equation: Equation,
    grid: Grid,
    boundary: Boundary,
    solver: Solver,
    start: _State,
    t0: float,
    *,
    horizon: float,
    companion: bool = True,
    companion_start: _State | None = None,
    drive: Window | None = None,
    teams: np.ndarray | None = None,
) -> Engine:
    """An engine at `t0` that will be asked for times up to `horizon`.

    `start` holds an array (member, *space) for each variable, and for ``"u_t"`` if the law is
    second order in time. The companion begins at `companion_start`, if there is one. `drive` is
    the data around `t0` for given fields and for walls that follow the data. Members with the same
    number in `teams` are of use only together, so an engine that gives one up may give up all.

    Members whose equation is ill-posed are solved at the data's resolution, and are `diverged`
    if they blow up there and `unresolved` if they do not. Those with a front that borders on
    zero have an engine of their own.
    """
    run = _Run(equation, grid, boundary, solver, start, t0, horizon, companion_start, drive, teams)
    _check_start(run)
    fronts, reasons = _fronts(run), _ill_posed_reasons(run)
    # Members go together if they have the same fronts, or else if they are alike in posedness.
    alike: dict[tuple[str, ...] | bool, list[int]] = {}
    for member in range(run.count):
        alike.setdefault(fronts[member] or bool(reasons[member]), []).append(member)
    members, engines = [np.array(group) for group in alike.values()], []
    for chosen in members:
        part = run.of(chosen) if len(members) > 1 else run
        if densities := fronts[chosen[0]]:
            engines.append(_front_engine(part, companion, densities))
        else:
            engines.append(_engine(part, companion, [why for m in chosen if (why := reasons[m])]))
    return Divided(engines, members) if len(engines) > 1 else engines[0]


@dataclass(frozen=True, eq=False)
class _Run:
    equation: Equation
    grid: Grid
    boundary: Boundary
    solver: Solver
    start: _State
    t0: float
    horizon: float
    companion_start: _State | None
    drive: Window | None
    teams: np.ndarray | None

    @property
    def count(self) -> int:
        return len(self.start[self.equation.variables[0]])

    def first_states(self) -> dict[str, np.ndarray]:
        """The start, and the given fields at its time."""
        if self.drive is None:
            return dict(self.start)
        frame, values = int(np.abs(self.drive.times - self.t0).argmin()), self.drive.values
        given = (name for name in self.equation.given if name in values)
        return {**self.start, **{name: np.nan_to_num(values[name][:, frame]) for name in given}}

    def of(self, members: np.ndarray) -> _Run:
        other, drive = self.companion_start, self.drive
        return replace(
            self,
            start=of_members(self.start, members),
            companion_start=other and of_members(other, members),
            drive=drive and drive.members(members),
            teams=None if self.teams is None else self.teams[members],
        )


def _check_start(run: _Run) -> None:
    equation = run.equation
    needed = equation.variables if has_memory(equation.laws) else None
    for name in needed or first_order_system(equation.laws).variables:
        if name not in run.start:
            raise Unsolvable(f"The start has no {name}. Add it as a variable of a Dataset.")
        if not np.isfinite(run.start[name]).all():
            raise Unsolvable(f"The start of {name} has missing or infinite values. Fill them in.")


def _fronts(run: _Run) -> list[tuple[str, ...]]:
    """For each member, the densities whose fronts Fourier modes cannot follow."""
    equation, states = run.equation, run.first_states()
    plain = run.grid.fourier and not has_memory(equation.laws) and not equation.is_complex
    if not plain or any(map(np.iscomplexobj, states.values())):
        return [()] * run.count
    return densities_with_fronts(first_order_system(equation.laws), run.grid, states, run.t0)


def _front_engine(run: _Run, companion: bool, densities: tuple[str, ...]) -> Engine:
    from xpdeval.numerics.fronts.engine import FrontEngine

    system = first_order_system(run.equation.laws)
    return FrontEngine(
        system,
        densities,
        run.grid,
        run.solver,
        run.start,
        run.t0,
        horizon=run.horizon,
        companion=companion,
        companion_start=run.companion_start,
        drive=run.drive,
    )


def _ill_posed_reasons(run: _Run) -> list[str | None]:
    laws, states, count = run.equation.laws, run.first_states(), run.count

    def reason(member: int) -> str | None:
        state = of_members(states, np.array([member]))
        return ill_posed_reason(laws, run.grid.names, state, run.grid)

    if _posedness_depends_on_state(run):
        return [reason(member) for member in range(count)]
    real = not any(map(np.iscomplexobj, states.values()))
    return [None if real and _is_well_posed(laws, run.grid.names) else reason(0)] * count


@lru_cache(maxsize=256)
def _is_well_posed(laws: tuple[Law, ...], dims: tuple[str, ...]) -> bool:
    """Whatever the state and the place; an evaluation asks this for every run that it starts."""
    factors = (factor for law in laws for factor in law.rhs.walk())
    placed = any(isinstance(factor, Coordinate) for factor in factors)
    return not placed and objection(laws, dims, None) is None


def _posedness_depends_on_state(run: _Run) -> bool:
    """It cannot for one real field whose highest even derivative has a constant coefficient."""
    laws = run.equation.laws
    terms = [term for law in laws for term, _ in law.rhs.terms if term.jets]
    orders = {term: max(jet.space_order for jet in term.jets) for term in terms}
    varying = [order for term, order in orders.items() if term.degree != 1 or is_nonlocal(term)]
    plain = len(laws) == 1 and laws[0].time_order == 1 and not run.equation.is_complex
    if plain and not any(map(np.iscomplexobj, run.start.values())):
        highest = max(orders.values(), default=0)
        outranked = highest % 2 == 0 and max(varying, default=0) < highest
        return not outranked and max(varying, default=0) > 1
    return any(varying)


def _engine(run: _Run, companion: bool, reasons: list[str]) -> Engine:
    if not reasons:
        return _plain_engine(run, companion, ill_posed=False)
    solver = replace(
        run.solver,
        rtol=max(run.solver.rtol, _ILL_POSED_RTOL),
        refine=run.solver.refine if run.solver.fixed_resolution else 1,
        max_evaluations=max(1, run.solver.max_evaluations // _ILL_POSED_BUDGET_SHARE),
    )
    engine = _plain_engine(replace(run, solver=solver), companion, ill_posed=True)
    return IllPosed(engine, reasons, run.t0)


def _plain_engine(run: _Run, companion: bool, *, ill_posed: bool) -> Engine:
    equation, grid, solver = run.equation, run.grid, run.solver
    options: dict[str, Any] = {"horizon": run.horizon, "drive": run.drive}
    paired: dict[str, Any] = {"companion": companion, "companion_start": run.companion_start}
    if has_memory(equation.laws) or not grid.fourier:
        from xpdeval.numerics.walls import WallEngine

        return WallEngine(
            equation, grid, run.boundary, solver, run.start, run.t0, **options, **paired
        )

    def spectral(solver: Solver, start: _State, **more: Any) -> Engine:
        more |= {"ill_posed": ill_posed, "teams": run.teams}
        return SpectralEngine(equation.laws, grid, solver, start, run.t0, **options, **more)

    if solver.dt is None or not companion or ill_posed:
        return spectral(solver, run.start, **paired)
    adaptive = Solver(
        rtol=_checking_rtol(solver, run.horizon - run.t0), max_evaluations=solver.max_evaluations
    )
    return Checked(
        spectral(solver, run.start, companion=False),
        spectral(adaptive, {**run.start, **(run.companion_start or {})}, companion=False),
    )


def _checking_rtol(solver: Solver, span: float) -> float:
    """The run that checks a fixed step needs only to be well ahead of it."""
    assert solver.dt is not None
    order = {"etd1": 1, "etdrk2": 2}.get(solver.scheme, 4)
    # Adaptive runs end far inside their rtol, and n steps seldom do better than n^-order.
    rtol = 30 * (solver.dt / max(span, solver.dt)) ** order
    return min(max(rtol, solver.rtol / 10, 1e-13), _LOOSEST_CHECK)
