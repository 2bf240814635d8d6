"""The text of the command line's options, as the values that the library takes."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

import xpdeval as xe
from xpdeval._text import split

_MOST_POINTS = 10**8
_DERIVATIVE = re.compile(r"\w+_[txyz]+|\w?t+|[dD]\w*t|\w*dot|[dD]t+_?\w+")
_CONSTANTS = {"true": True, "false": False, "none": None}


def pairs(option: str, items: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items:
        key, equals, value = item.partition("=")
        if not (equals and key.strip() and value):
            raise ValueError(f"{option} takes NAME=VALUE, not {item!r}.")
        if key.strip() in found:
            raise ValueError(f"{option} sets {key.strip()!r} twice.")
        found[key.strip()] = value.strip() or value
    return found


def literal(text: str) -> Any:
    """A number, true, false or none, or else the text itself."""
    for kind in (int, float):
        try:
            return kind(text) if "_" not in text else text
        except ValueError:
            continue
    return _CONSTANTS.get(text.lower(), text)


def number(option: str, text: str) -> float:
    """
    >>> number("--grid", "-2*pi") == -2 * math.pi
    True
    """
    if turns := re.fullmatch(r"\s*([-+]?)(?:(\d+\.?\d*)\s*\*?\s*)?(?:pi|π)\s*", text):
        return float(turns[1] + (turns[2] or "1")) * math.pi
    value = literal(text)
    if type(value) not in (int, float) or not math.isfinite(value):
        raise ValueError(f"{option} needs a number where it has {text!r}.")
    return float(value)


def interval(option: str, text: str) -> tuple[float | None, ...]:
    """
    >>> interval("--bounds", "0:"), interval("--bounds", "-inf:2")
    ((0.0, None), (None, 2.0))
    """
    ends = [end.strip() for end in text.split(":")]
    if len(ends) != 2:
        raise ValueError(f"{option} takes NAME=LOW:HIGH, such as D=0:10 or D=0:, not {text!r}.")
    open_ended = zip(ends, ("-inf", "inf"), strict=True)
    return tuple(None if end in ("", far) else number(option, end) for end, far in open_ended)


def series(option: str, text: str) -> np.ndarray:
    """A list of numbers, or FIRST:LAST:STEP with the last included.

    >>> series("--times", "0:0.3:0.1").round(9).tolist()
    [0.0, 0.1, 0.2, 0.3]
    """
    if ":" not in text:
        return np.array([number(option, part) for part in split(text)])
    numbers = [number(option, part) for part in text.split(":")]
    if len(numbers) != 3 or numbers[2] <= 0 or numbers[1] < numbers[0]:
        raise ValueError(f"{option} takes FIRST:LAST:STEP, such as 0:10:0.5, not {text!r}.")
    first, last, step = numbers
    if (last - first) / step > _MOST_POINTS:
        raise ValueError(f"{option} asks for more than {_MOST_POINTS:,} values.")
    return first + step * np.arange(math.floor((last - first) / step + 1e-9) + 1)


def hints(items: Iterable[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, text in pairs("--hint", items).items():
        key = key.replace("-", "_")
        parts = [literal(part) for part in re.split("[,:]", text)]
        if key in ("variable", "group", "names", "ensemble", "separator", "decimal", "date_format"):
            found[key] = text
        elif key == "chunks" and "=" in text:
            found[key] = {dim: literal(n) for dim, n in pairs("chunks", split(text)).items()}
        elif len(parts) > 1 and all(type(part) in (int, float) for part in parts):
            found[key] = series(f"--hint {key}", text).tolist()
        else:
            found[key] = literal(text)
    return found


def named_equation(text: str) -> tuple[str | None, str]:
    """The name before an equation, if it has one.

    >>> named_equation("A=u_t = u_xx"), named_equation("u_t=v; v_t=u")
    (('A', 'u_t = u_xx'), (None, 'u_t=v; v_t=u'))
    """
    name, equals, rest = text.partition("=")
    if equals and name.strip() and not rest.startswith("=") and not set(name) & set("({;\n"):
        first_law = re.split(r"[;\n]|\\\\|,\s*\w+_t+\s*=", rest)[0]
        is_word = name.isidentifier() and not _DERIVATIVE.fullmatch(name)
        if "=" in first_law or is_word:
            return name.strip(), rest.strip()
    if re.fullmatch(r"[^=;\n]+=[^=;\n]+=[^=;\n]+", text) and name.count("(") == name.count(")"):
        return (name.strip(), rest.strip()) if "_t" not in name else (None, text)
    return None, text


def metrics(items: Iterable[str]) -> list[Any]:
    """Names, with parameters written as in a row's label: fmse[k_max=3]."""
    chosen: list[Any] = []
    for text in (part for item in items for part in split(item)):
        if match := re.fullmatch(r"(\w+)[\[(](.*)[\])]", text):
            given = pairs("--metrics", split(match[2]))
            chosen.append(xe.metric(match[1], **{k: _parameter(v) for k, v in given.items()}))
        else:
            chosen.append(text)
    return chosen


