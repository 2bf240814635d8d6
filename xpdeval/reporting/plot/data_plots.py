"""`u.pdeval.plot`: the plots that need the data."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xpdeval.evaluation.evaluate import evaluate
from xpdeval.evaluation.fitted import fit_among, sole_part, study_of
from xpdeval.evaluation.setting import set_up
from xpdeval.fields.field import check_field
from xpdeval.fields.roles import with_roles
from xpdeval.reporting.plot import fields, lines, measured, tables
from xpdeval.reporting.plot.scenario_runs import USUAL_STARTS, scenario_views, usual_end
from xpdeval.reporting.plot.view import PlotView, flat_index
from xpdeval.study.observations import Observations
from xpdeval.study.options import Options
from xpdeval.study.study import Study


class DataPlots:
    """Plots of candidates against this data. Each takes the options of `evaluate`, and `ax`.

    A plot of one panel returns its Axes, and one of several its Figure. For several, `ax` is a
    list of Axes, or one to be divided. Plots of fields also take `member` (a number, or labels by
    ensemble dim; the first by default), `variable`, and for complex fields `part` ("abs", "real"
    or "imag"). A volume is shown in its middle plane.
    """

    def __init__(self, data: xr.DataArray | xr.Dataset) -> None:
        self._data = data

    def patterns(
        self,
        *,
        at: Any = None,
        member: Any = None,
        variable: Any = None,
        part: str = "abs",
        bc: Any = "auto",
        time_unit: Any = None,
        ax: Any = None,
    ) -> Figure:
        """Each frame with a zoom, its 2-D and radial spectra, and what `patterns` finds in it.

        It needs no candidate. Up to eight frames get a row, of all members unless one is chosen.
        """
        options = Options(bc=bc)
        data = Observations.of(check_field(self._data, time_unit=time_unit, start=True), options)
        view = PlotView.of(Study((), None, data, options), member or 0, variable, part)
        return measured.frames_and_spectra(view, ax, at, every_member=member is None)

    def solutions(
        self,
        candidates: Any,
        *,
        at: Any = None,
        zoom: Any = None,
        spectra: bool = False,
        ax: Any = None,
        **options: Any,
    ) -> Figure:
        """The data and each candidate's run, side by side on the data's colour scale.

        A 1-D field is a map of time and space, unless it has few frames or `at` names times. A few
        sensors get a trace each.

        Of frames that are no trajectory, a window stands beside the pattern that each equation
        grows, at one scale. `zoom` is a factor, or a box such as ``{"x": slice(a, b)}`` in the
        data's units, and `spectra` adds each panel's 2-D spectrum.
        """
        return fields.solutions(self._view(candidates, options), ax, at, zoom, spectra)

    def frames(
        self,
        candidates: Any,
        *,
        at: Any = None,
        zoom: Any = None,
        spectra: bool = False,
        ax: Any = None,
        **options: Any,
    ) -> Figure:
        """Strips of the frames near the times `at`, of the data and each run; in 1-D, curves.

        `zoom` and `spectra` are as for `solutions`.
        """
        view = self._view(candidates, options)
        if view.one_dimensional and zoom is None and not spectra:
            return lines.profiles(view, ax, at)
        return fields.solutions(view, ax, at, zoom, spectra)

    def animation(
        self,
        candidates: Any,
        *,
        interval: float = 100.0,
        zoom: Any = None,
        spectra: bool = False,
        ax: Any = None,
        **options: Any,
    ) -> FuncAnimation:
        """2-D fields in motion, `interval` ms a frame. Show it with `.to_jshtml()` or `.save()`.

        `zoom` and `spectra` are as for `solutions`.
        """
        return fields.animation(self._view(candidates, options), ax, interval, zoom, spectra)

    def errors(self, candidates: Any, *, at: Any = None, ax: Any = None, **options: Any) -> Figure:
        """The absolute error at each point; in 1-D with the running mean of `rollout`, dashed."""
        return fields.errors(self._view(candidates, options), ax, at)

    def residuals(
        self, candidates: Any, *, at: Any = None, ax: Any = None, **options: Any
    ) -> Figure:
        """The absolute pointwise residual, which on noisy data is mostly noise."""
        return fields.residuals(self._view(candidates, options), ax, at)

    def fourier_error(
        self, candidates: Any, *, k_max: float | None = None, ax: Any = None, **options: Any
    ) -> Figure:
        """How each frame's mean squared error is shared among wavenumbers, up to `k_max`."""
        return fields.fourier_error(self._view(candidates, options), ax, k_max)

    def rollout(self, candidates: Any, *, ax: Any = None, **options: Any) -> Axes:
        """Each frame's error against time, pale from where the true law would miss too."""
        return lines.rollout(self._view(candidates, options), ax)

    def spectra(self, candidates: Any, *, ax: Any = None, **options: Any) -> Axes | Figure:
        """The mean radial power spectrum of the data, and of each run plus the data's noise."""
        return lines.spectra(self._view(candidates, options), ax)

    def starts(self, candidates: Any, ics: Any = None, *, ax: Any = None, **options: Any) -> Figure:
        """Runs from other starts, beside the truth's if given. `ics` is as for `generalize`."""
        view, data = self._view_and_data(candidates, options)
        ics = USUAL_STARTS if ics is None else ics
        return fields.scenarios(scenario_views(view, data, options, ics=ics), ax)

    def horizon(
        self, candidates: Any, end: Any = None, *, ax: Any = None, **options: Any
    ) -> Figure:
        """Runs until `end`, by default four times the data's span, beside the truth's if given."""
        view, data = self._view_and_data(candidates, options)
        ends = [usual_end(view.study) if end is None else end]
        views = scenario_views(view, data, options, horizons=ends)
        return fields.scenarios(views, ax, rollout=True)

    def coefficients(self, candidates: Any, *, ax: Any = None, **options: Any) -> Axes:
        """Each term's coefficient beside that of `truth`."""
        # With no data, a Fit gives a law for every label of `each`.
        study = study_of(candidates, None if fit_among(candidates) else self._data, **options)
        stated = {candidate.name: candidate.stated for candidate in study.candidates}
        return tables.coefficients_of(stated, study.stated_truth, ax)

    def convergence(self, candidates: Any, *, ax: Any = None, **options: Any) -> Axes | Figure:
        """The change of each solution as the grid and the time step are refined."""
        options = {"metrics": ["conv_x", "conv_t"], **options}
        return tables.convergence(evaluate(candidates, self._data, **options), ax=ax)

    def front(
        self,
        candidates: Any,
        *,
        error: str | None = None,
        complexity: str = "n_terms",
        ax: Any = None,
        **options: Any,
    ) -> Axes:
        """Error against complexity; see `xpdeval.plot.front`."""
        options = {"metrics": [error or "default", complexity], **options}
        table = evaluate(candidates, self._data, **options)
        return tables.front(table, error=error, complexity=complexity, ax=ax)

    def scorecard(
        self,
        candidates: Any,
        *,
        expect: Any = None,
        thresholds: Any = None,
        ax: Any = None,
        **options: Any,
    ) -> Axes:
        """The five verdicts of each candidate, best first; see `xpdeval.plot.scorecard`."""
        table = evaluate(candidates, self._data, **options)
        return tables.scorecard(table, expect=expect, thresholds=thresholds, ax=ax)

    def _view(self, candidates: Any, options: dict[str, Any]) -> PlotView:
        return self._view_and_data(candidates, options)[0]

    def _view_and_data(self, candidates: Any, options: dict[str, Any]) -> tuple[PlotView, Any]:
        """It leaves in `options` those of `evaluate`, a Fit's among them."""
        own = {k: options.pop(k) for k in ("member", "variable", "part") if k in options}
        data = self._data
        if fit := fit_among(candidates):
            if fit.varies:
                # Members have laws of their own, so the study is of the one that is shown.
                field = check_field(
                    with_roles(data, fit.equations), time_unit=fit.options["time_unit"]
                )
                index = flat_index(field, own.pop("member", 0))
                at = np.unravel_index(index, field.ensemble_shape or (1,))
                data = data.assign_coords({dim: data[dim] for dim in field.ensemble})
                data = data.isel({d: [i] for d, i in zip(field.ensemble, at, strict=False)})
            part = sole_part(candidates, data, options)
            candidates, data = part.candidates, part.data
            options.update(part.options)
        return PlotView.of(set_up(candidates, data, **options), **own), data
