"""The page, from the verdict down to how to reproduce it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

from xpdeval._text import counted, listed, number, one_line
from xpdeval.evaluation.verdict.scores import Score, scores, tidy
from xpdeval.reporting.comparison import compare
from xpdeval.reporting.page import reproduction
from xpdeval.reporting.page.dossier import Dossier
from xpdeval.reporting.page.exhibits import Exhibit
from xpdeval.reporting.page.markup import Markup, embedded, tag
from xpdeval.reporting.page.mathml import equation_markup
from xpdeval.reporting.plot.rulers import quantity, ruler, with_unit
from xpdeval.reporting.plot.tables import GRADES, TOPICS
from xpdeval.reporting.spreadsheet import csv_text
from xpdeval.study.registry import QUESTIONS
from xpdeval.study.study import Study

_NO_NETWORK = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_OPEN_LINES = 16
_MOST_ROWS_ATTACHED = 50_000
_MOST_OMISSIONS = 60
_PIXELS_AN_INCH = 96
_OUTCOMES = {
    "fail": "fails",
    "warn": "has a warning on",
    "pass": "passes",
    "untested": "is untested on",
}
_KINDS = {"ic": "other starts", "bc": "other walls", "horizon": "horizons"}


def page(dossier: Dossier, exhibits: Sequence[Exhibit], title: str) -> str:
    style = resources.files(__package__).joinpath("style.css").read_text("utf-8")
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_NO_NETWORK),
        tag("link", rel="icon", href="data:,"),
        tag("title", title),
        tag("style", Markup(style)),
    ]
    links = {"verdict": "Verdict", **{q: f"{q} {topic}" for q, topic in TOPICS.items()}}
    links |= {"skipped": "Skipped", "reproduce": "Reproduce"}
    navigation = tag("nav", [tag("a", text, href=f"#{to}") for to, text in links.items()])
    header = tag("header", tag("h1", title), tag("p.subject", _subject(dossier.study)), navigation)
    ordered = sorted(exhibits, key=lambda exhibit: exhibit.question)
    questions = [_question(dossier, question, ordered) for question in TOPICS]
    main = tag("main", _verdict(dossier), questions, _skipped(dossier), _reproduce(dossier))
    return (
        f"<!DOCTYPE html>\n{tag('html', tag('head', head), tag('body', header, main), lang='en')}\n"
    )


def _subject(study: Study) -> str:
    text = counted(len(study.candidates), "candidate")
    if study.observations is None:
        return f"{text}, with no data"
    field = study.data.field
    names = listed([quantity(field, name)[0] for name in field.variables])
    points = " × ".join(map(str, study.data.grid.shape))
    text += f" against {counted(len(field.times), 'frame')} of {names} on {points} points"
    text += f", in {field.n_members:,} members" * (field.n_members > 1)
    return text + ("; the true law is known" if study.truth else "; no true law is given")


def _verdict(dossier: Dossier) -> Markup:
    study, rows = dossier.study, []
    grades = dossier.answers.set_index(["candidate", "question"]).verdict
    stated: dict[str, Any] = {candidate.name: candidate.stated for candidate in study.candidates}
    for place in dossier.ranking.itertuples():
        name = place.candidate
        maths = (
            equation_markup(stated[name]) if stated[name] else tag("div.why", "a predicted field")
        )
        reason = _sentence(place.reason) + " On the Pareto front." * bool(place.pareto)
        about = [tag("div.name", name), maths, tag("div.why", reason) if len(stated) > 1 else None]
        cells = [
            tag("td.grade", _pill(grades[name, q], q), data_topic=t) for q, t in TOPICS.items()
        ]
        rows.append(tag("tr", tag("td.rank", place.rank), tag("th", about, scope="row"), cells))
    heads = [tag("th.grade", tag("span", q), topic, scope="col") for q, topic in TOPICS.items()]
    head = tag("thead", tag("tr", tag("th", "Rank"), tag("th", "Candidate"), heads))
    truth = study.stated_truth and [
        tag("span", "True law"),
        tag("div", equation_markup(study.stated_truth)),
    ]
    return tag(
        "section",
        tag("h2", "Verdict and ranking"),
        [tag("p.alert", alert) for alert in dossier.alerts],
        tag("p.lead", _lead(dossier, grades)),
        tag("table.scorecard", head, tag("tbody", rows)),
        truth and tag("div.truth", truth),
        _units(study),
        id="verdict",
    )


def _units(study: Study) -> Markup | None:
    """A law in other units than the data's fails for that alone, and the plots may convert them."""
    if not study.observations or study.data.scales or study.data.fitted or not study.equations:
        return None
    field = study.data.field
    units = {name: field.data[name].attrs.get("units") for name in (*field.space, "t")}
    if not (stated := [f"{name} in {unit}" for name, unit in units.items() if unit]):
        return None
    text = f"The equations are read in the data's units: {listed(stated)}. scales= gives others."
    return tag("p.key", text)


