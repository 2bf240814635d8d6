"""Progress bars for long work, in a terminal and in Jupyter."""

from __future__ import annotations

import sys
import warnings
from typing import Any

_QUIET_SECONDS = 2.0


def progress(*, total: float | None, description: str) -> Any:
    """A context manager with `update(n)`. Quick work, and output sent to a file, show nothing."""
    with warnings.catch_warnings():
        # Without ipywidgets tqdm falls back to a text bar, which is all that we need.
        warnings.simplefilter("ignore")
        from tqdm.auto import tqdm

    watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    return tqdm(
        total=total,
        desc=description,
        delay=_QUIET_SECONDS,
        leave=False,
        disable=not watched,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}" if total else None,
    )
