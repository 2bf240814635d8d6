"""One scenario to its rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from xpdeval.evaluation.rows import Rows, as_table
from xpdeval.evaluation.scenarios import references
from xpdeval.evaluation.scenarios.model import CallableReference
from xpdeval.evaluation.scenarios.references import Trajectories
from xpdeval.evaluation.scenarios.scenario import Observed, Scenario
from xpdeval.evaluation.scenarios.studies import by_case, derived, exact_study
from xpdeval.evaluation.setting import set_up
from xpdeval.evaluation.tabulation import tabulate
from xpdeval.evaluation.verdict.checks import THRESHOLDS
from xpdeval.evaluation.verdict.scores import flattery
from xpdeval.fields.error_bars import noise_for
from xpdeval.metrics import catalogue as selection
from xpdeval.metrics.residuals.segments import usual_frames
from xpdeval.metrics.stability.long_run import REFERENCE_FREE
from xpdeval.numerics.system import Unsolvable
from xpdeval.solvers.outcome import Outcome
from xpdeval.study.caveats import Caveat, Code, read_caveats
from xpdeval.study.cells import Cells
from xpdeval.study.metric import Metric
from xpdeval.study.study import Candidate, Study

NO_REFERENCE = "needs a reference: pass truth= or reference="
_OWN_WALLS = "the reference cannot be given other walls: it has no bc parameter"
# With more, a steady drift that fails over the whole run could pass in each of them.
_FEWEST_SHORT_RUNS = 10


@dataclass(frozen=True, eq=False)
class Scored:
    """The rows of one case, and the study that they came from."""

    case: str
    table: pd.DataFrame
    study: Study

    def rows(self, kind: str) -> pd.DataFrame:
        return self.table.assign(question="Q4", scenario=kind, case=self.case)

    def per_row(self, by_member: np.ndarray) -> np.ndarray:
        """The largest entry among the members, and frames, of each row's cell."""
        cells, field = self.study.cells, self.study.data.field
        shape = (field.n_members, len(field.times))
        whole = np.broadcast_to(by_member.reshape(shape[0], -1), shape)
        each = np.broadcast_to(cells.spread(cells.reduce(whole, np.maximum)), cells.size)
        return np.tile(each, len(self.table) // cells.size)

    def distrust(self, flags: np.ndarray, notes: Sequence[str], rows: Any) -> None:
        """Make `rows` unresolved where a member is flagged, with the note of the last such one."""
        numbers = 1 + np.arange(len(notes))[:, None]
        member = self.per_row(numbers * flags.reshape(len(notes), -1))
        hit = rows & (member > 0)
        self.table.loc[hit, "status"] = "unresolved"
        whys = np.where(hit, np.array(notes, object)[member - 1], "")
        self.table["note"] = list(map(_joined, whys, self.table.note))


@dataclass(frozen=True, eq=False)
class Scorer:
    """`base` holds the candidates that are equations, and `fields` those that are not.

    `reported` are the metrics that get a skipped row where they cannot be computed. `options` are
    those of `evaluate`, for observations.
    """

    base: Study
    fields: tuple[Candidate, ...]
    model: CallableReference | None
    metrics: Sequence[Metric]
    reported: Sequence[Metric]
    by: Mapping[str, str] | None
    options: Mapping[str, Any]

    def score(self, scenario: Scenario | Observed) -> list[Scored]:
        base, lacking, outcomes = self.base, "", tuple[Outcome, ...]()
        if isinstance(scenario, Observed):
            stated = {candidate.name: candidate.stated for candidate in base.candidates}
            options = {**self.options, "noise": noise_for(scenario.data, self.options.get("noise"))}
            study = set_up(stated, scenario.data, truth=base.stated_truth, by=(), **options)
            study.stopwatches, cases, note = base.stopwatches, scenario.cases, scenario.note
        else:
            reference, lacking = self._reference(scenario)
            study, outcomes = exact_study(base, reference, scenario.boundary), reference.outcomes
            cases, note = _on_times(scenario, reference.field.times), scenario.starts.note
        metrics = [m for m in self.metrics if not (lacking and needs_reference(m))]
        found = [self._with_short_runs(scored) for scored in self.tables(study, cases, metrics)]
        for scored in found:
            scored.table["note"] = [_joined(old, note) for old in scored.table.note]
            _pass_on_trouble(scored, outcomes)
        return [self._completed(scored, lacking) for scored in found]

    def tables(
        self, study: Study, cases: Mapping[str, int], metrics: Sequence[Metric]
    ) -> list[Scored]:
        field = study.data.field
        by = {dim: dim for dim in field.ensemble} if self.by is None else self.by
        present = {column: dim for column, dim in by.items() if dim in field.dims}
        cells = Cells(field, tuple(present.values()), tuple(present))
        found = []
        for case, part in zip(cases, by_case(study, cells, cases.values(), metrics), strict=True):
            table = tabulate(part, metrics)
            # The truth as a candidate was not solved again, so the twin is its companion.
            reused = table.candidate.isin([c.name for c in part.candidates if c.prediction])
            table.loc[reused & table.uncertainty.isna(), "uncertainty"] = abs(
                table.value - table.expected
            )
            found.append(Scored(case, table, part))
        return found

    def _with_short_runs(self, scored: Scored) -> Scored:
        """Chaos fails a nearly right law on `nmse` too, and only short runs tell the two apart.

        They cost a second solve, so they are made for no other candidate or case.
        """
        table, study = scored.table, scored.study
        usual = any(m.definition.name == "nmse" and not m.named for m in self.metrics)
        # A surrogate's own error in short runs is not calibrated.
        learned = self.model and self.model.surrogate
        if not usual or learned or (table.metric == "segment_nmse").any():
            return scored
        errors = table[(table.metric == "nmse") & (table.status == "ok")]
        sizes = errors.value * errors.caveats.map(read_caveats).map(flattery).astype(float)
        names = set(errors.candidate[sizes > THRESHOLDS["nmse"][1]])
        if not names:
            return scored
        failing = [c for c in study.candidates if c.name in names]
        short = derived(study, candidates=failing, true_candidate=None)
        frames = usual_frames(short, len(short.data.field.times) - 1, _FEWEST_SHORT_RUNS)
        rows = tabulate(
            short, [replace(selection.metric("segment_nmse", frames=frames), named=False)]
        )
        return replace(scored, table=pd.concat([table, rows], ignore_index=True))

    def _reference(self, scenario: Scenario) -> tuple[Trajectories, str]:
        """The reference, or else a stand-in and the reason why there is none."""
        base, lacking = self.base, NO_REFERENCE
        if self.model is not None:
            if scenario.kind != "bc" or self.model.takes_walls:
                return self.model.trajectories(scenario, base), ""
            lacking = _OWN_WALLS
        elif base.truth is not None:
            try:
                return references.solved(scenario, base), ""
            except Unsolvable as error:
                lacking = f"the truth cannot be solved here: {error}"
        return references.standing_still(scenario, base.data.field.evolving), lacking

    def _completed(self, scored: Scored, lacking: str) -> Scored:
        """With a skipped row for each thing that could not be scored."""
        wanted = [m for m in self.reported if lacking and needs_reference(m)]
        skipped = [_skipped(c, m, lacking) for c in self.base.candidates for m in wanted]
        skipped += [_skipped(c, m) for c in self.fields for m in self.reported]
        tables = [scored.table, as_table(skipped, scored.study.cells)]
        table = pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
        return replace(scored, table=table)


def needs_reference(metric: Metric) -> bool:
    return "data" in metric.definition.needs and metric.definition.name not in REFERENCE_FREE


def _joined(*notes: str) -> str:
    return "; ".join(filter(None, notes))


def _pass_on_trouble(scored: Scored, outcomes: Sequence[Outcome]) -> None:
    """Where the reference itself failed, no candidate is to blame."""
    table, times = scored.table, scored.study.data.field.times
    for status, spared in (("unresolved", ["diverged"]), ("diverged", [])):
        ends = [o.time if o.status == status else math.inf for o in outcomes]
        if ends and min(ends) <= times[-1]:
            notes = [f"the reference is {status} here: {o.note}" for o in outcomes]
            rows = ~table.status.isin(["skipped", *spared]).to_numpy()
            scored.distrust(times >= np.array(ends)[:, None], notes, rows)


def _on_times(scenario: Scenario, times: np.ndarray) -> dict[str, int]:
    """The cases as numbers of frames of a reference that may have chosen its own times."""
    if np.array_equal(times, scenario.times):
        return dict(scenario.cases)
    if scenario.kind != "horizon":
        return dict.fromkeys(scenario.cases, len(times))
    ends = scenario.times[np.array(list(scenario.cases.values())) - 1]
    slack = np.diff(times).min() / 2
    if ends.max() > times[-1] + slack:
        raise ValueError(
            f"The reference's trajectory ends at t = {times[-1]:g}, before the horizon "
            f"{ends.max():g}. Give the callable a second parameter, t, for the times."
        )
    counts = np.searchsorted(times, ends + slack, side="right").clip(min=2)
    return dict(zip(scenario.cases, counts.tolist(), strict=True))


def _skipped(candidate: Candidate, metric: Metric, why: str = "") -> Rows:
    variable = candidate.variables[0] if len(candidate.variables) == 1 else "all"
    definition = metric.definition
    names = (candidate.name, variable, definition.name, metric.label())
    rows = Rows(*names, definition.better, definition.question, status="skipped", note=why)
    if not why:
        rows.add_caveat(Caveat(Code.PREDICTED_FIELD))
    return rows
