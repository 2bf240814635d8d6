"""The question put to the model, and the reading of its reply."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xpdeval.equation import Law
from xpdeval.equation.skeleton import with_placeholders

_QUESTION = """\
Here are two partial differential equations. Subscripts are derivatives. The symbols a0, a1, ... \
and b0, b1, ... are constants that may take any value except zero.

Equation A: {truth}
Equation B: {candidate}

Can the constants be chosen so that A and B are the same equation? Give your reason in a sentence \
or two, then end with one line that is exactly "Answer: yes" or "Answer: no"."""
REMINDER = '\n\nYour last line must be "Answer: yes" or "Answer: no", and nothing else.'

_MARKED = re.compile(
    r"""\b(?:answer|equivalent)["'*\s]*+(?::|\bis\b)["'*:\s]*+(yes|no|true|false)\b"""
    r"""(?!["'*\s]*+(?:or\b|/))(?![ \t]++(?!because|since)[a-z])""",
    re.IGNORECASE,
)
_BOXED = re.compile(r"\\boxed\{(?:\\text\w*\{)?\s*(yes|no)\s*\}+", re.IGNORECASE)
_BARE = re.compile(r"\W*+(yes|no|true|false)(?=[.,!:*]|[ \t]*+(?:\n|\Z))", re.IGNORECASE)
_LONGEST_NOTE = 600


def question(laws: Sequence[Law], true_laws: Sequence[Law]) -> str:
    """No coefficient is in it, and no field's name that could be read as words."""
    text = _QUESTION.format(
        truth=with_placeholders(true_laws, "a"), candidate=with_placeholders(laws, "b")
    )
    jets = (jet for law in (*true_laws, *laws) for jet in law.rhs.jets)
    names = {jet.field for jet in jets} | {law.variable for law in (*true_laws, *laws)}
    head, equations, tail = text.split("\n\n")
    for k, name in enumerate(sorted(name for name in names if not name.isalnum() or len(name) > 8)):
        pattern = rf"`{re.escape(name)}`|(?<![\w`]){re.escape(name)}(?=(?:_[txyz]+)?\b)"
        equations = re.sub(pattern, f"field{k}", equations)
    return "\n\n".join((head, equations, tail))


def _without_thoughts(reply: str) -> str:
    return reply.rpartition("</think>")[2]


def read_answer(reply: str) -> bool | None:
    """The last marked answer, or else a yes or no that opens the reply, or else None."""
    # Thoughts that never end were cut off, and hold no answer.
    reply = _BOXED.sub(r"Answer: \1.", _without_thoughts(reply).partition("<think>")[0])
    # A model that repeats the instruction has not answered.
    reply = re.sub(r'"Answer: yes" or "Answer: no"', "", reply)
    words = _MARKED.findall(reply) or ([m[1]] if (m := _BARE.match(reply)) else [])
    return words[-1].lower() in ("yes", "true") if words else None


def as_note(reply: str) -> str:
    """One line of plain text. It starts with words, so no spreadsheet takes it for a formula."""
    text = " ".join(
        "".join(c if c.isprintable() else " " for c in _without_thoughts(reply)).split()
    )
    if len(text) > _LONGEST_NOTE:
        text = f"{text[: _LONGEST_NOTE - 200]} ... {text[-195:]}"
    return f"the model said: {text}"
