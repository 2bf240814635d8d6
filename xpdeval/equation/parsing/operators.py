"""The values that an expression can have on its way to a sum: vectors and operators too."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from xpdeval.equation import algebra
from xpdeval.equation.budget import EXPANSION
from xpdeval.equation.calculus import differentiate
from xpdeval.equation.errors import MAX_ORDER, EquationError, too_high
from xpdeval.equation.names import number_text
from xpdeval.equation.spikes import without_void_spikes
from xpdeval.equation.terms import Call, Fractional, FractionalKind, Jet, Sum, Term


@dataclass(frozen=True)
class Vector:
    components: tuple[Sum, ...]


@dataclass(frozen=True)
class PrefixOperator:
    """Something that waits for an operand: ∂_x, ∇, (1 + Δ)^2, or sin without brackets."""

    apply: Callable[[Value], Value]
    kind: Literal["nabla", "divergence", "function", "other"] = "other"
    laplacians: float | None = None  # c, if the operator is c*Δ.


Value: TypeAlias = Sum | Vector | PrefixOperator


def scalar(value: Value) -> Sum:
    if isinstance(value, PrefixOperator):
        raise EquationError("This operator has nothing to act on.")
    if isinstance(value, Sum):
        return value
    if len(value.components) == 1:
        return value.components[0]
    raise EquationError(
        f"This is a vector in {len(value.components)}-D, but a scalar is needed here.\n"
        "Write the component that is meant (u_x), a divergence (∇·), or a dot product."
    )


def real_number(value: Value, role: str) -> float:
    number = scalar(value).constant
    if not isinstance(number, float) or math.isnan(number):
        raise EquationError(f"{role} must be a real number.")
    return number


def each(function: Callable[[Sum], Sum], value: Value) -> Value:
    """A linear map applied to a sum, to each component of a vector, or after an operator."""
    if isinstance(value, PrefixOperator):
        return PrefixOperator(lambda operand: each(function, value.apply(operand)))
    if isinstance(value, Vector):
        return Vector(tuple(map(function, value.components)))
    return function(value)


def add(values: list[Value]) -> Value:
    if any(isinstance(value, PrefixOperator) for value in values):
        return PrefixOperator(lambda operand: add([multiply(value, operand) for value in values]))
    vectors = [value.components for value in values if isinstance(value, Vector)]
    if len(vectors) == len(values):
        return Vector(tuple(map(algebra.total, zip(*vectors, strict=True))))
    return algebra.total(map(scalar, values))


def multiply(left: Value, right: Value) -> Value:
    """A product. An operator acts on what follows it, and two vectors give their dot product."""
    if isinstance(left, Sum) and isinstance(right, Sum):
        return left * right
    if isinstance(right, PrefixOperator):
        scale = left.constant if isinstance(left, Sum) else None
        multiple = (
            scale * right.laplacians if isinstance(scale, float) and right.laplacians else None
        )
        return PrefixOperator(
            lambda operand: multiply(left, right.apply(operand)), laplacians=multiple
        )
    if isinstance(left, PrefixOperator):
        return left.apply(right)
    if isinstance(left, Vector) and isinstance(right, Vector):
        return algebra.total(a * b for a, b in zip(left.components, right.components, strict=True))
    factor, vector = (left, right) if isinstance(left, Sum) else (right, left)
    return each(lambda component: component * scalar(factor), vector)


def negated(value: Value) -> Value:
    return -value if isinstance(value, Sum) else multiply(Sum.of(-1.0), value)


def divide(left: Value, right: Value) -> Value:
    divisor = scalar(right)
    if number := divisor.constant:  # 9.5/10 is nearer to 0.95 than 9.5*0.1 is.
        return each(lambda s: Sum.collect((t, c / number) for t, c in s.terms), left)
    return multiply(algebra.power(divisor, -1), left)


@dataclass
class Calculus:
    """Differential operators on given dims.

    It notes whether the result depended on the dims, and whether on the fields being real.
    """

    dims: tuple[str, ...]
    complex_fields: bool = False
    used_dims: bool = False
    assumed_real: bool = False

    def derivative(self, value: Value, along: str) -> Value:
        if len(along) > MAX_ORDER:
            raise too_high()

        def of_sum(expression: Sum) -> Sum:
            self.assumed_real |= any(
                isinstance(f, Call) and f.function in ("abs", "sign") for f in expression.walk()
            )
            for dim in along:
                expression = differentiate(expression, dim, complex_fields=self.complex_fields)
                expression = without_void_spikes(expression)
                if any(jet.total_order > MAX_ORDER for jet in expression.jets):
                    raise too_high()
            return expression

        return each(of_sum, value)

    def gradient(self, value: Value) -> Vector:
        self.used_dims = True
        return Vector(tuple(scalar(self.derivative(scalar(value), dim)) for dim in self.dims))

    def divergence(self, value: Value) -> Sum:
        self.used_dims = True
        components = value.components if isinstance(value, Vector) else (scalar(value),)
        if len(components) != len(self.dims):
            raise EquationError(f"A divergence in {len(self.dims)}-D needs a vector, not a scalar.")
        pairs = zip(components, self.dims, strict=True)
        return algebra.total(scalar(self.derivative(part, dim)) for part, dim in pairs)

    def laplacian(self, value: Value, times: int = 1) -> Value:
        if 2 * times > MAX_ORDER:
            raise too_high()
        for _ in range(times):
            value = each(lambda part: self.divergence(self.gradient(part)), value)
        return value

    def modulus(self, value: Value) -> Sum:
        if not isinstance(value, Vector):
            return algebra.call("abs", scalar(value))
        self.assumed_real = True
        mirrored = each(lambda s: algebra.call("conj", s), value) if self.complex_fields else value
        return algebra.power(scalar(multiply(value, mirrored)), 0.5)

    def fractional(
        self,
        kind: FractionalKind,
        value: Value,
        order: float,
        dim: str | None = None,
        side: Literal["left", "right"] = "left",
    ) -> Value:
        """A fractional derivative, or the ordinary one that it equals at a whole order."""
        if order <= 0:
            raise EquationError("The order of a fractional derivative must be positive.")
        if order > MAX_ORDER:
            raise too_high()
        if dim is None and order % 2 == 0:
            half = int(order) // 2
            return multiply(Sum.of(-((-1.0) ** half)), self.laplacian(value, half))
        if dim is not None and order % 1 == 0:
            sign = (-1.0) ** order if side == "right" else 1.0
            return multiply(Sum.of(sign), self.derivative(value, dim * int(order)))
        pairs = []
        for term, coefficient in scalar(value).terms:
            operand = Sum.of(term).lone_factor
            if not isinstance(operand, Jet):
                raise EquationError(
                    f"A fractional derivative acts on fields and their derivatives, not on {term}."
                )
            pairs.append((Term.of(Fractional(kind, operand, order, dim, side)), coefficient))
        return Sum.collect(pairs)

    def power(self, base: Value, exponent: Value) -> Value:
        if isinstance(base, PrefixOperator):
            return self._operator_power(base, real_number(exponent, "An operator's power"))
        number = scalar(exponent).constant
        if isinstance(base, Vector) and isinstance(number, float) and number % 2 == 0:
            return algebra.power(scalar(multiply(base, base)), number / 2)
        if isinstance(number, float):
            if number % 1 and isinstance(value := scalar(base).constant, float) and value < 0:
                raise EquationError(
                    f"{number_text(value)} to the power {number:g} is not a real number.\n"
                    "Check the sign. If a complex number is meant, write it with i, as in 1.5*i."
                )
            return algebra.power(scalar(base), number)
        return algebra.call("exp", scalar(exponent) * algebra.call("log", scalar(base)))

    def _operator_power(self, base: PrefixOperator, exponent: float) -> PrefixOperator:
        if exponent > MAX_ORDER:
            raise too_high()
        if exponent % 1 and base.laplacians is not None and base.laplacians < 0:
            scale = Sum.of(-((-base.laplacians) ** exponent))
            return PrefixOperator(
                lambda v: multiply(scale, self.fractional("riesz", v, 2 * exponent))
            )
        if exponent % 1 or exponent < 1:
            raise EquationError(
                f"An operator to the power {number_text(exponent)} has several definitions.\n"
                "Write (-Δ)^s u, riesz(u, a), caputo(u, a) or riemann_liouville(u, a)."
            )
        count = int(exponent)
        if base.kind == "function":
            return PrefixOperator(lambda v: algebra.power(scalar(base.apply(v)), count), "function")
        if base.kind == "nabla" and count % 2:
            return PrefixOperator(lambda v: self.gradient(self.laplacian(v, count // 2)))
        if base.kind == "nabla":
            multiple = 1.0 if count == 2 else None
            return PrefixOperator(lambda v: self.laplacian(v, count // 2), laplacians=multiple)

        def repeated(value: Value) -> Value:
            for _ in range(count):
                EXPANSION.spend(10)  # Powers of powers of an operator take work, even on 0.
                value = base.apply(value)
            return value

        return PrefixOperator(repeated)
