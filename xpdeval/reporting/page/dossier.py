"""The scores and judgements that a report sets out."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from xpdeval.evaluation.generalize import generalize
from xpdeval.evaluation.scenarios.references import TooLarge
from xpdeval.evaluation.setting import set_up
from xpdeval.evaluation.tabulation import tabulate, with_patterns
from xpdeval.evaluation.verdict.rank import rank
from xpdeval.evaluation.verdict.verdict import verdict
from xpdeval.fields.errors import FieldError
from xpdeval.metrics.catalogue import definition, select
from xpdeval.numerics.system import Unsolvable
from xpdeval.reporting.page.trial import modest_trial, run_trial, why_no_trial
from xpdeval.study.metric import Metric
from xpdeval.study.result import Missing, Undefined
from xpdeval.study.study import Study
from xpdeval.study.trajectory import keep_frames

#: What the data or a candidate may rule out. Any other error is ours, and is raised.
REFUSALS = (FieldError, Missing, TooLarge, Undefined, Unsolvable)

_LONGEST_NAME = 24
_CONVERGENCE = ("conv_x", "conv_t")
_SHARP = frozenset({"shock", "resolution"})


@dataclass(frozen=True, eq=False)
class Request:
    """What was asked. `options` are those of `evaluate`, and `judging` those of `verdict`."""

    data: Any
    metrics: Sequence[str | Metric]
    options: Mapping[str, Any]
    judging: Mapping[str, Any]
    generalize: bool | str | Mapping[str, Any]

    @property
    def shared(self) -> dict[str, Any]:
        """The options that `generalize` takes too."""
        return {k: v for k, v in self.options.items() if k not in ("by", "train")}


@dataclass(eq=False)
class Dossier:
    """`trial` holds the options that `generalize` ran with, `cases` its runs if they were kept, and
    `omitted` (what, why) pairs."""

    request: Request
    study: Study
    metrics: list[str | Metric]
    trial: Mapping[str, Any] | None = None
    cases: Mapping[str, Study] = field(default_factory=dict)
    table: Any = None
    answers: Any = None
    ranking: Any = None
    alerts: list[str] = field(default_factory=list)
    omitted: list[tuple[str, str]] = field(default_factory=list)


def compile_dossier(candidates: Any, request: Request) -> Dossier:
    asked = select(request.metrics)
    study = _with_short_names(set_up(candidates, request.data, **request.options))
    keep_frames(study)
    # A mistake in expect= or thresholds= should not wait for the end of the long work.
    verdict(tabulate(study, _quietly(["n_terms"])), **request.judging)
    dossier = Dossier(request, study, list(request.metrics))
    tables = []
    if request.generalize is True or isinstance(request.generalize, Mapping):
        tables.append(
            _generalized(dossier, {} if request.generalize is True else request.generalize)
        )
    expected = [name for name in request.judging["expect"] or () if "[" not in name]
    patterns = [m.label() for m in with_patterns(asked, study) if "default" in request.metrics]
    have = {metric.label() for metric in asked}
    added = [name for name in (*expected, *patterns) if name not in have]
    tables.insert(0, tabulate(study, [*asked, *_quietly(added)]))
    dossier.metrics += [name for name in added if _was_scored(tables[0], name)]
    if request.generalize == "auto":
        tables += _tried(dossier, have)
    elif request.generalize is False:
        dossier.omitted.append(("Other starts and horizons", "generalize=False was passed"))
    dossier.table = pd.concat(tables, ignore_index=True)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        dossier.answers = verdict(dossier.table, **request.judging)
    dossier.alerts = [str(w.message) for w in raised if w.category is UserWarning]
    dossier.ranking = rank(dossier.table)
    return dossier


def _tried(dossier: Dossier, have: set[str]) -> list[pd.DataFrame]:
    """What nobody asked for must not cost the page."""
    study, tables = dossier.study, []
    if why := why_no_trial(study):
        dossier.omitted.append(("Other starts and horizons, and convergence", why))
        return []
    try:
        table, dossier.cases = run_trial(study, dossier.request.data, dossier.request.shared)
        tables, dossier.trial = [table], modest_trial(study)
    except REFUSALS as error:
        dossier.omitted.append(("Other starts and horizons", str(error)))
    if "default" in dossier.metrics and (extra := [m for m in _CONVERGENCE if m not in have]):
        sharp = [c for c in study.candidates if (r := study.run(c)) and r.effort.reasons & _SHARP]
        for candidate in sharp:
            why = "its solution is too sharp to refine quickly; name conv_x and conv_t as metrics"
            dossier.omitted.append((f"Convergence of {candidate.name}", why))
        smooth = tuple(c for c in study.candidates if c not in sharp)
        try:
            if smooth:
                tables.append(tabulate(replace(study, candidates=smooth), _quietly(extra)))
                dossier.metrics += extra
        except REFUSALS as error:
            dossier.omitted.append(("Convergence", str(error)))
    return tables


def _generalized(dossier: Dossier, trial: Any) -> pd.DataFrame:
    request, study = dossier.request, dossier.study
    stated = {
        c.name: c.stated if c.prediction is None else study.data.field.restore(c.prediction.data)
        for c in study.candidates
    }
    table = generalize(stated, request.data, **{**request.shared, **trial})
    dossier.trial = trial
    return table


def _quietly(names: Sequence[str]) -> list[Metric]:
    """As members of a suite, which give a skipped row where a named metric would raise."""
    return [Metric(definition(name), named=False) for name in names]


def _was_scored(table: pd.DataFrame, name: str) -> bool:
    return bool(((table.metric == name) & (table.status != "skipped")).any())


def _with_short_names(study: Study) -> Study:
    """An equation is its own name by default, which no heading or sentence has room for."""
    unnamed = [c for c in study.candidates if c.stated and c.name.startswith(str(c.stated))]
    if all(len(candidate.name) <= _LONGEST_NAME for candidate in unnamed):
        return study
    renamed = [
        replace(candidate, name=f"Eq. {number}") if candidate in unnamed else candidate
        for number, candidate in enumerate(study.candidates, 1)
    ]
    distinct = len({candidate.name for candidate in renamed}) == len(renamed)
    return replace(study, candidates=tuple(renamed)) if distinct else study
