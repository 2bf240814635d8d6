"""Whether two sums that hold functions or fractions are one function, up to a constant factor."""

from __future__ import annotations

import cmath
import math
import random
from typing import Any

from xpdeval.equation.terms import Call, Group, Sum, Term


def proportional(first: Sum, second: Sum) -> bool:
    """A few sample points rule out nearly every pair; SymPy must prove those that remain."""
    ratios = []
    for seed in range(4):
        try:
            ratios.append(_sampled(first, seed) / _sampled(second, seed))
        except (ArithmeticError, ValueError):
            continue
    if len(ratios) < 2 or not all(cmath.isclose(r, ratios[0], rel_tol=1e-9) for r in ratios):
        return False

    import sympy

    from xpdeval.equation.symbolic import to_sympy

    ratio = to_sympy(first, exact=True) / to_sympy(second, exact=True)
    return any(
        form.is_number and form != 0
        for form in map(sympy.simplify, (ratio, sympy.expand(ratio.rewrite(sympy.exp))))
    )


_NOT_IN_CMATH: dict[str, Any] = {
    "abs": abs,
    "sign": lambda z: z / abs(z),
    "conj": lambda z: z.conjugate(),
    "re": lambda z: z.real,
    "im": lambda z: z.imag,
    "erf": lambda z: math.erf(z.real),
}


def _sampled(expression: Sum, seed: int) -> complex:
    def of_term(term: Term) -> complex:
        product = 1 + 0j
        for factor, power in term.factors:
            if isinstance(factor, Call):
                function = _NOT_IN_CMATH.get(factor.function) or getattr(cmath, factor.function)
                value = function(_sampled(factor.argument, seed))
            elif isinstance(factor, Group):
                value = _sampled(factor.body, seed)
            else:
                value = random.Random(f"{seed}{factor}").uniform(0.1, 0.9)
            product *= complex(value) ** power
        return product

    return sum((value * of_term(term) for term, value in expression.terms), 0j)
