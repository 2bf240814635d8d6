"""Whether successive frames show one evolving scene, by their cross-correlation."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

# How many pairs of frames are compared, on how many points; and the correlation that relates two.
_PAIRS, _POINTS, _RELATED = 24, 2**17, 0.35


def frames_cohere(runs: np.ndarray, noise: float) -> bool | None:
    """Whether the frames of `runs` (run, frame, *space) resemble their successors.

    None if there is no pattern above the noise to judge by.
    """
    n_runs, n_frames = runs.shape[:2]
    if n_frames < 2:
        return None
    total = n_runs * (n_frames - 1)
    chosen = np.linspace(0, total - 1, min(total, _PAIRS)).round().astype(int)
    run, frame = np.divmod(chosen, n_frames - 1)
    stride = math.ceil((runs[0, 0].size / _POINTS) ** (1 / (runs.ndim - 2)))
    runs = runs[(slice(None),) * 2 + (slice(None, None, stride),) * (runs.ndim - 2)]
    pairs = np.stack([runs[run, frame], runs[run, frame + 1]])
    space = tuple(range(2, pairs.ndim))
    present = np.isfinite(pairs).all(axis=0, keepdims=True)
    count = np.maximum(present.sum(space, keepdims=True), 1)
    pairs = np.where(present, pairs, 0)
    pairs = np.where(present, pairs - pairs.sum(space, keepdims=True) / count, 0)
    noise_energy = noise**2 * count.ravel()

    def signal(frames: np.ndarray) -> np.ndarray:
        return (np.abs(frames) ** 2).sum(space) - noise_energy

    if len(space) > 1:
        # Unrelated images share the microscope's shading.
        detail = _without_shading(pairs, present[0])
        if signal(detail).sum() > max(0.05 * signal(pairs).sum(), noise_energy.sum()):
            pairs = detail
    energy = signal(pairs)
    faintest = np.clip(8 * np.sqrt(2 / count.ravel()), 0.15, 0.25)
    visible = (energy > np.maximum(faintest * noise_energy, 1e-20 * energy.max())).all(axis=0)
    if not visible.any():
        return None
    # Noise differs from image to image, so a faint signal's energy may read far too low.
    energy = np.maximum(energy, (energy + noise_energy) / 3)
    before, after = pairs[:, visible] / np.sqrt(energy[:, visible])[(..., *(None,) * len(space))]
    axes = tuple(range(1, before.ndim))
    if np.median(np.abs((before.conj() * after).sum(axes))) > _RELATED:
        return True
    # A wave may travel far between frames, but by the same way each time.
    cross = (np.fft.fftn(before, axes=axes).conj() * np.fft.fftn(after, axes=axes)).mean(axis=0)
    by_shift = np.abs(np.fft.ifftn(cross))
    power = (np.abs(np.fft.fftn(before, axes=axes)) ** 2).mean(axis=0)
    chance = math.sqrt((power**2).sum() / len(before)) / power.size
    return bool(by_shift.max() > min(0.8, max(0.15, 5 * chance)))


def _without_shading(pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Less the quadratic in each axis that fits the points present in each pair."""
    bases: list[np.ndarray] = [np.vander(np.linspace(-1, 1, n), 3) for n in pairs.shape[2:]]
    design = reduce(np.kron, bases)
    known, values = present.reshape(len(present), -1), pairs.reshape(*pairs.shape[:2], -1)
    normal = np.array(
        [(rows := design[each]).T @ rows for each in known[: 1 if known.all() else None]]
    )
    coefficients = (values @ design)[:, :, None] @ np.linalg.pinv(normal, 1e-12, hermitian=True)
    return pairs - (coefficients[:, :, 0] @ design.T * known).reshape(pairs.shape)
