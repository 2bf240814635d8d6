"""The trap of a small residual: a solution that satisfies its law by doing nothing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xpdeval.study.case import Case
from xpdeval.study.inputs import Compared
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result
from xpdeval.study.statistics import Comparison, Pair
from xpdeval.study.study import Study

_SKETCHES = 16
# Shares of a variance, so a tenth and a hundredth in amplitude.
_COLLAPSED = 1e-2
_ALIVE = 1e-4


@dataclass(frozen=True)
class Activity(Comparison):
    """Each frame's variance, and a few random projections whose variance in time is its motion."""

    per_frame: ClassVar[bool] = True

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        # A collapsed field may still be held to the data at its edges.
        inner = (..., *(slice(1, -1) if size > 4 else slice(None) for size in pair.grid.shape))
        valid = np.broadcast_to(True if pair.valid is None else pair.valid, pair.reference.shape)
        valid = valid[inner].reshape(*valid.shape[:2], -1)
        count = valid.sum(axis=-1)
        shape = (valid.shape[-1], _SKETCHES)
        signs = pair.shared(self, lambda: np.random.default_rng(0).choice([-1.0, 1.0], shape))
        found = {"count": count.astype(float)}
        for name, values in (("prediction", pair.prediction), ("reference", pair.reference)):
            flat = values[inner].reshape(valid.shape)
            centred = (flat - (flat.sum(axis=-1) / np.maximum(count, 1))[..., None]) * valid
            found[name] = np.vecdot(centred, centred).real
            found[f"{name} sketch"] = (flat.real + flat.imag) @ signs
        return found


class Activities(Compared):
    @classmethod
    def comparison(cls, study: Study, params: Mapping[str, Any]) -> Activity:
        return Activity()


@register_metric(question="Q2", better="lower", suites=("physics",))
def trivial_solution(case: Case, sums: Activities) -> Result:
    r"""Whether the solution goes flat or stands still while the data keeps going.

    .. math:: \operatorname{Var} \hat u < 0.01 \operatorname{Var} u

    1 if so, in space or in time, and then a small residual means nothing: a flat field satisfies
    most laws (Figure 4 of the paper). Otherwise 0. It is judged on the later half of the frames in
    which the data stands above its noise, and works on predicted fields too.
    """
    data, members = case.data, case.data.field.n_members
    variances = np.max([np.resize(data.noise_variance(n), members) for n in case.variables], axis=0)
    total, count = (data.pool(data.label(v, "member")) for v in (variances, np.ones(members)))
    noise = sums["count"] * total / count
    signal = sums["reference"] - noise
    alive = (signal > _ALIVE * signal.max("t")) & (signal > noise) & (sums["count"] > 0)
    late = alive & (alive.cumsum("t") > alive.sum("t") / 2)
    structure = _ratio(sums["prediction"].where(late).sum("t"), signal.where(late).sum("t"))

    # A missing point would look like motion, so only the fullest frames are compared.
    full = sums["count"] == sums["count"].max("t")
    moved, observed = (
        ((sketch - sketch.mean("t")) ** 2).mean(("t", "bin"))
        for sketch in (sums[f"{name} sketch"].where(full) for name in ("prediction", "reference"))
    )
    floor = noise.max("t") + _ALIVE * signal.max("t").clip(min=0)
    motion = _ratio(moved, (observed - floor).where(observed > 3 * floor))

    least: Any = np.fmin(structure, motion)
    with np.errstate(invalid="ignore"):
        note = xr.apply_ufunc(_evidence, structure, motion, vectorize=True, output_dtypes=[object])
    status = xr.where(least.isnull(), "undefined", "ok")
    value = (least < _COLLAPSED).astype(float).where(least.notnull())
    return Result(value, status=status, note=note)


def _ratio(top: xr.DataArray, bottom: xr.DataArray) -> xr.DataArray:
    return top / bottom.where(bottom > 0)


def _evidence(structure: float, motion: float) -> str:
    if np.isnan(structure) and np.isnan(motion):
        return "the data itself has no structure or motion above its noise"
    shares = {"late structure": structure, "motion": motion}
    sizes = (f"{np.sqrt(s):.2g} of its {name}" for name, s in shares.items() if not np.isnan(s))
    still = "it stands still: " if motion < _COLLAPSED else ""
    verdict = "it goes flat: " if structure < _COLLAPSED else still
    return f"{verdict}against the data, it keeps {' and '.join(sizes)}"
