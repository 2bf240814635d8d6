import os
import sqlite3
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe

X, T = np.arange(32) * np.pi / 16, np.linspace(0, 1, 21)
TRUTH = "u_t = -u_x + 0.1*u_xx"
FEW = ["nmse", "tpr"]


def drifting(*modes):
    waves = sum(np.exp(-0.1 * k**2 * T[:, None]) * np.sin(k * (X - T[:, None])) for k in modes)
    return xr.DataArray(waves, {"t": T, "x": X}, attrs={"equation": TRUTH, "units": "K"})


PROBLEMS = {"drift": (drifting(1, 2), TRUTH, drifting(3))}


def off_by(share):
    def method(u, seed):
        return f"u_t = -{1 + share * (1 + seed / 10)}*u_x + 0.1*u_xx"

    return method


def regress(u):
    """A real method, whose result depends on the noise."""
    terms = np.array([u.differentiate("x"), u.differentiate("x").differentiate("x")])
    found = np.linalg.lstsq(terms.reshape(2, -1).T, u.differentiate("t").values.ravel())[0]
    return {"u_x": found[0], "u_xx": found[1]}


def run(methods, **options):
    options = {"noise_levels": 0.1, "seeds": 2, "metrics": FEW} | options
    return xe.benchmark(methods, options.pop("problems", PROBLEMS), **options)


def statistic(table, name):
    return xe.summarize(table).query("statistic == @name").set_index("candidate").value


def test_methods_of_known_quality_come_out_in_order_and_apart():
    methods = {
        "crashes": lambda u: 1 / 0,
        "dropped": lambda u: "u_t = 0.1*u_xx",
        "10%": off_by(0.1),
        "1%": off_by(0.01),
    }
    table = xe.benchmark(methods, PROBLEMS, noise_levels=[0, 0.1], seeds=4, isolate=False)
    assert statistic(table, "mean_rank").to_dict() == {
        "1%": 1,
        "10%": 2,
        "dropped": 3,
        "crashes": 4,
    }
    assert xe.rank(table)["rank"].tolist() == [1, 2, 3, 4]
    assert xe.rank(table).reason[1:].str.contains("worse than").tolist()[0]
    assert statistic(table, "recovered").tolist() == [1, 1, 0, 0]
    assert statistic(table, "failed").tolist() == [0, 0, 0, 1]
    assert set(table.question) == {"Q1", "Q2", "Q3", "Q4", "Q5"}
    # A speed that is 1% off leaves the phase 0.01 k t behind.
    row = table.query("candidate == '1%' and seed == 0 and case == 'held out'").iloc[0]
    weights = np.exp(-1.8 * T)
    assert row.value == pytest.approx(weights @ (0.03 * T) ** 2 / weights.sum(), rel=0.01)


def test_every_method_sees_the_same_noise_and_no_word_of_the_truth():
    seen = []

    def vandal(u):
        seen.append(u.copy())
        u[:] = 0
        return TRUTH

    def named(u, problem, *, seed):
        seen.append(u.assign_attrs(u.attrs, given=(problem, seed)))
        return TRUTH

    table = run([vandal, named], seeds=[7, 8], isolate=False)
    assert seen[0].equals(seen[1]) and not seen[0].equals(seen[2])
    assert seen[1].attrs == {"units": "K", "given": ("drift", 7)}
    clean = PROBLEMS["drift"][0]
    assert float((seen[0] - clean).std() / clean.std()) == pytest.approx(0.1, rel=0.1)
    assert table.query("metric == 'nmse'").value.max() < 1e-12


def test_noise_may_be_multiplicative_and_the_data_subsampled():
    seen = []
    run(lambda u: seen.append(u), noise_kind="multiplicative", subsample={"t": 2}, isolate=False)
    assert seen[0].sizes == {"t": 11, "x": 32}
    assert float((seen[0] / PROBLEMS["drift"][0][::2]).std()) == pytest.approx(0.1, rel=0.15)


def test_a_hard_crash_a_hang_and_junk_cost_only_their_own_trials():
    def moody(u, seed):
        print("chatter")
        acts = [lambda: os._exit(3), lambda: time.sleep(60), lambda: "u_t = (", lambda: None]
        return acts[seed]() if seed < 4 else TRUTH

    rows = run(moody, seeds=5, timeout=1.5).query("metric == 'tpr'")
    assert rows.status.tolist() == ["undefined"] * 4 + ["ok"]
    for note, cause in zip(
        rows.note, ["code 3", "1.5 s ran out", "be read", "be read"], strict=False
    ):
        assert cause in note
    assert rows.seconds.iloc[1] == 1.5


def test_a_system_needs_every_law():
    both = xr.Dataset({"u": drifting(1), "v": drifting(2)})
    problems = {"pair": (both, f"{TRUTH}; {TRUTH.replace('u', 'v')}")}
    table = run({"half": lambda u: TRUTH}, problems=problems, seeds=1, isolate=False)
    assert table.note.str.contains("no law for v").all()


