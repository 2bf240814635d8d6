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
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from xpdeval.equation import Equation, Law
from xpdeval.equation.alignment import aligned
from xpdeval.evaluation.fitted import study_of
from xpdeval.evaluation.verdict.rank import Standing, rank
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
from xpdeval.reporting.plot import layout
from xpdeval.reporting.plot.layout import FAINT, INK, NO_LINE, PLAIN, Style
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
#: The metrics that `front` chooses from, in order of preference.
ERRORS = ("nmse", *RELATIVE_ERRORS, *RESIDUALS, *PATTERN_ERRORS)
_MOST_TERMS = 40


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
    labels = [layout.wrapped(name, 36, 2) for name in names]
    size = (5.8 + 0.08 * min(max(map(len, labels)), 36), 0.65 + 0.45 * len(names))
    ax = layout.panels(ax, size=size).item()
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
    """Error against complexity, with the Pareto front: the candidates that none beats on both.

    By default the error is the one that `rank` quotes, and the front is its `pareto`. Bars are
    uncertainties. Hollow marks are unresolved or blow up, and are never on the front.
    """
    found = scores(rows := tidy(table))
    standing = Standing.of(rows, found.values())
    as_ranked = error is None and complexity == "n_terms"
    beaten = {n for at, n in enumerate(found) if as_ranked and not standing.on_front(at)}

    def trusted(metric: str) -> int:
        return sum(bool((f := pooled(own, metric)) and f.ok) for own in found.values())

    leading = standing.contest.leading
    error = error or (leading.metric if leading else max(ERRORS, key=trusted))
    for metric in (error, complexity):
        if not any(pooled(own, metric) for own in found.values()):
            raise Missing(f"The table has no {metric} rows. Add {metric!r} to metrics=.")
    ax, entries, drawn, sound = layout.panels(ax, size=(7.0, 3.2)).item(), [], [], []
    for name, style in layout.line_styles(found).items():
        x, y = pooled(found[name], complexity), pooled(found[name], error)
        if x is None or y is None or not math.isfinite(x.value + y.value):
            why = next((f.status for f in (y, x) if f is not None and not f.ok), "no value")
            entries.append((f"{name} ({why})", NO_LINE))
            continue
        fails = any(f.status == "diverged" and f.question == "Q1" for f in found[name])
        flaw = " (diverged)" if fails else " (unresolved)" * (not y.ok)
        ax.plot(x.compact, y.value, **_mark(style, not flaw))
        entries.append((name + flaw, _mark(style, not flaw)))
        ax.vlines(x.compact, *_bar(y), style["color"], lw=1)
        drawn.append(y)
        sound += [(x.compact, y.value)] * (not flaw and name not in beaten)
    if sound:
        sizes, errors = np.transpose(sorted(sound))
        best = (np.maximum if drawn[0].better == "higher" else np.minimum).accumulate(errors)
        ax.step([*sizes, sizes[-1] + 0.5], [*best, best[-1]], FAINT, where="post", lw=1, zorder=1)
        entries.append(("front", {"color": FAINT, "lw": 1}))
    values, floors = [y.value for y in drawn], [y.expected for y in drawn if y.expected < math.inf]
    if floors and np.median(floors) > 1e-3 * min(values):
        entries.append(("expected of the true law", {"color": INK, "ls": "--", "lw": 0.8}))
        ax.axhline(np.median(floors), **entries[-1][1])
    ax.set_yscale("log" if values and 0 < 10 * min(values) < max(values) else "linear")
    ax.margins(0.12)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    compact = any((f := pooled(own, complexity)) and f.compact != f.value for own in found.values())
    layout.label(ax, complexity + ", in compact form" * compact, error)
    layout.legend(ax, entries)
    return ax


def convergence(table: pd.DataFrame, *, ax: Any = None) -> Axes | Figure:
    """The change of the solution at each refinement, from the rows of `conv_x` and `conv_t`."""
    rows, along = tidy(table), {"conv_x": "grid points", "conv_t": "time step"}
    styles, rows = layout.line_styles(rows.candidate), rows[rows.metric.isin(list(along))]
    if rows.empty:
        raise Missing('The table has no convergence rows. Pass metrics=["conv_x", "conv_t"].')
    present, found = [m for m in along if m in set(rows.metric)], scores(rows)
    axes = layout.panels(ax, 1, len(present), size=(3.6 * len(present) + 1.6, 3.0))
    for one, metric in zip(axes.flat, present, strict=True):
        for name, own in found.items():
            points = [
                (float(level[1]), max(f.value, 1e-16), f.ok)
                for f in own
                if f.metric == metric and not f.scenario and math.isfinite(f.value)
                if (level := re.search(r"\b(?:points|dt)=([\d.e+-]+)", f.label))
            ]
            one.plot([p[0] for p in points], [p[1] for p in points], **styles[name], ms=0, lw=1.2)
            for x, y, trusted in points:
                one.plot(x, y, **_mark(styles[name], trusted))
        if ticks := sorted({x for line in one.lines for x in line.get_xdata()}):
            one.loglog()
            ticks = ticks[:: math.ceil(len(ticks) / 6)]
            one.set_xticks(ticks, [f"{x:.0f}" if x >= 10 else f"{x:.2g}" for x in ticks])
            one.set_xticks([], minor=True)
        else:
            layout.remark(one, "no refinement has a value", middle=True)
        layout.label(one, along[metric], "relative change from the coarser run", metric)
    entries = [
        (n + " (does not converge)" * any(Code.NOT_CONVERGENT in f.caveats for f in own), styles[n])
        for n, own in found.items()
        if any(f.status != "skipped" for f in own)
    ]
    layout.legend(axes[0, -1], entries)
    return axes.item() if axes.size == 1 else layout.root_figure(axes)


