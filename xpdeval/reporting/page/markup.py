"""HTML in which everything is escaped unless it was built here."""

from __future__ import annotations

import base64
import html
from collections.abc import Iterable
from typing import Any

_EMPTY = ("img", "meta", "link")


class Markup(str):
    """Text that is HTML already."""


def joined(*children: Any) -> Markup:
    """Lists are flattened, and None is left out."""
    parts: list[str] = []
    for child in children:
        if isinstance(child, Markup):
            parts.append(child)
        elif isinstance(child, Iterable) and not isinstance(child, str):
            parts.append(joined(*child))
        elif child is not None:
            parts.append(html.escape(str(child)))
    return Markup("".join(parts))


def tag(selector: str, /, *children: Any, **attributes: Any) -> Markup:
    """
    >>> tag("p.lead", "a < b", tag("em", "!"), aria_label='"')
    '<p class="lead" aria-label="&quot;">a &lt; b<em>!</em></p>'
    """
    name, *classes = selector.split(".")
    pairs = ({"class": " ".join(classes)} if classes else {}) | attributes
    inside = "".join(f' {k.replace("_", "-")}="{html.escape(str(v))}"' for k, v in pairs.items())
    opening = f"<{name}{inside}>"
    return Markup(opening if name in _EMPTY else f"{opening}{joined(*children)}</{name}>")


def embedded(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
