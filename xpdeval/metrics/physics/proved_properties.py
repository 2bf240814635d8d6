"""Metrics that are 1 with a proof: symmetries, conservation laws, dissipation, well-posedness."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import zip_longest

from xpdeval.equation import Equation, parse_sum
from xpdeval.equation.real_form import real_parts
from xpdeval.equation.terms import TIME, Coordinate, Sum, Term
from xpdeval.equation.variational import single
from xpdeval.fields.units import unit_name, units_of
from xpdeval.metrics.physics.observed_integrals import demanded
from xpdeval.metrics.physics.run_constants import with_constants
from xpdeval.metrics.physics.symbolic import (
    dimensional_analysis,
    gradient_flows,
    maximum_principle,
    symmetries,
)
from xpdeval.metrics.physics.symbolic.conservation_laws import (
    power_sum,
    second_order_mass,
)
from xpdeval.metrics.physics.symbolic.constrained_integrals import conservation, dissipation
from xpdeval.metrics.physics.symbolic.mechanisms import mechanism
from xpdeval.metrics.physics.symbolic.prolongation import read_transformation
from xpdeval.metrics.physics.symbolic.real_model import (
    Finding,
    RealModel,
    decide,
    plain,
    show,
    weakest,
)
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.origin import radii
from xpdeval.numerics.stability.posedness import posedness
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Missing, Result

_metric = partial(register_metric, question="Q2", better="neither", needs=("equation",))
_default_by_field = _metric(suites=("default", "physics"))
_default = _metric(suites=("default", "physics"), per_field=False)
_further = _metric(suites=("physics",), per_field=False)
_on_request = _metric(per_field=False)


def complex_data(case: Case) -> frozenset[str]:
    """The names of the data's complex fields."""
    arrays = case.data.field.data.items() if case.study.observations else ()
    return frozenset(str(name) for name, array in arrays if array.dtype.kind == "c")


@memoized
def model_of(case: Case, equation: Equation | None = None) -> RealModel:
    """The equation as it was stated, unless another form of it is passed, on the data's dims."""
    equation = equation or case.stated
    dims = case.data.field.space if case.study.observations else tuple(equation.dims) or ("x",)
    return RealModel(equation.laws, dims, complex_data(case))


def read_density(text: str, model: RealModel, option: str) -> Sum:
    if not isinstance(text, str):
        raise ValueError(f'{option}= takes text, such as "u_x^2/2 - u^3", not {text!r}.')
    return parse_sum(text, fields=model.fields, dims=model.dims)


Check = Callable[[RealModel], Finding]


def _found(case: Case, check: Check, observed: str, kept: Collection[str]) -> Finding:
    """What does not hold for every given field may hold for those that are constants."""
    finding = decide(lambda: check(model_of(case)))
    if finding.holds or case.study.observations is None:
        return finding
    # A balance holds instant by instant, where a symmetry may mix time with space.
    forms = with_constants(case.stated, case.data, kept, steady=not observed)
    each = {at: decide(partial(check, model_of(case, form))) for at, form in forms.items()}
    return weakest([Finding(f.holds, f"{f.note}; at {at}") for at, f in each.items()] or [finding])


def _cartesian(check: Check) -> Check:
    """For a proof that knows no geometry, and would blame a radial law for its own."""

    def checked(model: RealModel) -> Finding:
        if radial := radii(model.stated):
            return Finding(None, f"{min(radial)} is a radius, and this proof takes Cartesian axes")
        return check(model)

    return checked


def _in_volume(case: Case, density: Sum) -> Sum:
    """Times the volume element of each radius."""
    powers = radii(case.stated.laws).items()
    return density * Sum.of(Term.from_powers({Coordinate(dim): m for dim, m in powers}))


def _judged(case: Case, check: Check, observed: str = "", kept: Collection[str] = ()) -> Result:
    """The row for a check. `observed` names the property of the data that bears on it, and `kept`
    the given fields that must not be replaced by their values."""
    finding, volume = _found(case, check, observed, kept), _in_volume(case, Sum.of(1.0))
    expected, note = None, plain(finding.note)
    if volume.constant is None and observed:
        # The data's own integrals have no such weight.
        note += f"; with the volume element {volume}" * observed.startswith("conserves")
        observed = ""
    from_data = observed and case.study.observations and case.study.truth is None
    if from_data and (demand := demanded(case.data, case.variables).get(observed)):
        expected = float(bool(demand.holds))
        if finding.holds not in (None, demand.holds):
            note += f"; but in the data {demand.note}"
    if finding.holds is None:
        return Result(math.nan, math.nan, expected, "undefined", note)
    return Result(float(finding.holds), 0.0, expected, note=note)


