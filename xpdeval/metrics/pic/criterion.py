"""The criterion of Xu, Zeng and Zhang: unstable coefficients times physical misfit."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from xpdeval.metrics.pic.losses import Training, by_network, by_solver, horizon_table
from xpdeval.metrics.residuals.segments import Restarted
from xpdeval.study.case import Case
from xpdeval.study.caveats import Code
from xpdeval.study.inputs import Input
from xpdeval.study.registry import register_metric
from xpdeval.study.residuals.residual import WeakResiduals, labelled
from xpdeval.study.result import Missing, Result, Undefined
from xpdeval.study.study import Study
from xpdeval.study.trials import wall_tags

_METHODS = ("network", "fast")


@dataclass(frozen=True, eq=False)
class Request(Input):
    """A case for which the criterion was asked for by name, and can be had."""

    case: Case

    needs = ("data", "equation")

    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Any]:
        if params["method"] != "fast" or not (weak := tuple(WeakResiduals.statistics(study, {}))):
            return ()
        return (*weak, horizon_table(study), *Restarted.statistics(study, {"frames": None}))

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> Request:
        study = case.study
        if params["method"] not in _METHODS:
            raise ValueError(
                f"method cannot be {params['method']!r}. Choose from: {', '.join(_METHODS)}."
            )
        if not params.get("named"):
            raise Missing(
                'trains a network: ask for "pic" by name, or metric("pic", method="fast")'
            )
        if study.data.no_trajectory:
            raise Undefined(study.data.no_trajectory, Code.NO_TRAJECTORY)
        if any(dim not in study.data.field.ensemble for dim in study.by):
            raise Undefined("judges the record as a whole, so it has no value by time or place")
        if not any(law.rhs.terms for law in case.equation.laws):
            raise Undefined("the equation has no terms whose coefficients could vary")
        return cls(case)


@register_metric(question="Q3", also=("Q1", "Q2"), better="lower", per_field=False)
def pic(
    request: Request,
    *,
    method: str = "network",
    steps: int = 4000,
    pinn_steps: int = 300,
    weight: float = 0.1,
    refit: bool = True,
    device: Any = "cpu",
) -> Iterator[Result]:
    r"""The physics-informed information criterion, and its two factors.

    .. math:: \mathrm{PIC} = L_r \times L_p

    From Xu, Zeng and Zhang (2023); equation (35) of Mathevon et al. A network, trained for `steps`
    and shared by all candidates, smooths the data. The redundancy loss is the mean coefficient of
    variation of the coefficients, refitted over ten moving horizons: a needless term's wanders. The
    physical loss is how far, as a share of the data's range, the network moves when trained for
    `pinn_steps` more under the equation, whose relative residual has the given `weight`. As in the
    authors' code the coefficients are refitted as it goes, so only the terms are judged; pass
    ``refit=False`` to hold the stated ones. It needs the `pic` extra, runs on PyTorch's `device`,
    and is skipped in suites.

    ``method="fast"`` needs no network. It refits in weak form, and its physical loss is the error,
    less the noise, of the runs of `segment_nmse` under the stated coefficients. Values of the two
    methods cannot be compared.
    """
    case = request.case
    if method == "fast":
        losses = by_solver(case)
    else:
        if (
            not all(isinstance(n, Integral) and n > 0 for n in (steps, pinn_steps))
            or not weight > 0
        ):
            raise ValueError(
                "steps and pinn_steps must be positive whole numbers, and weight positive."
            )
        case.usage.data = True
        losses = by_network(case, Training(steps, pinn_steps, weight, refit, device))
    diverged, study = losses.status == "diverged", case.study
    walls = wall_tags(study) if method == "fast" else {}
    with np.errstate(invalid="ignore"):
        product = np.where(diverged, np.inf, losses.redundancy * losses.physical)
    status, note = labelled(study, losses.status), labelled(study, losses.note)
    yield Result(labelled(study, product), math.nan, None, status, note, walls)
    # The refits owe nothing to a run, so its troubles are not theirs.
    spared = diverged | (method == "fast")
    yield Result(
        labelled(study, losses.redundancy),
        math.nan,
        status=labelled(study, np.where(spared, "ok", losses.status)),
        note=labelled(study, np.where(spared, "", losses.note)),
        tags={"loss": "redundancy"},
    )
    tags = {"loss": "physical", **walls}
    yield Result(labelled(study, losses.physical), math.nan, None, status, note, tags)
