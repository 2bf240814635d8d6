"""Every name that can be called in an equation, under the spellings that tools give it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from xpdeval.equation.algebra import call, integrated, power
from xpdeval.equation.errors import MAX_ORDER, EquationError
from xpdeval.equation.leaves import dims_of, integrals_in, is_nonlocal
from xpdeval.equation.names import FUNCTIONS, TIME
from xpdeval.equation.parsing.operators import (
    Calculus,
    PrefixOperator,
    Value,
    add,
    divide,
    each,
    multiply,
    negated,
    real_number,
    scalar,
)
from xpdeval.equation.terms import ONE, Coordinate, Integral, Sum

Argument = Value | str  # Or the word left or right.

_ARCS = {f"arc{name[1:]}": name for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")}
_COMPLEX = {"conjugate": "conj", "real": "re", "imag": "im", "Re": "re", "Im": "im"}
_ALIASES = {"ln": "log", "sgn": "sign", "Gamma": "gamma", "digamma": "polygamma0"}
_RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "coth": "tanh"}
_POWERS = {"sqrt": 0.5, "square": 2, "cube": 3, "inv": -1, **{f"n{n}": n for n in range(2, 6)}}
_ALONG = {n: d * k for d in "txyz" for n, k in ((f"d_d{d}", 1), (f"d{d}", 1), (f"d2_d{d}2", 2))}
_RIGHT = math.pi / 2
_OF_A_SUM: dict[str, Callable[[Sum], Sum]] = {
    **{name: partial(call, name) for name in FUNCTIONS},
    **{alias: partial(call, name) for alias, name in (_ALIASES | _ARCS | _COMPLEX).items()},
    "neg": lambda a: -a,
    "cbrt": lambda a: call("sign", a) * power(call("abs", a), 1 / 3),
    **dict.fromkeys(("log10", "log_10"), lambda a: call("log", a) * (1 / math.log(10))),
    **dict.fromkeys(("log2", "log_2"), lambda a: call("log", a) * (1 / math.log(2))),
    "log1p": lambda a: call("log", 1 + a),
    "logabs": lambda a: call("log", call("abs", a)),
    "expneg": lambda a: call("exp", -a),
    "sigmoid": lambda a: power(1 + call("exp", -a), -1),
    "erfc": lambda a: 1 - call("erf", a),
    "relu": lambda a: (a + call("abs", a)) * 0.5,
    **dict.fromkeys(("Heaviside", "heaviside"), lambda a: (1 + call("sign", a)) * 0.5),
    # PySR wraps the argument into (-1, 1), as atan(tan(.)) does into (-pi/2, pi/2).
    "atanh_clip": lambda a: call("atanh", call("atan", call("tan", a * _RIGHT)) * (1 / _RIGHT)),
}


def _greater(_: Calculus, a: Value, b: Value) -> Sum:
    """1 where a > b, and otherwise 0: also where they are equal, unlike Heaviside."""
    sign = call("sign", scalar(a) - scalar(b))
    return (sign + sign * sign) * 0.5


def _polygamma(_: Calculus, order: Value, value: Value) -> Sum:
    return call(f"polygamma{real_number(order, 'The order'):g}", scalar(value))


def _extreme(sign: float, _: Calculus, a: Value, b: Value) -> Sum:
    return (scalar(a) + scalar(b) + call("abs", scalar(a) - scalar(b)) * sign) * 0.5


def _dim(argument: Argument) -> str:
    factor = argument.lone_factor if isinstance(argument, Sum) else None
    if not isinstance(factor, Coordinate):
        raise EquationError("A derivative is taken along t, x, y or z.")
    return factor.name


def _derivative(times: int, calculus: Calculus, value: Value, *steps: Argument) -> Value:
    """Derivative(u, x, y) and diff(u, x, 2)."""
    along = ""
    for step in steps:
        count = step.constant if isinstance(step, Sum) and along else None
        if isinstance(count, float) and count >= 1 and count % 1 == 0:
            along += along[-1] * min(int(count) - 1, MAX_ORDER)
        else:
            along += _dim(step)
    return calculus.derivative(value, along * times)


def _one_sided(
    kind: Literal["caputo", "riemann_liouville"],
    calculus: Calculus,
    value: Value,
    order: Value,
    along: Argument | None = None,
    side: Literal["left", "right"] = "left",
) -> Value:
    dim = TIME if along is None else _dim(along)
    if side not in ("left", "right") or (side == "right" and dim == TIME):
        raise EquationError("The side is left or right, and in time it is left.")
    return calculus.fractional(kind, value, real_number(order, "The order"), dim, side)


def _mean(_: Calculus, value: Value) -> Value:
    return each(partial(integrated, Integral("mean", ONE)), value)


def _integral(calculus: Calculus, value: Value, *along: Argument) -> Value:
    """The dims of a measure such as dx dy must be all that there are."""
    calculus.used_dims |= bool(along)
    if along and sorted(map(_dim, along)) != sorted(calculus.dims):
        raise EquationError(
            f"An integral is over the whole domain, whose axes are {', '.join(calculus.dims)}.\n"
            "Write integral(...) for that. One along some of the axes is not supported."
        )
    return each(partial(integrated, Integral("integral", ONE)), value)


def _convolve(_: Calculus, kernel: Value, value: Value) -> Value:
    def of_sum(integrand: Sum) -> Sum:
        found = integrated(Integral("convolve", ONE, ONE), integrand, scalar(kernel))
        for shape in filter(None, (factor.kernel for factor in integrals_in(found))):
            named = dims_of(shape) if not shape.jets else frozenset()
            placed = any(isinstance(factor, Coordinate) for factor in shape.walk())
            if TIME in named or is_nonlocal(shape) or (placed and shape.jets):
                raise EquationError(
                    f"{shape} cannot be a kernel, which is a field or a function of the "
                    "displacement in space.\nWrite the kernel first, as in convolve(exp(-x^2), u)."
                )
        return found

    return each(of_sum, value)


def _overline(calculus: Calculus, value: Value) -> Value:
    """A real field is its own conjugate, so a bar over it is a mean."""
    calculus.assumed_real = True
    return each(partial(call, "conj"), value) if calculus.complex_fields else _mean(calculus, value)


def _entries(names: str, function: Callable[..., Value], least: int, most: int = 0) -> _Table:
    return dict.fromkeys(names.split(), (function, least, most or least))


_Table = dict[str, tuple[Callable[..., Value], int, int]]
_TABLE: _Table = {
    **{name: (lambda _, a, f=f: f(scalar(a)), 1, 1) for name, f in _OF_A_SUM.items()},
    **{
        name: (lambda c, a, p=p: c.power(scalar(a), Sum.of(p)), 1, 1) for name, p in _POWERS.items()
    },
    **{n: (lambda _, a, f=f: power(call(f, scalar(a)), -1), 1, 1) for n, f in _RECIPROCALS.items()},
    **{name: (partial(Calculus.derivative, along=d), 1, 1) for name, d in _ALONG.items()},
    **{f"diff{n}": (partial(_derivative, n), 2, 2) for n in (2, 3, 4)},
    **_entries("Derivative diff Diff", partial(_derivative, 1), 2, 2 * MAX_ORDER),
    **_entries("Diff2", partial(_derivative, 2), 2),
    **_entries("abs Abs norm", Calculus.modulus, 1),
    **_entries("laplace laplacian Laplacian lap", Calculus.laplacian, 1),
    **_entries("gradient grad", Calculus.gradient, 1),
    **_entries("gradient_squared", lambda c, a: multiply(c.gradient(a), c.gradient(a)), 1),
    **_entries("divergence", Calculus.divergence, 1),
    **_entries("div", lambda c, a, b=None: c.divergence(a) if b is None else divide(a, b), 1, 2),
    **_entries("dot inner mul", lambda _, a, b: multiply(a, b), 2),
    **_entries("add", lambda _, a, b: add([a, b]), 2),
    **_entries("sub", lambda _, a, b: add([a, negated(b)]), 2),
    **_entries("Rational", lambda _, a, b: divide(a, b), 2),
    **_entries("pow", Calculus.power, 2),
    **_entries("max Max", partial(_extreme, 1), 2),
    **_entries("min Min", partial(_extreme, -1), 2),
    **_entries("greater", _greater, 2),
    **_entries("cond", lambda c, a, b: _greater(c, a, Sum()) * scalar(b), 2),
    **_entries("polygamma", _polygamma, 2),
    **_entries("riesz", lambda c, a, b: c.fractional("riesz", a, real_number(b, "The order")), 2),
    # Notation is rewritten to the longer names, which no field or parameter is likely to hide.
    **_entries("mean domain_mean", _mean, 1),
    **_entries("integral domain_integral", _integral, 1, 4),
    **_entries("convolve", _convolve, 2),
    **_entries("overline", _overline, 1),
    **_entries("caputo", partial(_one_sided, "caputo"), 2, 4),
    **_entries("riemann_liouville rl", partial(_one_sided, "riemann_liouville"), 2, 4),
}
CALLABLE = frozenset({*_TABLE, "Eq"})
# Common words, which a text may as well use for its fields.
UNRESERVED = frozenset({"mean", "integral", "convolve"})
# These may also be written without brackets, as in sin u.
PREFIXES = frozenset(
    {*FUNCTIONS, *_RECIPROCALS, *_ARCS, "ln", "sqrt", "sgn", "grad", "div", "overline"}
    - {"re", "im", "gamma"}
)
COMPLEX_MARKS = frozenset({*_COMPLEX, *_COMPLEX.values()})


def apply_function(name: str, calculus: Calculus, arguments: Sequence[Argument]) -> Value:
    if name == "Eq":
        raise EquationError("Eq(left, right) must be a whole equation.")
    function, least, most = _TABLE[name]
    if not least <= len(arguments) <= most:
        count = str(least) if least == most else f"{least} to {most}"
        raise EquationError(
            f"{name} takes {count} argument{'s' * (most > 1)}, not {len(arguments)}."
        )
    if any(isinstance(argument, str) for argument in arguments[:3]):
        raise EquationError(f"{name} cannot take this argument.")
    return function(calculus, *arguments)


def prefix_operator(name: str, calculus: Calculus) -> PrefixOperator:
    """∇, ∇·, Δ, ∂_x, or a function without its brackets."""
    if name.startswith("∂_"):
        return PrefixOperator(lambda value: calculus.derivative(value, name[2:]))
    return {
        "∇": PrefixOperator(calculus.gradient, "nabla"),
        "∇·": PrefixOperator(calculus.divergence, "divergence"),
        "Δ": PrefixOperator(calculus.laplacian, laplacians=1.0),
    }.get(name) or PrefixOperator(lambda value: apply_function(name, calculus, [value]), "function")
