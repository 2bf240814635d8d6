"""Choosing metrics: by name, with parameters, by question or by suite."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval.metrics.registry import QUESTIONS, SUITES, Definition, definition, definitions

# These say where or with whose key a value is computed, not which value it is.
_NEVER_SHOWN = ("api_key", "device", "endpoint")
_MOST_SHOWN = 16


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric with its parameters set. `named` is False if it came with a suite."""

    definition: Definition
    params: Mapping[str, Any] = field(default_factory=dict)
    named: bool = True

    @cached_property
    def all_params(self) -> dict[str, Any]:
        declared = self.definition.parameters.values()
        defaults = {p.name: p.default for p in declared if p.default is not p.empty}
        return {"named": self.named, **defaults, **self.params}

    @cached_property
    def shown_params(self) -> dict[str, object]:
        """Those that may appear in a label or on a page."""
        return {name: value for name, value in self.params.items() if name not in _NEVER_SHOWN}

    def label(self, tags: Mapping[str, object] | None = None) -> str:
        shown = {**self.shown_params, **tags} if tags else self.shown_params
        if not shown:
            return self.definition.name
        inside = ",".join([f"{name}={_text(value)}" for name, value in shown.items()])
        return f"{self.definition.name}[{inside}]"

    def __repr__(self) -> str:
        return f"<metric {self.label()}>"


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return f"{value:.12g}"
    if value is None or isinstance(value, numbers.Number):
        return str(value)
    if isinstance(value, np.ndarray | np.generic | xr.DataArray) and value.size <= _MOST_SHOWN:
        return _text(np.asarray(value).tolist())
    if isinstance(value, Mapping):
        return "{" + ";".join(f"{name}:{_text(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "(" + ";".join(map(_text, value)) + ")"
    if type(value).__module__.startswith(("xpdeval.", "pathlib")):
        return str(value)
    # Another object's repr may hold a secret, or an address that changes from run to run.
    return getattr(value, "__name__", type(value).__name__)


def metric(name: str, /, **params: Any) -> Metric:
    """The metric `name` with its parameters set, to pass in `metrics=`.

    >>> metric("fmse", k_max=3)
    <metric fmse[k_max=3]>
    """
    found = definition(name)
    for given in params:
        if given not in found.parameters:
            takes = ", ".join(found.parameters) or "none"
            raise ValueError(f"{name} has no parameter {given!r}. Its parameters: {takes}.")
    return Metric(found, params)


def items_of(metrics: Any) -> list[Any]:
    """What was passed as `metrics=`, as a list."""
    several = isinstance(metrics, Iterable) and not isinstance(metrics, str)
    return list(metrics) if several else [metrics]


def select(metrics: str | Metric | Iterable[str | Metric]) -> list[Metric]:
    """The metrics that `metrics=` stands for, each once, in the order asked."""
    chosen: dict[str, Metric] = {}
    for item in items_of(metrics):
        for one in _expand(item):
            if one.named or one.label() not in chosen:
                chosen[one.label()] = one
    if not chosen:
        raise ValueError('metrics= is empty. Name a metric, or a suite such as "default".')
    return list(chosen.values())


def _expand(item: object) -> list[Metric]:
    if isinstance(item, Metric):
        return [item]
    if callable(item):
        item = next((d.name for d in definitions().values() if d.function is item), item)
    if not isinstance(item, str):
        raise TypeError(f"metrics= takes names and metric(...) objects, not {item!r}.")
    if item not in SUITES and item not in QUESTIONS:
        return [metric(item)]
    return [
        Metric(found, named=False)
        for found in definitions().values()
        if item in ("all", found.question, *found.suites)
    ]


def catalog() -> pd.DataFrame:
    """Every metric: its questions, direction, suites, needs, parameters and a summary.

    >>> catalog().set_index("metric").loc["nmse", "better"]
    'lower'
    """
    return pd.DataFrame(
        {
            "metric": found.name,
            "question": found.question,
            "also": ", ".join(found.also),
            "better": found.better,
            "suites": ", ".join(found.suites),
            "needs": ", ".join(found.needs),
            "parameters": ", ".join(found.parameters),
            "summary": " ".join(found.doc.partition("\n\n")[0].split()),
        }
        for found in definitions().values()
    )
