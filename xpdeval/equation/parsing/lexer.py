"""The lexer: translated text as tokens with their names resolved, in a list for each equation."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from xpdeval.equation.errors import MAX_NESTING, MAX_TERM_LENGTH, EquationError, too_deep
from xpdeval.equation.names import SPACE, TIME, number_text
from xpdeval.equation.parsing.functions import CALLABLE, PREFIXES
from xpdeval.equation.parsing.scope import NUMBER, POWER, WORD, Piece, Scope, read_word
from xpdeval.equation.parsing.source import SourceText, Span
from xpdeval.equation.terms import Coordinate, Jet, Sum


class Lexeme(NamedTuple):
    """`kind` is a terminal of the grammar; `text` reads back the same in any scope."""

    kind: str
    text: str
    value: Any = None
    guesses: tuple[str, ...] = ()  # Words that would have meant something else as a field's name.


Statement = list[tuple[Lexeme, Span]]
#: Gives the value of a text such as u*u_x^2 as one lexeme, or None if it has none on its own.
Memo = Callable[[str, Scope], Lexeme | None]
STARTS_OPERAND = {"NUMBER", "VALUE", "OPERATOR", "CALL", "FRAC", "OPEN", "BAR_OPEN"}
ENDS_OPERAND = {"NUMBER", "VALUE", "CLOSE", "BAR_CLOSE", "SUBSCRIPT"}
_BREAKS = {"end", "newline", "separator"}

_AHEAD = rf"(?=(?P<bracket>{POWER}\s*+[(\[{{])?+)(?=\s*+(?P<next>\*\*|.?))"
_PATTERN = re.compile(
    r"[^\S\n]*+(?:(?P<SIGN>[-+])|(?P<CARET>\^|\*\*)|(?P<LINK>[*/])|(?P<EQUALS>==?)"
    rf"|(?P<NUMBER>{NUMBER}(?:j(?!\w))?)|(?P<word>{WORD}{_AHEAD})|(?P<SUBSCRIPT>_[txyz]++)"
    r"|(?P<OPERATOR>∂\s*+_?[txyz]++|∇\s*+[*.]|[∇Δ])|(?P<COMMA>,)|(?P<OPEN>[(\[{])|(?P<bar>\|)"
    r"|(?P<CLOSE>[)\]}])|(?P<end>;|\.(?=\s*+(?:\n|\Z)))|(?P<newline>\n\s*+)|(?P<other>.))"
)
_MONOMIAL = re.compile(r"\*([A-Za-z][\w*^]*+)(?<![\d.][eE])(?= *+(?:[-+;]|\Z))")
_COORDINATES = r"\(\s*+[txyz](?:\s*+,\s*+[txyz])*+\s*+\)"
_ARGUMENTS = re.compile(
    rf"{POWER}(?P<list>\s*+\{{\s*+{_COORDINATES}\s*+\}}|(?:\s*+(?=\(\s*+\w\s*+,))?{_COORDINATES})"
)
_SHIFT = re.compile(r"\(\s*+(?:[txyz]\s*+[-+][\w.*\s]{1,40}+|-[txyz]|[\d.]++)\s*+\)")
_ARGUMENT = re.compile(rf"\(\s*+({WORD})\s*+(?:,[txyz,\s]++)?\)(?!\s*+_)")
_CLOSING = {"(": ")", "[": "]", "{": "}", "|": "|"}
_CONSTANTS = {"pi": math.pi, "i": 1j, "I": 1j}


def statements(source: SourceText, scope: Scope, memo: Memo | None = None) -> list[Statement]:
    """The equations of a system: they end at ; and at a line's end unless the next continues it."""
    lines: list[tuple[str, Statement]] = [("end", [])]
    for token in _tokens(source, scope, memo):
        if token[0].kind not in _BREAKS:
            lines[-1][1].append(token)
        elif lines[-1][1]:
            lines.append((token[0].kind, []))
        elif token[0].kind != "newline":
            lines[-1] = ("end", [])
    joined: list[Statement] = []
    whole = False  # Whether the last statement has its equals sign.
    for after, line in (pair for pair in lines if pair[1]):
        equals = any(lexeme.kind == "EQUALS" or lexeme.text == "Eq" for lexeme, _ in line)
        if after == "separator" and not equals:
            cause = "This comma does not separate two equations."
            fix = "Write decimals with a point, and leave out ranges and conditions."
            raise source.error(joined[-1][-1][1][1], line[0][1][0], cause, fix)
        if after == "newline" and (
            joined[-1][-1][0].kind in ("SIGN", "LINK", "EQUALS", "CARET")
            or line[0][0].kind in ("LINK", "EQUALS")
            or (line[0][0].kind == "SIGN" and whole and not equals)
        ):
            joined[-1] += line
            whole |= equals
        else:
            joined.append(line)
            whole = equals
    return joined


