"""`fit` on synthetic data from closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import erfc

import xpdeval as xe

X, T = np.arange(24) * np.pi / 12, np.linspace(0, 2, 11)[:, None]
DRIFT = "u_t = D*u_xx - c*u_x"


def field(values, t=T, x=X):
    return xr.DataArray(values, {"t": np.ravel(t), "x": x})


def waves(diffusivity=0.2, decay=0.0, t=T, x=X):
    first = np.exp(-diffusivity * t) * np.sin(x - t)
    second = 0.5 * np.exp(-4 * diffusivity * t) * np.cos(2 * (x - t))
    return field(np.exp(-decay * t) * (2 + first + second), t, x)


def noisy(u, level=0.03, seed=0):
    return u + level * np.random.default_rng(seed).standard_normal(u.shape)


def values(fit):
    return dict(zip(fit.constants.constant, fit.constants.value, strict=True))


@pytest.fixture(scope="module")
def decaying():
    u = noisy(waves(decay=0.1))
    u.attrs["units"], u.t.attrs["units"], u.x.attrs["units"] = "K", "s", "mm"
    return u.rename("heat").pdeval.fit({"plain": DRIFT, "loss": DRIFT + " - k*u"}, bc="periodic")


def test_intervals_hold_the_truth_and_the_true_model_wins(decaying):
    own = decaying.constants.query("candidate == 'loss'")
    assert list(own) == [
        "candidate",
        "constant",
        "value",
        "uncertainty",
        "low",
        "high",
        "units",
        "status",
        "note",
    ]
    assert ((own.low < [0.2, 1, 0.1]) & (own.high > [0.2, 1, 0.1])).all()
    assert own.units.tolist() == ["mm^2/s", "mm/s", "1/s"]
    assert set(own.status) == {"ok"}
    assert decaying.comparison.candidate.tolist() == ["loss", "plain"]
    assert not decaying.comparison.tied.any()


def test_a_needless_constant_is_a_tie():
    fit = xe.fit([DRIFT, DRIFT + " - k*u"], noisy(waves()), bc="periodic")
    assert fit.comparison.tied.all()
    assert fit.constants.status.tolist() == ["ok"] * 4 + ["unresolved"]


def test_the_uncertainty_under_known_white_noise_is_that_of_linear_regression():
    u = noisy(field(np.sin(X) + 0.5 * T), 0.01)
    fit = xe.fit("u_t = a", u, bc="periodic", start="sin(x)", noise=0.02)
    squares = len(X) * np.sum(T**2)
    assert fit.constants.value.item() == pytest.approx(
        np.sum((u.values - np.sin(X)) * T) / squares, 1e-4
    )
    assert fit.constants.uncertainty.item() == pytest.approx(0.02 / np.sqrt(squares), rel=0.15)


def test_the_error_of_a_noisy_start_is_counted():
    """The slope of a line through a noisy first point has the variance σ²(Σt² + (Σt)²)/(Σt²)²."""
    fit = xe.fit("u_t = a", noisy(field(np.sin(X) + 0.5 * T), 0.02), bc="periodic", noise=0.02)
    exact = 0.02 * np.sqrt((np.sum(T**2) + T.sum() ** 2) / len(X)) / np.sum(T**2)
    # Where nothing damps the start's error, some of it shows in the residuals too.
    assert exact <= fit.constants.uncertainty.item() <= 1.5 * exact


def test_the_error_of_an_estimated_starting_rate_is_counted():
    u = noisy(field(np.sin(X) * np.cos(2 * T)), 0.01)
    row = xe.fit("u_tt = a*u_xx", u, bc="periodic").constants.iloc[0]
    assert 3 < row.low < 4 < row.high < 5


def test_a_pickled_fit_predicts_and_profiles(decaying):
    fit = pickle.loads(pickle.dumps(decaying))
    band = fit.predict(t=[3.0, 0.5]).sel(candidate="loss")
    exact = waves(decay=0.1, t=np.array([[3.0], [0.5]])).values
    assert ((band.heat_low < exact) & (exact < band.heat_high)).mean() > 0.8
    assert (band.heat_high - band.heat_low).max() < 0.15
    profile, row = fit.profile("k"), fit.constants.iloc[-1]
    parabola = ((profile.value - row.value) / row.uncertainty) ** 2
    np.testing.assert_allclose(profile.delta_chi2, parabola, rtol=0.1, atol=0.1)
    assert len(fit.correlations) == 1 + 3
    assert (fit.residuals.fitted == (fit.residuals.t > 0)).all()
    assert fit.equations["plain"].coefficients.term.tolist() == ["u_x", "u_xx"]


def test_a_law_with_no_names_has_its_numbers_refitted():
    found = values(xe.fit("u_t = 0.1*u_xx - 0.8*u_x", waves()))
    assert found == pytest.approx({"u_xx": 0.2, "u_x": -1}, rel=1e-4)


def test_a_product_is_unresolved_and_the_rest_is_not():
    fit = xe.fit("u_t = a*b*u_xx - c*u_x", noisy(waves()), bc="periodic")
    assert fit.constants.status.tolist() == ["unresolved", "unresolved", "ok"]
    assert values(fit)["a"] * values(fit)["b"] == pytest.approx(0.2, rel=0.1)
    assert fit.correlations.correlation[0] == pytest.approx(-1)


def test_a_constant_on_its_bound_is_unresolved():
    row = xe.fit(DRIFT, noisy(waves()), bounds={"D": (0, 0.1)}, bc="periodic").constants.iloc[0]
    assert (row.value, row.high, row.status) == (pytest.approx(0.1, 1e-3), 0.1, "unresolved")


def test_each_gives_every_run_its_own_constant():
    u = xr.concat([waves(0.1), waves(0.3)], "well").assign_coords(well=["a", "b"])
    table = xe.fit(DRIFT, u, each={"D": "well"}).constants
    np.testing.assert_allclose(table.value, [0.1, 0.3, 1], rtol=1e-4)
    assert table.well.tolist() == ["a", "b", None]


def test_constants_in_an_exponent_and_in_a_function():
    start = 2 + np.sin(X)
    fit = xe.fit("u_t = -k*u^n", field((start**-0.5 + 0.35 * T) ** -2))
    assert values(fit) == pytest.approx({"k": 0.7, "n": 1.5}, rel=1e-3)
    fit = xe.fit("u_t = a*cos(w*t)", field(start + 0.4 / 3 * np.sin(3 * T)))
    assert np.abs(fit.constants.value).tolist() == pytest.approx([0.4, 3], rel=1e-3)


def test_constants_in_a_wall_and_in_the_start():
    x, t = np.linspace(0, 6, 25), np.linspace(0.5, 2, 7)[:, None]
    u = field(3 * erfc(x / np.sqrt(4 * 0.4 * t)), t, x)
    fit = xe.fit("u_t = D*u_xx", u, bc=(xe.Dirichlet("hot"), "neumann"))
    assert values(fit) == pytest.approx({"D": 0.4, "hot": 3}, rel=2e-3)
    fit = xe.fit(DRIFT, waves(), start="2 + a*sin(x) + b*cos(2*x)")
    assert values(fit) == pytest.approx({"D": 0.2, "c": 1, "a": 1, "b": 0.5}, rel=1e-3)


def test_an_instrument_that_records_the_sum_of_two_fields():
    u = np.exp(-0.7 * T) * (2 + np.exp(-0.2 * T) * np.sin(X))
    v = (1 - np.exp(-0.7 * T)) * 2 + 0.7 / 0.9 * (1 - np.exp(-0.9 * T)) * np.sin(X)
    fit = xe.fit(
        "u_t = D*u_xx - k*u; v_t = k*u",
        field(3 * (u + v) + 1).rename("signal"),
        observe={"signal": "a*(u + v) + b"},
        start={"u": "2 + sin(x)", "v": 0},
    )
    assert values(fit) == pytest.approx({"D": 0.2, "k": 0.7, "a": 3, "b": 1}, rel=2e-3)


def test_a_robust_loss_ignores_outliers():
    u = noisy(waves(), 0.01)
    u.values[6:9, 3:7] += 1.0
    fit = xe.fit(DRIFT, u, loss="cauchy", bc="periodic")
    assert values(fit) == pytest.approx({"D": 0.2, "c": 1}, rel=0.03)


def test_train_is_fitted_and_the_rest_held_out():
    u = waves()
    u.values[6:] += 0.1
    fit = xe.fit(DRIFT, u, train={"t": slice(0, 1)}, noise=0.01, start="2 + sin(x) + cos(2*x)/2")
    assert values(fit) == pytest.approx({"D": 0.2, "c": 1}, rel=1e-3)
    assert fit.comparison.holdout_error.item() == pytest.approx(100, rel=0.01)


def test_complex_data():
    u = field(np.exp(1j * (X - 0.5 * T)) + 0.3 * np.exp(1j * (2 * X - 2 * T)))
    assert values(xe.fit("u_t = i*a*u_xx", u)) == pytest.approx({"a": 0.5}, rel=1e-3)


def test_a_guess_that_blows_up_is_a_bad_point():
    u = field(1 / (1 / (2 + np.sin(X)) - 0.1 * T))
    assert values(xe.fit("u_t = a*u^2", u, guess={"a": 5})) == pytest.approx({"a": 0.1}, rel=1e-3)


def test_chaotic_data_is_fitted_by_restarts():
    x = np.arange(64) * 22 / 64
    start = xr.DataArray(np.cos(2 * np.pi * x / 11) + np.sin(2 * np.pi * x / 22 + 1), {"x": x})
    u = xe.simulate("u_t = -u*u_x - u_xx - u_xxxx", start, t=np.arange(0, 150.0), bc="periodic")
    fit = xe.fit("u_t = -u*u_x - a*u_xx - b*u_xxxx", noisy(u, 0.05), bc="periodic")
    assert values(fit) == pytest.approx({"a": 1, "b": 1}, rel=0.02)
    assert fit.constants.note.str.contains("restart").all()


def test_the_scratch_assay_gives_the_reference_values(shared):
    table = pd.read_csv(shared / "data" / "scratch_assay.csv").query("cells_per_well == 20000")
    u = table.set_index(["time_h", "position_um"]).density.rename_axis(["t", "x"]).to_xarray()
    fit = xe.fit("u_t = D*u_xx + r*u*(1 - u/K)", u, bc="neumann", fixed={"K": 0.0017})
    assert values(fit) == pytest.approx({"D": 1039, "r": 0.0641}, rel=0.02)
    # That is the standard error under white noise.
    assert fit.constants.uncertainty[0] > 77


@pytest.mark.parametrize("name", ["I", "E", "gamma", "v_x"])
def test_an_ambiguous_name_must_be_declared(name):
    law = f"u_t = 0.2*u_xx - {name}*u_x"
    with pytest.raises(xe.EquationError, match=rf"constants=\['{name}'\]"):
        xe.fit(law, waves())
    assert values(xe.fit(law, waves(), constants=[name])) == pytest.approx({name: 1}, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guess": {"D": 2}, "bounds": {"D": (0, 1)}}, "exclude its guess"),
        ({"bounds": {"D": (1, 0)}}, "not below"),
        ({"fixed": {"K": 1}}, "'K', which no model has"),
        ({"guess": {"D": np.nan}}, "finite number"),
        ({"each": {"D": "well"}}, "Choose from: x"),
        ({"each": {"D": "x"}}, "sensor to sensor"),
        ({"loss": "l2"}, "There is no loss"),
        ({"observe": {"u": "u^2"}}, "its start must be given"),
        ({"train": {"t": [0.2], "x": [0.0]}}, "2 constants to fit, and the data only 1 value"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        xe.fit(DRIFT, waves(), **options)
