r"""Degenerate diffusion, as in the porous-medium equation, differenced in conservative form.

Expanded, (u³)_xx is 3u²u_xx + 6u u_x², which is zero at every node where u is: a front would stand
still on any mesh, and at any order. So the second derivative is taken of products instead:

.. math:: (D u_x)_x = ((D u)_{xx} + D u_{xx} - u D_{xx}) / 2

On a symmetric stencil that exchanges between each pair of nodes a flux with the mean of their D.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from xpdeval.equation.calculus import differentiate, partial
from xpdeval.equation.leaves import is_nonlocal, jet_of
from xpdeval.equation.terms import TIME, Coordinate, Jet, Sum
from xpdeval.numerics.grid import Axis
from xpdeval.numerics.mesh import is_smooth, resample
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.system import System
from xpdeval.solvers.finite_difference.problem import PreparedEquation
from xpdeval.solvers.ivp import IVP

#: As shares of the field's peak: as good as zero, low enough to make a front, and how far noise
#: and interpolation take a density below zero.
EMPTY, LOW, DIP = 1e-3, 0.02, 0.05
_FEWEST_DRY_POINTS = 3


@dataclass(frozen=True)
class DegenerateDiffusion:
    """The rate of `field` holds ``(diffusivity * field_dim)_dim``.

    A `density` goes below zero only by noise and ripples, so reactions see zero there.
    """

    field: str
    dim: str
    diffusivity: Sum
    density: bool = False

    @property
    def term(self) -> Sum:
        slope = Sum.of(Jet(self.field).differentiated(self.dim))
        return differentiate(self.diffusivity * slope, self.dim)

    def resample(self, u: np.ndarray, axis: Axis, targets: np.ndarray, at: int) -> np.ndarray:
        """A density at other points, by way of its pressure u^m if the diffusivity goes as u^m.

        The pressure meets zero in a straight line. Continued to the first empty point, that
        places the front within its cell, where interpolating u would fill the cell and add mass.
        """
        plain = resample(u, axis, targets, at)
        if plain is u or is_smooth(u, axis, at):
            return plain
        powers = (dict(term.factors).get(Jet(self.field), 0) for term, _ in self.diffusivity.terms)
        power = min((each for each in powers if each > 0), default=1)
        pressure = np.maximum(u, 0) ** power
        continued, points = pressure, np.arange(axis.size)
        mode: Any = "wrap" if axis.periodic else "clip"
        for side in (-1, 1):
            near, far = (pressure.take(points + n * side, at, mode=mode) for n in (1, 2))
            front = (pressure == 0) & (near > 0)
            continued = np.where(front, np.minimum(continued, 2 * near - far), continued)
        density = np.maximum(resample(continued, axis, targets, at), 0) ** (1 / power)
        return np.where(plain > 0, density, plain)


def fronts(system: System, ivp: IVP, low: float) -> list[tuple[DegenerateDiffusion, ...]]:
    """For each member, the diffusions that vanish with a field that starts `low` somewhere."""
    grid, found = ivp.grid, [tuple[DegenerateDiffusion, ...]()] * ivp.members
    walled = tuple(axis.name for axis in grid.axes if not axis.periodic)
    known: dict[Any, Any] = {Coordinate(dim): line for dim, line in grid.coordinates.items()}
    known |= {Jet(name): values for name, values in ivp.first_states().items()}
    known[Coordinate(TIME)], space = np.float64(ivp.span[0]), grid.array_axes
    if any(map(np.iscomplexobj, known.values())):
        return found
    for each in _diffusions(system, grid.names, walled):
        if not each.diffusivity.jets <= known.keys():
            continue
        u = known[Jet(each.field)]
        least, peak = u.min(axis=space), np.abs(u).max(axis=space)
        level = np.where(peak > 0, peak, 1.0).reshape(-1, *[1] * len(space)) + 0 * u
        with np.errstate(all="ignore"):
            below, empty, above, full = (
                evaluate_sum(each.diffusivity, (known | {Jet(each.field): s * level}).__getitem__)
                for s in (-EMPTY, 0.0, EMPTY, 1.0)
            )
        vanishes = np.abs(empty).max(axis=space) < EMPTY * np.abs(full).max(axis=space)
        vanishes &= (above.min(axis=space) >= 0) & (least <= low * peak)
        # Walls may take a field below zero, if its diffusion is forward there too.
        signed = below.min(axis=space) > 0
        density = (least >= -DIP * peak) & ~(signed & bool(walled))
        for member in np.flatnonzero(vanishes & (density | signed)):
            own = each.field, each.dim, each.diffusivity, bool(density[member])
            found[member] += (DegenerateDiffusion(*own),)
    return found


@lru_cache(maxsize=256)
def _diffusions(
    system: System, dims: tuple[str, ...], walled: tuple[str, ...]
) -> list[DegenerateDiffusion]:
    """Those whose diffusivity depends on the field, and on no derivative."""
    found = []
    if [mass.lone_factor for mass in system.masses] != list(map(Jet, system.variables)):
        return []
    for field, rate in zip(system.fields, system.rates, strict=False):
        for dim in dims:
            slope = Jet(field).differentiated(dim)
            diffusivity = partial(rate, slope.differentiated(dim))
            plain = not is_nonlocal(diffusivity) and not any(j.orders for j in diffusivity.jets)
            if plain and Jet(field) in diffusivity.jets:
                each = DegenerateDiffusion(field, dim, diffusivity)
                # A squared slope that is left over makes a layer at a wall that no mesh resolves.
                if dim not in walled or not partial(partial(rate - each.term, slope), slope).terms:
                    found.append(each)
    return found


def is_stuck(problem: PreparedEquation, field: str, start: np.ndarray) -> bool:
    """Whether, unless it is differenced as above, the field has a front that would stand still."""
    highest = max((jet_of(leaf).space_order for leaf in problem.leaves_of(field)), default=0)
    powers = [
        dict(term.factors).get(Jet(field), 0)
        for (name, leaf), slope in problem.slopes.items()
        if name == jet_of(leaf).field == field and jet_of(leaf).space_order == highest > 1
        for term, _ in slope.terms
    ]
    if min(powers, default=0) <= 1:
        return False
    from scipy.ndimage import minimum_filter

    dry = np.abs(start) <= EMPTY * np.abs(start).max()
    return bool(minimum_filter(dry, _FEWEST_DRY_POINTS).any() and not dry.all())
