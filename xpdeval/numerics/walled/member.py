"""One member's solution, refined in space until two orders of accuracy agree on it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from xpdeval.numerics.engine import Outcome
from xpdeval.numerics.walled.drive import Drive
from xpdeval.numerics.walled.layout import Plan, Source
from xpdeval.numerics.walled.march import March, Pace, Stopped, Work
from xpdeval.numerics.walled.mesh import rms, spread
from xpdeval.numerics.walled.rates import Instant, State
from xpdeval.numerics.walled.scheme import CHECK_ACCURACY, Scheme

Fields = Mapping[str, np.ndarray]

# The check is two orders less accurate than the solution, so it may be this many tolerances away.
_ALLOWED_GAP = 4.0
_UNRESOLVED_GAP = 0.01
_UNRESOLVED_ROUGHNESS = 1e-4
# Nothing is gained by solving more exactly than this share of what the data leaves uncertain.
_SHARE_OF_NOISE = 0.02
_SHARE_OF_ROUGHNESS = 0.01
_LOOSEST_AIM = _UNRESOLVED_GAP / 2
_LOOSEST_STEPS = 1e-4
_FEWEST_CHECKS = 8
_WORK_PER_FRAME = 100
_STEPS_UNDER_FORCING = 20


@dataclass(frozen=True)
class _Attempt:
    """How far the runs got on one mesh. `wanted` names the axes to refine, if it was cut short."""

    states: list[State]
    reached: int
    stopped: Stopped | None = None
    agreed: bool = False  # Whether the check stopped where the solution did.
    wanted: list[bool] | None = None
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
        self.plan: Plan | None = None
        self.states: list[State] = []
        self.amplifies = False  # Whether errors were seen to grow on any mesh, as under chaos.
        self.settled = False  # Whether refining has been given up.
        self.tolerance = max(scheme.solver.rtol, self._data_error(start, perturbed))
        if not all(np.isfinite(values).all() for values in start.values()):
            self._stop(Outcome("unresolved", scheme.begin, "the start has missing values"))

    def _data_error(self, start: Fields, perturbed: Fields | None) -> float:
        scheme, errors = self.scheme, [0.0]
        for position in range(len(scheme.grid.axes)):
            errors.append(_SHARE_OF_ROUGHNESS * scheme.roughness(start, position))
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
        self.plan = self.plan or self.scheme.first_plan(self.starts[0], Source(drive))
        plan, attempt = self._solve(self.plan, times, drive, outputs)
        self.plan, self.states = plan, attempt.states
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
        self, plan: Plan, times: np.ndarray, drive: Drive | None, outputs: list[Fields]
    ) -> tuple[Plan, _Attempt]:
        """Try ever finer meshes, and go back to a coarser one if a finer one fails."""
        plans, allowed, before = [plan], self.work.allowed, _Attempt([], 0)
        while True:
            if len(plans) > 1:
                self.work.allowed = self.work.spent + (allowed - self.work.spent) / 4
            attempt = self._attempt(plans[-1], times, drive, outputs)
            self.work.allowed = allowed
            if not self.amplifies and _no_better(attempt.gaps, before.gaps):
                self.amplifies = True
                plans.pop()
                continue
            stopped, wanted, before = attempt.stopped, attempt.wanted, attempt
            if stopped and stopped.cause != "budget" and not attempt.agreed and len(plans) == 1:
                wanted = [True] * len(plan.cells)  # It may be the mesh that blew up.
            if wanted and not self.settled and (cells := self.scheme.finer(plans[-1], wanted)):
                plans.append(replace(plans[-1], cells=cells))
                continue
            if stopped is None or attempt.agreed or len(plans) == 1:
                return plans[-1], attempt
            self.settled = True
            plan = plans[-2 if stopped.cause == "budget" else 0]
            attempt = self._attempt(plan, times, drive, outputs)
            if stopped.cause != "budget" and attempt.doubt is None:
                note = f"on a finer mesh the solution breaks down at t = {stopped.time:.4g}"
                attempt = replace(attempt, doubt=Outcome("unresolved", stopped.time, note))
            return plan, attempt

    def _marches(self, plan: Plan, end: float, drive: Drive | None) -> list[March]:
        scheme, marches, uncertain = self.scheme, [], False
        assert self.plan is not None
        for run in range(3):
            accuracy = CHECK_ACCURACY if run else plan.accuracy
            source = Source(drive, cruder=run == 2)
            if run == len(self.starts):
                if not (run == 2 and self.companion and uncertain):
                    break
                self.starts.append(self.starts[0])
                self.states += self.states[-1:]
            rates = scheme.rates(replace(plan, accuracy=accuracy))
            if self.states:
                before = scheme.rates(replace(self.plan, accuracy=accuracy))
                state = before.carried(self.states[run], rates)
            else:
                state = rates.start(self.starts[run], scheme.begin, source)
            if run == 0 and drive is not None:
                Instant(rates, state.t, state.y, state.baselines, source).derivative()
                doubt = drive.doubt()  # Of the series that the line above asked for.
                eased = min(_SHARE_OF_NOISE * doubt, _LOOSEST_AIM)
                self.tolerance = max(self.tolerance, eased)
                uncertain = drive.noisy or doubt > self.tolerance
            marches.append(March(rates, state, end, self._pace(run, drive), source, self.work))
        return marches

    def _pace(self, run: int, drive: Drive | None) -> Pace:
        scheme, solver = self.scheme, self.scheme.solver
        tolerance = max(solver.rtol, min(self.tolerance, _LOOSEST_STEPS)) * (2.0 if run else 0.5)
        if solver.dt is not None:
            return Pace(scheme.begin, scheme.horizon, tolerance, solver.dt / (1 + bool(run)), True)
        # A step must not leap over something that happens to the forcing or the walls.
        longest = math.inf
        walls = (wall for pair in scheme.boundary.conditions.values() for wall in pair)
        if "t" in scheme.problem.coordinates or any(
            "t" in str(getattr(w, "value", "")) for w in walls
        ):
            longest = (scheme.horizon - scheme.begin) / _STEPS_UNDER_FORCING
        if drive is not None and len(drive.times) > 1:
            longest = min(longest, 3 * float(np.diff(drive.times).mean()))
        return Pace(scheme.begin, scheme.horizon, tolerance, longest)

    def _attempt(
        self, plan: Plan, times: np.ndarray, drive: Drive | None, outputs: list[Fields]
    ) -> _Attempt:
        marches = self._marches(plan, float(times[-1]), drive)
        first = marches[0].state
        doubt, gaps = None, []
        for t in self._checkpoints(first.t, times):
            index = int(np.searchsorted(times, t))
            frames: list[Fields] = []
            try:
                for march in marches:
                    frames.append(_frame(march, t))
            except Stopped as stopped:
                agreed = not frames and len(marches) > 1 and self._agrees(marches[1], t, stopped)
                if frames and stopped.cause == "blow-up":
                    stopped = Stopped("stall", stopped.time)
                return _Attempt([], index, stopped, agreed, doubt=doubt)
            for output, frame in zip(outputs, (frames[0], frames[-1]), strict=False):
                for name, values in output.items():
                    values[index : np.searchsorted(times, t, side="right")] = frame[name]
            gap = _gap(frames, marches[0])
            gaps.append(gap)
            if gap <= _ALLOWED_GAP * self.tolerance:
                continue
            rough = marches[0].roughness(t, marches[0].state.y)
            if (
                not self.settled
                and doubt is None
                and (wanted := self._wanted(marches[0], first, rough))
            ):
                return _Attempt([], index, wanted=wanted, gaps=tuple(gaps))
            if rough.max() > 1e-3 * gap:
                # Steps far more exact than the mesh would be wasted on its ripples.
                loose = min(_LOOSEST_STEPS * 10, 0.01 * gap, rough.max())
                for march in marches:
                    march.pace = replace(march.pace, tolerance=max(march.pace.tolerance, loose))
            if gap > _UNRESOLVED_GAP and rough.max() > _UNRESOLVED_ROUGHNESS and doubt is None:
                nodes = "×".join(map(str, marches[0].rates.layout.mesh.shape))
                note = f"{nodes} points do not resolve the solution from t = {t:.4g}"
                doubt = Outcome("unresolved", float(t), note)
        return _Attempt([march.state for march in marches], len(times), doubt=doubt)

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
        return wanted if self.scheme.finer(march.rates.layout.plan, wanted) else None

    def _agrees(self, check: March, t: float, stopped: Stopped) -> bool:
        margin = 0.01 * (stopped.time - self.scheme.begin)
        try:
            if stopped.cause != "budget":
                check.to(min(check.end, max(t, stopped.time + margin)))
        except Stopped as also:
            return also.cause == stopped.cause and abs(also.time - stopped.time) <= margin
        return False


def _no_better(finer: tuple[float, ...], coarser: tuple[float, ...]) -> bool:
    """Whether a gap that opened gradually did so on the finer mesh too."""
    if not finer or len(coarser) < 4 or coarser[-1] > 3 * coarser[-2]:
        return False
    return len(finer) < len(coarser) or finer[len(coarser) - 1] > 0.5 * coarser[-1]


def _frame(march: March, t: float) -> Fields:
    instant, layout = march.instant(t, march.to(t).y), march.rates.layout
    return {field: layout.to_data(field, instant.slots(field)) for field in layout.lines}


def _gap(frames: list[Fields], march: March) -> float:
    """How far the check is from the solution, relative to its size."""
    if len(frames) == 1:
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
