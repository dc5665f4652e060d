"""Chunks, reads and scratch space."""

import errno
import gc
import shutil
import tracemalloc
from collections import Counter

import dask
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from scenes import same, volume, wrong

import xstmix
from xstmix.blocks.store import Stored

DS = volume(missing=0.1)
FIT = DS.stmix.fit(K=4)
SMALL = "3MB"  # makes many blocks, and spills the state
PAPER = {"preset": "blekas2007", "order": 6, "max_iter": 7, "tol": 0}
unsettled = pytest.mark.filterwarnings("ignore::xstmix.ConvergenceWarning")


def watched(data, on_read):
    def read(block, block_id=None):
        on_read(block_id)
        return block

    return data.copy(data=data.data.map_blocks(read, meta=data.data._meta))


@pytest.mark.parametrize(
    "chunks", [{}, {"time": 1}, {"z": 1}, {"x": 1}, {"z": (3, 20), "y": (50, 1, 10), "x": 30, "time": 7}], ids=str
)
@pytest.mark.parametrize("memory", [None, SMALL])
def test_any_chunking_gives_the_same_labels(chunks, memory, tmp_path):
    fit = DS.chunk(chunks).stmix.fit(K=4, memory=memory, scratch=tmp_path)
    assert fit.labels.chunks and fit.posterior.chunks
    assert same(fit, FIT) > 0.9999 and wrong(fit, DS.truth) < 1
    np.testing.assert_allclose(fit.curves, FIT.curves, atol=1e-4)
    np.testing.assert_allclose(fit.prior, FIT.prior, atol=1e-3)


@unsettled
@pytest.mark.parametrize("memory", ["24MB", SMALL], ids=["halos in memory", "halos in Zarr"])
def test_the_papers_model_in_blocks(memory):
    ds = volume(shape=(300, 290), frames=9)
    with dask.config.set(num_workers=1):
        whole = ds.stmix.fit(K=4, **PAPER, xi2_floor=0)
    with dask.config.set(num_workers=3):
        fit = ds.chunk(y=70).stmix.fit(K=4, **PAPER, xi2_floor=0, memory=memory)
    np.testing.assert_allclose(fit.prior, whole.prior, atol=1e-3)
    np.testing.assert_allclose(fit.smoothness, whole.smoothness, rtol=1e-3)


@unsettled
@pytest.mark.parametrize("chunks", [{"z": 4}, {"time": 1}], ids=str)
@pytest.mark.parametrize("options", [{}, {"max_iter": 6, "tol": 0}, PAPER], ids=["default", "many rounds", "paper"])
def test_the_source_is_read_four_times_at_most(chunks, options):
    reads = []
    watched(DS.signal.chunk(chunks), reads.append).stmix.fit(K=4, memory=SMALL, **options).compute()
    assert 1 <= max(Counter(reads).values()) <= 4


def test_chunks_outside_the_mask_are_never_read():
    reads, mask = [], (DS.z < 8) & (DS.truth > 0)
    fit = watched(DS.signal.chunk(z=4), reads.append).stmix.fit(K=4, mask=mask, memory=SMALL)
    assert {block[0] for block in reads} == {0, 1}
    assert same(fit, DS.stmix.fit(K=4, mask=mask.chunk(x=9))) > 0.9999


@unsettled
def test_graphs_do_not_grow_with_the_rounds():
    def largest(rounds):
        sizes = []
        with dask.config.set(scheduler="sync"), Callback(start=lambda graph: sizes.append(len(graph))):
            DS.chunk(z=6).stmix.fit(K=4, **PAPER | {"max_iter": rounds})
        return max(sizes)

    assert largest(8) == largest(3)


def test_float32_data_are_not_copied():
    ds = volume(shape=(30, 100, 100), frames=100)
    ds.stmix.fit(K=4)
    tracemalloc.start()
    ds.stmix.fit(K=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.8 * ds.signal.nbytes


def test_scratch_space_lasts_as_long_as_the_result(tmp_path):
    fit = DS.chunk(time=1).stmix.fit(K=4, memory=SMALL, scratch=tmp_path)
    labels = fit.labels
    del fit
    gc.collect()
    assert len(list(tmp_path.iterdir())) == 1
    assert (labels == FIT.labels).mean() > 0.9999
    del labels
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_scratch_space_is_checked_before_any_read(tmp_path, monkeypatch):
    reads, usage = [], shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda place: usage._replace(free=1000))
    with pytest.raises(OSError, match="GB free.*scratch="):
        watched(DS.signal.chunk(z=4), reads.append).stmix.fit(K=4, memory=SMALL, scratch=tmp_path)
    assert not reads


@pytest.mark.parametrize(
    ("fault", "message"), [(OSError(errno.ENOSPC, "full"), "disk filled up"), (KeyboardInterrupt(), "interrupted")]
)
def test_a_failed_fit_leaves_nothing_behind(fault, message, tmp_path, monkeypatch):
    writes, write = iter(range(99)), Stored.write

    def failing(*arguments):
        if next(writes) > 6:
            raise fault
        write(*arguments)

    monkeypatch.setattr(Stored, "write", failing)
    with pytest.raises(type(fault), match=message):
        DS.chunk(z=4).stmix.fit(K=4, memory=SMALL, scratch=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("chunks", [{"z": 4}, {"time": 1}], ids=str)
def test_a_corrupt_chunk(chunks, tmp_path):
    DS.chunk(chunks).to_zarr(tmp_path / "scan.zarr", consolidated=False)
    (tmp_path / "scan.zarr/signal/c/0/0/0/0").write_bytes(b"not a chunk")
    with pytest.raises(OSError, match="Could not read the data.*corrupt"):
        xr.open_zarr(tmp_path / "scan.zarr", consolidated=False).stmix.fit(K=4)


def test_separate_images_are_never_neighbours():
    one = xstmix.datasets.set_a(-12, shape=(30, 33))
    cohort = xr.concat([one.signal, one.signal[::-1].assign_coords(y=one.y), one.signal], "subject")
    fit = cohort.chunk(subject=1).stmix.fit(K=3).compute()
    np.testing.assert_allclose(fit.posterior[:, 0], fit.posterior[:, 1, ::-1], atol=1e-3)
