import base64
import html
import io
import re
import shutil
from xml.dom import minidom

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval import examples
from xpdeval.evaluation.scenarios import references
from xpdeval.evaluation.setting import set_up
from xpdeval.reporting.page import contents, rendering
from xpdeval.reporting.plot import fields, scenario_runs
from xpdeval.study.stream import run_state

TRUTH = "u_t = 0.5*u_xx"
BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), ""
)


def text_of(path):
    return html.unescape(re.sub("<[^>]*>", "", path.read_text("utf-8")))


def table_of(path):
    content = re.search(r'data:text/csv;base64,([^"]*)', path.read_text("utf-8"))[1]
    return pd.read_csv(io.StringIO(base64.b64decode(content).decode().replace("\0", "")))


def figures_of(path):
    return re.findall(r"Figure \d+\. (.*?)\. ", text_of(path))


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(rendering, "figures", lambda *_: [])


@pytest.fixture(scope="module")
def full(heat, awkward_names, tmp_path_factory):
    long = "u_t = 0.4*u_xx" + "".join(f" + 1.2345e-6*u^{power}" for power in range(1, 12))
    laws = [TRUTH, long, "u_t = u^2", "u_t = -u_xx", 1.1 * heat]
    candidates = dict(zip(awkward_names, laws, strict=True)) | {"W" * 150: "u_t = 0"}
    path = tmp_path_factory.mktemp("report") / "a page.html"
    options = {"truth": TRUTH, "title": "<i>Heat</i>", "generalize": "auto", "figures": "all"}
    assert heat.pdeval.report(candidates, path, **options) == path
    assert not plt.get_fignums()
    return path


def test_the_verdict_comes_first_and_every_question_has_figures(full):
    page = full.read_text("utf-8")
    sections = re.findall(r'<section id="(\w+)"[^>]*>(.*?)</section>', page, re.DOTALL)
    order = ["verdict", "assumed", "Q1", "Q2", "Q3", "Q4", "Q5", "skipped", "reproduce", "advice"]
    assert [name for name, _ in sections] == order
    assert all("<figure>" in body for _, body in sections[2:7])
    assert len(figures_of(full)) == 12 and "The figure “" not in page
    assert not re.search(r"</strong>\s*(Past a dotted|</figcaption>)", page)
    assert "A modest trial was made" in page and "needs an equation" in sections[7][1]
    for picture in re.findall(r'data:image/svg\+xml;base64,([^"]*)', page):
        assert not minidom.parseString(base64.b64decode(picture)).getElementsByTagName("script")


