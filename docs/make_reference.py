"""Write the generated pages of docs/reference: python docs/make_reference.py."""

from __future__ import annotations

import argparse
import inspect
import re
from pathlib import Path
from typing import Any

import xpdeval as xe
from xpdeval import examples
from xpdeval.accessor import Accessor
from xpdeval.cli.parser import build_parser
from xpdeval.metrics.catalogue import definitions
from xpdeval.reporting.comparison import ComparisonTable
from xpdeval.reporting.plot.data_plots import DataPlots
from xpdeval.study.registry import QUESTIONS, Definition

FOLDER = Path(__file__).with_name("reference")
METRICS = """\
# Metrics

<!-- Made from the metrics' docstrings by docs/make_reference.py. -->

`xe.catalog()` gives this list as a DataFrame. A hat marks the candidate's solution or coefficients,
and ["the paper"](paper.md) is that of Mathevon et al. The table shows the question that each metric
answers (●) and the others that it bears on (○); for the paper's metrics these follow its Table 1.
"""
API = """\
# Python API

<!-- Made by docs/make_reference.py. In the site, docs/hooks.py expands each `api` comment. -->

`xe` is `xpdeval`, and `u` a DataArray or Dataset. `help()` and the built site give each docstring
in full. `xe.__version__` is the version.
"""
COMMANDS = """\
# Command-line options

<!-- Made from the parser by docs/make_reference.py. -->

The [guide](../guides/command-line.md) has examples. Each command has `--help`, `xpdeval --version`
gives the version, and `python -m xpdeval` is the same program.
"""


def overview(found: Definition) -> str:
    marks = ["●" if q == found.question else "○" if q in found.also else "" for q in QUESTIONS]
    cells = [f"[`{found.name}`](#{found.name})", *marks, found.better, ", ".join(found.suites)]
    return f"| {' | '.join(cells)} |"


def entry(found: Definition) -> str:
    def formula(match: re.Match[str]) -> str:
        return f"```math\n{' '.join(match[1].split())}\n```\n\n"

    text = re.sub(r"\.\. math::\s+(.+?)(?:\n\n|\Z)", formula, found.doc, flags=re.DOTALL)
    text = re.sub(
        r":math:`(.+?)`", lambda m: f"$`{' '.join(m[1].split())}`$", text, flags=re.DOTALL
    )
    text = re.sub(r"(?<!`)``([^`]+)``(?!`)", r"`\1`", text)
    defaults = [
        f"`{p.name}`" if p.default is p.empty else f"`{p.name}={p.default!r}`"
        for p in found.parameters.values()
    ]
    facts = [f"Needs: {', '.join(found.needs)}."]
    facts += [f"Parameters: {', '.join(defaults)}."] if defaults else []
    return f"### {found.name}\n\n{text.strip()}\n\n{' '.join(facts)}\n"


def metrics_page() -> str:
    metrics = [found for found in definitions().values() if found.built_in]
    header = f"| metric | {' | '.join(QUESTIONS)} | better | suites |\n{'|---' * 8}|"
    parts = [METRICS, "\n".join([header, *map(overview, metrics)]) + "\n"]
    for question, words in QUESTIONS.items():
        parts.append(f"## {question}. {words}\n")
        parts += [entry(found) for found in metrics if found.question == question]
    return "\n".join(parts)


def public(owner: Any) -> dict[str, Any]:
    """The functions and classes that a module exports or defines, or the methods of a class."""
    home = getattr(owner, "__module__", owner.__name__)
    names = getattr(owner, "__all__", None) or [n for n in vars(owner) if not n.startswith("_")]
    found = {name: getattr(owner, name) for name in sorted(names, key=str.lower)}
    return {n: f for n, f in found.items() if callable(f) and f.__module__.startswith(home)}


def api_section(title: str, prefix: str, members: dict[str, Any], remark: str = "") -> str:
    rows, comments = ["| Name | Summary |", "|---|---|"], []
    for name, member in members.items():
        summary = " ".join((inspect.getdoc(member) or "").split("\n\n")[0].split())
        rows.append(f"| `{prefix}{name}` | {summary} |")
        comments.append(f"<!-- api {prefix}{name} {member.__module__}.{member.__qualname__} -->")
    parts = [f"## {title}", remark, "\n".join(rows), "\n".join(comments)]
    return "\n\n".join(filter(None, parts)) + "\n"


def api_page() -> str:
    constants = ", ".join(f"`{n}`" for n in vars(examples) if n.isupper() and n[0] != "_")
    sections = [
        ("Functions and classes", "xe.", public(xe)),
        ("The accessor", "u.pdeval.", public(Accessor), inspect.getdoc(Accessor)),
        ("Plots of the data", "u.pdeval.plot.", public(DataPlots), inspect.getdoc(DataPlots)),
        ("Plots of a table or a fit", "xe.plot.", public(xe.plot)),
        ("The comparison table", "compare(table).", public(ComparisonTable)),
        ("Examples", "examples.", public(examples), f"`xpdeval.examples` also has {constants}."),
    ]
    return "\n".join([API, *(api_section(*section) for section in sections)])


def option_row(action: argparse.Action) -> str:
    value = action.metavar if action.option_strings and action.nargs != 0 else ""
    usage = f"{', '.join(action.option_strings) or action.metavar} {value}".strip()
    says = re.sub(r"(?<!\w)'([^']+)'", r"`\1`", action.help or "")
    return f"| `{usage}` | {says} |"


def commands_page() -> str:
    """Each command's own options, then the groups that commands share."""
    (choice,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    header, parts, shared = "| Option | Takes |\n|---|---|", [COMMANDS], {}
    for name, command in choice.choices.items():
        positional, own, *groups = command._action_groups
        shared |= {group.title: group._group_actions for group in groups}
        actions = [a for a in positional._group_actions + own._group_actions if a.dest != "help"]
        links = ", ".join(f"[{g.title}](#{g.title.replace(' ', '-')})" for g in groups)
        also = f" It takes the options for {links}." if groups else ""
        parts.append(f"## xpdeval {name}\n\n{command.description}{also}\n")
        parts.append("\n".join([header, *map(option_row, actions)]) + "\n")
    for title, actions in shared.items():
        parts.append(f"## {title.capitalize()}\n")
        parts.append("\n".join([header, *map(option_row, actions)]) + "\n")
    return "\n".join(parts)


PAGES = {"metrics.md": metrics_page, "api.md": api_page, "command-line.md": commands_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (FOLDER / file).write_text(page(), encoding="utf-8")
