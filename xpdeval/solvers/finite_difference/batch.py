"""Members that share a mesh, which is refined until the run and its companion agree."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from xpdeval.numerics.window import Window
from xpdeval.solvers.blow_up import BLOW_UP_NOTE, COMPANION_NOTE, NOT_FINITE_NOTE
from xpdeval.solvers.budget import BUDGET_NOTE, WorkBudget
from xpdeval.solvers.finite_difference.boundary_data import Forcing
from xpdeval.solvers.finite_difference.fronts import DIP
from xpdeval.solvers.finite_difference.layout import MeshPlan
from xpdeval.solvers.finite_difference.monitor import Stop, relative, unresolved_shares
from xpdeval.solvers.finite_difference.rates import Instant, ODESystem
from xpdeval.solvers.finite_difference.scheme import Discretisation
from xpdeval.solvers.finite_difference.step_control import MeshState, StepController, StepSettings
from xpdeval.solvers.outcome import Outcome, StopReason

_NOTES = {
    StopReason.BLOW_UP: BLOW_UP_NOTE,
    StopReason.BUDGET: BUDGET_NOTE,
    StopReason.RESOLUTION: "the mesh loses the solution at t = {}",
    StopReason.BREAKDOWN: "the solution cannot be continued past t = {}",
}
_SHOCK = Outcome(
    note="shocks and kinks are captured at second order, so the error exceeds rtol",
    reason=StopReason.SHOCK,
)


@dataclass(frozen=True)
class _Aims:
    # The companion is two orders less accurate, so it may be this many tolerances away. On a
    # mesh coarser than the data's, the higher order is less sure to be ahead.
    allowed_gap: tuple[float, float] = (4.0, 1.0)
    # A finer mesh may take over from where the gap was still below this many.
    handover_gap: float = 0.25
    # Below this many tolerances of roughness, a gap is not of the mesh's making.
    least_roughness: float = 0.003
    # Nor is it if a finer mesh does not shrink it this many times.
    least_gain: float = 3.0
    # On the finest mesh, a run is lost past this gap and this roughness together. A shock that
    # no flux defines is lost at any gap: both copies may move it at the same wrong speed.
    lost_gap: float = 0.1
    lost_roughness: float = 1e-3
    # The share of its budget with which a lost run goes on, for rough frames.
    budget_when_lost: float = 0.03
    # Steps far more exact than the mesh would be wasted on its ripples, and still more at a shock.
    loosest_steps: float = 1e-3
    steps_at_shocks: float = 0.05
    # The share of its spending that a batch gets back when a finer mesh has used up the budget.
    refund: float = 0.25
    checks: int = 8
    # A step must not leap over something that happens to the forcing or the walls.
    steps_under_forcing: int = 20
    frames_in_a_step: float = 4.0
    held_values: int = 2**20


_AIMS = _Aims()


@dataclass(frozen=True, eq=False)
class Mark:
    """Where a batch can go on from: its state on a mesh, or none at the start."""

    plan: MeshPlan
    state: MeshState | None = None


@dataclass(frozen=True, eq=False)
class Output:
    """Arrays (copy, member, frame, *space) by field for these `times`, and everyone's outcome."""

    times: np.ndarray
    values: Mapping[str, np.ndarray]
    outcomes: list[Outcome]
    evaluations: list[float] = field(default_factory=list)

    def fail(self, member: int, outcome: Outcome) -> None:
        """What a mesh does after it has lost the solution is not the equation's doing."""
        if self.outcomes[member].status == "ok":
            self.outcomes[member] = outcome


@dataclass(frozen=True, eq=False)
class _Coarser:
    """The batch before it was refined, and the time and the gap at which it was."""

    coarser: MeshBatch
    time: float
    gap: float