def _mirrored(case: Case, dim: str | None, *, fields: bool) -> Result:
    dims = model_of(case).dims
    if dim not in (None, *dims):
        raise ValueError(f"dim={dim!r} is not one of the space dims: {', '.join(dims)}.")
    return _judged(case, partial(symmetries.flip, dims=[dim or dims[0]], fields=fields))


def _domain(case: Case) -> Grid | None:
    """The data's box, if the stated equation is in its units."""
    return case.data.grid if case.study.observations and case.equation == case.stated else None


@_default
def space_translation(case: Case) -> Result:
    r"""Whether the law is the same everywhere.

    .. math:: u(x, t) \mapsto u(x - a, t)

    1 if every shift maps solutions to solutions; 0, naming the terms that hold a coordinate. A
    given field is shifted along, and a radius is not. Section 4.4 of the paper.
    """
    radial = radii(case.stated.laws)
    straight = [dim for dim in model_of(case).dims if dim not in radial]
    check: Check = partial(symmetries.translation, dims=straight)
    return _judged(case, check if straight else _cartesian(check))


@_default
def time_translation(case: Case) -> Result:
    r"""Whether the law is the same at all times.

    .. math:: u(x, t) \mapsto u(x, t - a)

    1 or 0. The memory of a fractional time derivative starts at the shifted start.
    """
    return _judged(case, lambda model: symmetries.translation(model, [TIME]))


@_default
def reflection(case: Case, *, dim: str | None = None) -> Result:
    r"""Whether the law is the same in a mirror.

    .. math:: u(x, t) \mapsto u(-x, t)

    1 or 0, for the first space dim unless `dim` names another. No field changes sign, so a
    velocity fails; in a system the note then says which fields would have to.
    """
    return _mirrored(case, dim, fields=False)


@_default
def odd_reflection(case: Case, *, dim: str | None = None) -> Result:
    r"""Whether the law is the same in a mirror that also reverses the field, as for a velocity.

    .. math:: u(x, t) \mapsto -u(-x, t)

    1 or 0, for the first space dim unless `dim` names another. All fields change sign.
    """
    return _mirrored(case, dim, fields=True)


@_default
def sign_flip(case: Case) -> Result:
    r"""Whether the law treats crests and troughs alike.

    .. math:: u \mapsto -u

    1 or 0. All fields change sign together.
    """
    return _judged(case, lambda model: symmetries.flip(model, (), fields=True))


@_default
def galilean(case: Case) -> Result:
    r"""Whether raising the field is the same as watching from a moving frame.

    .. math:: u(x, t) \mapsto u(x - s c t, t) + c

    1 with the speed s in the note, which must not be zero; else 0. In a system any fields may be
    the ones raised, and a complex field may turn its phase, as in Schrödinger's equation. With a
    velocity vector, every direction must hold; otherwise one is enough.
    """
    return _judged(case, _cartesian(symmetries.galilean))


@_default
def rotation(case: Case) -> Result:
    r"""Whether the law has no preferred direction.

    .. math:: u(\mathbf x, t) \mapsto u(R^{-1} \mathbf x, t)

    1 or 0 for every angle; undefined in one dim. Fields that must turn as a vector are found, and
    named in the note.
    """
    return _judged(case, _cartesian(symmetries.rotation))


@_further
def scaling(case: Case) -> Result:
    r"""Whether the law has no length or time of its own.

    .. math:: x \to \lambda^a x, \quad t \to \lambda^b t, \quad u \to \lambda^c u

    1 with the exponents, or 0. Scaling only the fields, as any linear law allows, does not count.
    """
    return _judged(case, dimensional_analysis.scaling)


@_further
def time_reversal(case: Case) -> Result:
    r"""Whether a film of a solution, run backward, shows a solution.

    .. math:: u(x, t) \mapsto u(\pm x, -t)

    1 or 0. A complex field may be conjugated, and in a system some fields, not all, may change
    sign as velocities do.
    """
    return _judged(case, symmetries.reversal)


