"""Rows of heatmaps that share a colour scale."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.text import Text
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from xpdeval._text import number
from xpdeval.reporting.plot import layout
from xpdeval.reporting.plot.layout import INK, PLAIN, Style
from xpdeval.reporting.plot.samples import FieldSample
from xpdeval.reporting.plot.view import PlotAxis

Kind = Literal["field", "image", "size", "log"]
_ON_TOP: Style = {"color": INK, "path_effects": [withStroke(linewidth=3, foreground="white")]}


@dataclass(frozen=True, eq=False)
class HeatmapGrid:
    """Rows of 2-D `values` with the same axes and one colour bar. `to_scale` gives equal units.

    With `bar`, a scale bar stands in for the ticks.
    """

    rows: Sequence[Sequence[FieldSample]]
    across: PlotAxis
    up: PlotAxis
    colours: ScalarMappable
    label: str
    to_scale: bool = False
    bar: bool = False

    def pixels(self, values: np.ndarray) -> np.ndarray:
        """Values far off the scale would cost the others their precision in resampling."""
        low, high = self.colours.get_clim()
        least = low if isinstance(self.colours.norm, LogNorm) else 2 * low - high
        return np.clip(values, least, 2 * high - low).T


def colour_scale(arrays: Iterable[np.ndarray], kind: Kind, cap: float = math.inf) -> ScalarMappable:
    """A scale that a few outlying points do not wash out, and that goes no higher than `cap`."""
    ranges = []
    for finite in filter(len, (array[np.isfinite(array)] for array in arrays)):
        inner = np.percentile(finite[:: len(finite) // 2**16 | 1], [0.1, 99.9])
        ranges.append(inner if inner[1] > inner[0] else (finite.min(), finite.max()))
    low, high = (np.min(ranges), min(np.max(ranges), cap)) if ranges else (0.0, 1.0)
    name, norm = "viridis", Normalize(low, high if high > low else low + (abs(low) or 1.0))
    if kind in ("size", "log"):
        name, high = "magma_r", high or 1.0
        norm = Normalize(0, high) if kind == "size" else LogNorm(1e-6 * high, high, clip=True)
    elif kind == "image":
        name = "gray"
    elif min(-low, high) > 0.2 * max(-low, high):
        name, norm = "RdBu_r", Normalize(-max(-low, high), max(-low, high))
    return ScalarMappable(norm, colormaps[name].with_extremes(bad="#d9dce1"))


def folded(panels: Sequence[FieldSample]) -> list[Sequence[FieldSample]]:
    """As rows of about equal length, and of at most four."""
    width = math.ceil(len(panels) / math.ceil(len(panels) / 4))
    return [panels[at : at + width] for at in range(0, len(panels), width)]


def draw(grids: Sequence[HeatmapGrid], ax: Any, heading: str = "") -> tuple[Figure, list[Any]]:
    """The figure, and each panel's image."""
    rows, first = [row for grid in grids for row in grid.rows], grids[0]
    columns = max(map(len, rows))
    width, height = min(3.6, 8.0 / columns), 2.3
    if first.to_scale:
        width, shape = min(width, 2.6), np.ptp(first.up.edges) / np.ptp(first.across.edges)
        height = (width - 0.1) * float(np.clip(shape, 0.3, 1.6)) + 0.22
    size = (columns * width + 1.5, len(rows) * height + 0.5 + 0.25 * bool(heading))
    axes = layout.panels(ax, len(rows), columns, size=size)
    figure = layout.root_figure(axes)
    parts = np.split(axes, np.cumsum([len(grid.rows) for grid in grids]))
    images = [image for pair in zip(grids, parts, strict=False) for image in _grid(*pair)]
    if heading and (ax is None or ax is figure):
        figure.suptitle(layout.wrapped(heading, 90), fontsize=9, **PLAIN)
    else:
        layout.remark(axes[0, 0], heading)
    return figure, images