def coefficients(candidates: Any, *, truth: Any = None, ax: Any = None) -> Axes:
    """Each term's coefficient beside the true one. A term that is absent has no mark.

    `candidates` are as for `evaluate`, or a result table, whose `attrs` hold its equations.
    """
    if isinstance(candidates, pd.DataFrame) and "status" in candidates.columns:
        if not (texts := candidates.attrs.get("equations")):
            raise ValueError("This table holds no equations in its attrs. Pass the candidates.")
        truth = candidates.attrs.get("truth") if truth is None else truth
        names = candidates.candidate.unique()
        stated = {name: Equation(texts[name]) if name in texts else None for name in names}
        return coefficients_of(stated, None if truth is None else Equation(truth), ax)
    study = study_of(candidates, truth=truth)
    return coefficients_of({c.name: c.stated for c in study.candidates}, study.stated_truth, ax)


def coefficients_of(stated: Mapping[str, Equation | None], truth: Equation | None, ax: Any) -> Axes:
    """A candidate with None for its equation is not drawn, and keeps its colour."""
    system = len({law.lhs for e in (truth, *stated.values()) if e for law in e.laws}) > 1
    true_laws = truth.laws if truth else ()
    found = {name: _by_term(aligned(e.laws, true_laws), system) for name, e in stated.items() if e}
    true = _by_term(true_laws, system)
    terms = list(dict.fromkeys(term for own in (true, *found.values()) for term in own))
    if not terms:
        raise Missing("There is no coefficient to plot: no candidate has a term.")
    terms, left_out = terms[:_MOST_TERMS], len(terms) - _MOST_TERMS
    (ax, offsets), styles = _dot_plot(ax, terms, list(found)), layout.line_styles(stated)
    for name, own in found.items():
        for term in filter(own.__contains__, terms):
            ax.plot(own[term], terms.index(term) + offsets[name], **_mark(styles[name]))
    entries = [(name, _mark(styles[name])) for name in found]
    if truth:
        rows = np.arange(len(terms))
        ax.vlines([true.get(term, 0.0) for term in terms], rows - 0.42, rows + 0.42, INK, lw=1.5)
        entries.append(("truth", {"color": INK, "marker": "|", "ms": 11, "mew": 1.5, "ls": ""}))
    sizes = [abs(own[term]) for own in (true, *found.values()) for term in terms if term in own]
    # The scale serves the true terms: a spurious one near zero should look it.
    least = max(min(map(abs, true.values()), default=min(sizes)), 1e-6 * max(sizes))
    if max(sizes) > 50 * least:
        ax.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(least)))
    ax.axvline(0, color=FAINT, lw=0.6, zorder=0)
    layout.label(ax, "coefficient", title=f"{left_out} more terms are not shown" * (left_out > 0))
    layout.legend(ax, entries)
    return ax


