"""Forcing and boundary data between the data's frames: piecewise polynomial interpolation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window

#: The most frames that a polynomial in time goes through.
WIDTH = 8
_DEGREES = np.arange(float(WIDTH))
_HELD_VALUES = 2**17


class Interpolant:
    """Frames joined by local polynomials, of the highest degree that they bear.

    `copies` holds an array (member, frame, *space) for each copy. The companion's polynomial is of
    a neighbouring degree, and so is off by about the likely error. Each interval looks only at the
    four frames on either side, so any window gives the same curve. `mapped` is a linear map of
    arrays (..., copy, *space), which is applied to the coefficients.
    """

    def __init__(
        self,
        times: np.ndarray,
        copies: Sequence[np.ndarray],
        mapped: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        self._times, self._copies, self._mapped = times, copies, mapped
        self._spans = np.diff(times) if len(times) > 1 else np.ones(1)
        self._held = range(0)

    def at(self, times: np.ndarray, derivative: int = 0) -> np.ndarray:
        """Values (time, member, copy, ...) at times of which the first and last span all."""
        index = self._times[1:-1].searchsorted(times)
        first, last, spans = int(index[0]), int(index[-1]), self._spans[index, None]
        if first not in self._held or last not in self._held:
            self._hold(first, last)
        shares = (times - self._times[index])[:, None] / spans
        powers = shares ** np.maximum(_DEGREES - derivative, 0)
        for order in range(derivative):
            powers *= (_DEGREES - order) / spans
        values = powers[:, None] @ self._coefficients[index - self._held.start]
        return values.reshape(len(times), *self._shape)

    def _hold(self, first: int, last: int) -> None:
        count = max(last + 1 - first, _HELD_VALUES // (WIDTH * self._copies[0][:, 0].size))
        self._held = range(first, min(first + count, len(self._spans)))
        fits = [self._fit(values, cruder=n > 0) for n, values in enumerate(self._copies)]
        coefficients = self._mapped(np.stack(fits, axis=3))
        self._shape = coefficients.shape[2:]
        self._coefficients = coefficients.reshape(len(self._held), WIDTH, -1)

    def _fit(self, values: np.ndarray, *, cruder: bool) -> np.ndarray:
        """Coefficients (interval, power, member, *space)."""
        members, count, *space = values.shape
        index, frames = np.array(self._held)[:, None], values.reshape(members, count, -1)
        widths = sorted({min(width, count) for width in range(2, WIDTH + 1, 2)})
        fits = np.zeros((len(widths), members, len(index), WIDTH, frames.shape[2]), values.dtype)
        for fit, width in zip(fits, widths, strict=True):
            near = np.clip(index + 1 - width // 2, 0, count - width) + np.arange(width)
            nodes = ((self._times[near] - self._times[index]) / self._spans[index]).round(11)
            fit[:, :, :width] = _inverse_vandermonde(nodes.tobytes(), width) @ frames[:, near]
        changes = np.linalg.norm(np.diff(0.5**_DEGREES @ fits, axis=0), axis=-1)
        # A higher degree is taken while its correction is clearly smaller than the one before.
        best = min(1, len(changes)) + (changes[1:] < 0.3 * changes[:-1]).cumprod(axis=0).sum(axis=0)
        if len(changes) > 1:
            best[changes[1] > changes[0]] = 0
        if cruder:
            best = np.where(best < len(changes), best + 1, np.maximum(best - 1, 0))
        chosen = np.take_along_axis(fits, best[None, :, :, None, None], axis=0)[0]
        return np.moveaxis(chosen, 0, 2).reshape(len(index), WIDTH, members, *space)


@lru_cache(maxsize=16)
def _inverse_vandermonde(nodes: bytes, width: int) -> np.ndarray:
    return np.linalg.inv(np.frombuffer(nodes).reshape(-1, width, 1) ** np.arange(width))


def frames_of(window: Window | None, name: str) -> np.ndarray:
    if window is None or name not in window.values:
        raise Unsolvable(f"The solver needs frames of the field {name}, which are not given.")
    return window.values[name]


def without_gaps(name: str, values: np.ndarray, times: np.ndarray, *, in_space: bool) -> np.ndarray:
    """Gaps bridged by splines along time; `in_space`, points that every frame lacks are too."""
    if np.isfinite(values).all():
        return values
    from scipy.interpolate import CubicSpline

    values = values.copy()
    for position in range(1, values.ndim if in_space else 2):
        lines = np.moveaxis(values, position, -1)
        at = np.arange(lines.shape[-1]) if position > 1 else times
        known = np.isfinite(lines)
        for index in map(tuple, np.argwhere(known.any(axis=-1) & ~known.all(axis=-1))):
            line, has = lines[index], known[index]
            inside = np.clip(at[~has], at[has][0], at[has][-1])
            line[~has] = CubicSpline(at[has], line[has])(inside) if has.sum() > 1 else line[has]
    if not np.isfinite(values).all():
        raise Unsolvable(
            f"The field {name} is missing at some points in every frame from which it is needed. "
            "Fill it in, for instance with interpolate_na."
        )
    return values
