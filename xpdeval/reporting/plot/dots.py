"""Plots with a line for each term or scenario and a mark for each candidate, and curves."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from xpdeval.equation import Equation
from xpdeval.evaluation.setting import set_up
from xpdeval.evaluation.verdict.scores import Score, scores, tidy
from xpdeval.reporting.plot.canvas import FAINT, INK, PLAIN, dress, legend, looks, panels, wrapped
from xpdeval.reporting.plot.tables import mark
from xpdeval.study.result import Missing

_KINDS = {"ic": "start", "bc": "walls", "horizon": "horizon"}
_MOST_TERMS = 40


def coefficients(candidates: Any, *, truth: Any = None, ax: Any = None) -> Axes:
    """Each term's coefficient beside the true one. A term that is absent has no mark.

    `candidates` are as for `evaluate`, or a result table, whose `attrs` hold its equations.
    """
    if isinstance(candidates, pd.DataFrame) and "status" in candidates.columns:
        if not candidates.attrs.get("equations"):
            raise ValueError("This table holds no equations in its attrs. Pass the candidates.")
        truth = candidates.attrs.get("truth") if truth is None else truth
        texts, kept = candidates.attrs["equations"], candidates.candidate.unique()
        stated = {name: Equation(texts[name]) if name in texts else None for name in kept}
        return coefficients_of(stated, None if truth is None else Equation(truth), ax)
    study = set_up(candidates, truth=truth)
    return coefficients_of({c.name: c.stated for c in study.candidates}, study.stated_truth, ax)


def coefficients_of(equations: dict[str, Any], truth: Equation | None, ax: Any) -> Axes:
    """A candidate that is a field has None for its equation, and keeps its colour."""
    stated = {name: equation for name, equation in equations.items() if equation is not None}
    everyone = [*([truth] if truth else []), *stated.values()]
    system = len({law.lhs for equation in everyone for law in equation.laws}) > 1
    found = {name: _numbers(equation, system) for name, equation in stated.items()}
    true = _numbers(truth, system) if truth else {}
    terms = list(dict.fromkeys(term for own in (true, *found.values()) for term in own))
    if not terms:
        raise Missing("There is no coefficient to plot: no candidate has a term.")
    terms, left_out = terms[:_MOST_TERMS], len(terms) - _MOST_TERMS
    ax = _lines(ax, terms, len(found))
    entries, styles = [], looks(equations)
    for place, (name, own) in enumerate(found.items()):
        for row, term in enumerate(terms):
            if term in own:
                mark(ax, own[term], row + _offset(place, len(found)), styles[name], True)
        entries.append((Line2D([], [], **{**styles[name], "linestyle": ""}), name))
    if truth:
        rows = np.arange(len(terms))
        ax.vlines([true.get(term, 0.0) for term in terms], rows - 0.42, rows + 0.42, INK, lw=1.5)
        entries.append((Line2D([], [], color=INK, marker="|", ms=11, mew=1.5, ls=""), "truth"))
    sizes = [abs(own[t]) for own in (true, *found.values()) for t in terms if own.get(t)]
    # The scale serves the true terms: a spurious one near zero should look it.
    main = [abs(value) for value in true.values() if value] or sizes
    if max(sizes) > 50 * min(main):
        lowest = max(min(main), 1e-6 * max(sizes))
        ax.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(lowest)))
    ax.axvline(0, color=FAINT, lw=0.6, zorder=0)
    dress(ax, "coefficient", title=f"{left_out} more terms are not shown" * (left_out > 0))
    legend(ax, entries)
    return ax


def scenarios(table: pd.DataFrame, *, metric: str | None = None, ax: Any = None) -> Axes:
    """One metric in every case of `generalize`: other starts, other walls and longer horizons.

    By default it is `nmse`, or `late_growth` where there was no reference. Hollow marks are
    unresolved, and a blow-up is an arrow at the right edge.
    """
    found = {n: [f for f in own if f.scenario] for n, own in scores(tidy(table)).items()}
    scored = {f.metric for own in found.values() for f in own if f.status != "skipped"}
    metric = metric or next((m for m in ("nmse", "late_growth") if m in scored), "nmse")
    if metric not in scored:
        raise Missing(f"The table has no {metric} in any scenario. Pass that of `generalize`.")
    chosen: dict[str, dict[str, Score]] = {name: {} for name in found}
    for f in (f for own in found.values() for f in own if f.metric == metric):
        case = f"{_KINDS.get(f.scenario, f.scenario)}: {f.case}"
        if case not in chosen[f.candidate] or f.variable == "all":
            chosen[f.candidate][case] = f
    cases = list(dict.fromkeys(case for own in chosen.values() for case in own))
    ax = _lines(ax, cases, len(found))
    everything = [f for own in chosen.values() for f in own.values()]
    values = [f.value for f in everything if math.isfinite(f.value) and f.status != "diverged"]
    wide = bool(values) and min(values) >= 0 and max(values) > 20 * max(min(values), 1e-20)
    entries = []
    for place, (name, look) in enumerate(looks(found).items()):
        for case, f in chosen[name].items():
            y = cases.index(case) + _offset(place, len(found))
            if f.status == "diverged":
                edge = ax.get_yaxis_transform()
                ax.plot([0.985], [y], ">", color=look["color"], ms=7, mec=INK, transform=edge)
            elif math.isfinite(f.value):
                mark(ax, max(f.value, 1e-20) if wide else f.value, y, look, f.ok)
        if any(f.status != "skipped" for f in chosen[name].values()):
            entries.append((Line2D([], [], **{**look, "linestyle": ""}), name))
    for status, marker in (("unresolved", "o"), ("diverged", ">")):
        if any(f.status == status for f in everything):
            entries.append((Line2D([], [], color=INK, mfc="white", marker=marker, ls=""), status))
    if wide:
        ax.set_xscale("log")
    ax.margins(x=0.1)
    dress(ax, metric)
    legend(ax, entries)
    return ax


def curves(
    table: pd.DataFrame, metric: str | None = None, *, along: str = "t", ax: Any = None
) -> Axes:
    """A metric along one of the table's `by` dims, as the mean over any others.

    Unresolved stretches are pale, and a curve ends where its run blew up.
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
    ax, entries = panels(ax, 1, 1, (7.5, 3.0))[0, 0], []
    for name, look in looks(rows.candidate).items():
        own = rows[rows.candidate == name]
        own = own[own.variable == "all"] if (own.variable == "all").any() else own
        means = own.groupby("place").value.mean().replace([np.inf, -np.inf], np.nan)
        trusted = (own.status == "ok").groupby(own.place).all()
        style = {**look, "ms": 4, "lw": 1.4, "markevery": max(1, len(means) // 9)}
        if not trusted.all():
            ax.plot(means.index, means, **style, alpha=0.3)
        (line,) = ax.plot(means.index, means.where(trusted), **style)
        entries.append((line, name + " (diverged)" * bool((own.status == "diverged").any())))
    sizes = rows.value[np.isfinite(rows.value) & (rows.value != 0)]
    if len(sizes) and sizes.min() > 0 and sizes.max() > 100 * sizes.min():
        ax.set_yscale("log", nonpositive="mask")
        ax.set_ylim(bottom=max(sizes.min(), 1e-3 * sizes.quantile(0.05)) / 2)
    dress(ax, along, metric)
    ax.grid(alpha=0.2)
    legend(ax, entries)
    return ax


def _numbers(equation: Equation, system: bool) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for law in equation.laws:
        for term, value in law.rhs.terms:
            name = f"{law.lhs}: {term}" if system else str(term)
            parts = {name: value.real, f"{name} (imaginary)": value.imag}
            numbers |= {label: float(part) for label, part in parts.items() if part}
    return numbers


def _lines(ax: Any, labels: list[str], marks: int) -> Axes:
    height = 0.9 + len(labels) * min(0.24 + 0.06 * marks, 0.6)
    ax = panels(ax, 1, 1, (7.5, max(height, 1.2 + 0.2 * min(marks, 16))))[0, 0]
    ax.set_yticks(range(len(labels)), [wrapped(label, 32, 2) for label in labels], **PLAIN)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    for row in range(0, len(labels), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f2f4f6", lw=0, zorder=0)
    ax.grid(axis="x", alpha=0.2)
    return ax


def _offset(place: int, count: int) -> float:
    return 0.7 * ((place + 0.5) / count - 0.5)
