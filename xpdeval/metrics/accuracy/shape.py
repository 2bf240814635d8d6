"""Errors of shape: in the derivatives, and in where the mass lies."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.numerics.derivatives import space_derivative
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.model import Stream
from xpdeval.numerics.wasserstein import wasserstein_distance
from xpdeval.study.inputs import Compared
from xpdeval.study.ratios import ratio
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined
from xpdeval.study.statistics import Comparison, Pair, frame_sum
from xpdeval.study.study import Study

_HIGHEST_ORDER = 12
# Past this share of the reference's norm, its derivatives say more of the noise than the field.
_MOSTLY_NOISE = 0.5


@dataclass(frozen=True)
class _DerivativeNorms(Comparison):
    order: float
    seminorm: bool
    pointwise = True

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        share = pair.grid.weights / pair.grid.weights.sum()
        covered = np.broadcast_to(share, pair.error.shape) * (
            1 if pair.valid is None else pair.valid
        )
        return {
            "error": self.squared_norm(pair.error, pair.valid, pair.grid),
            "reference": pair.shared(
                self, lambda: self.squared_norm(pair.reference, pair.valid, pair.grid)
            ),
            "frames": frame_sum(covered),
        }

    def squared_norm(self, values: np.ndarray, valid: np.ndarray | None, grid: Grid) -> np.ndarray:
        """A derivative is left out wherever its stencil reaches a masked point."""
        if not self.is_local:
            return self._norm_of_modes(values, valid, grid)
        values = values if valid is None else np.where(valid, values, np.nan)
        total = np.zeros(values.shape[:2])
        for orders in itertools.product(range(int(self.order) + 1), repeat=len(grid.axes)):
            if sum(orders) == self.order or (sum(orders) < self.order and not self.seminorm):
                derivative = space_derivative(values, grid, zip(grid.names, orders, strict=True))
                total += frame_sum(np.nan_to_num(np.abs(derivative) ** 2) * grid.weights)
        return total

    @property
    def is_local(self) -> bool:
        return self.order >= 0 and self.order % 1 == 0

    def _norm_of_modes(
        self, values: np.ndarray, valid: np.ndarray | None, grid: Grid
    ) -> np.ndarray:
        """The field is mirrored in each wall. A frame with a hole has no such norm."""
        holed: Any = False
        if valid is not None:
            valid = np.broadcast_to(valid, values.shape)
            values = np.where(valid, values, 0)
            holed = valid.any(axis=grid.array_axes) & ~valid.all(axis=grid.array_axes)
        squares = np.zeros(())
        for axis, position in zip(grid.axes, grid.array_axes, strict=True):
            if not axis.periodic:
                on_walls = int(axis.bounds[0] == axis.points[0])
                back = np.arange(on_walls, axis.size - on_walls)[::-1]
                values = np.concatenate([values, values.take(back, position)], position)
            wavenumbers = 2 * np.pi * np.fft.fftfreq(values.shape[position], axis.step)
            squares = np.add.outer(squares, wavenumbers**2)
        base = squares + (not self.seminorm)
        weights = np.power(base, self.order, out=np.zeros_like(base), where=base > 0)
        modes = np.fft.fftn(values, axes=grid.array_axes, norm="forward")
        total = frame_sum(weights * np.abs(modes) ** 2) * grid.weights.sum()
        return np.where(holed, np.nan, total)


class DerivativeNorms(Compared):
    @classmethod
    def comparison(cls, study: Study, params: Mapping[str, Any]) -> Comparison:
        order = params["order"]
        if not (isinstance(order, numbers.Real) and abs(float(order)) <= _HIGHEST_ORDER):
            raise ValueError(f"order must be a number within ±{_HIGHEST_ORDER}, not {order!r}.")
        return _DerivativeNorms(float(order), bool(params["seminorm"]))


@register_metric(question="Q1", also=("Q2",), better="lower")
def sobolev(
    norms: DerivativeNorms, *, order: float = 1, relative: bool = True, seminorm: bool = False
) -> Result:
    r"""The error of the solution and of its derivatives in space up to `order`.

    .. math:: \|\hat u - u\|_k / \|u\|_k, \quad \|u\|_k^2 = \sum_{|\beta| \le k} \|D^\beta u\|^2

    0 is perfect. `seminorm` keeps the derivatives of order k alone, and without `relative` it is
    the norm itself, as a root mean square over the frames. Derivatives are spectral on a periodic
    axis, and of sixth order and one-sided at walls. The mix of orders depends on the unit of
    length, and it is `unresolved` where the data's derivatives are mostly noise. Equation 42 of
    the paper.

    A fractional or negative order k weighs each Fourier mode's power by (1 + |wavenumber|^2)^k,
    or by |wavenumber|^2k in the seminorm. It needs even spacing and frames with no holes and,
    since the field is mirrored in any walls, k below 1.5 there.
    """
    if isinstance(norms.made, _DerivativeNorms) and not norms.made.is_local:
        grid = norms.case.data.grid
        if not all(axis.uniform for axis in grid.axes) or (order >= 1.5 and not grid.periodic):
            raise Undefined("this order needs evenly spaced points and, from 1.5 on, no walls")
        if norms["error"].isnull().all():
            raise Undefined("a fractional or negative order needs frames with no missing values")
    value = ratio(norms["error"], norms["reference" if relative else "frames"]) ** 0.5
    share = ratio(norms["frames"] * _noise_norm(norms), norms["reference"])
    drowned = share > _MOSTLY_NOISE
    why = "the data's derivatives of this order are mostly noise: lower the order or denoise"
    return Result(
        value, status=xr.where(drowned, "unresolved", "ok"), note=xr.where(drowned, why, "")
    )


def _noise_norm(norms: DerivativeNorms) -> float:
    """The squared norm of one frame of the data's noise."""
    study, made = norms.case.study, norms.made
    assert isinstance(made, _DerivativeNorms)
    names = [name for name in norms.case.variables if study.data.noise[name]]
    if not names:
        return 0.0
    data = study.data
    frames = np.zeros((1, 16 if data.grid.size < 4096 else 1, *data.grid.shape))
    key = data.options.seed, Stream.FLOOR
    models = (replace(data.noise_models[name], growth=()) for name in names)
    noises = np.concatenate([model.draw(frames, key) for model in models])
    total = made.squared_norm(noises, None, study.data.grid).mean(axis=1).sum()
    return float(total) / len(norms.case.variables)


