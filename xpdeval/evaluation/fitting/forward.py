"""The forward model: a model's runs beside one record, for several vectors of constants at once.

Finite differences of separate adaptive runs are as noisy as the solver's tolerance. So nearby
vectors are members of one batch, which share their steps (internal numerical differentiation):
the law solved is f₀ + Σ aⱼ (fⱼ - f₀), where aⱼ is a given field that is 1 in member j alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from xpdeval.equation import Equation, EquationError, Jet, Sum, Term
from xpdeval.equation.leaves import has_memory
from xpdeval.evaluation.fitting.model import Model
from xpdeval.evaluation.fitting.records import Measured, Recording, channels
from xpdeval.evaluation.fitting.unknowns import Unknowns
from xpdeval.numerics.conditions import Boundary, Condition, FromData
from xpdeval.numerics.derivatives import Derivatives
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.initial.formula import formula_values
from xpdeval.numerics.initial.from_data import Start
from xpdeval.numerics.initial.perturbation import nudged
from xpdeval.numerics.noise.denoising import DRAWS
from xpdeval.numerics.noise.model import NoiseModel, Stream
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.system import rate_name
from xpdeval.numerics.window import Window
from xpdeval.simulation.boundary import resolve_boundary, with_region
from xpdeval.solvers.ivp import IVP, is_driven, reads_the_clock
from xpdeval.solvers.outcome import StopReason
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import solve
from xpdeval.study.known_start import field_of
from xpdeval.study.statistics import HALO

#: In place of a draw of the noise: a start moved by 1% of its spread, however clean the data.
NUDGE = -1
_MOST_REFINED = 8.0


class FailedRun(Exception):
    """These constants give no solution. To the optimiser that is a bad point."""


@dataclass(frozen=True, eq=False)
class Trial:
    """A vector of constants, and which draw of the noise moves the start and the forcing."""

    vector: np.ndarray
    draw: int | None = None


@dataclass(frozen=True, eq=False)
class _Variant:
    """A trial, for members that share their constants."""

    equation: Equation
    values: Mapping[str, Any]
    #: What the instrument records, for each set of points that share their constants.
    signals: Sequence[tuple[np.ndarray, Mapping[str, Sum]]]
    draw: int | None


@dataclass(eq=False)
class Forward:
    """Runs begin afresh from the data every `period` frames; with 0, only at the first."""

    model: Model
    unknowns: Unknowns
    record: Recording
    signals: tuple[str, ...]
    period: int = 0
    #: The noise to draw, by field, where it is not that of the record.
    noise: Mapping[str, NoiseModel] = field(default_factory=dict)
    #: The fitted run, if rates such as u_t at the start are estimated from the frames.
    rehearsal: Window | None = None
    #: The most evaluations that a run took in the last call.
    evaluations: int = 0
    _starts: dict[Hashable, Start] = field(default_factory=dict, init=False)

    @cached_property
    def restarts(self) -> np.ndarray:
        values = [self.record.window.values[name] for name in self.signals]
        frames = np.arange(0, self.record.shape[1] - 1, self.period or self.record.shape[1])
        axes = self.record.data.grid.array_axes
        present = np.all([np.isfinite(v[:, frames]).any(axes) for v in values], axis=(0, 1))
        return frames[present | (frames == 0)]

    @cached_property
    def measured(self) -> Measured:
        return self.record.measured(self.signals, self.restarts)

    @cached_property
    def groups(self) -> list[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """Members that share their constants, and each constant's entry by point."""
        entries, alike = self.unknowns.entries(self.record), defaultdict(list)
        own = [
            {n: at[m % len(at)] for n, at in entries.items()} for m in range(self.record.shape[0])
        ]
        for member, found in enumerate(own):
            alike[tuple(at.tobytes() for at in found.values())].append(member)
        return [(np.array(members), own[members[0]]) for members in alike.values()]

    def values(self, vector: np.ndarray, entries: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Numbers, and arrays over space for the constants that differ by sensor."""
        own = {n: vector[at] if at.size > 1 else vector[at].item() for n, at in entries.items()}
        return {**self.unknowns.constraints.fixed, **own}

    def predicted(self, trials: Sequence[Trial], solver: Solver) -> np.ndarray:
        """(trial, value), for the `measured` values."""
        found = self.measured.sampled(self.solution(trials, solver, self.record.times))
        if not np.isfinite(found).all():
            raise FailedRun("the prediction is not finite")
        return found

    def solution(self, trials: Sequence[Trial], solver: Solver, times: np.ndarray) -> np.ndarray:
        """(trial, channel, member, time, *space). The trials are close, and have the same walls."""
        data, self.evaluations = self.record.data, 0
        count = len(self.signals) * (1 + data.is_complex)
        found = np.empty((len(trials), count, self.record.shape[0], len(times), *data.grid.shape))
        for members, entries in self.groups:
            used = np.array([entry for at in entries.values() for entry in at.flat], int)
            keys = [(trial.vector[used].tobytes(), trial.draw) for trial in trials]
            distinct = dict(zip(keys, trials, strict=True))
            with np.errstate(all="ignore"):
                try:
                    variants = [self._variant(trial, entries) for trial in distinct.values()]
                    solved = self._solved(variants, members, solver, times)
                except EquationError as error:  # As when a constant that divides is 0.
                    raise FailedRun(str(error).splitlines()[0]) from None
            found[:, :, members] = solved[[list(distinct).index(key) for key in keys]]
        return found

    def rehearsed(self, vector: np.ndarray, solver: Solver) -> Forward:
        """With draws of a starting rate that are estimated anew from this run plus noise.

        That parametric bootstrap holds the error of truncation, which is often the larger part.
        """
        data, window = self.record.data, self.record.window
        laws = self.model.equation(self.values(vector, self.groups[0][1])).laws
        rates = {rate_name(law.variable) for law in laws if law.time_order > 1}
        unknown = rates - {*data.start, *window.values}
        if not unknown or self.model.surroundings.observe or len(self.restarts) > 1:
            return self
        run = self.solution([Trial(vector)], solver, window.times)[0]
        run = run[::2] + 1j * run[1::2] if data.is_complex else run
        values = {**window.values, **dict(zip(self.signals, run, strict=True))}
        return replace(self, rehearsal=Window(window.times, values))

    def _variant(self, trial: Trial, entries: Mapping[str, np.ndarray]) -> _Variant:
        values, shape = self.values(trial.vector, entries), self.record.data.grid.shape
        own, signals = self.model.at("observe", values), []
        if self.model.surroundings.observe:
            table = np.stack([np.broadcast_to(v, shape).ravel() for v in (*own.values(), 0.0)], 1)
            rows, which = np.unique(table, axis=0, return_inverse=True)
            for at, row in enumerate(rows):
                sums = self.model.surroundings.signals(dict(zip(own, row, strict=False)))
                signals.append((which.reshape(shape) == at, sums))
        return _Variant(self.model.equation(values), values, signals, trial.draw)

    def _solved(
        self, variants: Sequence[_Variant], members: np.ndarray, solver: Solver, times: np.ndarray
    ) -> np.ndarray:
        data, first = self.record.data, variants[0]
        boundary = self._boundary(first.values)
        equation, switches = _blended([variant.equation for variant in variants])
        shape = (len(variants), len(members), len(times), *data.grid.shape)
        fields = {
            n: np.empty(shape, complex if data.is_complex else float) for n in equation.variables
        }
        for frames, wanted in self._segments(times, first.equation, boundary):
            pieces = [(variant, frame) for variant in variants for frame in frames]
            starts = [self._start(*piece, members, boundary) for piece in pieces]
            start = {name: np.concatenate([s[name] for s in starts]) for name in starts[0]}
            t0, clock = float(self.record.window.times[frames[0]]), times[wanted[0]]
            span = t0, max(float(clock[-1]), np.nextafter(t0, np.inf))
            forcing = None
            if is_driven(first.equation, boundary):
                windows = [self._forcing(*piece, members) for piece in pieces]
                joined = {
                    n: np.concatenate([w.values[n] for w in windows]) for n in windows[0].values
                }
                forcing = Window(windows[0].times, joined)
            if switches:
                forcing = forcing or Window(np.array(span), {})
                whole = (len(pieces) * len(members), len(forcing.times), *data.grid.shape)
                for name, on in switches.items():
                    column = np.repeat(on, whole[0] // len(on)).reshape(-1, *[1] * (len(whole) - 1))
                    forcing = Window(
                        forcing.times, {**forcing.values, name: column + np.zeros(whole)}
                    )
            walls = _unsmoothed(boundary, first.equation, data.grid)
            ivp = IVP(equation, data.grid, walls, start, span, forcing, seed=data.options.seed)
            solved = self._advanced(ivp, solver, clock)
            for name, whole_run in fields.items():
                parts = solved[name].reshape(
                    len(variants), len(frames), len(members), -1, *shape[3:]
                )
                for at, own in enumerate(wanted):
                    whole_run[:, :, own] = parts[:, at] if data.is_complex else parts[:, at].real
        recorded = [
            self._recorded(variant, Window(times, {n: v[at] for n, v in fields.items()}))
            for at, variant in enumerate(variants)
        ]
        return np.stack(recorded)

    def _advanced(self, ivp: IVP, solver: Solver, times: np.ndarray) -> Mapping[str, np.ndarray]:
        run = solve(ivp, solver)
        solved = run.advance(times, ivp.forcing).values
        self.evaluations = max(self.evaluations, run.evaluations)
        bad = [o for o in run.outcomes if o.status != "ok" and o.reason != StopReason.START]
        most = min(self.record.data.solver.max_refine or np.inf, _MOST_REFINED)
        # Our own economy of points must not make a point bad.
        if bad and bad[0].reason == StopReason.RESOLUTION and (solver.max_refine or most) < most:
            return self._advanced(ivp, replace(solver, max_refine=most), times)
        if bad:
            raise FailedRun(bad[0].note)
        return solved

    def _boundary(self, values: Mapping[str, Any]) -> Boundary:
        data = self.record.data
        if not self.model.places["bc"]:
            return data.boundary
        bc = self.model.surroundings.walls(self.model.at("bc", values))
        boundary = resolve_boundary(bc, data.field.space, data.field.variables, data.probe)
        return with_region(boundary, data.probe) if data.boundary.region else boundary

    def _segments(
        self, times: np.ndarray, equation: Equation, boundary: Boundary
    ) -> Iterator[tuple[list[int], list[np.ndarray]]]:
        """The first frames of segments that can share a clock, and which times each gives."""
        own, alike = self.record.window.times, defaultdict(list)
        segment = own[self.restarts[1:]].searchsorted(times, "right")
        timed = reads_the_clock(equation, boundary)
        for at in np.unique(segment):
            frame, wanted = self.restarts[at], np.flatnonzero(segment == at)
            lags = np.r_[times[wanted], own[self._driving(frame)]] - own[frame]
            kind = at if timed else np.rint(lags / (own[1] - own[0]) * 1e6).tobytes()
            alike[kind].append((frame, wanted))
        for group in alike.values():
            yield [frame for frame, _ in group], [wanted for _, wanted in group]

    def _driving(self, frame: int) -> slice:
        later = self.restarts[self.restarts > frame]
        return slice(frame, later[0] + 1 if len(later) else None)

    def _start(
        self, variant: _Variant, frame: int, members: np.ndarray, boundary: Boundary
    ) -> dict[str, np.ndarray]:
        data, draw = self.record.data, variant.draw
        state = dict(self._estimated(variant.equation, frame, members, boundary, None).values)
        if draw is not None and draw != NUDGE:
            drawn = self._estimated(variant.equation, frame, members, boundary, draw)
            for name, moved in (drawn.perturbed or {}).items():
                state[name] = state[name] - drawn.values[name] + moved
                # A density stays one.
                if not np.iscomplexobj(moved) and self.noise and not (moved < 0).any():
                    state[name] = np.maximum(state[name], 0.0)
        for name in state:
            if frame or name not in data.start:
                state[name] = self._as_field(variant, name, state[name])
            elif text := self.model.surroundings.starts.get(name):
                own = self.model.at("start", variant.values)
                known = formula_values(text, data.grid, self.record.window.times[0], own)
                if not np.isfinite(known).all():
                    raise FailedRun(f"the start of {name} is not finite")
                state[name] = np.broadcast_to(known, (len(members), *known.shape))
            if draw == NUDGE:
                pattern = np.roll(state[name].real, data.grid.shape[-1] // 3, -1)
                pattern = (pattern - pattern.mean()) / (pattern.std() or 1.0)
                state[name] = nudged(state[name], pattern, data.grid, 0.01)
        return state

    def _estimated(
        self, law: Equation, frame: int, members: np.ndarray, boundary: Boundary, draw: int | None
    ) -> Start:
        key, plan = (frame, members.tobytes(), draw, boundary), self.record.data.plan
        if key in self._starts:
            return self._starts[key]
        window = self.record.window.frames(slice(max(frame - HALO, 0), frame + 2 * HALO + 1))
        noise = plan.noise if draw is None else {**plan.noise, **self.noise}
        plan = replace(plan, boundary=boundary, known={} if frame else plan.known, noise=noise)
        rounds, number = divmod(draw or 0, DRAWS)
        seed = plan.seed + 1000 * int(frame) + 7919 * rounds
        setting = min(frame, HALO), law, plan, seed, number, members
        start = self.record.start(window.members(members), *setting)
        if self.rehearsal and draw is not None and start.perturbed:
            own = self.rehearsal.frames(slice(len(window.times))).members(members)
            again = self.record.start(self._noisy(own, draw, 0, members), *setting).values
            rates = {name: v for name, v in again.items() if name != field_of(name)}
            start = replace(start, perturbed={**start.perturbed, **rates})
        if not self.model.places["bc"]:
            self._starts[key] = start
        return start

    def _noisy(self, window: Window, draw: int, frame: int, members: np.ndarray) -> Window:
        """These members' frames, from this one on, with a further draw of noise."""
        data, values = self.record.data, dict(window.values)
        for number, (name, frames) in enumerate(window.values.items()):
            if model := self.noise.get(name, data.noise_models[name]):
                key = data.options.seed, Stream.FORCING, number, draw
                drawn = (
                    model.member(m).draw(own[None], key, frame, [m], signs=True)
                    for m, own in zip(members, frames, strict=True)
                )
                values[name] = frames + np.concatenate(list(drawn))
        return Window(window.times, values)

    def _forcing(self, variant: _Variant, frame: int, members: np.ndarray) -> Window:
        window = self.record.window.frames(self._driving(frame)).members(members)
        if variant.draw is not None and variant.draw != NUDGE:
            window = self._noisy(window, variant.draw, frame, members)
        values = {name: self._as_field(variant, name, v) for name, v in window.values.items()}
        window = Window(window.times, values)
        return window if len(self.restarts) > 1 else self.record.smoothed(window)

    def _as_field(self, variant: _Variant, name: str, values: np.ndarray) -> np.ndarray:
        """A field or its rate, from the signal that records it through a gain and an offset."""
        source = self.record.sources.get(field_of(name), "")
        if source not in self.model.surroundings.observe:
            return values
        gain, offset = np.zeros((2, *self.record.data.grid.shape))
        for points, sums in variant.signals:
            terms = sums[source].coefficients
            gain[points] = terms.get(Term.of(Jet(field_of(name))), 0.0)
            offset[points] = terms.get(Term(), 0.0) * (name == field_of(name))
        if not gain.all():
            raise FailedRun(f"the gain of {source} is 0")
        return (values - offset) / gain

    def _recorded(self, variant: _Variant, window: Window) -> np.ndarray:
        data, signals = self.record.data, dict(window.values)
        like, lookup = next(iter(signals.values())), Derivatives(data.grid, window)
        for name in self.model.surroundings.observe:
            signals[name] = np.zeros_like(like)
            for points, sums in variant.signals:
                signals[name] = np.where(points, evaluate_sum(sums[name], lookup), signals[name])
        return channels([signals[name] for name in self.signals], data.is_complex)


def _unsmoothed(boundary: Boundary, equation: Equation, grid: Grid) -> Boundary:
    """Driven walls that take the edge's values as they are, if those are all that they need.

    Smoothing along the axis has a bias that no number of frames averages out.
    """
    order = max((jet.space_order for law in equation.laws for jet in law.rhs.jets), default=0)
    if order > 2 or any(axis.cell_centred for axis in grid.axes):
        return boundary

    def raw(wall: Condition) -> Condition:
        return FromData() if isinstance(wall, FromData) else wall

    pairs = boundary.conditions.items()
    return replace(boundary, conditions={key: (raw(low), raw(high)) for key, (low, high) in pairs})


def _blended(equations: Sequence[Equation]) -> tuple[Equation, dict[str, np.ndarray]]:
    """One law for all, and for each of its new given fields the value under each equation."""
    base, switches = equations[0], {}
    laws = list(base.laws)
    sides = [tuple(law.rhs for law in equation.laws) for equation in equations]
    for at, other in enumerate(equations):
        if not at or sides[at] in sides[:at]:
            continue
        changes = [new.rhs - old.rhs for old, new in zip(base.laws, other.laws, strict=True)]
        if has_memory(laws):
            raise FailedRun("a law with memory cannot share a batch")
        name = f"switch{at}"
        switches[name] = np.array([each == sides[at] for each in sides], float)
        for index, change in enumerate(changes):
            laws[index] = replace(laws[index], rhs=laws[index].rhs + change * Sum.of(Jet(name)))
    return Equation.from_laws(laws) if switches else base, switches
