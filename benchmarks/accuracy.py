"""Default fits beside the best scikit-learn pipeline, on our phantoms. Usage: python benchmarks/accuracy.py [SEEDS]

The truth picks the peer for each phantom, which no user could do.
"""

import itertools
import sys
import warnings
from functools import partial

import numpy as np
import xarray as xr
from scipy import ndimage
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.mixture import GaussianMixture
from timing import best, row

from xstmix import datasets
from xstmix.summaries import agreement

PHANTOMS = {
    "Set A, −14 dB": partial(datasets.set_a, -14),
    "Set B, −10 dB, 50% missing": partial(datasets.set_b, -10, 0.5),
    "Set B, 3D, K=6": partial(datasets.set_b, -9, K=6, shape=(16, 32, 32), frames=30),
    "Perfusion": datasets.perfusion,
    "PET": datasets.pet,
    "fMRI": datasets.fmri,
}


def wrong(labels, truth):
    return 100 * (1 - agreement(truth.copy(data=labels), truth))


def least_dice(labels, truth):
    table = np.zeros((truth.max() + 1, labels.max() + 1))
    np.add.at(table, (truth, labels), 1)
    return (2 * table / (table.sum(axis=0) + table.sum(axis=1, keepdims=True)).clip(1))[1:].max(axis=1).min()


def detrended(signal, degree):
    if degree is None:
        return signal.values
    return (signal - xr.polyval(signal.time, signal.polyfit("time", degree).polyfit_coefficients)).values


def pipelines(ds):
    """Labels from raw, centred or detrended curves, smoothed over the observed samples, by three methods."""
    inside, K, signal = ds.truth.values > 0, int(ds.truth.max()), ds.signal.dropna("time", how="all")
    steps = np.array([float(ds[dim][1] - ds[dim][0]) for dim in ds.truth.dims])
    for degree, width in itertools.product((None, 0, 1), (0, 0.5, 0.75, 1, 1.5, 2.5)):
        values = detrended(signal, degree)
        seen, sigma = np.isfinite(values) & inside[..., None], (*(width * steps.min() / steps), 0)
        curves = ndimage.gaussian_filter(np.where(seen, values, 0), sigma)[inside]
        weights = ndimage.gaussian_filter(seen.astype(float), sigma)[inside]
        curves = np.where(weights > 0, curves / weights.clip(1e-300), np.nanmean(values[inside], axis=0))
        methods = [KMeans(K, n_init=3, random_state=0), GaussianMixture(K, covariance_type="diag", random_state=0)]
        if width <= 0.5:
            methods.append(AgglomerativeClustering(K, connectivity=grid_to_graph(*inside.shape, mask=inside)))
        for method in methods:
            labels = np.zeros(inside.shape, int)
            labels[inside] = 1 + method.fit_predict(curves)
            yield labels


def measure(ds):
    K, truth = int(ds.truth.max()), ds.truth.values
    fit, chosen = ds.stmix.fit(K=K, progress=False), ds.stmix.fit(K="auto", progress=False)
    labels = fit.labels.values
    meaning = np.array([np.bincount(truth[labels == k], minlength=1).argmax() for k in range(K + 1)])
    near = abs(fit.posterior.values.max(axis=0) - 0.9) < 0.05
    return {
        "ours": wrong(labels, ds.truth),
        "peer": min(wrong(labels, ds.truth) for labels in pipelines(ds)),
        "dice": least_dice(labels, truth),
        "near": near.sum(),
        "right": (meaning[labels] == truth)[near].sum(),
        "found": chosen.sizes["cluster"] == K,
        "cost": best(lambda: ds.stmix.fit(K="auto", progress=False), 1) / best(lambda: ds.stmix.fit(K=K), 1),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seeds = int(sys.argv[1]) if sys.argv[1:] else 5
    row("Phantom", "Wrong", "Best peer", "Ratio", "Least Dice", "Right at 0.9", "K found", "Cost of finding K")
    for name, make in PHANTOMS.items():
        runs = [measure(make(seed=seed)) for seed in range(seeds)]
        r = {key: np.array([run[key] for run in runs]) for key in runs[0]}
        ours, peer = r["ours"].mean(), r["peer"].mean()
        figures = f"{ours:.2f}%", f"{peer:.2f}%", f"{peer / ours:.1f}×", f"{r['dice'].min():.2f}"
        calibration = f"{r['right'].sum() / r['near'].sum():.0%} of {r['near'].sum()}"
        row(name, *figures, calibration, f"{r['found'].sum()} of {seeds}", f"{np.median(r['cost']):.1f} fits")