@dataclass(frozen=True)
class _Transport(Comparison):
    order: float
    pointwise = True

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        grid, shape = pair.grid, pair.error.shape[:2]
        predicted, reference = (
            _signed_masses(part, grid) for part in (pair.prediction, pair.reference)
        )
        # What one field lacks below zero counts as mass of the other (Mainini 2012).
        sources = predicted.clip(min=0) - reference.clip(max=0)
        targets = reference.clip(min=0) - predicted.clip(max=0)
        counted = _total(np.abs(reference)) > 0
        movable = (
            counted
            & (_total(np.abs(predicted)) > 0)
            & (_total(sources) > 0)
            & (_total(targets) > 0)
        )
        distances = counted * _diameter(grid)
        if movable.any():
            first, second = (_normalised(masses[movable]) for masses in (sources, targets))
            distances[movable] = wasserstein_distance(first, second, grid, self.order)
        return {"distance": distances.reshape(shape), "frames": counted.reshape(shape)}


def _signed_masses(values: np.ndarray, grid: Grid) -> np.ndarray:
    values = np.abs(values) if np.iscomplexobj(values) else values
    return _normalised(values.reshape(-1, *grid.shape) * grid.weights)


def _total(masses: np.ndarray) -> np.ndarray:
    return masses.reshape(len(masses), -1).sum(axis=1)


def _normalised(masses: np.ndarray) -> np.ndarray:
    size = _total(np.abs(masses))
    return masses / np.where(size > 0, size, 1).reshape(-1, *[1] * (masses.ndim - 1))


def _diameter(grid: Grid) -> float:
    return math.hypot(*(axis.length / (2 if axis.periodic else 1) for axis in grid.axes))


class Transport(Compared):
    @classmethod
    def comparison(cls, study: Study, params: Mapping[str, Any]) -> Comparison:
        order = params["order"]
        if not (isinstance(order, numbers.Real) and 1 <= float(order) < math.inf):
            raise ValueError(f"order must be a number, 1 or more, not {order!r}.")
        return _Transport(float(order))


@register_metric(question="Q1", better="lower")
def wasserstein(transport: Transport, *, order: float = 1) -> xr.DataArray:
    r"""How far the solution's mass must move to match the reference's, in units of length.

    .. math:: \frac{1}{N_T} \sum_i W_p(\hat u_+ + u_-, \; u_+ + \hat u_-)

    Each frame is scaled to unit mass, so the amplitude does not count. For fields that are never
    negative this is the usual distance between densities. The negative part of a signed field is
    added to the other field (Mainini 2012), and a complex field is taken by its modulus. It is
    exact on a line and on a circle. In more dims it is sliced, and scaled so that a translation
    scores its length; a periodic box is then cut open opposite the centre of mass. 0 is perfect,
    and a frame predicted with no mass to move scores the domain's diameter. Noise on an empty
    background is mass too: see `expected`.
    """
    return ratio(transport["distance"], transport["frames"])
