"""A proof that no wave outgrows a fixed rate, in all directions at once: an energy estimate.

Growth is at most the largest eigenvalue of the Hermitian part of the symbol. That part is taken
from its highest order down. Each order must be minus a sum of squares, or be outweighed by the
damping of a higher one (Young's inequality). Every array has a value for each state.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from xpdeval.equation.leaves import jet_of, with_field
from xpdeval.equation.terms import Fractional, Jet
from xpdeval.equation.variational import CANCELS, steps
from xpdeval.numerics.stability.linearised import FrozenTerm
from xpdeval.numerics.symbols import multiplier

# Damping counts as strict with this share to spare.
_MARGIN = 1e-8
# An unknown, and the axes of a product of wavenumbers.
_Monomial = tuple[int, tuple[str, ...]]
# By unknown and axis, the order at which waves are strictly damped.
_Damping = dict[tuple[int, str], Any]


@dataclass(frozen=True, eq=False)
class _Part:
    """A monomial of a Hermitian symbol in the unknowns `first` and `second`, with its bounds."""

    first: int
    second: int
    shape: Jet | Fractional
    order: float
    axes: tuple[str, ...]
    low: Any
    high: Any

    @property
    def size(self) -> Any:
        return np.maximum(-self.low, self.high)


def bounded_at(
    terms: Sequence[FrozenTerm], left: Sequence[Jet | Fractional], dims: Sequence[str]
) -> Any:
    """By state, whether the proof holds. The laws must all be of order 1 in time, or all of 2."""
    orders = {lhs.order("t") if isinstance(lhs, Jet) else max(lhs.order, 1) for lhs in left}
    time_order, moving = int(max(orders)), [c for c in terms if c.space_order]
    inertia = (c for c in terms if c.time_order >= time_order)
    if orders not in ({1}, {2}) or not all(map(only_slows, inertia)):
        return False
    holds = _estimate(moving, time_order, dims)
    if not np.all(holds) and any(c.row != c.column for c in moving):
        holds = holds | _estimate(_balanced(moving), time_order, dims)
    return holds


def only_slows(inertia: FrozenTerm) -> bool:
    """Whether a term such as u_xxt adds to the weight of its own u_t, at every wavenumber."""
    axes = steps(jet_of(inertia.derivative))
    if inertia.row != inertia.column or not isinstance(inertia.derivative, Jet):
        return False
    against = inertia.low < 0 if len(axes) % 4 else inertia.high > 0
    return axes[::2] == axes[1::2] and not np.any(against)


def _estimate(terms: Sequence[FrozenTerm], time_order: int, dims: Sequence[str]) -> Any:
    forces = [c for c in terms if not c.time_order]
    rates = [c for c in terms if c.time_order == 1]
    damping: _Damping = defaultdict(float)
    if time_order == 1:
        # Beside u_xxt the energy holds u_x^2, which bounds any part up to that very order.
        for c in sorted(rates, key=lambda c: c.space_order):
            if len(axes := set(steps(jet_of(c.derivative)))) == 1:
                damping[c.row, axes.pop()] = (c.low * c.high > 0) * (c.space_order + _MARGIN)
        return _bounded_above(forces, dims, damping)
    holds = _bounded_above(forces, dims, damping)
    # The forces' Hermitian part is a potential energy, whose root must bound their skew part.
    for part in _parts(forces, dims, skew=True):
        for place in itertools.product((part.first, part.second), part.axes):
            holds = holds & ((part.size == 0) | (2 * part.order <= damping[place]))
    return holds & _bounded_above(rates, dims, defaultdict(float))


def _balanced(terms: Sequence[FrozenTerm]) -> list[FrozenTerm]:
    """With the unknowns rescaled so that their couplings are as strong one way as the other."""
    strength: dict[tuple[int, int], Any] = {}
    for c in sorted(terms, key=lambda c: c.space_order):
        strength[c.row, c.column] = np.minimum(np.maximum(-c.low, c.high), 1e100) + 1e-200
    weights: dict[int, Any] = {}
    links = sorted({*strength, *((j, i) for i, j in strength)})
    for root, _ in links:
        weights.setdefault(root, 1.0)
        while link := next(((i, j) for i, j in links if i in weights and j not in weights), None):
            there, back = strength.get(link, 0.0), strength.get(link[::-1], 0.0)
            ratio = np.clip(there / (back + 1e-300), 1e-40, 1e40)
            weights[link[1]] = weights[link[0]] * np.sqrt(ratio)
    ratios = [weights[c.row] / weights[c.column] for c in terms]
    return [
        replace(c, low=c.low * ratio, high=c.high * ratio)
        for c, ratio in zip(terms, ratios, strict=True)
    ]


def _parts(
    terms: Sequence[FrozenTerm], dims: Sequence[str], *, skew: bool = False
) -> Iterator[_Part]:
    """The Hermitian part of the symbol, or else its skew part, highest order first."""
    pairs: dict[tuple[int, int, Jet | Fractional], list[FrozenTerm]] = defaultdict(list)
    for c in sorted(terms, key=lambda c: -c.space_order):
        pairs[min(c.row, c.column), max(c.row, c.column), with_field(c.derivative, "")].append(c)
    for (i, j, shape), pair in pairs.items():
        axes = tuple(steps(jet_of(shape)))
        if isinstance(shape, Fractional):
            axes += (shape.dim,) if shape.dim else tuple(dims)
        phase = complex(multiplier(shape, [np.ones(())] * len(dims), dims))
        phase *= (1j if skew else 1) / abs(phase)
        # The real part of the phase meets the sum of the two couplings, and the imaginary part
        # their difference.
        for factor, mirrored in ((phase.real, 1), (phase.imag * (i != j), -1)):
            if abs(factor) > CANCELS:
                weights = [factor * (mirrored if c.row > c.column else 1) for c in pair]
                weights = [weight / 2 for weight in weights] if i != j else weights
                yield _Part(i, j, shape, pair[0].space_order, axes, *_combined(pair, weights))


def _combined(terms: Sequence[FrozenTerm], weights: Sequence[float]) -> list[Any]:
    """The bounds of a weighted sum, rid of what rounding leaves of terms that cancel."""
    ends = [
        (w * c.low, w * c.high) if w > 0 else (w * c.high, w * c.low)
        for c, w in zip(terms, weights, strict=True)
    ]
    return [
        np.where(np.abs(sum(end)) < CANCELS * sum(map(np.abs, end)), 0.0, sum(end))
        for end in zip(*ends, strict=True)
    ]


def _bounded_above(terms: Sequence[FrozenTerm], dims: Sequence[str], damping: _Damping) -> Any:
    """Whether the Hermitian part is. The damping that it is found to have goes into `damping`."""
    holds: Any = True
    for order, parts in itertools.groupby(_parts(terms, dims), lambda part: part.order):
        gram: dict[tuple[_Monomial, _Monomial], Any] = defaultdict(float)
        damped = []
        for part in parts:
            felt = ~_outweighed(part, damping)
            part = replace(part, low=np.where(felt, part.low, 0), high=np.where(felt, part.high, 0))
            if isinstance(part.shape, Jet) and order % 2 == 0:
                _add_to_gram(gram, part)
            elif part.first == part.second and not jet_of(part.shape).space_order:
                holds = holds & (part.high <= 0)
                damped += [(part.first, axis, part.high < 0) for axis in part.axes]
            else:
                holds = holds & (part.size == 0)
        if gram:
            pure = [a for a, b in gram if a == b and len(set(a[1])) == 1]
            tighter = gram | {(a, a): gram[a, a] * (1 - _MARGIN) for a in pure}
            strictly = _semidefinite(tighter)
            holds = holds & (strictly if np.all(strictly) else _semidefinite(gram))
            damped += [(a[0], a[1][0], strictly & (gram[a, a] < 0)) for a in pure]
        for unknown, axis, where in damped:
            damping[unknown, axis] = np.maximum(damping[unknown, axis], where * order)
    return holds


def _outweighed(part: _Part, damping: _Damping) -> Any:
    """Whether damping of higher order leaves this part no more than a constant to add."""
    result: Any = np.True_
    for axis in part.axes:
        a, b = damping[part.first, axis], damping[part.second, axis]
        result = result & ((2 * part.order < a + b) | ((2 * part.order == a + b) & (a * b == 0)))
    return result


def _add_to_gram(gram: dict[tuple[_Monomial, _Monomial], Any], part: _Part) -> None:
    """Write the part as a product of two monomials of half its order, as alike as can be."""
    low, high, axes = part.low, part.high, part.axes
    halves = axes[::2], axes[1::2]
    if part.first == part.second and halves[0] == halves[1]:
        # A mixed square such as (k_x*k_y)^2 that does not damp is charged to k_x^2 and k_y^2.
        square, mixed = (part.first, halves[0]), len(set(axes)) > 1
        gram[square, square] = gram[square, square] + (np.minimum(high, 0) if mixed else high)
        if not mixed:
            return
        low, high = np.zeros_like(high), np.maximum(high, 0)
        halves = axes[: len(axes) // 2], axes[len(axes) // 2 :]
    # The pair (first, second) and its mirror image are both in the symbol.
    share = 0.25 if part.first == part.second else 0.5
    for one, other in (halves, halves[::-1]):
        a, b = (part.first, one), (part.second, other)
        for place in ((a, b), (b, a)):
            gram[place] = gram[place] + share * (low + high) / 2
        for place in ((a, a), (b, b)):
            gram[place] = gram[place] + share * (high - low) / 2


def _semidefinite(gram: dict[tuple[_Monomial, _Monomial], Any]) -> Any:
    """Whether no eigenvalue is positive."""
    if all(a == b for a, b in gram):
        return reduce(np.minimum, (value <= 0 for value in gram.values()))
    index = {monomial: n for n, monomial in enumerate(dict.fromkeys(a for a, _ in gram))}
    matrix = np.zeros((*np.broadcast_shapes(*map(np.shape, gram.values())), len(index), len(index)))
    for (a, b), value in gram.items():
        matrix[..., index[a], index[b]] = -value
    return positive_semidefinite(matrix)


def positive_semidefinite(matrix: np.ndarray) -> Any:
    """Whether symmetric matrices have no negative eigenvalue, however unlike their diagonal."""
    roots = np.sqrt(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))
    with np.errstate(all="ignore"):
        scaled = np.where(matrix == 0, 0.0, matrix / roots[..., None] / roots[..., None, :])
    finite = np.asarray(np.isfinite(scaled).all(axis=(-2, -1)))
    lowest = np.linalg.eigvalsh(np.where(finite[..., None, None], scaled, 0.0))[..., 0]
    return finite & (lowest >= -CANCELS)


def one_direction_suffices(terms: Sequence[FrozenTerm], dims: Sequence[str]) -> str | None:
    """An axis along which the symbol takes all its values: the only one, or any if isotropic."""
    moving = [c for c in terms if c.space_order]
    nonlocal_ = [c.derivative for c in moving if isinstance(c.derivative, Fractional)]
    used = {axis for c in moving for axis in steps(jet_of(c.derivative))}
    used |= {axis for leaf in nonlocal_ for axis in leaf.dim or dims}
    if len(used) <= 1:
        return next(iter(used), dims[0])
    if any(leaf.dim or leaf.operand.space_order for leaf in nonlocal_):
        return None
    groups: dict[tuple[Any, ...], dict[tuple[str, ...], Any]] = defaultdict(dict)
    for c in moving:
        if isinstance(jet := c.derivative, Jet):
            groups[c.row, c.column, c.time_order, c.space_order][tuple(steps(jet))] = c.low
    axes = sorted(used)
    for (*_, order), values in groups.items():
        # |k|^(2n) has a monomial for each way of choosing n axes.
        choices = itertools.product(axes, repeat=int(order) // 2)
        wanted = Counter(tuple(sorted(2 * chosen)) for chosen in choices)
        if wanted.keys() != values.keys():
            return None
        first = values[(axes[0],) * int(order)]
        gaps = (abs(values[monomial] - count * first) for monomial, count in wanted.items())
        if any(np.any(gap > CANCELS * abs(first)) for gap in gaps):
            return None
    return axes[0]
