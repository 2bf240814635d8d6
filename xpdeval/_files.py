"""Writing a file whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_destination(path: str | os.PathLike[str]) -> Path:
    """The real place that `path` names. Call it before long work, so that a typo fails early."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: the folder {target.parent} does not exist. Create it first."
        )
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {target.parent} is read-only.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A place to write a file or folder, which becomes `path` only if the block ends well."""
    target = check_destination(path)
    # Beside the target, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".xpdeval-", dir=target.parent) as staging:
        written = Path(staging, target.name)
        yield written
        if not target.is_dir():
            if target.is_file() and written.is_file():
                shutil.copymode(target, written)
            written.replace(target)
        elif written.is_dir():
            _swap_folder(written, target, aside=Path(staging, target.name + ".old"))
        else:
            raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file.")


def _swap_folder(written: Path, target: Path, *, aside: Path) -> None:
    try:
        target.rename(aside)
        written.rename(target)
    finally:
        if not target.exists():
            aside.rename(target)
