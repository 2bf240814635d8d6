"""What the evaluators that run on PyTorch share."""

from __future__ import annotations

from typing import Any

from xpdeval._extras import require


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
