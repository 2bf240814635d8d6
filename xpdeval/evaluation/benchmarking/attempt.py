"""One method on one noisy data set: the equation that it finds, or why it found none."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from xpdeval._text import one_line
from xpdeval.equation import Equation, as_equation
from xpdeval.evaluation.benchmarking.isolation import Isolated, Lost, TimedOut

Method = Callable[..., Any]
_LONGEST_REASON = 300


@dataclass(frozen=True)
class Attempt:
    """`limit` is the timeout that it ran into, if it did."""

    equation: str
    seconds: float
    failure: str = ""
    limit: float | None = None


def attempt(
    method: Method,
    data: Any,
    offered: Mapping[str, Any],
    reading: tuple[Any, ...],
    process: Isolated | None,
    timeout: float | None,
) -> Attempt:
    """The method gets what is `offered` if it has a parameter of that name.

    `reading` is what `as_equation` needs to know of the data.
    """
    job, begun = partial(_called, method, data, offered, reading), time.perf_counter()
    try:
        return process.call(job, timeout) if process else job()
    except TimedOut as reason:
        return Attempt("", timeout or 0.0, str(reason), timeout)
    except Lost as reason:
        return Attempt("", time.perf_counter() - begun, str(reason))


def _called(
    method: Method, data: Any, offered: Mapping[str, Any], reading: tuple[Any, ...]
) -> Attempt:
    wanted = {name: offered[name] for name in offered.keys() & _parameters(method)}
    data, begun = data.copy(deep=True), time.perf_counter()
    try:
        found = method(data, **wanted)
    except (Exception, SystemExit) as error:  # Only the user's code runs here.
        reason = one_line(f"it raised {type(error).__name__}: {error}")[:_LONGEST_REASON]
        return Attempt("", time.perf_counter() - begun, reason)
    seconds = time.perf_counter() - begun
    try:
        plain = isinstance(found, str | Equation)
        return Attempt(str(found if plain else as_equation(found, *reading)), seconds)
    except (ValueError, TypeError) as error:
        return Attempt("", seconds, one_line(f"its result cannot be read: {error}"))


def _parameters(method: Method) -> set[str]:
    """Past the first, which takes the data."""
    try:
        others = list(inspect.signature(method).parameters.values())[1:]
    except ValueError:  # A compiled function may have no signature.
        return set()
    return {p.name for p in others if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
