"""A Fourier neural operator, trained on trajectories, that stands in for their unknown law."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from xpdeval._extras import require
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field, check_field
from xpdeval.fields.probe import Probe, repeated_endpoints
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.window import Window
from xpdeval.simulation.surrogate import samples, storage
from xpdeval.simulation.surrogate.coverage import Coverage
from xpdeval.simulation.surrogate.layout import ChannelLayout
from xpdeval.simulation.surrogate.network import Architecture, FourierOperator, typical_increment

_MOST_STEPS = 100_000
_MOST_BYTES = 2**31


@dataclass(frozen=True, eq=False, repr=False)
class Surrogate:
    """A learned reference for `generalize`. Make one with `fit` or `load`.

    Called with a start and times, it gives the trajectory, as `simulate` does for an equation.
    It needs the ``surrogate`` extra.
    """

    _network: FourierOperator
    _check: FourierOperator
    _layout: ChannelLayout
    _coverage: Coverage
    _held_out: Window
    _step: float

    @classmethod
    def fit(
        cls,
        data: xr.DataArray | xr.Dataset,
        *,
        steps: int = 1000,
        modes: int = 16,
        width: int = 24,
        layers: int = 3,
        held_out: float = 0.2,
        periodic: bool | None = None,
        seed: int = 0,
        device: Any = "cpu",
    ) -> Surrogate:
        """Train on evenly spaced trajectories in one or two space dims.

        One network predicts. A second is trained on half of the runs, and how far it departs from
        the first estimates the error on starts for which there is no data.

        Parameters
        ----------
        data
            Best an ensemble, whose starts vary as widely as those to be tried later.
        steps
            Optimiser steps per network, each on a batch of 16 short stretches.
        modes, width, layers
            The operator's Fourier modes per axis, hidden channels and layers.
        held_out
            The share of trajectories (eight at most) kept back to measure the error. Of a single
            trajectory, this share of the frames at its end.
        periodic
            Whether the domain is periodic. By default, where the data's seam is smooth.
        seed
            Sets the split, the first weights and the batches.
        device
            A PyTorch device, such as ``"cuda"``.
        """
        require("neuralop", extra="surrogate")
        for name, count in {
            "steps": steps,
            "modes": modes,
            "width": width,
            "layers": layers,
        }.items():
            if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
                raise ValueError(f"{name} must be a whole number, 1 or more, not {count!r}.")
        if not 0 < held_out < 1:
            raise ValueError(f"held_out is a share between 0 and 1, not {held_out!r}.")
        field = check_field(data)
        if periodic is not False:
            field = field.without_last(repeated_endpoints(field))
        training, kept = samples.split(field, held_out, seed)
        seams = Probe(field).seams
        grid = field.grid({d: seams[d].periodic if periodic is None else periodic for d in seams})
        layout = ChannelLayout.of(training.values, grid)
        encoded = layout.encode(training.values)
        stride = samples.longest_stride(encoded)
        trajectories = samples.strided(encoded, stride)
        architecture = Architecture(
            channels=encoded.shape[2],
            modes=tuple(min(2 * modes, size) for size in layout.shape),
            periodic=tuple(bool(axis.periodic) for axis in grid.axes),
            width=int(width),
            layers=int(layers),
            increment=typical_increment(trajectories),
        )
        network, check = (
            FourierOperator(architecture, seed=seed + n, device=device) for n in (0, 1)
        )
        network.train(trajectories, steps=steps, seed=seed)
        check.train(samples.strided(encoded[::2], stride), steps=steps, seed=seed + 1)
        step = stride * float(np.diff(field.times).mean())
        kept = Window(kept.times - kept.times[0], kept.values)
        coverage = Coverage.of(layout.scaled(training.values))
        return cls(network, check, layout, coverage, kept, step)

    def __call__(self, start: xr.DataArray | xr.Dataset, t: Any) -> xr.DataArray | xr.Dataset:
        """The trajectory from `start` at the times `t`, the first being the start's."""
        field, values = self._read(start)
        if len(field.times) > 1:
            raise FieldError("A start is one frame. Choose it with .isel(t=0).")
        times = field.to_times(t)
        if times.ndim != 1 or not times.size or not np.all(np.diff(times, prepend=-np.inf) > 0):
            raise ValueError("t must be increasing times, the first being the start's.")
        if not all(np.isfinite(array).all() for array in values.values()):
            raise FieldError("The start has missing values. Fill them with .interpolate_na(...).")
        trajectory = self._predict(values, times - times[0])
        shape = (*field.ensemble_shape, len(times), *self._layout.grid.shape)
        names = field.variables if len(field.variables) == 1 else self._layout.variables
        variables = {
            name: (field.dims, array.reshape(shape))
            for name, array in zip(names, trajectory.values(), strict=True)
        }
        coords = {dim: field.data[dim] for dim in field.dims if dim in field.data.coords}
        return field.restore(xr.Dataset(variables, {**coords, "t": times}))

    @property
    def held_out(self) -> xr.Dataset:
        """The trajectories that were kept out of training, on dims (member, t, *space)."""
        grid = self._layout.grid
        dims = ("member", "t", *grid.names)
        coords = {
            axis.name: (axis.name, axis.points, {"cell_centred": 1} if axis.cell_centred else {})
            for axis in grid.axes
        }
        variables = {name: (dims, array) for name, array in self._held_out.values.items()}
        return xr.Dataset(variables, {"t": self._held_out.times, **coords})

    @property
    def error(self) -> xr.DataArray:
        """The nMSE on the held-out trajectories by lead time, averaged over the fields."""
        data = self._held_out
        predicted = self._predict(data.frames(slice(1)).values, data.times)
        pooled = (0, *self._layout.grid.array_axes)
        errors = [
            np.mean(np.abs(predicted[name] - array) ** 2, axis=pooled)
            / np.maximum(np.mean(np.abs(array) ** 2, axis=pooled), np.finfo(float).tiny)
            for name, array in data.values.items()
        ]
        return xr.DataArray(np.mean(errors, axis=0), {"t": data.times}, "t", name="nmse")

    def distance(self, states: xr.DataArray | xr.Dataset) -> xr.DataArray:
        """How far each start, or trajectory, lies from the training data.

        The training frames span a range of means, amplitudes and typical wavenumbers. The distance
        is 0 inside all three, and 1 at one range's width outside, or where modes that training
        never excited have a tenth of its amplitude. Past 0.25, `generalize` flags the scenario. The
        coordinate `feature` names the cause.
        """
        field, values = self._read(states)
        distance, features = self._coverage.distance(self._layout.scaled(values))
        coords = {dim: field.data[dim] for dim in field.ensemble if dim in field.data.coords}
        feature = (field.ensemble, np.reshape(features, field.ensemble_shape))
        return xr.DataArray(
            distance.reshape(field.ensemble_shape),
            {**coords, "feature": feature},
            field.ensemble,
            name="distance",
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the surrogate, with its held-out trajectories, as one safetensors file."""
        layout = self._layout
        description = {
            "architecture": asdict(self._network.architecture),
            "variables": layout.variables,
            "axes": [[axis.name, bool(axis.cell_centred)] for axis in layout.grid.axes],
            "shape": layout.shape,
            "step": self._step,
        }
        arrays = {
            "mean": layout.mean,
            "scale": layout.scale,
            "coverage": self._coverage.bounds,
            "spectrum": self._coverage.spectrum,
            "times": self._held_out.times,
            **{f"axis/{axis.name}": axis.points for axis in layout.grid.axes},
            **{f"weights/{name}": array for name, array in self._network.weights().items()},
            **{f"check/{name}": array for name, array in self._check.weights().items()},
        }
        for name, array in self._held_out.values.items():
            arrays[f"real/{name}"] = array.real
            if np.iscomplexobj(array):
                arrays[f"imag/{name}"] = array.imag
        storage.write(path, description, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: Any = "cpu") -> Surrogate:
        """Read a file that `save` wrote. It holds only numbers and text, never code."""
        description, arrays = storage.read(path)

        def group(prefix: str) -> dict[str, np.ndarray]:
            return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

        try:
            stated = Architecture(**description["architecture"])
            design = replace(stated, modes=tuple(stated.modes), periodic=tuple(stated.periodic))
            axes = tuple(
                Axis(name, arrays[f"axis/{name}"], periodic, centred)
                for (name, centred), periodic in zip(
                    description["axes"], design.periodic, strict=True
                )
            )
            real, imag = group("real/"), group("imag/")
            names = tuple(description["variables"])
            values = {n: real[n] + 1j * imag[n] if n in imag else real[n] for n in names}
            shape, is_complex = tuple(description["shape"]), tuple(n in imag for n in names)
            layout = ChannelLayout(
                names, is_complex, Grid(axes), shape, arrays["mean"], arrays["scale"]
            )
            coverage = Coverage(arrays["coverage"], arrays["spectrum"])
            held_out = Window(arrays["times"], values)
            step = float(description["step"])
        except (KeyError, TypeError, ValueError) as error:
            raise storage.damaged(path, f"its description is incomplete ({error})") from None
        network, check = (FourierOperator(design, seed=0, device=device) for _ in range(2))
        try:
            network.set_weights(group("weights/"))
            check.set_weights(group("check/"))
        except ValueError as error:
            raise storage.damaged(path, str(error)) from None
        return cls(network, check, layout, coverage, held_out, step)

    def __repr__(self) -> str:
        grid = ", ".join(f"{axis.name}: {axis.size}" for axis in self._layout.grid.axes)
        return (
            f"<Surrogate of {', '.join(self._layout.variables)} ({grid}), step {self._step:g}, "
            f"checked to a lead time of {self._held_out.times[-1]:g}>"
        )

    def _predict(self, start: Mapping[str, np.ndarray], leads: np.ndarray) -> dict[str, np.ndarray]:
        from scipy.interpolate import CubicSpline

        state = self._layout.encode(start)[:, 0]
        steps = max(3, math.ceil(min(leads[-1] / self._step - 1e-6, 2 * _MOST_STEPS)))
        size = sum(array.nbytes for array in start.values())
        if steps > _MOST_STEPS or max(steps * state.nbytes, len(leads) * size) > _MOST_BYTES:
            raise ValueError(
                f"A surrogate gives at most {_MOST_STEPS:,} steps (of {self._step:g} each) and "
                f"{_MOST_BYTES // 2**30} GB in one call. Ask for fewer times or fewer starts."
            )
        states = self._network.roll_out(state, steps)
        sampled = np.full((len(state), len(leads), *state.shape[1:]), np.nan)
        for member, run in enumerate(states):
            finite = int(np.isfinite(run).reshape(len(run), -1).all(axis=1).cumprod().sum())
            if finite > 1:
                reached = leads <= (finite - 1 + 1e-6) * self._step
                spline = CubicSpline(self._step * np.arange(finite), run[:finite])
                sampled[member, reached] = spline(leads[reached])
        trajectory = self._layout.decode(sampled)
        for name, array in trajectory.items():
            array[:, :1] = start[name] if np.iscomplexobj(array) else start[name].real
        return trajectory

    def _read(self, obj: xr.DataArray | xr.Dataset) -> tuple[Field, dict[str, np.ndarray]]:
        """The states under the names and on the grid of the training data, or a FieldError."""
        field, layout = check_field(obj, start=True), self._layout
        if field.space != layout.grid.names:
            raise FieldError(
                f"The surrogate was trained on the dims {', '.join(layout.grid.names)}, "
                f"not {', '.join(field.space)}."
            )
        for axis in layout.grid.axes:
            if axis.periodic and len(field.points(axis.name)) == axis.size + 1:
                field = field.without_last([axis.name])
            points = field.points(axis.name)
            if len(points) != axis.size or np.abs(points - axis.points).max() > 0.01 * axis.step:
                raise FieldError(
                    f"The surrogate was trained on {axis.size} points from {axis.points[0]:g} to "
                    f"{axis.points[-1]:g} along {axis.name}. Bring the start to them with "
                    f".interp({axis.name}=surrogate.held_out.{axis.name})."
                )
        values = field.window().values
        if len(values) == len(layout.variables) == 1:
            return field, {layout.variables[0]: values[field.variables[0]]}
        if missing := [name for name in layout.variables if name not in values]:
            raise FieldError(f"The surrogate also needs {', '.join(missing)}. Pass a Dataset.")
        return field, {name: values[name] for name in layout.variables}


def second_opinion(surrogate: Surrogate, field: Field) -> Field:
    """The trajectories that the surrogate made in `field`, as its other network makes them."""
    other = replace(surrogate, _network=surrogate._check, _check=surrogate._network)
    starts = field.data[list(field.evolving)].isel(t=0, drop=True)
    runs = check_field(other(starts, field.times)).data
    made = {name: field.data[name].copy(data=runs[name].values) for name in field.evolving}
    return replace(field, data=field.data.assign(made))
