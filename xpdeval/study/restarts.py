"""Short runs of every equation, each begun afresh from the data."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_

import numpy as np

from xpdeval.equation import Equation
from xpdeval.numerics.conditions import FromData
from xpdeval.numerics.initial.from_data import Start, state_size
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window
from xpdeval.solvers.ivp import is_driven, reads_the_clock
from xpdeval.solvers.outcome import Effort, Frames
from xpdeval.solvers.solve import Integration, solve
from xpdeval.study.residuals.moments import by_cell
from xpdeval.study.residuals.term_table import own_shape
from xpdeval.study.statistics import HALO, Block, Statistic
from xpdeval.study.stream.plan import PassPlan, Subject
from xpdeval.study.stream.run_state import start_at

#: The sums kept per cell. `other` is the companion's squared error, `apart` its squared distance
#: from the run, and `cross` the size of their cross term in each frame. The last two count points
#: at which the run had that status.
SUMS = ("count", "energy", "squared", "other", "apart", "cross", "unresolved", "diverged")


@dataclass(frozen=True)
class RestartSegment:
    """A run from frame `start` to frame `end`, which is scored from frame `scored` on."""

    start: int
    scored: int
    end: int


@dataclass(frozen=True, eq=False)
class _SegmentBatch:
    """Segments that run as the members of one engine, whose `clock` times the first's frames."""

    segments: tuple[RestartSegment, ...]
    clock: np.ndarray
    engine: Integration


@dataclass(frozen=True, eq=False)
class RestartSums:
    """One equation's sums, as (variable, sum, member, frame, *space) cells, and why any failed."""

    variables: tuple[str, ...]
    sums: tuple[np.ndarray, ...] = ()
    notes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    failure: str = ""
    running: tuple[_SegmentBatch, ...] = ()
    effort: Effort = dataclasses.field(default_factory=Effort)


