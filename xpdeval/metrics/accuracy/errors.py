"""Errors of the solution, point by point."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xpdeval.study.error_sums import (
    AbsoluteErrors,
    ErrorSums,
    LargestErrors,
    PointSums,
    RelativeAbsoluteErrors,
    SquaredErrors,
    point_count,
)
from xpdeval.study.inputs import Compared
from xpdeval.study.ratios import ratio, share
from xpdeval.study.registry import register_metric
from xpdeval.study.statistics import Comparison, Pair
from xpdeval.study.study import Study


@register_metric(question="Q1", also=("Q4",), better="lower", suites=("paper",))
def mse(errors: SquaredErrors) -> xr.DataArray:
    r"""Mean squared error of the solution.

    .. math:: \frac1n \sum |\hat u - u|^2

    0 is perfect. It has the units of u squared, so it cannot be compared between data sets.
    Equation 18 of the paper.
    """
    return ratio(errors.squared, errors.count)


@register_metric(question="Q1", also=("Q4",), better="lower")
def rmse(errors: SquaredErrors) -> xr.DataArray:
    r"""Root mean squared error of the solution.

    .. math:: \sqrt{\tfrac1n \sum |\hat u - u|^2}

    0 is perfect. It has the units of u, and on noisy data cannot fall below the noise.
    """
    return mse(errors) ** 0.5


@register_metric(question="Q1", also=("Q4",), better="lower")
def mae(errors: AbsoluteErrors) -> xr.DataArray:
    r"""Mean absolute error of the solution.

    .. math:: \frac1n \sum |\hat u - u|

    0 is perfect. It has the units of u, and minds a few large errors less than `rmse` does.
    """
    return ratio(errors.absolute, errors.count)


@register_metric(question="Q1", also=("Q4",), better="lower", suites=("default", "paper"))
def nmse(errors: SquaredErrors) -> xr.DataArray:
    r"""Squared error relative to the reference's energy.

    .. math:: \sum |\hat u - u|^2 \big/ \sum |u|^2

    0 is perfect, and predicting zero scores 1. A large mean flatters it: see `nmse_centered`. On
    chaotic data it saturates near 2 for any equation: read it beside `valid_time`. A system's
    pooled row is led by its largest field. Equation 19 of the paper.
    """
    return ratio(errors.squared, errors.reference_squared)


@register_metric(question="Q1", also=("Q4",), better="lower", suites=("default", "paper"))
def nmae(errors: RelativeAbsoluteErrors) -> xr.DataArray:
    r"""Absolute error relative to the reference's size.

    .. math:: \sum |\hat u - u| \big/ \sum |u|

    0 is perfect, and predicting zero scores 1. It has the pitfalls of `nmse`. Equation 20 of the
    paper.
    """
    return ratio(errors.absolute, errors.reference_absolute)


@register_metric(question="Q1", also=("Q4",), better="lower")
def max_error(errors: LargestErrors) -> xr.DataArray:
    r"""The largest error at any point.

    .. math:: \max |\hat u - u|

    0 is perfect. One outlier in the data decides it, and with noise it grows with the data's size.
    """
    return errors.largest.where(errors.count > 0)


@dataclass(frozen=True)
class _Centred(PointSums):
    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        if not pair.kept:
            return {"variation": pair.frame_variation}
        return {"variation": pair.dot(centred := pair.centred_reference(), centred)}


class CentredErrors(SquaredErrors):
    gathered = (*SquaredErrors.gathered, _Centred())


@register_metric(question="Q1", also=("Q4",), better="lower", suites=("paper",))
def nmse_centered(errors: CentredErrors) -> xr.DataArray:
    r"""Squared error relative to the reference's variation in space.

    .. math:: \sum |\hat u - u|^2 \big/ \sum |u - \bar u(t)|^2

    0 is perfect, and predicting each frame's spatial mean scores 1. It is `undefined` for frames
    that are uniform. Section 4.1 of the paper.
    """
    variation = errors.case.sum(_Centred(), "variation")
    # What is left of a uniform frame after its mean is taken away is rounding.
    rounding = variation.values <= 1e-28 * errors.reference_squared.values
    return ratio(errors.squared, variation.copy(data=np.where(rounding, 0, variation.values)))


@dataclass(frozen=True)
class _Integrals(PointSums):
    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        weights = pair.grid.weights
        if pair.valid is None and not pair.kept and pair.grid.fourier:
            frames = np.ones_like(pair.frame_error)
            return {"squared": pair.frame_error * weights.flat[0], "frames": frames}
        volume = np.broadcast_to(weights / weights.sum(), pair.reference.shape)
        return {
            "squared": pair.dot(pair.error, pair.error * weights),
            "frames": pair.total(volume if pair.valid is None else volume * pair.valid),
        }


class IntegratedErrors(ErrorSums):
    gathered = (_Integrals(),)


@register_metric(question="Q1", also=("Q2", "Q4"), better="lower", suites=("paper",))
def rollout(errors: IntegratedErrors) -> xr.DataArray:
    r"""The squared L2 error of a frame, averaged over the frames.

    .. math:: \frac{1}{N_T} \sum_i \int_\Omega |\hat u(t_i) - u(t_i)|^2 \, dx

    0 is perfect. It grows with the size of the domain, and on chaotic data it saturates even for
    the true law. With ``by="t"`` each frame has its own error, whose running mean is the paper's
    curve. A masked frame is scaled up to the whole domain. Equations 24 and 39 of the paper.
    """
    return ratio(*(errors.case.sum(_Integrals(), name) for name in ("squared", "frames")))


@dataclass(frozen=True)
class _Products(PointSums):
    """`offsets` are taken off first, where a mean is so large that it would swamp the variance."""

    offsets: tuple[tuple[str, complex], ...]

    def sums(self, pair: Pair) -> dict[str, np.ndarray]:
        offset = dict(self.offsets).get(pair.variable, 0.0)
        own, energy = pair.dot(pair.prediction, pair.prediction), pair.frame_energy
        # The error gives the cross sum, unless one field's size would swamp the other's.
        if pair.kept or offset or (np.maximum(own, energy) > 1e4 * np.minimum(own, energy)).any():
            shift = offset if pair.valid is None else offset * pair.valid
            p, r = pair.prediction - shift, pair.reference - shift
            sums = pair.total(p), pair.total(r), pair.dot(p, p), pair.dot(r, r), pair.dot(p, r)
        else:
            cross = (own + energy - pair.frame_error) / 2
            sums = pair.total(pair.prediction), pair.frame_total, own, energy, cross
        return dict(zip(("p", "r", "pp", "rr", "pr"), sums, strict=True), count=point_count(pair))


class CrossMoments(Compared):
    @classmethod
    def comparison(cls, study: Study, params: Mapping[str, Any]) -> Comparison:
        mean, spread = study.data.probe.mean, study.data.probe.std
        return _Products(tuple((n, mean[n]) for n in mean if abs(mean[n]) > 10 * spread[n]))


@register_metric(question="Q1", better="higher", worst=-1.0)
def correlation(moments: CrossMoments) -> xr.DataArray:
    r"""Pearson's correlation between the solution and the reference, over all points.

    .. math:: \mathrm{cov}(\hat u, u) \big/ \sqrt{\mathrm{var}\, \hat u \; \mathrm{var}\, u}

    From -1 to 1, which is perfect. It is blind to a wrong amplitude or mean, and `undefined` for
    a constant field. A system's fields are each centred on their own mean.
    """
    predicted, reference, cross = np.zeros((3, *moments["count"].shape))
    for field in map(moments.of_field, moments.case.variables):
        p, r, pp, rr, pr, count = (field[n].values for n in ("p", "r", "pp", "rr", "pr", "count"))
        own, seen = (squares - abs(t) ** 2 / count.clip(1) for squares, t in ((pp, p), (rr, r)))
        # What is left of a constant field's variance is rounding.
        predicted += np.where(own > 1e-13 * pp, own, 0)
        reference += np.where(seen > 1e-13 * rr, seen, 0)
        cross += pr - (p.conj() * r).real / count.clip(1)
    return moments["count"].copy(data=np.clip(share(cross, np.sqrt(predicted * reference)), -1, 1))
