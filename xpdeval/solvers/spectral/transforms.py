"""Between Fourier coefficients and values on an even grid."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from xpdeval._memory import aligned_empty
from xpdeval.solvers.spectral.basis import Basis

_CACHED_VALUES = 2**15
# Measured: an FFT costs as much as a matrix product over so many modes, twice that with its
# padding, and calling it as much as so many multiplications.
_FEW_MODES = 24
_CALL_IN_PRODUCTS = 80_000
# Up to so many multiplications, OpenBLAS neither packs the factors nor clears the result first.
_SMALL_PRODUCT = 10**6


def analyse(basis: Basis, values: np.ndarray) -> np.ndarray:
    """The coefficients of values on a grid of at least twice the basis's reach."""
    count = len(basis.reach)
    spectrum = values
    for axis in reversed(range(count)):
        m, n, at = basis.reach[axis], values.shape[axis - count], axis - count
        if basis.is_halved(axis):
            spectrum = np.fft.rfft(spectrum, norm="forward")[..., : m + 1]
        else:
            spectrum = np.fft.fft(spectrum, axis=at, norm="forward")
            halves = spectrum[_along(at, n - m, n)], spectrum[_along(at, 0, m + 1)]
            spectrum = np.concatenate(halves, axis=at)
        if 2 * m == n:
            # The grid cannot tell the modes m and -m apart, so they share what it holds.
            spectrum[_along(at, -1, None)] /= 2
            if not basis.is_halved(axis):
                spectrum[_along(at, 0, 1)] /= 2
    # An FFT keeps its input's memory order, and the steppers view coefficients as pairs of floats.
    return np.ascontiguousarray(spectrum).reshape(*values.shape[:-count], basis.size)


def synthesise(basis: Basis, coefficients: np.ndarray, points: tuple[int, ...]) -> np.ndarray:
    """The values on a grid of any number of points; a coarse one samples a finer one."""
    values = basis.boxed(coefficients)
    for axis, (m, wanted) in enumerate(zip(basis.reach, points, strict=True)):
        at, stride = axis - len(points), 2 * m // wanted + 1
        n, shape = stride * wanted, list(values.shape)
        shape[at] = n // 2 + 1 if basis.is_halved(axis) else n
        padded = np.zeros(shape, dtype=complex)
        if basis.is_halved(axis):
            padded[..., : m + 1] = values
            values = np.fft.irfft(padded, n, norm="forward")
        else:
            padded[_along(at, 0, m + 1)] = values[_along(at, m, None)]
            padded[_along(at, n - m, n)] = values[_along(at, 0, m)]
            values = np.fft.ifft(padded, axis=at, norm="forward", out=padded)
        values = values[_along(at, 0, None, stride)]
    return values


