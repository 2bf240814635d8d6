"""`Equation`: one PDE or a system of them, however it was written, in canonical form."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from xpdeval.equation import binding
from xpdeval.equation.constraints import check_determined, constraints_of, given_fields
from xpdeval.equation.errors import EquationError
from xpdeval.equation.latex import typeset
from xpdeval.equation.leaves import dims_of
from xpdeval.equation.names import SPACE, Axes, in_names, is_label, spelled_out
from xpdeval.equation.parsing.axes import guessed_axes
from xpdeval.equation.parsing.inputs import as_text
from xpdeval.equation.parsing.reader import ParsedLaws, read_text, with_declarations
from xpdeval.equation.parsing.scope import Context, axes_of, without_rates
from xpdeval.equation.terms import Law, Sum, inside

if TYPE_CHECKING:
    import pandas as pd

# Pickle recurses a dozen times for each level of nesting; deeper equations travel as text.
_DEEPEST_PICKLE = 20


class Equation:
    """An evolution equation or a system of them: immutable, hashable and picklable.

    Parameters
    ----------
    source
        Text in any supported notation, a `{term: coefficient}` mapping, `(names, coefficients)`,
        a SymPy expression or equality, or a fitted pysindy model.
    fields
        The names of all fields, those that evolve first. By default they are read off the text.
    dims
        The space dims, under any names. Without them ∇ stays unexpanded until the equation meets
        data, and the axes are x, y, z and those that the text plainly differentiates along.
    params
        Values of named constants, or text for the term that a name stands for.
    format
        The tool that printed the text, where that cannot be told from the text itself.
    threshold
        Drop the terms whose coefficient is smaller than this in size. By default none is dropped.

    Examples
    --------
    >>> burgers = Equation("u_t + 0.5*(u^2)_x = nu*u_xx", params={"nu": 0.1})
    >>> print(burgers)
    u_t = -u*u_x + 0.1*u_xx
    >>> burgers == Equation({"u_xx": 0.1, "u_x*u": -1})
    True
    """

    _reading: ParsedLaws
    #: The text that it was read from, if that says all; for display only.
    _written: str = ""

    def __init__(
        self,
        source: Any,
        *,
        fields: Iterable[str] | None = None,
        dims: Iterable[str] | None = None,
        params: Mapping[str, Any] | None = None,
        format: str | None = None,
        threshold: float = 0.0,
    ) -> None:
        context = Context.of(fields, dims, params, format)
        if isinstance(source, Equation):
            reading = source.bind(
                context.fields, tuple(dict(context.axes)) or context.dims
            )._reading
        else:
            reading = read_text(*as_text(source, context))
        self.__dict__["_reading"] = _pruned(reading, threshold) if threshold else reading
        if not (params or threshold or format):
            self.__dict__["_written"] = written_form(source)

    @classmethod
    def _of(cls, reading: ParsedLaws) -> Equation:
        equation = cls.__new__(cls)
        equation.__dict__["_reading"] = reading
        return equation

    @classmethod
    def from_laws(cls, laws: Iterable[Law], axes: Axes = ()) -> Equation:
        return cls._of(ParsedLaws(tuple(laws), axes=axes))

    @property
    def axes(self) -> Axes:
        """If an axis has a name such as r: each one's name, and its letter in `laws` and `dims`."""
        return self._reading.axes

    @property
    def laws(self) -> tuple[Law, ...]:
        """A law for each variable. While `unexpanded`, ∇ acts on x alone here."""
        return self._reading.laws

    @property
    def unexpanded(self) -> bool:
        """Whether the equation holds a ∇ that still waits for the data's dims."""
        return self._reading.unexpanded is not None

    @property
    def variables(self) -> tuple[str, ...]:
        """The fields that evolve."""
        return tuple(law.variable for law in self.laws)

    @cached_property
    def given(self) -> tuple[str, ...]:
        """The fields that have no law and no constraint, and so must come from the data."""
        return given_fields(self.laws)

    @property
    def constraints(self) -> tuple[Sum, ...]:
        """The expressions that are zero at all times, such as u_x + v_y."""
        return found.equations if (found := constraints_of(self.laws)) else ()

    @property
    def determined(self) -> tuple[str, ...]:
        """The fields that the constraints determine, such as the pressure."""
        return found.fields if (found := constraints_of(self.laws)) else ()

    @cached_property
    def dims(self) -> tuple[str, ...]:
        """The space dims that the equation names."""
        sums = (*(law.rhs for law in self.laws), *self.constraints)
        used = {dim for part in sums for term, _ in part.terms for dim in dims_of(term)}
        return tuple(dim for dim in SPACE if dim in used)

    @cached_property
    def is_complex(self) -> bool:
        """Whether any number in the equation is complex."""
        sums = [law.rhs for law in self.laws]
        sums += [body for rhs in sums for f in rhs.walk() if (body := inside(f)) is not None]
        return any(isinstance(value, complex) for part in sums for _, value in part.terms)

    @property
    def coefficients(self) -> pd.DataFrame:
        """A row of `variable, term, coefficient` for each term on the right."""
        import pandas as pd

        pairs = ((law.variable, *pair) for law in self.laws for pair in law.rhs.terms)
        rows = [(name, in_names(str(term), self.axes), value) for name, term, value in pairs]
        table = pd.DataFrame(rows, columns=["variable", "term", "coefficient"])
        table.attrs["lhs"] = {law.variable: str(law.lhs) for law in self.laws}
        return table.astype({"coefficient": float}) if not rows else table

    def bind(
        self, fields: Sequence[str] | None, dims: Sequence[str] | None, lone: bool = False
    ) -> Equation:
        """The equation on the data's dims and under the data's names; None leaves either open.

        With `lone`, the data is a single array, and the equation's only field is that one.
        """
        bound = self if dims is None else self._on(dims)
        if not fields:
            return bound
        guessed = self._reading.guesses.difference(SPACE, "t")
        if guessed and (misread := sorted(guessed.intersection(without_rates(fields)))):
            raise EquationError(
                f"'{misread[0]}' is a field of the data, but the equation was read without knowing "
                f"that. Pass fields={list(fields)} to Equation."
            )
        names = binding.data_names(bound.variables, bound.given, fields, lone)
        taken = set(names.values())
        names |= {name: f"{name}0" if name in taken else name for name in bound.determined}
        if all(old == new for old, new in names.items()):
            return bound
        if bound.unexpanded:
            raise EquationError("Give dims too: a field under ∇ is renamed as ∇ is expanded.")
        return Equation._of(bound._reading.mapped(partial(binding.renamed, names=names)))

    def _on(self, dims: Sequence[str]) -> Equation:
        """`dims` are the data's names, or else the very letters that the equation already has."""
        bound, axes = self, axes_of(dims) if dims else ()
        if not axes and set(dims) == set(dict(self.axes).values()):
            axes = self.axes
        letters = tuple(dict(axes).get(spelled_out(dim), dim) for dim in dims)
        absent = [name for name in self._named_axes if name not in dict(axes)]
        if not self.unexpanded and set(self.axes) < set(axes):
            bound = Equation._of(replace(self._reading, axes=axes))
        elif not absent and (self.unexpanded or axes != self.axes):
            bound = Equation._of(read_text(self._named_text, Context(dims=letters, axes=axes)))
        if absent := absent or [dim for dim in bound.dims if dim not in letters]:
            raise EquationError(
                f"The equation needs the axis {absent[0]}; the data has only {', '.join(dims)}."
            )
        check_determined(bound.laws, letters)
        return bound

    @property
    def _named_axes(self) -> list[str]:
        """The names other than x, y and z that its text holds."""
        return sorted(n for n, letter in self.axes if n != letter and letter in self.dims)

    def rescaled(self, scales: Mapping[str, float], dims: Sequence[str] | None = None) -> Equation:
        """The same law in the data's units: `scales["x"]` is the equation's unit length in them.

        >>> print(Equation("u_t = u_xx").rescaled({"x": 10, "t": 4}))
        u_t = 25*u_xx
        """
        bound = self.bind(None, dims)
        letters = dict(bound.axes)
        scales = binding.checked_scales({letters.get(n, n): v for n, v in scales.items()})
        dims = dims and [letters.get(spelled_out(dim), dim) for dim in dims]
        if bound.unexpanded:
            raise EquationError("Give dims: ∇ must be expanded before the equation is rescaled.")
        along = dims or bound.dims or [dim for dim in SPACE if dim in scales] or SPACE[:1]
        change = partial(binding.rescaled, scales=scales, dims=along)
        return Equation._of(bound._reading.mapped(change))

    def latex(self, digits: int | None = None) -> str:
        """The equation as LaTeX, its numbers in full or to `digits` significant ones."""
        return typeset(self._text, digits, self.axes)

    def to_sympy(self) -> Any:
        """A SymPy equality in functions and their derivatives; for a system, a list of them."""
        import sympy

        from xpdeval.equation.symbolic import to_sympy

        side = partial(to_sympy, dims=self.dims or SPACE[:1])
        equalities = [
            sympy.Eq(side(Sum.of(law.lhs)), side(law.rhs), evaluate=False) for law in self.laws
        ]
        equalities += [sympy.Eq(side(zero), 0, evaluate=False) for zero in self.constraints]
        names = {letter: sympy.Symbol(name) for name, letter in self.axes}
        equalities = [
            each.xreplace({s: names.get(s.name, s) for s in each.free_symbols}) if names else each
            for each in equalities
        ]
        return equalities[0] if len(equalities) == 1 else equalities

    @cached_property
    def _key(self) -> Hashable:
        """With ∇ unexpanded, two equations are equal if they are so in each number of dims."""
        keys = {0: _laws_key(self.laws)}
        for count in (1, 2, 3) if self.unexpanded else ():
            with suppress(EquationError):
                keys[count] = _laws_key(read_text(self._text, Context(dims=SPACE[:count])).laws)
        return (*keys.items(), *self._named_axes)

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Equation) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError("An Equation cannot be changed; make a new one.")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        factors = (factor for law in self.laws for factor in law.rhs.walk())
        if any(getattr(factor, "depth", 0) > _DEEPEST_PICKLE for factor in factors):
            return (Equation, (self._named_text,))
        return (Equation._of, (self._reading,))

    @cached_property
    def _text(self) -> str:
        text = "; ".join([*map(str, self.laws), *(f"{zero} = 0" for zero in self.constraints)])
        return self._reading.unexpanded or with_declarations(text, self.laws, self.given)

    @cached_property
    def _named_text(self) -> str:
        """`_text`, which is in x, y and z, under the user's names."""
        text = in_names(self._text, self.axes)
        told = dict(guessed_axes(text, Context())) if self.axes else {}
        hidden = [name for name in self._named_axes if name not in told]
        return f"{text}; axes {', '.join(hidden)}" if hidden else text

    def __str__(self) -> str:
        return self._named_text

    def __repr__(self) -> str:
        return f"Equation({self._named_text!r})"

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.latex(6)}$"


