"""What it takes to get the same numbers again."""

from __future__ import annotations

import dataclasses
import datetime
import hashlib
import inspect
import math
import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import numpy as np

from xpdeval._version import __version__
from xpdeval.equation import Equation
from xpdeval.evaluation.evaluate import evaluate
from xpdeval.fields.field import Field
from xpdeval.numerics.conditions import Dirichlet, Neumann, Robin
from xpdeval.reporting.page.dossier import Dossier
from xpdeval.solvers.settings import Solver
from xpdeval.study.metric import Metric

_LIBRARIES = ("numpy", "scipy", "sympy", "xarray", "pandas", "dask")
_BLOCK_POINTS = 2**20


def script(dossier: Dossier) -> str:
    """Python that gives the report's table. What cannot be written out is left as `...`."""
    study, request = dossier.study, dossier.request
    lines = ["import pandas as pd", "import xpdeval as xe", ""]
    lines += [
        "data = None" if study.observations is None else "data = ...  # the field described above"
    ]
    lines += ["candidates = {"]
    for candidate in study.candidates:
        value = f"{str(candidate.stated)!r}," if candidate.stated else "...,  # a predicted field"
        lines.append(f"    {candidate.name!r}: {value}")
    usual = inspect.signature(evaluate).parameters
    options = {**request.options, "truth": study.stated_truth and str(study.stated_truth)}
    options["dictionary"] = study.dictionary and [str(term) for term in study.dictionary]
    written = {name: literal(value) for name, value in options.items()}
    written = {k: v for k, v in written.items() if k == "seed" or v != literal(usual[k].default)}
    own = "".join(f", {name}={written.pop(name)}" for name in ("by", "train") if name in written)
    lines += ["}", "options = {", *(f"    {k!r}: {v}," for k, v in written.items()), "}"]
    lines.append(f"metrics = {literal(dossier.metrics)}")
    lines.append(f"table = xe.evaluate(candidates, data, metrics=metrics{own}, **options)")
    if dossier.trial is not None:
        lines.append(f"trial = {literal(dossier.trial)}")
        lines.append("further = xe.generalize(candidates, data, **options | trial)")
        lines.append("table = pd.concat([table, further], ignore_index=True)")
    judging = "".join(f", {k}={literal(v)}" for k, v in request.judging.items() if v)
    return "\n".join([*lines, f"answers = xe.verdict(table{judging})", "ranking = xe.rank(table)"])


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
        pairs = (
            f", {k}={literal(v) if k in value.shown_params else '...'}"
            for k, v in value.params.items()
        )
        return f"xe.metric({value.definition.name!r}{''.join(pairs)})"
    kind = type(value).__name__
    if isinstance(value, Solver):
        return f"xe.{value!r}"
    if isinstance(value, Dirichlet | Neumann | Robin):
        parts = [(f.name, getattr(value, f.name), f.default) for f in dataclasses.fields(value)]
        return f"xe.{kind}({', '.join(f'{n}={literal(v)}' for n, v, usual in parts if v != usual)})"
    return "..."


def checksum(field: Field) -> str:
    """Of the values as float64 or complex128, in the order (member, frame, variable, space)."""
    digest, count = hashlib.sha256(), len(field.times)
    points = math.prod(field.data.sizes[dim] for dim in field.space)
    step = max(1, _BLOCK_POINTS // points)
    # Data on disk is not read through once more just for this.
    for member in range(1 if field.chunked else field.n_members):
        for first in range(0, 1 if field.chunked else count, step):
            frames = slice(first, first + (1 if field.chunked else step))
            values = field.window(slice(member, member + 1), frames).values.values()
            digest.update(np.stack(list(values), axis=2).tobytes())
    return digest.hexdigest() + " (of the first frame)" * field.chunked


def versions() -> str:
    found = [f"xpdeval {__version__}", f"Python {platform.python_version()}"]
    return ", ".join(found + [f"{name} {metadata.version(name)}" for name in _LIBRARIES])
