"""What all the candidates of one evaluation share: the data, the options and the work done."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import xarray as xr

from xpdeval.equation import Equation
from xpdeval.equation.terms import Term
from xpdeval.fields.field import Field
from xpdeval.metrics.cells import Cells
from xpdeval.metrics.driven_walls import interior_points
from xpdeval.metrics.statistics import HALO, TRACK, Comparison, Statistic
from xpdeval.metrics.stream.driver import run_pass
from xpdeval.metrics.stream.lane import Harvest
from xpdeval.metrics.stream.plan import Plan, Subject
from xpdeval.metrics.stream.run import Run
from xpdeval.metrics.training import Training
from xpdeval.numerics.window import Window
from xpdeval.solvers.accuracy import Accuracy
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.stopwatch import Stopwatch

if TYPE_CHECKING:
    from xpdeval.metrics.case import Case

Value = TypeVar("Value")

# Rounding below this share of the data's spread is lost in the solver's own error.
_ROUNDING_THAT_MATTERS = 1e-7
_PATTERNS = "compare spectrum_distance, histogram_distance and order_parameter_error"
_PERFECT = "a perfect prediction"


@dataclass(frozen=True, eq=False)
class Candidate:
    """An equation, as `stated` and in the data's units, or else a `prediction` made elsewhere."""

    name: str
    stated: Equation | None = None
    equation: Equation | None = None
    prediction: Field | None = None
    note: str = ""
    cache: dict[Hashable, Any] = dataclasses.field(default_factory=dict)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        if self.equation is not None:
            return tuple(self.equation.variables)
        assert self.prediction is not None
        return self.prediction.evolving

    @property
    def key(self) -> Hashable:
        """Equal equations share one run."""
        return self if self.equation is None else self.equation


