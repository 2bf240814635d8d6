"""The sizes that errors are measured against."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xpdeval.solvers.spectral.basis import Basis
from xpdeval.solvers.spectral.stepper import squared_norms

# Errors count against a field's variation, unless that is small beside its mean or its past.
_SHARE_OF_MEAN = 0.05
_SHARE_OF_PEAK = 1e-3
_SMALLEST = 1e-120
_LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Scales:
    """By (variable, row): the size now, the largest so far, and the norm at the start."""

    sizes: np.ndarray
    peaks: np.ndarray
    first: np.ndarray

    @classmethod
    def of(cls, state: np.ndarray, basis: Basis, drift: np.ndarray) -> Scales:
        """A variable that starts at zero goes by its `drift`, or else by the other variables."""
        norms = np.sqrt(squared_norms(state))
        guesses = np.where(norms > 0, norms, drift)
        first = np.maximum(np.where(guesses > 0, guesses, guesses.max(axis=0)), _SMALLEST)
        return cls(first, np.where(norms > 0, 0, first), first).after(state, basis)

    def after(self, state: np.ndarray, basis: Basis) -> Scales:
        means = np.abs(state[..., basis.mean_index]) ** 2
        variation = np.sqrt(np.maximum(squared_norms(state) - (1 - _SHARE_OF_MEAN**2) * means, 0))
        peaks = np.maximum(self.peaks, variation)
        sizes = np.maximum(variation, np.maximum(_SHARE_OF_PEAK * peaks, _SMALLEST))
        return replace(self, sizes=sizes, peaks=peaks)

    def ceilings(self, growth: float) -> np.ndarray:
        """The norms past which a row has blown up."""
        ceilings = np.minimum(growth * self.first.max(axis=0), _LARGEST)
        return np.broadcast_to(ceilings, self.first.shape)

    def selected(self, rows: np.ndarray) -> Scales:
        return Scales(self.sizes[:, rows], self.peaks[:, rows], self.first[:, rows])
