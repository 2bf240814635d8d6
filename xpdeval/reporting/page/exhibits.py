"""The report's figures: which ones suit the data, and what to say beneath each."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np

from xpdeval._progress import progress
from xpdeval.evaluation.verdict.scores import PATTERN_ERRORS, RELATIVE_ERRORS, RESIDUALS
from xpdeval.reporting.page.dossier import REFUSALS, Dossier
from xpdeval.reporting.plot import dots, lines, pictures, tables
from xpdeval.reporting.plot.canvas import Sheet, lay_out, plain_ticks
from xpdeval.reporting.plot.data_plots import solutions
from xpdeval.reporting.plot.reel import Reel
from xpdeval.reporting.plot.scene import Scene

MOST_PICTURED = 5
# Text is left to the browser, which has fonts for every script. The salt makes files repeatable.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "xpdeval", "font.family": "sans-serif"}
_HORIZON = " Past a dotted line, the horizon, chaos or numerics would make the true law miss too."


@dataclass(frozen=True)
class Exhibit:
    question: str
    title: str
    caption: str
    svg: bytes
    inches: tuple[float, float]


@dataclass(frozen=True)
class _Draft:
    question: str
    title: str
    caption: str
    draw: Callable[..., Any]


def exhibits(dossier: Dossier) -> list[Exhibit]:
    """A figure that the data rules out is named among the dossier's omissions."""
    drafts, made = list(_drafts(dossier)), []
    with progress(total=len(drafts), description="Figures") as bar:
        for draft in drafts:
            try:
                made.append(_rendered(draft))
            except REFUSALS as error:
                dossier.omitted.append((f"The figure “{draft.title}”", str(error)))
            bar.update(1)
    return made


def _rendered(draft: _Draft) -> Exhibit:
    with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        sheet, file = Sheet(), io.BytesIO()
        draft.draw(ax=sheet)
        plain_ticks(sheet)
        lay_out(sheet)
        sheet.savefig(file, format="svg", dpi=110, metadata=dict.fromkeys(("Date", "Creator")))
    caption = draft.caption
    if any(line.get_gid() == "horizon" for axes in sheet.axes for line in axes.lines):
        caption += _HORIZON
    width, height = sheet.get_size_inches()
    return Exhibit(draft.question, draft.title, caption, file.getvalue(), (width, height))


def _drafts(dossier: Dossier) -> Iterator[_Draft]:
    study, table = dossier.study, dossier.table
    best = set(dossier.ranking.candidate[:MOST_PICTURED])
    shown = [candidate for candidate in study.candidates if candidate.name in best]
    if len(shown) < len(study.candidates):
        why = f"pictures of the fields show the {MOST_PICTURED} that rank highest"
        dossier.omitted.append((f"Pictures of {len(study.candidates) - len(shown)} more", why))
    if study.observations is not None:
        scene = Scene(Reel.of(study), shown)
        yield from _of_patterns(scene) if study.data.no_trajectory else _of_runs(scene)
        if dossier.trial is not None:
            yield from _of_trial(scene, dossier)
    scored = table[np.isfinite(table.value)]
    own = scored[scored.scenario.isna()] if "scenario" in scored else scored
    errors = own.metric.isin([*RELATIVE_ERRORS, *RESIDUALS, *PATTERN_ERRORS])
    if own.candidate[own.metric == "n_terms"].nunique() > 1 and errors.any():
        caption = (
            "The line joins those for which no other is both as simple and closer to the data."
        )
        yield _Draft("Q3", "Accuracy against complexity", caption, partial(tables.front, table))
    if scored.metric.isin(["conv_x", "conv_t"]).any():
        caption = "A well-posed equation's solution settles as the grid and the step are refined."
        yield _Draft("Q4", "Convergence", caption, partial(tables.convergence, table))
    stated = {c.name: c.stated if c.name in best else None for c in study.candidates}
    if any(
        equation and any(law.rhs.terms for law in equation.laws) for equation in stated.values()
    ):
        caption = "A candidate has no mark for a term that it lacks."
        draw = partial(dots.coefficients_of, stated, study.stated_truth)
        yield _Draft("Q5" if study.truth else "Q3", "Coefficients", caption, draw)


