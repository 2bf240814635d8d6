"""The dimensions of a model's constants, which give their units and their likely sizes.

Each number c in the canonical form has known dimensions: that of u_xx in the law of u has x²/t.
Since c is homogeneous in the constants θ, Σ (∂ log c / ∂ log θⱼ) [θⱼ] = [c], a linear system.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from xpdeval.equation import Call, Coordinate, Fractional, Jet, Sum, Term, parse_sum
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.names import SPIKES
from xpdeval.equation.terms import Integral, inside
from xpdeval.evaluation.fitting.model import (
    LENGTHS,
    Model,
    Values,
    generic_values,
)
from xpdeval.evaluation.fitting.records import Recording
from xpdeval.fields.units import units_of
from xpdeval.simulation.boundary import with_wall_values
from xpdeval.study.known_start import field_of

_STEP = 1e-7
_HOMOGENEOUS = ("abs", "conj", "re", "im")


@dataclass(frozen=True, eq=False)
class Dimensions:
    """At the `values`: the numbers' logarithms, their `slopes` in those of the constants, and
    their `powers` of the `bases`. `exponents` are the constants that stand in a power, and
    `inner` those that change which terms the law has."""

    values: Values
    bases: tuple[str, ...]
    logs: np.ndarray
    slopes: np.ndarray
    powers: np.ndarray
    exponents: frozenset[str]
    inner: frozenset[str]

    @classmethod
    def of(cls, model: Model, record: Recording, known: Values) -> Dimensions:
        values = {n: known.get(n) or v for n, v in generic_values(model.constants).items()}
        field = record.data.field
        reader = _Reader(("t", *field.space, *field.variables), record)
        numbers, powers = reader.numbers(model, values)
        slopes, exponents, inner = np.zeros((len(numbers), len(values))), set(), set()
        terms = _terms(model, values)
        for at, name in enumerate(values):
            moved = values | {name: values[name] * (1 + _STEP)}
            others, their_powers = reader.numbers(model, moved)
            if not np.array_equal(powers, their_powers):
                exponents.add(name)
            else:
                slopes[:, at] = np.round(np.log(others / numbers) / _STEP, 5)
            if _terms(model, moved) != terms:
                inner.add(name)
        found = np.log(numbers), slopes, powers, frozenset(exponents), frozenset(inner)
        return cls(values, reader.bases, *found)

    def sizes(self, scales: Mapping[str, float], held: Values) -> dict[str, float]:
        """Constants at which every term matters, if each of the `bases` has this scale."""
        wanted = self.powers @ np.log([scales[base] for base in self.bases]) - self.logs
        slopes = self.slopes * [name not in held for name in self.values]
        change = np.linalg.lstsq(slopes, wanted, rcond=1e-3)[0].clip(-200, 200)
        sizes = zip(self.values.items(), np.exp(change), strict=True)
        return {name: abs(value) * float(factor) for (name, value), factor in sizes}

    def units(self, record: Recording) -> dict[str, str]:
        """Empty for a constant whose dimensions are open, or need a unit that is not stated."""
        data = record.data.field.data
        stated = [units_of(data[base]) for base in self.bases]
        stated[0] = stated[0].split(" since ")[0] or str(record.data.field.time_unit or "")
        # A number in the text may have units itself, as the 21.7 of k*(u - 21.7) has.
        literal = np.abs(self.logs - self.slopes @ np.log(np.abs([*self.values.values()])))
        rows: list[int] = []
        for row in np.argsort(literal.round(3), kind="stable"):
            if np.linalg.matrix_rank(self.slopes[[*rows, row]], 1e-3) > len(rows):
                rows.append(int(row))
        inverse = np.linalg.pinv(self.slopes[rows])
        settled = np.diag(inverse @ self.slopes[rows]) > 0.999
        found = zip(self.values, inverse @ self.powers[rows], settled, strict=True)
        units = {name: _unit(stated, powers) if known else "" for name, powers, known in found}
        return units | dict.fromkeys(self.exponents, "1" if any(stated) else "")


def _unit(stated: list[str], powers: np.ndarray) -> str:
    total: dict[str, float] = {}
    for unit, power in zip(stated, powers.round(3), strict=True):
        total[unit] = total.get(unit, 0.0) + power
        if power and not unit:
            return ""
    total = {unit: power for unit, power in total.items() if power and unit != "1"}
    if list(total.values()) == [1] or not any(stated):
        return next(iter(total), "")

    def raised(unit: str, power: float) -> str:
        return (unit if unit.isalpha() else f"({unit})") + f"^{power:g}" * bool(power != 1)

    above = "*".join(raised(unit, power) for unit, power in total.items() if power > 0) or "1"
    return "/".join([above, *(raised(unit, -n) for unit, n in total.items() if n < 0)])


def _terms(model: Model, values: Values) -> list[object]:
    return [(law.lhs, *law.rhs.coefficients) for law in model.equation(values).laws]


@dataclass(frozen=True, eq=False)
class _Reader:
    bases: tuple[str, ...]
    record: Recording

    def numbers(self, model: Model, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """The size of every number in the model, and its dimensions."""
        around, grid = model.surroundings, self.record.data.grid
        laws = model.equation(values).laws
        sums = [(law.rhs, self._of_term(Term.of(law.lhs))) for law in laws]
        signals = around.signals(model.at("observe", values))
        sums += [(body, self._base(name)) for name, body in signals.items()]
        lengths = dict.fromkeys(LENGTHS, grid.axes[0].length) | model.at("start", values)
        for name, text in around.starts.items():
            rate = (len(name) - len(field_of(name)) or 1) - 1
            whole = self._base(field_of(name)) - rate * self._base("t")
            sums.append((parse_sum(text, params=lengths), whole))

        def wall(text: str, order: int) -> str:
            whole = self._base(laws[0].variable) - order * self._base(grid.names[0])
            sums.append((parse_sum(text, params=model.at("bc", values)), whole))
            return text

        with_wall_values(around.bc, wall)
        found = [pair for body, whole in sums for pair in self._walk(body, whole)]
        powers = np.reshape([powers for _, powers in found], (-1, len(self.bases)))
        return np.array([size for size, _ in found]), powers

    def _walk(self, body: Sum, whole: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
        for term, value in body.terms:
            for part in filter(None, (value.real, value.imag)):
                yield abs(part), whole - self._of_term(term)
            for factor, _ in term.factors:
                if (inner := inside(factor)) is not None:
                    step = isinstance(factor, Call) and factor.function in ("sign", *SPIKES)
                    size = self._of_sum(inner) if step else self._of_term(Term.of(factor))
                    yield from self._walk(inner, size)
                for held in factor.parts if isinstance(factor, Integral) else ():
                    yield from list(self._walk(Sum.of(held), self._of_term(held)))[1:]

    def _of_term(self, term: Term) -> np.ndarray:
        total = np.zeros(len(self.bases))
        for factor, power in term.factors:
            if isinstance(factor, Coordinate):
                total += power * self._base(factor.name)
            elif isinstance(factor, Jet | Fractional):
                total += power * self._base(jet_of(factor).field)
                orders: list[tuple[str, float]] = list(jet_of(factor).orders)
                if isinstance(factor, Fractional):
                    orders.append((factor.dim or self.bases[1], factor.order))
                total -= sum(power * order * self._base(dim) for dim, order in orders)
            elif isinstance(factor, Integral):
                across = self.record.data.grid.names if factor.function != "mean" else ()
                lengths = [*((dim, -1) for dim in across), *factor.orders]
                total += power * sum(map(self._of_term, factor.parts))
                total -= sum(power * order * self._base(dim) for dim, order in lengths)
            elif not isinstance(factor, Call) or factor.function in _HOMOGENEOUS:
                total += power * self._of_sum(inside(factor) or Sum())
            elif factor.function in SPIKES:
                total -= power * (1 + SPIKES[factor.function]) * self._of_sum(factor.argument)
        return total

    def _of_sum(self, body: Sum) -> np.ndarray:
        """Those of the term that is likeliest to have no constant in it."""
        return self._of_term(min(body.terms, key=lambda p: abs(abs(p[1]) - 1))[0])

    def _base(self, name: str) -> np.ndarray:
        return np.array([base == name for base in self.bases], float)
