"""Long-run statistics and pattern metrics."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xpdeval.metrics.patterns import frame_statistics as fs
from xpdeval.metrics.patterns import scale_fit, snapshots, trajectory
from xpdeval.metrics.patterns.ensemble import Sampling
from xpdeval.metrics.patterns.frame_statistics import FrameStatistics
from xpdeval.metrics.patterns.observed import Snapshots
from xpdeval.numerics.spectra.morphology import polarity
from xpdeval.numerics.spectra.orientation import FOLDS
from xpdeval.study.case import Case
from xpdeval.study.inputs import Input
from xpdeval.study.registry import register_metric
from xpdeval.study.result import Result, Undefined
from xpdeval.study.study import Candidate, Study


def _by_ensemble(study: Study, candidate: Candidate) -> bool:
    return candidate.equation is not None and bool(study.data.no_trajectory)


@dataclass(frozen=True)
class _Spectra(Input):
    """One `part` of the statistics of the data and of a candidate, gathered as the data allows."""

    case: Case
    needs = ("data",)
    part: ClassVar[fs.Part] = "power"

    @classmethod
    def statistics(cls, study: Study, params: Mapping[str, Any]) -> Iterable[Any]:
        data, shape = study.data, cls.part in ("order", "morphology")
        for candidate in () if shape and len(data.field.space) < 2 else study.everyone:
            for name in candidate.variables:
                if _by_ensemble(study, candidate):
                    yield Snapshots.of(data, name)
                else:
                    yield trajectory.predicted(study, cls.part, candidate)
                    yield trajectory.observed(data, cls.part, name)

    @classmethod
    def of(cls, case: Case, params: Mapping[str, Any]) -> _Spectra:
        return cls(case)

    def compare(self, sampling: Sampling, gap: Callable, words: Callable | None = None) -> Result:
        """For a system, the mean over its fields."""
        case, data, distance = self.case, self.case.data, fs.Distance(self.part, gap, words)
        alone = _by_ensemble(case.study, case.candidate)
        fields = [
            snapshots.scores(one, distance, sampling) if alone else trajectory.scores(one, distance)
            for one in (replace(case, variables=(name,)) for name in case.variables)
        ]
        cells = np.array([fs.mean_score(cell) for cell in zip(*fields, strict=True)], object)
        dims = [dim for dim in (*data.field.ensemble, "t") if dim in data.by]
        columns = cells.T.reshape(-1, *(data.field.data.sizes[dim] for dim in dims))
        value, error, floor = (xr.DataArray(part, dims=dims) for part in columns[:3].astype(float))
        status, note = (xr.DataArray(part, dims=dims) if dims else part for part in columns[3:])
        if alone:
            caveats = snapshots.caveats(case, self.part, sampling, float(floor.fillna(0).mean()))
            return Result(value, error, floor, status, note, caveats=caveats)
        return Result(value, None, None if "t" in dims else floor, status, note)


class _Histograms(_Spectra):
    part = "quantiles"


class _Orders(_Spectra):
    part = "order"


class _Morphologies(_Spectra):
    part = "morphology"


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
    Replicates at one time raise it to their scatter. An image's spectrum keeps only the band of
    its pattern. A system's pooled row is the mean over its fields.
    """
    return spectra.compare(Sampling(members, roughness, wavelengths), fs.spectrum_gap)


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
    return histograms.compare(Sampling(members, roughness, wavelengths), fs.quantile_gap)


