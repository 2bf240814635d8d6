"""What all plots share: where they draw, their colours, and labels that stay text."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import LogFormatterSciNotation, NullLocator
from matplotlib.transforms import Bbox

from xpdeval._text import one_line

# After Okabe and Ito (2008), less the yellow that is lost on white.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "osD^vPX"
_DASHES = ("-", "--", "-.", ":")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
INK, FAINT = "#1c2430", "#6b7480"
#: For any text that holds a name or a unit of the user's.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


class Sheet(Figure):
    """A blank figure that pyplot knows nothing of. Passed as `ax`, it is sized to the plot."""


class _Powers(LogFormatterSciNotation):
    """Powers of ten in plain text, since parsing them as maths takes a tenth of a report."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        text = re.sub(r"\$|\\mathdefault|[{}]", "", super().__call__(x, pos))
        base, _, exponent = text.replace("\\times", "×").partition("^")
        return base + exponent.translate(_SUPERSCRIPTS)


def plain_ticks(figure: Figure) -> None:
    """Relabel every logarithmic axis. Over a few decades, minor ticks are costly clutter."""
    for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatterSciNotation):
            axis.set_major_formatter(_Powers())
        if isinstance(axis.get_minor_formatter(), LogFormatterSciNotation):
            axis.set_minor_formatter(_Powers())
            if max(ends := axis.get_view_interval()) > 100 * min(ends):
                axis.set_minor_locator(NullLocator())


def lay_out(figure: Figure) -> None:
    """Once and for all: left to `savefig`, it would cost a second rendering of every image."""
    for ax in figure.axes:
        # Each spine would compute its axis's ticks again, and it lies within them anyway.
        ax.spines[:].set_in_layout(False)
        for axis in (ax.xaxis, ax.yaxis):
            if not axis.get_label_text():
                axis.set_label_coords(0.5, 0.5)
        if ax.get_aspect() == "auto" and ax.get_box_aspect() is None:
            _measure_once(ax)
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)


def _measure_once(ax: Any) -> None:
    """Labels need the same room whatever size the layout goes on to give the panel."""
    margins = ax.get_tightbbox(for_layout_only=True).get_points() - ax.bbox.get_points()
    ax.get_tightbbox = lambda *_, **__: Bbox(ax.bbox.get_points() + margins)
    if ax.title.get_position()[1] == 1:
        ax.set_title(ax.get_title(), y=1, fontsize=ax.title.get_fontsize(), **PLAIN)


def panels(ax: Any, rows: int, columns: int, size: tuple[float, float]) -> np.ndarray:
    """A (rows, columns) array of Axes: new ones, those given, or the parts of the one given."""
    if ax is None or isinstance(ax, Sheet):
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.figure()
        ax.set_size_inches(size)
        ax.set_layout_engine("constrained")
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


def whole(axes: np.ndarray) -> Figure:
    figure = axes.flat[0].figure
    while figure.figure is not figure:
        figure = figure.figure
    return figure


def looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour, marker and dash for each name, so that colour never has to do the work alone."""
    dashes = (dash for dash in itertools.cycle(_DASHES) for _ in _COLOURS)
    styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS), dashes, strict=False)
    return {
        name: {"color": colour, "marker": marker, "linestyle": dash}
        for name, (colour, marker, dash) in zip(dict.fromkeys(names), styles, strict=False)
    }


def wrapped(name: object, width: int = 30, lines: int = 3) -> str:
    """A long name loses its middle, since equations often differ only at one end."""
    text, room = one_line(name), (width - 4) * lines
    if len(text) > max(room, width):
        text = f"{text[: room // 2]}…{text[-(room // 2) :]}"
    return "\n".join(textwrap.wrap(text, width, break_on_hyphens=False))


def dress(ax: Axes, x: str = "", y: str = "", title: str = "", *, boxed: bool = False) -> None:
    ax.set_xlabel(x, fontsize=9, **PLAIN)
    ax.set_ylabel(y, fontsize=9, **PLAIN)
    ax.set_title(title, fontsize=9.5, **PLAIN)
    ax.tick_params(which="both", labelsize=8, color=FAINT)
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_offset_text().set_fontsize(8)
    for side, spine in ax.spines.items():
        spine.set(color=FAINT, linewidth=0.6, visible=boxed or side in ("left", "bottom"))


def legend(ax: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    """Beside the axes. Names are set afterwards, or one with a leading underscore would be lost."""
    if not entries:
        return
    box = ax.legend(
        [handle for handle, _ in entries],
        ["name"] * len(entries),
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        fontsize=8.5,
        ncols=1 + len(entries) // 16,
    )
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=wrapped(name, 32, 2), **PLAIN)


def remark(ax: Axes, text: str, *, middle: bool = False) -> None:
    """A few words on the panel itself, such as why it is blank."""
    if text:
        place = (0.5, 0.5, "center", "center") if middle else (0.97, 0.96, "right", "top")
        words = ax.text(
            *place[:2],
            textwrap.fill(textwrap.shorten(one_line(text), 130, placeholder="…"), 28),
            ha=place[2],
            va=place[3],
            transform=ax.transAxes,
            fontsize=7.5,
            color=INK,
            zorder=10,
            bbox={"facecolor": "white", "alpha": 0.88, "edgecolor": "none", "pad": 2},
            **PLAIN,
        )
        words.set_in_layout(False)
