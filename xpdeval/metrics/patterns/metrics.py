"""Long-run statistics and pattern metrics."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xpdeval.metrics.patterns import features, likeness, spots, trajectory
from xpdeval.metrics.patterns.features import Feature
from xpdeval.metrics.patterns.matching import Sampling, fits_length, match, sittings
from xpdeval.metrics.patterns.spots import Gauge
from xpdeval.numerics.orientation import FOLDS
from xpdeval.study.case import Case
from xpdeval.study.inputs import Input
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined
from xpdeval.study.study import Candidate, Study


def _sampling(params: Mapping[str, Any]) -> Sampling:
    return Sampling(params["members"], params["roughness"], params["wavelengths"])


def _by_ensemble(study: Study, candidate: Candidate) -> bool:
    return candidate.equation is not None and bool(study.data.no_trajectory)


@dataclass(frozen=True)
class _Statistics(Input):
    """One statistic of the data and of a candidate, by whichever way the data allows."""

    case: Case
    params: Mapping[str, Any]
    needs = ("data",)
    needs_order: ClassVar[bool] = False

    @classmethod
    def feature(cls, study: Study, params: Mapping[str, Any]) -> Feature | None:
        return None

    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Any]:
        _sampling(params)
        if cls.needs_order and len(study.data.field.space) < 2:
            return
        if feature := cls.feature(study, params):
            following = (c for c in study.everyone if not _by_ensemble(study, c))
            yield from trajectory.requests(study, feature, following)
        for candidate in (c for c in study.everyone if _by_ensemble(study, c)):
            for name in candidate.variables:
                yield from {sittings(study, name), sittings(study, name, order=cls.needs_order)}

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> _Statistics:
        return cls(case, params)

    @property
    def sampling(self) -> Sampling:
        return _sampling(self.params)

    def compare(self, gauge: Gauge) -> Result:
        """For a system, the mean over its fields."""
        case, study = self.case, self.case.study
        cases = [replace(case, variables=(name,)) for name in case.variables]
        if _by_ensemble(study, case.candidate):
            results = [spots.compare(one, gauge, self.sampling) for one in cases]
        else:
            feature = self.feature(study, self.params)
            assert feature is not None
            results = [trajectory.compare(one, feature) for one in cases]
        return results[0] if len(results) == 1 else _mean(results)


def _mean(results: list[Result]) -> Result:
    def mean(parts: list[Any]) -> Any:
        return None if parts[0] is None else sum(parts) / len(parts)

    value, uncertainty, expected = (
        mean([getattr(result, part) for result in results])
        for part in ("value", "uncertainty", "expected")
    )
    if isinstance(results[0].status, str):
        return Result(value, uncertainty, expected)
    statuses, notes = (np.array([getattr(r, part) for r in results]) for part in ("status", "note"))
    worst = (
        (statuses[..., None] == np.array(spots.STATUSES, object))
        .argmax(axis=-1)
        .argmax(axis=0)[None]
    )
    status, note = (
        xr.DataArray(np.take_along_axis(part, worst, 0)[0, ...], dims=value.dims)
        for part in (statuses, notes)
    )
    return Result(value, uncertainty, expected, status, note)


class _Spectra(_Statistics):
    @classmethod
    def feature(cls, study: Study, params: Mapping[str, Any]) -> Feature:
        return features.Spectrum()


class _Wavelengths(_Statistics):
    @classmethod
    def feature(cls, study: Study, params: Mapping[str, Any]) -> Feature:
        return features.Wavelength()


class _Histograms(_Statistics):
    @classmethod
    def feature(cls, study: Study, params: Mapping[str, Any]) -> Feature:
        return study.cached("histogram", lambda: features.Histogram(tuple(_ranges(study))))


def _ranges(study: Study) -> Iterator[tuple[str, float, float]]:
    """Somewhat more than the data's range, which a few outliers do not stretch."""
    for name, values in study.data.probe.runs.values.items():
        known = values[np.isfinite(values)]
        known = np.abs(known) if np.iscomplexobj(known) else known
        low, high = np.quantile(known, [1e-3, 1 - 1e-3]) if known.size else (0.0, 0.0)
        margin = 0.25 * (high - low) or study.data.probe.std[name] or 1.0
        margin = max(margin if math.isfinite(margin) else 1.0, 1e-9 * abs(high))
        yield name, float(low - margin), float(high + margin)


