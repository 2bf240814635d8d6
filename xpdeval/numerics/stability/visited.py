"""The states about which a law is linearised: those the data visits, or else small ones."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from xpdeval.equation.terms import Coordinate, Fractional, Integral, Leaf, Term
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.integrals import integral_values
from xpdeval.numerics.noise.level import rough_noise
from xpdeval.numerics.system import rate_name

_GUESSES, _SMALL, _MOST_VALUES = 16, 1e-6, 2**16
# An undershoot of this share of the range, or of this many times the noise, is taken for the
# data's error and not for a state.
_SLACK, _NOISE_WIDTHS = 0.01, 5.0
# And so is an imaginary part of this share, as a solver in complex arithmetic leaves.
_STRAY = 1e-4


@dataclass(eq=False)
class VisitedStates:
    """A lookup whose values broadcast to (guess, point).

    What the data shows varies along `point`. What it does not show takes values of either sign
    along `guess`: small ones for the unknowns, and of order one for coordinates and given fields.
    """

    unknowns: Collection[str]
    states: Mapping[str, np.ndarray]
    grid: Grid | None
    times: np.ndarray | None
    is_complex: bool
    asked: dict[Leaf | Integral, np.ndarray] = field(default_factory=dict)
    guessed: set[Leaf | Integral] = field(default_factory=set)

    def __call__(self, leaf: Leaf | Integral) -> np.ndarray:
        if leaf not in self.asked:
            shape = np.broadcast_shapes(*(values.shape for values in self._frames.values()))
            if (seen := self._seen(leaf, shape)) is None:
                self.guessed.add(leaf)
                self.asked[leaf] = self._guess(leaf)
            else:
                self.asked[leaf] = np.broadcast_to(seen, shape).reshape(1, -1)
        return self.asked[leaf]

    @cached_property
    def _frames(self) -> dict[str, np.ndarray]:
        """A few evenly spread frames, each whole so that it can be differentiated."""
        if self.grid is None:
            return {name: np.atleast_1d(values) for name, values in self.states.items()}
        found = {}
        for name, values in self.states.items():
            frames = values.reshape(-1, *values.shape[-len(self.grid.axes) :])
            count = min(len(frames), max(2, _MOST_VALUES // self.grid.size))
            found[name] = frames[np.linspace(0, len(frames) - 1, count).astype(int)]
        return found

    def _seen(self, leaf: Leaf | Integral, shape: tuple[int, ...]) -> np.ndarray | None:
        grid = self.grid
        if not self.states or isinstance(leaf, Fractional):
            return None
        if isinstance(leaf, Integral):
            held = (f for p in leaf.parts for f in p.walk() if isinstance(f, Leaf | Integral))
            seen = {factor: self._seen(factor, shape) for factor in held}
            if grid is None or any(values is None for values in seen.values()):
                return None
            return integral_values(leaf, seen.__getitem__, grid)
        if isinstance(leaf, Coordinate):
            if leaf.name == "t" and self.times is not None:
                instants = np.linspace(self.times[0], self.times[-1], 17)
                return np.random.default_rng(1).choice(instants, shape)
            return grid.coordinates.get(leaf.name) if grid else None
        values = self._frames.get(rate_name(leaf.field, leaf.order("t")))
        if values is None or (leaf.space_order and grid is None):
            return None
        if np.iscomplexobj(values) and abs(values.imag).max() < _STRAY * abs(values).max():
            values = values.real
        rows = values.reshape(-1, values.shape[-1])
        noise = rough_noise(rows[:: max(1, rows.size // 4096)], 6)
        for axis, index in zip(grid.axes, grid.array_axes, strict=True) if grid else ():
            for _ in range(leaf.order(axis.name)):
                values, noise = np.gradient(values, axis.points, axis=index), noise / axis.step
        if self.is_complex:
            return _trimmed(values.real, noise) + 1j * _trimmed(values.imag, noise)
        return _trimmed(values, noise).astype(float, copy=False)

    def _guess(self, leaf: Leaf | Integral) -> np.ndarray:
        rng = np.random.default_rng(zlib.crc32(str(leaf).encode()))
        signs = rng.permutation(np.resize([1.0, -1.0], _GUESSES))[:, None]
        spread = rng.uniform(-1, 1, (_GUESSES, 1))
        if any(jet.field in self.unknowns for jet in Term.of(leaf).jets):
            phase = np.exp(1j * np.pi * rng.random((_GUESSES, 1))) if self.is_complex else 1.0
            return _SMALL * signs * 2**spread * phase
        return 10**spread * (1.0 if leaf == Coordinate("t") else signs)


def _trimmed(values: np.ndarray, noise: float) -> np.ndarray:
    """The values without the outer part of their range, which error alone may have put there."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return values
    low, high = finite.min(), finite.max()
    slack = min(max(_SLACK * (high - low), _NOISE_WIDTHS * noise), (high - low) / 2)
    return np.clip(values, low + slack, high - slack)
