"""Phases and angles that are stored modulo a period: finding them, and unwrapping them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.fields.field import Field
from xpdeval.fields.probe import Probe

#: Only a period that is known exactly can be taken out, and data gives it to about `_TOLERANCE`.
_PERIODS = (2 * math.pi, 360.0, math.pi, 180.0, 1.0)
_TOLERANCE = 0.02
_FEWEST_JUMPS = 8


@dataclass(frozen=True)
class Wrap:
    """`winds` names the dims whose ends are a turn apart once unwrapped, and so cannot meet."""

    period: float
    unwrapped: bool
    winds: tuple[str, ...] = ()


def unwrapped(probe: Probe) -> tuple[Field, dict[str, Wrap]]:
    """The field, continuous wherever that is unambiguous, and those of its variables that wrap."""
    field, wraps = probe.field, {}
    for name in probe.about:
        attrs = {**field.data.attrs, **field.data[name].attrs}
        if not attrs.get("wrapped", True) or not (period := _period(probe.runs.values[name])):
            continue
        exact = next((p for p in _PERIODS if abs(period / p - 1) < _TOLERANCE), None)
        wraps[name] = Wrap(exact or period, unwrapped=False)
        if exact and probe.presence[name] == 1:
            trial = _unwrap(field, name, exact)
            values = Probe(trial).runs.values[name]
            # A vortex, or a step of nearly half a period, leaves a jump along some axis.
            if all((abs(s) < exact / 3).all() for s in _steps(values)):
                winds = tuple(
                    dim
                    for axis, dim in enumerate(field.space, 2)
                    if abs(values.take(-1, axis) - values.take(0, axis)).max() > exact / 2
                )
                field, wraps[name] = trial, Wrap(exact, unwrapped=True, winds=winds)
    return field, wraps


def _steps(values: np.ndarray) -> Iterator[np.ndarray]:
    """Along time and then each space axis, which comes last."""
    return (np.diff(np.moveaxis(values, axis, -1)) for axis in range(1, values.ndim))


def _period(values: np.ndarray) -> float | None:
    """The one size of jumps that span the whole range, move, and interrupt a steady slope.

    A shock decays, stands still, is smeared over a few points, or has level ground on one side.
    """
    if np.iscomplexobj(values) or not np.isfinite(values).any():
        return None
    span = np.nanmax(values) - np.nanmin(values)
    found: list[np.ndarray] = []
    partial = 0
    for steps in _steps(values):
        jumps = abs(steps[..., 1:-1]) > 0.7 * span
        if not found and not jumps.any():
            return None
        trio = np.stack([steps[..., 1:-1][jumps], steps[..., :-2][jumps], steps[..., 2:][jumps]])
        found.append(trio * np.sign(trio[0]))
        partial += int(np.sum((abs(steps) > 0.3 * span) & (abs(steps) <= 0.7 * span)))
    trios = np.hstack(found)
    jump, before, after = trios[:, (abs(trios[1:]) < span / 2).all(axis=0)]
    if len(jump) < max(_FEWEST_JUMPS, 4 * partial):
        return None
    sizes = jump - (before + after) / 2
    period = float(np.median(sizes))
    scatter = np.quantile(abs(sizes - period), 0.75)
    slopes = -before.mean(), -after.mean()
    sloping = min(slopes) > max(max(slopes) / 2, 4 * scatter / math.sqrt(len(jump)))
    # Noise scatters the sizes, and no more than it makes the slope differ across a jump.
    constant = scatter < 2 * np.quantile(abs(before - after), 0.75) + 1e-3 * period
    spans = abs(span - period) < _TOLERANCE * period + 6 * scatter
    return period if sloping and constant and spans and scatter < 0.1 * period else None


def _unwrap(field: Field, name: str, period: float) -> Field:
    """Itoh's method: along each space axis of the first frame, then along time. It stays lazy."""
    values = field.data[name].variable
    turns, part = 0, values
    for dim in ("t", *field.space):
        steps = (part - part.shift({dim: 1})).fillna(0)
        turns, part = (steps / period).round().cumsum(dim) + turns, part.isel({dim: 0})
    continuous = values.copy(data=(values - period * turns).transpose(*values.dims).data)
    return replace(field, data=field.data.assign({name: continuous}))
