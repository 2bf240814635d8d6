"""Equations in JSON and TOML: by name, in a list, or as records with their own options."""

from __future__ import annotations

import json
import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from xpdeval.equation.errors import EquationError

OPTIONS = ("fields", "dims", "params", "format", "threshold")
# The keys of records and the headings of columns, most telling first.
NAME_KEYS = ("name", "candidate", "model", "id", "label", "title")
EQUATION_KEYS = ("equation", "pde", "expression", "formula", "eq", "text", "rhs", "printed")
_NOT_BLANK = re.compile(r"\S")
_WRAPPERS = ("equations", "candidates", "models", "results", "equation", "candidate", "data")
_TERM_NAMES = ("names", "terms", "feature_names", "features")
_COEFFICIENTS = ("coefficients", "coefs", "coef")


@dataclass(frozen=True)
class FileEntry:
    """What every kind of file yields: an equation's source, with its place in the file."""

    source: Any
    name: str | None = None
    place: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)


def json_entries(text: str) -> list[FileEntry]:
    """One JSON document, or several in a row as in JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    documents, position = [], 0
    while start := _NOT_BLANK.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except ValueError as error:
            raise EquationError(f"This is not valid JSON: {error}.") from None
        documents.append(document)
    return _entries(documents[0] if len(documents) == 1 else documents, {})


def toml_entries(text: str) -> list[FileEntry]:
    try:
        return _entries(tomllib.loads(text), {})
    except ValueError as error:
        raise EquationError(f"This is not valid TOML: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {twice[0]!r} appears twice, so one of its values would be lost")
    return dict(pairs)


def _by_lower_key(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in record.items() if value is not None}


def _first(record: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((record[key] for key in keys if key in record), None)


def _options(record: Mapping[str, Any]) -> dict[str, Any]:
    nested = record.get("options")
    given = {**record, **(_by_lower_key(nested) if isinstance(nested, Mapping) else {})}
    return {key: given[key] for key in OPTIONS if key in given}


def _source(record: Mapping[str, Any]) -> Any:
    """A record's equation, if it has one. Coefficients come first, since a printout is rounded."""
    names, values = _first(record, _TERM_NAMES), _first(record, _COEFFICIENTS)
    if isinstance(names, list) and values is not None:
        return names, values
    mapping = next((v for v in (names, values) if isinstance(v, Mapping)), None)
    return _first(record, EQUATION_KEYS) if mapping is None else mapping


def _entries(document: Any, shared: Mapping[str, Any]) -> list[FileEntry]:
    if isinstance(document, list):
        return [_entry(item, None, f"item {k}", shared) for k, item in enumerate(document, 1)]
    if not isinstance(document, Mapping):
        return [FileEntry(document, options=shared)]
    record = _by_lower_key(document)
    shared = {**shared, **_options(record)}
    if isinstance(wrapped := _first(record, _WRAPPERS), list | Mapping):
        return _entries(wrapped, shared)
    named = {k: v for k, v in document.items() if k.strip().lower() not in (*OPTIONS, "options")}
    rivals = sum(isinstance(value, str) and "=" in value for value in named.values()) > 1
    if _source(record) is not None and not rivals:
        return [_entry(document, None, "", shared)]
    if named and all(type(value) in (int, float) for value in named.values()):
        return [FileEntry(named, options=shared)]
    return [_entry(item, name, "", shared) for name, item in named.items()]


def _entry(item: Any, name: str | None, place: str, shared: Mapping[str, Any]) -> FileEntry:
    if item in ({}, []):
        raise EquationError(f"{place or repr(name)} is empty. Give it an equation, or delete it.")
    record = _by_lower_key(item) if isinstance(item, Mapping) else {}
    source = _source(record)
    if source is None:
        return FileEntry(item, name, place, shared)
    own = _first(record, NAME_KEYS)
    name = name or (None if own is None else str(own))
    return FileEntry(source, name, place, merged_options(shared, _options(record)))


def merged_options(general: Mapping[str, Any], specific: Mapping[str, Any]) -> dict[str, Any]:
    """The specific options over the general ones; params are merged name by name."""
    merged = {**general, **{key: value for key, value in specific.items() if value is not None}}
    both = general.get("params"), specific.get("params")
    if isinstance(both[0], Mapping) and isinstance(both[1], Mapping):
        merged["params"] = {**both[0], **both[1]}
    return merged
