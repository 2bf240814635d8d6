import io
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xpdeval as xe
from xpdeval.cli import main, values
from xpdeval.examples import CANDIDATES, TRUTH

ROOT = Path(__file__).parents[2]
HEAT = "data/diffusion.csv -e 'u_t = 0.1*u_xx' --bc neumann"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        code = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert code == status, err
        return err if status else out

    return run


@pytest.fixture
def scores(run):
    return lambda line: pd.read_csv(io.StringIO(run(f"evaluate {line} --output -")))


def test_the_public_kuramoto_sivashinsky_data(run, shared):
    data = shared / "data" / "kuramoto_sivishinky.mat"
    run(f"evaluate {data} --equation 'true={TRUTH}' --equation 'A={CANDIDATES['A']}' -o t.csv")
    nmse = pd.read_csv("t.csv").query("metric == 'nmse'").set_index("candidate")
    assert nmse.value["true"] < 1e-8
    assert abs(nmse.value["A"] - 0.160002) < nmse.uncertainty["A"] < 0.03 * nmse.value["A"]


def test_the_public_burgers_data(scores, shared):
    laws = "-e 'u_t = -u*u_x + 0.1*u_xx' -e 'u_t = -0.9*u*u_x + 0.1*u_xx'"
    true, wrong = scores(f"{shared}/data/burgers.mat {laws}").query("metric == 'nmse'")["value"]
    assert true < 1e-10
    assert wrong == pytest.approx(0.00756856, rel=1e-5)


def test_the_scratch_assay(scores, shared):
    law = "u_t = {}*u_xx + {}*u*(1 - u/0.0017)".format
    laws = f"-e 'low={law(250, 0.044)}' -e 'high={law(1030, 0.064)}' -e 'still=u_t = 0'"
    table = scores(f"{shared}/data/scratch_assay.csv {laws} --bc neumann --metrics nmse")
    nmse = table.set_index(["candidate", "cells_per_well"])["value"]
    assert [nmse["low", 12000], nmse["high", 20000]] == pytest.approx([0.0173, 0.0098], rel=0.02)
    assert nmse["still"].tolist() == pytest.approx([0.3575, 0.2410], rel=0.02)


def test_files_of_equations_truth_and_dictionary(scores):
    files = "--equations data/equations --truth data/truth.txt --dictionary data/dictionary.txt"
    table = scores(f"data/ks.nc {files} --metrics nmse,tpr --metrics sparsity")
    table = table.pivot(index="metric", columns="candidate", values="value")
    direct = xe.evaluate(CANDIDATES, xe.open_field("data/ks.nc"), metrics="nmse")
    np.testing.assert_allclose(table.loc["nmse"], direct["value"], rtol=1e-6)
    assert table.loc[["tpr", "sparsity"]].values.tolist() == [[1, 0.6], [0.6, 1]]


def test_options_reach_the_library(scores):
    options = "--by t --train t=0:0.5 --rtol 1e-5 --scale x=2 --param D=0.1 --hint variable=dye"
    table = scores(f"data/diffusion.csv -e 'u_t = D*u_xx' --bc x=neumann --metrics mse {options}")
    direct = xe.evaluate(
        "u_t = 0.1*u_xx",
        xe.open_field("data/diffusion.csv"),
        metrics="mse",
        bc="neumann",
        by="t",
        train={"t": slice(0, 0.5)},
        scales={"x": 2},
        solver=xe.Solver(rtol=1e-5),
    )
    np.testing.assert_allclose(table[["t", "value"]], direct[["t", "value"]].astype(float))
    assert table["candidate"][0] == direct["candidate"][0]
    assert len(scores(f"{HEAT} --metrics mse --by none")) == 1


def test_the_terminal_table_has_every_note(run, monkeypatch):
    for columns in ("60", "200"):
        monkeypatch.setenv("COLUMNS", columns)
        shown = run("evaluate data/ks.nc -e 'boom\x1b[2J=u_t = u^2' --metrics 'nmse,fmse[k_max=3]'")
        note = xe.evaluate("u_t = u^2", xe.open_field("data/ks.nc"), metrics="nmse")["note"][0]
        assert note and note in " ".join(shown.split())
        assert "diverged" in shown and "fmse[k_max=3]" in shown and "\x1b" not in shown


def test_a_name_is_not_markup_on_the_terminal(run):
    table = pd.read_csv("data/diffusion.csv")
    table["run"] = table["run"].replace({"weak": "[/b]", "strong": "[red]:smile:"})
    table.to_csv("marked.csv", index=False)
    shown = run("evaluate marked.csv -e 'u_t = 0' --metrics mse")
    assert "[/b]" in shown and "[red]:smile:" in shown


def test_a_name_stays_text_in_a_spreadsheet(run):
    run("evaluate -e '@SUM(A1)=u_t = u_xx' --metrics n_terms -o t.csv")
    assert pd.read_csv("t.csv")["candidate"].tolist() == ["'@SUM(A1)"]


