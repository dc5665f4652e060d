"""Keeping hot voxels and spikes from shaping the model."""

import numpy as np

from xstmix.maths.compiled import kernel
from xstmix.maths.estep import Likelihood
from xstmix.maths.model import Bounds, Model
from xstmix.search.sample import Sample

_FAR = 3  # times the usual squared distance


@kernel
def _nearest_neighbour(y: np.ndarray, seen: np.ndarray, adjacent: np.ndarray, out: np.ndarray) -> None:
    """The mean squared difference from the most alike neighbour, over the frames that both observe."""
    gaps = len(seen) > 0
    for i in range(len(y)):
        for side in range(0, len(adjacent), 2):
            j = adjacent[side, i]
            if j >= 0:
                total, count = np.float32(0), np.float32(0)
                for t in range(y.shape[1]):
                    both = seen[i, t] * seen[j, t] if gaps else np.float32(1)
                    total += both * (y[i, t] - y[j, t]) ** 2
                    count += both
                if count > 0:
                    out[i], out[j] = min(out[i], total / count), min(out[j], total / count)


def lone_voxels(sample: Sample, levelled: bool) -> np.ndarray:
    """Which voxels are unlike all of their neighbours, and have little company elsewhere."""
    tile = sample.tile(levelled)
    gap = np.full(sample.n + 1, np.inf, np.float32)
    _nearest_neighbour(tile.y, tile.y[:0] if tile.seen is None else tile.seen, sample.adjacent, gap)
    known = np.isfinite(gap)
    if sample.n < 100 or known.sum() < sample.n / 2:
        return np.zeros(sample.n, bool)
    usual = np.maximum(gap[sample.adjacent].min(axis=0, initial=np.inf), np.median(gap[known]))
    usual = np.where(np.isfinite(usual), usual, np.median(gap[known]))
    energy = tile.squares.sum(axis=1) / tile.count.clip(1)
    lone = np.where(known[:-1], gap[:-1] > _FAR * usual + 1e-6, energy > 10 * _FAR * np.quantile(energy, 0.9) + 1e-6)
    suspects = np.flatnonzero(lone)
    if len(suspects) >= (company := max(10, sample.n // 500)):  # a class that is scattered, and not clumped
        step = -(-len(suspects) // 1000)
        y, others = tile.y[suspects].astype(float), tile.y[suspects[::step]].astype(float)
        distances = (y * y).sum(axis=1)[:, None] + (others * others).sum(axis=1) - 2 * y @ others.T
        alike = distances < (_FAR * usual[suspects] * tile.count[suspects] + 1e-6)[:, None]
        lone[suspects] = step * alike.sum(axis=1) < company
    return lone


def bounds_of(sample: Sample, model: Model, z: np.ndarray) -> Bounds:
    """What is ordinary in each cluster, with a wide margin."""
    tile = sample.tile(model.levelled)
    distance = Likelihood(model).score(tile).distance
    labels, rows = z.argmax(axis=0), []
    for k in range(model.K):
        members = np.flatnonzero(labels == k)
        if len(members) < 3:
            rows.append((1.0, 1e20, -1e20, 1e20))
            continue
        each = distance[k, members] / tile.count[members].clip(1)
        typical, high = np.quantile(each, (0.5, 0.99), method="lower")
        lowest, highest = np.quantile(tile.level[members], (0.02, 0.98), method="nearest")
        margin = 2 * (highest - lowest)
        rows.append((max(typical, 0.5), _FAR * max(high, 1), lowest - margin, highest + margin))
    return Bounds(*np.array(rows, float).T)
