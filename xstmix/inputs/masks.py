"""Put a mask, or any other map, on the grid of the data."""

import os
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from xstmix.errors import warn
from xstmix.inputs.arrays import ImageLike, as_dataarray, is_nibabel_image
from xstmix.inputs.dimensions import describe_sizes
from xstmix.inputs.grids import check_same_grid
from xstmix.inputs.layout import Layout

MaskLike: TypeAlias = ImageLike | np.ndarray

_RESAMPLE = "Resample it to that grid, for example with nilearn.image.resample_to_img."


def align_mask(mask: MaskLike | None, data: xr.DataArray, layout: Layout) -> Any:
    """The voxels to keep, as a boolean NumPy or Dask array (B or 1, n0, n1, n2); None without a mask.

    0 and NaN are outside. A mask in a file is read now. One that is already lazy stays so, and may still be empty.
    """
    if mask is None:
        return None
    aligned = align_map(mask, data, layout, "the mask")
    if isinstance(mask, str | os.PathLike) or is_nibabel_image(mask):
        aligned = aligned.compute()
    values = layout.to_canonical(aligned)
    inside = values if values.dtype == bool else (values != 0) & (values == values)
    if isinstance(values, np.ndarray):
        _check_values(values, inside)
    return inside


def align_map(image: MaskLike, data: xr.DataArray, layout: Layout, what: str) -> xr.DataArray:
    """`image` with exactly the spatial dimensions of `data`, and either all of its image dimensions or none."""
    labelled = isinstance(image, xr.DataArray | xr.Dataset | str | os.PathLike) or is_nibabel_image(image)
    array = as_dataarray(image if labelled else _name_axes(image, layout, what))  # type: ignore[arg-type]
    array = array.squeeze([dim for dim in array.dims if array.sizes[dim] == 1 and dim not in layout.space])
    array = array.expand_dims([dim for dim in layout.space if dim not in array.dims and layout.sizes[dim] == 1])
    if not set(layout.space) <= set(array.dims) <= set(layout.sizes):
        raise ValueError(
            f"The dimensions of {what} are {describe_sizes(array)}, but those of the data are {describe_sizes(data)}. "
            f"It needs {sorted(layout.space)} and no time: rename or reduce its dimensions."
        )
    check_same_grid(array, data, layout.space, (what, "the data"), _RESAMPLE)
    shared = [dim for dim in layout.images if dim in array.dims]
    for dim in shared:
        array = _match_images(array, data, dim, what)
    return (
        array.expand_dims({dim: layout.sizes[dim] for dim in layout.images if dim not in shared}) if shared else array
    )


def _name_axes(values: Any, layout: Layout, what: str) -> xr.DataArray:
    """A bare array has the data's own dimension order, with or without its images and its axes of length 1."""
    values = values if hasattr(values, "shape") else np.asarray(values)
    space = [dim for dim in layout.sizes if dim in layout.space]
    for dims in (space, [dim for dim in space if layout.sizes[dim] > 1], list(layout.sizes)):
        if values.shape == tuple(layout.sizes[dim] for dim in dims):
            return xr.DataArray(values, dims=dims)
    raise ValueError(
        f"The shape of {what} is {values.shape}, but the data have {tuple(layout.sizes[dim] for dim in space)} along "
        f"{space}. Pass an array of that shape, or a DataArray with those dimensions."
    )


def _match_images(array: xr.DataArray, data: xr.DataArray, dim: str, what: str) -> xr.DataArray:
    """Pair images by name where both sides have names, else by position."""
    if dim in array.coords and dim in data.coords:
        if array.indexes[dim].equals(data.indexes[dim]):
            return array
        if array.indexes[dim].is_unique and data.indexes[dim].isin(array.indexes[dim]).all():
            return array.sel({dim: data[dim].values})
    elif array.sizes[dim] == data.sizes[dim]:
        return array
    raise ValueError(
        f"Along {dim!r}, {what} has {array[dim].values.tolist()} but the data have {data[dim].values.tolist()}. "
        f"Give them the same names, or pair them by position with .drop_vars({dim!r})."
    )


def _check_values(values: np.ndarray, inside: np.ndarray) -> None:
    if not inside.any():
        raise ValueError(
            f"The mask is empty: all of its {inside.size} voxels are 0 or NaN. Mark the voxels to keep with 1 or True."
        )
    if values.dtype.kind == "f":
        low, high = values[inside].min(), values[inside].max()
        if 0 < low < 0.5 < high <= 1:
            warn(
                f"The mask holds fractions from {low:.3g} to {high:.3g}, and every voxel above 0 counts as inside. "
                "If it is a probability map, threshold it first, as in mask > 0.5."
            )
