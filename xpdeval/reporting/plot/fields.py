"""Fields, errors and residuals as heatmaps: against time in 1-D, and as frames otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from xpdeval.equation import Equation
from xpdeval.evaluation.residual import of_law
from xpdeval.fields.errors import FieldError
from xpdeval.numerics.system import Unsolvable
from xpdeval.reporting.plot import lines
from xpdeval.reporting.plot.heatmaps import HeatmapGrid, colour_scale, draw, folded
from xpdeval.reporting.plot.samples import FieldSample, sampled
from xpdeval.reporting.plot.side_by_side import window_grids
from xpdeval.reporting.plot.view import PlotView, squared, with_unit
from xpdeval.study.residuals.balances import tested_laws
from xpdeval.study.result import NoValue


def solutions(
    view: PlotView, ax: Any = None, at: Any = None, zoom: Any = None, spectra: bool = False
) -> Figure:
    if view.windowed:
        frames = _frames(view, at)
        grids = [g for n in view.variables for g in window_grids(view, n, frames, zoom, spectra)]
        return draw(grids, ax, view.where)[0]
    _refuse_windows(zoom, spectra)
    if view.one_dimensional and (view.few_frames or view.traces or at is not None):
        return lines.profiles(view, ax, at)
    grids = [_solutions(view, name, _frames(view, at)) for name in view.variables]
    return draw(grids, ax, view.where)[0]


def scenarios(views: Sequence[PlotView], ax: Any = None, *, rollout: bool = False) -> Figure:
    """A row for each scenario and field: in more than one dim, of last frames."""
    grids = [
        _solutions(view, name, _frames(view) if view.one_dimensional else [-1], rollout)
        for view in views
        for name in view.variables
    ]
    return _in_time(views[0], grids, ax)


def animation(
    view: PlotView, ax: Any = None, interval: float = 100.0, zoom: Any = None, spectra: bool = False
) -> FuncAnimation:
    if view.one_dimensional:
        raise ValueError("An animation is for 2-D and 3-D fields. In 1-D, `solutions` shows all.")
    if view.windowed:
        return _window_animation(view, ax, interval, zoom, spectra)
    _refuse_windows(zoom, spectra)
    grids, movies = [], []
    for name in view.variables:
        samples = sampled(view, name)
        grid = _grid(view, samples, [0], _field_scale(view, samples, slice(None)), view.label(name))
        panels = [_frame(view, sample, 0)._replace(remark=sample.remark) for sample in samples]
        grids.append(replace(grid, rows=folded(panels)))
        movies += [(sample.values, grid) for sample in samples]
    figure, images = draw(grids, ax, view.where)

    def show(frame: int) -> None:
        images[0].axes.title.set_text(f"{view.reference}, {view.time.reading(frame)}")
        for image, (values, grid) in zip(images, movies, strict=True):
            if values.size:
                image.set_array(grid.pixels(values[frame]))

    return _played(figure, show, len(view.kept), interval)


def _window_animation(
    view: PlotView, ax: Any, interval: float, zoom: Any, spectra: bool
) -> FuncAnimation:
    every, each = range(len(view.kept)), 1 + bool(spectra)
    movies = [window_grids(view, name, every, zoom, spectra) for name in view.variables]
    stills = [
        [grid for movie in movies for grid in movie[at : at + each]]
        for at in range(0, min(map(len, movies)), each)
    ]
    # The panels keep the remarks of the last frame. Each frame has its own brightness.
    drawn = [replace(grid, colours=deepcopy(grid.colours)) for grid in stills[-1]]
    figure, images = draw(drawn, ax, view.where)

    def show(frame: int) -> None:
        panels = [(grid, panel) for grid in stills[frame] for row in grid.rows for panel in row]
        for image, (grid, panel) in zip(images, panels, strict=True):
            image.set_clim(grid.colours.get_clim())
            if panel.solved:
                image.set_array(grid.pixels(panel.values))
            if panel.side and image.axes.get_ylabel():
                image.axes.yaxis.label.set_text(panel.side)

    return _played(figure, show, len(stills), interval)


def _refuse_windows(zoom: Any, spectra: bool) -> None:
    if zoom is not None or spectra:
        raise ValueError(
            "zoom= and spectra= are for equations beside 2-D or 3-D frames that are no trajectory. "
            "Here, set the limits of the figure's axes, or use plot.spectra."
        )


def _played(figure: Figure, show: Any, count: int, interval: float) -> FuncAnimation:
    show(0)
    # Laying the figure out anew for each frame is slow, and makes it jitter.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    return FuncAnimation(figure, show, count, interval=interval)


def errors(view: PlotView, ax: Any = None, at: Any = None) -> Figure:
    view.need_trajectory()
    grids, frames = [], _frames(view, at, skip=(1, 0))
    for name in view.variables:
        data, *runs = sampled(view, name)
        panels = [_with_rollout(view, run)._replace(values=run.errors) for run in runs]
        cap = np.nanmax(2 * np.abs(data.values), initial=4 * view.spread(name))
        colours = colour_scale((run.errors[frames] for run in _sound(runs)), "size", cap)
        shown, unit = view.quantity(name)
        grids.append(_grid(view, panels, frames, colours, with_unit(f"|error of {shown}|", unit)))
    return _in_time(view, grids, ax)


def residuals(view: PlotView, ax: Any = None, at: Any = None) -> Figure:
    view.need_trajectory()
    if not any(candidate.equation for candidate in view.shown):
        raise ValueError("This plot needs an equation: a predicted field has no residual.")
    grids, frames = [], _frames(view, at, skip=(1, 1))
    # One-sided differences make the ends in time and space far rougher than the rest.
    inner = (frames, *(slice(2, -2) if len(x.points) > 8 else slice(None) for x in view.space))
    for name in view.variables:
        runs = list(zip(view.shown, sampled(view, name)[1:], strict=True))
        panels = [_residual(view, c.equation, name, run) for c, run in runs if c.equation]
        failed = {run.name for _, run in runs if run.remark}
        sound = [panel for panel in panels if panel.solved and panel.name not in failed]
        colours = colour_scale((panel.values[inner] for panel in sound or _sound(panels)), "size")
        (shown, unit), per = view.quantity(name), view.time.unit
        first_order = all(law.time_order == 1 for e in view.study.equations for law in e.laws)
        unit = f"{unit} per {per}" if unit and per and first_order else ""
        label = with_unit(f"|residual of {shown}|", unit)
        grids.append(_grid(view, panels, frames, colours, label))
    return _in_time(view, grids, ax)


def fourier_error(view: PlotView, ax: Any = None, k_max: float | None = None) -> Figure:
    view.need_trajectory()
    grids = []
    for name in view.variables:
        data, *runs = sampled(view, name)
        sound = [run.error_spectra for run in _sound(runs)]
        colours = colour_scale(sound, "log", cap=10 * view.spread(name) ** 2)
        if k_max is None:
            visible = [np.nonzero(s > colours.get_clim()[0])[1].max(initial=0) for s in sound]
            count = max(8, int(1.15 * max(visible, default=0)) + 1)
        elif not (count := int(np.sum(data.wavenumbers <= k_max))):
            raise ValueError(f"k_max lies below the lowest wavenumber, {data.wavenumbers[0]:.3g}.")
        panels = [run._replace(values=run.error_spectra[:, :count]) for run in runs]
        k, (shown, unit) = view.space[0].reciprocal(data.wavenumbers[:count]), view.quantity(name)
        label = with_unit(f"squared error of {shown}", squared(unit))
        grids.append(HeatmapGrid(folded(panels), view.time, k, colours, label))
    return draw(grids, ax, view.where)[0]


def _in_time(view: PlotView, grids: Sequence[HeatmapGrid], ax: Any) -> Figure:
    return lines.traces(grids, ax, view.where) if view.traces else draw(grids, ax, view.where)[0]


def _solutions(view: PlotView, variable: str, frames: Any, rollout: bool = False) -> HeatmapGrid:
    samples = sampled(view, variable)
    colours = _field_scale(view, samples, frames)
    if not view.reference:
        samples = samples[1:]
    elif rollout:
        samples = [_with_rollout(view, sample) for sample in samples]
    return _grid(view, samples, frames, colours, view.label(variable))


def _field_scale(view: PlotView, samples: Sequence[FieldSample], frames: Any) -> ScalarMappable:
    """The reference's range; with none, that of the runs that stay sound, or of their start."""
    seen = view.reference and not np.isnan(samples[0].values).all()
    sound = [] if seen else [s for s in samples[1:] if s.solved and not s.remark]
    arrays = (sample.values[frames] for sample in sound or samples[:1])
    return colour_scale(arrays, view.colour_kind)


