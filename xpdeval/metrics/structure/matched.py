"""A candidate's terms beside the truth's, worked out once for all the recovery metrics."""

from __future__ import annotations

from xpdeval.equation.matching import Matching, match_terms
from xpdeval.study.case import Case
from xpdeval.study.result import Undefined


def require_true_law(case: Case) -> None:
    if not case.true_laws:
        raise Undefined(f"the truth has no law for {', '.join(case.variables)}")


def matched(case: Case, order_tolerance: float) -> Matching:
    if not order_tolerance >= 0:
        raise ValueError(f"order_tolerance cannot be negative, but it is {order_tolerance}.")

    def compute() -> Matching:
        require_true_law(case)
        study = case.study
        assert study.stated_truth is not None
        if study.observations is not None:
            dims = study.data.field.space
        else:
            dims = tuple(sorted({*case.stated.dims, *study.stated_truth.dims})) or ("x",)
        return match_terms(case.laws, case.true_laws, dims, order_tolerance)

    return case.cached(("matched terms", case.variables, order_tolerance), compute)
