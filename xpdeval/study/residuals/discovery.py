"""Least squares on a table of terms: a candidate's best coefficients, and the data's own law."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.terms import Jet, Law, Sum
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.residuals.balances import term_by_term
from xpdeval.study.residuals.dictionary import default_terms, simplest
from xpdeval.study.residuals.gathering import moments_of
from xpdeval.study.residuals.layers import in_one_medium
from xpdeval.study.residuals.residual import Residuals, response_of
from xpdeval.study.residuals.tables import combination, weak_table
from xpdeval.study.residuals.term_table import TermTable
from xpdeval.study.result import Undefined
from xpdeval.study.study import Candidate, Study

# Terms are dropped while the residual stays within this factor of that with all of them.
_AS_GOOD = 1.5
# A residual below this share of the left-hand side is as good as none.
_EXACT = 1e-8
_MOST_TERMS = 80
# The intricacy of u_xxxx: advection and cubic reactions are simpler.
_COMMON = 4


def least_squares(residuals: Residuals) -> Equation:
    """The candidate's terms, with the coefficients that make its residual least."""
    term_by_term(residuals.case.equation)
    in_one_medium(residuals.case.data, residuals.case.equation.laws)
    study, table = residuals.case.study, residuals.table
    laws = []
    for law in (found.law for found in residuals.laws):
        terms = [term for term, _ in law.rhs.terms]
        coefficients, _ = _solved(*_system(study, table, law))
        laws.append(replace(law, rhs=Sum.collect(zip(terms, coefficients, strict=True))))
    return Equation.from_laws(laws, study.data.field.axes)


@memoized
def sparse_law(data: Observations) -> Equation | None:
    """A first-order law for the data, by backward elimination of common terms in weak form.

    It is no discovery method: it stands in for the truth where only its dynamics matter.
    """
    fields = [name for name in data.field.evolving if name in data.probe.about]
    terms = simplest(default_terms(tuple(fields), data.field.space), _MOST_TERMS, _COMMON)
    if data.no_trajectory or not terms:
        return None
    rhs = Sum.collect((term, 1.0) for term in terms)
    full = Equation.from_laws(Law(name, Jet(name, (("t", 1),)), rhs) for name in fields)
    study = Study((Candidate("all terms", full, full),), None, data, data.options)
    try:
        return Equation.from_laws(_pruned(study, weak_table(study), law) for law in full.laws)
    except Undefined:
        return None


def _pruned(study: Study, table: TermTable, law: Law) -> Law:
    design, response = _system(study, table, law)
    kept = list(range(design.shape[1]))
    limit = _AS_GOOD * _solved(design, response)[1] + _EXACT * np.linalg.norm(response) ** 2
    while len(kept) > 1:
        trials = ([other for other in kept if other != index] for index in kept)
        squared, fewer = min((_solved(design[:, some], response)[1], some) for some in trials)
        if squared > limit:
            break
        kept = fewer
    terms = [law.rhs.terms[index][0] for index in kept]
    coefficients, _ = _solved(design[:, kept], response)
    return replace(law, rhs=Sum.collect(zip(terms, coefficients, strict=True)))


def _system(study: Study, table: TermTable, law: Law) -> tuple[np.ndarray, np.ndarray]:
    """The design matrix and the response, in as few rows as keep their products."""
    rows = moments_of(study, table).triangle.reshape(-1, len(table.terms))
    sources, weights = combination(table, response_of(study, table, law))
    return rows[:, combination(table, law.rhs)[0]], rows[:, sources] @ weights


def _solved(design: np.ndarray, response: np.ndarray) -> tuple[np.ndarray, float]:
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = 1.0
    coefficients = np.linalg.lstsq(design / lengths, response, rcond=1e-10)[0] / lengths
    return coefficients, float(np.linalg.norm(design @ coefficients - response) ** 2)
