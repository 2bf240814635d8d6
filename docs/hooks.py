"""MkDocs hook: pages are written to read well in the repository, and adapted here for the site."""

import re
from typing import Any

REWRITES = {
    # GitHub's notation for formulas, to that of Arithmatex.
    r"(?s)```math\n(.+?)\n```": r"$$\n\1\n$$",
    r"\$`([^`]+)`\$": r"\\(\1\\)",
    # Comments of the API page, to mkdocstrings directives.
    r"<!-- api (\S+) (\S+) -->": r"::: \2\n    options: {heading: '\1', toc_label: '\1'}\n",
}


def on_page_markdown(markdown: str, **_: Any) -> str:
    for pattern, replacement in REWRITES.items():
        markdown = re.sub(pattern, replacement, markdown)
    return markdown
