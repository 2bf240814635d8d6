"""Tables of format 1 have no caveat for a truth that misses the data, so their scores tell."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from xpdeval.evaluation.verdict import questions
from xpdeval.evaluation.verdict.scores import RESIDUALS, Score, known, per_field
from xpdeval.study.caveats import Caveat, Code

_JUDGED = {Code.TRUTH_FITS, Code.TRUTH_MISFIT}
# More than any error of ours, and what a coefficient a fifth off leaves.
_MISFIT = 0.03
_MISFIT_IN_ANY_NOISE = 0.5
# A residual that would not pass, where a candidate shows that the data allows a tenth of it.
_MISFIT_IF_OUTDONE = 1e-3


def truth_misfit_of_format_1(candidates: Iterable[Sequence[Score]]) -> str:
    """With a truth, `expected` is the truth's own score, so a poor one shows there."""
    # A predicted field need not start from noisy data, so it may outdo even the true law.
    laws = (own for own in candidates if not questions.is_predicted_field(own))
    found = [score for own in laws for score in own if not _JUDGED & score.caveats.keys()]
    if not questions.truth_is_known(found):
        return ""
    usable = [
        f for f in per_field(found) if f.ok and not f.scenario and f.expected > _MISFIT_IF_OUTDONE
    ]
    noises: dict[tuple[str, str], float] = {}
    for f in usable:
        key = f.label, f.variable
        noises[key] = min(noises.get(key, math.inf), known(f.uncertainty))
    for score in usable:
        if score.metric in RESIDUALS:
            noise = noises[score.label, score.variable]
            outdone = score.expected > 10 * (score.value + 2 * known(score.uncertainty))
            poor = outdone or score.expected > _MISFIT + 4 * noise
        else:
            relative = score.metric in ("nmse", "segment_nmse") and score.expected > _MISFIT
            outdone = score.expected > 4 * (score.value + known(score.uncertainty))
            poor = relative and (outdone or score.expected > _MISFIT_IN_ANY_NOISE)
        if poor:
            return str(Caveat(Code.TRUTH_MISFIT, score.expected))
    return ""
