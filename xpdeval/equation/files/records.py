"""Equations in JSON and TOML: by name, in a list, or as records with their own options."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from xpdeval.equation.errors import EquationError
from xpdeval.equation.files.entries import EQUATION_KEYS, NAME_KEYS, OPTIONS, Entry

_DEEPEST = 50
_NOT_BLANK = re.compile(r"\S")
_WRAPPERS = ("equations", "candidates", "models", "results", "equation", "candidate", "data")
_TERM_NAMES = ("names", "terms", "feature_names", "features")
_COEFFICIENTS = ("coefficients", "coefs", "coef")


def json_entries(text: str) -> Iterator[Entry]:
    """One JSON document, or several in a row as in JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    documents, position = [], 0
    while start := _NOT_BLANK.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except EquationError:
            raise
        except (ValueError, RecursionError) as error:
            raise EquationError(f"This is not valid JSON: {error}.") from None
        documents.append(document)
    return _entries(_shallow(documents[0] if len(documents) == 1 else documents), {})


def toml_entries(text: str) -> Iterator[Entry]:
    try:
        return _entries(_shallow(tomllib.loads(text)), {})
    except (ValueError, RecursionError) as error:
        raise EquationError(f"This is not valid TOML: {error}.") from None


def _shallow(document: Any) -> Any:
    level = [document]
    for _ in range(_DEEPEST):
        nested = (item for item in level if isinstance(item, dict | list))
        level = [x for item in nested for x in (item.values() if isinstance(item, dict) else item)]
    if level:
        raise EquationError(f"It is nested more than {_DEEPEST} levels deep.")
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if key in record:
            raise EquationError(
                f"The key {key!r} appears twice, so one of its values would be lost."
            )
        record[key] = value
    return record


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


def _entries(document: Any, shared: Mapping[str, Any]) -> Iterator[Entry]:
    if isinstance(document, list):
        for number, item in enumerate(document, 1):
            yield _entry(item, None, f"item {number}", shared)
        return
    if not isinstance(document, Mapping):
        yield Entry(document, options=shared)
        return
    record = _by_lower_key(document)
    shared = {**shared, **_options(record)}
    wrapped = _first(record, _WRAPPERS)
    if isinstance(wrapped, list | Mapping):
        yield from _entries(wrapped, shared)
        return
    named = {k: v for k, v in document.items() if k.strip().lower() not in (*OPTIONS, "options")}
    rivals = sum(isinstance(value, str) and "=" in value for value in named.values()) > 1
    if _source(record) is not None and not rivals:
        yield _entry(document, None, "", shared)
    elif named and all(type(value) in (int, float) for value in named.values()):
        yield Entry(named, options=shared)
    else:
        for name, item in named.items():
            yield _entry(item, name, "", shared)


def _entry(item: Any, name: str | None, place: str, shared: Mapping[str, Any]) -> Entry:
    if item in ({}, []):
        raise EquationError(f"{place or repr(name)} is empty. Give it an equation, or delete it.")
    record = _by_lower_key(item) if isinstance(item, Mapping) else {}
    source = _source(record)
    if source is None:
        return Entry(item, name, place, shared)
    own = _first(record, NAME_KEYS)
    name = name or (None if own is None else str(own))
    return Entry(source, name, place, merged_options(shared, _options(record)))


def merged_options(general: Mapping[str, Any], specific: Mapping[str, Any]) -> dict[str, Any]:
    """The specific options over the general ones; params are merged name by name."""
    merged = {**general, **{key: value for key, value in specific.items() if value is not None}}
    both = general.get("params"), specific.get("params")
    if isinstance(both[0], Mapping) and isinstance(both[1], Mapping):
        merged["params"] = {**both[0], **both[1]}
    return merged