@_on_request
def symmetry(case: Case, *, transformation: str | Mapping[str, str] | None = None) -> Result:
    r"""Whether a transformation of your own maps solutions to solutions.

    .. math:: (t, x, u) \mapsto (T(t, x), X(t, x), U(t, x, u))

    1 or 0. Give the new values in terms of the old, as in ``"x -> 2*x, t -> 4*t, u -> u/2"``.
    The new coordinates must be linear in the old ones; the new fields may be any expressions.
    """
    if transformation is None:
        raise Missing('needs one: pass metric("symmetry", transformation="x -> -x, u -> -u")')
    read = read_transformation(transformation, model_of(case))
    return _judged(case, lambda m: symmetries.invariance(m, read), kept=case.stated.given)


@_default_by_field
def conserves_mass(case: Case) -> Result:
    r"""Whether the integral of the field is constant, but for what crosses the boundary.

    .. math:: u_t + \nabla \cdot F = 0

    1 with the flux F, or 0 with the source. The Euler operator is applied to the whole sum, so
    terms may cancel each other's sources. A system's pooled row is about the sum of its fields.
    Along a radius the integral has the weight r^m.
    """

    def check(model: RealModel) -> Finding:
        if any(law.time_order > 1 for law in case.laws) and not model.has_memory:
            fields, grid = model.parts(*case.variables), _domain(case)
            return _cartesian(partial(second_order_mass, fields=fields, grid=grid))(model)
        parts = zip_longest(*map(model.parts, case.variables))
        densities = (_in_volume(case, power_sum(filter(None, p))) for p in parts)
        found = [conservation(model, density, _domain(case)) for density in densities]
        if len(found) == 2 and all(finding.holds for finding in found):
            return Finding(True, f"real part: {found[0].note}; imaginary part: {found[1].note}")
        return weakest(found)

    return _judged(case, check, "conserves_mass")


@_default_by_field
def conserves_l2(case: Case) -> Result:
    r"""Whether the integral of the field's square is constant, but for what crosses the boundary.

    .. math:: (|u|^2)_t + \nabla \cdot F = 0

    1 with the flux, or 0 with the terms at fault, for smooth solutions: a shock may still lose
    some. A system's pooled row is about the sum of the squares.
    """
    density = _in_volume(case, power_sum(model_of(case).parts(*case.variables), 2))
    return _judged(case, partial(conservation, density=density, grid=_domain(case)), "conserves_l2")


@_default_by_field
def dissipates_l2(case: Case) -> Result:
    r"""Whether the integral of the field's square can never grow.

    .. math:: \frac{d}{dt} \int |u|^2 \le 0

    1 if that holds from every state on every periodic domain, conservation included. 0 comes with
    a state from which it grows, and the terms that make it.
    """
    density = power_sum(model_of(case).parts(*case.variables), 2)
    return _judged(case, _cartesian(partial(dissipation, density=density)), "dissipates_l2")


@_metric(also=("Q4",), better="higher", suites=("default", "physics"), per_field=False, worst=0.0)
def well_posed(case: Case) -> Result:
    r"""Whether the growth rate of short waves is bounded (Petrovskii's condition).

    .. math:: \sup_k \operatorname{Re} \lambda(k) < \infty

    1 or 0, with the law linearised about the states that the data visits, or about small states if
    there is no data; an answer that depends on their sign is then undefined. The limit is exact,
    so no grid hides a small term of high order, and a 1 is proved for all directions. It does not
    rule out shocks or blow-up.
    """

    def check(model: RealModel) -> Finding:
        data = case.study.observations
        # Values whose scale is still to be fitted, such as grey levels, are not the law's states.
        if data is None or data.fitted.issuperset(case.equation.variables):
            found = posedness(model.stated, model.dims)
        else:
            states = data.probe.runs.values
            found = posedness(case.equation.laws, model.dims, states, data.grid, data.field.times)
        return Finding(found.holds, found.note)

    return _judged(case, check, kept=case.stated.given)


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
    real = real_parts(read, model_of(case).complex)[0]
    check = partial(conservation, density=real, grid=_domain(case))
    return _judged(case, check, kept={jet.field for jet in read.jets})


