"""Laws linearised about given states, with the coefficients frozen there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from xpdeval.equation.calculus import partial
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Call, Coordinate, Fractional, Group, Jet, Law, Leaf, Sum, Term
from xpdeval.numerics.pointwise import Lookup, evaluate_sum
from xpdeval.numerics.symbols import multiplier

# A derivative of a field, and whether it is the imaginary part that is perturbed.
_Seed = tuple[Jet | Fractional, bool]
_ARGUMENT = Jet("z")


@dataclass(frozen=True, eq=False)
class Entry:
    """`coefficient` times a derivative of unknown `column`, on the right of law `row`.

    A complex field counts as two unknowns, so coefficients are real. `source` is the term that
    gave the entry.
    """

    row: int
    column: int
    derivative: Jet | Fractional
    coefficient: Any
    source: Sum

    @property
    def jet(self) -> Jet:
        return jet_of(self.derivative)

    @property
    def space_order(self) -> float:
        extra = self.derivative.order if isinstance(self.derivative, Fractional) else 0
        return float(self.jet.space_order + extra)

    def depends_on(self, quantity: Leaf) -> bool:
        """Whether the coefficient varies with this quantity."""
        term = self.source.terms[0][0]
        rest = Term(tuple(pair for pair in term.factors if pair != (self.derivative, 1)))
        return quantity in set(rest.walk())

    def symbol(self, directions: np.ndarray, dims: Sequence[str]) -> np.ndarray:
        """What the space derivative does to a wave of unit wavenumber in each direction."""
        return multiplier(self.derivative, list(directions.T), dims)


def linearise(laws: Sequence[Law], lookup: Lookup, *, is_complex: bool) -> list[Entry]:
    """The derivative of each right-hand side by each derivative of each unknown."""
    columns = {law.variable: index for index, law in enumerate(laws)}
    parts = (False, True) if is_complex else (False,)
    entries = []
    for row, law in enumerate(laws):
        for term, coefficient in law.rhs.terms:
            source = Sum(((term, coefficient),))
            for (derivative, imaginary), slope in _slopes(term, lookup, columns, parts):
                jet = jet_of(derivative)
                column = columns[jet.field] * len(parts) + imaginary
                for part in parts:
                    value = (np.imag if part else np.real)(coefficient * slope)
                    if np.any(value):
                        index = row * len(parts) + part
                        entries.append(Entry(index, column, derivative, value, source))
    return entries


@lru_cache(maxsize=256)
def quantities(laws: tuple[Law, ...]) -> tuple[Leaf, ...]:
    """What the coefficients of the linearised laws depend on."""
    asked: dict[Leaf, np.ndarray] = {}
    linearise(laws, lambda leaf: asked.setdefault(leaf, np.array(0.7)), is_complex=False)
    return tuple(asked)


def _slopes(
    term: Term, lookup: Lookup, unknowns: Any, parts: tuple[bool, ...]
) -> Iterator[tuple[_Seed, Any]]:
    """The product and chain rules. A factor is only evaluated if some slope needs it."""
    for index, (factor, power) in enumerate(term.factors):
        inner = list(_factor_slopes(factor, lookup, unknowns, parts))
        if not inner:
            continue
        rest = _lowered(term, index)
        outer = 1.0 if rest is None else power * evaluate_sum(rest, lookup)
        for seed, slope in inner:
            yield seed, outer * slope


@lru_cache(maxsize=4096)
def _lowered(term: Term, index: int) -> Sum | None:
    """The term with one power less of a factor; None if nothing is left."""
    factor, power = term.factors[index]
    lowered = ((factor, power - 1),) if power != 1 else ()
    rest = Term((*term.factors[:index], *lowered, *term.factors[index + 1 :]))
    return Sum.of(rest) if rest.factors else None


def _factor_slopes(
    factor: Any, lookup: Lookup, unknowns: Any, parts: tuple[bool, ...]
) -> Iterator[tuple[_Seed, Any]]:
    if isinstance(factor, Coordinate):
        return
    if isinstance(factor, Jet | Fractional):
        if jet_of(factor).field in unknowns:
            yield from (((factor, part), 1j if part else 1.0) for part in parts)
        return
    body = factor.body if isinstance(factor, Group) else factor.argument
    for term, coefficient in body.terms:
        for seed, slope in _slopes(term, lookup, unknowns, parts):
            change = coefficient * slope
            if isinstance(factor, Call):
                change = _through(factor.function, evaluate_sum(body, lookup), change)
            yield seed, change


def _through(function: str, argument: Any, change: Any) -> Any:
    """How far a function's value moves when its argument moves by `change`."""
    if function in ("conj", "re", "im"):
        return evaluate_sum(Sum.of(Call(function, Sum.of(_ARGUMENT))), lambda _: np.asarray(change))
    if function == "abs":
        return np.real(np.conj(np.sign(argument)) * change)
    if function == "sign":  # z/|z| turns with the phase of z; a real one stays.
        if not np.iscomplexobj(argument):
            return 0.0
        return 1j * np.sign(argument) * np.imag(change / np.where(argument == 0, np.inf, argument))
    return evaluate_sum(_derivative(function), lambda _: np.asarray(argument)) * change


@cache
def _derivative(function: str) -> Sum:
    return partial(Sum.of(Call(function, Sum.of(_ARGUMENT))), _ARGUMENT)