def _grid(grid: HeatmapGrid, axes: np.ndarray) -> list[Any]:
    images, panels = [], [panel for row in grid.rows for panel in row]
    curves = [panel.rollout for panel in panels if panel.rollout.size]
    # A run on its way to a blow-up would flatten every other curve.
    sound = [c for c in curves if np.isfinite(c[-1])] or [c[: len(c) // 8] for c in curves]
    top = max((curve[np.isfinite(curve)].max(initial=0) for curve in sound), default=0)
    for (row, column), ax in np.ndenumerate(axes):
        if column >= len(grid.rows[row]):
            ax.set_axis_off()
            continue
        panel, leftmost = grid.rows[row][column], column == 0
        lowest = row + 1 == len(grid.rows) or column >= len(grid.rows[row + 1])
        up = "\n".join(
            filter(None, [layout.wrapped(panel.side, 22), grid.up.label * (not grid.bar)])
        )
        across = grid.across.label * (lowest and not grid.bar)
        title = layout.wrapped(panel.name, 30 if axes.shape[1] < 4 else 24)
        layout.label(ax, across, up * leftmost, title, boxed=True)
        ax.tick_params(labelleft=leftmost, labelbottom=lowest)
        images.append(heatmap(ax, panel, grid))
        if panel.rollout.size:
            twin, last = ax.twinx(), column + 1 == len(grid.rows[row])
            twin.plot(grid.across.points, np.minimum(panel.rollout, 10 * top), "--", **_ON_TOP)
            twin.set_ylim(0, 1.05 * top or 1)
            layout.label(twin, y="rollout", boxed=True)
            twin.yaxis.set_visible(last)
    low, high = grid.colours.get_clim()
    shown = [panel.values for panel in panels if panel.solved]
    under, over = any((v < low).any() for v in shown), any((v > high).any() for v in shown)
    extend, aspect = (("neither", "max"), ("min", "both"))[under][over], 18 * len(axes) ** 0.7
    bar = axes[0, 0].figure.colorbar(grid.colours, ax=axes, extend=extend, pad=0.02, aspect=aspect)
    bar.set_label(grid.label, fontsize=9, **PLAIN)
    bar.ax.tick_params(labelsize=8)
    return images


def heatmap(ax: Axes, panel: FieldSample, grid: HeatmapGrid) -> Any:
    across, up = grid.across.edges, grid.up.edges
    values = panel.values if panel.solved else np.full((len(across) - 1, len(up) - 1), np.nan)
    style: Style = {"norm": grid.colours.norm, "cmap": grid.colours.cmap}
    image: Any
    if all(np.ptp(np.diff(edges)) <= 1e-3 * np.diff(edges).min() for edges in (across, up)):
        style |= {"extent": (*across[[0, -1]], *up[[0, -1]]), "interpolation_stage": "data"}
        image = ax.imshow(grid.pixels(values), origin="lower", **style)
    else:
        image = ax.pcolormesh(across, up, grid.pixels(values), rasterized=True, **style)
    ax.set_aspect("equal" if grid.to_scale and 0.1 < np.ptp(up) / np.ptp(across) < 10 else "auto")
    ax.set(xlim=across[[0, -1]], ylim=up[[-1, 0] if grid.up.downward else [0, -1]])
    ax.locator_params(nbins=5, steps=[1, 2, 5, 10])
    if grid.bar:
        _scale_bar(ax, grid.across)
    if panel.solved and panel.horizon < across[-1]:
        ax.axvline(panel.horizon, ls=":", lw=1.2, gid="horizon", **_ON_TOP)
        ax.text(panel.horizon, up[0], " horizon", rotation=90, ha="right", size=8, **_ON_TOP)
    known, (low, high), remark = values[np.isfinite(values)], grid.colours.get_clim(), panel.remark
    margin = 0.05 * (high - low)
    if known.size and (known.max() < low - margin or known.min() > high + margin):
        remark = remark or f"off the scale, at about {number(np.median(known), 2)}"
    layout.remark(ax, remark, middle=not panel.solved)
    return image


def _scale_bar(ax: Axes, axis: PlotAxis) -> None:
    """Of a round length, and at most 0.4 of the panel."""
    most = 0.4 * np.ptp(axis.edges)
    decade = 10.0 ** math.floor(math.log10(most))
    size = max(n * decade for n in (1, 2, 5) if n == 1 or n * decade <= most)
    style: Style = {"pad": 0.3, "borderpad": 0.4, "color": INK, "fontproperties": {"size": 8}}
    bar = AnchoredSizeBar(
        ax.transData, size, axis.length(size / axis.factor), "lower left", **style
    )
    bar.size_bar.get_children()[0].set(linewidth=2, joinstyle="bevel")
    bar.patch.set(alpha=0.88, edgecolor="none")
    for text in bar.findobj(Text):
        text.set(**PLAIN)
    ax.add_artist(bar).set_in_layout(False)
    ax.set(xticks=[], yticks=[])
