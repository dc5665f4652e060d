"""Regular grids of points among the voxels, and separable maps between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xstmix.tissue import kernels

_AT_ONCE = 8192  # voxels, to stay in the cache

Positions = Sequence[np.ndarray]  # voxel indices along each of three axes; the points are their product


@dataclass(frozen=True)
class Grid:
    """Points at `start + step * i` along each axis, in voxel indices of the scan."""

    start: tuple[float, ...]
    step: tuple[float, ...]
    shape: tuple[int, ...]

    @property
    def positions(self) -> Positions:
        return [a + h * np.arange(n) for a, h, n in zip(self.start, self.step, self.shape, strict=True)]

    def within(self, region: tuple[slice, ...]) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """Where the points of a grid of whole voxels that fall in `region` lie in its block, and in the grid."""
        in_block, in_grid = [], []
        for x, step, part in zip(self.positions, self.step, region, strict=True):
            first, last = np.searchsorted(x, [part.start, part.stop]).tolist()
            low, high = (int(x[first]) - part.start, int(x[last - 1]) - part.start + 1) if last > first else (0, 0)
            in_block.append(slice(low, high, int(step)))
            in_grid.append(slice(first, last))
        return tuple(in_block), tuple(in_grid)

    def places(self, at: Positions) -> list[np.ndarray]:
        """The positions as fractional indices of this grid. The ends extend outwards."""
        axes = zip(at, self.start, self.step, self.shape, strict=True)
        return [np.clip((x - a) / h, 0, n - 1) for x, a, h, n in axes]

    def corners(self, at: Positions, sites: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Parts of `sites`, which are ascending flat indices among the points `at`, each with the flat indices (n, 8)
        of the grid points round its sites, and their trilinear weights (n, 8)."""
        shape = np.array([len(x) for x in at])
        lower, past = np.zeros((3, shape.max(), 2), np.int32), np.zeros((3, shape.max()), np.float32)
        for axis, x in enumerate(self.places(at)):
            stride = np.prod(self.shape[axis + 1 :])
            lower[axis, : len(x)], past[axis, : len(x)] = stride * np.column_stack([np.floor(x), np.ceil(x)]), x % 1
        for start in range(0, len(sites), _AT_ONCE):
            some = sites[(part := slice(start, start + _AT_ONCE))]
            which, weights = np.empty((len(some), 8), np.int32), np.empty((len(some), 8), np.float32)
            kernels.corners(some, shape, lower, past, which, weights)
            yield part, which, weights

    def interpolate(self, values: np.ndarray, at: Positions) -> np.ndarray:
        """Trilinear interpolation of `values` (..., *shape)."""
        places = self.places(at)
        near = [slice(int(x.min()), int(np.ceil(x.max())) + 1) for x in places]
        tents = [1 - np.abs(x[:, None] - np.arange(s.start, s.stop)) for x, s in zip(places, near, strict=True)]
        return transform(
            values[..., near[0], near[1], near[2]], [np.maximum(tent, 0).astype(np.float32) for tent in tents]
        )


def pick(planes: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """The values (C, n) of `planes` (C, n0, n1, n2) at the flat indices `sites`."""
    return planes.reshape(len(planes), -1).take(sites, 1)


def place(rows: np.ndarray, sites: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """The reverse of `pick`: write to contiguous `planes`, and return them."""
    for plane, row in zip(planes.reshape(len(planes), -1), rows, strict=True):
        plane[sites] = row
    return planes


def transform(values: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Apply one matrix (new, old) along each of the last three axes."""
    *lead, n0, n1, n2 = values.shape
    first, second, third = matrices
    values = (first @ values.reshape(*lead, n0, n1 * n2)).reshape(*lead, len(first), n1, n2)
    values = second @ values
    return (values.reshape(-1, n2) @ third.T).reshape(*values.shape[:-1], len(third))
