"""Short runs of every equation, each begun afresh from the data."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from xpdeval.equation import Equation
from xpdeval.equation.terms import Coordinate
from xpdeval.metrics.residuals.moments import by_cell
from xpdeval.metrics.residuals.tabulation import own_shape
from xpdeval.metrics.statistics import HALO, Block, Statistic
from xpdeval.metrics.stream.plan import Plan, Subject
from xpdeval.numerics.starts import Start, start_from_data, state_size
from xpdeval.numerics.system import Unsolvable
from xpdeval.numerics.window import Window
from xpdeval.solvers.ivp import is_driven
from xpdeval.solvers.outcome import Effort, Frames
from xpdeval.solvers.solve import Integration, solve

#: The sums kept per cell. `other` is the companion's squared error, and `apart` its squared
#: distance from the run; the last two count points at which the run had that status.
SUMS = ("count", "energy", "squared", "other", "apart", "unresolved", "diverged")


@dataclass(frozen=True)
class Segment:
    """A run from frame `start` to frame `end`, which is scored from frame `scored` on."""

    start: int
    scored: int
    end: int


@dataclass(frozen=True, eq=False)
class _Batch:
    """Segments that run as the members of one engine, on the clock of the first."""

    segments: tuple[Segment, ...]
    engine: Integration
    present: np.ndarray


@dataclass(frozen=True, eq=False)
class Record:
    """One equation's sums, as (variable, sum, member, frame, *space) cells, and why any failed."""

    sums: tuple[np.ndarray, ...] = ()
    notes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    failure: str = ""
    running: tuple[_Batch, ...] = ()
    effort: Effort = dataclasses.field(default_factory=Effort)


