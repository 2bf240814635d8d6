"""What a batch reads from the data: the values at driven walls and rims, and the given fields."""

from __future__ import annotations

import numpy as np

from xpdeval.equation.terms import Jet
from xpdeval.numerics.conditions import Boundary, FromData
from xpdeval.numerics.edge_values import edge_values
from xpdeval.numerics.gaps import bridge_gaps, fill_holes
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.stencils import apply_along, derivative_matrix
from xpdeval.numerics.window import Window
from xpdeval.solvers.composite import with_noise
from xpdeval.solvers.forcing import Interpolant, frames_of, without_gaps


class Forcing:
    """The data of a batch's members. `curves` holds what a mesh has made of it."""

    def __init__(self, window: Window | None, grid: Grid, boundary: Boundary) -> None:
        self._window, self._grid, self._boundary = window, grid, boundary
        self._edges: dict[object, list[np.ndarray]] = {}
        self.times = np.empty(0) if window is None else np.asarray(window.times, float)
        self.curves: dict[object, Interpolant] = {}
        #: What a mesh has made of coefficients that do not change in time.
        self.steady: dict[object, list[np.ndarray]] = {}

    def edge(self, field: str, position: int, side: int, order: int) -> list[np.ndarray]:
        """Two estimates of an outward derivative at a wall, at the data's points along it."""
        key = (field, position, side, order)
        if key not in self._edges:
            axis = self._grid.axes[position]
            wall = self._boundary.conditions[field, axis.name][side]
            assert isinstance(wall, FromData)
            lines = np.moveaxis(frames_of(self._window, field), position + 2, -1)
            self._edges[key] = [
                without_gaps(field, np.expand_dims(edge, position + 2), self.times, in_space=True)
                for edge in edge_values(lines, axis, side, order, wall.noise, time=1)
            ]
        return self._edges[key]

    def follows(self, field: str) -> bool:
        """Whether the data drives this field at the rim of a mask."""
        return self._boundary.region is not None and field in self._boundary.region.noise

    def rim(self, field: str, cells: np.ndarray) -> list[np.ndarray]:
        """The values at these flat cells, and the same moved by about their own error."""
        assert self._boundary.region is not None
        frames, grid, found = frames_of(self._window, field), self._grid, []
        for coarsening in (0, 1):
            whole, flat = frames, (*frames.shape[:2], -1)
            if not np.isfinite(whole.reshape(flat)[..., cells]).all():
                whole = bridge_gaps(whole, grid, self.times, coarsening=coarsening)
            if not np.isfinite(whole.reshape(flat)[..., cells]).all():
                whole = fill_holes(whole, grid, smooth=not coarsening)
            own = whole.reshape(flat)[..., cells]
            found.append(without_gaps(field, own, self.times, in_space=False))
        noise = {field: self._boundary.region.noise[field]}
        return [found[0], with_noise(Window(self.times, {field: found[1]}), noise, 0).values[field]]

    def given(self, jet: Jet) -> np.ndarray:
        """A given field's derivative in space, on the data's grid."""
        values = frames_of(self._window, jet.field)
        values = without_gaps(jet.field, values, self.times, in_space=True)
        return space_derivative(values, jet, self._grid)

    def is_steady(self, jet: Jet) -> bool:
        """Whether a given field is the same in every frame."""
        return not np.diff(self.given(jet), axis=1).any()

    def size(self, name: str) -> np.ndarray:
        """By member, the largest magnitude in the last frame; 0 for a field that is not there."""
        if self._window is None or name not in self._window.values:
            return np.zeros(1)
        last = np.abs(self._window.values[name][:, -1])
        return np.fmax.reduce(last.reshape(len(last), -1), axis=1, initial=0.0)


def space_derivative(values: np.ndarray, jet: Jet, grid: Grid) -> np.ndarray:
    for position, axis in zip(grid.array_axes, grid.axes, strict=True):
        if order := jet.order(axis.name):
            values = apply_along(derivative_matrix(axis, order, 8), values, position)
    return values
