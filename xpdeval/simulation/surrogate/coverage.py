"""How far states lie from those that a surrogate was trained on.

A state is summarised, per channel, by its mean, its amplitude and its typical wavenumber. The
training frames span a range of each, and a state's distance is how far it falls outside, in
widths of that range. Arrays are (member, frame, channel, *space), scaled to unit variance.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

FAR = 0.25
"""The distance past which a surrogate is taken to extrapolate."""

_FEATURES = ("mean", "amplitude", "typical wavenumber")
# Data of one mean or one amplitude still vouches for its close neighbours.
_LEAST_WIDTH = 0.5
_FLAT = 1e-3


@dataclass(frozen=True, eq=False)
class Coverage:
    """The least and greatest value, in training, of each feature of each channel."""

    bounds: np.ndarray

    @classmethod
    def of(cls, trajectories: np.ndarray) -> Coverage:
        features = _features(trajectories)
        return cls(np.stack([features.min(axis=(0, 1)), features.max(axis=(0, 1))]))

    def distance(self, trajectories: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Each member's greatest distance over its frames, and the feature that sets it."""
        low, high = self.bounds
        with np.errstate(all="ignore"):
            features = _features(trajectories)
            outside = np.maximum(low - features, features - high).clip(min=0)
        outside = np.where(np.isfinite(outside), outside, np.inf)
        by_feature = (outside / np.maximum(high - low, _LEAST_WIDTH)).max(axis=(1, 2))
        return by_feature.max(axis=1), [_FEATURES[i] for i in by_feature.argmax(axis=1)]


def _features(trajectories: np.ndarray) -> np.ndarray:
    space = tuple(range(3, trajectories.ndim))
    amplitude = trajectories.std(axis=space) + _FLAT
    slope = sum(
        np.mean(np.diff(trajectories, axis=axis) ** 2, axis=space) * trajectories.shape[axis] ** 2
        for axis in space
    )
    wavenumber = (np.sqrt(slope) + 2 * np.pi * _FLAT) / amplitude
    return np.stack([trajectories.mean(axis=space), amplitude, np.log(wavenumber)], axis=-1)
