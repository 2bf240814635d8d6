"""The limit that `Solver(max_seconds=)` puts on all the runs of one candidate."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


class OutOfTime(Exception):
    """Raised inside an engine, and turned into an outcome by `solve`."""


@dataclass(eq=False)
class Stopwatch:
    """Counts the seconds during which it is `running`. Copies of a run share it."""

    limit: float | None = None
    spent: float = 0.0
    _began: dict[int, float] = field(default_factory=dict)  # By thread.

    @contextmanager
    def running(self) -> Iterator[None]:
        self._began[threading.get_ident()] = time.perf_counter()
        try:
            self.check()
            yield
        finally:
            self.spent += time.perf_counter() - self._began.pop(threading.get_ident())

    def check(self) -> None:
        """Engines call this between steps."""
        if self.limit is not None:
            now = time.perf_counter()
            if self.spent + now - self._began.get(threading.get_ident(), now) > self.limit:
                raise OutOfTime

    def __deepcopy__(self, memo: object) -> Stopwatch:
        return self

    def __reduce__(self) -> tuple:
        return Stopwatch, (self.limit, self.spent)