def _sound(runs: Sequence[FieldSample]) -> list[FieldSample]:
    """Those that set a colour scale: a run that fails does so only if all do."""
    solved = [run for run in runs if run.solved]
    return [run for run in solved if not run.remark] or solved


def _with_rollout(view: PlotView, run: FieldSample) -> FieldSample:
    """The running mean of each frame's squared L2 error, as the paper draws it."""
    sizes = run.mse * np.sum(view.study.data.grid.weights)
    gaps = np.isnan(sizes) & (not run.remark)
    means = np.cumsum(np.where(gaps, 0, sizes)) / np.maximum(np.cumsum(~gaps), 1)
    return run._replace(rollout=means[view.kept]) if means.size else run


def _residual(view: PlotView, equation: Equation, variable: str, run: FieldSample) -> FieldSample:
    if variable not in equation.variables:
        return run
    member = replace(view.field, data=view.field.data.isel(view.place, drop=True), ensemble=())
    try:
        law = tested_laws(view.study.data, equation, "strong")[equation.variables.index(variable)]
        values = np.asarray(of_law(law, member, view.study.data.grid)[:, *view.thinning][view.kept])
    except (FieldError, NoValue, Unsolvable) as error:
        return FieldSample(run.name, str(error))
    return FieldSample(run.name, values=np.abs(values), rollout=_with_rollout(view, run).rollout)