def scenarios(table: pd.DataFrame, *, metric: str | None = None, ax: Any = None) -> Axes:
    """One metric in every case of `generalize`: other starts, other walls and longer horizons.

    By default it is `nmse`, or `late_growth` where there was no reference. Hollow marks are
    unresolved, and a blow-up is an arrow at the right edge.
    """
    found = scores(tidy(table))
    tried = [f for own in found.values() for f in own if f.scenario]
    scored = {f.metric for f in tried if f.status != "skipped"}
    metric = metric or next((m for m in ("nmse", "late_growth") if m in scored), "nmse")
    if metric not in scored:
        raise Missing(f"The table has no {metric} in any scenario. Pass that of `generalize`.")
    kinds, chosen = {"ic": "start", "bc": "walls"}, {}
    for f in (f for f in tried if f.metric == metric):
        key = f.candidate, f"{kinds.get(f.scenario, f.scenario)}: {f.case}"
        if key not in chosen or f.variable == "all":
            chosen[key] = f
    cases = list(dict.fromkeys(case for _, case in chosen))
    (ax, offsets), styles = _dot_plot(ax, cases, list(found)), layout.line_styles(found)
    values = [f.value for f in chosen.values() if math.isfinite(f.value) and f.status != "diverged"]
    wide = bool(values) and min(values) >= 0 and max(values) > 20 * max(min(values), 1e-20)
    for (name, case), f in chosen.items():
        y, style = cases.index(case) + offsets[name], _mark(styles[name], f.status != "unresolved")
        if f.status == "diverged":
            ax.plot(0.985, y, ">", c=style["color"], mec=INK, transform=ax.get_yaxis_transform())
        elif math.isfinite(f.value):
            ax.plot(max(f.value, 1e-20) if wide else f.value, y, **style)
            ax.hlines(y, *_bar(f), style["color"], lw=1)
    entries = {f.candidate: styles[f.candidate] for f in chosen.values() if f.status != "skipped"}
    keys = [(name, _mark(style)) for name, style in entries.items()]
    for status, marker in (("unresolved", "o"), ("diverged", ">")):
        if any(f.status == status for f in chosen.values()):
            keys.append((status, _mark({"color": INK, "marker": marker}, trusted=False)))
    ax.set(xscale="log" if wide else "linear", xmargin=0.1)
    layout.label(ax, metric)
    layout.legend(ax, keys)
    return ax


def curves(
    table: pd.DataFrame, metric: str | None = None, *, along: str = "t", ax: Any = None
) -> Axes:
    """A metric along one of the table's `by` dims, as the mean over any others.

    The band is the uncertainty. Unresolved stretches are pale, and a blow-up ends a curve.
    """
    rows = tidy(table)
    if along not in table.columns:
        raise ValueError(f"The table has no column {along!r}. Evaluate with by={along!r}.")
    metric = metric or rows.label.iloc[0]
    rows = rows.assign(place=table[along].to_numpy())
    exact = rows.label == metric
    rows = rows[exact if exact.any() else rows.metric == metric]
    if rows.empty:
        raise Missing(f"The table has no {metric} rows. Add {metric!r} to metrics=.")
    if rows.label.nunique() > 1 or (rows.scenario + rows.case).nunique() > 1:
        raise ValueError(f"{metric} has several labels or cases here. Select the rows of one.")
    ax, entries = layout.panels(ax, size=(7.5, 3.0)).item(), []
    for name, style in layout.line_styles(rows.candidate).items():
        own = rows[rows.candidate == name]
        own = own[own.variable == "all"] if (own.variable == "all").any() else own
        means = own.groupby("place").value.mean().replace([np.inf, -np.inf], np.nan)
        trusted = (own.status == "ok").groupby(own.place).all()
        layout.curve(ax, means.index, means.to_numpy(), style, trusted.to_numpy())
        bar = own.groupby("place").uncertainty.mean()
        band = ax.fill_between(means.index, means - bar, means + bar, color=style["color"])
        band.set(alpha=0.2, linewidth=0)
        entries.append((name + " (diverged)" * bool((own.status == "diverged").any()), style))
    sizes = rows.value[np.isfinite(rows.value) & (rows.value != 0)]
    if 0 < 100 * sizes.min() < sizes.max():
        ax.set_yscale("log", nonpositive="mask")
        ax.set_ylim(bottom=max(sizes.min(), 1e-3 * sizes.quantile(0.05)) / 2)
    layout.label(ax, along, metric)
    layout.legend(ax, entries)
    return ax


def _bar(score: Score) -> tuple[float, float]:
    """It has no lower half if that would reach zero, which a log scale lacks."""
    low = score.value - score.uncertainty if score.uncertainty < abs(score.value) else score.value
    return low, score.value + score.uncertainty


def _mark(style: Style, trusted: bool = True) -> Style:
    return style | NO_LINE | {"mfc": style["color"] if trusted else "white", "zorder": 3}


def _by_term(laws: Sequence[Law], system: bool) -> dict[str, float]:
    return {
        f"{law.lhs}: " * system + f"{term}{suffix}": part
        for law in laws
        for term, value in law.rhs.terms
        for suffix, part in (("", value.real), (" (imaginary)", value.imag))
        if part
    }


def _dot_plot(ax: Any, rows: Sequence[str], names: Sequence[str]) -> tuple[Axes, dict[str, float]]:
    """Axes with a striped line for each row, and the height of each name's marks within it."""
    height = 0.9 + len(rows) * min(0.24 + 0.06 * len(names), 0.6)
    ax = layout.panels(ax, size=(7.5, max(height, 1.2 + 0.2 * min(len(names), 16)))).item()
    ax.set_yticks(range(len(rows)), [layout.wrapped(row, 32, 2) for row in rows], **PLAIN)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    for row in range(0, len(rows), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f2f4f6", lw=0, zorder=0)
    return ax, {name: 0.7 * ((n + 0.5) / len(names) - 0.5) for n, name in enumerate(names)}
