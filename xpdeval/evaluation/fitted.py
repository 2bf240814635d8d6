"""A `Fit` as candidates: its laws, each with the data and the options that it was fitted under."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval.equation import Equation, Jet, Term
from xpdeval.evaluation.candidates import FittedLaw
from xpdeval.evaluation.fitting.result import Fit
from xpdeval.evaluation.pooling import joined
from xpdeval.evaluation.setting import set_up
from xpdeval.fields.error_bars import noise_for
from xpdeval.fields.errors import FieldError
from xpdeval.fields.several import separate_runs
from xpdeval.study.study import Origin, Study

_BROUGHT = ("bc", "start", "noise", "scales", "time_unit")


class NotScorable(FieldError):
    """The fit is sound, but the data does not show the fields that its laws are about."""


@dataclass(frozen=True, eq=False)
class FitPart:
    """Models that share their walls and start, on the members that have these `labels`."""

    candidates: dict[str, Any]
    data: Any
    options: dict[str, Any]
    labels: Mapping[str, Any]


def fit_among(candidates: Any) -> Fit | None:
    """The Fit that the candidates are, or that their list or dict holds."""
    items = candidates.values() if isinstance(candidates, dict) else candidates
    items = items if isinstance(candidates, dict | list | tuple) else [candidates]
    fits = [item for item in items if isinstance(item, Fit)]
    if fits[1:]:
        raise ValueError("Each Fit has its own walls and start: evaluate them one at a time.")
    return fits[0] if fits else None


def parts_of(candidates: Any, data: Any, options: Mapping[str, Any]) -> list[FitPart]:
    """Options that the user gave stand before the fit's. Other candidates share the fit's."""
    fit = fit_among(candidates)
    assert fit is not None
    names, rivals = _names(candidates, fit)
    if data is None:
        laws = {
            names[name] + title.removeprefix(name): _law(fit, name, labels)
            for title, (name, _, labels) in fit.variants.items()
        }
        return [FitPart(laws | rivals, None, dict(options), {})]
    given = {
        name: value
        for name, value in options.items()
        if name not in _BROUGHT or not (value is None or (name == "bc" and value == "auto"))
    }
    parts: dict[Any, FitPart] = {}
    for number, (labels, members) in enumerate(_groups(fit, data)):
        for name, estimate in fit.estimates.items():
            places = estimate.model.places
            apart = any(places[place] for place in ("bc", "start", "observe"))
            if apart and rivals:
                raise ValueError(
                    f"The walls, start or gains were fitted to suit {name!r}, so other candidates "
                    "cannot share them. Evaluate those apart, and concatenate the tables."
                )
            brought = {k: v for k, v in fit.options_at(name, labels).items() if k in _BROUGHT}
            if estimate.record.data.fitted and (rivals or len(fit.estimates) > 1):
                # Each law has units of its own, which a shared study finds again for each.
                brought["scales"] = fit.options["scales"]
            if not _is_fitted(data, fit):
                runs = separate_runs(members)
                first = next(iter(runs.fields.values())) if runs else members
                brought["noise"] = noise_for(first, brought["noise"])
            own = _cut({k: v for k, v in brought.items() if v is not None} | given, labels)
            run, law = members, _law(fit, name, labels)
            if estimate.model.surroundings.observe:
                run, own = _calibrated(fit, name, labels, run, own)
            part = parts.setdefault((number, apart and name), FitPart({}, run, own, labels))
            part.candidates[names[name]] = law
        part.candidates.update(_cut(rivals, labels))
    return list(parts.values())


def sole_part(candidates: Any, data: Any, options: Mapping[str, Any]) -> FitPart:
    """For work that sets all the candidates in one study."""
    first, *others = parts_of(candidates, data, options)
    if any(part.labels != first.labels for part in others):
        dim, label = next(iter(first.labels.items()))
        raise ValueError(
            f"The fit has constants for each {dim}. Choose one, as with data.sel({dim}={label})."
        )
    if others:
        raise ValueError(
            "Each model of this fit has its own walls, start or gains. Choose one, as with "
            f"fit.select({next(iter(first.candidates))!r}), or see them all with xe.plot.fit."
        )
    return first


def study_of(candidates: Any, data: Any = None, **options: Any) -> Study:
    """As `set_up`, for candidates that may hold a Fit."""
    if not fit_among(candidates):
        return set_up(candidates, data, **options)
    part = sole_part(candidates, data, options)
    return set_up(part.candidates, part.data, **part.options)


def stacked(
    parts: Iterable[FitPart], tables: Iterable[pd.DataFrame], by: tuple[str, ...] | None = None
) -> pd.DataFrame:
    """One table from each part's. Dims along which constants vary are pooled if not in `by`."""
    pairs = list(zip(parts, tables, strict=True))
    table = pd.concat([own.assign(**part.labels) for part, own in pairs], ignore_index=True)
    dims = tuple(pairs[0][0].labels)
    if by is not None and not set(dims) <= set(by):
        table.attrs = {"bc": ""}
        groups = dict(iter(table.groupby(list(dims), sort=False)))
        table = joined(groups, dims, by, held_out=False)
    order = table.groupby("candidate", sort=False).ngroup()
    table = table.iloc[np.argsort(order, kind="stable")].reset_index(drop=True)
    table.attrs = pairs[0][1].attrs | {"equations": {}, "forms": {}}
    for part, own in reversed(pairs):
        where = ", ".join(f"{dim}={label}" for dim, label in part.labels.items())
        for name, text in own.attrs.get("equations", {}).items():
            table.attrs["equations"][f"{name} [{where}]" if where else name] = text
            table.attrs["forms"][name] = getattr(part.candidates[name], "form", text)
    table.attrs["bc"] = " | ".join(dict.fromkeys(str(own.attrs.get("bc")) for _, own in pairs))
    return table


