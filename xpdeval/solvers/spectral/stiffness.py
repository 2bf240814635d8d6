"""Derivatives with varying coefficients, as in u*u_xx, which the linear part does not hold."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from xpdeval.equation.terms import Jet, Sum
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.solvers.derivatives import Operator, operators_in, order_of
from xpdeval.solvers.spectral.problem import SpectralSystem
from xpdeval.solvers.spectral.splitting import Splitting, field_of

_NUDGE = 1e-6
_MARGIN = 0.5
_STEADY = 3.0


@lru_cache(maxsize=256)
def stiff_operators(splitting: Splitting, every: bool) -> tuple[tuple[int, Operator], ...]:
    """By variable, its own derivatives in N: `every` one, or those of the top order."""
    found = []
    for target, name in enumerate(splitting.system.variables):
        own = (e.operator for e in splitting.linear if e.target == target)
        highest = max((order_of(op) for op in own if field_of(op) == name), default=0)
        for operator in operators_in(splitting.nonlinear[target]):
            order = order_of(operator)
            if field_of(operator) == name and (
                order != 1 if every else order >= max(highest, 1.01)
            ):
                found.append((target, operator))
    return tuple(found)


def with_frozen(
    problem: SpectralSystem, state: np.ndarray, time: float, *, every: bool = False
) -> SpectralSystem:
    """The problem with a constant for each stiff operator; itself, if its own are near enough."""
    operators = tuple(problem.frozen) or stiff_operators(problem.splitting, every)
    if not operators:
        return problem
    values, frozen, stale = problem.pointwise(state, time), {}, not problem.frozen
    for target, operator in operators:
        slope = _slope(problem.splitting.nonlinear[target], operator, values)
        parts = np.stack([slope.real.ravel(), slope.imag.ravel()])
        low, high = complex(*parts.min(axis=1)), complex(*parts.max(axis=1))
        centre, spread = (low + high) / 2, abs(high - low) / 2
        symbol = problem.basis.symbol(operator)
        # Err towards damping: what is left in the nonlinear term must stay the smaller part.
        if np.all(symbol.imag == 0) and (symbol.real.min() >= 0 or symbol.real.max() <= 0):
            centre -= _MARGIN * spread * np.sign(symbol.real.sum())
        elif isinstance(operator, Jet) and operator.space_order % 2 == 0:
            centre = spread = 0.0
        frozen[target, operator] = centre
        drift = abs(centre - problem.frozen.get((target, operator), 0))
        stale |= drift > 0.1 * spread + 0.02 * abs(centre)
    return replace(problem, frozen=frozen) if stale else problem


def with_drift(problem: SpectralSystem, state: np.ndarray) -> SpectralSystem:
    """The problem with a constant for each speed that hardly varies, as u's does near 300 K."""
    splitting, drift = problem.splitting, {}
    values = problem.pointwise(state, 0.0)
    for target, (name, nonlinear) in enumerate(
        zip(splitting.system.variables, splitting.nonlinear, strict=True)
    ):
        for operator in operators_in(nonlinear):
            if field_of(operator) == name and order_of(operator) == 1:
                speeds = _slope(nonlinear, operator, values).real
                if abs(speeds.mean()) > _STEADY * np.ptp(speeds):
                    drift[target, operator] = complex(speeds.mean())
    return replace(problem, drift=drift)


def divides_by_zero(problem: SpectralSystem, state: np.ndarray) -> bool:
    """Whether a denominator in the nonlinear term changes sign within some row of the start."""
    terms = (term for nonlinear in problem.splitting.nonlinear for term, _ in nonlinear.terms)
    below = {factor for term in terms for factor, power in term.factors if power < 0}
    if not below or not problem.basis.real:
        return False
    values, space = problem.pointwise(state, 0.0), tuple(range(-len(problem.points), 0))
    for factor in below:
        denominator = evaluate_sum(Sum.of(factor), values.__getitem__) + np.zeros(problem.points)
        if (denominator.min(axis=space) * denominator.max(axis=space) < 0).any():
            return True
    return False


def fastest_rate(problem: SpectralSystem, state: np.ndarray, time: float) -> float:
    """A bound on how fast the derivatives in the nonlinear term act on the finest modes."""
    values = problem.pointwise(state, time)
    return sum(
        float(np.abs(_slope(nonlinear, operator, values)).max())
        * float(np.abs(problem.basis.symbol(operator) / mass).max())
        for nonlinear, mass in zip(problem.splitting.nonlinear, problem.masses, strict=True)
        for operator in operators_in(nonlinear)
        if order_of(operator) > 0
    )


def _slope(nonlinear: Sum, operator: Operator, values: dict[Any, Any]) -> np.ndarray:
    """The derivative of `nonlinear` by one operator's values, which need not be differentiable."""
    nudge = _NUDGE * (np.abs(values[operator]).max() or 1.0)
    nudged = values | {operator: values[operator] + nudge}
    change = evaluate_sum(nonlinear, nudged.__getitem__) - evaluate_sum(
        nonlinear, values.__getitem__
    )
    return np.nan_to_num(change / nudge, posinf=0, neginf=0)
