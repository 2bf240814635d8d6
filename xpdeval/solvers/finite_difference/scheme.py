"""What the members of a run share: the problem, and the choice of meshes for it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from xpdeval.equation.terms import Coordinate, Integral, Jet, Sum
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.integrals import integral_values
from xpdeval.numerics.mesh import (
    cell_count,
    interpolation_doubt,
    is_smooth,
    spreads,
    unresolved_part,
)
from xpdeval.numerics.pointwise import evaluate_sum
from xpdeval.numerics.region import Region
from xpdeval.solvers.finite_difference.boundary_data import Forcing, space_derivative
from xpdeval.solvers.finite_difference.closure import Walls, choose_walls, extra_nodes
from xpdeval.solvers.finite_difference.fronts import DegenerateDiffusion
from xpdeval.solvers.finite_difference.layout import Layout, MeshPlan
from xpdeval.solvers.finite_difference.masked import MaskedLayout, check_local
from xpdeval.solvers.finite_difference.monitor import rms
from xpdeval.solvers.finite_difference.problem import PreparedEquation, order_along
from xpdeval.solvers.finite_difference.rates import ODESystem, Rates
from xpdeval.solvers.finite_difference.step_control import MeshState, first_sizes
from xpdeval.solvers.forcing import Interpolant
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.stopwatch import Stopwatch


@dataclass(frozen=True)
class _Meshes:
    # Orders of accuracy by copy. At a front all high orders make much the same error, so only a
    # low one shows it.
    accuracies: tuple[int, int] = (8, 6)
    accuracies_at_fronts: tuple[int, int] = (8, 2)
    accuracies_at_smooth_fronts: tuple[int, int] = (8, 4)
    # A flux across a step is of second order, and the solution has a kink there.
    accuracies_in_layers: tuple[int, int] = (4, 2)
    fewest_cells: int = 14
    # Along an axis, by the number of dims; or this many times the data's.
    most_cells: tuple[int, ...] = (1024, 128, 128)
    most_times_the_data: float = 4.0
    # Halving the cells of a plane costs a front sixteen times the work, and only halves its error.
    times_the_data_at_fronts: float = 2.0
    # The data does not show where its kink is, and that error stays on any mesh.
    cells_in_layers: int = 256
    most_dense_cells: int = 256
    most_nodes: int = 70_000
    # A smooth start is solved on fewer points than the data's, down to this many, while its
    # roughness stays below this share of the tolerance or the noise.
    fewest_thinned: tuple[int, ...] = (64, 32, 16)
    thinned_roughness: float = 0.03
    # On its own points, high-order differences would read overshoots into a start this rough.
    rough_start: float = 0.01
    cells_for_a_rough_start: int = 128
    # Waves keep whatever the data's edges send in, so they are not thinned as far.
    fewest_for_driven_waves: int = 128
    # Nothing is gained by a mesh more exact than these shares of what the data leaves uncertain.
    # Driven edges are no more exact than the data's grid.
    share_of_noise: float = 0.02
    share_of_roughness: float = 0.01
    share_of_roughness_if_driven: float = 0.5
    loosest_aim: float = 5e-3
    # What driven walls and noisy starts leave on any mesh, beside their noise.
    kinks: float = 1e-3


_MESHES = _Meshes()


@dataclass(frozen=True, eq=False)
class Discretisation:
    """`starts` holds an array (member, copy, *space) for each variable."""

    ivp: IVP
    span: tuple[float, float]
    solver: Solver
    stopwatch: Stopwatch
    starts: Mapping[str, np.ndarray]
    ill_posed: bool
    fronts: list[tuple[DegenerateDiffusion, ...]]  # By member.
    stepped: frozenset[str]  # The given fields that jump inside a flux.

    @property
    def layered(self) -> bool:
        return bool(self.problem.layers(self.stepped))

    @property
    def problem(self) -> PreparedEquation:
        return PreparedEquation.of(
            self.ivp.equation.laws, self.span[1] - self.span[0], self.solver.rtol
        )

    def rates(self, plan: MeshPlan) -> Rates:
        time_order = 1 + max(order for _, order in self.problem.origins.values())
        dtype = complex if any(map(np.iscomplexobj, self.starts.values())) else float
        grid, region = self.ivp.grid, self.ivp.boundary.region
        if region:
            check_local(self.problem, grid)
        return _rates(self.problem, _layout(grid, plan, dtype, time_order, region))

    def start(self, rates: Rates, members: np.ndarray, forcing: Forcing, end: float) -> MeshState:
        layout = rates.layout
        y: np.ndarray = np.zeros((1, len(members), layout.copies, rates.size), layout.dtype)
        for name, field in rates.fields.items():
            for copy in range(layout.copies):
                nodal = layout.from_start(field, self.starts[name][members, copy], copy)
                y[0, :, copy, rates.parts[name]] = layout.at_unknowns(field, nodal)
        instant = ODESystem(rates, forcing, {}).at(self.span[0], y)
        baselines = {
            name: instant.leaf(memory.owner, memory.operand) * memory.caputo
            for name, memory in rates.memories.items()
        }
        for memory in rates.memories.values():
            y[..., rates.parts[memory.owner]] *= memory.impulse
        system, (first, last) = ODESystem(rates, forcing, baselines), self.span
        # At an odd share of the way, where no periodic wall is likely to be zero again.
        now, later = system.at(first, y), system.at(first + 0.618 * (end - first), y)
        return MeshState(first, y, baselines, *first_sizes(now, later, last - first))

    def carried(self, state: MeshState, source: MeshPlan, target: MeshPlan) -> MeshState:
        """The state on another mesh."""
        if source == target:
            return state
        old, new = self.rates(source), self.rates(target)
        parts = [old.carried(state.y[..., part], name, new) for name, part in old.parts.items()]
        baselines = {
            name: old.carried(values, name, new) for name, values in state.baselines.items()
        }
        return MeshState(
            state.t, np.concatenate(parts, axis=-1), baselines, state.scales, state.first
        )

    def first_plans(self, forcing: Forcing) -> Iterator[tuple[MeshPlan, np.ndarray]]:
        """The meshes to begin on, each with the members that are alike in walls and fronts."""
        tolerance = self.tolerance
        problem, ivp, axes = self.problem, self.ivp, self.ivp.grid.axes
        own = {name: values[:, 0] for name, values in self.starts.items()}

        @cache
        def at_start(expression: Sum) -> np.ndarray:
            values = evaluate_sum(expression, lambda leaf: self._on_data(leaf, own, forcing))
            return np.broadcast_to(values, (ivp.members, *ivp.grid.shape))

        def walls_of(field: str, member: int) -> tuple[Walls, ...]:
            return tuple(
                choose_walls(problem, ivp.boundary, field, axis, lambda s: at_start(s)[member], at)
                for at, axis in enumerate(axes)
            )

        alike: dict[tuple[Any, ...], list[int]] = {}
        for member in range(ivp.members):
            walls = tuple((field, walls_of(field, member)) for field in problem.system.fields)
            alike.setdefault((walls, self.fronts[member]), []).append(member)
        copies = next(iter(self.starts.values())).shape[1]
        nodes = tuple(extra_nodes(problem, axis.name) for axis in axes)
        for (walls, found), members in alike.items():
            starts = [own[name][members] for name in problem.system.fields]
            cells = tuple(self._first_cells(at, starts, tolerance) for at in range(len(axes)))
            sharp = any(
                not is_smooth(start, axis, at) and roughness([start], axis, at) > tolerance / 10
                for start in starts
                for at, axis in enumerate(axes, 1)
            )
            accuracies = (
                _MESHES.accuracies_at_fronts if sharp else _MESHES.accuracies_at_smooth_fronts
            )
            plan = MeshPlan(
                cells, nodes, walls, (accuracies if found else _MESHES.accuracies)[:copies], found
            )
            if self.layered:
                orders, even = _MESHES.accuracies_in_layers[:copies], ((),) * len(axes)
                plan = MeshPlan(cells, even, walls, orders, stepped=self.stepped)
            inviscid = problem.transport is not None and problem.transport.inviscid
            yield (sharp and inviscid and self.for_shocks(plan)) or plan, np.array(members)

    def _on_data(self, leaf: object, start: Mapping[str, np.ndarray], forcing: Forcing) -> Any:
        grid, t = self.ivp.grid, np.array(self.span[:1])
        if isinstance(leaf, Coordinate):
            return t[0] if leaf.name == "t" else grid.coordinates[leaf.name]
        if isinstance(leaf, Integral):
            return integral_values(leaf, partial(self._on_data, start=start, forcing=forcing), grid)
        if leaf in self.problem.given:
            assert isinstance(leaf, Jet)
            given = Interpolant(forcing.times, [forcing.given(leaf)])
            return given.at(t, leaf.order("t"))[0, :, 0]
        if not isinstance(leaf, Jet) or leaf.field not in start:
            return np.float64(0.0)
        return space_derivative(start[leaf.field], leaf, grid)

    def _first_cells(self, position: int, starts: list[np.ndarray], tolerance: float) -> int:
        axis, problem = self.ivp.grid.axes[position], self.problem
        orders = [order_along(leaf, axis.name) for leaf in problem.leaves]
        if not any(orders):
            return 0
        cells = cell_count(axis)
        if self.ivp.boundary.region:  # A mask and its rim are known on the data's points alone.
            return cells
        fewest = _MESHES.fewest_cells + 2 * max(0, math.ceil(max(orders)) - 4)
        if self.solver.modes is not None:
            return max(fewest, self.solver.modes - (not axis.periodic))
        if self.solver.refine is not None:
            return max(fewest, round(self.solver.refine * cells))
        thinnest = _MESHES.fewest_thinned[len(self.ivp.grid.axes) - 1]
        if problem.inertial and self.ivp.boundary.from_data and len(self.ivp.grid.axes) == 1:
            thinnest = _MESHES.fewest_for_driven_waves
        smooth = _MESHES.thinned_roughness * max(tolerance, self.noise)
        rough, stride = roughness(starts, axis, position + 1), 1
        # Only the start can say that fewer points will do, so nothing else may vary in space.
        if not problem.given and axis.name not in problem.coordinates and self._plain_walls:
            while rough < smooth and cells / stride > 1.5 * thinnest:
                every = np.arange(0, axis.size, 2 * stride)
                thinned = Axis(axis.name, axis.exact_points[every], axis.periodic)
                rough = roughness(
                    [s.take(every, position + 1) for s in starts], thinned, position + 1
                )
                stride *= 2 if rough < smooth else 1
        if stride > 1 or len(self.ivp.grid.axes) > 1:
            return max(math.ceil(cells / stride), fewest)
        if roughness(starts, axis, position + 1) > _MESHES.rough_start:
            fewest = _MESHES.cells_for_a_rough_start
        return cells * math.ceil(fewest / cells)

    @property
    def _plain_walls(self) -> bool:
        walls = (wall for pair in self.ivp.boundary.conditions.values() for wall in pair)
        return len(self.ivp.grid.axes) == 1 or not any(
            isinstance(getattr(wall, "value", 0.0), str) for wall in walls
        )

    def _most_cells(self, axis: Axis) -> int:
        cells, rank = cell_count(axis), len(self.ivp.grid.axes)
        most = max(_MESHES.most_cells[rank - 1], _MESHES.most_times_the_data * cells)
        if rank > 1 and (any(self.fronts) or self.layered):
            most = max(_MESHES.fewest_thinned[0], _MESHES.times_the_data_at_fronts * cells)
        elif self.layered:
            most = max(_MESHES.cells_in_layers, _MESHES.times_the_data_at_fronts * cells)
        if self.problem.dense:
            most = max(min(most, _MESHES.most_dense_cells), cells + 16)
        if self.solver.max_refine is not None:
            most = min(most, max(self.solver.max_refine * cells, _MESHES.fewest_thinned[rank - 1]))
        return round(most)

    @cached_property
    def start_roughness(self) -> float:
        own = [self.starts[name][:, 0] for name in self.problem.system.fields]
        return max(roughness(own, axis, at) for at, axis in enumerate(self.ivp.grid.axes, 1))

    @cached_property
    def noise(self) -> float:
        """In the starts and at the walls, as a share of the quietest member's spread."""
        shares, conditions = [], self.ivp.boundary.conditions
        for name, (field, order) in self.problem.origins.items():
            start = self.starts[name].reshape(*self.starts[name].shape[:2], -1)
            walls = (wall for key, pair in conditions.items() if key[0] == name for wall in pair)
            at_walls = max((getattr(wall, "noise", 0.0) for wall in walls), default=0.0)
            noise = np.maximum(rms(start[:, 0] - start[:, -1]), at_walls)
            for at, axis in enumerate(self.ivp.grid.axes, 1):
                noise = np.maximum(noise, interpolation_doubt(self.starts[name][:, 0], axis, at))
            sizes = spreads(start[:, 0])
            if order:
                # A rate's error counts by how far it takes the field in a tenth of the run.
                own = self.starts[field][:, 0].reshape(len(start), -1)
                sizes = np.maximum(
                    sizes, spreads(own) * (10 / (self.span[1] - self.span[0])) ** order
                )
            shares.append(float((noise / np.where(sizes > 0, sizes, np.inf)).min()))
        return max(shares)

    @cached_property
    def tolerance(self) -> float:
        """What the mesh aims at: the solver's, unless the data is less exact."""
        driven = self.ivp.boundary.from_data
        share = _MESHES.share_of_roughness_if_driven if driven else _MESHES.share_of_roughness
        uncertain = max(_MESHES.share_of_noise * self.noise, share * self.start_roughness)
        return max(self.solver.rtol, min(uncertain, _MESHES.loosest_aim))

    def is_thinned(self, plan: MeshPlan) -> bool:
        pairs = zip(plan.cells, self.ivp.grid.axes, strict=True)
        return any(0 < cells < cell_count(axis) for cells, axis in pairs)

    def inherited_roughness(self, plan: MeshPlan, converging: bool) -> float:
        """Kinks and noise that came with the data are not resolved by going past its points."""
        if self.is_thinned(plan):
            return 0.0
        if not self.ivp.boundary.from_data:
            return self.noise / 10
        return max(3 * self.start_roughness, self.noise, _MESHES.kinks * (not converging))

    def finer(self, plan: MeshPlan, wanted: list[bool]) -> MeshPlan | None:
        """The plan refined along the wanted axes, or None if that is too many cells."""
        grid = self.ivp.grid
        # Doubling costs a plane up to sixteen times the work, so it takes smaller strides.
        factor = 2.0 if len(grid.axes) == 1 else 1.5
        cells = tuple(
            min(round(factor * n), max(n, self._most_cells(axis))) if want else n
            for axis, n, want in zip(grid.axes, plan.cells, wanted, strict=True)
        )
        nodes = math.prod(n or size for n, size in zip(cells, grid.shape, strict=True))
        crowded = len(cells) > 1 and nodes > max(_MESHES.most_nodes, 1.1 * grid.size)
        grows = any(new > 1.1 * old for new, old in zip(cells, plan.cells, strict=True))
        allowed = grows and not (
            crowded or self.solver.fixed_resolution or self.ivp.boundary.region
        )
        return replace(plan, cells=cells) if allowed else None

    def for_shocks(self, plan: MeshPlan) -> MeshPlan | None:
        """The finest mesh, with the scheme that captures shocks; None if the law has no flux."""
        is_complex = any(map(np.iscomplexobj, self.starts.values()))
        if (
            self.problem.transport is None
            or self.ill_posed
            or is_complex
            or self.layered
            or self.ivp.boundary.region
        ):
            return None
        while finer := self.finer(plan, [n > 0 for n in plan.cells]):
            plan = finer
        accuracies = (2,) * len(plan.accuracies)
        return replace(
            plan, extra_nodes=((),) * len(plan.cells), accuracies=accuracies, shocks=True
        )


def roughness(fields: list[np.ndarray], axis: Axis, position: int) -> float:
    """The largest share of a member's field that the points along an axis do not resolve."""
    if axis.size < 5:
        return 0.0
    shares = []
    for values in fields:
        part = unresolved_part(values, axis, position).reshape(len(values), -1)
        sizes = spreads(values.reshape(len(values), -1))
        shares.append(rms(part) / np.where(sizes > 0, sizes, 1.0))
    return float(np.max(shares))


# A candidate's restarts come back to the same mesh, and all candidates to the same layouts.
_rates = lru_cache(maxsize=4)(Rates)


@lru_cache(maxsize=12)
def _layout(
    grid: Grid, plan: MeshPlan, dtype: type, time_order: int, region: Region | None
) -> Layout:
    if region:
        return MaskedLayout(grid, plan, dtype, time_order, region)
    return Layout(grid, plan, dtype, time_order)
