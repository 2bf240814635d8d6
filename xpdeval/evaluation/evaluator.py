"""Data that is prepared once, to score batch after batch of candidates."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from cachetools import LRUCache, cached

from xpdeval._threads import one_blas_thread
from xpdeval.equation import Equation
from xpdeval.evaluation.candidates import items_given
from xpdeval.evaluation.fitted import fit_among, parts_of, stacked
from xpdeval.evaluation.loss import Loss, PooledLoss
from xpdeval.evaluation.pooling import joined
from xpdeval.evaluation.separate import part_for, settings_of
from xpdeval.evaluation.setting import Setting
from xpdeval.evaluation.tabulation import tabulate, with_patterns
from xpdeval.fields.roles import Roles, spare_coordinates
from xpdeval.fields.several import AnyData, separate_runs
from xpdeval.metrics.catalogue import items_of, select
from xpdeval.study.metric import Metric
from xpdeval.study.options import Options


class Evaluator:
    """Scores any number of candidates against one data set, which it prepares once.

    It takes the options of `evaluate`. It holds the data itself and no copy, so make a new one if
    you change the data. It can be pickled for a process pool, whose workers each prepare the data
    once. Threads take turns. A dim such as r is a space axis from the first batch on that
    differentiates along it.

    Examples
    --------
    >>> import xarray as xr
    >>> x, t = np.linspace(0, 2 * np.pi, 64, endpoint=False), np.linspace(0, 1, 41)
    >>> u = xr.DataArray(np.exp(-t)[:, None] * np.sin(x), {"t": t, "x": x})
    >>> evaluator = Evaluator(u, metrics="weak_residual")
    >>> evaluator.loss(["u_t = u_xx", "u_t = 0.5*u_xx", "u_t = (u"]).round(6).tolist()
    [0.0, 0.25, inf]
    """

    def __init__(
        self,
        data: AnyData | None = None,
        *,
        metrics: str | Metric | Iterable[str | Metric] = "default",
        errors: str = "raise",
        **options: Any,
    ) -> None:
        if errors not in ("raise", "rows"):
            raise ValueError(f'errors must be "raise" or "rows", not {errors!r}.')
        self._data, self._errors, self._asked = data, errors, items_of(metrics)
        self._options = {k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()}
        self._metrics = select(self._asked)
        self._roles: Roles | None = None
        self._token, self._lock = uuid.uuid4().hex, threading.RLock()
        # With other coordinates, what is space is known only once there are candidates.
        self._is_open = bool(spare_coordinates(data))
        if not self._is_open:
            with one_blas_thread():
                self._prepare(())

    def _prepare(self, candidates: Any) -> None:
        """Prepare the data, unless that was done with the roles that these candidates need."""
        if self._roles is not None and not self._is_open:
            return
        stated = [self._options.get(name) for name in ("truth", "dictionary")]
        roles = (self._roles or Roles.of(self._data, stated)) | Roles.of(self._data, candidates)
        if roles != self._roles:
            data = roles.marked(self._data)
            self._runs = runs = separate_runs(data)
            self._settings = (
                settings_of(runs, **self._options) if runs else {(): Setting(data, **self._options)}
            )
            self._roles = roles
            vars(self).pop("_loss", None)

    def evaluate(self, candidates: Any) -> pd.DataFrame:
        """The table that `xpdeval.evaluate` gives for these candidates."""
        if fit_among(candidates):
            options = {"metrics": self._asked, "errors": self._errors, **self._options}
            return evaluate_fit(candidates, self._data, options)
        candidates = list(candidates) if isinstance(candidates, Iterator) else candidates
        with self._lock, one_blas_thread():
            self._prepare(candidates)
            if (runs := self._runs) is None:
                return self._table(self._settings[()], candidates)
            by = Options(by=self._options.get("by")).by
            pools = by is not None and not set(runs.dims) <= set(by)
            tables = {
                key: self._table(setting, part_for(candidates, runs, key), weighed=pools)
                for key, setting in self._settings.items()
            }
            return joined(tables, runs.dims, by, held_out=bool(self._options.get("train")))

    def _table(self, setting: Setting, candidates: Any, *, weighed: bool = False) -> pd.DataFrame:
        study, metrics = setting.study(candidates, self._errors), self._metrics
        if "default" in self._asked:
            metrics = with_patterns(metrics, study)
        return tabulate(study, metrics, weighed=weighed)

    def loss(self, candidates: Any, *, refit: bool = False) -> Any:
        """The one metric, pooled and signed so that lower is better: a float, or an array of them.

        It is `inf` for a candidate that cannot be read, or whose row is not `ok`. Each is scored
        alone. With `refit`, a candidate's terms are scored at their least-squares coefficients.
        A `Fit` gives an array by model; under `each`, of means over the labels.
        """
        if fit_among(candidates):
            options = {"metrics": self._asked, **self._options, "by": ()}
            parts = parts_of(candidates, self._data, options)
            found = [
                Evaluator(p.data, **p.options).loss(p.candidates.values(), refit=refit)
                for p in parts
            ]
            names = [name for part in parts for name in part.candidates]
            means = pd.Series(np.concatenate(found), names).groupby(level=0, sort=False).mean()
            return np.array(means)
        items = items_given(candidates)
        with self._lock, one_blas_thread():
            self._prepare(items)
            losses = [self._loss.of(item, refit) for item in items]
        # A dict of coefficients by term is one equation, and so is (names, coefficients).
        return losses[0] if len(items) == 1 and items[0] is candidates else np.array(losses, float)

    def refit(self, candidate: Any) -> Equation:
        """The equation that ``loss(candidate, refit=True)`` scores."""
        with self._lock, one_blas_thread():
            self._prepare(candidate)
            return self._loss.refit(candidate)

    @cached_property
    def _loss(self) -> Loss | PooledLoss:
        if len(self._metrics) != 1:
            raise ValueError(
                f"A loss is one metric, and this Evaluator has {len(self._metrics)}. Make one "
                'with metrics="weak_residual", for instance.'
            )
        if self._runs:
            return PooledLoss(self._metrics[0], self._settings.values())
        return Loss(self._metrics[0], self._settings[()].pooled())

    def __reduce__(self) -> tuple[Any, ...]:
        options = {**self._options, "metrics": self._asked, "errors": self._errors}
        return _in_this_process, (self._token, self._data, options)

    def __repr__(self) -> str:
        return f"<Evaluator of {', '.join(metric.label() for metric in self._metrics)}>"


def evaluate_fit(candidates: Any, data: AnyData | None, options: dict[str, Any]) -> pd.DataFrame:
    """Each model under its own walls and start, and each member at its own constants."""
    by: Any = Options(by=options.get("by")).by
    options = options | {"metrics": items_of(options["metrics"])}
    parts, tables = parts_of(candidates, data, options), []
    for part in parts:
        own: Any = by and tuple(dim for dim in by if dim not in part.labels)
        evaluator = Evaluator(part.data, **part.options | {"by": own})
        if by is None or set(part.labels) <= set(by):
            tables.append(evaluator.evaluate(part.candidates))
            continue
        with one_blas_thread():
            evaluator._prepare(part.candidates)
            settings = evaluator._settings.values()
            tables.append(
                pd.concat(evaluator._table(s, part.candidates, weighed=True) for s in settings)
            )
    return stacked(parts, tables, by)


# A pool pickles the evaluator anew for every task, and its worker must not start again each time.
@cached(LRUCache(2), key=lambda token, *_: token, lock=threading.Lock())
def _in_this_process(token: str, data: Any, options: dict[str, Any]) -> Evaluator:
    return Evaluator(data, **options)
