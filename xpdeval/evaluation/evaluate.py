"""Scoring one batch of candidates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from xpdeval.evaluation.evaluator import Evaluator, evaluate_fit
from xpdeval.evaluation.fitted import fit_among
from xpdeval.fields.several import AnyData
from xpdeval.solvers.settings import Solver
from xpdeval.study.metric import Metric


def evaluate(
    candidates: Any,
    data: AnyData | None = None,
    *,
    truth: Any = None,
    metrics: str | Metric | Iterable[str | Metric] = "default",
    by: str | Iterable[str] | None = None,
    bc: Any = "auto",
    start: Any = None,
    noise: Any = None,
    solver: Solver | None = None,
    dictionary: Any = None,
    protocol: str | None = None,
    train: Mapping[str, Any] | None = None,
    scales: Mapping[str, float | str] | str | None = None,
    seed: int = 0,
    time_unit: Any = None,
    errors: str = "raise",
) -> pd.DataFrame:
    """Score candidates against data, a true equation, or both.

    Parameters
    ----------
    candidates
        One item, a list, or a dict by name. An item is anything that `Equation` takes, or a field
        that was predicted elsewhere. A `Fit` stands for its models, and gives the defaults of
        `bc`, `start`, `noise`, `scales` and `time_unit`.
    data
        The reference, with dims t, x[, y, z] and any ensemble dims. It may be chunked. It may
        also be scattered samples, or a list or dict of runs that differ in length or grid.
    truth
        The true equation, where one is known.
    metrics
        Names, `metric` objects, questions ("Q1") or suites ("default", "paper", "physics", "all").
    by
        The dims that stay as columns: by default the ensemble dims. `()` pools them, and "t"
        gives a curve.
    bc
        The boundary conditions. "auto" takes the data as periodic if its seam is smooth, and
        otherwise drives the walls from the data's edges.
    start
        The known initial condition, in place of the data's first frame: a field, a number or text
        in the coordinates, or a dict of these by field, such as ``{"u": "sin(x)", "u_t": 0}``.
        A field that the data lacks is solved from its start, and is not scored.
    noise
        The standard deviation of each value (of a mean, its standard error), in place of our
        estimate: a number, a field, the name of a variable or coordinate, or a dict of these by
        field. 0 means exact. Bars that vary by point are smoothed into a function of the value.
    solver
        How to solve. The default controls its own error.
    dictionary
        The terms that the discovery method chose from.
    protocol
        "paper" for the conventions of Mathevon et al.
    train
        The part that the candidates were fitted on, such as ``{"t": slice(0, 5)}``. It is left
        out of the scores.
    scales
        The equation's units in the data's, such as ``{"x": 1e-7, "t": 2.0, "u": 40.0}``. For
        frames of different spots a scale may be "fit".
    seed
        For everything that is drawn at random.
    time_unit
        The equation's unit of time, such as "h", if the time axis holds dates or durations.
    errors
        With "rows", a candidate that cannot be read gets `undefined` rows that say why.

    Returns
    -------
    A row per candidate, variable, label and cell of `by`. Read `status` before `value`.

    Examples
    --------
    >>> table = evaluate("u_t = -u*u_x + 0.2*u_xx", truth="u_t = 0.1*u_xx", metrics="precision")
    >>> table[["label", "value", "status"]]
           label  value status
    0  precision    0.5     ok
    """
    options = {"truth": truth, "metrics": metrics, "by": by, "bc": bc, "start": start}
    options |= {"noise": noise, "solver": solver, "dictionary": dictionary, "protocol": protocol}
    options |= {"train": train, "scales": scales, "seed": seed, "time_unit": time_unit}
    options |= {"errors": errors}
    if fit_among(candidates):
        return evaluate_fit(candidates, data, options)
    return Evaluator(data, **options).evaluate(candidates)
