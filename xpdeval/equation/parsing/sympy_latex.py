"""What `sympy.latex` prints, where a derivative acts on the whole product after it."""

from __future__ import annotations

import re

from xpdeval.equation.parsing.notation import balanced
from xpdeval.equation.parsing.source import SourceText

_ARGUMENTS = r"\{\\left\([txyz](?:,[txyz])*+ \\right\)\}"
_MARK = r"\\frac\{(?:\\partial|d)(?:\^\{\d++\})?\}"
_OPERATOR = rf"{_MARK}\{{(?:[^{{}}]|\{{\d++\}})++\}}"
_TOKEN = rf"(?P<operator>{_OPERATOR})|[-+=,;$&(){{}}]|\\(?:[\\\])]|end|label|tag|max|min)|\n|\Z"
_FIELD = rf" \\?([A-Za-z]++){_ARGUMENTS}"
_NESTED = re.compile(
    rf"({_OPERATOR}){_FIELD}(\^\{{[2-9]\}})? ({_MARK}\{{\\partial [txyz](?:\^\{{\d\}})?\}}){_FIELD}"
    r"(?=\s*+(?:[-+=,;$}]|\\right|\\end|\Z))"
)


def with_operands_bracketed(source: SourceText) -> SourceText:
    """SymPy sorts a product's derivatives last, so a plain factor after one is under it."""
    if not source.has(_ARGUMENTS):
        return source
    source = source.sub(rf"(\^{balanced('{', '}')})({_ARGUMENTS})", r"\2\1")
    text, edits = source.text, {}
    waiting: list[list[re.Match[str]]] = [[]]  # At each depth, the operators with an open operand.
    for token in re.finditer(_TOKEN, text):
        level, start = waiting[-1], token.start()
        raised = token[0] == "(" and re.match(_MARK, text[start + 1 : start + 30])
        if token["operator"] or raised or token[0] in (r"\max", r"\min"):
            between = text[level[-1].end() : start].removesuffix(r"\left") if level else ""
            if between.strip() and not _is_nested(text, level[-1].start()):
                raise source.error(
                    level[-1].start(),
                    token.end(),
                    "SymPy's LaTeX is the same whether the second factor is under the first "
                    "derivative or beside it.",
                    "Pass the SymPy object or its str(), or put that derivative in brackets.",
                )
        if token["operator"]:
            level.append(token)
            edits[start] = f"({token[0]}("
        elif token[0] in ("(", "{"):
            waiting.append([])
        elif token[0] not in (r"\max", r"\min"):
            edits[start] = "))" * len(level) + token[0]
            level.clear()
            if token[0] in (")", "}") and len(waiting) > 1:
                waiting.pop()
    return source.sub(_TOKEN, lambda token: edits.get(token.start(), token[0]))


def _is_nested(text: str, start: int) -> bool:
    """Whether a product of these two derivatives would print the other way round, or squared."""
    if (match := _NESTED.match(text, start)) is None:
        return False
    outer, first, power, inner, second = match.groups()
    return first > second or (first == second and (power is not None or outer == inner))
