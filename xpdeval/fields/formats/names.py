"""Reading what the name of an array or column says: its axis, its unit, its role."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from xpdeval._text import first_few
from xpdeval.fields.errors import FieldError

_UNIT = (
    r"[fpnuµμmck]?m|[fpnuµμm]?s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|d|days?|weeks?|yr"
    r"|years?|px|pixels?|microns?|met(?:er|re)s?"
)
_BRACKETED = re.compile(r"(.*?)[\s_]*[(\[]([^()\[\]]*(?:\([^()]*\)[^()\[\]]*)*)[)\]]")
_SUFFIXED = re.compile(rf"(.+?)(?:[\s_]+in[\s_]+|\s*[/,]\s*|[\s_.-]+)({_UNIT})", re.IGNORECASE)
_DECORATED = re.compile(
    r"(?:grid|pos|position|coords?)?([txyz])"
    r"(?:\1|s|c|grid|vec|vals?|values|span|eval|star|axis|arr|array|list|mesh|pos|position"
    r"|coords?|coordinates?|points|data)?"
)
_WORDS = {
    "t": ("time", "times", "date", "datetime", "timestamp", "elapsed", "elapsedtime", "timepoint"),
    "x": ("position", "positions", "pos", "distance", "space"),
}
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_TIME_UNITS = ("seconds", "minutes", "hour", "hours", "day", "days")


def split_unit(header: str) -> tuple[str, str]:
    """A name and the unit that is written with it, if any.

    >>> split_unit("Density (cells/µm²)"), split_unit("time_h"), split_unit("u_m")
    (('Density', 'cells/µm²'), ('time', 'h'), ('u_m', ''))
    """
    header = header.translate(_FULL_WIDTH).strip()
    if len(header) > 200:
        return header, ""
    if (match := _BRACKETED.fullmatch(header)) and match[1]:
        is_argument = set(re.split(r"\s*,\s*", match[2])) <= set("txyz")
        return match[1], "" if is_argument else match[2].strip()
    if (match := _SUFFIXED.fullmatch(header)) and _plain_axis(match[1]):
        return match[1], match[2].lower() if match[2].isupper() else match[2]
    return header, ""


def unit_of(header: str) -> str:
    """The unit that is written with a name, or that a name such as "Day" is."""
    name, unit = split_unit(header)
    return unit or name.lower() * (name.lower() in _TIME_UNITS)


def _plain_axis(name: str) -> tuple[str, int] | None:
    key = squeezed(name)
    if name in ("t", "x", "y", "z") or key == "time":
        return key[0], 0
    for axis, words in _WORDS.items():
        if key in words:
            return axis, 1
    if match := _DECORATED.fullmatch(key):
        # A capital T is as often a temperature, so any other name for time goes before it.
        return match[1], 2 if name == "T" else 1
    return ("t", 2) if key in _TIME_UNITS else None


def axis_of(name: str) -> str | None:
    """The axis that a name suggests."""
    found = _plain_axis(split_unit(leaf(name))[0])
    return found[0] if found else None


def names_for(axis: str, names: Iterable[str]) -> list[str]:
    """Those of `names` that suggest `axis` most plainly."""
    found = {name: _plain_axis(split_unit(leaf(name))[0]) for name in names}
    ranks = {name: hit[1] for name, hit in found.items() if hit and hit[0] == axis}
    return [name for name, rank in ranks.items() if rank == min(ranks.values())]


def leaf(name: str) -> str:
    """The last part of a path inside a file, which the readers write as /group/array."""
    return name.rpartition("/")[2] if name.startswith("/") else name


def squeezed(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def identifier(name: str) -> str:
    """A name that an equation can use."""
    return re.sub(r"\W+", "_", name).strip("_") or "u"


def find(wanted: str, names: Collection[str], *, hint: str) -> str:
    """The one of `names` that the user means, whatever its case, spacing, unit or group."""
    for key in (
        lambda name: name.lstrip("/"),
        leaf,
        squeezed,
        lambda name: squeezed(split_unit(leaf(name))[0]),
    ):
        matches = [name for name in names if key(name) == key(wanted)]
        if len(matches) == 1:
            return matches[0]
    raise FieldError(f"{hint}={wanted!r} names no single one of: {listed(names)}.")


def listed(names: Iterable[object], most: int = 12) -> str:
    return first_few((str(name).lstrip("/")[:60] for name in names), most)