def written_form(source: Any) -> str:
    """An equation as the user wrote it; empty if it was not given as text."""
    if isinstance(source, Equation):
        return source._written
    return source.strip() if isinstance(source, str) else ""


def _laws_key(laws: Sequence[Law]) -> Hashable:
    sides: list[tuple[Hashable, Sum]] = [(law.lhs, law.rhs) for law in laws]
    if found := constraints_of(laws):
        sides += [(found.fields, zero) for zero in found.equations]
    # The last digits are left out, so that 0.1 + 0.2 equals 0.3.
    return frozenset((left, *((t, f"{c + 0.0:.13e}") for t, c in s.terms)) for left, s in sides)


def _pruned(reading: ParsedLaws, threshold: float) -> ParsedLaws:
    if not (isinstance(threshold, Real) and float(threshold) > 0):
        raise EquationError(f"threshold must be positive, not {threshold!r}.")
    if reading.unexpanded is not None:
        raise EquationError("A threshold applies to expanded terms: pass dims= so that ∇ expands.")
    return replace(reading.mapped(partial(_without_small, threshold)), guesses=reading.guesses)


def _without_small(threshold: float, law: Law) -> Law:
    return replace(law, rhs=Sum(tuple((t, c) for t, c in law.rhs.terms if abs(c) >= threshold)))


def as_equation(
    source: Any,
    fields: Sequence[str] | None = None,
    dims: Sequence[str] | None = None,
    lone: bool = False,
    *,
    params: Mapping[str, Any] | None = None,
    format: str | None = None,
    complex_fields: bool = False,
) -> Equation:
    """Anything that `Equation` takes, read in the light of the data's fields, dims and type."""
    if not isinstance(source, Equation):
        context = Context.of(None if lone else fields, dims or None, params, format, ordered=False)
        text, context = as_text(source, context)
        # A single array's own field is read off the text, but its labels could not be.
        labels = (spelled_out(name) for name in fields or () if lone and is_label(name))
        if held := [name for name in labels if name in spelled_out(text)]:
            text += f"\ngiven {', '.join(held)}"
        source = Equation._of(read_text(text, context))
    bound: Equation = source.bind(fields, dims, lone)
    again = bound._reading.if_complex
    return Equation._of(again()) if complex_fields and again else bound
