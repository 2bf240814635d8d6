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


def times_from_names(
    paths: Sequence[Path], label: str | re.Pattern[str] | None = None
) -> list[float] | None:
    """The number in each name that is its time, or None if the names hold none.

    `label` is the word beside it, a template with {t}, or a regular expression with a group.
    By default it is the number marked as a time or a pulse count, or the only one that changes.

    >>> times_from_names([Path("Ni_800nm_spot3_N10.tif"), Path("Ni_800nm_spot1_N25.tif")])
    [10.0, 25.0]
    >>> times_from_names([Path("2P_004.tif"), Path("10P_005.tif")], "{t}P_*")
    [2.0, 10.0]
    """
    if isinstance(label, re.Pattern) or (label and re.search(r"[{(*\\]", label)):
        return [_matched(path, label) for path in paths]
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


def _matched(path: Path, pattern: str | re.Pattern[str]) -> float:
    text = pattern if isinstance(pattern, str) else pattern.pattern
    name = "/".join(path.absolute().parts[-1 - text.count("/") :])
    found = {match[1] for each in _expressions(pattern) if (match := each.search(name))}
    if not found:
        raise FieldError(
            f"The name of {path} does not match t='{text}'. Leave the file out with a glob, or "
            "change the pattern: a template covers the whole name, with * for any text."
        )
    if len(found) > 1:
        raise FieldError(
            f"t='{text}' fits {path} in several ways: {' or '.join(sorted(found))}. "
            "Spell out more of the name."
        )
    number = found.pop() or ""
    if not re.fullmatch(rf"[-+]?{_NUMBER.pattern}", number.lower()):
        raise FieldError(f"t='{text}' picks {number!r} from {path}, which is not a number.")
    return float(number.replace(",", "."))


def _expressions(pattern: str | re.Pattern[str]) -> list[re.Pattern[str]]:
    """A template gives two, which differ if its * can take more or less of a name."""
    if isinstance(pattern, str) and pattern.count("{t}") == 1:
        # All of a number, with its sign; but a hyphen between words is no minus sign.
        start = r"(?<!\d)(?<!\d[.,])(?<!^-)(?<![=_ /]-)"
        number = rf"((?:(?<![^=_ /])-|{start})\d+(?:[.,]\d+)?(?:e[+-]?\d\d?)?)(?![.,]?\d)"
        body = re.escape(pattern).replace(r"\?", ".").replace(r"\{t\}", number)
        bodies = (body.replace(r"\*", star) for star in (".*", ".*?"))
        return [re.compile(rf"(?i)^{each}(?:\.[a-z]+)?$") for each in bodies]
    advice = r"Give a template such as '{t}P_*', or a regular expression such as '(\d+)P'."
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise FieldError(f"t='{pattern}' is not a pattern ({error}). {advice}") from None
    if expression.groups != 1:
        raise FieldError(f"t='{expression.pattern}' needs one {{t}} or one group. {advice}")
    return [expression]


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
    advice = "Pass t= with the times, the word beside the time, or a template such as '{t}P_*'."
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
