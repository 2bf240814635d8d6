"""The search for a periodic state in which an integral is positive, by spectral quadrature."""

from __future__ import annotations

import itertools
import math
import zlib
from functools import cache, partial

import numpy as np

from xpdeval.equation.budget import Undecided
from xpdeval.equation.leaves import jet_of, remembers
from xpdeval.equation.terms import TIME, Call, Coordinate, Group, Jet, Leaf, Sum, Term
from xpdeval.equation.variational import base, single
from xpdeval.metrics.physics.symbolic.real_model import (
    RealModel,
    Shares,
    holds_coordinate,
    through,
    where,
)
from xpdeval.numerics.pointwise import Lookup, evaluate_sum, evaluate_term
from xpdeval.numerics.symbols import multiplier

# The trial states, plainest first. A profile is a mean and the sizes of two harmonics.
_PROFILES = ((1, 0, 0), (0, 1, 0), (1, 0.6, 0), (0, 1, 0.5), (1, 0.4, 0.2), (0.3, 1, 0.4)) * 2
_AMPLITUDES = (1.0, 0.3, 3.0, 0.03, 10.0, 1e2, 1e-3, 1e4, 1e-6, 1e8)
_WAVENUMBERS = (1.0, 0.3, 3.0, 0.05, 20.0, 1e-3, 1e3, 1e-6, 1e6)
_CENTRES = (0.0, 1.3, -1.3, 4.6, -30.0, 30.0)
# The points along each axis of two unrelated grids, by their rank; and a cap on the work.
_POINTS = {1: (48, 135), 2: (20, 45), 3: (12, 25)}
_MOST_PRODUCTS = 2e7


def counterexample(
    model: RealModel, density: Sum, shares: Shares, *, either_sign: bool = False
) -> str | None:
    """The terms at fault, and a state in which the integral is positive on both grids alike.

    It is a plane wave or, if the integrand holds coordinates, a bump that vanishes at the seam.
    """
    if model.has_given(density):
        return None
    bump = holds_coordinate(density, *model.dims)
    rank = len(model.dims) if bump else 1
    keep = None if not bump else 6 if rank == 1 else 3
    amplitudes = [sign * size for size in _AMPLITUDES[:keep] for sign in (1, -1)]
    trials = np.array([*itertools.product(amplitudes, _WAVENUMBERS[:keep], _CENTRES[: keep or 1])])
    coarse, fine = ((points,) * rank for points in _POINTS[rank])
    affordable = _MOST_PRODUCTS / (len(trials) * math.prod(coarse) * max(len(density.terms), 1))
    with np.errstate(all="ignore"):
        for seed in range(int(min(len(_PROFILES), affordable))):
            total, size = _mean(density, _states(model, seed, trials, coarse, bump))
            likely = np.flatnonzero((np.abs(total) if either_sign else total) > 1e-8 * size)[:6]
            for trial in likely:
                state = _states(model, seed, trials[[trial]], fine, bump)
                again = _mean(density, state)[0].item()
                if abs(again - total[trial]) < 1e-3 * abs(again) and _resolved(density, state):
                    parts = {name: _mean(s, state) for name, s in shares.items() if name}
                    guilty = [n for n, (a, b) in parts.items() if a * np.sign(again) > 1e-6 * b]
                    return f"{through(guilty)}, from {_described(seed, trials[trial], bump)}"
    return None


