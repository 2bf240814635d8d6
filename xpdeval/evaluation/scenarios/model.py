"""A callable as the reference: the user's own solver, or a surrogate."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.evaluation.scenarios.references import (
    Arrays,
    Trajectories,
    allocated,
    moved_starts,
    standing_still,
)
from xpdeval.evaluation.scenarios.scenario import Scenario, Starts
from xpdeval.fields.align import align
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field, check_field
from xpdeval.simulation.surrogate import Surrogate
from xpdeval.solvers.outcome import Outcome
from xpdeval.study.study import Study


@dataclass(frozen=True, eq=False)
class CallableReference:
    """A callable of a start, and of the times and `bc` if it has such parameters.

    Only a surrogate is given a whole ensemble at once.
    """

    function: Callable[..., Any]

    @property
    def surrogate(self) -> Surrogate | None:
        return self.function if isinstance(self.function, Surrogate) else None

    @property
    def takes_walls(self) -> bool:
        return "bc" in self._parameters()

    @property
    def takes_times(self) -> bool:
        positional = [
            parameter
            for parameter in self._parameters().values()
            if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        ]
        if len(positional) < 2 or positional[1].name == "bc":
            return any(p.kind == p.VAR_POSITIONAL for p in positional)
        second = positional[1]
        return second.default is second.empty or second.name in ("t", "ts", "time", "times")

    def trajectories(self, scenario: Scenario, study: Study) -> Trajectories:
        own = self._field(scenario, scenario.starts)
        twin = self._field(scenario, moved_starts(scenario, study))
        return Trajectories(own, twin, tuple(_outcome(own, m) for m in range(own.n_members)))

    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(self.function).parameters
        except (TypeError, ValueError):
            return {}

    def _field(self, scenario: Scenario, starts: Starts) -> Field:
        if self.surrogate:
            return starts.field(*self._called(scenario, starts))
        runs: Arrays = {}
        for member in range(starts.members):
            alone = replace(
                starts,
                ensemble={},
                values={name: array[member : member + 1] for name, array in starts.values.items()},
                given={n: array[member % len(array) :][:1] for n, array in starts.given.items()},
            )
            values, times = self._called(scenario, alone)
            for name, run in values.items():
                if name not in runs:
                    runs[name] = allocated((starts.members, *run.shape[1:]), run.dtype)
                runs[name][member] = run[0]
        return starts.field(runs, times)

    def _called(self, scenario: Scenario, starts: Starts) -> tuple[Arrays, np.ndarray]:
        source, times = starts.source, scenario.times
        static = {name: array for name, array in starts.given.items() if array.shape[1] == 1}
        states = {name: array[:, None].copy() for name, array in starts.values.items()}
        start = source.restore(starts.dataset({**states, **static}, times).drop_vars("t"))
        labels = source.clock.label(times) if source.clock and not self.surrogate else times.copy()
        options = {"bc": scenario.bc} if self.takes_walls else {}
        returned = self.function(start, *([labels] if self.takes_times else []), **options)
        try:
            if isinstance(returned, np.ndarray) and isinstance(start, xr.DataArray):
                returned = _labelled(returned, start, labels)
            if not isinstance(returned, xr.DataArray | xr.Dataset):
                raise FieldError(f"It is a {type(returned).__name__}, not a DataArray or Dataset.")
            if not self.takes_times:
                unit = source.clock.unit if source.clock else None
                times = check_field(source.lettered(returned), time_unit=unit).times
            still = standing_still(replace(scenario, starts=starts, times=times), tuple(states))
            like = replace(still.field, lone=source.lone, name=source.name, clock=source.clock)
            like = replace(like, labels={**source.labels, "t": like.labels["t"]})
            values = align(returned, like).window().values
            if missing := [name for name in states if name not in values]:
                raise FieldError(f"It lacks {', '.join(missing)}.")
        except FieldError as error:
            raise FieldError(
                f"The reference's trajectory does not fit its start. {error}"
            ) from None
        return {name: values[name] for name in states}, times


def _labelled(values: np.ndarray, start: xr.DataArray, times: np.ndarray) -> xr.DataArray:
    if values.shape != (len(times), *start.shape):
        raise FieldError(
            f"It is an array of shape {values.shape}, not {(len(times), *start.shape)}, "
            "with time first."
        )
    return xr.DataArray(values, {**start.coords, "t": times}, ("t", *start.dims))


def _outcome(field: Field, member: int) -> Outcome:
    """A trajectory that turns wholly non-finite, and stays so, has blown up."""
    arrays = field.arrays(slice(member, member + 1))
    present = [np.isfinite(arrays[n]).reshape(len(field.times), -1).any(1) for n in field.evolving]
    lost = field.times[len(np.trim_zeros(np.all(present, axis=0), "b")) :].tolist()
    if not lost:
        return Outcome()
    return Outcome("diverged", lost[0], f"it is not finite from t = {lost[0]:.6g}")
