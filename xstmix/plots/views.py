"""Which planes of a map to show, and which way up."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr
from nibabel.orientations import io_orientation

from xstmix.inputs.geometry import WORLD_AXES, geometry_of, placement, step_of
from xstmix.inputs.layout import Layout

_SIDES = ("LR", "PA", "IS")
_SURVEY_VOXELS = 2**22


@dataclass(frozen=True)
class Direction:
    """A dimension as it runs across or up the page. `sides` are the anatomical letters at its two ends, if known."""

    dim: str
    flipped: bool
    step: float
    sides: str


@dataclass(frozen=True)
class View:
    """One plane: its two directions (one for a line of voxels), and the index along every other dimension."""

    across: Direction
    up: Direction | None
    at: Mapping[str, int]

    def take(self, image: xr.DataArray) -> xr.DataArray:
        """The plane of `image` as (..., up, across), from the bottom left. It stays lazy."""
        directions = [direction for direction in (self.up, self.across) if direction]
        flips = {direction.dim: slice(None, None, -1) for direction in directions if direction.flipped}
        plane = image.isel({**self.at, **flips}).transpose(..., *(direction.dim for direction in directions))
        return plane if self.up else plane.expand_dims("_up", -2)

    def proportion(self, sizes: Mapping[str, int]) -> float:
        """True width over height."""
        if self.up is None:
            return np.inf
        return sizes[self.across.dim] * self.across.step / (sizes[self.up.dim] * self.up.step)


def find_views(labels: xr.DataArray, layout: Layout, cut: Mapping[str, int] | None) -> list[View]:
    """Sagittal, coronal and axial planes of one volume, or the one plane of a slice.

    Voxel axes are turned to the nearest of right, anterior and superior, so the subject's left is on the left.
    """
    for dim, index in (cut or {}).items():
        if dim not in layout.space or not -layout.sizes[dim] <= index < layout.sizes[dim]:
            space = {dim: layout.sizes[dim] for dim in layout.space}
            raise ValueError(f"cut={dict(cut or {})} must give indices along the dimensions {space}.")
    directions = _directions(labels, layout)
    long = [direction for direction in directions if layout.sizes[direction.dim] > 1] or directions[:1]
    if len(long) < 3:
        at = {direction.dim: 0 for direction in directions if direction not in long}
        return [View(long[0], long[1] if long[1:] else None, at)]
    at = {**_richest_planes(labels), **(cut or {})}
    x, y, z = long
    return [View(y, z, {x.dim: at[x.dim]}), View(x, z, {y.dim: at[y.dim]}), View(x, y, {z.dim: at[z.dim]})]


def _directions(labels: xr.DataArray, layout: Layout) -> list[Direction]:
    geometry = placement(labels, layout.space)
    matrix = geometry.matrix()
    turns = io_orientation(matrix)
    if np.isnan(turns).any():  # an axis of no length
        turns = np.array([[0, 1], [1, 1], [2, 1]])
    placed = geometry_of(labels) is not None
    anatomical = placed and any(geometry.header.get(f"{form}_code", 1) for form in ("qform", "sform"))
    flat = not placed and len(layout.space) == 2
    if flat and not any(dim.lower() in WORLD_AXES for dim in layout.space):
        turns[:2, 0] = 1, 0  # rows, then columns
    found = {}
    for axis, (dim, (world, sign)) in enumerate(zip(geometry.axes, turns.astype(int), strict=True)):
        if dim in layout.space:
            step = float(np.linalg.norm(matrix[:3, axis])) if placed else step_of(labels, dim)
            # A picture with no coordinates has its first row at the top.
            picture = flat and world == 1 and dim not in labels.coords
            found[world] = Direction(dim, sign < 0 or picture, step or 1.0, _SIDES[world] if anatomical else "")
    return [found[world] for world in sorted(found)]


def _richest_planes(labels: xr.DataArray) -> dict[str, int]:
    """Along each dimension, the plane that shows the most of every cluster, small ones included."""
    stride = int(np.ceil((labels.size / _SURVEY_VOXELS) ** (1 / 3)))
    values = np.nan_to_num(np.asarray(labels.data[::stride, ::stride, ::stride])).astype(np.intp)
    highest, planes = int(values.max()) + 1, {}
    for axis, dim in enumerate(labels.dims):
        counts = np.array([np.bincount(plane.ravel(), minlength=highest)[1:] for plane in np.moveaxis(values, axis, 0)])
        score = np.sqrt(counts / np.maximum(counts.max(axis=0), 1)).sum(axis=1)
        best = np.flatnonzero(score >= 0.99 * score.max())
        planes[str(dim)] = int(best[np.abs(best - (len(score) - 1) / 2).argmin()]) * stride
    return planes
