r"""Layered media by finite volumes, with the harmonic mean of the conductivity between two nodes.

.. math:: (k u_x)_x \approx \sum_{j = i \pm 1} \frac{u_j - u_i}{w_i |\int_{x_i}^{x_j} dx / k|}

It is exact for a steady flux wherever a step lies in its cell. The companion takes cells twice as
wide and the arithmetic mean, which bounds the conductance from the other side.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from xpdeval.equation.terms import TIME, Coordinate, Jet, Sum
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.solvers.finite_difference.operators import KroneckerProduct

if TYPE_CHECKING:
    from xpdeval.equation.layers import Flux
    from xpdeval.solvers.finite_difference.boundary_data import Forcing
    from xpdeval.solvers.finite_difference.layout import Layout

# Samples of the conductivity between two nodes: on a line, and in a plane or box.
_SAMPLES = (64, 8)


class LayeredFlux:
    """`weight` times a flux's divergence, at the unknowns of the field `target`."""

    def __init__(self, layout: Layout, weight: Sum, flux: Flux, source: str, target: str) -> None:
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
                else leaf.field in self._layout.plan.stepped and forcing.is_steady(leaf)
                for leaf in leaves
            ):
                forcing.steady[self] = [factor[:1] for factor in factors]
        return zip(factors, self._differences, strict=True)

    def _factor(self, side: int, t: np.ndarray, forcing: Forcing, at_nodes: Any) -> np.ndarray:
        layout, count = self._layout, _SAMPLES[self._layout.rank > 1]
        shares = (np.arange(count) + 0.5) / count
        lookups = (partial(self._between, side, s, t, forcing, at_nodes) for s in shares)
        shape = (1, 1, layout.copies, *layout.mesh.shape)
        samples = np.array(
            [evaluate_sum(self.flux.conductivity, each) + np.zeros(shape) for each in lookups]
        )
        mean = samples.mean(axis=0)
        mean[:, :, 0] = 1 / (1 / samples[:, :, :, 0]).mean(axis=0)
        sizes = abs(self._gaps[side]) * (self._gaps[1] - self._gaps[0]) / 2
        return layout.at_unknowns(self._target, mean / self._along(np.where(sizes, sizes, np.inf)))

    def _between(
        self, side: int, share: float, t: np.ndarray, forcing: Forcing, at_nodes: Any, leaf: Any
    ) -> np.ndarray:
        """A leaf this share of the way to the neighbours; one that has no step, half way."""
        layout, position = self._layout, self._position
        axis = layout.mesh.axes[position]
        points = axis.points + share * self._gaps[side]
        if axis.periodic:
            points = axis.points[0] + (points - axis.points[0]) % axis.length
        if leaf == Coordinate(self.flux.dim):
            return self._along(points)
        if isinstance(leaf, Coordinate):
            return at_nodes(leaf)
        if leaf.field in layout.plan.stepped:
            places: Sequence[Any] = [
                points if other is axis else other.points for other in layout.mesh.axes
            ]
            return layout.cell_values(leaf, t, forcing, places)
        values, near = at_nodes(leaf), self._along(self._near[side])[None, None]
        return (values + np.take_along_axis(values, near, position)) / 2

    def _along(self, values: np.ndarray) -> np.ndarray:
        """From (copy, node) to (copy, *space)."""
        shape = [1] * self._layout.rank
        shape[self._position] = -1
        return values.reshape(len(values), *shape)
