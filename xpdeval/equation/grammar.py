"""The one grammar, and the meaning of each of its rules."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from xpdeval.equation.errors import EquationError
from xpdeval.equation.functions import apply_function
from xpdeval.equation.lexer import Lexeme
from xpdeval.equation.operators import (
    Calculus,
    Operator,
    Value,
    Vector,
    add,
    divide,
    multiply,
    real_number,
    scalar,
)
from xpdeval.equation.source import Source
from xpdeval.equation.terms import Jet, Sum

if TYPE_CHECKING:
    from lark import Lark

GRAMMAR = r"""
start: sum (EQUALS sum)?
?sum: SIGN* product (SIGN+ product)*
?product: power ((LINK SIGN*)? power)*
?power: derivative (CARET SIGN* power)?
?derivative: atom SUBSCRIPT*
?atom: NUMBER | VALUE | OPERATOR | group | call | modulus | fraction
group: OPEN sum (COMMA sum)* CLOSE
call: CALL (CARET (NUMBER | VALUE | group))? group
modulus: BAR_OPEN sum BAR_CLOSE
fraction: FRAC group group

%declare NUMBER VALUE OPERATOR CALL FRAC SUBSCRIPT SIGN LINK CARET
%declare EQUALS COMMA OPEN CLOSE BAR_OPEN BAR_CLOSE
"""
_MINUS = Sum.of(-1.0)


class _Sides(NamedTuple):
    left: Lexeme
    right: Lexeme


@cache
def _parser() -> Lark:
    from lark import Lark

    return Lark(GRAMMAR, parser="lalr", lexer="basic", maybe_placeholders=False)


def sides(lexemes: Sequence[Lexeme], source: Source, calculus: Calculus) -> tuple[Sum | None, Sum]:
    """The two sides of one equation; the left is None if there is no equals sign."""
    from lark import Token, Tree, UnexpectedToken

    parser = _parser().parse_interactive("")
    lexeme = lexemes[0]
    try:
        for lexeme in lexemes:
            parser.feed_token(Token(lexeme.kind, lexeme))
        tree = parser.feed_eof()
    except UnexpectedToken as error:
        misplaced = f"'{source.original(lexeme.start, lexeme.end)}' cannot stand here."
        cause = "The equation ends too soon." if error.token.type == "$END" else misplaced
        raise source.error(lexeme.start, lexeme.end, cause) from None
    rules = _Rules(source, calculus)
    nodes: dict[int, Lexeme] = {}
    # Children come before parents, so that deep nesting needs no recursion.
    for branch in tree.iter_subtrees():
        children = [
            nodes.pop(id(child)) if isinstance(child, Tree) else rules.leaf(child.value)
            for child in branch.children
        ]
        nodes[id(branch)] = rules.reduce(str(branch.data), children)
    left, right = nodes[id(tree)].value
    return left, right


class _Placed(Exception):
    """An error that already points at its place."""


class _Rules:
    def __init__(self, source: Source, calculus: Calculus) -> None:
        self.source = source
        self.calculus = calculus

    def leaf(self, lexeme: Lexeme) -> Lexeme:
        is_operator = lexeme.kind == "OPERATOR"
        return lexeme._replace(value=self._operator(lexeme)) if is_operator else lexeme

    def _operator(self, lexeme: Lexeme) -> Operator:
        calculus = self.calculus
        if lexeme.text == "∇":
            return Operator(calculus.gradient, "nabla")
        if lexeme.text == "∇·":
            return Operator(calculus.divergence, "divergence")
        if lexeme.text == "Δ":
            return Operator(calculus.laplacian, laplacians=1.0)
        if lexeme.value:
            return Operator(lambda value: calculus.derivative(value, lexeme.value))
        return Operator(lambda value: apply_function(lexeme.text, calculus, [value]), "function")

    def reduce(self, rule: str, children: list[Lexeme]) -> Lexeme:
        start, end = children[0].start, children[-1].end
        try:
            for child in children if rule not in ("group", "call", "start") else ():
                self._check(child)
            kind = "power of a bracketed field" if _is_bracketed_power(rule, children[0]) else rule
            return Lexeme(kind, "", start, end, getattr(self, rule)(children))
        except _Placed as placed:
            raise placed.args[0] from None
        except EquationError as error:
            raise self.source.error(start, end, *str(error).split("\n", 1)) from None

    def _fail(self, first: Lexeme, last: Lexeme, cause: str, fix: str = "") -> _Placed:
        return _Placed(self.source.error(first.start, last.end, cause, fix))

    def _shown(self, first: Lexeme, last: Lexeme | None = None) -> str:
        return self.source.original(first.start, (last or first).end)

    def _check(self, node: Lexeme) -> Value:
        """Lists and the words left and right have a meaning only as a function's arguments."""
        if isinstance(node.value, tuple) or (
            node.kind != "SUBSCRIPT" and isinstance(node.value, str)
        ):
            raise self._fail(
                node, node, "One value is needed here.", "Write decimals with a point."
            )
        value: Value = node.value
        return value

    def _scalar(self, node: Lexeme) -> Sum:
        try:
            return scalar(self._check(node))
        except EquationError as error:
            cause, _, fix = str(error).partition("\n")
            raise self._fail(
                node, node, cause.replace("This is", f"{self._shown(node)} is"), fix
            ) from None

    def start(self, children: list[Lexeme]) -> tuple[Sum | None, Sum]:
        if len(children) == 1 and isinstance(children[0].value, _Sides):
            children = list(children[0].value)
        left = self._scalar(children[0]) if len(children) > 1 else None
        return left, self._scalar(children[-1])

    def sum(self, children: list[Lexeme]) -> Value:
        terms, negative = [], False
        for child in children:
            if child.kind == "SIGN":
                negative ^= child.text == "-"
            else:
                terms.append(child._replace(value=_signed(child.value, negative)))
                negative = False
        kinds = {type(term.value) for term in terms}
        if kinds == {Sum, Vector}:
            return add([self._scalar(term) for term in terms])
        return add([term.value for term in terms]) if len(terms) > 1 else terms[0].value

    def product(self, children: list[Lexeme]) -> Value:
        factors: list[tuple[str, Lexeme]] = []
        link, negative = "", False
        for child in children:
            if child.kind == "LINK":
                link = child.text
            elif child.kind == "SIGN":
                negative ^= child.text == "-"
            else:
                factors.append((link, child))
                link = ""
        self._refuse_doubts(factors)
        # An operator takes the factor after it, so ∂_x u ∂_y u is u_x*u_y.
        acted: list[tuple[str, Lexeme]] = []
        for link, node in reversed(factors):
            if isinstance(node.value, Operator) and acted and acted[-1][0] != "/":
                operand = acted.pop()[1]
                self._refuse_doubtful_reach(node, operand, acted[-1] if acted else None)
                applied = multiply(node.value, operand.value)
                node = Lexeme("applied", "", node.start, operand.end, applied)
            acted.append((link, node))
        value = acted.pop()[1].value
        for link, node in reversed(acted):
            value = (divide if link == "/" else multiply)(value, node.value)
        return _signed(value, negative)

    def _refuse_doubts(self, factors: list[tuple[str, Lexeme]]) -> None:
        for k, (link, node) in enumerate(factors[1:], 1):
            before_link, before = factors[k - 1]
            if link or isinstance(before.value, Operator):
                continue
            # pysindy prints its constant term as "0.25 1".
            constant = node.text == "1" and k == len(factors) - 1
            if node.kind == "NUMBER" and not constant and node.start >= before.end:
                raise self._fail(before, node, "An operator is missing before this number.")
            if before_link == "/" and not (before.kind == factors[k - 2][1].kind == "NUMBER"):
                a, b, c = self._shown(factors[k - 2][1]), self._shown(before), self._shown(node)
                raise self._fail(
                    factors[k - 2][1],
                    node,
                    f"This is either ({a}/{b})*{c} or {a}/({b}*{c}).",
                    "Write one of those.",
                )

    def _refuse_doubtful_reach(
        self, operator: Lexeme, operand: Lexeme, after: tuple[str, Lexeme] | None
    ) -> None:
        if operand.kind == "power of a bracketed field":
            name, first = self._shown(operator), self._shown(operand)
            raise self._fail(
                operator,
                operand,
                f"This is either {name}({first}) or a power of the derivative.",
                "Put brackets around what the power applies to.",
            )
        bare = operator.text == "Δ" and self.source.text[operand.start] in "txyz"
        if bare and isinstance(operand.value, Sum) and not operand.value.jets:
            cause = "This is either a step or the Laplacian of a coordinate."
            raise self._fail(operator, operand, cause, "Write the step's value.")
        if after is None:
            return
        kind, (link, node) = operator.value.kind, after
        constant = isinstance(operand.value, Sum) and operand.value.constant is not None
        if (
            (constant and kind != "function")
            or (kind == "divergence" and not isinstance(operand.value, Vector))
            or (kind == "function" and not link and node.kind not in ("applied", "call"))
        ):
            name, first, second = map(self._shown, (operator, operand, node))
            raise self._fail(
                operator,
                node,
                f"This is either {name}({first}){link or '*'}{second} "
                f"or {name}({first}{link or '*'}{second}).",
                "Write one of those.",
            )

    def power(self, children: list[Lexeme]) -> Value:
        base, exponent = children[0], children[-1]
        if exponent.kind == "derivative":
            name = self._shown(base)
            power, _, along = self._shown(exponent).replace("{", "").replace("}", "").partition("_")
            raise self._fail(
                base,
                exponent,
                f"{self._shown(base, exponent)} is ({name}^{power})_{along} in WSINDy "
                f"but ({name}_{along})^{power} in LaTeX.",
                'Write one of those, or pass format="wsindy" or format="latex".',
            )
        negative = [child.text for child in children[2:-1]].count("-") % 2 == 1
        return self.calculus.power(base.value, _signed(exponent.value, negative))

    def derivative(self, children: list[Lexeme]) -> Value:
        along = "".join(child.value for child in children[1:])
        return self.calculus.derivative(children[0].value, along)

    def group(self, children: list[Lexeme]) -> Any:
        inner = children[1:-1:2]
        return inner[0].value if len(inner) == 1 else tuple(node.value for node in inner)

    def call(self, children: list[Lexeme]) -> Any:
        name, group = children[0].text, children[-1]
        arguments = group.value if type(group.value) is tuple else (group.value,)
        if name == "Eq" and len(arguments) == 2 and len(children) == 2:
            return _Sides(*(group._replace(value=value) for value in arguments))
        value = apply_function(name, self.calculus, arguments)
        if len(children) == 2:
            return value
        if real_number(self._check(children[2]), "A function's power") < 0:
            raise EquationError(f"This is either the inverse of {name} or a power of 1/{name}.")
        return self.calculus.power(value, children[2].value)

    def modulus(self, children: list[Lexeme]) -> Value:
        inner = children[1]  # Double bars are one norm.
        return inner.value if inner.kind == "modulus" else self.calculus.modulus(inner.value)

    def fraction(self, children: list[Lexeme]) -> Value:
        return divide(children[1].value, children[2].value)


def _is_bracketed_power(rule: str, base: Lexeme) -> bool:
    bracketed = rule == "power" and base.kind == "group" and isinstance(base.value, Sum)
    return bracketed and isinstance(base.value.lone_factor, Jet)


def _signed(value: Value, negative: bool) -> Value:
    if not negative:
        return value
    return -value if isinstance(value, Sum) else multiply(_MINUS, value)
