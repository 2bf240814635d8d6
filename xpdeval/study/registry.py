"""Declaring a metric, once. The catalogue, the accessor and the reference page derive from it."""

from __future__ import annotations

import functools
import inspect
import keyword
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from xpdeval.study.error_sums import ErrorSums
from xpdeval.study.inputs import BY_NAME, Input, WholeField

QUESTIONS = {
    "Q1": "Are its solutions accurate?",
    "Q2": "Is it physically consistent?",
    "Q3": "Is it simple?",
    "Q4": "Does it generalise?",
    "Q5": "Does it match the true equation?",
}
SUITES = ("default", "paper", "physics", "all")
_WORST = {"lower": math.inf, "higher": -math.inf, "neither": math.nan}
# A user's metric takes precedence over these, since programs could register them before we did.
_YIELDING = ("skill", "chi2", "identifiable", "missing_term", "holdout_error")
_NEEDS = ("data", "equation", "truth", "dictionary")
_INPUTS_BY_NAME: dict[str, type[Input]] = {**BY_NAME, "errors": ErrorSums}

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Definition:
    """A metric as it was declared."""

    name: str
    function: Callable[..., Any]
    question: str
    also: tuple[str, ...]
    better: str
    suites: tuple[str, ...]
    per_field: bool
    needs: tuple[str, ...]
    worst: float
    inputs: tuple[type[Input], ...]
    parameters: Mapping[str, inspect.Parameter]

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @functools.cached_property
    def takes_whole_fields(self) -> bool:
        return any(issubclass(kind, WholeField) for kind in self.inputs)

    @property
    def built_in(self) -> bool:
        return (self.function.__module__ or "").startswith("xpdeval.")


DEFINITIONS: dict[str, Definition] = {}


def register_metric(
    *,
    question: str,
    better: Literal["lower", "higher", "neither"],
    also: Iterable[str] = (),
    suites: Iterable[str] = (),
    per_field: bool = True,
    needs: Iterable[str] = (),
    worst: float | None = None,
    name: str | None = None,
) -> Callable[[Function], Function]:
    """Make a function a metric: in the catalogue, in `evaluate` and on the accessor.

    Its positional arguments say by their names what it needs: `prediction` and `reference`
    (DataArrays), `errors` (sums such as `errors.squared` and `errors.count`), `equation`, `truth`
    or `dictionary`. Its keyword-only arguments are parameters for `metric`. It returns a number.

    Parameters
    ----------
    question, also
        The question that it answers, "Q1" to "Q5", and others that it bears on.
    better
        Which way is better.
    suites
        The suites that it joins, besides "all".
    per_field
        Whether a system gets a row per field as well as the pooled row.
    needs
        Any of "data", "equation", "truth" and "dictionary" that the arguments do not show.
    worst
        The value of a run that blows up. By default infinite, in the worse direction.
    name
        By default the function's.
    """
    also, suites, needs = (_names(given) for given in (also, suites, needs))
    _check_choices("question", (question, *also), QUESTIONS)
    _check_choices("better", (better,), _WORST)
    _check_choices("suites", suites, SUITES)
    _check_choices("needs", needs, _NEEDS)

    def register(function: Function) -> Function:
        arguments = inspect.signature(function).parameters.values()
        parameters = {a.name: a for a in arguments if a.kind is a.KEYWORD_ONLY}
        inputs = tuple(_input(function, a) for a in arguments if a.name not in parameters)
        needed = {*needs, *(need for kind in inputs for need in kind.needs)}
        definition = Definition(
            name=name or function.__name__,
            function=function,
            question=question,
            also=tuple(also),
            better=better,
            suites=tuple(suites),
            per_field=per_field,
            needs=tuple(need for need in _NEEDS if need in needed),
            worst=_WORST[better] if worst is None else worst,
            inputs=inputs,
            parameters=parameters,
        )
        if not definition.built_in:
            _check_name_is_free(definition.name)
        DEFINITIONS[definition.name] = definition
        return function

    return register


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _check_choices(option: str, given: Iterable[str], allowed: Iterable[str]) -> None:
    for choice in given:
        if choice not in allowed:
            raise ValueError(f"{option} cannot be {choice!r}. Choose from: {', '.join(allowed)}.")


def _check_name_is_free(name: str) -> None:
    """A user may replace a metric of their own, as running a notebook's cell again does."""
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"{name!r} cannot name a metric. Pass name= with a Python identifier.")
    taken = DEFINITIONS.get(name)
    ours = taken is not None and taken.built_in and name not in _YIELDING
    if name in SUITES or name in QUESTIONS or ours:
        raise ValueError(f"{name!r} already names a built-in metric or suite. Choose another name.")


def _input(function: Callable[..., Any], argument: inspect.Parameter) -> type[Input]:
    annotation = argument.annotation
    if isinstance(annotation, str):
        annotation = getattr(function, "__globals__", {}).get(annotation)
    if isinstance(annotation, type) and issubclass(annotation, Input):
        return annotation
    if argument.name in _INPUTS_BY_NAME:
        return _INPUTS_BY_NAME[argument.name]
    raise ValueError(
        f"The metric's argument {argument.name!r} is not an input that can be supplied "
        f"({', '.join(_INPUTS_BY_NAME)}). If it is a parameter, put it after a `*`."
    )
