"""Bring an atlas onto a scan: a search over orientations, then SimpleITK's affine and demons registrations.

Both sides are compared as maps of tissue depth: 0 for CSF and outside, 1 for GM and 2 for WM. So the atlas needs no
template, and neither the contrast, the bias field nor the amount of CSF in the mask matters.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from xstmix.tissue.atlas import Atlas

_VOXEL = 4.0  # mm
_RADIUS = 40.0  # mm: how far a typical voxel lies from the centre along one axis
_MARGIN = 3  # voxels


@dataclass(frozen=True)
class Volume:
    """An image, and the 4×4 map from its indices to mm."""

    values: np.ndarray
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def coarse(self, blur: float = _VOXEL / 2) -> "Volume":
        """Smoothed by `blur` mm, thinned out to about `_VOXEL`, and with a margin."""
        step = np.maximum(np.rint(_VOXEL / self.spacing), 1).astype(int)
        values = ndimage.gaussian_filter(self.values, blur / self.spacing, mode="constant", truncate=3)
        view = np.diag([*step, 1.0])
        view[:3, 3] = -_MARGIN * step
        return Volume(np.pad(values[:: step[0], :: step[1], :: step[2]], _MARGIN), self.affine @ view)

    def points(self, where: np.ndarray) -> np.ndarray:
        """The positions (3, n) of the voxels `where`."""
        return _apply(self.affine, np.array(np.nonzero(where)))

    def at(self, points: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(self.values, _apply(np.linalg.inv(self.affine), points), order=1)

    def to_itk(self) -> Any:
        import SimpleITK as sitk

        image = sitk.GetImageFromArray(np.ascontiguousarray(self.values.T, np.float32))
        image.SetSpacing(self.spacing.tolist())
        image.SetOrigin(self.affine[:3, 3].tolist())
        image.SetDirection((self.affine[:3, :3] / self.spacing).ravel().tolist())
        return image


def depth_of(tissues: np.ndarray) -> np.ndarray:
    """Tissue depth from probabilities (3 or more, ...)."""
    return tissues[1] + 2 * tissues[2]


def register(atlas: Atlas, depth: np.ndarray, spacing: tuple[float, ...]) -> tuple[np.ndarray, float]:
    """The atlas's maps on the grid of `depth`, and by what factor they were stretched one way more than another.

    The header's orientation plays no part, so it may be wrong or absent.
    """
    assert atlas.affine is not None
    scan = Volume(depth, np.diag([*spacing, 1.0]))
    fixed, moving = scan.coarse(), Volume(depth_of(atlas.maps), atlas.affine).coarse()
    matrix = _affine(fixed, moving, _orientation(fixed, moving))
    everywhere = fixed.points(np.ones(fixed.values.shape, bool))
    moved = Volume(moving.at(_apply(matrix, everywhere)).reshape(fixed.values.shape), fixed.affine)
    near = ndimage.maximum_filter(depth > 0, 3)
    points = scan.points(near)
    points = _apply(matrix, points + [Volume(shift, fixed.affine).at(points) for shift in _demons(fixed, moved)])
    maps = np.zeros((len(atlas.maps), *depth.shape), np.float32)
    maps[:, near] = [Volume(values, atlas.affine).at(points) for values in atlas.maps]
    return maps, float(np.linalg.cond(matrix[:3, :3]))


def agreement(maps: np.ndarray, depth: np.ndarray, spacing: tuple[float, ...]) -> float:
    """The correlation of an atlas's depth with the scan's, both blurred within the brain. Its outline has no say."""
    inside, affine = depth > 0, np.diag([*spacing, 1.0])
    images = (inside.astype(np.float32), inside * depth_of(maps), depth)
    weight, *both = (Volume(values, affine).coarse(_VOXEL).values for values in images)
    placed, seen = (values[weight > 0.4] / weight[weight > 0.4] for values in both)
    if len(seen) < 3 or min(placed.std(), seen.std()) == 0:
        return 0.0
    return float(np.corrcoef(placed, seen)[0, 1])


def _apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return matrix[:3, :3] @ points + matrix[:3, 3:]


def _moments(volume: Volume) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centre, principal axes and variances along them of the brain."""
    points = volume.points(volume.values > 0.5)
    variances, axes = np.linalg.eigh(np.cov(points))
    return points.mean(1), axes, variances


def _orientation(fixed: Volume, moving: Volume) -> np.ndarray:
    """The best of the maps that match centre and size, and pair either the grids' axes or the principal axes."""
    (centre, axes, variances), (target, target_axes, target_variances) = _moments(fixed), _moments(moving)
    scale = np.sqrt(target_variances.sum() / variances.sum())
    turns = [
        np.eye(3)[list(order)] * signs
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ]
    chosen = np.zeros(fixed.values.shape, bool)
    chosen[::2, ::2, ::2] = ndimage.maximum_filter(fixed.values[::2, ::2, ::2] > 0.5, 3)
    points, values = fixed.points(chosen), fixed.values[chosen]
    candidates = []
    for turn in [*turns, *(target_axes @ turn @ axes.T for turn in turns)]:
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([scale * turn, target - scale * turn @ centre])
        candidates.append(matrix)
    return min(candidates, key=lambda matrix: np.square(moving.at(_apply(matrix, points)) - values).sum())


def _affine(fixed: Volume, moving: Volume, start: np.ndarray) -> np.ndarray:
    """Lengths count in `_RADIUS`, so that a step of the optimiser moves the brain as far whichever way it points."""
    import SimpleITK as sitk

    shrink = np.diag([*[1 / _RADIUS] * 3, 1])
    fixed, moving = (Volume(volume.values, shrink @ volume.affine) for volume in (fixed, moving))
    start, centre = shrink @ start @ np.linalg.inv(shrink), _moments(fixed)[0]
    shift = _apply(start, centre[:, None])[:, 0] - centre
    transform = sitk.AffineTransform(start[:3, :3].ravel().tolist(), shift.tolist(), centre.tolist())
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # sums over threads would depend on the machine
    method.SetMetricAsMeanSquares()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(3 / _RADIUS, 0.1 / _RADIUS, 60, 0.6, 1e-8)
    method.SetShrinkFactorsPerLevel([2])
    method.SetSmoothingSigmasPerLevel([2 / _RADIUS])
    method.SetInitialTransform(transform, inPlace=True)
    method.Execute(fixed.to_itk(), moving.to_itk())
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0.0, 0.0, 0.0))])
    return np.linalg.inv(shrink) @ matrix @ shrink


def _demons(fixed: Volume, moved: Volume) -> np.ndarray:
    """The displacement (3, n0, n1, n2) in mm that is left after the affine map."""
    import SimpleITK as sitk

    demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
    demons.SetNumberOfWorkUnits(1)
    demons.SetNumberOfIterations(20)
    demons.SetStandardDeviations(2.5)  # voxels; a looser warp shrinks the thalamus to its dark part
    return sitk.GetArrayFromImage(demons.Execute(fixed.to_itk(), moved.to_itk())).T
