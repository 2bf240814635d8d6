"""Curves from the runs: profiles, the error in time, and spectra."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from xpdeval.reporting.plot import layout
from xpdeval.reporting.plot.heatmaps import HeatmapGrid
from xpdeval.reporting.plot.layout import FAINT, INK, NO_LINE, Style
from xpdeval.reporting.plot.samples import sampled, sampled_runs
from xpdeval.reporting.plot.view import PlotView, squared, with_unit

_DATA: Style = {"color": INK, "lw": 3.5, "alpha": 0.35}
_TRUTH: Style = {"color": INK, "lw": 1.0, "ls": "--"}
_MOST_DOTS = 96


def profiles(view: PlotView, ax: Any = None, at: Any = None) -> Figure:
    """Each candidate's lines over the data's dots, a colour for each time, or for each sensor."""
    x, along, axis = view.space[0], view.time, 0
    series = view.frames_at(at, len(view.kept) if view.few_frames else 5)
    if view.traces and at is None:
        x, along, axis, series = along, x, 1, list(range(len(x.points)))
    colours = layout.series_colours(len(series))
    lines = math.ceil(len(view.shown) / 3)
    rows, columns = lines * len(view.variables), math.ceil(len(view.shown) / lines)
    axes = layout.panels(ax, rows, columns, size=(min(4.5 * columns, 7.6) + 1.8, 2.7 * rows + 0.3))
    dots = slice(None, None, math.ceil(len(x.points) / _MOST_DOTS))
    for name, own in zip(view.variables, axes.reshape(len(view.variables), -1), strict=True):
        data, *runs = sampled(view, name)
        low, high = _range([data.values])
        margin = 0.06 * (high - low) or 1.0
        # A run may widen the scale, but not so far that the data is flattened.
        limits = _range([data.values, *(r.values.take(series, axis) for r in runs if r.solved)])
        limits = np.clip(limits, low - 8 * margin, high + 8 * margin) + np.array([-margin, margin])
        for spare in own[len(runs) :]:
            spare.set_axis_off()
        for index, (one, run) in enumerate(zip(own, runs, strict=False)):
            for place, colour in zip(series, colours, strict=True):
                measured = data.values.take(place, axis)
                one.plot(x.points[dots], measured[dots], "o", c=colour, ms=2.6, mew=0)
                if run.solved:
                    solved = np.clip(run.values.take(place, axis), -1e100, 1e100)
                    one.plot(x.points, solved, c=colour, lw=1.3)
            one.set_ylim(limits)
            title = "\n".join(map(layout.wrapped, filter(None, [run.name, view.where])))
            layout.label(one, x.label, view.label(name) * (index % columns == 0), title)
            one.tick_params(labelleft=index % columns == 0)
            layout.remark(one, run.remark)
    keys = [(along.reading(n), {"color": c}) for n, c in zip(series, colours, strict=True)]
    layout.legend(axes[0, -1], [("data", {"color": INK, "marker": ".", "ls": ""}), *keys])
    return layout.root_figure(axes)


def traces(grids: Sequence[HeatmapGrid], ax: Any, heading: str) -> Figure:
    """What would be maps of time and space, as a curve for each sensor."""
    rows = [(grid, row) for grid in grids for row in grid.rows]
    columns, sensors = max(len(row) for _, row in rows), grids[0].up
    size = min(4.5 * columns, 7.6) + 1.8, 2.5 * len(rows) + 0.3
    axes = layout.panels(ax, len(rows), columns, size=size)
    colours = layout.series_colours(len(sensors.points))
    for (grid, row), own in zip(rows, axes, strict=True):
        for one, panel in zip(own, row, strict=False):
            one.set(prop_cycle=cycler(color=colours), ylim=grid.colours.get_clim())
            if panel.solved:
                one.plot(grid.across.points, grid.pixels(panel.values).T, lw=1)
            title = "\n".join(map(layout.wrapped, filter(None, [panel.name, panel.side, heading])))
            layout.label(one, grid.across.label, grid.label * (one is own[0]), title)
            layout.remark(one, panel.remark)
        for spare in own[len(row) :]:
            spare.set_axis_off()
    layout.legend(axes[0, -1], [(sensors.reading(n), {"color": c}) for n, c in enumerate(colours)])
    return layout.root_figure(axes)


def rollout(view: PlotView, ax: Any = None) -> Axes:
    view.need_trajectory()
    ax, study, time = layout.panels(ax, size=(7.5, 3.0)).item(), view.study, view.axis("t")
    styles, entries, parted = layout.line_styles(c.name for c in study.candidates), [], False
    for candidate in filter(None, [*view.shown, study.true_candidate]):
        fields = sampled_runs(view)[candidate]
        shares = [s.mse / view.spread(name) ** 2 for name, s in fields.items() if s.solved]
        if not shares:
            entries.append((f"{candidate.name} (not solved)", NO_LINE))
            continue
        run = next(sample for sample in fields.values() if sample.solved)
        error = np.minimum(np.sqrt(np.mean(shares, axis=0)), 1e9)
        # At the start a run is the data, and its error mere rounding.
        error[(error == 0) | ((np.arange(len(error)) == 0) & (error < 1e-6))] = np.nan
        style = _TRUTH if candidate is study.true_candidate else styles[run.name]
        layout.curve(ax, time.points, error, style, time.points < run.horizon)
        entries.append((run.legend, style))
        parted |= run.horizon <= time.points[-1]
    if not (peak := ax.dataLim.y1) > 0:
        layout.remark(ax, "no error to show", middle=True)
    elif peak < 10 * ax.dataLim.y0:
        ax.set_ylim(bottom=0)
    else:
        ax.set_yscale("log")
        ax.set_ylim(top=min(2 * peak, 30) if ax.get_ylim()[0] < 10 else None)
    entries += [("pale: past the horizon", {"color": FAINT, "alpha": 0.4})] * bool(parted)
    layout.label(ax, time.label, "RMS error / std of the data", view.where)
    layout.legend(ax, entries)
    return ax


def spectra(view: PlotView, ax: Any = None) -> Axes | Figure:
    axes = layout.panels(ax, len(view.variables), size=(7.5, 3.0 * len(view.variables)))
    styles, x = layout.line_styles(c.name for c in view.study.candidates), view.space[0]
    for one, name in zip(axes.flat, view.variables, strict=True):
        entries, sound = [], []
        for index, sample in enumerate(sampled(view, name)):
            if len(sample.power) < 2:
                entries.append((f"{sample.name} ({sample.remark or 'none'})", NO_LINE))
                continue
            k = x.reciprocal(sample.wavenumbers)
            density = np.minimum(sample.power / np.diff(k.edges), 1e200)
            noisy = index and view.noise(name) and not view.study.data.no_trajectory
            legend = sample._replace(name=sample.name + " + noise" * bool(noisy)).legend
            entries.append((legend, styles[sample.name] if index else _DATA))
            layout.curve(one, k.points, density, entries[-1][1])
            sound += [(k.points, density)] * bool(not sample.remark and density.max() > 0)
        if sound:
            # The data sets the range: down to its own least, or to rounding.
            (points, density), peak = sound[0], sound[0][1].max()
            low = max(1e-12 * peak, min(density.min(), 1e-3 * peak) / 30)
            high = 4 * min(max(d.max() for _, d in sound), 1e4 * peak)
            last = max(k[d > low].max(initial=k[1]) for k, d in sound)
            one.loglog()
            one.set(xlim=(points[0] / 1.2, 1.3 * last), ylim=(low, high))
            one.locator_params("x", subs=(1, 2, 5) if last < 300 * points[0] else (1,))
            one.xaxis.set(major_formatter="{x:g}", minor_formatter="")
        shown, unit = view.quantity(name)
        up = with_unit(f"power density of {shown}", unit and x.unit and f"{squared(unit)} {x.unit}")
        layout.label(one, x.reciprocal(np.ones(1)).label, up, view.where)
        layout.legend(one, entries)
    return axes.item() if axes.size == 1 else layout.root_figure(axes)


def _range(arrays: list[np.ndarray]) -> tuple[float, float]:
    finite = np.concatenate([array[np.isfinite(array)] for array in arrays])
    return (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