@dataclass(eq=False)
class Study:
    """`field`, `probe`, `boundary` and `grid` are None when there is no data."""

    candidates: tuple[Candidate, ...]
    true_candidate: Candidate | None
    field: Any
    probe: Any
    boundary: Any
    cells: Cells
    training: Training
    solver: Solver
    dictionary: tuple[Term, ...] | None = None
    paper: bool = False
    seed: int = 0
    scales: Mapping[str, float] = dataclasses.field(default_factory=dict)
    fitted: frozenset[str] = frozenset()
    keeps_frames: bool = False
    stopwatches: dict[Hashable, Stopwatch] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self._cache: dict[Hashable, Any] = {}
        self._totals: dict[Statistic, Any] = {}
        #: The runs made so far, by `Candidate.key`, and the comparisons that they hold.
        self.runs: dict[Hashable, Run] = {}
        self.compared: set[Comparison] = set()
        #: The solver that each run was settled on, by `Candidate.key`.
        self.solvers: dict[Hashable, Solver] = {}
        #: Points with no value, by variable; known once the data has been read.
        self.missing: Counter[str] = Counter()

    @property
    def truth(self) -> Equation | None:
        """In the data's units."""
        return self.true_candidate.equation if self.true_candidate else None

    @property
    def stated_truth(self) -> Equation | None:
        return self.true_candidate.stated if self.true_candidate else None

    @property
    def by(self) -> tuple[str, ...]:
        return self.cells.dims

    @cached_property
    def grid(self) -> Any:
        return None if self.field is None else self.field.grid(self.boundary.periodic)

    @cached_property
    def cases(self) -> tuple[Case, ...]:
        """The candidates, pooled over their fields. The truth is not among them."""
        from xpdeval.metrics.case import Case

        return tuple(Case(candidate, self, candidate.variables) for candidate in self.candidates)

    @cached_property
    def everyone(self) -> tuple[Candidate, ...]:
        return (*self.candidates, *([self.true_candidate] if self.true_candidate else []))

    @cached_property
    def equations(self) -> tuple[Equation, ...]:
        """The distinct equations of the candidates and the truth, in the data's units."""
        return tuple(dict.fromkeys(c.equation for c in self.everyone if c.equation is not None))

    @cached_property
    def noise(self) -> dict[str, float]:
        """The noise that scores allow for: none on clean data, or under the paper's protocol."""
        matters = not self.paper and self.probe.noisy
        return {name: self.probe.noise[name] if matters else 0.0 for name in self.field.variables}

    @cached_property
    def noise_note(self) -> str:
        """A warning if one level of white noise cannot stand for all of the data's."""
        relied_on = not self.paper and (self.equations or self.probe.noisy)
        for name, levels in (self.probe.uneven_noise if relied_on else {}).items():
            return (
                f"the noise in {name} differs between members, from {levels[0]:.2g} to "
                f"{levels[1]:.2g}, but starts and floors take it to be {self.noise[name]:.2g}: "
                "evaluate them apart"
            )
        return self.probe.noise_caveat if relied_on else ""

    @cached_property
    def no_trajectory(self) -> str:
        """Why an equation cannot be set beside this data frame by frame; empty if it can."""
        if len(self.field.times) < 2:
            return f"a trajectory needs at least two frames, and the data has one: {_PATTERNS}"
        if not self.probe.coherent:
            return (
                "successive frames are incoherent, as images of different spots are, so there is "
                f"no trajectory to follow: {_PATTERNS}. If they do follow from each other, set "
                "attrs['coherent'] = 1"
            )
        if self.fitted:
            return f"with scales still to be fitted there is no trajectory to follow: {_PATTERNS}"
        return ""

    @cached_property
    def accuracy(self) -> Accuracy:
        spreads = {} if self.field is None else self.probe.std
        levels = [self.probe.noise[name] / spread for name, spread in spreads.items() if spread > 0]
        return Accuracy(self.solver, min(levels, default=0.0))

    def stopwatch(self, equation: Equation) -> Stopwatch:
        """All the runs made for one equation share the solver's `max_seconds`."""
        return self.stopwatches.setdefault(equation, Stopwatch(self.solver.max_seconds))

    def cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def first(self, members: slice = slice(None)) -> Window:
        """The first few frames."""
        key = ("first frames", members.indices(self.field.n_members))
        return self.cached(key, lambda: self.field.window(members, slice(2 * HALO + 1)))

    def label(self, array: np.ndarray, *dims: str) -> xr.DataArray:
        """An array over "member" (the flattened ensemble), "t" and so on, on the data's dims."""
        return self.cells.label(array, *dims)

    def pool(self, array: xr.DataArray) -> xr.DataArray:
        """The sum over those dims of the data that are not `by` dims."""
        pooled = self.cells.pooled_dims(array.dims)
        return array.sum(pooled, skipna=False) if pooled else array

    def total(self, statistic: Statistic) -> Any:
        if statistic not in self._totals:
            self.gather([statistic])
        return self._totals[statistic]

    def run(self, candidate: Candidate, comparison: Comparison = TRACK) -> Run | None:
        """None for an equation if the frames are no trajectory that it could follow."""
        if comparison not in self.compared:
            self.gather([comparison])
        return self.runs.get(candidate.key)

    @cached_property
    def pacer(self) -> Run | None:
        """The run that stands for the true law, and so sets the floor and the horizon.

        It is the truth's, else that of the candidate that follows the data best. On noisy data
        a run that is nothing like the data gives way to the noise alone.
        """
        contenders = [self.true_candidate] if self.true_candidate else self.candidates
        runs = [self.run(c) for c in contenders if c.equation is not None]
        sound = [run for run in runs if run and run.misfit < np.inf]
        perfect = self.runs.get(_PERFECT)
        if perfect is not None:
            sound = [run for run in sound if run.resembles_data]
        # A law for only some of the fields would leave the others without a floor.
        return min(sound, key=lambda run: (-len(run.variables), run.misfit), default=perfect)

    def gather(self, requests: Iterable[Statistic | Comparison]) -> None:
        """Make one pass over the data for whichever of these have not been gathered yet."""
        wanted = list(dict.fromkeys(requests))
        statistics = [r for r in wanted if isinstance(r, Statistic) and r not in self._totals]
        comparisons = [r for r in wanted if isinstance(r, Comparison) and r not in self.compared]
        subjects, fields = self._subjects() if comparisons else ({}, [self.field])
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
        harvests = run_pass(fields, plan)
        self.missing = sum((harvest.missing for harvest in harvests), Counter())
        for index, statistic in enumerate(statistics):
            self._totals[statistic] = statistic.combine([h.statistics[index] for h in harvests])
        runs = _runs(subjects, harvests)
        fresh = {k: run for k, run in runs.items() if subjects[k].equation and k not in self.runs}
        for key, (run, solver) in self._settled(fresh, subjects, plan).items():
            runs[key], self.solvers[key] = run, solver
        for key, run in runs.items():
            self.runs.setdefault(key, run).sums.update(run.sums)

    def _settled(
        self, runs: Mapping[Hashable, Run], subjects: Mapping[Hashable, Subject], plan: Plan
    ) -> dict[Hashable, tuple[Run, Solver]]:
        """These first runs, or tighter ones where a score warrants a further pass over the data."""

        def again(solvers: dict[Hashable, Solver]) -> dict[Hashable, Run]:
            some = {k: dataclasses.replace(subjects[k], solver=s) for k, s in solvers.items()}
            rerun = dataclasses.replace(plan, statistics=(), subjects=tuple(some.values()))
            return _runs(some, run_pass([self.field], rerun))

        return self.accuracy.settle(runs, lambda run: run.assessment(self.cells, self.noise), again)

    def subject(self, candidate: Candidate) -> Subject:
        """A candidate's equation, with the solver on which its scores were settled."""
        self.run(candidate)
        return dataclasses.replace(self._subject(candidate), companion=True)

    def solved_whole(self, subject: Subject) -> Run:
        """A run that keeps its frames."""
        plan = dataclasses.replace(
            self.plan, comparisons=(TRACK,), subjects=(subject,), keeps_frames=True
        )
        return _runs({None: subject}, run_pass([self.field], plan))[None]

    @cached_property
    def plan(self) -> Plan:
        """How to solve on this data, with nothing to gather yet."""
        rounding = {
            name: level
            for name, level in ({} if self.paper else self.probe.noise).items()
            if level > _ROUNDING_THAT_MATTERS * self.probe.std[name]
        }
        solved = self.equations and not self.paper
        return Plan(
            grid=self.grid,
            times=self.field.times,
            boundary=self.boundary,
            seed=self.seed,
            noise=self.noise,
            textures=self.probe.textures,
            rounding=rounding,
            training=self.training,
            by=self.by,
            interior=interior_points(self.boundary, self.grid) if solved else {},
        )

    def _subjects(self) -> tuple[dict[Hashable, Subject], list[Field]]:
        subjects: dict[Hashable, Subject] = {}
        fields = [self.field]
        for candidate in self.everyone:
            if candidate.prediction is not None:
                subjects[candidate.key] = Subject(candidate.variables, source=len(fields))
                fields.append(candidate.prediction)
            elif not self.no_trajectory:
                subjects.setdefault(candidate.key, self._subject(candidate))
        if subjects and self.truth is None and any(self.noise.values()) and self.probe.coherent:
            scored = dict.fromkeys(name for s in subjects.values() for name in s.variables)
            subjects[_PERFECT] = Subject(tuple(scored), floor=True)
        return subjects, fields

    def _subject(self, candidate: Candidate) -> Subject:
        assert candidate.equation is not None
        return Subject(
            candidate.variables,
            candidate.equation,
            floor=self.truth is None,
            # The paper's protocol sets no horizon, which is all the truth's companion is for.
            companion=not (self.paper and candidate is self.true_candidate),
            solver=self.solvers.get(candidate.key, self.accuracy.loosest),
            stopwatch=self.stopwatch(candidate.equation),
        )


def _runs(subjects: Mapping[Hashable, Subject], harvests: list[Harvest]) -> dict[Hashable, Run]:
    return {
        key: Run.of(subject.variables, [harvest.subjects[index] for harvest in harvests])
        for index, (key, subject) in enumerate(subjects.items())
    }
