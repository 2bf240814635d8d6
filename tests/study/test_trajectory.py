import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval import examples
from xpdeval.evaluation.setting import set_up
from xpdeval.study.stream import plan
from xpdeval.study.trajectory import sampled_frames

T = xr.DataArray(np.linspace(0, 1, 21), dims="t")
X = xr.DataArray(np.arange(32) * np.pi / 16, dims="x")
DATA = (xr.DataArray([1.0, 2.0], dims="run") * np.exp(-T) * np.sin(X)).assign_coords(t=T, x=X)


@pytest.mark.parametrize("data", [DATA, DATA.chunk(t=3)], ids=["kept", "made again"])
def test_sampled_frames_are_those_of_the_member_and_its_runs(data, monkeypatch):
    monkeypatch.setattr(plan, "_BLOCK_POINTS", 8 * 32)
    study = set_up(["u_t = 2*u_xx", 3 * data, "u_t = u*u_xxt"], data)
    frames = np.array([0, 7, 20])
    samples = list(sampled_frames(study, study.candidates, 1, frames))
    assert [sample.indices.tolist() for sample in samples] == [[0, 7], [20]]
    seen = np.concatenate([sample.data["u"] for sample in samples])
    run, field = (np.concatenate([sample.runs[i]["u"] for sample in samples]) for i in (0, 1))
    np.testing.assert_array_equal(seen, DATA[1, frames])
    np.testing.assert_allclose(run, (DATA * np.exp(-T))[1, frames], atol=1e-9)
    np.testing.assert_allclose(field, 3 * seen)
    assert samples[0].runs[2] is None


def test_the_horizon_is_where_the_table_turns_unresolved():
    data = examples.running_example(64, 201, duration=200.0)
    options = {"solver": xe.Solver(rtol=1e-2), "by": "t"}
    study = set_up(examples.TRUTH, data, **options)
    table = xe.evaluate(examples.TRUTH, data, metrics="nmse", **options)
    assert study.horizon(study.candidates[0]) == table.t[table.status == "unresolved"].min()
