"""Translated text as tokens whose names are resolved, cut into one list for each equation."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from xpdeval.equation.errors import MAX_NESTING, MAX_TERM_LENGTH, EquationError, too_deep
from xpdeval.equation.functions import CALLABLE, PREFIXES
from xpdeval.equation.names import SPACE, TIME, number_text
from xpdeval.equation.scope import NUMBER, POWER, WORD, Piece, Scope, read_word
from xpdeval.equation.source import Source
from xpdeval.equation.terms import Coordinate, Jet, Sum


class Lexeme(NamedTuple):
    """`kind` is a terminal or a rule of the grammar; `text` reads back the same in any scope."""

    kind: str
    text: str
    start: int
    end: int
    value: Any = None
    guess: str = ""  # The word, if it would have meant something else as a field's name.


_PATTERN = re.compile(
    rf"(?P<number>{NUMBER})(?P<imaginary>j(?!\w))?|(?P<word>{WORD})|(?P<blank>[^\S\n]++)"
    r"|(?P<SUBSCRIPT>_[txyz]++)|(?P<OPERATOR>∂\s*+_?[txyz]++|∇\s*+[*.]|[∇Δ])|(?P<CARET>\^|\*\*)"
    r"|(?P<SIGN>[-+])|(?P<LINK>[*/])|(?P<EQUALS>==?)|(?P<COMMA>,)|(?P<OPEN>[(\[{])"
    r"|(?P<CLOSE>[)\]}])|(?P<bar>\|)|(?P<end>;|\.(?=\s*+(?:\n|\Z)))|(?P<newline>\n\s*+)|(?P<other>.)"
)
_BRACKET_FOLLOWS = re.compile(rf"{POWER}\s*+[(\[{{]")
_COORDINATES = r"\(\s*+[txyz](?:\s*+,\s*+[txyz])*+\s*+\)"
_ARGUMENTS = re.compile(
    rf"{POWER}(?P<list>\s*+\{{\s*+{_COORDINATES}\s*+\}}|(?:\s*+(?=\(\s*+\w\s*+,))?{_COORDINATES})"
)
_SHIFT = re.compile(r"\(\s*+(?:[txyz]\s*+[-+][\w.*\s]{1,40}+|-[txyz]|[\d.]++)\s*+\)")
_ARGUMENT = re.compile(rf"\(\s*+({WORD})\s*+(?:,[txyz,\s]++)?\)(?!\s*+_)")
_CLOSING = {"(": ")", "[": "]", "{": "}", "|": "|"}
_CONSTANTS = {"pi": math.pi, "i": 1j, "I": 1j}
ENDS_OPERAND = ("NUMBER", "VALUE", "CLOSE", "BAR_CLOSE", "SUBSCRIPT")


def statements(source: Source, scope: Scope) -> list[list[Lexeme]]:
    """The equations of a system: they end at ; and at a line's end unless the next continues it."""
    lines: list[tuple[str, list[Lexeme]]] = [("end", [])]
    for lexeme in _lexemes(source, scope):
        if lexeme.kind in ("end", "newline", "separator"):
            if lines[-1][1]:
                lines.append((lexeme.kind, []))
            elif lexeme.kind != "newline":
                lines[-1] = ("end", [])
        else:
            lines[-1][1].append(lexeme)
    joined: list[list[Lexeme]] = []
    has_equals = False
    for after, line in (pair for pair in lines if pair[1]):
        own_equals = any(lexeme.kind == "EQUALS" or lexeme.text == "Eq" for lexeme in line)
        if after == "separator" and not own_equals:
            raise source.error(
                joined[-1][-1].end,
                line[0].start,
                "This comma does not separate two equations.",
                "Write decimals with a point, and leave out ranges and conditions.",
            )
        if after == "newline" and (
            joined[-1][-1].kind in ("SIGN", "LINK", "EQUALS", "CARET")
            or line[0].kind in ("LINK", "EQUALS")
            or (line[0].kind == "SIGN" and has_equals and not own_equals)
        ):
            joined[-1].extend(line)
            has_equals |= own_equals
        else:
            joined.append(line)
            has_equals = own_equals
    return joined


