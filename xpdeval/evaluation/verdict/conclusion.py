"""The one sentence that a verdict opens with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xpdeval._text import first_few, listed
from xpdeval.evaluation.verdict.questions import Answer


def headline(
    answers: Mapping[str, Answer], first: Sequence[str], *, among: int, as_close: int, fitting: bool
) -> str:
    """Which candidate is best, and whether to believe it.

    `first` are those of rank 1 `among` all, and `answers` those of the first of them. `as_close`
    counts the others that only lose for being less simple. `fitting` is whether any may fit.
    """
    name, accuracy = first[0], answers["Q1"]
    if accuracy.verdict == "fail":
        if among == 1:
            return f"{name} does not fit the data: {accuracy.why}."
        if fitting:
            return f"{name} ranks first of {among:,}, but does not fit the data: {accuracy.why}."
        none = "Neither candidate" if among == 2 else f"None of the {among:,} candidates"
        return f"{none} fits the data, not even {name}, which ranks first: {accuracy.why}."
    if accuracy.verdict == "untested":
        opening = f"{name} ranks first of {among:,}" if among > 1 else f"{name} was evaluated"
        if len(first) > 1:
            opening = f"Nothing here tells {_named(first)} apart, and {name} stands for them"
        flaw = _flaw(answers) or "has the true law's terms" * (answers["Q5"].verdict == "pass")
        return f"{opening}, but its fit to data is untested{f'; it {flaw}' * bool(flaw)}."
    if len(first) > 1:
        opening, link, subject = f"The data cannot tell {_named(first)} apart", ";", name
    elif as_close:
        opening = f"{name} is the simplest of {as_close + 1:,} candidates that fit equally well"
        link, subject = ",", "it"
    elif among > 1:
        opening, link, subject = f"{name} is the best of {among:,} candidates", ",", "it"
    else:
        opening, link, subject = "", "", name
    if accuracy.verdict == "warn":
        word = "but"
        finding = f"{'may not be' if accuracy.excused else 'is not'} exact: {accuracy.why}"
    elif flaw := _flaw(answers):
        word, finding = "and", f"fits the data, but it {flaw}"
    else:
        untested = [q for q, answer in answers.items() if answer.verdict == "untested"]
        word, finding = "and", "fits the data and passes every test"
        finding += f" that was run ({listed(untested)} untested)" * bool(untested)
    joint = {",": f", {word} ", ";": "; ", "": ""}[link]
    return f"{opening}{joint}{subject} {finding}."


def _flaw(answers: Mapping[str, Answer]) -> str:
    """The gravest reason against it. A doubt that it is the law at all outweighs its size."""
    flaws = [answers[q] for q in ("Q5", "Q4", "Q2", "Q3") if answers[q].verdict in ("warn", "fail")]
    return min(flaws, key=lambda answer: answer.verdict != "fail").reason if flaws else ""


def _named(names: Sequence[str]) -> str:
    return listed(names) if len(names) <= 4 else first_few(names, 3)