@_on_request
def dissipates(case: Case, *, energy: str | None = None) -> Result:
    r"""Whether the integral of an energy density of your own can never grow.

    .. math:: \frac{d}{dt} \int e \le 0

    1 with the rate written as minus a sum of squares, or 0 with a state from which it grows.
    """
    if energy is None:
        raise Missing('needs an energy: pass metric("dissipates", energy="u_x^2/2 + u^4/4")')
    read = read_density(energy, model_of(case), "energy")
    check = partial(dissipation, density=real_parts(read, model_of(case).complex)[0])
    return _judged(case, _cartesian(check), kept={jet.field for jet in read.jets})


@_further
def gradient_flow(case: Case) -> Result:
    r"""Whether the law is steepest descent of an energy, in L2.

    .. math:: u_t = -\delta E / \delta u

    1 with the energy's density, or 0, by Helmholtz's condition. Each field of a system may have a
    constant mobility of its own. Cahn-Hilliard descends in another metric, and scores 0.
    """
    return _judged(case, _cartesian(gradient_flows.gradient_flow))


@_further
def wasserstein_flow(case: Case) -> Result:
    r"""Whether the law is steepest descent of an energy, in the Wasserstein distance.

    .. math:: u_t = \nabla \cdot (u \nabla \, \delta E / \delta u)

    1 with the energy's density for u > 0, or 0. Diffusion, Fokker-Planck, porous-medium and
    thin-film forms are recognised in any dims, and any local energy in one.
    """
    return _judged(case, _cartesian(gradient_flows.wasserstein_flow))


@_further
def positivity(case: Case) -> Result:
    r"""Whether fields that start at or above zero stay there.

    .. math:: u = 0,\ \nabla u = 0,\ \nabla^2 u \succeq 0 \implies u_t \ge 0

    1 by the maximum principle, which covers well-posed laws up to second order; 0 with the terms
    that can push a minimum through zero.
    """
    return _judged(case, maximum_principle.positivity, "positivity")


@_further
def dimensions(
    case: Case,
    *,
    units: Mapping[str, object] | None = None,
    coefficients: Mapping[str, object] | None = None,
) -> Result:
    r"""Whether every term has the dimension of the time derivative.

    .. math:: D = \sum_{\text{terms}} \log([\text{term}] / [u_t]) = 0

    Equation 38 of the paper, as a property: 1 if every ratio is a pure number, else 0. The units of
    fields and coordinates come from `units`, as in ``{"u": "m/s", "x": "m", "t": "s"}``, or else
    from the data's `units` attributes. `coefficients` gives those of some coefficients by term, as
    in ``{"u_xx": "m^2/s"}``; in a system ``"v: u_xx"`` picks the law. The rest are inferred: with
    none given the value is 1 and the information is in the note.
    """
    model, known = model_of(case), {}
    for option, given, key in (("units", units, "u"), ("coefficients", coefficients, "u_x")):
        if not isinstance(given, Mapping | None):
            raise ValueError(f'{option}= takes a dict, such as {{"{key}": "m/s"}}, not {given!r}.')
    names = (TIME, *model.dims, *model.fields)
    if case.study.observations is not None:
        field = case.data.field
        known = {n: units_of(field.data[n]) for n in (*field.variables, TIME, *field.space)}
        known |= {TIME: unit_name(field.clock.unit)} if field.clock is not None else {}
        known = {n: unit for n, unit in known.items() if unit or "units" in field.data[n].attrs}
    found = {**known, **(units or {})}
    if model.dims[0] in found:
        found = dict.fromkeys(model.dims, found[model.dims[0]]) | found
    if lacking := [name for name in names if name not in (*found, *model.determined)]:
        raise Missing(
            f"needs the units of {', '.join(lacking)}: set their `units` attributes, or pass "
            'metric("dimensions", units={...})'
        )
    read = {
        name: dimensional_analysis.read_unit(found[name], name) for name in names if name in found
    }
    stated = dimensional_analysis.read_coefficients(coefficients or {}, model)
    check = partial(dimensional_analysis.consistency, units=read, stated=stated)
    return _judged(case, check, kept=case.stated.given)


@_metric(also=("Q3",), suites=("physics",))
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
        note = f"{mechanism(law, term, value, case.stated.variables)} ({show(single(term, value))})"
        yield Result(1.0, 0.0, math.nan, note=note, tags={"term": term})
    if not law.rhs.terms:
        yield Result(0.0, 0.0, math.nan, note="no term: nothing changes")
