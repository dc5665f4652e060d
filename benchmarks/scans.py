"""Default fits on public scans, beside scikit-learn. Usage: python benchmarks/scans.py FOLDER

FOLDER holds cardiac_perfusion/ and fmri_haxby/, which are not part of this project: see docs/accuracy.md.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from scipy import ndimage, signal
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from timing import labelled, row

import xstmix


def dice(region, labels):
    return max(2 * (region & (labels == k)).sum() / (region.sum() + (labels == k).sum()) for k in set(labels[region]))


def cardiac(folder):
    scan = xstmix.open(folder / "perfusion.nii.gz", times=np.arange(79.0)).load()
    reference = xstmix.open(folder / "reference.nii.gz").values.ravel()
    curves = scan.values.reshape(-1, 79).astype(float)
    results = {
        "xstmix": labelled(scan),
        "xstmix, `blekas2007`": labelled(scan, preset="blekas2007", order=4),
        "k-means": KMeans(7, random_state=0).fit_predict(curves),
        "k-means, centred": KMeans(7, random_state=0).fit_predict(curves - curves.mean(axis=1, keepdims=True)),
        "GMM": GaussianMixture(7, covariance_type="diag", random_state=0).fit_predict(curves),
    }
    for name, labels in results.items():
        scores = [dice(reference == region, labels.ravel()) for region in (1, 2, 3)]
        row(name, *(f"{score:.2f}" for score in (*scores, np.mean(scores))))


def haxby(folder):
    mask = xstmix.open(folder / "mask.nii.gz").load()
    inside, results = mask.values > 0, {}
    for path in sorted(folder.glob("run-*_bold.nii.gz")):
        scan = xstmix.open(path).load()
        standard = signal.detrend(scan.values.astype(float))
        standard *= inside[..., None] / standard.std(axis=-1, keepdims=True).clip(1e-9)
        ward = AgglomerativeClustering(7, connectivity=grid_to_graph(*inside.shape, mask=inside))
        for name, labels in {
            "xstmix": labelled(scan, mask=mask)[inside],
            "xstmix, `gain=True`": labelled(scan, mask=mask, gain=True)[inside],
            "smoothing + k-means": KMeans(7, n_init=3, random_state=0).fit_predict(
                ndimage.gaussian_filter(standard, (1, 1, 0, 0))[inside]
            ),
            "Ward": ward.fit_predict(standard[inside]),
        }.items():
            results.setdefault(name, []).append(labels)
    for name, runs in results.items():
        row(name, f"{np.mean([adjusted_rand_score(*pair) for pair in itertools.combinations(runs, 2)]):.2f}")


if __name__ == "__main__":
    for name, measure in {"cardiac_perfusion": cardiac, "fmri_haxby": haxby}.items():
        folder = Path(sys.argv[1]) / name
        measure(folder) if folder.is_dir() else print(f"Skipped: there is no {folder}.")
