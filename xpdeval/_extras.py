"""Late imports of optional dependencies, and PyTorch's device."""

from __future__ import annotations

import importlib
from typing import Any


def require(module: str, *, extra: str) -> Any:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f'Install the {extra!r} extra: pip install "xpdeval[{extra}]".',
            name=module,
        ) from error


def usable_device(device: Any, *, extra: str) -> Any:
    """The `torch.device`, or a ValueError if this machine cannot compute on it."""
    torch = require("torch", extra=extra)
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(
            f"PyTorch cannot use device={device!r} here ({reason}). Pass device='cpu'."
        ) from None
