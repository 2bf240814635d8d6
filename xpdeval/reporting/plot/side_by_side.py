"""Frames that are no trajectory beside the candidates' patterns: windows of one size and scale."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xpdeval.metrics.patterns.observed import Snapshots
from xpdeval.reporting.plot.grown import OUT_OF_SCALE, WIDEST, Grown
from xpdeval.reporting.plot.heatmaps import HeatmapGrid, colour_scale, folded
from xpdeval.reporting.plot.pictures import Picture, even_points, spectra_grid
from xpdeval.reporting.plot.samples import FieldSample
from xpdeval.reporting.plot.view import PlotView
from xpdeval.study.result import Undefined
from xpdeval.study.study import Candidate

_WAVELENGTHS = 20  # Along a window: more would be too fine to tell holes from bumps.
# A box under this share of the window is shown whole, and does not shrink the other panels.
_SMALLEST_BOX = 0.2


def window_grids(
    view: PlotView, variable: str, frames: Sequence[int], zoom: Any = None, spectra: bool = False
) -> list[HeatmapGrid]:
    """A grid for each of the kept `frames` that exists, followed by that of its `spectra`."""
    box, factor = _zoomed(view, zoom)
    whole = ((f, Picture.of(view, view.field, variable, view.member, view.kept[f])) for f in frames)
    pictures = {frame: own for frame, picture in whole if (own := picture[box].trimmed())}
    if not pictures:
        raise NoFrames("The chosen frames hold no data: pass another at=, member= or zoom=.")
    size = np.min([picture.size for picture in pictures.values()], axis=0)
    view.study.gather([statistic := Snapshots.of(view.study.data, variable)])
    rings = [seen.whole.ring for seen in view.study.total(statistic) if seen.whole.ring > 0]
    ring = float(np.median(rings or 1 / view.study.data.grid.axes[0].step))
    if rings:
        count = WIDEST if isinstance(zoom, Mapping) else _WAVELENGTHS
        size = np.minimum(size, count * math.tau / ring)

    runs: dict[Candidate, Grown | str] = {}
    for candidate in view.shown:
        if variable not in candidate.variables:
            runs[candidate] = f"has no law for {variable}"
        elif candidate.equation:
            run, kept = Grown.of(view, candidate), view.kept[list(pictures)].tolist()
            runs[candidate] = run if isinstance(run, str) else run.widened(size.max(), kept)
    widths = [run.width for run in runs.values() if isinstance(run, Grown)]
    size = np.minimum(size, min([w for w in widths if w > _SMALLEST_BOX * size.max()] or [np.inf]))

    grids = []
    for frame, picture in pictures.items():
        data = picture.window(size)
        panels = [FieldSample(view.reference, values=data.values)]
        panels += [_beside(view, c, runs.get(c), variable, frame, data) for c in view.shown]
        panels = [panel._replace(side=view.time.reading(frame)) for panel in panels]
        part = data.window(size / factor)
        shown = [p._replace(values=_cut(p.values, data, part)) if p.solved else p for p in panels]
        colours, label = colour_scale([data.values], view.colour_kind), view.label(variable)
        axes = part.axes(view)
        grids.append(HeatmapGrid(folded(shown), *axes, colours, label, to_scale=True, bar=True))
        if spectra:
            rows = [
                [
                    (FieldSample(p.name), replace(data, values=p.values) if p.solved else None)
                    for p in r
                ]
                for r in folded(panels)
            ]
            grids.append(spectra_grid(view, rows, ring))
    return grids


class NoFrames(Undefined, ValueError):
    """A mistake in a plot's arguments, and in a report a figure to leave out."""


def _beside(
    view: PlotView, who: Candidate, run: Grown | str | None, name: str, frame: int, data: Picture
) -> FieldSample:
    index = view.kept[frame]
    if isinstance(run, str):
        return FieldSample(who.name, run)
    if run is None:
        assert who.prediction
        whole = Picture.of(view, who.prediction, name, view.member, index)
        return FieldSample(who.name, values=_cut(whole.values, whole, data))
    values = run.picture(view, name, index, [axis.points for axis in data.grid.axes], data.values)
    remark = run.remark(index) or OUT_OF_SCALE * bool(np.isnan(values).any())
    return FieldSample(who.name, remark, values=values)


def _cut(values: np.ndarray, whole: Picture, part: Picture) -> np.ndarray:
    """Of values that lie as `whole` does, those at its `part`."""
    pairs = zip(whole.grid.axes, part.grid.axes, strict=True)
    return values[np.ix_(*(np.isin(outer.points, inner.points) for outer, inner in pairs))]


def _zoomed(view: PlotView, zoom: Any) -> tuple[tuple[slice, ...], float]:
    """The index of the box to look in, and the magnification."""
    names, everything = [axis.name for axis in view.space], slice(None)
    if zoom is None or (isinstance(zoom, numbers.Real) and 1 <= float(zoom) < math.inf):
        return (everything, everything), float(zoom or 1)
    if not isinstance(zoom, Mapping) or not all(
        name in names and isinstance(part, slice) for name, part in zoom.items()
    ):
        raise ValueError(
            f'zoom= takes a factor of 1 or more, or a box such as {{"{names[0]}": slice(a, b)}} '
            f"in the data's units, not {zoom!r}."
        )
    box = []
    for name, axis in zip(names, view.study.data.grid.axes, strict=False):
        part, even = zoom.get(name, everything), even_points(axis)
        low = -math.inf if part.start is None else part.start
        high = math.inf if part.stop is None else part.stop
        inside = np.flatnonzero((even >= low) & (even <= high))
        if len(inside) < 2:
            raise ValueError(
                f"zoom= misses the frames: {name} is from {even[0]:g} to {even[-1]:g}."
            )
        box.append(slice(inside[0], inside[-1] + 1))
    return tuple(box), 1.0
