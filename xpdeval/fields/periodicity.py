"""Whether a field continues smoothly from the last point of an axis to the first.

Differences that straddle the seam are compared with those beside it: a jump or a kink stands out,
while a periodic field looks the same on and off the seam. Where noise hides the answer, points and
frames are averaged in ever larger blocks until the signal shows. A jump or a kink that is slight
beside the signal is found by fitting the ends both ways: as one smooth curve, and as walls.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

# By order of difference, how many times its neighbours' energy marks the seam as broken. A steep
# but smooth front that stands on the seam stays below these.
_BROKEN_RATIO = {1: 6.0, 2: 6.0, 4: 25.0, 6: 100.0}
# Points looked at on each side of the seam, and the fewest on an axis that can be judged.
_SIDE, _FEWEST_POINTS = 12, 8
# Relative to the field's standard deviation: a smaller flaw moves no score.
_NEGLIGIBLE = 1e-5
# Likewise: if noise could hide a jump of this size, the seam is not shown to be smooth.
_HIDDEN_JUMP = 0.1
# Likewise: ends beside which the field moves less are calm, and either boundary serves.
_CALM = 0.03
# A flaw past this share of a broken seam's leaves it in doubt.
_DOUBTFUL = 0.6
# A rise of this many standard errors of the slope tells a kink from a parabola.
_KINK_ERRORS = 6.0
# Gains in chi-squared that settle a fit for walls and for a smooth seam, and a parameter's cost.
_CLEAR_GAIN, _FAIR_GAIN, _PER_PARAMETER = 16.0, 6.0, 4.0
# The lines are reduced to this many principal components, found on so many blocks of points.
_MODES, _BLOCKS = 4, 32


@dataclass(frozen=True)
class Seam:
    """What the ends of one axis show. `repeated`: the last point is the first over again."""

    periodic: bool
    doubtful: bool = False
    repeated: bool = False


@dataclass(frozen=True, eq=False)
class Lines:
    """Real samples (line, point) along one axis, neighbours in order, and their noise level.

    Both are in units of the field's standard deviation.
    """

    values: np.ndarray
    noise: float


def judge_seam(channels: Sequence[Lines]) -> Seam:
    """The seam of an evenly spaced axis, from the lines of every field that varies."""
    if not channels:
        return Seam(periodic=True, doubtful=True)
    if channels[0].values.shape[1] < _FEWEST_POINTS:
        return Seam(periodic=False, doubtful=True)
    flaw, repeated = _worst_flaw(channels), False
    if _may_repeat(channels):
        flaw_without = _worst_flaw([Lines(c.values[:, :-1], c.noise) for c in channels])
        # A mirror image about the seam has equal ends too, and is smoother with both kept.
        repeated = flaw_without <= max(flaw, 0.5)
        flaw = flaw_without if repeated else flaw
    flaw, repeated = float(flaw), bool(repeated)
    if math.isnan(flaw):
        return Seam(periodic=False, doubtful=True)
    if flaw > 1:
        return Seam(periodic=False, doubtful=flaw < 2)
    if any(_is_pinned(lines) and (flaw > _DOUBTFUL or _has_kink(lines)) for lines in channels):
        return Seam(periodic=False)
    if any(map(_fits_walls, channels)):
        return Seam(periodic=False)
    if any(_hidden_jump(lines) > _HIDDEN_JUMP and not _continues(lines) for lines in channels):
        return Seam(periodic=False, doubtful=True)
    # Ends that never move may as well be walls.
    pinned = repeated and all(_rms(c.values[:, 0] - c.values[0, 0]) < _NEGLIGIBLE for c in channels)
    pinned |= any(map(_is_held, channels))
    return Seam(periodic=True, doubtful=flaw > _DOUBTFUL or pinned, repeated=repeated)


def _mean(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """The mean of what is not missing; NaN, and no warning, if all is."""
    present = np.isfinite(values)
    if present.all():
        return values.mean(axis)
    with np.errstate(invalid="ignore"):
        return np.where(present, values, 0).sum(axis) / present.sum(axis)


def _rms(values: np.ndarray) -> float:
    return math.sqrt(_mean(values**2))


def _strip(values: np.ndarray, side: int, width: int = 1) -> np.ndarray:
    """Means over `width` points, `side` of them before the seam and as many after."""
    joined = np.concatenate([values[:, -side * width :], values[:, : side * width]], axis=1)
    return _mean(joined.reshape(len(values), 2 * side, width), 2)


def _worst_flaw(channels: Sequence[Lines]) -> float:
    """Above 1 if the seam is broken; NaN if too much is missing to look."""
    return max((flaw for lines in channels for flaw in _flaws(lines)), default=math.nan)


def _flaws(lines: Lines) -> Iterator[float]:
    size = lines.values.shape[1]
    present = max(0.1, 1 - np.isnan(lines.values[:, [0, -1]]).mean())
    for order in _BROKEN_RATIO:
        width = 1
        while (side := min(_SIDE, size // (2 * width))) >= order + 2:
            differences = np.diff(_strip(lines.values, side, width), order)
            differences /= math.sqrt(math.comb(2 * order, order))
            flaw, signal_seen = _flaw(differences, order, lines.noise**2 / width / present)
            if not math.isnan(flaw):
                yield flaw
            # Coarser blocks would turn a smooth feature on the seam into a spike.
            if signal_seen or order > 2 or lines.noise < _NEGLIGIBLE:
                break
            width *= 2


def _flaw(differences: np.ndarray, order: int, variance: float) -> tuple[float, bool]:
    """How far the seam stands out, and whether anything but noise shows beside it."""
    count, positions = differences.shape
    straddling = slice((positions - order) // 2, (positions + order) // 2)
    flaws, signal = [], 0.0
    for pooled in (size for size in (1, 4, 16, 64, 256) if size <= count):
        groups = differences[: count // pooled * pooled].reshape(-1, pooled, positions)
        energy = _mean(_mean(groups, 1) ** 2, 0)
        on, beside = (
            np.fmax.reduce(energy[straddling]),
            np.fmax.reduce(np.delete(energy, straddling)),
        )
        if np.isnan(on + beside):
            break
        if order == 1:
            # One rough side must not excuse a jump to a calm one.
            sides = [np.fmax.reduce(side) for side in np.split(np.delete(energy, straddling), 2)]
            beside = np.fmin(beside, 1.5 * np.sqrt(sides[0] * sides[1]))
        chance = variance / pooled * (1.5 + 6 / math.sqrt(len(groups)) + 20 / len(groups))
        # What averaging cancels beside the seam, such as a passing wave, still counts as signal.
        signal = max(signal, beside - chance)
        flaws.append(on / max(_BROKEN_RATIO[order] * max(beside, signal), chance, _NEGLIGIBLE**2))
    return (max(flaws), signal > min(chance, 2 * variance)) if flaws else (math.nan, False)


def _is_pinned(lines: Lines) -> bool:
    """Whether each end keeps one value, to within the noise."""
    ends = lines.values[:, [0, -1]]
    chance = 1.2 + 4 * math.sqrt(2 / len(ends))
    variance = _mean((ends - _mean(ends, 0)) ** 2, 0)
    return len(ends) >= 4 and bool((variance <= chance * lines.noise**2 + _NEGLIGIBLE**2).all())


def _has_kink(lines: Lines) -> bool:
    """Whether the part of the field that is even about the seam leaves it like |x|, not like x².

    A periodic field that is odd about one end is pinned too, so each centre must show the kink.
    """
    values, mirrored = lines.values, lines.values[:, ::-1]
    sides = (values, mirrored), (values, np.roll(mirrored, 1, 1)), (np.roll(values, 1, 1), mirrored)
    noise = max(lines.noise, _NEGLIGIBLE) / math.sqrt(2)
    return all(_rises_linearly((after + before) / 2, noise) for after, before in sides)


def _rises_linearly(even: np.ndarray, noise: float) -> bool:
    """By a parabola, fitted over the narrowest stretch that rises well out of the noise.

    The lines are pooled by a matched filter: each counts by how far it rises beyond that stretch.
    """
    even, width = np.nan_to_num(even - _mean(even[:, 0])), 4
    while 4 * width <= even.shape[1]:
        weights = even[:, width : 2 * width].mean(axis=1)
        profile = weights @ even[:, :width] / (np.linalg.norm(weights) or 1.0)
        fit = np.linalg.pinv(np.vander((np.arange(width) + 0.5) / width, 3))
        curvature, slope, _ = fit @ profile
        if abs(rise := slope + curvature) > _KINK_ERRORS * noise * np.linalg.norm(fit[1]):
            return bool(slope / rise > 0.5)
        width = math.ceil(1.3 * width)
    return False


def _fits_walls(lines: Lines) -> bool:
    """Whether the parts that are odd and even about the seam leave it as they would a wall.

    At a distance s from a smooth seam the odd part has odd powers of s and the even part even ones.
    No-flux walls give the odd part even powers, and fixed walls give the even part odd ones.
    """
    noise = max(lines.noise, _NEGLIGIBLE) / math.sqrt(2)
    profiles = _principal_profiles(lines)
    if not profiles.size:
        return False
    odd, even = (profiles - profiles[::-1]) / 2, _even_part(profiles)
    return _prefers(odd / noise, (0, 2, 4), range(1, 12, 2)) or _prefers(
        even / noise, (0, 1, 3), range(0, 12, 2)
    )


def _is_held(lines: Lines) -> bool:
    """Whether noisy ends stand still while the field beside them moves, though it is not odd."""
    if lines.noise < _NEGLIGIBLE or not _is_pinned(lines):
        return False
    moving = _principal_profiles(Lines(lines.values - _mean(lines.values, 0), lines.noise))
    if not moving.size:
        return False
    near = max(len(moving) // 24, 3)
    beside = max(_rms(moving[:near, 0]), _rms(moving[-near:, 0]))
    least = max(2 * lines.noise, _CALM * math.sqrt(len(lines.values)))
    return beside > least and _rms(_even_part(moving)) > lines.noise


def _even_part(profiles: np.ndarray) -> np.ndarray:
    """About either end or the point between them, whichever leaves the least."""
    mirrored = profiles[::-1]
    shifted = profiles + np.roll(mirrored, 1, 0), np.roll(profiles, 1, 0) + mirrored
    return min(profiles + mirrored, *shifted, key=lambda part: _rms(part - _mean(part, 0))) / 2


def _principal_profiles(lines: Lines) -> np.ndarray:
    """(point, mode): the lines pooled so that each mode has the noise of one line."""
    values, known = np.nan_to_num(lines.values), np.isfinite(lines.values)
    blocks = np.array_split(lines.values, min(_BLOCKS, values.shape[1]), axis=1)
    coarse = np.nan_to_num(np.column_stack([_mean(block, 1) for block in blocks]))
    weights, sizes, _ = np.linalg.svd(coarse, full_matrices=False)
    chance = lines.noise * np.sqrt(coarse.shape).sum() / math.sqrt(blocks[-1].shape[1])
    weights = weights[:, :_MODES][:, sizes[:_MODES] > max(1.5 * chance, _NEGLIGIBLE)]
    if known.all():
        return values.T @ weights
    normal = np.tensordot(known.T, weights[:, :, None] * weights[:, None], 1)
    profiles = np.matvec(np.linalg.pinv(normal), values.T @ weights)
    return np.where(known.mean(axis=0)[:, None] > 0.3, profiles, np.nan)


def _prefers(part: np.ndarray, wall: Sequence[int], smooth: Sequence[int]) -> bool:
    """Whether the powers `wall` fit better, over the narrowest stretch that tells the two apart."""
    width = 4
    while 2 * width <= len(part):
        steps = np.flatnonzero(np.isfinite(part[:width]).all(axis=1))
        width = math.ceil(1.4 * width)
        if len(steps) < 4:
            continue
        walled, joined = (_misfit(part[steps], steps, each) for each in (wall, smooth))
        # Noise that is not white, or a shape that neither follows, makes a gain worth less.
        excess = max(min(walled, joined) / part[steps].size, 1.0)
        if walled - joined > _FAIR_GAIN or joined - walled > _CLEAR_GAIN * excess**2:
            return bool(walled < joined)
    return False


def _misfit(values: np.ndarray, steps: np.ndarray, powers: Sequence[int]) -> float:
    """Penalised chi-squared of the best leading `powers`, with the seam on or past the end."""
    found = []
    for offset in (0.0, 0.5):
        basis = np.linalg.qr(((steps[:, None] + offset) / steps[-1]) ** np.array(powers))[0]
        gains = np.cumsum((basis.T @ values) ** 2 - _PER_PARAMETER, axis=0)
        found.append((values**2).sum() - gains.max(axis=0, initial=0.0).sum())
    return min(found)


def _hidden_jump(lines: Lines) -> float:
    """The least lasting jump that would stand out of the noise."""
    count, size = lines.values.shape
    return 5 * lines.noise * math.sqrt(2 / (count * max(1, size // 16)))


def _continues(lines: Lines) -> bool:
    """Whether the ends are far closer to each other than points that lie well apart."""
    values = lines.values
    size = values.shape[1]
    across = _rms(values[:, 0] - values[:, -1])
    apart = min(
        _rms(values[:, end] - values[:, far]) for end in (0, -1) for far in (size // 6, -size // 6)
    )
    return len(values) >= 4 and across < 0.4 * apart


def _may_repeat(channels: Sequence[Lines]) -> bool:
    moving = [c for c in channels if _rms(c.values[:, 1] - c.values[:, 0]) > 0]
    return bool(moving) and (
        all(_ends_equal(lines) for lines in moving) or any(_lags(lines) for lines in moving)
    )


def _ends_equal(lines: Lines) -> bool:
    values = lines.values
    return _rms(values[:, 0] - values[:, -1]) < 1e-2 * _rms(values[:, 1] - values[:, 0])


def _lags(lines: Lines) -> bool:
    """Whether noisy lines, once across the seam, are one step behind their own slope."""
    if lines.noise < _NEGLIGIBLE:
        return False
    sides = [side for side in (3, 4, 6, 10, 16, 32) if 4 * side <= lines.values.shape[1]]
    fits = (_lag(lines, side, degree) for side in sides for degree in (3, 5) if degree < side + 1)
    error, lag = min(fits, default=(math.inf, 0.0))
    # A repeated point flattens the fitted slope, so a lag of one step can read as two.
    return max(0.5, 4 * error) < lag < 2.5


def _lag(lines: Lines, side: int, degree: int) -> tuple[float, float]:
    """The standard error and the lag in steps, from a polynomial with a jump at the seam."""
    strip = _strip(lines.values, side)
    strip = strip[np.isfinite(strip).all(axis=1)]
    x = (np.arange(2 * side) - side + 0.5) / side
    smooth = np.vander(x, degree + 1, increasing=True)
    broken = np.column_stack([smooth, x > 0])
    fit = np.linalg.pinv(broken)
    slope, jump = strip @ np.linalg.pinv(smooth)[1] / side, strip @ fit[-1]
    power = float(slope @ slope)
    if len(strip) < 8 or power == 0:
        return math.inf, 0.0
    misfit = _rms(strip - strip @ (broken @ fit)) * math.sqrt(2 * side / (2 * side - degree - 2))
    if misfit > 1.3 * lines.noise and side > 3:
        return math.inf, 0.0
    lag = -float(jump @ slope) / power
    scatter = max(_rms(jump + lag * slope), lines.noise * math.hypot(*fit[-1]))
    return scatter / math.sqrt(power), lag
