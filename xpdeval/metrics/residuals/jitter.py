"""Noise that is not white: blurred or quantised in space, but new in every frame."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from xpdeval.fields.noise import differenced, thinned

if TYPE_CHECKING:
    from xpdeval.metrics.study import Study

_ORDERS = (4, 8)
# Differences of a signal shrink as their order rises, however coarse its frames; noise's do not.
_LEVEL = 0.9
_LARGEST, _SMALLEST = 0.3, 1e-4


def jitter(study: Study, name: str) -> float:
    """The deviation of such noise in a field, beyond the white noise that the probe found."""
    return study.cached(("jitter", name), partial(_measured, study, name))


def _measured(study: Study, name: str) -> float:
    probe = study.probe
    if name in probe.stepped:
        return probe.noise[name] / 2
    if probe.runs.times.shape[1] <= max(_ORDERS):
        return 0.0
    runs = list(zip(thinned(probe.runs.values[name], [0, 1]), probe.runs.times, strict=True))
    variances = []
    for order in _ORDERS:
        steps = np.stack([differenced(values, 0, order, times) for values, times in runs])
        present = steps[np.isfinite(steps)]
        variances.append(np.mean(abs(present) ** 2) if present.size else np.nan)
    low, high = variances
    extra, spread = high - probe.noise[name] ** 2, probe.std[name]
    is_noise = (
        high > _LEVEL**2 * low and (_SMALLEST * spread) ** 2 < extra < (_LARGEST * spread) ** 2
    )
    return float(np.sqrt(extra)) if is_noise and extra > probe.noise[name] ** 2 else 0.0
