"""Run one method on one scan: ``python tissue_peers.py METHOD scan.npz result.npz``.

`tissue.py` calls this with the interpreter of the peers' own environment, because antspyx caps NumPy. The scan holds
`image`, `mask` and `spacing`. The result holds `labels`, `bias`, each run's `wall` and `cpu` seconds without imports,
and the process's `peak` memory in bytes.
"""

import importlib
import re
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np


def atropos(image, mask, spacing):
    """N4 with a 200 mm spline and 3 levels of 10 iterations, then Atropos with an MRF weight of 0.3."""
    import ants

    scan, inside = (ants.from_numpy(a.astype(np.float32), spacing=tuple(spacing)) for a in (image, mask))
    flat = ants.n4_bias_field_correction(
        scan, mask=inside, shrink_factor=4, spline_param=200, convergence={"iters": [10, 10, 10], "tol": 1e-7}
    )
    labels = ants.atropos(a=flat, x=inside, i="kmeans[3]", m="[0.3,1x1x1]", c="[5,0]")["segmentation"].numpy()
    return labels, image / np.maximum(flat.numpy(), 1e-9)


def hmrf(image, mask, spacing):
    """dipy's hidden Markov random field with beta = 0.1."""
    from dipy.segment.tissue import TissueClassifierHMRF

    _, labels, _ = TissueClassifierHMRF(verbose=False).classify(image.astype(float) * mask, 3, 0.1, max_iter=10)
    return labels * mask, np.ones_like(image)


def gmm(image, mask, spacing):
    """scikit-learn's Gaussian mixture, with its components sorted by mean."""
    from sklearn.mixture import GaussianMixture

    values = image[mask][:, None].astype(float)
    model = GaussianMixture(3, random_state=0).fit(values)
    labels = np.zeros(image.shape)
    labels[mask] = model.means_[:, 0].argsort().argsort()[model.predict(values)] + 1
    return labels, np.ones_like(image)


def ours(atlas, image, mask, spacing):
    """xstmix, from an array in memory to arrays in memory."""
    from tissue_scans import Scan

    result = Scan(image, mask, spacing, None).segment(atlas=atlas)
    return result.labels.values, result.bias.values


def peak_memory():
    """In bytes, where Linux tells it. `getrusage` would include the parent's memory."""
    status = Path("/proc/self/status")
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) if status.exists() else np.nan


METHODS = {  # the function, what to import before the clock starts, and the number of runs
    "atropos": (atropos, "ants", 1),
    "hmrf": (hmrf, "dipy.segment.tissue", 1),
    "gmm": (gmm, "sklearn.mixture", 1),
    "xstmix": (partial(ours, "icbm152"), "xstmix.segmentation", 4),
    "xstmix-no-atlas": (partial(ours, None), "xstmix.segmentation", 4),
}

if __name__ == "__main__":
    name, source, target = sys.argv[1:]
    method, module, runs = METHODS[name]
    importlib.import_module(module)
    with np.load(source) as scan:
        arguments = scan["image"], scan["mask"], scan["spacing"].tolist()
    clocks = [(time.perf_counter(), time.process_time())]
    for _ in range(runs):
        labels, bias = method(*arguments)
        clocks.append((time.perf_counter(), time.process_time()))
    wall, cpu = np.diff(clocks, axis=0).T
    images = {"labels": labels.astype(np.uint8), "bias": bias.astype(np.float32)}
    np.savez_compressed(target, wall=wall, cpu=cpu, peak=peak_memory(), **images)
