"""One self-contained page that says which equation to believe, and why."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import xarray as xr

from xpdeval._files import check_destination, sources_of, written
from xpdeval._threads import one_blas_thread
from xpdeval.evaluation.fitted import NotScorable, fit_among
from xpdeval.evaluation.setting import set_up
from xpdeval.fields.several import separate_runs
from xpdeval.fields.tidy import sample_dim
from xpdeval.metrics.catalogue import items_of
from xpdeval.reporting.page.contents import ReportData, evaluate_into
from xpdeval.reporting.page.of_fit import contents_of_fit
from xpdeval.reporting.page.rendering import render, render_fit
from xpdeval.study.metric import Metric


class ReportPath(type(Path())):  # type: ignore[misc]
    """The path of a report, with the `table` and the `verdict` that the page shows."""

    table: pd.DataFrame
    verdict: pd.DataFrame


@one_blas_thread()
def report(
    candidates: Any,
    data: xr.DataArray | xr.Dataset | None,
    path: str | os.PathLike[str],
    *,
    metrics: str | Metric | Iterable[str | Metric] = "default",
    expect: Mapping[str, bool] | None = None,
    thresholds: Mapping[str, tuple[float, float]] | None = None,
    generalize: bool | Literal["auto"] | Mapping[str, Any] = False,
    figures: Literal["main", "all"] = "main",
    title: str = "Evaluation of discovered equations",
    **options: Any,
) -> ReportPath:
    """Write the verdict, the ranking and each question's evidence and figures as one HTML file.

    The page needs no network and runs no script. Its path is returned, with the `.table` and the
    `.verdict` that it shows, unless it holds a fit alone.

    Parameters
    ----------
    candidates, data, metrics, options
        As for `evaluate`, whose every option it takes. The default metrics gain `missing_term`, and
        on frames that are no trajectory the pattern statistics. For a `Fit` the page also holds
        its constants, the comparison and its plots, and `data` may be None for the fit's own.
    path
        The file to write. One that is there already is replaced only by a finished page.
    expect, thresholds
        As for `verdict`. The properties in `expect` are added to the metrics.
    generalize
        "auto" tries two other starts, twice the data's span and convergence, if that is little
        work. True makes the full trial of `generalize`, a dict gives its options, and False makes
        none. The page says which it was.
    figures
        "all" adds maps of the error, of the error by scale and of the residual.
    title
        The page's heading.
    """
    fit = fit_among(candidates)
    data = fit.data if fit and data is None else data
    target = ReportPath(check_destination(path, sources_of(data)))
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file.")
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"A report is an HTML page, so its name must end in .html: {path}.")
    if not (isinstance(generalize, bool | Mapping) or generalize == "auto"):
        raise ValueError(
            'generalize= takes "auto", True, False or a dict of the options of generalize, '
            f'such as {{"horizons": [100]}}, not {generalize!r}.'
        )
    if figures not in ("main", "all"):
        raise ValueError(f'figures= takes "main" or "all", not {figures!r}.')
    # Each is read more than once.
    options = {k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()}
    judging = {"expect": expect, "thresholds": thresholds}
    asked: dict[str, Any] = {
        "metrics": list(items_of(metrics)),
        "judging": judging,
        "generalize": generalize,
        "all_figures": figures == "all",
    }
    if fit is None:
        contents = ReportData(set_up(candidates, data, **options), data, options=options, **asked)
        evaluate_into(contents)
    else:
        try:
            if separate_runs(data) or sample_dim(data):
                raise NotScorable("the data is not on one grid. evaluate(fit, data) scores it.")
            contents = contents_of_fit(candidates, data, options, **asked)
        except NotScorable as reason:
            written(render_fit(fit, str(reason), str(title)), target)
            return target
    written(render(contents, str(title), fit), target)
    for alert in contents.alerts:
        warnings.warn(alert, UserWarning, stacklevel=2)
    target.table, target.verdict = contents.table, contents.answers
    return target
