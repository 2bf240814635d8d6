import numpy as np
import pytest
import xarray as xr
from scipy.special import erfc

import xpdeval as xe
from xpdeval.fields.field import check_field
from xpdeval.fields.probe import Probe
from xpdeval.fields.spikes import without_spikes

T = xr.DataArray(np.arange(0, 1200, 4.0), dims="t")
X = xr.DataArray(np.linspace(5, 25, 5), dims="x")
LAW = "u_t = 0.5*u_xx"


def measured(field, noise=0.05):
    field = (field + 0 * T + 0 * X).transpose("t", "x").assign_coords(t=T, x=X)
    return field + noise * np.random.default_rng(0).standard_normal(field.shape)


def faults_in(data):
    return without_spikes(Probe(check_field(data)))[1]


def heat_wave():
    k = np.sqrt(2 * np.pi / 1000)
    return measured(30 + 5 * np.exp(-k * X) * np.sin(k**2 * T - k * X))


@pytest.mark.parametrize(
    "at",
    [
        np.s_[100, 0],
        np.s_[0, 2],
        np.s_[0, 4],
        np.s_[-1, 4],
        np.s_[50:52, 1],
        np.s_[200:220, 2],
        np.s_[200:220, 0],
        np.s_[250:, 3],
    ],
)
@pytest.mark.parametrize("size", [30, -30])
def test_faults_are_left_out_and_counted(at, size):
    sound = heat_wave()
    faulty = sound.copy()
    faulty[at] += size
    rows = [xe.evaluate(LAW, u, metrics="rmse").iloc[0] for u in (sound, faulty)]
    assert f"spikes={sound[at].size}" in rows[1].caveats.split() and "spikes" not in rows[0].caveats
    assert rows[1].value == pytest.approx(rows[0].value, rel=0.15)


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize(
    "field",
    [
        1.0 * (X < 0.03 * T),
        1.0 * (abs(X - 0.03 * T) < 1),
        1.0 * (X < 12 + 0.004 * T),
        erfc((X - 5) / np.sqrt(2 * (T - 400).clip(1e-9))) * (T > 400),
        erfc((X - 5) / np.sqrt(2 * T.clip(1e-9))) * (T > 0),
        np.exp(-((X - 0.03 * T) ** 2) / 0.02),
        1.0 * (T > 600),
    ],
    ids=["shock", "pulse", "slow shock", "heater", "heater at once", "soliton", "switch"],
)
def test_fronts_are_no_faults(field, noise):
    assert faults_in(measured(field, noise)) == {}


def test_they_can_be_kept_and_do_not_depend_on_chunks():
    faulty = heat_wave()
    faulty[100, 2] += 30
    assert faults_in(faulty.chunk(t=7)) == {"u": 1}
    assert faults_in(faulty.assign_attrs(spikes=0)) == {}


@pytest.mark.parametrize("offset", [0.02, 0.05, 0.1, 0.3])
def test_a_refit_is_right_within_its_error_or_not_ok_under_sensor_offsets(offset):
    data = heat_wave() + offset * np.array([0, 1, -1, 1, 0])
    row = xe.evaluate(LAW, data, metrics="coef_refit").iloc[0]
    assert row.status == "unresolved" or abs(row.value - 0.5) < 2 * row.uncertainty
