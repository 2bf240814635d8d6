"""Equations in a text file: one to a line, with or without a name before it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from xpdeval.equation.errors import EquationError
from xpdeval.equation.files.records import FileEntry
from xpdeval.equation.parsing.dialects import translate
from xpdeval.equation.parsing.scope import NUMBER, Context, differentiated_names

_LISTED_TERM = re.compile(rf"[^:={{}}]++:\s*+[-+−]?{NUMBER}j?\s*+,?\s*+")
_HEADING = re.compile(r"\s*+(?:\[([^\[\]=]++)\]|([^:={}]++):)\s*+")
_NAMED = re.compile(r"\s*+(?:([^:={}\\]++):(?!=)|([^:={}\\]++)=(?=[^=]++=))(.*)")
_DISPLAYED = re.compile(
    r"\\begin\{(equation|align|gather|multline|eqnarray)(\*?)\}(?P<a>.*?)\\end\{\1\2\}"
    r"|\$\$(?P<b>.*?)\$\$|(?<!\\)\\\[(?P<c>.*?)\\\]",
    re.DOTALL,
)


def text_entries(text: str) -> Iterator[FileEntry]:
    """Lines that follow each other are one system until a name, or a field's second law, comes."""
    if displayed := [m for m in _DISPLAYED.finditer(text) if "=" in m[0]]:
        for match in displayed:
            line = text.count("\n", 0, match.start()) + 1
            yield FileEntry(match["a"] or match["b"] or match["c"], place=f"line {line}")
        return
    groups: list[list[FileEntry]] = []
    evolving: set[str] = set()
    waiting = False
    for statement in _statements(text):
        fields = _evolving(statement.source)
        declaration = re.match(r"\s*(given|fields) ", statement.source) is not None
        # A constraint joins the laws above it, or else waits for those below.
        constraint = "=" in statement.source and not fields
        joins = declaration or (evolving and (constraint or fields) and not fields & evolving)
        joins = joins or (waiting and (constraint or fields))
        waiting = constraint and not (joins and evolving and statement.name is None)
        if groups and statement.name is None and joins:
            groups[-1].append(statement)
            evolving |= fields
        else:
            groups.append([statement])
            evolving = fields
    for group in groups:
        yield replace(group[0], source="\n".join(statement.source for statement in group))


def _evolving(text: str) -> set[str]:
    """The fields whose time derivatives stand on the left, or failing that anywhere."""
    try:
        translated = translate(text, None, Context()).text
    except EquationError:
        return set()
    lefts = "=;".join(part.partition("=")[0] for part in translated.split(";")) + "="
    return differentiated_names(lefts)[0] or differentiated_names(translated)[0]


def _statements(text: str) -> list[FileEntry]:
    found: list[FileEntry] = []
    for number, line in enumerate(text.split("\n"), 1):
        line = line.partition("#")[0].rstrip()
        if not line.strip() or re.match(r"\s*(%|\{')", line):
            continue
        heading = _HEADING.fullmatch(line)
        if found and not heading and _continues(above := found[-1].source, line):
            if re.match(r"[-−]\S", line) and re.search(r"=.*[\w)}]\Z", above, re.DOTALL):
                raise EquationError(
                    f"Line {number} is either more of the equation above or a new one. "
                    "Indent it, or give it a left side."
                )
            found[-1] = replace(found[-1], source=f"{above}\n{line}".lstrip("\n"))
            continue
        named = None if _LISTED_TERM.fullmatch(line) else _NAMED.fullmatch(line)
        if heading and not re.search(r"\d.*[, ].*\d\]", line):
            found.append(FileEntry("", (heading[1] or heading[2]).strip(), f"line {number}"))
        elif named and not (
            named[2] and (_evolving(f"{named[2]}=") or ";" in named[3].split("=")[0])
        ):
            found.append(
                FileEntry(named[3].strip(), (named[1] or named[2]).strip(), f"line {number}")
            )
        else:
            found.append(FileEntry(line, None, f"line {number}"))
    return found


def _continues(text: str, line: str) -> bool:
    if not text:
        return True
    if _LISTED_TERM.fullmatch(line):
        return bool(_LISTED_TERM.fullmatch(text.rpartition("\n")[2]))
    if re.search(r"[-+−*/=(]\Z", text) or line.lstrip()[0] == "=":
        return True
    return "=" in text and "=" not in line and ":" not in line and line.lstrip()[0] in "+-−*&)"
