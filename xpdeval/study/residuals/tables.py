"""Which tables a study gathers.

As a rule there is one of each form, over the terms of all equations. Where a derivative cannot be
taken at every point, equations that lose different points get tables of their own, so that a score
does not depend on its rivals. Only the criteria, which need one sample, still share a table.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.leaves import remembers
from xpdeval.equation.terms import ONE, Law, Sum, Term
from xpdeval.fields.probe import each_member
from xpdeval.numerics.gaps import bridge_gaps, fill_holes
from xpdeval.numerics.noise.denoising import Band, signal_band
from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.numerics.origin import singular_points
from xpdeval.numerics.weak.by_parts import divergence_form
from xpdeval.numerics.window import Window
from xpdeval.study.memo import memoized
from xpdeval.study.observations import Observations
from xpdeval.study.residuals.balances import tested_laws
from xpdeval.study.residuals.basis import choose_basis
from xpdeval.study.residuals.gathering import keeps_columns
from xpdeval.study.residuals.moments import TableMoments
from xpdeval.study.residuals.strong import StrongTable
from xpdeval.study.residuals.term_table import (
    TermTable,
    costly,
    has_complex_numbers,
    leaves,
)
from xpdeval.study.residuals.weak import WeakTable
from xpdeval.study.result import NoValue
from xpdeval.study.statistics import Block
from xpdeval.study.study import Study

#: A floor below this share of the left-hand side's energy, 1% of its size, is of no concern.
NEGLIGIBLE = 1e-4
FORMS = ("auto", "strong", "weak")

_FLOOR_POINTS = 2**16
_TRIAL_FRAMES = 16
# Independent values of noise from which a floor is known to within about 7%.
_FLOOR_VALUES = 400
# The most draws: for a large record, and for one so small that `_DRAWN_POINTS` pay for more.
_MOST_DRAWS, _DRAWN_POINTS = (8, 40), 2**14
# Past this, factorising a table again for a new term costs as much as the term does.
_MOST_SHARED = 64
# Noise below this share of the data's size is lost in the floor that its accuracy sets.
_FAINT = 1e-11


@dataclass(frozen=True, eq=False)
class _Peers:
    """Equations that lose the same points."""

    equations: list[Equation]


def strong_table(study: Study, equation: Equation | None = None) -> StrongTable:
    """On the points at which this equation can be scored, or by default all of them."""
    return _strong_table(study, _peers(study, "strong", equation))


def weak_table(
    study: Study, width: float = 1.0, *, draws: int | None = None, equation: Equation | None = None
) -> WeakTable:
    """By default with enough draws of noise to know the floor. `equation` is as above."""
    return _weak_table(study, _peers(study, "weak", equation), width, draws)


@memoized
def _strong_table(study: Study, peers: _Peers | None) -> StrongTable:
    data, frames = study.data, len(study.data.field.times)
    stride = 1 if "t" in data.by else max(frames * data.grid.size // _FLOOR_POINTS, 1)
    # With u_t taken from the truth, clean data leaves nothing to estimate.
    draws = 0 if data.options.paper and not data.probe.noisy else 1
    common = _common(study, peers, "strong", with_lhs=not data.options.paper)
    return StrongTable(**common, draws=draws, stride=min(stride, 1 + frames // 32))


@memoized
def _weak_table(study: Study, peers: _Peers | None, width: float, draws: int | None) -> WeakTable:
    """One table serves batch after batch, and grows by their terms, while it costs none points."""
    shared = {} if peers or study.data.has_holes else _shared_tables(study.data)
    last, terms = shared.get((width, draws)), _terms(all_laws(study))
    if last and terms <= last.columns.keys():
        return last
    table = _own_weak_table(study, peers, width, draws)
    if table.poles or costly(table.leaves, study.data) or table.is_complex != study.data.is_complex:
        return table
    terms |= set(last.terms if last else ())
    wider = dataclasses.replace(table, terms=tuple(sorted(terms, key=lambda term: term.key)))
    if len(terms) > _MOST_SHARED or not keeps_columns(wider, study.data):
        return table
    shared[width, draws] = wider
    return wider


@memoized
def _shared_tables(data: Observations) -> dict[tuple[float, int | None], WeakTable]:
    return {}


def _own_weak_table(
    study: Study, peers: _Peers | None, width: float, draws: int | None
) -> WeakTable:
    common, probe = _common(study, peers, "weak"), study.data.probe
    # Only a field's holes bear on the test functions.
    fields = {jet.field for term in common["terms"] for jet in term.jets if probe.missing}
    basis = choose_basis(study.data, width, frozenset(fields - common["sparse"]))
    values = basis.size * basis.independence([False] * len(basis.axes))
    points = study.data.grid.size * len(study.data.field.times)
    affordable = int(np.clip(_DRAWN_POINTS // points, *_MOST_DRAWS))
    draws = draws or min(math.ceil(_FLOOR_VALUES / values), affordable)
    audible = any(level > _FAINT * probe.rms[name] for name, level in probe.noise.items())
    return WeakTable(**common, draws=draws * audible, basis=basis, bands=signal_bands(study.data))


def rivals_cost_points(study: Study, form: str) -> bool:
    """Whether the table of all equations may lack points that some of them could be scored on."""
    return bool(_groups(study, form, study.data.has_holes))


def table_for(study: Study, form: str) -> TermTable:
    if form not in FORMS:
        raise ValueError(f"residual cannot be {form!r}. Choose from: {', '.join(FORMS)}.")
    form = better_form(study) if form == "auto" else form
    return strong_table(study) if form == "strong" else weak_table(study)


def combination(
    table: TermTable, expression: Sum, *, less: Sum | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The columns that a sum, or a difference of two, uses, and its coefficients."""
    weights = {table.columns[term]: value for term, value in expression.terms}
    for term, value in less.terms if less else ():
        column = table.columns[term]
        if left := weights.pop(column, 0) - value:
            weights[column] = left
    return np.array(list(weights), int), np.array(list(weights.values()))


