"""Constrained laws as residuals can test them, with no field that was not measured.

Testing u_t = F - p_x and v_t = G - p_y against the divergence-free (φ_y, -φ_x) is testing their
curl against φ. The pressure drops out, and no boundary condition is needed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from xpdeval.equation import Equation
from xpdeval.equation.algebra import total
from xpdeval.equation.constraints import Projection, applied, eliminated, in_flux_form
from xpdeval.equation.terms import Inverse, Jet, Law, Sum
from xpdeval.numerics.weak.by_parts import held_derivative
from xpdeval.solvers.spectral.splitting import integrated
from xpdeval.study.caveats import Code
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.residuals.layers import with_fluxes
from xpdeval.study.result import Missing, Undefined


@dataclass(frozen=True, kw_only=True)
class Balance(Law):
    """Two laws combined. `rate` is the same combination of their left-hand sides."""

    rate: Sum

    @property
    def response(self) -> Sum:
        return self.rate


def term_by_term(equation: Equation) -> None:
    """For whatever weighs each stated term against the data."""
    if equation.constraints:
        raise Undefined(
            "the terms of a law with constraints are not weighed one by one: fit finds their "
            "coefficients, and compares laws with and without a term"
        )


@memoized
def tested_laws(data: Observations, equation: Equation, form: str) -> tuple[Law, ...]:
    """One for each field, in the "weak" or the "strong" form."""
    if not equation.constraints:
        return with_fluxes(data, equation.laws)
    free, measured = eliminated(equation.laws), set(data.field.variables) - set(data.unobserved)
    if not free.projection and measured.issuperset(equation.determined):
        return tuple(replace(law, constraints=None) for law in equation.laws)
    solved = any(isinstance(factor, Inverse) for law in free.laws for factor in law.rhs.walk())
    if solved and not data.is_periodic_box(equation):
        raise Missing(
            f"{', '.join(equation.determined)} follows from the data only on a whole periodic box: "
            "measure it, or state the law for the velocity",
            Code.NEEDS_PERIODIC_BOX,
        )
    if free.projection is None:
        return free.laws
    if len(free.projection.columns) > 1:
        raise Undefined("residuals eliminate one multiplier, and this equation has several")
    return tuple(_balance(law, free.laws, free.projection, form) for law in free.laws)


def _balance(law: Law, laws: tuple[Law, ...], projection: Projection, form: str) -> Law:
    """With the next law that the multiplier enters: three give the three parts of a curl."""
    gradient = dict(projection.columns[0])
    coupled = [other for other in laws if gradient[other.variable].terms]
    if law not in coupled:
        return law
    other = coupled[(coupled.index(law) + 1) % len(coupled)]
    pairs = (gradient[other.variable], law), (-gradient[law.variable], other)
    derivative = _held if form == "weak" else applied
    rhs = total(derivative(operator, in_flux_form(own.rhs, projection)) for operator, own in pairs)
    rate = total(applied(operator, own.response) for operator, own in pairs)
    return Balance(law.variable, law.lhs, rhs, rate=rate)


def _held(operator: Sum, expression: Sum) -> Sum:
    """The operator on the expression, with products left whole for the test functions."""
    return total(
        held_derivative(jet.orders, term) * (weight * value)
        for outer, flux in integrated(expression, Jet("")).items()
        for whole, weight in applied(operator, Sum.of(outer)).terms
        for jet in whole.jets
        for term, value in flux.terms
    )
