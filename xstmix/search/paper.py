"""The start of Blekas et al. (2007): each voxel's least-squares coefficients, then the best of 10 runs of k-means."""

from dataclasses import replace

import numpy as np

from xstmix.maths.bases import Family
from xstmix.maths.curves import Tile
from xstmix.maths.model import FREE_GAIN
from xstmix.maths.mstep import maximise
from xstmix.search import noise
from xstmix.search.kmeans import kmeans
from xstmix.search.sample import Sample
from xstmix.search.search import Found, first_pull
from xstmix.search.spec import Spec

_RUNS = 10
_TERMS = 8  # where the size of the basis is still to be chosen
_RIDGE = 0.1  # of the information in a complete curve
_BATCH = 2**22


def coefficients(tile: Tile, basis: np.ndarray) -> np.ndarray:
    """(terms, n) in an orthonormal `basis` (T, terms). Those of a curve with gaps shrink towards the average curve."""
    right = tile.y @ basis
    if tile.seen is None:
        return right.T
    p = basis.shape[1]
    pairs = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
    ridge = _RIDGE * (1 - tile.count / tile.count.max()) + 1e-6
    step = max(1, _BATCH // p**2)
    for first in range(0, len(right), step):
        rows = slice(first, first + step)
        normal = (tile.seen[rows] @ pairs).reshape(-1, p, p) + ridge[rows, None, None] * np.eye(p)
        right[rows] = np.linalg.solve(normal, right[rows, :, None])[..., 0]
    return right.T


def kmeans_start(sample: Sample, spec: Spec) -> Found:
    used = sample.units.used
    model = spec.plain_model(sample.units, tuple(noise.nuisances(sample, spec)[1]))
    if isinstance(spec.basis, str):
        family = Family(spec.basis, spec.times, used)
        basis = family(min(spec.terms or _TERMS, family.most, 32))
    else:
        basis = spec.basis
    span = np.linalg.svd(basis * used[:, None], full_matrices=False)
    orthonormal = span.U[:, 1e-10 * span.S[0] < span.S]
    points = coefficients(sample.tile(model.levelled), orthonormal)
    overlap = model.directions.vectors @ orthonormal
    points = np.ascontiguousarray(points - overlap.T @ (overlap @ points), np.float32)
    z = kmeans(points, max(spec.Ks), _RUNS, 100, np.random.default_rng(spec.seed))
    z = z[z.any(axis=1)]
    model = model.with_curves(np.zeros((len(z), len(used))))
    model = maximise(model, sample.sums(model, z))
    return Found(sample, replace(model, gain=FREE_GAIN * spec.gain), z, first_pull(spec))
