"""Progress bars for long work, in a terminal and in Jupyter."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.2
_WIDTH = 72


class ProgressLine:
    """Redrawn after a carriage return, since rich's live display needs ipywidgets in Jupyter."""

    def __init__(self, total: float, description: str, due: float) -> None:
        self.total, self.description, self.due = total, description, due
        self.started, self.done, self.drawn = time.monotonic(), 0.0, False

    def update(self, amount: float = 1) -> None:
        self.done += amount
        if (now := time.monotonic()) >= self.due and self.done and self.total:
            self.due, self.drawn = now + _REDRAW_SECONDS, True
            self._draw(min(1, self.done / self.total), now - self.started)

    def _draw(self, share: float, elapsed: float) -> None:
        from rich.console import Console
        from rich.progress_bar import ProgressBar

        console = Console(stderr=True, force_jupyter=False, force_terminal=True)
        with console.capture() as bar:
            console.print(ProgressBar(1, share, width=20), end="")
        words = f" {share:4.0%} {self.description}, {elapsed * (1 / share - 1):.0f} s left"
        room = min(_WIDTH, console.width - 1) - 20
        print("\r" + bar.get() + words.ljust(room)[:room], end="", file=sys.stderr, flush=True)


@contextmanager
def progress(*, total: float, description: str) -> Iterator[ProgressLine]:
    """Quick work, and output sent to a file, show nothing. Nested bars share one line."""
    watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    due = time.monotonic() + _QUIET_SECONDS if watched else math.inf
    line = ProgressLine(total, description, due)
    try:
        yield line
    finally:
        if line.drawn:
            print("\r" + " " * _WIDTH, end="\r", file=sys.stderr, flush=True)
