"""Holding one score against its thresholds."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from xpdeval.evaluation.verdict import wording
from xpdeval.evaluation.verdict.scores import Score, data_error, flattery, known, remark
from xpdeval.study.caveats import DATA_ERROR_DOUBT, Code

#: By metric, the limit for a pass and that past which it fails: see docs/reference/verdict.md.
THRESHOLDS: Mapping[str, tuple[float, float]] = {
    "nmse": (1e-3, 0.1),
    "nmse_centered": (1e-3, 0.1),
    "segment_nmse": (1e-3, 0.1),
    "nmae": (0.03, 0.3),
    "weak_residual": (1e-3, 0.1),
    "residual_nmse": (1e-3, 0.1),
    "holdout_error": (1e-3, 0.1),
    "spectrum_distance": (0.1, 0.5),
    "histogram_distance": (0.1, 0.5),
    "wavelength_error": (0.05, 0.2),
    "order_parameter_error": (0.1, 0.3),
    "morphology_distance": (0.1, 0.3),
    "valid_time": (0.5, 0.1),
    "n_terms": (7, 15),
    "late_growth": (2, 10),
    "coef_l2": (1e-3, 0.05),
    "coef_linf": (0.05, 0.25),
    "coef_rel_error": (0.05, 0.25),
    "order_error": (0.05, 0.25),
}
# A floor rests on an estimate of the noise.
_FLOOR_MARGIN = 1.1
_UNCERTAINTIES = 2.0
# An error over its floor by this share of a failing one gets no margin for the floor's doubt.
_NEAR_FAILING = 0.3


class Grade(enum.IntEnum):
    PASS = 0
    WARN = 1
    FAIL = 2


@dataclass(frozen=True)
class Check:
    """`size` is an error in units of its limit for a pass; the largest is cited first.

    A `caveat` is said once, however many checks carry it. `plain` says what `words` do for
    someone who knows no metric, as a predicate of the candidate.
    """

    grade: Grade
    words: str
    size: float = 0.0
    caveat: str = ""
    plain: str = ""
    #: A clause that names another law that fits as well.
    rival: str = ""


@dataclass(frozen=True)
class Standards:
    """Whether `expected` holds sound `floors` and `properties`: not a false truth's."""

    thresholds: Mapping[str, tuple[float, float]]
    floors: bool = True
    properties: bool = True

    def grade(self, metric: str, value: float) -> Grade:
        passing, failing = self.thresholds[metric]
        sign = 1 if passing <= failing else -1
        if sign * value <= sign * passing:
            return Grade.PASS
        return Grade.FAIL if sign * value > sign * failing else Grade.WARN

    def error(self, score: Score) -> Check | None:
        """What is left of an error once its floor and its uncertainty are allowed for.

        None if it cannot be trusted, or if it would pass only for being so uncertain.
        """
        if score.status == "diverged":
            plain = "has no bounded solution" + wording.aside(score.note)
            return Check(Grade.FAIL, score.note or "its solution blows up", math.inf, plain=plain)
        if not score.ok or score.metric not in self.thresholds:
            return None
        if score.metric == "valid_time":
            return self._lasting(score)
        floor = known(score.expected) if self.floors else 0.0
        excess = score.value - _FLOOR_MARGIN * floor - _UNCERTAINTIES * known(score.uncertainty)
        # A term that the law lacks may look like the data's error, which so never earns a pass.
        allowed = _FLOOR_MARGIN * self.floors + _UNCERTAINTIES * DATA_ERROR_DOUBT
        if Code.TRUTH_FITS not in score.caveats:
            excess += allowed * data_error(score.caveats)
        words = f"{score.name} is {score.value:.3g}"
        if floor > max(0.01 * score.value, 1e-6):
            words += f" (floor {floor:.3g})"
        if (factor := flattery(score.caveats)) > 1 and score.value:
            driven = Code.EDGES_EXPLAIN in score.caveats
            against = "what the edges leave" if driven else "the data's variation"
            words += f", or {factor * score.value:.3g} against {against}"
        size = factor * score.value / (self.thresholds[score.metric][0] or 1)
        grade = self.grade(score.metric, factor * excess)
        if grade == Grade.PASS and self.too_uncertain(score):
            return None
        beyond = score.value - floor
        large = factor * beyond > _NEAR_FAILING * self.thresholds[score.metric][1]
        real = Code.DRAWS in score.caveats and beyond > _UNCERTAINTIES * score.uncertainty
        if grade == Grade.PASS and large and real:
            grade, words = Grade.WARN, f"{words}, which is too much for a doubt about the noise"
        own_floor = floor - data_error(score.caveats) * (Code.TRUTH_FITS not in score.caveats)
        plain = wording.misfit(score, max(own_floor, 0)) + wording.aside(
            f"{score.name} {score.value:.3g}"
        )
        return _allowing_for_noise(Check(grade, words, size, plain=plain), score)

    def too_uncertain(self, score: Score) -> bool:
        """Whether an error that fails could hide in this one's uncertainty, or in its floor."""
        if not score.ok or score.metric not in self.thresholds or score.better != "lower":
            return False
        if Code.SENSITIVE in score.caveats:
            return True
        uncertainty = flattery(score.caveats) * known(score.uncertainty)
        return _UNCERTAINTIES * uncertainty > self.thresholds[score.metric][1]

    def _lasting(self, score: Score) -> Check | None:
        if not (self.floors and score.expected > 0):
            return None
        share = (score.value + _UNCERTAINTIES * known(score.uncertainty)) / score.expected
        words = f"{score.name} is {score.value:.3g} ({score.expected:.3g} is expected)"
        plain = f"stays accurate for a time of {score.value:.3g}, not {score.expected:.3g}"
        check = Check(self.grade("valid_time", share), words, plain=plain)
        return _allowing_for_noise(check, score)


def _allowing_for_noise(check: Check, score: Score) -> Check:
    caveat = remark([score], Code.HIDDEN_NOISE, Code.SOURCE_SCHEME, Code.GREY_LEVELS)
    if check.grade == Grade.PASS or not caveat:
        return check
    return replace(check, grade=Grade.WARN, caveat=caveat)


def with_overrides(
    overrides: Mapping[str, tuple[float, float]] | None,
) -> dict[str, tuple[float, float]]:
    thresholds = dict(THRESHOLDS)
    for metric, limits in (overrides or {}).items():
        if metric not in THRESHOLDS:
            raise ValueError(
                f"There is no threshold for {metric!r}, only for {', '.join(THRESHOLDS)}."
            )
        try:
            passing, failing = map(float, limits)
        except (TypeError, ValueError):
            passing = failing = math.nan
        usual = THRESHOLDS[metric]
        if not (failing - passing) * (usual[1] - usual[0]) > 0:
            raise ValueError(
                f"The thresholds of {metric} are a pair, the limit for a pass and then the one for "
                f"a fail, such as {usual}; not {limits!r}."
            )
        thresholds[metric] = (passing, failing)
    return thresholds
