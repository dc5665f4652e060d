"""Partial volume in context: which blends of tissue occur among neighbours like these.

A regression, learned from the scan itself, predicts each voxel from its neighbours alone, so the prediction holds none
of the voxel's own noise. Voxels with like predictions form one mixture of finely graded blends. These mixtures share
the tissue means and the noise, and differ in their weights. So the amount of smoothing follows the noise and the voxel
size of the scan, and thin structures survive.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from xstmix.tissue import kernels
from xstmix.tissue.mixtures import Mixtures, fit_contexts
from xstmix.tissue.windows import Bins

REACH = 2  # voxels
_KNOTS = 8  # the regression's coefficients vary with the local intensity, linearly between this many values
_LEVELS = 48
_AT_ONCE = 8192  # voxels, to stay in the cache


class Neighbours:
    """Those along `axes` in an image `padded` with `REACH` voxels at both ends of each, and NaN outside the mask."""

    def __init__(self, padded: np.ndarray, axes: tuple[int, ...]) -> None:
        steps = [int(np.prod(padded.shape[axis + 1 :])) for axis in axes]
        moves = [move for move in itertools.product((-1, 0, 1), repeat=len(axes)) if move > (0,) * len(axes)]
        shells = [[np.dot(m, steps) for m in moves if np.count_nonzero(m) == n + 1] for n in range(len(axes))]
        shells.append([2 * step for step in steps])
        self._flat = padded.ravel()
        self._offsets = np.concatenate(shells)
        self._ends = np.cumsum([0, *map(len, shells)])

    def describe(self, sites: np.ndarray) -> np.ndarray:
        """Features (F, n) of the neighbours of the voxels with the flat indices `sites`, which lie within the padding.

        Neighbours are paired with their opposites, in shells of equal distance, and absent ones take the mean of those
        nearby. Each shell gives its mean, the mean difference within its pairs (an edge) and the spread between its
        pairs (a sheet or a ridge). Then come the means of all but one of the nearest pairs, for voxels that are no
        cubes, the share of the nearest neighbours that are absent, and 1.
        """
        out = np.empty((3 * (len(self._ends) - 1) + self._ends[1] + 1, len(sites)), np.float32)
        kernels.describe(self._flat, sites, self._offsets, self._ends, out)
        return out


@dataclass(frozen=True)
class Context:
    """The regression on the neighbours, and a mixture for each level of its prediction."""

    knots: np.ndarray  # (_KNOTS,), evenly spaced
    coefficients: np.ndarray  # (_KNOTS, F)
    edges: np.ndarray  # between the levels
    mixtures: Mixtures

    @classmethod
    def learn(cls, features: np.ndarray, values: np.ndarray, means: np.ndarray, dry: bool) -> "Context":
        """From the `features` (F, n) and `values` (D, n) of some voxels, and a guess of the tissue `means` (3, D)."""
        knots = np.linspace(means[0, 0], means[2, 0] + 0.05, _KNOTS, dtype=np.float32)
        size = len(features)
        gram, sums = 1e-2 * np.eye(_KNOTS * size), np.zeros(_KNOTS * size)
        for start in range(0, values.shape[1], _AT_ONCE):
            some, own = features[:, start : start + _AT_ONCE], values[0, start : start + _AT_ONCE]
            tents = _tents(knots, some[0])
            interval = np.minimum((tents > 0).argmax(0), _KNOTS - 2)
            for k in range(_KNOTS - 1):
                chosen, terms = np.flatnonzero(interval == k), slice(k * size, (k + 2) * size)
                design = (tents[k : k + 2, None, chosen].astype(float) * some.take(chosen, 1)).reshape(2 * size, -1)
                gram[terms, terms] += design @ design.T
                sums[terms] += design @ own[chosen]
        coefficients = np.linalg.solve(gram, sums).reshape(_KNOTS, -1).astype(np.float32)
        predicted = _predict(knots, coefficients, features)
        low, high = np.quantile(predicted, [0.005, 0.98])
        edges = np.linspace(low, high, _LEVELS - 1, dtype=np.float32)
        bins = Bins.of(values)
        cells = _level(edges, predicted) * len(bins.points) + bins.index
        counts = np.bincount(cells, minlength=_LEVELS * len(bins.points)).reshape(_LEVELS, -1)
        return cls(knots, coefficients, edges, fit_contexts(bins.points, counts, means, dry))

    def choose(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mixture (n, 1) of each voxel with these `features` (F, n), and its weight."""
        which = _level(self.edges, _predict(self.knots, self.coefficients, features))[:, None]
        return which, np.ones(which.shape, np.float32)


def _tents(knots: np.ndarray, local: np.ndarray) -> np.ndarray:
    return np.maximum(1 - np.abs(np.clip(local, knots[0], knots[-1]) - knots[:, None]) / (knots[1] - knots[0]), 0)


def _predict(knots: np.ndarray, coefficients: np.ndarray, features: np.ndarray) -> np.ndarray:
    return (_tents(knots, features[0]) * (coefficients @ features)).sum(0)


def _level(edges: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.clip((predicted - edges[0]) / max(edges[1] - edges[0], 1e-6) + 1, 0, len(edges)).astype(np.int32)
