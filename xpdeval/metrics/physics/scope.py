"""From a case to the model that the checks work on, and from a finding to a row."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from xpdeval.equation import Equation, Sum, parse_sum
from xpdeval.equation.real_form import real_parts
from xpdeval.metrics.physics.observed_integrals import demanded
from xpdeval.metrics.physics.symbolic.real_model import Finding, Model, decide, plain
from xpdeval.study.case import Case
from xpdeval.study.result import Result

BOTH_SUITES = ("default", "physics")


def model_of(case: Case, equation: Equation | None = None) -> Model:
    """The equation as it was stated, unless another form of it is passed, on the data's dims."""
    equation = equation or case.stated

    def build() -> Model:
        if case.study.observations is None:
            return Model(equation.laws, tuple(equation.dims) or ("x",))
        return Model(equation.laws, case.data.field.space, complex_data(case))

    return case.cached(("physics model", equation), build)


def complex_data(case: Case) -> frozenset[str]:
    """The names of the data's complex fields."""
    if case.study.observations is None:
        return frozenset()
    field = case.data.field
    return frozenset(name for name in field.variables if field.data[name].dtype.kind == "c")


def read_density(text: str, model: Model, option: str) -> Sum:
    """A user's density as written, in the equation's own fields."""
    if not isinstance(text, str):
        raise ValueError(f'{option}= takes text, such as "u_x^2/2 - u^3", not {text!r}.')
    used = sorted({jet.field for law in model.stated for jet in law.rhs.jets} | {*model.variables})
    return parse_sum(text, fields=used, dims=model.dims)


def real_density(density: Sum, model: Model) -> Sum:
    return real_parts(density, model.complex)[0]


def judged(case: Case, check: Callable[[Model], Finding], observed: str | None = None) -> Result:
    """The row for a check. `observed` names the property of the data that bears on it."""
    finding = decide(lambda: check(model_of(case)))
    expected, note = None, plain(finding.note)
    if observed and case.study.truth is None and case.study.observations is not None:
        demand = demanded(case.study, observed, case.variables)
        if demand is not None:
            expected = float(bool(demand.holds))
            if finding.holds is not None and finding.holds != demand.holds:
                note += f"; but in the data {demand.note}"
    if finding.holds is None:
        return Result(math.nan, math.nan, expected, "undefined", note)
    return Result(float(finding.holds), 0.0, expected, note=note)


def as_mapping(given: Any, option: str, example: str) -> Mapping[Any, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise ValueError(f"{option}= takes a dict, such as {example}, not {given!r}.")
    return given or {}