def _tokens(source: SourceText, scope: Scope, memo: Memo | None = None) -> Statement:
    found: Statement = []
    opened: list[int] = []  # Where each bracket that is still open stands.
    skipped = range(0)  # A field's list of coordinates.
    term_start = position = 0
    while match := _PATTERN.match(source.text, position):
        kind, position = match.lastgroup or "", match.end()
        text, span = match[kind], match.span(kind)
        if span[0] in skipped or (opened and kind == "newline"):
            continue
        if kind in ("SIGN", "EQUALS", "end", "newline"):
            term_start = len(found)
        elif kind == "COMMA" and not opened:
            kind = "separator"
        if opened or kind in ("OPEN", "CLOSE", "bar"):
            kind = _nested(kind, span[0], found[-1][0].kind if found else "", opened, source)
        unknown = None
        try:
            if len(found) - term_start > MAX_TERM_LENGTH:
                raise EquationError(f"This term passes the limit of {MAX_TERM_LENGTH:,} symbols.")
            if kind == "NUMBER":
                number = _number(text, scope)
                rest = _MONOMIAL.match(source.text, position) if _opens_summand(found) else None
                if memo and rest and (known := memo(rest[1], scope)):
                    number = Lexeme("VALUE", text, number.value * known.value, known.guesses)
                    position = rest.end()
                found.append((number, (span[0], position)))
                continue
            if kind != "word":
                found.append((_symbol(kind, text, scope), span))
                continue
            called = match["bracket"] is not None
            if text == "gamma":  # As a letter, or apart from its bracket, it is a constant.
                called = source.original(span[0], span[1] + 1) == "gamma("
            if (lexemes := _word(text, called, match["next"], scope)) is None:
                unknown = text, called
                raise _unknown(text, called, source.text, scope)
        except EquationError as error:
            placed = source.error(*span, str(error))
            placed.unknown = unknown
            raise placed from None
        for lexeme in lexemes:
            found.append((lexeme, span))
        if match["bracket"]:
            skipped = _coordinate_list(lexemes[-1], span, source, scope) or skipped
    if opened:
        raise _unclosed(opened[-1], source)
    return found


def _opens_summand(found: Statement) -> bool:
    """Whether a number that comes next is a coefficient, unlike the 2 of u^-2 or u/-2."""
    if not found or found[-1][0].kind != "SIGN":
        return not found or found[-1][0].kind == "EQUALS"
    return len(found) == 1 or found[-2][0].kind in ENDS_OPERAND or found[-2][0].kind == "EQUALS"


def _coordinate_list(lexeme: Lexeme, word: Span, source: SourceText, scope: Scope) -> range | None:
    """Where the (x, t) of u(x, t) stands. u(x - 1), and D(u) for a parameter, are no products."""
    text, (start, end) = source.text, word
    call = _ARGUMENT.match(text, end) if text[start:end] in scope.values else None
    if call and (call[1] in (TIME, *SPACE) or call[1] in scope.fields):
        fix = 'Put * before the bracket, or leave it out and give the function in params: "1 + u".'
        cause = f"This is either a product or a function of {call[1]}."
        raise source.error(start, call.end(), cause, fix)
    if not (isinstance(lexeme.value, Sum) and lexeme.value.jets):
        return None
    if shift := _SHIFT.match(text, end):
        cause = "This is either a product or the field at another place or time."
        fix = "Put * before the bracket for a product. Shifts and delays are not supported."
        raise source.error(start, shift.end(), cause, fix)
    return range(*found.span("list")) if (found := _ARGUMENTS.match(text, end)) else None


