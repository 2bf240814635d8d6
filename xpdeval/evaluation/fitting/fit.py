"""`fit`: the constants of models, with intervals, and a choice between the models."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval._progress import progress
from xpdeval._text import counted, listed
from xpdeval._threads import one_blas_thread
from xpdeval.equation import Equation, Jet, Term, read_equations
from xpdeval.equation.names import spelled_out
from xpdeval.equation.parsing.axes import in_letters
from xpdeval.equation.parsing.inputs import as_text
from xpdeval.equation.parsing.scope import Context, differentiated_names
from xpdeval.evaluation.candidates import items_given
from xpdeval.evaluation.fitting.comparison import COLUMNS, compared
from xpdeval.evaluation.fitting.dimensions import Dimensions
from xpdeval.evaluation.fitting.forward import FailedRun, Forward
from xpdeval.evaluation.fitting.guess import data_scales, searched, stated_values
from xpdeval.evaluation.fitting.intervals import Estimate
from xpdeval.evaluation.fitting.model import Model, Surroundings, declared_names, generic_values
from xpdeval.evaluation.fitting.pattern_estimate import (
    PatternEstimate,
    compared_patterns,
    free_scales,
)
from xpdeval.evaluation.fitting.problem import LOSSES, ON_RUN, Problem
from xpdeval.evaluation.fitting.records import Recording
from xpdeval.evaluation.fitting.result import Fit
from xpdeval.evaluation.fitting.samples import SampledRecord
from xpdeval.evaluation.fitting.unknowns import ConstantOptions, Unknowns
from xpdeval.evaluation.fitting.weak_estimate import WeakEstimate, compared_weakly
from xpdeval.evaluation.separate import prepared_run
from xpdeval.fields.error_bars import checked_with_noise
from xpdeval.fields.errors import FieldError
from xpdeval.fields.roles import Roles
from xpdeval.fields.samples import Samples
from xpdeval.fields.several import AnyData, separate_runs
from xpdeval.fields.tidy import sample_dim
from xpdeval.simulation.boundary import walls_in_letters
from xpdeval.solvers.settings import Solver
from xpdeval.study.known_start import by_variable
from xpdeval.study.observations import Observations
from xpdeval.study.options import Options
from xpdeval.study.scattered import blank_field
from xpdeval.study.training import Training

_COLUMNS = (
    "candidate",
    "constant",
    "value",
    "uncertainty",
    "low",
    "high",
    "units",
    "status",
    "note",
)


def fit(
    models: Any,
    data: AnyData,
    *,
    constants: Sequence[str] | None = None,
    guess: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    fixed: Mapping[str, float] | None = None,
    each: Mapping[str, str] | None = None,
    observe: Mapping[str, str] | str | None = None,
    loss: str = "linear",
    bc: Any = "auto",
    noise: Any = None,
    start: Any = None,
    train: Mapping[str, Any] | None = None,
    solver: Solver | None = None,
    scales: Mapping[str, float | str] | str | None = None,
    time_unit: Any = None,
    seed: int = 0,
) -> Fit:
    """Fit each model's constants by least squares on its solution, and compare the models.

    Frames that are no trajectory, such as micrographs of different spots, are fitted by the
    statistics of their patterns. ``scales="fit"`` then adds the scales to the constants. Laws
    with constraints, such as Navier-Stokes, are fitted in weak form.

    Parameters
    ----------
    models
        Anything that `Equation` takes, a list of such, or a dict by name. Every name that is not a
        field, a coordinate or a function is a constant, in `bc`, `start` and `observe` too. A model
        with no such name has its coefficients refitted.
    data
        The measurements, on a grid or scattered; or a list or dict of runs that differ in length
        or grid.
    constants
        Names that are constants, though they could be something else: `I`, `E`, `gamma`, `v_x`.
    guess, bounds, fixed
        By constant: where to start, `(low, high)` with None for no limit, and values to hold.
    each
        By constant, the dim along which it varies: a dim of runs or, in `observe`, of sensors.
    observe
        What the instrument records, by variable of the data: ``{"signal": "a*(u + v) + b"}``.
    loss
        For outliers: ``"soft_l1"``, ``"huber"``, ``"cauchy"`` or ``"arctan"``.
    noise
        As in `evaluate`. Values are weighted by it; without it, by each field's spread.
    train
        The part of the data to fit. The rest gives `holdout_error`, in place of cross-validation.
    bc, start, solver, scales, time_unit, seed
        As in `evaluate`.

    Examples
    --------
    >>> x, t = np.linspace(0, 2 * np.pi, 32, endpoint=False), np.linspace(0, 2, 11)
    >>> u = xr.DataArray(np.exp(-0.3 * t)[:, None] * np.sin(x - t[:, None]), {"t": t, "x": x})
    >>> fit("u_t = D*u_xx - c*u_x", u).constants[["constant", "value", "status"]].round(3)
      constant  value status
    0        D    0.3     ok
    1        c    1.0     ok
    """
    if not isinstance(loss, str) or loss not in LOSSES:
        raise ValueError(f"There is no loss {loss!r}. Choose from: {', '.join(LOSSES)}.")
    shared = {"bc": bc, "noise": noise, "start": start, "train": train, "solver": solver}
    shared |= {"scales": scales, "time_unit": time_unit, "seed": seed}
    chosen = {"guess": guess, "bounds": bounds, "fixed": fixed, "each": each}
    sources, declared = _named(models), declared_names(constants)
    with one_blas_thread():
        # A name that the options treat as a constant is one, even if a coordinate has it too.
        asked_for = (
            name for names in chosen.values() if isinstance(names, Mapping) for name in names
        )
        free = {*declared, *map(spelled_out, asked_for), *_single_labels(data)}
        marked = Roles.of(data, [model for _, model in sources], free).marked(data)
        records, around = _prepared(marked, sources, observe, declared, Options(by=(), **shared))
        read = _numbered([Model.of(*pair, records[0].data, around, declared) for pair in sources])
        known = list(dict.fromkeys(name for model in read for name in model.constants))
        if unused := [repr(name) for name in declared if name not in known]:
            raise ValueError(f"constants= names {listed(unused)}, which no model has.")
        constraints = ConstantOptions.of(known, **chosen)
        asked = {"each=": each or None, "observe=": observe, "start=": start, "train=": train}
        asked |= {"loss=": None if loss == "linear" else loss, "a list": records[0].position}
        asked |= {"a constant in bc=": read[0].places["bc"] or None}
        estimates: Mapping[str, Any]
        of_runs = [name for name, value in asked.items() if value is not None]
        if _by_patterns(records, of_runs):
            estimates, rows, comparison = _matched(read, records[0], constraints)
        elif any(model.stated(generic_values(model.constants)).constraints for model in read):
            estimates, rows, comparison = _in_weak_form(read, records[0], constraints, of_runs)
        else:
            problems = {model.name: _problem(model, records, constraints, loss) for model in read}
            estimates, rows, comparison = _solved(problems)
    table = pd.DataFrame(rows, columns=[*_COLUMNS, *dict.fromkeys(constraints.each.values())])
    for dim in constraints.each.values():
        if table[dim].isna().any():
            table[dim] = pd.Series([row.get(dim) for row in rows], dtype=object)
    options = shared | chosen | {"constants": constants, "observe": observe, "loss": loss}
    return Fit(table, comparison, data, {m.name: m.form for m in read}, options, estimates)


def _single_labels(data: Any) -> list[str]:
    """What `.sel` leaves of a dim labels the whole record, and is a constant to be fitted."""
    return [spelled_out(str(n)) for n, own in getattr(data, "coords", {}).items() if not own.ndim]


def _named(models: Any) -> list[tuple[str | None, Any]]:
    if isinstance(models, pd.DataFrame | os.PathLike):
        models = read_equations(models)
    named = isinstance(models, Mapping) and not any(map(pd.api.types.is_number, models.values()))
    if named:
        found: list[tuple[str | None, Any]] = [(str(name), item) for name, item in models.items()]
    else:
        found = [
            (None, m) for m in ([models] if isinstance(models, Mapping) else items_given(models))
        ]
    if not found:
        raise ValueError("There are no models. Pass an equation, a list or a dict by name.")
    if any(isinstance(item, xr.DataArray | xr.Dataset) for _, item in found):
        raise TypeError(
            "A field has no constants to fit. The models come first, and then the data."
        )
    return found


def _numbered(models: list[Model]) -> list[Model]:
    names = [model.name for model in models]
    counts = [names[: at + 1].count(name) for at, name in enumerate(names)]
    pairs = zip(models, counts, strict=True)
    return [replace(m, name=f"{m.name} ({n})") if n > 1 else m for m, n in pairs]


def _prepared(
    data: Any,
    models: list[tuple[Any, Any]],
    observe: Any,
    declared: Sequence[str],
    options: Options,
) -> tuple[list[Recording], Surroundings]:
    def prepare(run: Any, **own: Any) -> tuple[Recording, Surroundings]:
        return _record(run, models, observe, declared, Options(**own))

    if (runs := separate_runs(data)) is None:
        record, around = prepare(data, **vars(options))
        return [record], around
    records, surroundings = [], []
    for position, key in enumerate(runs.fields):
        (record, around), trained = prepared_run(runs, key, vars(options), prepare)
        if trained is not None:
            record.data.training = Training(
                (np.full(record.shape[0], trained), *[None] * (len(record.shape) - 1))
            )
        records.append(replace(record, position=key[0] if len(key) == 1 else position))
        surroundings.append(around.starts)
        if record.data.field.variables != records[0].data.field.variables:
            raise FieldError("Every run in the list must hold the same fields.")
    if any(starts != around.starts for starts in surroundings):
        raise ValueError(
            "A start in text is the same for every run. Let its constants vary with each=, or "
            "give each run's start as a field."
        )
    return records, around


def _record(
    run: Any, models: list[tuple[Any, Any]], observe: Any, declared: Sequence[str], options: Options
) -> tuple[Recording, Surroundings]:
    fields: list[str] = []
    if observe is not None:
        if isinstance(observe, str) and isinstance(run, xr.DataArray):
            observe = {str(run.name or "signal"): observe}
        if not isinstance(observe, Mapping) or not all(
            isinstance(t, str) for t in observe.values()
        ):
            raise TypeError('observe= takes text by variable of the data: {"signal": "a*u + b"}.')
        if isinstance(run, xr.DataArray) and len(observe) == 1:
            run = run.to_dataset(name=next(iter(observe)))
        if strays := [repr(name) for name in observe if name not in getattr(run, "data_vars", ())]:
            raise FieldError(f"observe= names {listed(strays)}, which the data does not have.")
        texts = (str(m) if isinstance(m, Equation) else as_text(m, Context())[0] for _, m in models)
        fields = sorted(
            {name for text in texts for name in differentiated_names(text, declared)[0] or "u"}
        )
        if len(fields) == 1 and not isinstance(options.start, Mapping | None):
            options = replace(options, start={fields[0]: options.start})
    samples = Samples.of(run, options.noise, options.time_unit) if sample_dim(run) else None
    if samples is None:
        field = checked_with_noise(run, options.noise, options.time_unit)
    else:
        field = blank_field(samples, 0.0, dict.fromkeys(samples.space, np.arange(2.0)))
    starts = by_variable(options.start, field)
    texts_of_starts = {
        n: in_letters(s, field.axes) for n, s in starts.items() if isinstance(s, str)
    }
    around = Surroundings(
        walls_in_letters(options.bc, field.axes), texts_of_starts, observe or {}, tuple(fields)
    )
    names = around.names(declared)
    sources = {name: name for name in field.variables if name not in around.observe}
    for signal, body in around.signals(generic_values(names["observe"])).items():
        # A signal with only a gain and an offset gives its field a start and walls.
        for name in (n for n in fields if n not in sources):
            if body.coefficients.keys() - {Term()} == {Term.of(Jet(name))}:
                sources[name] = signal
                own = {name: field.stated_noise[signal]} if signal in field.stated_noise else {}
                field = replace(
                    field,
                    data=field.data.assign({name: field.data[signal]}),
                    evolving=tuple(dict.fromkeys([*field.evolving, name])),
                    stated_noise={**field.stated_noise, **own},
                )
    if lacking := [name for name in fields if name not in sources and name not in starts]:
        raise FieldError(
            f"{lacking[0]} cannot be read off the data, so its start must be given: "
            f"start={{{lacking[0]!r}: ...}}. The text may hold constants."
        )
    # Until their constants are known, the walls and the start only have to be of the right kind.
    starts |= dict.fromkeys(texts_of_starts if names["start"] else (), 0.0)
    bc = around.walls(generic_values(names["bc"]))
    options = replace(options, bc=bc, start=starts or None)
    if samples is not None:
        return SampledRecord.of(samples, sources, options), around
    return Recording(Observations.of(field, options), sources), around


def _by_patterns(records: list[Recording], asked: list[str]) -> bool:
    """`asked` needs a trajectory, and overrules frames that merely look incoherent."""
    for data in (r.data for r in records if not isinstance(r, SampledRecord)):
        if data.no_trajectory and not asked:
            return True
        if data.no_trajectory and (free_scales(data) or len(data.field.times) < 2):
            raise FieldError(
                f"fit cannot take {listed(asked)} where it matches the statistics of patterns: "
                f"{data.no_trajectory.partition(':')[0]}."
            )
    return False


def _matched(
    models: list[Model], record: Recording, constraints: ConstantOptions
) -> tuple[dict[str, PatternEstimate], list[dict[str, Any]], pd.DataFrame]:
    why = "no values that were tried give a pattern ({})"
    estimates, failures, rows = _each(PatternEstimate, why, models, record, constraints)
    cause = record.data.no_trajectory.partition(":")[0]
    advice = f" Patterns were matched because {cause}. Pass guess=, or for a trajectory set "
    _need_one(estimates, failures, advice + "attrs['coherent'] = 1 and give scales= as numbers.")
    return estimates, rows, _with_failures(compared_patterns(estimates), failures)


def _in_weak_form(
    models: list[Model], record: Recording, constraints: ConstantOptions, asked: list[str]
) -> tuple[dict[str, WeakEstimate], list[dict[str, Any]], pd.DataFrame]:
    if unfit := asked + ["scattered samples"] * isinstance(record, SampledRecord):
        raise ValueError(
            f"A law with constraints is fitted in weak form, which cannot take {listed(unfit)}."
        )
    estimates, failures, rows = _each(WeakEstimate, "{}", models, record, constraints)
    _need_one(estimates, failures)
    return estimates, rows, _with_failures(compared_weakly(estimates), failures)


def _each(
    kind: Any, why: str, models: list[Model], record: Recording, constraints: ConstantOptions
) -> tuple[dict[str, Any], dict[str, tuple[str, int]], list[dict[str, Any]]]:
    """The estimates of this kind, the models that have none, and the rows of all."""
    estimates, failures, rows = {}, {}, []
    with _stages(len(models)) as finish:
        for model in models:
            unknowns = Unknowns.of(model, [record], constraints)
            try:
                found = kind.of(model, unknowns, record)
                rows += [dict(zip(_COLUMNS, row, strict=True)) for row in found.rows()]
                estimates[model.name] = found
            except FailedRun as error:
                names = (*unknowns.names, *free_scales(record.data))
                failures[model.name] = why.format(error), len(names)
                rows += _absent(model.name, names, why.format(error))
            finish(1)
    return estimates, failures, rows


def _absent(model: str, names: Sequence[str], why: str) -> list[dict[str, Any]]:
    row = dict.fromkeys(_COLUMNS, math.nan) | {"candidate": model, "units": ""}
    return [
        row | {"constant": n, "status": "unresolved", "note": why} for n in dict.fromkeys(names)
    ]


def _need_one(
    estimates: Mapping[str, Any], failures: Mapping[str, tuple[str, int]], advice: str = ""
) -> None:
    if not estimates:
        name, (reason, _) = next(iter(failures.items()))
        raise ValueError(f"{name!r} could not be fitted: {reason}.{advice}")


def _with_failures(table: pd.DataFrame, failures: Mapping[str, tuple[str, int]]) -> pd.DataFrame:
    for name, (_, size) in failures.items():
        row = name, size, *[math.inf] * 4, math.nan, False
        table = pd.concat([table, pd.DataFrame([row], columns=COLUMNS)], ignore_index=True)
    return table


def _problem(
    model: Model, records: list[Recording], constraints: ConstantOptions, loss: str
) -> tuple[Problem, Dimensions]:
    unknowns, record = Unknowns.of(model, records, constraints), records[0]
    stated = stated_values(model, constraints.guess, constraints.fixed)
    dimensions = Dimensions.of(model, record, stated)
    variables = model.equation(dimensions.values).variables
    direct = [name for name in variables if record.sources.get(name) == name]
    signals = tuple(dict.fromkeys([*direct, *model.surroundings.observe]))
    if not signals:
        raise FieldError(f"{model.name!r} has a law for no field of the data. Pass observe=.")
    forwards = tuple(Forward(model, unknowns, each, signals) for each in records)
    sizes = dimensions.sizes(data_scales(record), constraints.fixed)
    sizes |= {name: abs(value) for name, value in stated.items() if value}
    problem = Problem(forwards, record.data.accuracy.loosest, unknowns.vector(sizes), loss)
    if problem.count <= len(unknowns):
        raise ValueError(
            f"{model.name!r} has {counted(len(unknowns), 'constant')} to fit, and the data only "
            f"{counted(problem.count, 'value')} besides those that give the start and the walls. "
            "Hold some constants with fixed=, or give more data."
        )
    return problem, dimensions


@contextmanager
def _stages(total: int) -> Iterator[Callable[[int], None]]:
    """A progress bar. A stage's length is not known, so each run covers a tenth of what is left."""
    with progress(total=total, description="fitting") as bar:
        token = ON_RUN.set(lambda: bar.update(0.1 * (1 - bar.done % 1) * (bar.done % 1 < 0.99)))
        try:
            yield lambda stages: bar.update(math.floor(bar.done + 1e-9) + stages - bar.done + 1e-9)
        finally:
            ON_RUN.reset(token)


