"""The Fourier symbol of a derivative in space, of whole or fractional order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xpdeval.equation.leaves import jet_of
from xpdeval.equation.terms import Fractional, Inverse, Jet, Sum


def operator_symbol(
    operator: Sum, wavevector: Sequence[np.ndarray], dims: Sequence[str]
) -> np.ndarray:
    """That of a sum of derivatives with constant coefficients."""
    parts = (c * multiplier(jet, wavevector, dims) for t, c in operator.terms for jet in t.jets)
    return sum(parts, np.zeros(np.broadcast_shapes(*map(np.shape, wavevector)), complex))


def multiplier(
    leaf: Jet | Fractional, wavevector: Sequence[np.ndarray], dims: Sequence[str]
) -> np.ndarray:
    """What the leaf's space derivatives do to a wave; the wavevector has a component per dim.

    >>> multiplier(Jet("u", (("x", 2),)), [np.array([1.0, 3.0])], ["x"]).real
    array([-1., -9.])
    """
    jet = jet_of(leaf)
    value = np.asarray((1 + 0j, 1j, -1 + 0j, -1j)[jet.space_order % 4])
    for dim, component in zip(dims, wavevector, strict=True):
        value = value * component ** jet.order(dim)
    if isinstance(leaf, Jet):
        return value
    if isinstance(leaf, Inverse):
        below = operator_symbol(leaf.divisor, wavevector, dims)
        return value * (below != 0) / np.where(below == 0, 1, below)
    if leaf.dim is None:
        return -value * sum(component**2 for component in wavevector) ** (leaf.order / 2)
    side = 1j if leaf.side == "left" else -1j
    return value * (side * wavevector[list(dims).index(leaf.dim)]) ** leaf.order
