import io
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest

import xpdeval as xe
from xpdeval.cli import main

METHODS = """
print("loading")
LAW = "u_t = -0.8*u_x"

def good(u):
    return LAW

def broken(u):
    return 1 / 0
"""
SMALL = "--problems advection --noise-levels 0.1 --metrics tpr,coef_l2"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("find.py").write_text(METHODS)
    Path("bad.py").write_text("def find(:")
    Path("settings.csv").write_text("kept")

    def run(line, status=0):
        code = main(["benchmark", *shlex.split(line)])
        said = capsys.readouterr()
        assert code == status, said.err
        return said

    yield run
    sys.modules.pop("find", None)


def test_functions_and_programs_are_compared_and_a_second_run_resumes(run):
    Path("tool.py").write_text("import sys; open(sys.argv[1]); print('u_t = -0.7*u_x + u')")
    program = shlex.quote(f"tool={shlex.quote(sys.executable)} -S tool.py {{data}}")
    line = f"-m find.py:good -m 'a b=find:broken' --program {program} --data-format npz {SMALL}"
    line += " --seeds 7 --path study.db --by noise"
    out = run(f"{line} -o table.tsv --summary summary.tex").out
    words = " ".join(out.split())
    assert "0.1 good 7 100% [65%, 100%] 0% [0%, 35%] 1.00" in words and "worse than good" in words
    assert "a b on advection, noise 0.1, seed 0" in out and "ZeroDivisionError" in out
    assert r"\textbf{good}" in Path("summary.tex").read_text("utf-8")

    Path("tool.py").unlink()
    said = run(f"{line} -o - --summary summary.csv")
    table = pd.read_csv(io.StringIO(said.out))
    pd.testing.assert_frame_equal(table, pd.read_csv("table.tsv", sep="\t"))
    pd.testing.assert_frame_equal(pd.read_csv("summary.csv"), xe.summarize(table, "noise"))
    assert "Ranking" in said.err


def test_options_reach_the_library_inside_the_cluster(run, monkeypatch):
    distributed, seen = pytest.importorskip("distributed"), {}

    def benchmark(methods, **options):
        seen.update(options, workers=len(distributed.default_client().nthreads()))
        raise ValueError("far enough")

    monkeypatch.setattr(xe, "benchmark", benchmark)
    line = "-m find.py:good --problems heat,wave --problems kdv --noise-levels 0:0.3:0.1 --seeds 3,"
    run(f"{line} --subsample t=4,x=2 --noise-kind multiplicative --timeout 9 --workers 1", 2)
    assert seen == {
        "problems": ["heat", "wave", "kdv"],
        "noise_levels": [0, 0.1, 0.2, 0.3],
        "seeds": [3],
        "subsample": {"t": 4, "x": 2},
        "noise_kind": "multiplicative",
        "timeout": 9,
        "workers": 1,
    }
    local = {"processes": False, "n_workers": 2, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**local) as cluster:
        run(f"{line} --scheduler {cluster.scheduler_address}", 2)
    assert seen["workers"] == 2


def test_the_problems_are_listed(run):
    assert set(xe.problems().problem) <= set(run("--list").out.split())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-m find.py", "file.py:function"),
        ("-m absent.py:f", "no such file"),
        ("-m absent:f", "No module named 'absent'"),
        ("-m bad.py:find", "SyntaxError"),
        ("-m find.py:LAW", "no function 'LAW'"),
        ("-m find:good", "Two methods"),
        ("--program 'no-such-tool {data}'", "NAME=VALUE"),
        ("--program 'a=no-such-tool {data}'", "not found"),
        ("--program 'a=cat'", "{data}"),
        ("--program 'a=cat \"{data}'", "split into words"),
        ("--program 'a=cat {data}' --data-format xls", "'xls'"),
        ("--program 'a=cat {data} --with=settings.csv' -o settings.csv", "also an input"),
        ("--data-format nc", "--program"),
        ("--path find.py", "also an input"),
        ("--path settings.csv", "holds no study"),
        ("--path t.csv -o t.csv", "same file"),
        ("--summary s.pdf", ".tex"),
        ("-o absent/t.csv", "does not exist"),
        ("--problems burger", "'burgers'"),
        ("--by level", "--by"),
        ("--seeds 0", "seeds"),
        ("--seeds few", "seeds"),
        ("--noise-levels 5%", "--noise-levels"),
        ("--noise-kind pink", "'pink'"),
        ("--subsample 1.5", "subsample"),
        ("--metrics nsme", "nsme"),
        ("--timeout 0", "timeout"),
        ("--workers 0", "--workers"),
    ],
)
def test_bad_input_is_refused_before_any_trial(run, monkeypatch, line, cause):
    monkeypatch.setattr("xpdeval.evaluation.benchmarking.benchmark.attempt", pytest.fail)
    last = run(f"-m find.py:good {SMALL} {line}", 2).err.replace("loading\n", "").splitlines()[0]
    assert last.startswith("xpdeval: error: ") and cause in last
    assert Path("settings.csv").read_text() == "kept"
