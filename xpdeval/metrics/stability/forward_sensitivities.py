"""How far the true law's solution moves with each coefficient, by solving its tangent equations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpdeval._progress import progress
from xpdeval.equation import Equation
from xpdeval.equation.terms import Law, Sum, Term
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.tangent import tangent_boundary, tangent_laws, tangent_name
from xpdeval.solvers.accuracy import sufficient
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.solve import Integration, solve
from xpdeval.study.result import Undefined
from xpdeval.study.study import Study
from xpdeval.study.trials import (
    DataForcing,
    data_span,
    data_start,
    energy,
    fields_are_complex,
)

_MOST_MEMBERS = 8
_TANGENTS_IN_A_RUN = 6


class Coefficient(NamedTuple):
    """That of `term` in the law of `variable`."""

    variable: str
    term: Term


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """The squared L2 norm of du/dα by (run or companion, frame), as a mean over members.

    It is sound for the first `frames`; `note` says why not for more.
    """

    energy: np.ndarray
    frames: int
    note: str = ""


def sensitivities(study: Study) -> dict[Coefficient, Sensitivity]:
    """For the terms of the truth, the dictionary and every candidate. They are computed once."""
    return study.cached("forward sensitivities", lambda: _all(study))


def _all(study: Study) -> dict[Coefficient, Sensitivity]:
    assert study.stated_truth is not None
    left = {law.lhs for law in study.stated_truth.laws}
    stated = [study.stated_truth, *(c.stated for c in study.candidates if c.stated is not None)]
    laws = [law for equation in stated for law in equation.laws]
    wanted = [
        Coefficient(law.variable, t) for law in laws if law.lhs in left for t, _ in law.rhs.terms
    ]
    wanted += [
        Coefficient(v, t) for v in study.stated_truth.variables for t in study.dictionary or ()
    ]
    wanted = list(dict.fromkeys(wanted))
    if not wanted:
        raise Undefined("neither the truth nor any candidate has a term")
    size = max(1, _TANGENTS_IN_A_RUN // len(left))
    found: dict[Coefficient, Sensitivity] = {}
    with progress(total=len(wanted), description="Sensitivities") as bar:
        for first in range(0, len(wanted), size):
            group = wanted[first : first + size]
            together = _solved(study, group)
            if len(group) > 1 and together[0].note:
                together = [_solved(study, [coefficient])[0] for coefficient in group]
            found |= zip(group, together, strict=True)
            bar.update(len(group))
    return found


def _solved(study: Study, group: Sequence[Coefficient]) -> list[Sensitivity]:
    times, truth = study.data.field.times, study.truth
    assert truth is not None
    data = DataForcing(study, min(study.data.field.n_members, _MOST_MEMBERS))
    energies = np.full((len(group), 2, len(times)), np.nan)
    try:
        trial = _begin(study, truth, group, data)
        for first in range(0, len(times), data.block):
            block = slice(first, first + data.block)
            frames = trial.advance(times[block])
            for copy, values in enumerate((frames.values, frames.companion or frames.values)):
                for index in range(len(group)):
                    tangents = (values[tangent_name(name, index)] for name in truth.variables)
                    energies[index, copy, block] = energy(tangents, study.data.grid).mean(axis=0)
    except (Undefined, Unsolvable) as error:
        return [Sensitivity(part, 0, str(error)) for part in energies]
    failed = min(trial.outcomes, key=lambda outcome: outcome.time)
    sound = np.isfinite(energies).all(axis=(0, 1)) & (times < failed.time)
    count = int(sound.cumprod().sum())
    note = "" if sound.all() else failed.note or "it overflows"
    return [Sensitivity(part, count, note) for part in energies]


def _begin(
    study: Study, truth: Equation, group: Sequence[Coefficient], data: DataForcing
) -> Integration:
    start = data_start(study, truth, data.members)
    is_complex = fields_are_complex(truth, start)
    zeros = {name: np.zeros_like(values) for name, values in start.items()}
    laws = list(truth.laws)
    for index, coefficient in enumerate(group):
        forcing = {coefficient.variable: _in_data_units(study, coefficient)}
        laws += tangent_laws(truth.laws, index, forcing=forcing, complex_fields=is_complex)
        start |= {tangent_name(name, index): values for name, values in zeros.items()}
    boundary = tangent_boundary(study.data.boundary, range(len(group)))
    equation, span = Equation.from_laws(laws), data_span(study)
    ivp = IVP(equation, study.data.grid, boundary, start, span)
    solver = study.solver if study.solver.stated else sufficient(study.solver, "sensitivity")
    return solve(ivp, solver, companion=True, record=data, stopwatch=study.stopwatch(truth))


def _in_data_units(study: Study, coefficient: Coefficient) -> Sum:
    """What a unit change of the stated coefficient adds to the law that is solved."""
    term = Sum.of(coefficient.term)
    if not study.data.scales:
        return term
    assert study.stated_truth is not None
    (lhs,) = (law.lhs for law in study.stated_truth.laws if law.variable == coefficient.variable)
    alone = Equation.from_laws([Law(coefficient.variable, lhs, term)])
    return alone.rescaled(study.data.scales, study.data.field.space).laws[0].rhs
