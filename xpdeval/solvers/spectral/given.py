"""Fields that the data supplies, between the data's frames."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from xpdeval.numerics.stencils import stencil_weights
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window
from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.transforms import analyse

_FRAMES = 8
# The companion interpolates less well, so that the error of interpolating shows in it.
_COMPANION_FRAMES = 6


class GivenFields:
    """The spectra of a window of data, which a run replaces as it moves on. Times count from t0."""

    def __init__(self, names: tuple[str, ...], basis: Basis, t0: float):
        self._names, self._basis, self._t0 = names, basis, t0
        self._spectra: dict[str, np.ndarray] = {}
        self.times = np.empty(0)

    def load(self, window: Window | None) -> None:
        """Without a window, the last one stays."""
        if window is None or not self._names:
            return
        self._check(window.values)
        self.times = np.asarray(window.times, dtype=float) - self._t0
        for name in self._names:
            values = _without_gaps(name, window.values[name], self.times)
            self._spectra[name] = analyse(self._basis, values)

    def _check(self, known: Mapping[str, np.ndarray]) -> None:
        if missing := [name for name in self._names if name not in known]:
            raise Unsolvable(f"The equation needs the field {missing[0]}, which is not given.")

    def at(
        self, name: str, time: float, order: int, members: np.ndarray, basis: Basis, copies: int
    ) -> np.ndarray:
        """A field's time derivative of this order: rows for the members, then for companions."""
        self._check(self._spectra)
        spectra, rows = self._spectra[name], []
        after = int(np.searchsorted(self.times, time))
        count = min(_FRAMES, len(self.times))
        for width in (count, min(_COMPANION_FRAMES, max(2, count - 1), count))[:copies]:
            first = min(max(after - width // 2, 0), len(self.times) - width)
            frames = slice(first, first + width)
            weights = np.zeros(width)
            if order < width:
                weights = stencil_weights(self.times[frames] - time, order)
            rows.append(weights @ spectra[members if len(spectra) > 1 else 0 * members, frames])
        return basis.adopt(np.concatenate(rows), self._basis)


def _without_gaps(name: str, values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Missing values filled in along time."""
    missing = ~np.isfinite(values)
    if not missing.any():
        return values
    filled, missing = np.moveaxis(values.copy(), 1, -1), np.moveaxis(missing, 1, -1)
    if missing.all(axis=-1).any():
        raise Unsolvable(
            f"The given field {name} is missing at some points in every frame from "
            "which it is needed. Fill it in, for instance with interpolate_na."
        )
    for point in zip(*np.nonzero(missing.any(axis=-1)), strict=True):
        known = ~missing[point]
        filled[point] = np.interp(times, times[known], filled[point][known])
    return np.moveaxis(filled, -1, 1)
