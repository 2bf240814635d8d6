"""What a row owes to the way the data was made: by a coarse scheme, backwards, or modulo 2 pi."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpdeval.equation.terms import Call, Jet, Sum, Term, inside
from xpdeval.evaluation.rows import Rows
from xpdeval.evaluation.verdict.scores import RELATIVE_ERRORS, RESIDUALS
from xpdeval.metrics.diagnosis.misfits import SLIGHT_MISFIT, slip
from xpdeval.study.case import Case
from xpdeval.study.caveats import DATA_ERROR_DOUBT, Caveat, Code
from xpdeval.study.terminal_value import runs_backward
from xpdeval.study.truncation import truncation

_WEAK = (*RESIDUALS, "holdout_error")
_SQUARED = ("nmse", "nmse_centered", "segment_nmse", "mse", "chi2", *_WEAK)
_LINEAR = ("nmae", "mae", "rmse")
# A relative error this close to its floor needs no explaining.
_NEGLIGIBLE = 1e-6


@np.errstate(invalid="ignore")
def allow_for_truncation(rows: Rows, case: Case, floor: Any) -> None:
    """Put into the floor the share of an error that the data's scheme explains of the residual."""
    judged = rows.question == "Q1" or rows.metric in _WEAK
    if case.equation is None or case.equation.constraints or not (case.usage.data and judged):
        return
    floor = np.nan_to_num(floor)
    excess = np.where(rows.status == "ok", np.fmax(rows.value - floor, 0), 0.0)
    doubt = _NEGLIGIBLE + np.nan_to_num(rows.uncertainty)
    if rows.metric in (*RELATIVE_ERRORS, *_WEAK) and not np.any(excess > doubt):
        return
    run = case.study.run(case.candidate) if case.usage.run else None
    if run and run.sound and all(run.relative_error(n).max() < _NEGLIGIBLE for n in case.variables):
        return
    if not (found := truncation(case, case.variables)):
        return
    rows.add_caveat(Caveat(Code.SOURCE_SCHEME, found.share))
    if found.ambiguous:
        rows.add_caveat(Caveat(Code.MIMICS_TERM))
    # A rival's floor is then the truth's score, which holds all the error that the data has.
    allowed_for = rows.has(Code.TRUTH_FITS) and case.equation != case.study.truth
    if rows.metric in (*_SQUARED, *_LINEAR) and not allowed_for:
        error = excess * (1 - (1 - found.share) ** (0.5 if rows.metric in _LINEAR else 1))
        rows.expected = np.where(error > 0, np.fmax(floor + error, rows.expected), rows.expected)
        rows.uncertainty = rows.uncertainty + DATA_ERROR_DOUBT * error
        rows.add_codes(_error_tokens(error))


_error_tokens = np.frompyfunc(lambda e: Caveat(Code.DATA_ERROR, e).token if e > 0 else "", 1, 1)


@np.errstate(invalid="ignore")
def name_the_slip(rows: Rows, case: Case, floor: Any) -> None:
    """On a weak residual that is above its floor, and that the data's scheme does not explain."""
    if rows.metric != "weak_residual" or rows.has(Code.SOURCE_SCHEME):
        return
    # A law that outruns the frames has a floor as high as its residual, and is `unresolved`.
    misfits = (rows.value - np.nan_to_num(floor) > SLIGHT_MISFIT) | (rows.value > 1)
    if np.any(misfits) and not case.data.options.paper and (found := slip(case)):
        rows.add_caveat(found, misfits if np.ndim(misfits) else True)


def allow_for_terminal_value(rows: Rows, case: Case) -> None:
    """Solving such a law forwards is our guess, so its failure is not the law's."""
    if case.equation is None or case.study.observations is None or rows.metric in RESIDUALS:
        return
    failed = (rows.status == "diverged") | (case.usage.run & (rows.status == "unresolved"))
    if rows.metric == "well_posed" or rows.has(Code.NOT_CONVERGENT):
        failed = failed | (rows.value == 0)
    if np.any(failed) and runs_backward(case):
        rows.overrule(failed, "unresolved", "", math.nan)
        rows.add_caveat(Caveat(Code.TERMINAL_VALUE), failed)


def allow_for_wrapping(rows: Rows, case: Case) -> None:
    """Only a law that is the same on every branch of a phase can be scored, and only unwrapped."""
    equation = case.equation
    for name, wrap in case.data.wraps.items():
        if name not in (*case.candidate.variables, *(equation.given if equation else ())):
            continue
        laws = equation.laws if equation else ()
        whole = wrap.unwrapped and not any(case.data.boundary.periodic[d] for d in wrap.winds)
        whole &= name not in case.data.start  # It may be on another branch.
        if whole and laws and all(_periodic(w.rhs, Jet(name), wrap.period) for w in laws):
            rows.add_caveat(Caveat(Code.UNWRAPPED, wrap.period))
        else:
            scored = (rows.status == "ok") | (rows.status == "diverged")
            rows.overrule(scored, "unresolved", "", math.nan)
            rows.add_caveat(Caveat(Code.WRAPPED, wrap.period))


def _periodic(expression: Sum, phase: Jet, period: float) -> bool:
    """Whether it reads the phase only through derivatives, and sines of whole turns."""
    for factor, _ in (pair for term, _ in expression.terms for pair in term.factors):
        body = inside(factor)
        if isinstance(factor, Call) and factor.function in ("sin", "cos", "tan"):
            rate = factor.argument.coefficients.get(Term.of(phase), 0.0)
            turns = abs(rate) * period / (2 * math.pi)
            if abs(turns - round(turns)) < 1e-3 * turns:
                body = factor.argument - Sum.of(phase) * rate
        if factor == phase or (body is not None and not _periodic(body, phase, period)):
            return False
    return True
