"""What a check found, in words for someone who knows no metric. Nothing here decides a grade."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from xpdeval._text import listed
from xpdeval.evaluation.verdict.scores import (
    PATTERN_ERRORS,
    RESIDUALS,
    Score,
    flattery,
    per_field,
    pooled,
    remark,
)
from xpdeval.study.caveats import Code

# What a law that lacks each property is said to do.
_WITHOUT = {
    "conserves_mass": "does not conserve mass",
    "conserves_l2": "does not conserve the L2 norm",
    "dissipates_l2": "does not dissipate the L2 norm",
    "positivity": "does not keep the field positive",
    "galilean": "is not Galilean invariant",
    "space_translation": "is not the same at every place",
    "time_translation": "is not the same at all times",
    "reflection": "lacks mirror symmetry",
    "odd_reflection": "lacks odd mirror symmetry",
    "sign_flip": "is not symmetric under a change of sign",
    "rotation": "is not isotropic",
    "time_reversal": "is not reversible in time",
    "gradient_flow": "is not a gradient flow",
    "well_posed": "is ill-posed",
    "dimensions": "is dimensionally inconsistent",
}
_WITH = {"conserves_mass": "conserves mass", "conserves_l2": "conserves the L2 norm"}
# Coefficients that are closer than this to the truth's are not blamed for a misfit.
_SLIGHTLY_OFF = 1e-3
# The terms that notes name. A note of another form is quoted as it stands, or not at all.
_CULPRITS = re.compile(r"(?:^source =|is broken by|changes through) ([^;]+)")
_ADDED = re.compile(r"add (.+?)(?:, which|;|$)")


def misfit(score: Score, floor: float) -> str:
    """An error above its floor, as a share of the data's amplitude."""
    if score.metric in PATTERN_ERRORS:
        return "gives patterns unlike the data's"
    share = max(flattery(score.caveats) * (score.value - floor), 0)
    share = share if score.metric == "nmae" else math.sqrt(share)
    size = f"about {percent(share)}" if share <= 1 else "over 100%"
    if score.metric in RESIDUALS:
        return f"gets the data's rate of change wrong by {size}"
    target = "the reference" if score.scenario else "the data"
    if Code.EDGES_EXPLAIN in score.caveats:
        return f"misses {size} of what the edges of {target} leave to explain"
    return f"misses {target} by {size}" + " over short runs" * (score.metric == "segment_nmse")


def percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def broken_property(score: Score) -> str:
    """For a property whose value is not the one that was expected."""
    if score.value and score.metric == "trivial_solution":
        return "has a trivial solution" + aside(score.note)
    if score.value:
        return f"{_WITH.get(score.name, f'has the property {score.name}')}, which it should not"
    lack = _WITHOUT.get(score.metric, f"lacks {score.label}")
    lack += f" in {score.variable}" * (score.name != score.label)
    if culprits := _CULPRITS.search(score.note):
        return f"{lack}, because of {culprits[1]}"
    return lack + aside(score.note.partition(";")[0])


def aside(words: str) -> str:
    return f" ({words})" if words else ""


def cause(found: Sequence[Score]) -> str:
    """Why a candidate misfits, as a clause; empty if the table does not say."""
    own = [f for f in found if not f.scenario]
    if slip := remark(own, Code.FITS_SECOND_ORDER, Code.SWAPPED_AXES, Code.COMMON_FACTOR):
        return slip
    lacking = [f for f in own if f.metric == "missing_term" and f.ok and f.value > 0]
    terms = [added[1] if (added := _ADDED.match(f.note)) else f.label for f in per_field(lacking)]
    if terms:
        return f"it lacks {'the terms' if terms[1:] else 'a term'} {listed(terms)}"
    same, off = pooled(own, "tpr"), pooled(own, "coef_linf")
    if same and off and same.value == 1 and off.value > _SLIGHTLY_OFF:
        return f"its coefficients are up to {percent(off.value)} off the true law's"
    return ""