def _names(candidates: Any, fit: Fit) -> tuple[dict[str, str], dict[str, Any]]:
    """What each model is called in the table, and the other candidates by name."""
    names = {name: name for name in fit.estimates}
    if isinstance(candidates, dict):
        rivals = {str(name): item for name, item in candidates.items() if item is not fit}
        key = next(str(name) for name, item in candidates.items() if item is fit)
        names = {name: f"{key}: {name}" if len(names) > 1 else key for name in names}
    else:
        items = [item for item in ([] if candidates is fit else candidates) if item is not fit]
        if not all(isinstance(item, str | Equation) for item in items):
            raise TypeError("Beside a Fit, name the other candidates: pass them all in a dict.")
        rivals = {str(item): item for item in items}
    if shared := set(names.values()) & set(rivals):
        raise ValueError(f"Two candidates are called {min(shared)!r}. Name them in a dict.")
    return names, rivals


def _is_fitted(data: Any, fit: Fit) -> bool:
    return data is fit.data or (
        isinstance(data, xr.DataArray | xr.Dataset) and data.equals(fit.data)
    )


def _groups(fit: Fit, data: Any) -> list[tuple[dict[str, Any], Any]]:
    """The labels and the data of each set of members that share their constants."""
    record = next(iter(fit.estimates.values())).record
    dims = [d for d in dict.fromkeys(fit.varies.values()) if record.labels(d) is not None]
    if not dims:
        return [({}, data)]
    if isinstance(data, list | tuple | dict):
        runs = data.items() if isinstance(data, dict) else enumerate(data)
        labelled = (run if "run" in run.coords else run.assign_coords(run=at) for at, run in runs)
        found = (group for run in labelled for group in _groups(fit, run))
        return [({"run": run["run"].values.flat[0]} | labels, run) for labels, run in found]
    if lacking := [dim for dim in dims if dim not in (*data.coords, *data.dims)]:
        raise FieldError(
            f"The fit has constants for each {lacking[0]}, and the data does not say which it "
            f"is. Label it, as with .assign_coords({lacking[0]}=...)."
        )
    columns = (array.values.ravel() for array in xr.broadcast(*(data[dim] for dim in dims)))
    distinct = dict.fromkeys(zip(*columns, strict=True))
    groups = [dict(zip(dims, group, strict=True)) for group in distinct]
    return [(labels, _cut(data, labels)) for labels in groups]


