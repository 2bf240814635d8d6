"""The report as HTML. The template escapes every value that is not marked `safe`."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence

import jinja2

from xpdeval._text import counted, listed, number
from xpdeval.evaluation.fitting.result import Fit
from xpdeval.evaluation.tabulation import tabulate
from xpdeval.evaluation.verdict.scores import Score, per_field, scores, tidy
from xpdeval.reporting.comparison import ComparisonTable, compare
from xpdeval.reporting.escaping import csv_text
from xpdeval.reporting.page import assumptions, reproduction
from xpdeval.reporting.page.contents import ReportData, quietly
from xpdeval.reporting.page.figures import figures, fit_figures
from xpdeval.reporting.plot.measured import measured
from xpdeval.reporting.plot.tables import GRADES, TOPICS
from xpdeval.reporting.plot.view import PlotView, with_unit
from xpdeval.study.registry import QUESTIONS

_MOST_ROWS_ATTACHED, _MOST_FRAMES_MEASURED = 50_000, 24


def _environment(fit: Fit | None) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "listed": listed, "number": number}
    environment.filters |= {"literal": reproduction.literal, "base64": _base64}
    environment.globals.update(TOPICS=TOPICS, GRADES=GRADES, QUESTIONS=QUESTIONS)
    environment.globals.update(with_unit=with_unit, by_case=_by_case)
    environment.globals.update(fit=fit, fit_figures=fit and fit_figures(fit), csv_text=csv_text)
    return environment


def render_fit(fit: Fit, why: str, title: str) -> str:
    """For a fit whose laws cannot be scored on the data's grid, and `why` that is."""
    return _environment(fit).get_template("fit_alone.html.jinja").render(title=title, why=why)


def render(report: ReportData, title: str, fit: Fit | None = None) -> str:
    study, table = report.study, report.table
    view = PlotView.of(study) if study.observations else None
    candidates = {c.name: c for c in (*report.others, *study.candidates, *study.unread.values())}
    untrusted: dict[tuple[str, str], list[Score]] = {}
    for score in (s for own in scores(tidy(table)).values() for s in own if not s.ok):
        untrusted.setdefault((score.status, score.note), []).append(score)
    return (
        _environment(fit)
        .get_template("report.html.jinja")
        .render(
            title=title,
            report=report,
            study=study,
            data=study.observations,
            view=view,
            candidates=candidates,
            stated={name: c.stated for name, c in candidates.items() if not c.unreadable},
            assumptions=assumptions,
            ranking=list(report.ranking.itertuples()),
            answers={(a.candidate, a.question): a for a in report.answers.itertuples()},
            comparisons={question: _comparison(report, question) for question in TOPICS},
            measured=view and view.windowed and measured(view, _MOST_FRAMES_MEASURED),
            figures=figures(report, view),
            in_units=list(_in_units(report, view)) if view and not report.part else [],
            untrusted=list(untrusted.items()),
            reproduction=reproduction,
            csv=len(table) <= _MOST_ROWS_ATTACHED and csv_text(table),
        )
    )


def _in_units(report: ReportData, view: PlotView) -> Iterator[str]:
    """The best run's error as a measurement, which a relative score does not convey."""
    best, data = report.ranking.candidate.iloc[0], report.study.data
    if set(report.table.query("metric == 'nmse' and question == 'Q1'").status) <= {"skipped"}:
        return
    for score in per_field(scores(tidy(tabulate(report.study, quietly(["rmse"]))))[best]):
        if score.ok and (name := score.variable) in view.variables:
            shown, unit = view.quantity(name)
            rms = f"{number(score.value, 2)} {unit}".strip()
            noise = f" and its noise {number(data.noise[name], 2)}" * bool(data.noise[name])
            spread = f"the data's spread is {number(data.probe.std[name], 2)}{noise}"
            yield f"the run of {best} is off by {rms} (rms) in {shown}, where {spread}"


def _comparison(report: ReportData, question: str) -> ComparisonTable | None:
    """The question's labels that have a value, with the candidates in the order of their rank."""
    table = report.table[report.table.question == question]
    valued = table.status.isin(["ok", "unresolved", "diverged"])
    table = table[table.label.isin(table.label[valued])]
    places = {name: place for place, name in enumerate(report.ranking.candidate)}
    table = table.sort_values("candidate", key=lambda names: names.map(places), kind="stable")
    return None if table.empty else compare(table)


def _by_case(group: Sequence[Score]) -> str:
    """As in "nmse, nmae; nmse (fourier, gaussian)"."""
    cases: dict[str, list[str]] = {}
    for case in dict.fromkeys(score.case for score in group):
        metrics = ", ".join(dict.fromkeys(score.metric for score in group if score.case == case))
        cases.setdefault(metrics, []).append(case or "the data")
    return "; ".join(
        metrics + f" ({', '.join(own)})" * (own != ["the data"]) for metrics, own in cases.items()
    )


def _base64(text: str) -> str:
    return base64.b64encode(text.encode("utf-8", "replace")).decode()
