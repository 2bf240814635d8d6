"""The text of a file, as editors, spreadsheets and instruments save it."""

from __future__ import annotations

import codecs
import re

# The mark of UTF-32 starts with that of UTF-16, so it goes first.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def decoded(raw: bytes, encoding: str | None = None, *, legacy: str = "cp1252") -> str:
    r"""Unicode, or failing that the `legacy` code page, with "\n" for every line ending.

    Raises UnicodeError, whose message is a clause about "it", if the bytes are not such text.

    >>> decoded("µ\r\n".encode("utf-16")), decoded("µ\r".encode("cp1252"))
    ('µ\n', 'µ\n')
    """
    encoding = encoding or next((name for mark, name in _MARKS if raw.startswith(mark)), None)
    if encoding is None and raw[1:200:2].count(0) > len(raw[:200]) / 3:
        encoding = "utf-16-le"
    try:
        text = raw.decode(encoding or "utf-8")
    except (UnicodeError, LookupError) as error:
        if encoding:
            raise UnicodeError(f"it cannot be decoded ({error})") from None
        text = raw.decode(legacy, errors="replace")
    text = text.lstrip("\ufeff").rstrip("\x1a")
    if re.search(r"[\x00-\x08\x0e-\x19]", text[:100_000]):
        raise UnicodeError("it holds binary data, not text")
    # Text pasted from a terminal or a chat brings colour codes or a code fence with it.
    text = re.sub(r"\r\r?\n|\r", "\n", text) if "\r" in text else text
    if "\x1b" in text or "```" in text:
        text = re.sub(r"(?m)\x1b\[[0-9;]*m|^```\w*$", "", text)
    return text


def stated_separator(text: str) -> tuple[str | None, str]:
    r"""The separator that Excel's first line declares, and the text with that line left blank.

    >>> stated_separator("sep=;\na;b")
    (';', '\na;b')
    """
    stated = re.match(r'"?sep=(.)"?(?=\n)', text, re.IGNORECASE)
    return (stated[1], text[stated.end() :]) if stated else (None, text)