def test_simulate_then_score_the_prediction(run, scores):
    run(f"simulate {HEAT} -o heat.nc")
    table = scores("data/diffusion.csv --prediction heat.nc --metrics nmse")
    assert set(table["candidate"]) == {"heat"}
    assert table["value"].max() < 1e-9


def test_simulate_from_a_formula_and_onward_from_a_file(run):
    start = f"--start 'sin(x)' --grid x=0:{2 * np.pi}:16"
    run(f"simulate -e 'u_t = u_xx' {start} --times 0:1:0.5 -o a.nc")
    run("simulate a.nc -e 'u_t = u_xx' --times 0,2,3 -o b.nc")
    u = xe.open_field("b.nc")
    np.testing.assert_allclose(u, np.exp(-u.t) * np.sin(u.x), atol=1e-9)


def test_demo_and_report(run):
    shown = run("demo")
    answer = (ROOT / "README.md").read_text("utf-8").split("```text\n")[1].split("```")[0]
    assert shown.startswith(answer) and len(shown.splitlines()) <= 45
    headline = answer.splitlines()[0]
    assert headline.startswith("A is the best") and headline in Path("report.html").read_text(
        "utf-8"
    )
    run(f"report {HEAT} --metrics nmse -o heat.html")
    for page in ("report.html", "heat.html"):
        assert "</html>" in Path(page).read_text("utf-8")


def test_evaluate_answers_first(run):
    assert "fits the data" in run(f"evaluate {HEAT}").splitlines()[0]


def test_a_report_takes_expectations(run):
    line = "report data/diffusion.csv -e 'u_t = -u' --metrics n_terms --no-generalize"
    run(f"{line} --expect conserves_mass")
    page = Path("report.html").read_text("utf-8")
    assert "conserves_mass is 0, not 1" in page and "generalize=" in page
    assert "True or False" in run(f"{line} --expect conserves_mass=maybe", status=2)


def test_the_documented_commands_run(run):
    lines = (ROOT / "docs" / "guides" / "command-line.md").read_text("utf-8").splitlines()
    for line in [line for line in lines if line.startswith("xpdeval ")]:
        assert run(line.removeprefix("xpdeval "))
    assert {"table.csv", "a.nc", "heat.nc"} <= set(os.listdir())


def test_describe_and_metrics(run):
    assert "x periodic yes" in " ".join(run("describe data/ks.nc").split())
    assert set(xe.catalog()["metric"]) <= set(run("metrics").split())
    assert "math::" in run("metrics nmse")
    assert "evaluate" in run("")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate absent.nc -e 'u_t = 0'", "absent.nc: no such file"),
        ("evaluate data/ks.nc", "no equation"),
        ("evaluate data/ks.nc -e 'u_t = nu*u_xx'", "'nu'"),
        ("evaluate data/ks.nc --equations absent.txt", "absent.txt"),
        ("evaluate -e 'A=u_t = 0' -e 'A=u_t = u'", "Two candidates"),
        ("evaluate -e 'u_t = 0' --metrics nmse", "nmse"),
        (f"evaluate {HEAT} --metrics nsme", "nmse"),
        (f"evaluate {HEAT} --metrics tpr", "truth"),
        (f"evaluate {HEAT} --hint oops", "NAME=VALUE"),
        (f"evaluate {HEAT} --hint varable=dye", "variable"),
        (f"evaluate {HEAT} --by colour", "colour"),
        (f"evaluate {HEAT} --train colour=1:2", "colour"),
        (f"evaluate {HEAT} --dt fast", "--dt"),
        (f"evaluate {HEAT} --dt -1", "positive"),
        (f"evaluate {HEAT} --bc 'robin(1)'", "robin(a, b, value)"),
        (f"evaluate {HEAT} -o absent/t.csv", "does not exist"),
        (f"evaluate {HEAT} -o t.xlsx", ".csv"),
        (f"evaluate {HEAT} -o data/diffusion.csv", "also an input"),
        (f"simulate {HEAT} -o u.txt", ".nc"),
        (f"simulate {HEAT} -o u.nc --times 1:2:1", "first frame"),
        ("simulate data/diffusion.csv -e 'u_t = u_xx' -o u.nc --times 0,1", "--bc"),
        ("simulate -e 'u_t = u_xx' -o u.nc", "--start"),
        ("describe data/truth.txt", "truth.txt"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_bad_input_gives_one_message_and_status_2(run, line, cause):
    message = run(line, status=2)
    assert message.count("xpdeval: error:") == 1
    assert cause in message
    assert os.listdir() == ["data"]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("A=u_t = u_xx", "A"),
        ("run 3 (noisy) = u_t = u_xx", "run 3 (noisy)"),
        ("wave=u_t = v; v_t = u_xx", "wave"),
        ("sym=Eq(Derivative(u(x, t), t), 0)", "sym"),
        ("u_t=u_xx", None),
        ("ut=uxx", None),
        ("u_t = v\nv_t = u_xx", None),
        ("u_t + u*u_x = 0", None),
        ("u_t == u_xx", None),
    ],
)
def test_names_are_told_from_left_hand_sides(text, name):
    assert values.named_equation(text)[0] == name


