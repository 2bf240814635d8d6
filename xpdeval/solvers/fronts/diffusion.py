"""A system's diffusion as fluxes, and the fields for which it vanishes at zero."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from xpdeval.equation.calculus import differentiate
from xpdeval.equation.leaves import is_nonlocal
from xpdeval.equation.terms import TIME, Coordinate, Jet, Sum, Term
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.system import System

# Fourier modes cannot follow a front into less than this share of the density or its diffusivity.
_EMPTY = 1e-3
#: Noise and interpolation take a density below zero by up to this share of its peak.
DIP = 0.05


@dataclass(frozen=True)
class FluxForm:
    """A rate as ``(D*u_x)_x`` along each dim, for these `diffusivities` D, plus a `remainder`."""

    diffusivities: Mapping[str, Sum]
    remainder: Sum

    def power_of(self, density: str) -> float:
        """The power of the density with which its diffusivity vanishes; 1 if that is not plain."""
        terms = (term for each in self.diffusivities.values() for term, _ in each.terms)
        return min(filter(None, (dict(t.factors).get(Jet(density)) for t in terms)), default=1)


@lru_cache(maxsize=256)
def flux_forms(system: System, dims: tuple[str, ...]) -> dict[str, FluxForm]:
    """By variable; none unless the system is local, of second order and without mixed terms."""
    if (
        system.variables != system.fields
        or any(
            mass.lone_factor != Jet(v) for v, mass in zip(system.fields, system.masses, strict=True)
        )
        or any(is_nonlocal(rate) for rate in system.rates)
        or max((jet.space_order for rate in system.rates for jet in rate.jets), default=0) != 2
    ):
        return {}
    forms = {}
    for name, rate in zip(system.variables, system.rates, strict=True):
        diffusivities, remainder = {}, rate
        for dim in dims:
            slope = Jet(name).differentiated(dim)
            diffusivity = _coefficient(rate, slope.differentiated(dim))
            if diffusivity.terms:
                diffusivities[dim] = diffusivity
                remainder = remainder - differentiate(diffusivity * Sum.of(slope), dim)
        forms[name] = FluxForm(diffusivities, remainder)
    return forms


def densities_with_fronts(
    system: System,
    grid: Grid,
    states: Mapping[str, np.ndarray],
    time: float,
) -> list[tuple[str, ...]]:
    """For each member, the fields that come down to zero, where their diffusivity does too."""
    found: list[tuple[str, ...]] = [()] * len(states[system.variables[0]])
    known: dict[Any, Any] = {Coordinate(dim): line for dim, line in grid.coordinates.items()}
    known |= {Jet(name): array for name, array in states.items()}
    known[Coordinate(TIME)], space = np.float64(time), grid.array_axes
    for name, form in flux_forms(system, grid.names).items():
        density, vanishes = Jet(name), np.zeros(len(found), dtype=bool)
        for diffusivity in form.diffusivities.values():
            if density in diffusivity.jets and diffusivity.jets <= known.keys():
                with np.errstate(all="ignore"):
                    full, empty = (
                        evaluate_sum(diffusivity, (known | {density: values}).__getitem__)
                        for values in (np.maximum(states[name], 0), 0.0 * states[name])
                    )
                small = np.abs(empty).max(axis=space) < _EMPTY * full.max(axis=space)
                vanishes |= small & (full.min(axis=space) >= 0)
        low, high = states[name].min(axis=space), states[name].max(axis=space)
        touches = (low > -DIP * high) & (low < _EMPTY * high)
        for member in np.flatnonzero(vanishes & touches):
            found[member] += (name,)
    return found


def _coefficient(rate: Sum, jet: Jet) -> Sum:
    """What multiplies this derivative, in the terms that hold no other."""
    pairs = (
        (Term(tuple(pair for pair in term.factors if pair[0] != jet)), value)
        for term, value in rate.terms
        if (jet, 1) in term.factors
    )
    return Sum.collect(pair for pair in pairs if not any(own.orders for own in pair[0].jets))
