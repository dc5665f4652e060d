"""Regular grids of points among the voxels, and separable maps between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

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

    @property
    def affine(self) -> np.ndarray:
        """The 4×4 map from this grid's indices to the scan's."""
        matrix = np.diag([*self.step, 1.0])
        matrix[:3, 3] = self.start
        return matrix

    def tents(self, at: Positions) -> list[np.ndarray]:
        """For each axis, the weights (position, point) of linear interpolation. The ends extend outwards."""
        return [
            np.maximum(1 - np.abs(np.clip((x - a) / h, 0, n - 1)[:, None] - np.arange(n)), 0).astype(np.float32)
            for x, a, h, n in zip(at, self.start, self.step, self.shape, strict=True)
        ]

    def interpolate(self, values: np.ndarray, at: Positions) -> np.ndarray:
        """Trilinear interpolation of `values` (..., *shape)."""
        tents = self.tents(at)
        near = [slice(used[0], used[-1] + 1) for used in (np.flatnonzero(tent.any(0)) for tent in tents)]
        return transform(values[(..., *near)], [tent[:, part] for tent, part in zip(tents, near, strict=True)])


def transform(values: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Apply one matrix (new, old) along each of the last three axes."""
    *lead, n0, n1, n2 = values.shape
    first, second, third = matrices
    values = (first @ values.reshape(*lead, n0, n1 * n2)).reshape(*lead, len(first), n1, n2)
    values = second @ values
    return (values.reshape(-1, n2) @ third.T).reshape(*values.shape[:-1], len(third))
