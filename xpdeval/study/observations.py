"""The data, prepared once for any number of candidates."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.equation import Equation
from xpdeval.fields.field import Field
from xpdeval.fields.probe import Probe
from xpdeval.fields.spikes import without_spikes
from xpdeval.fields.wrapping import Wrap, unwrapped
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.gaps import lasting_holes
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.noise.model import NoiseModel
from xpdeval.numerics.system import NO_PERIODIC_BOX
from xpdeval.simulation.boundary import resolve_boundary, with_region
from xpdeval.solvers.accuracy import Accuracy
from xpdeval.solvers.settings import Solver
from xpdeval.study.cells import Cells
from xpdeval.study.known_start import by_variable, field_of, start_values, with_unobserved
from xpdeval.study.mean_flow import held_mean_flow
from xpdeval.study.memo import memoized
from xpdeval.study.options import Options
from xpdeval.study.scales import read_scales
from xpdeval.study.statistics import Statistic
from xpdeval.study.stream.plan import PassPlan
from xpdeval.study.training import Training, training_part

# Rounding below this share of the data's spread is lost in the solver's own error.
_ROUNDING_THAT_MATTERS = 1e-7
_PATTERNS = "compare spectrum_distance, histogram_distance and order_parameter_error"


@dataclass(eq=False)
class Observations:
    """A field with its boundary, its noise and the options applied. It knows no candidate.

    `scales` are those that were given, and `fitted` names those that are still to be found. `start`
    is the known one, and `field` holds only missing values for the fields that are `unobserved`.
    """

    field: Field
    probe: Probe
    boundary: Boundary
    options: Options
    cells: Cells
    training: Training = dataclasses.field(default_factory=Training)
    scales: Mapping[str, float] = dataclasses.field(default_factory=dict)
    fitted: frozenset[str] = frozenset()
    start: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    unobserved: tuple[str, ...] = ()
    wraps: Mapping[str, Wrap] = dataclasses.field(default_factory=dict)
    #: By variable, how many values were taken out as faults of single sensors.
    spikes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    #: For scattered samples, their `SampledDomain`; `field` then holds the start alone.
    scattered: Any = None

    def __post_init__(self) -> None:
        self.memo: dict[Hashable, Any] = {}
        #: What the passes so far have gathered from the data alone.
        self.totals: dict[Statistic, Any] = {}
        #: Points with no value, by variable; known once the data has been read.
        self.missing: Counter[str] = Counter()

    @classmethod
    def of(
        cls, field: Field, options: Options, about: Collection[str] | None = None
    ) -> Observations:
        """Seams, noise and coherence are judged on the variables `about`: by default all."""
        given = by_variable(options.start, field)
        unobserved = tuple(n for n in dict.fromkeys(map(field_of, given)) if n not in field.data)
        about = [name for name in about or field.variables if name not in unobserved]
        field = with_unobserved(field, unobserved)
        probe = Probe(field, about)
        field, wraps = (field, {}) if options.paper else unwrapped(probe)
        field, spikes = (field, {}) if options.paper or wraps else without_spikes(probe)
        probe = probe if field is probe.field else Probe(field, about)
        boundary = resolve_boundary(options.bc, field.space, field.variables, probe)
        if repeated := [d for d in field.space if boundary.periodic[d] and probe.seams[d].repeated]:
            field = field.without_last(repeated)
            probe = Probe(field, about)
        # A field that was not observed has no values to follow at the rim of a mask.
        boundary = replace(boundary, region=None)
        boundary = boundary if options.paper or unobserved else with_region(boundary, probe)
        cells, training = Cells.of(options.by, field), training_part(options.train, field)
        scales, fitted = read_scales(options.scales, field)
        grid = field.grid(boundary.periodic)
        start = {name: start_values(name, value, field, grid) for name, value in given.items()}
        prepared = field, probe, boundary, options, cells, training, scales, fitted
        return cls(*prepared, start=start, unobserved=unobserved, wraps=wraps, spikes=spikes)

    def lacks(self, names: Collection[str]) -> str:
        """Why a metric cannot read these fields from the data; empty if it can."""
        lacking = ", ".join(name for name in self.unobserved if name in names)
        return lacking and f"needs {lacking}, which was not observed: only its start is known"

    @property
    def by(self) -> tuple[str, ...]:
        return self.cells.dims

    @property
    def has_holes(self) -> bool:
        """One between the frames that were probed is known only once the data has been read."""
        return bool(self.probe.missing) or any(self.missing.values())

    @cached_property
    def is_complex(self) -> bool:
        return any(array.dtype.kind == "c" for array in self.field.data.data_vars.values())

    @cached_property
    def images(self) -> frozenset[str]:
        """The variables that hold an image's grey levels."""
        data = self.field.data
        marked = (n for n in self.field.variables if "info_bar_rows" in data.attrs | data[n].attrs)
        return frozenset(marked)

    @memoized
    def is_periodic_box(self, equation: Equation) -> bool:
        """No walls, no uneven points, and no obstacle in the fields that the equation reads."""
        read = (*equation.variables, *equation.given) if self.probe.missing else ()
        sampled = (self.probe.runs.values[name] for name in read if name in self.field.variables)
        whole = self.grid.fourier and self.boundary.region is None
        return whole and not any(lasting_holes(values).any() for values in sampled)

    @memoized
    def cannot_run(self, equation: Equation | None) -> str:
        """Why a law with constraints gets no run on this data; empty if it does."""
        if not (equation and equation.constraints):
            return ""
        if not self.is_periodic_box(equation):
            return NO_PERIODIC_BOX
        return held_mean_flow(equation.laws, self.probe.runs, self.grid)

    @cached_property
    def shortest_step(self) -> float:
        return float(np.diff(self.field.times).min())

    @cached_property
    def grid(self) -> Grid:
        return self.field.grid(self.boundary.periodic)

    @cached_property
    def noise_models(self) -> dict[str, NoiseModel]:
        """The noise that scores allow for: none on clean data, or under the paper's protocol."""
        probe, paper = self.probe, self.options.paper
        if probe.noisy and not paper:
            return probe.noise_models
        rounded = {
            n for n, std in probe.std.items() if probe.noise[n] > _ROUNDING_THAT_MATTERS * std
        }
        return {
            name: NoiseModel(rounding=level if name in rounded and not paper else 0.0)
            for name, level in probe.noise.items()
        }

    @cached_property
    def noise(self) -> dict[str, float]:
        """The level of each of the `noise_models`."""
        return {name: model.level for name, model in self.noise_models.items()}

    @cached_property
    def noise_note(self) -> str:
        """What was made of `noise=`, and a warning if the noise is not white and steady."""
        notes = [] if self.probe.hidden_noise else [self.probe.noise_caveat]
        for name, model in self.probe.stated_noise.items():
            lowest, highest = (f"{level:.2g}" for level in (min(model.levels), max(model.levels)))
            size = lowest if lowest == highest else f"{lowest} to {highest} by member"
            smoothed = " (rms), smoothed into a function of the value" if model.growth else ""
            notes.append(f"noise in {self.field.name or name} as given: {size}{smoothed}")
        return "; ".join(filter(None, notes))

    def noise_variance(self, name: str) -> np.ndarray:
        """Each member's, as a column that broadcasts against (member, frame) sums."""
        return self.noise_models[name].levels[:, None] ** 2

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
    def solver(self) -> Solver:
        """The user's; under the paper's protocol, by default one ETD1 step a frame."""
        solver, steps = self.options.solver or Solver(), np.diff(self.field.times)
        solver.check_size(self.grid.shape)
        if not self.options.paper or solver.stated or not len(steps):
            return solver
        even = np.ptp(steps) <= 1e-6 * steps.mean()
        return replace(solver, scheme="etd1", dt=float(steps.mean() if even else steps.min()))

    @cached_property
    def accuracy(self) -> Accuracy:
        models, spreads = self.probe.noise_models, self.probe.std.items()
        levels = [float(models[name].levels.min()) / std for name, std in spreads if std > 0]
        return Accuracy(self.solver, min(levels, default=0.0))

    @cached_property
    def plan(self) -> PassPlan:
        """How to solve on this data, with nothing to gather yet."""
        return PassPlan(
            grid=self.grid,
            times=self.field.times,
            boundary=self.boundary,
            seed=self.options.seed,
            noise=self.noise_models,
            training=self.training,
            by=self.by,
            known=self.start,
            unobserved=self.unobserved,
        )

    def label(self, array: np.ndarray, *dims: str) -> xr.DataArray:
        """An array over "member" (the flattened ensemble), "t" and so on, on the data's dims."""
        return self.cells.label(array, *dims)

    def pool(self, array: xr.DataArray) -> xr.DataArray:
        """The sum over those dims of the data that are not `by` dims."""
        pooled = self.cells.pooled_dims(array.dims)
        return array.sum(pooled, skipna=False) if pooled else array
