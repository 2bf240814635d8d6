"""Reading and converting the `units` attribute, with Pint."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from functools import cache
from typing import Any

import pandas as pd
import xarray as xr

from xpdeval.fields.errors import FieldError

_LONGEST = 100
_FACTOR = r"((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\d.]|\s*[/^]|\s*\*\*))?[\s*]*(.*)"
_EXPONENT = r"(?:\*\*|\^)\s*(?:-?\d{1,2}(?:\.\d+)?|\(-?\d{1,2}(?:[./]\d+)?\))(?!\d|\s*(?:\*\*|\^))"
_PANDAS_SPELLINGS = {"m": "min", "w": "week", "wk": "week", "wks": "week"}
_LOGARITHMIC = "decibel|neper|octave|decade"
# What data means by these is not what Pint does: its px is 1/96 inch.
_SPELLINGS = {
    r"\bcells?\b": "count",
    r"\bpx\b": "pixel",
    r"\bdegrees?_?(east|north|E|N)\b": "degree",
    r"(?<=[^\W\d_])([-+]?\d+)(?![\w.])": r"**\1",
    r"^-$": "",
}


@cache
def registry() -> Any:
    """Importing Pint and reading its definitions takes half a second, so it is put off."""
    import pint

    return pint.UnitRegistry()


def units_of(array: xr.Variable | xr.DataArray) -> str:
    """The stated unit, or ""."""
    units = array.attrs.get("units")
    return "" if units is None else str(units).strip()


def _split(text: object) -> tuple[str, str]:
    """The unit and the origin of "days since 2000"."""
    unit, *origin = re.split(r"(?i)\s+since\s+", str(text).strip(), maxsplit=1)
    return unit, "".join(origin)


def quantity(text: object) -> Any:
    """One of a unit as Pint or the CF conventions write it: "m/s", "m s-1", "1", "1e-3"."""
    factor, written = re.findall(_FACTOR, _split(text)[0])[0]
    for spelling, meant in _SPELLINGS.items():
        written = re.sub(spelling, meant, written)
    if len(written) > _LONGEST or re.search(r"\*\*|\^", re.sub(_EXPONENT, "", written)):
        raise FieldError("keep them short, with small numbers as exponents")
    if not 0 < float(factor or 1) < math.inf:
        raise FieldError("their factor must be a positive number")
    parse = registry().parse_units
    try:
        return registry().Quantity(float(factor or 1), parse(written))
    except Exception as error:  # Pint lets its tokenizer's and its arithmetic's errors through
        raise FieldError(f'write them as in "m^2/s" ({error})') from None


def metres(text: str) -> float | None:
    """The length that a unit stands for, or None if it is no length.

    >>> metres("mm"), metres("Microns"), metres("2 km"), metres("px")
    (0.001, 1e-06, 2000.0, None)
    """
    for written in (text, text.lower().replace("å", "Å")):
        with suppress(FieldError):
            if (length := quantity(written)).check("[length]"):
                return _rounded(length.m_as("m"))
    return None


def duration(unit: object) -> Any:
    """A unit of time as a Pint quantity, or None. A month has no fixed length, so it is none.

    >>> duration("2 weeks").m_as("day"), duration("D").m_as("h"), duration("1h30min").m_as("min")
    (14.0, 24.0, 90.0)
    """
    text = _split(unit)[0]
    factor, word = re.findall(_FACTOR, text)[0]
    # A lone capital M is as often a month as a minute.
    if word == "M" or "month" in word.lower():
        return None
    with suppress(ValueError):
        if word.isalpha():
            # Letter case is free, as it is in pandas, where Pint would take D for the debye.
            word = word if re.fullmatch(r"[MG](a|yrs?|years?)", word) else word.lower()
            found = quantity(f"{factor} {_PANDAS_SPELLINGS.get(word, word)}")
            return found if found.check("[time]") else None
        if word and (span := pd.Timedelta(text)) > pd.Timedelta(0):
            return registry().Quantity(span / pd.Timedelta(1, "s"), "s")
    return None


def unit_name(span: pd.Timedelta) -> str:
    """As a whole number of the largest unit that allows it: "h", or "10 min"."""
    units = ("day", "h", "min", "s", "ms", "us", "ns")
    name = next(name for name in units if not span % pd.Timedelta(1, name))
    return f"{span // pd.Timedelta(1, name)} {name}".removeprefix("1 ")


def conversion(stated: str, wanted: str, axis: str | None = None) -> tuple[float, float] | None:
    """The factor and offset from one unit to another, or None if they conflict.

    Numbers that state no unit are taken to be in the other. `axis` is t, x, y or z for a
    coordinate, which settles what "D" or "MM" means.
    """
    if not stated or not wanted or stated == wanted:
        return 1.0, 0.0
    (old, since), (new, until) = _split(stated), _split(wanted)
    if since and until and since != until:
        return None
    # Pint knows neither frames nor pulses.
    if old == new or (len(old) > 3 and old.lower().rstrip("s") == new.lower().rstrip("s") and axis):
        return 1.0, 0.0
    if axis == "t":
        ours, theirs = duration(old), duration(new)
        return (_rounded((ours / theirs).m_as("")), 0.0) if ours and theirs else None
    if axis and (length := metres(old)) and (other := metres(new)):
        return _rounded(length / other), 0.0
    with suppress(FieldError):
        ours, theirs = quantity(old), quantity(new)
        zero = registry().Quantity(0.0, ours.units)
        # Decibels and the like are not linear in other units.
        if zero.is_compatible_with(theirs) and not re.search(_LOGARITHMIC, f"{ours} {theirs}"):
            factor = (difference(ours) / difference(theirs)).m_as("")
            return _rounded(factor), _rounded(zero.m_as(theirs.units) / theirs.magnitude)
    return None


def difference(unit: Any) -> Any:
    """The unit of differences, which for a temperature has no offset."""
    return unit - registry().Quantity(0.0, unit.units)


def converted(variable: xr.Variable, wanted: str, what: str, axis: str | None) -> xr.Variable:
    """In the unit `wanted`, if there is one. `what` words a conflict, with {} for both units."""
    stated = units_of(variable)
    if not wanted or stated == wanted or variable.dtype.kind not in "iufc":
        return variable
    if (found := conversion(stated, wanted, axis)) is None:
        raise FieldError(
            f"{what.replace('{}', repr(stated), 1).replace('{}', repr(wanted), 1)}, and one cannot "
            "be converted to the other. Correct or remove the `units` attribute of one."
        )
    values = variable.data if found == (1, 0) else variable.data * found[0] + found[1]
    return xr.Variable(variable.dims, values, {**variable.attrs, "units": wanted})


def _rounded(factor: float) -> float:
    """Pint goes through base units, which leaves 1000 as 999.9999999999999."""
    plain = float(f"{factor:.12g}")
    return plain if math.isclose(plain, factor, rel_tol=1e-15) else float(factor)
