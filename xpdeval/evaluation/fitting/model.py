"""A model: a law, its walls, its start and what the instrument records, with named constants."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from xpdeval.equation import Equation, EquationError, Sum, Term, as_equation, parse_sum
from xpdeval.equation.names import in_names, spelled_out
from xpdeval.equation.parsing.functions import CALLABLE
from xpdeval.equation.parsing.inputs import as_text
from xpdeval.equation.parsing.scope import Context, differentiated_names
from xpdeval.equation.terms import Constraints, Law
from xpdeval.simulation.boundary import with_wall_values
from xpdeval.study.observations import Observations

Values = Mapping[str, float]

_MOST_NAMES = 100
_AMBIGUOUS = re.compile(r"[IEe]|.+_[txyz]+|(?i:nan|inf|infinity)")
#: Names that the text of a start knows: the lengths of the axes.
LENGTHS = ("L", "Lx", "Ly", "Lz")


def generic_values(names: Collection[str]) -> dict[str, float]:
    """Values near 1 at which no terms cancel."""
    return {name: 1.1 + 0.618034 * (1 + at) % 0.8 for at, name in enumerate(names)}


def free_names(read: Callable[[Values], Any], declared: Collection[str]) -> tuple[str, ...]:
    """The names without which `read` fails, in the order in which the parser meets them."""
    found = list(declared)
    while True:
        try:
            whole = read(generic_values(found))
            break
        except EquationError as error:
            if error.unknown is None or error.unknown[0] in found or len(found) > _MOST_NAMES:
                raise
            word, called = error.unknown
            if called or word in CALLABLE or _AMBIGUOUS.fullmatch(word):
                cause = "\n".join(str(error).splitlines()[:-1])
                raise EquationError(f"{cause}\n{_declare(word)}") from None
            found.append(word)

    def is_used(name: str) -> bool:
        return bool(read(generic_values(found) | {name: 2.0}) != whole)

    return tuple(name for name in found if name not in declared or is_used(name))


def _declare(word: str) -> str:
    return f"'{word}' could be something other than a constant. If it is one: constants=[{word!r}]."


def filled_in(text: str, values: Values, fields: Collection[str] = ()) -> Any:
    """The expression at these values: a number, or else text."""
    expression = parse_sum(text, fields, params=values)
    return str(expression) if expression.constant is None else expression.constant


@dataclass(frozen=True, eq=False)
class Surroundings:
    """What all the models share: `bc=`, the starts that are text, and `observe=`."""

    bc: Any
    starts: Mapping[str, str]
    observe: Mapping[str, str]
    fields: tuple[str, ...] = ()

    def walls(self, values: Values) -> Any:
        return with_wall_values(self.bc, lambda text, _: filled_in(text, values))

    def signals(self, values: Values) -> dict[str, Sum]:
        return {n: parse_sum(text, self.fields, params=values) for n, text in self.observe.items()}

    def names(self, declared: Collection[str]) -> dict[str, tuple[str, ...]]:
        """The constants in each of the three."""

        def starts(values: Values) -> list[Any]:
            lengths = dict.fromkeys(LENGTHS, 1.0)
            return [filled_in(text, {**lengths, **values}) for text in self.starts.values()]

        found = {}
        for option, read in {"bc": self.walls, "start": starts, "observe": self.signals}.items():
            try:
                found[option] = free_names(read, declared)  # type: ignore[arg-type]
            except EquationError as error:
                raise EquationError(f"In {option}=: {error}") from None
        return found


@dataclass(frozen=True, eq=False)
class Model:
    """`places` lists the constants of the "law", and of "bc", "start" and "observe".

    A model with no named constant has `numbers`: for each coefficient, by the name of its term,
    the law's variable, the term, 1 or i, and the stated value.
    """

    name: str
    form: str
    read: Callable[..., Equation]
    surroundings: Surroundings
    places: Mapping[str, tuple[str, ...]]
    numbers: Mapping[str, tuple[str, Term, complex, float]]
    scales: Mapping[str, float]
    space: tuple[str, ...]

    @classmethod
    def of(
        cls,
        name: str | None,
        source: Any,
        data: Observations,
        surroundings: Surroundings,
        declared: Collection[str],
    ) -> Model:
        field = data.field
        context = field.variables, field.space_names, field.lone
        read = partial(as_equation, source, *context, complex_fields=data.is_complex)
        try:
            names = free_names(lambda values: read(params=values), declared)
        except EquationError as error:
            varying = differentiated_names(source, declared)[1] if isinstance(source, str) else ()
            strays = (s for s in sorted(varying) if s and s not in (*field.variables, field.name))
            words = [w for s in strays for w in re.findall(rf"\b{re.escape(s)}_[xyz]+\b", source)]
            hint = f"\n{_declare(words[0])}" if words and "constants=" not in str(error) else ""
            raise EquationError(f"In {name!r}: " * bool(name) + f"{error}{hint}") from None
        stated = read(params=generic_values(names))
        text = str(source) if isinstance(source, Equation) else as_text(source, Context())[0]
        if stated.is_complex and isinstance(source, str) and "I" not in names:
            if re.search(r"\bI\b", text) and "I" not in field.variables:
                raise EquationError(f"{_declare('I')} For the imaginary unit, write i.")
            if not data.is_complex:
                raise EquationError(f"The data is real and the law is complex. {_declare('i')}")
        places = {"law": names, **surroundings.names(declared)}
        numbers = {} if any(places.values()) else _numbers(stated)
        places["law"] = names or tuple(numbers)
        form = " ".join(text.split()) if "\n" not in text.strip() else text.strip()
        parts = read, surroundings, places, numbers, data.scales, field.space
        return cls(name or form, form, *parts)

    @property
    def constants(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for names in self.places.values() for name in names))

    def at(self, place: str, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values[name] for name in self.places[place]}

    def stated(self, values: Values) -> Equation:
        """The law at these values, in its own units."""
        if not self.numbers:
            return self.read(params=self.at("law", values))
        terms = [(v, term, unit * values[n]) for n, (v, term, unit, _) in self.numbers.items()]
        stated = self.read()
        laws = (
            replace(law, rhs=Sum.collect((t, c) for v, t, c in terms if v == law.variable) + kept)
            for law in stated.laws
            for kept in [_of_multipliers(law)]
        )
        return Equation.from_laws(laws, stated.axes)

    def equation(self, values: Values) -> Equation:
        """The law at these values, in the data's units."""
        stated = self.stated(values)
        return stated.rescaled(self.scales, self.space) if self.scales else stated


def _of_multipliers(law: Law) -> Sum:
    """Terms such as p_x, whose coefficient only sets the unit of a field that is not measured."""
    found = law.constraints or Constraints((), ())
    stated = {jet.field for equation in found.equations for jet in equation.jets}
    hidden = set(found.fields) - stated
    return Sum(tuple(p for p in law.rhs.terms if any(jet.field in hidden for jet in p[0].jets)))


def _numbers(equation: Equation) -> dict[str, tuple[str, Term, complex, float]]:
    found = {}
    for law in equation.laws:
        prefix = f"{law.variable}: " * (len(equation.laws) > 1)
        for term, value in (law.rhs - _of_multipliers(law)).terms:
            for word, unit, part in (("", 1, value.real), ("i*", 1j, value.imag)):
                if part:
                    name = prefix + word + in_names(str(term), equation.axes)
                    found[name] = law.variable, term, unit, part
    return found


def declared_names(constants: Any) -> tuple[str, ...]:
    names = re.findall(r"[^\s,]+", constants) if isinstance(constants, str) else constants or ()
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise TypeError(f'constants= takes a list of names, such as ["E"], not {constants!r}.')
    return tuple(dict.fromkeys(map(spelled_out, names)))
