"""The canonical form: a law is a sum of terms, and a term a product of powers of factors.

Everything here is immutable and hashable, and `str()` gives text that parses back.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias

from xpdeval.equation.budget import EXPANSION
from xpdeval.equation.errors import MAX_NESTING, MAX_TERMS, too_deep, too_many_terms
from xpdeval.equation.names import TIME, name_text, number_text

Number: TypeAlias = float | complex
Power: TypeAlias = int | float
FractionalKind: TypeAlias = Literal["riesz", "caputo", "riemann_liouville", "inverse"]

# Rounding leaves about this much of two coefficients that cancel, as in 0.1 + 0.2 - 0.3.
_ROUNDING = 4e-16


@dataclass(frozen=True)
class Jet:
    """A field or one of its partial derivatives: u_xxt is `Jet("u", (("t", 1), ("x", 2)))`."""

    field: str
    orders: tuple[tuple[str, int], ...] = ()

    def order(self, dim: str) -> int:
        return next((n for name, n in self.orders if name == dim), 0)

    @property
    def space_order(self) -> int:
        return sum(n for name, n in self.orders if name != TIME)

    @property
    def total_order(self) -> int:
        return sum(n for _, n in self.orders)

    def differentiated(self, dim: str, n: int = 1) -> Jet:
        orders = dict(self.orders)
        orders[dim] = orders.get(dim, 0) + n
        return Jet(self.field, tuple(sorted(pair for pair in orders.items() if pair[1])))

    @property
    def subscript(self) -> str:
        """Space first and time last, as in u_xxt."""
        space = "".join(name * n for name, n in self.orders if name != TIME)
        return space + TIME * self.order(TIME)

    @cached_property
    def key(self) -> tuple[Any, ...]:
        return (1, self.total_order, self.field, self.subscript)

    def __str__(self) -> str:
        return name_text(self.field) + (f"_{self.subscript}" if self.orders else "")


@dataclass(frozen=True)
class Coordinate:
    """t, x, y or z."""

    name: str

    @property
    def key(self) -> tuple[Any, ...]:
        return (0, self.name)

    def __str__(self) -> str:
        return self.name


class _Enclosure:
    """A factor with a sum inside. It is compared by its text, which is made as it is built from
    the inside out, so that deep nesting never costs deep recursion."""

    key: tuple[Any, ...]
    depth: int
    jets: frozenset[Jet]

    def _enclose(self, rank: int, name: str, *bodies: Sum, suffix: str = "") -> None:
        factors = (f for body in bodies for t, _ in body.terms for f, _ in t.factors)
        depth = 1 + max((f.depth for f in factors if isinstance(f, _Enclosure)), default=0)
        text = f"{name}({', '.join(map(str, bodies))}){suffix}"
        if depth > MAX_NESTING:
            raise too_deep()
        EXPANSION.spend(10 + len(text) // 32)
        jets = frozenset().union(*(body.jets for body in bodies))
        self.__dict__.update(key=(rank, text), depth=depth, jets=jets)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Enclosure) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __str__(self) -> str:
        return str(self.key[1])


@dataclass(frozen=True, eq=False)
class Call(_Enclosure):
    """One of `names.FUNCTIONS`, applied to a sum."""

    function: str
    argument: Sum

    def __post_init__(self) -> None:
        self._enclose(2, self.function, self.argument)


@dataclass(frozen=True, eq=False)
class Group(_Enclosure):
    """A sum that cannot be expanded, because its power is negative or fractional."""

    body: Sum

    def __post_init__(self) -> None:
        self._enclose(3, "", self.body)


@dataclass(frozen=True, eq=False)
class Integral(_Enclosure):
    """The mean or the integral of a term over the whole domain, or its convolution with a `kernel`.

    Its value at a point is no function of the `integrand` there, so `inside` does not open it and
    a lookup must give it as it does a leaf. The kernel's coordinates are displacements. Space
    derivatives stay outside, as `orders`: between walls they do not commute with a convolution.
    """

    function: Literal["mean", "integral", "convolve"]
    integrand: Term
    kernel: Term | None = None
    orders: tuple[tuple[str, int], ...] = ()

    def __post_init__(self) -> None:
        suffix = str(Jet("u", self.orders)).removeprefix("u")
        self._enclose(5, self.function, *map(Sum.of, self.parts), suffix=suffix)

    @property
    def parts(self) -> tuple[Term, ...]:
        """The terms in which it is linear."""
        return (self.integrand,) if self.kernel is None else (self.kernel, self.integrand)


@dataclass(frozen=True)
class Fractional:
    """A derivative of fractional order. Riesz's acts on all space dims, so its `dim` is None."""

    kind: FractionalKind
    operand: Jet
    order: float
    dim: str | None = None
    side: Literal["left", "right"] = "left"

    @property
    def key(self) -> tuple[Any, ...]:
        return (4, self.kind, self.operand.key, self.dim or "", self.side, self.order)

    def __str__(self) -> str:
        arguments = [str(self.operand), number_text(self.order)]
        if self.dim not in (None, TIME) or self.side == "right":
            arguments.append(str(self.dim))
        if self.side == "right":
            arguments.append("right")
        return f"{self.kind}({', '.join(arguments)})"


