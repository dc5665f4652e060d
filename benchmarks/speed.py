"""Whole fits beside scikit-learn, on 1M voxels x 100 frames. Usage: python benchmarks/speed.py [PART ...]

The parts are memory, zarr, start and wide. dask-ml is compared if it is installed.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from timing import best, labelled, opened, row, scan

import xstmix


def compare(case, ours, peer, theirs):
    row(case, f"{ours:.2f} s", peer, f"{theirs:.2f} s", f"{theirs / ours:.1f}× the speed")


def kmeans(data, K=7):
    return KMeans(K, random_state=0).fit_predict(data.values.reshape(-1, data.shape[-1]))


def memory():
    for snr in (0, -8):
        data, repeats = scan(snr=snr), 1 if snr else 3
        flat, ours = data.values.reshape(-1, 100), best(lambda data=data: labelled(data), 4)
        compare(f"In memory, {snr} dB", ours, "`KMeans`", best(lambda data=data: kmeans(data), repeats))
        mixture = GaussianMixture(7, covariance_type="diag", random_state=0)
        compare("", ours, "`GaussianMixture`", best(lambda m=mixture, flat=flat: m.fit_predict(flat), 1))
        gapped = scan(snr=snr, missing=0.3)
        with_gaps = best(lambda gapped=gapped: labelled(gapped))
        row(
            "The same with 30% NaN",
            f"{with_gaps:.2f} s",
            "complete data",
            f"{ours:.2f} s",
            f"{with_gaps / ours:.1f}× the time",
        )

    def ours(rounds):
        return best(lambda: labelled(data, preset="blekas2007", order=6, max_iter=rounds, tol=0), 2)

    def theirs(rounds):
        options = {"covariance_type": "diag", "init_params": "random_from_data", "tol": 0, "random_state": 0}
        return best(lambda: GaussianMixture(7, max_iter=rounds, **options).fit(flat), 2)

    compare(
        "One iteration of the paper's model",
        (ours(12) - ours(2)) / 10,
        "`GaussianMixture`",
        (theirs(7) - theirs(2)) / 5,
    )


def zarr():
    for snr in (0, -8):
        data = scan(snr=snr).round(2)
        for name, chunks in [("whole curves", {"z": 10}), ("one frame", {"time": 1})]:
            with tempfile.TemporaryDirectory() as folder:
                laid_out = data.transpose("time", ...) if "time" in chunks else data
                laid_out.chunk(chunks).to_zarr(folder, consolidated=False)
                stored = opened(folder)
                ours, read = best(lambda s=stored: labelled(s)), best(lambda s=stored: s.max().compute())
                case = f"Zarr, {name} per chunk, {snr} dB"
                row(case, f"{ours:.2f} s", "one bare read", f"{read:.2f} s", f"{ours / read:.1f}× the time")
                if "z" in chunks and not snr and importlib.util.find_spec("dask_ml"):
                    from dask_ml.cluster import KMeans as DaskKMeans

                    flat, peer = stored.data.reshape(-1, 100), DaskKMeans(7, random_state=0)
                    compare("", ours, "dask-ml `KMeans`", best(lambda p=peer, f=flat: p.fit(f).labels_.compute(), 1))


def start():
    data = scan((96, 96))
    row("96×96×100, warm", f"{best(lambda: labelled(data), 4):.2f} s")
    command = [sys.executable, "-c", "import xstmix; xstmix.datasets.set_b(0, K=7, frames=100).stmix.fit(K=7)"]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        for case in ("The first run ever, which compiles", "A new process, with imports"):
            row(
                case,
                f"{best(lambda: subprocess.run(command, env=environment, check=True, capture_output=True), 1):.1f} s",
            )


def wide():
    def beside_kmeans(case, data, K=7, flat=None, **options):
        ours = best(lambda: labelled(data, K, **options), 2 if K < 50 else 1)
        compare(case, ours, "`KMeans`", best(lambda: kmeans(data if flat is None else flat, K), 1))

    data = scan()
    beside_kmeans("K=2", scan(K=2), 2)
    beside_kmeans("K=50, 250,000 voxels", scan((25, 100, 100), K=50, snr=5), 50)
    beside_kmeans("K=200, 250,000 voxels", scan((25, 100, 100), K=200, snr=10), 200)
    beside_kmeans("10 frames", scan(frames=10, snr=5))
    beside_kmeans("2,000 frames, 100,000 voxels", scan((40, 50, 50), 2000, snr=-10))
    beside_kmeans("int16", (100 * data).astype(np.int16))
    mask = (data.x - 50) ** 2 + (data.y - 50) ** 2 + (data.z - 50) ** 2 < 33**2
    inside = data.stack(voxel=("z", "y", "x")).T[mask.stack(voxel=("z", "y", "x")).values]
    beside_kmeans("A mask that keeps 15%", data, flat=inside, mask=mask)
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".nii", ".nii.gz"):
            path = Path(folder) / f"scan{suffix}"
            nib.save(nib.Nifti1Image((100 * data.values.T).astype(np.int16).transpose(1, 2, 3, 0), np.eye(4)), path)
            ours = best(lambda path=path: labelled(xstmix.open(path)), 1)
            load = best(lambda path=path: nib.load(path).get_fdata(dtype=np.float32), 1)
            compare(f"From `{suffix}`, int16", ours, "nibabel + `KMeans`", load + best(lambda: kmeans(data), 1))
    fit = data.stmix.fit(K=7, progress=False)
    row("`predict`", f"{best(lambda: data.stmix.predict(fit)):.2f} s", "", "", "")


if __name__ == "__main__":
    labelled(scan((40, 50, 50)))
    for part in sys.argv[1:] or ["memory", "zarr", "start", "wide"]:
        globals()[part]()
