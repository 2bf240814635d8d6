"""From an equation and a labelled start to a labelled solution."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xpdeval._files import read_from, sources_of
from xpdeval.equation import Equation, as_equation
from xpdeval.equation.leaves import has_memory
from xpdeval.equation.names import is_label
from xpdeval.fields.coordinates import TimeUnit
from xpdeval.fields.errors import FieldError
from xpdeval.fields.field import Field, check_field
from xpdeval.fields.probe import Probe
from xpdeval.fields.roles import with_roles
from xpdeval.fields.tidy import as_dataset
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.grid import Grid
from xpdeval.numerics.initial.from_data import start_from_data, state_size
from xpdeval.numerics.system import first_order_system, rate_name
from xpdeval.simulation import start as inputs
from xpdeval.simulation.boundary import resolve_boundary, with_region
from xpdeval.simulation.simulation import Simulation, in_memory
from xpdeval.solvers.settings import Solver

if TYPE_CHECKING:
    from xpdeval.simulation.lazy import Chunks

_FRAMES_FOR_A_RATE = 9


def simulate(
    equation: Any,
    u0: xr.DataArray | xr.Dataset,
    t: Any,
    *,
    bc: Any = None,
    solver: Solver | None = None,
    chunks: Chunks = None,
    given: inputs.Given | None = None,
    time_unit: TimeUnit | None = None,
) -> xr.DataArray | xr.Dataset:
    """The solution of `equation` at the times `t`, on the grid of the start `u0`.

    Frames after a blow-up are NaN, with a warning that gives its time. A run that cannot be
    resolved warns too.

    Parameters
    ----------
    equation
        Anything that `Equation` takes, or a `Fit` of one model, which brings its walls.
    u0
        The state at ``t[0]``: a DataArray, or a Dataset with a variable for each field. A law
        that is second order in time takes its starting rate from the variable ``u_t``, or
        estimates it if `u0` has several frames. Dims other than t, x, y, z and those that the
        equation differentiates along are an ensemble.
        Cells that all its frames lack are an obstacle, at whose edge those frames drive the run.
    t
        Increasing times, even or not: numbers, dates or durations.
    bc
        ``"periodic"`` (the default), ``"dirichlet"``, ``"neumann"``, a `Dirichlet`, `Neumann` or
        `Robin`, a ``(low, high)`` pair of them, or a dict by axis or field.
    solver
        How to solve. The default controls its own error.
    chunks
        Makes the result lazy, as a chunked `u0` does: ``"auto"``, or sizes by dim such as
        ``{"member": 8, "t": 100}``. Space is never divided.
    given
        Fields that the equation uses but does not evolve, on the start's points and at any times
        that span `t`. They may lack any dim, and may be variables of `u0` instead.
    time_unit
        The equation's unit of time, such as ``"s"`` or ``"D"``, if times are dates or durations.

    Examples
    --------
    >>> x = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    >>> u0 = xr.DataArray(np.sin(x), coords={"x": x})
    >>> u = simulate("u_t = u_xx", u0, [0, 0.5, 1])
    >>> u.max("x").values.round(4)
    array([1.    , 0.6065, 0.3679])
    """
    if not isinstance(solver, Solver | None):
        raise ValueError(f"solver= takes a Solver, such as Solver(rtol=1e-8), not {solver!r}.")
    walls = "periodic"
    if hasattr(equation, "run_from"):  # A Fit, whose layer is above this one.
        equation, walls, unit = equation.run_from(u0)
        time_unit = unit if time_unit is None else time_unit
    bc = walls if bc is None else bc
    labels = inputs.output_labels(t)
    field = _checked_start(with_roles(u0, equation), given, time_unit)
    times = inputs.output_times(labels, field, time_unit)
    rates = {rate_name(name, order) for name in field.variables for order in (1, 2, 3)}
    fields = [name for name in field.variables if name not in rates]
    lone = field.lone and all(map(is_label, fields[1:]))
    complex_fields = any(field.data[name].dtype.kind == "c" for name in field.variables)
    law = as_equation(equation, fields, field.space_names, lone, complex_fields=complex_fields)
    if not has_memory(law.laws):
        first_order_system(law.laws)
    probe = Probe(field)
    boundary = resolve_boundary(bc, field.space, field.variables, probe)
    periodic = [dim for dim in field.space if boundary.periodic[dim]]
    field = field.without_last(dim for dim in periodic if probe.seams[dim].repeated)
    if all(_varies(field, name) for name in law.variables):
        boundary = with_region(boundary, Probe(field, law.variables))
    grid = field.grid(boundary.periodic)

    start = _start(law, field, grid, times[0])
    forcing_times, forcing = _forcing(law, field, boundary, times)
    is_complex = law.is_complex or any(
        a.dtype.kind == "c" for a in (*start.values(), *forcing.values())
    )
    dtype = np.dtype(complex if is_complex else float)
    simulation = Simulation(law, grid, boundary, solver or Solver(), times, forcing_times, dtype)
    if chunks is None and not field.chunked:
        values: dict[str, Any] = in_memory(simulation, start, forcing)
    else:
        from xpdeval.simulation.lazy import chunk_sizes, solve_lazily

        ensemble = dict(zip(field.ensemble, field.ensemble_shape, strict=True))
        chunked = (a.chunks for a in (*start.values(), *forcing.values()) if hasattr(a, "chunks"))
        sizes = chunk_sizes(simulation, ensemble, next(chunked, None), chunks)
        values = solve_lazily(simulation, start, forcing, sizes)
    solution = _labelled(values, field, labels, time_unit).assign_attrs(equation=str(law))
    return read_from(solution, sources_of(u0, given))


def _checked_start(
    u0: xr.DataArray | xr.Dataset, given: inputs.Given | None, time_unit: TimeUnit | None
) -> Field:
    data = u0 if given is None else inputs.with_given(u0, given)
    field = check_field(data, time_unit=time_unit, start=True)
    if isinstance(u0, xr.DataArray):
        field = replace(field, lone=True, name=None if u0.name is None else str(u0.name))
    clock = field.labels["t"].name
    evolving = (str(name) for name, array in as_dataset(data).items() if clock in array.dims)
    return replace(field, evolving=tuple(evolving))


def _start(law: Equation, field: Field, grid: Grid, t0: float) -> dict[str, Any]:
    """Each state variable at `t0`, as (*ensemble, *space)."""
    names = [rate_name(own.variable, n) for own in law.laws for n in range(state_size(own))]
    frame = inputs.starting_frame(field, t0) if any(_varies(field, name) for name in names) else 0
    start = {n: field.data.variables[n].isel(t=frame).data for n in names if n in field.variables}
    if missing := [name for name in names if name not in start]:
        if not all(_varies(field, name) for name in law.variables):
            raise FieldError(
                f"The equation needs the starting rate {missing[0]}. Pass a Dataset that has it "
                f"as a variable (zeros for a start at rest), or a u0 with several frames."
            )
        first = max(0, min(frame - _FRAMES_FOR_A_RATE // 2, len(field.times) - _FRAMES_FOR_A_RATE))
        window = field.window(frames=slice(first, first + _FRAMES_FOR_A_RATE))
        estimated = start_from_data(window, frame - first, law, grid, {}).values
        start |= {n: estimated[n].reshape(*field.ensemble_shape, *grid.shape) for n in missing}
    return start


def _varies(field: Field, name: str) -> bool:
    return len(field.times) > 1 and name in field.evolving


def _forcing(
    law: Equation, field: Field, boundary: Boundary, times: np.ndarray
) -> tuple[np.ndarray, dict[str, Any]]:
    """The times and the arrays (*ensemble, t, *space) of the data that the run follows."""
    names = (*law.given, *(law.variables if boundary.from_data else ()))
    variables = {name: field.data.variables[name] for name in names}
    if boundary.from_data and not all(_varies(field, name) for name in law.variables):
        raise FieldError(
            "Walls that follow the data need a u0 with frames over the whole run. "
            'For a single start, name the walls: bc="neumann", bc=Dirichlet(...) or the like.'
        )
    if len(field.times) == 1:
        ends = np.array([times[0], max(times[-1], times[0] + 1)])
        return ends, {name: variable.isel(t=[0, 0]).data for name, variable in variables.items()}
    if names:
        inputs.check_covers(field.times, times, ", ".join(law.given) or "the walls")
    return field.times, {name: variable.data for name, variable in variables.items()}


def _labelled(
    values: dict[str, Any], field: Field, labels: np.ndarray, time_unit: TimeUnit | None
) -> xr.DataArray | xr.Dataset:
    axes = {dim: field.data[dim].variable for dim in field.space}
    solution = xr.Dataset({name: (field.dims, array) for name, array in values.items()}, axes)
    name, attrs = field.labels["t"].name, dict(field.data["t"].attrs)
    if time_unit is not None and labels.dtype.kind in "mMO":
        attrs["time_unit"] = str(time_unit)
    in_space = replace(field, labels={dim: field.labels[dim] for dim in field.space})
    return in_space.restore(solution).assign_coords(t=("t", labels, attrs)).rename({"t": name})