def sample_into(frames: np.ndarray, rows: np.ndarray, basis: Basis, states: np.ndarray) -> None:
    """Write states (frame, variable, row, mode) into rows of (variable, row, frame, *space)."""
    count, points = len(states), frames.shape[3:]
    line = np.isrealobj(frames) and len(points) == 1
    for target, coefficients in zip(frames, states.transpose(1, 2, 0, 3), strict=False):
        if line and basis.size < _FEW_MODES + _CALL_IN_PRODUCTS / ((count + 8) * points[0]):
            matrix = _synthesis_matrix(basis.size, points[0])
            stride = max(8, _SMALL_PRODUCT // matrix.size // 8 * 8)
            for row, own in zip(rows.tolist(), coefficients.view(float), strict=True):
                for first in range(0, count, stride):
                    part = slice(first, first + stride)
                    np.matmul(own[part], matrix, out=target[row, part])
        elif line and 2 * basis.reach[0] < points[0]:
            padded = np.zeros((count, points[0] // 2 + 1), dtype=complex)
            for row, own in zip(rows.tolist(), coefficients, strict=True):
                padded[:, : basis.size] = own
                np.fft.irfft(padded, points[0], norm="forward", out=target[row])
        else:
            # A few frames at a time, so that the padding and the values stay in the cache.
            stride = max(1, _CACHED_VALUES // (len(rows) * math.prod(points)))
            for first in range(0, count, stride):
                part = slice(first, first + stride)
                target[rows, part] = synthesise(basis, coefficients[:, part], points)


class Synthesis:
    """From rows of coefficients to rows of values, once for each of the `symbols` as a factor."""

    def __init__(self, basis: Basis, symbols: np.ndarray, points: tuple[int, ...], rows: int):
        self._basis, self._points = basis, points
        self._symbols = None if (symbols == 1).all() else symbols[:, None]
        self._matrices = None
        if _matrix_is_quicker(basis, points, rows):
            waves = _waves(basis.size, points[0])
            self._matrices = np.array([_real_rows(symbol[:, None] * waves) for symbol in symbols])
            self._matrices[:, 2:] *= 2

    def __call__(self, coefficients: np.ndarray) -> Iterable[np.ndarray]:
        if self._matrices is not None:
            return coefficients.view(float) @ self._matrices
        stack = coefficients[None] if self._symbols is None else coefficients * self._symbols
        if len(self._points) > 1:
            # One at a time, so that each stays in the cache.
            return [synthesise(self._basis, each, self._points) for each in stack]
        if self._basis.real:
            return np.fft.irfft(stack, self._points[0], norm="forward")
        return synthesise(self._basis, stack, self._points)


class Analysis:
    """From rows of values to rows of coefficients, times `symbol`."""

    def __init__(self, basis: Basis, symbol: np.ndarray, points: tuple[int, ...], rows: int):
        self._basis, self._symbol = basis, symbol
        self._matrix = None
        if _matrix_is_quicker(basis, points, rows):
            waves = symbol.conj()[:, None] * _waves(basis.size, points[0]) / points[0]
            self._matrix = np.ascontiguousarray(_real_rows(waves).T)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self._matrix is not None:
            return values.dot(self._matrix).view(complex)
        if self._basis.real and values.ndim == 2:
            spectrum = np.fft.rfft(values, norm="forward")[:, : self._basis.size]
            return np.multiply(spectrum, self._symbol, order="C")
        return analyse(self._basis, values) * self._symbol


def dealiased_points(basis: Basis, degree: int, rows: int) -> tuple[int, ...]:
    """A grid on which products of `degree` factors do not alias into the basis."""
    least = tuple((max(degree, 2) + 1) * m + 1 for m in basis.reach)
    if _matrix_is_quicker(basis, least, rows):
        return (-(-least[0] // 8) * 8,)
    return tuple(map(_smooth_number, least))


def _along(axis: int, start: int, stop: int | None, step: int = 1) -> tuple:
    return (..., slice(start, stop, step), *[slice(None)] * (-axis - 1))


def _matrix_is_quicker(basis: Basis, points: tuple[int, ...], rows: int) -> bool:
    """On short real lines one matrix product beats an FFT with its padding and its overhead."""
    if not basis.real or len(points) > 1:
        return False
    return (
        basis.size * points[0] * (rows + 2) < _CALL_IN_PRODUCTS + 2 * _FEW_MODES * points[0] * rows
    )


@lru_cache(maxsize=16)
def _waves(modes: int, points: int) -> np.ndarray:
    turns = np.outer(np.arange(modes), np.arange(points)) % points
    return np.exp(2j * np.pi * np.arange(points) / points)[turns]


@lru_cache(maxsize=8)
def _synthesis_matrix(modes: int, points: int) -> np.ndarray:
    matrix = aligned_empty((2 * modes, points), np.dtype(float))
    matrix[:] = _real_rows(_waves(modes, points))
    matrix[2:] *= 2
    return matrix


def _real_rows(waves: np.ndarray) -> np.ndarray:
    """The real parts of the waves, as multiplied by a coefficient's real and imaginary parts."""
    return np.stack([waves.real, -waves.imag], axis=1).reshape(-1, waves.shape[1])


@lru_cache(maxsize=256)
def _smooth_number(least: int) -> int:
    """The first even number from `least` on with no prime factor above 5."""
    odd = (3**a * 5**b for a in range(5) for b in range(4))
    return min(factor << max(1, math.ceil(math.log2(least / factor))) for factor in odd)
