"""Which tables a study gathers: one of each form, over the terms of all its equations."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from xpdeval.equation.leaves import remembers
from xpdeval.equation.terms import ONE, Law, Sum, Term
from xpdeval.metrics.residuals.moments import Moments
from xpdeval.metrics.residuals.strong import Strong
from xpdeval.metrics.residuals.supports import choose_supports, sparse_fields
from xpdeval.metrics.residuals.tabulation import Tabulation, has_complex_numbers
from xpdeval.metrics.residuals.weak import Weak
from xpdeval.metrics.statistics import Block
from xpdeval.numerics.denoising import Band, signal_band
from xpdeval.numerics.engine import Window
from xpdeval.numerics.gaps import bridge_gaps, fill_holes

if TYPE_CHECKING:
    from xpdeval.metrics.study import Study

#: A floor below this share of the left-hand side's energy, 1% of its size, is of no concern.
NEGLIGIBLE = 1e-4
FORMS = ("auto", "strong", "weak")

_FLOOR_POINTS = 2**16
_TRIAL_FRAMES = 16
# Independent values of noise from which a floor is known to within about 7%.
_FLOOR_VALUES = 400
_MOST_DRAWS = 8
# Noise below this share of the data's size is lost in the floor that its accuracy sets.
_FAINT = 1e-11


def strong_table(study: Study) -> Strong:
    def build() -> Strong:
        frames, common = len(study.field.times), _common(study, with_lhs=not study.paper)
        stride = 1 if "t" in study.by else max(frames * study.grid.size // _FLOOR_POINTS, 1)
        # With u_t taken from the truth, clean data leaves nothing to estimate.
        draws = 0 if study.paper and not study.probe.noisy else 1
        return Strong(**common, draws=draws, stride=min(stride, 1 + frames // 32))

    return study.cached("strong table", build)


def weak_table(study: Study, width: float = 1.0, *, draws: int | None = None) -> Weak:
    """By default with enough draws of noise to know the floor."""

    def build() -> Weak:
        if draws is not None:
            usual = weak_table(study, width)
            return dataclasses.replace(usual, draws=draws) if usual.draws else usual
        supports, common, probe = choose_supports(study, width), _common(study), study.probe
        values = supports.size * supports.independence([False] * len(supports.axes))
        audible = any(level > _FAINT * probe.rms[name] for name, level in probe.noise.items())
        wanted = min(math.ceil(_FLOOR_VALUES / values), _MOST_DRAWS) if audible else 0
        return Weak(**common, draws=wanted, supports=supports, bands=_bands(study))

    return study.cached(("weak table", width, draws), build)


def table_for(study: Study, form: str) -> Tabulation:
    if form not in FORMS:
        raise ValueError(f"residual cannot be {form!r}. Choose from: {', '.join(FORMS)}.")
    if form == "auto":
        form = study.cached("form of residual", lambda: _better_form(study))
    return strong_table(study) if form == "strong" else weak_table(study)


def moments_of(study: Study, table: Tabulation) -> Moments:
    """With an axis per ensemble dim, then time and space; of length 1 where not a `by` dim."""

    def arrange() -> Moments:
        moments, field = study.total(table), study.field
        moments = moments.reshaped((*field.ensemble_shape, *moments.count.shape[1:]))
        for axis, dim in enumerate(field.ensemble):
            moments = moments if dim in study.by else moments.pooled(axis)
        return moments

    return study.cached(("moments", table), arrange)


def combination(table: Tabulation, expression: Sum) -> tuple[np.ndarray, np.ndarray]:
    """The columns that a sum uses, and its coefficients."""
    columns = np.array([table.columns[term] for term, _ in expression.terms], int)
    return columns, np.array([value for _, value in expression.terms])


def quadratic(grams: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (grams[..., columns[:, None], columns] @ values @ values.conj()).real


def all_laws(study: Study) -> tuple[Law, ...]:
    laws = (law for equation in study.equations for law in equation.laws)
    return study.cached("distinct laws", lambda: tuple(dict.fromkeys(laws)))


def _common(study: Study, *, with_lhs: bool = True) -> dict[str, Any]:
    laws, probe = all_laws(study), study.probe
    used = {Term.of(lhs) for lhs in {law.lhs for law in laws}} if with_lhs else set()
    used.update(term for law in laws for term, _ in law.rhs.terms)
    terms = tuple(sorted(used or {ONE}, key=lambda term: term.key))
    kinds = (study.field.data[name].dtype.kind for name in study.field.variables)
    return {
        "terms": terms,
        "kept": tuple(dim in study.by for dim in ("t", *study.grid.names)),
        # A transform rounds by a few units in the last place.
        "levels": {n: max(level, 4e-16 * probe.rms[n]) for n, level in probe.noise.items()},
        "times": study.field.times,
        "noisy": probe.noisy,
        "seed": study.seed,
        "is_complex": "c" in kinds or any(map(has_complex_numbers, terms)),
        "sparse": sparse_fields(study),
    }


def _bands(study: Study) -> dict[str, Band]:
    bands, probe, grid = {}, study.probe, study.grid
    for name, runs in probe.runs.values.items() if probe.noisy else ():
        frames = runs.reshape(-1, *grid.shape)
        if probe.missing:
            frames = fill_holes(bridge_gaps(frames[:: max(len(frames) // 16, 1)], grid), grid)
            frames = frames[np.isfinite(frames).all(axis=grid.array_axes)]
        if len(frames) and probe.noise[name] > 1e-6 * probe.std[name]:
            bands[name] = signal_band(frames, grid, probe.noise[name])
    return bands


def _better_form(study: Study) -> str:
    """Strong, unless a trial on the first and last frames finds any law's floor to matter."""
    if study.paper:
        return "strong"
    table, runs = strong_table(study), study.probe.runs
    if study.probe.noisy or any(map(remembers, table.leaves)):
        return "weak"
    count = min(runs.times.shape[1], _TRIAL_FRAMES)
    trial = dataclasses.replace(
        table, kept=(False,) * len(table.kept), times=runs.times[0, :count], stride=1
    )
    parts = []
    for run, frames in ((0, slice(count)), (-1, slice(-count, None))):
        arrays = {name: array[run, frames][None] for name, array in runs.values.items()}
        window = Window(runs.times[run, frames], arrays)
        block = Block(window, slice(0, count), 0, slice(0, 1), np.ones((), bool), study.grid)
        parts.append(trial.finish(trial.update(None, block)))
    moments = Moments.joined(parts, 0).pooled(0)[(0,) * parts[0].count.ndim]
    if moments.count < count * study.grid.size:
        return "weak"
    energies = (abs(moments.triangle) ** 2).sum(axis=0)
    for law in all_laws(study):
        columns, values = combination(table, Sum.of(law.lhs) - law.rhs)
        if moments.broken[columns].any():
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            floor = quadratic(moments.grams, columns, values).max()
        if floor > NEGLIGIBLE * energies[table.columns[Term.of(law.lhs)]]:
            return "weak"
    return "strong"
