"""Result tables of format 1, which had no `caveats` column and said the same in English."""

from __future__ import annotations

import re

from xpdeval.study.caveats import Caveat, Code

_PHRASES = {
    Code.HELD_OUT: "scored outside the training part",
    Code.PREDICTED_FIELD: "needs an equation, and this candidate is a predicted field",
    Code.NO_TRAJECTORY: "compare spectrum_distance, histogram_distance and order_parameter_error",
    Code.LARGE_MEAN: r"the data's mean makes this (\S+) times smaller",
    Code.COPIES_NOISE: r"only (\d+)% of the noise's variance, so it has copied the data's noise",
    Code.HIDDEN_NOISE: "floors leave it out, so a misfit may not be the equation's",
    Code.SOURCE_SCHEME: r"finite differences explains (\d+)% of the residual",
    Code.ORDER_DIFFERS: r"order \S+ is taken for",
}


def caveats_of_format_1(label: str, value: float, note: str) -> str:
    """What one row's `caveats` would have been, as far as `verdict` and `rank` read them."""
    caveats = [Caveat(Code.NOT_CONVERGENT)] * (label.endswith("[of=converges]") and value == 0)
    for code, phrase in _PHRASES.items():
        if found := re.search(phrase, note):
            number = float(found[1]) if found.groups() else float("nan")
            caveats.append(Caveat(code, number / 100 if "%" in phrase else number))
    return " ".join(caveat.token for caveat in caveats)
