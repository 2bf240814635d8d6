"""Plots of a result table. Like `verdict`, they read only its columns."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from xpdeval.evaluation.verdict.rank import rank
from xpdeval.evaluation.verdict.scores import (
    PATTERN_ERRORS,
    RELATIVE_ERRORS,
    RESIDUALS,
    Score,
    pooled,
    scores,
    tidy,
)
from xpdeval.evaluation.verdict.verdict import verdict
from xpdeval.reporting.plot.canvas import (
    FAINT,
    INK,
    PLAIN,
    dress,
    legend,
    looks,
    panels,
    remark,
    whole,
    wrapped,
)
from xpdeval.study.caveats import Code
from xpdeval.study.result import Missing

TOPICS = {"Q1": "Accurate", "Q2": "Physical", "Q3": "Simple", "Q4": "Generalises", "Q5": "True law"}
#: The sign, fill and ink of each verdict: blue against orange, which all eyes tell apart.
GRADES = {
    "pass": ("✓", "#cfe6f7", "#0a4a75"),
    "warn": ("!", "#fdeec2", "#6e4d00"),
    "fail": ("✗", "#b8430b", "#ffffff"),
    "untested": ("–", "#eef0f3", "#59626e"),
}
_ACCURACY = ("nmse", *RELATIVE_ERRORS, *RESIDUALS, *PATTERN_ERRORS)
_LEVELS = {"conv_x": ("points", "grid points"), "conv_t": ("dt", "time step")}


def scorecard(
    table: pd.DataFrame,
    *,
    expect: Mapping[str, bool] | None = None,
    thresholds: Mapping[str, tuple[float, float]] | None = None,
    ax: Any = None,
) -> Axes:
    """The five verdicts of each candidate, best first. `table` may be `verdict`'s own."""
    if isinstance(table, pd.DataFrame) and "verdict" in table.columns:
        answers, names = table, list(dict.fromkeys(table.candidate))
    else:
        answers = verdict(table, expect=expect, thresholds=thresholds)
        names = list(rank(table).candidate)
    labels = [wrapped(name, 36, 2) for name in names]
    margin = 0.08 * max(len(line) for label in labels for line in label.split("\n") if label)
    ax = panels(ax, 1, 1, (5.8 + margin, 0.65 + 0.45 * len(names)))[0, 0]
    for answer in answers.itertuples():
        x, y = list(TOPICS).index(answer.question), names.index(answer.candidate)
        sign, fill, ink = GRADES[answer.verdict]
        ax.add_patch(Rectangle((x - 0.47, y - 0.43), 0.94, 0.86, facecolor=fill))
        ax.text(x, y, f"{sign} {answer.verdict}", ha="center", va="center", color=ink, **PLAIN)
    ax.set(xlim=(-0.5, 4.5), ylim=(len(names) - 0.5, -0.5), frame_on=False)
    ax.set_xticks(range(5), [f"{q}\n{topic}" for q, topic in TOPICS.items()], fontsize=9)
    ax.set_yticks(range(len(names)), labels, fontsize=9.5, **PLAIN)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    return ax


