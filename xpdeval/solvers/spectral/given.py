"""The Fourier coefficients of given fields, at any time."""

from __future__ import annotations

import numpy as np

from xpdeval.numerics.window import Window
from xpdeval.solvers.forcing import Interpolant, frames_of, without_gaps
from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.transforms import analyse


class GivenSpectra:
    """Those of a window of data, which a run replaces as it moves on. Times count from t0."""

    def __init__(self, names: tuple[str, ...], basis: Basis, t0: float, copies: int):
        self._names, self._basis, self._t0, self._copies = names, basis, t0, copies
        self._curves: dict[str, Interpolant] = {}
        self.times = np.empty(0)

    def load(self, window: Window | None) -> None:
        """Without a window, the last one stays."""
        for name in self._names if window or not self._curves else ():
            frames = frames_of(window, name)
            assert window is not None
            self.times = np.asarray(window.times, dtype=float) - self._t0
            spectra = analyse(self._basis, without_gaps(name, frames, self.times, in_space=False))
            self._curves[name] = Interpolant(self.times, [spectra] * self._copies)

    def at(
        self, name: str, order: int, time: float, members: np.ndarray, basis: Basis
    ) -> np.ndarray:
        """A field's time derivative of this order: rows for the members, then for companions."""
        (spectra,) = self._curves[name].at(np.array([time]), order)
        rows = spectra[members % len(spectra)].swapaxes(0, 1).reshape(-1, self._basis.size)
        return basis.adopt(rows, self._basis)
