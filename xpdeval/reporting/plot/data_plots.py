"""`u.pdeval.plot`: the plots that need the data."""

from __future__ import annotations

from typing import Any

import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xpdeval.evaluation.evaluate import evaluate
from xpdeval.evaluation.setting import set_up
from xpdeval.reporting.plot import fields, lines, tables
from xpdeval.reporting.plot.scenario_runs import USUAL_STARTS, scenario_views, usual_end
from xpdeval.reporting.plot.view import PlotView


class DataPlots:
    """Plots of candidates against this data. Each takes the options of `evaluate`, and `ax`.

    A plot of one panel returns its Axes, and one of several its Figure. For several, `ax` is a
    list of Axes, or one to be divided. Plots of fields also take `member` (a number, or labels by
    ensemble dim; the first by default), `variable`, and for complex fields `part` ("abs", "real"
    or "imag"). A volume is shown in its middle plane.
    """

    def __init__(self, data: xr.DataArray | xr.Dataset) -> None:
        self._data = data

    def solutions(
        self, candidates: Any, *, at: Any = None, ax: Any = None, **options: Any
    ) -> Figure:
        """The data and each candidate's run, side by side on the data's colour scale.

        A 1-D field is a map of time and space, unless it has few frames or `at` names times.
        """
        return fields.solutions(self._view(candidates, options), ax, at)

    def frames(self, candidates: Any, *, at: Any = None, ax: Any = None, **options: Any) -> Figure:
        """Strips of the frames near the times `at`, of the data and each run; in 1-D, curves."""
        view = self._view(candidates, options)
        return (lines.profiles if view.one_dimensional else fields.solutions)(view, ax, at)

    def animation(
        self, candidates: Any, *, interval: float = 100.0, ax: Any = None, **options: Any
    ) -> FuncAnimation:
        """2-D fields in motion, `interval` ms a frame. Show it with `.to_jshtml()` or `.save()`."""
        return fields.animation(self._view(candidates, options), ax, interval)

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
        """The mean radial power spectrum of the data and of each run, a panel for each field."""
        return lines.spectra(self._view(candidates, options), ax)

    def starts(self, candidates: Any, ics: Any = None, *, ax: Any = None, **options: Any) -> Figure:
        """Runs from other starts, beside the truth's if given. `ics` is as for `generalize`."""
        view, ics = self._view(candidates, options), USUAL_STARTS if ics is None else ics
        return fields.scenarios(scenario_views(view, self._data, options, ics=ics), ax)

    def horizon(
        self, candidates: Any, end: Any = None, *, ax: Any = None, **options: Any
    ) -> Figure:
        """Runs until `end`, by default four times the data's span, beside the truth's if given."""
        view = self._view(candidates, options)
        ends = [usual_end(view.study) if end is None else end]
        views = scenario_views(view, self._data, options, horizons=ends)
        return fields.scenarios(views, ax, rollout=True)

    def coefficients(self, candidates: Any, *, ax: Any = None, **options: Any) -> Axes:
        """Each term's coefficient beside that of `truth`."""
        study = set_up(candidates, self._data, **options)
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
        """It takes the view's own out of `options`, which leaves those of `evaluate`."""
        own = {k: options.pop(k) for k in ("member", "variable", "part") if k in options}
        return PlotView.of(set_up(candidates, self._data, **options), **own)
