"""Choosing metrics: by name, with parameters, by question or by suite."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from typing import Any

import pandas as pd

from xpdeval.study import registry
from xpdeval.study.metric import Metric
from xpdeval.study.registry import QUESTIONS, SUITES, Definition

# Exported from here, so that a user's metric meets the names of all that are built in.
from xpdeval.study.registry import register_metric as register_metric

#: The modules that hold metrics, in the order of the catalogue. Importing one registers them.
FAMILIES = (
    "accuracy.errors",
    "accuracy.baselines",
    "residuals.errors",
    "residuals.segments",
    "residuals.criteria",
    "residuals.terms",
    "pic.criterion",
    "accuracy.fourier",
    "accuracy.horizon",
    "patterns.metrics",
    "accuracy.shape",
    "physics.proved_properties",
    "physics.drifts",
    "physics.equivariance",
    "physics.trivial_solution",
    "stability.convergence",
    "stability.lyapunov",
    "stability.cost",
    "stability.long_run",
    "stability.sensitivity",
    "diagnosis.identifiability",
    "diagnosis.holdout",
    "diagnosis.missing_terms",
    "structure.complexity",
    "structure.recovery",
    "structure.coefficients",
    "judge.equivalence",
)
_MODULES = [importlib.import_module(f"xpdeval.metrics.{family}").__name__ for family in FAMILIES]


def definitions() -> dict[str, Definition]:
    """Every metric by name: by question, then in the order of `FAMILIES`, then users' own."""

    def place(definition: Definition) -> tuple[str, int]:
        module = definition.function.__module__
        return definition.question, _MODULES.index(module) if module in _MODULES else len(_MODULES)

    return {found.name: found for found in sorted(registry.DEFINITIONS.values(), key=place)}


def definition(name: str) -> Definition:
    if name in registry.DEFINITIONS:
        return registry.DEFINITIONS[name]
    known = {option.lower(): option for option in (*registry.DEFINITIONS, *SUITES, *QUESTIONS)}
    nearest = difflib.get_close_matches(str(name).lower(), known, n=3, cutoff=0.5)
    advice = f"Did you mean {' or '.join(repr(known[n]) for n in nearest)}? " if nearest else ""
    raise ValueError(f"There is no metric {name!r}. {advice}catalog() lists them all.")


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
