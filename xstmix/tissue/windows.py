"""Overlapping windows: the histogram of each, and the linear combination of their predictions.

A window is a tent centred on a point of a grid, and reaches to the next points. The tents add up to 1 at every voxel.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from xstmix.tissue.gaussians import Components, responsibilities
from xstmix.tissue.grids import Grid, Positions

_BINS = {1: 96, 2: 32}  # along each channel
_AT_ONCE = 4096  # voxels, to stay in the cache


@dataclass(frozen=True)
class Bins:
    """Intensities rounded to a few hundred values."""

    points: np.ndarray  # (N, D): the mean of each bin that is in use
    index: np.ndarray  # (n,): the bin of each voxel

    @classmethod
    def of(cls, values: np.ndarray) -> "Bins":
        """Bin `values` (D, n) evenly over their range."""
        count = _BINS.get(len(values), 10)
        index = np.zeros(values.shape[1], np.intp)
        for channel in values:
            index = index * (count + 1) + np.rint((channel - channel.min()) * (count / (np.ptp(channel) or 1))).astype(
                int
            )
            index = (np.cumsum(np.bincount(index) > 0) - 1)[index]
        sizes = np.bincount(index)
        return cls(np.stack([np.bincount(index, channel) / sizes for channel in values], 1), index)


def cover(sample: Grid, spacing: tuple[float, ...], width: float) -> Grid:
    """Centres of windows about `width` wide, from one end of `sample` to the other."""
    spans = [float(x[-1] - x[0]) for x in sample.positions]
    steps = [round(2 * span * size / width) for span, size in zip(spans, spacing, strict=True)]
    step = tuple(span / n if n else 1.0 for span, n in zip(spans, steps, strict=True))
    return Grid(sample.start, step, tuple(n + 1 for n in steps))


def histograms(centres: Grid, at: Positions, used: np.ndarray, bins: Bins) -> np.ndarray:
    """Each window's counts (W, N) of the binned voxels, which are those `used` among the points `at`."""
    index = np.zeros(used.shape, np.intp)
    index[used] = bins.index
    counts = np.zeros((np.prod(centres.shape), len(bins.points)))
    for part, windows, weights in _cells(centres, at, used):
        binned = index[part][used[part]]
        for window, weight in zip(windows, weights, strict=True):
            counts[window] += np.bincount(binned, weight, len(bins.points))
    return counts


def blend(
    centres: Grid, components: Components, members: np.ndarray, at: Positions, values: np.ndarray, used: np.ndarray
) -> np.ndarray:
    """The windows' probabilities of the three tissues, weighted by their tents: (3, n0, n1, n2), and 0 if not `used`.

    `members` (3, J) says how much each component counts for each tissue, and `values` (D, n0, n1, n2) lie at the points `at`.
    """
    coefficients = components.coefficients().astype(np.float32)
    blended = np.zeros((3, *used.shape), np.float32)
    for part, windows, weights in _cells(centres, at, used):
        inside = used[part]
        points = np.stack([channel[part][inside] for channel in values])
        mixed = np.empty((3, points.shape[1]), np.float32)
        for start in range(0, points.shape[1], _AT_ONCE):
            some = slice(start, start + _AT_ONCE)
            shares = responsibilities(coefficients[windows], points[:, some].T, weights[:, some])
            mixed[:, some] = members @ shares.sum(0)
        for plane, probability in zip(blended, mixed, strict=True):
            plane[part][inside] = probability
    return blended


def _cells(
    centres: Grid, at: Positions, used: np.ndarray
) -> Iterator[tuple[tuple[slice, ...], np.ndarray, np.ndarray]]:
    """Each box between neighbouring centres: its slices, its up to 8 windows, and their weights at the used voxels."""
    number = np.arange(np.prod(centres.shape)).reshape(centres.shape)
    for (p0, c0, w0), (p1, c1, w1), (p2, c2, w2) in itertools.product(*map(_intervals, centres.tents(at))):
        inside = np.flatnonzero(used[p0, p1, p2])
        if len(inside):
            plane = (w1[:, None, :, None] * w2[:, None, :]).reshape(len(w1) * len(w2), -1)
            weights = (w0[:, None, :, None] * plane[:, None, :]).reshape(len(w0) * len(plane), -1)
            yield (p0, p1, p2), number[c0, c1, c2].ravel(), weights.take(inside, 1)


def _intervals(tents: np.ndarray) -> list[tuple[slice, slice, np.ndarray]]:
    left = np.minimum((tents > 0).argmax(1), max(tents.shape[1] - 2, 0))
    bounds = [0, *np.flatnonzero(np.diff(left)) + 1, len(left)]
    pairs = [(slice(a, b), slice(left[a], left[a] + 2)) for a, b in itertools.pairwise(bounds)]
    return [(part, near, np.ascontiguousarray(tents[part, near].T)) for part, near in pairs]
