"""Partial volume in context: which blends of tissue occur among neighbours like these.

A regression, learned from the scan itself, predicts each voxel from its neighbours alone, so the prediction holds none
of the voxel's own noise. Voxels with like predictions form one mixture of finely graded blends. These mixtures share
the tissue means and the noise, and differ in their weights. So the amount of smoothing follows the noise and the voxel
size of the scan, and thin structures survive.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from xstmix.tissue.gaussians import monomials, relative
from xstmix.tissue.mixtures import Mixtures, fit_contexts
from xstmix.tissue.windows import Bins

REACH = 2  # voxels
_KNOTS = 5  # the regression's coefficients vary with the local intensity, linearly between this many values
_LEVELS = 48
_AT_ONCE = 8192  # voxels, to stay in the cache


def describe(padded: np.ndarray, where: np.ndarray, axes: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Features (F, n) of the neighbours along `axes` of the voxels `where`, some voxels at a time.

    `padded` has `REACH` more voxels than `where` at both ends of `axes`, and NaN outside the mask. Neighbours are
    paired with their opposites, in shells of equal distance. Each shell gives its mean, the mean difference within its
    pairs (an edge) and the spread between its pairs (a sheet or a ridge). The first feature is the nearest shell's mean.
    """
    steps = [int(np.prod(padded.shape[axis + 1 :])) for axis in axes]
    moves = [move for move in itertools.product((-1, 0, 1), repeat=len(axes)) if move > (0,) * len(axes)]
    shells = [[np.dot(m, steps) for m in moves if np.count_nonzero(m) == n + 1] for n in range(len(axes))]
    shells.append([2 * step for step in steps])
    offsets = np.concatenate(shells)
    bounds = list(itertools.pairwise([0, *itertools.accumulate(map(len, shells))]))
    flat = padded.ravel()
    sites = np.flatnonzero(np.pad(where, [(REACH * (axis in axes),) * 2 for axis in range(3)]))
    for start in range(0, len(sites), _AT_ONCE):
        some = sites[start : start + _AT_ONCE] - offsets.max()
        pairs = np.empty((2, len(offsets), len(some)), np.float32)
        for row, offset in zip(pairs.reshape(-1, len(some)), [*offsets, *-offsets], strict=True):
            flat[offsets.max() + offset :].take(some, out=row, mode="clip")
        absent = _fill(pairs, flat[some + offsets.max()], len(axes))
        middle, gap = (pairs[0] + pairs[1]) / 2, np.abs(pairs[0] - pairs[1])
        features = []
        for a, b in bounds:
            features += [middle[a:b].mean(0), gap[a:b].mean(0), middle[a:b].std(0)]
        yield np.stack([*features, *middle[1 : len(axes)], absent, np.ones_like(absent)])


def _fill(pairs: np.ndarray, own: np.ndarray, faces: int) -> np.ndarray:
    """Give absent neighbours the mean of the nearer ones, and return the share of the nearest that were absent."""
    absent = np.zeros_like(own)
    rim = np.flatnonzero(np.isnan(pairs.sum((0, 1))))
    values = pairs.take(rim, 2)
    gone = np.isnan(values)
    present = (~gone[:, : faces**2]).sum((0, 1), dtype=np.float32)
    values[gone] = 0
    mean = np.where(present > 0, values[:, : faces**2].sum((0, 1)) / np.maximum(present, 1), own[rim])
    pairs[:, :, rim] = values + gone * mean
    absent[rim] = gone[:, :faces].mean((0, 1))
    return absent


@dataclass(frozen=True)
class Context:
    """The regression on the neighbours, and a mixture for each level of its prediction."""

    knots: np.ndarray  # (_KNOTS,), evenly spaced
    coefficients: np.ndarray  # (_KNOTS, F)
    edges: np.ndarray  # between the levels
    mixtures: Mixtures

    @classmethod
    def learn(cls, features: np.ndarray, values: np.ndarray, means: np.ndarray) -> "Context":
        """From the `features` (F, n) and `values` (D, n) of some voxels, and a guess of the tissue `means` (3, D)."""
        knots = np.linspace(means[0, 0], means[2, 0] + 0.05, _KNOTS, dtype=np.float32)
        size = _KNOTS * len(features)
        gram, sums = 1e-2 * np.eye(size), np.zeros(size)
        for start in range(0, values.shape[1], _AT_ONCE):
            some = features[:, start : start + _AT_ONCE]
            design = (_tents(knots, some[0])[:, None] * some).reshape(size, -1).astype(float)
            gram += design @ design.T
            sums += design @ values[0, start : start + _AT_ONCE]
        coefficients = np.linalg.solve(gram, sums).reshape(_KNOTS, -1).astype(np.float32)
        predicted = _predict(knots, coefficients, features)
        edges = np.linspace(*np.quantile(predicted, [0.005, 0.98]), _LEVELS - 1)
        bins = Bins.of(values)
        cells = _level(edges, predicted) * len(bins.points) + bins.index
        counts = np.bincount(cells, minlength=_LEVELS * len(bins.points)).reshape(_LEVELS, -1)
        return cls(knots, coefficients, edges, fit_contexts(bins.points, counts, means))

    def tissues(self, features: Iterable[np.ndarray], values: np.ndarray, channels: np.ndarray) -> np.ndarray:
        """Tissue probabilities (3, n), from what `describe` yields and the voxels' own `values` in some `channels`."""
        forms = self.mixtures.components.marginal(channels).coefficients().astype(np.float32)
        constants, shared = np.ascontiguousarray(forms[:, :, 0].T), forms[0, :, 1:]
        tissues, start = np.empty((3, values.shape[1]), np.float32), 0
        for some in features:
            part = slice(start, start := start + some.shape[1])
            level = _level(self.edges, _predict(self.knots, self.coefficients, some))
            shares = shared @ monomials(values[:, part].T)[1:] + constants.take(level, 1)
            tissues[:, part] = self.mixtures.members @ relative(shares)
        return tissues / tissues.sum(0)


def _tents(knots: np.ndarray, local: np.ndarray) -> np.ndarray:
    return np.maximum(1 - np.abs(np.clip(local, knots[0], knots[-1]) - knots[:, None]) / (knots[1] - knots[0]), 0)


def _predict(knots: np.ndarray, coefficients: np.ndarray, features: np.ndarray) -> np.ndarray:
    return (_tents(knots, features[0]) * (coefficients @ features)).sum(0)


def _level(edges: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.clip((predicted - edges[0]) / max(edges[1] - edges[0], 1e-6) + 1, 0, len(edges)).astype(np.intp)
