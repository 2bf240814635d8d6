"""The search for a periodic state in which an integral is positive: a counterexample."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xpdeval.equation.budget import Undecided
from xpdeval.equation.leaves import jet_of, remembers
from xpdeval.equation.terms import TIME, Call, Coordinate, Fractional, Group, Jet, Leaf, Sum, Term
from xpdeval.equation.variational import base, single
from xpdeval.metrics.physics.symbolic.real_model import Model, Source
from xpdeval.numerics.pointwise import evaluate_sum, evaluate_term
from xpdeval.numerics.symbols import multiplier

_SHAPES = 12
_AMPLITUDES = (1.0, 0.3, 3.0, 0.03, 10.0, 1e2, 1e-3, 1e4, 1e-6, 1e8)
_WAVENUMBERS = (1.0, 0.3, 3.0, 0.05, 20.0, 1e-3, 1e3, 1e-6, 1e6)
_CENTRES = (0.0, 1.3, -1.3, 4.6, -30.0, 30.0)
_POINTS = {1: (48, 135), 2: (20, 45), 3: (12, 25)}
_MOST_PRODUCTS = 2e7


@dataclass(frozen=True, eq=False)
class Witness:
    state: str
    guilty: list[Source]


@dataclass(frozen=True, eq=False)
class _States:
    """One shape at several amplitudes, wavenumbers and places, as a lookup over (trial, *space).

    It is a plane wave, or if the integrand holds coordinates a bump that vanishes at the seam.
    """

    model: Model
    shape: int
    trials: np.ndarray
    localised: bool
    points: int

    @cached_property
    def _known(self) -> dict[Leaf, np.ndarray]:
        return {}

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(1, 1 + (len(self.model.dims) if self.localised else 1)))

    def column(self, index: int) -> np.ndarray:
        return self.trials[:, index].reshape(-1, *[1] * len(self.axes))

    def __call__(self, leaf: Leaf) -> np.ndarray:
        if leaf not in self._known:
            self._known[leaf] = self._values(leaf)
        return self._known[leaf]

    def _values(self, leaf: Leaf) -> np.ndarray:
        angles = np.ix_(
            *[2 * np.pi * (np.arange(self.points) + 0.31) / self.points] * len(self.axes)
        )
        if isinstance(leaf, Coordinate):
            if leaf.name == TIME:
                return np.asarray((0.7, 4.0, 0.05, 30.0)[self.shape % 4])
            return self.column(2) + (
                angles[self.model.dims.index(leaf.name)] - np.pi
            ) / self.column(1)
        if remembers(leaf):
            raise Undecided("a fractional time derivative depends on the whole past")
        field = base(jet_of(leaf))
        if self.model.is_implicit(Sum.of(field)):
            spectrum = self._solved(field)
        else:
            spectrum = self._spectrum(self._profile(field, angles))
            spectrum = np.where(np.abs(spectrum) > 1e-13 * np.abs(spectrum).max(), spectrum, 0)
            spectrum = spectrum * self.column(0)
        return np.fft.ifftn(spectrum * self._multiplier(leaf), axes=self.axes).real

    def _spectrum(self, values: np.ndarray) -> np.ndarray:
        shape = np.broadcast_shapes(values.shape, (1, *[self.points] * len(self.axes)))
        return np.fft.fftn(np.broadcast_to(values, shape), axes=self.axes)

    def _multiplier(self, leaf: Jet | Fractional) -> np.ndarray:
        harmonics = list(np.ix_(*[np.fft.fftfreq(self.points, 1 / self.points)] * len(self.axes)))
        if not self.localised:
            count = len(self.model.dims)
            slanted = np.random.default_rng(self.shape).choice([1.0, -1.0], count)
            direction = [*np.eye(count), slanted][self.shape % (count + 1) if count > 1 else 0]
            harmonics = [component * harmonics[0] for component in direction]
        return multiplier(leaf, [self.column(1) * h for h in harmonics], self.model.dims)

    def _profile(self, field: Jet, angles: tuple[np.ndarray, ...]) -> np.ndarray:
        rng = np.random.default_rng([self.shape, zlib.crc32(str(field).encode())])
        mean, first, second = (
            (1, 0, 0),
            (0, 1, 0),
            (1, 0.6, 0),
            (0, 1, 0.5),
            (1, 0.4, 0.2),
            (0.3, 1, 0.4),
        )[self.shape % 6]
        profile: Any = mean + sum(
            first * np.cos(a + rng.uniform(0, 7)) + second * np.cos(2 * a + rng.uniform(0, 7))
            for a in angles
        ) / len(angles)
        for angle in angles if self.localised else ():
            profile = profile * np.sin(angle / 2) ** (8 if len(angles) < 3 else 4)
        apart = len(self.model.unknowns) > 1 or bool(field.orders)
        return profile * (
            rng.choice([1, -1]) * 3 ** rng.uniform(-1, 1) if apart and self.shape else 1
        )

    def _solved(self, field: Jet) -> np.ndarray:
        """The spectrum of u_t, from a law that holds a constant times u_xxt or the like."""
        operator: Any = 1.0
        explicit = []
        for term, value in self.model.rhs[field.field].terms:
            jet = single(term).lone_factor
            if not self.model.is_implicit(single(term)):
                explicit.append((term, value))
            elif isinstance(jet, Jet) and base(jet) == field == self.model.lhs[field.field]:
                operator = operator - value * self._multiplier(jet)
            else:
                raise Undecided(f"the law cannot be solved for {field} wave by wave")
        return self._spectrum(evaluate_sum(Sum(tuple(explicit)), self)) / operator

    def resolves(self, density: Sum) -> np.ndarray:
        """Per trial, whether no function turns between two points, as tanh(u_x) does if steep."""
        smooth = np.ones(len(self.trials), bool)
        for factor in set(density.walk()):
            if isinstance(factor, Group) or (
                isinstance(factor, Call) and factor.function != "sign"
            ):
                values = evaluate_term(
                    Term.of(factor, -1 if isinstance(factor, Group) else 1), self
                )
                values = values * np.ones((len(self.trials), *[self.points] * len(self.axes)))
                reach = np.ptp(values, axis=self.axes) + 1e-9 * np.abs(values).max(axis=self.axes)
                for axis in self.axes:
                    smooth &= np.abs(np.diff(values, axis=axis)).max(axis=self.axes) <= 0.4 * reach
        return smooth

    def integrate(self, density: Sum) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the density per trial, and that of the magnitudes of its terms."""
        total, size = np.zeros(len(self.trials)), np.zeros(len(self.trials))
        for term, value in density.terms:
            values = value.real * evaluate_term(term, self) * np.ones((1, *[1] * len(self.axes)))
            total = total + values.mean(axis=self.axes)
            size = size + np.abs(values).mean(axis=self.axes)
        return total, size