def _frames(view: PlotView, at: Any = None, skip: tuple[int, int] = (0, 0)) -> Any:
    """All in 1-D. Otherwise those `at`, or four, with the first or last left out by `skip`."""
    if view.one_dimensional:
        return slice(None)
    frames = view.frames_at(at, 4 + sum(skip))
    return (at is None and frames[skip[0] : len(frames) - skip[1]]) or frames


def _grid(
    view: PlotView, panels: Sequence[FieldSample], frames: Any, colours: ScalarMappable, label: str
) -> HeatmapGrid:
    """From panels whose values are (frame, *space)."""
    if view.one_dimensional:
        rows = folded([panel._replace(side=view.case) for panel in panels])
        return HeatmapGrid(rows, view.time, view.space[0], colours, label)
    if len(frames) == 1:
        side = ", ".join(filter(None, [view.case, view.time.reading(frames[0])]))
        rows = folded([_frame(view, panel, frames[0])._replace(side=side) for panel in panels])
    else:
        rows = [[_frame(view, p, f)._replace(name="", side=p.name) for f in frames] for p in panels]
        rows[0] = [p._replace(name=view.time.reading(frames[n])) for n, p in enumerate(rows[0])]
    return HeatmapGrid(rows, view.space[0], view.space[1], colours, label, to_scale=True)


def _frame(view: PlotView, panel: FieldSample, frame: int) -> FieldSample:
    if not panel.solved:
        return panel
    values, late = panel.values[frame], view.time.points[frame] >= panel.horizon
    spoilt = late or not np.isfinite(values).any() or view.study.data.no_trajectory
    remark = (panel.remark or "past the horizon" * bool(late)) if spoilt else ""
    return FieldSample(panel.name, remark, values=values)
