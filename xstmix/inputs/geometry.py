"""Where the voxels lie in the world.

A file's affine rides in the attributes of the x, y and z coordinates, whose values are distances in mm from the file's
first voxel. Both survive arithmetic, `where` and saving, and together they give the affine of any cropped, flipped or
strided view.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

AXES = ("x", "y", "z")
WORLD_AXES = {
    **dict.fromkeys(("x", "i", "lon", "longitude", "col", "column", "width"), 0),
    **dict.fromkeys(("y", "j", "lat", "latitude", "row", "height"), 1),
    **dict.fromkeys(("z", "k"), 2),
}
MILLIMETRES = {"km": 1e6, "m": 1e3, "meter": 1e3, "metre": 1e3, "cm": 10.0, "um": 1e-3, "µm": 1e-3, "micron": 1e-3}

Axes = tuple[str | None, ...]


@dataclass(frozen=True)
class Geometry:
    """The placement of an array as it is now.

    Attributes
    ----------
    axes
        Names of the three voxel axes in the affine's column order; None for one that the array lacks.
    header
        What the file said: ``affine`` and, from NIfTI, ``qform``, ``sform``, their codes and ``affine_units``.
    view
        4×4 map from this array's voxel indices to the file's.
    """

    axes: Axes
    header: Mapping[str, Any]
    view: np.ndarray

    def matrix(self, name: str = "affine") -> np.ndarray:
        """The header's 4×4 matrix `name`, for this array's voxel indices."""
        return np.reshape(np.asarray(self.header[name], float), (4, 4)) @ self.view


def grid_coords(shape: Sequence[int], affine: np.ndarray, **header: Any) -> dict[str, xr.Variable]:
    """Coordinates x, y, z for an array of `shape` (one to three lengths) placed by `affine`."""
    sizes = np.linalg.norm(affine[:3, :3], axis=0) * MILLIMETRES.get(header.get("affine_units", "mm"), 1.0)
    shared = {"affine": np.ravel(affine).astype(float).tolist(), **header}
    coords = {}
    for axis, (name, length) in enumerate(zip(AXES, shape, strict=False)):
        # Rounded, so that files whose affines differ by float32 noise get equal coordinates and align in xarray.
        size = float(f"{sizes[axis]:.5g}") or 1.0
        attrs = {"units": "mm", "voxel_axis": axis, "voxel_size": size, **shared}
        coords[name] = xr.Variable(name, np.arange(length) * size, attrs)
    return coords


def geometry_of(data: xr.DataArray) -> Geometry | None:
    """The placement that `data` carries from a file, or in an ``affine`` attribute over x, y, z; else None."""
    coords = {int(c.attrs["voxel_axis"]): c for c in data.coords.values() if {"voxel_axis", "affine"} <= set(c.attrs)}
    if not coords:
        if np.size(data.attrs.get("affine", ())) != 16 or not set(AXES) & set(data.dims):
            return None
        return Geometry(tuple(a if a in data.dims else None for a in AXES), {"affine": data.attrs["affine"]}, np.eye(4))
    view = np.eye(4)
    for axis, coord in coords.items():
        index = np.atleast_1d(coord.values) / coord.attrs["voxel_size"]
        start, step = index[0], index[1] - index[0] if index.size > 1 else 1.0
        if coord.ndim > 1 or not np.allclose(index, start + step * np.arange(index.size), rtol=0, atol=1e-3):
            return None  # picked unevenly: no affine describes it
        view[axis, [axis, 3]] = np.round([step, start], 4)
    axes = tuple(str(coords[a].dims[0]) if a in coords and coords[a].ndim else None for a in range(3))
    return Geometry(axes, next(iter(coords.values())).attrs, view)


def affine_of(data: xr.DataArray, dims: Sequence[str] | None = None) -> np.ndarray | None:
    """The 4×4 map from voxel indices to world coordinates, or None if `data` carries none.

    Its columns are for x, y and z, whatever order the array has them in. With `dims` they are for those dimensions,
    left-padded to three as in `Layout.shape`: ``affine_of(data, layout.space)`` places the canonical array.
    """
    geometry = geometry_of(data)
    if geometry is None or not set(dims or ()) <= set(geometry.axes):
        return None
    chosen = [geometry.axes.index(dim) for dim in dims or ()]
    return geometry.matrix()[:, [*(axis for axis in range(3) if axis not in chosen), *chosen, 3]]


def step_of(data: xr.DataArray, dim: str) -> float:
    """The distance between neighbours along `dim`, in mm if it is a length; 1 where that is unknown."""
    coord = data[dim]
    if coord.size < 2 or coord.dtype.kind not in "iuf":
        return 1.0
    step = float(np.median(np.abs(np.diff(coord.values.astype(float)))))
    return step * MILLIMETRES.get(str(coord.attrs.get("units")), 1.0) if np.isfinite(step) and step > 0 else 1.0


def geometry_from_coords(data: xr.DataArray, space: Sequence[str]) -> Geometry:
    """An axis-aligned placement from plain coordinates, for data that came from no image file."""
    names = sorted(space, key=lambda dim: (WORLD_AXES.get(dim.lower(), 3), data.dims.index(dim)))
    affine = np.eye(4)
    for axis, dim in enumerate(names):
        coord = data[dim]
        if coord.dtype.kind in "iuf":
            first, last = coord.values[[0, -1]].astype(float) * MILLIMETRES.get(str(coord.attrs.get("units")), 1.0)
            affine[axis, [axis, 3]] = step_of(data, dim) * (-1 if last < first else 1), first
    return Geometry((*names, *[None] * (3 - len(names))), {"affine": affine}, np.eye(4))


def placement(data: xr.DataArray, space: Sequence[str]) -> Geometry:
    """The geometry that `data` carries if it covers `space`, else one made from its coordinates."""
    geometry = geometry_of(data)
    return geometry if geometry and set(space) <= set(geometry.axes) else geometry_from_coords(data, space)
