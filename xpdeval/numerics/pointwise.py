"""The values of terms and sums, from arrays of the fields and their derivatives."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xpdeval.equation.layers import Flux
from xpdeval.equation.names import POLYGAMMAS, SPIKES
from xpdeval.equation.terms import Call, Factor, Group, Power, Sum, Term

# Takes a leaf, an Integral or a Flux, and gives an array that broadcasts with the others.
Lookup = Callable[[Any], Any]


def _special(name: str, values: np.ndarray) -> Any:
    from scipy import special

    return getattr(special, name)(values)


def _polygamma(order: int, values: np.ndarray) -> Any:
    from scipy import special

    if not order:
        return special.psi(values)
    if not np.iscomplexobj(values):
        return special.polygamma(order, values)
    # SciPy's is real only. The recurrence leads to the right, where Euler-Maclaurin converges.
    s, steps = order + 1, 30 + int(np.clip(-np.nan_to_num(values.real).min(initial=0), 0, 1e3))
    far, bernoulli = values + steps, special.bernoulli(20)
    zeta = sum((values + k) ** -s for k in range(steps)) + far**-order / order + far**-s / 2
    for k in range(2, 21, 2):
        zeta += bernoulli[k] / special.factorial(k) * special.poch(s, k - 1) * far ** (-order - k)
    return (-1) ** s * special.factorial(order) * np.where(far.real > 20, zeta, np.nan)


_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(np, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{name: getattr(np, name) for name in ("exp", "log", "abs", "sign", "conj")},
    **{name: partial(_special, name) for name in ("erf", "gamma")},
    **{name: partial(_polygamma, order) for name, order in POLYGAMMAS.items()},
    # A delta has no values at points, and zeros would drop it unnoticed.
    **dict.fromkeys(SPIKES, lambda values: values * np.nan),
    "re": np.real,
    "im": np.imag,
}


def evaluate_term(term: Term, lookup: Lookup) -> np.ndarray:
    """The term's values; the term 1 gives a 0-d array.

    A lone jet gives the very array that `lookup` holds, so do not write into the result.
    """
    product = None
    for factor, power in term.factors:
        values = _raised(_factor_values(factor, lookup), power)
        product = values if product is None else product * values
    return np.asarray(1.0 if product is None else product)


def evaluate_sum(expression: Sum, lookup: Lookup) -> np.ndarray:
    """The sum's values, as a new array of the shape that its factors broadcast to (0-d if none)."""
    result = None
    for term, coefficient in expression.terms:
        values = coefficient * evaluate_term(term, lookup)
        if result is None:
            result = values
        elif result.shape == values.shape and result.dtype == values.dtype:
            result += values
        else:
            result = result + values
    return np.asarray(0.0 if result is None else result)


def _factor_values(factor: Factor, lookup: Lookup) -> np.ndarray:
    if isinstance(factor, Call) and not isinstance(factor, Flux):
        return _FUNCTIONS[factor.function](evaluate_sum(factor.argument, lookup))
    if isinstance(factor, Group):
        return evaluate_sum(factor.body, lookup)
    return lookup(factor)


def _raised(values: np.ndarray, power: Power) -> np.ndarray:
    """Whole powers by repeated squaring, which is many times quicker than `np.power`."""
    if power == 1:
        return values
    if not isinstance(power, int):
        return np.power(values, power)
    if power < 0:
        return 1.0 / _raised(values, -power)
    half = _raised(values, power // 2)
    return half * half * values if power % 2 else half * half
