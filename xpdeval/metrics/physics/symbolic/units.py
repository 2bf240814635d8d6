"""The units that each coefficient must have, and whether those given agree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xpdeval.equation.terms import TIME, Call, Term, inside
from xpdeval.equation.variational import single
from xpdeval.fields.errors import FieldError
from xpdeval.fields.units import difference, duration, quantity, registry
from xpdeval.metrics.physics.symbolic.dimensional_analysis import HOMOGENEOUS, weight
from xpdeval.metrics.physics.symbolic.real_model import Finding, Model, named, show


def read_unit(text: object, of: str) -> Any:
    """One of the unit, as a Pint quantity. A temperature enters an equation by its differences."""
    try:
        return (of == TIME and duration(text)) or difference(quantity(text))
    except FieldError as error:
        raise ValueError(
            f"The units of {of}, {str(text)[:100]!r}, cannot be read: {error}."
        ) from None


def consistency(
    model: Model, units: Mapping[str, Any], stated: Mapping[tuple[str, Term], Any]
) -> Finding:
    """`units` has those of every coordinate and field, `stated` those of some coefficients."""
    names = tuple(units)

    def unit_of(term: Term) -> Any:
        total = registry().Quantity(1.0)
        for name, exponent in zip(names, weight(term, names, model.dims[0]).tolist(), strict=True):
            total = (
                total * units[name] ** (round(exponent, 9) if exponent % 1 else int(exponent))
                if exponent
                else total
            )
        return total

    faults, checked, inferred = [], [], []
    for law in model.stated:
        for term, value in law.rhs.terms:
            needed = unit_of(Term.of(law.lhs)) / unit_of(term)
            name = str(term) + (f" in {law.lhs}" if len(model.stated) > 1 else "")
            given = stated.get((law.variable, term))
            if given is None:
                inferred.append(f"[{_text(needed)}] for {name}")
            elif excess := (given / needed).dimensionality:
                faults.append(
                    f"the coefficient of {name} is in {_text(given)}, not {_text(needed)}, "
                    f"so {show(single(term, value))} is off by {excess}"
                )
            else:
                factor = (given / needed).m_as("")
                convert = f" (multiply it by {factor:.6g} for {_text(needed)})"
                checked.append(name + convert * (abs(factor - 1) > 1e-9))
            inferred += _hidden_scales(term, unit_of)
    if faults:
        return Finding(False, "; ".join(faults))
    parts = [f"the given units fit for {named(checked)}"] if checked else []
    parts += [f"coefficients must be in {', '.join(dict.fromkeys(inferred))}"] if inferred else []
    return Finding(True, "; ".join(parts) or "there is no term to check")


def _hidden_scales(term: Term, unit_of: Any) -> list[str]:
    """The units of the numbers inside a function or a denominator, which must cancel there."""
    found = []
    for factor in term.walk():
        if (body := inside(factor)) is not None:
            free = not isinstance(factor, Call) or factor.function in (*HOMOGENEOUS, "sign")
            whole = unit_of(body.terms[0][0] if free else Term(()))
            needs = ((inner, whole / unit_of(inner)) for inner, _ in body.terms)
            found += [
                f"[{_text(unit)}] for {inner} inside {factor}"
                for inner, unit in needs
                if not unit.dimensionless
            ]
    return found


def _text(unit: Any) -> str:
    name = f"{unit.units:~C}".replace("**", "^")
    return name or "1" if unit.magnitude == 1 else f"{unit.magnitude:g} {name}".strip()


def needed_names(model: Model) -> list[str]:
    """The coordinates and fields whose units the check needs."""
    jets = [jet for law in model.stated for jet in sorted(law.rhs.jets, key=str)]
    return list(dict.fromkeys([TIME, *model.dims, *model.variables, *(jet.field for jet in jets)]))
