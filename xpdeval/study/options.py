"""The options that every way to evaluate shares."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from xpdeval.solvers.settings import Solver


@dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    """As the user gave them; `evaluate` says what each means, and `Observations` applies them."""

    by: str | Iterable[str] | None = None
    bc: Any = "auto"
    start: Any = None
    noise: Any = None
    solver: Solver | None = None
    protocol: str | None = None
    train: Mapping[str, Any] | None = None
    scales: Mapping[str, float | str] | str | None = None
    seed: int = 0
    time_unit: Any = None

    def __post_init__(self) -> None:
        if self.protocol not in (None, "paper"):
            raise ValueError(f'protocol must be None or "paper", not {self.protocol!r}.')
        if not isinstance(self.solver, Solver | None):
            raise TypeError(
                f'solver= takes a Solver, such as Solver(scheme="etdrk4"), not {self.solver!r}.'
            )
        if not isinstance(self.seed, numbers.Integral) or self.seed < 0:
            raise ValueError(f"seed must be a whole number, 0 or more, not {self.seed!r}.")
        object.__setattr__(self, "seed", int(self.seed))
        if self.by is not None:
            object.__setattr__(self, "by", (self.by,) if isinstance(self.by, str) else (*self.by,))

    @property
    def paper(self) -> bool:
        return self.protocol == "paper"
