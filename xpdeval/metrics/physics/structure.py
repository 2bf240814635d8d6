"""Metrics of conservation, dissipation and well-posedness, from the equation alone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from xpdeval.equation import parse_term
from xpdeval.equation.terms import TIME, Term
from xpdeval.equation.variational import single
from xpdeval.fields.units import unit_name, units_of
from xpdeval.metrics.physics.scope import (
    BOTH_SUITES,
    as_mapping,
    judged,
    model_of,
    read_density,
    real_density,
)
from xpdeval.metrics.physics.symbolic import conservation_laws as balance
from xpdeval.metrics.physics.symbolic import gradient_flows as flows
from xpdeval.metrics.physics.symbolic import maximum_principle
from xpdeval.metrics.physics.symbolic.lyapunov_functionals import dissipation
from xpdeval.metrics.physics.symbolic.mechanisms import role
from xpdeval.metrics.physics.symbolic.real_model import Finding, Model, show, weakest
from xpdeval.metrics.physics.symbolic.units import consistency, needed_names, read_unit
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.stability.posedness import posedness
from xpdeval.study.case import Case
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Missing, Result

_main = register_metric(question="Q2", better="neither", suites=BOTH_SUITES, needs=("equation",))
_further = register_metric(
    question="Q2", better="neither", suites=("physics",), per_field=False, needs=("equation",)
)
_on_request = register_metric(question="Q2", better="neither", per_field=False, needs=("equation",))


def _domain(case: Case) -> Grid | None:
    """The data's box, if the stated equation is in its units."""
    return case.data.grid if case.study.observations and case.equation == case.stated else None


@_main
def conserves_mass(case: Case) -> Result:
    r"""Whether the integral of the field is constant, but for what crosses the boundary.

    .. math:: u_t + \nabla \cdot F = 0

    1 with the flux F, or 0 with the source. The Euler operator is applied to the whole sum, so
    terms may cancel each other's sources. A system's pooled row is about the sum of its fields.
    """

    def check(model: Model) -> Finding:
        if any(law.time_order > 1 for law in case.laws) and not model.has_memory:
            return balance.second_order_mass(model, model.parts(*case.variables), _domain(case))
        if not model.complex & set(case.variables):
            return balance.conservation(model, balance.mass_density(*case.variables), _domain(case))
        findings = []
        for index in (0, 1):
            names = (
                part for name in case.variables for part in model.parts(name)[index : index + 1]
            )
            findings.append(
                balance.conservation(model, balance.mass_density(*names), _domain(case))
            )
        if all(finding.holds for finding in findings):
            return Finding(
                True, f"real part: {findings[0].note}; imaginary part: {findings[1].note}"
            )
        return weakest(findings)

    return judged(case, check, "conserves_mass")


@_main
def conserves_l2(case: Case) -> Result:
    r"""Whether the integral of the field's square is constant, but for what crosses the boundary.

    .. math:: (|u|^2)_t + \nabla \cdot F = 0

    1 with the flux, or 0 with the terms at fault, for smooth solutions: a shock may still lose
    some. A system's pooled row is about the sum of the squares.
    """

    def check(model: Model) -> Finding:
        return balance.conservation(
            model, balance.l2_density(model, *case.variables), _domain(case)
        )

    return judged(case, check, "conserves_l2")


@_main
def dissipates_l2(case: Case) -> Result:
    r"""Whether the integral of the field's square can never grow.

    .. math:: \frac{d}{dt} \int |u|^2 \le 0

    1 if that holds from every state on every periodic domain, conservation included. 0 comes with
    a state from which it grows, and the terms that make it.
    """

    def check(model: Model) -> Finding:
        return dissipation(model, balance.l2_density(model, *case.variables))

    return judged(case, check, "dissipates_l2")


@register_metric(
    question="Q2",
    also=("Q4",),
    better="higher",
    suites=BOTH_SUITES,
    per_field=False,
    needs=("equation",),
    worst=0.0,
)
def well_posed(case: Case) -> Result:
    r"""Whether the growth rate of short waves is bounded (Petrovskii's condition).

    .. math:: \sup_k \operatorname{Re} \lambda(k) < \infty

    1 or 0, with the law linearised about the states that the data visits, or about small states if
    there is no data; an answer that depends on their sign is then undefined. The limit is exact,
    so no grid hides a small term of high order, and a 1 is proved for all directions. It does not
    rule out shocks or blow-up.
    """
    study = case.study

    def check(model: Model) -> Finding:
        if study.observations is None:
            found = posedness(model.stated, model.dims)
        else:
            states = study.data.probe.runs.values
            found = posedness(
                case.equation.laws, model.dims, states, study.data.grid, study.data.field.times
            )
        return Finding(found.holds, found.note)

    return judged(case, check)


@_on_request
def conserves(case: Case, *, density: str | None = None) -> Result:
    r"""Whether the integral of a density of your own is constant.

    .. math:: \rho_t + \nabla \cdot F = 0

    1 with the flux, or 0 with the terms at fault. The density is text in the fields, their
    derivatives and the coordinates, such as ``"u_x^2/2 - u^3"``; of a complex one, the real part.
    """
    if density is None:
        raise Missing('needs a density: pass metric("conserves", density="u_x^2/2 - u^3")')
    read = read_density(density, model_of(case), "density")
    return judged(
        case, lambda model: balance.conservation(model, real_density(read, model), _domain(case))
    )