def test_under_chaos_nmse_gives_way_to_segment_nmse():
    law, x = "u_t = -u*u_x - u_xx - u_xxxx", np.arange(64) * 22 / 64
    start = xr.DataArray(np.cos(x * np.pi / 11) + 0.3 * np.sin(x * 4 * np.pi / 11 + 1), {"x": x})
    chaos = xe.simulate(law, start, np.arange(900) / 2, solver=xe.Solver(rtol=1e-5)).astype("f4")
    methods = {"true": lambda u: law, "junk": lambda u: "u_t = -u"}
    options = {"metrics": ["nmse", "segment_nmse"], "seeds": 1, "isolate": False}
    table = run(methods, problems={"chaos": (chaos, law)}, **options)
    assert set(table.query("metric == 'nmse'").caveats) == {"truth_unresolved"}
    assert statistic(table, "mean_rank").to_dict() == {"true": 1, "junk": 2}
    assert statistic(table, "nmse").empty


KILLED = """
import os, signal, sys
sys.path.insert(0, {folder!r})
from test_benchmark import regress, run

def method(u, seed):
    if seed == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return regress(u)

run({{"m": method}}, seeds=4, path={path!r}, isolate=False)
"""


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_a_killed_study_resumes_to_the_same_table(tmp_path):
    path, calls = str(tmp_path / "study.sqlite"), []
    script = KILLED.format(folder=os.path.dirname(__file__), path=path)
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    resumed = run(
        {"m": lambda u, seed: calls.append(seed) or regress(u)}, seeds=4, path=path, isolate=False
    )
    assert calls == [2, 3]
    whole = run({"m": regress}, seeds=4, isolate=False)
    pd.testing.assert_frame_equal(resumed.drop(columns="seconds"), whole.drop(columns="seconds"))


def test_stored_trials_serve_other_metrics_and_no_other_data(tmp_path):
    calls = []
    options = {"path": tmp_path, "seeds": 1, "isolate": False}
    method = {"m": lambda u: calls.append(1) or TRUTH}
    run(method, **options)
    assert set(run(method, **options, metrics="n_terms").metric) == {"n_terms", "nmse"}
    assert len(calls) == 1
    run(method, **options, problems={"drift": (drifting(1, 3), TRUTH)})
    assert len(calls) == 2


def test_a_study_of_format_1_still_opens(tmp_path):
    stored = os.path.join(os.path.dirname(__file__), "study-format-1.sql")
    with sqlite3.connect(tmp_path / "old.sqlite") as file, open(stored) as text:
        file.executescript(text.read())
    u = xr.DataArray(
        np.outer(0.5 ** np.arange(8), [1, 2, 3, 4, 3, 2]), {"t": range(8), "x": range(6)}
    )
    options = {"problems": {"decay": (u, "u_t = -0.7*u")}, "seeds": 1, "metrics": "tpr"}
    table = run({"m": lambda u: 1 / 0}, path=tmp_path / "old.sqlite", **options)
    assert table[["equation", "value"]].values.tolist() == [["u_t = -0.6*u", 1]]


def test_another_file_is_left_as_it_is(tmp_path):
    (path := tmp_path / "results.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="holds no study"):
        run(regress, path=path)
    assert path.read_text() == "a,b\n1,2\n"


def test_a_cluster_that_loses_a_worker_gives_the_same_table(tmp_path):
    distributed = pytest.importorskip("distributed")
    mark = tmp_path / "once"

    def method(u, seed):
        if seed == 1 and not mark.exists():
            mark.touch()
            os.kill(os.getppid(), 9)
        return f"u_t = -u_x + {float(u.std())}*u_xx"

    setting = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(**setting, silence_logs=50):
        table = run(method, seeds=3)
    assert mark.exists()
    alone = run(method, seeds=3, isolate=False)
    pd.testing.assert_frame_equal(table.drop(columns="seconds"), alone.drop(columns="seconds"))


@pytest.mark.parametrize("kind", ["csv", "nc", "mat", "npz"])
def test_a_program_is_handed_a_file(kind):
    code = "import os, sys; assert os.path.getsize(sys.argv[1]); "
    code += "open(sys.argv[2], 'w').write(f'u_t = -u_x + 0.{sys.argv[3]}*u_xx')"
    program = xe.Program(
        [sys.executable, "-c", code, "{data}", "{output}", "{seed}"], data_format=kind
    )
    assert program(drifting(1), seed=1) == xe.Equation(TRUTH)


def test_a_program_may_print_its_equation_or_fail():
    code = "import csv, sys; n = len(list(csv.DictReader(open(sys.argv[1])))); "
    code += "sys.exit('no luck') if sys.argv[2] == '1' else print(f'u_t = {n}*u_xx')"
    rows = run({"p": xe.Program([sys.executable, "-c", code, "{data}", "{seed}"])}, metrics="tpr")
    assert rows.equation.iloc[0] == f"u_t = {21 * 32}*u_xx"
    assert "code 1: no luck" in rows.note.iloc[-1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"noise_levels": [-1]}, "noise_levels"),
        ({"seeds": 0}, "seeds"),
        ({"noise_kind": "pink"}, "noise_kind"),
        ({"subsample": {"time_step": 2}}, "dim of no problem"),
        ({"timeout": 1, "isolate": False}, "isolate"),
        ({"problems": {"p": (drifting(1), "u_t = (")}}, "parenthesis"),
        ({"problems": ["burger"]}, "burgers"),
    ],
)
def test_bad_options_are_refused_before_any_trial(options, cause):
    with pytest.raises(ValueError, match=cause):
        run(lambda u: pytest.fail("it ran"), **options)
