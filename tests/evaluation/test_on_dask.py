"""Chunked data takes the same path as NumPy, reads each chunk once and holds few at a time."""

import contextlib
import os
import sys
import threading
import time
import weakref
from collections import Counter
from concurrent.futures import CancelledError
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.solvers.accuracy import Accuracy
from xpdeval.study import study
from xpdeval.study.stream import member_batch, plan

BURGERS = "u_t = -u*u_x + 0.2*u_xx"
CANDIDATES = {"near": "u_t = -0.9*u*u_x + 0.2*u_xx", "explodes": "u_t = u^2"}
TIGHT = xe.Solver(rtol=1e-6)
METRICS = ["nmse", "mae", "max_error", "correlation", "fmse", "valid_time", "weak_residual"]


@pytest.fixture(scope="module")
def data():
    x = np.arange(48) * np.pi / 24
    start = xr.DataArray(np.sin(x), coords={"x": x}) * xr.DataArray([0.2, 0.4, 1], dims="size")
    return xe.simulate(
        BURGERS, start + xr.DataArray([0, 0.1], dims="lift"), np.linspace(0, 1.5, 61)
    )


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(plan, "_BLOCK_POINTS", 2**10)


def assert_same(found, wanted):
    pd.testing.assert_frame_equal(
        found.drop(columns=["uncertainty", "expected", "note"]),
        wanted.drop(columns=["uncertainty", "expected", "note"]),
        rtol=1e-5,
        atol=1e-10,
    )


def assert_same_within_uncertainty(found, wanted):
    """Members that are solved together share their steps, and so the solver's error."""
    assert found.status.tolist() == wanted.status.tolist()
    slack = 3 * (found.uncertainty + wanted.uncertainty).fillna(0) + 1e-10
    assert np.isclose(found.value, wanted.value, rtol=1e-5, atol=slack, equal_nan=True).all()


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    "chunks", [{"t": 7}, {"t": 1, "lift": 1}, {"size": 2, "lift": 1}, {"x": 10, "t": 25, "size": 1}]
)
@pytest.mark.parametrize("solver", [None, TIGHT])
def test_any_chunking_agrees_with_numpy(data, chunks, solver):
    options = {"metrics": METRICS, "solver": solver, "train": {"t": slice(0, 0.2)}}
    wanted = xe.evaluate({**CANDIDATES, "field": 1.1 * data}, data, **options)
    found = xe.evaluate(
        {**CANDIDATES, "field": 1.1 * data.chunk(t=11)}, data.chunk(chunks), **options
    )
    (assert_same if solver else assert_same_within_uncertainty)(found, wanted)
    assert set(wanted.status[(wanted.candidate == "explodes") & (wanted.metric == "nmse")]) >= {
        "ok",
        "diverged",
    }


@pytest.mark.parametrize("chunks", [{"size": 1}, {"size": (2, 0, 1), "t": (20, 0, 41)}])
def test_on_noisy_data_no_column_depends_on_the_chunks(data, chunks):
    noisy = data.isel(lift=0) + np.random.default_rng(0).normal(scale=0.01, size=(3, 61, 48))
    both, law = (noisy.chunk(chunks), noisy), CANDIDATES["near"]
    assert_same_within_uncertainty(*(u.pdeval.nmse(law) for u in both))
    found, wanted = (u.pdeval.nmse(law, solver=TIGHT) for u in both)
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-2, atol=1e-7)


