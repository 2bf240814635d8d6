"""Coefficient errors weighted by forward sensitivities: s = du/dα solves s_t = F'(u) s + ∂F/∂α."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpdeval._progress import progress
from xpdeval.equation import Equation
from xpdeval.equation.terms import Law, Sum, Term
from xpdeval.metrics.stability.lyapunov import data_exponent
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.tangent import tangent_boundary, tangent_laws, tangent_name
from xpdeval.solvers.accuracy import sufficient
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.solve import solve
from xpdeval.study.case import Case
from xpdeval.study.memo import memoized
from xpdeval.study.registry import register_metric
from xpdeval.study.residuals.balances import term_by_term
from xpdeval.study.residuals.layers import in_one_medium
from xpdeval.study.result import Result, Undefined, Unresolved
from xpdeval.study.study import Study
from xpdeval.study.trials import DataForcing, data_span, data_start, energy, fields_are_complex

_NEEDS = ("data", "equation", "truth")
_MOST_MEMBERS, _TANGENTS_IN_A_RUN = 8, 6


@register_metric(question="Q5", better="lower", suites=("paper",), needs=_NEEDS)
def coef_sensitivity(case: Case) -> Result:
    r"""Squared coefficient errors, weighted by the solution's sensitivity to each coefficient.

    .. math:: \frac{\sum_i w_i (\alpha_i - \hat\alpha_i)^2}{\sum_i w_i}, \qquad
        w_i = \sum_{t,x} \left|\frac{\partial u}{\partial \alpha_i}\right|^2

    The paper's (12); 0 is perfect. The derivatives are forward sensitivities of the true law, run
    from the data's start (of its first 8 members at most). The sum is over the `dictionary` and
    the terms of the truth and of all candidates, so that candidates share one normalisation; to
    compare across calls, pass the same dictionary. On chaotic data the last frames set the weights.
    """
    errors, energies, status, note = _errors_and_energies(case)
    weights = energies.sum(axis=-1)
    if not weights[:, 0].sum() > 0:
        raise Undefined("no coefficient moves the true solution from this start")
    value, second = errors @ weights / weights.sum(axis=0)
    return Result(value, abs(value - second), 0.0, status, note)


@register_metric(question="Q5", also=("Q4",), better="lower", needs=_NEEDS)
def coef_lyapunov(case: Case, *, exponent: float | None = None, log: bool = False) -> Result:
    r"""Squared coefficient errors, weighted by sensitivities that grow at the Lyapunov rate.

    .. math:: \sum_i (\alpha_i - \hat\alpha_i)^2 \int_0^T e^{\lambda t}
        \left\|\frac{\partial u(t)}{\partial \alpha_i}\right\|_{L^2}^2 dt

    The paper's (13); 0 is perfect, and it is not normalised. λ is `exponent`, by default the true
    law's leading exponent, or 0 if that is negative. The sum is taken in logarithms: with `log` the
    value is its base-10 logarithm, and without, a value past the range of a float is `unresolved`.
    The `uncertainty` includes that of λ.
    """
    from scipy.special import logsumexp

    (errors, energies, status, note), spread = _errors_and_energies(case), 0.0
    if not errors.any():
        return Result(-math.inf if log else 0.0, 0.0, -math.inf if log else 0.0)
    if exponent is None:
        found = data_exponent(case)
        if found.status == "diverged":
            raise Undefined(f"the true law has no Lyapunov exponent: {found.note}")
        exponent, spread = max(found.value, 0.0), found.error * (found.value + found.error > 0)
        status = status if found.status == "ok" else "unresolved"
    times = case.data.field.times[: energies.shape[-1]] - case.data.field.times[0]
    weights = np.tensordot(errors, energies, 1) * np.convolve(np.diff(times), [0.5, 0.5])
    value, second, steeper = (
        float(logsumexp(rate * times, b=weights[copy]))
        for copy, rate in ((0, exponent), (1, exponent), (0, exponent + spread))
    )
    doubt = math.hypot(second - value, steeper - value) if math.isfinite(value) else 0.0
    note, decades = (
        "; ".join(filter(None, [f"exponent {exponent:.3g}", note])),
        value / math.log(10),
    )
    if log:
        return Result(decades, doubt / math.log(10), -math.inf, status, note)
    if value + doubt >= math.log(sys.float_info.max):
        note = f"about 10^{decades:.1f}, past the range of a float: pass log=True; {note}"
        return Result(sys.float_info.max, math.nan, 0.0, "unresolved", note)
    return Result(math.exp(value), math.exp(value + doubt) - math.exp(value), 0.0, status, note)


def _errors_and_energies(case: Case) -> tuple[np.ndarray, np.ndarray, str, str]:
    """By coefficient in scope, over the frames for which all have one; then a status and a note."""
    term_by_term(case.equation)
    in_one_medium(case.data, case.equation.laws)
    true, stated = {law.variable: law for law in case.true_laws}, {}
    for law in case.laws:
        if law.variable not in true or true[law.variable].lhs != law.lhs:
            raise Undefined(
                f"the truth has no law for {law.lhs}: their coefficients differ in kind"
            )
        stated[law.variable] = law.rhs
    errors = {
        (variable, term): abs(error) ** 2
        for variable, law in true.items()
        for term, error in (law.rhs - stated.get(variable, 0.0)).terms
    }
    if not (found := [s for s in sensitivities(case.study) if s.variable in true]):
        raise Undefined("neither the truth nor any candidate has a term for this field")
    # One candidate's singular term must not cost the others their rows.
    enough = max(max(s.frames for s in found) / 2, 2)
    kept, lost = [s for s in found if s.frames >= enough], [s for s in found if s.frames < enough]
    for s in lost:
        if (s.variable, s.term) in errors or not kept:
            raise Unresolved(f"there is no sensitivity to {s.term}: {s.note}")
    *_, frames, why = min(kept, key=lambda s: s.frames)
    whole = frames == len(case.data.field.times)
    notes = [] if whole else [f"over the first {frames} frames only: {why}"]
    notes += [f"{s.term} is left out of the weights: {s.note}" for s in lost]
    squares = np.array([errors.get((s.variable, s.term), 0.0) for s in kept])
    energies = np.array([s.energy[:, :frames] for s in kept])
    return squares, energies, "ok" if whole else "unresolved", "; ".join(notes)


class Sensitivity(NamedTuple):
    """To the coefficient of `term` in the true law of `variable`.

    `energy` is the squared L2 norm of du/dα by (run or companion, frame), as a mean over members.
    It is sound for the first `frames`, and `note` says why not for more.
    """

    variable: str
    term: Term
    energy: np.ndarray
    frames: int
    note: str


@memoized
def sensitivities(study: Study) -> list[Sensitivity]:
    """For the terms of the truth, of every candidate and of the dictionary."""
    assert study.stated_truth is not None
    if study.stated_truth.constraints:
        raise Undefined("sensitivities to coefficients are not solved for a law with constraints")
    left = {law.lhs: law for law in study.stated_truth.laws}
    stated = [study.stated_truth, *(c.stated for c in study.candidates if c.stated is not None)]
    laws = [law for e in stated for law in e.laws if law.lhs in left and not e.constraints]
    wanted = [(left[law.lhs], term) for law in laws for term, _ in law.rhs.terms]
    wanted += [(law, term) for law in left.values() for term in study.dictionary or ()]
    wanted, size = list(dict.fromkeys(wanted)), max(1, _TANGENTS_IN_A_RUN // len(left))
    found = []
    with progress(total=len(wanted), description="Sensitivities") as bar:
        for group in (wanted[first : first + size] for first in range(0, len(wanted), size)):
            together = _solved(study, group)
            failed = len(group) > 1 and together[0].note
            found += [_solved(study, [one])[0] for one in group] if failed else together
            bar.update(len(group))
    return found


def _solved(study: Study, group: Sequence[tuple[Law, Term]]) -> list[Sensitivity]:
    """The true law, solved together with a tangent for each term."""
    data, times, truth = study.data, study.data.field.times, study.truth
    assert truth is not None
    forcing = DataForcing(study, min(data.field.n_members, _MOST_MEMBERS))
    energies = np.full((len(group), 2, len(times)), np.nan)
    try:
        fields = data_start(study, truth, forcing.members)
        laws, start, is_complex = list(truth.laws), dict(fields), fields_are_complex(truth, fields)
        for index, (law, term) in enumerate(group):
            source = Sum.of(term)
            if (
                data.scales
            ):  # The coefficient is the stated one, and the run is in the data's units.
                alone = Equation.from_laws([Law(law.variable, law.lhs, source)])
                source = alone.rescaled(data.scales, data.field.space).laws[0].rhs
            sources = {law.variable: source}
            laws += tangent_laws(truth.laws, index, forcing=sources, complex_fields=is_complex)
            start |= {tangent_name(name, index): np.zeros_like(v) for name, v in fields.items()}
        boundary = tangent_boundary(data.boundary, range(len(group)))
        ivp = IVP(Equation.from_laws(laws), data.grid, boundary, start, data_span(study))
        solver = study.solver if study.solver.stated else sufficient(study.solver, "sensitivity")
        run = solve(ivp, solver, companion=True, record=forcing, stopwatch=study.stopwatch(truth))
        for first in range(0, len(times), forcing.block):
            frames = run.advance(times[block := slice(first, first + forcing.block)])
            for index, copy in np.ndindex(len(group), 2):
                values = (frames.values, frames.companion or frames.values)[copy]
                tangents = (values[tangent_name(name, index)] for name in truth.variables)
                energies[index, copy, block] = energy(tangents, data.grid).mean(axis=0)
        failed = min(run.outcomes, key=lambda outcome: outcome.time)
        sound = np.isfinite(energies).all(axis=(0, 1)) & (times < failed.time)
        count, note = (
            int(sound.cumprod().sum()),
            "" if sound.all() else failed.note or "it overflows",
        )
    except (Undefined, Unsolvable) as error:
        count, note = 0, str(error)
    pairs = zip(group, energies, strict=True)
    return [Sensitivity(law.variable, term, part, count, note) for (law, term), part in pairs]
