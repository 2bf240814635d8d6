"""The report's figures: which ones suit the data, drawn as SVG."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullLocator

from xpdeval._progress import progress
from xpdeval._text import number
from xpdeval.evaluation.fitting.result import Fit
from xpdeval.reporting.page.contents import ReportData
from xpdeval.reporting.plot import fields, fits, lines, measured, tables
from xpdeval.reporting.plot.scenario_runs import USUAL_STARTS, scenario_views, usual_end
from xpdeval.reporting.plot.view import PlotView

#: A figure's question and title, and what draws it on `ax=`. The template has its caption.
Planned = tuple[str, str, Callable[..., Any]]

_MOST_PICTURED = 5
# Text is left to the browser, which has fonts for every script. The salt makes files repeatable.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "xpdeval", "font.family": "sans-serif"}


class PageFigure(NamedTuple):
    question: str
    title: str
    svg: str
    inches: np.ndarray
    marks_horizon: bool


def figures(report: ReportData, view: PlotView | None) -> list[PageFigure]:
    """A figure that the data rules out is named among the report's omissions."""
    planned, made = list(_planned(report, view)), []
    with progress(total=len(planned), description="Figures") as bar:
        for question, title, draw in planned:
            with report.optional(f"The figure “{title}”"):
                made.append(_rendered(question, title, draw))
            bar.update(1)
    return made


def fit_figures(fit: Fit) -> list[PageFigure]:
    plots: dict[str, Callable[..., Any]] = {"Fit": fits.fit}
    plots["Residuals of the fit"] = fits.fit_residuals
    if fit.constants.value.notna().any():
        plots["Profiles"] = partial(fits.profiles, points=7)
    return [_rendered("", title, partial(draw, fit)) for title, draw in plots.items()]


def _rendered(question: str, title: str, draw: Callable[..., Any]) -> PageFigure:
    with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, file = Figure(), io.StringIO()
        draw(ax=figure)
        for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
            _plain_decades(axis)
        # Left to `savefig`, the layout would cost a second rendering of every image.
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        figure.set_layout_engine(None)
        figure.savefig(file, format="svg", dpi=110, metadata=dict.fromkeys(("Date", "Creator")))
    horizon = any(line.get_gid() == "horizon" for ax in figure.axes for line in ax.lines)
    return PageFigure(question, title, file.getvalue(), figure.get_size_inches(), horizon)


def _plain_decades(axis: Axis) -> None:
    """Typeset powers of ten and their minor ticks take longer than the rest of a figure."""
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "log":
        if isinstance(axis.get_major_formatter(), LogFormatter):
            axis.set_major_formatter(lambda value, _: number(value))
        if high > 100 * low:
            axis.set_minor_locator(NullLocator())
        elif isinstance(axis.get_minor_formatter(), LogFormatter):
            axis.set_minor_formatter(LogFormatter())


def _planned(report: ReportData, view: PlotView | None) -> Iterator[Planned]:
    study, table = report.study, report.table
    best = set(report.ranking.candidate[:_MOST_PICTURED])
    if hidden := len(study.candidates) - len(best):
        why = f"pictures of the fields show the {_MOST_PICTURED} that rank highest"
        report.omitted.append((f"Pictures of {hidden} more", why))
    if view is not None:
        if view.windowed:
            yield "", "Measured patterns", partial(measured.frames_and_spectra, view)
        view = replace(view, shown=[c for c in study.candidates if c.name in best])
        yield from _of_runs(view, report.all_figures)
        if report.trial is not None:
            yield from _of_trial(view, report, report.trial)
    scored = table[np.isfinite(table.value)]
    own = scored[scored.scenario.isna()] if "scenario" in scored else scored
    rivals = own.candidate[own.metric == "n_terms"].nunique()
    if rivals > 1 and own.metric.isin(tables.ERRORS).any():
        yield "Q3", "Accuracy against complexity", partial(tables.front, table)
    if scored.metric.isin(["conv_x", "conv_t"]).any():
        yield "Q4", "Convergence", partial(tables.convergence, table)
    stated = {c.name: c.stated if c.name in best else None for c in study.candidates}
    if any(law.rhs.terms for equation in stated.values() if equation for law in equation.laws):
        draw = partial(tables.coefficients_of, stated, study.stated_truth)
        yield "Q5" if study.truth else "Q3", "Coefficients", draw


def _of_runs(view: PlotView, maps: bool) -> Iterator[Planned]:
    patterns = view.study.data.no_trajectory
    in_time = not patterns and len(view.field.times) > 1
    yield "Q1", "Patterns" if patterns else "Solutions", partial(fields.solutions, view)
    if in_time and maps:
        yield "Q1", "Errors", partial(fields.errors, view)
    if in_time:
        yield "Q1", "Error in time", partial(lines.rollout, view)
    if in_time and maps and not (view.few_frames or view.traces):
        yield "Q1", "Error by scale", partial(fields.fourier_error, view)
    if (in_time and not view.traces) or patterns:
        yield "Q1", "Power spectra", partial(lines.spectra, view)
    if in_time and maps and any(candidate.equation for candidate in view.shown):
        yield "Q2", "Residuals", partial(fields.residuals, view)


def _of_trial(view: PlotView, report: ReportData, trial: Mapping[str, Any]) -> Iterator[Planned]:
    def draw(ax: Figure, **which: Any) -> None:
        views = scenario_views(view, report.data, report.options, report.cases, **which)
        fields.scenarios(views[:3], ax, rollout="horizons" in which)

    tried = set(report.table.query("status != 'skipped'").dropna(subset="scenario").metric)
    if tried & {"nmse", "late_growth"}:
        what = "Error" if "nmse" in tried else "Growth"
        yield "Q4", f"{what} in each scenario", partial(tables.scenarios, report.table)
    if not {"ics", "bcs", "horizons", "reference"} & set(trial):
        trial = {"ics": USUAL_STARTS, "horizons": [usual_end(view.study)]}
    ics, horizons = trial.get("ics"), trial.get("horizons")
    if ics is not None and len(ics):
        yield "Q4", "Other starts", partial(draw, ics=ics)
    if horizons is not None and np.size(horizons):
        yield "Q4", "A longer horizon", partial(draw, horizons=horizons)