@pytest.mark.parametrize("crop", [slice(None), slice(5, 30)])
def test_the_scored_run_is_lazy_on_chunked_data(data, crop):
    part = data.isel(x=crop, lift=0)
    lazy = part.chunk(t=13, size=2).pdeval.simulate(CANDIDATES["near"])
    assert lazy.chunks is not None
    xr.testing.assert_allclose(lazy.compute(), part.pdeval.simulate(CANDIDATES["near"]), atol=1e-5)
    scored = slice(None) if crop == slice(None) else slice(1, -1)
    by_hand = ((lazy - part) ** 2).isel(x=scored).mean().compute().item()
    assert part.pdeval.mse(CANDIDATES["near"], by=()).value.item() == pytest.approx(
        by_hand, rel=1e-4
    )


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("passes", [1, 2])
def test_chunks_are_read_once_a_pass_and_not_far_ahead(passes, monkeypatch):
    def tighter(accuracy, solver, run):
        return accuracy.tightest if passes > 1 and solver != accuracy.tightest else None

    monkeypatch.setattr(Accuracy, "_next", tighter)
    reads, alive, most, lock = Counter(), set(), [0], threading.Lock()
    t, x = np.arange(3200) * 0.01, np.arange(512) * np.pi / 256

    def read(index):
        chunk = np.sin(x - t[32 * index : 32 * index + 32, None])
        with lock:
            reads[index] += 1
            alive.add(index)
            most[0] = max(most[0], len(alive))
        weakref.finalize(chunk, alive.discard, index)
        return chunk

    chunks = [da.from_delayed(dask.delayed(read)(i), (32, 512), float) for i in range(100)]
    lazy = xr.DataArray(da.concatenate(chunks), coords={"t": t, "x": x})
    with dask.config.set(scheduler="threads", num_workers=4):
        table = xe.evaluate(["u_t = -u_x", "u_t = 0"], lazy, metrics=["nmse", "mae"])
    assert table.value[0] < 1e-20
    probed = [index for index, count in reads.items() if count > passes]
    assert (len(reads), min(reads.values())) == (100, passes)
    assert len(probed) <= 16
    assert most[0] <= 16


@pytest.mark.usefixtures("small_blocks")
def test_an_interrupt_stops_the_threads_too(data, monkeypatch):
    begun, interrupted, blocks, threads = threading.Event(), threading.Event(), [], []
    block_of, run_pass = member_batch.block_of, study.run_pass

    def held_up(*arguments):
        blocks.append(arguments)
        begun.set()
        interrupted.wait(60)
        return block_of(*arguments)

    def work(graph, keys):
        with contextlib.suppress(CancelledError):
            dask.get(graph, keys)

    def scheduler(graph, keys, **_):
        """Is interrupted as soon as its thread has begun the first block."""
        threads.append(threading.Thread(target=work, args=(graph, keys)))
        threads[0].start()
        begun.wait(60)
        raise KeyboardInterrupt

    def on_that_scheduler(*arguments):
        with dask.config.set(scheduler=scheduler):
            return run_pass(*arguments)

    monkeypatch.setattr(member_batch, "block_of", held_up)
    monkeypatch.setattr(study, "run_pass", on_that_scheduler)
    with pytest.raises(KeyboardInterrupt):
        data.chunk().pdeval.nmse(BURGERS)
    interrupted.set()
    threads[0].join()
    assert len(blocks) == 1


def test_a_graph_that_is_not_fused_is_held_back_alike(data):
    wanted = data.pdeval.nmse(CANDIDATES["near"])
    with dask.config.set({"optimization.fuse.active": False}):
        assert_same((data.chunk(t=7, x=20) + 0).pdeval.nmse(CANDIDATES["near"]), wanted)


def die_once(chunk, flag, block_info=None):
    """Ends the worker that is the first to be given a late chunk outside the probe."""
    late = block_info[0]["chunk-location"][-2] == 3
    if late and Path(flag).exists():
        Path(flag).unlink()
        time.sleep(0.1)
        os._exit(1)
    return chunk


def test_a_cluster_that_loses_a_worker_gives_the_same_table(data, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    import cloudpickle

    flag = tmp_path / "armed"
    run_pass = study.run_pass
    monkeypatch.setattr(study, "run_pass", lambda *a: (flag.touch(), run_pass(*a))[1])
    wanted = xe.evaluate(CANDIDATES, data, metrics=METRICS, solver=TIGHT)
    flag.unlink()
    lazy = data.chunk(t=10, size=1)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    lazy = lazy.copy(data=lazy.data.map_blocks(die_once, str(flag), meta=lazy.data._meta))
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster),
    ):
        found = xe.evaluate(CANDIDATES, lazy, metrics=METRICS, solver=TIGHT)
    assert not flag.exists()
    assert_same(found, wanted)
