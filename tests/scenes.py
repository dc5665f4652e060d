"""Dynamic images with known labels, and scores for what a fit makes of them."""

import numpy as np
import xarray as xr

import xstmix
from xstmix.summaries import agreement


def wrong(fit, truth):
    """The percentage of wrong labels."""
    return 100 * (1 - agreement(fit.labels.transpose(*truth.dims).compute(), truth))


def same(a, b):
    """The share of equal labels, with no renumbering."""
    return float((a.labels.compute() == b.labels.compute()).mean())


def dice(fit, region):
    labels = fit.labels.values
    return max(2 * (region & (labels == k)).sum() / (region.sum() + (labels == k).sum()) for k in set(labels[region]))


def scene(truth, curves, noise, seed=0):
    """A Dataset like those of `xstmix.datasets`."""
    signal = np.asarray(curves, np.float32)[truth - 1]
    signal += noise * np.random.default_rng(seed).standard_normal(signal.shape, np.float32)
    dims = tuple("zyx"[-truth.ndim :])
    return xr.Dataset({"signal": ((*dims, "time"), signal), "truth": (dims, truth)})


def volume(snr=-4, missing=0.0, shape=(23, 61, 67), frames=19):
    """Too many voxels to be sampled whole."""
    return xstmix.datasets.set_b(snr, missing, K=4, shape=shape, frames=frames, seed=3)
