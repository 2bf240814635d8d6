"""Text to laws: translate the dialect, settle the names, parse, and solve."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from xpdeval.equation.budget import EXPANSION
from xpdeval.equation.constraints import given_fields
from xpdeval.equation.errors import MAX_TEXT_BYTES, EquationError, too_deep
from xpdeval.equation.names import TIME, Axes, name_text, spelled_out
from xpdeval.equation.parsing.axes import fields_in, guessed_axes, renamed
from xpdeval.equation.parsing.dialects import translate
from xpdeval.equation.parsing.grammar import Written, monomial, parse
from xpdeval.equation.parsing.laws import check_limits, system_of, time_order
from xpdeval.equation.parsing.lexer import (
    ENDS_OPERAND,
    STARTS_OPERAND,
    Lexeme,
    Statement,
    statements,
)
from xpdeval.equation.parsing.scope import NUMBER, WORD, Context, Scope, scope_of
from xpdeval.equation.parsing.source import SourceText
from xpdeval.equation.terms import Jet, Law, Sum, Term

_BASE_WORK = 120_000  # Enough for (1 + u + u_x)^64, and a fraction of a second.


@dataclass(frozen=True)
class ParsedLaws:
    """`unexpanded` is text that stands on its own, if the laws depend on dims not yet known.

    `if_complex` gives the laws for complex fields, if expanding these took the fields as real.
    """

    laws: tuple[Law, ...]
    unexpanded: str | None = None
    guesses: frozenset[str] = frozenset()
    if_complex: Callable[[], ParsedLaws] | None = None
    axes: Axes = ()

    def mapped(self, change: Callable[[Law], Law]) -> ParsedLaws:
        later = partial(_mapped, self.if_complex, change) if self.if_complex else None
        return ParsedLaws(tuple(map(change, self.laws)), if_complex=later, axes=self.axes)


def _mapped(read: Callable[[], ParsedLaws], change: Callable[[Law], Law]) -> ParsedLaws:
    return read().mapped(change)


@contextmanager
def _limited(text: str) -> Iterator[None]:
    try:
        with EXPANSION.limit(_BASE_WORK + 3 * len(text)):
            yield
    except RecursionError:
        raise too_deep() from None
    except (OverflowError, ZeroDivisionError):
        raise EquationError("A number in the equation is too large or too small.") from None


def read_text(text: str, context: Context) -> ParsedLaws:
    """Without dims, a text that cannot be read in x, y and z may name axes of its own."""
    try:
        return _read(text, context)
    except EquationError:
        is_open = context.dims is None and not context.axes and len(text) <= MAX_TEXT_BYTES
        if not (is_open and (axes := guessed_axes(text, context))):
            raise
    return _read(text, replace(context, axes=axes))


def _read(text: str, context: Context) -> ParsedLaws:
    source, scope = _prepared(text, context)
    with _limited(text):
        # Without dims the lexemes may have to be printed, so each is needed.
        lines = statements(source, scope, monomial if scope.dims else None)
        written, calculus = parse(lines, source, scope.dims, context.complex_fields)
        equations = _with_left_sides(written, context)
        given = _declared(text, "given")
        laws = system_of(equations, calculus.dims, given, context.fields or ())
    guesses = frozenset(w for line in lines for x, _ in line for w in x.guesses)
    reading = ParsedLaws(laws, None, guesses, axes=context.axes)
    if calculus.assumed_real and not calculus.complex_fields:
        again = partial(read_text, text, replace(context, complex_fields=True))
        reading = replace(reading, if_complex=again)
    if context.dims is not None or not calculus.used_dims:
        return reading
    texts = [
        _printed(line) if before is not None else f"{left} = {_printed(line)}"
        for line, (before, _), (left, _) in zip(lines, written, equations, strict=True)
    ]
    values = [x.value for line in lines for x, _ in line if isinstance(x.value, Sum)]
    names = {jet.field for value in values for jet in value.jets}
    if len(equations) > len(laws):
        names &= set(given_fields(laws))
    return replace(reading, unexpanded=with_declarations("; ".join(texts), laws, names))


def parse_sum(
    text: str,
    fields: Iterable[str] = (),
    dims: Iterable[str] | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    complex_fields: bool = False,
) -> Sum:
    """An expression with no equals sign. Without `fields`, u is one; without `dims`, ∇ acts on x.

    >>> print(parse_sum("-0.5*(u^2)_x + sin(2*pi*x/L)", params={"L": 2}))
    sin(3.141592653589793*x) - u*u_x
    """
    source, scope = _prepared(text, Context.of(tuple(fields), dims, params))
    with _limited(text):
        written, _ = parse(statements(source, scope), source, scope.dims, complex_fields)
        if len(written) != 1 or written[0][0] is not None:
            raise EquationError(f"{text[:80]!r} must be one expression, with no equals sign.")
        check_limits(written[0][1])
    return written[0][1]


def parse_term(text: str, fields: Iterable[str] = (), dims: Iterable[str] | None = None) -> Term:
    """One term, such as a dictionary's entry; a constant factor is ignored.

    >>> print(parse_term("u_x·u"))
    u*u_x
    """
    expression = parse_sum(text, fields, dims)
    if len(expression.terms) != 1:
        raise EquationError(f"{text[:80]!r} must be one term, but it expands to {expression}.")
    return expression.terms[0][0]


_DECLARATION = rf"(?m:^|;)[ \t]*+(?:given|fields) ++({WORD}(?: *+, *+{WORD})*+)[ \t]*+(?=;|\n|\Z)"


def _declared(text: str, word: str) -> list[str]:
    """The names that a closing statement such as `given f, g` lists."""
    lists = re.findall(rf"(?m:^|;)[ \t]*+{word} ++([^;\n=]*+)(?!=)", text) if word in text else ()
    return [spelled_out(name.strip(" `")) for names in lists for name in names.split(",")]


def with_declarations(text: str, laws: Sequence[Law], names: Iterable[str]) -> str:
    """The text, followed by the names that a reader could not tell to be fields."""
    variables = [law.variable for law in laws]
    if given := sorted(set(names) - set(variables)):
        text += f"; given {', '.join(map(name_text, given))}"
    long = [name for name in variables if len(name) > 1 and name_text(name) == name]
    if long or "∇" in text or "Δ" in text:
        try:
            found = _prepared(text, Context())[1].names
        except EquationError:
            found = ()
        if hidden := [name for name in variables if name not in found]:
            text += f"; fields {', '.join(map(name_text, hidden))}"
    return text


def _prepared(text: str, context: Context) -> tuple[SourceText, Scope]:
    if len(text) > MAX_TEXT_BYTES or len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
        raise EquationError(f"The text passes the limit of {MAX_TEXT_BYTES // 1000} kB.")
    fields = fields_in(text, context) if context.axes else None
    rename = None if fields is None else partial(renamed, context=context, fields=fields)
    source = translate(text, context.format, context, rename)
    terms = ((name, value) for name, value in context.params if isinstance(value, str))
    texts = {name: translate(value, None, context, rename).text for name, value in terms}
    if texts:
        context = replace(context, params=tuple((dict(context.params) | texts).items()))
    own = source.quoted
    if "given" in source.text or "fields" in source.text:
        names = [n.strip() for m in re.findall(_DECLARATION, source.text) for n in m.split(",")]
        own = tuple((dict(zip(names, names, strict=True)) | dict(own)).items())
        source = source.sub(_DECLARATION, "")
    return source, scope_of(" ; ".join([source.text, *texts.values()]), own, context)


def _with_left_sides(written: Written, context: Context) -> list[tuple[Sum, Sum]]:
    """A right-hand side alone is that of u_t."""
    if not written:
        raise EquationError("There is no equation in this text.")
    complete = [(left, right) for left, right in written if left is not None]
    if len(complete) == len(written):
        return complete
    if any(
        time_order(factor) for left, right in written if left is None for factor in right.walk()
    ):
        raise EquationError(
            "There is a time derivative but no equals sign, so this is either an expression that "
            "equals zero or the right-hand side of a higher derivative. Write both sides."
        )
    listed = context.fields if context.ordered and context.fields else ()
    if len(written) == 1:
        used = sorted({jet.field for jet in written[0][1].jets})
        variables = list(listed[:1]) or used or list(context.fields or ("u",))
    else:
        variables = list(listed) if not complete else []
    if len(variables) != len(written):
        options = f" ({', '.join(variables)})" if len(variables) > len(written) else ""
        raise EquationError(
            f"A right-hand side alone does not say which field{options} it is for. "
            "Write the left side too, as in u_t = ..., or list the evolving fields in fields=."
        )
    rates = [Sum.of(Jet(name).differentiated(TIME)) for name in variables]
    return [(rate, right) for rate, (_, right) in zip(rates, written, strict=True)]


def _printed(line: Statement) -> str:
    text, previous = "", Lexeme("OPEN", "")
    for lexeme, _ in line:
        piece, after_operand = lexeme.text, previous.kind in ENDS_OPERAND
        if lexeme.kind == "EQUALS" or (lexeme.kind == "SIGN" and after_operand):
            piece = f" {piece[0]} "
        elif lexeme.kind == "COMMA":
            piece = ", "
        elif lexeme.kind in STARTS_OPERAND:
            bare = previous.kind in ("SIGN", "LINK", "EQUALS", "OPEN") and piece[:1] == "("
            if bare and re.fullmatch(rf"\({NUMBER}\)", piece) and previous.text != "/":
                piece = piece[1:-1]
            if after_operand or (previous.kind == "OPERATOR" and previous.text[-1].isascii()):
                piece = f" {piece}"
        text, previous = text + piece, lexeme
    # Neither a last factor nor an operator's power may read back as what papers mean by them.
    text = re.sub(rf"(?<=[\w`]) (?=\({NUMBER}\)\Z)", "*", text.replace(") (", ")("))
    text = re.sub(r"(∂_[txyz]{2,})(?=\^)", r"(\1)", text)
    return re.sub(r"\^\((\d+)\)", r"^\1", text)
