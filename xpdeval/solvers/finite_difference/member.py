"""One member's solution, refined in space until two orders of accuracy agree on it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.numerics.mesh import rms, spread
from xpdeval.solvers.finite_difference.drive import Drive
from xpdeval.solvers.finite_difference.fronts import stuck_field
from xpdeval.solvers.finite_difference.layout import Plan, Source
from xpdeval.solvers.finite_difference.march import March, Pace, Stopped, Work
from xpdeval.solvers.finite_difference.rates import Instant, Rates, State
from xpdeval.solvers.finite_difference.scheme import Scheme
from xpdeval.solvers.outcome import Outcome

Fields = Mapping[str, np.ndarray]

# The check is two orders less accurate than the solution, so it may be this many tolerances away.
_ALLOWED_GAP = 4.0
# Driven edges put kinks in a solution, so past the data's own mesh more points gain little.
_ALLOWED_GAP_PAST_THE_DATA = 1000.0
# A finer mesh may take over from where the gap was still below this many.
_HANDOVER_GAP = 0.25
_UNRESOLVED_GAP = 0.01
_UNRESOLVED_GAP_AT_FRONTS = 0.1  # There the check is crude on purpose.
_UNRESOLVED_ROUGHNESS = 1e-4
# Nothing is gained by solving more exactly than this share of what the data leaves uncertain.
_SHARE_OF_NOISE = 0.02
_SHARE_OF_ROUGHNESS = 0.01
# Driven edges are no more exact than the data's grid.
_SHARE_OF_ROUGHNESS_IF_DRIVEN = 0.5
_LOOSEST_AIM = _UNRESOLVED_GAP / 2
_LOOSEST_STEPS = 1e-4
_FEWEST_CHECKS = 8
_WORK_PER_FRAME = 100
_STEPS_UNDER_FORCING = 20


@dataclass(frozen=True)
class _Mark:
    """Where runs can begin: their states on a mesh (none at the start), and the gaps up to then."""

    plan: Plan
    states: list[State]
    gaps: tuple[float, ...] = ()


@dataclass(frozen=True)
class _Attempt:
    """How far the runs got on one mesh, in frames, and the `mark` that others can go on from."""

    mark: _Mark
    reached: int
    stopped: Stopped | None = None
    agreed: bool = False  # Whether the check stopped where the solution did.
    wanted: list[bool] | None = None  # The axes to refine, if it was cut short for that.
    doubt: Outcome | None = None
    gaps: tuple[float, ...] = ()


class Member:
    """Up to three runs: the solution, its check, and one that feels the data's uncertainty."""

    def __init__(
        self, scheme: Scheme, start: Fields, perturbed: Fields | None, companion: bool
    ) -> None:
        self.scheme, self.companion = scheme, companion
        self.starts = [start]
        if companion or not scheme.solver.fixed_resolution:
            self.starts.append(start)
        if companion and perturbed is not None:
            self.starts.append(perturbed)
        self.outcome, self.alive = Outcome(), True
        self.work = Work(scheme.solver.max_evaluations)
        self.mark: _Mark | None = None
        self.amplifies = False  # Whether errors were seen to grow on any mesh, as under chaos.
        self.settled = False  # Whether refining has been given up.
        self.tolerance = max(scheme.solver.rtol, self._data_error(start, perturbed))
        if not all(np.isfinite(values).all() for values in start.values()):
            self._stop(Outcome("unresolved", scheme.begin, "the start has missing values"))
        elif name := stuck_field(scheme.problem, start, scheme.grid.names):
            note = (
                f"{name} has a front at zero, where its diffusion vanishes, which is not followed"
            )
            self.outcome = Outcome.after(scheme.begin, "singular", note)

    def _data_error(self, start: Fields, perturbed: Fields | None) -> float:
        scheme, errors = self.scheme, [0.0]
        share = _SHARE_OF_ROUGHNESS_IF_DRIVEN if scheme.boundary.from_data else _SHARE_OF_ROUGHNESS
        for position in range(len(scheme.grid.axes)):
            errors.append(share * scheme.roughness(start, position))
        for name in scheme.problem.system.fields:
            pairs = [pair for key, pair in scheme.boundary.conditions.items() if key[0] == name]
            noise = [getattr(wall, "noise", 0.0) for pair in pairs for wall in pair]
            noise.append(0.0 if perturbed is None else rms(perturbed[name] - start[name]))
            errors.append(_SHARE_OF_NOISE * max(noise) / (spread(start[name]) or math.inf))
        return min(max(errors), _LOOSEST_AIM)

    def advance(self, times: np.ndarray, drive: Drive | None, outputs: list[Fields]) -> None:
        """Write the frames into `outputs`, the solution's and perhaps the companion's."""
        begun = int(np.searchsorted(times, self.scheme.begin, side="right"))
        for output, start in zip(outputs, (self.starts[0], self.starts[-1]), strict=False):
            for name, frames in output.items():
                frames[:begun], frames[begun:] = start[name], np.nan
        if not self.alive or begun == len(times):
            return
        times, outputs = times[begun:], [{n: v[begun:] for n, v in o.items()} for o in outputs]
        self.work.allowed += _WORK_PER_FRAME * len(times) * (1 + self.scheme.grid.size / 10_000)
        mark = self.mark or _Mark(self.scheme.first_plan(self.starts[0], Source(drive)), [])
        attempt = self._solve(mark, times, drive, outputs)
        self.mark = attempt.mark
        if attempt.doubt is not None and self.outcome.status == "ok":
            self.outcome = attempt.doubt
        if attempt.stopped is not None:
            for frames in (frames for output in outputs for frames in output.values()):
                frames[attempt.reached :] = np.nan
            # What a mesh does after it has lost the solution, as at a shock, is not the equation's.
            lost = self.outcome.status == "unresolved" and not self.scheme.solver.fixed_resolution
            self._stop(self.outcome if lost and not attempt.agreed else _outcome(attempt.stopped))

    def _stop(self, outcome: Outcome) -> None:
        if self.outcome.status == "ok" or outcome.status == "diverged":
            self.outcome = outcome
        self.alive = False

    def _solve(
        self, mark: _Mark, times: np.ndarray, drive: Drive | None, outputs: list[Fields]
    ) -> _Attempt:
        """Try ever finer meshes, and go back to a coarser one if a finer one fails."""
        tries, allowed, before = [(mark.plan, mark)], self.work.allowed, _Attempt(mark, 0)
        while True:
            plan, refined = tries[-1][0], len(tries) > 1
            if refined:
                self.work.allowed = self.work.spent + (allowed - self.work.spent) / 4
            attempt = self._attempt(*tries[-1], times, drive, outputs, refined=refined)
            self.work.allowed = allowed
            if not self.amplifies and _no_better(attempt.gaps, before.gaps):
                self.amplifies = True
                tries.pop()
                continue
            stopped, wanted, before = attempt.stopped, attempt.wanted, attempt
            if stopped and stopped.cause != "budget" and not attempt.agreed and not refined:
                wanted = [True] * len(plan.cells)  # It may be the mesh that blew up.
            if wanted and not self.settled and (cells := self._finer(plan, wanted)):
                tries.append((replace(plan, cells=cells), attempt.mark))
                continue
            if stopped is None or attempt.agreed or not refined:
                return attempt
            self.settled = True
            if stopped.cause == "budget":
                return self._attempt(*tries[-2], times, drive, outputs)
            # The frames that the fine mesh reached stay. The coarsest is cheap, and may go further.
            rest: list[Fields] = [
                {name: v[attempt.reached :] for name, v in o.items()} for o in outputs
            ]
            coarse = self._attempt(mark.plan, tries[1][1], times[attempt.reached :], drive, rest)
            note = f"on a finer mesh the solution breaks down at t = {stopped.time:.4g}"
            doubt = attempt.doubt or Outcome("unresolved", stopped.time, note)
            return replace(coarse, reached=attempt.reached + coarse.reached, doubt=doubt)

    def _marches(self, plan: Plan, mark: _Mark, end: float, drive: Drive | None) -> list[March]:
        scheme, marches, uncertain = self.scheme, [], False
        for run in range(3):
            source = Source(drive, cruder=run == 2)
            if run == len(self.starts):
                if not (run == 2 and self.companion and uncertain):
                    break
                self.starts.append(self.starts[0])
            rates = scheme.rates(plan, check=run > 0)
            if mark.states:
                state = mark.states[min(run, len(mark.states) - 1)]
                state = scheme.rates(mark.plan, check=run > 0).carried(state, rates)
            else:
                state = rates.start(self.starts[run], scheme.begin, source)
            if run == 0 and drive is not None:
                Instant(rates, state.t, state.y, state.baselines, source).derivative()
                doubt = drive.doubt()  # Of the series that the line above asked for.
                eased = min(_SHARE_OF_NOISE * doubt, _LOOSEST_AIM)
                self.tolerance = max(self.tolerance, eased)
                # Noisy edges send in waves of every length, which an undamped law keeps.
                inertial = any(order for _, order in scheme.problem.origins.values())
                self.settled |= drive.noisy and scheme.problem.wavelike and inertial
                uncertain = drive.noisy or doubt > self.tolerance
            marches.append(
                March(rates, state, end, self._pace(run, rates, drive), source, self.work)
            )
        return marches

    def _pace(self, run: int, rates: Rates, drive: Drive | None) -> Pace:
        scheme, solver = self.scheme, self.scheme.solver
        tolerance = max(solver.rtol, min(self.tolerance, _LOOSEST_STEPS)) * (2.0 if run else 0.5)
        if solver.dt is not None:
            return Pace(scheme.begin, scheme.horizon, tolerance, solver.dt / (1 + bool(run)), True)
        # A step must not leap over something that happens to the forcing or the walls.
        longest = math.inf
        slots = (slot for each in rates.layout.slots.values() for slot in each)
        if "t" in scheme.problem.coordinates or any(s.values and not s.steady for s in slots):
            longest = (scheme.horizon - scheme.begin) / _STEPS_UNDER_FORCING
        if drive is not None and len(drive.times) > 1:
            longest = min(longest, 3 * float(np.diff(drive.times).mean()))
        return Pace(scheme.begin, scheme.horizon, tolerance, longest)

    def _attempt(
        self,
        plan: Plan,
        mark: _Mark,
        times: np.ndarray,
        drive: Drive | None,
        outputs: list[Fields],
        refined: bool = False,
    ) -> _Attempt:
        marches = self._marches(plan, mark, float(times[-1]), drive)
        first, sound = marches[0].state, mark
        doubt, gaps = None, list(mark.gaps)
        for t in self._checkpoints(first.t, times[times > first.t] if mark.gaps else times):
            index = int(np.searchsorted(times, t))
            frames: list[Fields] = []
            try:
                for march in marches:
                    frames.append(_frame(march, t))
            except Stopped as stopped:
                agreed = not frames and len(marches) > 1 and self._agrees(marches[1], t, stopped)
                if frames and stopped.cause == "blow-up":
                    stopped = Stopped("stall", stopped.time)
                return _Attempt(mark, index, stopped, agreed, doubt=doubt)
            for output, frame in zip(outputs, (frames[0], frames[-1]), strict=False):
                for name, values in output.items():
                    values[index : np.searchsorted(times, t, side="right")] = frame[name]
            gap, felt = (_gap(frames[run : run + 2], marches[0]) for run in (0, 1))
            gaps.append(gap)
            if gap <= _HANDOVER_GAP * self.tolerance:
                sound = _Mark(plan, [march.state for march in marches], tuple(gaps))
            # A finer mesh is of no use while the data's own uncertainty moves the run more.
            if gap <= max(self._allowed_gap(plan), min(felt, _LOOSEST_AIM)):
                continue
            rough = marches[0].roughness(t, marches[0].state.y)
            if (
                not self.settled
                and doubt is None
                and (wanted := self._wanted(marches[0], first, rough))
            ):
                if sound is not mark:
                    last = sound.states[0]
                    smooth = marches[0].roughness(last.t, last.y).max() <= self.tolerance
                    mark = sound if smooth else mark
                return _Attempt(mark, index, wanted=wanted, gaps=tuple(gaps))
            if rough.max() > 1e-3 * gap:
                # Steps far more exact than the mesh would be wasted on its ripples.
                loose = min(_LOOSEST_STEPS * 10, 0.01 * gap, rough.max())
                for march in marches:
                    march.loosen(loose)
            widest = _UNRESOLVED_GAP_AT_FRONTS if plan.fronts else _UNRESOLVED_GAP
            if gap > widest and rough.max() > _UNRESOLVED_ROUGHNESS and doubt is None:
                nodes = "×".join(map(str, marches[0].rates.layout.mesh.shape))
                note = f"{nodes} points do not resolve the solution from t = {t:.4g}"
                doubt = Outcome("unresolved", float(t), note)
                if refined and self.scheme.problem.steepens and not marches[0].has_grown:
                    return _Attempt(mark, index, Stopped("shock", t), doubt=doubt)
        return _Attempt(_Mark(plan, [march.state for march in marches]), len(times), doubt=doubt)

    def _allowed_gap(self, plan: Plan) -> float:
        scheme, usual = self.scheme, _ALLOWED_GAP * self.tolerance
        finer = any(cells > size for cells, size in zip(plan.cells, scheme.grid.shape, strict=True))
        if not (finer and scheme.boundary.from_data):
            return usual
        eased = min(_ALLOWED_GAP_PAST_THE_DATA * scheme.solver.rtol, _LOOSEST_AIM)
        return max(usual, eased)

    def _checkpoints(self, begin: float, times: np.ndarray) -> np.ndarray:
        """The times, and more where they are far apart, so that a poor mesh is found out early."""
        scheme = self.scheme
        step = (scheme.horizon - scheme.begin) / _FEWEST_CHECKS
        if (
            scheme.solver.fixed_resolution
            or scheme.solver.dt
            or np.diff([begin, *times]).max() < 2 * step
        ):
            return np.unique(times)
        more = np.linspace(scheme.begin, scheme.horizon, _FEWEST_CHECKS + 1)[1:-1]
        return np.union1d(times, more[(more > begin) & (more < times[-1])])

    def _wanted(self, march: March, first: State, rough: np.ndarray) -> list[bool] | None:
        """The axes to refine, if any can be. A gap between smooth runs is old error growing."""
        if not self.amplifies:
            rough = np.maximum(rough, march.roughness(first.t, first.y))
        least = self.tolerance * (1.0 if self.amplifies else 0.003)
        wanted = list(rough > max(least, 0.02 * rough.max()))
        return wanted if self._finer(march.rates.layout.plan, wanted) else None

    def _finer(self, plan: Plan, wanted: list[bool]) -> tuple[int, ...] | None:
        return self.scheme.finer(plan, wanted, self.tolerance > self.scheme.solver.rtol)

    def _agrees(self, check: March, t: float, stopped: Stopped) -> bool:
        margin = 0.01 * (stopped.time - self.scheme.begin)
        if stopped.cause == "budget":
            return False
        also = check.foreseen(min(check.end, max(t, stopped.time + margin)))
        return bool(
            also and also.cause == stopped.cause and abs(also.time - stopped.time) <= margin
        )


