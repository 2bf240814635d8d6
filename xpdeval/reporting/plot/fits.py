"""Plots of a fit: the data under each model's curve and band, the residuals and the profiles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from xpdeval.evaluation.fitting.intervals import Estimate
from xpdeval.evaluation.fitting.records import Recording
from xpdeval.evaluation.fitting.result import Fit
from xpdeval.reporting.plot import heatmaps, layout
from xpdeval.reporting.plot.layout import FAINT, INK, Style
from xpdeval.reporting.plot.samples import FieldSample
from xpdeval.reporting.plot.view import PlotView, with_unit
from xpdeval.study.study import Study

_MOST_MEMBERS, _MOST_TIMES, _MOST_DOTS = 4, 6, 80
_SMOOTH_FRAMES = 60
_STATISTICS = {
    "spectrum": ("wavenumber", "share of the variance below it"),
    "rate": ("test function in time", "size of the rate"),
    "euler": ("darkest share of the area", "Euler characteristic"),
    "boundary": ("darkest share of the area", "length of the boundary"),
}
_BAND: Style = {"alpha": 0.22, "lw": 0}


@dataclass(frozen=True, eq=False)
class FittedSignal:
    """One signal of one member. `rows` are its residuals, on our axes and in the plot's units."""

    view: PlotView
    run: int
    labels: Mapping[str, Any]
    variable: str
    rows: pd.DataFrame
    title: str

    @property
    def label(self) -> str:
        field = self.view.field
        return self.view.label(self.variable if self.variable in field.variables else "u")

    @property
    def scattered(self) -> bool:
        return bool(self.view.study.data.scattered)

    @property
    def axes(self) -> tuple[str, str]:
        """The one that goes across, and the one along which the curves differ."""
        x = self.view.field.space[0]
        return ("t", x) if self.view.traces else (x, "t")

    def series(self, at: Any) -> np.ndarray:
        """The sensors' places, or the times that are shown."""
        every = np.unique(self.rows[self.axes[1]])
        if self.view.traces or (at is None and len(every) <= _MOST_TIMES):
            return every
        times = np.linspace(every[0], every[-1], 5) if at is None else self.view.field.to_times(at)
        if not times.size or times.min() < every[0] or times.max() > every[-1]:
            raise ValueError(f"at= takes times from {every[0]:g} to {every[-1]:g}, not {at!r}.")
        return np.unique(every[np.abs(every - times[:, None]).argmin(axis=1)])

    def cut(self, dims: Sequence[str]) -> FittedSignal:
        """The line or plane, at one place along `dims`, on which the data varies most."""
        if not dims:
            return self
        place = self.rows.groupby(list(dims))["observed"].std().idxmax()
        where = dict(zip(dims, np.atleast_1d(place), strict=True))
        rows = self.rows[(self.rows[list(dims)] == pd.Series(where)).all(axis=1)]
        words = [self.title, *(self.reading(dim, value) for dim, value in where.items())]
        return replace(self, rows=rows, title=", ".join(filter(None, words)))

    def reading(self, dim: str, value: float) -> str:
        return replace(self.view.axis(dim), points=np.array([value])).reading(0)

    def band(self, prediction: xr.Dataset) -> xr.DataArray:
        """(low, curve, high), on the two `axes`."""
        names = [self.variable + end for end in ("_low", "", "_high")]
        band = prediction[names].sel(self.labels).to_dataarray("edge").real
        for dim, labels in self.view.field.labels.items():
            points = _plotted(self.view, dim, band[labels.name].values)
            band = band.assign_coords({labels.name: points}).rename({labels.name: dim}).sortby(dim)
        others = {dim: self.rows[dim].iloc[0] for dim in self.view.field.space[1:]}
        return band.sel(others, method="nearest")

    def heading(self, model: str) -> str:
        return "\n".join(layout.wrapped(part, 36) for part in (model, self.title) if part)


