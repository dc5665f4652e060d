"""Overlapping windows: where they lie, and the histogram of each.

A window is a tent centred on a point of a grid, and reaches to the next points. The tents add up to 1 at every voxel.
"""

from dataclasses import dataclass

import numpy as np

from xstmix.tissue import kernels
from xstmix.tissue.grids import Grid, Positions

_BINS = {1: 96, 2: 32}  # along each channel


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
            steps = np.rint((channel - channel.min()) * (count / (np.ptp(channel) or 1)))
            index = index * (count + 1) + steps.astype(np.intp)
            index = (np.cumsum(np.bincount(index) > 0) - 1)[index]
        sizes = np.bincount(index)
        return cls(np.stack([np.bincount(index, channel) / sizes for channel in values], 1), index)


def cover(sample: Grid, spacing: tuple[float, ...], width: float) -> Grid:
    """Centres of windows about `width` wide, from one end of `sample` to the other."""
    spans = [float(x[-1] - x[0]) for x in sample.positions]
    steps = [round(2 * span * size / width) for span, size in zip(spans, spacing, strict=True)]
    step = tuple(span / n if n else 1.0 for span, n in zip(spans, steps, strict=True))
    return Grid(sample.start, step, tuple(n + 1 for n in steps))


def histograms(centres: Grid, at: Positions, sites: np.ndarray, bins: Bins) -> np.ndarray:
    """Each window's counts (W, N) of the binned voxels, whose flat indices among the points `at` are `sites`."""
    counts = np.zeros((np.prod(centres.shape), len(bins.points)))
    for part, which, weights in centres.corners(at, sites):
        kernels.count(bins.index[part], which, weights, counts)
    return counts
