"""Derivatives of fractional order in time of data, a block of frames at a time.

The past is held as a few dozen fading memories, so the cost grows in step with the frames. The data
is joined by local polynomials. Solutions begin like t^order, which no polynomial follows, so the
rule is corrected to be exact for such powers, as in Lubich's starting weights.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xpdeval.equation.terms import Fractional
from xpdeval.numerics.fractional.kernel import Kernel
from xpdeval.numerics.stencils import stencil_weights

_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class FadingMemory:
    """`gaps` is (memory, series), and `start` (power, series) the data's expansion at the start."""

    gaps: np.ndarray
    start: np.ndarray


@dataclass(frozen=True, eq=False)
class TimeFractional:
    """Caputo's or Riemann-Liouville's derivative from the first of `times`.

    Polynomials pass through `nodes` frames, and the start is expanded in as many `powers`.
    """

    factor: Fractional
    times: np.ndarray
    nodes: int = 5
    powers: int = 5

    def advance(
        self, history: FadingMemory | None, values: np.ndarray, first: int, own: slice
    ) -> tuple[FadingMemory, np.ndarray]:
        """The derivative on frames `own` of (member, frame, ...) values that begin at `first`."""
        lags = (self.times - self.times[0])[first : first + values.shape[1]]
        if self.factor.side == "right" or self._whole >= min(len(self.times), 5):
            # It depends on the future, or on more frames than there are.
            return FadingMemory(np.empty(0), np.empty(0)), np.full_like(values[:, own], np.nan)
        series = np.moveaxis(values, 1, 0).reshape(len(lags), -1)
        # The powers ride along as further series, which shows the rule's error on each.
        basis = (lags[:, None] / self._unit) ** self._exponents
        if history is None:
            start = np.linalg.inv(basis[: basis.shape[1]]) @ series[: basis.shape[1]]
            shape = len(self._kernel.rates), series.shape[1] + len(start)
            history = FadingMemory(np.zeros(shape, values.dtype), start)
        both, gaps = np.hstack([series, basis]), history.gaps
        found = np.zeros_like(both[own])
        for row, frame in enumerate(range(len(lags))[own]):
            if first + frame:
                decay, nodes, weights = self._step(lags, frame)
                gaps = decay[:, None] * gaps + weights @ both[nodes]
                found[row] = self._kernel.weights @ gaps
        result, on_powers = np.split(found, [series.shape[1]], axis=1)
        result = result + (self._exact(lags[own]) - on_powers) @ history.start
        result = result.reshape(len(result), len(values), *values.shape[2:])
        return FadingMemory(gaps, history.start), np.moveaxis(result, 0, 1)

    @cached_property
    def _whole(self) -> int:
        return math.floor(self.factor.order) + 1

    @cached_property
    def _unit(self) -> float:
        return float(self.times[1] - self.times[0])

    @cached_property
    def _kernel(self) -> Kernel:
        shortest, longest = np.diff(self.times).min() / 100, self.times[-1] - self.times[0]
        return Kernel.of(self.factor.order - self._whole + 1, shortest, longest, _TOLERANCE)

    @cached_property
    def _exponents(self) -> np.ndarray:
        order, chosen = self.factor.order, [*range(self._whole + 1)]
        for exponent in sorted(i + j * order for i in range(5) for j in range(5)):
            # Exponents that nearly coincide cannot be told apart on a few frames.
            if exponent >= order and min(abs(exponent - other) for other in chosen) > 0.09:
                chosen.append(exponent)
        # The last place goes to the next whole power, or smooth data would pass for singular.
        if min(abs(self._whole + 1 - other) for other in chosen[:4]) > 0.09:
            chosen.insert(4, self._whole + 1)
        return np.array(chosen[: min(max(self.powers, self._whole + 2), len(self.times), 5)], float)

    def _exact(self, lags: np.ndarray) -> np.ndarray:
        from scipy.special import gamma, rgamma

        exponents, order = self._exponents, self.factor.order
        sizes = gamma(exponents + 1) * rgamma(exponents + 1 - order) / self._unit**order
        with np.errstate(divide="ignore"):
            exact = sizes * (lags[:, None] / self._unit) ** (exponents - order)
        if self.factor.kind == "caputo":
            exact[:, : self._whole] = 0
        return exact

    def _step(self, lags: np.ndarray, frame: int) -> tuple[np.ndarray, slice, np.ndarray]:
        """How each memory fades over the step that ends at `frame`, and what it takes in."""
        from scipy.special import gammainc

        width = min(max(self.nodes, self._whole + 1), len(lags))
        low = min(max(frame - (width + 1) // 2, 0), len(lags) - width)
        step = lags[frame] - lags[frame - 1]
        offsets = (lags[low : low + width] - lags[frame]) / step
        rates, weights = self._kernel.rates * step, np.zeros((len(self._kernel.rates), width))
        for k in range(width - self._whole):
            faded = (-1) ** k * gammainc(k + 1, rates) / rates ** (k + 1)
            weights += np.outer(faded, stencil_weights(offsets, self._whole + k))
        return np.exp(-rates), slice(low, low + width), weights / step ** (self._whole - 1)
