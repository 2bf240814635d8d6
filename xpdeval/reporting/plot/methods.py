"""Plots of the table that `benchmark` returns, in which a candidate is a discovery method."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import offset_copy

from xpdeval._text import counted
from xpdeval.evaluation.benchmarking.summary import summarize
from xpdeval.evaluation.verdict.trials import LEVEL, TrialScores
from xpdeval.reporting.plot import layout
from xpdeval.reporting.plot.layout import FAINT, INK, PLAIN
from xpdeval.study.result import Missing


def recovery(table: pd.DataFrame, *, by: str | None = None, ax: Any = None) -> Axes | Figure:
    """The share of trials in which each method finds exactly the true terms, against the noise.

    Bars are the 95% intervals of `summarize`, set a little apart so that none hides another. `by`
    names a column, such as ``"problem"``, whose labels each get a panel.
    """
    if isinstance(table, pd.DataFrame) and "noise" not in table:
        raise Missing("The table has no noise column. Pass the table that benchmark returns.")
    shares = summarize(table, {by or "noise", "noise"}).query("statistic == 'recovered'")
    if shares.empty:
        raise Missing("The table has no tpr rows. Add 'tpr' to metrics=.")
    parts = list(shares.groupby(by, sort=False, dropna=False)) if by else [("", shares)]
    styles = layout.line_styles(table.candidate.astype(str))
    columns = min(len(parts), 3 + (len(parts) > 9))
    rows = math.ceil(len(parts) / columns)
    width = 1.4 + max(4.4, 2.9 * columns) + 0.25 * len(styles)
    size = (width, max(3.2, 2.4 * rows, 0.6 + 0.32 * len(styles)))
    axes = layout.panels(ax, rows, columns, size=size)
    step = min(4, 24 / len(styles))
    for at, (title, part) in enumerate(parts):
        panel = axes.flat[at]
        _noise_axis(panel, shares.noise.unique())
        for place, (name, style) in enumerate(styles.items()):
            own = part[part.candidate == name].sort_values("noise")
            points = step * (place - (len(styles) - 1) / 2)
            aside = offset_copy(panel.transData, layout.root_figure(axes), points, units="points")
            panel.plot(own.noise, own.value, **style, lw=1.4, ms=4, transform=aside)
            panel.vlines(own.noise, own.low, own.high, style["color"], lw=0.8, transform=aside)
        panel.set_ylim(-0.04, 1.04)
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        x, y = "noise" * (at + columns >= len(parts)), "true terms recovered" * (at % columns == 0)
        layout.label(panel, x, y, layout.wrapped(title, 30, 2))
    for panel in axes.flat[len(parts) :]:
        panel.set_axis_off()
    layout.legend(axes[0, -1], list(styles.items()))
    return layout.root_figure(axes) if axes.size > 1 else axes.item()


def _noise_axis(ax: Axes, levels: np.ndarray) -> None:
    """Levels that span a decade get a log scale, which is linear from 0 to the first."""
    least = min(levels[levels > 0], default=math.inf)
    if levels.max() >= 10 * least:
        ax.set_xscale("symlog", linthresh=10.0 ** math.floor(math.log10(least)), subs=range(2, 10))
    ax.xaxis.set_major_formatter("{x:g}")
    scale = ax.xaxis.get_transform()
    low, high = scale.transform(np.array([levels.min(), levels.max()]))
    margin = 0.09 * (high - low) or 1
    ax.set_xlim(*scale.inverted().transform(np.array([low - margin, high + margin])))
    ticks = [
        tick for tick in ax.get_xticks() if max(ax.get_xlim()[0], 0) <= tick <= ax.get_xlim()[1]
    ]
    ax.set_xticks(
        [tick for tick in ax.get_xticks(minor=True) if least < tick <= levels.max()], minor=True
    )
    ax.set_xticks(ticks if len(levels) > 1 else levels)


def critical_difference(table: pd.DataFrame, *, ax: Any = None) -> Axes:
    """Demšar's diagram of mean ranks: a bar joins methods that the trials do not tell apart.

    Each pair has Wilcoxon's test at the 5% level, with Holm's correction over the comparisons of
    its better method. These are the p-values of `summarize` and `rank`. A bar has a dot on each of
    its methods, and a gap where it crosses any other.
    """
    scores = TrialScores.of(table)
    means, count = scores.counted_ranks.mean(axis=0), len(scores.methods)
    order = np.argsort(means, kind="stable").tolist()
    groups = _cliques(scores, order)
    labels = [
        f"{layout.wrapped(name, 28, 2)} ({means[m]:.2f})" for m, name in enumerate(scores.methods)
    ]
    longest = max(len(line) for text in labels for line in text.split("\n"))
    first, left = 1.2 + 0.5 * len(groups), math.ceil(count / 2)
    size = (4.6 + 0.15 * longest, 0.8 + 0.36 * (first + left))
    ax = layout.panels(ax, size=size).item()
    margin = 0.06 * max(count - 1, 1)
    ends, styles = (1 - margin, count + margin), layout.line_styles(scores.methods)
    for place, method in enumerate(order):
        right = place >= left
        x, y = means[method], first + (count - 1 - place if right else place)
        colour = styles[scores.methods[method]]["color"]
        ax.plot([x, x, ends[right]], [0, y, y], color=colour, lw=1.2, zorder=3)
        where: layout.Style = {"ha": "left" if right else "right", "va": "center", "size": 9}
        where |= {"xytext": (4 if right else -4, 0), "textcoords": "offset points"}
        ax.annotate(labels[method], (ends[right], y), annotation_clip=False, **where, **PLAIN)
    for row, group in enumerate(groups):
        x, y = means[group], 0.6 + 0.5 * row
        ax.plot(x, [y] * len(x), color=INK, lw=2.5, zorder=1, gid="bar")
        crossed = [m for m in np.delete(means, group) if x[0] < m < x[-1]]
        ax.scatter(crossed, [y] * len(crossed), 50, "white", marker="s", zorder=2)
        ax.scatter(x, [y] * len(x), 30, INK, zorder=4)
    trials = counted(len(scores.counted_ranks), "trial")
    layout.label(ax, title=f"mean rank in {trials} (1 is best)")
    ax.set(xlim=ends, ylim=(first + left - 0.5, 0), xticks=range(1, count + 1), yticks=[])
    if count > 1:
        rule = "A bar joins methods that are not" if groups else "All methods are"
        ax.set_xlabel(f"{rule} told apart (Wilcoxon-Holm, {LEVEL:.0%})", color=FAINT, size=8)
    ax.xaxis.tick_top()
    ax.grid(False)
    ax.spines[:].set_visible(False)
    ax.spines["top"].set_visible(True)
    return ax


def _cliques(scores: TrialScores, order: list[int]) -> list[list[int]]:
    """The largest groups in which no two methods differ. They need not be neighbours in rank."""
    p_values = {method: scores.p_values(method, order) for method in order}
    groups: list[list[int]] = [[]]
    for method in order:
        groups += [[m for m in own if p_values[m][method] >= LEVEL] + [method] for own in groups]
        distinct = {frozenset(own): own for own in groups}
        groups = [own for key, own in distinct.items() if not any(key < k for k in distinct)]
    return sorted((own for own in groups if len(own) > 1), key=lambda own: order.index(own[0]))
