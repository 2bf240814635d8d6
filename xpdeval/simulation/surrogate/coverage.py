"""How far states lie from those that a surrogate was trained on.

A state is summarised, per channel, by its mean, its amplitude and its typical wavenumber. The
training frames span a range of each, and a state's distance is how far it falls outside, in
widths of that range. A state is also far if it holds Fourier modes that training never excited:
no network can have learnt those, so two networks agree on them and are both wrong.

Arrays are (member, frame, channel, *space), scaled to unit variance.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

FAR = 0.25
"""The distance past which a surrogate is taken to extrapolate."""

_FEATURES = ("mean", "amplitude", "typical wavenumber", "unseen modes")
# Data of one mean or one amplitude still vouches for its close neighbours.
_LEAST_WIDTH = 0.5
_FLAT = 1e-3
# A mode this many times stronger than ever in training is unseen.
_UNSEEN = 2.0
# The amplitude of the unseen modes, against the training data's, that counts as a distance of 1.
_UNSEEN_WIDTH = 0.1


@dataclass(frozen=True, eq=False)
class Coverage:
    """Per channel, each feature's range in training, and each mode's greatest amplitude."""

    bounds: np.ndarray
    spectrum: np.ndarray

    @classmethod
    def of(cls, trajectories: np.ndarray) -> Coverage:
        features = _features(trajectories)
        bounds = np.stack([features.min(axis=(0, 1)), features.max(axis=(0, 1))])
        return cls(bounds, np.max([_amplitudes(run).max(axis=0) for run in trajectories], axis=0))

    def distance(self, trajectories: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Each member's greatest distance over its frames, and the feature that sets it."""
        low, high = self.bounds
        with np.errstate(all="ignore"):
            features = _features(trajectories)
            outside = np.maximum(low - features, features - high).clip(min=0)
            unseen = np.array([self._unseen(run) for run in trajectories]) / _UNSEEN_WIDTH
        outside = np.where(np.isfinite(outside), outside, np.inf)
        by_feature = (outside / np.maximum(high - low, _LEAST_WIDTH)).max(axis=(1, 2))
        # Most far states have unseen modes too, and the plainer cause is the one to name.
        by_feature = np.c_[by_feature, np.where(by_feature.max(axis=1) > FAR, 0, unseen)]
        return by_feature.max(axis=1), [_FEATURES[i] for i in by_feature.argmax(axis=1)]

    def _unseen(self, run: np.ndarray) -> float:
        amplitudes = _amplitudes(run)
        unseen = np.where(amplitudes > _UNSEEN * self.spectrum, amplitudes, 0)
        return float(np.linalg.norm(unseen.reshape(*run.shape[:2], -1), axis=-1).max())


def _amplitudes(run: np.ndarray) -> np.ndarray:
    return np.abs(np.fft.fftn(run, axes=range(2, run.ndim), norm="forward"))


def _features(trajectories: np.ndarray) -> np.ndarray:
    space = tuple(range(3, trajectories.ndim))
    amplitude = trajectories.std(axis=space) + _FLAT
    slope = sum(
        np.mean(np.diff(trajectories, axis=axis) ** 2, axis=space) * trajectories.shape[axis] ** 2
        for axis in space
    )
    wavenumber = (np.sqrt(slope) + 2 * np.pi * _FLAT) / amplitude
    return np.stack([trajectories.mean(axis=space), amplitude, np.log(wavenumber)], axis=-1)