@dataclass(frozen=True, eq=False)
class Restarts(Statistic):
    subjects: Mapping[Equation, Subject]
    segments: tuple[Segment, ...]
    plan: Plan

    @property
    def kept(self) -> tuple[bool, ...]:
        return tuple(dim in self.plan.by for dim in ("t", *self.plan.grid.names))

    def update(self, state: Sequence[Record] | None, block: Block) -> list[Record]:
        records, starts = [], {}  # type: ignore[var-annotated]
        for equation, record in zip(
            self.subjects, state or [Record()] * len(self.subjects), strict=True
        ):
            try:
                records.append(
                    record if record.failure else self._next(equation, record, block, starts)
                )
            except Unsolvable as error:
                records.append(Record(failure=str(error)))
        return records

    def finish(self, state: Sequence[Record]) -> list[Record]:
        return [
            r if r.failure else Record((np.concatenate(r.sums, axis=3),), r.notes, effort=r.effort)
            for r in state
        ]

    def combine(self, pieces: Sequence[Sequence[Record]]) -> dict[Equation, Record]:
        records = {}
        for equation, lanes in zip(self.subjects, zip(*pieces, strict=True), strict=True):
            notes = {key: note for lane in reversed(lanes) for key, note in lane.notes.items()}
            records[equation] = next((lane for lane in lanes if lane.failure), None) or Record(
                (np.concatenate([lane.sums[0] for lane in lanes], axis=2),),
                notes,
                effort=reduce(or_, (lane.effort for lane in lanes)),
            )
        return records

    def _next(self, equation: Equation, record: Record, block: Block, starts: dict) -> Record:
        members, count, *space = own_shape(block)
        last = block.first + count - 1
        cells = [size if keep else 1 for size, keep in zip((count, *space), self.kept, strict=True)]
        sums = np.zeros((len(equation.variables), len(SUMS), members, *cells))
        notes, running, effort = dict(record.notes), [], record.effort
        earlier = 0 if self.kept[0] else sum(record.sums)

        def is_lost() -> bool:
            """Whether every cell has a blow-up, so that no further run can change a row."""
            return not self.kept[0] and bool((earlier + sums)[:, SUMS.index("diverged")].all())

        # A task may be run again from the same state, so engines that go on are copied.
        batches = itertools.chain(
            copy.deepcopy(record.running), self._begun(equation, block, starts)
        )
        while not is_lost() and (batch := next(batches, None)):
            lead = batch.segments[0]
            frames = np.arange(max(lead.start + 1, block.first), min(lead.end, last) + 1)
            if len(frames):
                drive = self._drive(equation, block, batch.segments, frames[0] - 1, frames[-1])
                solved = batch.engine.advance(self.plan.times[frames], drive)
                with np.errstate(over="ignore", invalid="ignore"):
                    self._score(sums, equation, block, batch, frames, solved)
            for outcome, present in zip(batch.engine.outcomes, batch.present, strict=True):
                if present and outcome.status != "ok":
                    notes.setdefault(outcome.status, outcome.note)
            effort |= batch.engine.effort
            running += [batch] if lead.end > last else []
        parts = (*record.sums, sums) if self.kept[0] else (sum(record.sums, sums),)
        return Record(parts, notes, running=tuple(running), effort=effort)

    def _begun(self, equation: Equation, block: Block, starts: dict) -> Iterator[_Batch]:
        plan, last = self.plan, block.first + len(block.times) - 1
        alike: dict[object, list[Segment]] = {}
        shiftable = not _reads_the_clock(equation, plan)
        for segment in self.segments:
            if block.first <= segment.start <= last:
                steps = np.diff(plan.times[segment.start : segment.end + 1])
                pattern = np.rint(steps / (plan.times[1] - plan.times[0]) * 1e9).tobytes()
                # Blow-ups are slow to confirm together, and the first settles the row.
                scout = segment is self.segments[0] and _may_blow_up(equation)
                together = shiftable and segment.end <= last and not scout
                key = (pattern, *self._margins(equation, block, segment)) if together else segment
                alike.setdefault(key, []).append(segment)
        for segments in map(tuple, alike.values()):
            state = _needs_of_start(equation, plan)
            if (state, segments) not in starts:
                starts[state, segments] = self._start(equation, block, segments)
            start, present = starts[state, segments]
            lead = segments[0]
            # Where a member's segments share a row, one unresolved segment settles it.
            pooled = not any(self.kept) and np.all(block.scored) and present.all()
            members = np.arange(len(present)) % (len(present) // len(segments))
            span = float(plan.times[lead.start]), float(plan.times[lead.end])
            drive = self._drive(equation, block, segments, lead.start, min(lead.end, last))
            ivp = dataclasses.replace(
                plan.ivp(equation, start, span, drive), teams=members if pooled else None
            )
            subject = self.subjects[equation]
            engine = solve(ivp, subject.solver, companion=True, stopwatch=subject.stopwatch)
            yield _Batch(segments, engine, present)

    def _start(
        self, equation: Equation, block: Block, segments: Sequence[Segment]
    ) -> tuple[Start, np.ndarray]:
        """The segments' starts, stacked, and which of them the data has a frame for."""
        parts, present, grid = [], [], block.grid
        for segment in segments:
            at = segment.start - block.first + block.own.start
            window = block.window.frames(slice(max(at - HALO, 0), at + HALO + 1))
            at = min(at, HALO)
            seen = [np.isfinite(window.values[name][:, at]) for name in equation.variables]
            has = np.all([flags.any(axis=grid.array_axes) for flags in seen], axis=0)
            flags = has.reshape(-1, *[1] * (1 + len(grid.axes)))
            window = Window(
                window.times, {k: np.where(flags, v, 0) for k, v in window.values.items()}
            )
            seed = self.plan.seed + 1000 * segment.start
            parts.append(
                start_from_data(
                    window,
                    at,
                    equation,
                    grid,
                    self.plan.noise,
                    seed=seed,
                    boundary=self.plan.boundary,
                    textures=self.plan.textures,
                )
            )
            present.append(has)
        values = _stacked([part.values for part in parts])
        perturbed = _stacked([part.perturbed or part.values for part in parts])
        exact = all(part.perturbed is None for part in parts)
        return Start(values, None if exact else perturbed, ""), np.concatenate(present)

    def _margins(self, equation: Equation, block: Block, segment: Segment) -> tuple[int, ...]:
        """How many frames of driving data lie before and after a segment."""
        if not is_driven(equation, self.plan.boundary):
            return ()
        return min(segment.start, HALO), min(len(self.plan.times) - 1 - segment.end, HALO)

    def _drive(
        self, equation: Equation, block: Block, segments: Sequence[Segment], first: int, last: int
    ) -> Window | None:
        """The data around frames `first` to `last` of the leading segment, and of each in step."""
        if not is_driven(equation, self.plan.boundary):
            return None
        origin = block.first - block.own.start
        low = max(first - HALO - origin, 0)
        high = min(last + HALO + 1 - origin, len(block.window.times))
        shifts = [segment.start - segments[0].start for segment in segments]
        windows = [block.window.frames(slice(low + shift, high + shift)) for shift in shifts]
        return Window(windows[0].times, _stacked([window.values for window in windows]))

    def _score(
        self,
        sums: np.ndarray,
        equation: Equation,
        block: Block,
        batch: _Batch,
        frames: np.ndarray,
        solved: Frames,
    ) -> None:
        members, rank = sums.shape[2], len(block.grid.axes)
        scored = np.broadcast_to(block.scored, own_shape(block))
        statuses = np.array([outcome.status for outcome in batch.engine.outcomes])[:, None]
        late = self.plan.times[frames] >= np.array([[o.time] for o in batch.engine.outcomes])
        for number, segment in enumerate(batch.segments):
            rows = slice(number * members, (number + 1) * members)
            numbers = frames + segment.start - batch.segments[0].start
            own = slice(numbers[0] - block.first, numbers[-1] + 1 - block.first)
            wanted = batch.present[rows, None] & (numbers >= segment.scored)
            for index, name in enumerate(equation.variables):
                data = block.window.values[name][:, block.own][:, own]
                valid = scored[:, own] & np.isfinite(data) & _over_space(wanted, rank)
                run = solved.values[name][rows]
                other = run if solved.companion is None else solved.companion[name][rows]
                lost = ~np.isfinite(run).all(axis=block.grid.array_axes)
                unresolved = (late[rows] | lost) & (statuses[rows] == "unresolved")
                diverged = (lost | late[rows]) & ~unresolved
                parts = [abs(part) ** 2 for part in (data, run - data, other - data, other - run)]
                parts = [valid, *parts, _over_space(unresolved, rank), _over_space(diverged, rank)]
                for total, part in zip(sums[index], parts, strict=True):
                    cells = by_cell(np.where(valid, part, 0), self.kept, 0).sum(axis=-1)
                    total[:, own if self.kept[0] else slice(None)] += cells


def _needs_of_start(equation: Equation, plan: Plan) -> tuple:
    """Equations that agree in this share their starts. Walls ask more of higher orders."""
    jets = {jet for law in equation.laws for jet in law.rhs.jets if jet.space_order > 2}
    sizes = tuple((law.variable, state_size(law)) for law in equation.laws)
    return sizes, frozenset(jets if plan.boundary.conditions else ())


def _may_blow_up(equation: Equation) -> bool:
    """Whether some law's highest plain power of the fields could drive them to infinity."""
    for law in equation.laws:
        plain = [(t.degree or 0, c) for t, c in law.rhs.terms if not any(j.orders for j in t.jets)]
        degree, coefficient = max(plain, key=lambda pair: pair[0], default=(0, 0))
        if degree > 1 and (degree % 2 == 0 or coefficient.real > 0):
            return True
    return False


def _reads_the_clock(equation: Equation, plan: Plan) -> bool:
    """Whether a run depends on when it starts, other than through the data that drives it."""
    factors = (factor for law in equation.laws for factor in law.rhs.walk())
    walls = (wall for pair in plan.boundary.conditions.values() for wall in pair)
    return Coordinate("t") in factors or any(map(_is_text, walls))


def _is_text(wall: object) -> bool:
    return isinstance(getattr(wall, "value", 0), str) or bool(getattr(wall, "extra", None))


def _over_space(flags: np.ndarray, rank: int) -> np.ndarray:
    return flags.reshape(*flags.shape, *[1] * rank)


def _stacked(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
