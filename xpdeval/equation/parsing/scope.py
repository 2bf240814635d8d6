"""The symbol table, and word segmentation: how a word such as uu_x falls into known names."""

from __future__ import annotations

import cmath
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from xpdeval.equation.errors import MAX_ORDER, EquationError, too_high
from xpdeval.equation.names import (
    GREEK_NAMES,
    SPACE,
    TIME,
    Axes,
    axis_letters,
    name_text,
    spelled_out,
    spellings,
)
from xpdeval.equation.parsing.functions import CALLABLE, UNRESERVED
from xpdeval.equation.parsing.source import MASKS
from xpdeval.equation.terms import Coordinate, Jet, Number

NUMBER = r"(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?+"
WORD = rf"(?:[^\W\d_Δ]|[{MASKS}])(?:[^\WΔ]|[{MASKS}])*+"
_LONGEST_WORD = 120

# A parameter or a constant stands for itself, by name, until the lexer puts in its value.
Piece = Jet | Coordinate | str


@dataclass(frozen=True)
class Context:
    """What the caller knows. `ordered`: the user listed the fields, the evolving ones first."""

    fields: tuple[str, ...] | None = None
    dims: tuple[str, ...] | None = None
    params: tuple[tuple[str, Number | str], ...] = ()
    format: str | None = None
    ordered: bool = True
    complex_fields: bool = False
    axes: Axes = ()

    @classmethod
    def of(
        cls, fields: Any, dims: Any, params: Any, format: Any = None, *, ordered: bool = True
    ) -> Context:
        names, axes = _names(fields), _names(dims)
        named: Axes = ()
        if axes is not None:
            axes = tuple(dim for dim in axes if dim not in (TIME, "time"))
            named = axes_of(axes)
            axes = tuple(dict(named).values()) or axes
        if params is not None and not isinstance(params, Mapping):
            raise EquationError('params must map names to values, as in {"nu": 0.1}.')
        values = tuple(
            (spelled_out(str(k)), v if isinstance(v, str) else finite_number(v, f"params[{k!r}]"))
            for k, v in (params or {}).items()
        )
        for name, value in values:
            if name in (TIME, *(axes or ("x",)), *dict(named)) or (
                name in (names or ()) and value != name
            ):
                raise EquationError(f"'{name}' is in params, but it is a field or a coordinate.")
        known = tuple(pair for pair in values if pair[0] != pair[1])
        return cls(names or None, axes, known, format, ordered, axes=named)

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self.fields or ()).union(dict(self.params))

    def field(self, index: int) -> str:
        """For the tools that only number their fields; `axis` is the same for their axes."""
        fields = self.fields or ("u", "v", "w")
        if not 0 <= index < len(fields):
            raise EquationError(
                f"This is field number {index + 1}, but the fields are {', '.join(fields)}.\n"
                "Pass fields=[...] in the order that the tool was given them."
            )
        return name_text(fields[index])

    def axis(self, index: int, written: str) -> str:
        dims = self.dims or SPACE
        if not 0 <= index < len(dims):
            ordinal = {1: "a second", 2: "a third"}.get(index, "another")
            raise EquationError(
                f"{written} needs {ordinal} space axis; the data has only {', '.join(dims)}."
            )
        return dims[index]


def axes_of(dims: Sequence[str]) -> Axes:
    if not 0 < len(dims) <= len(SPACE) or not all(dim.isidentifier() for dim in dims):
        raise EquationError(f"dims must be one to three names, such as x or r, not {list(dims)}.")
    if set(dims) <= set(SPACE):
        return ()
    return tuple(axis_letters([spelled_out(dim) for dim in dims]).items())


def _names(names: str | Iterable[Any] | None) -> tuple[str, ...] | None:
    if isinstance(names, str):
        names = re.findall(r"[^\s,]+", names)
    if names is not None and not isinstance(names, Iterable):
        raise EquationError(f"fields and dims are each a list of names, not {names!r}.")
    return None if names is None else tuple(dict.fromkeys(map(str, names)))