class _Orders(_Statistics):
    needs_order = True

    @classmethod
    def feature(cls, study: Study, params: Mapping[str, Any]) -> Feature:
        return features.Order(_folds(params["fold"]))


def _folds(fold: int | None) -> tuple[int, ...]:
    if fold is not None and fold not in FOLDS:
        raise ValueError(f"fold must be 2, 4, 6 or None for all three, not {fold!r}.")
    return FOLDS if fold is None else (fold,)


@register_metric(question="Q1", also=("Q4",), better="lower", suites=("default",))
def spectrum_distance(
    spectra: _Spectra, *, members: int = 4, roughness: float = 0.01, wavelengths: int | None = None
) -> Result:
    r"""Distance between radial power spectra, which chaos and position do not affect.

    .. math:: \Big(\sum_k \big(\sqrt{\hat E_k + N_k} - \sqrt{E_k}\big)^2
        \Big/ \sum_k (E_k - N_k)\Big)^{1/2}

    :math:`E_k` is the data's variance in the shell of wavenumber :math:`k`, averaged over frames,
    and :math:`N_k` the part of it that is noise. 0 is perfect, an amplitude 10% off scores
    0.1, a flat field 1, and a pattern of equal strength at another wavelength √2. The mean is left
    out, axes between walls are tapered, and masked points are dropped from both sides. `expected`
    is what an independent record would score, from how the data's own spectrum wanders in time; it
    overstates the floor on a transient.

    Where frames are incoherent or `scales` are fitted, each frame is compared with `members`
    seeded runs from noise of size `roughness`, in a box `wavelengths` wide (64, 12 and 5 in 1-D,
    2-D and 3-D), and `expected` comes from the scatter of the runs and of the frame's halves.
    A system's pooled row is the mean over its fields.
    """
    gauge = Gauge(lambda ours, theirs, _: likeness.spectrum_gap(ours, theirs), spectral=True)
    return spectra.compare(gauge)


@register_metric(question="Q1", also=("Q4",), better="lower")
def histogram_distance(
    histograms: _Histograms,
    *,
    members: int = 4,
    roughness: float = 0.01,
    wavelengths: int | None = None,
) -> Result:
    r"""Distance between the distributions of values, wherever in space and time they occur.

    .. math:: \frac{1}{\sigma} \int |\hat F(v) - F(v)|\,dv

    The Wasserstein distance of order 1 between the cumulative distributions, over the data's
    standard deviation: 0 is perfect, and an offset of 0.1 σ scores 0.1. The prediction is first
    given the data's noise. Complex fields are compared by modulus, and images whatever
    their brightness. `expected` and the ensemble's options are as for `spectrum_distance`.
    """

    def gap(ours: Any, theirs: Any, centred: bool) -> float:
        return likeness.histogram_gap(ours, theirs, centred=centred)

    return histograms.compare(Gauge(gap))


