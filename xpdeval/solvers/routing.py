"""Which engine solves which members of a problem."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from xpdeval.equation.leaves import has_memory, is_nonlocal
from xpdeval.equation.spikes import spikes
from xpdeval.equation.terms import Coordinate, Law
from xpdeval.numerics.stability.posedness import ill_posed_reason, objection
from xpdeval.numerics.system import (
    NO_PERIODIC_BOX,
    NeedsPeriodicBox,
    Unsolvable,
    first_order_system,
)
from xpdeval.numerics.window import of_members
from xpdeval.solvers import accuracy
from xpdeval.solvers.composite import Absent, Divided, IllPosed, Paired, with_noise
from xpdeval.solvers.finite_difference.fronts import EMPTY, fronts
from xpdeval.solvers.finite_difference.shocks import conservation_law
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.law_domain import AtDomainEdge, continued, starts_at_edge
from xpdeval.solvers.outcome import Engine
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.spectral.engine import SpectralEngine
from xpdeval.solvers.stopwatch import Stopwatch


def engine_for(ivp: IVP, solver: Solver, stopwatch: Stopwatch, *, companion: bool) -> Engine:
    """Members whose equation is ill-posed are solved at the data's resolution, and are `diverged`
    if they blow up there and `unresolved` if they do not. Those with a front that borders on zero
    are solved by finite differences, and those with no start sit out."""
    if ivp.equation.constraints and (ivp.boundary.region is not None or not ivp.grid.fourier):
        raise NeedsPeriodicBox(NO_PERIODIC_BOX)
    if ivp.forcing_noise and companion:
        # Noise in a given field moves a run as noise in its start does, so the companion feels it.
        quiet, noise = replace(ivp, forcing_noise={}), (ivp.forcing_noise, ivp.seed)
        noisy = replace(quiet, forcing=ivp.forcing and with_noise(ivp.forcing, *noise))
        run = engine_for(quiet, solver, stopwatch, companion=False)
        return Paired(run, engine_for(noisy, solver, stopwatch, companion=True), *noise)
    finite = (np.isfinite(values).all(ivp.grid.array_axes) for values in ivp.start.values())
    present = np.all(np.broadcast_arrays(*finite), axis=0)
    if not present.any():
        return Absent(ivp, companion)
    kinds, reasons = present.astype(int), list[str | None]()
    if present.all():
        at_front, at_edge = _have_fronts(ivp), starts_at_edge(ivp)
        reasons = [
            None if f else why for f, why in zip(at_front, _ill_posed_reasons(ivp), strict=True)
        ]
        if ivp.teams is not None and any(reasons):
            # One ill-posed member settles its team's row, so the others need no more work than it.
            settled = {team: why for team, why in zip(ivp.teams, reasons, strict=True) if why}
            reasons = [settled.get(team) for team in ivp.teams]
        kinds = np.where(list(map(bool, reasons)), -1, at_front + 2 * at_edge)
    if (kinds != kinds[0]).any():
        groups = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
        engines = [engine_for(ivp.of(g), solver, stopwatch, companion=companion) for g in groups]
        return Divided(engines, groups)
    ill_posed = any(reasons)
    solver = accuracy.for_ill_posed(solver) if ill_posed else solver
    stated, watched = ivp, at_edge[0] and not (ill_posed or at_front[0])
    ivp = replace(ivp, equation=continued(ivp.equation)) if watched else ivp
    if _suits_fourier_modes(ivp, solver) and (ill_posed or not at_front[0]):
        engine = _spectral(ivp, solver, stopwatch, companion=companion, ill_posed=ill_posed)
    else:
        # It needs SciPy's sparse matrices, which are slow to import.
        from xpdeval.solvers.finite_difference.engine import FiniteDifferenceEngine

        engine = FiniteDifferenceEngine(
            ivp, solver, stopwatch, companion=companion, ill_posed=ill_posed
        )
    if watched:
        return AtDomainEdge(engine, stated)
    return IllPosed(engine, list(filter(None, reasons)), ivp.span[0]) if ill_posed else engine


def _spectral(
    ivp: IVP, solver: Solver, stopwatch: Stopwatch, *, companion: bool, ill_posed: bool
) -> Engine:
    if solver.dt is None or not companion or ill_posed:
        return SpectralEngine(ivp, solver, stopwatch, companion=companion, ill_posed=ill_posed)
    moved = replace(ivp, start=ivp.companion_start)
    adaptive = accuracy.for_checking(solver, ivp.span[1] - ivp.span[0])
    run = SpectralEngine(ivp, solver, stopwatch, companion=False)
    return Paired(run, SpectralEngine(moved, adaptive, stopwatch, companion=False), {})


def _suits_fourier_modes(ivp: IVP, solver: Solver) -> bool:
    """Not if nothing smooths the solution: it may form shocks, or each point goes its own way."""
    laws = ivp.equation.laws
    if has_memory(laws) or not ivp.grid.fourier or ivp.boundary.region:
        return False
    system = first_order_system(laws)
    if ivp.stepped or any(map(spikes, system.rates)):
        from xpdeval.solvers.finite_difference.problem import PreparedEquation

        if PreparedEquation.of(laws, 1.0, solver.rtol).layers(ivp.stepped):
            if ivp.equation.constraints:
                raise Unsolvable("A flux across a step is not solved under constraints.")
            return False
    if (
        solver.scheme != "auto"
        or solver.dt
        or system.divisors
        or any(map(is_nonlocal, system.rates))
    ):
        return True
    orders = {j.space_order for s in (*system.rates, *system.masses) for j in s.jets}
    if orders <= {0}:
        return False
    if max(orders) > 1 or ivp.equation.is_complex or any(map(np.iscomplexobj, ivp.start.values())):
        return True
    return conservation_law(system) is None


def _have_fronts(ivp: IVP) -> list[bool]:
    """Fourier modes ripple ahead of a porous-medium front, where the equation is ill-posed."""
    if not ivp.grid.fourier or has_memory(ivp.equation.laws) or ivp.equation.is_complex:
        return [False] * ivp.members
    system = first_order_system(ivp.equation.laws)
    order = max((jet.space_order for rate in system.rates for jet in rate.jets), default=0)
    if order != 2 or system.divisors or any(map(is_nonlocal, system.rates)):
        return [False] * ivp.members
    return [any(front.density for front in own) for own in fronts(system, ivp, EMPTY)]


def _ill_posed_reasons(ivp: IVP) -> list[str | None]:
    laws, states, count = ivp.equation.laws, ivp.first_states(), ivp.members

    def reason(member: int) -> str | None:
        state = of_members(states, np.array([member]))
        return ill_posed_reason(laws, ivp.grid.names, state, ivp.grid)

    if _posedness_depends_on_state(ivp):
        return [reason(member) for member in range(count)]
    real = not any(map(np.iscomplexobj, states.values()))
    return [None if real and _is_well_posed(laws, ivp.grid.names) else reason(0)] * count


@lru_cache(maxsize=256)
def _is_well_posed(laws: tuple[Law, ...], dims: tuple[str, ...]) -> bool:
    """Whatever the state and the place; an evaluation asks this for every run that it starts."""
    factors = (factor for law in laws for factor in law.rhs.walk())
    placed = any(isinstance(factor, Coordinate) for factor in factors)
    return not placed and objection(laws, dims, None) is None


def _posedness_depends_on_state(ivp: IVP) -> bool:
    """It cannot for one real field whose highest even derivative has a constant coefficient."""
    laws = ivp.equation.laws
    terms = [term for law in laws for term, _ in law.rhs.terms if term.jets]
    orders = {term: max(jet.space_order for jet in term.jets) for term in terms}
    varying = [order for term, order in orders.items() if term.degree != 1 or is_nonlocal(term)]
    plain = len(laws) == 1 and laws[0].time_order == 1 and not ivp.equation.is_complex
    if plain and not any(map(np.iscomplexobj, ivp.start.values())):
        highest = max(orders.values(), default=0)
        outranked = highest % 2 == 0 and max(varying, default=0) < highest
        return not outranked and max(varying, default=0) > 1
    return any(varying)
