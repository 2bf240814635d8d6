"""Dimensional analysis: the units of each coefficient, and scaling symmetry.

Both rest on a term's weight, the power of each coordinate and field that it goes with: u*u_x has
the weight u² x⁻¹. The exponents of a scaling are the null space of the differences of weights.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import TYPE_CHECKING

from xpdeval.equation import parse_term
from xpdeval.equation.flux import relations
from xpdeval.equation.leaves import jet_of
from xpdeval.equation.names import SPIKES
from xpdeval.equation.terms import (
    TIME,
    Call,
    Coordinate,
    Factor,
    Fractional,
    Integral,
    Jet,
    Sum,
    Term,
    inside,
)
from xpdeval.equation.variational import CANCELS, single
from xpdeval.fields.errors import FieldError
from xpdeval.fields.units import difference, duration, quantity, registry
from xpdeval.metrics.physics.symbolic.real_model import (
    Finding,
    RealModel,
    constraint_label,
    named,
    not_for,
    show,
)

if TYPE_CHECKING:
    from pint import Quantity

Weight = Mapping[str, float]
_Place = tuple[str, Term]
_HOMOGENEOUS = ("abs", "conj", "re", "im")


def _weight(term: Term, space: str, per: Term | None = None) -> Weight:
    """The weight of `term`, or of `term` / `per`. The dim `space` stands for all in riesz()."""
    total: dict[str, float] = defaultdict(float)
    for factor, power in (*term.factors, *((f, -n) for f, n in (per or Term()).factors)):
        if isinstance(factor, Coordinate):
            total[factor.name] += power
        elif isinstance(factor, Jet | Fractional):
            total[jet_of(factor).field] += power
            for dim, order in jet_of(factor).orders:
                total[dim] -= power * order
            if isinstance(factor, Fractional):
                total[factor.dim or space] -= power * factor.order
        elif not isinstance(factor, Call) or factor.function in (*_HOMOGENEOUS, *SPIKES):
            if isinstance(factor, Call) and factor.function in SPIKES:
                power *= -1 - SPIKES[factor.function]
            if isinstance(factor, Integral):
                not_for([factor] * (factor.function != "mean"))
            body = Sum.of(factor.integrand) if isinstance(factor, Integral) else inside(factor)
            for name, inner in _weight((body or Sum()).terms[0][0], space).items():
                total[name] += power * inner
    return total


def _inner_weights(term: Term, space: str) -> Iterator[tuple[Factor, Term, Weight]]:
    """Those of the numbers inside a function or a denominator, whose terms must be alike."""
    for factor in term.walk():
        if (body := inside(factor)) is not None:
            free = not isinstance(factor, Call) or factor.function in (
                *_HOMOGENEOUS,
                "sign",
                *SPIKES,
            )
            whole = body.terms[0][0] if free else Term()
            yield from ((factor, inner, _weight(whole, space, inner)) for inner, _ in body.terms)


def scaling(model: RealModel) -> Finding:
    """A symmetry that stretches space or time. Scaling only the fields is linearity, and is not."""
    space, factors = model.dims[0], [f for law in model.stated for f in law.rhs.walk()]
    needs: dict[str, list[Weight]] = defaultdict(list)
    for law in model.stated:
        for term, value in law.rhs.terms:
            rows = needs[show(single(term, value))]
            rows.append(_weight(Term.of(law.lhs), space, term))
            rows += [weight for _, _, weight in _inner_weights(term, space)]
            if any(isinstance(f, Fractional) and f.dim is None for f in term.walk()):
                rows += [{space: 1.0, dim: -1.0} for dim in model.dims[1:]]
    for zero in model.constraints:
        needs[constraint_label(zero)] = [
            _weight(t, space, zero.terms[-1][0]) for t, _ in zero.terms
        ]
    used = {name for rows in needs.values() for row in rows for name in row}
    names = [*(dim for dim in model.dims if dim in used), TIME, *model.fields][::-1]

    def stretches(labels: Iterable[str]) -> list[str]:
        """A basis of the null space in echelon form, without what scales the fields alone."""
        rows = {Term.of(Jet(str(i))): r for i, r in enumerate(r for t in labels for r in needs[t])}
        columns = ([(key, row.get(name, 0.0)) for key, row in rows.items()] for name in names)
        basis = relations([Sum.collect(p for p in c if abs(p[1]) > CANCELS) for c in columns])
        return [
            ", ".join(_stretch(names[i], exponents[i]) for i in sorted(exponents, reverse=True))
            for exponents in basis[::-1]
            if max(exponents) >= len(model.fields)
        ]

    if found := stretches(needs):
        return Finding(True, f"unchanged by {'; and by '.join(found)}")
    if any(isinstance(factor, Call) and factor.function == "log" for factor in factors):
        return Finding(None, "logarithms turn a scale into a shift, which exponents do not follow")
    if model.multipliers:
        return Finding(
            None, f"the terms do not scale alike, but {named(model.multipliers)} may absorb some"
        )
    lone = [t for t in needs if len(needs) <= 12 and stretches(needs.keys() - {t})]
    hint = f"; there would be without any one of {named(lone)}" if lone else ""
    return Finding(False, f"there are no exponents under which {named(needs)} scale alike{hint}")


def _stretch(name: str, exponent: float) -> str:
    ratio = Fraction(exponent).limit_denominator(24)
    text = str(ratio) if abs(ratio - exponent) < 1e-9 else f"{exponent:.9g}"
    power = "" if text == "1" else f"^{text}" if text.isdigit() else f"^({text})"
    return f"{name} → λ{power}*{name}"


def read_unit(text: object, of: str) -> Quantity:
    """A temperature enters an equation by its differences."""
    try:
        return (of == TIME and duration(text)) or difference(quantity(text))
    except FieldError as error:
        shown = repr(str(text)[:100])
        raise ValueError(f"The units of {of}, {shown}, cannot be read: {error}.") from None


def read_coefficients(units: Mapping[str, object], model: RealModel) -> dict[_Place, Quantity]:
    """From keys such as "u_xx", or "v: u_xx" for one law's."""
    stated, laws = {}, model.variables
    for key, unit in units.items():
        law, _, text = (part.strip() for part in str(key).rpartition(":"))
        if law not in ("", *laws):
            raise ValueError(f"{key!r} names no law: there are laws for {', '.join(laws)}.")
        term = parse_term(text, model.fields, model.dims)
        for name in [law] if law else laws:
            stated[name, term] = read_unit(unit, f"the coefficient of {text}")
    return stated


