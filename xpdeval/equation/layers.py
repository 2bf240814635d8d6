"""Layered media: the flux form m*(k*u_x)_x, recovered from its expansion where k has a step.

The expansion holds the step's derivative, a delta for text and k_x for a given field. No difference
can take that apart from u_xx, since u has a kink there and only the flux is continuous.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

from xpdeval.equation.calculus import differentiate, partial
from xpdeval.equation.leaves import dims_of, is_nonlocal
from xpdeval.equation.names import TIME
from xpdeval.equation.spikes import spikes, without_void_spikes
from xpdeval.equation.terms import Call, Jet, Sum, Term
from xpdeval.equation.variational import jumps, net, ordered


class NoFluxForm(ValueError):
    """The derivative of a step stands outside any flux; the message says where."""


@dataclass(frozen=True, eq=False)
class Flux(Call):
    """``(conductivity * field_dim)_dim`` as one factor. It is in no equation as stated.

    `steps` are the signs and the given fields at whose jumps the conductivity has its own.
    """

    conductivity: Sum
    field: Jet
    dim: str
    steps: tuple[Sum, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.__dict__["key"] = (2, f"({self.argument})_{self.dim}")


@dataclass(frozen=True)
class Layered:
    """A sum as `rest`, which has no derivative of a step, plus each weight times its flux."""

    rest: Sum
    fluxes: tuple[tuple[Sum, Flux], ...]

    @property
    def whole(self) -> Sum:
        return sum((weight * Sum.of(flux) for weight, flux in self.fluxes), self.rest)


@lru_cache(maxsize=256)
def layered(expression: Sum, unknowns: tuple[str, ...], stepped: frozenset[str]) -> Layered:
    """`stepped` names the given fields that jump."""

    def singular(part: Sum) -> set[Term]:
        """A given field's differences can stand for a delta, but not for one times an unknown."""
        return {
            term
            for term, _ in part.terms
            if spikes(term)
            or (
                any(jet.field in stepped and jet.space_order for jet in term.jets)
                and any(jet.field in unknowns for jet in term.jets)
            )
        }

    rest, fluxes = expression, []
    for jet in ordered(expression.jets) if singular(expression) else ():
        is_second = jet.field in unknowns and jet.space_order == 2
        for slope in _shares(partial(rest, jet)) if is_second else ():
            for weight, flux in _readings(slope, jet, stepped):
                expansion = weight * differentiate(flux.argument, flux.dim)
                less = without_void_spikes(net([rest, -expansion]))
                if singular(less) < singular(rest):
                    rest = less
                    fluxes.append((weight, flux))
                    break
    if left := singular(rest):
        raise NoFluxForm(
            f"{min(left, key=lambda term: term.key)} holds the derivative of a step, which is "
            "handled only in the flux form m*(k*u_x)_x, with steps that stand still and no "
            "derivative in k. Write it so, or smooth the step, for instance with tanh."
        )
    return Layered(rest, tuple(fluxes))


def _shares(slope: Sum) -> list[Sum]:
    """The sum, and then its terms by denominator, since each flux may have its own capacity."""
    parts: dict[Term, Sum] = {}
    for term, value in slope.terms:
        below = Term(tuple(pair for pair in term.factors if pair[1] < 0))
        parts[below] = parts.get(below, Sum()) + Sum.of(term) * value
    return list(dict.fromkeys([slope, *parts.values()]))


def _readings(slope: Sum, jet: Jet, stepped: Collection[str]) -> Iterator[tuple[Sum, Flux]]:
    """Each way to share the coefficient of a second derivative between a weight and a flux."""
    (dim, *others) = (name for name, _ in jet.orders if name != TIME)
    moving = any({TIME} < dims_of(Term.of(Call("sign", step))) for step in jumps(slope))
    derived = spikes(slope) or is_nonlocal(slope) or any(j.space_order for j in slope.jets)
    if others or moving or derived or not slope.terms:
        return
    first, *rest = (term.factors for term, _ in slope.terms)
    common = [pair for pair in first if all(pair in factors for factors in rest)]
    for count in range(len(common) + 1):
        for outside in combinations(common, count):
            inverse = Term(tuple((factor, -power) for factor, power in outside))
            conductivity = Sum.collect((term * inverse, value) for term, value in slope.terms)
            steps = [Sum.of(Call("sign", step)) for step in jumps(conductivity) if not step.jets]
            steps += [Sum.of(each) for each in ordered(conductivity.jets) if each.field in stepped]
            argument = conductivity * Sum.of(jet.differentiated(dim, -1))
            parts = conductivity, jet.differentiated(dim, -2), dim, tuple(dict.fromkeys(steps))
            yield Sum.of(Term(outside)), Flux("flux", argument, *parts)