def finite_number(value: Any, role: str) -> Number:
    try:
        number = complex(value.replace("−", "-") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        shown = "a nested mapping" if isinstance(value, Mapping) else f"{value!r:.60}"
        raise EquationError(f"{role} is not a number: {shown}.") from None
    if not cmath.isfinite(number):
        raise EquationError(f"{role} is not a finite number.")
    return number if number.imag else number.real


@dataclass(frozen=True, eq=False)
class Scope:
    """The symbol table. `fields` gives each spelling's field; `certain` ones have one reading."""

    fields: dict[str, str]
    values: Mapping[str, Number | str]
    dims: tuple[str, ...] | None
    certain: frozenset[str]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.fields.values()))

    def knows(self, word: str) -> bool:
        return word in self.fields or word in self.values

    def check_dims(self, along: str, written: str) -> None:
        if self.dims and (absent := [dim for dim in along if dim not in (TIME, *self.dims)]):
            has = ", ".join(self.dims)
            raise EquationError(f"{written} needs the axis {absent[0]}; the data has only {has}.")


def read_word(word: str, scope: Scope) -> tuple[Piece, ...] | None:
    """The factors that a word is made of, None if it is unknown; two readings are an error."""
    if word in scope.values:
        return (word,)
    if word in scope.certain:
        return (Jet(scope.fields[word]),)
    if len(word) > _LONGEST_WORD:
        return None
    readings = _readings(word, scope)
    if word in scope.fields:
        # A field called uv is not the product u*v, but ux beside u is a real doubt.
        readings = [reading for reading in readings if len(reading) == 1]
    elif word in GREEK_NAMES and word != "pi":
        return None
    elif "_" in word and readings and len(readings[0]) == 1:
        readings = [reading for reading in readings if len(reading) == 1]
    if len(readings) > 1:
        for spelling in scope.fields:
            if spelling != word and spelling in word:
                read_word(spelling, scope)  # A field's own name may be the root of the doubt.
        first, second = map(_described, readings[:2])
        raise EquationError(
            f"'{word}' is both {first} and {second}.\n"
            "Write products with *, derivatives with _, and a field's own name in backticks."
        )
    for piece in readings[0] if readings else ():
        if isinstance(piece, Jet) and piece.total_order > MAX_ORDER:
            raise too_high()
    return readings[0] if readings else None


def _described(reading: tuple[Piece, ...]) -> str:
    if isinstance(reading[0], Jet) and len(reading) == 1 and not reading[0].orders:
        return "a field of the data"
    return "a spelling of " + "*".join(map(str, reading))


def _readings(word: str, scope: Scope) -> list[tuple[Piece, ...]]:
    """Up to three ways to cut the word into known names, the shortest first."""
    tails: dict[int, list[tuple[Piece, ...]]] = {len(word): [()]}
    for start in reversed(range(len(word))):
        found = [(p, *rest) for p, end in _pieces(word, start, scope) for rest in tails[end]]
        tails[start] = sorted(dict.fromkeys(found), key=len)[:3]
    return tails[0]


def _pieces(word: str, start: int, scope: Scope) -> Iterator[tuple[Piece, int]]:
    for end in range(start + 1, len(word) + 1):
        name = word[start:end]
        if name in scope.values:
            yield name, end
        elif name in scope.fields:
            suffix = re.match(r"(?:_[txyz]+)+|[txyz]*", word[end:])
            letters = suffix[0] if suffix else ""
            jet = Jet(scope.fields[name])
            for dim in letters.replace("_", ""):
                jet = jet.differentiated(dim)
            yield jet, end + len(letters)
        elif name in (TIME, *SPACE):
            yield Coordinate(name), end
        elif name == "pi" or (name == "i" and start == 0):
            yield name, end


_WORDS = re.compile(rf"{NUMBER}|({WORD})")
_DERIVED = re.compile(r"(.+?)((?:_[txyz]+)+)")
_RESERVED = {"", "d", "D", "pi", TIME, *CALLABLE - GREEK_NAMES - UNRESERVED}
POWER = r"(?:\s*+\^\s*+(?:[\d.]++|[{(][^{}()]*+[})]))?+"
_EVOLVING = re.compile(
    rf"(?:[∂D]_?t++{POWER}\s*+\(?|\b(?:caputo|riemann_liouville|rl|d_dt|dt)\()\s*+({WORD})"
    rf"(?!\s*+[*^])|\b(?:Derivative|diff)\(\s*+({WORD})\s*+,\s*+\(?t\b"
)
_GLUED_RATE = re.compile(r"[\n;][ \t]*+([A-Za-z])t++\s*+=")
_VARYING = re.compile(
    rf"(?:[∇Δ]|[∂D]_[xyz]++){POWER}\s*+(?:\(\s*+({WORD})\s*+\)|({WORD}))"
    rf"|\b(?:lap\w*+|grad\w*+|d\d?_d[xyz]\d?|riesz|diff|Derivative)\(\s*+({WORD})\s*+[,)]"
)
_APPLIED = re.compile(
    rf"(?<![A-Za-z_])({WORD}){POWER}\s*+\{{?\s*+\(\s*+[txyz](?:\s*+,\s*+[txyz])++\s*+\)"
)


