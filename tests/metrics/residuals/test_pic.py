import sys

import numpy as np
import pytest

import xpdeval as xe

LAWS = {
    "true": "u_t = -u*u_x + 0.1*u_xx",
    "over": "u_t = -u*u_x + 0.1*u_xx - 0.01*u",
    "under": "u_t = -u*u_x",
}
BRIEF = {"steps": 30, "pinn_steps": 3}


def check_ranking(table):
    whole, redundancy, physical = table.value.values.reshape(3, 3).T
    assert whole == pytest.approx(redundancy * physical)
    assert whole[0] < min(whole[1:]) / 2
    assert redundancy[0] < redundancy[1] / 2
    assert physical[0] < physical[2] / 2
    assert set(table.status[:3]) == {"ok"}


def test_the_network_prefers_the_true_law_at_20_percent_noise(kit, public):
    pytest.importorskip("torch")
    table = xe.evaluate(LAWS, kit.noisy(public["burgers"][0], 0.2), metrics="pic")
    assert table.label[:3].tolist() == ["pic", "pic[loss=redundancy]", "pic[loss=physical]"]
    assert "only the terms are judged" in table.note[0]
    check_ranking(table)


def test_the_fast_method_does_too_and_needs_no_torch(kit, public, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    data = kit.noisy(public["burgers"][0], 0.2)
    table = xe.evaluate(LAWS, data, metrics=xe.metric("pic", method="fast"))
    assert table.label[0] == "pic[method=fast]"
    assert set(table.status[table.label.str.contains("redundancy")]) == {"ok"}
    check_ranking(table)
    with pytest.raises(ImportError, match=r"xpdeval\[pic\]"):
        xe.evaluate(LAWS, data, metrics="pic")


def test_a_suite_trains_no_network(kit):
    table = xe.evaluate(LAWS["true"], kit.burgers(), metrics="Q3")
    (row,) = table[table.metric == "pic"].itertuples()
    assert (row.status, "by name" in row.note) == ("skipped", True)


@pytest.mark.parametrize(
    "kind", ["complex", "system", "damped wave", "2-D with a hole", "forced in time"]
)
def test_a_barely_trained_network_is_seeded_and_says_that_it_is_poor(kit, kind):
    pytest.importorskip("torch")
    data, true, _, options = kit.solution(kind)
    brief = xe.metric("pic", **BRIEF)
    first, again = (xe.evaluate(true, data, metrics=brief, **options) for _ in range(2))
    assert np.isfinite(first.value).all()
    assert first.value.tolist() == again.value.tolist()
    assert first.status[0] == "unresolved"


def test_the_networks_derivatives_are_in_the_datas_units(kit):
    pytest.importorskip("torch")
    from xpdeval.evaluation.setting import set_up
    from xpdeval.metrics.pic.network import SineNetwork, least_squares
    from xpdeval.metrics.pic.sample import TrainingSample

    t, x = kit.axes(t=np.linspace(0, 200, 41), x=kit.ring(32, 2e-3 * np.pi))
    study = set_up("u_t = u_x + u_xx", 300 + 5 * np.exp(-t / 100) * np.sin(1e3 * x - t / 50))
    network = SineNetwork(TrainingSample(study.data, 0), steps=500, seed=0, device="cpu")
    table = network.table(study.equations[0].laws[0])
    assert least_squares(table) == pytest.approx([-2e-5, 1e-8], rel=0.05, abs=0)


def test_bad_options_are_refused(kit):
    pytest.importorskip("torch")
    for params, message in [
        ({"method": "slow"}, "Choose from"),
        ({"steps": 0}, "positive"),
        ({"device": "abacus"}, "cannot use device"),
    ]:
        with pytest.raises(ValueError, match=message):
            xe.evaluate(LAWS["true"], kit.burgers(), metrics=xe.metric("pic", **params))
