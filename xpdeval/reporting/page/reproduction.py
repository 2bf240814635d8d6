"""What it takes to get the same numbers again."""

from __future__ import annotations

import dataclasses
import datetime
import hashlib
import math
import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import numpy as np

from xpdeval._version import __version__
from xpdeval.equation import Equation
from xpdeval.fields.field import Field
from xpdeval.numerics.conditions import Dirichlet, Neumann, Robin
from xpdeval.reporting.page.contents import ReportData
from xpdeval.solvers.settings import Solver
from xpdeval.study.metric import Metric

_LIBRARIES = ("numpy", "scipy", "sympy", "xarray", "pandas", "dask")


def written_options(report: ReportData) -> dict[str, Any]:
    """Those that were given, and the seed. Equations and terms are written as they were read."""
    study = report.study
    read: dict[str, Any] = {"truth": study.stated_truth and str(study.stated_truth)}
    read["dictionary"] = study.dictionary and [str(term) for term in study.dictionary]
    given = {
        **(report.options if report.given is None else report.given),
        **read,
        "seed": study.options.seed,
    }
    return {name: value for name, value in given.items() if value is not None}


def literal(value: Any) -> str:
    """Python for a plain value or one of ours. Any other object's repr might hold a secret.

    >>> literal({"t": slice(0, np.float64(2.5)), "model": object()})
    "{'t': slice(0, 2.5), 'model': ...}"
    """
    if isinstance(value, np.datetime64 | datetime.date):
        return f"pd.Timestamp({str(value)!r})"
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return f"pd.Timedelta({str(value)!r})"
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size <= 100):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or isinstance(value, str | int | float | complex):
        return repr(value)
    if isinstance(value, slice):
        return f"slice({literal(value.start)}, {literal(value.stop)})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        inside = ", ".join(map(literal, value))
        return f"[{inside}]" if isinstance(value, list) else f"({inside}{',' * (len(value) == 1)})"
    if isinstance(value, Equation):
        return f"xe.Equation({str(value)!r})"
    if isinstance(value, Metric):
        params = {k: v if k in value.shown_params else ... for k, v in value.params.items()}
        pairs = "".join(f", {name}={literal(given)}" for name, given in params.items())
        return f"xe.metric({value.definition.name!r}{pairs})"
    kind = type(value).__name__
    if isinstance(value, Solver):
        return f"xe.{value!r}"
    if isinstance(value, Dirichlet | Neumann | Robin):
        parts = [(f.name, getattr(value, f.name), f.default) for f in dataclasses.fields(value)]
        return f"xe.{kind}({', '.join(f'{n}={literal(v)}' for n, v, usual in parts if v != usual)})"
    return "..."


def checksum(field: Field) -> str:
    """Of the values as float64 or complex128, in the order (member, frame, variable, space)."""
    digest = hashlib.sha256()
    # Data on disk is not read through once more just for this.
    for member in range(1 if field.chunked else field.n_members):
        frames = slice(0, 1 if field.chunked else len(field.times))
        values = field.window(slice(member, member + 1), frames).values
        digest.update(np.stack(list(values.values()), axis=2).tobytes())
    return digest.hexdigest()


def versions() -> str:
    found = [f"xpdeval {__version__}", f"Python {platform.python_version()}"]
    return ", ".join(found + [f"{name} {metadata.version(name)}" for name in _LIBRARIES])