@lru_cache(maxsize=8192)
def _derivative(word: str) -> tuple[str, bool]:
    """The name under a subscript, if there is one, and whether that holds a t."""
    match = _DERIVED.fullmatch(word[:_LONGEST_WORD])
    return (match[1], TIME in match[2]) if match else ("", False)


def differentiated_names(text: str, params: Container[str] = ()) -> tuple[set[str], set[str]]:
    """The names that the text takes a time derivative of, and those with one in space."""
    found = [_derivative(word) for word in set(_WORDS.findall(text)) if word not in params]
    evolving = {name for name, in_time in found if in_time}.union(_GLUED_RATE.findall(f";{text}"))
    varying = {name for name, in_time in found if not in_time}
    if re.search("[(∇Δ∂D]", text):
        evolving.update(*_EVOLVING.findall(text))
        varying.update(*_VARYING.findall(text))
    return evolving - {"", "d", "D"}, varying


def scope_of(text: str, own: tuple[tuple[str, str], ...], context: Context) -> Scope:
    """`own` holds the (spelling, name) of each field that the text quotes or declares.

    Unless the fields are listed, any name with a time derivative is one too. With a space
    derivative only a short name is, since vw_y is more likely a product than a new field.
    """
    determined = _determined(text, context)
    if context.fields is not None:
        return _scope(context, own, determined)
    evolving, varying = differentiated_names(text, dict(context.params))
    evolving.update(_APPLIED.findall(text) if "," in text else ())
    # On data that has no axis y, as in DeepXDE's examples, y may be the field.
    axes = context.dims or SPACE
    names = (evolving - _RESERVED).difference(axes) or set(() if own else "u")
    names.update(filter(_is_short, (varying - _RESERVED).difference(axes)))
    return _scope(context, own, determined.union(names))


def _determined(text: str, context: Context) -> frozenset[str]:
    """Beside an equation with no time derivative, a field need not be in the data."""
    if text.count("=") + text.count("Eq(") < 2:
        return frozenset()
    params = dict(context.params)
    stated = (part for part in re.split(r"[;\n]|,(?![^()]*+\))", text) if re.search("=|Eq", part))
    timeless = [part for part in stated if not differentiated_names(part, params)[0]]
    if not timeless:
        return frozenset()
    names = differentiated_names(text, params)[1]
    names.update(found[1] for part in timeless if (found := re.match(rf"\s*({WORD})\s*=", part)))
    plain = (name for name in names if not _derivative(name)[0])
    return frozenset(plain).difference(_RESERVED, TIME, context.dims or SPACE)


def _is_short(name: str) -> bool:
    return name in GREEK_NAMES or re.fullmatch(r"[A-Za-z]\d*", name) is not None


@lru_cache(maxsize=256)
def _scope(context: Context, own: tuple[tuple[str, str], ...], names: frozenset[str]) -> Scope:
    """One object for many texts, so that each word is resolved once."""
    listed = spellings(without_rates(context.fields or ()))
    if listed and (absent := [name for _, name in own if name not in listed]):
        raise EquationError(f"'{absent[0]}' is not a field ({', '.join(context.fields or ())}).")
    fields = listed | {spelling: listed.get(name, name) for spelling, name in own}
    scope = Scope(fields, dict(context.params), context.dims, frozenset(dict(own)))
    for name in sorted(names, key=lambda name: (len(name), name))[:200]:
        if not scope.knows(name) and len(name) <= _LONGEST_WORD:
            # A product of shorter names, as uu is, is no new field.
            glued = any(isinstance(p, Jet) for found in _readings(name, scope) for p in found)
            if name in GREEK_NAMES or not glued:
                fields[name] = name
    return scope


def without_rates(fields: Sequence[str]) -> list[str]:
    """Beside u, a variable called u_t is its rate of change and no field of its own."""
    return [f for f in fields if f == (stem := re.sub(r"_t+$", "", f)) or stem not in fields]
