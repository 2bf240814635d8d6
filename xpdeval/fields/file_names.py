"""The times and the labels that file names give their frames."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xpdeval.fields.errors import FieldError

_NUMBER = re.compile(r"(\d+(?:[.,]\d+)?(?:e[+-]?\d{1,2}(?![\d.]))?)")
_WORD = re.compile(r"[^\W_]+")
_BEFORE = ("n", "np", "t", "time", "pulse", "pulses", "shot", "shots")
_AFTER = ("p", "pulse", "pulses", "shot", "shots")


@dataclass(frozen=True)
class _Number:
    """A number in a name, with the words on either side."""

    value: float
    before: str
    after: str
    suffix: str


def _numbers(name: str) -> list[_Number]:
    parts = _NUMBER.split(name.lower())
    numbers = []
    for before, digits, after in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        left = (_WORD.findall(before) or [""])[-1]
        right = (_WORD.findall(after) or [""])[0]
        sign = -1 if re.search(r"[=_ ]-$", before) and not before.endswith(" - ") else 1
        suffix = right if after[:1].isalpha() else ""
        numbers.append(_Number(sign * float(digits.replace(",", ".")), left, right, suffix))
    return numbers


def distinct_names(paths: Sequence[Path]) -> list[str]:
    stems = [path.stem for path in paths]
    return stems if len(set(stems)) == len(stems) else list(map(str, paths))


def times_from_names(paths: Sequence[Path], label: str | None = None) -> list[float] | None:
    """The number in each name that is its time, or None if the names hold none.

    That is the number beside `label`; without one, the only number that changes, or else the one
    marked as a time or a pulse count.

    >>> times_from_names([Path("Ni_800nm_spot3_N10.tif"), Path("Ni_800nm_spot1_N25.tif")])
    [10.0, 25.0]
    """
    stems = [path.stem for path in paths]
    if len(set(stems)) == 1 and len({path.parent for path in paths}) > 1:
        stems = [path.parent.name for path in paths]
    names = [_numbers(stem) for stem in stems]
    if label is not None:
        word = [label.lower()]
        return _times(paths, [_marked(name, word, word) for name in names], label)
    marked = [_marked(name, _BEFORE, _AFTER) for name in names]
    if all(len(found) == 1 for found in marked) and (
        len(paths) == 1 or len({found[0].value for found in marked}) > 1
    ):
        return _times(paths, marked, None)
    if len(paths) == 1 or not any(names):
        return None
    if len({len(name) for name in names}) > 1:
        lengths = [len(name) for name in names]
        usual = max(lengths, key=lengths.count)
        return _times(paths, [name[:1] if len(name) == usual > 0 else [] for name in names], None)
    columns = zip(*names, strict=True)
    changing = [column for column in columns if len({n.value for n in column}) > 1]
    if not changing:
        return None
    return _times(paths, [list(numbers) for numbers in zip(*changing, strict=True)], None)


def _marked(name: list[_Number], before: Sequence[str], after: Sequence[str]) -> list[_Number]:
    """In "10pulses_3" the word belongs to 10, and in "3_pulses10" also."""
    for rule in (
        lambda n: n.suffix in after,
        lambda n: n.before in before,
        lambda n: n.after in after,
    ):
        if found := [number for number in name if rule(number)]:
            return found
    return []


def _times(paths: Sequence[Path], found: list[list[_Number]], label: str | None) -> list[float]:
    advice = "Pass t= with the times, or with the word that stands beside the time in each name."
    for path, numbers in zip(paths, found, strict=True):
        if len(numbers) != 1:
            beside = "" if label is None else f" beside {label!r}"
            cause = (
                "has several numbers that could be" if numbers else f"has no number{beside} to be"
            )
            raise FieldError(f"The name of {path} {cause} its time. {advice}")
    first = found[0][0]
    for path, (number,) in zip(paths, found, strict=True):
        if number.suffix != first.suffix and not {number.suffix, first.suffix} <= {"", *_AFTER}:
            raise FieldError(
                f"The numbers in {paths[0].name} and {path.name} may be in different units. "
                + advice
            )
    return [number.value for (number,) in found]
