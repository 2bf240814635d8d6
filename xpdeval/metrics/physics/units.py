"""The units that each coefficient must have, and whether those given agree."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from xpdeval.equation.terms import TIME, Call, Term, inside
from xpdeval.equation.variational import single
from xpdeval.metrics.physics.model import Finding, Model, named, show
from xpdeval.metrics.physics.weights import HOMOGENEOUS, weight

_LONGEST = 100
_EXPONENT = r"(?:\*\*|\^)\s*(?:-?\d{1,2}(?:\.\d+)?|\(-?\d{1,2}(?:[./]\d+)?\))(?!\d|\s*(?:\*\*|\^))"


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


def read_unit(text: object, of: str) -> Any:
    """A Pint unit from text as Pint or the CF conventions write it: "m/s", "m s-1", "1"."""
    written = re.split(r"\s+since\s+", str(text).strip())[0]
    written = re.sub(r"(?<=[^\W\d_])([-+]?\d+)(?![\w.])", r"**\1", written)
    written = re.sub(r"\b(cells?|counts?)\b", "count", written)
    advice = f"The units of {of}, {str(text)[:_LONGEST]!r}, cannot be read"
    if len(written) > _LONGEST or re.search(r"\*\*|\^", re.sub(_EXPONENT, "", written)):
        raise ValueError(f"{advice}: keep them short, with small numbers as exponents.")
    try:
        unit = _registry().parse_units("" if written in ("1", "-") else written)
    except Exception as error:  # Pint lets its tokenizer's and its arithmetic's errors through
        raise ValueError(f'{advice} ({error}). Write them as in "m^2/s".') from None
    # A temperature enters an equation by its differences.
    return (_registry().Quantity(1, unit) - _registry().Quantity(0, unit)).units


def consistency(
    model: Model, units: Mapping[str, Any], stated: Mapping[tuple[str, Term], Any]
) -> Finding:
    """`units` has those of every coordinate and field, `stated` those of some coefficients."""
    names = tuple(units)

    def unit_of(term: Term) -> Any:
        total = _registry().dimensionless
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
                factor = _registry().Quantity(1.0, given).to(needed).magnitude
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
    return f"{unit:~C}".replace("**", "^") or "1"


def needed_names(model: Model) -> list[str]:
    """The coordinates and fields whose units the check needs."""
    jets = [jet for law in model.stated for jet in sorted(law.rhs.jets, key=str)]
    return list(dict.fromkeys([TIME, *model.dims, *model.variables, *(jet.field for jet in jets)]))
