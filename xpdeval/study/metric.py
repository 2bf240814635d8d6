"""A metric with its parameters set: its label, and calling it on a case."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.study.case import Case
from xpdeval.study.registry import Definition
from xpdeval.study.result import Result, Undefined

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

    def call(self, case: Case) -> list[Result]:
        definition = self.definition
        if missing := case.lacking(definition.needs):
            raise missing
        if "data" in definition.needs and (why := case.data.lacks(case.variables)):
            raise Undefined(why)
        inputs = [kind.of(case, self.all_params) for kind in definition.inputs]
        returned = definition.function(*inputs, **self.params)
        if isinstance(returned, Result):
            return [returned]
        if isinstance(returned, Iterator | list):
            results = list(returned)
            if all(isinstance(result, Result) for result in results):
                return results
        elif _is_a_value(returned):
            return [Result(returned)]
        raise ValueError(f"{definition.name} must return one real number, not {returned!r:.80}.")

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


def _is_a_value(returned: Any) -> bool:
    """A real number, or a DataArray of them for the cells."""
    if isinstance(returned, xr.DataArray):
        return returned.dtype.kind != "c"
    if hasattr(returned, "dtype"):
        return returned.size == 1 and returned.dtype.kind in "biuf"
    return hasattr(returned, "__float__")