def fit(
    fit: Fit, *, at: Any = None, member: Any = None, variable: Any = None, ax: Any = None
) -> Figure:
    """The data with its error bars, under each model's curve and 95% band.

    A few sensors get a trace each. Otherwise there is a curve for each of the times `at`, in 2-D
    and 3-D along the line on which the data varies most. Scattered samples are set against their
    predictions. Hollow points were not fitted. `member` is a number or labels by dim (by default
    the first four), and `variable` names signals. Of a complex field the real part is shown.
    Of frames that are no trajectory, the statistics that were matched are shown, for every frame.
    """
    if _of_patterns(fit, at, member, variable):
        return _statistics(fit, ax, residual=False)
    signals, models = list(_signals(fit, member, variable)), _models(fit)
    axes, predictions = _panels(ax, len(signals), len(models)), {}
    for signal, row in zip(signals, axes, strict=True):
        if signal.scattered:
            _against_predictions(signal, row, models)
            continue
        signal = signal.cut(signal.view.field.space[1:])
        (across, along), series = signal.axes, signal.series(at)
        for one, model in zip(row, models, strict=True):
            every = np.unique(signal.rows.t)
            smooth = np.union1d(every, np.linspace(every[0], every[-1], _SMOOTH_FRAMES))
            smooth = smooth if len(every) < _SMOOTH_FRAMES else every
            times = smooth if signal.view.traces else series
            key = model, signal.run, times.tobytes()
            if key not in predictions:
                predictions[key] = fit.predict(times, candidate=model, run=signal.run)
            band, rows = signal.band(predictions[key]), signal.rows[signal.rows.candidate == model]
            for place, colour in zip(series, layout.series_colours(len(series)), strict=True):
                low, curve, high = band.sel({along: place}, method="nearest").values
                _measured(one, rows[rows[along] == place], across, colour)
                one.fill_between(band[across], low, high, color=colour, **_BAND)
                one.plot(band[across], curve, c=colour, lw=1.4)
            first = signal.label * (one is row[0])
            layout.label(one, signal.view.axis(across).label, first, signal.heading(model))
        _on_the_data_scale(row, signal.rows)
        marks: list[tuple[str, Style]] = [("data ± noise", {"c": INK, "marker": ".", "ls": ""})]
        if not signal.rows.fitted.all():
            marks.append(("not fitted", {"c": INK, "marker": ".", "ls": "", "mfc": "white"}))
        marks.append(("95% band", {"c": INK, "lw": 7, "alpha": _BAND["alpha"]}))
        layout.legend(row[-1], [*_entries(signal, series), *marks])
    return layout.root_figure(axes)


def fit_residuals(
    fit: Fit, *, at: Any = None, member: Any = None, variable: Any = None, ax: Any = None
) -> Figure:
    """The data less each model: a right model leaves no pattern, and little outside the grey.

    The grey is twice the noise. Dense data is shown as a map, in 2-D of the last of the times `at`.
    The options are those of `plot.fit`.
    """
    if _of_patterns(fit, at, member, variable):
        return _statistics(fit, ax, residual=True)
    signals, models = list(_signals(fit, member, variable)), _models(fit)
    if all(_is_dense(signal, at) for signal in signals):
        return heatmaps.draw([_maps(signal, models, at) for signal in signals], ax)[0]
    axes = _panels(ax, len(signals), len(models))
    for signal, row in zip(signals, axes, strict=True):
        signal = signal if signal.scattered else signal.cut(signal.view.field.space[1:])
        across, along = ("t", "") if signal.scattered else signal.axes
        # What gives the start or the walls tests no model, but what was held out does.
        shown = signal.rows if fit.options["train"] else signal.rows[signal.rows.fitted]
        series = signal.series(at) if along else np.zeros(1)
        for one, model in zip(row, models, strict=True):
            rows = shown[shown.candidate == model].sort_values(across)
            noise = 2 * math.sqrt((rows.noise**2).mean())
            one.axhspan(-noise, noise, color=FAINT, **_BAND)
            one.axhline(0, c=FAINT, lw=0.8)
            for place, colour in zip(series, layout.series_colours(len(series)), strict=True):
                own = rows[rows[along] == place] if along else rows
                style = ".-" if along and len(own) <= _MOST_DOTS else "."
                size = 4 if len(own) <= _MOST_DOTS else 1.5
                dense = len(own) > _MOST_DOTS
                one.plot(own[across], own.miss, style, c=colour, ms=size, lw=0.7, rasterized=dense)
            up = f"residual of {signal.label}" * (one is row[0])
            layout.label(one, signal.view.axis(across).label, up, signal.heading(model))
        _share_scale(row)
        grey = ("± 2 × noise (rms)", {"c": FAINT, "lw": 7, "alpha": _BAND["alpha"]})
        entries = zip(_entries(signal, series), series, strict=True) if along else ()
        layout.legend(
            row[-1], [*(e for e, place in entries if (shown[along] == place).any()), grey]
        )
    return layout.root_figure(axes)


