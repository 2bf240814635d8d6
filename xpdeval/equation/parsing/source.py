"""Text under translation, with a source map back to what the user typed."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

from xpdeval.equation.errors import EquationError

Span = tuple[int, int]

_SHOWN = 100
# Names in backticks are swapped for one private-use character each, out of every rule's reach.
_MASKS = range(0xE000, 0xF8FF)
MASKS = f"{chr(_MASKS.start)}-{chr(_MASKS.stop)}"
_compiled = cache(re.compile)


@dataclass(frozen=True)
class SourceText:
    """Once `text` differs from `typed`, `origins` holds the span that became each character."""

    text: str
    typed: str
    origins: Sequence[Span] = ()
    quoted: tuple[tuple[str, str], ...] = ()

    def masked(self) -> SourceText:
        """The text with its comments removed and its quoted names masked."""
        if "`" not in self.text and "#" not in self.text:
            return self
        quote_or_comment = r"`([^`\r\n]+)`|#[^\r\n]*"
        found = filter(None, re.findall(quote_or_comment, self.text))
        names = dict.fromkeys([*(name for _, name in self.quoted), *found])
        masks = dict(zip(names, map(chr, _MASKS), strict=False))
        source = self.sub(quote_or_comment, lambda m: masks.get(m[1], "`") if m[1] else "")
        return replace(source, quoted=tuple((mask, name) for name, mask in masks.items()))

    def has(self, pattern: str) -> bool:
        return _compiled(pattern).search(self.text) is not None

    def sub(self, pattern: str, replacement: str | Callable[[re.Match[str]], str]) -> SourceText:
        """Rewrite every match. A function may raise EquationError, which is then placed."""
        if _compiled(pattern).search(self.text) is None:
            return self
        before = self.origins or list(pairwise(range(len(self.text) + 2)))
        text, origins, done = "", [], 0
        for match in _compiled(pattern).finditer(self.text):
            try:
                new = replacement(match) if callable(replacement) else match.expand(replacement)
            except EquationError as error:
                raise self.error(*match.span(), str(error)) from None
            if new != match[0]:
                text += self.text[done : match.start()] + new
                origins += [*before[done : match.start()], *[self._span(*match.span())] * len(new)]
                done = match.end()
        return replace(self, text=text + self.text[done:], origins=[*origins, *before[done:]])

    def refuse(self, pattern: str, *message: str) -> None:
        if match := _compiled(pattern).search(self.text):
            raise self.error(*match.span(), *message)

    def error(self, start: int, end: int, *message: str) -> EquationError:
        """The message's first line, the user's own line with the span underlined, and the rest."""
        text, (start, end) = self.typed, self._span(start, end)
        first, last = text.rfind("\n", 0, start) + 1, f"{text}\n".find("\n", start)
        left = first if last - first <= _SHOWN else max(first, start - _SHOWN // 2)
        right = min(last, left + _SHOWN)
        lead = "    ... " if left > first else "    "
        line = "".join(c if c.isprintable() else " " for c in text[left:right])
        carets = " " * (len(lead) + start - left) + "^" * max(1, min(end, right) - start)
        cause, *fix = "\n".join(message).split("\n")
        return EquationError(
            "\n".join([cause, lead + line + " ..." * (right < last), carets, *fix])
        )

    def original(self, start: int, end: int) -> str:
        text = " ".join(self.typed[slice(*self._span(start, end))].split())
        return text if len(text) <= 60 else f"{text[:57]}..."

    def place(self, position: int) -> str:
        before = self.typed[: self._span(position, position + 1)[0]].split("\n")
        line = f"line {len(before)}, " if "\n" in self.typed.strip() else ""
        return f"{line}position {len(before[-1]) + 1}"

    def _span(self, start: int, end: int) -> Span:
        if not self.origins:
            return start, end
        return self.origins[start][0], self.origins[max(start, end - 1)][1]