def _solved(
    problems: Mapping[str, tuple[Problem, Dimensions]],
) -> tuple[dict[str, Estimate], list[dict[str, Any]], pd.DataFrame]:
    if len({frozenset(problem.forwards[0].signals) for problem, _ in problems.values()}) > 1:
        raise ValueError(
            "Models are compared on the same values, so each needs laws for the same observed "
            "fields."
        )
    estimates, failures, rows = {}, {}, []
    with _stages(3 * len(problems) + 1) as finish:
        for name, (problem, dimensions) in problems.items():
            try:
                found = searched(problem, dimensions)
            except FailedRun as error:
                why = f"no starting values gave a solution ({error}): pass guess="
                failures[name] = why, len(problem.unknowns)
                rows += _absent(name, problem.unknowns.names, why)
                finish(3)
                continue
            finish(1)
            estimates[name] = Estimate.settled(*found)
            finish(1)
            rows += _rows(estimates[name])
            finish(1)
        _need_one(estimates, failures)
        table = compared(_on_the_same_values(estimates))
    return estimates, rows, _with_failures(table, failures)


def _on_the_same_values(estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """If one model's runs had to be restarted, all are compared with those restarts."""
    periods = np.array([[f.period for f in e.problem.forwards] for e in estimates.values()])
    common = np.where(periods, periods, periods.max(axis=0)).min(axis=0)
    found = dict(estimates)
    for (name, estimate), own in zip(estimates.items(), periods, strict=True):
        if (own != common).any():
            problem, vector = estimate.problem.restarted(common.tolist()), estimate.point.vector
            problem = problem.within(np.inf)
            predicted = problem.attempt(vector)
            if not np.isfinite(predicted).all():
                raise ValueError(
                    f"{name!r} cannot be restarted from the data, as the others are. Fit it alone."
                )
            found[name] = Estimate.settled(problem, problem.polished(vector, predicted))
    return found


def _rows(estimate: Estimate) -> list[dict[str, Any]]:
    problem, vector = estimate.problem, estimate.point.vector
    model, unknowns, forward = problem.model, problem.unknowns, problem.forwards[0]
    values = {
        **unknowns.constraints.fixed,
        **dict(zip(unknowns.names, vector.tolist(), strict=True)),
    }
    units = (
        {} if model.scales else Dimensions.of(model, forward.record, values).units(forward.record)
    )
    remarks = [f"runs restart from the data every {forward.period} frames"] * bool(forward.period)
    remarks += dict.fromkeys(note for each in problem.forwards for note in each.record.remarks)
    guessed = next(
        filter(None, (each.record.doubt(model, values) for each in problem.forwards)), ""
    )
    rows = []
    for entry, name in enumerate(unknowns.names):
        doubt = estimate.doubt(entry) or guessed
        numbers = vector[entry], estimate.uncertainty[entry], *estimate.intervals[entry]
        status, note = "unresolved" if doubt else "ok", "; ".join(filter(None, [doubt, *remarks]))
        row = model.name, name, *numbers, units.get(name, ""), status, note
        rows.append(dict(zip(_COLUMNS, row, strict=True)) | unknowns.label(entry))
    return rows
