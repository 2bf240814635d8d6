"""How far a simulated frame's portrait is from an observed one's, in the same units."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from xpdeval.metrics.patterns.features import amplitude_gap, extra_noise
from xpdeval.metrics.patterns.portraits import QUANTILES, Portrait, quantile_means
from xpdeval.numerics.shells import BLUR, blurring, log_scale

_WIDEST_BLUR = 0.5


def spectrum_gap(ours: Portrait, theirs: Portrait) -> float:
    """Both are blurred along ln k by more than either box's own resolution does."""
    blur = min(max(BLUR, 1.2 * theirs.resolution / theirs.wavenumber), _WIDEST_BLUR)
    if not math.isfinite(theirs.wavenumber):
        return math.nan
    scale = log_scale(np.concatenate([ours.wavenumbers, theirs.wavenumbers]), blur)
    spread = blurring(theirs.wavenumbers, scale, blur)
    predicted = ours.power @ blurring(ours.wavenumbers, scale, blur)
    if theirs.noise.level > ours.noise.level:
        predicted += (1 - (ours.noise.level / theirs.noise.level) ** 2) * theirs.white @ spread
    return float(amplitude_gap(predicted, theirs.power @ spread, np.array(theirs.variance)))


def histogram_gap(ours: Portrait, theirs: Portrait, *, centred: bool) -> float:
    predicted, observed = ours.quantiles, theirs.quantiles
    if centred:
        predicted = predicted - predicted.mean() + observed.mean()
    noise = extra_noise(ours.noise, theirs.noise, predicted)
    if noise.any():
        predicted = quantile_means(predicted[:, None] + noise[:, None] * _normal_quantiles())
    spread = observed.std()
    return float(np.abs(predicted - observed).mean() / spread) if spread else math.nan


def wavelength_gap(ours: Portrait, theirs: Portrait) -> float:
    return abs(theirs.wavenumber / ours.wavenumber - 1)


@cache
def _normal_quantiles() -> np.ndarray:
    from statistics import NormalDist

    values = np.array([NormalDist().inv_cdf((n + 0.5) / QUANTILES) for n in range(QUANTILES)])
    return values / values.std()
