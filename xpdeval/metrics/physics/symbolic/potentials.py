r"""The general solution of linear constraints, which turns an identity under them into a plain one.

A field that stands bare in a constraint is solved for, as in w = -∇²ψ. Otherwise Σ C_i f_i = 0 has

.. math:: f_i = \sum_j C_j A_{ij}, \quad A_{ij} = -A_{ji}

which for a divergence is the streamfunction, or the vector potential. On a periodic domain that
gives every wave, and the means that the constraint leaves free are added.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from xpdeval.equation.algebra import substitute
from xpdeval.equation.budget import Undecided, spend
from xpdeval.equation.constraints import IDENTITY, applied, operator_on
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Coordinate, Jet, Leaf, Sum
from xpdeval.equation.variational import derive, effort, net, single, steps


@dataclass(frozen=True)
class Potentials:
    """`values` gives fields in terms of free ones. Those in `floating` have any mean besides."""

    values: Mapping[str, Sum]
    floating: tuple[str, ...]

    def at(self, mean: float | None) -> Callable[[Sum], Sum]:
        """The substitution, with this for each free mean; with None, a symbol for each."""

        @cache
        def replaced(leaf: Leaf) -> Sum:
            if isinstance(leaf, Coordinate) or (name := jet_of(leaf).field) not in self.values:
                return Sum.of(leaf)
            if not isinstance(leaf, Jet):
                inner = replaced(leaf.operand).terms
                return net(Sum.of(replace(leaf, operand=j)) * c for t, c in inner for j in t.jets)
            value = derive(self.values[name], *steps(leaf, time=True))
            if leaf.orders or name not in self.floating:
                return value
            return value + Sum.of(Coordinate(f"#{name}") if mean is None else mean)

        def image(expression: Sum) -> Sum:
            spend(sum(map(effort, expression.coefficients)))
            return net(substitute(single(*pair), replaced) for pair in expression.terms)

        return image


def fields_of(*expressions: Sum) -> set[str]:
    return {jet.field for expression in expressions for jet in expression.jets}


def potentials(
    zeros: Sequence[Sum], variables: Sequence[str], screened: Sequence[str]
) -> Potentials:
    """A constraint fixes the means too if it holds one of the `screened` fields."""
    values: dict[str, Sum] = {}
    floating: list[str] = []
    for index, zero in enumerate(zeros):
        shared = fields_of(*zeros[:index], *zeros[index + 1 :])
        operators = {name: operator_on(name, zero) for name in sorted(fields_of(zero))}
        own = [name for name in operators if name in variables]
        bare = [n for n in own if operators[n].jets == IDENTITY.jets and n not in shared]
        if bare:
            own = bare[:1]
            values[own[0]] = Sum.of(Jet(own[0])) - zero * (1 / operators[own[0]].terms[0][1])
        elif shared & operators.keys() or not all(term.jets for term in zero.coefficients):
            raise Undecided(f"no general solution of {zero} = 0 is known here")
        else:
            values |= dict.fromkeys(operators, Sum())
            for first, second in itertools.combinations(operators, 2):
                potential = Sum.of(Jet(f"A{first}{second}"))
                values[first] += applied(operators[second], potential)
                values[second] -= applied(operators[first], potential)
        floating += own if operators.keys().isdisjoint(screened) else []
    return Potentials(values, tuple(floating))
