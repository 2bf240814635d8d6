"""The error raised for an equation that cannot be read, and the limits on its size."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

MAX_TEXT_BYTES = 200_000
MAX_NESTING = 100
MAX_TERMS = 5_000
MAX_EXPONENT = 64
MAX_ORDER = 12
MAX_TERM_LENGTH = 2_000

_BASE_WORK = 120_000


class EquationError(ValueError):
    """An equation cannot be read; the message names the cause, the place and the fix."""


def too_many_terms() -> EquationError:
    return EquationError(f"The expansion passes the limit of {MAX_TERMS:,} terms.")


def too_high() -> EquationError:
    return EquationError(f"This derivative's order passes the limit of {MAX_ORDER}.")


def too_deep() -> EquationError:
    return EquationError(f"The nesting passes the limit of {MAX_NESTING} levels.")


@dataclass
class _Allowance:
    left: int

    def spend(self, amount: int) -> None:
        self.left -= amount
        if self.left < 0:
            raise EquationError(
                f"Expanding this takes more work than the limit of {MAX_TERMS:,} terms allows."
            )


WORK: ContextVar[_Allowance | None] = ContextVar("work", default=None)


@contextmanager
def limited_work(text_length: int) -> Iterator[None]:
    """Bound the algebra done inside: a short text within every limit can expand for hours."""
    token = WORK.set(_Allowance(_BASE_WORK + 3 * text_length))
    try:
        yield
    except RecursionError:
        raise too_deep() from None
    except (OverflowError, ZeroDivisionError):
        raise EquationError("A number in the equation is too large or too small.") from None
    finally:
        WORK.reset(token)
