"""One batch of candidates, and their runs against the data."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.terms import TIME, Jet, Law, Sum, Term
from xpdeval.fields.field import Field
from xpdeval.numerics.conditions import interior_points
from xpdeval.solvers.accuracy import Accuracy, Assessment, Unscored
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.stopwatch import Stopwatch
from xpdeval.study.cells import Cells
from xpdeval.study.horizon import past_horizon
from xpdeval.study.observations import Observations
from xpdeval.study.options import Options
from xpdeval.study.statistics import TRACK, Comparison, Statistic
from xpdeval.study.stream.driver import run_pass
from xpdeval.study.stream.member_batch import PartialResult
from xpdeval.study.stream.plan import PassPlan, Subject
from xpdeval.study.stream.run import Run

_PERFECT = "a perfect prediction"


@dataclass(frozen=True, eq=False)
class Origin:
    """How many constants were fitted: in each field's law, and in the walls, start and gains."""

    in_laws: Mapping[str, int]
    elsewhere: int


@dataclass(frozen=True, eq=False)
class Candidate:
    """An equation, as `stated` and in the data's units, or else a `prediction` made elsewhere.

    With both, the equation has been solved already and the prediction is its solution.
    """

    name: str
    stated: Equation | None = None
    equation: Equation | None = None
    prediction: Field | None = None
    note: str = ""
    #: Why it is neither, under ``errors="rows"``.
    unreadable: str = ""
    cache: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    #: Set for a model of a `Fit`, which is as large as its constants are many.
    origin: Origin | None = None
    #: The user's text, for display only.
    written: str = ""

    def size(self, law: Law, *, in_all: bool = False) -> int:
        """The law's terms, or its fitted constants. `in_all` charges the first law the rest too."""
        if self.origin is None:
            return len(law.rhs.terms)
        first = in_all and law.variable == self.variables[0]
        return self.origin.in_laws[law.variable] + first * self.origin.elsewhere

    @cached_property
    def variables(self) -> tuple[str, ...]:
        if self.equation is not None:
            return tuple(self.equation.variables)
        return () if self.prediction is None else self.prediction.evolving

    @property
    def key(self) -> Hashable:
        """Equal equations share one run."""
        return self.equation if self.equation and self.prediction is None else self


