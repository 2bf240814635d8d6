"""The one grammar, as a recursive-descent parser that evaluates while it reads.

equation = sum ["=" sum] | "Eq" arguments
sum      = {sign} product {sign {sign} product}
product  = factor {[("*" | "/") {sign}] factor}
factor   = power | operator's power ["*" {sign}] factor
power    = atom {subscript} ["^" {sign} power]
atom     = number | value | operator | "(" sum ")" | "|" sum "|" | "frac" atom atom
         | function ["^" atom] arguments
"""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any, NoReturn

from xpdeval.equation.errors import EquationError
from xpdeval.equation.names import SPACE
from xpdeval.equation.parsing.functions import COMPLEX_MARKS, apply_function, prefix_operator
from xpdeval.equation.parsing.lexer import STARTS_OPERAND, Lexeme, Statement, statements
from xpdeval.equation.parsing.operators import (
    Calculus,
    PrefixOperator,
    Value,
    Vector,
    add,
    divide,
    multiply,
    negated,
    real_number,
    scalar,
)
from xpdeval.equation.parsing.scope import Scope
from xpdeval.equation.parsing.source import SourceText
from xpdeval.equation.terms import Coordinate, Jet, Sum

#: The two sides of each equation; the left is None if there is no equals sign.
Written = list[tuple[Sum | None, Sum]]
_CHOOSE = "Write one of those."


def parse(
    lines: list[Statement], source: SourceText, dims: tuple[str, ...] | None, complex_fields: bool
) -> tuple[Written, Calculus]:
    """Without `dims`, ∇ acts on x and any axis named. A complex number makes the fields complex."""
    lexemes = [lexeme for line in lines for lexeme, _ in line]
    dims = dims or tuple(dim for dim in SPACE if dim in "x" + "".join(map(_axes, lexemes)))
    calculus = Calculus(dims, complex_fields)
    written = [_RecursiveDescent(line, source, calculus).equation() for line in lines]
    if calculus.assumed_real and not complex_fields and any(map(_is_complex, lexemes)):
        return parse(lines, source, dims, complex_fields=True)
    return written, calculus


@lru_cache(maxsize=8192)
def monomial(text: str, scope: Scope) -> Lexeme | None:
    """The lexer's memo: a search meets the same few terms under ever new coefficients."""
    source = SourceText(text, text)
    with suppress(EquationError):
        (line,) = statements(source, scope)
        if all(
            x.kind in ("VALUE", "NUMBER", "LINK", "CARET") and not _is_complex(x) for x, _ in line
        ):
            value = _RecursiveDescent(line, source, Calculus(())).equation()[1]
            return Lexeme("VALUE", text, value, tuple(word for x, _ in line for word in x.guesses))
    return None


def _is_complex(lexeme: Lexeme) -> bool:
    number = lexeme.value.constant if isinstance(lexeme.value, Sum) else None
    return isinstance(number, complex) or lexeme.text in COMPLEX_MARKS


def _axes(lexeme: Lexeme) -> str:
    match lexeme.value.lone_factor if isinstance(lexeme.value, Sum) else lexeme.value:
        case Jet(subscript=along) | Coordinate(name=along) | str(along):
            return along
    return ""


