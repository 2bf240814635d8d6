"""A surrogate's file: arrays and a JSON description in the safetensors format, with no pickle.

docs/reference/learned.md gives the layout. A change to it takes a new version, and a reader for
the old.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xpdeval._extras import require
from xpdeval._files import replacing

_KEY = "xpdeval.surrogate"
_VERSION = 1


def write(
    path: str | os.PathLike[str], description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    backend = require("safetensors.numpy", extra="surrogate")
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    text = json.dumps(description)
    metadata = {_KEY: text, "version": str(_VERSION), "sha256": _digest(text, tensors)}
    with replacing(Path(path).expanduser()) as temporary:
        Path(temporary).write_bytes(backend.save(tensors, metadata=metadata))


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description and the arrays, checked against the file's digest."""
    backend = require("safetensors", extra="surrogate")
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with backend.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (backend.SafetensorError, TypeError) as error:
        raise damaged(path, f"it cannot be read as safetensors ({error})") from None
    if metadata.get("sha256") != _digest(metadata[_KEY], arrays):
        raise damaged(path, "its contents do not match their checksum")
    return json.loads(metadata[_KEY]), arrays


def damaged(path: str | os.PathLike[str], reason: str) -> ValueError:
    return ValueError(
        f"{path} is damaged or is not a saved surrogate: {reason}. "
        "Copy it again, or train and save the surrogate anew."
    )


def _check_format(path: Path, metadata: Mapping[str, str]) -> None:
    if _KEY not in metadata:
        raise ValueError(f"{path} is a safetensors file, but Surrogate.save did not write it.")
    version = metadata.get("version", "")
    if not version.isdecimal():
        raise damaged(path, "it states no format version")
    if version != str(_VERSION):
        raise ValueError(
            f"{path} is in surrogate format {version}, and this release reads format {_VERSION}. "
            "Upgrade xpdeval, or train the surrogate again."
        )


def _digest(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].shape}{arrays[name].dtype}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
