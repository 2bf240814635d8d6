"""Rows of heatmaps that share a colour scale."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patheffects import withStroke

from xpdeval._text import number
from xpdeval.reporting.plot.canvas import INK, PLAIN, dress, panels, remark, whole, wrapped
from xpdeval.reporting.plot.rulers import Ruler

_MOST_COLUMNS = 4
_BLANK = "#d9dce1"
_HALO: list[Any] = [withStroke(linewidth=3, foreground="white")]


@dataclass(frozen=True, eq=False)
class Panel:
    """`values` is (across, up), or None for a panel with only its `remark` to show."""

    title: str
    across: Ruler
    up: Ruler
    values: np.ndarray | None
    remark: str = ""
    side: str = ""
    horizon: float = math.inf
    curve: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Group:
    """Lines of panels with one colour bar. `to_scale` draws both axes in the same units."""

    lines: Sequence[Sequence[Panel]]
    colours: ScalarMappable
    label: str
    to_scale: bool = False
    curve_label: str = ""


def scale(
    arrays: Sequence[Any], kind: Literal["field", "image", "size", "log"], cap: float = math.inf
) -> ScalarMappable:
    """A scale that a few outlying points do not wash out, and that goes no higher than `cap`."""
    ranges = []
    for array in (np.ravel(array) for array in arrays if array is not None):
        sample = array[:: 1 + 2 * (array.size // 400_000)]
        if (finite := sample[np.isfinite(sample)]).size:
            inner = np.percentile(finite, [0.1, 99.9])
            ranges.append(inner if inner[1] > inner[0] else (finite.min(), finite.max()))
    low, high = (min(r[0] for r in ranges), max(r[1] for r in ranges)) if ranges else (0.0, 1.0)
    name, norm = "viridis", Normalize(low, high if high > low else low + (abs(low) or 1.0))
    if kind in ("size", "log"):
        high = min(high, cap) or 1.0
        name = "magma_r"
        norm = Normalize(0, high) if kind == "size" else LogNorm(1e-6 * high, high, clip=True)
    elif kind == "image":
        name = "gray"
    elif min(-low, high) > 0.2 * max(-low, high):
        name, norm = "RdBu_r", Normalize(-max(-low, high), max(-low, high))
    return ScalarMappable(norm, colormaps[name].with_extremes(bad=_BLANK))


def folded(line: Sequence[Panel]) -> list[Sequence[Panel]]:
    """A long line as several of about equal length."""
    width = math.ceil(len(line) / math.ceil(len(line) / _MOST_COLUMNS))
    return [line[at : at + width] for at in range(0, len(line), width)]


def draw(groups: Sequence[Group], ax: Any, heading: str = "") -> tuple[Any, list[Any]]:
    """The figure, and each panel's image."""
    lines = [line for group in groups for line in group.lines]
    columns, first = max(map(len, lines)), lines[0][0]
    width = min(3.6 if columns < 3 else 2.8, 8.0 / columns)
    height = 2.3
    if groups[0].to_scale:
        shape = np.ptp(first.up.edges) / np.ptp(first.across.edges)
        width = min(width, 2.6)
        height = (width - 0.1) * float(np.clip(shape, 0.3, 1.6)) + 0.22
    size = (columns * width + 1.5, len(lines) * height + 0.5 + 0.25 * bool(heading))
    axes, images = panels(ax, len(lines), columns, size), []
    row = 0
    for group in groups:
        own = axes[row : row + len(group.lines)]
        images += _group(group, own)
        row += len(group.lines)
    if heading and (ax is None or ax is whole(axes)):
        whole(axes).suptitle(wrapped(heading, 90), fontsize=9, **PLAIN)
    elif heading:
        remark(axes[0, 0], heading)
    return whole(axes), images


