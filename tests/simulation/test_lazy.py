import dask
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback

from xpdeval import open_field, simulate, write_field
from xpdeval.simulation import lazy as chain

X = np.arange(32) * 2 * np.pi / 32
SINE = xr.DataArray(np.sin(X), {"x": X}, name="u")
STARTS = (SINE * xr.DataArray([[0.5, 1, 1.5], [-1, 0.2, 2]], dims=("a", "b"))).rename("u")
TIMES = np.linspace(0, 2, 21)
BURGERS = "u_t = -u*u_x + 0.2*u_xx"


def assert_same(lazy, eager):
    xr.testing.assert_allclose(lazy.compute(), eager, atol=1e-6, rtol=0)


def test_a_chunked_start_gives_a_lazy_result():
    lazy = simulate(BURGERS, STARTS.chunk(a=1, b=2, x=8), TIMES, chunks={"t": 8})
    assert lazy.chunks == ((1, 1), (2, 1), (8, 8, 5), (32,))
    assert_same(lazy, simulate(BURGERS, STARTS, TIMES))


@pytest.mark.parametrize("chunks", ["auto", 2, {"t": 1}, {"time": (1, 20)}])
def test_any_chunks_for_a_complex_field(chunks):
    equation = "u_t = 1j*u_xx + 1j*abs(u)^2*u"
    lazy = simulate(equation, SINE, TIMES, chunks=chunks)
    assert lazy.dtype == complex
    assert_same(lazy, simulate(equation, SINE, TIMES))


def test_a_system_with_a_chunked_given_field():
    clock = xr.DataArray(np.linspace(0, 2, 41), dims="t")
    forcing = (np.cos(3 * clock) * STARTS).assign_coords(t=clock)
    start, equation = xr.Dataset({"u": SINE, "v": 0 * SINE}), "u_t = v_x + f; v_t = u_x - v^3"
    lazy = simulate(equation, start, TIMES, given={"f": forcing.chunk(t=7, a=1)}, chunks={"t": 6})
    assert_same(lazy, simulate(equation, start, TIMES, given={"f": forcing}))


def test_a_blow_up_warns_once_and_spares_the_other_members():
    starts = xr.DataArray([-1.0, 0.1, 0.8], dims="member") + 0 * SINE
    with pytest.warns(RuntimeWarning, match="member 2") as caught:
        found = simulate("u_t = u^2", starts, TIMES, chunks={"member": 2, "t": 3}).compute()
    assert len(caught) == 1
    np.testing.assert_allclose(found[:, -1, 0], [-1 / 3, 0.125, np.nan], rtol=1e-6)


def test_every_task_may_be_run_twice(monkeypatch):
    once = simulate(BURGERS, SINE, TIMES, chunks={"t": 5}).values
    advance = chain._advance

    def twice(*arguments):
        advance(*arguments)
        return advance(*arguments)

    monkeypatch.setattr(chain, "_advance", twice)
    np.testing.assert_array_equal(simulate(BURGERS, SINE, TIMES, chunks={"t": 5}), once)


@pytest.mark.parametrize(("suffix", "again"), [(".nc", False), (".zarr", False), (".nc", True)])
def test_streaming_to_a_file_holds_only_a_few_chunks(tmp_path, suffix, again):
    if suffix == ".zarr":
        pytest.importorskip("zarr")
    lazy, held = simulate(BURGERS, STARTS, np.linspace(0, 2, 120), chunks={"a": 1, "t": 2}), []
    if again:
        lazy = lazy.pdeval.simulate(BURGERS)

    class Census(Callback):
        def _posttask(self, key, result, graph, state, worker):
            # Links of the chain are pairs; what a finished write leaves behind is empty.
            kept = state["cache"].values()
            held.append(sum(isinstance(v, tuple) or getattr(v, "size", 0) > 1 for v in kept))

    with dask.config.set(num_workers=2), Census():
        write_field(lazy, tmp_path / f"u{suffix}")
    assert 0 < max(held) < 12 < lazy.data.npartitions / 4
    last = simulate(BURGERS, STARTS, [0, 2])[:, :, -1]
    np.testing.assert_allclose(open_field(tmp_path / f"u{suffix}")[:, :, -1], last, atol=1e-6)


def test_on_a_cluster_that_loses_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    pytest.importorskip("zarr")
    eager = simulate(BURGERS, STARTS, TIMES)
    lazy = simulate(BURGERS, STARTS, TIMES, chunks={"a": 1, "b": 2, "t": 3})
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        running = lazy.persist()
        first = next(iter(distributed.as_completed(distributed.futures_of(running.data))))
        client.restart_workers(list(client.who_has([first])[first.key]))
        assert_same(running, eager)
        for name in ("u.zarr", "u.nc"):
            write_field(lazy, tmp_path / name)
    for name in ("u.zarr", "u.nc"):
        np.testing.assert_allclose(open_field(tmp_path / name), eager, atol=1e-6)
