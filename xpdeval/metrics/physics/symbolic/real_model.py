"""An equation as the checks see it: real laws, with each term traced to the one that was typed."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from xpdeval._text import first_few
from xpdeval.equation.algebra import substitute
from xpdeval.equation.budget import Undecided, work_budget
from xpdeval.equation.errors import EquationError
from xpdeval.equation.leaves import has_memory, with_field
from xpdeval.equation.real_form import complex_fields, part_names, real_parts
from xpdeval.equation.terms import TIME, Fractional, Jet, Law, Leaf, Sum
from xpdeval.equation.variational import derive, net, single, steps, without_signs

_MOST_NAMED = 8
_MOST_SHOWN = 40


@dataclass(frozen=True)
class Finding:
    """`holds` is None when the question stays open; `note` is the proof, the reason or the gap."""

    holds: bool | None
    note: str


def weakest(findings: Iterable[Finding]) -> Finding:
    """The first that fails, or else the first that is open."""
    return min(findings, key=lambda finding: (False, None, True).index(finding.holds))


@dataclass(frozen=True, eq=False)
class Source:
    """One typed term, and what it adds to the right-hand side of each real field's law."""

    label: str
    adds: Mapping[str, Sum]


@dataclass(frozen=True, eq=False)
class Model:
    """`stated` on the space `dims`. `known_complex` names the data's complex fields."""

    stated: tuple[Law, ...]
    dims: tuple[str, ...]
    known_complex: frozenset[str] = frozenset()

    @cached_property
    def complex(self) -> frozenset[str]:
        return complex_fields(self.stated, self.known_complex)

    def parts(self, *fields: str) -> tuple[str, ...]:
        """The real fields that stand for these."""
        return tuple(p for f in fields for p in (part_names(f) if f in self.complex else (f,)))

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(law.variable for law in self.stated)

    @cached_property
    def unknowns(self) -> tuple[str, ...]:
        return self.parts(*self.variables)

    @cached_property
    def given(self) -> tuple[str, ...]:
        used = {jet.field for law in self.stated for jet in law.rhs.jets}
        return self.parts(*sorted(used - set(self.variables)))

    @cached_property
    def lhs(self) -> dict[str, Jet | Fractional]:
        return {p: with_field(law.lhs, p) for law in self.stated for p in self.parts(law.variable)}

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        found = []
        for law in self.stated:
            for term, value in law.rhs.terms:
                typed = single(term, value)
                label = show(typed) + (f" in {law.lhs}" if len(self.stated) > 1 else "")
                parts = real_parts(without_signs(typed), self.complex)
                found.append(
                    Source(label, dict(zip(self.parts(law.variable), parts, strict=False)))
                )
        # One law may use another's time derivative, which is then not free to take any value.
        rates = _rates(self.unknowns, found)
        return tuple(
            Source(
                s.label, {name: _on_solutions(add, self.lhs, rates) for name, add in s.adds.items()}
            )
            for s in found
        )

    @cached_property
    def rhs(self) -> dict[str, Sum]:
        return _rates(self.unknowns, self.sources)

    def on_solutions(self, expression: Sum) -> Sum:
        """The expression with each time derivative that an explicit law gives replaced by it."""
        return _on_solutions(expression, self.lhs, self.rhs)

    def is_implicit(self, expression: Sum) -> bool:
        """Whether it holds a time derivative that the laws fix, such as u_xxt beside u_t."""
        return any(_determined(jet, self.lhs) for jet in expression.jets)

    def has_given(self, expression: Sum) -> bool:
        return any(jet.field in self.given for jet in expression.jets)

    @property
    def has_memory(self) -> bool:
        return has_memory(self.stated)


def _rates(unknowns: Sequence[str], sources: Sequence[Source]) -> dict[str, Sum]:
    return {name: net(s.adds[name] for s in sources if name in s.adds) for name in unknowns}


def _determined(jet: Jet, lhs: Mapping[str, Jet | Fractional]) -> bool:
    own = lhs.get(jet.field)
    return isinstance(own, Jet) and jet.order(TIME) >= own.order(TIME)


def _on_solutions(
    expression: Sum, lhs: Mapping[str, Jet | Fractional], rhs: Mapping[str, Sum]
) -> Sum:
    def usable(jet: Jet) -> bool:
        if not _determined(jet, lhs):
            return False
        return not any(j.field == jet.field and _determined(j, lhs) for j in rhs[jet.field].jets)

    def replace(leaf: Leaf) -> Sum:
        if not (isinstance(leaf, Jet) and usable(leaf)):
            return Sum.of(leaf)
        own = lhs[leaf.field]
        assert isinstance(own, Jet)
        beyond = leaf.differentiated(TIME, -own.order(TIME))
        return derive(rhs[leaf.field], *steps(beyond, time=True))

    for _ in range(2 * len(lhs) + 2):
        if not any(usable(jet) for jet in expression.jets):
            return expression
        expression = net(substitute(single(*pair), replace) for pair in expression.terms)
    raise Undecided("the laws give their time derivatives in terms of one another")


def decide(check: Callable[[], Finding]) -> Finding:
    """Run a check within the work budget."""
    try:
        with work_budget():
            return check()
    except Undecided as reason:
        return Finding(None, str(reason))
    except (EquationError, OverflowError) as limit:
        return Finding(None, f"the algebra met a limit: {limit}")


def show(expression: Sum) -> str:
    """The sum to twelve digits, which hides the rounding of the algebra that led to it."""

    def rounded(value: float) -> float:
        return float(f"{value:.12g}")

    terms = expression.terms[:_MOST_SHOWN]
    tidy = Sum.collect((t, complex(rounded(c.real), rounded(c.imag))) for t, c in terms)
    return plain(str(tidy)) + " + ..." * (len(expression.terms) > len(terms))


def plain(text: str) -> str:
    """Without the quotes that the names of real and imaginary parts would get as fields."""
    return re.sub(r"`((?:re|im)\([^`]*\))`", r"\1", text)


def named(names: Iterable[str]) -> str:
    return first_few(dict.fromkeys(names), _MOST_NAMED)


def at_fault(images: Mapping[Source, Sum], remainder: Sum) -> list[Source]:
    """The terms whose share of a remainder nothing else cancels."""
    left = remainder.coefficients
    return [source for source, image in images.items() if any(t in left for t, _ in image.terms)]


def through(sources: Collection[Source]) -> str:
    return named(source.label for source in sources)
