"""Check that two images share a grid, and show both when they do not."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from xstmix.inputs.geometry import affine_of, geometry_from_coords, geometry_of, placement

_TOLERANCE = 0.01  # of a voxel: far above the rounding in a header, far below any real shift


def check_same_grid(
    other: xr.DataArray, data: xr.DataArray, space: Sequence[str], names: tuple[str, str], advice: str
) -> None:
    """Raise unless the voxels of `other` and `data` along `space` are the same places in the same order."""
    if all(other.sizes.get(dim) == data.sizes[dim] for dim in space) and _same_places(other, data, space):
        return
    raise ValueError(
        f"{names[0]} is not on the grid of {names[1]}.\n"
        f"  {names[0]}: {_describe(other, space)}\n  {names[1]}: {_describe(data, space)}\n{advice}"
    )


def _same_places(a: xr.DataArray, b: xr.DataArray, space: Sequence[str]) -> bool:
    placed = [affine_of(array, space) is not None for array in (a, b)]
    if not all(placed) and all(_same_coordinate(a, b, dim) for dim in space):
        return True
    if not any(placed):
        return False
    # Plain coordinates may be world coordinates, as they are in the NIfTI files that we write from them.
    first, second = (
        placement(x, space) if p else geometry_from_coords(x, space) for x, p in zip((a, b), placed, strict=True)
    )
    if any(first.axes.index(dim) != second.axes.index(dim) for dim in space):
        return False
    extent = np.array([*(b.sizes[dim] - 1 if dim in space else 0 for dim in second.axes), 1])
    worst = np.abs(first.matrix() - second.matrix())[:3] @ extent
    return bool(worst.max() <= _TOLERANCE * np.linalg.norm(second.matrix()[:3, :3], axis=0).min())


def _same_coordinate(a: xr.DataArray, b: xr.DataArray, dim: str) -> bool:
    if dim not in a.coords or dim not in b.coords:
        return True
    first, second = a[dim].values, b[dim].values
    if first.dtype.kind not in "iuf" or second.dtype.kind not in "iuf":
        return np.array_equal(first, second)
    step = np.abs(np.diff(second.astype(float))).min() if second.size > 1 else 1.0
    return np.allclose(first, second, rtol=0, atol=_TOLERANCE * step)


def _describe(data: xr.DataArray, space: Sequence[str]) -> str:
    dims = sorted(dim for dim in space if dim in data.dims)
    sizes = ", ".join(f"{dim}: {data.sizes[dim]}" for dim in dims)
    if geometry := geometry_of(data):
        return f"({sizes}), affine {(np.round(geometry.matrix()[:3], 3) + 0.0).tolist()}"
    spans = [f"{dim} from {data[dim].values[0]} to {data[dim].values[-1]}" for dim in dims if dim in data.coords]
    return ", ".join([f"({sizes})", *spans])