def _nested(kind: str, start: int, previous: str, opened: list[int], source: SourceText) -> str:
    """Keep `opened` up to date, and return the kind with a bar known to open or to close."""
    inner = source.text[opened[-1]] if opened else ""
    if kind == "bar":
        kind = "BAR_CLOSE" if inner == "|" and previous in ENDS_OPERAND else "BAR_OPEN"
    if kind in ("OPEN", "BAR_OPEN"):
        opened.append(start)
        if len(opened) > MAX_NESTING:
            raise source.error(start, start + 1, str(too_deep()))
    elif kind in ("CLOSE", "BAR_CLOSE", "end", "EQUALS"):
        if not opened:
            raise source.error(start, start + 1, "This bracket closes nothing.")
        if _CLOSING[inner] != source.text[start]:
            raise _unclosed(opened[-1], source)
        opened.pop()
    return kind


def _unclosed(start: int, source: SourceText) -> EquationError:
    bracket = source.text[start]
    name = {"(": "parenthesis", "|": "bar"}.get(bracket, "bracket")
    cause = f"Unclosed {name} at {source.place(start)}."
    return source.error(start, start + 1, cause, f"Add the missing '{_CLOSING[bracket]}'.")


def _number(text: str, scope: Scope) -> Lexeme:
    value = float(text.removesuffix("j"))
    if value == math.inf or (value == 0 and re.match(r"[0.]*[1-9]", text)):
        raise EquationError("This number is beyond the finite range of a float.")
    if text[-1] == "j" and scope.knows("j"):
        raise EquationError(f"{text} is both an imaginary number and {text[:-1]}*j.")
    return Lexeme("NUMBER", text, Sum.of(value * 1j if text[-1] == "j" else value))


@lru_cache(maxsize=1024)
def _symbol(kind: str, text: str, scope: Scope) -> Lexeme:
    if text == "'":
        raise EquationError("A prime is a derivative in time or in space.\nWrite u_t or u_x.")
    if kind == "other":
        raise EquationError(f"{text!r} has no meaning in an equation.")
    if kind not in ("OPERATOR", "SUBSCRIPT"):
        return Lexeme(kind, {"CARET": "^", "OPEN": "(", "CLOSE": ")"}.get(kind, text))
    along = re.sub("[^txyz]", "", text)
    scope.check_dims(along, "This derivative")
    return Lexeme(
        kind, f"∂_{along}" if text[0] == "∂" else "∇·" if text[-1] in "*." else text, along
    )


@lru_cache(maxsize=8192)
def _word(word: str, called: bool, following: str, scope: Scope) -> list[Lexeme] | None:
    """What a word means before a bracket or the `following` symbol; None if it is unknown."""
    guess = () if scope.knows(word) else (word,)
    if guess:
        if called and (word in CALLABLE or word == "frac"):
            return [Lexeme("FRAC" if word == "frac" else "CALL", word)]
        if word in PREFIXES:
            return [Lexeme("OPERATOR", word)]
        if word in ("left", "right") and following == ")":
            return [Lexeme("SIDE", word)]
        if word == "e" and following in ("^", "**"):
            return [Lexeme("VALUE", word, Sum.of(math.e), (word,))]
        operator = re.fullmatch("[Dd]_([txyz]+)", word) and word[0] not in scope.fields
        if operator and following[:1] not in "-+*/=),":
            return [_symbol("OPERATOR", "∂" + word[1:], scope)]
    pieces = ("I",) if guess == ("I",) else read_word(word, scope)
    if pieces and len(pieces) > 1 and following[:1] == "*" and "_" not in word:
        # Beside a parameter D, the Dv of Dv*v_xx is a parameter with no value, not D*v.
        pieces = None if any(piece in scope.values for piece in pieces) else pieces
    if pieces is not None:
        return [x._replace(guesses=guess or x.guesses) for p in pieces for x in _piece(p, scope)]
    for name in (name for name in PREFIXES if called and word.endswith(name)):
        if before := read_word(word.removesuffix(name), scope):
            return [*(x for piece in before for x in _piece(piece, scope)), Lexeme("CALL", name)]
    return None


