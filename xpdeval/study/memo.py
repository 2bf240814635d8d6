"""Work that is kept for as long as the value that it depends on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def memoized(function: Function) -> Function:
    """As `functools.cache`, but kept in the `memo` of the first argument, and freed with it.

    That is `Observations` for work on the data alone, a `Study` for work on all its candidates,
    and a `Case` for work on one of them, which must not depend on the case's fields or view.
    """

    @functools.wraps(function)
    def kept(owner: Any, *arguments: Any) -> Any:
        key = (kept, *arguments)
        if key not in owner.memo:
            owner.memo[key] = function(owner, *arguments)
        return owner.memo[key]

    return cast(Function, kept)
