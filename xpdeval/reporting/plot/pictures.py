"""Fields, errors and residuals as pictures: against time in 1-D, and as frames otherwise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from xpdeval.fields.errors import FieldError
from xpdeval.numerics.system import Unsolvable
from xpdeval.reporting.plot import maps
from xpdeval.reporting.plot.maps import Group, Panel, folded, scale
from xpdeval.reporting.plot.reel import Film
from xpdeval.reporting.plot.rulers import Ruler, quantity, squared, with_unit
from xpdeval.reporting.plot.scene import Scene

_FRAMES = 4
_Ends = tuple[int, int]


@dataclass(frozen=True, eq=False)
class _Stack:
    """A subject's frames (frame, *space), or None and the reason."""

    name: str
    values: np.ndarray | None
    remark: str = ""
    horizon: float = math.inf
    curve: np.ndarray | None = None


def solutions(scene: Scene, ax: Any = None, at: Any = None) -> Figure:
    groups = [_solutions(scene, name, at) for name in scene.reel.variables]
    return maps.draw(groups, ax, scene.reel.where)[0]


def cases(scenes: Sequence[Scene], ax: Any = None, *, with_rollout: bool = False) -> Figure:
    """A line for each scenario and field: in more than one dim, of last frames."""
    groups = []
    for scene in scenes:
        reel = scene.reel
        side = ", ".join(filter(None, [scene.case, reel.where]))
        for name in reel.variables:
            stacks = [_stack(scene, film, name) for film in scene.with_data]
            if with_rollout and scene.reference:
                curves = [None, *(_rollout(scene, film, name) for film in scene.films)]
                stacks = [replace(s, curve=c) for s, c in zip(stacks, curves, strict=True)]
            flat = len(reel.space) == 1
            line = [_in_time(scene, s) if flat else _frame(scene, s, -1, s.name) for s in stacks]
            last = reel.time.reading(reel.time.points[-1])
            label = side if flat or with_rollout else f"{side}, {last}"
            lines = folded([replace(panel, side=label) for panel in line])
            colours = _field_scale(scene, name, [panel.values for panel in line], stacks)
            groups.append(Group(lines, colours, with_unit(*reel.named(name)), not flat, "rollout"))
    return maps.draw(groups, ax)[0]


def errors(scene: Scene, ax: Any = None, at: Any = None) -> Figure:
    scene.need_trajectory()
    groups = []
    for name in scene.reel.variables:
        stacks = [
            replace(_stack(scene, film, name, "errors"), curve=_rollout(scene, film, name))
            for film in scene.films
        ]
        seen = np.array(scene.data.tracks[name].values)
        cap = max(2 * np.abs(seen[np.isfinite(seen)]).max(initial=0), 4 * scene.reel.spread(name))
        sound = [s.values for s in stacks if not s.remark] or [s.values for s in stacks]
        shown, unit = quantity(scene.reel.study.data.field, name)
        label = with_unit(f"|error of {shown}|", unit)
        groups.append(_arranged(scene, stacks, scale(sound, "size", cap), label, at, skip=(1, 0)))
    return maps.draw(groups, ax, scene.reel.where)[0]


def residuals(scene: Scene, ax: Any = None, at: Any = None) -> Figure:
    scene.need_trajectory()
    reel, found, reasons = scene.reel, {}, {}
    films = [film for film in scene.films if film.candidate and film.candidate.equation]
    if not films:
        raise ValueError("This plot needs an equation: a predicted field has no residual.")
    for candidate in (c for c in scene.shown if c.equation is not None):
        try:
            found[candidate.name] = scene.residuals(candidate)
        except (FieldError, Unsolvable) as error:
            reasons[candidate.name] = str(error)
    groups = []
    for name in reel.variables:
        stacks = []
        for film in films:
            values = found.get(film.name, {}).get(name)
            why = reasons.get(film.name, "" if values is not None else f"has no law for {name}")
            stacks.append(_Stack(film.name, values, why, curve=_rollout(scene, film, name)))
        shown, unit = quantity(reel.study.data.field, name)
        orders = {
            law.time_order for e in reel.study.equations for law in e.laws if law.variable == name
        }
        per = reel.time.unit.partition(" since")[0]
        unit = f"{unit} per {per}" if unit and per and orders == {1} else ""
        sound = [found[f.name].get(name) for f in scene.films if f.name in found and not f.remark]
        # One-sided differences make the ends in time and space far rougher than the rest.
        inner = (..., *(slice(2, -2) if len(r.points) > 8 else slice(None) for r in reel.space))
        sizes = sound or [stack.values for stack in stacks]
        colours = scale([values[inner] for values in sizes if values is not None], "size")
        label = with_unit(f"|residual of {shown}|", unit)
        groups.append(_arranged(scene, stacks, colours, label, at, skip=(1, 1)))
    return maps.draw(groups, ax, reel.where)[0]