def consistency(
    model: RealModel, units: Mapping[str, Quantity], stated: Mapping[_Place, Quantity]
) -> Finding:
    """`units` has those of the coordinates and fields, `stated` those of some coefficients.

    A determined field that has none gets those that make its leading coefficient a pure number.
    """
    units, taken = dict(units), []

    def unit_of(weight: Weight) -> Quantity:
        powers = (units[name] ** round(n, 9) for name, n in weight.items() if round(n, 9))
        return math.prod(powers, start=registry().Quantity(1.0))

    sides = [(t, z) for z in model.constraints for t, _ in z.terms if t.jets]
    sides += [(Term.of(law.lhs), law.rhs) for law in model.stated]
    for (left, right), name in itertools.product(sides, model.determined):
        leading = [term for term, _ in right.terms if {jet.field for jet in term.jets} == {name}]
        powers = dict(_weight(left, model.dims[0], leading[-1])) if leading else {}
        if name not in units and powers.pop(name, 0) == -1 and powers.keys() <= units.keys():
            units[name] = unit_of(powers)
            taken.append(f"{name} is taken to be in {_text(units[name])}")
    if lacking := [name for name in model.determined if name not in units]:
        return Finding(None, f"the units of {named(lacking)} do not follow: pass them in units=")
    faults, checked, inferred = [], [], []
    for law in model.stated:
        for term, value in law.rhs.terms:
            needed = unit_of(_weight(Term.of(law.lhs), model.dims[0], term))
            name = str(term) + f" in {law.lhs}" * (len(model.stated) > 1)
            if (given := stated.get((law.variable, term))) is None:
                inferred.append(f"[{_text(needed)}] for {name}")
            elif excess := (given / needed).dimensionality:
                faults.append(
                    f"the coefficient of {name} is in {_text(given)}, not {_text(needed)}, "
                    f"so {show(single(term, value))} is off by {excess}"
                )
            else:
                ratio = (given / needed).m_as("")
                convert = f" (multiply it by {ratio:.6g} for {_text(needed)})"
                checked.append(name + convert * (abs(ratio - 1) > 1e-9))
            for factor, inner, weight in _inner_weights(term, model.dims[0]):
                if not (unit := unit_of(weight)).dimensionless:
                    inferred.append(f"[{_text(unit)}] for {inner} inside {factor}")
    parts = [f"the given units fit for {named(checked)}"] if checked else []
    parts += [f"coefficients must be in {', '.join(dict.fromkeys(inferred))}"] if inferred else []
    return Finding(
        not faults, "; ".join([*(faults or parts), *taken]) or "there is no term to check"
    )


def _text(unit: Quantity) -> str:
    name = f"{unit.units:~C}".replace("**", "^")
    return name or "1" if unit.magnitude == 1 else f"{unit.magnitude:g} {name}".strip()
