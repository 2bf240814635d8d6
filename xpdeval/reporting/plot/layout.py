"""What all plots share: their Axes, line styles, and labels that stay text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from xpdeval._text import one_line

Style = dict[str, Any]

# After Okabe and Ito (2008), less the yellow that is lost on white.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
INK, FAINT, MARK = "#1c2430", "#6b7480", _COLOURS[1]
#: For any text that holds a name or a unit of the user's.
PLAIN: Style = {"parse_math": False, "usetex": False}
#: For a legend's entry that has no line.
NO_LINE: Style = {"ls": ""}


def panels(ax: Any, rows: int = 1, columns: int = 1, *, size: tuple[float, float]) -> np.ndarray:
    """A (rows, columns) array of Axes: new ones, those given, or the parts of the one given."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure()
    if isinstance(ax, Figure) and not ax.axes:
        ax.set(size_inches=size, layout_engine="constrained")
        return ax.subplots(rows, columns, squeeze=False)
    given = np.ravel(np.asarray(ax, object))
    if not all(isinstance(item, Axes) for item in given):
        raise TypeError(f"ax= takes matplotlib Axes, one or a list, not {type(ax).__name__}.")
    if given.size == rows * columns:
        return given.reshape(rows, columns)
    if given.size == 1 and (place := given[0].get_subplotspec()) is not None:
        given[0].set_axis_off()
        return place.subgridspec(rows, columns).subplots(squeeze=False)
    raise ValueError(
        f"This plot has {rows} × {columns} panels, and ax= holds {given.size}. "
        f"Pass {rows * columns} Axes, or one subplot to be divided."
    )


def root_figure(axes: np.ndarray) -> Figure:
    return axes.flat[0].figure.figure


def line_styles(names: Iterable[str]) -> dict[str, Style]:
    """A colour, marker and dash for each name, so that colour never has to do the work alone."""
    dashes = ("-", "--", "-.", ":")
    return {
        name: {"color": _COLOURS[n % 6], "marker": "osD^vPX"[n % 7], "ls": dashes[n // 6 % 4]}
        for n, name in enumerate(dict.fromkeys(names))
    }


def series_colours(count: int) -> np.ndarray:
    """For curves in an order, of time or of place."""
    return np.asarray(colormaps["viridis"](np.linspace(0, 0.85, count)))


def wrapped(name: object, width: int = 30, lines: int = 3) -> str:
    """A long name loses its middle, since equations often differ only at one end."""
    text, room = one_line(name), (width - 4) * lines
    if len(text) > max(room, width):
        text = f"{text[: room // 2]}…{text[-(room // 2) :]}"
    return "\n".join(textwrap.wrap(text, width, break_on_hyphens=False))


def label(ax: Axes, x: str = "", y: str = "", title: str = "", *, boxed: bool = False) -> None:
    """Label and style the axes: with a grid, or for a heatmap `boxed`."""
    ax.set_xlabel(x, fontsize=9, **PLAIN)
    ax.set_ylabel(y, fontsize=9, **PLAIN)
    ax.set_title(title, fontsize=9.5, **PLAIN)
    ax.tick_params(which="both", labelsize=8, color=FAINT, grid_alpha=0.2)
    ax.grid(not boxed)
    ax.spines[:].set(color=FAINT, linewidth=0.6)
    ax.spines[["top", "right"]].set_visible(boxed)


def legend(ax: Axes, entries: Sequence[tuple[str, Style]]) -> None:
    """Beside the axes. Names are set afterwards, or one with a leading underscore would be lost."""
    handles = [Line2D([], [], label="name", **style) for _, style in entries]
    place: Style = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
    box = ax.legend(handles=handles, fontsize=8.5, ncols=1 + len(entries) // 16, **place)
    for text, (name, _) in zip(box.get_texts(), entries, strict=True):
        text.set(text=wrapped(name, 32, 2), **PLAIN)


def remark(ax: Axes, text: str, *, middle: bool = False) -> None:
    """A few words on the panel itself, such as why it is blank."""
    if text:
        x, y, ha, va = (0.5, 0.5, "center", "center") if middle else (0.97, 0.96, "right", "top")
        text = textwrap.fill(one_line(text), 28, max_lines=5, placeholder="…")
        words = ax.text(x, y, text, ha=ha, va=va, transform=ax.transAxes, in_layout=False, **PLAIN)
        words.set(size=7.5, color=INK, bbox={"fc": "white", "alpha": 0.88, "ec": "none", "pad": 2})


def curve(ax: Axes, x: Any, y: np.ndarray, style: Style, trusted: Any = True) -> None:
    """A line with a few markers, pale where it is not `trusted`."""
    style = {"lw": 1.4, "ms": 4, "markevery": max(1, len(y) // 9)} | style
    ax.plot(x, np.where(trusted, y, np.nan), **style)
    if not np.all(trusted):
        ax.plot(x, y, **style, alpha=0.3)
