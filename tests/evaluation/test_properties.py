"""Properties of synthetic data whose law is known, and what they then expect of an equation."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.evaluation.properties import properties

X, T = np.linspace(0, 2 * np.pi, 128, endpoint=False), np.linspace(0, 1, 41)
START = xr.DataArray(1 + 0.5 * np.sin(X) + 0.3 * np.cos(2 * X + 1), coords={"x": X})
INTEGRALS = ["conserves_mass", "conserves_l2", "dissipates_l2", "positivity"]
NAN = np.nan


def found(data, **options):
    return properties(data, **options).set_index("property")


def noisy(data, level, seed=0):
    return data + level * float(data.std()) * np.random.default_rng(seed).normal(size=data.shape)


@pytest.fixture(scope="module")
def heat():
    return xe.simulate("u_t = u_xx", START, T)


@pytest.mark.parametrize(
    ("equation", "values", "expected"),
    [
        ("u_t = u_xx", [1, 0, 1, 1], [1, 0, NAN, NAN]),
        ("u_t = -u*u_x - 0.05*u_xxx", [1, 1, 1, 1], [1, 1, NAN, NAN]),
        ("u_t = 0.1*u_xx + u*(2 - u)", [0, 0, 0, 1], [0, 0, 0, NAN]),
        ("u_t = u_xx - 2", [0, 0, 0, 0], [0, 0, 0, 0]),
        # A travelling wave keeps its integrals under many laws that do not.
        ("u_t = -u_x", [1, 1, 1, 1], [NAN] * 4),
    ],
)
def test_integrals(equation, values, expected):
    data = xe.simulate(equation, START, T)
    table = found(data).loc[INTEGRALS]
    np.testing.assert_array_equal(table.value, values)
    np.testing.assert_array_equal(table.expected, expected)
    np.testing.assert_array_equal(xe.evaluate(equation, data, metrics=INTEGRALS).expected, expected)


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_not_taken_for_a_source(heat, seed):
    assert found(noisy(heat, 0.05, seed)).value[INTEGRALS].tolist() == [1, 0, 1, 1]
    growing = heat * np.exp(0.02 * heat.t)
    assert found(noisy(growing, 0.05, seed)).value["conserves_mass"] == 0


def test_a_flickering_gain_demands_nothing(heat):
    gain = xr.DataArray(np.random.default_rng(0).normal(1, 0.02, T.size), coords={"t": T})
    assert np.isnan(found(heat * gain).expected["conserves_mass"])


def test_zero_mean_and_walls_demand_nothing_of_mass(heat):
    table = found(heat - 1)
    assert table.value["conserves_mass"] == 1
    assert np.isnan(table.expected["conserves_mass"])
    x = np.linspace(0, np.pi, 50)
    leaking = xr.DataArray(np.exp(-T)[:, None] * np.sin(x), coords={"t": T, "x": x})
    assert found(leaking).value["conserves_mass"] == 0
    assert found(leaking).expected.isna().all()


def test_the_truth_outranks_the_data_and_a_clash_is_explained(heat):
    wrong = "u_t = u_xx + 0.001*u"
    row = xe.evaluate(wrong, heat, metrics="conserves_mass").iloc[0]
    assert (row.value, row.expected) == (0, 1)
    assert "in the data the mass is constant" in row.note
    assert xe.evaluate(wrong, heat, truth=wrong, metrics="conserves_mass").expected.item() == 0


def test_chunks_dim_order_and_a_repeated_endpoint_change_nothing(heat):
    both = xr.concat([heat, 2 * heat], "member")
    closed = xr.concat([both, both.isel(x=[0]).assign_coords(x=[2 * np.pi])], "x")
    columns = ["variable", "property", "value", "expected", "status"]
    for other in (both.chunk(member=1, t=7), both.transpose("x", "t", "member"), closed):
        pd.testing.assert_frame_equal(properties(other)[columns], properties(both)[columns])


def test_frames_with_gaps_are_left_out(heat):
    holed = heat.where((heat.t != T[5]) | (heat.x > 1))
    assert found(holed).value[INTEGRALS].tolist() == [1, 0, 1, 1]
    assert found(heat.where(heat.x > 1)).status["conserves_mass"] == "undefined"


def test_a_system_has_a_row_for_its_total():
    start = xr.Dataset({"u": START, "v": START**2})
    table = properties(xe.simulate("u_t = u_xx - u; v_t = u", start, T))
    mass = table[table.property == "conserves_mass"]
    assert dict(zip(mass.variable, mass.value, strict=True)) == {"u": 0, "v": 0, "all": 1}


def test_a_complex_field_and_a_constant_one():
    waves = xe.simulate("u_t = 1j*u_xx + 1j*abs(u)^2*u", START + 0j, T)
    assert found(waves).value["conserves_l2"] == 1
    assert found(waves).status["positivity"] == "undefined"
    flat = found(xr.ones_like(waves.real))
    assert set(flat.status.drop("positivity")) == {"undefined"}


def ring(seed, stretch=1.0):
    """Four unrelated images of a Gaussian field whose spectrum is a ring."""
    k, x = np.fft.fftfreq(128, 1 / 128), np.arange(128.0)
    white = np.fft.fft2(np.random.default_rng(seed).normal(size=(4, 128, 128)))
    values = np.fft.ifft2(white * np.exp(-((np.hypot(k[:, None], stretch * k) - 12) ** 2) / 8)).real
    return xr.DataArray(values / values.std(), coords={"t": np.arange(4), "x": x, "y": x})


PATTERNS = ["space_translation", "rotation", "reflection", "odd_reflection", "sign_flip"]


@pytest.mark.parametrize("seed", range(4))
def test_a_gaussian_ring_has_every_statistical_symmetry(seed):
    table = found(noisy(ring(seed), 0.1))
    assert table.value[PATTERNS].tolist() == [1] * 5
    assert table.status["conserves_mass"] == "undefined"


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        (lambda f: ring(0, 1.5), ["rotation"]),
        (lambda f: f * (1 + 0.6 * np.sin(2 * np.pi * f.x / 128)), ["space_translation"]),
        (lambda f: f + 0.3 * (f**2 - 1), ["odd_reflection", "sign_flip"]),
        (lambda f: f + 0.2 * f * (f.roll(x=1) - f.roll(x=-1)), ["reflection", "sign_flip"]),
    ],
)
def test_each_statistical_symmetry_can_fail_alone(change, broken):
    values = found(change(ring(0))).value
    assert (values[broken] == 0).all()
    assert (values[list(set(PATTERNS) - {*broken, "rotation"})] != 0).all()


def test_the_public_data(shared):
    burgers = found(xe.open_field(shared / "data" / "burgers.mat"))
    assert burgers.value[INTEGRALS].tolist() == [1, 0, 1, 1]
    chaos = found(xe.open_field(shared / "data" / "kuramoto_sivishinky.mat"))
    assert chaos.value[[*INTEGRALS, "odd_reflection"]].tolist() == [1, 0, 0, 0, 1]
