"""Between Fourier coefficients and values on an even grid, by FFTs or dense DFT matrices."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from xpdeval.solvers.spectral.basis import Basis

Transform = Callable[[np.ndarray], np.ndarray]

# Measured: an FFT costs as much as a matrix product over so many modes, and calling it as much as
# so many multiplications. A matrix of more entries than the last falls out of the cache.
_FEW_MODES = 48
_CALL_IN_PRODUCTS = 80_000
_LARGEST_MATRIX = 2**16
_CACHED_POINTS = 2**14


def analyse(basis: Basis, values: np.ndarray) -> np.ndarray:
    """The coefficients of values on a grid of at least twice the basis's cutoff."""
    count, spectrum = len(basis.cutoff), values
    if _is_roomy_line(basis, values.shape[-1]):
        return np.fft.rfft(values, norm="forward")[..., : basis.size].copy()
    for axis in reversed(range(count)):
        m, n, at = basis.cutoff[axis], values.shape[axis - count], axis - count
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
    # An FFT keeps its input's memory order, and integrators view coefficients as pairs of floats.
    return np.ascontiguousarray(spectrum).reshape(*values.shape[:-count], basis.size)


def synthesise(basis: Basis, coefficients: np.ndarray, points: tuple[int, ...]) -> np.ndarray:
    """The values on a grid of any number of points; a coarse one samples a finer one."""
    if _is_roomy_line(basis, points[0]):
        return np.fft.irfft(coefficients, points[0], norm="forward")
    values = basis.boxed(coefficients)
    for axis, (m, wanted) in enumerate(zip(basis.cutoff, points, strict=True)):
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


def transforms(basis: Basis, points: tuple[int, ...], rows: int) -> tuple[Transform, Transform]:
    """`synthesise` and `analyse` in their quickest forms, for many calls on so many rows."""
    if basis.real and len(points) > 1 and math.prod(points) > _CACHED_POINTS:
        return _one_by_one(
            partial(synthesise, basis, points=points), 1, points, float
        ), _one_by_one(partial(analyse, basis), len(points), (basis.size,), complex)
    if not _matrix_is_quicker(basis, points, rows):
        return partial(synthesise, basis, points=points), partial(analyse, basis)
    inverse, forward = _dft_matrices(basis.size, points[0])
    return lambda modes: modes.view(float) @ inverse, lambda v: v.dot(forward).view(complex)


def _one_by_one(transform: Transform, rank: int, shape: tuple[int, ...], dtype: type) -> Transform:
    """Field by field, so that each stays in the cache from one axis to the next."""

    def each(stack: np.ndarray) -> np.ndarray:
        result: np.ndarray = np.empty((*stack.shape[:-rank], *shape), dtype)
        for at in np.ndindex(stack.shape[:-rank]):
            result[at] = transform(stack[at])
        return result

    return each


def synthesise_into(frames: np.ndarray, rows: np.ndarray, basis: Basis, states: np.ndarray) -> None:
    """Write states (frame, variable, row, mode) into rows of (field, row, frame, *space)."""
    points = frames.shape[3:]
    dense = np.isrealobj(frames) and _matrix_is_quicker(basis, points, len(states))
    for field, coefficients in zip(frames, states.transpose(1, 2, 0, 3), strict=False):
        for row, own in zip(rows, coefficients, strict=True):
            if dense:
                np.matmul(own.view(float), _dft_matrices(basis.size, *points)[0], out=field[row])
            else:
                field[row] = synthesise(basis, own, points)


def dealiased_points(basis: Basis, degree: int) -> tuple[int, ...]:
    """A grid on which products of `degree` factors do not alias into the basis."""
    from scipy.fft import next_fast_len

    return tuple(2 * next_fast_len((max(degree, 2) + 1) * m // 2 + 1, True) for m in basis.cutoff)


def _is_roomy_line(basis: Basis, points: int) -> bool:
    """The commonest case, in which the general loops would cost more than the FFT."""
    return basis.real and len(basis.cutoff) == 1 and 2 * basis.cutoff[0] < points


def _matrix_is_quicker(basis: Basis, points: tuple[int, ...], rows: int) -> bool:
    entries, fft = basis.size * points[0], _CALL_IN_PRODUCTS + _FEW_MODES * points[0] * rows
    return basis.real and len(points) == 1 and entries < min(fft / (rows + 2), _LARGEST_MATRIX)


@lru_cache(maxsize=16)
def _dft_matrices(modes: int, points: int) -> tuple[np.ndarray, np.ndarray]:
    """The inverse and the forward real DFT, on coefficients viewed as pairs of floats."""
    turns = np.outer(np.arange(points), np.arange(modes)) % points
    waves = np.exp(-2j * np.pi * np.arange(points) / points)[turns].view(float)
    inverse = waves.T.copy()
    inverse[2:] *= 2
    return inverse, waves / points


def _along(axis: int, start: int, stop: int | None, step: int = 1) -> tuple:
    return (..., slice(start, stop, step), *[slice(None)] * (-axis - 1))
