"""Seeded families of starts that resemble the data in size but not in shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from xpdeval.numerics.grid import Axis, Grid

FACTORS = (0.5, 2.0, 4.0)
_SHIFT = 0.25  # Of the data's range.
_HIGHEST_MODE = 5
# Values no further below zero than this share of the peak are a density's noise.
_NOISE = 0.1

#: A label for each draw, and starts of shape (draw, *space) by field.
Family = tuple[list[int] | list[str], dict[str, np.ndarray]]


def draw_family(
    name: str,
    own: Mapping[str, np.ndarray],
    seen: Mapping[str, np.ndarray],
    grid: Grid,
    *,
    draws: int,
    seed: int,
) -> Family:
    """The family `name`, from the data's `own` start and a sample of the values `seen` in it."""
    if name == "amplitude":
        values = {
            variable: np.stack([_amplified(start, factor) for factor in FACTORS])
            for variable, start in own.items()
        }
        return [f"x{factor:g}" for factor in FACTORS], values
    if name == "mean":
        return _shifted(own, seen)
    values = {variable: np.empty((draws, *grid.shape), own[variable].dtype) for variable in own}
    for draw in range(draws):
        # A stream per draw, so that asking for more draws leaves the first ones as they were.
        rng = np.random.default_rng([seed, FAMILIES.index(name), draw])
        for variable, array in values.items():
            array[draw] = _stretched(_SHAPES[name](grid, rng), seen[variable].real)
            if np.iscomplexobj(array):
                array[draw] += 1j * _stretched(_SHAPES[name](grid, rng), seen[variable].imag)
    return list(range(draws)), values


def _amplified(start: np.ndarray, factor: float) -> np.ndarray:
    """Scaled about its value nearest zero, so that a density stays positive."""
    if np.iscomplexobj(start) or np.ptp(start) == 0:
        return factor * start
    base = np.clip(0.0, start.min(), start.max())
    return base + factor * (start - base)


def _shifted(own: Mapping[str, np.ndarray], seen: Mapping[str, np.ndarray]) -> Family:
    ranges = {variable: _range(seen[variable].real) for variable in own}
    # A field that is never negative is not made so.
    signed = all(low < 0 for low, _ in ranges.values())
    shifts = (-_SHIFT, _SHIFT) if signed else (_SHIFT, 2 * _SHIFT)
    values = {
        variable: np.stack([own[variable] + shift * (high - low) for shift in shifts])
        for variable, (low, high) in ranges.items()
    }
    return [f"{shift:+.0%}" for shift in shifts], values


def _range(seen: np.ndarray) -> tuple[float, float]:
    low, high = float(np.nanmin(seen)), float(np.nanmax(seen))
    if -_NOISE * high < low < 0:
        low = 0.0
    return (low, high) if high > low else (low, low + (abs(low) or 1.0))


def _stretched(shape: np.ndarray, seen: np.ndarray) -> np.ndarray:
    low, high = _range(seen)
    return low + (high - low) * (shape - shape.min()) / np.ptp(shape)


def _highest_mode(axis: Axis) -> int:
    return int(np.clip(axis.size // 8, 1, _HIGHEST_MODE))


def _outer(profiles: list[np.ndarray]) -> np.ndarray:
    return math.prod(np.ix_(*profiles), start=np.ones(1))


def _gaussian(grid: Grid, rng: np.random.Generator) -> np.ndarray:
    profiles = []
    for axis in grid.axes:
        centre, width = rng.uniform(0.3, 0.7), max(rng.uniform(0.05, 0.12), 2 / axis.size)
        images = range(-2, 3) if axis.periodic else range(1)
        offsets = np.add.outer(images, axis.fractions - centre)
        profiles.append(np.exp(-0.5 * (offsets / width) ** 2).sum(axis=0))
    return _outer(profiles)


def _sinusoidal(grid: Grid, rng: np.random.Generator) -> np.ndarray:
    profiles = []
    for axis in grid.axes:
        waves = rng.integers(1, min(_highest_mode(axis), 3), endpoint=True)
        # A weaker, shorter wave keeps two draws from being shifts of each other.
        main, minor = (
            np.sin(2 * np.pi * (count * axis.fractions + rng.random()))
            for count in (waves, waves + 1)
        )
        profiles.append(main + rng.uniform(0.1, 0.4) * minor)
    return _outer(profiles)


def random_modes(grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """A sum of the longest few waves, with random sizes and phases."""
    modes = [np.arange(-_highest_mode(axis), _highest_mode(axis) + 1) for axis in grid.axes]
    size = np.sqrt(sum(mode**2 for mode in np.ix_(*modes)))
    field = (rng.normal(size=size.shape) + 1j * rng.normal(size=size.shape)) / np.maximum(size, 1)
    for axis, mode in zip(grid.axes, modes, strict=True):
        period = 1 if axis.periodic else 2
        waves = np.exp(2j * np.pi * np.outer(mode, axis.fractions) / period)
        field = np.tensordot(field, waves, axes=(0, 0))
    return field.real


_SHAPES: dict[str, Callable[[Grid, np.random.Generator], np.ndarray]] = {
    "gaussian": _gaussian,
    "sinusoidal": _sinusoidal,
    "fourier": random_modes,
}
FAMILIES = (*_SHAPES, "amplitude", "mean")
