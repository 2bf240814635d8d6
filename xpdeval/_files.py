"""The one guard of every writer: no input is replaced, and a write is whole or absent."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

Name = str | os.PathLike[str]
Data = TypeVar("Data")


def sources_of(*fields: Any) -> list[Name]:
    """The files that these were read from, by us or by xarray."""
    parts = (p for f in fields if hasattr(f, "coords") for p in (f, *f.coords.values()))
    found = [part.encoding.get("source", ()) for part in parts]
    return list({p for each in found for p in ([each] if isinstance(each, str) else each)})


def read_from(data: Data, paths: Iterable[Name]) -> Data:
    """Note the files on the coordinates, where they outlast arithmetic and selection."""
    if sources := tuple(str(Path(path).resolve()) for path in paths):
        for coordinate in data.coords.variables.values():  # type: ignore[attr-defined]
            coordinate.encoding["source"] = sources
    return data


def check_destination(path: Name, inputs: Iterable[Name] = ()) -> Path:
    """The real place that `path` names. Call it before long work, so that a typo fails early."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: the folder {target.parent} does not exist. Create it first."
        )
    for place in filter(Path.exists, (target.parent, target)):
        # The superuser may write anywhere, but whoever took the permission away meant it.
        if not (os.access(place, os.W_OK) and place.stat().st_mode & 0o222):
            raise PermissionError(f"Cannot write {path}: {place} is read-only.")
    for source in (Path(each).expanduser().resolve() for each in inputs):
        if _within(source, target) or _within(target, source):
            raise FileExistsError(
                f"Cannot write {path}: that would replace all or part of {source}, which is also "
                "an input. Choose another name."
            )
    return target


def _within(inner: Path, outer: Path) -> bool:
    """By identity, since a name can be spelt in another case or reached by a link."""
    return inner.exists() and outer.exists() and any(map(outer.samefile, (inner, *inner.parents)))


@contextmanager
def replacing(path: Name, inputs: Iterable[Name] = ()) -> Iterator[Path]:
    """A place to write a file or folder, which becomes `path` only if the block ends well."""
    target = check_destination(path, inputs)
    try:
        # Beside the target, because a rename is atomic only within one file system.
        with tempfile.TemporaryDirectory(prefix=".xpdeval-", dir=target.parent) as staging:
            yield (written := Path(staging, target.name))
            _put(written, target)
    except OSError as error:
        if error.errno and (not error.filename or ".xpdeval-" in str(error.filename)):
            error.filename = os.fspath(path)
        raise


def _put(written: Path, target: Path) -> None:
    if written.is_file():
        # Some file systems say only now that they are full.
        with written.open("r+b") as file:
            os.fsync(file)
    if not target.is_dir():
        if target.is_file() and written.is_file():
            shutil.copymode(target, written)
        written.replace(target)
    elif not written.is_dir():
        raise IsADirectoryError(f"Cannot write {target}: it is a folder. Name a file.")
    else:
        aside = written.with_name(target.name + ".old")
        try:
            target.rename(aside)
            written.rename(target)
        finally:
            if not target.exists():
                aside.rename(target)


def written(text: str, path: str | os.PathLike[str] | None) -> str | None:
    """The text, if there is no path to write it to."""
    if path is None:
        return text
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace", newline="")
    return None