def profiles(fit: Fit, constants: Any = None, *, points: int = 9, ax: Any = None) -> Figure:
    """The profile likelihood of each constant. Its 95% interval lies below the dashed line.

    `constants` names some; by default all but those that differ by sensor. Each of the `points`
    refits the other constants.
    """
    models = _models(fit)
    table = fit.constants[fit.constants.candidate.isin(models)]
    record = fit.estimates[models[0]].record
    table = table[~table.constant.isin([f"scale of {n}" for n in record.data.field.variables])]
    usual = [n for n in table.constant if n not in fit.varies or _by_member(record, fit.varies[n])]
    names = [constants] if isinstance(constants, str) else constants or usual or [*table.constant]
    if not names:
        raise ValueError("Every constant was fixed, so there is no profile.")
    found = [fit.profile(name, points=points) for name in dict.fromkeys(names)]
    curves = [
        (own.constant.iloc[0], ", ".join(f"{d} = {own[d].iloc[0]}" for d in dims), own)
        for each in found
        for dims in [list(each.columns[each.columns.get_loc("threshold") + 1 :])]
        for _, own in each.groupby(["constant", *dims], sort=False)
    ]
    lines = math.ceil(len(curves) / 3)
    columns = math.ceil(len(curves) / lines)
    axes = layout.panels(ax, lines, columns, size=(2.7 * columns + 1.7, 2.4 * lines + 0.2))
    styles = layout.line_styles(fit.forms)
    for index, (one, (name, where, rows)) in enumerate(zip(axes.flat, curves, strict=False)):
        for model, own in rows.groupby("candidate", sort=False):
            layout.curve(one, own.value, own.delta_chi2.to_numpy(), styles[model])
            one.axhline(own.threshold.iloc[0], c=styles[model]["color"], ls="--", lw=0.8)
        units = table.units[table.constant == name].unique()
        across = with_unit(name, units[0] if len(units) == 1 else "")
        layout.label(one, across, "Δχ²" * (index % columns == 0), layout.wrapped(where))
        one.set_ylim(0, 2.5 * rows.threshold.max())
        one.locator_params("x", nbins=4)
    for spare in axes.flat[len(curves) :]:
        spare.set_axis_off()
    limit = ("95% limit", {"c": FAINT, "ls": "--", "lw": 0.8})
    layout.legend(axes[0, -1], [*((model, styles[model]) for model in models), limit])
    return layout.root_figure(axes)


def _of_patterns(fit: Fit, *choices: Any) -> bool:
    best = _models(fit)[0]
    found = not isinstance(fit.estimates[best], Estimate)
    if found and any(choice is not None for choice in choices):
        raise ValueError("This fit shows every frame: leave out at=, member=, variable=.")
    return found


