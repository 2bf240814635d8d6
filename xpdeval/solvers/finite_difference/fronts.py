"""Diffusion that vanishes where the field does, as in the porous-medium equation.

Expanded, (u³)_xx is 3u²u_xx + 6u u_x², which is zero at every node where u is: a front would stand
still on any mesh, and at any order. So the potential u³ is differenced instead.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xpdeval.equation.calculus import differentiate, partial
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Jet, Sum, Term
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.solvers.finite_difference.problem import Problem
from xpdeval.solvers.fronts.diffusion import DIP

# As shares of the field's peak: low enough to make a front, and as good as zero.
_LOW, _NEGLIGIBLE = 0.02, 1e-3
_FEWEST_DRY_POINTS = 3


@dataclass(frozen=True)
class Front:
    """The rate of `field` holds the second derivative of `potential` along `dim`.

    A `mirrored` one would diffuse backwards below zero, where only noise and ripples go.
    """

    field: str
    dim: str
    potential: Sum
    mirrored: bool

    @property
    def term(self) -> Sum:
        return differentiate(differentiate(self.potential, self.dim), self.dim)

    def values(self, u: np.ndarray) -> np.ndarray:
        if self.mirrored:
            return np.sign(u) * _at(self.potential, np.abs(u))
        return _at(self.potential, u)

    def slopes(self, u: np.ndarray) -> np.ndarray:
        return _at(partial(self.potential, Jet(self.field)), np.abs(u) if self.mirrored else u)


def fronts(
    problem: Problem, start: Mapping[str, np.ndarray], dims: Sequence[str]
) -> Iterator[Front]:
    """Those of the fields that come near zero in this start."""
    for field in problem.system.fields:
        u = start[field]
        peak = np.abs(u).max()
        if np.iscomplexobj(u) or problem.masses or u.min() > _LOW * peak:
            continue
        for dim in dims:
            front = _front(problem, field, dim, peak or 1.0)
            if front and not (front.mirrored and u.min() < -DIP * peak):
                yield front


def stuck_field(
    problem: Problem, start: Mapping[str, np.ndarray], dims: Sequence[str]
) -> str | None:
    """A field with a front that would stand still, because its diffusion has no potential."""
    followed = {front.field for front in fronts(problem, start, dims)}
    for field in problem.system.fields:
        dry = np.abs(start[field]) <= _NEGLIGIBLE * np.abs(start[field]).max()
        highest = max((jet_of(leaf).space_order for leaf in problem.leaves_of(field)), default=0)
        powers = [
            dict(term.factors).get(Jet(field), 0)
            for (name, leaf), slope in problem.slopes.items()
            if name == jet_of(leaf).field == field and jet_of(leaf).space_order == highest > 1
            for term, _ in slope.terms
        ]
        if field not in followed and min(powers, default=0) > 1 and _has_a_plateau(dry):
            return field
    return None


def _has_a_plateau(dry: np.ndarray) -> bool:
    from scipy.ndimage import minimum_filter

    return bool(minimum_filter(dry, _FEWEST_DRY_POINTS).any() and not dry.all())


def _front(problem: Problem, field: str, dim: str, peak: float) -> Front | None:
    u = Jet(field)
    diffusivity = problem.slopes.get((field, u.differentiated(dim, 2)), Sum())
    powers = [dict(term.factors).get(u, 0) for term, _ in diffusivity.terms]
    if set(diffusivity.walk()) != {u} or min(powers) <= 0:
        return None
    potential = Sum.collect(
        (term * Term.of(u), value / (power + 1))
        for (term, value), power in zip(diffusivity.terms, powers, strict=True)
    )
    below, above = _at(diffusivity, np.array([-_NEGLIGIBLE, _NEGLIGIBLE]) * peak)
    front = Front(field, dim, potential, mirrored=not below > 0)
    steepness = u.differentiated(dim)
    left = partial(partial(problem.rates[field] - front.term, steepness), steepness)
    return front if above > 0 and not left.terms else None


def _at(expression: Sum, u: np.ndarray) -> np.ndarray:
    return evaluate_sum(expression, lambda _: u)
