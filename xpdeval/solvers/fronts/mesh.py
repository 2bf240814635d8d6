"""A system's rates by conservative differences of second order, on one periodic mesh."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpdeval.equation.terms import TIME, Coordinate, Jet
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.system import System
from xpdeval.solvers.fronts.diffusion import flux_forms
from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.given import GivenFields
from xpdeval.solvers.spectral.transforms import synthesise

_NUDGE = 1e-7
_SAFETY = 1.2


class Mesh:
    """States have the shape (variable, *space), and times count from `t0`.

    Where a density dips below zero, the equation sees zero in its place, except in derivatives.
    """

    def __init__(
        self,
        system: System,
        densities: tuple[str, ...],
        data: Grid,
        shape: tuple[int, ...],
        given: GivenFields,
        t0: float,
    ):
        self._system, self._given, self._t0 = system, given, t0
        self._forms = list(flux_forms(system, data.names).values())
        self._data, self._basis = data, Basis.of(data, real=True)
        self.is_density = np.isin(system.variables, densities)
        lines = self._basis.coordinates(shape)
        self._grid = Grid(tuple(Axis(dim, line.ravel(), True) for dim, line in lines.items()))
        self._coordinates: dict[Any, Any] = {Coordinate(dim): line for dim, line in lines.items()}
        self._neighbours: dict[str, tuple[int, float, np.ndarray, np.ndarray]] = {}
        for axis, position in zip(self._grid.axes, self._grid.array_axes, strict=True):
            ahead, behind = (np.roll(np.arange(axis.size), shift) for shift in (-1, 1))
            self._neighbours[axis.name] = position, axis.step, ahead, behind
        sums = (s for form in self._forms for s in (form.remainder, *form.diffusivities.values()))
        self._jets = frozenset().union(*(s.jets for s in sums))
        self._zigzag = 1.0 - 2 * (np.indices(shape).sum(axis=0) % 2)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._grid.shape

    def from_data(self, values: np.ndarray, *, smooth: bool) -> np.ndarray:
        """The smooth way joins a density's pressure, which unlike it is straight at a front."""
        state = np.empty((len(values), *self.shape))
        for index, (name, form) in enumerate(zip(self._system.variables, self._forms, strict=True)):
            own = values[index]
            if smooth and self.is_density[index]:
                power = form.power_of(name)
                pressure = _continued(np.maximum(own, 0) ** power)
                pressure = _resampled(pressure, self.shape, smooth=True)
                dips = _resampled(np.minimum(own, 0), self.shape, smooth=False)
                state[index] = np.maximum(pressure, 0) ** (1 / power) + dips
            else:
                state[index] = _resampled(own, self.shape, smooth=smooth)
        return state

    def to_data(self, state: np.ndarray) -> np.ndarray:
        return np.array([_resampled(own, self._data.shape, smooth=False) for own in state])

    def rates(self, state: np.ndarray, time: float, member: int) -> np.ndarray:
        values = self._coordinates | {Coordinate(TIME): np.float64(self._t0 + time)}
        values |= {jet: self._values(jet, state, time, member) for jet in self._jets}
        rates = np.empty_like(state)
        for rate, own, form in zip(rates, state, self._forms, strict=True):
            rate[...] = evaluate_sum(form.remainder, values.__getitem__)
            for dim, expression in form.diffusivities.items():
                axis, step, ahead, behind = self._neighbours[dim]
                diffusivity = evaluate_sum(expression, values.__getitem__)
                if diffusivity.shape != own.shape:
                    diffusivity = np.broadcast_to(diffusivity, own.shape)
                flux = (diffusivity + diffusivity.take(ahead, axis)) * (own.take(ahead, axis) - own)
                rate += (flux - flux.take(behind, axis)) * (0.5 / step**2)
        return rates

    def stiffness(self, state: np.ndarray, rate: np.ndarray, time: float, member: int) -> float:
        """A bound on the fastest rate of decay, which is that of a zigzag."""
        sizes = np.abs(state).max(axis=self._grid.array_axes, keepdims=True)
        nudges = _NUDGE * np.where(sizes > 0, sizes, sizes.max())
        response = self.rates(state + nudges * self._zigzag, time, member) - rate
        return _SAFETY * float(np.abs(response / nudges).max())

    def _values(self, jet: Jet, state: np.ndarray, time: float, member: int) -> np.ndarray:
        if jet.field in self._system.given:
            basis, members = self._basis, np.array([member])
            spectrum = self._given.at(jet.field, time, jet.order(TIME), members, basis, 1)
            return synthesise(basis, spectrum[0] * basis.symbol(jet), self.shape)
        index = self._system.variables.index(jet.field)
        values = state[index]
        for dim, order in jet.orders:
            axis, step, ahead, behind = self._neighbours[dim]
            high, low = values.take(ahead, axis), values.take(behind, axis)
            values = (
                (high - low) / (2 * step) if order == 1 else (high + low - 2 * values) / step**2
            )
        return np.maximum(values, 0) if self.is_density[index] and not jet.orders else values


def _resampled(values: np.ndarray, shape: tuple[int, ...], *, smooth: bool) -> np.ndarray:
    """By cubics or by lines, neither of which overshoots or spreads a front."""
    from scipy.interpolate import PchipInterpolator, make_interp_spline

    for axis, (old, new) in enumerate(zip(values.shape, shape, strict=True)):
        if old % new == 0:
            values = values.take(np.arange(0, old, old // new), axis)
            continue
        nodes, places = np.arange(-1, old + 2), np.arange(new) * old / new
        ring = values.take(nodes, axis, mode="wrap")
        if smooth:
            with np.errstate(all="ignore"):
                values = PchipInterpolator(nodes, ring, axis)(places)
        else:
            values = make_interp_spline(nodes, ring, k=1, axis=axis)(places)
    return values


def _continued(pressure: np.ndarray) -> np.ndarray:
    """The slope behind each front carried on below zero, to the first empty point."""
    lines = [
        np.where((near := np.roll(pressure, n, axis)) > 0, 2 * near - np.roll(near, n, axis), 0)
        for axis in range(pressure.ndim)
        for n in (-1, 1)
    ]
    return np.where(pressure > 0, pressure, np.minimum(np.min(lines, axis=0), 0))