@pytest.mark.skipif(not BROWSER, reason="no browser is installed")
def test_in_a_browser_it_fits_the_screen_and_asks_for_nothing(full, awkward_names):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=BROWSER, args=["--no-sandbox"])
        for width in (1280, 360):
            # With its policy in force, a page's requests would be blocked before they were seen.
            page = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True)
            requests = []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto(full.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            assert [url for url in requests if not url.startswith("data:")] == [full.as_uri()]
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.title() == "<i>Heat</i>" and not page.locator("script").count()
            assert page.locator(".name").first.inner_text() == awkward_names[0]
            assert page.locator(".headline").bounding_box()["y"] < 200
        browser.close()


def test_its_script_gives_its_table(heat, tmp_path, no_figures):
    path = xe.report(
        ["u_t = 0.4912345678912*u_xx + 0.001*u", "u_t = u_xx"],
        heat,
        tmp_path / "r.html",
        truth=TRUTH,
        metrics=["nmse", xe.metric("fmse", band="low")],
        train={"t": slice(0, 0.5)},
        solver=xe.Solver(scheme="etd1", dt=0.05),
        expect={"conserves_mass": True},
        generalize="auto",
        seed=3,
    )
    code = html.unescape(
        re.search("<pre><code>(.*)</code></pre>", path.read_text("utf-8"), re.DOTALL)[1]
    )
    scope = {"heat": heat}
    exec(code.replace("data = ...", "data = heat"), scope)
    attached = table_of(path)
    assert scope["table"].label.tolist() == attached.label.tolist()
    np.testing.assert_allclose(scope["table"].value, attached.value, rtol=1e-9)
    assert scope["answers"].headline == path.verdict.headline and len(path.table) == len(attached)
    assert path.verdict.headline.startswith("Eq. 1") and path.verdict.headline in text_of(path)
    assert "conserves_mass is 0, not 1" in text_of(path)


def test_the_first_screen_names_the_missing_term(tmp_path, no_figures):
    x = np.arange(64) * np.pi / 32
    start = xr.DataArray(np.sin(x) + 0.5 * np.cos(2 * x), coords={"x": x})
    data = xe.simulate("u_t = -u*u_x + 0.2*u_xx", start, np.linspace(0, 2, 41), bc="periodic")
    path = xe.report({"heat": "u_t = 0.2*u_xx"}, data, tmp_path / "r.html")
    assert "u*u_x" in text_of(path).partition("What we assumed")[0]


def test_equations_appear_as_written_and_stay_text(heat, tmp_path, no_figures):
    laws = {"A": "T_t = (T_x / 2)_x  # <b>", "B": xe.Equation("u_t = 2*(u_xx + u)")}
    laws["C"] = xe.Equation("u_t = nu*u_xx", params={"nu": 3})
    page = xe.report(laws, heat, tmp_path / "r.html", metrics="n_terms").read_text("utf-8")
    written = set(re.findall(r'class="written">(.*?)<', page))
    assert written == {"T_t = (T_x / 2)_x  # &lt;b&gt;", "u_t = 2*(u_xx + u)", "u_t = 3*u_xx"}


def test_assumptions_are_stated_and_the_error_is_given_in_units(heat, tmp_path, no_figures):
    data = heat + 0.02 * np.random.default_rng(0).standard_normal(heat.shape)
    data[10, 7] = 50
    options = {"noise": 0.02, "start": "sin(x)", "metrics": "nmse"}
    text = " ".join(text_of(xe.report(TRUTH, data, tmp_path / "r.html", **options)).split())
    assert re.search(r"About 0.02 K in T .* As given in noise=.* As given in start=", text)
    assert "overrule it with bc=" in text and "1 values left out as spikes" in text
    assert float(re.search(r"off by (\S+) K", text)[1]) == pytest.approx(0.02, rel=0.1)


def test_generalize_is_chosen_left_out_or_found_too_long(heat, tmp_path, no_figures, monkeypatch):
    def made(**options):
        return xe.report("u_t = u_xx", heat, tmp_path / "r.html", metrics="nmse", **options)

    assert "scenario" not in table_of(made())
    assert set(table_of(made(generalize={"ics": ["cos(x)"]})).case.dropna()) == {"cos(x)"}
    monkeypatch.setattr(contents, "_MOST_WORK", 1)
    assert "it would take long here" in text_of(made(generalize="auto"))


def test_the_trial_is_solved_once_for_its_scores_and_its_pictures(heat, tmp_path, monkeypatch):
    solved, solve = [], references.solved
    monkeypatch.setattr(references, "solved", lambda *a: solved.append(a) or solve(*a))
    path = xe.report(
        "u_t = u_xx", heat, tmp_path / "r.html", truth=TRUTH, metrics="nmse", generalize="auto"
    )
    assert len(solved) == 3 and {"Other starts", "A longer horizon"} <= set(figures_of(path))


def test_a_shock_is_not_refined_unasked(tmp_path, no_figures):
    x = np.arange(64) * np.pi / 32
    law, start = "u_t = -u*u_x + 0.2*u_xx", xr.DataArray(np.sin(x), coords={"x": x})
    data = xe.simulate(law, start, np.linspace(0, 2, 21), bc="periodic")
    laws = {"viscous": law, "inviscid": "u_t = -u*u_x"}
    path = xe.report(laws, data, tmp_path / "r.html", generalize="auto")
    assert set(table_of(path).query("metric == 'conv_x'").candidate) == {"viscous"}
    assert "Convergence of inviscid" in text_of(path)


def test_the_trial_is_made_for_the_running_example_but_not_for_solitons(shared):
    example = set_up(examples.CANDIDATES, examples.running_example(), truth=examples.TRUTH)
    assert not contents.why_no_trial(example)
    solitons = set_up("u_t = -6*u*u_x - u_xxx", xe.open_field(shared / "corpus" / "kdv.mat"))
    assert "take long" in contents.why_no_trial(solitons)


def test_a_bug_of_ours_is_raised_and_not_listed_as_an_omission(heat, tmp_path, monkeypatch):
    for owner, name in ((fields, "solutions"), (scenario_runs, "scored_cases")):
        with monkeypatch.context() as patch, pytest.raises(ValueError, match="broadcast"):
            patch.setattr(owner, name, lambda *_, **__: np.ones(2) + np.ones(3))
            xe.report(TRUTH, heat[::4], tmp_path / "r.html", metrics="nmse", generalize="auto")
    assert not list(tmp_path.iterdir())


def test_the_pictures_show_the_scored_runs_without_solving_again(heat, tmp_path, monkeypatch):
    runs, solve = [], run_state.solve
    monkeypatch.setattr(run_state, "solve", lambda *a, **k: runs.append(a) or solve(*a, **k))
    xe.evaluate("u_t = 0.3*u_xx", heat, metrics="nmse")
    scored = len(runs)
    path = xe.report("u_t = 0.3*u_xx", heat, tmp_path / "r.html", metrics="nmse", generalize=False)
    assert "Solutions" in figures_of(path) and len(runs) == 2 * scored > 0


def test_a_refused_figure_is_named_and_the_others_stay(heat, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise xe.FieldError("too few frames")

    monkeypatch.setattr(fields, "errors", refuse)
    path = xe.report(
        TRUTH, heat[::4].chunk(t=2), tmp_path / "r.html", metrics="nmse", figures="all"
    )
    assert "The figure “Errors”: too few frames" in text_of(path)
    assert text_of(path).count("The figure “") == 1 and "Solutions" in figures_of(path)


def test_a_truth_that_does_not_fit_is_flagged_on_top(heat, tmp_path, no_figures):
    with pytest.warns(UserWarning, match="does not fit"):
        path = xe.report(TRUTH, heat, tmp_path / "r.html", truth="u_t = u", generalize=False)
    assert text_of(path).index("does not fit the data") < text_of(path).index("Rank")


def test_with_no_data_the_equations_are_still_compared(tmp_path):
    path = xe.report({"A": "u_t = u_xx + u"}, None, tmp_path / "r.html", truth=TRUTH)
    assert figures_of(path) == ["Coefficients"] and "needs data: pass data=" in text_of(path)


def test_separate_spots_are_judged_by_their_patterns(tmp_path):
    pytest.importorskip("tifffile")
    made = xe.synthetic_sem(tmp_path, pulses=(20, 30), size=(96, 96))
    frames = xe.open_field(tmp_path).pdeval.level()
    path = xe.report({"true": made.equation}, frames, tmp_path / "r.html", scales=made.scales)
    scored = set(table_of(path).query("status == 'ok'").metric)
    assert {"histogram_distance", "wavelength_error", "order_parameter_error"} <= scored
    assert figures_of(path) == ["Measured patterns", "Patterns", "Power spectra", "Coefficients"]
    assert "<td>bumps</td><td>3" in path.read_text("utf-8").replace("\n", "")


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("absent/r.html", {}, FileNotFoundError),
        (".", {}, IsADirectoryError),
        ("data.nc", {}, ValueError),
        ("r.html", {"generalize": "yes"}, ValueError),
        ("r.html", {"figures": "some"}, ValueError),
        ("r.html", {"thruth": TRUTH}, TypeError),
        ("r.html", {"expect": {"conserves_mas": True}}, ValueError),
        ("r.html", {"truth": "u_t = nu*u_xx"}, xe.EquationError),
    ],
)
def test_mistakes_are_refused_before_anything_is_solved(
    heat, tmp_path, monkeypatch, name, options, error
):
    monkeypatch.setattr("xpdeval.study.study.run_pass", lambda *_: pytest.fail("solved"))
    with pytest.raises(error):
        xe.report(TRUTH, heat, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_report_leaves_the_old_page(heat, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(fields, "solutions", interrupt)
    (path := tmp_path / "r.html").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        xe.report(TRUTH, heat, path, metrics="nmse", generalize=False)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
