"""Curves from the runs: profiles, the error in time, and spectra."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from xpdeval.reporting.plot.canvas import FAINT, INK, dress, legend, panels, remark, whole, wrapped
from xpdeval.reporting.plot.pictures import chosen_frames, wavenumber_ruler
from xpdeval.reporting.plot.reel import Film
from xpdeval.reporting.plot.rulers import quantity, ruler, squared, with_unit
from xpdeval.reporting.plot.scene import Scene

#: Up to this many frames in 1-D, curves say more than a heatmap does.
FEW_FRAMES = 8
_SIZE = (7.5, 3.0)
_MOST_DOTS = 96


def profiles(scene: Scene, ax: Any = None, at: Any = None) -> Figure:
    """Each candidate's lines over the data's dots, a colour for each time."""
    reel, films = scene.reel, scene.films
    few = len(reel.kept) <= FEW_FRAMES
    frames = chosen_frames(scene, at, len(reel.kept) if few else 5)
    colours = colormaps["viridis"](np.linspace(0, 0.88, len(frames)))
    columns = math.ceil(len(films) / (lines := math.ceil(len(films) / 3)))
    rows = lines * len(reel.variables)
    axes = panels(ax, rows, columns, (min(4.5, 7.6 / columns) * columns + 1.8, 2.7 * rows + 0.3))
    x = reel.space[0]
    dots = slice(None, None, math.ceil(len(x.points) / _MOST_DOTS))
    for name, own in zip(reel.variables, axes.reshape(len(reel.variables), -1), strict=True):
        seen = np.array(scene.data.tracks[name].values)
        known = seen[np.isfinite(seen)] if np.isfinite(seen).any() else np.zeros(1)
        margin = 0.06 * np.ptp(known) or 1.0
        # A run may widen the scale, but not so far that the data is flattened.
        runs = [np.array(f.tracks[name].values)[frames] for f in films if name in f.tracks]
        drawn = np.concatenate([known, *(run[np.isfinite(run)] for run in runs)])
        drawn = np.clip(drawn, known.min() - 8 * margin, known.max() + 8 * margin)
        for spare in own[len(films) :]:
            spare.set_axis_off()
        for index, (one, film) in enumerate(zip(own, films, strict=False)):
            for frame, colour in zip(frames, colours, strict=True):
                one.plot(x.points[dots], seen[frame, dots], "o", color=colour, ms=2.6, mew=0)
                if name in film.tracks:
                    values = np.clip(film.tracks[name].values[frame], -1e100, 1e100)
                    one.plot(x.points, values, color=colour, linewidth=1.3)
            one.set_ylim(drawn.min() - margin, drawn.max() + margin)
            up = with_unit(*reel.named(name)) * (index % columns == 0)
            dress(one, x.label, up, "\n".join(map(wrapped, filter(None, [film.name, reel.where]))))
            one.tick_params(labelleft=index % columns == 0)
            remark(one, film.remark or f"has no law for {name}" * (name not in film.tracks))
    entries = [(Line2D([], [], color=INK, marker="o", ms=3, linestyle=""), "data")]
    for frame, colour in zip(frames, colours, strict=True):
        entries.append((Line2D([], [], color=colour), reel.time.reading(reel.time.points[frame])))
    legend(axes[0, -1], entries)
    return whole(axes)


def rollout(scene: Scene, ax: Any = None) -> Axes:
    scene.need_trajectory()
    reel, ax = scene.reel, panels(ax, 1, 1, _SIZE)[0, 0]
    time, entries, peak, parted = ruler(reel.study.data.field, "t"), [], 0.0, False
    truth = [scene.truth] if scene.truth else []
    for film in [*scene.films, *truth]:
        if not film.tracks:
            entries.append((Line2D([], [], linestyle=""), f"{film.name} (not solved)"))
            continue
        shares = [np.divide(t.squared, reel.spread(n) ** 2) for n, t in film.tracks.items()]
        error = np.minimum(np.sqrt(np.mean(shares, axis=0)), 1e9)
        # At the start a run is the data, and its error mere rounding.
        error[(error == 0) | ((np.arange(len(error)) == 0) & (error < 1e-6))] = np.nan
        style = _style(scene, film, len(error))
        late = time.points >= scene.horizon(film)
        (line,) = ax.plot(time.points, np.where(late, np.nan, error), **style)
        pale = late | np.r_[late[1:], False]
        ax.plot(time.points[pale], error[pale], **style, alpha=0.3)
        entries.append((line, f"{film.name} ({film.remark})" if film.remark else film.name))
        peak, parted = max(peak, np.nanmax(error, initial=0)), parted or bool(late.any())
    if 0 < peak < 10 * ax.dataLim.ymin:
        ax.set_ylim(bottom=0)
    elif peak > 0:
        ax.set_yscale("log")
        ax.set_ylim(top=min(2 * peak, 30) if ax.get_ylim()[0] < 10 else None)
    else:
        remark(ax, "no error to show", middle=True)
    if parted:
        entries.append((Line2D([], [], color=FAINT, alpha=0.4), "pale: past the horizon"))
    dress(ax, time.label, "RMS error / std of the data", reel.where)
    ax.grid(alpha=0.2)
    legend(ax, entries)
    return ax


def spectra(scene: Scene, ax: Any = None) -> Axes | Figure:
    reel, count = scene.reel, len(scene.reel.variables)
    axes = panels(ax, count, 1, (_SIZE[0], _SIZE[1] * count))
    for one, name in zip(axes.flat, reel.variables, strict=True):
        entries, peaks, reach = [], [], []
        for film in scene.with_data:
            track = film.tracks.get(name)
            failed = film.remark.startswith("diverged")
            if failed or track is None or not track.frames or len(track.wavenumbers) < 2:
                why = film.remark or "none"
                entries.append((Line2D([], [], linestyle=""), f"{film.name} ({why})"))
                continue
            k = wavenumber_ruler(scene, track.wavenumbers)
            density = np.minimum(track.power / track.frames / np.diff(k.edges), 1e200)
            (line,) = one.plot(k.points, density, **_style(scene, film, len(density)))
            entries.append((line, f"{film.name} ({film.remark})" if film.remark else film.name))
            if not film.remark and density.max() > 0:
                peaks.append(density.max())
                reach.append((k.points, density))
        if peaks:
            one.set(xscale="log", yscale="log")
            low = max(1e-12 * peaks[0], min(reach[0][1].min(), 1e-3 * peaks[0]) / 30)
            one.set_ylim(low, 4 * min(max(peaks), 1e4 * peaks[0]))
            last = max(k[density > low].max(initial=k[1]) for k, density in reach)
            one.set_xlim(reach[0][0][0] / 1.2, 1.3 * last)
            if last < 300 * reach[0][0][0]:
                one.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                one.xaxis.set_major_formatter("{x:g}")
            one.xaxis.set_minor_formatter(NullFormatter())
        shown, unit = quantity(reel.study.data.field, name)
        per = reel.space[0].unit
        up = with_unit(
            f"power density of {shown}", f"{squared(unit)} {per}" if unit and per else ""
        )
        dress(one, wavenumber_ruler(scene, np.ones(1)).label, up, reel.where)
        one.grid(alpha=0.2)
        legend(one, entries)
    return axes[0, 0] if count == 1 else whole(axes)


def _style(scene: Scene, film: Film, points: int) -> dict[str, Any]:
    if film is scene.data:
        return {"color": INK, "linewidth": 3.5, "alpha": 0.35}
    if film is scene.truth:
        return {"color": INK, "linewidth": 1.0, "linestyle": "--"}
    return {**scene.looks[film.name], "linewidth": 1.4, "ms": 4, "markevery": max(1, points // 9)}
