"""The values that walls and given fields take at any time."""

from __future__ import annotations

from xpdeval.equation import Sum, parse_sum


def parse_value(text: str, dims: tuple[str, ...]) -> Sum:
    return parse_sum(text, fields=(), dims=dims)
