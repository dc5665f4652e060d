"""Grey matter that myelin makes brighter than the cerebral cortex: the deep nuclei and the cerebellar cortex."""

from dataclasses import dataclass

import numpy as np

from xstmix.tissue.grids import Grid, Positions, pick, place

# Ellipsoids in the right half of the brain: centre and half-axes in MNI mm, and the turn about the vertical in degrees.
_NUCLEI = [((11, -19, 6), (14, 20, 13), 20), ((23, 0, 0), (9, 21, 14), 20)]  # thalamus; putamen and pallidum
_CEREBELLUM = [((24, -63, -43), (34, 29, 24), 0), ((0, -60, -28), (30, 24, 26), 0)]  # hemisphere; vermis
# Up to this brightness, on the way from GM to WM, a region needs no correction. The nuclei's outline takes in some WM.
_LIKE_CORTEX = (0.2, 0.1)
_MOST = 0.55  # takes voxels up to the brightness of WM into GM, where the atlas is sure of the region


def outline(white: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """The two regions (2, n0, n1, n2) in ICBM152, from its map of WM, which calls the nuclei half white."""
    at = np.ix_(*((affine[i, 3] + affine[i, i] * np.arange(n)).astype(np.float32) for i, n in enumerate(white.shape)))
    regions = [(_NUCLEI, (0.91 - white) / 0.15), (_CEREBELLUM, (0.6 - white) / 0.4)]
    return np.stack(
        [np.max([_within(at, *e) for e in ellipsoids], 0) * grey.clip(0, 1) for ellipsoids, grey in regions]
    )


def _within(at: tuple[np.ndarray, ...], centre: tuple[int, ...], half: tuple[int, ...], turn: int) -> np.ndarray:
    dx, dy, cos, sin = np.abs(at[0]) - centre[0], at[1] - centre[1], np.cos(np.radians(turn)), np.sin(np.radians(turn))
    offsets = cos * dx + sin * dy, cos * dy - sin * dx, at[2] - centre[2]
    radius = np.sqrt(sum((offset / length) ** 2 for offset, length in zip(offsets, half, strict=True)))
    return np.clip((1.15 - radius) / 0.2, 0, 1)


@dataclass(frozen=True)
class Myelin:
    """How much brighter than the cerebral cortex the grey matter of one scan is."""

    grid: Grid
    excess: np.ndarray  # (*grid.shape): 0 is as bright as the cortex, and 1 as bright as WM
    means: np.ndarray  # (3, D), of the tissues

    @classmethod
    def measure(cls, grid: Grid, regions: np.ndarray, x: np.ndarray, means: np.ndarray) -> "Myelin | None":
        """From corrected values `x` of the first channel on `grid`. None if all `regions` are as dark as the cortex."""
        _, grey, white = means[:, 0]
        excess = np.zeros(grid.shape, np.float32)
        for share, usual in zip(regions, _LIKE_CORTEX, strict=True):
            brightness = (x[share > 0.5] - grey) / (white - grey)
            if len(brightness := brightness[brightness > -0.5]):
                # Its brightest parts lie about twice as far from the cortex as its darker third does.
                excess += share * np.clip(2 * (np.quantile(brightness, 0.35) - usual), 0, _MOST)
        return cls(grid, excess, means) if excess.any() else None

    def darken(self, x: np.ndarray, at: Positions) -> None:
        """Take the excess off contiguous, corrected values `x` (D, n0, n1, n2). Dark voxels, such as CSF, stay."""
        excess = self.grid.interpolate(self.excess, at)
        near = np.flatnonzero(excess > 1e-3)
        values, shift = pick(x, near), (self.means[2] - self.means[1])[:, None] * excess.take(near)
        place(values - shift * np.clip(0.5 + 0.5 * (values[0] - self.means[1, 0]) / shift[0], 0, 1), near, x)