@_on_request
def dissipates(case: Case, *, energy: str | None = None) -> Result:
    r"""Whether the integral of an energy density of your own can never grow.

    .. math:: \frac{d}{dt} \int e \le 0

    1 with the rate written as minus a sum of squares, or 0 with a state from which it grows.
    """
    if energy is None:
        raise Missing('needs an energy: pass metric("dissipates", energy="u_x^2/2 + u^4/4")')
    read = read_density(energy, model_of(case), "energy")
    return judged(case, lambda model: dissipation(model, real_density(read, model)))


@_further
def gradient_flow(case: Case) -> Result:
    r"""Whether the law is steepest descent of an energy, in L2.

    .. math:: u_t = -\delta E / \delta u

    1 with the energy's density, or 0, by Helmholtz's condition. Each field of a system may have a
    constant mobility of its own. Cahn-Hilliard descends in another metric, and scores 0.
    """
    return judged(case, flows.gradient_flow)


@_further
def wasserstein_flow(case: Case) -> Result:
    r"""Whether the law is steepest descent of an energy, in the Wasserstein distance.

    .. math:: u_t = \nabla \cdot (u \nabla \, \delta E / \delta u)

    1 with the energy's density for u > 0, or 0. Diffusion, Fokker-Planck, porous-medium and
    thin-film forms are recognised in any dims, and any local energy in one.
    """
    return judged(case, flows.wasserstein_flow)


@_further
def positivity(case: Case) -> Result:
    r"""Whether fields that start at or above zero stay there.

    .. math:: u = 0,\ \nabla u = 0,\ \nabla^2 u \succeq 0 \implies u_t \ge 0

    1 by the maximum principle, which covers well-posed laws up to second order; 0 with the terms
    that can push a minimum through zero.
    """
    return judged(case, maximum_principle.positivity, "positivity")


@_further
def dimensions(
    case: Case,
    *,
    units: Mapping[str, Any] | None = None,
    coefficients: Mapping[str, Any] | None = None,
) -> Result:
    r"""Whether every term has the dimension of the time derivative.

    .. math:: D = \sum_{\text{terms}} \log([\text{term}] / [u_t]) = 0

    Equation 38 of the paper, as a property: 1 if every ratio is a pure number, else 0. The units of
    fields and coordinates come from `units`, as in ``{"u": "m/s", "x": "m", "t": "s"}``, or else
    from the data's `units` attributes. `coefficients` gives those of some coefficients by term, as
    in ``{"u_xx": "m^2/s"}``; in a system ``"v: u_xx"`` picks the law. The rest are inferred: with
    none given the value is 1 and the information is in the note.
    """
    model = model_of(case)
    known = _attribute_units(case) | dict(as_mapping(units, "units", '{"u": "m/s", "x": "m"}'))
    for dim in model.dims[1:]:
        if model.dims[0] in known:
            known.setdefault(dim, known[model.dims[0]])
    names = needed_names(model)
    if lacking := [name for name in names if name not in known]:
        raise Missing(
            f"needs the units of {', '.join(lacking)}: set their `units` attributes, or pass "
            'metric("dimensions", units={...})'
        )
    read = {name: read_unit(known[name], name) for name in names}
    stated: dict[tuple[str, Term], Any] = {}
    fields = [name for name in names if name not in (TIME, *model.dims)]
    for key, unit in as_mapping(coefficients, "coefficients", '{"u_xx": "m^2/s"}').items():
        variable, _, text = (part.strip() for part in str(key).rpartition(":"))
        if variable and variable not in model.variables:
            raise ValueError(
                f"{key!r} names no law: there are laws for {', '.join(model.variables)}."
            )
        term = parse_term(text, fields, model.dims)
        for name in [variable] if variable else model.variables:
            stated[name, term] = read_unit(unit, f"the coefficient of {text}")
    return judged(case, lambda model: consistency(model, read, stated))


def _attribute_units(case: Case) -> dict[str, Any]:
    if case.study.observations is None:
        return {}
    field = case.data.field
    found = {name: units_of(field.data[name]) for name in (*field.variables, TIME, *field.space)}
    if field.clock is not None:
        found[TIME] = unit_name(field.clock.unit)
    return {name: unit for name, unit in found.items() if unit or "units" in field.data[name].attrs}


@register_metric(
    question="Q2", also=("Q3",), better="neither", suites=("physics",), needs=("equation",)
)
def mechanisms(case: Case) -> Iterator[Result]:
    r"""What each term does: diffusion, dispersion, convection, reaction, forcing and so on.

    .. math:: c \, \partial_x^n u \implies \lambda(k) = c \, (i k)^n

    A row per term, with the value 1 and the mechanism in the note. Each term is read alone: the
    pieces of an expanded flux are not put back together.
    """
    if len(case.variables) > 1:
        return
    (law,) = case.laws
    for term, value in law.rhs.terms:
        note = f"{role(law, term, value, model_of(case).variables)} ({show(single(term, value))})"
        yield Result(1.0, 0.0, math.nan, note=note, tags={"term": term})
    if not law.rhs.terms:
        yield Result(0.0, 0.0, math.nan, note="no term: nothing changes")
