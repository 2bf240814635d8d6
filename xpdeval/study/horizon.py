"""The predictability horizon: where two equally good solutions of one problem have separated.

It is the first frame at which, for some field, rms(u₁ - u₂) > θ std(u). The two are an equation's
run and its companion, or a computed reference and its twin from a perturbed start. From there on
even the true law would miss the data point by point.
"""

from __future__ import annotations

import numpy as np

from xpdeval.study.memo import memoized
from xpdeval.study.stream.run import Run

#: θ, which is also the threshold of `valid_time`.
THRESHOLD = 0.3
# Two unrelated fields of one size differ by about twice its variance, and never by over four times.
_SATURATED = 4.0
_GROWN = 2.0


@memoized
def past_horizon(run: Run) -> np.ndarray:
    """By member and frame. A field that was predicted elsewhere has no horizon."""
    apart = np.zeros_like(run.track("count", run.variables), bool)
    if not (run.twin or run.has("companion")):
        return apart
    # A twin's run is already a comparison of the two solutions.
    apart |= run.track("failed", run.variables, "main" if run.twin else "companion") > 0
    for name in run.variables:
        error = run.relative_error(name)
        if run.twin:
            apart |= error > THRESHOLD**2
            continue
        # Once both have outgrown the data, the law is wrong whichever of them is right.
        other = run.relative(run.track("squared", [name], "companion"), name)
        allowed = THRESHOLD**2 * np.maximum(error / _SATURATED, 1)
        distance = run.relative(run.separation(name, "mean"), name)
        # A start that is in doubt from the first is no horizon, until that doubt has grown.
        allowed = np.maximum(allowed, _GROWN * distance[:, :1])
        apart |= (np.minimum(error, other) <= _SATURATED) & (distance > allowed)
    return np.logical_or.accumulate(apart, axis=1)
