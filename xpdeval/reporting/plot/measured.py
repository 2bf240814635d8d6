"""Each frame beside its spectra and what `patterns` finds in it, with no equation."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xpdeval.evaluation.patterns import patterns
from xpdeval.numerics.spectra.radial import Shells
from xpdeval.reporting.plot import heatmaps, layout
from xpdeval.reporting.plot.pictures import Picture, spectra_grid
from xpdeval.reporting.plot.samples import FieldSample
from xpdeval.reporting.plot.view import PlotView
from xpdeval.study.memo import memoized

_MOST_ROWS, _MOST_PIXELS = 8, 400
_ZOOM = 10  # Wavelengths.


class MeasuredFrame(NamedTuple):
    """One frame. `found` has its rows of `patterns` by property."""

    member: int
    frame: int
    variable: str
    name: str
    found: pd.DataFrame

    @property
    def wavelength(self) -> float:
        return self.found.value.get("wavelength", math.nan)

    @property
    def kind(self) -> str:
        if math.isnan(self.wavelength):
            return "nothing above the noise"
        if self.found.value[["holes", "bumps"]].isna().any():
            return "too small to tell holes from bumps"
        kinds = (kind for kind in ("holes", "bumps") if self.found.value[kind])
        return next(kinds, "neither holes nor bumps")


def measured(
    view: PlotView, most: int, at: Any = None, every_member: bool = True
) -> tuple[list[MeasuredFrame], bool]:
    """At `most` so many frames, in order of time, and whether any were left out."""
    members = range(view.field.n_members) if every_member else [view.member]
    frames = view.frames_at(at, most)

    def present() -> Iterator[tuple[int, int, str]]:
        """Every time comes before any replicate, should there be too many."""
        for member, frame, name in itertools.product(members, frames, view.variables):
            if Picture.of(view, view.field, name, member, view.kept[frame]).trimmed():
                yield frame, member, name

    places = list(itertools.islice(present(), most + 1))
    more = len(places) > most or (at is None and len(frames) < len(view.field.times))
    return [_measured(view, *place) for place in sorted(places[:most])], more


@memoized
def _measured(view: PlotView, frame: int, member: int, variable: str) -> MeasuredFrame:
    own = replace(view, member=member)
    data = view.field.data[[variable]].isel({**own.place, "t": [view.kept[frame]]})
    # One frame alone might pass for periodic where the series does not.
    bc = {axis.name: "periodic" if axis.periodic else "data" for axis in view.study.data.grid.axes}
    table = patterns(data, bc=bc)
    field = view.quantity(variable)[0] * (len(view.variables) > 1)
    name = ", ".join(filter(None, [field, view.time.reading(frame), own.where]))
    return MeasuredFrame(member, view.kept[frame], variable, name, table.set_index("property"))


def frames_and_spectra(
    view: PlotView, ax: Any = None, at: Any = None, every_member: bool = True
) -> Figure:
    if view.one_dimensional:
        raise ValueError("This plot is for 2-D and 3-D fields. In 1-D, read `u.pdeval.patterns()`.")
    rows, more = measured(view, _MOST_ROWS, at, every_member)
    if not rows:
        raise ValueError("The chosen frames hold no data: pass another at= or member=.")
    axes = layout.panels(ax, len(rows), 4, size=(10.0, 2.45 * len(rows) + 0.3 * more))
    for row, own in zip(rows, axes, strict=True):
        _row(view, row, *own)
    figure = layout.root_figure(axes)
    if more and (ax is None or ax is figure):
        figure.suptitle(f"{len(rows)} of the frames: choose others with at= and member=", size=9)
    return figure


def _row(
    view: PlotView, row: MeasuredFrame, whole: Axes, zoom: Axes, plane: Axes, radial: Axes
) -> None:
    picture = Picture.of(view, view.field, row.variable, row.member, row.frame).trimmed()
    assert picture
    # With no pattern, the spectra reach the grid's shortest wave.
    shown = row.wavelength if row.wavelength > 0 else 5 * picture.grid.axes[0].step
    part = picture.window(np.full(2, min(_ZOOM * shown, picture.size.min() / 2)))
    for ax, one, title in ((whole, _binned(picture), row.name), (zoom, part, "zoom")):
        colours = heatmaps.colour_scale([one.values], view.colour_kind)
        grid = heatmaps.HeatmapGrid([], *one.axes(view), colours, "", to_scale=True, bar=True)
        layout.label(ax, title=layout.wrapped(title), boxed=True)
        heatmaps.heatmap(ax, FieldSample("", values=one.values), grid)
    x, y = (axis.edges[[0, -1]] for axis in part.axes(view))
    whole.fill(x[[0, 1, 1, 0]], y[[0, 0, 1, 1]], fill=False, ec=layout.MARK, lw=1.2)

    grid = spectra_grid(view, [[(FieldSample(""), picture)]], math.tau / shown)
    layout.label(plane, grid.across.label, title="2-D spectrum", boxed=True)
    heatmaps.heatmap(plane, grid.rows[0][0], grid)

    shells = Shells(picture.grid)
    k = view.space[0].reciprocal(shells.wavenumbers)
    ring = math.tau / shown / view.space[0].factor
    density = shells.power(picture.values, np.isfinite(picture.values)) / np.diff(k.edges)
    top = density[k.points > ring / 2].max(initial=0) or 1.0
    radial.plot(k.points, density / top, color=layout.INK, lw=1.1)
    radial.set(xlim=(0, 3 * ring), ylim=(0, 1.15))
    finding = row.kind
    if row.wavelength > 0:
        radial.axvline(ring, color=layout.MARK, ls="--", lw=1.2, gid="wavelength")
        finding += f", wavelength {view.space[0].length(row.wavelength)}"
    layout.label(radial, k.label, "relative power density", layout.wrapped(finding, 28))


def _binned(picture: Picture) -> Picture:
    """Means over blocks, since every nth pixel of a fine pattern would show a moiré."""
    factors = [math.ceil(size / _MOST_PIXELS) for size in picture.values.shape]
    pairs = list(zip(picture.values.shape, factors, strict=True))
    coarse = picture[tuple(slice(n // 2, size // n * n, n) for size, n in pairs)]
    (nx, ny), (a, b) = coarse.values.shape, factors
    blocks = picture.values[: nx * a, : ny * b].reshape(nx, a, ny, b)
    return replace(coarse, values=blocks.mean(axis=(1, 3)))
