"""What the speed benchmarks share."""

import time
import warnings

import numpy as np
import xarray as xr

import xstmix

warnings.simplefilter("ignore")


def best(job, repeats=3):
    """The least wall time of a few runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def scan(shape=(100, 100, 100), frames=100, K=7, snr=0, missing=0):
    """Set B. At 0 dB the clusters are plain, which suits the peers: they then stop after a few iterations."""
    return xstmix.datasets.set_b(snr, missing, K=K, shape=shape, frames=frames).signal


def labelled(data, K=7, **options):
    """A whole fit, up to computed labels."""
    return data.stmix.fit(K=K, progress=False, **options).labels.values


def _noisy(block, curves, block_id=None):
    noise = np.random.default_rng(block_id).standard_normal((*block.shape[:3], curves.shape[1]), np.float32)
    return np.round(curves[block[..., 0] - 1] + 1.8 * noise, 2)


def write_archive(path, slices, side=200, frames=100, chunks=(4, 200, 200)):
    """A compressed Zarr store of any size, written block by block. Returns it, opened."""
    import dask.array as da

    truth = xstmix.datasets.set_b(K=7, shape=(64, side, side), frames=7).truth.values
    stacked = da.concatenate([da.from_array(truth[..., None], (*chunks, 1))] * -(-slices // 64))[:slices]
    curves = xstmix.datasets.paper.curves_b(7, frames).astype(np.float32)
    values = stacked.map_blocks(_noisy, curves, chunks=(*stacked.chunks[:3], (frames,)), meta=np.empty((0,) * 4, "f4"))
    xr.DataArray(values, dims=("z", "y", "x", "time"), name="signal").to_zarr(path, consolidated=False)
    return opened(path)


def opened(path):
    return xr.open_zarr(path, consolidated=False).signal


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)
