import numpy as np
import pytest

import xpdeval as xe
from xpdeval.study import restarts


@pytest.fixture
def decay(kit):
    t, x = kit.axes(t=np.linspace(0, 1, 11), x=kit.ring(32))
    return np.exp(-t) * np.sin(x)


def test_each_frame_is_scored_once_from_the_start_before_it(decay):
    every = xe.metric("segment_nmse", frames=4)
    curve = xe.evaluate("u_t = 2*u_xx", decay, metrics=every, by="t")
    # The last run starts at frame 6, to be as long as the others.
    elapsed = 0.1 * np.array([1, 2, 3, 4, 1, 2, 3, 4, 3, 4])
    errors, energy = np.expm1(-elapsed) ** 2, np.exp(-2 * decay.t.values[1:])
    assert curve.status[0] == "undefined"
    assert curve.value[1:].tolist() == pytest.approx(errors, rel=1e-5)
    whole = xe.evaluate("u_t = 2*u_xx", decay, metrics=every).value[0]
    assert whole == pytest.approx(errors @ energy / energy.sum(), rel=1e-5)


def test_a_blow_up_is_worst_and_leaves_the_others(decay):
    table = xe.evaluate(["u_t = 100*u^2", "u_t = u_xx"], decay, metrics="segment_nmse")
    assert table.status.tolist() == ["diverged", "ok"]
    assert table.value[0] == np.inf
    assert table.value[1] < 1e-12


@pytest.fixture
def batches(monkeypatch):
    """How many members each run of restarts holds."""
    sizes, solve = [], restarts.solve
    monkeypatch.setattr(
        restarts, "solve", lambda ivp, *a, **k: sizes.append(ivp.members) or solve(ivp, *a, **k)
    )
    return sizes


def test_the_first_blow_up_spares_the_other_restarts(decay, batches):
    row = xe.evaluate("u_t = 100*u^2", decay, metrics=xe.metric("segment_nmse", frames=2)).iloc[0]
    assert (row.status, batches) == ("diverged", [1])


def test_a_run_that_gives_out_spares_the_other_restarts(decay, batches):
    options = {"metrics": "segment_nmse", "solver": xe.Solver(rtol=1e-9, max_evaluations=20)}
    row = xe.evaluate("u_t = u_xx + cos(50*t)*u*u_x", decay, **options).iloc[0]
    assert (row.status, batches) == ("unresolved", [1])


def test_segments_between_driven_walls_run_as_one_batch(kit, batches):
    t, x = kit.axes(t=np.linspace(0, 1, 41), x=np.linspace(0.3, 2, 24))
    every = xe.metric("segment_nmse", frames=10)
    row = xe.evaluate("u_t = u_xx", np.exp(-t) * np.sin(x), metrics=every).iloc[0]
    assert (row.status, set(batches)) == ("ok", {4})
    assert row.value < 1e-8


def test_a_segment_with_no_start_is_left_out(decay):
    data = decay.where(decay.t != decay.t[4]).expand_dims(member=2).copy()
    data[1] = decay
    every = xe.metric("segment_nmse", frames=4)
    table = xe.evaluate("u_t = 0", data, metrics=every, by=["member", "t"])
    errors = np.expm1(0.1 * np.array([np.nan, 1, 2, 3, 4, 1, 2, 3, 4, 3, 4])) ** 2
    holed = np.where(np.isin(np.arange(11), range(4, 9)), np.nan, errors)
    np.testing.assert_allclose(table.value, [*holed, *errors], rtol=1e-6)


def test_rows_say_what_was_taken_from_the_data(kit):
    data, true, *_ = kit.solution("front between walls")
    row = xe.evaluate(true, kit.noisy(data, 0.02), metrics="segment_nmse").iloc[0]
    assert row.label == "segment_nmse[bc=data]"
    assert "denoised" in row.note


def test_walls_that_coarse_frames_drive_are_not_charged_to_the_law(public):
    crop, metrics = public["burgers"][0][:, 100:150], ["nmse", "segment_nmse"]
    laws = ["u_t = -u*u_x + 0.1*u_xx", "u_t = -0.5*u*u_x + 0.1*u_xx"]
    coarse = xe.evaluate(laws, crop[::25], metrics=metrics)
    assert coarse.status.tolist() == ["unresolved", "unresolved", "ok", "ok"]
    assert coarse.note[:2].str.contains("edges change too much").all()
    finer = xe.evaluate(laws[0], crop[::10], metrics=metrics)
    assert set(finer.status) == {"ok"}
    for true in (coarse[:2], finer):
        assert (true.value - true.expected < 3 * true.uncertainty).all()


def test_an_equation_with_memory_cannot_be_restarted(decay):
    row = xe.evaluate("caputo(u, 0.5) = u_xx", decay, metrics="segment_nmse").iloc[0]
    assert (row.status, "past" in row.note) == ("undefined", True)


@pytest.mark.parametrize("frames", [0, 2.5, "3"])
def test_a_bad_length_is_refused(decay, frames):
    with pytest.raises(ValueError, match="frames must be a whole number"):
        xe.evaluate("u_t = u_xx", decay, metrics=xe.metric("segment_nmse", frames=frames))


def test_hopeless_segments_give_up_together_and_spare_other_members(decay, monkeypatch):
    from xpdeval.solvers.spectral.supervisor import Supervisor

    halts, respond = [], Supervisor.respond
    monkeypatch.setattr(Supervisor, "respond", lambda *a: halts.append(a) or respond(*a))
    data = decay.expand_dims(size=[1e-6, 30.0])
    options = {"metrics": "segment_nmse", "solver": xe.Solver(rtol=1e-6, max_evaluations=2000)}
    law = "u_t = u_xx + u*u_xxx"
    table = xe.evaluate(law, data * data["size"], **options)
    assert table.status.tolist() == ["ok", "unresolved"]
    # At this size it is the heat equation, which the data solves.
    assert table.value[0] < 1e-9
    spent = [b for _, _, b, halt in halts if halt.cause == "budget" and b.plan.finest is not None]
    assert len(spent) == 1