def _lead(dossier: Dossier, grades: Any) -> list[Any]:
    ranking = dossier.ranking
    first, *tied = ranking.candidate[ranking["rank"] == 1]
    outcomes = []
    for grade, verb in _OUTCOMES.items():
        if questions := [q for q in TOPICS if grades[first, q] == grade]:
            outcomes.append(f"{verb} {listed(questions)}")
    place = " "
    if len(ranking) > 1:
        place = f" shares first place with {listed(tied)}. It " if tied else " ranks first. It "
    misfit = all(grades[name, "Q1"] == "fail" for name in ranking.candidate)
    none = "No candidate fits the data. " if misfit and len(ranking) > 1 else None
    return [none, tag("strong", first), place, "; ".join(outcomes), "."]


def _pill(grade: str, question: str) -> Markup:
    sign = tag("span", GRADES[grade][0], aria_hidden="true")
    return tag(f"a.pill.{grade}", sign, " ", grade, href=f"#{question}")


def _question(dossier: Dossier, question: str, exhibits: Sequence[Exhibit]) -> Markup:
    answers = dossier.answers[dossier.answers.question == question].set_index("candidate")
    evidence = [
        tag(
            "li",
            _pill(answers.verdict[name], question),
            tag("p", tag("strong", name), ": ", answers.evidence[name]),
        )
        for name in dossier.ranking.candidate
    ]
    figures = [
        _figure(count, exhibit)
        for count, exhibit in enumerate(exhibits, 1)
        if exhibit.question == question
    ]
    return tag(
        "section",
        tag("h2", tag("span", question), " ", QUESTIONS[question]),
        tag("p.done", _trial(dossier)) if question == "Q4" else None,
        tag("ul.evidence", evidence),
        _scores(dossier, question),
        figures,
        id=question,
    )


def _trial(dossier: Dossier) -> str:
    table = dossier.table
    if dossier.trial is None:
        return "No other start, wall or horizon was tried: see what was skipped."
    cases = table.dropna(subset="scenario").groupby("scenario", sort=False).case.unique()
    tried = "; ".join(f"{_KINDS[kind]} ({', '.join(names)})" for kind, names in cases.items())
    if dossier.request.generalize == "auto":
        return f"A modest trial was made: {tried}. generalize=True makes the full one."
    return f"These were tried: {tried}."


def _scores(dossier: Dossier, question: str) -> Markup | None:
    table = dossier.table[dossier.table.question == question]
    valued = table.status.isin(["ok", "unresolved", "diverged"])
    table = table[table.label.isin(table.label[valued])]
    if table.empty:
        return None
    places = {name: place for place, name in enumerate(dossier.ranking.candidate)}
    wide = compare(table.sort_values("candidate", key=lambda c: c.map(places), kind="stable"))
    key = ["Bold: best, within uncertainty."] * any(any(line.best) for line in wide.lines)
    if any(not math.isnan(line.expected) for line in wide.lines):
        key.append("Expected: what the true law would score here.")
    if dossier.study.by:
        key.append(f"Values are means over {listed(dossier.study.cells.columns)}.")
    return tag(
        "details",
        tag("summary", counted(len(wide.lines), "score")),
        tag("div.scroll", Markup(wide.to_html(questions=False)), tabindex=0),
        tag("p.key", " ".join(key)),
        **({"open": ""} if len(wide.lines) <= _MOST_OPEN_LINES else {}),
    )


def _figure(count: int, exhibit: Exhibit) -> Markup:
    width, height = (round(_PIXELS_AN_INCH * inches) for inches in exhibit.inches)
    source = embedded(exhibit.svg, "image/svg+xml")
    image = tag("img", src=source, alt=exhibit.title, width=width, height=height)
    heading = tag("strong", f"Figure {count}. {exhibit.title}. ")
    return tag(
        "figure", tag("div.scroll", image, tabindex=0), tag("figcaption", heading, exhibit.caption)
    )


