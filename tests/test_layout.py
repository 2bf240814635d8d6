"""What the import check cannot see."""

import ast
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "xpdeval"


def test_no_two_classes_share_a_name():
    nodes = (n for f in PACKAGE.rglob("*.py") for n in ast.walk(ast.parse(f.read_text("utf-8"))))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