@dataclass(eq=False)
class Study:
    """`observations` is None when there is no data."""

    candidates: tuple[Candidate, ...]
    true_candidate: Candidate | None
    observations: Observations | None
    options: Options
    dictionary: tuple[Term, ...] | None = None
    #: The candidates that could not be read, by their place among all that were given.
    unread: Mapping[int, Candidate] = dataclasses.field(default_factory=dict)
    keeps_frames: bool = False
    #: Whether the data only holds starts, so that no run is held against it.
    starts_only: bool = False
    stopwatches: dict[Hashable, Stopwatch] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.memo: dict[Hashable, Any] = {}
        self._totals: dict[Statistic, Any] = {}
        #: The runs made so far, by `Candidate.key`, and the comparisons that they hold.
        self.runs: dict[Hashable, Run] = {}
        self.compared: set[Comparison] = set()
        #: The solver that each run was settled on, by `Candidate.key`.
        self.solvers: dict[Hashable, Solver] = {}
        self._persistence: dict[tuple[str, ...], Candidate] = {}

    @property
    def data(self) -> Observations:
        assert self.observations is not None, "a metric that reads the data must say so in needs="
        return self.observations

    @property
    def truth(self) -> Equation | None:
        """In the data's units."""
        return self.true_candidate.equation if self.true_candidate else None

    @property
    def stated_truth(self) -> Equation | None:
        return self.true_candidate.stated if self.true_candidate else None

    @cached_property
    def cells(self) -> Cells:
        return self.observations.cells if self.observations else Cells()

    @property
    def by(self) -> tuple[str, ...]:
        return self.cells.dims

    @property
    def solver(self) -> Solver:
        return self.observations.solver if self.observations else self.options.solver or Solver()

    @cached_property
    def everyone(self) -> tuple[Candidate, ...]:
        return (*self.candidates, *([self.true_candidate] if self.true_candidate else []))

    @cached_property
    def equations(self) -> tuple[Equation, ...]:
        """The distinct equations of the candidates and the truth, in the data's units."""
        return tuple(dict.fromkeys(c.equation for c in self.everyone if c.equation is not None))

    @cached_property
    def accuracy(self) -> Accuracy:
        if self.starts_only:
            return Unscored(self.solver)
        return self.observations.accuracy if self.observations else Accuracy(self.solver, 0.0)

    def stopwatch(self, equation: Equation) -> Stopwatch:
        """All the runs made for one equation share the solver's `max_seconds`."""
        return self.stopwatches.setdefault(equation, Stopwatch(self.solver.max_seconds))

    def total(self, statistic: Statistic) -> Any:
        if statistic not in self._store(statistic):
            self.gather([statistic])
        return self._store(statistic)[statistic]

    def _store(self, statistic: Statistic) -> dict[Statistic, Any]:
        return self.data.totals if statistic.of_data_alone else self._totals

    def run(self, candidate: Candidate, comparison: Comparison = TRACK) -> Run | None:
        """None for an equation if the frames are no trajectory that it could follow."""
        if comparison not in self.compared:
            self.gather([comparison])
        return self.runs.get(candidate.key)

    def persistence(self, variables: tuple[str, ...]) -> Candidate:
        """The law that nothing changes in these fields. It is run in the passes from now on."""
        if variables not in self._persistence:
            laws = (Law(name, Jet(name, ((TIME, 1),)), Sum()) for name in variables)
            still = Equation.from_laws(laws)
            self._persistence[variables] = Candidate("nothing changes", still, still)
            if self.runs and still not in self.runs:
                self.compared.clear()
        return self._persistence[variables]

    def floor_run(self, candidate: Candidate) -> Run | None:
        """Its own, which shows what it would score if it were true; or else the noise alone."""
        run = self.run(candidate)
        return run if run and run.sound and run.has("floor") else self.runs.get(_PERFECT)

    def past_horizon(self, candidate: Candidate) -> np.ndarray:
        """By member and frame: past the horizon of its own run, or of the truth's.

        The paper's protocol sets none. The candidate must have a run that did not fail.
        """
        run = self.run(candidate)
        assert run is not None
        late = past_horizon(run)
        if self.options.paper:
            return np.zeros_like(late)
        true_run = candidate.equation and self.true_candidate and self.run(self.true_candidate)
        return late | past_horizon(true_run) if true_run and true_run.sound else late

    def horizon(self, candidate: Candidate) -> np.ndarray:
        """By member, the first time that is `past_horizon`; infinite if there is none."""
        return np.where(self.past_horizon(candidate), self.data.field.times, np.inf).min(axis=1)

    def gather(self, requests: Iterable[Statistic | Comparison]) -> None:
        """Make one pass over the data for whichever of these have not been gathered yet."""
        wanted = list(dict.fromkeys(requests))
        statistics = [r for r in wanted if isinstance(r, Statistic) and r not in self._store(r)]
        comparisons = [r for r in wanted if isinstance(r, Comparison) and r not in self.compared]
        subjects, fields = self._subjects() if comparisons else ({}, [self.data.field])
        self.compared.update(comparisons, [TRACK] if comparisons else [])
        if not statistics and not subjects:
            return
        plan = dataclasses.replace(
            self.plan,
            statistics=tuple(statistics),
            comparisons=tuple(dict.fromkeys([TRACK, *comparisons])),
            subjects=tuple(subjects.values()),
            keeps_frames=self.keeps_frames,
        )
        results = run_pass(fields, plan)
        self.data.missing = sum((result.missing for result in results), Counter())
        for index, statistic in enumerate(statistics):
            self._store(statistic)[statistic] = statistic.combine(
                [h.statistics[index] for h in results]
            )
        runs = _runs(subjects, results)
        fresh = {k: run for k, run in runs.items() if subjects[k].equation and k not in self.runs}
        for key, (run, solver) in self._settled(fresh, subjects, plan).items():
            runs[key], self.solvers[key] = run, solver
        for key, run in runs.items():
            self.runs.setdefault(key, run).sums.update(run.sums)

    def take_runs(self, longer: Study) -> None:
        """Read the runs off those of a study of the same candidates, by t, on more frames."""
        keys = {old.key: new.key for old, new in zip(longer.everyone, self.everyone, strict=True)}
        self.compared, self.solvers = set(longer.compared), dict(longer.solvers)
        for key, run in longer.runs.items():
            self.runs[keys.get(key, key)] = part = run.first_frames(len(self.data.field.times))
            for name in () if part.failure else part.variables:
                self.data.missing[name] = int(
                    np.sum(self.data.grid.size - part.track("count", [name]))
                )

    def _settled(
        self, runs: Mapping[Hashable, Run], subjects: Mapping[Hashable, Subject], plan: PassPlan
    ) -> dict[Hashable, tuple[Run, Solver]]:
        """These first runs, or tighter ones where a score warrants a further pass over the data."""

        def again(solvers: dict[Hashable, Solver]) -> dict[Hashable, Run]:
            some = {k: dataclasses.replace(subjects[k], solver=s) for k, s in solvers.items()}
            rerun = dataclasses.replace(plan, statistics=(), subjects=tuple(some.values()))
            return _runs(some, run_pass([self.data.field], rerun))

        def assess(run: Run) -> Assessment | None:
            if run.failure or not run.has("companion"):
                return None
            return run.assessment(self.cells, self.data.noise_models, past_horizon(run))

        return self.accuracy.settle(runs, assess, again)

    def subject(self, candidate: Candidate) -> Subject:
        """A candidate's equation, with the solver on which its scores were settled."""
        self.run(candidate)
        return dataclasses.replace(self._subject(candidate), companion=True)

    def solved_whole(self, subject: Subject) -> Run:
        """A run that keeps its frames."""
        plan = dataclasses.replace(
            self.plan, comparisons=(TRACK,), subjects=(subject,), keeps_frames=True
        )
        return _runs([None], run_pass([self.data.field], plan))[None]

    @cached_property
    def plan(self) -> PassPlan:
        """How to solve on this data, with nothing to gather yet."""
        solved = self.equations and not self.options.paper
        interior = interior_points(self.data.boundary, self.data.grid) if solved else {}
        return dataclasses.replace(self.data.plan, interior=interior)

    def _subjects(self) -> tuple[dict[Hashable, Subject], list[Field]]:
        subjects: dict[Hashable, Subject] = {}
        fields = [self.data.field]
        for candidate in self.everyone:
            if candidate.prediction is not None:
                subjects[candidate.key] = Subject(
                    candidate.variables,
                    source=len(fields) - 1,
                    twin=candidate is self.true_candidate,
                )
                fields.append(candidate.prediction)
            elif not (self.data.no_trajectory or self.data.cannot_run(candidate.equation)):
                subjects.setdefault(candidate.key, self._subject(candidate))
        for still in () if self.data.no_trajectory else self._persistence.values():
            subjects.setdefault(
                still.key, dataclasses.replace(self._subject(still), companion=False)
            )
        noisy = any(self.data.noise.values()) and self.data.probe.coherent
        if subjects and noisy:
            scored = dict.fromkeys(name for s in subjects.values() for name in s.variables)
            subjects[_PERFECT] = Subject(tuple(scored), floor=True)
        return subjects, fields

    def _subject(self, candidate: Candidate) -> Subject:
        assert candidate.equation is not None
        return Subject(
            candidate.variables,
            candidate.equation,
            floor=self.truth is None or candidate.equation == self.truth,
            # The paper's protocol sets no horizon, which is all the truth's companion is for.
            companion=not (self.options.paper and candidate is self.true_candidate),
            solver=self.solvers.get(candidate.key, self.accuracy.loosest),
            stopwatch=self.stopwatch(candidate.equation),
        )


def _runs(keys: Iterable[Hashable], results: list[PartialResult]) -> dict[Hashable, Run]:
    return {key: Run.joined([r.runs[index] for r in results]) for index, key in enumerate(keys)}
