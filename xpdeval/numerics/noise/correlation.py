"""Noise that is correlated, or whose size follows the field's value.

Differences in time remove a smooth signal and leave the noise's correlation in space as it was,
and the other way round. If the two correlations are independent, the noise's variance is
V_t V_x / V_tx, from the variances left by differences in time, in space and in both. For a signal
that figure falls as the order of the differences rises; for noise it holds. Signals that pass this
test fail another: a front is not everywhere, a transient does not last, and a wave keeps its phase.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from xpdeval.numerics.noise.differences import Detail, Sheets, mean_square
from xpdeval.numerics.noise.level import noise_level
from xpdeval.numerics.noise.model import NoiseModel

_FEWEST_FRAMES, _MANY_FRAMES = 9, 16
# Shares of the field's spread: above the first it is signal, and below the second no matter.
_LARGEST, _SMALLEST = 0.35, 1e-4
# Fourth differences below this share of the spread leave no room for noise that matters.
_SMOOTH = 1e-6
# How closely two orders must agree on a variance, and how far it must pass the white noise's.
_AGREED, _AGREED_IN_FEW, _BEYOND_WHITE = 1.2, 1.4, 1.25
# The most kurtosis, over a normal law's. Differences in space spread a front out, so allow less.
_SPIKY_IN_TIME, _SPIKY_IN_SPACE = 2.5, 1.5
_DRIFT, _ECHO = 3.0, 0.4
# Up to so many values, noise in proportion to the field is sought in its logarithm.
_FEW_VALUES = 2**13
# A pattern that changes by more than this share of its variance from frame to frame is not fixed.
_STILL = 1e-7
_FILTERS = ((4, 4), (2, 2), (0, 4), (4, 0), (0, 8), (8, 0))


def measure_noise(
    runs: np.ndarray, times: np.ndarray, points: Sequence[np.ndarray], white: float, spread: float
) -> NoiseModel:
    """The noise in `runs` (run, frame, *space), given the level of its `white` part."""
    sheets = [Sheets.of(runs, times, axis, x) for axis, x in enumerate(points, 2)]
    long_enough = runs.shape[1] >= _FEWEST_FRAMES
    least = max(_BEYOND_WHITE * white**2, (_SMALLEST * spread) ** 2)
    first = sheets[0]
    if np.max([first[4, 0].variance, first[0, 4].variance]) < (_SMOOTH * spread) ** 2:
        return NoiseModel(white)
    for variance, in_time, in_space in _readings(sheets) if long_enough else ():
        plausible = least < variance < (_LARGEST * spread) ** 2
        if plausible and (model := _correlated(sheets, in_time, in_space)):
            return replace(model, level=math.sqrt(variance))
    if (brief := _from_few_frames(sheets)) and least < brief.level**2 < (_LARGEST * spread) ** 2:
        return brief
    sought = white < _SMALLEST * spread and runs.size <= _FEW_VALUES
    if sought and (relative := _proportional(runs, times, points)).level > _SMALLEST * spread:
        return relative
    noise = _white(first, white) if white > _SMALLEST * spread else NoiseModel(white)
    return replace(noise, hidden=long_enough and _hides_more(first, noise, spread))


def _readings(sheets: Sequence[Sheets]) -> Iterator[tuple[float, int, int]]:
    """Variances that hold as the order rises, with the orders in time and space that show them."""
    first = sheets[0]
    for order in (4, 6, 8):
        if _agree(_separable(first, order - 2), _separable(first, order)):
            yield _separable(first, order), order, order
            break
    # One kind of difference is enough for noise that is white that way.
    if _agree(first[4, 0].variance, first[8, 0].variance):
        yield first[8, 0].variance, 8, 0
    if _agree(*(sheet[0, order].variance for sheet in sheets for order in (4, 8))):
        yield first[0, 8].variance, 0, 8


def _from_few_frames(sheets: Sequence[Sheets]) -> NoiseModel | None:
    """Noise that is correlated in space alone, where frames or gaps allow only low orders in time.

    A signal's differences hold from one order to the next only if it turns by a third of a cycle
    in a frame, and then its waves are of some lengths, and not of all that are long.
    """
    first = sheets[0]
    if first.values.shape[1] >= _MANY_FRAMES and first[8, 0].count > first[8, 0].values.size / 2:
        return None
    for order in (2, 3, 4):
        low, high = first[order, 0], first[order + 1, 0]
        if not 1 / _AGREED_IN_FEW < low.variance / high.variance < _AGREED_IN_FEW:
            continue
        order += high.values.shape[1] > 1
        detail, space = first[order, 0], tuple(s[order, 0].along_space() for s in sheets)
        # A front inflates the mean square. The median of |z| is 0.67 for a standard normal z.
        noise = NoiseModel(min(math.sqrt(detail.variance), detail.quantile(0.5) / 0.6), space=space)
        if not (any(space) and detail.pervasive and detail.kurtosis < _SPIKY_IN_SPACE):
            return None
        # A wave's correlation comes back with the other sign, and that of smoothed noise does not.
        blurred = min(min(lags, default=0) for lags in space) > -_ECHO
        return noise if blurred and detail.forgets(if_unsure=True) else None
    return None


def _proportional(runs: np.ndarray, times: np.ndarray, points: Sequence[np.ndarray]) -> NoiseModel:
    """Noise in proportion to a field of one sign, which is of one size in its logarithm."""
    sizes, peak = np.abs(runs), np.nanmax(np.abs(runs))
    # Far tails hold a solver's rounding.
    clear = sizes > 1e-3 * peak
    if np.iscomplexobj(runs) or np.ptp(np.sign(runs[clear])):
        return NoiseModel()
    share = noise_level(np.log(np.where(clear, sizes / peak, np.nan)), times, points)
    if not share < _LARGEST:
        return NoiseModel()
    energy, levels = mean_square(runs), np.linspace(-1.5 * peak, 1.5 * peak, 65)
    growth = tuple(levels.tolist()), tuple((levels**2 / energy).tolist())
    unevenness = mean_square(runs**2 / energy)
    return NoiseModel(
        share * math.sqrt(energy / (1 + share**2)), growth=growth, unevenness=unevenness
    )


def _separable(sheets: Sheets, order: int) -> float:
    return sheets[order, 0].variance * sheets[0, order].variance / sheets[order, order].variance


def _agree(*variances: float) -> bool:
    return bool(np.max(variances) < _AGREED * np.min(variances))


def _correlated(sheets: Sequence[Sheets], in_time: int, in_space: int) -> NoiseModel | None:
    """None if what differences of these orders leave behaves as a signal."""
    first = sheets[0]
    across_time, across_space = first[in_time, 0], first[0, in_space]
    if in_time and not _is_everywhere(across_time, _SPIKY_IN_TIME):
        return None
    if in_space and not _is_everywhere(across_space, _SPIKY_IN_SPACE):
        return None
    still = not in_time and not first[1, in_space].variance > _STILL * across_space.variance
    if not still and not first[4, 0 if in_time else in_space].forgets():
        return None
    model = (across_time if in_time else across_space).sizes
    if in_time:
        model = replace(model, space=tuple(s[in_time, 0].along_space() for s in sheets))
    if in_space:
        time, lasting = across_space.along_time()
        model = replace(model, time=time, lasting=lasting)
    return model if _is_blurred(model) or not (in_time and in_space) else None


def _is_blurred(noise: NoiseModel) -> bool:
    """Smoothing leaves the longest and slowest waves about the strongest."""
    return all(
        1 + 2 * sum(lags) > 0.6 * (1 + 2 * sum(map(abs, lags)))
        for lags in (noise.time, *noise.space)
    )


def _is_everywhere(detail: Detail, spiky: float) -> bool:
    return detail.kurtosis < spiky * detail.sizes.unevenness and detail.drift < _DRIFT


def _white(sheets: Sheets, level: float) -> NoiseModel:
    """Outliers, or a size that changes, make a robust `level` read low; but all filters agree."""
    variances = [sheets[orders].variance for orders in _FILTERS[:4]]
    if _agree(*variances) and min(variances) > 1.1 * level**2:
        level = math.sqrt(min(variances))
    for detail in map(sheets.__getitem__, _FILTERS):
        excess = detail.variance / level**2
        if excess < 1.1 or (excess < 2 and excess < 1.1 * detail.sizes.unevenness):
            level = level if excess < 1.1 else math.sqrt(detail.variance)
            return replace(detail.sizes, level=level, drifts=detail.drift > _DRIFT)
    return NoiseModel(level)


def _hides_more(sheets: Sheets, noise: NoiseModel, spread: float) -> bool:
    """Whether the detail beyond the white noise is, at some order, normal and without memory."""
    for in_time, in_space in ((3, 0), (4, 0), (2, 2), (4, 4), (6, 6), (0, 4)):
        detail = sheets[in_time, in_space]
        beyond = 1 - noise.level**2 / detail.variance
        size = _separable(sheets, in_time) if in_time == in_space else detail.variance
        if not (beyond > 0.3 and size > (10 * _SMALLEST * spread) ** 2):
            continue
        normal = abs(detail.kurtosis / noise.unevenness - 1) < 0.4 * beyond**2
        if not (normal and detail.drift < _DRIFT and (detail.pervasive or noise.growth)):
            continue
        # Few frames cannot show that a wave keeps its phase, but its echo along space does.
        brief = in_time and sheets.values.shape[1] < _MANY_FRAMES
        if brief and min(sheets[in_time, 0].along_space(), default=0) < -_ECHO:
            continue
        if in_time and sheets[min(in_time, 4), in_space].forgets():
            return True
        # Slow noise that is rough in space may outlast the frames that were read.
        if not in_time and _agree(size, sheets[0, 8].variance) and size < (_LARGEST * spread) ** 2:
            return True
    return False
