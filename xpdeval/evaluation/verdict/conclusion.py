"""The one sentence that a verdict opens with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xpdeval._text import first_few, listed
from xpdeval.evaluation.verdict.questions import Answer

_MOST_NAMED = 4


def headline(
    answers: Mapping[str, Answer], first: Sequence[str], *, among: int, as_close: int, fitting: bool
) -> str:
    """Which candidate is best, and whether to believe it.

    `first` are those of rank 1 `among` all, and `answers` those of the first of them. `as_close`
    counts the others that only lose for being less simple. `fitting` is whether any may fit.
    """
    name, grade = first[0], answers["Q1"].verdict
    link, finding = _finding(answers)
    sound = grade == "pass" and all(answer.verdict != "fail" for answer in answers.values())
    if sound and (rival := answers["Q4"].rival):
        return f"The data cannot tell which law is right: {name} fits, but {rival}."
    if among == 1:
        return f"{name} {finding}."
    if grade == "fail" and not fitting:
        none = "Neither candidate" if among == 2 else f"None of the {among:,} candidates"
        return f"{none} fits the data, not even {name}, which ranks first: {answers['Q1'].why}."
    if len(first) > 1:
        tied = listed(first) if len(first) <= _MOST_NAMED else first_few(first, _MOST_NAMED - 1)
        judge = "These scores" if grade == "untested" else "The data"
        return f"{judge} cannot tell {tied} apart; {name} {finding}."
    if grade in ("fail", "untested"):
        standing = f"ranks first of {among:,} candidates"
    elif as_close:
        standing = f"is the simplest of {as_close + 1:,} candidates that fit equally well"
    else:
        standing = f"is the best of {among:,} candidates"
    return f"{name} {standing}, {link} it {finding}."


def _finding(answers: Mapping[str, Answer]) -> tuple[str, str]:
    """Whether to believe a candidate, as a predicate, and the word that joins it to praise."""
    accuracy = answers["Q1"]
    if accuracy.verdict == "fail":
        return "but", f"does not fit the data: {accuracy.why}"
    if accuracy.verdict == "warn":
        return "but", f"{'may not be' if accuracy.excuse else 'is not'} exact: {accuracy.why}"
    # Of equal grades, a doubt that it is the law at all outweighs its size.
    flaws = [answers[q] for q in ("Q5", "Q4", "Q2", "Q3") if answers[q].verdict in ("warn", "fail")]
    flaw = min(flaws, key=lambda answer: answer.verdict != "fail", default=None)
    if accuracy.verdict == "untested":
        doubt = "is untested for accuracy"
        if accuracy.excuse:
            return "but", f"earns no credit: {accuracy.excuse}"
        if flaw:
            return "but", f"{doubt}, and {flaw.explained}"
        return "but", doubt + ", though it matches the true law" * (answers["Q5"].verdict == "pass")
    if flaw:
        return "and", f"fits the data, but it {flaw.explained}"
    untested = listed([q for q, answer in answers.items() if answer.verdict == "untested"])
    ran = f" that was run ({untested} untested)" * bool(untested)
    return "and", f"fits the data and passes every test{ran}"