def fourier_error(scene: Scene, ax: Any = None, k_max: float | None = None) -> Figure:
    scene.need_trajectory()
    reel, groups = scene.reel, []
    for name in reel.variables:
        seen = scene.data.tracks[name]
        k = wavenumber_ruler(scene, seen.wavenumbers)
        stacks = [_stack(scene, film, name, "modes") for film in scene.films]
        sound = [s.values for s in stacks if not s.remark] or [s.values for s in stacks]
        colours = scale(sound, "log", cap=10 * reel.spread(name) ** 2)
        if k_max is None:
            visible = [(v > colours.get_clim()[0]).any(axis=0) for v in sound if v is not None]
            last = np.flatnonzero(np.any(visible, axis=0)).max(initial=0) if visible else 0
            count = max(8, int(1.15 * last) + 1)
        elif not (count := int(np.sum(seen.wavenumbers <= k_max))):
            raise ValueError(f"k_max lies below the lowest wavenumber, {seen.wavenumbers[0]:.3g}.")
        line = [
            Panel(s.name, reel.time, k.at(slice(count)), None, s.remark, horizon=s.horizon)
            for s in stacks
        ]
        line = [
            panel if s.values is None else replace(panel, values=s.values[:, :count])
            for panel, s in zip(line, stacks, strict=True)
        ]
        shown, unit = quantity(reel.study.data.field, name)
        label = with_unit(f"squared error of {shown}", squared(unit))
        groups.append(Group(folded(line), colours, label))
    return maps.draw(groups, ax, reel.where)[0]


def animation(scene: Scene, ax: Any = None, interval: float = 100.0) -> Any:
    from matplotlib.animation import FuncAnimation

    reel = scene.reel
    if len(reel.space) == 1:
        raise ValueError("An animation is for 2-D and 3-D fields. In 1-D, `solutions` shows all.")
    groups, movies = [], []
    for name in reel.variables:
        stacks = [_stack(scene, film, name) for film in scene.with_data]
        line = [replace(_frame(scene, s, 0, s.name), remark=s.remark) for s in stacks]
        colours = _field_scale(scene, name, [s.values for s in stacks], stacks)
        groups.append(Group(folded(line), colours, with_unit(*reel.named(name)), True))
        movies += [(stack.values, groups[-1]) for stack in stacks]
    figure, images = maps.draw(groups, ax, reel.where)
    clock = images[0].axes.title
    first = clock.get_text()

    def show(frame: int) -> None:
        clock.set_text(f"{first}, {reel.time.reading(reel.time.points[frame])}")
        for image, (values, group) in zip(images, movies, strict=True):
            if values is not None:
                image.set_array(maps.bounded(values[frame], group).T)

    show(0)
    # Laying the figure out anew for each frame is slow, and makes it jitter.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    return FuncAnimation(figure, show, len(reel.kept), interval=interval)  # type: ignore[arg-type]


def wavenumber_ruler(scene: Scene, wavenumbers: np.ndarray) -> Ruler:
    x = scene.reel.space[0]
    return Ruler("wavenumber", x.unit and f"rad/{x.unit}", wavenumbers / x.factor, 1 / x.factor)


