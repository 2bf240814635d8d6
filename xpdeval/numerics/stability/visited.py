"""The states about which a law is linearised: those the data visits, or else small ones."""

from __future__ import annotations

import math
import zlib
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Coordinate, Fractional, Leaf
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.denoising import rough_noise
from xpdeval.numerics.system import rate_name

GUESSES = 16
_SMALL = 1e-6
_POINTS = 256
_MOST_VALUES = 2**16
# An undershoot of this share of the range is taken for the data's error, not for a state.
_SLACK = 0.01
_NOISE_WIDTHS = 5.0
# And so is an imaginary part of this share, as a solver in complex arithmetic leaves.
_STRAY = 1e-4


class VisitedStates:
    """A lookup whose values broadcast to (guess, point).

    What the data shows varies along `point`. What it does not show takes values of either sign
    along `guess`: small ones for the unknowns, and of order one for coordinates and given fields.
    """

    def __init__(
        self,
        unknowns: Collection[str],
        states: Mapping[str, np.ndarray] | None,
        grid: Grid | None,
        times: np.ndarray | None,
        *,
        is_complex: bool,
    ) -> None:
        self._unknowns, self._grid, self._times = unknowns, grid, times
        self._is_complex = is_complex
        self._states = {name: _few_frames(values, grid) for name, values in (states or {}).items()}
        self._shape = np.broadcast_shapes(*(values.shape for values in self._states.values()))
        self._values: dict[Leaf, np.ndarray] = {}
        self._whole: dict[Leaf, np.ndarray] = {}
        self._points: np.ndarray | slice = slice(None)
        self._noise: dict[str, float] = {}
        self.guessed: list[Leaf] = []

    def __call__(self, quantity: Leaf) -> np.ndarray:
        if quantity not in self._values:
            self._values[quantity] = self._first_look(quantity)
        return self._values[quantity]

    @property
    def asked(self) -> list[Leaf]:
        return list(self._values)

    @property
    def from_data(self) -> bool:
        return bool(self._states)

    def everywhere(self, quantity: Leaf) -> np.ndarray | None:
        """The values at all points, not just the sample; None if the data does not show them."""
        self(quantity)
        return self._whole.get(quantity)

    def sample(self, quantities: Iterable[Leaf]) -> None:
        """Keep an even sample of the points, and those where these quantities are extreme."""
        for quantity in quantities:
            self(quantity)
        if not self._whole:
            return
        size = math.prod(self._shape)
        chosen = [np.random.default_rng(0).integers(size, size=_POINTS)]
        for values in self._whole.values():
            known = np.flatnonzero(np.isfinite(values))
            for measure in (np.real, np.imag, np.abs) if known.size else ():
                measured = measure(values[known])
                chosen.append(known[[measured.argmin(), measured.argmax()]])
        self._points = np.unique(np.concatenate(chosen))
        self._values |= {key: values[None, self._points] for key, values in self._whole.items()}

    def _first_look(self, quantity: Leaf) -> np.ndarray:
        seen = self._seen(quantity)
        if seen is None:
            self.guessed.append(quantity)
            return self._guess(quantity)
        whole = self._whole[quantity] = np.broadcast_to(seen, self._shape).ravel()
        return whole[None, self._points]

    def _seen(self, quantity: Leaf) -> np.ndarray | None:
        grid = self._grid
        if not self._states or isinstance(quantity, Fractional):
            return None
        if isinstance(quantity, Coordinate):
            if quantity.name == "t" and self._times is not None:
                instants = np.linspace(self._times[0], self._times[-1], 17)
                return np.random.default_rng(1).choice(instants, self._shape)
            return grid.coordinates.get(quantity.name) if grid else None
        name = rate_name(quantity.field, quantity.order("t"))
        if name not in self._states or (quantity.space_order and grid is None):
            return None
        values = self._states[name]
        if np.iscomplexobj(values) and abs(values.imag).max() < _STRAY * abs(values).max():
            values = values.real
        if name not in self._noise:
            rows = values.reshape(-1, values.shape[-1])
            self._noise[name] = rough_noise(rows[:: max(1, rows.size // 4096)], 6)
        noise = self._noise[name]
        for axis, index in zip(grid.axes, grid.array_axes, strict=True) if grid else ():
            for _ in range(quantity.order(axis.name)):
                values = np.gradient(values, axis.points, axis=index)
                noise = noise / axis.step
        if np.iscomplexobj(values):
            return _trimmed(values.real, noise) + 1j * _trimmed(values.imag, noise)
        return _trimmed(values, noise).astype(complex if self._is_complex else float, copy=False)

    def _guess(self, quantity: Leaf) -> np.ndarray:
        rng = np.random.default_rng(zlib.crc32(str(quantity).encode()))
        signs = rng.permutation(np.resize([1.0, -1.0], GUESSES))[:, None]
        spread = rng.uniform(-1, 1, (GUESSES, 1))
        if not isinstance(quantity, Coordinate) and jet_of(quantity).field in self._unknowns:
            phase = np.exp(1j * np.pi * rng.random((GUESSES, 1))) if self._is_complex else 1.0
            return _SMALL * signs * 2**spread * phase
        return 10**spread * (1.0 if quantity == Coordinate("t") else signs)


def _few_frames(values: np.ndarray, grid: Grid | None) -> np.ndarray:
    """Evenly spread frames, each whole so that it can be differentiated."""
    values = np.atleast_1d(values)
    if grid is None:
        return values
    frames = values.reshape(-1, *values.shape[-len(grid.axes) :])
    count = min(len(frames), max(2, _MOST_VALUES // grid.size))
    return frames[np.linspace(0, len(frames) - 1, count).astype(int)]


def _trimmed(values: np.ndarray, noise: float) -> np.ndarray:
    """The values without the outer part of their range, which error alone may have put there."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return values
    low, high = finite.min(), finite.max()
    slack = min(max(_SLACK * (high - low), _NOISE_WIDTHS * noise), (high - low) / 2)
    return np.clip(values, low + slack, high - slack)
