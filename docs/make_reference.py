"""Write docs/metrics.md from the catalogue: python docs/make_reference.py."""

from __future__ import annotations

import re
from pathlib import Path

from xpdeval.metrics.catalogue import definitions
from xpdeval.study.registry import QUESTIONS, Definition

PAGE = Path(__file__).with_name("metrics.md")
INTRODUCTION = """\
# Metric reference

<!-- Made from the metrics' docstrings by docs/make_reference.py. -->

`xe.catalog()` gives this list as a DataFrame. A hat marks the candidate's solution or coefficients,
and ["the paper"](paper.md) is that of Mathevon et al. The table shows the question that each metric
answers (●) and the others that it bears on (○); for the paper's metrics these follow its Table 1.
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


def reference() -> str:
    metrics = [found for found in definitions().values() if found.built_in]
    header = f"| metric | {' | '.join(QUESTIONS)} | better | suites |\n{'|---' * 8}|"
    parts = [INTRODUCTION, "\n".join([header, *map(overview, metrics)]) + "\n"]
    for question, words in QUESTIONS.items():
        parts.append(f"## {question}. {words}\n")
        parts += [entry(found) for found in metrics if found.question == question]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