def quadratic(grams: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (grams[..., columns[:, None], columns] @ values @ values.conj()).real


@memoized
def all_laws(study: Study, form: str = "weak") -> tuple[Law, ...]:
    return _laws(study, study.equations, form)


def _laws(study: Study, equations: Iterable[Equation], form: str) -> tuple[Law, ...]:
    """As they are tested. An equation that cannot be says why when it is scored."""
    found: list[Law] = []
    for equation in equations:
        with contextlib.suppress(NoValue):
            found += tested_laws(study.data, equation, form)
    return tuple(dict.fromkeys(found))


def _peers(study: Study, form: str, equation: Equation | None) -> _Peers | None:
    """None if all equations lose the same points as this one."""
    groups = _groups(study, form, study.data.has_holes)
    return groups.get(equation) if groups and equation else None


@memoized
def _groups(study: Study, form: str, holed: bool) -> dict[Equation, _Peers]:
    groups: dict[frozenset, _Peers] = {}
    for equation in study.equations if len(study.equations) > 1 else ():
        terms = _evaluated(_terms(_laws(study, [equation], form)), form)
        lost = costly(leaves(terms), study.data) | singular_points(terms, study.data.grid)
        groups.setdefault(lost, _Peers([])).equations.append(equation)
    apart = groups.values() if len(groups) > 1 else ()
    return {equation: peers for peers in apart for equation in peers.equations}


def _evaluated(terms: set[Term], form: str) -> set[Term]:
    """What is computed on the grid: in weak form, what the test functions leave of each term."""
    if form != "weak":
        return terms
    return {inner for term in terms for *_, inner in divergence_form(term)}


def _terms(laws: Sequence[Law], *, with_lhs: bool = True) -> set[Term]:
    lhs = {term for law in laws for term, _ in law.response.terms} if with_lhs else set()
    return lhs | {term for law in laws for term, _ in law.rhs.terms}


def _common(
    study: Study, peers: _Peers | None, form: str, *, with_lhs: bool = True
) -> dict[str, Any]:
    laws, probe = all_laws(study, form), study.data.probe
    if peers:
        response = [study.truth] if study.truth and not with_lhs else []
        laws = _laws(study, (*peers.equations, *response), form)
    used = _terms(laws, with_lhs=with_lhs)
    terms = tuple(sorted(used or {ONE}, key=lambda term: term.key))
    return {
        "terms": terms,
        "kept": tuple(dim in study.by for dim in ("t", *study.data.grid.names)),
        # A transform rounds by a few units in the last place.
        "noise_models": {
            name: _at_least(model, 4e-16 * probe.rms[name])
            for name, model in probe.noise_models.items()
        },
        "times": study.data.field.times,
        "noisy": probe.noisy,
        "seed": study.options.seed,
        "is_complex": study.data.is_complex or any(map(has_complex_numbers, terms)),
        "poles": singular_points(_evaluated(used, form), study.data.grid),
        "sparse": frozenset() if peers else _sparse_fields(study),
    }


def _at_least(model: NoiseModel, level: float) -> NoiseModel:
    members = tuple(_at_least(member, level) for member in model.members)
    return dataclasses.replace(model, level=max(model.level, level), members=members)


def _sparse_fields(study: Study) -> frozenset[str]:
    """Those that some equation does without, and that lack most of the points which it has."""
    if not study.data.probe.missing:
        return frozenset()
    present = study.data.probe.presence
    least = (
        min(present[n] for n in (*e.variables, *e.given) if n in present) for e in study.equations
    )
    fullest = max(least, default=0)
    return frozenset(name for name, share in present.items() if share < fullest / 2)


@memoized
def signal_bands(data: Observations) -> dict[str, list[Band]]:
    bands, probe, grid = {}, data.probe, data.grid

    def band(runs: np.ndarray, noise: NoiseModel) -> Band:
        frames = runs.reshape(-1, *grid.shape)
        if np.isnan(frames).any():
            frames = fill_holes(bridge_gaps(frames[:: max(len(frames) // 16, 1)], grid), grid)
            frames = frames[np.isfinite(frames).all(axis=grid.array_axes)]
        return signal_band(frames, grid, noise) if len(frames) else (None,) * len(grid.axes)

    for name, model in probe.noise_models.items() if probe.noisy else ():
        if model.level > 1e-6 * probe.std[name]:
            samples = each_member(data.field) if model.members else [probe.runs]
            bands[name] = [band(s.values[name], model.member(m)) for m, s in enumerate(samples)]
    return bands


@memoized
def better_form(study: Study) -> str:
    """StrongTable, unless a trial on the first and last frames finds any law's floor to matter."""
    if study.options.paper:
        return "strong"
    table, runs = strong_table(study), study.data.probe.runs
    if study.data.probe.noisy or any(map(remembers, table.leaves)):
        return "weak"
    count = min(runs.times.shape[1], _TRIAL_FRAMES)
    trial = dataclasses.replace(
        table, kept=(False,) * len(table.kept), times=runs.times[0, :count], stride=1
    )
    parts = []
    for run, frames in ((0, slice(count)), (-1, slice(-count, None))):
        arrays = {name: array[run, frames][None] for name, array in runs.values.items()}
        window = Window(runs.times[run, frames], arrays)
        block = Block(window, slice(0, count), 0, slice(0, 1), np.ones((), bool), study.data.grid)
        parts.append(trial.finish(trial.update(None, block)))
    moments = TableMoments.joined(parts, 0).pooled(0)[(0,) * parts[0].count.ndim]
    if moments.count < count * study.data.grid.size:
        return "weak"
    energies = (abs(moments.triangle) ** 2).sum(axis=0)
    for law in all_laws(study, "strong"):
        columns, values = combination(table, law.response, less=law.rhs)
        if moments.broken[columns].any():
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            floor = quadratic(moments.grams, columns, values).max()
        if floor > NEGLIGIBLE * energies[combination(table, law.response)[0]].sum():
            return "weak"
    return "strong"