def _statistics(fit: Fit, ax: Any, *, residual: bool) -> Figure:
    table, models = fit.residuals, _models(fit)
    kinds, times = table.statistic.unique(), np.unique(table.t)
    axes = layout.panels(ax, len(models), len(kinds), size=(9.5, 2.8 * len(models) + 0.3))
    colours = dict(zip(times, layout.series_colours(len(times)), strict=True))
    for one, (model, kind) in zip(axes.flat, itertools.product(models, kinds), strict=True):
        rows = table[(table.candidate == model) & (table.statistic == kind)]
        for (time, *_), own in rows.groupby(["t", "member", "variable"]):
            curve = own.observed - own.predicted if residual else own.predicted
            one.plot(own["at"], curve, c=colours[time], lw=1.2)
            if not residual:
                one.plot(own["at"], own.observed, ".", c=colours[time], ms=3)
        across, up = _STATISTICS[kind]
        title = layout.wrapped(model) * (kind == kinds[0])
        one.set_xscale("log" if kind == "spectrum" else "linear")
        layout.label(one, across, "residual of the\n" * residual + up, title)
    marks: list[tuple[str, Style]] = [(f"t = {t:g}", {"c": c}) for t, c in colours.items()]
    marks = marks[:: math.ceil(len(marks) / _MOST_TIMES)] if "rate" not in kinds else []
    layout.legend(
        axes[0, -1], marks + [("frames", {"c": INK, "marker": ".", "ls": ""})] * (not residual)
    )
    return layout.root_figure(axes)


def _by_member(record: Recording, dim: str) -> bool:
    return record.labels(dim) is not None


def _models(fit: Fit) -> list[str]:
    """Those that could be run, the best first."""
    if not isinstance(fit, Fit):
        raise TypeError(f"This plot takes what xpdeval.fit returns, not a {type(fit).__name__}.")
    return [name for name in fit.comparison.candidate if name in fit.estimates]


def _members(fit: Fit, member: Any) -> list[tuple[int, Recording, dict[str, Any]]]:
    """Each one's record, with its place among the records, and its labels."""
    members = []
    estimate = fit.estimates[_models(fit)[0]]
    assert isinstance(estimate, Estimate)
    for run, forward in enumerate(estimate.problem.forwards):
        record, field = forward.record, forward.record.data.field
        for index in np.ndindex(*field.ensemble_shape):
            labels = {} if record.position is None else {"run": record.position}
            labels |= {
                d: field.data[d].values[i] for d, i in zip(field.ensemble, index, strict=True)
            }
            members.append((run, record, labels))
    if member is None:
        return members[:_MOST_MEMBERS]
    if isinstance(member, Mapping):
        chosen = [m for m in members if all(m[2].get(d) == label for d, label in member.items())]
    else:
        chosen = [each for number, each in enumerate(members) if number == member]
    if not chosen:
        raise ValueError(
            f"member= takes a number from 0 to {len(members) - 1}, or labels by dim "
            f"({', '.join(members[0][2]) or 'there is none'}), not {member!r}."
        )
    return chosen


def _signals(fit: Fit, member: Any, variable: Any) -> Iterator[FittedSignal]:
    members, table = _members(fit, member), fit.residuals
    known = list(table.variable.unique())
    names = [variable] if isinstance(variable, str) else list(variable or known)
    if absent := [name for name in names if name not in known]:
        raise ValueError(f"variable= names {absent[0]!r}; choose from {known}.")
    for run, record, labels in members:
        data, own = record.data, table
        view = PlotView(Study((), None, data, data.options), (), data.field, (), "real", 0)
        for dim, label in labels.items():
            own = own[own[dim] == label]
        axes = data.field.labels.items()
        columns = {dim: _plotted(view, dim, own[each.name].to_numpy()) for dim, each in axes}
        columns |= {part: np.real(own[part].to_numpy()) for part in ("observed", "predicted")}
        own = own.assign(**columns, miss=columns["observed"] - columns["predicted"])
        title = ", ".join(f"{dim} = {label}" for dim, label in labels.items())
        inner = {dim: labels[dim] for dim in data.field.ensemble}
        for name in names:
            yield FittedSignal(view, run, inner, name, own[own.variable == name], title)