@dataclass(frozen=True, kw_only=True)
class Inverse(Fractional):
    """The z of zero mean for which `divisor` z is the operand, on a periodic box.

    It stands for a field that a constraint determines, and is in no equation as stated.
    """

    divisor: Sum

    @property
    def key(self) -> tuple[Any, ...]:
        return (*super().key, str(self.divisor))

    def __str__(self) -> str:
        return f"inverse({self.operand})"


Leaf: TypeAlias = Jet | Coordinate | Fractional
Factor: TypeAlias = Leaf | Call | Group | Integral


def inside(factor: Factor) -> Sum | None:
    """The sum that a pointwise function or a group encloses."""
    if isinstance(factor, Call):
        return factor.argument
    return factor.body if isinstance(factor, Group) else None


@dataclass(frozen=True)
class Term:
    """A product of powers of factors, with no coefficient. `Term(())` is 1."""

    factors: tuple[tuple[Factor, Power], ...] = ()

    @classmethod
    def of(cls, factor: Factor, power: Power = 1) -> Term:
        return cls.from_powers({factor: power})

    @classmethod
    def from_powers(cls, powers: Mapping[Factor, Power]) -> Term:
        """The canonical product: sorted, no zero power, and u*conj(u) written abs(u)^2."""
        if any(isinstance(f, Call) and f.function == "conj" for f in powers):
            powers = _with_moduli(powers)
        kept = [(f, _tidy_power(p)) for f, p in powers.items()]
        return cls(tuple(sorted((pair for pair in kept if pair[1]), key=lambda p: p[0].key)))

    def __mul__(self, other: Term) -> Term:
        return _times(self, other) if self.factors else other

    def walk(self) -> Iterator[Factor]:
        """Every factor, those inside functions, groups and integrals too."""
        return iter(self._all_factors)

    @cached_property
    def _all_factors(self) -> tuple[Factor, ...]:
        found, pending = [], [factor for factor, _ in reversed(self.factors)]
        while pending:
            found.append(pending.pop())
            if (body := inside(found[-1])) is not None:
                pending += [f for term, _ in body.terms[::-1] for f, _ in term.factors[::-1]]
            elif isinstance(last := found[-1], Integral):
                pending += [f for term in last.parts[::-1] for f, _ in term.factors[::-1]]
        return tuple(found)

    @cached_property
    def jets(self) -> frozenset[Jet]:
        """Every field and derivative, nested ones and the operands of fractional ones too."""
        own = [f.operand if isinstance(f, Fractional) else f for f, _ in self.factors]
        nested = (f.jets for f in own if isinstance(f, _Enclosure))
        return frozenset(f for f in own if isinstance(f, Jet)).union(*nested)

    @cached_property
    def degree(self) -> int | None:
        """The degree as a polynomial in the fields and their conjugates; None if it is not one."""
        total = 0
        for factor, power in self.factors:
            body = inside(factor)
            if isinstance(factor, Integral):
                body = Sum.of(factor.integrand * (factor.kernel or ONE))
            if isinstance(factor, Coordinate) or (body is not None and not body.jets):
                continue
            if not isinstance(power, int) or power < 0:
                return None
            name = factor.function if isinstance(factor, Call) else ""
            polynomial = name in ("conj", "re", "im") or (name == "abs" and power % 2 == 0)
            polynomial |= isinstance(factor, Integral)
            inner = 1 if body is None else body.degree if polynomial else None
            if inner is None:
                return None
            total += power * inner
        return total

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """Terms are sorted by highest derivative, then by degree."""
        highest = max((jet.total_order for jet in self.jets), default=0)
        return (
            highest,
            sum(p for _, p in self.factors),
            tuple((f.key, p) for f, p in self.factors),
        )

    @cached_property
    def whole_group(self) -> Group | None:
        """A group whose power has become whole, as in sqrt(1 + u)*sqrt(1 + u)."""
        whole = (f for f, p in self.factors if isinstance(p, int) and p > 0)
        return next((factor for factor in whole if isinstance(factor, Group)), None)

    @cached_property
    def _hash(self) -> int:
        return hash(self.factors)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached hash must stay behind: another process hashes strings differently.
        return (Term, (self.factors,))

    @cached_property
    def _text(self) -> str:
        return "*".join(str(f) + _power_text(p) for f, p in self.factors) or "1"

    def __str__(self) -> str:
        return self._text