def _states(
    model: RealModel, seed: int, trials: np.ndarray, shape: tuple[int, ...], bump: bool
) -> Lookup:
    """One profile at each trial's amplitude, wavenumber and centre, over (trial, *shape)."""
    axes, count = tuple(range(-len(shape), 0)), len(model.dims)
    amplitude, wavenumber, centre = trials.T.reshape(3, -1, *[1] * len(shape))
    angles = np.ix_(*(2 * np.pi * (np.arange(n) + 0.31) / n for n in shape))
    harmonics = list(np.ix_(*(np.fft.fftfreq(n, 1 / n) for n in shape)))
    if not bump and count > 1:
        directions = [*np.eye(count), np.random.default_rng(seed).choice([1.0, -1.0], count)]
        harmonics = [component * harmonics[0] for component in directions[seed % (count + 1)]]
    symbol = partial(multiplier, wavevector=[wavenumber * h for h in harmonics], dims=model.dims)

    def of_profile(field: Jet) -> np.ndarray:
        rng = np.random.default_rng([seed, zlib.crc32(str(field).encode())])
        mean, *sizes = _PROFILES[seed]
        values = np.full(shape, float(mean))
        for angle, (n, size) in itertools.product(angles, enumerate(sizes, 1)):
            values += size * np.cos(n * angle + rng.uniform(0, 7)) / len(angles)
        for angle in angles if bump else ():
            values *= np.sin(angle / 2) ** (8 if len(angles) < 3 else 4)
        if seed and (len(model.unknowns) > 1 or field.orders):
            values *= rng.choice([1, -1]) * 3 ** rng.uniform(-1, 1)
        spectrum = np.fft.fftn(values)
        return amplitude * spectrum * (np.abs(spectrum) > 1e-13 * np.abs(spectrum).max())

    def of_rate(field: Jet) -> np.ndarray:
        """The spectrum of u_t, from a law that holds a constant times u_xxt or the like."""
        rhs = model.rhs[field.field]
        implicit = where(rhs, model.is_implicit)
        for jet in (single(term).lone_factor for term in implicit.coefficients):
            if not (isinstance(jet, Jet) and base(jet) == field == model.lhs[field.field]):
                raise Undecided(f"the law cannot be solved for {field} wave by wave")
        explicit = evaluate_sum(rhs - implicit, lookup) * np.ones(shape)
        return np.fft.fftn(explicit, axes=axes) / (1 - evaluate_sum(implicit, symbol))

    @cache
    def lookup(leaf: Leaf) -> np.ndarray:
        if leaf == Coordinate(TIME):
            return np.asarray((0.7, 4.0, 0.05, 30.0)[seed % 4])
        if isinstance(leaf, Coordinate):
            return centre + (angles[model.dims.index(leaf.name)] - np.pi) / wavenumber
        if remembers(leaf):
            raise Undecided("a fractional time derivative depends on the whole past")
        field = base(jet_of(leaf))
        spectrum = of_rate(field) if model.is_implicit(Term.of(field)) else of_profile(field)
        return np.fft.ifftn(spectrum * symbol(leaf), axes=axes).real

    return lambda leaf: np.broadcast_to(lookup(leaf), (len(trials), *shape))


def _mean(density: Sum, states: Lookup) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the density per trial, and that of the magnitudes of its terms."""
    total = size = 0 * states(Coordinate(TIME))
    for term, value in density.terms:
        values = value.real * evaluate_term(term, states)
        total, size = total + values, size + np.abs(values)
    return total.reshape(len(total), -1).mean(axis=1), size.reshape(len(size), -1).mean(axis=1)


def _resolved(density: Sum, state: Lookup) -> bool:
    """Whether no function turns between two points, as tanh(u_x) does if it is steep."""
    for factor in set(density.walk()):
        if isinstance(factor, Group) or (isinstance(factor, Call) and factor.function != "sign"):
            values = evaluate_term(Term.of(factor, -1 if isinstance(factor, Group) else 1), state)
            steepest = max(np.abs(np.diff(values, axis=a)).max() for a in range(1, values.ndim))
            if not steepest <= 0.4 * (np.ptp(values) + 1e-9 * np.abs(values).max()):
                return False
    return True


def _described(seed: int, trial: np.ndarray, bump: bool) -> str:
    (amplitude, wavenumber, centre), (mean, first, _) = trial, _PROFILES[seed]
    if bump:
        return f"a bump of height {amplitude:g} and width {np.pi / wavenumber:.3g} at {centre:g}"
    if not first:
        return f"a uniform state of size {amplitude:g}"
    offset = f" about a {'positive' if amplitude > 0 else 'negative'} mean" if mean else ""
    return f"a wave of size {abs(amplitude):g} and wavenumber {wavenumber:g}{offset}"
