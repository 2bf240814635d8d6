"""The notebooks run, and are stored with outputs that are fit to read."""

import importlib.util
import json
import os
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
#: The optional modules that each notebook needs.
NEEDS = {
    "1-five-minute-start": (),
    "2-the-paper": (),
    "3-pysindy-to-verdict": ("pysindy",),
    "4-sem-frames-to-ranking": ("PIL", "skimage", "tifffile"),
    "5-dask-ensemble": ("distributed", "zarr"),
    "6-learned-evaluators": ("neuralop", "safetensors", "torch", "transformers"),
    "7-measurements-to-a-paper": (),
    "8-judging-a-flow": (),
    "9-comparing-methods": ("pysindy",),
}
MACHINE = re.compile(r"/(tmp|home|root|work|Users|var)/|site-packages|\d+(\.\d+){3}|localhost")


def stored(name):
    return json.loads((ROOT / "notebooks" / f"{name}.ipynb").read_text("utf-8"))


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def figures(notebook):
    return [
        sum("image/png" in output.get("data", {}) for output in cell["outputs"])
        for cell in code_cells(notebook)
    ]


def test_every_notebook_is_listed():
    assert sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb")) == list(NEEDS)
    index = (ROOT / "notebooks" / "README.md").read_text("utf-8")
    assert [name for name in NEEDS if f"({name}.ipynb)" not in index] == []


@pytest.mark.parametrize("name", NEEDS)
def test_stored_outputs_are_whole_and_clean(name):
    notebook = stored(name)
    cells = code_cells(notebook)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert any(figures(notebook))
    assert set(notebook["metadata"]) <= {"kernelspec", "language_info"}
    assert len(json.dumps(notebook)) < 500_000
    for cell in cells:
        assert cell["outputs"], cell["source"]
        assert "execution" not in cell["metadata"]
        for output in cell["outputs"]:
            assert output["output_type"] != "error"
            assert output.get("name") != "stderr"
            shown = output.get("data") or {"text/plain": output["text"]}
            assert not any("widget" in kind for kind in shown)
            words = "".join("".join(shown[kind]) for kind in shown if kind.startswith("text/"))
            assert not MACHINE.search(words)


@pytest.mark.parametrize("name", NEEDS)
def test_links_lead_somewhere(name):
    prose = [cell["source"] for cell in stored(name)["cells"] if cell["cell_type"] == "markdown"]
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", "\n".join(map("".join, prose)))
    assert targets
    assert [target for target in targets if not (ROOT / "notebooks" / target).exists()] == []


@pytest.mark.parametrize("name", NEEDS)
def test_runs(name, tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    for module in ("ipykernel", *NEEDS[name]):
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
    shutil.copytree(ROOT / "data", tmp_path / "data")
    (tmp_path / "notebooks").mkdir()
    before = sorted(tmp_path.rglob("*"))
    # The kernel draws inline only if no backend is forced on it.
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)

    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    where = {"metadata": {"path": str(tmp_path / "notebooks")}}
    try:
        nbclient.NotebookClient(notebook, timeout=600, resources=where).execute()
    except nbclient.exceptions.CellExecutionError as error:
        if "cannot be loaded" not in error.evalue:
            raise
        pytest.skip("the language model could not be downloaded")

    assert figures(notebook) == figures(stored(name))
    assert sorted(tmp_path.rglob("*")) == before
