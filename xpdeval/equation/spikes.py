"""Dirac's delta and its derivatives, which differentiating a step in the coordinates leaves."""

from __future__ import annotations

from xpdeval.equation.names import SPIKES
from xpdeval.equation.terms import Call, Coordinate, Sum, Term
from xpdeval.equation.variational import net, single


def spikes(expression: Sum | Term) -> list[Call]:
    return [f for f in expression.walk() if isinstance(f, Call) and f.function in SPIKES]


def between_spikes(expression: Sum) -> Sum:
    """The sum everywhere but at its steps."""
    return Sum(tuple(pair for pair in expression.terms if not spikes(pair[0])))


def without_void_spikes(expression: Sum) -> Sum:
    """Less each delta whose weight is zero where it stands, as in (x*sign(x))_x."""
    for spike in dict.fromkeys(spikes(expression)):
        own = [pair for pair in expression.terms if (spike, 1) in pair[0].factors]
        if not SPIKES[spike.function] and not net(_at(spike, t) * c for t, c in own).terms:
            expression -= Sum(tuple(own))
    return expression


def _at(spike: Call, term: Term) -> Sum:
    """The term with those factors worked out whose values at the spike are plain to see."""
    powers, line = dict(term.factors), spike.argument.coefficients
    if powers.get(Call("abs", spike.argument), 0) > 0:
        return Sum()
    offset = line.pop(Term(), 0.0)
    along = single(next(iter(line))).lone_factor
    if len(line) > 1 or not isinstance(along, Coordinate) or powers.get(along, 0) <= 0:
        return single(term)
    root = (-offset / line[Term.of(along)]) ** powers.pop(along)
    return Sum.of(Term.from_powers(powers)) * root
