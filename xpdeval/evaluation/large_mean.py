"""Errors that look small only beside a large mean, as those of a temperature in kelvin do."""

from __future__ import annotations

import re

from xpdeval.metrics.case import Case

#: By metric, the power of the field that it divides by.
_POWERS = {"nmse": 2, "segment_nmse": 2, "nmae": 1}
_WORDS = re.compile(r"the data's mean makes this (\S+) times smaller")
# In amplitude: a mean this far beyond the variation hides a factor of ten in a squared error.
_LARGE = 10**0.5
_ABOVE_NOISE = 3.0


def mean_note(metric: str, case: Case) -> str:
    if metric not in _POWERS or case.study.paper:
        return ""
    probe = case.study.probe
    size, variation, noise = (
        sum(levels[name] ** 2 for name in case.variables) ** 0.5
        for levels in (probe.rms, probe.std, probe.noise)
    )
    if not size / _LARGE > variation > max(_ABOVE_NOISE * noise, 1e-13 * size):
        return ""
    factor = (size / variation) ** _POWERS[metric]
    return f"the data's mean makes this {factor:.3g} times smaller than it is against the variation"


def flattery(note: str) -> float:
    """The factor that a row's note states; 1 if it states none."""
    found = _WORDS.search(note)
    return float(found[1]) if found else 1.0
