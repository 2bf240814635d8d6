"""The text of a file, as editors, spreadsheets and instruments save it."""

from __future__ import annotations

import io
import re


def decoded(raw: bytes, encoding: str | None = None) -> str:
    r"""The text in `encoding`, or else in Unicode or Windows-1252, with "\n" ending every line.

    Raises UnicodeError, whose message is a clause about "it", if the bytes are not such text.

    >>> decoded("µ\r\n".encode("utf-16")), decoded("µ\r".encode("cp1252"))
    ('µ\n', 'µ\n')
    """
    from bs4 import UnicodeDammit

    try:
        text = (
            raw.decode(encoding or "utf-8")
            if encoding or not raw
            else UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
        )
    except (UnicodeError, LookupError) as error:
        raise UnicodeError(f"it cannot be decoded ({error})") from None
    # Instruments pad their files with zeros.
    text = text.lstrip("\ufeff").rstrip("\0\x1a")
    if re.search(r"[\x00-\x08\x0e-\x19]", text[:100_000]):
        raise UnicodeError("it holds binary data, or UTF-16 with no byte order mark")
    text = io.StringIO(text, newline=None).read()
    # Text pasted from a terminal or a chat brings colour codes or a code fence with it.
    if "\x1b" in text or "```" in text:
        text = re.sub(r"(?m)\x1b\[[0-9;]*m|^```\w*$", "", text)
    return text
