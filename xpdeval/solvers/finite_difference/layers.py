r"""Layered media by finite volumes, with the harmonic mean of the conductivity between two nodes.

.. math:: (k u_x)_x \approx \sum_{j = i \pm 1} \frac{u_j - u_i}{w_i |\int_{x_i}^{x_j} dx / k|}

It is exact for a steady flux wherever a step lies in its cell. The companion takes cells twice as
wide, and moves each step: one in a given field by half a cell of the data, and one in text half way
to the arithmetic mean, which shows the first-order error of oblique steps and of other terms.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from xpdeval.equation.terms import TIME, Coordinate, Jet, Sum
from xpdeval.equation.variational import jumps
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.solvers.finite_difference.operators import KroneckerProduct

if TYPE_CHECKING:
    from xpdeval.equation.layers import Flux
    from xpdeval.solvers.finite_difference.boundary_data import Forcing
    from xpdeval.solvers.finite_difference.layout import Layout
    from xpdeval.solvers.finite_difference.problem import PreparedEquation

# Just inside a cell's ends, so that one at the end of a period is not taken for its start.
_ENDS = (1e-9, 1 - 1e-9)


class LayeredFlux:
    """`weight` times a flux's divergence, in the rate of the variable `name`."""

    def __init__(
        self, layout: Layout, problem: PreparedEquation, name: str, weight: Sum, flux: Flux
    ) -> None:
        source, target = (problem.origins[each][0] for each in (flux.field.field, name))
        self._given = problem.given
        self._layout, self.weight, self.flux, self._target = layout, weight, flux, target
        axis, self._position = layout.mesh.along(flux.dim)
        #: By side, copy and node.
        near = np.arange(axis.size) + np.outer([-1, 1], 1 + np.arange(layout.copies))[..., None]
        turns, self._near = np.divmod(
            near if axis.periodic else near.clip(0, axis.size - 1), axis.size
        )
        self._gaps = axis.points[self._near] + turns * axis.length - axis.points
        self._differences = [self._difference(side, source) for side in self._near]

    def _difference(self, near: np.ndarray, source: str) -> KroneckerProduct:
        """From slots to each node's neighbour less itself."""
        layout, copies = self._layout, []
        for lines, own in zip(layout.lines[source], near, strict=True):
            factors = [line.to_nodes for line in lines]
            factors[self._position] = factors[self._position][own] - factors[self._position]
            rows = zip(factors, layout.free[self._target], strict=True)
            copies.append([sparse.csr_array(factor[free]) for factor, free in rows])
        return KroneckerProduct(copies)

    def terms(
        self, t: np.ndarray, forcing: Forcing, at_nodes: Any
    ) -> Iterator[tuple[np.ndarray, KroneckerProduct]]:
        """For each side, a factor and the operator whose values it multiplies."""
        if (factors := forcing.steady.get(self)) is None:
            factors = [self._factor(side, t, forcing, at_nodes) for side in (0, 1)]
            leaves = (f for f in self.flux.conductivity.walk() if isinstance(f, Jet | Coordinate))
            if all(
                leaf.name != TIME
                if isinstance(leaf, Coordinate)
                else leaf in self._given and forcing.is_steady(leaf)
                for leaf in leaves
            ):
                forcing.steady[self] = [factor[:1] for factor in factors]
        return zip(factors, self._differences, strict=True)

    def _factor(self, side: int, t: np.ndarray, forcing: Forcing, at_nodes: Any) -> np.ndarray:
        """The conductance to a neighbour, by the midpoint rule between the steps on the way."""
        layout, conductivity = self._layout, self.flux.conductivity
        zero = np.zeros((1, 1, layout.copies, *layout.mesh.shape))

        def at(expression: Sum, share: Any) -> np.ndarray:
            lookup = partial(self._between, side, share, t, forcing, at_nodes)
            return evaluate_sum(expression, lookup) + zero

        edges = [zero, zero + 0.5, zero + 1]
        signs = [step for step in dict.fromkeys(jumps(conductivity)) if not step.jets]
        for step in signs:
            here, there = (at(step, end).real for end in _ENDS)
            edges.append(np.nan_to_num(here / (here - there)).clip(0, 1))
        pieces = list(pairwise(np.sort(np.broadcast_arrays(*edges), axis=0)))
        parts = [(high - low, at(conductivity, (low + high) / 2)) for low, high in pieces]
        mean = 1 / np.sum([np.where(length, length / k, 0) for length, k in parts], axis=0)
        if signs:
            arithmetic = sum(length * k for length, k in parts)
            mean[:, :, 1:] = 2 / (1 / mean + 1 / arithmetic)[:, :, 1:]
        sizes = abs(self._gaps[side]) * (self._gaps[1] - self._gaps[0]) / 2
        return layout.at_unknowns(self._target, mean / self._along(np.where(sizes, sizes, np.inf)))

    def _between(
        self, side: int, share: Any, t: np.ndarray, forcing: Forcing, at_nodes: Any, leaf: Any
    ) -> np.ndarray:
        """A leaf this share of the way to the neighbours; a field that has no step, half way."""
        layout, position, gaps = self._layout, self._position, self._gaps[side]
        axis = layout.mesh.axes[position]

        def wrapped(points: np.ndarray) -> np.ndarray:
            low = axis.points[0]
            return low + (points - low) % axis.length if axis.periodic else points

        if leaf == Coordinate(self.flux.dim):
            return wrapped(at_nodes(leaf) + share * self._along(gaps))
        if isinstance(leaf, Coordinate):
            return at_nodes(leaf)
        if leaf.field in layout.plan.stepped:
            halves = []
            for middle in (0.25, 0.75):
                places = [other.points for other in layout.mesh.axes]
                places[position] = wrapped(axis.points + middle * gaps)
                halves.append(layout.cell_values(leaf, t, forcing, places))
            return np.where(share < 0.5, halves[0], halves[1])
        values, near = at_nodes(leaf), self._along(self._near[side])[None, None]
        return (values + np.take_along_axis(values, near, position)) / 2

    def _along(self, values: np.ndarray) -> np.ndarray:
        """From (copy, node) to (copy, *space)."""
        shape = [1] * self._layout.rank
        shape[self._position] = -1
        return values.reshape(len(values), *shape)