def _no_better(finer: tuple[float, ...], coarser: tuple[float, ...]) -> bool:
    """Whether a gap that opened gradually did so on the finer mesh too."""
    if not finer or len(coarser) < 4 or coarser[-1] > 3 * coarser[-2]:
        return False
    return len(finer) < len(coarser) or finer[len(coarser) - 1] > 0.5 * coarser[-1]


def _frame(march: March, t: float) -> Fields:
    instant, layout = march.instant(t, march.to(t).y), march.rates.layout
    return {field: layout.to_data(field, instant.slots(field)) for field in layout.lines}


def _gap(frames: list[Fields], march: March) -> float:
    """How far apart two runs are, if there are two, relative to the solution's size."""
    if len(frames) < 2:
        return 0.0
    return max(rms(v - frames[1][name]) / march.size(name, v) for name, v in frames[0].items())


def _outcome(stopped: Stopped) -> Outcome:
    when = f"t = {stopped.time:.4g}"
    if stopped.cause == "blow-up":
        return Outcome("diverged", stopped.time, f"blows up at {when}")
    if stopped.cause == "shock":
        return Outcome("unresolved", stopped.time, f"a shock has formed by {when}")
    if stopped.cause == "budget":
        note = f"the work budget ran out at {when}; raise Solver(max_evaluations=...)"
        return Outcome("unresolved", stopped.time, note)
    return Outcome("unresolved", stopped.time, f"the solution cannot be continued past {when}")
