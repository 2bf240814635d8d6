"""Everything besides text that an equation can be made from, written out as text.

Coefficients are printed in full, so nothing is lost, and every source meets the same grammar.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from xpdeval.equation.errors import MAX_TERMS, EquationError, too_many_terms
from xpdeval.equation.names import number_text
from xpdeval.equation.parsing.scope import Context, finite_number

_MONOMIAL = re.compile(r"[A-Za-z](?:[\w*^/ ]|\([^()#]*+\))*+(?<![*^/ ])")
_LAPLACIAN_POWER = r"∇(?:²|\*\*2)\s*\w+?\s*(?:\*\*\s*[\d.]+|[²³])"
_CONSTANT_NAMES = {"", "1", "b", "bias", "const", "constant", "intercept"}
#: A field or a left side, if either is given, with its (term, coefficient) pairs or its text.
_Law = tuple[Any, Iterable[tuple[Any, Any]] | str]


def as_text(source: Any, context: Context) -> tuple[str, Context]:
    """The source as text, and the context with whatever the source adds to it."""
    if isinstance(source, str):
        return source, context
    if _is_sympy(source):
        from xpdeval.equation.symbolic import sympy_text

        return sympy_text(source, dict(context.params)), context
    if hasattr(source, "get_feature_names") and hasattr(source, "optimizer"):
        return _from_pysindy(source, context)
    if hasattr(source, "columns") and {"term", "coefficient"} <= set(source.columns):
        return _from_laws(_table_laws(source), context)
    if hasattr(source, "items") and getattr(source, "ndim", 1) == 1:
        return _from_mapping(list(source.items()), context)
    if isinstance(source, tuple | list) and source:
        if all(isinstance(item, str) or _is_sympy(item) for item in source):
            return "; ".join(as_text(item, context)[0] for item in source), context
        if len(source) == 2 and not isinstance(source[0], str) and _are_names(source[0]):
            rows = _rows(source[1], len(source[0]))
            if len(rows) > 1 and not (context.fields and context.ordered):
                raise EquationError(
                    f"There are coefficients for {len(rows)} equations: "
                    "name their fields with fields=."
                )
            return _from_laws([("", zip(source[0], row, strict=True)) for row in rows], context)
    if isinstance(source, os.PathLike):
        raise EquationError("A path is not an equation: read the file with read_equations.")
    if isinstance(source, tuple | list) or hasattr(source, "shape"):
        raise EquationError(
            "These look like coefficients without term names. "
            "Pass (names, coefficients), with the names in the library's order."
        )
    raise EquationError(
        f"An equation cannot be made from {type(source).__name__}. Pass text, a mapping of terms "
        "to coefficients, (names, coefficients), SymPy, or a fitted pysindy model."
    )


def _is_sympy(source: Any) -> bool:
    return hasattr(source, "free_symbols") and hasattr(source, "args")


def _are_names(names: Any) -> bool:
    return hasattr(names, "__len__") and all(
        isinstance(name, str) or _is_sympy(name) or hasattr(name, "factors") for name in names
    )


def _listed(values: Any) -> Any:
    """Arrays and tensors as nested lists, without importing their libraries."""
    if hasattr(values, "tolist"):
        return values.tolist()
    return [_listed(value) for value in values] if isinstance(values, tuple | list) else values


def _rows(coefficients: Any, width: int) -> list[list[Any]]:
    """A row for each field. DeePyMoD gives a list that holds a column for each."""
    table = _listed(coefficients)
    if not isinstance(table, list):
        raise EquationError("The coefficients must be a sequence of numbers, one for each name.")

    def flat(row: list[Any]) -> list[Any]:
        return [v[0] if isinstance(v, list) and len(v) == 1 else v for v in row]

    if len(table) == width and not any(isinstance(value, list) for value in flat(table)):
        return [flat(table)]
    rows = [flat(row) for row in table] if all(isinstance(row, list) for row in table) else [table]
    if rows and all(len(row) == width for row in rows):
        return rows
    if len(rows) == width and len({len(row) for row in rows}) == 1:
        return [list(column) for column in zip(*rows, strict=True)]
    count = len(rows[0]) if rows else 0
    raise EquationError(f"There are {width} names but {count} coefficients.")


def _from_mapping(items: list[tuple[Any, Any]], context: Context) -> tuple[str, Context]:
    """{term: coefficient}; or for a system, {field: that mapping or a right-hand side}."""
    if not items or not all(isinstance(v, Mapping) or _is_expression(v) for _, v in items):
        return _from_laws([("", items)], context)
    texts = ";".join(value for _, value in items if isinstance(value, str))
    if context.format is None and (doubt := re.search(_LAPLACIAN_POWER, texts)):
        raise EquationError(
            f"{doubt[0]} is a power of the Laplacian in py-pde, but elsewhere the Laplacian of "
            'a power.\nPass format="py-pde", or put the power in brackets after ∇².'
        )
    laws = [(k, v.items() if isinstance(v, Mapping) else _text(v, context)) for k, v in items]
    return _from_laws(laws, context)


def _text(name: Any, context: Context) -> str:
    return as_text(name, context)[0] if _is_sympy(name) else str(name).strip()


def _is_expression(value: Any) -> bool:
    if isinstance(value, str):
        return re.fullmatch(r"[-+−\d.,eEj()\s]*|[-+]?(?i:nan|inf)", value) is None
    return _is_sympy(value) and bool(value.free_symbols)


def _table_laws(table: Any) -> list[_Law]:
    """The layout of `Equation.coefficients`."""
    keys = table["variable"] if "variable" in table.columns else [""] * len(table)
    lefts = table.attrs.get("lhs", {})
    laws: dict[str, list[tuple[Any, Any]]] = {left: [] for left in lefts.values()}
    for key, term, value in zip(keys, table["term"], table["coefficient"], strict=True):
        laws.setdefault(lefts.get(key, key), []).append((term, value))
    return list(laws.items()) or [("", "0")]


def _from_pysindy(model: Any, context: Context) -> tuple[str, Context]:
    if "Discrete" in type(model).__name__ or getattr(model, "discrete_time", False):
        raise EquationError("This model is a map in discrete time, not a differential equation.")
    if not hasattr(model.optimizer, "coef_"):
        raise EquationError("This pysindy model has not been fitted.")
    names = [str(name) for name in model.get_feature_names()]
    rows = _rows(model.coefficients(), len(names))
    fields = [str(name) for name in model.feature_names]
    if len(rows) > len(fields):
        raise EquationError(
            "This model has an equation for each library term (SINDy-PI). "
            "Pass the chosen one as text."
        )
    intercepts = np.broadcast_to(getattr(model.optimizer, "intercept_", 0.0), len(rows))
    laws = [
        (f"({field})'", zip([*names, "1"], [*row, intercept], strict=True))
        for field, row, intercept in zip(fields, rows, intercepts, strict=False)
    ]
    text, context = _from_laws(laws, replace(context, format="pysindy"))
    controls = [name for name in fields[len(rows) :] if not re.fullmatch(r"x\d+", name)]
    if controls and context.fields is None:
        text += f"; given {', '.join(controls)}"
    return text, context


def _from_laws(laws: Sequence[_Law], context: Context) -> tuple[str, Context]:
    fields = {*context.names, *(str(key).partition("_t")[0].strip("()'") for key, _ in laws if key)}
    texts, terms = [], ""
    for key, right in laws:
        if not isinstance(right, str):
            pairs = [(_text(term, context), value) for term, value in right]
            terms += "".join(f" {term}" for term, _ in pairs)
            right = _sum_text(pairs, _CONSTANT_NAMES - fields)
        bare = re.fullmatch(r"\w+", str(key)) and not re.search(r"_t+$", str(key))
        texts.append(f"{key}{'_t' if bare else ''} = {right}" if key else right)
    numbered = set(re.findall(r"\b[A-Za-z]\w*_[123]+\b", terms)) - context.names
    if context.format is None and numbered and not re.search(r"_\{?[xyz]", terms):
        context = replace(context, format="pysindy")
    return "; ".join(texts), context


def _sum_text(pairs: list[tuple[str, Any]], constants: set[str]) -> str:
    pieces = []
    for term, value in pairs:
        if number := finite_number(value, f"The coefficient of {term}"):
            depths = list(accumulate(((c == "(") - (c == ")") for c in term), initial=0))
            if min(depths) < 0 or depths[-1] or "#" in term:
                raise EquationError(f"{term[:80]!r} is not a whole term: check its brackets.")
            factor = f"*{term}" if _MONOMIAL.fullmatch(term) else f"*({term})"
            pieces.append(number_text(number) + ("" if term in constants else factor))
    if len(pieces) > MAX_TERMS:
        raise too_many_terms()
    return " + ".join(pieces) or "0"