def _lexemes(source: Source, scope: Scope) -> Iterator[Lexeme]:
    text, previous = source.text, ""
    opened: list[Lexeme] = []
    skipped: dict[int, int] = {}  # Where a field's list of coordinates starts and ends.
    position = term_length = 0
    while position < len(text):
        if position in skipped:
            position = skipped.pop(position)
            continue
        match = _PATTERN.match(text, position)
        assert match is not None
        kind, (start, position) = match.lastgroup or "", match.span()
        if kind == "blank" or (kind == "newline" and opened):
            continue
        term_length = 0 if kind in ("SIGN", "EQUALS", "end", "newline") else term_length + 1
        if term_length > MAX_TERM_LENGTH:
            cause = f"This term passes the limit of {MAX_TERM_LENGTH:,} symbols."
            raise source.error(start, position, cause)
        lexeme = Lexeme(kind, match[0], start, position)
        if kind == "bar":
            closes = opened and opened[-1].text == "|" and previous in ENDS_OPERAND
            lexeme = lexeme._replace(kind="BAR_CLOSE" if closes else "BAR_OPEN")
        elif kind == "COMMA" and not opened:
            lexeme = lexeme._replace(kind="separator")
        _track_brackets(lexeme, opened, source)
        try:
            found = _resolved(lexeme, source, scope)
        except EquationError as error:
            raise source.error(start, position, *str(error).split("\n", 1)) from None
        is_field = kind == "word" and isinstance(found[-1].value, Sum) and found[-1].value.jets
        if is_field and (shift := _SHIFT.match(text, position)):
            raise source.error(
                start,
                shift.end(),
                "This is either a product or the field at another place or time.",
                "Put * before the bracket for a product. Shifts and delays are not supported.",
            )
        if kind == "word" and match[0] in scope.values:
            _refuse_arguments(source, start, position, scope)
        if is_field and (arguments := _ARGUMENTS.match(text, position)):
            skipped[arguments.start("list")] = arguments.end()
        previous = found[-1].kind
        yield from found
    if opened:
        raise _unclosed(opened[-1], source)


def _refuse_arguments(source: Source, start: int, end: int, scope: Scope) -> None:
    """D(u) in a paper is a function, which a value for D would silently turn into D*u."""
    call = _ARGUMENT.match(source.text, end)
    if call and call[1] in (TIME, *SPACE, *scope.field_by_spelling):
        raise source.error(
            start,
            call.end(),
            f"This is either a product or a function of {call[1]}.",
            'Put * before the bracket, or leave it out and give the function in params: "1 + u".',
        )


def _track_brackets(lexeme: Lexeme, opened: list[Lexeme], source: Source) -> None:
    if lexeme.kind in ("OPEN", "BAR_OPEN"):
        opened.append(lexeme)
        if len(opened) > MAX_NESTING:
            raise source.error(lexeme.start, lexeme.end, str(too_deep()))
    elif lexeme.kind in ("CLOSE", "BAR_CLOSE"):
        if not opened:
            raise source.error(lexeme.start, lexeme.end, "This bracket closes nothing.")
        if _CLOSING[opened[-1].text] != lexeme.text:
            raise _unclosed(opened[-1], source)
        opened.pop()
    elif lexeme.kind in ("end", "EQUALS") and opened:
        raise _unclosed(opened[-1], source)


def _unclosed(bracket: Lexeme, source: Source) -> EquationError:
    name = {"(": "parenthesis", "|": "bar"}.get(bracket.text, "bracket")
    return source.error(
        bracket.start,
        bracket.end,
        f"Unclosed {name} at {source.place(bracket.start)}.",
        f"Add the missing '{_CLOSING[bracket.text]}'.",
    )