def front(
    table: pd.DataFrame, *, error: str | None = None, complexity: str = "n_terms", ax: Any = None
) -> Axes:
    """Error against complexity, with the front of candidates that no other beats on both.

    `error` is by default the first of `nmse`, `segment_nmse` and the residuals that is trusted
    for the most candidates. Hollow marks are unresolved or blow up, and are never on the front.
    """
    found = scores(tidy(table))

    def trusted(metric: str) -> int:
        return sum(bool((f := pooled(own, metric)) and f.ok) for own in found.values())

    error = error or max(_ACCURACY, key=trusted)
    for metric in (error, complexity):
        if not any(pooled(own, metric) for own in found.values()):
            raise Missing(f"The table has no {metric} rows. Add {metric!r} to metrics=.")
    ax = panels(ax, 1, 1, (7.0, 3.2))[0, 0]
    entries, sound, values, floors = [], [], [], []
    for name, look in looks(found).items():
        x, y = pooled(found[name], complexity), pooled(found[name], error)
        if x is None or y is None or not math.isfinite(x.value + y.value):
            why = next((f.status for f in (y, x) if f is not None and not f.ok), "no value")
            entries.append((Line2D([], [], linestyle=""), f"{name} ({why})"))
            continue
        fails = any(f.status == "diverged" and f.question == "Q1" for f in found[name])
        flaw = " (diverged)" if fails else " (unresolved)" * (not y.ok)
        entries.append((mark(ax, x.value, y.value, look, not flaw), name + flaw))
        if y.uncertainty > 0:
            low = y.value - y.uncertainty
            ax.vlines(
                x.value,
                low if low * y.value > 0 else y.value,
                y.value + y.uncertainty,
                look["color"],
                lw=1,
            )
        values.append(y.value)
        floors += [y.expected] * math.isfinite(y.expected)
        sound += [(x.value, -y.value if y.better == "higher" else y.value, y.value)] * (not flaw)
    steps: list[tuple[float, float, float]] = []
    for point in sorted(sound):
        if not steps or point[1] < steps[-1][1]:
            steps.append(point)
    if steps:
        reach = max(point[0] for point in sound) + 0.5
        xs, ys = [*(p[0] for p in steps), reach], [*(p[2] for p in steps), steps[-1][2]]
        entries.append((ax.step(xs, ys, where="post", color=FAINT, lw=1, zorder=1)[0], "front"))
    if floors and values and 1e-3 * min(values) < (floor := float(np.median(floors))):
        entries.append((ax.axhline(floor, color=INK, ls="--", lw=0.8), "expected of the true law"))
    if values and min(values) > 0 and max(values) > 10 * min(values):
        ax.set_yscale("log")
    ax.margins(0.12)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    dress(ax, complexity, error)
    ax.grid(alpha=0.2)
    legend(ax, entries)
    return ax


def convergence(table: pd.DataFrame, *, ax: Any = None) -> Axes | Figure:
    """The change of the solution at each refinement, from the rows of `conv_x` and `conv_t`."""
    found = scores(tidy(table))
    present = [m for m in _LEVELS if any(f.metric == m for own in found.values() for f in own)]
    if not present:
        raise Missing('The table has no convergence rows. Pass metrics=["conv_x", "conv_t"].')
    axes = panels(ax, 1, len(present), (3.6 * len(present) + 1.6, 3.0))
    styles = looks(found)
    for one, metric in zip(axes.flat, present, strict=True):
        tag, label = _LEVELS[metric]
        for name, look in styles.items():
            levels = _levels(found[name], metric, tag)
            shown = [(at, max(f.value, 1e-16), f.ok) for at, f in levels if math.isfinite(f.value)]
            one.plot([p[0] for p in shown], [p[1] for p in shown], **{**look, "marker": ""}, lw=1.2)
            for at, value, ok in shown:
                mark(one, at, value, look, ok)
        if ticks := sorted({x for line in one.lines for x in np.ravel(line.get_xdata())}):
            one.set(xscale="log", yscale="log")
            ticks = ticks[:: math.ceil(len(ticks) / 6)]
            one.set_xticks(
                ticks, [f"{tick:.0f}" if tick >= 10 else f"{tick:.2g}" for tick in ticks]
            )
            one.set_xticks([], minor=True)
        else:
            remark(one, "no refinement has a value", middle=True)
        dress(one, label, "relative change from the coarser run", metric)
        one.grid(alpha=0.2)
    entries = []
    for name, look in styles.items():
        if not any(f.metric in _LEVELS and f.status != "skipped" for f in found[name]):
            continue
        fails = any(Code.NOT_CONVERGENT in f.caveats for f in found[name])
        entries.append((Line2D([], [], **look, ms=5), name + " (does not converge)" * fails))
    legend(axes[0, -1], entries)
    return axes[0, 0] if len(present) == 1 else whole(axes)


def mark(ax: Axes, x: float, y: float, look: Mapping[str, Any], trusted: bool) -> Line2D:
    fill = look["color"] if trusted else "white"
    return ax.plot([x], [y], look["marker"], color=look["color"], mfc=fill, ms=6, zorder=3)[0]


def _levels(found: Sequence[Score], metric: str, tag: str) -> list[tuple[float, Score]]:
    matches = (
        (re.search(rf"\b{tag}=([\d.e+-]+)", f.label), f) for f in found if f.metric == metric
    )
    return [(float(match[1]), f) for match, f in matches if match and not f.scenario]
