"""The rule by which each of the five questions is answered."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from xpdeval._text import counted
from xpdeval.evaluation.verdict import wording
from xpdeval.evaluation.verdict.checks import Check, Grade, Standards
from xpdeval.evaluation.verdict.scores import (
    PATTERN_ERRORS,
    RELATIVE_ERRORS,
    RESIDUALS,
    UNCREDITED,
    Score,
    known,
    per_field,
    pooled,
    remark,
)
from xpdeval.study.caveats import Code

_ACCURACY = (*RELATIVE_ERRORS, "valid_time", *PATTERN_ERRORS)
_SHARES = ("coef_linf", "coef_rel_error")
_NOT_PROPERTIES = ("mechanisms",)
#: What any law must satisfy, whatever the physics, and the value that says it does.
_REQUIRED = {"well_posed": 1, "dimensions": 1, "trivial_solution": 0}
_MOST_CITED = 3
# Three uncertainties and not two, where the runs have passed.
_SURER = 1.5
_CHAOS_CAVEAT = "chaos would make as much of a small error: segment_nmse tells the two apart"
_ADVICE_FOR_Q4 = "To test other starts and horizons, join the table of generalize to this one."
_ADVICE_FOR_Q2 = 'To test Q2, name the properties to expect, as in expect={"conserves_mass": True}.'
_ADVICE_ON_TRAINING = "If the candidates were fitted to this data, pass train= to score the rest."


@dataclass(frozen=True)
class Answer:
    """`words` are the evidence. The `reason` for a warn or a fail is a predicate of the candidate.

    `cause` is what the data says is wrong with it, and `excuse` why the fault may not be its own.
    """

    verdict: str
    words: str
    reason: str = ""
    advice: str = ""
    cause: str = ""
    excuse: str = ""
    rival: str = ""

    @classmethod
    def of(cls, checks: Iterable[Check], *remarks: str, advice: str = "") -> Answer:
        """The worst grade, with the checks that gave it."""
        checks = list(checks)
        worst = max(check.grade for check in checks)
        cited = list(dict.fromkeys(check.words for check in checks if check.grade == worst))
        if len(cited) > _MOST_CITED + 1:
            cited[_MOST_CITED:] = [f"and {len(cited) - _MOST_CITED} more"]
        caveats = dict.fromkeys(f"Note that {check.caveat}" for check in checks if check.caveat)
        sentences = filter(None, ["; ".join(cited), *caveats, *remarks])
        first = next(check for check in checks if check.grade == worst)
        reason = first.plain or f"is in doubt: {first.words}"
        words = ". ".join(sentences)
        rival = next((check.rival for check in checks if check.rival), "")
        return cls(worst.name.lower(), words, reason, advice, excuse=first.caveat, rival=rival)

    def doubted(self, reason: str) -> Answer:
        if not reason:
            return self
        doubted = replace(self, words=f"{self.words}. Note that {reason}", excuse=reason)
        if self.verdict == "pass":
            return replace(doubted, verdict="warn", reason="seems right")
        return doubted

    @property
    def why(self) -> str:
        return self._excused(self.cause or f"it {self.reason}")

    @property
    def explained(self) -> str:
        return self._excused(f"{self.reason}; {self.cause}" if self.cause else self.reason)

    def _excused(self, fault: str) -> str:
        return f"{fault}, though {self.excuse}" if self.excuse else fault

    @property
    def evidence(self) -> str:
        return f"{self.words}."


def truth_is_known(found: Iterable[Score]) -> bool:
    return any(f.question == "Q5" and f.status != "skipped" for f in found)


def is_predicted_field(found: Iterable[Score]) -> bool:
    return any(Code.PREDICTED_FIELD in f.caveats for f in found)


def accuracy(found: Sequence[Score], standards: Standards) -> Answer:
    own = per_field(f for f in found if f.question == "Q1" and not f.scenario)
    checks = _error_checks(own, standards)
    whole = [f for f in own if f.metric == "nmse"]
    if no_credit := remark(own, *UNCREDITED):
        faults = [check for check in checks if check.grade == Grade.FAIL]
        if not faults:
            return Answer("untested", no_credit[0].upper() + no_credit[1:], excuse=no_credit)
        return replace(Answer.of(faults, f"Note that {no_credit}"), cause=no_credit)
    if partly := remark(own, Code.PARTLY_NOISE):
        checks.insert(0, Check(Grade.WARN, partly, plain=partly.removeprefix("it ")))
    if driven := remark(own, Code.EDGES_EXPLAIN):
        # Any law that smooths enough follows such edges, so the residual has to agree.
        residuals = _residual_checks(found, standards)
        vague = not residuals and any(f.metric in RESIDUALS for f in found)
        if vague and checks and all(check.grade == Grade.PASS for check in checks):
            return Answer("untested", f"The residual is too uncertain to pass, and {driven}")
        checks += residuals
    elif any(f.status == "unresolved" or Code.SENSITIVE in f.caveats for f in whole):
        # Short runs alone can miss a slow drift, which the residual shows. Alone it passes nothing.
        checks += [c for c in _residual_checks(found, standards) if checks or c.grade != Grade.PASS]
    elif checks and any(Code.DRAWS in f.caveats for f in whole):
        # Noise can hide a run's error, and yet leave the residual far above its floor.
        sure = [
            replace(f, uncertainty=_SURER * f.uncertainty) for f in found if f.metric in RESIDUALS
        ]
        doubts = (c for c in _residual_checks(sure, standards) if c.grade != Grade.PASS)
        if all(check.grade == Grade.PASS for check in checks):
            checks += [replace(check, grade=Grade.WARN) for check in doubts]
    if not checks:
        if too_vague := _vagueness(own, standards):
            return _untested(own, too_vague)
        return _untested(own, "No error was scored", "To test Q1, give data and ask for nmse.")
    advice = "" if any(Code.HELD_OUT in f.caveats for f in own) else _ADVICE_ON_TRAINING
    return Answer.of(checks, _doubts(own), advice=advice).doubted(remark(own, Code.COPIES_NOISE))


def _error_checks(found: Sequence[Score], standards: Standards) -> list[Check]:
    # Every metric of a run that blew up says so, and once is enough.
    usable = [f for f in found if f.status == "diverged"][:1]
    usable += [f for f in found if f.ok and f.metric in _ACCURACY]
    if any(f.ok and f.metric == "nmse" for f in usable):
        # It says the same again, and its floor is rougher.
        usable = [f for f in usable if f.metric != "nmae" or not f.ok]
    if any(f.ok and f.metric == "morphology_distance" for f in usable):
        # It judges what an image's histogram would, and allows for the instrument.
        grey = [f for f in usable if Code.GREY_LEVELS in f.caveats]
        usable = [f for f in usable if f.metric != "histogram_distance" or f not in grey]
    graded = [(f, check) for f in usable if (check := standards.error(f))]
    if not any(f.metric in RELATIVE_ERRORS for f, _ in graded) and _vagueness(usable, standards):
        # Coarser statistics cannot pass what the errors are too uncertain to.
        graded = [(f, check) for f, check in graded if check.grade != Grade.PASS]
    short = {f.variable: check.grade for f, check in graded if f.metric == "segment_nmse"}
    return [
        _built_up(check, f, short.get(f.variable))
        if f.ok and f.metric in RELATIVE_ERRORS and f.metric != "segment_nmse"
        else check
        for f, check in graded
    ]


def _built_up(check: Check, score: Score, short_runs: Grade | None) -> Check:
    """Chaos, or a long record, makes a large error of the slightest one."""
    if check.grade != Grade.FAIL:
        return check
    if short_runs is None and score.scenario:
        return replace(check, caveat=check.caveat or _CHAOS_CAVEAT)
    if short_runs != Grade.PASS:
        return check
    though = ", though short runs pass: a small error builds up, as under chaos"
    return replace(check, grade=Grade.WARN, words=check.words + though, plain=check.plain + though)


def _vagueness(found: Sequence[Score], standards: Standards) -> str:
    vague = next((f for f in found if f.metric in _ACCURACY and standards.too_uncertain(f)), None)
    if vague is None:
        return ""
    words = f"{vague.name} is {vague.value:.3g} ± {vague.uncertainty:.3g}, too uncertain to pass"
    return ": ".join(filter(None, [words, remark([vague], Code.SENSITIVE)]))


def _residual_checks(found: Sequence[Score], standards: Standards) -> list[Check]:
    residuals = per_field(f for f in found if f.metric in RESIDUALS and not f.scenario)
    return [check for f in residuals if (check := standards.error(f))]


def _doubts(found: Sequence[Score]) -> str:
    doubtful = [f for f in found if f.status == "unresolved" and f.metric in _ACCURACY]
    return f"{doubtful[0].label} is unresolved, and was left aside" if doubtful else ""


def _untested(found: Sequence[Score], otherwise: str, advice: str = "") -> Answer:
    # A metric that was tried and failed says more than one that does not apply, or that only
    # points to the pattern statistics when they have failed too.
    reason = min(
        (f for f in found if not f.ok and f.note),
        key=lambda f: (f.status != "unresolved", Code.NO_TRAJECTORY in f.caveats),
        default=None,
    )
    if reason is None:
        return Answer("untested", otherwise, advice=advice)
    return Answer("untested", f"{reason.label} is {reason.status}: {reason.note}")


def consistency(found: Sequence[Score], standards: Standards, expect: Mapping[str, bool]) -> Answer:
    own = [f for f in found if not f.scenario]
    physical = [f for f in own if f.question == "Q2"]
    # The first fault is the reason given, and a broken conservation law is the easiest to picture.
    physical.sort(key=lambda f: not f.metric.startswith("conserves"))
    expectations = list(_expectation_checks(physical, expect, use_column=standards.properties))
    basics = [
        Check(Grade.FAIL, f.note or f"{f.name} is {f.value:g}", plain=wording.broken_property(f))
        for f in physical
        if f.ok and f.metric not in expect and f.value != _REQUIRED.get(f.metric, f.value)
    ]
    residuals = _residual_checks(own, standards)
    if expectations:
        held = [check.words for check in expectations if check.grade == Grade.PASS]
        summary = [Check(Grade.PASS, f"as expected, it has {', '.join(held)}")] if held else []
        broken = [check for check in expectations if check.grade != Grade.PASS]
        return Answer.of([*summary, *basics, *broken, *residuals])
    unasked = "No property is expected of it"
    if not (basics := basics + residuals):
        return _untested([] if any(f.ok for f in physical) else physical, unasked, _ADVICE_FOR_Q2)
    answer = Answer.of(basics, unasked, advice=_ADVICE_FOR_Q2)
    return replace(answer, verdict="untested") if answer.verdict == "pass" else answer


def _expectation_checks(
    physical: Sequence[Score], expect: Mapping[str, bool], *, use_column: bool
) -> Iterator[Check]:
    for name, wanted in expect.items():
        rows = [f for f in physical if name in (f.metric, f.label)]
        whole = [f for f in rows if f.variable == "all"] or rows
        if not rows:
            plain = f"was not tested for {name}, which is expected of it"
            yield Check(Grade.WARN, f"{name} is expected but is not in the table", plain=plain)
        yield from (_property(f, wanted) for f in whole)
    for f in per_field(physical) if use_column else ():
        stated = f.metric in expect or f.label in expect
        is_property = f.better == "neither" and f.metric not in _NOT_PROPERTIES
        if is_property and not stated and f.expected in (0, 1) and f.status != "skipped":
            check = _property(f, bool(f.expected))
            # Lacking what the truth lacks too is no evidence of anything.
            if f.expected or (f.ok and check.grade != Grade.PASS):
                yield check


def _property(score: Score, wanted: bool) -> Check:
    name = score.name
    if not score.ok:
        plain = f"could not be tested for {name}{wording.aside(score.note)}"
        return Check(Grade.WARN, f"{name} could not be decided: {score.note}", plain=plain)
    if bool(score.value) == wanted:
        return Check(Grade.PASS, f"{name} = {score.value:g}")
    words = f"{name} is {score.value:g}, not {wanted:d} ({score.note})"
    return Check(Grade.FAIL, words, plain=wording.broken_property(score))


def simplicity(found: Sequence[Score], standards: Standards, simpler: str | None) -> Answer:
    """`simpler` names a candidate that has fewer terms and fits as well."""
    counts = [f for f in per_field(found) if f.metric == "n_terms"]
    if not any(f.ok for f in counts):
        return _untested(counts, "No terms were counted", "To test Q3, ask for n_terms.")
    checks = []
    for f in counts:
        words = f"{f.name} is {f.value:g}" + wording.aside(remark([f], Code.COMPACT))
        of = f" for {f.variable}" * (len(counts) > 1)
        if math.isnan(f.expected):
            grade = standards.grade("n_terms", f.compact)
            if grade != Grade.PASS:
                words += f", over the threshold of {standards.thresholds['n_terms'][grade - 1]:g}"
            plain = f"has {f.compact:g} terms{of}, which is many for a law"
            checks.append(Check(grade, words, plain=plain))
        else:
            # The true terms do not gather once their coefficients are a little off.
            truth = f.caveats.get(Code.TRUTH_COMPACT)
            forms = [(f.compact, truth.number if truth else f.expected), (f.value, f.expected)]
            grade, own, true = min((Grade((n > m) + (n > 2 * m)), n, m) for n, m in forms)
            plain = f"has {own:g} terms{of}, where the true law has {true:g}"
            checks.append(Check(grade, f"{words}, and the truth's {f.expected:g}", plain=plain))
    if simpler is not None:
        total = pooled(found, "n_terms") if len(counts) > 1 else None
        words = f"n_terms is {total.compact:g} in all" if total else checks[-1].words
        words = f"{words}, but {simpler} fits at least as well with fewer"
        plain = f"has more terms than {simpler}, which fits at least as well"
        checks[-1] = Check(max(checks[-1].grade, Grade.WARN), words, plain=plain)
    for f in per_field(found):
        if f.metric == "term_importance" and f.ok and f.value <= 2 * known(f.uncertainty):
            words = f"{f.name} is {f.value:.2g} ± {f.uncertainty:.2g}, so the term is not needed"
            checks.append(Check(Grade.WARN, words, plain=f"has a needless term ({f.name})"))
    return Answer.of(checks)


def generalisation(found: Sequence[Score], standards: Standards) -> Answer:
    if is_predicted_field(found):
        return Answer("untested", "It is a predicted field, and cannot be run from other starts")
    scenarios: dict[tuple[str, str], list[Score]] = {}
    for f in per_field(f for f in found if f.scenario):
        scenarios.setdefault((f.scenario, f.case), []).append(f)
    checks, explained = [], False
    for (scenario, case), own in scenarios.items():
        # Where the reference blows up too, a blow-up is no fault.
        if any(f.metric == "blow_up" and f.expected == 1 for f in own):
            continue
        if worst := _worst_check(own, standards):
            blew_up = any(f.status == "diverged" for f in own)
            words = "it blows up too" if blew_up and explained else worst.words
            plain = f"{worst.plain} in the case {scenario} {case}"
            checks.append(replace(worst, words=f"for {scenario} {case}, {words}", plain=plain))
            explained |= blew_up
    unjudged = len(scenarios) - len(checks)
    checks.sort(key=lambda check: -check.size)
    checks += [
        Check(Grade.FAIL, f"{f.label} is 0 ({f.note})", plain="does not converge when refined")
        for f in found
        if f.ok and Code.NOT_CONVERGENT in f.caveats
    ]
    kinds = ", ".join(dict.fromkeys(scenario for scenario, _ in scenarios))
    cases = f"{counted(len(scenarios), 'case')} ({kinds})"
    own = per_field(f for f in found if not f.scenario)
    on_data = [c for f in own if f.metric == "holdout_error" for c in _holdout_checks(f, standards)]
    # Another start, with a reference that is no surrogate, is the experiment that was wanting.
    if not (checks and truth_is_known(found) and any(kind == "ic" for kind, _ in scenarios)):
        on_data += [
            _rival_check(f) for f in own if f.metric == "identifiable" and f.ok and not f.value
        ]
    if checks:
        passed = sum(check.grade == Grade.PASS for check in checks)
        tally = f"It passes {passed} of {cases}"
        tally += f"; {unjudged} had no trusted error" if unjudged else ""
        doubts = [check for check in on_data if check.grade != Grade.PASS]
        return Answer.of([*checks, *doubts], tally if scenarios else "")
    if on_data:
        untried = f"None of {cases} has a trusted error" if scenarios else "No scenario was tried"
        return Answer.of(on_data, untried, advice="" if scenarios else _ADVICE_FOR_Q4)
    for f in found:
        # There was a reference, and the fault may lie with it or with the candidate's run.
        if f.scenario and f.metric in _ACCURACY:
            unresolved = f"{f.label} is unresolved: {f.note}" if f.status == "unresolved" else ""
            if doubt := unresolved or _vagueness([f], standards):
                words = f"For {f.scenario} {f.case}, {doubt}"
                return Answer("untested", f"{words}. No case has a trusted error")
    if scenarios:
        words = f"It survives {cases}, but none has a trusted reference"
        advice = "To test Q4, give generalize a truth, observations or a surrogate."
        return Answer("untested", words, advice=advice)
    return Answer("untested", "No scenario was tried", advice=_ADVICE_FOR_Q4)


def _holdout_checks(score: Score, standards: Standards) -> Iterator[Check]:
    """The row tests the form, and its caveat the stated coefficients."""
    form = standards.error(score)
    part = "a held-out part of the data"
    if form:
        plain = f"does not carry over to {part}, even refitted ({score.name} {score.value:.3g})"
        yield replace(form, plain=plain)
    if score.ok and (stated := score.caveats.get(Code.STATED_ERROR)):
        grade = standards.grade("holdout_error", stated.number)
        excuse = remark([score], Code.HIDDEN_NOISE, Code.SOURCE_SCHEME)
        if grade != Grade.PASS:
            words = f"{score.name} is {score.value:.3g} refitted, but {stated}"
            plain = f"misses {part} with its stated coefficients"
            yield Check(Grade.WARN if excuse else grade, words, caveat=excuse, plain=plain)


def _rival_check(score: Score) -> Check:
    other = score.note.partition("; ")[0] or "another law fits as well"
    plain = f"is not the only law for this data: {other}"
    return Check(Grade.WARN, f"identifiable is 0: {other}", plain=plain, rival=other.split(". ")[0])


def _worst_check(own: Sequence[Score], standards: Standards) -> Check | None:
    """Of one case. Staying bounded can warn or fail, but alone it passes nothing."""
    growth = (_growth_check(f, standards) for f in own if f.metric == "late_growth" and f.ok)
    checks = _error_checks(own, standards) + [c for c in growth if c.grade != Grade.PASS]
    return max(checks, key=lambda check: (check.grade, check.size), default=None)


def _growth_check(score: Score, standards: Standards) -> Check:
    beyond_reference = score.value / max(known(score.expected), 1)
    grade = standards.grade("late_growth", beyond_reference)
    return Check(grade, f"late_growth is {score.value:.3g}", plain="keeps growing at late times")


def recovery(found: Sequence[Score], standards: Standards) -> Answer:
    own = [f for f in found if f.question == "Q5" and not f.scenario]
    if not truth_is_known(own):
        if is_predicted_field(found):
            return Answer("untested", "It is a predicted field, and has no terms to compare")
        return Answer(
            "untested",
            "No true equation was scored, so this is a discovery, which rests on Q1 to Q4",
        )
    terms = next((f for n in ("tpr", "f1", "equivalent") if (f := pooled(own, n)) and f.ok), None)
    checks = []
    if terms is not None:
        detail = f" ({terms.note})" if terms.note else ""
        grade = Grade.PASS if terms.value == 1 else Grade.FAIL
        plain = f"does not have the true law's terms{detail}"
        checks.append(Check(grade, f"{terms.label} is {terms.value:.3g}{detail}", plain=plain))
    sizes = [f for f in per_field(own) if f.ok and f.metric in standards.thresholds]
    if any(f.metric in _SHARES for f in sizes):
        sizes = [f for f in sizes if Code.HAS_UNITS not in f.caveats]
    for f in sizes:
        words = f"{f.name} is {f.value:.3g}"
        what = "an order of derivative" if f.metric == "order_error" else "a coefficient"
        size = f"{wording.percent(f.value)} off" if f.metric in _SHARES else "unlike"
        plain = f"has {what} {size} the true law's ({words})"
        checks.append(Check(standards.grade(f.metric, f.value), words, plain=plain))
    advice = "To test Q5 in full, ask for tpr and coef_linf."
    if not checks:
        return _untested(own, "Neither terms nor coefficients were compared", advice)
    unseen = ["terms"] * (terms is None) + ["coefficients"] * (not sizes)
    if terms is not None and Code.ORDER_DIFFERS in terms.caveats and not pooled(own, "order_error"):
        unseen.append("fractional orders")
        advice = "To test Q5 in full, ask for order_error and coef_linf."
    for what in unseen:
        words = f"{checks[0].words}, but nothing here compares the {what}"
        plain = f"has {what} that were not compared with the true law's"
        checks.append(Check(Grade.WARN, words, plain=plain))
    recovered = "This is the recovery of a known law, not a discovery"
    return Answer.of(checks, recovered, advice=advice if unseen else "")