def _plotted(view: PlotView, dim: str, labels: np.ndarray) -> np.ndarray:
    """The user's labels along an axis, as numbers in the unit that the plot names."""
    if dim == "t" and labels.dtype.kind not in "iuf":
        return view.field.to_times(labels)
    return np.asarray(labels * view.field.labels[dim].scale * view.axis(dim).factor)


def _panels(ax: Any, rows: int, columns: int) -> np.ndarray:
    width = 5.2 if columns == 1 else max(7.4, 2.6 * columns)
    return layout.panels(ax, rows, columns, size=(width + 1.9, 2.8 * rows + 0.3))


def _entries(signal: FittedSignal, series: np.ndarray) -> list[tuple[str, Style]]:
    pairs = zip(series, layout.series_colours(len(series)), strict=True)
    return [(signal.reading(signal.axes[1], place), {"c": colour}) for place, colour in pairs]


def _measured(
    ax: Axes, rows: pd.DataFrame, across: str, colour: Any, most: int = _MOST_DOTS
) -> None:
    rows = rows.sort_values(across).iloc[:: math.ceil(len(rows) / most) or 1]
    for fitted, own in rows.groupby("fitted"):
        style = {"c": colour, "mfc": colour if fitted else "white", "ms": 2.8, "mew": 0.6}
        ax.errorbar(own[across], own.observed, own.noise, fmt="o", elinewidth=0.6, **style)


def _share_scale(row: np.ndarray, limits: Any = None) -> None:
    ends = np.array([one.get_ylim() for one in row])
    for one in row:
        one.set_ylim(np.clip([ends.min(), ends.max()], *limits or (-np.inf, np.inf)))
        one.tick_params(labelleft=one is row[0])


def _on_the_data_scale(row: np.ndarray, rows: pd.DataFrame) -> None:
    """A band may widen the scale, but not so far that the data is flattened."""
    low, high = (rows.observed - rows.noise).min(), (rows.observed + rows.noise).max()
    margin = (high - low) / 2 or 1.0
    _share_scale(row, (low - margin, high + margin))


def _against_predictions(signal: FittedSignal, row: np.ndarray, models: Sequence[str]) -> None:
    for one, model in zip(row, models, strict=True):
        rows = signal.rows[signal.rows.candidate == model]
        _measured(one, rows, "predicted", INK, 5 * _MOST_DOTS)
        one.axline((rows.predicted.mean(),) * 2, slope=1, c="#d55e00", lw=1)
        up = f"measured {signal.label}" * (one is row[0])
        layout.label(one, f"predicted {signal.label}", up, signal.heading(model))
    _on_the_data_scale(row, signal.rows)


def _is_dense(signal: FittedSignal, at: Any) -> bool:
    if signal.scattered or signal.view.traces:
        return False
    return not signal.view.one_dimensional or (at is None and signal.rows.t.nunique() > _MOST_TIMES)


def _maps(signal: FittedSignal, models: Sequence[str], at: Any) -> heatmaps.HeatmapGrid:
    view, title = signal.view, signal.title
    dims, rows = ("t", *view.field.space), signal.rows
    if not view.one_dimensional:
        plane, time = signal.cut(view.field.space[2:]), signal.series(at)[-1]
        dims, rows = view.field.space[:2], plane.rows[plane.rows.t == time]
        title = ", ".join(filter(None, [plane.title, signal.reading("t", time)]))
    tables = [
        rows[rows.candidate == model].pivot(index=dims[0], columns=dims[1], values="miss")
        for model in models
    ]
    across, up = (
        replace(view.axis(dim), points=points.to_numpy())
        for dim, points in zip(dims, tables[0].axes, strict=True)
    )
    pairs = zip(models, tables, strict=True)
    panels = [FieldSample(model, values=own.to_numpy(), side=title) for model, own in pairs]
    top = rows.miss.abs().quantile(0.999) or 1.0
    colours = ScalarMappable(Normalize(-top, top), colormaps["RdBu_r"].with_extremes(bad="#d9dce1"))
    label = f"residual of {signal.label}"
    return heatmaps.HeatmapGrid([panels], across, up, colours, label, not view.one_dimensional)
