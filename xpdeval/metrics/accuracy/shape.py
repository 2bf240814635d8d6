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
class _DerivativeSums(Comparison):
    order: float
    seminorm: bool
    pointwise = True

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        valid, grid = pair.valid, pair.grid
        covered = np.broadcast_to(grid.weights * (1 if valid is None else valid), pair.error.shape)
        return {
            "error": self.squared_norm(pair.error, valid, grid),
            "reference": pair.shared(self, lambda: self.squared_norm(pair.reference, valid, grid)),
            "frames": frame_sum(covered) / grid.weights.sum(),
        }

    def squared_norm(self, values: np.ndarray, valid: np.ndarray | None, grid: Grid) -> np.ndarray:
        """A derivative is left out wherever its stencil reaches a masked point."""
        values = values if valid is None else np.where(valid, values, np.nan)
        if self.order < 0 or self.order % 1:
            return self._norm_of_modes(values, grid)
        total = np.zeros(values.shape[:2])
        for orders in itertools.product(range(int(self.order) + 1), repeat=len(grid.axes)):
            if sum(orders) == self.order or (sum(orders) < self.order and not self.seminorm):
                derivative = space_derivative(values, grid, zip(grid.names, orders, strict=True))
                total += frame_sum(np.nan_to_num(np.abs(derivative) ** 2) * grid.weights)
        return total

    def _norm_of_modes(self, values: np.ndarray, grid: Grid) -> np.ndarray:
        """The field is mirrored in each wall. A frame with a hole has no such norm."""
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
        return np.where(np.isnan(values).all(axis=grid.array_axes), 0.0, total)


class DerivativeNorms(Compared):
    @classmethod
    def comparison(cls, study: Study, params: Mapping[str, Any]) -> Comparison:
        order = params["order"]
        if not (isinstance(order, numbers.Real) and abs(float(order)) <= _HIGHEST_ORDER):
            raise ValueError(f"order must be a number within ±{_HIGHEST_ORDER}, not {order!r}.")
        return _DerivativeSums(float(order), bool(params["seminorm"]))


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
    data, grid, names = norms.case.data, norms.case.data.grid, norms.case.variables
    if order < 0 or order % 1:
        if not all(axis.uniform for axis in grid.axes) or (order >= 1.5 and not grid.periodic):
            raise Undefined("this order needs evenly spaced points and, from 1.5 on, no walls")
        if norms["error"].isnull().all():
            raise Undefined("a fractional or negative order needs frames with no missing values")
    value = ratio(norms["error"], norms["reference" if relative else "frames"]) ** 0.5
    # The squared norm of one frame of the data's noise.
    noise, frames = 0.0, np.zeros((1, 16 if grid.size < 4096 else 1, *grid.shape))
    for model in (data.noise_models[name] for name in names if data.noise[name]):
        drawn = replace(model, growth=()).draw(frames, (data.options.seed, Stream.FLOOR))
        noise += _DerivativeSums(order, seminorm).squared_norm(drawn, None, grid).mean() / len(
            names
        )
    drowned = ratio(norms["frames"] * noise, norms["reference"]) > _MOSTLY_NOISE
    why = "the data's derivatives of this order are mostly noise: lower the order or denoise"
    return Result(
        value, None, None, xr.where(drowned, "unresolved", "ok"), xr.where(drowned, why, "")
    )


@dataclass(frozen=True)
class _Transport(Comparison):
    order: float
    pointwise = True

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        grid, sides = pair.grid, (pair.prediction, pair.reference)

        def normalised(masses: np.ndarray) -> np.ndarray:
            size = np.abs(masses).sum(grid.array_axes, keepdims=True)
            return masses / np.where(size > 0, size, 1)

        ours, theirs = (
            normalised((abs(v) if np.iscomplexobj(v) else v) * grid.weights) for v in sides
        )
        # What one field lacks below zero counts as mass of the other (Mainini 2012).
        sources = normalised(ours.clip(min=0) - theirs.clip(max=0))
        targets = normalised(theirs.clip(min=0) - ours.clip(max=0))
        present = [frame_sum(np.abs(masses)) > 0 for masses in (theirs, ours, sources, targets)]
        diameter = math.hypot(*(axis.length / (2 if axis.periodic else 1) for axis in grid.axes))
        found, movable = present[0] * diameter, np.all(present, axis=0)
        if movable.any():
            found[movable] = wasserstein_distance(
                sources[movable], targets[movable], grid, self.order
            )
        return {"distance": found, "frames": present[0]}


class TransportDistances(Compared):
    @classmethod
    def comparison(cls, study: Study, params: Mapping[str, Any]) -> Comparison:
        order = params["order"]
        if not (isinstance(order, numbers.Real) and 1 <= float(order) < math.inf):
            raise ValueError(f"order must be a number, 1 or more, not {order!r}.")
        return _Transport(float(order))


@register_metric(question="Q1", better="lower")
def wasserstein(transport: TransportDistances, *, order: float = 1) -> xr.DataArray:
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
