"""A predicted field that is closer to the data than the data is to its own clean signal."""

from __future__ import annotations

from collections.abc import Mapping

from xpdeval.metrics.stream.run import Run

#: `verdict` and `rank` know such rows by these words.
COPIES_NOISE = "it has copied the data's noise"
# Of the noise's variance. No estimate of that from enough points is this far off.
_CLEARLY_BELOW = 0.5
_FEWEST_POINTS = 100


def copied_noise(run: Run, levels: Mapping[str, float]) -> str:
    """The note for such a field's rows. `expected` cannot show it, since that holds chaos too."""
    for name in (name for name in run.variables if levels[name]):
        count, squared = (run.track(kind, [name]).sum() for kind in ("count", "squared"))
        noise = count * levels[name] ** 2
        sound = count >= _FEWEST_POINTS and not run.track("failed", [name]).any()
        if sound and squared < _CLEARLY_BELOW * noise:
            return (
                f"its squared error in {name} is only {squared / noise:.0%} of the noise's "
                f"variance, so {COPIES_NOISE}: score it on data that it was not fitted to"
            )
    return ""