def _stack(scene: Scene, film: Film, variable: str, what: str = "values") -> _Stack:
    if variable not in film.tracks:
        return _Stack(film.name, None, film.remark or f"has no law for {variable}")
    horizon = (
        math.inf
        if film is scene.data or scene.reel.study.data.no_trajectory
        else scene.horizon(film)
    )
    return _Stack(film.name, np.array(getattr(film.tracks[variable], what)), film.remark, horizon)


def _rollout(scene: Scene, film: Film, variable: str) -> np.ndarray | None:
    """The running mean of each frame's squared L2 error, as the paper draws it."""
    if variable not in film.tracks:
        return None
    sizes = np.array(film.tracks[variable].squared) * np.sum(scene.reel.study.data.grid.weights)
    gaps = np.isnan(sizes) & (not film.remark)
    means = np.cumsum(np.where(gaps, 0, sizes)) / np.maximum(np.cumsum(~gaps), 1)
    return means[scene.reel.kept]


def _solutions(scene: Scene, variable: str, at: Any) -> Group:
    stacks = [_stack(scene, film, variable) for film in scene.with_data]
    colours = _field_scale(scene, variable, [s.values for s in stacks], stacks)
    return _arranged(scene, stacks, colours, with_unit(*scene.reel.named(variable)), at)


def _field_scale(scene: Scene, variable: str, shown: list[Any], stacks: list[_Stack]) -> Any:
    """The reference's range; with none, that of the runs that stay sound."""
    sound = [values for values, stack in zip(shown, stacks, strict=True) if not stack.remark]
    start = [scene.data.tracks[variable].values[0]]
    image = len(scene.reel.space) > 1 and scene.reel.space[1].downward
    return scale(shown[:1] if scene.reference else sound or start, "image" if image else "field")


def _arranged(
    scene: Scene, stacks: Sequence[_Stack], colours: Any, label: str, at: Any, skip: _Ends = (0, 0)
) -> Group:
    time = scene.reel.time
    if len(scene.reel.space) == 1:
        return Group(folded([_in_time(scene, s) for s in stacks]), colours, label, False, "rollout")
    frames = chosen_frames(scene, at, _FRAMES, skip)
    if len(frames) == 1:
        when = time.reading(time.points[frames[0]])
        line = [replace(_frame(scene, s, frames[0], s.name), side=when) for s in stacks]
        return Group(folded(line), colours, label, to_scale=True)
    lines = [
        [
            replace(
                _frame(scene, stack, f, "" if row else time.reading(time.points[f])),
                side=stack.name,
            )
            for f in frames
        ]
        for row, stack in enumerate(stacks)
    ]
    return Group(lines, colours, label, to_scale=True)


def chosen_frames(scene: Scene, at: Any, count: int, skip: _Ends = (0, 0)) -> list[int]:
    """The kept frames nearest to the times `at`, or `count` that are evenly spread.

    `skip` leaves out the first and the last frame, as long as another remains.
    """
    points = scene.reel.time.points
    if at is None:
        spread = np.unique(np.linspace(0, len(points) - 1, count + sum(skip)).round().astype(int))
        return spread[skip[0] : len(spread) - skip[1]].tolist() or spread.tolist()
    times = scene.reel.study.data.field.to_times(at)
    edges = scene.reel.time.edges
    if not times.size or not np.all((times >= edges[0]) & (times <= edges[-1])):
        raise ValueError(f"at= takes times from {points[0]:g} to {points[-1]:g}, not {at!r}.")
    return [int(np.abs(points - time).argmin()) for time in times]


def _in_time(scene: Scene, stack: _Stack) -> Panel:
    axes = scene.reel.time, scene.reel.space[0]
    return Panel(stack.name, *axes, stack.values, stack.remark, "", stack.horizon, stack.curve)


def _frame(scene: Scene, stack: _Stack, frame: int, title: str) -> Panel:
    values = None if stack.values is None else stack.values[frame]
    late = scene.reel.time.points[frame] >= stack.horizon
    spoilt = values is None or late or not np.isfinite(values).any()
    words = stack.remark if spoilt or scene.reel.study.data.no_trajectory else ""
    x, y = scene.reel.space
    return Panel(title, x, y, values, words or "past the horizon" * bool(late))
