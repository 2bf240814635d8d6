"""A cap on symbolic work, counted in terms so that it does not depend on the machine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

WORK_BUDGET = 40_000

_left: ContextVar[int | None] = ContextVar("terms_left", default=None)


class Undecided(Exception):
    """The algebra cannot settle the question; the message says why."""


@contextmanager
def work_budget() -> Iterator[None]:
    token = _left.set(WORK_BUDGET)
    try:
        yield
    finally:
        _left.reset(token)


def spend(terms: int) -> None:
    left = _left.get()
    if left is not None:
        if terms > left:
            raise Undecided("the algebra outgrew its work budget")
        _left.set(left - terms)