def find_witness(
    model: Model, density: Sum, shares: Mapping[Source, Sum], *, either_sign: bool = False
) -> Witness | None:
    """A state in which the integral is positive beyond doubt: on two unrelated grids alike."""
    if model.has_given(density):
        return None
    localised = any(Coordinate(dim) in set(density.walk()) for dim in model.dims)
    rank = len(model.dims) if localised else 1
    coarse, fine = _POINTS[rank]
    keep = None if not localised else 6 if rank == 1 else 3
    amplitudes = [sign * size for size in _AMPLITUDES[:keep] for sign in (1, -1)]
    centres = _CENTRES[:keep] if localised else (0.0,)
    trials = np.array(list(itertools.product(amplitudes, _WAVENUMBERS[:keep], centres)))
    affordable = _MOST_PRODUCTS / (len(trials) * coarse**rank * max(len(density.terms), 1))
    with np.errstate(all="ignore"):
        for shape in range(int(min(_SHAPES, affordable))):
            states = _States(model, shape, trials, localised, coarse)
            total, size = states.integrate(density)
            likely = np.flatnonzero((np.abs(total) if either_sign else total) > 1e-8 * size)[:6]
            if not likely.size:
                continue
            closer = replace(states, trials=trials[likely], points=fine)
            again, _ = closer.integrate(density)
            agree = np.abs(again - total[likely]) < 1e-3 * np.abs(again)
            for index in np.flatnonzero(agree & closer.resolves(density))[:1]:
                guilty = []
                for source, share in shares.items():
                    part, part_size = closer.integrate(share)
                    if part[index] * np.sign(again[index]) > 1e-6 * part_size[index]:
                        guilty.append(source)
                return Witness(_described(shape, trials[likely[index]], localised), guilty)
    return None


def _described(shape: int, trial: np.ndarray, localised: bool) -> str:
    amplitude, wavenumber, centre = trial
    if localised:
        return f"a bump of height {amplitude:g} and width {np.pi / wavenumber:.3g} at {centre:g}"
    if shape % 6 == 0:
        return f"a uniform state of size {amplitude:g}"
    offset = (
        ""
        if shape % 6 in (1, 3)
        else f" about a {'positive' if amplitude > 0 else 'negative'} mean"
    )
    return f"a wave of size {abs(amplitude):g} and wavenumber {wavenumber:g}{offset}"