def _piece(piece: Piece, scope: Scope) -> list[Lexeme]:
    if isinstance(piece, Jet | Coordinate):
        scope.check_dims(piece.subscript if isinstance(piece, Jet) else piece.name, str(piece))
        return [Lexeme("VALUE", str(piece), Sum.of(piece))]
    value = scope.values[piece] if piece in scope.values else _CONSTANTS[piece]
    if not isinstance(value, str):
        return [Lexeme("VALUE", f"({number_text(value)})", Sum.of(value))]
    numbers = {name: v for name, v in scope.values.items() if not isinstance(v, str)}
    try:
        inner = [x for x, _ in _tokens(SourceText(value, value), replace(scope, values=numbers))]
    except EquationError as error:
        raise EquationError(f"In params[{piece!r}]: {str(error).splitlines()[0]}") from None
    if any(x.kind in _BREAKS for x in inner):
        raise EquationError(f"params[{piece!r}] must be one expression.")
    return [Lexeme("OPEN", "("), *inner, Lexeme("CLOSE", ")")]


def _unknown(word: str, called: bool, text: str, scope: Scope) -> EquationError:
    shown = word if len(word) <= 40 else f"{word[:37]}..."
    if re.fullmatch(r"x_?\d+", word):
        columns = sorted(
            {name for name in re.findall(r"\bx_?\d+\b", text) if not scope.knows(name)}
        )
        return EquationError(
            f"{', '.join(columns[:12]) or shown}: unnamed feature columns, of unknown meaning.\n"
            f'Say which term each stands for: params={{"{shown}": "u_x", ...}}.'
        )
    if word.lower() in ("nan", "inf", "infinity", "zoo", "oo"):
        return EquationError(f"'{word}' is not a finite number.")
    coordinates = ", ".join((TIME, *(("x",) if scope.dims is None else scope.dims)))
    if scope.dims is None and any(re.search(rf"\b{d}\b|_[txyz]*{d}", text) for d in SPACE[1:]):
        coordinates = ", ".join((TIME, *SPACE))
    no_value = (
        f"has no value, and is not a field ({', '.join(scope.names[:12])}) "
        f"or a coordinate ({coordinates})."
    )
    fix = (
        f'Give its value with Equation(text, params={{"{shown}": ...}}) or --param, '
        "or list it in fields= if it is a field."
    )
    if not called and (stem := re.fullmatch(r"(\w{1,40})_\{?t+\}?", word)) and scope.names:
        return EquationError(
            f"'{shown}' {no_value}\nWrite it in the fields' own names, as {scope.names[0]}_t, "
            f"or rename a field of the data to {stem[1]}."
        )
    if called and re.fullmatch(r"f\d+", word):
        return EquationError(
            f"Unknown function '{word}': pysindy's name for a CustomLibrary function with none.\n"
            "Give the library function_names, or pass a mapping of terms to coefficients."
        )
    if called:
        near = difflib.get_close_matches(word[:40].lower(), CALLABLE, n=1, cutoff=0.7)
        hint = f"Did you mean {near[0]}? " if near else ""
        return EquationError(f"'{shown}' is an unknown function: it {no_value}\n{hint}{fix}")
    if re.search(r"[a-z]_[123]+$", word) and read_word(word.rpartition("_")[0], scope):
        fix += ' If the digits count space axes, pass format="pysindy".'
    return EquationError(f"'{shown}' {no_value}\n{fix}")
