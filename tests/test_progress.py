import sys

import pytest

from xpdeval import _progress


@pytest.mark.parametrize(
    ("notebook", "quiet", "shown"), [(True, 0, True), (True, 60, False), (False, 0, False)]
)
def test_only_long_work_that_is_watched_shows_a_bar(monkeypatch, capsys, notebook, quiet, shown):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", quiet)
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    if not notebook:
        monkeypatch.delitem(sys.modules, "ipykernel")
    with _progress.progress(total=4, description="[/red] runs") as bar:
        bar.update(1)
    out, err = capsys.readouterr()
    assert not out and "\n" not in err
    assert ("25% [/red] runs" in err and err.endswith(" \r")) if shown else not err
