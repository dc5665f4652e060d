"""Run one peer on one scan: ``python tissue_peers.py PEER scan.npz result.npz``.

`tissue.py` calls this in an environment of its own, because antspyx caps NumPy. The scan holds `image`, `mask` and
`spacing`. The result holds `labels`, `bias`, and the `wall` and `cpu` seconds without imports.
"""

import importlib
import sys
import time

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


PEERS = {"atropos": (atropos, "ants"), "hmrf": (hmrf, "dipy.segment.tissue"), "gmm": (gmm, "sklearn.mixture")}

if __name__ == "__main__":
    name, source, target = sys.argv[1:]
    peer, module = PEERS[name]
    importlib.import_module(module)
    with np.load(source) as scan:
        arguments = scan["image"], scan["mask"], scan["spacing"].tolist()
    wall, cpu = time.perf_counter(), time.process_time()
    labels, bias = peer(*arguments)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    np.savez_compressed(target, labels=labels.astype(np.uint8), bias=bias.astype(np.float32), wall=wall, cpu=cpu)