@dataclass(eq=False)
class MeshBatch:
    """`plan` is the mesh to go on with from `mark`, and a `settled` batch keeps it.

    Once a gap has proved to be the data's doing, or chaos's, only roughness calls for a finer mesh.
    """

    scheme: Discretisation
    members: np.ndarray
    plan: MeshPlan
    mark: Mark
    work: WorkBudget
    trusts_gap: bool
    settled: bool = False
    refinement: _Coarser | None = None

    def advance(self, output: Output, window: Window | None) -> list[MeshBatch]:
        """Write this batch's frames. Gives what has become of it by the last time."""
        waiting, done, ivp = [self], [], self.scheme.ivp
        members, forcing = None, None
        while waiting:
            batch = waiting.pop()
            if batch.mark.state is not None and batch.mark.state.t >= output.times[-1]:
                done.append(replace(batch, refinement=None))
                continue
            if forcing is None or members is not batch.members:
                members = batch.members
                own = window if len(members) == ivp.members else window and window.members(members)
                forcing = Forcing(own, ivp.grid, ivp.boundary)
            waiting += batch._attempt(output, forcing)
            output.evaluations.append(batch.work.evaluations)
        return done

    def _attempt(self, output: Output, forcing: Forcing) -> list[MeshBatch]:
        """Go on this mesh until the end, or until the batch has to change."""
        controller = self._controller(forcing, output)
        # The last states at which the copies agreed closely, and at all.
        sound, last = self.mark, controller.state
        for member in self.members if self.plan.shocks else ():
            output.fail(member, _SHOCK)
        for times in self._checkpoints(last, output.times):
            states, stop = controller.to(times)
            if len(states):
                instant = controller.system.at(times[: len(states)], states)
                gaps = self._written(output, controller, instant)
                if changed := self._reviewed(output, controller, instant, gaps, (sound, last)):
                    return changed
                last = _state(controller, instant, -1)
                if gaps[-1].max() <= _AIMS.handover_gap * self.scheme.tolerance:
                    sound = Mark(self.plan, last)
            if stop is not None:
                return self._stopped(stop, output, controller, (sound, last))
        return [replace(self, mark=Mark(self.plan, controller.state))]

    def _reviewed(
        self,
        output: Output,
        controller: StepController,
        instant: Instant,
        gaps: np.ndarray,
        earlier: tuple[Mark, MeshState],
    ) -> list[MeshBatch]:
        """The batch on better meshes, if these states call for that and there are any."""
        scheme, tolerance, worst = self.scheme, self.scheme.tolerance, gaps.max(axis=1)
        if self.refinement and earlier[1].t < self.refinement.time <= instant.t[-1]:
            gap = worst[instant.t.searchsorted(self.refinement.time)]
            self.trusts_gap &= bool(gap < self.refinement.gap / _AIMS.least_gain)
        over = worst > _AIMS.allowed_gap[scheme.is_thinned(self.plan)] * tolerance
        if not over.any() or self.plan.shocks:
            return []
        rough = unresolved_shares(instant, controller.scales)
        roughest = rough.max(axis=(1, 2))
        least = tolerance * (_AIMS.least_roughness if self.trusts_gap else 1.0)
        least = max(least, scheme.inherited_roughness(self.plan, self.trusts_gap))
        for index in np.flatnonzero(over & (roughest > least))[:1]:
            close = np.flatnonzero(worst[:index] <= _AIMS.handover_gap * tolerance)
            mark = (
                Mark(self.plan, _state(controller, instant, close[-1]))
                if len(close)
                else earlier[0]
            )
            wanted = rough[index].max(axis=0) > max(least, 0.02 * roughest[index])
            if finer := self._finer(wanted, mark, instant.t[index], worst[index]):
                return finer
        # A viscous law's layers are left to high order, unless they are far too thin for the mesh.
        viscous = scheme.problem.transport and not scheme.problem.transport.inviscid
        least = max(_AIMS.lost_roughness, scheme.noise) if viscous else _AIMS.lost_roughness / 10
        sharp = rough.max(axis=2) > max(tolerance, least)
        sharp &= gaps > _AIMS.allowed_gap[0] * tolerance
        for index in np.flatnonzero(sharp.any(axis=1))[:1]:
            state = _state(controller, instant, index - 1) if index else earlier[1]
            if parts := self._with_shocks(sharp[index:].any(axis=0), state):
                return parts
        self._doubt(output, instant.t, gaps, rough.max(axis=2))
        loose: float = min(_AIMS.loosest_steps, 0.01 * worst.max(), roughest.max())
        control = controller.control
        controller.control = replace(control, tolerance=max(control.tolerance, loose))
        return []

    def _controller(self, forcing: Forcing, output: Output) -> StepController:
        scheme, solver, span = self.scheme, self.scheme.solver, self.scheme.span
        rates, end = scheme.rates(self.plan), float(output.times[-1])
        if self.mark.state is None:
            state = scheme.start(rates, self.members, forcing, end)
        else:
            state = scheme.carried(self.mark.state, self.mark.plan, self.plan)
        longest, spacing = math.inf, (end - state.t) / int(np.count_nonzero(output.times > state.t))
        slots = (slot for each in rates.layout.slots.values() for slot in each)
        if "t" in scheme.problem.coordinates or any(s.values and not s.steady for s in slots):
            longest = (span[1] - span[0]) / _AIMS.steps_under_forcing
        if len(forcing.times) > 1:
            between = float(np.diff(forcing.times).mean())
            longest, spacing = min(longest, _AIMS.frames_in_a_step * between), min(spacing, between)
        tolerance = max(solver.rtol, min(scheme.tolerance, _AIMS.loosest_steps))
        control = StepSettings(
            span,
            max(tolerance, _AIMS.steps_at_shocks) if self.plan.shocks else tolerance,
            spacing,
            scheme.stopwatch,
            solver.dt or longest,
            fixed=solver.dt is not None,
            ill_posed=scheme.ill_posed,
        )
        return StepController(
            ODESystem(rates, forcing, state.baselines), state, end, control, self.work
        )

    def _checkpoints(self, state: MeshState, times: np.ndarray) -> Iterator[np.ndarray]:
        """The times still to come in groups, with more where they are far apart."""
        solver, (first, last) = self.scheme.solver, self.scheme.span
        times = np.unique(times[times > state.t])
        checks = np.linspace(first, last, _AIMS.checks + 1)[1:-1]
        checks = checks[(checks > state.t) & (checks < times[-1])]
        sparse = np.diff(times, prepend=state.t).max() > 2 * (last - first) / _AIMS.checks
        if sparse and not (solver.fixed_resolution or solver.dt or self.plan.shocks):
            times = np.union1d(times, checks)
        size = max(state.y.size, len(self.members) * self.scheme.ivp.grid.size)
        most = max(1, _AIMS.held_values // size)
        for group in np.split(times, times.searchsorted(checks, "right")):
            yield from (group[at : at + most] for at in range(0, len(group), most))

    def _written(self, output: Output, controller: StepController, instant: Instant) -> np.ndarray:
        """Write out the frames among these. Gives the copies' relative gap, by time and member."""
        layout, gaps = controller.rates.layout, np.zeros(instant.y.shape[:2])
        index = instant.t.searchsorted(output.times).clip(max=len(instant.t) - 1)
        frames = np.flatnonzero(instant.t[index] == output.times)
        for (name, written), peak in zip(
            output.values.items(), controller.scales.peaks, strict=False
        ):
            values = layout.to_data(name, instant.slots(name))
            for copy, own in enumerate(written):
                own[self.members[:, None], frames] = values[index[frames], :, copy].swapaxes(0, 1)
            flat = values.reshape(*values.shape[:3], -1)
            if name in controller.rates.densities and not self.scheme.ivp.boundary.from_data:
                self._check_sign(output, name, instant.t, flat[:, :, 0])
            gaps = np.fmax(gaps, relative(flat[:, :, 0] - flat[:, :, -1], flat[:, :, 0], peak))
        return gaps

    def _check_sign(self, output: Output, name: str, t: np.ndarray, values: np.ndarray) -> None:
        """A density that falls further than noise and ripples take it has left its equation."""
        start = self.scheme.starts[name][self.members, 0].reshape(len(self.members), -1)
        peaks = np.maximum(start.max(axis=1), values.max(axis=2))
        note = "at t = {} a density goes below zero, where its diffusion has vanished"
        for at, own in np.argwhere(values.min(axis=2) < start.min(axis=1) - DIP * peaks):
            output.fail(
                self.members[own],
                Outcome("unresolved", t[at], note.format(f"{t[at]:.6g}"), StopReason.SINGULAR),
            )

    def _finer(self, wanted: np.ndarray, mark: Mark, time: float, gap: float) -> list[MeshBatch]:
        plan = None if self.settled else self.scheme.finer(self.plan, wanted.tolist())
        refinement = _Coarser(replace(self, mark=mark, refinement=None), time, gap)
        return [replace(self, plan=plan, mark=mark, refinement=refinement)] if plan else []

    def _with_shocks(self, sharp: np.ndarray, state: MeshState) -> list[MeshBatch]:
        """The sharp members with their shocks captured, and the others as accurate as before."""
        plan, sharp = self.scheme.for_shocks(self.plan), self._teams(sharp)
        if plan is None:
            return []
        parts = [replace(self._part(sharp, state), plan=plan)]
        return parts if sharp.all() else [*parts, self._part(~sharp, state)]

    def _part(self, chosen: np.ndarray, state: MeshState) -> MeshBatch:
        # Some members are not to pay for all that the others have cost.
        work = replace(self.work, spent=self.work.spent / (2 - chosen.all()))
        mark = Mark(self.plan, state.of(chosen))
        return replace(self, members=self.members[chosen], mark=mark, work=work, refinement=None)

    def _doubt(
        self, output: Output, times: np.ndarray, gaps: np.ndarray, rough: np.ndarray
    ) -> None:
        """Where both copies are ragged, their distance no longer shows their error."""
        scheme = self.scheme
        widest = 0.0 if scheme.problem.steepens else _AIMS.lost_gap
        least = max(_AIMS.lost_roughness, 3 * scheme.tolerance, scheme.noise)
        lost = (gaps > widest) & (rough > least)
        for at, own in np.argwhere(lost):
            nodes = "×".join(map(str, scheme.rates(self.plan).layout.mesh.shape))
            note = f"{nodes} points do not resolve the solution from t = {times[at]:.4g}"
            output.fail(
                self.members[own], Outcome("unresolved", times[at], note, StopReason.RESOLUTION)
            )
        if self._teams(np.asarray(lost.any(axis=0))).all():
            rest = _AIMS.budget_when_lost * scheme.solver.max_evaluations
            self.work.allowed, self.settled = min(self.work.allowed, self.work.spent + rest), True
            self.refinement = None

    def _teams(self, chosen: np.ndarray) -> np.ndarray:
        """The chosen members, and those that are of no use without them."""
        teams = self.scheme.ivp.teams
        return (
            chosen if teams is None else np.isin(teams[self.members], teams[self.members[chosen]])
        )

    def _stopped(
        self,
        stop: Stop,
        output: Output,
        controller: StepController,
        earlier: tuple[Mark, MeshState],
    ) -> list[MeshBatch]:
        """The batches that go on: on another mesh if this one was at fault, or else the others."""
        scheme, refinement, (sound, last) = self.scheme, self.refinement, earlier
        meshed = np.array(self.plan.cells) > 0
        if refinement and stop.reason is StopReason.BUDGET and refinement.gap == math.inf:
            stop = (
                replace(stop, reason=StopReason.BREAKDOWN) if stop.time < refinement.time else stop
            )
        elif refinement and stop.reason is StopReason.BUDGET:
            # The answer on the coarser mesh stands, with its uncertainty.
            self.work.spent *= 1 - _AIMS.refund
            return [replace(refinement.coarser, settled=True)]
        if (
            stop.reason in (StopReason.RESOLUTION, StopReason.BREAKDOWN)
            and meshed.any()
            and not self.plan.shocks
        ):
            if parts := self._with_shocks(stop.members, last):
                return parts
            if refinement and stop.time - refinement.time < 0.02 * (stop.time - scheme.span[0]):
                # It fails no later on a finer mesh, so no mesh will do.
                stop = replace(stop, reason=StopReason.BREAKDOWN)
            elif finer := self._finer(meshed, sound, stop.time, math.inf):
                return finer
        lost, outcome = self._teams(stop.members), _outcome(stop, bool(meshed.any()))
        for member in self.members[lost]:
            output.fail(member, outcome)
            if scheme.ill_posed and stop.reason is StopReason.BLOW_UP:
                output.outcomes[member] = outcome
        for written in output.values.values():
            written[:, self.members[lost], output.times.searchsorted(last.t, "right") :] = np.nan
        return [] if lost.all() else [self._part(~lost, controller.state)]


def _state(controller: StepController, instant: Instant, index: int) -> MeshState:
    return replace(controller.state, t=float(instant.t[index]), y=instant.y[index][None])


def _outcome(stop: Stop, meshed: bool) -> Outcome:
    reason, note = stop.reason, _NOTES[stop.reason]
    # Where each point goes its own way, no mesh is at fault.
    if not meshed and reason is StopReason.RESOLUTION:
        reason, note = StopReason.SINGULAR, COMPANION_NOTE
    elif not meshed and reason is StopReason.BREAKDOWN:
        reason, note = StopReason.BLOW_UP, NOT_FINITE_NOTE
    outcome = Outcome.after(stop.time, reason, note.format(f"{stop.time:.4g}"))
    return replace(outcome, not_finite=not meshed and stop.reason is StopReason.BREAKDOWN)
