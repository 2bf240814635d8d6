"""One self-contained page that says which equation to believe, and why."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import xarray as xr

from xpdeval._files import check_destination, replacing, sources_of
from xpdeval._threads import one_blas_thread
from xpdeval.metrics.catalogue import items_of
from xpdeval.reporting.page.dossier import Request, compile_dossier
from xpdeval.reporting.page.exhibits import exhibits
from xpdeval.reporting.page.sections import page
from xpdeval.solvers.settings import Solver
from xpdeval.study.metric import Metric


@one_blas_thread()
def report(
    candidates: Any,
    data: xr.DataArray | xr.Dataset | None,
    path: str | os.PathLike[str],
    *,
    truth: Any = None,
    metrics: str | Metric | Iterable[str | Metric] = "default",
    by: str | Iterable[str] | None = None,
    bc: Any = "auto",
    solver: Solver | None = None,
    dictionary: Any = None,
    protocol: str | None = None,
    train: Mapping[str, Any] | None = None,
    scales: Mapping[str, float | str] | str | None = None,
    seed: int = 0,
    time_unit: Any = None,
    expect: Mapping[str, bool] | None = None,
    thresholds: Mapping[str, tuple[float, float]] | None = None,
    generalize: bool | Literal["auto"] | Mapping[str, Any] = "auto",
    title: str = "Evaluation of discovered equations",
) -> Path:
    """Write the verdict, the ranking and each question's evidence and figures as one HTML file.

    The page needs no network and runs no script. Its path is returned.

    Parameters
    ----------
    candidates, data, truth, metrics, by, bc, solver, dictionary, protocol, train, scales, seed
        As for `evaluate`, and so is `time_unit`. On frames that are no trajectory, the default
        metrics gain the pattern statistics.
    path
        The file to write. One that is there already is replaced only by a finished page.
    expect, thresholds
        As for `verdict`. The properties in `expect` are added to the metrics.
    generalize
        "auto" tries two other starts, twice the data's span and convergence, if that is little
        work. True makes the full trial of `generalize`, a dict gives its options, and False makes
        none. The page says which it was.
    title
        The page's heading.
    """
    target = _destination(path, data)
    if not (isinstance(generalize, bool | Mapping) or generalize == "auto"):
        raise ValueError(
            'generalize= takes "auto", True, False or a dict of the options of generalize, '
            f'such as {{"horizons": [100]}}, not {generalize!r}.'
        )
    options = {"truth": truth, "by": by, "bc": bc, "solver": solver, "dictionary": dictionary}
    options |= {"protocol": protocol, "train": train, "scales": scales, "seed": seed}
    options |= {"time_unit": time_unit}
    # Each is read more than once.
    options = {k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()}
    chosen = items_of(metrics)
    judging = {"expect": expect, "thresholds": thresholds}
    dossier = compile_dossier(candidates, Request(data, chosen, options, judging, generalize))
    text = page(dossier, exhibits(dossier), str(title))
    with replacing(target) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")
    for alert in dossier.alerts:
        warnings.warn(alert, UserWarning, stacklevel=2)
    return target


def _destination(path: str | os.PathLike[str], data: Any) -> Path:
    target = check_destination(path, sources_of(data))
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file.")
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"A report is an HTML page, so its name must end in .html: {path}.")
    return target
