"""Text under translation, which remembers where each piece stood in what the user wrote."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from xpdeval.equation.errors import EquationError

Replacement = str | Callable[[re.Match[str]], str]

_SHOWN = 100
# Names in backticks are swapped for one private-use character each, out of every rule's reach.
_FIRST_MASK, _LAST_MASK = 0xE000, 0xF8FF
MASKS = f"{chr(_FIRST_MASK)}-{chr(_LAST_MASK)}"


@dataclass(frozen=True)
class Source:
    text: str
    quoted: tuple[tuple[str, str], ...] = ()
    _before: tuple[Source, re.Pattern[str], Replacement] | None = None

    @classmethod
    def of(cls, text: str) -> Source:
        """The text with its comments removed and its quoted names masked."""
        source = cls(text)
        source.refuse(f"[{MASKS}]", "This character has no meaning in an equation.")
        return source.masked()

    def masked(self) -> Source:
        if "`" not in self.text and "#" not in self.text:
            return self
        quote_or_comment = r"`([^`\r\n]+)`|#[^\r\n]*"
        found = filter(None, re.findall(quote_or_comment, self.text))
        names = dict.fromkeys([*(name for _, name in self.quoted), *found])
        masks = {
            name: chr(k) for k, name in zip(range(_FIRST_MASK, _LAST_MASK), names, strict=False)
        }
        source = self.sub(quote_or_comment, lambda m: masks.get(m[1], "`") if m[1] else "")
        return Source(source.text, tuple((m, name) for name, m in masks.items()), source._before)

    def has(self, pattern: str) -> bool:
        return re.search(pattern, self.text) is not None

    def sub(self, pattern: str, replacement: Replacement) -> Source:
        """Rewrite every match. A function may raise EquationError, which is then placed."""
        compiled = re.compile(pattern)

        def placed(match: re.Match[str]) -> str:
            try:
                return _replaced(match, replacement)
            except EquationError as error:
                raise self.error(*match.span(), *str(error).split("\n", 1)) from None

        text = compiled.sub(replacement if isinstance(replacement, str) else placed, self.text)
        return (
            self if text == self.text else Source(text, self.quoted, (self, compiled, replacement))
        )

    def refuse(self, pattern: str, cause: str, fix: str = "") -> None:
        if match := re.search(pattern, self.text):
            raise self.error(*match.span(), cause, fix)

    def error(self, start: int, end: int, cause: str, fix: str = "") -> EquationError:
        """An error that quotes the line of the user's own text, and underlines the span."""
        source, start, end = self._traced(start, end)
        text, start = source.text, min(start, len(source.text))
        first = text.rfind("\n", 0, start) + 1
        last = text.find("\n", start)
        last = len(text) if last < 0 else last
        left = first if last - first <= _SHOWN else max(first, start - _SHOWN // 2)
        right = min(last, left + _SHOWN)
        lead = "... " if left > first else ""
        line = "".join(c if c.isprintable() else " " for c in text[left:right])
        lines = [
            cause,
            f"    {lead}{line}{' ...' if right < last else ''}",
            "    " + " " * (len(lead) + start - left) + "^" * max(1, min(end, right) - start),
        ]
        return EquationError("\n".join([*lines, fix] if fix else lines))

    def original(self, start: int, end: int) -> str:
        source, start, end = self._traced(start, end)
        text = " ".join(source.text[start:end].split())
        return text if len(text) <= 60 else f"{text[:57]}..."

    def place(self, position: int) -> str:
        source, start, _ = self._traced(position, position + 1)
        before = source.text[:start].split("\n")
        line = f"line {len(before)}, " if "\n" in source.text.strip() else ""
        return f"{line}position {len(before[-1]) + 1}"

    def _traced(self, start: int, end: int) -> tuple[Source, int, int]:
        source = self
        while source._before is not None:
            source, pattern, replacement = source._before
            edits = [
                (m.span(), len(_replaced(m, replacement))) for m in pattern.finditer(source.text)
            ]
            start, end = _origin(edits, start)[0], _origin(edits, max(start, end - 1))[1]
        return source, start, end


def _replaced(match: re.Match[str], replacement: Replacement) -> str:
    return match.expand(replacement) if isinstance(replacement, str) else replacement(match)


def _origin(edits: list[tuple[tuple[int, int], int]], position: int) -> tuple[int, int]:
    """The span that became the character at `position`."""
    growth = 0
    for (start, end), length in edits:
        if position < start + growth:
            break
        if position < start + growth + length:
            return start, end
        growth += length - (end - start)
    return position - growth, position - growth + 1
