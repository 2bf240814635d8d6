"""Caps on symbolic work, counted in terms so that they do not depend on the machine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from xpdeval.equation.errors import MAX_TERMS, EquationError

WORK_BUDGET = 40_000


class Undecided(Exception):
    """The algebra cannot settle the question; the message says why."""


class _Meter:
    """Inside `limit`, spending more than it allows raises the error. Outside, work is free."""

    def __init__(self, error: type[Exception], message: str) -> None:
        self.error = partial(error, message)
        self.left: ContextVar[list[int] | None] = ContextVar("work_left", default=None)

    @contextmanager
    def limit(self, amount: int) -> Iterator[None]:
        token = self.left.set([amount])
        try:
            yield
        finally:
            self.left.reset(token)

    def spend(self, amount: int) -> None:
        if left := self.left.get():
            if amount > left[0]:
                raise self.error()
            left[0] -= amount


#: A short text within every other limit can expand for hours.
EXPANSION = _Meter(
    EquationError, f"Expanding this takes more work than the limit of {MAX_TERMS:,} terms allows."
)
_PROOF = _Meter(Undecided, "the algebra outgrew its work budget")
work_budget, spend = partial(_PROOF.limit, WORK_BUDGET), _PROOF.spend