@dataclass(frozen=True, eq=False)
class Restarts(Statistic):
    subjects: Mapping[Equation, Subject]
    segments: tuple[RestartSegment, ...]
    plan: PassPlan

    @property
    def kept(self) -> tuple[bool, ...]:
        return tuple(dim in self.plan.by for dim in ("t", *self.plan.grid.names))

    of_data_alone = False

    def update(self, state: Sequence[RestartSums] | None, block: Block) -> list[RestartSums]:
        records, starts = [], {}  # type: ignore[var-annotated]
        state = state or [RestartSums(equation.variables) for equation in self.subjects]
        for equation, record in zip(self.subjects, state, strict=True):
            try:
                records.append(
                    record if record.failure else self._next(equation, record, block, starts)
                )
            except Unsolvable as error:
                records.append(RestartSums(record.variables, failure=str(error)))
        return records

    def finish(self, state: Sequence[RestartSums]) -> list[RestartSums]:
        return [
            r
            if r.failure
            else dataclasses.replace(r, sums=(np.concatenate(r.sums, axis=3),), running=())
            for r in state
        ]

    def combine(self, pieces: Sequence[Sequence[RestartSums]]) -> dict[Equation, RestartSums]:
        records = {}
        for equation, lanes in zip(self.subjects, zip(*pieces, strict=True), strict=True):
            notes = {key: note for lane in reversed(lanes) for key, note in lane.notes.items()}
            records[equation] = next((lane for lane in lanes if lane.failure), None) or RestartSums(
                equation.variables,
                (np.concatenate([lane.sums[0] for lane in lanes], axis=2),),
                notes,
                effort=reduce(or_, (lane.effort for lane in lanes)),
            )
        return records

    def _next(
        self, equation: Equation, record: RestartSums, block: Block, starts: dict
    ) -> RestartSums:
        members, count, *space = own_shape(block)
        last = block.first + count - 1
        cells = [size if keep else 1 for size, keep in zip((count, *space), self.kept, strict=True)]
        sums = np.zeros((len(equation.variables), len(SUMS), members, *cells))
        notes, running, effort = dict(record.notes), [], record.effort
        earlier = 0 if self.kept[0] else sum(record.sums)

        def is_lost() -> bool:
            """Whether every cell has a run that failed, so that no further one can give a value."""
            total = dict(zip(SUMS, (earlier + sums).swapaxes(0, 1), strict=True))
            lost = (total["diverged"] > 0) | np.isnan(total["squared"])
            return not self.kept[0] and bool(lost.all())

        # A task may be run again from the same state, so engines that go on are copied.
        batches = itertools.chain(
            copy.deepcopy(record.running), self._begun(equation, block, starts)
        )
        while not is_lost() and (batch := next(batches, None)):
            lead = batch.segments[0]
            frames = np.arange(max(lead.start + 1, block.first), min(lead.end, last) + 1)
            if len(frames):
                ends = frames[0] - 1, frames[-1]
                drive = self._drive(equation, block, batch.segments, batch.clock, *ends)
                solved = batch.engine.advance(batch.clock[frames], drive)
                with np.errstate(over="ignore", invalid="ignore"):
                    self._score(sums, equation, block, batch, frames, solved)
            for outcome in batch.engine.outcomes:
                if outcome.status != "ok" and outcome.reason != "start":
                    notes.setdefault(outcome.status, outcome.note)
            effort |= batch.engine.effort
            running += [batch] if lead.end > last else []
        parts = (*record.sums, sums) if self.kept[0] else (sum(record.sums, sums),)
        return RestartSums(record.variables, parts, notes, running=tuple(running), effort=effort)

    def _begun(self, equation: Equation, block: Block, starts: dict) -> Iterator[_SegmentBatch]:
        plan, subject = self.plan.of_member(block.members.start), self.subjects[equation]
        last = block.first + len(block.times) - 1
        for segments in self._batched(equation, block.first, last):
            keys = [(_needs_of_start(equation, plan), segment) for segment in segments]
            for key in keys:
                if key not in starts:
                    starts[key] = self._start(equation, block, key[1])
            start, lead = Start.stacked([starts[key] for key in keys]), segments[0]
            clock = plan.times
            draws = equation.given or plan.boundary.region
            if draws and not reads_the_clock(equation, plan.boundary):
                # Noise in given fields and rims is drawn by the time, which no batch may change.
                clock = np.roll(clock, lead.start - self._earliest[self._kind(lead, driven=True)])
            span = float(clock[lead.start]), float(clock[lead.end])
            drive = self._drive(equation, block, segments, clock, lead.start, min(lead.end, last))
            ivp = plan.ivp(equation, start, span, drive)
            # Where a member's segments share a row, one unresolved segment settles it.
            if not any(self.kept) and np.all(block.scored) and start.present.all():
                teams = np.arange(ivp.members) % (ivp.members // len(segments))
                ivp = dataclasses.replace(ivp, teams=teams)
            engine = solve(ivp, subject.solver, companion=True, stopwatch=subject.stopwatch)
            yield _SegmentBatch(segments, clock, engine)

    def _batched(
        self, equation: Equation, first: int, last: int
    ) -> Iterator[tuple[RestartSegment, ...]]:
        """The segments that start in these frames, grouped as they can run together."""
        alike = defaultdict(list)
        shiftable = not reads_the_clock(equation, self.plan.boundary)
        driven = is_driven(equation, self.plan.boundary)
        for segment in self.segments:
            if first <= segment.start <= last:
                # Blow-ups are slow to confirm together, and the first settles the row.
                scout = segment is self.segments[0] and _may_blow_up(equation)
                together = shiftable and segment.end <= last and not scout
                alike[self._kind(segment, driven=driven) if together else segment].append(segment)
        return map(tuple, alike.values())

    def _kind(self, segment: RestartSegment, *, driven: bool) -> object:
        """Segments of one kind can run on one clock."""
        times = self.plan.times
        steps = np.diff(times[segment.start : segment.end + 1]) / (times[1] - times[0])
        return np.rint(steps * 1e9).tobytes(), driven and self._margins(segment)

    @cached_property
    def _earliest(self) -> dict[object, int]:
        return {self._kind(each, driven=True): each.start for each in reversed(self.segments)}

    def _start(self, equation: Equation, block: Block, segment: RestartSegment) -> Start:
        at = segment.start - block.first + block.own.start
        window = block.window.frames(slice(max(at - HALO, 0), at + HALO + 1))
        seed = self.plan.seed + 1000 * segment.start
        return start_at(
            window, min(at, HALO), equation, self.plan.of_member(block.members.start), seed
        )

    def _margins(self, segment: RestartSegment) -> tuple[int, int]:
        """How many frames of driving data a segment reads before and after its own.

        One long enough to interpolate in reads none, so the record's ends batch with the rest.
        """
        if segment.end - segment.start >= 2 * HALO:
            return 0, 0
        return min(segment.start, HALO), min(len(self.plan.times) - 1 - segment.end, HALO)

    def _drive(
        self,
        equation: Equation,
        block: Block,
        segments: Sequence[RestartSegment],
        clock: np.ndarray,
        first: int,
        last: int,
    ) -> Window | None:
        """The data around frames `first` to `last` of the leading segment, and of each in step."""
        if not is_driven(equation, self.plan.boundary):
            return None
        lead, origin = segments[0], block.first - block.own.start
        before, after = self._margins(lead)
        low = max(first - HALO, lead.start - before, origin) - origin
        high = min(min(last + HALO, lead.end + after) + 1 - origin, len(block.window.times))
        frames = _shifts(segments) + np.arange(low, high)
        values = {name: _in_step(array, frames) for name, array in block.window.values.items()}
        return Window(clock[origin + low : origin + high], values)

    def _score(
        self,
        sums: np.ndarray,
        equation: Equation,
        block: Block,
        batch: _SegmentBatch,
        frames: np.ndarray,
        solved: Frames,
    ) -> None:
        outcomes, grid, rank = batch.engine.outcomes, block.grid, len(block.grid.axes)
        numbers = _shifts(batch.segments) + frames
        due = numbers >= np.array([[segment.scored] for segment in batch.segments])
        own = numbers - block.first
        started = np.array([[outcome.reason != "start"] for outcome in outcomes])
        scored = _in_step(np.broadcast_to(block.scored, own_shape(block)), own)
        scored &= _over_space(started & np.repeat(due, sums.shape[2], axis=0), rank)
        gave_up = np.array([[outcome.status == "unresolved"] for outcome in outcomes])
        late = batch.clock[frames] >= np.array([[outcome.time] for outcome in outcomes])
        summed = tuple(axis - rank for axis in range(rank) if not self.kept[1 + axis])
        for index, name in enumerate(equation.variables):
            data = _in_step(block.window.values[name], own + block.own.start)
            valid = scored & np.isfinite(data) & self.plan.interior.get(name, True)
            run, other = solved.values[name], (solved.companion or solved.values)[name]
            failed = late | ~np.isfinite(run).all(axis=grid.array_axes)
            error, gap = run - data, other - run
            cross = 2 * (error.conj() * gap).real
            parts = itertools.chain(
                [valid],
                (abs(part) ** 2 for part in (data, error, other - data, gap)),
                [cross * np.sign(cross.sum(summed, keepdims=True, where=valid))],
                (_over_space(failed & why, rank) for why in (gave_up, ~gave_up)),
            )
            for total, part in zip(sums[index], parts, strict=True):
                cells = by_cell(np.where(valid, part, 0), self.kept, 0).sum(axis=-1)
                cells = cells.reshape(len(own), len(total), *cells.shape[1:])
                if self.kept[0]:
                    np.add.at(total.swapaxes(0, 1), own, np.moveaxis(cells, 1, 2))
                else:
                    total += cells.sum(axis=0)


def _shifts(segments: Sequence[RestartSegment]) -> np.ndarray:
    """How many frames each segment lies after the first, as a column."""
    return np.array([[segment.start - segments[0].start] for segment in segments])


def _in_step(values: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """The (segment, frame) `frames` of every member, in a batch's order: segment by segment."""
    picked = values[:, frames].swapaxes(0, 1)
    return picked.reshape(-1, *picked.shape[2:])


def _needs_of_start(equation: Equation, plan: PassPlan) -> tuple:
    """Equations that agree in this share their starts. Stated walls ask more of higher orders."""
    jets = {jet for law in equation.laws for jet in law.rhs.jets if jet.space_order > 2}
    sizes = tuple((law.variable, state_size(law)) for law in equation.laws)
    walls = (wall for pair in plan.boundary.conditions.values() for wall in pair)
    return sizes, frozenset(() if all(isinstance(wall, FromData) for wall in walls) else jets)


def _may_blow_up(equation: Equation) -> bool:
    """Whether some law's highest plain power of the fields could drive them to infinity."""
    for law in equation.laws:
        plain = [(t.degree or 0, c) for t, c in law.rhs.terms if not any(j.orders for j in t.jets)]
        degree, coefficient = max(plain, key=lambda pair: pair[0], default=(0, 0))
        if degree > 1 and (degree % 2 == 0 or coefficient.real > 0):
            return True
    return False


def _over_space(flags: np.ndarray, rank: int) -> np.ndarray:
    return flags.reshape(*flags.shape, *[1] * rank)
