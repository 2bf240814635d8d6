"""Fits to frames that are no trajectory."""

import pickle

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.evaluation.fitting import pattern_runs
from xpdeval.evaluation.fitting.pattern_runs import PatternTrial
from xpdeval.evaluation.fitting.pattern_search import THRESHOLD, rises, search
from xpdeval.metrics.patterns.ensemble import Sampling

LINEAR = "u_t = -0.85*u - 2*∇²u - ∇⁴u"
MODEL = f"{LINEAR} + g*u^2 - c*u^3"
PIXEL, WAVELENGTH, TIME = 2e-8, 2e-7, 25.0


@pytest.fixture(scope="module", autouse=True)
def small_boxes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pattern_runs, "_SAMPLING", Sampling(2, 0.01, 6))
        yield


@pytest.fixture(scope="module")
def holes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("holes")
    sizes = {"size": (128, 96), "pixel_size": PIXEL, "wavelength": WAVELENGTH}
    xe.synthetic_sem(folder, "holes", pulses=(3, 5), time_per_pulse=TIME, **sizes)
    return xe.open_field(folder).load()


@pytest.fixture(scope="module")
def fit(holes):
    return xe.fit(MODEL, holes, scales="fit", fixed={"c": 1})


def test_holes_give_a_negative_coefficient_and_their_length(fit):
    g, length, time, contrast = fit.constants.itertuples()
    assert g.low < -1 < g.high < 0
    assert g.low < g.value < g.high
    assert (length.constant, length.status) == ("scale of x", "ok")
    assert length.low < WAVELENGTH / (2 * np.pi) < length.high < 1.2 * length.low
    assert time.low < 1 / TIME < time.high
    assert contrast.status == "unresolved"
    assert "scale of x" in str(pickle.loads(pickle.dumps(fit)))


def test_the_tables_and_plots(fit):
    profile = fit.profile("g")
    assert profile.value[profile.delta_chi2.idxmin()] == fit.constants.value[0]
    assert len(fit.correlations) == 6
    assert set(fit.residuals.statistic) == {"spectrum", "euler", "boundary"}
    assert fit.equations[MODEL] == xe.Equation(MODEL, params=fit.values(MODEL)).bind(None, "xy")
    for plot in (xe.plot.fit, xe.plot.fit_residuals, xe.plot.profiles):
        assert len(plot(fit).axes) == 3
    with pytest.raises(ValueError, match="no curve to predict"):
        fit.predict()


def test_evaluate_gets_the_scales(fit, holes):
    table = holes.pdeval.evaluate(fit, metrics=["wavelength_error"], by=())
    assert table.value.item() < 0.05


def test_a_constant_that_trades_with_the_contrast_keeps_the_sign(holes):
    found = xe.fit(MODEL, -holes, scales="fit", bounds={"g": (-1, 1), "c": (0, None)})
    g, c = found.constants.iloc[:2].itertuples()
    assert g.value > 0
    assert c.status == "unresolved"
    assert "only a combination with g and scale of u" in c.note


def test_models_are_compared_and_one_with_no_pattern_is_said_to_have_none(holes):
    models = {"bumps": f"{LINEAR} + g*u^2 - u^3", "holes": f"{LINEAR} - g*u^2 - u^3"}
    models["linear"] = f"{LINEAR} - 0.01*g*u"
    found = xe.fit(models, holes, scales={"x": "fit", "t": 1 / TIME}, fixed={"g": 1})
    assert list(found.comparison.candidate) == ["holes", "bumps", "linear"]
    assert not found.comparison.tied.any()
    notes = found.constants.groupby("candidate").note.first()
    assert "no nearer the frames than noise" in notes["bumps"]
    assert "no pattern" in notes["linear"]
    with pytest.raises(ValueError, match=r"could not be fitted.*no pattern"):
        xe.fit("u_t = D*∇²u", holes, scales="fit")


@pytest.mark.parametrize("option", [{"each": {"g": "run"}}, {"start": 0.0}, {"loss": "huber"}])
def test_options_that_need_a_trajectory_are_refused(holes, option):
    with pytest.raises(xe.FieldError, match=f"cannot take {next(iter(option))}="):
        xe.fit(MODEL, holes, scales="fit", **option)


def test_a_known_start_overrules_frames_that_look_incoherent():
    x, t = np.linspace(0, 2 * np.pi, 32, endpoint=False), np.linspace(0, 2, 5)
    u = xr.DataArray(np.exp(-0.3 * t)[:, None] * np.sin(x), {"t": t, "x": x}, attrs={"coherent": 0})
    found = xe.fit("u_t = D*u_xx", u, start="sin(x)")
    assert found.constants.value.item() == pytest.approx(0.3, rel=1e-3)


def test_the_search_crosses_zero_and_follows_a_valley_beyond_its_ladder():
    def run(at):
        a, b = at
        return PatternTrial(np.array([1 + (a + 6) ** 2 + 4 * (b + a / 3) ** 2]))

    trials, finished = search(run, (1.0, 1.0), np.array([[-np.inf] * 2, [np.inf] * 2]), [False] * 2)
    inside = np.array([at for at, rise in rises(trials).items() if rise <= THRESHOLD])
    assert finished
    assert [inside[:, 0].min(), inside[:, 0].max()] == pytest.approx([-7.96, -4.04], abs=1)
