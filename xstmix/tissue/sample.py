"""A bounded sample of a scan on a regular grid. It depends on where the brain lies, and never on the chunks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from xstmix.tissue.grids import Grid

BRAIN_LENGTH = 180.0  # mm
_LEAST_VOXELS = 100
_STRAY = 0.01  # of the largest plane
_POINTS = 1_000_000  # at most, in the box: about one in 2 mm


@dataclass(frozen=True)
class Sample:
    """The values (D, *grid.shape) of a scan on a regular grid, with NaN where there are none."""

    values: np.ndarray
    grid: Grid
    spacing: tuple[float, ...]  # of the scan's voxels, scaled so that the brain is `BRAIN_LENGTH` long

    @property
    def steps(self) -> tuple[float, ...]:
        """The distance between the sample's points along each axis."""
        return tuple(step * size for step, size in zip(self.grid.step, self.spacing, strict=True))


def plan_sample(areas: Sequence[np.ndarray], spacing: tuple[float, ...]) -> tuple[Grid, tuple[float, ...]]:
    """The grid and the spacing of a `Sample`, from the number of voxels with data in each plane along each axis.

    The grid covers the bulk of the brain, and not the stray voxels that may lie far from it.
    """
    first, last = np.array([np.flatnonzero(area > _STRAY * area.max())[[0, -1]] for area in areas]).T
    counts, sizes = last - first + 1, np.array(spacing)
    sizes = sizes * BRAIN_LENGTH / (counts * sizes)[counts > 1].max(initial=sizes.min())
    step = np.ones(3, int)
    while np.prod(-(-counts // step)) > _POINTS:
        finest = np.where(counts > 8 * step, step * sizes, np.inf)
        step += finest < 1.3 * finest.min()
    start = (counts - 1) % step // 2
    grid = Grid(tuple((first + start).tolist()), tuple(step.tolist()), tuple((-((start - counts) // step)).tolist()))
    return grid, tuple(sizes.tolist())


def check_sample(sample: Sample) -> None:
    """Raise unless there are enough voxels for three tissues."""
    count = np.isfinite(sample.values).all(0).sum()
    if count < _LEAST_VOXELS:
        raise ValueError(
            f"Found {count} voxels with data in every channel, but three tissues need at least {_LEAST_VOXELS}. "
            "Check the mask, and that the scan is not empty."
        )


def without_islands(sample: Sample) -> Sample:
    """Leave out small objects that do not touch the brain, such as markers. They would bend the bias field."""
    objects, _ = ndimage.label(np.isfinite(sample.values[0]))
    sizes = np.bincount(objects.ravel())
    sizes[0] = 0
    small = sizes < 0.03 * sizes.max()
    if not 0 < sizes[small].sum() < 0.1 * sizes.sum():
        return sample
    return replace(sample, values=np.where(small[objects], np.nan, sample.values))


def without_air(sample: Sample) -> Sample:
    """Leave out the air and bone of a loose mask: many voxels near 0, and darker than the middle of the brain."""
    first = sample.values[0]
    present, middle = (
        v[np.isfinite(v)] for v in (first, first[*(slice(3 * n // 8, n - 3 * n // 8) for n in first.shape)])
    )
    if not middle.size:
        return sample
    floor = min(np.quantile(middle, 0.001), 0.18 * np.quantile(present, 0.9))
    if not 0.05 < np.mean(present < floor) < 0.9:
        return sample
    return replace(sample, values=np.where(first < floor, np.nan, sample.values))
