"""Runs that start at the edge of their law's domain, as a Gaussian does under u*log(u).

There any solver's error, however small, can carry a logarithm's or a root's argument below zero.
So reaction terms are continued past zero, and a run that is still not finite is `unresolved`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from xpdeval.equation import Equation, algebra
from xpdeval.equation.terms import Call, Factor, Group, Jet, Power, Sum, Term
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.window import Window
from xpdeval.solvers.ivp import IVP, State
from xpdeval.solvers.outcome import Engine, Frames, Outcome, StopReason

# Of an argument's largest value: about how far Fourier modes overshoot at a jump.
_RINGING = 0.1
_TINY = 1e-100
_NOTE = "by t = {} it has left the domain of a logarithm or a root, at whose edge it started"


def starts_at_edge(ivp: IVP) -> np.ndarray:
    """For each member, whether it is within our own error of leaving the law's domain."""
    if not _arguments(ivp.equation) or any(map(np.iscomplexobj, ivp.start.values())):
        return np.zeros(ivp.members, bool)
    return abs(_margins(ivp.equation, ivp.start, ivp.grid.array_axes)) < _RINGING


@lru_cache(maxsize=64)
def continued(equation: Equation) -> Equation:
    """The same within its domain. Past it, reaction terms have log|g| and g |g|^(p - 1)."""

    def factor(own: Factor, power: Power) -> Sum:
        argument = _argument(own, power)
        if argument not in _arguments(equation):
            return Sum.of(Term.of(own, power))
        assert argument is not None
        size = algebra.call("abs", argument) + Sum.of(_TINY)
        if isinstance(power, int):
            return algebra.power(algebra.call("log", size), power)
        # Not `algebra.power`, which would scale the sum by its tiny first coefficient.
        return argument * Sum.of(Term.of(Group(size), power - 1))

    def term(own: Term) -> Sum:
        if any(jet.orders for jet in own.jets):
            return Sum.of(own)
        return math.prod((factor(*pair) for pair in own.factors), start=Sum.of(1.0))

    return Equation.from_laws(
        replace(law, rhs=algebra.total(term(t) * c for t, c in law.rhs.terms))
        for law in equation.laws
    )


class AtDomainEdge:
    """An engine for the `continued` equation, which holds while the run stays near its domain."""

    def __init__(self, engine: Engine, ivp: IVP) -> None:
        self._engine, self._equation, self._axes = engine, ivp.equation, ivp.grid.array_axes
        self._left = np.full(ivp.members, math.inf)

    @property
    def outcomes(self) -> Sequence[Outcome]:
        outcomes = list(self._engine.outcomes)
        for member, own in enumerate(outcomes):
            if own.not_finite or self._left[member] < own.time:
                time = min(own.time, self._left[member])
                ours = Outcome.after(time, StopReason.SINGULAR, _NOTE)
                outcomes[member] = replace(ours, time=time)
        return outcomes

    @property
    def evaluations(self) -> int:
        return self._engine.evaluations

    def advance(self, times: np.ndarray, forcing: Window | None = None) -> Frames:
        frames = self._engine.advance(times, forcing)
        outside = _margins(self._equation, frames.values, self._axes) < -_RINGING
        first = np.where(outside, times, math.inf).min(axis=1, initial=math.inf)
        self._left = np.minimum(self._left, first)
        return frames


@np.errstate(all="ignore")
def _margins(equation: Equation, fields: State, axes: tuple[int, ...]) -> np.ndarray:
    """The least value of any argument, as a share of its largest size."""
    values = (evaluate_sum(g, lambda jet: fields[jet.field]) for g in _arguments(equation))
    return np.min([g.min(axes) / np.maximum(abs(g).max(axes), _TINY) for g in values], axis=0)


@lru_cache(maxsize=256)
def _arguments(equation: Equation) -> tuple[Sum, ...]:
    """What stands under a logarithm or a root, if it depends on the fields' values alone."""
    own = {Jet(name) for name in equation.variables}
    terms = (term for law in equation.laws for term, _ in law.rhs.terms)
    found = dict.fromkeys(_argument(*pair) for term in terms for pair in term.factors)
    return tuple(
        argument
        for argument in found
        if argument is not None
        and not equation.is_complex
        and all(f in own or isinstance(f, Call | Group) for f in argument.walk())
    )


def _argument(factor: Factor, power: Power) -> Sum | None:
    if isinstance(factor, Call) and factor.function == "abs":
        return None
    if not isinstance(power, int):
        return factor.body if isinstance(factor, Group) else Sum.of(factor)
    return factor.argument if isinstance(factor, Call) and factor.function == "log" else None
