"""An equation as the proofs see it: real laws, with each term traced to the one that was stated.

Most checks are linear in the right-hand side: a property holds if some image of the laws vanishes.
The share that each stated term adds to that image then names the terms at fault.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from xpdeval._text import first_few
from xpdeval.equation.algebra import substitute
from xpdeval.equation.budget import Undecided, work_budget
from xpdeval.equation.constraints import constraints_of, eliminated, given_fields
from xpdeval.equation.errors import EquationError
from xpdeval.equation.leaves import has_memory, integrals_in, with_field
from xpdeval.equation.real_form import complex_fields, part_names, real_parts
from xpdeval.equation.terms import TIME, Coordinate, Fractional, Integral, Jet, Law, Leaf, Sum, Term
from xpdeval.equation.variational import derive, net, single, steps, without_signs
from xpdeval.metrics.physics.symbolic.potentials import Potentials, fields_of, potentials

# How many names, and how many terms of a sum, a note shows.
_MOST_NAMED, _MOST_SHOWN = 8, 40

#: The parts of a sum, by the stated term that each comes from. Under "" is what comes from none.
Shares = dict[str, Sum]


@dataclass(frozen=True)
class Finding:
    """`holds` is None when the question stays open; `note` is the proof, the reason or the gap."""

    holds: bool | None
    note: str


def not_for(integrals: Iterable[Integral]) -> None:
    """Leave the question open if there are any, in a proof that reasons point by point."""
    if found := named(map(str, integrals)):
        raise Undecided(f"this proof does not cover the nonlocal {found}")


def weakest(findings: Iterable[Finding]) -> Finding:
    """The first that fails, or else the first that is open."""
    return min(findings, key=lambda finding: (False, None, True).index(finding.holds))


def decide(check: Callable[[], Finding]) -> Finding:
    """Run a check within the work budget."""
    try:
        with work_budget():
            return check()
    except Undecided as reason:
        return Finding(None, str(reason))
    except (EquationError, OverflowError) as limit:
        return Finding(None, f"the algebra met a limit: {limit}")


@dataclass(frozen=True, eq=False)
class RealModel:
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
    def fields(self) -> tuple[str, ...]:
        """The variables, then the other fields, as they are named in the stated laws."""
        used = fields_of(*(law.rhs for law in self.stated), *self.constraints)
        return (*self.variables, *sorted(used - set(self.variables)))

    @cached_property
    def unknowns(self) -> tuple[str, ...]:
        return self.parts(*self.variables)

    @cached_property
    def given(self) -> tuple[str, ...]:
        return self.parts(*given_fields(self.stated))

    @property
    def constraints(self) -> tuple[Sum, ...]:
        return found.equations if (found := constraints_of(self.stated)) else ()

    @property
    def determined(self) -> tuple[str, ...]:
        return found.fields if (found := constraints_of(self.stated)) else ()

    @property
    def solved(self) -> tuple[str, ...]:
        """The determined fields that stand in a constraint, as a streamfunction does."""
        return tuple(name for name in self.determined if name in fields_of(*self.constraints))

    @property
    def solving(self) -> list[str]:
        """The labels of the constraints in which they stand."""
        return [constraint_label(z) for z in self.constraints if fields_of(z) & set(self.solved)]

    @property
    def multipliers(self) -> tuple[str, ...]:
        """Those that do not, as the pressure."""
        return tuple(name for name in self.determined if name not in self.solved)

    @property
    def screened(self) -> tuple[str, ...]:
        """The solved fields, if the constraints fix their means too, as ∇²c - c + u = 0 does."""
        divisors = eliminated(self.stated).divisors
        return self.solved if divisors and Jet("") in divisors[0].jets else ()

    @cached_property
    def potentials(self) -> Potentials:
        return potentials(self.constraints, self.variables, self.screened)

    @cached_property
    def unconstrained(self) -> RealModel:
        """With the determined fields as given ones. It has every solution of this, and more."""
        return replace(self, stated=tuple(replace(law, constraints=None) for law in self.stated))

    @cached_property
    def lhs(self) -> dict[str, Jet | Fractional]:
        return {p: with_field(law.lhs, p) for law in self.stated for p in self.parts(law.variable)}

    @cached_property
    def rhs(self) -> dict[str, Sum]:
        return {name: self.on_solutions(rhs) for name, rhs in self._stated_rhs.items()}

    @cached_property
    def _terms(self) -> dict[str, dict[str, Sum]]:
        """What each stated term adds to the right-hand side of each real law."""
        found = {}
        for law in self.stated:
            for pair in law.rhs.terms:
                label = show(single(*pair)) + f" in {law.lhs}" * (len(self.stated) > 1)
                parts = real_parts(without_signs(single(*pair)), self.complex)
                found[label] = dict(zip(self.parts(law.variable), parts, strict=False))
        return found

    @cached_property
    def _stated_rhs(self) -> dict[str, Sum]:
        return {n: net(adds[n] for adds in self._terms.values() if n in adds) for n in self.lhs}

    def shares(self, image: Callable[[str, Sum], Sum]) -> Shares:
        """`image(name, part)` of each stated term, added over the real laws that it is part of."""
        return {
            label: net(image(name, self.on_solutions(part)) for name, part in adds.items())
            for label, adds in self._terms.items()
        }

    def on_solutions(self, expression: Sum) -> Sum:
        """The expression with each time derivative that an explicit law gives replaced by it."""

        def is_given(jet: Jet) -> bool:
            return self._fixes(jet) and not any(
                j.field == jet.field and self._fixes(j) for j in self._stated_rhs[jet.field].jets
            )

        def replaced(leaf: Leaf) -> Sum:
            if isinstance(leaf, Jet) and is_given(leaf):
                beyond = leaf.differentiated(TIME, -self._time_orders[leaf.field])
                return derive(self._stated_rhs[leaf.field], *steps(beyond, time=True))
            return Sum.of(leaf)

        for _ in range(2 * len(self.lhs) + 2):
            if not any(map(is_given, expression.jets)):
                return expression
            expression = net(substitute(single(*pair), replaced) for pair in expression.terms)
        raise Undecided("the laws give their time derivatives in terms of one another")

    @cached_property
    def _time_orders(self) -> dict[str, int]:
        return {name: lhs.order(TIME) for name, lhs in self.lhs.items() if isinstance(lhs, Jet)}

    def _fixes(self, jet: Jet) -> bool:
        return jet.field in self._time_orders and jet.order(TIME) >= self._time_orders[jet.field]

    def is_implicit(self, expression: Sum | Term) -> bool:
        """Whether it holds a time derivative that the laws fix, such as u_xxt beside u_t."""
        return any(map(self._fixes, expression.jets))

    def has_given(self, expression: Sum | Term) -> bool:
        return any(jet.field in self.given for jet in expression.jets)

    @property
    def has_memory(self) -> bool:
        return has_memory(self.stated)

    @cached_property
    def integrals(self) -> list[Integral]:
        return integrals_in(*(law.rhs for law in self.stated))

    def refuted(self, guilty: list[str], note: str) -> Finding:
        """A 0 with the note, unless the values of given fields could clear all terms at fault."""
        if guilty and all(
            any(map(self.has_given, self._terms.get(g, {}).values())) for g in guilty
        ):
            return Finding(None, f"it depends on the given field in {named(guilty)}")
        return Finding(False, note)


def constraint_label(zero: Sum) -> str:
    return f"the constraint {show(zero)} = 0"


def at_fault(shares: Shares, remainder: Sum | None = None) -> list[str]:
    """The terms whose share of the total, or of the remainder, nothing else cancels."""
    left = (remainder or net(shares.values())).coefficients
    return [name for name, part in shares.items() if name and left.keys() & part.coefficients]


def where(expression: Sum, keep: Callable[[Term], object]) -> Sum:
    return Sum(tuple(pair for pair in expression.terms if keep(pair[0])))


def holds_coordinate(expression: Sum | Term, *dims: str) -> bool:
    return any(isinstance(f, Coordinate) and f.name in dims for f in expression.walk())


def show(expression: Sum) -> str:
    """The sum to twelve digits, which hides the rounding of the algebra that led to it."""
    tidy = Sum.collect((t, complex(f"{c:.12g}")) for t, c in expression.terms[:_MOST_SHOWN])
    return plain(str(tidy)) + " + ..." * (len(expression.terms) > _MOST_SHOWN)


def plain(text: str) -> str:
    """Without the quotes of real and imaginary parts as fields, or a `label_field`'s braces."""
    text = re.sub(r"\{(\w+)\}", r"\1", text)
    return re.sub(r"`((?:re|im)\([^`]*\))`", r"\1", text)


def named(names: Iterable[str]) -> str:
    return first_few(dict.fromkeys(names), _MOST_NAMED)


def through(guilty: list[str]) -> str:
    return f" through {named(guilty)}" if guilty else ""