def _of_patterns(scene: Scene) -> Iterator[_Draft]:
    yield _Draft(
        "Q1",
        "Patterns",
        "The frames are no trajectory, so each equation grows its own pattern from noise, on a "
        "periodic box that is repeated to fill the frame. Compare their kind and size, not their "
        "places. Where the data's contrast is arbitrary, each takes that of the data.",
        partial(solutions, scene),
    )
    caption = "The mean over the frames. The data's includes its noise."
    yield _Draft("Q1", "Power spectra", caption, partial(lines.spectra, scene))


def _of_runs(scene: Scene) -> Iterator[_Draft]:
    study, flat = scene.reel.study, len(scene.reel.space) == 1
    few = len(study.data.field.times) <= lines.FEW_FRAMES
    caption = "Each equation is solved from the data's first frame."
    caption += " The data are dots." if flat and few else " The colour scale is the data's."
    if study.data.field.n_members > 1:
        caption += (
            f" Pictures show the first of {study.data.field.n_members} members; scores use all."
        )
    yield _Draft("Q1", "Solutions", caption, partial(solutions, scene))
    if len(study.data.field.times) < 2:
        return
    curve = " The dashed curve is the rollout error up to that time, on the right axis." * flat
    caption = "The distance from the data at each point." + curve
    yield _Draft("Q1", "Errors", caption, partial(pictures.errors, scene))
    caption = "Each frame's error."
    caption += " The truth's own shows what noise and numerics leave." * bool(study.truth)
    yield _Draft("Q1", "Error in time", caption, partial(lines.rollout, scene))
    if not few:
        caption = "How each frame's mean squared error is shared among wavenumbers."
        yield _Draft("Q1", "Error by scale", caption, partial(pictures.fourier_error, scene))
    yield _Draft("Q1", "Power spectra", "The mean over the frames.", partial(lines.spectra, scene))
    if any(candidate.equation is not None for candidate in scene.shown):
        caption = "Where the data disobeys each equation, with no solving." + curve
        if study.data.probe.noisy:
            caption += " This data is noisy, so these show mostly noise: read weak_residual."
        yield _Draft("Q2", "Residuals", caption, partial(pictures.residuals, scene))


def _of_trial(scene: Scene, dossier: Dossier) -> Iterator[_Draft]:
    request, trial, table = dossier.request, dossier.trial or {}, dossier.table
    if (table.scenario.notna() & table.metric.isin(["nmse", "late_growth"])).any():
        caption = "With no reference there is no error to show. This is the last quarter's peak "
        caption += "over the earlier one: up to about 1 a run is bounded, and past 2 suspect."
        compared = (table.scenario.notna() & (table.metric == "nmse") & table.value.notna()).any()
        caption = "The error against the reference in each case." if compared else caption
        yield _Draft("Q4", "Scenarios", caption, partial(dots.scenarios, table))
    if all(candidate.equation is None for candidate in scene.shown):
        return
    first, last = scene.reel.study.data.field.times[[0, -1]]
    usual = not {"ics", "bcs", "horizons", "reference"} & set(trial)
    ics = ["fourier", "gaussian"] if usual else trial.get("ics")
    horizons = [first + 4 * (last - first)] if usual else trial.get("horizons")

    def draw(ax: Any, **which: Any) -> None:
        scenes = scene.elsewhere(request.data, request.options["bc"], dossier.cases, **which)[:3]
        pictures.cases(scenes, ax, with_rollout="horizons" in which)

    beside = "" if scene.reel.study.truth else " There is no true law to set them beside."
    if beside and "reference" in trial:
        beside = " The reference is scored above, but not pictured."
    if ics is not None and len(ics):
        caption = "Runs from starts that the data does not hold." + beside
        yield _Draft("Q4", "Other starts", caption, partial(draw, ics=ics))
    if horizons is not None and np.size(horizons):
        caption = "The run from the data's start, continued." + beside
        if not beside and len(scene.reel.space) == 1:
            caption += " The dashed curve is the rollout error."
        yield _Draft("Q4", "A longer horizon", caption, partial(draw, horizons=horizons))
