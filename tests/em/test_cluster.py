"""Fits on worker processes, over loopback."""

import os
import signal

import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, get_task_stream
from scenes import same, volume

from xstmix.em.driver import Driver

pytestmark = pytest.mark.filterwarnings("ignore::xstmix.ConvergenceWarning")

DS = volume(missing=0.1)
PAPER = {"K": 4, "preset": "blekas2007", "order": 6, "max_iter": 5, "tol": 0, "memory": "3MB"}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "scan.zarr"
    DS.chunk(z=4).to_zarr(path, consolidated=False)
    return xr.open_zarr(path, consolidated=False)


@pytest.mark.parametrize("shared_disk", [False, True])
@pytest.mark.parametrize("chunks", [{}, {"time": 5}], ids=str)
def test_the_workers_do_the_work(client, stored, shared_disk, chunks, tmp_path, monkeypatch):
    monkeypatch.setattr("xstmix.em.labelling._SMALL", 0)
    mask = (DS.truth > 0) & (DS.x > 3)
    with get_task_stream(client) as stream:
        fit = stored.chunk(chunks).stmix.fit(K=4, mask=mask, memory="3MB", scratch=tmp_path if shared_disk else None)
    assert len({task["worker"] for task in stream.data}) == 2
    assert any(tmp_path.iterdir()) == shared_disk
    assert same(fit, DS.stmix.fit(K=4, mask=mask)) > 0.9999


def test_a_killed_worker_changes_nothing(client, stored, monkeypatch):
    expected, one_round = DS.stmix.fit(**PAPER), Driver._round
    victim = next(iter(client.run(os.getpid).values()))

    def deadly(self, state):
        if len(state.objective) == 3:
            os.kill(victim, signal.SIGKILL)
        return one_round(self, state)

    monkeypatch.setattr(Driver, "_round", deadly)
    fit = stored.stmix.fit(**PAPER)
    assert victim not in client.run(os.getpid).values()
    assert same(fit, expected) > 0.9999
    np.testing.assert_allclose(fit.curves, expected.curves, atol=1e-4)
