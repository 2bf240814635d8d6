"""A system split as u' = Lu + N(u, t), with N in the form that takes the fewest transforms."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from xpdeval.equation.calculus import differentiate
from xpdeval.equation.leaves import integrals_in, jet_of
from xpdeval.equation.terms import TIME, Coordinate, Integral, Jet, Number, Sum, Term
from xpdeval.equation.variational import peeled, single, steps
from xpdeval.numerics.system import System
from xpdeval.solvers.derivatives import Operator, operators_in, order_of

# No grid dealiases exp(u), and a resolved spectrum leaves little to alias at a high power.
_DEGREE_OF_FUNCTIONS = 3
_HIGHEST_DEGREE = 8
_MOST_TERMS_TO_INTEGRATE = 200


class LinearEntry(NamedTuple):
    """`coefficient` times `operator`, in the rate of the variable numbered `target`."""

    target: int
    coefficient: Number
    operator: Operator


@dataclass(frozen=True)
class NonlinearFlux:
    """A pointwise expression, of which the `entries` take derivatives."""

    expression: Sum
    entries: tuple[LinearEntry, ...]


@dataclass(frozen=True)
class Splitting:
    """`nonlinear` is what `linear` leaves of each rate, and `fluxes` add up to the same."""

    system: System
    linear: tuple[LinearEntry, ...]
    nonlinear: tuple[Sum, ...]
    fluxes: tuple[NonlinearFlux, ...]
    degree: int
    coordinates: frozenset[str]

    @property
    def driven(self) -> bool:
        return TIME in self.coordinates or bool(self.system.given)

    @property
    def homogeneous(self) -> bool:
        """Whether fine scales can come only from the solution itself."""
        return not (self.coordinates - {TIME} or self.system.given)

    @cached_property
    def integrals(self) -> list[Integral]:
        return integrals_in(*self.nonlinear)

    @cached_property
    def dispersion(self) -> int:
        """The order of the highest derivative in N, if it is dispersive; otherwise 0."""
        order = max(map(order_of, operators_in(*self.nonlinear)), default=0)
        return int(order) if order > 1 and order % 2 == 1 else 0

    @cached_property
    def cost(self) -> float:
        """That of an evaluation, beside one of u*u_x."""
        return max(1.0, _transforms_needed(self.fluxes) / 2)

    @cached_property
    def shocks_in_slopes(self) -> bool:
        """Whether a kink is a shock, as under u_t = u_x^2: Fourier modes miss its dissipation."""
        if any(order_of(operator) > 1 for operator in operators_in(*self.system.rates)):
            return False
        return any(self._bends_slopes(term) for rate in self.nonlinear for term, _ in rate.terms)

    @cached_property
    def steepens(self) -> bool:
        """Whether one field's speed depends on its value, and nothing holds off the shock."""
        orders = {order_of(op) for op in operators_in(*self.system.rates, *self.system.masses)}
        if (
            len(self.nonlinear) > 1
            or self.system.given
            or orders != {0, 1}
            or self.shocks_in_slopes
        ):
            return False
        return any(
            {j.space_order for j in term.jets} == {0, 1} for term, _ in self.nonlinear[0].terms
        )

    def _bends_slopes(self, term: Term) -> bool:
        slopes = {
            jet for jet in term.jets if jet.space_order and jet.field in self.system.variables
        }
        return bool(slopes) and not (len(slopes) == 1 and (*slopes, 1) in term.factors)


@lru_cache(maxsize=256)
def split(system: System) -> Splitting:
    linear, nonlinear = [], []
    for target, rate in enumerate(system.rates):
        others = []
        for term, coefficient in rate.terms:
            factor = Sum.of(term).lone_factor
            if isinstance(factor, Operator) and field_of(factor) in system.variables:
                linear.append(LinearEntry(target, coefficient, factor))
            else:
                others.append((term, coefficient))
        nonlinear.append(Sum.collect(others))
    forms = [_fluxes(nonlinear, by_parts=False)]
    if sum(len(rate.terms) for rate in nonlinear) <= _MOST_TERMS_TO_INTEGRATE:
        forms.append(_fluxes(nonlinear, by_parts=True))
    return Splitting(
        system=system,
        linear=tuple(linear),
        nonlinear=tuple(nonlinear),
        fluxes=min(reversed(forms), key=_transforms_needed),
        degree=max((_degree(term) for rate in nonlinear for term, _ in rate.terms), default=0),
        coordinates=frozenset(
            f.name for s in nonlinear for f in s.walk() if isinstance(f, Coordinate)
        ),
    )


def field_of(operator: Operator) -> str:
    return jet_of(operator).field


def _degree(term: Term) -> int:
    varying = any(isinstance(f, Coordinate) and f.name != TIME for f in term.walk())
    degree = _DEGREE_OF_FUNCTIONS if term.degree is None else term.degree + varying
    degree = max([degree, *(_degree(factor.integrand) for factor in integrals_in(term))])
    return min(degree, _HIGHEST_DEGREE)


def _transforms_needed(fluxes: tuple[NonlinearFlux, ...]) -> int:
    return len(fluxes) + len(operators_in(*(flux.expression for flux in fluxes)))


def _fluxes(nonlinear: list[Sum], *, by_parts: bool) -> tuple[NonlinearFlux, ...]:
    """Expressions that differ only by a factor share one transform."""
    entries: dict[Sum, list[LinearEntry]] = {}
    for target, rate in enumerate(nonlinear):
        parts = integrated(rate, Jet("")) if by_parts else {Jet(""): rate}
        for derivative, part in parts.items():
            if part.terms:
                lead = part.terms[0][1]
                shape = Sum.collect((term, value / lead) for term, value in part.terms)
                entries.setdefault(shape, []).append(LinearEntry(target, lead, derivative))
    return tuple(NonlinearFlux(shape, tuple(found)) for shape, found in entries.items())


def integrated(expression: Sum, outer: Jet) -> dict[Jet, Sum]:
    """The expression as derivatives of simpler ones: u*u_x is the x derivative of u^2/2."""
    inner: dict[str, Sum] = {}
    for _ in range(_MOST_TERMS_TO_INTEGRATE):
        steps = (_antiderivative(*pair) for pair in reversed(expression.terms))
        if (step := next(filter(None, steps), None)) is None:
            break
        dim, antiderivative = step
        inner[dim] = inner.get(dim, Sum()) + antiderivative
        expression = expression - differentiate(antiderivative, dim)
    parts = {outer: expression}
    for dim, antiderivative in inner.items():
        for derivative, part in integrated(antiderivative, outer.differentiated(dim)).items():
            parts[derivative] = parts.get(derivative, Sum()) + part
    return parts


def _antiderivative(term: Term, coefficient: Number) -> tuple[str, Sum] | None:
    """A product whose derivative is the term, up to terms of a lower order."""
    if not term.degree or not all(isinstance(factor, Jet) for factor, _ in term.factors):
        return None
    top = max(term.jets, key=lambda jet: jet.key)
    for dim in steps(top):
        pieces = peeled(term, top, dim)
        if pieces and all(jet.differentiated(dim).key < top.key for jet in pieces[0].jets):
            return dim, single(pieces[0], coefficient) * pieces[1]
    return None