class _RecursiveDescent:
    """`at` indexes the next lexeme. An error underlines those from `first` up to it."""

    def __init__(self, line: Statement, source: SourceText, calculus: Calculus) -> None:
        self.lexemes, self.spans = zip(*line, strict=True)
        self.kinds = [*(lexeme.kind for lexeme in self.lexemes), "", "", ""]
        self.source, self.calculus = source, calculus
        self.at = self.first = 0
        self.bracketed_power = -1  # Where the latest power such as (u)^2 starts.
        self.norm = -1, -1  # The span of the latest pair of bars.

    def equation(self) -> tuple[Sum | None, Sum]:
        try:
            if self.lexemes[0].text == "Eq" and self.take("CALL"):
                sides = self.arguments()
                if len(sides) != 2 or str in map(type, sides):
                    raise EquationError("Eq takes the two sides of an equation.")
            else:
                sides = [scalar(self.sum())]
                sides += [scalar(self.sum())] if self.take("EQUALS") else []
            self.expect("")
            return scalar(sides[0]) if sides[1:] else None, scalar(sides[-1])
        except EquationError as error:
            raise self.source.error(*self.span(self.first, self.at), str(error)) from None

    def span(self, first: int, end: int) -> tuple[int, int]:
        return self.spans[first][0], self.spans[min(end, len(self.spans)) - 1][1]

    def shown(self, first: int, end: int) -> str:
        return self.source.original(*self.span(first, end))

    def fail(self, first: int, *message: str) -> NoReturn:
        self.first = first
        raise EquationError("\n".join(message))

    def take(self, kind: str) -> bool:
        found = self.kinds[self.at] == kind
        self.at += found
        return found

    def expect(self, kind: str) -> None:
        if not self.take(kind):
            if not self.kinds[self.at]:
                self.fail(self.at - 1, "The equation ends too soon.")
            hint = ["Write decimals with a point."] * (self.kinds[self.at] == "COMMA")
            self.at += 1
            self.fail(
                self.at - 1, f"'{self.shown(self.at - 1, self.at)}' cannot stand here.", *hint
            )

    def signs(self) -> bool:
        """Whether the signs that come next make a minus."""
        negative = False
        while self.kinds[self.at] == "SIGN":
            negative ^= self.lexemes[self.at].text == "-"
            self.at += 1
        return negative

    def link(self) -> str | None:
        """What joins the next factor: * or /, "" if it stands alongside, None if there is none."""
        kind = self.kinds[self.at]
        return (
            self.lexemes[self.at].text if kind == "LINK" else "" if kind in STARTS_OPERAND else None
        )

    def sum(self) -> Value:
        first, terms = self.at, [self.product()]
        while self.kinds[self.at] == "SIGN":
            terms.append(self.product())
        self.first = first
        return add(terms) if terms[1:] else terms[0]

    def product(self) -> Value:
        negative = self.signs()
        starts, value, previous = [self.at], self.factor(), ""
        ends = [self.at]
        while (link := self.link()) is not None:
            if link:
                self.at += 1
                negative ^= self.signs()
            starts.append(self.at)
            factor = self.factor()
            ends.append(self.at)
            if not link:
                self.refuse_doubtful_product(starts[-3:], ends[-3:], previous)
            self.first, previous = starts[0], link
            value = (divide if link == "/" else multiply)(value, factor)
        return negated(value) if negative else value

    def refuse_doubtful_product(self, starts: list[int], ends: list[int], previous: str) -> None:
        """The last factors of a product, of which the last two stand side by side."""
        spans = list(zip(starts, ends, strict=True))
        numbers = [self.kinds[start] == "NUMBER" and end == start + 1 for start, end in spans]
        # pysindy prints its constant term as "0.25 1".
        if numbers[-1] and not (self.lexemes[starts[-1]].text == "1" and self.link() is None):
            self.fail(starts[-2], "An operator is missing before this number.")
        if previous == "/" and not all(numbers[:2]):
            a, b, c = (self.shown(*span) for span in spans)
            self.fail(starts[0], f"This is either ({a}/{b})*{c} or {a}/({b}*{c}).", _CHOOSE)

    def factor(self) -> Value:
        """An operator takes the factor after it, so ∂_x u ∂_y u is u_x*u_y."""
        first, value = self.at, self.power()
        if not isinstance(value, PrefixOperator) or self.link() in (None, "/"):
            return value
        name = first, self.at
        negative = self.take("LINK") and self.signs()
        start, operand = self.at, self.factor()
        self.refuse_doubtful_reach(value, operand, name, start)
        self.first = first
        return multiply(value, negated(operand) if negative else operand)

    def refuse_doubtful_reach(
        self, operator: PrefixOperator, operand: Value, name: tuple[int, int], start: int
    ) -> None:
        first, end, link = name[0], self.at, self.link()
        if self.bracketed_power == start:
            either = f"{self.shown(*name)}({self.shown(start, end)}) or a power of the derivative"
            self.fail(first, f"This is either {either}.", "Bracket what the power applies to.")
        fixed = isinstance(operand, Sum) and not operand.jets
        if fixed and self.lexemes[start - 1].text == "Δ" and self.kinds[start] == "VALUE":
            cause = "This is either a step or the Laplacian of a coordinate."
            self.fail(first, cause, "Write the step's value.")
        if operator.kind == "function":
            doubtful = link == "" and self.kinds[end] not in ("OPERATOR", "CALL")
        else:
            constant = isinstance(operand, Sum) and operand.constant is not None
            doubtful = constant or (operator.kind == "divergence" and type(operand) is not Vector)
        if doubtful and link is not None:
            self.take("LINK")
            after = self.at
            self.signs()
            self.factor()
            f, a, b = self.shown(*name), self.shown(start, end), self.shown(after, self.at)
            link = link or "*"
            self.fail(first, f"This is either {f}({a}){link}{b} or {f}({a}{link}{b}).", _CHOOSE)

    def power(self, base_start: int | None = None) -> Value:
        """`base_start` is where the base begins, if this is an exponent."""
        first, value = self.at, self.atom()
        while self.kinds[self.at] == "SUBSCRIPT":
            along, self.first, self.at = self.lexemes[self.at].value, first, self.at + 1
            if base_start is not None:
                whole = self.shown(base_start, self.at)
                base = self.shown(base_start, self.kinds.index("CARET", base_start))
                power = self.shown(first, self.at).replace("{", "").replace("}", "").split("_")[0]
                self.fail(
                    base_start,
                    f"{whole} is ({base}^{power})_{along} in WSINDy "
                    f"but ({base}_{along})^{power} in LaTeX.",
                    'Write one of those, or pass format="wsindy" or format="latex".',
                )
            value = self.calculus.derivative(value, along)
        if self.kinds[self.at] != "CARET":
            return value
        bracketed = (self.kinds[first], self.kinds[self.at - 1]) == ("OPEN", "CLOSE")
        self.at += 1
        negative, exponent = self.signs(), self.power(first)
        if bracketed and isinstance(value, Sum) and isinstance(value.lone_factor, Jet):
            self.bracketed_power = first
        self.first = first
        return self.calculus.power(value, negated(exponent) if negative else exponent)

    def atom(self) -> Value:
        first, kind = self.at, self.kinds[self.at]
        if kind not in STARTS_OPERAND:
            self.expect("VALUE")
        lexeme, self.at = self.lexemes[first], first + 1
        value: Value = lexeme.value
        if kind in ("NUMBER", "VALUE"):
            return value
        if kind == "OPERATOR":
            return prefix_operator(lexeme.text, self.calculus)
        if kind == "FRAC":
            above, below = self.bracket(), self.bracket()
            self.first = first
            return divide(above, below)
        if kind == "CALL":
            exponent = self.atom() if self.take("CARET") else None
            arguments, self.first = self.arguments(), first
            value = apply_function(lexeme.text, self.calculus, arguments)
            if exponent is not None and real_number(exponent, "A function's power") < 0:
                name = lexeme.text
                raise EquationError(f"This is either the inverse of {name} or a power of 1/{name}.")
            return value if exponent is None else self.calculus.power(value, exponent)
        value = self.sum()
        self.expect("CLOSE" if kind == "OPEN" else "BAR_CLOSE")
        # Double bars are one norm.
        double = self.norm == (first + 1, self.at - 1)
        if kind == "BAR_OPEN":
            self.norm = first, self.at
        return value if kind == "OPEN" or double else self.calculus.modulus(value)

    def bracket(self) -> Value:
        if self.kinds[self.at] != "OPEN":
            self.expect("OPEN")
        return self.atom()

    def arguments(self) -> list[Any]:
        """Values and the words left and right. A later pair, as in diff(u, (x, 2)), is two."""
        self.expect("OPEN")
        found: list[Any] = []
        while not found or self.take("COMMA"):
            if found and self.kinds[self.at : self.at + 3] == ["OPEN", "VALUE", "COMMA"]:
                found += self.arguments()
            else:
                found.append(self.lexemes[self.at - 1].text if self.take("SIDE") else self.sum())
        self.expect("CLOSE")
        return found