def _skipped(dossier: Dossier) -> Markup:
    groups: dict[tuple[str, str], list[Score]] = {}
    for found in (f for own in scores(tidy(dossier.table)).values() for f in own if not f.ok):
        groups.setdefault((found.status, found.note), []).append(found)
    items = [tag("li", tag("strong", what), ": ", _sentence(why)) for what, why in dossier.omitted]
    for (status, note), group in list(groups.items())[:_MOST_OMISSIONS]:
        names = list(dict.fromkeys(found.candidate for found in group))
        whose = f" of {listed(names)}" * (len(names) < len(dossier.study.candidates))
        what = tag("strong", _by_case(group))
        items.append(tag("li", what, whose, " ", tag("span.status", status), " ", _sentence(note)))
    if len(groups) > _MOST_OMISSIONS:
        items.append(tag("li", f"{len(groups) - _MOST_OMISSIONS} more are in the full table."))
    body = tag("ul.skipped", items) if items else tag("p", "Nothing: every score asked for stands.")
    return tag("section", tag("h2", "What was skipped or cannot be trusted"), body, id="skipped")


def _by_case(group: Sequence[Score]) -> str:
    """As in "nmse, nmae; nmse (fourier, gaussian)"."""
    cases: dict[str, list[str]] = {}
    for case in dict.fromkeys(found.case for found in group):
        metrics = ", ".join(dict.fromkeys(found.metric for found in group if found.case == case))
        cases.setdefault(metrics, []).append(case or "the data")
    return "; ".join(
        metrics + f" ({', '.join(own)})" * (own != ["the data"]) for metrics, own in cases.items()
    )


def _reproduce(dossier: Dossier) -> Markup:
    facts = [[tag("dt", name), tag("dd", text)] for name, text in _facts(dossier.study)]
    table: Any = f"The table's {len(dossier.table):,} rows are too many to attach."
    if len(dossier.table) <= _MOST_ROWS_ATTACHED:
        content = embedded(csv_text(dossier.table).encode("utf-8", "replace"), "text/csv")
        link = tag("a", "Save the full table", href=content, download="table.csv")
        table = [link, f" ({counted(len(dossier.table), 'row')} of CSV, held in this page)."]
    code = tag("pre", tag("code", reproduction.script(dossier)))
    heading = tag("h2", "How to reproduce this")
    return tag("section", heading, tag("dl", facts), code, tag("p", table), id="reproduce")


def _facts(study: Study) -> Iterator[tuple[str, str]]:
    if study.observations:
        field, probe = study.data.field, study.data.probe
        for name in field.variables:
            mean, spread = probe.mean[name], probe.std[name]
            mean = mean if abs(mean) > 1e-9 * spread else 0
            text = f"{field.data[name].dtype}; mean about {mean:.3g}, std about {spread:.3g}"
            if probe.noisy and spread > 0:
                text += f", noise about {100 * probe.noise[name] / spread:.2g}% of that"
            yield with_unit(*quantity(field, name)), text
        for dim in field.ensemble:
            yield one_line(dim), counted(field.data.sizes[dim], "member")
        for along in (ruler(field, dim) for dim in ("t", *field.space)):
            first, last = (number(point, 6) for point in along.points[[0, -1]])
            span = f"from {first} to {last}" if len(along.points) > 1 else f"at {first}"
            yield along.label, f"{counted(len(along.points), 'point')} {span}"
        if math.isfinite(probe.missing) and probe.missing > 0:
            yield "Missing", f"about {100 * probe.missing:.2g}% of the points"
        attrs = field.data[field.variables[0]].attrs | field.data.attrs
        if history := attrs.get("history"):
            yield "Preparation", "; ".join(str(history).splitlines())
        yield "SHA-256", reproduction.checksum(field)
        walls = "; ".join(filter(None, [str(study.data.boundary), study.data.boundary.note]))
        yield "Boundary", "runs from noise on a periodic box" if study.data.no_trajectory else walls
        rule = "" if study.solver.stated else ": as accurate as each score and the data warrant"
        yield "Solver", f"{study.solver!r}{rule}"
    yield "Versions", reproduction.versions()


def _sentence(text: str) -> str:
    """With a full stop. Its first word may be a name, so it keeps its case."""
    return text.rstrip(".") + "." * bool(text)