def _cut(given: Any, labels: Mapping[str, Any]) -> Any:
    """With every field in it cut to the members that have these labels."""
    if isinstance(given, dict):
        return {name: _cut(item, labels) for name, item in given.items()}
    if isinstance(given, list):
        return [_cut(item, labels) for item in given]
    for dim, label in labels.items() if isinstance(given, xr.DataArray | xr.Dataset) else ():
        if dim in (*given.coords, *given.dims) and given[dim].ndim:
            labelled = given.assign_coords({d: given[d] for d in given[dim].dims})
            chosen = labelled[dim] == label
            given = labelled.isel(
                {d: chosen.any(set(chosen.dims) - {d}).values for d in chosen.dims}
            )
    return given


def _law(fit: Fit, name: str, labels: Mapping[str, Any]) -> FittedLaw:
    """A constant is counted in the first law that holds it."""
    model, unknowns = fit.estimates[name].model, fit.estimates[name].unknowns
    values = fit.values(name, labels)
    equation = model.stated(values)
    counts = dict.fromkeys(equation.variables, 0)
    for constant in set(model.places["law"]) & set(unknowns.names):
        moved = model.stated(values | {constant: 1.01 * values[constant] or 1e-3})
        changed = (a.variable for a, b in zip(equation.laws, moved.laws, strict=True) if a != b)
        counts[next(changed, equation.variables[0])] += 1
    others = len(unknowns.within(labels)) - sum(counts.values())
    return FittedLaw(equation, model.form, Origin(counts, others))


def _calibrated(
    fit: Fit, name: str, labels: Mapping[str, Any], data: Any, options: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The fields behind signals that have only a gain and an offset, with their error bars."""
    estimate = fit.estimates[name]
    observe, sources = estimate.model.surroundings.observe, estimate.record.sources
    fields = [field for field in estimate.model.surroundings.fields if field in sources]
    if not fields or isinstance(data, list | tuple | dict) or options.get("reference") is not None:
        raise NotScorable(
            "The metrics compare fields, and what observe= records here cannot be turned back into "
            "one. Read fit.comparison and xe.plot.fit(fit), or score the laws alone: evaluate(fit)."
        )
    signals = data.to_dataset(name=next(iter(observe))) if isinstance(data, xr.DataArray) else data
    if lacking := [signal for signal in observe if signal not in signals]:
        raise FieldError(f"The fit observes {lacking[0]!r}, which this data does not have.")
    found, noise = signals.drop_vars(observe), options.get("noise")
    bars: dict[str, Any] = {}
    for field in fields:
        source = sources[field]
        bar = noise.get(source) if isinstance(noise, Mapping) else noise
        if source in observe:
            gain, offset = _gain_and_offset(fit, name, labels, field, signals)
            found[field] = (signals[source] - offset) / gain
            if bar is not None:
                bar = (signals[bar] if isinstance(bar, str) else bar) / abs(gain)
                bar = bar.reset_coords(drop=True) if bar.ndim else float(bar)
        bars |= {} if bar is None else {field: bar}
    start = options.get("start")
    if len(estimate.model.surroundings.fields) == 1 and not isinstance(start, Mapping | None):
        start = {fields[0]: start}
    return found, options | {"noise": bars or None, "start": start}


def _gain_and_offset(
    fit: Fit, name: str, labels: Mapping[str, Any], field: str, data: xr.Dataset
) -> tuple[xr.DataArray, xr.DataArray]:
    estimate = fit.estimates[name]
    model, source = estimate.model, estimate.record.sources[field]
    sensors = [own for own in estimate.unknowns.labels.values() if own.name not in labels]
    sensors = list({own.name: own for own in sensors}.values())

    def at(*places: Any) -> tuple[float, float]:
        where = {
            str(own.name): min(own, key=lambda label: abs(label - place))
            for own, place in zip(sensors, places[1:], strict=True)
        }
        if not np.allclose([*where.values()], places[1:], rtol=1e-6, atol=0):
            raise FieldError(f"The fit has no gain or offset for a sensor at {places[1]:g}.")
        values = model.at("observe", fit.values(name, {**labels, **where}))
        terms = model.surroundings.signals(values)[source].coefficients
        return terms.get(Term.of(Jet(field)), 0.0).real, terms.get(Term(), 0.0).real

    places = xr.DataArray(0), *(data[own.name] for own in sensors)
    return xr.apply_ufunc(at, *places, vectorize=True, output_core_dims=[[], []], keep_attrs=False)