def _parameter(text: str) -> Any:
    if text.startswith("{") and text.endswith("}"):
        entries = (entry.partition(":") for entry in split(text[1:-1], ";"))
        return {key.strip(): _parameter(value.strip()) for key, _, value in entries}
    if text.startswith("(") and text.endswith(")"):
        return tuple(_parameter(entry) for entry in split(text[1:-1], ";"))
    return literal(text)


def scales(items: Iterable[str]) -> dict[str, Any] | str | None:
    parts = [part for item in items for part in split(item)]
    if parts == ["fit"]:
        return "fit"
    return {name: literal(text) for name, text in pairs("--scale", parts).items()} or None


def expectations(items: Iterable[str]) -> dict[str, Any] | None:
    """
    >>> expectations(["conserves_mass,conserves_l2=false"])
    {'conserves_mass': True, 'conserves_l2': False}
    """
    parts = [part for item in items for part in split(item)]
    stated = pairs("--expect", (part if "=" in part else f"{part}=true" for part in parts))
    return {name: literal(text) for name, text in stated.items()} or None


def train(items: Iterable[str]) -> dict[str, Any] | None:
    """t=0:5 is a range, and run=a,b a list."""
    parts: dict[str, Any] = {}
    for dim, text in pairs("--train", items).items():
        ends = text.split(".." if ".." in text else ":")
        if len(ends) == 2:
            parts[dim] = slice(*(literal(end.strip()) if end.strip() else None for end in ends))
        elif len(ends) == 1:
            parts[dim] = [literal(label) for label in split(text)]
        else:
            raise ValueError(f"--train takes FIRST:LAST, or FIRST..LAST for dates, not {text!r}.")
    return parts or None


def boundary(items: Iterable[str]) -> Any:
    """What `bc=` takes, from "neumann", "dirichlet(1),neumann" or "x=periodic,y=neumann"."""
    sides: dict[str, list[Any]] = {}
    for item in items:
        key = ""
        for part in split(item):
            if match := re.fullmatch(r"(\w+)\s*=\s*(.*)", part):
                key, part = match[1], match[2]
            sides.setdefault(key, []).append(_wall(part))
    chosen = {key: walls[0] if len(walls) == 1 else tuple(walls) for key, walls in sides.items()}
    if "" in chosen and len(chosen) > 1:
        raise ValueError("--bc names an axis once, so it must do so each time: x=..., y=...")
    return chosen.get("", chosen or None)


def _wall(text: str) -> Any:
    match = re.fullmatch(r"(dirichlet|neumann|robin)\s*\((.*)\)", text, re.IGNORECASE)
    if match is None:
        return text
    kind, given = match[1].capitalize(), [literal(part) for part in split(match[2])]
    extra = given.pop() if given[-1:] in (["clamped"], ["hinged"]) else None
    if len(given) not in ((2, 3) if kind == "Robin" else (0, 1)):
        raise ValueError("--bc takes dirichlet(value), neumann(value) or robin(a, b, value).")
    if kind == "Robin":
        given[:2] = [number("--bc robin", str(weight)) for weight in given[:2]]
    return getattr(xe, kind)(*given, extra=extra)


def axis(text: str, periodic: bool) -> np.ndarray:
    numbers = [number("--grid", part) for part in text.split(":")]
    if len(numbers) != 3 or numbers[1] <= numbers[0] or numbers[2] % 1 or numbers[2] < 2:
        raise ValueError(f"--grid takes AXIS=LOW:HIGH:POINTS, such as x=0:22:128, not {text!r}.")
    return np.linspace(numbers[0], numbers[1], int(numbers[2]), endpoint=not periodic)
