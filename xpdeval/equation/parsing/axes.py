"""Space axes under other names, such as r: text is read in x, y and z, and printed back."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from xpdeval.equation.errors import EquationError
from xpdeval.equation.names import GREEK, SPACE, TIME, Axes, spelled_out
from xpdeval.equation.parsing.dialects import translate
from xpdeval.equation.parsing.scope import Context, axes_of, differentiated_names
from xpdeval.equation.parsing.source import MASKS, SourceText

DECLARED = r"(?:;|\n)[ \t]*+axes ++(\w++(?: *+, *+\w++)*+)[ \t]*+(?=;|\n|\Z)"
_PARTIAL = r"(?:∂|\\partial)"
_NAME = r"\\?[A-Za-z]{1,20}+|[α-ωϑϕ]"
_LOWERED = {"r": "ᵣ", "s": "ₛ"}
# Alone, u_s may as well be a constant. These can only be derivatives.
_TELLING = re.compile(
    rf"_\{{?\s*+(\\?[A-Za-z]{{1,20}}?|[α-ωϑϕ])[\s,]*+\1(?![A-Za-z])|_\{{?(r)\b|(ᵣ)"
    rf"|{_PARTIAL}(?:\^\{{?\d\}}?|[²³⁴])?_\{{?({_NAME})"
    rf"|(?:/|\}}\s*+\{{)[\s(]*+(?:{_PARTIAL}\s*+|d(?=[a-z]\b))({_NAME})"
    rf"|(?:diff|Derivative)\((?:[^(),]|\([^()]*+\))++,[\s(]*+({_NAME})"
)


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """Each name under every way to write it, the longest first."""
    found: dict[str, str] = {}
    for name in names:
        letters = [letter for letter, word in GREEK.items() if word == name]
        commands = [f"\\{name}", f"\\var{name}"] if letters else []
        found |= dict.fromkeys([name, *letters, *commands], name)
    return dict(sorted(found.items(), key=lambda pair: -len(pair[0])))


def _either(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, sorted(words, key=len, reverse=True))) or '(?!)'})"


def fields_in(text: str, context: Context) -> frozenset[str]:
    """Those whose subscripts are derivatives: D_r is a name, unless D is one of them."""
    declared = re.findall(r"\b(?:given|fields) ++([^;\n=]*+)(?!=)", text)
    found = {name.strip() for names in declared for name in names.split(",")}
    evolving: set[str] = set()
    with suppress(EquationError):  # It may be readable only once its axes are known.
        plain = translate(text, context.format, context).text
        evolving = differentiated_names(plain, dict(context.params))[0]
    return frozenset(map(spelled_out, {*found, *(context.fields or evolving or "u")}))


def renamed(
    source: SourceText, context: Context, fields: Collection[str], along: set[str] | None = None
) -> SourceText:
    """The text in x, y and z. The axes that it differentiates along are added to `along`."""
    letters, along = dict(context.axes), set() if along is None else along
    names = _spellings(name for name, letter in letters.items() if name != letter)
    axis, step = _either(names), _either([*names, TIME, *SPACE])
    owners = _either(_spellings(fields))
    steps = rf"(?:_(?:\{{(?:[\s,]*+{step})++\s*+\}}|{step}++(?![A-Za-z0-9])))++"
    end = r"(?<=[α-ωϑϕ])|(?![A-Za-z_])"
    pattern = (
        rf"(?P<owner>{_PARTIAL}(?:\^\{{?\d\}}?|[²³⁴])?|[)\]}}{MASKS}]"
        rf"|(?<![A-Za-z_\\]){axis}?{owners}+)(?P<steps>{steps})"
        r"|_\{[^{}]*+\}|_\\?[^\W_]++"
        rf"|(?P<mark>{_PARTIAL}\s*+|(?<![A-Za-z_\\])d)(?P<below>{axis})(?:{end})"
        rf"|(?:(?<![A-Za-z_\\])|(?=[\\α-ωϑϕ]))(?P<bare>{axis})(?:{end})(?!\d)"
    )
    called = source.has(r"(?:diff|Derivative|caputo|riemann_liouville|rl|\\p?dv)\b")

    def letter(spelling: str, *, derivative: bool) -> str:
        along.update([names[spelling]] if derivative and spelling in names else ())
        return letters[names[spelling]] if spelling in names else spelling

    def rewritten(match: re.Match[str]) -> str:
        before, after = match.string[: match.start()], match.string[match.end() :]
        if spelled_out(match[0]) in {*context.names, *fields}:
            return match[0]
        if match["steps"]:
            each = (letter(s, derivative=True) for s in re.findall(step, match["steps"]))
            lead = re.match(rf"{axis}(?={owners}+\Z)", match["owner"])
            owner = match["owner"]
            if lead and spelled_out(owner) not in fields:
                owner = f"{letter(lead[0], derivative=False)} {owner[lead.end() :]}"
            subscript = "".join(each)
            return f"{owner}_{{{subscript}}}" if "{" in match["steps"] else f"{owner}_{subscript}"
        if match["below"]:
            gap = " " * match["mark"].endswith("l")
            return match["mark"] + gap + letter(match["below"], derivative=True)
        if match["bare"]:
            argument = called and before.rstrip(" (").endswith((",", "}{"))
            new = letter(match["bare"], derivative=argument)
            return " " * before[-1:].isalpha() + new + " " * after[:1].isalpha()
        return match[0]

    for name, lowered in _LOWERED.items():
        if name in letters:
            source = source.sub(f"{lowered}+", lambda m, n=name: f"_{n * len(m[0])}")  # type: ignore[misc]
    return source.sub(DECLARED, "").sub(pattern, rewritten)


def differentiated_along(text: str, names: Iterable[str], context: Context) -> set[str]:
    """Those of the `names` that the text takes a derivative along, or declares to be axes."""
    along, names = set(declared_axes(text)), set(names)
    trial = replace(context, axes=tuple((name, SPACE[0]) for name in names))
    renamed(SourceText(text, text).masked(), trial, fields_in(text, context), along)
    return along & names


def declared_axes(text: str) -> list[str]:
    found = re.search(DECLARED, text) if "axes" in text else None
    return re.findall(r"\w+", found[1]) if found else []


def guessed_axes(text: str, context: Context) -> Axes:
    """The axes of a text that has met no data; none if they are among x, y and z."""
    told = (spelled_out(word.replace("ᵣ", "r")) for m in _TELLING.findall(text) for word in m)
    # ∂_rr names r twice.
    once = {re.sub(r"\A(.+?)\1+\Z", r"\1", word) for word in told}
    names = {n for n in once if not re.fullmatch("[txyz]*", n)}.union(declared_axes(text))
    found = differentiated_along(text, names - context.names, context) if names else set()
    if not found:
        return ()
    trial = replace(context, axes=tuple((name, TIME) for name in found))
    rest = renamed(SourceText(text, text).masked(), trial, fields_in(text, context)).text
    words = re.findall(r"(?<![A-Za-z])d?([txyz]++)(?![A-Za-z])", rest)
    return axes_of([*sorted(found), *(dim for dim in SPACE if dim in "".join(words))])


def in_letters(text: str, axes: Axes, fields: Collection[str] = ()) -> str:
    """An expression in the user's coordinates, such as a wall's value, in x, y and z."""
    return renamed(SourceText(text, text), Context(axes=axes), fields).text if axes else text