def _group(group: Group, axes: np.ndarray) -> list[Any]:
    images = []
    curves = [p.curve for line in group.lines for p in line if p.curve is not None]
    # A run on its way to a blow-up would flatten every other curve.
    sound = [curve for curve in curves if np.isfinite(curve[-1])] or [
        c[: len(c) // 8] for c in curves
    ]
    top = max((curve[np.isfinite(curve)].max(initial=0) for curve in sound), default=0)
    for row, line in enumerate(group.lines):
        for ax in axes[row, len(line) :]:
            ax.set_axis_off()
        for column, (ax, panel) in enumerate(zip(axes[row], line, strict=False)):
            lowest = row + 1 == len(group.lines) or column >= len(group.lines[row + 1])
            title = wrapped(panel.title, 30 if axes.shape[1] < 4 else 24)
            dress(ax, panel.across.label * lowest, panel.up.label * (not column), title, boxed=True)
            ax.tick_params(labelleft=not column, labelbottom=lowest)
            if panel.side and not column:
                _side(ax, panel.side)
            images.append(_panel(ax, panel, group))
            if panel.curve is not None:
                _curve(ax, panel, top, group.curve_label * (column + 1 == len(line)))
    norm = group.colours.norm
    shown = [p.values for line in group.lines for p in line if p.values is not None]
    over = any((values > norm.vmax).any() for values in shown)
    under = any((values < norm.vmin).any() for values in shown)
    bar = axes.flat[0].figure.colorbar(
        group.colours,
        ax=axes.ravel().tolist(),
        extend=(("neither", "max"), ("min", "both"))[under][over],
        pad=0.02,
        aspect=18 * len(group.lines) ** 0.7,
    )
    bar.set_label(group.label, fontsize=9, **PLAIN)
    bar.ax.tick_params(labelsize=8)
    bar.ax.yaxis.get_offset_text().set_fontsize(8)
    bar.outline.set_linewidth(0.4)
    return images


def _side(ax: Axes, name: str) -> None:
    """The name of a line of panels, left of its first."""
    place: dict[str, Any] = {"xycoords": ax.yaxis.label, "textcoords": "offset points"}
    style: dict[str, Any] = {"ha": "right", "va": "center", "ma": "center", "weight": "bold"}
    ax.annotate(
        wrapped(name, 22), (0, 0.5), (-5, 0), rotation=90, size=9, **place, **style, **PLAIN
    )


def _panel(ax: Axes, panel: Panel, group: Group) -> Any:
    across, up = panel.across.edges, panel.up.edges
    values = (
        np.full((len(across) - 1, len(up) - 1), np.nan) if panel.values is None else panel.values
    )
    style: dict[str, Any] = {"norm": group.colours.norm, "cmap": group.colours.cmap}
    image: Any
    if all(np.ptp(np.diff(edges)) <= 1e-3 * np.diff(edges).min() for edges in (across, up)):
        extent = (across[0], across[-1], up[0], up[-1])
        style["interpolation_stage"] = "data"
        image = ax.imshow(bounded(values, group).T, origin="lower", extent=extent, **style)
    else:
        image = ax.pcolormesh(across, up, bounded(values, group).T, rasterized=True, **style)
    to_scale = group.to_scale and 0.1 < np.ptp(up) / np.ptp(across) < 10
    ax.set_aspect("equal" if to_scale else "auto")
    ax.set_xlim(across[0], across[-1])
    ax.set_ylim((up[-1], up[0]) if panel.up.downward else (up[0], up[-1]))
    ax.locator_params(nbins=5, steps=[1, 2, 5, 10])
    if panel.values is not None and panel.horizon < across[-1]:
        ax.axvline(panel.horizon, color=INK, ls=":", lw=1.2, path_effects=_HALO, gid="horizon")
        words: dict[str, Any] = {"rotation": 90, "ha": "right", "va": "top", "size": "small"}
        ax.text(panel.horizon, 0.98, "horizon", transform=ax.get_xaxis_transform(), **words)
        ax.texts[-1].set_path_effects(_HALO)
    remark(ax, panel.remark or _off_scale(values, group), middle=panel.values is None)
    return image


def _off_scale(values: np.ndarray, group: Group) -> str:
    """What a panel of one saturated colour holds."""
    known, (low, high) = values[np.isfinite(values)], group.colours.get_clim()
    if not known.size or isinstance(group.colours.norm, LogNorm):
        return ""
    margin = 0.05 * (high - low)
    outside = known.max() < low - margin or known.min() > high + margin
    return f"off the scale, at about {number(np.median(known), 2)}" * bool(outside)


def bounded(values: np.ndarray, group: Group) -> np.ndarray:
    """Values far off the scale would cost the others their precision when they are resampled."""
    low, high = group.colours.get_clim()
    return np.clip(
        values, low if isinstance(group.colours.norm, LogNorm) else 2 * low - high, 2 * high - low
    )


def _curve(ax: Axes, panel: Panel, top: float, label: str) -> None:
    assert panel.curve is not None
    twin = ax.twinx()
    shown = np.minimum(panel.curve, 10 * top)
    twin.plot(panel.across.points, shown, "--", color=INK, linewidth=1.3, path_effects=_HALO)
    twin.set_ylim(0, 1.05 * top or 1)
    dress(twin, y=label, boxed=True)
    twin.tick_params(right=bool(label), labelright=bool(label))
    twin.yaxis.get_offset_text().set_visible(bool(label))