@register_metric(question="Q1", better="lower")
def wavelength_error(
    spectra: _Wavelengths,
    *,
    members: int = 4,
    roughness: float = 0.01,
    wavelengths: int | None = None,
) -> Result:
    r"""Relative error of the pattern's dominant wavelength.

    .. math:: |\hat\lambda / \lambda - 1|, \qquad
        \ln\frac{2\pi}{\lambda} = \frac{\int S^2 \ln k \; d\ln k}{\int S^2 \, d\ln k}

    :math:`S` is the variance per unit of :math:`\ln k`, less noise; squaring it favours the
    peak over harmonics and background. 0 is perfect. Uneven lighting reads as a long wave, so
    level images first. It is `undefined` if the length scale is fitted, or the prediction flat.
    `expected` and the ensemble's options are as for `spectrum_distance`.
    """
    if fits_length(spectra.case.study) and spectra.case.equation is not None:
        raise Undefined("the length scale is fitted, which makes the wavelengths agree")

    def words(ours: Any, theirs: Any) -> str:
        return features.wavelength_words(math.tau / ours.wavenumber, math.tau / theirs.wavenumber)

    gauge = Gauge(
        lambda ours, theirs, _: likeness.wavelength_gap(ours, theirs),
        words,
        needs_pattern=True,
        spectral=True,
    )
    return spectra.compare(gauge)


@register_metric(question="Q1", better="lower")
def order_parameter_error(
    orders: _Orders,
    *,
    fold: int | None = None,
    members: int = 4,
    roughness: float = 0.01,
    wavelengths: int | None = None,
) -> Result:
    r"""Error in the pattern's symmetry: stripes, squares or hexagons.

    .. math:: \Big(\sum_{n=2,4,6} (\hat\psi_n - \psi_n)^2\Big)^{1/2}, \qquad
        \psi_n = \frac{\langle |\sum_j p_j e^{i n \theta_j}| \rangle}{\langle \sum_j p_j \rangle}

    Near each point, the pattern is taken as waves of about its dominant wavelength, with powers
    :math:`p_j` and directions :math:`\theta_j`; the brackets average over the frame, so domains
    that lie differently do not cancel. :math:`(\psi_2, \psi_4, \psi_6)` is (1, 1, 1) for stripes,
    (0, 1, 0) for squares, (0, 0, 1) for hexagons, and near 0.4 each for a random field. In 3-D,
    spherical harmonics stand for :math:`e^{in\theta}`, as in Steinhardt's bond order; in 1-D it
    is `undefined`. 0 is perfect and √3 the most. `fold` keeps one :math:`n`. `expected`
    and the ensemble's options are as for `spectrum_distance`.
    """
    folds = _folds(fold)
    if len(orders.case.data.field.space) < 2:
        raise Undefined("a pattern on a line has no orientation")
    gauge = Gauge(
        lambda ours, theirs, _: float(features.order_gap(ours.order, theirs.order, folds)),
        lambda ours, theirs: features.order_words(ours.order, theirs.order),
        needs_pattern=True,
        needs_order=True,
    )
    return orders.compare(gauge)


@register_metric(question="Q1", better="neither", per_field=False, needs=("equation",))
def fitted_scale(
    frames: _Statistics,
    *,
    members: int = 4,
    roughness: float = 0.01,
    wavelengths: int | None = None,
) -> Iterator[Result]:
    r"""The equation's units in the data's, for those that the pattern metrics fitted.

    .. math:: s_x, s_t = \arg\min \sum (d_\mathrm{spectrum}^2 + d_\mathrm{histogram}^2), \qquad
        s_u = \operatorname{median} \frac{\sigma}{\hat\sigma}

    One row per scale, over all frames; each can be passed back as `scales`. The time is searched
    in steps of 25%, and frames that all show a finished pattern bound it from one side only.
    """
    case = frames.case
    scales = {}
    if _by_ensemble(case.study, case.candidate):
        found = match(case, frames.sampling)
        if found.ensemble.failure:
            failure = found.ensemble.failure
            yield Result(math.nan, math.nan, math.nan, failure.status, failure.note)
            return
        scales = spots.fitted_scales(case, found)
    if not scales:
        raise Undefined('no scale is fitted: pass scales="fit"')
    for name, scale in scales.items():
        rough = "searched in steps of 25%; finished patterns bound it from one side only"
        yield Result(scale, math.nan, note=rough if name == "t" else "", tags={"of": name})