def test_walls_and_hints():
    assert values.boundary(["x=dirichlet(1),robin(1,2,sin(t)),y=periodic"]) == {
        "x": (xe.Dirichlet(1), xe.Robin(1, 2, "sin(t)")),
        "y": "periodic",
    }
    given = ["t=0:1:0.5", "dims=x,t", "decimal=,", "dx=1e-3", "chunks=t=10", "group=0001"]
    assert list(values.hints(given).values()) == [[0, 0.5, 1], "x,t", ",", 1e-3, {"t": 10}, "0001"]


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
@pytest.mark.parametrize("ending", ["SIGINT", "SIGHUP"])
def test_ctrl_c_or_a_hang_up_leaves_no_partial_file(tmp_path, ending):
    line = f"simulate -e '{TRUTH}' --start 'cos(2*pi*x/22)' --grid x=0:22:1024 --times 0:9000:0.05"
    process = subprocess.Popen(
        [sys.executable, "-m", "xpdeval", *shlex.split(line), "-o", tmp_path / "u.nc"],
        cwd=ROOT,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.Signals[ending], signal.default_int_handler),
    )
    try:
        while process.poll() is None and not list(tmp_path.glob("*/u.nc")):
            time.sleep(0.05)
        process.send_signal(signal.Signals[ending])
        _, errors = process.communicate(timeout=60)
    finally:
        process.kill()
    assert (process.returncode, errors) == (130, "xpdeval: interrupted\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "line",
    [
        "evaluate 'frames/*.csv' -e u_t=u_xx -o frames/1.csv",
        "evaluate frames -e u_t=u_xx -o frames/../frames/1.csv",
        "evaluate frames --equations laws -o laws/a.csv",
        "evaluate links -e u_t=u_xx -o frames/1.csv",
        "evaluate data/diffusion.csv -e u_t=u_xx --prediction 'p=frames/*.csv' -o frames/1.csv",
        "simulate lab.zarr/raw -e u_t=u_xx -o lab.zarr",
    ],
)
def test_nothing_that_is_or_holds_or_lies_in_an_input_is_replaced(run, line):
    for name in ("frames/0.csv", "frames/1.csv", "laws/a.csv", "lab.zarr/raw/zarr.json"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("kept")
    Path("links").mkdir()
    Path("links/1.csv").symlink_to("../frames/1.csv")
    assert "also an input" in run(line, status=2)
    assert {p.read_text() for p in Path().glob("[fl]*/**/*.*")} == {"kept"}


@pytest.mark.skipif(os.name == "nt", reason="limits the size of files")
@pytest.mark.parametrize("name", ["u.nc", "u.zarr", "u.csv"])
def test_a_full_disk_is_a_message(tmp_path, name):
    import resource

    line = "simulate -e u_t=u_xx --start 'sin(x)' --grid x=0:2*pi:64 --times 0:1:0.01"
    line = f"evaluate {HEAT}" if name.endswith("csv") else line
    (tmp_path / "u.csv").write_text("kept")
    done = subprocess.run(
        [sys.executable, "-B", "-m", "xpdeval", *shlex.split(line), "-o", tmp_path / name],
        cwd=ROOT,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert f"error: {tmp_path / name}: " in done.stderr
    assert [p.read_text() for p in tmp_path.iterdir()] == ["kept"]


def test_an_equation_may_start_with_a_minus_sign(scores):
    table = scores("-e '-u*u_x' --truth '-2*u*u_x' --metrics coef_linf")
    assert table["candidate"].item().lstrip("'") == "u_t = -u*u_x"
    assert table["value"].item() == pytest.approx(0.5)


@pytest.mark.parametrize("option", ["--truth", "--dictionary"])
def test_a_mistyped_path_is_not_read_as_an_equation(run, option):
    assert "no such file" in run(f"evaluate {HEAT} {option} data/thruth.txt", status=2)


def test_advice_is_given_in_the_command_lines_own_words(run):
    np.savez("square.npz", u=np.eye(4), x=np.arange(4), t=np.arange(4))
    assert "--hint dims=VALUE" in run("describe square.npz", status=2)
    assert "--param" in run("evaluate -e 'u_t = nu*u_xx'", status=2)
    assert values.scales(["fit"]) == "fit"
    assert "--equations" in run("evaluate -e data/truth.txt", status=2)
    assert "Put -e before" in run("evaluate data/ks.nc u_t=u_xx", status=2)


@pytest.mark.parametrize("columns", ["80", "120"])
def test_what_holds_for_every_member_is_printed_once(run, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    lines = run(f"evaluate {HEAT} --metrics mse,n_terms").splitlines()[2:]
    assert [line.split()[1:3] for line in lines] == [
        ["mse", "strong"],
        ["mse", "weak"],
        ["n_terms", "each"],
    ]
