"""The examples of the README and the docs run, their links lead somewhere, and nothing is left out.

A page's examples share their names. One with a `__main__` guard runs as a script of its own, and
one under a comment `<!-- not run: reason -->` is only compiled.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import xpdeval as xe
from xpdeval.metrics.catalogue import definitions
from xpdeval.study import registry
from xpdeval.study.caveats import SENTENCES, Code

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
EXAMPLE = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```py(?:thon)?\n(.*?)^```", re.S | re.M)
GENERATED = runpy.run_path(str(DOCS / "make_reference.py"))["PAGES"]


def name(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    return EXAMPLE.findall(page.read_text("utf-8"))


def run_as_script(code):
    Path("example.py").write_text(code, "utf-8")
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "example.py"], check=True, env=environment, timeout=300)


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "DEFINITIONS", dict(definitions()))
    names = {"__name__": "example"}
    for excused, code in examples(page):
        compiled = compile(code, page.name, "exec")
        try:
            if '__name__ == "__main__"' in code:
                run_as_script(code)
            elif not excused:
                exec(compiled, names)
        except ImportError as error:
            if "extra" not in str(error):
                raise
            pytest.skip(str(error))


def test_only_the_training_of_a_surrogate_is_not_run():
    (code,) = (code for page in PAGES for excused, code in examples(page) if excused)
    assert "Surrogate.fit" in code


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("notebooks/*.ipynb"))], ids=name)
def test_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    if page.suffix == ".ipynb":
        text = " ".join(re.findall(r"\]\(\.\./[^)]+\)", text))
    prose = re.sub(r"```.*?```|`[^`\n]*`", "x", text, flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)$", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_pages_that_the_source_names_exist():
    source = "".join(file.read_text("utf-8") for file in ROOT.glob("xpdeval/**/*.py"))
    assert [p for p in re.findall(r"docs/[\w/-]+\.md", source) if not (ROOT / p).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [name(page) for page in PAGES[1:] if name(page) not in readme] == []


@pytest.mark.parametrize("file", GENERATED)
def test_generated_pages_are_current(file):
    written = (DOCS / "reference" / file).read_text("utf-8")
    assert written == GENERATED[file](), "run docs/make_reference.py"


def test_the_api_page_names_everything_public():
    page = (DOCS / "reference" / "api.md").read_text("utf-8")
    assert [public for public in xe.__all__ if not re.search(rf"`xe\.{public}\b", page)] == []


def test_every_caveat_is_documented_with_its_number():
    section = (DOCS / "reference" / "results.md").read_text("utf-8").split("## Caveats")[1]
    rows = re.findall(r"^\| `(\w+)` \|.+\|(.*)\|$", section.split("\n## ")[0], re.MULTILINE)
    documented = {code: bool(number.strip()) for code, number in rows}
    assert documented == {code: "{" in SENTENCES.get(code, "") for code in Code}
