"""Tokens to the two sides of each equation, with a short cut for plain sums of terms."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache, reduce
from operator import mul

from xpdeval.equation.errors import MAX_EXPONENT, WORK, EquationError
from xpdeval.equation.functions import COMPLEX_MARKS
from xpdeval.equation.grammar import sides
from xpdeval.equation.lexer import Lexeme, statements
from xpdeval.equation.names import SPACE
from xpdeval.equation.operators import Calculus
from xpdeval.equation.scope import NUMBER, Scope
from xpdeval.equation.source import Source
from xpdeval.equation.terms import Coordinate, Jet, Number, Sum, Term

Written = list[tuple[Sum | None, Sum]]


def _is_complex(lexemes: Iterable[Lexeme]) -> bool:
    return any(
        isinstance(x.value.constant, complex)
        if isinstance(x.value, Sum)
        else x.text in COMPLEX_MARKS
        for x in lexemes
    )


def parsed(
    lines: list[list[Lexeme]], source: Source, scope: Scope, complex_fields: bool = False
) -> tuple[Written, Calculus]:
    lexemes = [lexeme for line in lines for lexeme in line]
    calculus = Calculus(scope.dims or _least_dims(lexemes), complex_fields or _is_complex(lexemes))
    return [sides(line, source, calculus) for line in lines], calculus


def _least_dims(lexemes: Iterable[Lexeme]) -> tuple[str, ...]:
    """x alone, unless the text speaks of y or z."""
    used = {"x"}
    for lexeme in lexemes:
        factor = lexeme.value.lone_factor if isinstance(lexeme.value, Sum) else None
        if lexeme.kind in ("OPERATOR", "SUBSCRIPT"):
            used.update(lexeme.value or "")
        elif isinstance(factor, Jet | Coordinate):
            used.update(factor.subscript if isinstance(factor, Jet) else factor.name)
    return tuple(dim for dim in SPACE if dim in used)


# Most candidates are a long sum of number*term over a few dozen terms that they all share, so each
# such term goes through the grammar once. Anything else, and any error, takes the full path.
_SUMMAND = re.compile(
    rf" *+(?P<signs>[-+ ]*+)(?:(?P<number>{NUMBER}) *+(?P<times>\* *+(?=[\w(]))?)?"
    r"(?P<term>(?(times)|(?=[A-Za-z(]))(?:[\w*^/. ]|\([\w*^/.,+ -]*+\))++)?"
    r"(?<![0-9.][eE])(?=[-+]|\Z)"
)


def read_quickly(text: str, scope: Scope) -> tuple[Written, frozenset[str]] | None:
    written: Written = []
    guesses: set[str] = set()
    lines = [line for line in re.split("[;\n]", text) if line.strip()]
    for line in lines:
        parts = [_quick_sum(side, scope, guesses) for side in line.split("=", 2)]
        sums = [part for part in parts if part is not None]
        if len(sums) != len(parts) or len(sums) > 2 or (len(sums) == 1 and len(lines) > 1):
            return None
        written.append((sums[0] if len(sums) == 2 else None, sums[-1]))
    return written, frozenset(guesses)


def _quick_sum(text: str, scope: Scope, guesses: set[str]) -> Sum | None:
    pairs: list[tuple[Term, Number]] = []
    position = 0
    while not position or position < len(text):
        match = _SUMMAND.match(text, position)
        if match is None or not (match["number"] or match["term"]):
            return None
        found = _shared_term((match["term"] or "1").rstrip(), scope)
        value = float(match["number"] or 1) * (-1) ** match["signs"].count("-")
        if found is None or (value == 0 and "e" in match["number"].lower()):
            return None
        pairs += [(term, value * weight) for term, weight in found[0].terms]
        guesses.update(found[1])
        position = match.end()
    return Sum.collect(pairs)


@lru_cache(maxsize=16384)
def _shared_term(text: str, scope: Scope) -> tuple[Sum, tuple[str, ...]] | None:
    factors = re.split(r"(?<!\*)\*(?!\*)", text, maxsplit=MAX_EXPONENT)
    if 1 < len(factors) <= MAX_EXPONENT and not scope.params and re.fullmatch(r"[\w*^]+", text):
        found = [shared for factor in factors if (shared := _shared_term(factor, scope))]
        if len(found) == len(factors):
            return reduce(mul, (f[0] for f in found)), tuple(g for f in found for g in f[1])
    source = Source(text)
    try:
        lines = statements(source, scope)
        written, calculus = parsed(lines, source, scope)
    except EquationError:
        if (work := WORK.get()) is not None:
            work.spend(0)  # Running out of work says nothing of this term, and must not be cached.
        return None
    if len(written) != 1 or written[0][0] is not None or text.endswith("."):
        return None
    if (calculus.used_dims and not scope.dims) or calculus.complex_fields or calculus.assumed_real:
        return None
    if any(x.text == "gamma" and x.kind == "CALL" for x in lines[0]):
        return None  # Only the user's own spelling tells the function from the letter.
    return written[0][1], tuple(x.guess for x in lines[0] if x.guess)