@register_metric(question="Q1", better="lower")
def wavelength_error(
    spectra: _Spectra, *, members: int = 4, roughness: float = 0.01, wavelengths: int | None = None
) -> Result:
    r"""Relative error of the pattern's dominant wavelength.

    .. math:: |\hat\lambda / \lambda - 1|, \qquad
        \ln\frac{2\pi}{\lambda} = \frac{\int S^2 \ln k \; d\ln k}{\int S^2 \, d\ln k}

    :math:`S` is the variance per unit of :math:`\ln k`, less noise; squaring it favours the
    peak over harmonics and background. 0 is perfect. Of an image, only the band of its pattern
    counts. It is `undefined` if the length scale is fitted, or the prediction flat.
    `expected` and the ensemble's options are as for `spectrum_distance`.
    """
    if scale_fit.fits_length(spectra.case.data) and spectra.case.equation is not None:
        raise Undefined("the length scale is fitted, which makes the wavelengths agree")

    def gap(ours: FrameStatistics, theirs: FrameStatistics) -> np.ndarray:
        return np.abs(theirs.wavenumber / ours.wavenumber - 1)

    def words(ours: FrameStatistics, theirs: FrameStatistics, cell: tuple[int, ...]) -> str:
        own, seen = (math.tau / side.wavenumber[cell] for side in (ours, theirs))
        return f"wavelength {own:.4g} against the data's {seen:.4g}"

    return spectra.compare(Sampling(members, roughness, wavelengths), gap, words)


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
    if fold is not None and fold not in FOLDS:
        raise ValueError(f"fold must be 2, 4, 6 or None for all three, not {fold!r}.")
    if len(orders.case.data.field.space) < 2:
        raise Undefined("a pattern on a line has no orientation")

    def gap(ours: FrameStatistics, theirs: FrameStatistics) -> np.ndarray:
        kept = np.isin(FOLDS, fold or FOLDS)
        return np.linalg.norm((ours.order - theirs.order)[..., kept], axis=-1)

    def words(ours: FrameStatistics, theirs: FrameStatistics, cell: tuple[int, ...]) -> str:
        own, seen = (", ".join(f"{n:.2f}" for n in side.order[cell]) for side in (ours, theirs))
        return f"2-, 4- and 6-fold order {own} against the data's {seen}"

    return orders.compare(Sampling(members, roughness, wavelengths), gap, words)


@register_metric(question="Q1", better="lower")
def morphology_distance(
    shapes: _Morphologies,
    *,
    members: int = 4,
    roughness: float = 0.01,
    wavelengths: int | None = None,
) -> Result:
    r"""Distance between the shapes of level sets: holes, bumps, stripes, cells or mere noise.

    .. math:: \Big(\sum_f (\hat\chi_f - \chi_f)^2 + (\hat\ell_f - \ell_f)^2\Big)^{1/2}

    The Minkowski functionals of the darkest share :math:`f` of the area, for seven shares: the
    Euler characteristic :math:`\chi` (regions less the holes in them) and the boundary's length
    :math:`\ell`. They are taken from the ranks of the values, band-passed about the pattern's own
    wavelength, so that no increasing brightness curve, and no length scale, changes them. 0 is
    perfect; a lattice of holes lies about 0.7 from Gaussian noise and 1.2 from one of bumps. It is
    `undefined` in 1-D. Along a trajectory, the prediction is first given the data's noise.

    Against frames that are no trajectory, the runs get the pixel noise or Gaussian background (up
    to 75% of the band's variance) and, for images, the bright edges that suit each frame best. A
    law that then lies no nearer than noise with the data's own spectrum has the caveat
    `like_noise`, and earns nothing. `expected` and the ensemble's options are as for
    `spectrum_distance`.
    """
    if (dims := len(shapes.case.data.field.space)) < 2:
        raise Undefined("a pattern on a line has no shape")

    def words(ours: FrameStatistics, theirs: FrameStatistics, cell: tuple[int, ...]) -> str:
        own, seen = (polarity(side.morphology[cell], dims) for side in (ours, theirs))
        return f"polarity {own:+.2f} against the data's {seen:+.2f}"

    return shapes.compare(Sampling(members, roughness, wavelengths), fs.morphology_gap, words)


@register_metric(question="Q1", better="neither", per_field=False, needs=("equation",))
def fitted_scale(
    spectra: _Spectra, *, members: int = 4, roughness: float = 0.01, wavelengths: int | None = None
) -> Iterator[Result]:
    r"""The equation's units in the data's, for those that the pattern metrics fitted.

    .. math:: s_x, s_t = \arg\min \sum (d_\mathrm{spectrum}^2 + d_\mathrm{histogram}^2
        + 9 d_\mathrm{morphology}^2), \qquad s_u = \operatorname{median} \frac{\sigma}{\hat\sigma}

    One row per scale, over all frames; each can be passed back as `scales`. The histogram of
    an image does not count. The time is searched in steps of 25%, among those by which the pattern
    has formed, and frames that all show a finished pattern bound it from one side only.
    """
    case, sampling, scales = spectra.case, Sampling(members, roughness, wavelengths), {}
    if _by_ensemble(case.study, case.candidate):
        case.usage.data = True
        if failure := scale_fit.fit_scales(case, sampling).ensemble.failure:
            yield Result(math.nan, math.nan, math.nan, failure.status, failure.note)
            return
        scales = scale_fit.fitted_scales(case, sampling)
    if not scales:
        raise Undefined('no scale is fitted: pass scales="fit"')
    rough = "searched in steps of 25%; finished patterns bound it from one side only"
    for name, scale in scales.items():
        yield Result(scale, math.nan, note=rough if name == "t" else "", tags={"of": name})
