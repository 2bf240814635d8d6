"""The values of terms and sums, from arrays of the fields and their derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from xpdeval.equation.terms import Call, Factor, Group, Power, Sum, Term

# Takes a Jet, a Coordinate or a Fractional, and gives an array that broadcasts with the others.
Lookup = Callable[[Any], Any]


def _erf(values: np.ndarray) -> np.ndarray:
    from scipy.special import erf

    return erf(values)


_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "exp": np.exp,
    "log": np.log,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "erf": _erf,
    "abs": np.abs,
    "sign": np.sign,
    "conj": np.conj,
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
    if isinstance(factor, Call):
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