def _resolved(lexeme: Lexeme, source: Source, scope: Scope) -> list[Lexeme]:
    kind, text = lexeme.kind, lexeme.text
    if kind in ("number", "imaginary"):
        value = float(text.removesuffix("j"))
        if math.isinf(value) or (value == 0 and re.match(r"[0.]*[1-9]", text)):
            raise EquationError("This number is beyond the range of a float.")
        if kind == "imaginary" and scope.knows("j"):
            raise EquationError(f"{text} is both an imaginary number and {text[:-1]}*j.")
        number = Sum.of(value * 1j if kind == "imaginary" else value)
        return [lexeme._replace(kind="NUMBER", value=number)]
    if kind == "word":
        return _word(lexeme, source, scope)
    if kind == "other":
        if text == "'":
            raise EquationError("A prime is a derivative in time or in space.\nWrite u_t or u_x.")
        raise EquationError(f"{text!r} has no meaning in an equation.")
    if kind in ("OPERATOR", "SUBSCRIPT"):
        along = re.sub("[^txyz]", "", text)
        for dim in along:
            scope.check_dim(dim, "This derivative")
        text = f"∂_{along}" if text[0] == "∂" else "∇·" if text[-1] in "*." else text
        return [lexeme._replace(text=text, value=along)]
    return [lexeme._replace(text={"CARET": "^", "OPEN": "(", "CLOSE": ")"}.get(kind, text))]


def _word(lexeme: Lexeme, source: Source, scope: Scope) -> list[Lexeme]:
    word, text = lexeme.text, source.text
    bracket = _BRACKET_FOLLOWS.match(text, lexeme.end) is not None
    following = text[lexeme.end : lexeme.end + 40].lstrip()
    if not scope.knows(word):
        if word == "gamma":  # As a letter, or apart from its bracket, it is a constant.
            written = source.original(lexeme.start, lexeme.end + 1)
            bracket = written == "gamma("
        if word in CALLABLE and bracket:
            return [lexeme._replace(kind="CALL")]
        if word in PREFIXES:
            return [lexeme._replace(kind="OPERATOR")]
        if word in ("left", "right") and following.startswith(")"):
            return [lexeme._replace(kind="VALUE", value=word)]
        if word == "frac" and bracket:
            return [lexeme._replace(kind="FRAC")]
        if word == "e" and following.startswith(("^", "**")):
            return [lexeme._replace(kind="VALUE", value=Sum.of(math.e), guess=word)]
        operator = re.fullmatch("[Dd]_([txyz]+)", word) and word[0] not in scope.field_by_spelling
        if operator and re.match(r"[^-+*/=),]", following):
            return _resolved(lexeme._replace(kind="OPERATOR", text="∂" + word[1:]), source, scope)
    pieces = ("I",) if word == "I" and not scope.knows(word) else read_word(word, scope)
    if pieces and len(pieces) > 1 and following.startswith("*") and "_" not in word:
        # Beside a parameter D, the Dv of Dv*v_xx is a parameter with no value, not D*v.
        pieces = None if any(piece in scope.values for piece in pieces) else pieces
    if pieces is not None:
        guess = "" if scope.knows(word) else word
        return [x for piece in pieces for x in _piece(piece, lexeme._replace(guess=guess), scope)]
    for name in (name for name in PREFIXES if bracket and word.endswith(name)):
        if before := read_word(word.removesuffix(name), scope):
            values = [x for piece in before for x in _piece(piece, lexeme, scope)]
            return [*values, lexeme._replace(kind="CALL", text=name)]
    raise _unknown(word, bracket, text, scope)


def _piece(piece: Piece, place: Lexeme, scope: Scope) -> list[Lexeme]:
    if isinstance(piece, Jet | Coordinate):
        dims = [dim for dim, _ in piece.orders] if isinstance(piece, Jet) else [piece.name]
        for dim in dims:
            scope.check_dim(dim, str(piece))
        return [place._replace(kind="VALUE", text=str(piece), value=Sum.of(piece))]
    value = scope.values.get(piece, _CONSTANTS.get(piece))
    if not isinstance(value, str):
        assert value is not None
        text = number_text(value)
        return [place._replace(kind="VALUE", text=f"({text})", value=Sum.of(value))]
    numbers = tuple((name, v) for name, v in scope.params if not isinstance(v, str))
    try:
        inner = list(_lexemes(Source(value), replace(scope, params=numbers)))
    except EquationError as error:
        raise EquationError(f"In params[{piece!r}]: {str(error).splitlines()[0]}") from None
    inner = [Lexeme("OPEN", "(", 0, 0), *inner, Lexeme("CLOSE", ")", 0, 0)]
    if any(x.kind in ("end", "newline", "separator") for x in inner):
        raise EquationError(f"params[{piece!r}] must be one expression.")
    return [x._replace(start=place.start, end=place.end) for x in inner]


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