ONE = Term(())


@lru_cache(maxsize=8192)
def _times(left: Term, right: Term) -> Term:
    powers = dict(left.factors)
    for factor, power in right.factors:
        powers[factor] = powers.get(factor, 0) + power
    return Term.from_powers(powers)


def _tidy_power(power: Power) -> Power:
    return round(power) if abs(power - round(power)) < 1e-14 else power


def _power_text(power: Power) -> str:
    if power == 1:
        return ""
    return f"^{number_text(power)}" if power > 0 else f"^({number_text(power)})"


def _with_moduli(powers: Mapping[Factor, Power]) -> dict[Factor, Power]:
    merged = dict(powers)
    for factor, power in powers.items():
        if isinstance(factor, Call) and factor.function == "conj":
            plain = factor.argument.lone_factor
            shared = min(power, merged.get(plain, 0)) if plain else 0
            if plain and shared >= 1 and shared == int(shared):
                modulus = Call("abs", factor.argument)
                merged[factor] -= shared
                merged[plain] -= shared
                merged[modulus] = merged.get(modulus, 0) + 2 * shared
    return merged


@dataclass(frozen=True)
class Sum:
    """Terms with their coefficients: expanded, sorted, and none of them zero. `Sum()` is 0."""

    terms: tuple[tuple[Term, Number], ...] = ()

    @classmethod
    def of(cls, value: Sum | Factor | Term | Number) -> Sum:
        if isinstance(value, Sum):
            return value
        if type(value) is float and value:
            return cls(((ONE, value),))
        if isinstance(value, Jet | Coordinate | _Enclosure | Fractional):
            value = Term(((value, 1),))
        return cls(((value, 1.0),)) if isinstance(value, Term) else cls.collect([(ONE, value)])

    @classmethod
    def collect(cls, pairs: Iterable[tuple[Term, Number]]) -> Sum:
        """Add up (term, coefficient) pairs, given in any order."""
        totals: dict[Term, Number] = {}
        for term, value in pairs:
            EXPANSION.spend(2 + len(term.factors))
            before = totals.get(term)
            if before is not None:
                value = before + value
                if abs(value) < _ROUNDING * abs(before):
                    value = 0.0
            elif len(totals) >= MAX_TERMS:
                raise too_many_terms()
            totals[term] = value
        kept = [(t, complex(c) if c.imag else float(c.real)) for t, c in totals.items() if c != 0]
        if len(kept) > 1:
            kept.sort(key=lambda pair: pair[0].key)
        return cls(tuple(kept))

    @property
    def coefficients(self) -> dict[Term, Number]:
        return dict(self.terms)

    def walk(self) -> Iterator[Factor]:
        """Every factor of every term, nested ones too."""
        return iter([factor for term, _ in self.terms for factor in term._all_factors])

    @cached_property
    def jets(self) -> frozenset[Jet]:
        return frozenset().union(*(term.jets for term, _ in self.terms))

    @property
    def degree(self) -> int | None:
        degrees = [term.degree for term, _ in self.terms]
        return None if None in degrees else max((d or 0 for d in degrees), default=0)

    @property
    def constant(self) -> Number | None:
        """The value, if the sum is just a number."""
        if not self.terms:
            return 0.0
        return self.terms[0][1] if len(self.terms) == 1 and not self.terms[0][0].factors else None

    @property
    def lone_factor(self) -> Factor | None:
        """The factor, if the sum is just that: coefficient 1, power 1."""
        factors = self.terms[0][0].factors if len(self.terms) == 1 == self.terms[0][1] else ()
        return factors[0][0] if len(factors) == 1 == factors[0][1] else None

    def __add__(self, other: Sum | Number) -> Sum:
        return Sum.collect(self.terms + Sum.of(other).terms)

    def __neg__(self) -> Sum:
        return Sum(tuple((term, -value) for term, value in self.terms))

    def __sub__(self, other: Sum | Number) -> Sum:
        return self + -Sum.of(other)

    def __rsub__(self, other: Number) -> Sum:
        return -self + other

    def __mul__(self, other: Sum | Number) -> Sum:
        right = (other if isinstance(other, Sum) else Sum.of(other)).terms
        if len(self.terms) == len(right) == 1:  # As most are; there is then nothing to collect.
            (s, a), (t, b) = self.terms + right
            term, value = _times(s, t) if s.factors else t, a * b
            if type(value) is float and value and not term.whole_group:
                EXPANSION.spend(2 + len(term.factors))
                return Sum(((term, value),))
        products = ((s * t, a * b) for s, a in self.terms for t, b in right)
        return Sum.collect(pair for product in products for pair in _opened(*product))

    __radd__ = __add__
    __rmul__ = __mul__

    def __str__(self) -> str:
        text = ""
        for term, value in self.terms:
            signed = number_text(value)
            negative, size = signed.startswith("-"), signed.removeprefix("-")
            if term.factors:
                size = ("" if size == "1" else size + "*") + str(term)
            text += (" - " if negative else " + ") + size if text else "-" * negative + size
        return text or "0"


def _opened(term: Term, value: Number) -> tuple[tuple[Term, Number], ...]:
    if (group := term.whole_group) is None:
        return ((term, value),)
    return (Sum(((term * Term(((group, -1),)), value),)) * group.body).terms


@dataclass(frozen=True)
class Constraints:
    """Linear `equations` that equal zero at all times, and the `fields` that they determine."""

    equations: tuple[Sum, ...]
    fields: tuple[str, ...]


@dataclass(frozen=True)
class Law:
    """One field's evolution: its highest pure time derivative equals the rest.

    Every law of a system carries the system's `constraints`.
    """

    variable: str
    lhs: Jet | Fractional
    rhs: Sum
    constraints: Constraints | None = None

    @property
    def response(self) -> Sum:
        """What a residual holds the right-hand side against."""
        return Sum.of(self.lhs)

    @property
    def time_order(self) -> float:
        return self.lhs.order if isinstance(self.lhs, Fractional) else self.lhs.order(TIME)

    def __str__(self) -> str:
        return f"{self.lhs} = {self.rhs}"
