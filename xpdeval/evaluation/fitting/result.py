"""`Fit`: what `xpdeval.fit` found."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xpdeval._files import written
from xpdeval._progress import progress
from xpdeval._threads import one_blas_thread
from xpdeval.equation import Equation
from xpdeval.equation.names import spelled_out
from xpdeval.equation.parsing.axes import in_letters
from xpdeval.evaluation.fitting.forward import FailedRun, Forward, Trial
from xpdeval.evaluation.fitting.intervals import Estimate, quantile
from xpdeval.evaluation.fitting.model import LENGTHS, filled_in
from xpdeval.evaluation.fitting.pattern_estimate import PatternEstimate
from xpdeval.evaluation.fitting.pattern_search import THRESHOLD
from xpdeval.evaluation.fitting.records import channels
from xpdeval.evaluation.fitting.samples import SampledRecord
from xpdeval.evaluation.fitting.summary import FitSummary
from xpdeval.evaluation.fitting.weak_estimate import WeakEstimate
from xpdeval.solvers.ivp import is_driven


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Models fitted to one data set, as `xpdeval.fit` returns them. It can be pickled.

    Attributes
    ----------
    constants
        `candidate, constant, value, uncertainty, low, high, units, status, note`, then the dims of
        `each`. `low` and `high` bound a 95% interval.
    comparison
        A row for each model, the best first: `candidate, n_constants, chi2, aicc, holdout_error,
        difference, difference_uncertainty, tied`. The best is `tied` if any other is tied with it.
    data
        The data as it was given.
    forms
        Each model's text as it was written, by name.
    options
        The options that were given to `xpdeval.fit`.
    """

    constants: pd.DataFrame
    comparison: pd.DataFrame
    data: Any
    forms: Mapping[str, str]
    options: Mapping[str, Any]
    #: The solution for each model that could be run. It is internal.
    estimates: Mapping[str, Estimate | PatternEstimate | WeakEstimate] = dataclasses.field(
        default_factory=dict
    )

    def values(self, candidate: str, labels: Mapping[str, Any] | None = None) -> dict[str, float]:
        """A model's constants by name, the fixed ones too. Under `each` they are those for the
        `labels`, such as ``{"well": 2}``, or else the mean over the labels."""
        estimate = self._chosen(candidate)[candidate]
        unknowns, names = estimate.unknowns, estimate.model.constants
        fitted = pd.Series(estimate.vector, list(unknowns.names))
        means = fitted.iloc[unknowns.within(labels or {})].groupby(level=0).mean()
        return {name: float({**unknowns.constraints.fixed, **means}[name]) for name in names}

    @cached_property
    def varies(self) -> dict[str, str]:
        """By constant, the dim along which it varies."""
        return dict(next(iter(self.estimates.values())).unknowns.constraints.each)

    def select(self, candidate: str) -> Fit:
        """The fit of one model alone."""
        chosen, tables = self._chosen(candidate), (self.constants, self.comparison)
        constants, row = (t[t.candidate == candidate].reset_index(drop=True) for t in tables)
        alone = row.assign(difference=0.0, difference_uncertainty=0.0, tied=False)
        parts = {"constants": constants, "comparison": alone, "estimates": chosen}
        return dataclasses.replace(self, **parts, forms={candidate: self.forms[candidate]})

    def run_from(self, start: xr.DataArray | xr.Dataset) -> tuple[Equation, Any, Any]:
        """For `simulate`: the one model's law in the data's units, its `bc` and its `time_unit`."""
        name, *others = self.estimates
        if others:
            raise ValueError(f"simulate solves one model. Choose it: fit.select({name!r}).")
        estimate, labels = self.estimates[name], {}
        for constant, dim in self.varies.items():
            if constant in (*estimate.model.places["law"], *estimate.model.places["bc"]):
                if dim not in start.coords or start[dim].size > 1:
                    raise ValueError(
                        f"{constant} was fitted for each {dim}, so the start must be of one: "
                        f"choose it with .sel({dim}=...), or label it with .assign_coords."
                    )
                labels[dim] = start[dim].item()
        options, data = self.options_at(name, labels), estimate.record.data
        found = {dim: "periodic" if own else "data" for dim, own in data.boundary.periodic.items()}
        bc = found if options["bc"] == "auto" else options["bc"]
        law = estimate.model.equation(self.values(name, labels))
        if isinstance(estimate, PatternEstimate):
            law, bc = estimate.rescaled(law), "periodic"
        return law, bc, options["time_unit"]

    @cached_property
    def equations(self) -> dict[str, Equation]:
        """Each model's law at its fitted constants. One that varies under `each` has a law for
        every label, named as in ``"Fisher [well=2]"``."""
        return {name: equation for name, (_, equation, _) in self.variants.items()}

    @cached_property
    def variants(self) -> dict[str, tuple[str, Equation, dict[str, Any]]]:
        """For each of the `equations`: its model's name, itself, and the labels it holds for."""
        found: dict[str, tuple[str, Equation, dict[str, Any]]] = {}
        for name, estimate in self.estimates.items():
            model, unknowns = estimate.model, estimate.unknowns
            if not isinstance(estimate, Estimate):
                found[name] = name, model.stated(self.values(name)), {}
                continue
            for forward in estimate.problem.forwards:
                for _, entries in forward.groups:
                    own = (at.item() for n, at in entries.items() if n in model.places["law"])
                    labels = {dim: label for at in own for dim, label in unknowns.label(at).items()}
                    suffix = ", ".join(f"{dim}={label}" for dim, label in labels.items())
                    equation = model.stated(forward.values(estimate.vector, entries))
                    found[f"{name} [{suffix}]" if labels else name] = name, equation, labels
        return found

    @cached_property
    def defaults(self) -> dict[str, dict[str, Any]]:
        """For each model, the options that describe its runs, with its `values` filled in."""
        return {name: self.options_at(name) for name in self.estimates}

    def options_at(self, name: str, labels: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """One model's `defaults`, for the members that have these labels."""
        estimate = self.estimates[name]
        model, values = estimate.model, self.values(name, labels)
        around, grid = model.surroundings, estimate.record.data.grid
        shared = (
            "bc",
            "start",
            "noise",
            "observe",
            "train",
            "solver",
            "scales",
            "time_unit",
            "seed",
        )
        own = {option: self.options.get(option) for option in shared}
        own["bc"] = around.walls(model.at("bc", values))
        if isinstance(estimate, PatternEstimate):
            own["scales"] = estimate.scales_option()
        if model.places["start"]:
            lengths = [axis.length for axis in (grid.axes[0], *grid.axes)]
            known = dict(zip(LENGTHS, lengths, strict=False)) | model.at("start", values)
            given = own["start"] if isinstance(own["start"], Mapping) else {"": own["start"]}
            axes = estimate.record.data.field.axes
            filled = {
                name: filled_in(in_letters(s, axes), known) if isinstance(s, str) else s
                for name, s in given.items()
            }
            own["start"] = filled.get("", filled)
        if around.observe:
            signals = around.signals(model.at("observe", values))
            own["observe"] = {signal: str(body) for signal, body in signals.items()}
        return own

    @cached_property
    def correlations(self) -> pd.DataFrame:
        """`candidate, constant, other, correlation`, for each pair of a model's constants."""
        rows = []
        for name, estimate in self.estimates.items():
            titles = [estimate.unknowns.title(at) for at in range(len(estimate.unknowns))]
            titles += estimate.names[len(titles) :]
            matrix = estimate.correlations().clip(-1, 1)
            for a, b in combinations(range(len(titles)), 2):
                rows.append((name, titles[a], titles[b], float(matrix[a, b])))
        return pd.DataFrame(rows, columns=["candidate", "constant", "other", "correlation"])

    @cached_property
    def residuals(self) -> pd.DataFrame:
        """`candidate, variable`, the data's dims, then `observed, predicted, noise, fitted`.

        Values that give the start or drive the walls, and those outside `train`, are not `fitted`.
        Of a fit of patterns or in weak form: `candidate, variable, member, t, statistic, at,
        observed, predicted`.
        """
        tables = []
        with one_blas_thread():
            for name, estimate in self.estimates.items():
                own = (
                    [estimate.statistics]
                    if not isinstance(estimate, Estimate)
                    else [_residual_table(estimate, each) for each in estimate.problem.forwards]
                )
                for table in own:
                    table.insert(0, "candidate", name)
                    tables.append(table)
        return pd.concat(tables, ignore_index=True)

    def profile(
        self, constant: str, *, candidate: str | None = None, points: int = 13
    ) -> pd.DataFrame:
        """`candidate, constant, value, delta_chi2, threshold`, then the dims of `each`.

        `delta_chi2` is the rise in χ² with the constant held at `value` and the others refitted,
        scaled for the residuals' size and correlation. The 95% interval lies below `threshold`.
        Of frames that are no trajectory, the values are those that the search tried.
        """
        wanted = [
            (name, estimate, entry)
            for name, estimate in self._chosen(candidate).items()
            for entry, own in enumerate(estimate.names)
            if own in (constant, spelled_out(constant))
        ]
        if not wanted:
            known = ", ".join(dict.fromkeys(self.constants.constant))
            raise ValueError(f"No constant {constant!r} was fitted. Choose from: {known}.")
        rows: list[dict[str, Any]] = []
        with (
            one_blas_thread(),
            progress(total=len(wanted) * points, description="profiling") as bar,
        ):
            for name, estimate, entry in wanted:
                if not isinstance(estimate, Estimate):
                    for at, rise in estimate.profile(entry).items():
                        row = {"candidate": name, "constant": estimate.names[entry], "value": at}
                        rows.append(row | {"delta_chi2": rise, "threshold": THRESHOLD})
                    continue
                unknowns, value = estimate.unknowns, estimate.vector[entry]
                reach = np.abs(estimate.intervals[entry] - value)
                reach = np.where(np.isfinite(reach), 1.5 * reach, 0.75 * abs(value) or 1.0)
                shares = np.linspace(-1, 1, points)
                grid = value + shares * np.where(shares < 0, *reach)
                threshold = float(quantile(estimate.sandwich[1][entry])) ** 2
                for at in np.unique(np.clip(grid, *unknowns.bounds[:, entry])):
                    row = {"candidate": name, "constant": unknowns.names[entry], "value": at}
                    row |= {"delta_chi2": estimate.profile(entry, at), "threshold": threshold}
                    rows.append(row | unknowns.label(entry))
                    bar.update()
        if not rows:
            raise ValueError(
                f"The {constant} has no profile: each frame has a contrast of its own."
            )
        return pd.DataFrame(rows)

    def predict(self, t: Any = None, *, candidate: str | None = None, run: int = 0) -> xr.Dataset:
        """Each model's prediction at the times `t`, by default the data's, along `candidate`.

        A signal `u` comes with `u_low` and `u_high`, a 95% band for the curve: it allows for the
        errors of the constants, the start and the walls, and not for a new measurement's noise.
        With `candidate` there is no such dim. Of data that is a list, `run` chooses one.
        """
        chosen = {n: e for n, e in self._chosen(candidate).items() if isinstance(e, Estimate)}
        if not chosen:
            raise ValueError(
                "No trajectory was fitted, but statistics or the weak form, so there is no curve "
                "to predict. For a run of the fitted law, use xe.simulate(fit, start, t)."
            )
        with one_blas_thread():
            found = [_band(each, each.problem.forwards[run], t) for each in chosen.values()]
        if candidate is not None:
            return found[0]
        return xr.concat(found, pd.Index(list(chosen), name="candidate", dtype=object))

    def _chosen(
        self, candidate: str | None
    ) -> Mapping[str, Estimate | PatternEstimate | WeakEstimate]:
        if candidate is None:
            return self.estimates
        if candidate not in self.estimates:
            known = ", ".join(map(repr, self.estimates))
            raise ValueError(f"No model {candidate!r} was fitted. Choose from: {known}.")
        return {candidate: self.estimates[candidate]}

    @cached_property
    def summary(self) -> FitSummary:
        fixed = {
            name: {
                constant: value
                for constant, value in each.unknowns.constraints.fixed.items()
                if constant in each.model.constants
            }
            for name, each in self.estimates.items()
        }
        return FitSummary(self.constants, self.comparison, self.forms, fixed)

    def to_latex(self, path: str | os.PathLike[str] | None = None) -> str | None:
        r"""The constants as a `tabular`, for a document that has ``\usepackage{booktabs}``."""
        return written(self.summary.latex(), path)

    def __repr__(self) -> str:
        return self.summary.text()

    def _repr_html_(self) -> str:
        return self.summary.html()


def _labelled(forward: Forward, times: np.ndarray, arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Arrays (member, time, *space) on the dims of the data as it was given."""
    field = forward.record.data.field
    shape = (*field.ensemble_shape, len(times), *forward.record.data.grid.shape)
    variables = {name: (field.dims, array.reshape(shape)) for name, array in arrays.items()}
    coords = {"t": times} | {dim: field.points(dim) for dim in field.space}
    restored = dataclasses.replace(field, lone=False).restore(xr.Dataset(variables, coords))
    assert isinstance(restored, xr.Dataset)
    return restored


def _by_signal(forward: Forward, array: np.ndarray) -> dict[str, np.ndarray]:
    """From an array with a first axis of channels, under the names that the user knows."""
    data = forward.record.data
    array = array[::2] + 1j * array[1::2] if data.is_complex else array
    names = [(name == "u" and data.field.name) or name for name in forward.signals]
    return dict(zip(names, array, strict=True))


def _residual_table(estimate: Estimate, forward: Forward) -> pd.DataFrame:
    record, measured, times = forward.record, forward.measured, forward.record.times
    predicted = forward.solution([Trial(estimate.point.vector)], estimate.problem.solver, times)[0]
    if isinstance(record, SampledRecord):
        return record.residuals(measured, predicted)
    observed = channels([record.window.values[n] for n in forward.signals], record.data.is_complex)
    fitted = np.zeros(measured.shape, bool)
    fitted.flat[measured.cells[measured.training]] = True
    tables = []
    values = _by_signal(forward, observed), _by_signal(forward, predicted)
    for at, (name, signal) in enumerate(zip(values[0], forward.signals, strict=True)):
        columns = {"observed": values[0][name], "predicted": values[1][name]}
        columns |= {
            "noise": record.noise(signal),
            "fitted": fitted[at * (1 + record.data.is_complex)],
        }
        dataset = _labelled(forward, times, columns).reset_coords(drop=True)
        table = dataset.to_dataframe(dataset["observed"].dims).reset_index()
        if record.position is not None:
            table.insert(0, "run", record.position)
        table.insert(0, "variable", name)
        tables.append(table.dropna(subset="observed"))
    return pd.concat(tables)


def _band(estimate: Estimate, forward: Forward, t: Any) -> xr.Dataset:
    record, problem, vector = forward.record, estimate.problem, estimate.point.vector
    own = record.window.times
    times, order = np.unique(
        own if t is None else record.data.field.to_times(t), return_inverse=True
    )
    if not len(times) or not np.isfinite(times).all() or times[0] < own[0]:
        raise ValueError(f"t= takes times from the data's first, {own[0]:g}, on; not {t!r}.")
    equation = problem.model.equation(forward.values(vector, forward.groups[0][1]))
    if times[-1] > own[-1] + 1e-6 * (own[-1] - own[-2]) and is_driven(
        equation, record.data.boundary
    ):
        raise ValueError(
            f"The walls or a given field follow the data, which ends at t = {own[-1]:g}. "
            "To predict later times, fit with bc=."
        )
    solver = problem.within(np.inf).solver

    def run(trials: Sequence[Trial]) -> np.ndarray:
        return forward.solution(trials, solver, times)

    try:
        value = run([Trial(vector)])[0]
        draws = len(estimate.errors.moves) if estimate.errors.moves.any() else 0
        runs = (
            run([Trial(vector), *(Trial(vector, draw) for draw in range(draws))])
            if draws
            else value[None]
        )
    except FailedRun as error:
        raise ValueError(f"{problem.model.name!r} cannot be run that far: {error}.") from None
    slopes = problem.derivatives(vector, value, run)
    variance = np.einsum("...i,ij,...j->...", slopes, estimate.covariance, slopes)
    basis, inverse, _ = estimate.parts
    for move, seen in zip(runs[1:] - runs[0], estimate.errors.moves, strict=False):
        # The constants make up for part of the start's error, and the covariance holds that part.
        made_up = slopes @ (inverse @ (seen @ basis))
        alone = len(problem.forwards) == 1 == estimate.errors.pieces.max() + 1
        variance += ((move - made_up) ** 2 - made_up**2 if alone else move**2) / draws
    half = quantile(min(estimate.sandwich[1], default=np.inf)) * np.sqrt(variance.clip(0))
    arrays = {
        name + suffix: array[:, order]
        for suffix, values in {"": value, "_low": value - half, "_high": value + half}.items()
        for name, array in _by_signal(forward, values).items()
    }
    return _labelled(forward, times[order], arrays)
