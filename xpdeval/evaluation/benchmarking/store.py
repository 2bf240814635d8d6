"""Finished trials in an SQLite file, each committed as it ends, so that a study can resume."""

from __future__ import annotations

import json
import os
import sqlite3
from pathlib import Path
from typing import Any

from xpdeval._files import check_destination

FORMAT = 1
_APPLICATION = int.from_bytes(b"xpde")


class TrialStore:
    """JSON values by JSON keys. With no path it lasts as long as the study."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        if path is not None and Path(path).expanduser().is_dir():
            path = Path(path, "trials.sqlite")
        self._file = sqlite3.connect(":memory:" if path is None else check_destination(path))
        try:
            marks = ("PRAGMA application_id", "PRAGMA user_version", "PRAGMA schema_version")
            found = [self._file.execute(mark).fetchone()[0] for mark in marks]
        except sqlite3.DatabaseError:
            found = [-1]
        if not any(found):
            self._file.executescript(
                f"BEGIN; PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {FORMAT};"
                "CREATE TABLE trials (key TEXT PRIMARY KEY, value TEXT); COMMIT;"
            )
        elif found[:2] != [_APPLICATION, FORMAT]:
            self.close()
            cause = "is from a later release" if found[0] == _APPLICATION else "holds no study"
            raise ValueError(f"{path} {cause}, and was left as it is. Give path= another name.")

    def get(self, key: Any) -> Any:
        query = "SELECT value FROM trials WHERE key = ?"
        found = self._file.execute(query, [json.dumps(key)]).fetchone()
        return found and json.loads(found[0])

    def put(self, key: Any, value: Any) -> None:
        with self._file:
            query = "INSERT OR REPLACE INTO trials VALUES (?, ?)"
            self._file.execute(query, [json.dumps(key), json.dumps(value)])

    def close(self) -> None:
        self._file.close()
