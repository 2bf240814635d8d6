"""Steps in sampled coefficients, and the divergence of a flux that is continuous across them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from xpdeval.equation.layers import Flux
from xpdeval.equation.terms import Sum
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.pointwise import Lookup, evaluate_sum

# A step is this many times the changes beside it and the usual one, and this share of the values.
_STEEP, _LEAST = 8.0, 1e-3
# Cells that are continued round a period: a fill reaches over a step, and a filter beyond that.
_MARGIN = 8


def stepped_fields(fields: Mapping[str, np.ndarray], grid: Grid) -> frozenset[str]:
    """Those that jump between neighbouring points."""
    return frozenset(
        name
        for name, values in fields.items()
        for axis, position in zip(grid.axes, grid.array_axes, strict=True)
        if _jumps(_lines(values, axis, position)).any()
    )


def _lines(values: np.ndarray, axis: Axis, position: int) -> np.ndarray:
    lines, margin = np.moveaxis(values, position, -1), _MARGIN * axis.periodic
    return lines.take(np.arange(-margin, axis.size + margin), -1, mode="wrap")


def _jumps(lines: np.ndarray) -> np.ndarray:
    """By cell. A step may take two cells, as it does with a point on it."""
    change = np.abs(np.diff(lines))
    padded = np.pad(change, [(0, 0)] * (lines.ndim - 1) + [(2, 2)], constant_values=np.inf)
    pairs = np.minimum(padded[..., :-1], padded[..., 1:])
    beside = np.maximum(pairs[..., :-3], pairs[..., 3:])
    usual = np.median(np.nan_to_num(change), axis=-1, keepdims=True)
    return (change > _STEEP * np.maximum(beside, usual)) & (change > _LEAST * abs(lines[..., 1:]))


def flux_divergence(flux: Flux, lookup: Lookup, grid: Grid, coarsening: int) -> np.ndarray:
    """By central differences of second order. Each step of `coarsening` is less accurate.

    The samples do not say where in its cell a step lies, so that cell's flux is interpolated from
    its neighbours'. A flux that is not continuous still shows in full.
    """
    (axis, position), field = grid.along(flux.dim), lookup(flux.field)

    def lines(expression: Sum) -> np.ndarray:
        values = np.broadcast_to(evaluate_sum(expression, lookup), field.shape)
        return _lines(values, axis, position)

    margin = _MARGIN * axis.periodic
    turns, index = np.divmod(np.arange(-margin, axis.size + margin), axis.size)
    points = axis.exact_points[index] + turns * axis.length
    middles, k = (points[1:] + points[:-1]) / 2, lines(flux.conductivity)
    through = (k[..., 1:] + k[..., :-1]) / 2 * np.diff(lines(Sum.of(flux.field))) / np.diff(points)
    cut = np.zeros(through.shape, bool)
    for step in flux.steps:
        cut |= _jumps(lines(step))
    for _ in range(coarsening):
        cut[..., 1:-1] |= cut[..., :-2].copy()
    cells = np.arange(len(middles))
    low = np.maximum.accumulate(np.where(cut, 0, cells), -1)
    high = np.minimum.accumulate(np.where(cut, cells[-1], cells)[..., ::-1], -1)[..., ::-1]
    share = (middles - middles[low]) / np.where(high > low, middles[high] - middles[low], 1.0)
    before, after = (np.take_along_axis(through, side, -1) for side in (low, high))
    found = np.diff(before + share * (after - before)) / np.diff(middles)
    ends = [(0, 0)] * (found.ndim - 1) + [(1, 1)]
    found = np.pad(found, ends, "reflect", reflect_type="odd")
    for _ in range(coarsening):  # The rule on cells twice as wide.
        found = found + np.pad(np.diff(found, 2), ends, "edge") / 4
    return np.moveaxis(found[..., margin : margin + axis.size], -1, position)
